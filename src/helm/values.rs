//! Hands values to helm, so that no secret stands in its arguments.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use indexmap::IndexMap;

use super::rendering::{ReadFile, set_files};
use crate::chart::set::{self, Assignment, Step, Typed, unescape};
use crate::chart::{Given, Ignored};
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Result};
use crate::process::Launch;
use crate::value::Value;
use crate::value::merge::{Rule, merge};

/// What a release gives its chart. Helm does the merge.
#[derive(Clone, Debug, Default)]
pub struct Values {
    /// Lowest precedence first.
    pub layers: Vec<Layer>,
    pub sets: Vec<Set>,
    /// Those among helm's arguments, which come after the release's own.
    pub later_sets: Vec<Set>,
    /// They say which of the sets are secret.
    pub secrets: Resolved,
    /// Secrets stay in their flags, as in helmfile. Such values must never reach a process.
    pub keeps_secrets_in_flags: bool,
    /// Numbers that stand openly in the project, and so are no secret even if one equals them.
    pub open_numbers: Vec<String>,
    /// The layers and the sets as the user wrote them, to tell where a key stands.
    pub written: Vec<Value>,
    /// Dotted paths that the chart may ignore without a warning.
    pub expected_ignored: Vec<String>,
}

/// One `--values` file.
#[derive(Clone, Debug)]
pub struct Layer {
    /// What helm's errors should call it.
    pub name: String,
    pub yaml: Arc<[u8]>,
}

/// One flag, with its argument in helm's own syntax: `name=value`, `name={a,b}` or `name=path`, escaped.
#[derive(Clone, Debug, PartialEq)]
pub enum Set {
    Plain(String),
    String(String),
    /// A relative path resolves from the release's folder.
    File(String),
}

impl Values {
    /// Adds the flags to `launch`. Returns the name that each private path stands for.
    pub(super) fn attach(&self, launch: &mut Launch) -> Result<Vec<(String, String)>> {
        let (mut names, hidden) = (Vec::new(), self.hide_secrets()?);
        for layer in self.layers.iter().chain(&hidden.layers) {
            let path = launch.private_file(&layer.yaml)?;
            launch.command.arg(format!("--values={path}"));
            names.push((path, layer.name.clone()));
        }
        for (name, content) in hidden.files {
            let path = launch.private_file(content.as_bytes())?;
            launch.command.arg(format!("--set-file={name}={path}"));
        }
        launch.command.args(hidden.flags.iter().map(Set::argument));
        Ok(names)
    }

    /// Adds what helm gets through `attach`, in the same order.
    pub(super) fn give(&self, given: &mut Vec<Given>, read: ReadFile) -> Result<()> {
        let hidden = self.hide_secrets()?;
        for Layer { name, yaml } in self.layers.iter().chain(&hidden.layers) {
            given.push(Given::File { name: name.clone(), content: yaml.clone() });
        }
        for (name, content) in hidden.files {
            given.push(Given::SetFile { name, content: content.as_bytes().into() });
        }
        for flag in hidden.flags {
            match flag {
                Set::Plain(text) => given.push(Given::Set(set::Flag::Typed, text)),
                Set::String(text) => given.push(Given::Set(set::Flag::String, text)),
                Set::File(text) => given.extend(set_files(&text, read)?),
            }
        }
        Ok(())
    }

    /// All that the project gives the chart, as helm merges it.
    pub fn merged(&self) -> Value {
        let (documents, trees) = self.written.split_at(self.written.len().saturating_sub(self.sets.len()));
        let rule = |set: &Set| match set.parts().1.split('=').next().is_some_and(|name| name.contains('[')) {
            true => Rule::ByIndex,
            false => Rule::Replace,
        };
        let layers = documents.iter().filter(|document| !document.is_null()).map(|document| (document, Rule::Replace));
        let sets = trees.iter().zip(self.sets.iter().map(rule));
        layers.chain(sets).fold(Value::empty_map(), |merged, (values, rule)| merge(&merged, values, rule))
    }

    /// Releases may share a large file, of which each chart reads a little. Its keys then share one warning.
    pub fn warnings_for(&self, ignored: &[Ignored]) -> Vec<Diagnostic> {
        const MOST_OF_A_FILE: usize = 5;
        let mut by_file = IndexMap::<String, Vec<(&Ignored, Diagnostic)>>::new();
        for (key, warning) in ignored.iter().filter_map(|key| Some((key, self.warning_for(key)?))) {
            let file = warning.origin().source().map(|source| source.name.clone()).unwrap_or_default();
            by_file.entry(file).or_default().push((key, warning));
        }

        let mut warnings = Vec::new();
        for mut keys in by_file.into_values() {
            if keys.len() <= MOST_OF_A_FILE {
                warnings.extend(keys.into_iter().map(|(_, warning)| warning));
                continue;
            }
            let typos = keys.extract_if(.., |(key, _)| key.nearest.is_some()).take(MOST_OF_A_FILE);
            warnings.extend(typos.map(|(_, warning)| warning));
            let more = keys.len().saturating_sub(1);
            warnings.extend(keys.into_iter().next().map(|(_, first)| match more {
                0 => first,
                _ => first.reworded(|message| format!("{message} and {more} more of this file")),
            }));
        }
        warnings
    }

