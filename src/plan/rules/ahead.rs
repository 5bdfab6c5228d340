//! What runs before a release, and so may clear what stands in its way.

use std::sync::Arc;

use super::neighbours::{ClusterIdentity, Due};
use crate::manifest::{ObjectRef, Owner};
use crate::plan::{Ahead, Effects, ReleasePlan};

/// What the waves before this one will do, by cluster. What happens on another one cures nothing.
#[derive(Clone, Debug)]
pub struct EarlierWaves<C>(Vec<(C, Work)>);

#[derive(Clone, Debug, Default)]
struct Work {
    last_wave: String,
    effects: Vec<(Owner, Arc<Effects>)>,
    runs_hooks: bool,
    starts_programs: bool,
}

/// A release with work that is sure to finish before another starts.
pub struct Earlier<'a, C> {
    /// Absent while it is not planned.
    pub due: Option<Due<'a, C>>,
    pub runs_hooks: bool,
}

/// All that comes before one release.
pub struct Precedents<'a, C> {
    pub releases: Vec<Earlier<'a, C>>,
    /// The plans of all that finish before it, with work or without.
    pub plans: Vec<Due<'a, C>>,
    pub waves: &'a EarlierWaves<C>,
    /// helmfile looks at its file only once earlier ones run, and those start programs that may register kinds.
    pub follows_programs: bool,
    /// The project's files run commands or resolve references, whose answers a release may change.
    pub asks_outside: bool,
}

impl<C> Default for EarlierWaves<C> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<C: ClusterIdentity> EarlierWaves<C> {
    /// Until it has a `plan`, a release may do anything.
    pub fn add(&mut self, wave: &str, cluster: C, plan: Option<&ReleasePlan>, runs_hooks: bool) {
        // The cluster of the latest wave stands last.
        let earlier = self.0.iter().position(|(other, _)| other.is(&cluster));
        let mut work = earlier.map(|place| self.0.remove(place).1).unwrap_or_default();
        wave.clone_into(&mut work.last_wave);
        work.effects.extend(plan.map(|plan| (plan.owner().clone(), plan.effects.clone())));
        work.runs_hooks |= runs_hooks;
        work.starts_programs |= plan.is_none_or(|plan| plan.effects.starts_programs);
        self.0.push((cluster, work));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn work_on<'a>(&'a self, cluster: &'a C) -> impl Iterator<Item = &'a Work> {
        self.0.iter().filter(|(other, _)| other.resembles(cluster)).map(|(_, work)| work)
    }

    /// The nearest wave that changes `cluster`.
    pub fn last_on<'a>(&'a self, cluster: &'a C) -> Option<&'a str> {
        self.work_on(cluster).last().map(|work| work.last_wave.as_str())
    }

    fn creators_of<'a>(&'a self, object: &'a ObjectRef, cluster: &'a C) -> impl Iterator<Item = &'a Owner> {
        let effects = self.0.iter().filter(|(other, _)| other.is(cluster)).flat_map(|(_, work)| &work.effects);
        effects.filter(move |(_, effects)| effects.claims().any(|claimed| claimed == object)).map(|(owner, _)| owner)
    }
}

impl<C: ClusterIdentity> Precedents<'_, C> {
    /// `rival_for` gives a release of the same wave and cluster that creates an object first.
    pub fn ahead_of(&self, release: Due<C>, rival_for: impl Fn(&ObjectRef) -> Option<Owner>) -> Ahead {
        let Due { cluster, plan } = release;
        let asks = plan.reads_cluster() || self.asks_outside;
        let mut ahead = Ahead {
            hooks: self.releases.iter().any(|earlier| earlier.runs_hooks),
            programs: self.follows_programs,
            new_answers: asks && !self.releases.is_empty(),
            ..Ahead::default()
        };
        for earlier in self.releases.iter().filter_map(|one| one.due).filter(|one| one.cluster.resembles(cluster)) {
            ahead.add(&earlier.plan.effects);
        }
        let beside = self.plans.iter().filter(|earlier| earlier.cluster.resembles(cluster));
        beside.for_each(|earlier| ahead.withheld_crds.add(earlier.plan, plan));
        for work in self.waves.work_on(cluster) {
            ahead.hooks |= work.runs_hooks;
            ahead.programs |= work.starts_programs;
            ahead.new_answers |= asks;
            work.effects.iter().for_each(|(_, effects)| ahead.add(effects));
        }

        // Once the object exists, a chart that asks the cluster may leave it out.
        for object in plan.effects.claims().filter(|_| !plan.reads_cluster()) {
            let of_a_wave = self.waves.creators_of(object, cluster).find(|owner| *owner != plan.owner()).cloned();
            ahead.created.extend(of_a_wave.or_else(|| rival_for(object)).map(|owner| (object.clone(), owner)));
        }
        ahead
    }
}
