//! `orch explain`

use std::path::Path;
use std::sync::Arc;

use clap::Args;

use super::explain_object;
use crate::cli::{Invocation, Status};
use crate::declared::{Clues, follow};
use crate::diagnostic::{Diagnostic, Origin, Result, Text, mask};
use crate::graph::Node;
use crate::project::capture;
use crate::project::flags::{Flags, ValueFlags};
use crate::project::secret_content::SecretContent;
use crate::project::visit::{HookLevel, Visit};
use crate::project::{Services, Workspace};
use crate::report::table;
use crate::state::{self, World};
use crate::value::Value;
use crate::value::merge::{Rule, merge};
use crate::yaml::{self, Dialect};

pub const EXAMPLES: &str = "\
Examples:
  orch -e prod explain api                  Every value that the project gives the release
  orch -e prod explain web/api image.tag    One value, or all beneath a key
  orch explain api --object Service/api     An object, with the template line behind each line";

/// Longer values would push the places of all others off the screen.
const WIDEST: usize = 70;

#[derive(Args)]
pub struct Explain {
    /// NAME, NAMESPACE/NAME or CONTEXT/NAMESPACE/NAME
    release: String,
    /// A path such as image.tag or env[0].name
    key: Option<String>,
    /// Show this object of the release, with the template line behind each of its lines
    #[arg(long, value_name = "KIND/NAME", conflicts_with = "key")]
    object: Option<String>,
    #[command(flatten)]
    values: ValueFlags,
}

impl Explain {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags { values: self.values, ..Flags::default() })?;
        let (key, mut found) = (Arc::<str>::from(self.key.unwrap_or_default()), false);
        let is_meant = |node: &&Node| node.id.answers_to(&self.release);
        let print = async |workspace: &Workspace, slots: &[usize]| {
            for node in slots.iter().flat_map(|slot| workspace.listed(*slot)).filter(is_meant) {
                let (id, node, key) = (&node.id, node.clone(), key.clone());
                let text = match &self.object {
                    Some(object) => explain_object::explain(&services, &node, object).await?,
                    None => {
                        let content = SecretContent::of(&services, &node).await?;
                        services.compute(move |services| explain(services, &node, &key, &content)).await?
                    }
                };
                invocation.console.result(
                    &invocation.secrets.about(id),
                    &format!("{}{text}", if std::mem::replace(&mut found, true) { "\n" } else { "" }),
                );
            }
            Ok(())
        };
        let workspace =
            Visit { command: "explain", needs: None, hooks: HookLevel::Global }.files(&services, print).await?;
        if found || !workspace.had_selected {
            return Ok(if found { Status::Done } else { invocation.status_of(&workspace) });
        }
        let error = Diagnostic::new(format!(
            "environment `{}` has no release `{}`",
            workspace.options.environment, self.release
        ));
        let names = workspace.graph.nodes().flat_map(|node| [node.id.name.clone(), node.id.to_string()]);
        Ok(invocation.no_match(&error.hint("`orch list` shows the releases").suggest(&self.release, names)))
    }
}

#[derive(Clone, PartialEq)]
enum Step {
    Key(String),
    Index(usize),
}

fn explain(services: &Services, node: &Node, key: &str, content: &SecretContent) -> Result<String> {
    let values = capture::values(services, node)?;
    let mut merged = values.merged();
    for assignment in &values.assignments {
        let sets_an_item = assignment.argument.split('=').next().is_some_and(|name| name.contains('['));
        merged = merge(&merged, &assignment.tree, if sets_an_item { Rule::ByIndex } else { Rule::Replace });
    }
    let defaults = chart_defaults(services, node).unwrap_or_else(|error| {
        services.warn(error.context("the chart's defaults are not shown"));
        Value::empty_map()
    });
    if !key.is_empty() {
        merged = merge(&defaults, &merged, Rule::Replace);
    }
    let files = values.layers.iter().flat_map(|layer| layer.documents.iter());
    let sources: Vec<&Value> =
        [&defaults].into_iter().chain(files).chain(values.assignments.iter().map(|one| &one.tree)).collect();
    let in_secrets = content.find_in(&Vec::from_iter(sources.iter().copied().cloned()));
    let (mut path, mut leaves) = (parse(key), Vec::new());
    let Some((top, _)) = find(&merged, &path) else { return Err(unknown_key(node, key, &merged)) };
    collect_leaves(top, &mut path, &mut leaves);
    let mut rows = Vec::new();
    for (path, value) in leaves.into_iter().filter(|(path, _)| !path.is_empty()) {
        let names: Vec<String> = path
            .iter()
            .map(|step| spell(std::slice::from_ref(step)).trim_matches(['[', ']']).replace("\\.", "."))
            .collect();
        let mut secret_paths = values.secret_paths.iter().chain(&in_secrets);
        let is_secret = secret_paths.any(|secret| names.starts_with(secret));
        let shown = |value: &Value| {
            if is_secret { mask::MASK.to_owned() } else { show(&content.masked(value, &values.secrets)) }
        };
        let clues = Clues { path: &names, names: &[&node.id.name, &node.id.namespace], before: None };
        let place = |value: &Value, origin: &Origin| match follow(value, &node.file.values, clues) {
            source if *source == value.origin => origin.to_string(),
            source => format!("{source}, through {origin}"),
        };
        let mut history = sources.iter().rev().filter_map(|source| find(source, &path));
        let origin = history.next().map(|(value, origin)| place(value, origin)).unwrap_or_default();
        rows.push([format!("  {}: {}", spell(&path), shown(value)), origin]);
        rows.extend(history.map(|(value, origin)| [format!("    overrides {}", shown(value)), place(value, origin)]));
    }
    let lay_out = |rows: &[[String; 2]]| table(rows, "   ");
    let body: String = rows.chunk_by(|a, b| a[0].len().max(b[0].len()) <= WIDEST).map(lay_out).collect();
    let body = if rows.is_empty() { "  The project gives it no values.\n" } else { &body };
    Ok(format!("{}, declared at {}\n{body}", node.id, node.origin()))
}

