//! Turns what evaluation came across into changed files: new names, references to them, and keys.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::FileChange;
use super::blocks::action_length;
use super::layout::{self, Seeding};
use super::sandbox::Sightings;
use crate::diagnostic::{Diagnostic, Result};
use crate::state::{OLD_NAME, Options, SEPARATOR, World};

const ENDING: &str = ".gotmpl";

/// Bytes of a file, and what takes their place.
type Edit = (Range<usize>, String);

/// The changes, and the name of the top file after them.
pub(super) fn changes(
    world: &dyn World,
    sightings: &Sightings,
    options: &Options,
    seeding: Seeding,
) -> Result<(Vec<FileChange>, String)> {
    let templates = templates(world, sightings)?;
    let mut top_file = options.file.text.clone();
    let mut edits: BTreeMap<&Path, Vec<Edit>> =
        sightings.state_files.iter().map(|path| (&**path, Vec::new())).collect();

    for (spot, targets) in &sightings.references {
        match spot {
            _ if !would_break(targets, &templates) => {}
            None => top_file += ENDING,
            Some((path, start)) => {
                let end = end_of_scalar(&world.text(path)?.text, *start);
                edits.entry(path).or_default().push((end..end, ENDING.to_owned()));
            }
        }
    }
    for ((path, start), key) in &sightings.old_keys {
        edits.entry(path).or_default().extend(without_old_key(&world.text(path)?.text, *start, key));
    }
    for ((path, start), later) in &sightings.repeated_keys {
        edits.entry(path).or_default().extend(without_repeated_key(&world.text(path)?.text, *start..*later));
    }

    let mut changes = Vec::new();
    for (path, edits) in edits {
        let mut change = FileChange::none(world, path)?;
        change.new_text = apply(&change.text, edits);
        if sightings.state_files.contains(path) {
            change.new_text = layout::rearranged(&change.new_text, seeding);
        }
        if templates.contains(path) {
            change.new_path.as_mut_os_string().push(ENDING);
        }
        changes.push(change);
    }
    if options.file.text == OLD_NAME {
        top_file = give_usual_name(world, &options.folder, &top_file, &mut changes)?;
    }

    changes.retain(|change| change.is_rename() || change.text != change.new_text);
    for change in changes.iter().filter(|change| change.is_rename()) {
        if world.file_type(&change.new_path).is_ok_and(|kind| kind.is_some()) {
            let [old, new] = [&change.path, &change.new_path].map(|path| world.display(path));
            return Err(Diagnostic::new(format!("{old} has to become {new}, which exists")).hint("move that file away"));
        }
    }
    Ok((changes, top_file))
}

/// The state files that get the ending: those with an action, and all that share a reference with one.
fn templates(world: &dyn World, sightings: &Sightings) -> Result<BTreeSet<PathBuf>> {
    let is_plain = |path: &&PathBuf| path.extension().is_none_or(|ending| ending != "gotmpl" && ending != "j2");
    let mut templates = BTreeSet::new();
    for path in sightings.state_files.iter().filter(is_plain) {
        if world.text(path)?.text.contains("{{") {
            templates.insert(path.clone());
        }
    }

    loop {
        let before = templates.len();
        for targets in sightings.references.values() {
            if would_break(targets, &templates) {
                templates.extend(targets.iter().map(|(path, _)| path).filter(is_plain).cloned());
            }
        }
        if templates.len() == before {
            return Ok(templates);
        }
    }
}

/// Whether a reference would miss a file with its new ending. A folder, or a pattern that ends in `*`, would not.
fn would_break(targets: &BTreeSet<(PathBuf, String)>, templates: &BTreeSet<PathBuf>) -> bool {
    targets.iter().filter(|(path, _)| templates.contains(path)).any(|(path, name)| {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let pattern = glob::Pattern::new(name.rsplit('/').next().unwrap_or_default());
        pattern.is_ok_and(|pattern| pattern.matches(&file_name) && !pattern.matches(&format!("{file_name}{ENDING}")))
    })
}

/// charts.yaml becomes helmfile.yaml, and its lock file follows.
fn give_usual_name(world: &dyn World, folder: &Path, top_file: &str, changes: &mut Vec<FileChange>) -> Result<String> {
    let [old_top, old_lock] = [OLD_NAME, "charts.lock"].map(|name| world.in_real_folder(&folder.join(name)));
    let new_top = top_file.replacen("charts", "helmfile", 1);
    for change in changes.iter_mut().filter(|change| change.path == old_top) {
        change.new_path.set_file_name(&new_top);
    }
    if let Ok(Some(false)) = world.file_type(&old_lock) {
        let new_path = old_lock.with_file_name("helmfile.lock");
        changes.push(FileChange { new_path, ..FileChange::none(world, &old_lock)? });
    }
    Ok(new_top)
}

