//! Finds what a revision's notes may hold of a Secret that they have looked up. That may have changed since, so whatever
//! the chart and the values do not explain counts as secret.

use std::collections::HashSet;

use crate::cluster::Record;
use crate::manifest::Manifest;
use crate::plan::chart_reads::Reads;

pub fn possible_secrets<'a>(record: &'a Record, manifest: &Manifest) -> Vec<&'a str> {
    let release = &record.release;
    let Some(notes) = release["info"]["notes"].as_str() else { return Vec::new() };
    let values = format!("{} {}", release["config"], release["chart"]["values"]);
    let mut reads = Reads::default();
    reads.scan(values.as_bytes());
    if !reads.secrets && !record.chart_looks_up_secrets() {
        return Vec::new();
    }

    let mut known = format!("{values} {} {} {}", release["name"], release["namespace"], release["chart"]["metadata"]);
    known.extend(record.chart_files().iter().map(|file| format!(" {}", String::from_utf8_lossy(file))));
    known.extend(manifest.deployed().map(|object| format!(" {}", object.id.name)));
    unexplained(notes, &known)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Of each line, the part from the first word that `known` lacks to the last, with all that touches them.
fn unexplained<'a>(notes: &'a str, known: &str) -> Vec<&'a str> {
    let known: HashSet<_> = words(known).collect();
    let is_known = |part: &&str| words(part).all(|word| known.contains(word));
    let middle = |line: &'a str| {
        let start: usize = line.split_inclusive(' ').take_while(is_known).map(str::len).sum();
        let rest: usize = line[start..].split_inclusive(' ').rev().take_while(is_known).map(str::len).sum();
        line[start..line.len() - rest].trim()
    };
    notes.lines().map(middle).filter(|part| !part.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_chart_and_the_values_spell_out_is_no_secret() {
        let known = "Welcome. Open {{ .Values.host }}\nPassword: {{ $word }} (keep it) shop.example.com";
        for (notes, want) in [
            ("Welcome.\n\nOpen shop.example.com", &[][..]),
            ("  Password: tawny (keep it)", &["tawny"]),
            ("Password: #keep-owl!", &["#keep-owl!"]),
            ("Password: owls keep watch (keep it)", &["owls keep watch"]),
            ("first line\nsecond", &["first line", "second"]),
        ] {
            assert_eq!(unexplained(notes, known), want, "{notes}");
        }
    }
}
