//! Hands values to helm, so that no secret stands in its arguments.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use crate::diagnostic::{Result, mask};
use crate::process::Launch;
use crate::state::unescape;

/// What a release gives its chart. Helm does the merge.
#[derive(Clone, Debug, Default)]
pub struct Values {
    /// Lowest precedence first.
    pub layers: Vec<Layer>,
    pub sets: Vec<Set>,
    /// Numbers that stand openly in the project, and so are no secret even if one equals them.
    pub open_numbers: Vec<String>,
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

/// One `name=value` or `name={a,b}`, still escaped.
#[derive(Debug, PartialEq)]
struct Assignment<'a> {
    whole: &'a str,
    name: &'a str,
    items: Vec<&'a str>,
    is_list: bool,
}

impl Values {
    /// Adds the flags to `launch`. Returns the name that each private path stands for.
    pub(super) fn attach(&self, launch: &mut Launch) -> Result<Vec<(String, String)>> {
        let (mut names, hidden) = (Vec::new(), self.hide_secrets());
        for layer in self.layers.iter().chain(&hidden.layers) {
            let path = launch.private_file(&layer.yaml)?;
            launch.command.arg(format!("--values={path}"));
            names.push((path, layer.name.clone()));
        }
        for (name, content) in hidden.files {
            let path = launch.private_file(content.as_bytes())?;
            launch.command.arg(format!("--set-file={name}={path}"));
        }
        launch.command.args(hidden.flags);
        Ok(names)
    }

    /// Each set in full: a `--set-file` by what `read` finds at its path, which differs between machines.
    pub fn spelled_out(&self, mut read: impl FnMut(&str) -> String) -> Vec<String> {
        let mut spelled = Vec::new();
        for set in &self.sets {
            let Set::File(text) = set else {
                spelled.push(format!("{} {}", set.parts().0, set.parts().1));
                continue;
            };
            for one in assignments(text) {
                spelled.push(format!("--set-file {} {}", one.name, one.is_list));
                spelled.extend(one.items.into_iter().map(|path| read(&unescape(path))));
            }
        }
        spelled
    }

    /// The names whose secret `--set` would make a whole number, each with what the chart gets instead.
    pub fn retyped_numbers(&self) -> Vec<(String, &'static str)> {
        self.hide_secrets().retyped
    }

    /// Moves each secret into a file. Helm applies `--values`, `--set`, `--set-string` and `--set-file` in
    /// that order, so a moved one must not overtake, or be overtaken by, another for the same name.
    fn hide_secrets(&self) -> Hidden {
        let mut ordered: Vec<(&str, &str)> = self.sets.iter().map(Set::parts).collect();
        ordered.sort_by_key(|(flag, _)| ["--set", "--set-string", "--set-file"].iter().position(|known| known == flag));
        let all: Vec<_> = ordered
            .iter()
            .flat_map(|(flag, text)| assignments(text).into_iter().map(move |one| (*flag, one)))
            .collect();
        let is_secret = |item: &str| {
            !self.open_numbers.iter().any(|open| open == item)
                && (mask::holds_secret(&unescape(item)) || mask::holds_secret(&item.replace("\\,", ",")))
        };
        let holds_secret =
            |(flag, one): &(&str, Assignment)| *flag != "--set-file" && one.items.iter().any(|item| is_secret(item));
        let mut hidden = Hidden::default();
        if !all.iter().any(holds_secret) {
            hidden.flags = ordered.iter().map(|(flag, text)| format!("{flag}={text}")).collect();
            return hidden;
        }
        for (index, entry @ (flag, one)) in all.iter().enumerate() {
            let overridden = |name: &str| all[index + 1..].iter().any(|(_, later)| covers(later.name, name));
            if overridden(one.name) {
                continue;
            }
            let files_before = hidden.files.len();
            if !holds_secret(entry) {
                hidden.flags.push(format!("{flag}={}", one.whole));
            } else if one.is_list {
                let open: Vec<&str> = one.items.iter().map(|item| if is_secret(item) { "-" } else { item }).collect();
                hidden.flags.push(format!("{flag}={}={{{}}}", one.name, open.join(",")));
                let secrets = one.items.iter().enumerate().filter(|(_, item)| is_secret(item));
                let files = secrets.map(|(place, item)| (format!("{}[{place}]", one.name), unescape(item)));
                hidden.files.extend(files.filter(|(name, _)| !overridden(name)));
            } else {
                let value = unescape(&one.items.concat());
                match number_layer(one.name, &value).filter(|_| *flag == "--set") {
                    Some(layer) => {
                        hidden.layers.push(layer);
                        hidden.retyped.push((one.name.to_owned(), "a float"));
                    }
                    None => hidden.files.push((one.name.to_owned(), value)),
                }
            }
            let numbers =
                hidden.files[files_before..].iter().filter(|(_, value)| *flag == "--set" && as_number(value).is_some());
            hidden.retyped.extend(numbers.map(|(name, _)| (name.clone(), "text")));
        }
        hidden
    }
}

