//! How a run ended, as text.

use indexmap::IndexMap;

use super::console::Palette;
use super::words;
use crate::diagnostic::Diagnostic;
use crate::plan::{Outcome, ReleaseReport, Summary};

/// Releases that are named in front of an error which they share.
const NAMED: usize = 4;

pub fn label(record: &ReleaseReport) -> String {
    match record.wave {
        Some(_) => format!("{} [{}]", record.target, record.environment),
        None => record.target.to_string(),
    }
}

/// One line for a release that had work.
pub fn line(record: &ReleaseReport, width: usize, palette: Palette) -> String {
    let (word, tone) = words::outcome(record);
    let revision =
        record.revision.filter(|_| record.outcome != Outcome::Skipped).map(|number| format!("revision {number}"));
    let seconds = (record.seconds > 0.0).then(|| format!("{:.1} s", record.seconds));
    let action = (record.outcome != Outcome::Ok && record.has_work()).then(|| words::action(record).to_owned());
    let details = [action, revision, seconds].into_iter().flatten().collect::<Vec<_>>().join(", ");
    format!("{}  {:width$}  {details}", palette.paint(tone, &format!("{word:11}")), label(record)).trim_end().to_owned()
}

pub fn outcomes(summary: &Summary, palette: Palette) -> String {
    let others = Vec::from_iter(summary.records.iter().filter(|record| !words::is_unchanged(record)));
    let width = others.iter().map(|record| label(record).chars().count()).max().unwrap_or(0);
    let mut text = String::new();
    let has_failed = summary.has_failed();
    for record in others {
        text += &(line(record, width, palette) + "\n");
        // The plan has shown its own notices. A rollback adds what it could not undo.
        let was_undone = record.goes_back || record.wave.is_some() && (has_failed || record.is_failure());
        for (label, tone, remark) in
            words::remarks(record).filter(|(label, ..)| summary.executed && (*label != "notice" || was_undone))
        {
            text += &format!("    {} {remark}\n", palette.paint(tone, &format!("{label:8}")));
        }
    }
    let ending = if summary.executed { "" } else { " Nothing was changed." };
    let gap = if text.is_empty() { "" } else { "\n" };
    format!("{text}{gap}{}{ending}\n", words::outcome_totals(summary))
}

/// Each failure once, with the releases that it struck.
pub fn errors(summary: &Summary) -> Vec<Diagnostic> {
    let mut struck: IndexMap<String, (&Diagnostic, Vec<String>)> = IndexMap::new();
    for (record, error) in summary.records.iter().filter_map(|record| Some((record, record.error.as_ref()?))) {
        struck.entry(error.to_string()).or_insert_with(|| (error, Vec::new())).1.push(label(record));
    }
    let name = |(error, labels): (&Diagnostic, Vec<String>)| match labels.len().saturating_sub(NAMED) {
        0 => error.clone().context(labels.join(", ")),
        more => error.clone().context(format!("{} and {more} more", labels[..NAMED].join(", "))),
    };
    struck.into_values().map(name).chain(summary.errors.iter().cloned()).collect()
}
