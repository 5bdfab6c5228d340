//! `orch parity`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use futures::StreamExt;
use serde_json::{Value as Json, json};

use super::list::{self, Row};
use super::write_values;
use crate::cli::{Invocation, Status, path_template};
use crate::diagnostic::{Diagnostic, Result, Source, Text, mask};
use crate::graph::Node;
use crate::process::Launch;
use crate::project::Services;
use crate::project::capture;
use crate::project::flags::Flags;
use crate::project::secret_content::SecretContent;
use crate::project::visit::{HookLevel, at_once};
use crate::state::field::Field;
use crate::state::{ReleaseSpec, Version};
use crate::value::Value;
use crate::yaml::{self, Dialect};

const VALUES_FILE: &str =
    "{{ .State.AbsPathSHA1 }}/{{ .Release.KubeContext }}/{{ .Release.Namespace }}.{{ .Release.Name }}.yaml";
const SET_KEYS: [&str; 3] = ["set", "setString", "env"];

#[derive(Args)]
pub struct Parity {
    /// The helmfile program
    #[arg(long, value_name = "PROGRAM", default_value = "helmfile")]
    helmfile_binary: String,
}

/// What orch makes of one release.
struct Ours {
    node: Node,
    /// Where helmfile writes its values.
    their_file: PathBuf,
    values: Json,
    secret_paths: Vec<Vec<String>>,
}

