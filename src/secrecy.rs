//! Brings each text together with the secrets of the releases that it is about. The console and the reports take no other.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value as Json;

use crate::diagnostic::Diagnostic;
use crate::diagnostic::mask::{self, Reach, ReleaseSecrets};
use crate::graph::ReleaseId;
use crate::plan::{ReleaseReport, Summary};

/// The secrets of each release that a run has looked at. They only hide text, and decide nothing. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct RunSecrets {
    /// One for each time that the release was captured.
    by_release: Arc<Mutex<HashMap<ReleaseId, Vec<ReleaseSecrets>>>>,
    all: ReleaseSecrets,
}

impl RunSecrets {
    /// From now on, whatever `secrets` learn counts for the run.
    pub fn enter(&self, id: &ReleaseId, secrets: &ReleaseSecrets) {
        if secrets.share_with(&self.all) {
            let mut by_release = self.by_release.lock().unwrap_or_else(PoisonError::into_inner);
            by_release.entry(id.clone()).or_default().push(secrets.clone());
        }
    }

    pub fn about(&self, id: &ReleaseId) -> About {
        let own = self.by_release.lock().unwrap_or_else(PoisonError::into_inner).get(id).cloned();
        About { own: Some(own.unwrap_or_default()), all: self.all.clone() }
    }

    /// For a text that may be about any of the releases.
    pub fn about_all(&self) -> About {
        About { own: None, all: self.all.clone() }
    }

    pub fn masked_report(&self, report: ReleaseReport) -> ReleaseReport {
        let own = self.about(&report.id).own.unwrap_or_default();
        own.iter().fold(report, ReleaseReport::masked)
    }

    pub fn masked(&self, summary: Summary) -> MaskedSummary {
        let about = self.about_all();
        let each = |all: Vec<Diagnostic>| all.into_iter().map(|one| about.hide_error(one)).collect();
        let mut unknown_files = summary.unknown_files;
        for file in &mut unknown_files {
            // It is shown within the plan, where the console leaves common words alone.
            file.cause = about.hide_error(file.cause.clone()).reworded(|text| mask::apply(text).into_owned());
        }
        MaskedSummary(Summary {
            records: summary.records.into_iter().map(|report| self.masked_report(report)).collect(),
            errors: each(summary.errors),
            warnings: each(summary.warnings),
            unknown_files,
            ..summary
        })
    }
}

/// The secrets that a text is masked with: all of its own release's, and the distinctive ones of every other.
pub struct About {
    /// Nothing if the text is about no one release.
    own: Option<Vec<ReleaseSecrets>>,
    all: ReleaseSecrets,
}

impl About {
    /// What orch says.
    pub fn hide(&self, text: &str) -> String {
        let text = self.all.hide_distinctive(text);
        self.own.iter().flatten().fold(text, |text, secrets| secrets.hide(&text))
    }

    /// What a hook or another program has printed, which may have read any Secret.
    pub fn hide_quoted(&self, text: &str) -> String {
        let Some(own) = &self.own else { return self.all.hide_quoted(text) };
        own.iter().fold(self.all.hide_quoted_within(text, Reach::Distinctive), |text, one| one.hide_quoted(&text))
    }

    /// A line of a file that holds a Secret's content is not quoted.
    pub fn hide_error(&self, error: Diagnostic) -> Diagnostic {
        let line = error.origin().whole_line();
        let error = if self.hide_quoted(line) == line { error } else { error.without_snippet() };
        error.reworded(|text| self.hide(text))
    }

    /// Each string by itself, so that the JSON stays valid.
    pub fn hide_in_json(&self, json: &mut Json) {
        match json {
            Json::String(text) => *text = mask::distinctive(&self.hide(text)).into_owned(),
            Json::Array(items) => items.iter_mut().for_each(|item| self.hide_in_json(item)),
            Json::Object(fields) => fields.values_mut().for_each(|item| self.hide_in_json(item)),
            _ => {}
        }
    }
}

/// A summary in which each release's texts are masked with its secrets. Its diffs were when they were made.
pub struct MaskedSummary(Summary);

impl Deref for MaskedSummary {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::mask::Kind;
    use crate::diagnostic::{Origin, Source};

    fn id(name: &str) -> ReleaseId {
        ReleaseId { name: name.to_owned(), ..ReleaseId::default() }
    }

    fn run() -> RunSecrets {
        let (run, secrets) = (RunSecrets::default(), ReleaseSecrets::default());
        secrets.add(Kind::Given, b"stored-avocet");
        run.enter(&id("db"), &secrets);
        secrets.add(Kind::Copied, b"stilt");
        secrets.add(Kind::Quotable, b"content-of-avocet");
        run
    }

    #[test]
    fn a_common_word_is_hidden_only_in_text_about_its_own_release() {
        let (run, text) = (run(), "stored-avocet stilt content-of-avocet");
        for (about, said, quoted) in [
            (run.about(&id("db")), "* * content-of-avocet", "* * *"),
            (run.about(&id("web")), "* stilt content-of-avocet", "* stilt *"),
            (run.about_all(), "* stilt content-of-avocet", "* * *"),
        ] {
            let shown = [about.hide(text), about.hide_quoted(text)].map(|text| text.replace(mask::MASK, "*"));
            assert_eq!(shown, [said, quoted]);
        }
    }

    #[test]
    fn a_summary_hides_what_its_releases_have_learnt() {
        let record = ReleaseReport { id: id("db"), notices: vec!["as stilt".to_owned()], ..ReleaseReport::default() };
        let line = Origin::new(&Source::new("a.yaml", "{word: content-of-avocet, typo: 1}"), 26);
        let error = Diagnostic::new("stored-avocet is refused").at(&line);

        let summary = run().masked(Summary { records: vec![record], ..Summary::from(error) });
        assert_eq!(summary.records[0].notices, ["as ********"]);
        assert_eq!(summary.errors[0].render(), "******** is refused\n  ┌─ a.yaml:1:27\n");
    }
}