/// An edit that overlaps an earlier one is left out.
fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut result = String::new();
    let mut done = 0;
    for (range, replacement) in edits {
        if let Some(unchanged) = text.get(done..range.start) {
            result.extend([unchanged, &replacement]);
            done = range.end;
        }
    }
    result + &text[done..]
}

/// The line around `at`, with its line break.
fn line_at(text: &str, at: usize) -> Range<usize> {
    let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
    start..text[at..].find('\n').map_or(text.len(), |end| at + end + 1)
}

/// Where the content of the one-line scalar at `start` ends, before any closing quote. It may hold actions.
fn end_of_scalar(text: &str, start: usize) -> usize {
    // For what an action printed, `start` lies inside it.
    let line = line_at(text, start);
    let opened = text[line.start..start].rfind("{{").map(|at| line.start + at);
    let start = opened.filter(|at| at + action_length(&text[*at..]) > start).unwrap_or(start);

    let quote = text[start..].chars().next().filter(|c| matches!(c, '"' | '\''));
    let mut at = start + usize::from(quote.is_some());
    let mut end = at;
    let mut brackets = 0;
    while let Some(c) = text[at..].chars().next() {
        let rest = &text[at..];
        let ends_plain = rest.starts_with(" #") || matches!(c, ',' | ']' | '}') && brackets == 0;
        if c == '\n' || Some(c) == quote || quote.is_none() && ends_plain {
            break;
        }
        brackets += i32::from(c == '[') - i32::from(c == ']');
        at += if rest.starts_with("{{") { action_length(rest) } else { c.len_utf8() };
        if !c.is_whitespace() {
            end = at;
        }
    }
    end
}

/// The entry whose key starts at `start`, with its value if that is on the same line.
fn entry_at(text: &str, start: usize) -> Range<usize> {
    let after_colon = text[start..].find(':').map_or(text.len(), |at| start + at + 1);
    let value = text.len() - text[after_colon..].trim_start_matches([' ', '\t']).len();
    if text[value..].starts_with('#') {
        return start..after_colon;
    }
    let end = end_of_scalar(text, value);
    let is_quoted = text[value..].starts_with(['"', '\'']) && text[end..].starts_with(['"', '\'']);
    start..end + usize::from(is_quoted)
}

fn without_old_key(text: &str, start: usize, key: &str) -> Vec<Edit> {
    match key {
        "charts" => vec![(start..start + text[start..].find(':').unwrap_or(0), "releases".to_owned())],
        "context" => with_context_in_defaults(text, start),
        _ => vec![without_entry(text, start)],
    }
}

/// Removes an entry of one line, but not its comment.
fn without_entry(text: &str, start: usize) -> Edit {
    let entry = entry_at(text, start);
    let line = line_at(text, start);
    let before = &text[line.start..start];
    let after = &text[entry.end..line.end.max(entry.end)];

    if let Some(rest) = after.trim_start().strip_prefix(',') {
        return (start..line.end - rest.trim_start_matches(' ').len(), String::new());
    }
    match (before.trim(), after.trim()) {
        ("", "") => (line, String::new()),
        // A dash that is left alone on its line still opens the item.
        (_, "") => (line.start + before.trim_end().len()..entry.end, String::new()),
        _ => (start..line.end - after.trim_start().len(), String::new()),
    }
}

fn with_context_in_defaults(text: &str, start: usize) -> Vec<Edit> {
    let line = line_at(text, start);
    let value = text[line.clone()].split_once(':').unwrap_or_default().1.trim_end();
    let part_start = text[..start].rfind(SEPARATOR).unwrap_or(0);
    let part = &text[part_start..text[start..].find(SEPARATOR).map_or(text.len(), |end| start + end)];

    let mut lines = part.split_inclusive('\n').scan(part_start, |end, line| {
        *end += line.len();
        Some((*end, line))
    });
    let Some((body_start, heading)) = lines.find(|(_, line)| line.starts_with("helmDefaults:")) else {
        return vec![(line, format!("helmDefaults:\n  kubeContext:{value}\n"))];
    };
    let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with(['#', '{']);
    let body: Vec<&str> =
        lines.map(|(_, line)| line).filter(is_content).take_while(|line| line.starts_with(' ')).collect();

    let mut edits = vec![without_entry(text, start)];
    if body.iter().chain([&heading]).any(|line| line.contains("kubeContext:")) {
        return edits;
    }
    if let Some(brace) = heading.find('{') {
        let inside = body_start - heading.len() + brace + 1;
        let entry = &text[entry_at(text, start)];
        edits.push((inside..inside, format!("{}, ", entry.replacen("context", "kubeContext", 1))));
    } else {
        let indent = body.first().map_or("  ", |line| &line[..line.len() - line.trim_start().len()]);
        edits = vec![(line, String::new()), (body_start..body_start, format!("{indent}kubeContext:{value}\n"))];
    }
    edits
}