#[derive(Debug, Default)]
struct Hidden {
    layers: Vec<Layer>,
    files: Vec<(String, String)>,
    flags: Vec<String>,
    retyped: Vec<(String, &'static str)>,
}

impl Set {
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
    value.parse().ok().filter(|_| !value.starts_with('0'))
}

/// A values file that keeps a secret number a number. From a million on, a number from a file would print
/// with an exponent, so those travel as their digits.
fn number_layer(name: &str, value: &str) -> Option<Layer> {
    let number = as_number(value).filter(|number| number.unsigned_abs() < 1_000_000 && !name.contains('['))?;
    let nested: Json = split(name, '.').into_iter().rfold(number.into(), |inner, key| json!({ unescape(key): inner }));
    Some(Layer { name: format!("--set {name}"), yaml: nested.to_string().into_bytes().into() })
}

fn assignments(mut rest: &str) -> Vec<Assignment<'_>> {
    let mut found = Vec::new();
    while !rest.is_empty() {
        let (name, value) = cut(rest, '=');
        let (items, is_list, after) = match value.strip_prefix('{').map(|list| cut(list, '}')) {
            Some((list, after)) => (split(list, ','), true, after.strip_prefix(',').unwrap_or(after)),
            None => (vec![cut(value, ',').0], false, cut(value, ',').1),
        };
        let whole = &rest[..rest.len() - after.len()];
        let whole = if after.is_empty() { whole } else { whole.strip_suffix(',').unwrap_or(whole) };
        found.push(Assignment { whole, name, items, is_list });
        rest = after;
    }
    found
}

/// The text before and after the first `stop` that no backslash escapes.
fn cut(text: &str, stop: char) -> (&str, &str) {
    let mut escaped = false;
    for (place, letter) in text.char_indices() {
        if letter == stop && !escaped {
            return (&text[..place], &text[place + 1..]);
        }
        escaped = letter == '\\' && !escaped;
    }
    (text, "")
}

fn split(mut text: &str, stop: char) -> Vec<&str> {
    let mut parts = Vec::new();
    loop {
        let (part, rest) = cut(text, stop);
        parts.push(part);
        if part.len() == text.len() {
            return parts;
        }
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hide(sets: &[Set]) -> Hidden {
        ["snowy,owl-77", "654321"].into_iter().for_each(mask::register);
        Values { sets: sets.to_vec(), ..Values::default() }.hide_secrets()
    }

    fn plain(text: &str) -> Set {
        Set::Plain(text.to_owned())
    }

    #[test]
    fn open_values_stay_as_they_were_written() {
        assert_eq!(hide(&[plain("a=1,b={x,y}")]).flags, ["--set=a=1,b={x,y}"]);
    }

    #[test]
    fn a_secret_leaves_the_arguments() {
        let hidden = hide(&[plain(r"a=1,db.password=snowy\,owl-77,list={x,snowy\,owl-77}")]);
        assert_eq!(hidden.flags, ["--set=a=1", "--set=list={x,-}"]);
        let secret = || "snowy,owl-77".to_owned();
        assert_eq!(hidden.files, [("db.password".to_owned(), secret()), ("list[1]".to_owned(), secret())]);
    }

    #[test]
    fn a_later_set_still_overrides_a_secret() {
        let hidden = hide(&[plain(r"db.password=snowy\,owl-77"), plain("db.password=open")]);
        assert_eq!((hidden.flags, hidden.files), (vec!["--set=db.password=open".to_owned()], vec![]));
    }

    #[test]
    fn a_secret_number_stays_a_number_and_overrides_earlier_sets() {
        let hidden = hide(&[plain(r"a\.b.pin=1"), plain(r"a\.b.pin=654321")]);
        assert_eq!((hidden.flags.len(), &*hidden.layers[0].yaml), (0, &br#"{"a.b":{"pin":654321}}"#[..]));
    }
}
