//! What the environments of a rollout know of each other while they run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::list::Tasks;
use super::task::Task;
use crate::cluster::{Identity, locked};
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::planning::Planned;
use crate::execute::request::Context;
use crate::graph::ReleaseId;
use crate::plan::neighbours::ClusterIdentity;

/// The clusters and environments in which each release is deployed, by its namespace and name.
type Claims = HashMap<(String, String), Vec<(Identity, String)>>;

#[derive(Default)]
pub struct Shared {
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
