//! Whether a release may go unrendered, because nothing has changed that its last check depended on.

use crate::plan::{Fingerprint, History, Mark};

/// What the user has asked for, as far as it bears on that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skipping {
    pub no_cache: bool,
    /// `renderer: helm`, behind which may stand a wrapper that reads what no fingerprint covers.
    pub helm_renders: bool,
    pub ignores_random: bool,
}

impl Skipping {
    /// The mark of the deployed revision if it was earned by the present inputs, or else why the release must be
    /// rendered. `expected` gives their fingerprint, unless something reaches helm that none covers. The cluster must
    /// then still give the chart the mark's answers.
    pub fn mark_in(
        self,
        history: &History,
        expected: impl FnOnce(&Mark) -> Option<Fingerprint>,
    ) -> Result<Mark, &'static str> {
        let latest = history.latest().ok_or("it is not installed")?;
        if self.no_cache {
            return Err("--no-cache is given");
        }
        if !latest.is_healthy() {
            return Err("its newest revision is not deployed");
        }
        if history.is_unsettled() {
            return Err("an earlier helm may have written over its newest revision");
        }
        if !history.unsuperseded().is_empty() {
            return Err("it has several deployed revisions");
        }

        let mark = Mark::of(latest).ok_or("its newest revision has no fingerprint")?;
        if self.helm_renders || !mark.is_helms && latest.needs_helm_to_render {
            return Err("helm is to render it");
        }
        if mark.ignores_chance() && !self.ignores_random {
            return Err("its chart has random values, which are no longer ignored");
        }
        match expected(&mark) {
            Some(expected) if expected.has_inputs_of(&mark, latest) => Ok(mark),
            _ => Err(
                "its chart, values, flags, helm, revision or Kubernetes have changed, or no fingerprint covers them",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Answers, Revision, Status};

    fn fingerprint(inputs: &str) -> Fingerprint {
        let (inputs, chart, answers) = (inputs.to_owned(), String::new(), Answers::default());
        Fingerprint { inputs, chart, archive: None, is_helms: false, without_chance: None, answers }
    }

    fn marked(status: Status, earned: &Fingerprint) -> Revision {
        let revision = Revision { number: 2, status, ..Revision::default() };
        Revision { fingerprint: earned.mark_for(&revision), ..revision }
    }

    #[test]
    fn only_a_settled_revision_with_the_mark_of_the_same_inputs_is_skipped() {
        let (same, plain) = (fingerprint("same"), Skipping::default());
        let deployed = marked(Status::Deployed, &same);
        let random = marked(Status::Deployed, &Fingerprint { without_chance: Some("r".into()), ..same.clone() });
        let unmarked = |number| Revision { number, status: Status::Deployed, ..Revision::default() };

        for (what, skipping, history, inputs, want) in [
            ("unchanged", plain, vec![deployed.clone()], Some("same"), true),
            ("changed", plain, vec![deployed.clone()], Some("other"), false),
            ("not covered", plain, vec![deployed.clone()], None, false),
            ("not installed", plain, vec![], Some("same"), false),
            ("failed", plain, vec![marked(Status::Failed, &same)], Some("same"), false),
            ("deployed twice", plain, vec![unmarked(1), deployed.clone()], Some("same"), false),
            ("unmarked", plain, vec![unmarked(2)], Some("same"), false),
            ("--no-cache", Skipping { no_cache: true, ..plain }, vec![deployed.clone()], Some("same"), false),
            ("by helm", Skipping { helm_renders: true, ..plain }, vec![deployed.clone()], Some("same"), false),
            ("random", plain, vec![random.clone()], Some("same"), false),
            ("random, ignored", Skipping { ignores_random: true, ..plain }, vec![random.clone()], Some("same"), true),
        ] {
            assert_eq!(skipping.mark_in(&History(history), |_| inputs.map(fingerprint)).is_ok(), want, "{what}");
        }
    }
}
