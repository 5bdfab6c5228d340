//! What the earlier jobs of the present pipeline have done.

use std::collections::{BTreeMap, BTreeSet};

use super::case::Case;
use super::differences::Differences;
use super::evidence::{Ending, Exit};
use crate::explore::model::{Part, Plan, Project};

#[derive(Clone, Default)]
pub struct Pipeline {
    number: u32,
    pub review: Option<Review>,
    /// How the newest job that followed the plan ended, for each environment.
    pub jobs: BTreeMap<&'static str, Exit>,
    /// The newest job of the first wave was killed after it had begun to deploy, and before its gate.
    pub is_wave_cut_short: bool,
    /// The releases that the first shard took.
    pub first_share: Option<BTreeSet<String>>,
}

/// A plan that was saved.
#[derive(Clone)]
pub struct Review {
    pub plan: Ending,
    pub project: Project,
    /// Someone else has changed a cluster since.
    pub is_overtaken: bool,
}

impl Pipeline {
    pub fn enter(&mut self, number: u32) {
        if number != self.number {
            *self = Self { number, ..Self::default() };
        }
    }

    pub fn note_others(&mut self, differences: &Differences) {
        if let Some(review) = &mut self.review {
            review.is_overtaken |= differences.keys().next().is_some();
        }
    }

    /// What it is once the run is over.
    pub fn with(&self, case: &Case) -> Self {
        let (mut pipeline, ending) = (self.clone(), &case.evidence.ending);
        match case.run.plan {
            Plan::Save => {
                pipeline.review =
                    Some(Review { plan: ending.clone(), project: case.project.clone(), is_overtaken: false });
            }
            Plan::Follow => drop(pipeline.jobs.insert(case.run.environment, ending.exit)),
            Plan::Unsaved => {}
        }
        if case.run.part == Part::Wave && case.run.environment == "one" {
            let has_deployed = case.evidence.writes.iter().any(|write| write.makes_revision());
            pipeline.is_wave_cut_short =
                ending.exit == Exit::Killed && has_deployed && !ending.turns.iter().any(|turn| turn == "gate.one");
        }
        if case.run.part == Part::Shard(1) {
            pipeline.first_share = ending.is_success().then(|| ending.names());
        }
        pipeline.note_others(&case.meddled);
        pipeline
    }
}
