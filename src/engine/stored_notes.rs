//! Masks a revision's notes if they look up a Secret. That may have changed since, so nothing tells what they hold of it.

use std::collections::{HashMap, HashSet};

use crate::cluster::Record;
use crate::diagnostic::mask::MASK;
use crate::plan::chart_reads::Reads;

/// What to show for each line, by its trimmed text.
pub struct StoredNotes(HashMap<String, String>);

impl StoredNotes {
    /// Nothing if they look up no Secret.
    pub fn of(record: &Record) -> Option<Self> {
        let templates = record.named_templates();
        let (_, template) = templates.iter().find(|(name, _)| name == "templates/NOTES.txt")?;
        let mut reads = Reads::default();
        reads.scan(template.as_bytes());
        if template.contains("include ") || template.contains("template ") {
            let helpers = templates.iter().filter(|(name, _)| name.contains("/_"));
            helpers.for_each(|(_, helper)| reads.scan(helper.as_bytes()));
        }

        let notes = record.release["info"]["notes"].as_str().filter(|_| reads.secrets)?;
        Some(Self::by_template(notes, template))
    }

    /// Each line stays as far as `template` spells it out.
    fn by_template(notes: &str, template: &str) -> Self {
        let fixed: HashSet<_> = template.lines().map(str::trim).chain([""]).collect();
        let starts = Vec::from_iter(template.lines().filter_map(|line| Some(line.split_once("{{")?.0)));
        let masked = |line: &str| {
            let start = starts.iter().filter(|start| line.starts_with(**start)).max_by_key(|start| start.len());
            (line.trim().to_owned(), format!("{}{MASK}", start.unwrap_or(&"")))
        };
        Self(notes.lines().filter(|line| !fixed.contains(line.trim())).map(masked).collect())
    }

    pub fn hide(&self, output: &str) -> String {
        let lines = output.split('\n').map(|line| self.0.get(line.trim()).map_or(line, String::as_str));
        Vec::from_iter(lines).join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_template_spells_out_is_shown() {
        let template = "Welcome.\n\n  Password: {{ $word }} (keep it)\n{{ $key }}";
        let notes = "Welcome.\n\n  Password: tawny (keep it)\nfirst line\nsecond line";
        assert_eq!(
            StoredNotes::by_template(notes, template).hide(notes),
            "Welcome.\n\n  Password: ********\n********\n********"
        );
    }
}
