//! What `outdated` and `compare` found, as a table or as JSON. Text is masked before it is escaped or cut.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value as Json;

use super::table;
use crate::declared::{Disagreement, Subject, set_at};
use crate::diagnostic::{Origin, mask};
use crate::graph::{Node, ReleaseId};
use crate::source::Versions;
use crate::state::field::Field;
use crate::value::Value;

pub(super) const VERSION: u32 = 1;
/// The characters of a value that a table shows.
const WIDEST_VALUE: usize = 36;

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub(super) environment: String,
    name: String,
    namespace: String,
    kube_context: String,
}

/// The releases whose chart has a newer version. Later releases of orch may add fields.
#[derive(Serialize, JsonSchema)]
pub struct Outdated {
    version: u32,
    pub releases: Vec<Behind>,
    /// What could not be checked.
    pub errors: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Behind {
    #[serde(flatten)]
    identity: Identity,
    chart: String,
    /// As written, so it may be a range or empty.
    declared_version: String,
    /// What would be deployed today.
    version: String,
    newest_in_major: String,
    newest: String,
    /// `file:line` of the version, or of the chart if there is none.
    set_at: Option<String>,
}

/// The releases that differ between two environments. Later releases of orch may add fields.
#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    version: u32,
    environments: [String; 2],
    pub releases: Vec<Compared>,
}

/// It is named as in the second environment, unless only the first has it.
#[derive(Serialize, JsonSchema)]
pub struct Compared {
    #[serde(flatten)]
    identity: Identity,
    /// The other environment does not install it.
    only: bool,
    differences: Vec<Difference>,
}

#[derive(Serialize, JsonSchema)]
struct Difference {
    kind: Kind,
    key: String,
    /// Then both values are masked.
    secret: bool,
    /// In the order of `environments`. Null where it is not set.
    sides: [Option<Side>; 2],
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    /// A key of the release, such as `version`.
    Setting,
    /// What the chart is given.
    Value,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Side {
    value: Json,
    /// `file:line`, if it is known.
    set_at: Option<String>,
}

pub(super) fn masked(text: &str) -> String {
    mask::apply(text).into_owned()
}

fn place(value: &Value, node: &Node) -> Option<String> {
    Some(set_at(value, &node.file)).filter(|origin| origin.is_known()).map(Origin::to_string)
}

impl Identity {
    pub(super) fn new(environment: &str, id: &ReleaseId) -> Self {
        let ReleaseId { name, namespace, kube_context } = id.clone();
        Self { environment: environment.to_owned(), name, namespace, kube_context }
    }

    fn of(node: &Node) -> Self {
        Self::new(&node.file.environment.name, &node.id)
    }

    pub(super) fn release_on_cluster(&self) -> String {
        format!("{}/{}", self.kube_context, self.release()).trim_start_matches('/').to_owned()
    }

    pub(super) fn release(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}/{}", self.namespace, self.name) }
    }
}

impl Default for Outdated {
    fn default() -> Self {
        Self { version: VERSION, releases: Vec::new(), errors: Vec::new() }
    }
}

impl Outdated {
    pub fn add(&mut self, node: &Node, versions: Versions) {
        let chart = node.file.chart_of(&node.release);
        let declared = &node.release.spec.version;
        self.releases.push(Behind {
            identity: Identity::of(node),
            chart: masked(chart),
            declared_version: masked(declared),
            version: masked(&versions.current),
            newest_in_major: versions.newest_in_major,
            newest: versions.newest,
            set_at: place(&if declared.is_empty() { chart.encode() } else { declared.encode() }, node),
        });
    }

    /// Releases that are behind in the same way share a row, whatever their environment.
    pub fn table(&self, environments: &[String]) -> String {
        let mut rows = indexmap::IndexMap::<[String; 5], Vec<&str>>::new();
        for one in &self.releases {
            let place = one.set_at.clone().unwrap_or_default();
            let cells =
                [one.identity.release(), one.version.clone(), one.newest_in_major.clone(), one.newest.clone(), place];
            rows.entry(cells).or_default().push(&one.identity.environment);
        }

        let with_environments = |([release, version, in_major, newest, place], names): ([String; 5], String)| {
            let names = if environments.len() > 1 { names } else { String::new() };
            [release, version, in_major, newest, place, names]
        };
        let heading = (["RELEASE", "VERSION", "IN MAJOR", "NEWEST", "SET AT"].map(str::to_owned), "IN".to_owned());
        let rows = rows.into_iter().map(|(cells, names)| (cells, names.join(",")));
        table(&[heading].into_iter().chain(rows).map(with_environments).collect::<Vec<_>>(), "  ")
    }
}

impl Comparison {
    pub fn new(environments: [String; 2]) -> Self {
        Self { version: VERSION, environments, releases: Vec::new() }
    }

    pub fn add_only(&mut self, node: &Node) {
        self.releases.push(Compared { identity: Identity::of(node), only: true, differences: Vec::new() });
    }

    pub fn add_pair(&mut self, nodes: [&Node; 2], disagreements: &[Disagreement]) {
        let difference = |disagreement: &Disagreement| {
            let side = |index: usize| {
                let value = disagreement.difference.sides[index].as_ref()?;
                let shown = if disagreement.is_secret { mask::MASK.into() } else { Json::from(value) };
                Some(Side { value: shown, set_at: place(value, nodes[index]) })
            };
            let kind = if disagreement.subject == Subject::Value { Kind::Value } else { Kind::Setting };
            let key = masked(&disagreement.difference.key);
            Difference { kind, key, secret: disagreement.is_secret, sides: [side(0), side(1)] }
        };
        if !disagreements.is_empty() {
            let differences = disagreements.iter().map(difference).collect();
            self.releases.push(Compared { identity: Identity::of(nodes[1]), only: false, differences });
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for release in &self.releases {
            let name = release.identity.release();
            if release.only {
                text += &format!("{name}: only in {}\n\n", release.identity.environment);
                continue;
            }

            text += &format!("{name}\n");
            let rows: Vec<_> = release.differences.iter().flat_map(|one| one.rows(&self.environments)).collect();
            let table = table(&rows, "  ");
            let mut lines = table.lines();
            for difference in &release.differences {
                let prefix = if matches!(difference.kind, Kind::Value) { "value " } else { "" };
                text += &format!("  {prefix}{}\n", difference.key);
                text.extend(lines.by_ref().take(2).map(|line| format!("    {line}\n")));
            }
            text += "\n";
        }
        text
    }
}

impl Difference {
    /// Long values are cut to where they begin to differ.
    fn rows(&self, environments: &[String; 2]) -> [[String; 3]; 2] {
        let texts = self.sides.each_ref().map(|side| match side {
            None => "not set".to_owned(),
            Some(_) if self.secret => mask::MASK.to_owned(),
            Some(side) => masked(&side.value.to_string()),
        });
        let shared = texts[0].chars().zip(texts[1].chars()).take_while(|(a, b)| a == b).count();

        [0, 1].map(|index| {
            let length = texts[index].chars().count();
            let start = shared.saturating_sub(WIDEST_VALUE / 3).min(length.saturating_sub(WIDEST_VALUE));
            let window: String = texts[index].chars().skip(start).take(WIDEST_VALUE).collect();
            let [before, after] =
                [start > 0, start + WIDEST_VALUE < length].map(|is_cut| if is_cut { "…" } else { "" });
            let place = self.sides[index].as_ref().and_then(|side| side.set_at.clone());
            [environments[index].clone(), format!("{before}{window}{after}"), place.unwrap_or_default()]
        })
    }
}
