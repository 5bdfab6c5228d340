//! The findings of `orch check`: as text, as JSON, and as annotations on GitHub.

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;

use super::console::{Console, Tone};
use super::json::Remark;
use super::words::count;
use crate::diagnostic::{inert, mask};
use crate::preview::{Found, Severity};
use crate::process::Surroundings;
use crate::secrecy::About;

const VERSION: u32 = 1;

/// What `orch check` has found. Later releases may add fields.
#[derive(Serialize, JsonSchema)]
pub struct Check {
    version: u32,
    findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
struct Finding {
    level: Severity,
    #[serde(flatten)]
    remark: Remark,
    /// Those in which it was found. None for a finding about the project as a whole.
    environments: Vec<String>,
}

pub fn json(found: &Found) -> Check {
    let findings = found.findings().into_iter().map(|finding| Finding {
        level: finding.severity,
        remark: Remark::from(&finding.diagnostic),
        environments: finding.environments.clone(),
    });
    Check { version: VERSION, findings: findings.collect() }
}

fn word(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "error",
        Severity::Blocker => "blocker",
        Severity::Warning => "warning",
    }
}

fn places(environments: &[String]) -> String {
    if environments.is_empty() { String::new() } else { format!(" [{}]", environments.join(", ")) }
}

pub fn text(found: &Found, console: &Console, about: &About) -> String {
    let (findings, mut text) = (found.findings(), String::new());
    for finding in &findings {
        let tone = if finding.severity == Severity::Warning { Tone::Change } else { Tone::Bad };
        let label = console.out.paint(tone, &format!("{}{}:", word(finding.severity), places(&finding.environments)));
        text += &format!("{label} {}\n", about.hide_error(finding.diagnostic.clone()).render());
    }

    let tally = |severity| (findings.iter().filter(|finding| finding.severity == severity).count(), word(severity));
    let tallies = [Severity::Error, Severity::Blocker, Severity::Warning].map(tally);
    let tallies =
        Vec::from_iter(tallies.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(*number, noun)));
    let result = if tallies.is_empty() { "nothing found".to_owned() } else { tallies.join(", ") };
    let extent = format!("{} in {}", count(found.releases, "release"), count(found.environments, "environment"));
    format!("{text}Checked {extent}: {result}.\n")
}

/// Commands that put each finding on its line of a pull request. Nothing outside GitHub Actions.
pub fn annotations(found: &Found, surroundings: &Surroundings) -> String {
    if surroundings.variable("GITHUB_ACTIONS") != Some("true") {
        return String::new();
    }
    let escaped = |text: &str| mask::apply(text).replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let top = surroundings.variable("GITHUB_WORKSPACE").map_or(&*surroundings.folder, Path::new);

    let mut text = String::new();
    for finding in found.findings() {
        let origin = finding.diagnostic.origin();
        let path = origin.source().map(|source| crate::state::clean(&surroundings.folder.join(&source.name)));
        let place = path.as_deref().filter(|path| path.is_file()).and_then(|path| path.strip_prefix(top).ok());
        let place = place.map_or_else(String::new, |file| {
            let file = escaped(&file.to_string_lossy()).replace(':', "%3A").replace(',', "%2C");
            format!(" file={file},line={}", origin.line())
        });

        let command = if finding.severity == Severity::Warning { "warning" } else { "error" };
        let message = escaped(&format!("{}{}", finding.diagnostic, places(&finding.environments)));
        text += &format!("{}{place}::{message}\n", inert::own(&format!("::{command}")));
    }
    text
}
