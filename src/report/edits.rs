//! What `bump` and `promote` change, as text or as JSON.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value as Json;

use super::findings::{Identity, VERSION, masked};
use super::table;
use super::words::count;
use crate::declared::Subject;
use crate::diagnostic::mask::{self, Resolved};
use crate::migrate::FileChange;
use crate::promotion::{ChangedDefault, ChartNews, ChartPair, CrdNews, Edit, Proposal, UnreadKey};
use crate::state::World;

/// The lines of each list that the text shows.
const MOST_SHOWN: usize = 20;
const WIDEST_VALUE: usize = 48;

/// The edits of `bump` or `promote`. Later releases of orch may add fields.
#[derive(Serialize, JsonSchema)]
pub struct Edits {
    version: u32,
    /// Whether `--write` was given.
    written: bool,
    files: Vec<File>,
    changes: Vec<Change>,
    /// Only for `bump`.
    charts: Vec<Chart>,
}

#[derive(Serialize, JsonSchema)]
struct File {
    path: String,
    /// In the unified format, with no lines of context.
    diff: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Change {
    #[serde(flatten)]
    identity: Identity,
    /// `setting` or `value`, as for `compare`.
    kind: &'static str,
    key: String,
    from: Json,
    to: Json,
    /// Otherwise it follows from a line that is shared with what was asked for.
    asked_for: bool,
}

#[derive(Serialize, JsonSchema)]
struct Chart {
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    news: ChartNews,
}

impl Edits {
    pub fn new(proposal: &Proposal, world: &dyn World) -> Self {
        let secret_changes = proposal.edits.iter().map(|edit| &edit.change).filter(|change| change.is_secret);
        let secrets = Resolved::default();
        secret_changes
            .flat_map(|change| change.difference.sides.iter().flatten())
            .for_each(|side| side.add_to(&secrets));

        let file = |change: &FileChange| {
            let path = world.display(&change.path);
            let lines = similar::TextDiff::from_lines(&change.text, &change.new_text);
            let diff =
                lines.unified_diff().context_radius(0).header(&format!("a/{path}"), &format!("b/{path}")).to_string();
            File { diff: masked(&secrets.hide(&diff)), path }
        };
        let change = |Edit { environment, id, change, is_asked_for }: &Edit| {
            let [from, to] = change.difference.sides.each_ref().map(|side| match side {
                Some(_) if change.is_secret => mask::MASK.into(),
                side => side.as_ref().map(Json::from).unwrap_or_default(),
            });
            let kind = if change.subject == Subject::Value { "value" } else { "setting" };
            let (identity, key) = (Identity::new(environment, id), masked(&change.difference.key));
            Change { identity, kind, key, from, to, asked_for: *is_asked_for }
        };
        let (files, changes) = (proposal.files.iter().map(file).collect(), proposal.edits.iter().map(change).collect());
        Self { version: VERSION, written: false, files, changes, charts: Vec::new() }
    }

    pub fn add_news(&mut self, pair: &ChartPair, news: ChartNews) {
        self.charts.push(Chart { identity: Identity::new(&pair.environment, &pair.id), news });
    }

    pub fn note_written(&mut self) {
        self.written = true;
    }

    pub fn text(&self) -> String {
        if self.files.is_empty() {
            return "Nothing needs an edit.\n".to_owned();
        }
        let diffs = String::from_iter(self.files.iter().map(|file| &*file.diff));
        let files = count(self.files.len(), "file");
        let ending = if self.written { format!("Wrote {files}.") } else { format!("--write edits {files}.") };
        format!("{diffs}\n{}\n{}{ending} No other environment changes.\n", self.changes_text(), self.news_text())
    }

    /// What is the same in several environments has one row.
    fn changes_text(&self) -> String {
        let mut rows = IndexMap::<[String; 3], Vec<&str>>::new();
        for Change { identity, key, from, to, asked_for, .. } in &self.changes {
            let remark = if *asked_for { "" } else { "follows from the same line" };
            let cells = [identity.release(), format!("{key}: {} → {}", shown(from), shown(to)), remark.to_owned()];
            rows.entry(cells).or_default().push(&identity.environment);
        }
        let row = |([release, change, remark], names): ([String; 3], Vec<&str>)| {
            [release, format!("[{}]", names.join(", ")), change, remark]
        };
        table(&Vec::from_iter(rows.into_iter().map(row)), "  ")
    }

    fn news_text(&self) -> String {
        let mut groups = IndexMap::<(String, String), Vec<&str>>::new();
        for Chart { identity, news } in &self.charts {
            let unread = |UnreadKey { key, at }: &UnreadKey| format!("{key}   {at}");
            let default =
                |ChangedDefault { key, from, to }: &ChangedDefault| format!("{key}: {} → {}", shown(from), shown(to));
            let crd = |CrdNews { name, change }: &CrdNews| format!("{name} {change}");
            for list in [
                list("no longer reads", news.unread_keys.iter().map(unread)),
                list("has other defaults for", news.changed_defaults.iter().map(default)),
                list("changes CRDs", news.crds.iter().map(crd)),
            ] {
                groups.entry((identity.release(), list)).or_default().push(&identity.environment);
            }
        }
        groups.retain(|(_, list), _| !list.is_empty());
        let group = |((release, list), names): (&(String, String), &Vec<&str>)| {
            format!("The new chart of {release} [{}] {list}\n", names.join(", "))
        };
        groups.iter().map(group).collect()
    }
}

fn list(heading: &str, lines: impl ExactSizeIterator<Item = String>) -> String {
    let rest = match lines.len() {
        0 => return String::new(),
        1..=MOST_SHOWN => String::new(),
        all => format!("  and {} more, which --output json lists\n", all - MOST_SHOWN),
    };
    format!("{heading}:\n{}{rest}", String::from_iter(lines.take(MOST_SHOWN).map(|line| format!("  {line}\n"))))
}

fn shown(value: &Json) -> String {
    let plain = value.as_str().filter(|text| !text.is_empty() && !text.contains(char::is_whitespace));
    let text = masked(&plain.map_or_else(|| value.to_string(), str::to_owned));
    match text.char_indices().nth(WIDEST_VALUE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
