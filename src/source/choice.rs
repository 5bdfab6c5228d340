//! Chooses among the published versions of a chart, as Helm does.

use crate::diagnostic::{Diagnostic, Result};
use crate::template::version::{Constraint, Version};

/// Whether `version` names one version, and no range.
pub(super) fn is_exact(version: &str) -> bool {
    Version::parse(version).is_some_and(|parsed| parsed.to_string() == version.trim_start_matches('v'))
}

/// An empty range stands for any version but a prerelease.
fn constraint(range: &str) -> Option<Constraint> {
    Constraint::parse(if range.is_empty() { "*" } else { range })
}

pub fn satisfies(version: &str, range: &str) -> bool {
    version == range
        || constraint(range).zip(Version::parse(version)).is_some_and(|(range, version)| range.admits(&version))
}

/// What Helm would choose: the version that is spelled like `range`, or else the newest within it.
pub(super) fn choose<'a, T>(offered: &'a [T], version_of: impl Fn(&T) -> &str, range: &str) -> Result<&'a T> {
    if let Some(same) = offered.iter().find(|one| !range.is_empty() && version_of(one) == range) {
        return Ok(same);
    }
    let constraint = constraint(range).ok_or_else(|| {
        Diagnostic::new(format!("`{range}` is neither a version nor a range"))
            .hint("write it as in `1.2.3`, `~1.2` or `>=1.2 <2`")
    })?;
    let mut newest_first: Vec<_> =
        offered.iter().filter_map(|one| Some((Version::parse(version_of(one))?, one))).collect();
    newest_first.sort_by(|(a, _), (b, _)| b.compare(a));
    newest_first.iter().find(|(version, _)| constraint.admits(version)).map(|(_, one)| *one).ok_or_else(|| {
        let newest: Vec<&str> = newest_first.iter().take(5).map(|(_, one)| version_of(one)).collect();
        let error = match range {
            "" => Diagnostic::new("it has no stable version").hint("name a `version`, or set `devel: true`"),
            _ => Diagnostic::new(format!("no version matches `{range}`")),
        };
        if newest.is_empty() { error } else { error.note(format!("the newest are {}", newest.join(", "))) }
    })
}
