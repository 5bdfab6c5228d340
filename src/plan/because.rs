//! Why a release changes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::declared::{Clues, follow};
use crate::diagnostic::{Origin, mask};
use crate::manifest::{Line, ObjectDiff, Only};
use crate::value::difference::{Difference, differences};
use crate::value::{Kind, Value};

pub const NOT_SET: &str = "not set";
/// A list, a map, or a text that the diff does not show.
pub const NOT_SHOWN: &str = "…";

/// Past this, nobody reads on.
const MOST_VALUES: usize = 200;
const LONGEST_VALUE: usize = 80;

/// One reason for a change. Later releases may add kinds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Because {
    /// A value differs. `at` is the `file:line` where a person would edit it.
    Value { key: String, at: String, from: String, to: String },
    /// The chart has another version, or these files of a local chart differ.
    Chart { from: String, to: String, files: Vec<String>, at: Option<String> },
    /// Another key of the release, or the command itself.
    Settings { what: String },
    /// The chart looks objects up.
    Lookup { what: String },
    /// The chart asks for the cluster's version or APIs.
    Cluster { what: String },
    /// The chart draws random values, or reads the clock.
    Random { what: String },
    /// The newest revision did not succeed.
    Failed { what: String },
    /// Live objects were edited or deleted.
    Drift { what: String },
    /// Another tool or environment made the revision that this would overwrite.
    Foreign { revision: u32, what: String },
}

impl Because {
    pub fn settings(what: impl Into<String>) -> Self {
        Self::Settings { what: what.into() }
    }

    pub fn withhold_values(&mut self) {
        if let Self::Value { from, to, .. } = self {
            [from, to].into_iter().filter(|side| *side != NOT_SET).for_each(|side| NOT_SHOWN.clone_into(side));
        }
    }

    /// With `change` applied to each of its texts.
    pub fn reworded(mut self, change: impl Fn(&str) -> String) -> Self {
        let texts: Vec<&mut String> = match &mut self {
            Self::Value { key, at, from, to } => vec![key, at, from, to],
            Self::Chart { from, to, files, at } => [from, to].into_iter().chain(files).chain(at).collect(),
            Self::Settings { what }
            | Self::Lookup { what }
            | Self::Cluster { what }
            | Self::Random { what }
            | Self::Failed { what }
            | Self::Drift { what }
            | Self::Foreign { what, .. } => vec![what],
        };
        texts.into_iter().for_each(|text| *text = change(text));
        self
    }
}

/// What a release gives its chart, before or after.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub values: &'a Value,
    /// The state values that its templates saw.
    pub state: &'a Value,
    pub secret_paths: &'a [Vec<String>],
}

pub struct ValueChanges<'a> {
    pub sides: [Given<'a>; 2],
    /// The release's name and namespace.
    pub names: &'a [&'a str],
    /// Stands for the place of a value that only a stored revision has.
    pub declared_at: &'a Origin,
    /// A value is spelled out only if these show it anyway, so that a reason gives away nothing that a diff hides.
    pub shown: &'a [ObjectDiff],
    /// Whether a text is, or holds, one of the release's secrets or the content of a Secret.
    pub is_secret_content: &'a dyn Fn(&str) -> bool,
}