impl Parity {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags::default())?;
        let (rows, workspace) = list::rows(&services, HookLevel::None).await?;
        if rows.is_empty() {
            return Ok(invocation.status_of(&workspace));
        }
        let listed = self.helmfile(invocation, &["list", "--skip-charts", "--output=json"]).await?;
        let theirs: Option<Vec<Row>> = serde_json::from_str(&listed)
            .map_err(|error| Diagnostic::new(format!("helmfile's list cannot be read: {error}")))?;
        let mut lists = [rows.clone(), theirs.unwrap_or_default()];
        if services.evaluator.rules.version == Version::Zero {
            lists = lists.map(|rows| rows.into_iter().map(Row::without_built_in_labels).collect());
        }
        let mut differences = compare_lists(&lists[0], &lists[1]);
        let template = format!("{}/{VALUES_FILE}", services.scratch_folder()?.display());
        let mut releases = evaluate(&services, &template).await?;
        self.helmfile(invocation, &["write-values", &format!("--output-file-template={template}")]).await?;
        for ours in &mut releases {
            if !ours.compare_values()?.is_empty() {
                let content = SecretContent::of(&services, &ours.node).await?;
                ours.secret_paths.extend(content.find_in(&[Value::from(&ours.values)]));
                differences.extend(ours.compare_values()?);
            }
        }
        if releases.iter().any(|ours| set_entries(&ours.node.release.spec) != set_entries(&ReleaseSpec::default())) {
            match self.helmfile(invocation, &["build"]).await.and_then(parse_documents) {
                Ok(built) => differences.extend(releases.iter().flat_map(|ours| ours.compare_sets(&built))),
                Err(error) => services.warn(error.context("`set` entries are not compared")),
            }
        }
        let renders = compare_renders(&services, &releases).await;
        differences
            .iter()
            .chain(&renders.differences)
            .for_each(|difference| invocation.console.result(&invocation.about_all(), &format!("{difference}\n")));
        let (count, compared) = (
            differences.len(),
            format!("Releases listed: {}. Compared by their values: {}.", rows.len(), releases.len()),
        );
        invocation
            .console
            .result(&invocation.about_all(), &format!("{compared} Differences from helmfile: {count}.\n"));
        let Renders { compared, differences } = renders;
        let summary =
            format!("Rendered both in process and by helm: {compared}. Differences: {}.\n", differences.len());
        invocation.console.result(&invocation.about_all(), &summary);
        Ok(if count == 0 && differences.is_empty() { Status::Done } else { Status::Failed })
    }

    async fn helmfile(&self, invocation: &Invocation, arguments: &[&str]) -> Result<String> {
        let mut command = invocation.surroundings.command(&self.helmfile_binary);
        command
            .args(invocation.global.for_helmfile())
            .args(["--skip-deps", "--allow-no-matching-release"])
            .args(arguments);
        let output = Launch::new(command).run(&invocation.cancel).await?;
        if !output.status.success() {
            let error = Diagnostic::new(format!(
                "`helmfile {}` fails on this project, so there is nothing to compare with",
                arguments[0]
            ));
            return Err(error.note(String::from_utf8_lossy(&output.stderr)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

async fn evaluate(services: &Arc<Services>, template: &str) -> Result<Vec<Ours>> {
    let one = |services: Arc<Services>, node: Node| {
        let template = template.to_owned();
        let evaluate = move |services: &Services| {
            let (values, their_file) = (
                capture::values_without_sets(services, &node)?,
                path_template::render(services, &node, "parity", &template, &[])?,
            );
            Ok(Ours { node, their_file, values: Json::from(&values.as_written()?), secret_paths: values.secret_paths })
        };
        async move { services.compute(evaluate).await }
    };
    let mut releases: Vec<Ours> = Vec::new();
    write_values::VISIT.releases(services, one, |_, ours| ours.map(|ours| releases.push(ours))).await?;
    Ok(releases)
}

#[derive(Default)]
struct Renders {
    compared: usize,
    differences: Vec<String>,
}

/// A release that helm alone renders has nothing to differ in.
async fn compare_renders(services: &Arc<Services>, releases: &[Ours]) -> Renders {
    let compare = async |ours: &Ours| {
        let node = ours.node.clone();
        let prepared = services.compute(move |services| capture::offline(services, &node)).await?;
        services.engine.renderer(&prepared.input).compare_renderers().await
    };
    let outcomes: Vec<_> = futures::stream::iter(releases).map(compare).buffered(at_once(services)).collect().await;

    let mut renders = Renders::default();
    for (Ours { node, .. }, outcome) in releases.iter().zip(outcomes) {
        match outcome {
            Ok(None) => {}
            Ok(Some(differences)) => {
                renders.compared += 1;
                renders.differences.extend(differences.iter().map(|difference| format!("{}: {difference}", node.id)));
            }
            Err(error) => services.warn(error.context(format_args!("the renders of {} are not compared", node.id))),
        }
    }
    renders
}

fn parse_documents(text: String) -> Result<Vec<Json>> {
    let documents = yaml::parse_all(&Text::of(&Source::confidential("helmfile's output", text)), Dialect::V3)?;
    Ok(documents.iter().map(Json::from).collect())
}

fn compare_lists(ours: &[Row], theirs: &[Row]) -> Vec<String> {
    let only = |rows: &[Row], others: &[Row], who: &str| {
        let (others, who): (BTreeSet<&Row>, _) = (others.iter().collect(), who.to_owned());
        let line = |row: &Row| format!("{}/{}: only {who} lists it as {}", row.namespace, row.name, json!(row));
        rows.iter().filter(|row| !others.contains(row)).map(line).collect::<Vec<_>>()
    };
    [only(ours, theirs, "orch"), only(theirs, ours, "helmfile")].concat()
}

fn set_entries(release: &ReleaseSpec) -> [Json; 3] {
    let release = Json::from(&release.encode());
    SET_KEYS.map(|key| release[key].clone())
}

impl Ours {
    fn compare_values(&self) -> Result<Vec<String>> {
        let Ok(text) = std::fs::read_to_string(&self.their_file) else {
            return Ok(vec![format!("{}: helmfile gives it no values", self.node.id)]);
        };
        let mut differences = Vec::new();
        self.compare(&mut Vec::new(), Some(&self.values), parse_documents(text)?.first(), &mut differences);
        Ok(differences)
    }

    fn compare_sets(&self, built: &[Json]) -> Vec<String> {
        let spec = &self.node.release.spec;
        let has = |release: &Json, key: &str, text: &str| release[key].as_str().unwrap_or_default() == text;
        let is_it = |release: &&Json| has(release, "name", &spec.name) && has(release, "namespace", &spec.namespace);
        let namesakes = built.iter().filter_map(|file| file["releases"].as_array()).flatten().filter(is_it);
        // helmfile prints an entry's unused keys too.
        let trimmed = |entries: &Json| {
            let mut entries = entries.clone();
            let maps = entries.as_array_mut().into_iter().flatten().filter_map(Json::as_object_mut);
            maps.for_each(|entry| entry.retain(|_, value| *value != json!("") && *value != json!([])));
            entries
        };
        let differences = namesakes.map(|theirs| {
            let mut differences = Vec::new();
            for (key, ours) in SET_KEYS.into_iter().zip(set_entries(spec)) {
                self.compare(&mut vec![key.to_owned()], Some(&ours), Some(&trimmed(&theirs[key])), &mut differences);
            }
            differences
        });
        differences.min_by_key(Vec::len).unwrap_or_default()
    }

    fn compare(&self, path: &mut Vec<String>, ours: Option<&Json>, theirs: Option<&Json>, found: &mut Vec<String>) {
        let steps: Vec<(String, Option<&Json>, Option<&Json>)> = match (ours, theirs) {
            _ if ours == theirs => return,
            (Some(Json::Number(a)), Some(Json::Number(b)))
                if (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64() =>
            {
                return;
            }
            (Some(Json::Object(a)), Some(Json::Object(b))) => a
                .keys()
                .chain(b.keys())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .map(|key| (key.clone(), a.get(key), b.get(key)))
                .collect(),
            (Some(Json::Array(a)), Some(Json::Array(b))) => {
                (0..a.len().max(b.len())).map(|index| (index.to_string(), a.get(index), b.get(index))).collect()
            }
            _ => return found.push(self.describe(path, ours, theirs)),
        };
        for (step, ours, theirs) in steps {
            path.push(step);
            self.compare(path, ours, theirs, found);
            path.pop();
        }
    }

    /// What only helmfile has resolved is unknown to the masks, so both sides of a secret are hidden.
    fn describe(&self, path: &[String], ours: Option<&Json>, theirs: Option<&Json>) -> String {
        let is_secret = self.secret_paths.iter().any(|secret| secret.starts_with(path) || path.starts_with(secret));
        let show = |value: Option<&Json>| match value {
            None => "nothing".to_owned(),
            Some(_) if is_secret => mask::MASK.to_owned(),
            Some(value) => value.to_string(),
        };
        format!("{}: {}: orch gives {}, helmfile {}", self.node.id, path.join("."), show(ours), show(theirs))
    }
}