    /// Nothing if `orch.yaml` expects it, or if the key is not the project's own.
    pub fn warning_for(&self, Ignored { path, nearest }: &Ignored) -> Option<Diagnostic> {
        let dotted = path.join(".");
        let (last, above) = path.split_last()?;
        let find = |tree: &Value| {
            let (key, value) =
                above.iter().try_fold(tree, |map, key| map.get(key))?.as_map()?.get_key_value(last.as_str())?;
            Some(if key.origin.is_known() { &key.origin } else { &value.origin }.clone())
        };
        let origin = self.written.iter().rev().find_map(find)?;
        if self.expected_ignored.iter().any(|expected| expected == "*" || covers(expected, &dotted)) {
            return None;
        }

        let warning = Diagnostic::new(format!("the chart neither reads nor declares `{dotted}`")).at(&origin);
        Some(warning.hint(match nearest {
            Some(name) => format!("did you mean `{name}`?"),
            None => "remove it, or list it under `ignoredValues` in a policy of orch.yaml".to_owned(),
        }))
    }

    /// Each set in full: a `--set-file` by what `read` finds at its path, which differs between machines.
    pub fn spelled_out(&self, mut read: impl FnMut(&str) -> String) -> Vec<String> {
        let mut spelled = Vec::new();
        for set in &self.sets {
            let Set::File(text) = set else {
                spelled.push(format!("{} {}", set.parts().0, set.parts().1));
                continue;
            };
            for one in set::parse(text).unwrap_or_default() {
                spelled.push(format!("--set-file {} {}", one.name, one.is_list));
                spelled.extend(one.items.into_iter().map(|path| read(&unescape(path))));
            }
        }
        spelled
    }

    /// The names whose secret `--set` would make a whole number, each with what the chart gets instead.
    pub fn retyped_numbers(&self) -> Vec<(String, &'static str)> {
        self.hide_secrets().unwrap_or_default().retyped
    }

    /// Moves each secret into a file. Helm applies `--values`, `--set`, `--set-string` and `--set-file` in
    /// that order, so a moved one must not overtake, or be overtaken by, another for the same name.
    fn hide_secrets(&self) -> Result<Hidden> {
        let mut ordered: Vec<&Set> = self.sets.iter().collect();
        ordered.sort_by_key(|set| set.turn());
        let is_secret = |item: &str| {
            !self.keeps_secrets_in_flags
                && !self.open_numbers.iter().any(|open| open == item)
                && (self.secrets.are_in(&unescape(item)) || self.secrets.are_in(&item.replace("\\,", ",")))
        };
        let holds_secret = |(flag, one): &(&Set, Assignment)| {
            !matches!(flag, Set::File(_)) && one.items.iter().any(|item| is_secret(item))
        };

        let mut all = Vec::new();
        let mut fault = None;
        for flag in &ordered {
            match set::parse(flag.parts().1) {
                Ok(assignments) => all.extend(assignments.into_iter().map(|one| (*flag, one))),
                Err(error) if flag.parts().1.split(['=', ',']).chain([flag.parts().1]).any(is_secret) => {
                    return Err(error);
                }
                Err(error) => fault = Some(error),
            }
        }
        let mut hidden = Hidden::default();
        if !all.iter().any(holds_secret) {
            // Helm judges what cannot be read.
            hidden.flags = ordered.into_iter().cloned().collect();
            return Ok(hidden);
        }
        fault.map_or(Ok(()), Err)?;

        for (index, entry @ (flag, one)) in all.iter().enumerate() {
            let arguments = self.later_sets.iter().filter(|later| holds_secret(entry) && later.turn() >= flag.turn());
            let arguments = Vec::from_iter(arguments.flat_map(|later| set::parse(later.parts().1).unwrap_or_default()));
            let later = || all[index + 1..].iter().map(|(_, later)| later).chain(&arguments);
            let overridden = |name: &str| later().any(|later| covers(later.name, name));
            if overridden(one.name) {
                continue;
            }
            let is_typed = matches!(flag, Set::Plain(_));
            let files_before = hidden.files.len();
            if !holds_secret(entry) {
                hidden.flags.push(flag.with(one.whole.to_owned()));
            } else if one.is_list {
                let open: Vec<&str> = one.items.iter().map(|item| if is_secret(item) { "-" } else { item }).collect();
                hidden.flags.push(flag.with(format!("{}={{{}}}", one.name, open.join(","))));
                let secrets = one.items.iter().enumerate().filter(|(_, item)| is_secret(item));
                let files = secrets.map(|(place, item)| (format!("{}[{place}]", one.name), unescape(item)));
                hidden.files.extend(files.filter(|(name, _)| !overridden(name)));
            } else {
                let value = unescape(&one.items.concat());
                match number_layer(one, &value).filter(|_| is_typed) {
                    Some(layer) => {
                        hidden.layers.push(layer);
                        hidden.retyped.push((one.name.to_owned(), "a float"));
                    }
                    None => hidden.files.push((one.name.to_owned(), value)),
                }
            }
            let numbers =
                hidden.files[files_before..].iter().filter(|(_, value)| is_typed && as_number(value).is_some());
            hidden.retyped.extend(numbers.map(|(name, _)| (name.clone(), "text")));
        }
        Ok(hidden)
    }
}

