//! What the releases of a run, in all its environments, know of each other while they run.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::{Mutex as Turns, OwnedMutexGuard};

use super::list::Tasks;
use super::task::Task;
use crate::cluster::{Identity, locked};
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::planning::Planned;
use crate::execute::request::Context;
use crate::graph::ReleaseId;
use crate::manifest::ObjectRef;
use crate::plan::neighbours::ClusterIdentity;

/// The clusters and environments in which each release is deployed, by its namespace and name.
type Claims = HashMap<(String, String), Vec<(Identity, String)>>;

/// An object with its cluster.
type Place = (String, ObjectRef);

#[derive(Default)]
pub struct Shared {
    acquisitions: Mutex<HashMap<Place, Arc<Turns<()>>>>,
    claims: Mutex<Claims>,
    carried_out: Mutex<Vec<Arc<Planned>>>,
}

impl Shared {
    pub fn note_carried_out(&self, plan: Option<&Arc<Planned>>) {
        locked(&self.carried_out).extend(plan.cloned());
    }

    /// What these have changed is no news to a saved plan.
    pub fn carried_out(&self) -> Vec<Arc<Planned>> {
        locked(&self.carried_out).clone()
    }

    /// Two releases that create or take over one object, or update one CRD, go one after the other, so that the second
    /// sees the first's work.
    pub async fn await_rivals(&self, plan: &Planned) -> Vec<OwnedMutexGuard<()>> {
        // Under `takeOwnership` helmfile runs them side by side, and each may wait for the other's pods.
        if plan.policy.shares_objects {
            return Vec::new();
        }
        let taken = plan.troubles.iter().filter(|trouble| trouble.problem.is_about_ownership());
        let crds = plan.effects.changes.iter().filter(|object| object.is_crd());
        let objects = taken.filter_map(|trouble| trouble.object.as_ref()).chain(&plan.effects.creates).chain(crds);
        let mut held = Vec::new();
        // In one order for all, or two could wait for each other.
        for object in BTreeSet::from_iter(objects) {
            let place = (plan.cluster().lasting().to_owned(), object.clone());
            let turns = locked(&self.acquisitions).entry(place).or_default().clone();
            held.push(turns.lock_owned().await);
        }
        held
    }

    fn claim(&self, target: &ReleaseId, cluster: Identity, environment: &str) -> Result<()> {
        let mut claims = locked(&self.claims);
        let namesakes = claims.entry((target.namespace.clone(), target.name.clone())).or_default();
        if let Some((_, first)) = namesakes.iter().find(|(other, owner)| other.is(&cluster) && owner != environment) {
            let message = format!("the environments `{first}` and `{environment}` both claim the release {target}");
            return Err(Diagnostic::new(message).hint("give each environment its own kubeContext or namespace"));
        }
        namesakes.push((cluster, environment.to_owned()));
        Ok(())
    }
}

/// Two environments that deploy one release would overwrite each other in every rollout.
pub async fn check_claims(tasks: &Tasks) -> Result<()> {
    let Context { services, environment, wave, shared, .. } = &**tasks.context();
    let planned = tasks.iter().filter(|task| wave.is_some() && task.plan().is_some());
    for input in planned.filter_map(Task::input) {
        let target = services.engine.target_of(input)?;
        shared.claim(&target, services.engine.identity_of(input).await?, environment)?;
    }
    Ok(())
}
