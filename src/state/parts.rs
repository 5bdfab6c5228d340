//! Checks the raw text of a state file and splits it into the parts that are rendered in turn.

use std::sync::Arc;

use super::rules::Rules;
use super::world::Evaluator;
use crate::diagnostic::{Diagnostic, Origin, Result, Source, Text};

pub const SEPARATOR: &str = "\n---\n";

pub(super) fn split(evaluator: &Evaluator, source: &Arc<Source>, is_template: bool) -> Result<Vec<Text>> {
    let with_rename_advice =
        |error: Diagnostic| match lines(&source.text).find(|(_, line)| !is_template && is_action(line)) {
            Some((offset, _)) => error.note(rename_advice(&Origin::new(source, offset))),
            None => error,
        };
    check_keys(source).map_err(with_rename_advice)?;
    match check_layout(source) {
        Ok(()) => {}
        Err(fault) if evaluator.rules.is_old() => {
            evaluator.warn(fault.context("for helmfile 1").hint("`orch migrate` shows the changes"));
        }
        Err(fault) => return Err(evaluator.rules.suspect_old_project(with_rename_advice(fault))),
    }

    let (whole, mut start) = (Text::of(source), 0);
    let slice = |part: &str| {
        let range = start..start + part.len();
        start = range.end + SEPARATOR.len();
        whole.slice(range)
    };
    Ok(source.text.split(SEPARATOR).map(slice).collect())
}

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split('\n').scan(0, |next, line| Some((std::mem::replace(next, *next + line.len() + 1), line)))
}

/// The key that a line sets in column 0.
pub fn top_level_key(line: &str) -> Option<&str> {
    let (key, _) = line.split_once(':')?;
    Some(key).filter(|key| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

fn check_keys(source: &Arc<Source>) -> Result<()> {
    if source.text.lines().any(|line| top_level_key(line).is_some()) {
        return Ok(());
    }
    let hint = if source.text.split('\r').any(|line| top_level_key(line).is_some()) {
        "its lines end in a carriage return alone: save it with LF or CRLF"
    } else {
        "start a line with a key such as `releases:`, without indentation or quotes"
    };
    Err(Diagnostic::new("this state file has no top-level key").at(&Origin::new(source, 0)).hint(hint))
}

/// helmfile judges the order of keys from column 0 of the unrendered text.
fn check_layout(source: &Arc<Source>) -> Result<()> {
    // `build` writes everything in one part.
    if source.text.contains("\nfilepath: ") {
        return Ok(());
    }
    let (mut has_releases, mut has_environments, mut separated) = (false, false, false);
    for (offset, line) in lines(&source.text) {
        separated |= has_environments && line.trim_end() == "---";
        let Some(key) = top_level_key(line) else { continue };
        let refuse = |message: String| Diagnostic::new(message).at(&Origin::new(source, offset));
        match key {
            "bases" | "environments" if has_releases => {
                let hint = format!("move `{key}` to the top of the file, and end it with a `---` line");
                return Err(refuse(format!("`{key}` must stand above `releases`")).hint(hint));
            }
            "releases" if has_environments && !separated => {
                return Err(refuse("`environments` and `releases` cannot share a part".to_owned())
                    .hint("put a `---` line between them; helmfile requires that since version 1"));
            }
            _ => {}
        }
        has_releases |= key == "releases";
        has_environments |= key == "environments";
    }
    Ok(())
}

fn is_action(line: &str) -> bool {
    !line.trim_start().starts_with('#') && line.contains("{{")
}

/// For a file from helmfile 0.x, which rendered every state file.
fn rename_advice(action: &Origin) -> String {
    let name = action.source().map_or("the file", |source| &source.name);
    format!(
        "{action} uses template syntax, which helmfile 1 and orch render only in .gotmpl files:\n\
         rename {name} to {name}.gotmpl, and change the `-f`, `bases` and `helmfiles` that name it"
    )
}

/// Adds what the layout of the file has to do with an error inside `part`.
pub(super) fn explain(error: Diagnostic, part: &Text, is_template: bool, rules: Rules) -> Diagnostic {
    if error.origin().source() != part.origin_at(0).source() {
        return error;
    }
    let first = |matches: fn(&str) -> bool| {
        lines(part.as_str()).find(|(_, line)| matches(line)).map(|(offset, _)| part.origin_at(offset))
    };
    if !is_template {
        let line = error.origin().source().and_then(|source| source.text.lines().nth(error.origin().line() - 1));
        let is_at_action = line.is_some_and(is_action);
        return match first(is_action) {
            Some(action) if error.message().starts_with("invalid YAML") => {
                rules.suspect_old_project(error.hint(rename_advice(&action)))
            }
            Some(_) if is_at_action && !error.message().starts_with("unknown key") => {
                let advice = rename_advice(error.origin());
                rules.suspect_old_project(error.hint(advice))
            }
            _ => error,
        };
    }
    if error.message().contains("has no field `Release`") {
        return error.hint("this file is rendered before any release is known: keep the action for later, as in {{`{{ .Release.Name }}`}}");
    }
    if !error.message().contains("key") {
        return error;
    }
    match first(|line| line.starts_with("--- ") || line.starts_with("---\t")) {
        Some(near_miss) if near_miss.line() < error.origin().line() => error.note(format!(
            "{near_miss} has something after `---`, so it does not end the part, and values above it are not known yet"
        )),
        _ if first(|line| {
            line.starts_with("values:") || line.starts_with("environments:") || line.starts_with("bases:")
        })
        .is_some() =>
        {
            if rules.is_old() {
                return error.note(
                    "a part sees its own values only if it has no `bases`, and renders to valid YAML without them:\n\
                     end the part that sets them with a `---` line",
                );
            }
            let note = "a part sees only the values of earlier parts: end the part that sets them with a `---` line";
            rules.suspect_old_project(error.note(note))
        }
        _ => error,
    }
}