impl ValueChanges<'_> {
    pub fn reasons(&self) -> Vec<Because> {
        let found = differences(self.sides[0].values, self.sides[1].values);
        // Helm stores no values for a release that was given none.
        let found = found.iter().filter(|difference| !difference.path.is_empty());
        found.take(MOST_VALUES).map(|difference| self.reason(difference)).collect()
    }

    /// Whether a secret is among the values that differ.
    pub fn has_secret(&self) -> bool {
        differences(self.sides[0].values, self.sides[1].values).iter().any(|difference| self.is_secret(difference))
    }

    fn reason(&self, difference: &Difference) -> Because {
        let [old, new] = difference.sides.each_ref().map(Option::as_ref);
        let clues = Clues { path: &difference.path, names: self.names, before: old };
        let places = [(new, self.sides[1].state), (old, self.sides[0].state)];
        let mut places = places.into_iter().filter_map(|(value, state)| Some(follow(value?, state, clues)));
        let at = places.find(|origin| origin.is_known()).unwrap_or(self.declared_at);

        let is_secret = self.is_secret(difference);
        let [from, to] = [old, new].map(|side| match side {
            None => NOT_SET.to_owned(),
            Some(_) if is_secret => mask::MASK.to_owned(),
            Some(value) => self.spelled(value).unwrap_or_else(|| NOT_SHOWN.to_owned()),
        });
        Because::Value { key: difference.key.clone(), at: at.to_string(), from, to }
    }

    /// The other side of a secret is likely to be one too.
    fn is_secret(&self, Difference { path, sides, .. }: &Difference) -> bool {
        let touches = |secret: &Vec<String>| secret.starts_with(path) || path.starts_with(secret);
        let mut texts = sides.iter().flatten().filter_map(Value::text);
        self.sides.iter().flat_map(|side| side.secret_paths).any(touches)
            || texts.any(|text| (self.is_secret_content)(&text))
    }

    fn spelled(&self, value: &Value) -> Option<String> {
        let text = match &value.kind {
            Kind::Null => return Some("null".to_owned()),
            Kind::Bool(flag) => return Some(flag.to_string()),
            _ => value.text().filter(|text| text.len() <= LONGEST_VALUE)?,
        };
        if text.is_empty() {
            return Some("\"\"".to_owned());
        }
        let shows = |line: &Line| matches!(line, Line::Added(line) | Line::Removed(line) if has_word(line, &text));
        let is_read = |diff: &&ObjectDiff| diff.kind != "Secret" && diff.gist.only != Some(Only::VersionLabels);
        let mut lines = self.shown.iter().filter(is_read).flat_map(|diff| &diff.lines);
        lines.any(shows).then(|| text.into_owned())
    }
}

fn has_word(line: &str, word: &str) -> bool {
    let is_number = word.parse::<f64>().is_ok();
    let continues = |letter: char| letter.is_alphanumeric() || is_number && letter == '.';
    line.match_indices(word)
        .any(|(start, _)| !line[..start].ends_with(continues) && !line[start + word.len()..].starts_with(continues))
}

/// The paths whose content differs, or that one side lacks.
pub fn differing_files<'a, F: IntoIterator<Item = (&'a str, &'a [u8])>>(sides: [F; 2]) -> Vec<String> {
    let mut pairs: BTreeMap<&str, [Option<&[u8]>; 2]> = BTreeMap::new();
    for (side, files) in sides.into_iter().enumerate() {
        for (path, content) in files {
            pairs.entry(path).or_default()[side] = Some(content);
        }
    }
    pairs.into_iter().filter(|(_, [old, new])| old != new).map(|(path, _)| path.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::{Change, Gist};
    use crate::yaml::tests::read;

    #[test]
    fn a_reason_spells_out_only_what_the_diff_shows() {
        let lines =
            ["image: app:1.0", "image: app:2.0", "user: robin", "size: 10"].map(|line| Line::Added(line.into()));
        let shown = [ObjectDiff {
            api_version: "v1".into(),
            kind: "Pod".into(),
            namespace: String::new(),
            name: "app".into(),
            change: Change::Changed,
            gist: Gist::default(),
            lines: lines.into(),
        }];
        for (old, new, want) in [
            ("{tag: '1.0'}", "{tag: '2.0'}", "tag 1.0 2.0"),
            ("{}", "{debug: true}", "debug not set true"),
            ("{hashed: plover}", "{hashed: dunlin}", "hashed … …"),
            ("{pin: 10}", "{pin: 0}", "pin 10 …"),
            ("{list: [1]}", "{list: [1, 2]}", "list … …"),
            ("{user: wren}", "{user: robin}", "user ******** ********"),
            ("{token: '1.0'}", "{}", "token ******** not set"),
        ] {
            let (values, state, secret_paths) = ([old, new].map(read), Value::default(), [vec!["token".to_owned()]]);
            let changes = ValueChanges {
                sides: values.each_ref().map(|values| Given { values, state: &state, secret_paths: &secret_paths }),
                names: &[],
                declared_at: &Origin::default(),
                shown: &shown,
                is_secret_content: &|text| text == "robin",
            };
            let [Because::Value { key, from, to, .. }] = &changes.reasons()[..] else { panic!("{old} {new}") };
            assert_eq!(format!("{key} {from} {to}"), want);
        }
    }
}