#[derive(Debug, Default)]
struct Hidden {
    layers: Vec<Layer>,
    files: Vec<(String, String)>,
    flags: Vec<Set>,
    retyped: Vec<(String, &'static str)>,
}

impl Set {
    /// Helm applies the flags of one kind after those of another, wherever they stand.
    fn turn(&self) -> u8 {
        match self {
            Self::Plain(_) => 0,
            Self::String(_) => 1,
            Self::File(_) => 2,
        }
    }

    /// Those among helm's arguments.
    pub fn among(settings: &super::Settings) -> Vec<Self> {
        let set = |argument: super::arguments::Argument| match argument.flag.as_str() {
            "--set" => Some(Self::Plain(argument.value)),
            "--set-string" => Some(Self::String(argument.value)),
            "--set-file" => Some(Self::File(argument.value)),
            _ => None,
        };
        super::arguments::parse(&settings.general_arguments(super::Verb::Upgrade)).into_iter().filter_map(set).collect()
    }

    /// The same flag with another argument.
    fn with(&self, text: String) -> Self {
        match self {
            Self::Plain(_) => Self::Plain(text),
            Self::String(_) => Self::String(text),
            Self::File(_) => Self::File(text),
        }
    }

    fn argument(&self) -> String {
        let (flag, text) = self.parts();
        format!("{flag}={text}")
    }

    fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Plain(text) => ("--set", text),
            Self::String(text) => ("--set-string", text),
            Self::File(text) => ("--set-file", text),
        }
    }
}

/// Whether setting `outer` replaces `inner`.
fn covers(outer: &str, inner: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// As `--set` types it.
fn as_number(value: &str) -> Option<i64> {
    match set::typed(value) {
        Typed::Int(number) => Some(number),
        _ => None,
    }
}

/// A values file that keeps a secret number a number. From a million on, a number from a file would print
/// with an exponent, so those travel as their digits.
fn number_layer(assignment: &Assignment, value: &str) -> Option<Layer> {
    let number = as_number(value).filter(|number| number.unsigned_abs() < 1_000_000)?;
    let wrap = |inner: Json, step: &Step| match step {
        Step::Key(key) => Some(json!({ key: inner })),
        Step::Index(_) => None,
    };
    let nested = assignment.path.iter().try_rfold(number.into(), wrap)?;
    Some(Layer { name: format!("--set {}", assignment.name), yaml: nested.to_string().into_bytes().into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_secrets() -> Values {
        let values = Values::default();
        ["snowy,owl-77", "654321"].into_iter().for_each(|secret| values.secrets.add(secret));
        values
    }

    fn hide(sets: &[Set]) -> Hidden {
        Values { sets: sets.to_vec(), ..with_secrets() }.hide_secrets().unwrap()
    }

    fn plain(text: &str) -> Set {
        Set::Plain(text.to_owned())
    }

    #[test]
    fn open_values_stay_as_they_were_written() {
        assert_eq!(hide(&[plain("a=1,b={x,y}")]).flags, [plain("a=1,b={x,y}")]);
    }

    #[test]
    fn a_secret_leaves_the_arguments() {
        let hidden = hide(&[plain(r"a=1,db.password=snowy\,owl-77,list={x,snowy\,owl-77}")]);
        assert_eq!(hidden.flags, [plain("a=1"), plain("list={x,-}")]);
        let secret = || "snowy,owl-77".to_owned();
        assert_eq!(hidden.files, [("db.password".to_owned(), secret()), ("list[1]".to_owned(), secret())]);
    }

    #[test]
    fn a_later_set_still_overrides_a_secret() {
        let hidden = hide(&[plain(r"db.password=snowy\,owl-77"), plain("db.password=open")]);
        assert_eq!((hidden.flags, hidden.files), (vec![plain("db.password=open")], vec![]));
    }

    #[test]
    fn an_argument_beats_a_secret_wherever_it_would_beat_its_flag() {
        let secret = r"word=snowy\,owl-77";
        for (own, files) in [(plain(secret), 0), (Set::String(secret.to_owned()), 1)] {
            let values = Values { sets: vec![own], later_sets: vec![plain("word=open")], ..with_secrets() };
            assert_eq!(values.hide_secrets().unwrap().files.len(), files);
        }
    }

    #[test]
    fn a_secret_number_stays_a_number_and_overrides_earlier_sets() {
        let hidden = hide(&[plain(r"a\.b.pin=1"), plain(r"a\.b.pin=654321")]);
        assert_eq!((hidden.flags.len(), &*hidden.layers[0].yaml), (0, &br#"{"a.b":{"pin":654321}}"#[..]));
    }
}