/// Those of the chart, over those of its subcharts.
fn chart_defaults(services: &Services, node: &Node) -> Result<Value> {
    let chart = services.world.sources.chart(&capture::chart_request(services, node))?;
    let is_local = chart.path.is_dir() && !services.world.sources.is_private(&chart.path);
    let folder =
        if is_local { services.world.display(&chart.path) } else { format!("{}-{}", chart.name, chart.version) };

    let mut found = Vec::new();
    for (path, content) in chart.files()?.iter() {
        let Some(above) = path.strip_suffix("values.yaml") else { continue };
        let steps = Vec::from_iter(above.split_inclusive('/'));
        if steps.chunks(2).all(|pair| matches!(pair, ["charts/", name] if name.ends_with('/'))) {
            let name = state::clean(&Path::new(&folder).join(path));
            let values = yaml::parse(&Text::of(&yaml::decode(&name.to_string_lossy(), content)?), Dialect::V2)?;
            let subcharts = steps.chunks(2).rev().map(|pair| pair[1].trim_end_matches('/'));
            let is_map = values.as_map().is_some();
            let nested = subcharts.fold(values, |inner, name| [(name, inner)].into_iter().collect());
            found.extend(is_map.then_some((steps.len(), nested)));
        }
    }
    found.sort_by_key(|(depth, _)| std::cmp::Reverse(*depth));
    Ok(found.iter().fold(Value::empty_map(), |merged, (_, values)| merge(&merged, values, Rule::Replace)))
}

fn parse(key: &str) -> Vec<Step> {
    let steps = |name: String| {
        let indexes = name.split_once('[').and_then(|(name, rest)| {
            let numbers = rest.strip_suffix(']')?.split("][").map(|number| number.parse().ok().map(Step::Index));
            [Some(Step::Key(name.to_owned()))].into_iter().chain(numbers).collect::<Option<Vec<_>>>()
        });
        indexes.unwrap_or_else(|| vec![Step::Key(name)])
    };
    state::split_key(key.trim_start_matches('.')).into_iter().flat_map(steps).collect()
}

fn spell(path: &[Step]) -> String {
    let step = |(place, step): (usize, &Step)| match step {
        Step::Key(name) => format!("{}{}", if place == 0 { "" } else { "." }, name.replace('.', "\\.")),
        Step::Index(index) => format!("[{index}]"),
    };
    path.iter().enumerate().map(step).collect()
}

/// The value at `path`, and where it is set. A list or map counts from the line of its key.
fn find<'a>(root: &'a Value, path: &[Step]) -> Option<(&'a Value, &'a Origin)> {
    path.iter().try_fold((root, &root.origin), |(value, _), step| match step {
        // `--set a[2]=x` fills the places before with nulls, which set nothing.
        Step::Index(index) => value
            .as_list()?
            .get(*index)
            .filter(|item| item.origin.is_known() || !item.is_null())
            .map(|item| (item, &item.origin)),
        Step::Key(name) => {
            let (key, item) = value.as_map()?.get_key_value(name.as_str())?;
            Some((
                item,
                if item.text().is_none() && key.origin.is_known() || !item.origin.is_known() {
                    &key.origin
                } else {
                    &item.origin
                },
            ))
        }
    })
}

fn collect_leaves<'a>(value: &'a Value, path: &mut Vec<Step>, leaves: &mut Vec<(Vec<Step>, &'a Value)>) {
    let Some(map) = value.as_map().filter(|map| !map.is_empty()) else { return leaves.push((path.clone(), value)) };
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_by_key(|(key, _)| key.as_str());
    for (key, item) in entries {
        path.push(Step::Key(key.as_str().to_owned()));
        collect_leaves(item, path, leaves);
        path.pop();
    }
}

fn show(value: &Value) -> String {
    let yaml = value.as_str().map(|_| yaml::emit(value)).filter(|text| text.lines().count() == 1);
    yaml.map_or_else(|| serde_json::Value::from(value).to_string(), |text| text.trim_end().to_owned())
}

fn unknown_key(node: &Node, key: &str, merged: &Value) -> Diagnostic {
    let mut leaves = Vec::new();
    collect_leaves(merged, &mut Vec::new(), &mut leaves);
    let known = leaves.iter().flat_map(|(path, _)| (1..=path.len()).map(|length| spell(&path[..length])));
    let error = Diagnostic::new(format!("the project does not set `{key}` for release `{}`", node.id));
    error.hint("nor has its chart a default for it").suggest(key, known)
}
