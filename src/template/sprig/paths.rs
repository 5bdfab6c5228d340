//! Paths with slashes, handled as text.

use crate::template::functions::{Function, ok};

pub(super) const FUNCTIONS: &[Function] = &[
    ("base osBase", "s", |a| ok(base(&a.text(0)))),
    ("dir osDir", "s", |a| ok(clean_path(a.text(0).trim_end_matches(|c| c != '/')))),
    ("clean osClean", "s", |a| ok(clean_path(&a.text(0)))),
    ("ext osExt", "s", |a| ok(extension(&a.text(0)))),
    ("isAbs osIsAbs", "s", |a| ok(a.bytes(0).starts_with(b"/"))),
];

fn base(path: &str) -> &str {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(if path.is_empty() { "." } else { "/" })
}

fn extension(path: &str) -> &str {
    path.rfind(['.', '/']).map(|at| &path[at..]).filter(|end| end.starts_with('.')).unwrap_or_default()
}

/// The shortest path that means the same, as Go's `path.Clean` finds it.
pub fn clean_path(path: &str) -> String {
    let rooted = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if rooted || parts.last().is_some_and(|last| *last != "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    match (rooted, parts.join("/")) {
        (true, joined) => format!("/{joined}"),
        (false, joined) if joined.is_empty() => ".".to_owned(),
        (false, joined) => joined,
    }
}