/// Makes a comment of the entry at `keys.start`, which the one at `keys.end` overrides.
fn without_repeated_key(text: &str, keys: Range<usize>) -> Option<Edit> {
    let first_line = line_at(text, keys.start);
    let indent = &text[first_line.start..keys.start];
    let between = text.get(first_line.end..line_at(text, keys.end).start)?;
    // Under an `if`, the later key may be missing in another run.
    let is_conditional = between.lines().any(|line| line.trim_start().starts_with("{{"));
    if is_conditional || !indent.trim().is_empty() {
        return None;
    }

    let belongs = |line: &&str| {
        let is_inner = |rest: &str| rest.starts_with([' ', '#']) || rest.starts_with("- ");
        line.trim().is_empty() || line.trim_start().starts_with('#') || line.strip_prefix(indent).is_some_and(is_inner)
    };
    let length: usize = between.split_inclusive('\n').take_while(belongs).map(str::len).sum();
    let entry = first_line.start..first_line.end + length;
    let comment = |line: &str| match line.strip_prefix(indent) {
        Some(rest) if !rest.trim().is_empty() && !rest.trim_start().starts_with('#') => format!("{indent}# {rest}"),
        _ => line.to_owned(),
    };
    Some((entry.clone(), text[entry].split_inclusive('\n').map(comment).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text without its `^`, and where that stood.
    fn marked(text: &str) -> (String, usize) {
        (text.replacen('^', "", 1), text.find('^').unwrap())
    }

    #[test]
    fn the_ending_goes_inside_the_scalar() {
        for (text, want) in [
            ("- ^a.yaml\n", "- a.yaml!\n"),
            ("- ^a.yaml  # why", "- a.yaml!  # why"),
            ("- path: ^\"x/*.yaml\"", "- path: \"x/*.yaml!\""),
            ("bases: [^a[12].yaml, b.yaml]", "bases: [a[12].yaml!, b.yaml]"),
            ("- {path: ^a.yaml }", "- {path: a.yaml! }"),
            ("- ^\"{{ env \"A\" }}.yaml\"", "- \"{{ env \"A\" }}.yaml!\""),
            ("- {{ ^$file }}", "- {{ $file }}!"),
        ] {
            let (text, start) = marked(text);
            let end = end_of_scalar(&text, start);
            assert_eq!(apply(&text, vec![(end..end, "!".to_owned())]), want);
        }
    }

    #[test]
    fn old_keys_go_and_their_comments_stay() {
        for (key, text, want) in [
            ("tls", "a:\n  ^tls: true\n  b: 1\n", "a:\n  b: 1\n"),
            ("tls", "a:\n  ^tls: \"{{ env \"T\" }}\" # why\n", "a:\n  # why\n"),
            ("tls", "- ^tls: true\n  b: 1\n", "-\n  b: 1\n"),
            ("tls", "a: {^tls: true, b: 1}\n", "a: {b: 1}\n"),
            ("tls", "a: {b: 1, ^tls: true}\n", "a: {b: 1, }\n"),
            ("charts", "^charts: # all\n", "releases: # all\n"),
            ("context", "^context: east # why\n", "helmDefaults:\n  kubeContext: east # why\n"),
            (
                "context",
                "^context: east\nhelmDefaults:\n    wait: true\n",
                "helmDefaults:\n    kubeContext: east\n    wait: true\n",
            ),
            (
                "context",
                "helmDefaults: {wait: true}\n^context: east\n",
                "helmDefaults: {kubeContext: east, wait: true}\n",
            ),
            ("context", "^context: east\nhelmDefaults:\n  kubeContext: west\n", "helmDefaults:\n  kubeContext: west\n"),
        ] {
            let (text, start) = marked(text);
            assert_eq!(apply(&text, without_old_key(&text, start, key)), want);
        }
    }

    #[test]
    fn an_overridden_key_becomes_a_comment_unless_that_may_depend_on_the_run() {
        for (text, want) in [
            ("m:\n  ^a:\n  - 1\n\n  b: 1\n  ^a: 2\n", Some("m:\n  # a:\n  # - 1\n\n  b: 1\n  a: 2\n")),
            ("^a: 1\n{{ if .X }}\n^a: 2\n{{ end }}\n", None),
            ("{^a: 1, ^a: 2}\n", None),
        ] {
            let (text, first) = marked(text);
            let (text, second) = marked(&text);
            let edited = without_repeated_key(&text, first..second).map(|edit| apply(&text, vec![edit]));
            assert_eq!(edited.as_deref(), want);
        }
    }
}
