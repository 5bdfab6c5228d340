//! Moves an object from one release to another, whichever of the two runs first.

use std::collections::HashSet;

use super::survey::Survey;
use super::target::Target;
use crate::cluster::locked;
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::manifest::{ObjectRef, Owner};
use crate::plan::{Consent, Goal, History, Revision, Status, Trouble};

/// An object that a release of this run is going to take from its owner.
#[derive(PartialEq, Eq, Hash)]
pub struct Promise {
    server: String,
    owner: Owner,
    object: ObjectRef,
}

/// The revisions from which helm may yet compute deletions.
fn in_use(history: &History) -> impl Iterator<Item = &Revision> {
    history.0.iter().filter(|revision| revision.status != Status::Superseded || Some(*revision) == history.latest())
}

impl Target<'_> {
    /// Tells the owners what this release will take. An object that cannot stay as it is need not be spared.
    pub fn announce_transfers(&self, survey: &Survey) {
        let (policy, troubles) = (self.policy(), &survey.observed.troubles);
        let frozen = troubles.iter().filter(|trouble| matches!(trouble, Trouble::Immutable { .. }));
        let frozen: HashSet<_> = frozen.filter_map(Trouble::object).collect();
        for trouble in troubles.iter().filter(|trouble| trouble.may_be_mended(&policy)) {
            if let Trouble::Foreign { object, owner } = trouble
                && !frozen.contains(object)
            {
                let promise =
                    Promise { server: self.cluster.server.clone(), owner: owner.clone(), object: object.clone() };
                locked(&self.engine.promises).insert(promise);
            }
        }
    }

    /// Helm's `--take-ownership` covers the whole release, so every object must have been looked at.
    pub fn check_takeover(&self, survey: &Survey) -> Result<()> {
        let takes = survey.observed.troubles.iter().any(Trouble::is_about_ownership);
        match survey.unread.first().filter(|_| takes && !self.policy().allow.contains(&Consent::Transfer)) {
            Some(object) => {
                Err(Diagnostic::new(format!("nothing is adopted, because the owner of {object} is not known"))
                    .hint("helm would take that object too; run the command again once it can be read"))
            }
            None => Ok(()),
        }
    }

    pub fn is_promised(&self, object: &ObjectRef) -> bool {
        let promise = Promise { server: self.cluster.server.clone(), owner: self.owner(), object: object.clone() };
        locked(&self.engine.promises).contains(&promise)
    }

    /// Keeps helm from deleting what this release drops and another one takes.
    pub async fn hand_over(&self, survey: &Survey) -> Result<()> {
        // Kept objects too, or their taker would wait for this release's Lease.
        let mut objects = survey.lets_go_of(&self.cluster.apis());
        objects.retain(|object| self.is_promised(object));
        if objects.is_empty() { Ok(()) } else { self.give_up(&survey.observed.history, &objects).await }
    }

    async fn give_up(&self, history: &History, objects: &[ObjectRef]) -> Result<()> {
        for revision in in_use(history) {
            self.disown(revision.number, objects).await?;
        }
        Ok(())
    }

    async fn holds(&self, object: &ObjectRef) -> Result<bool> {
        let apis = self.cluster.apis();
        for revision in in_use(&self.history().await?) {
            let Some(record) = self.records()?.load(&self.id, revision.number).await? else { continue };
            if record.manifest(&self.id.namespace)?.objects.iter().any(|held| apis.canonical(&held.id) == *object) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The object keeps naming its former owner until helm has run, so a killed run meets the same trouble again.
    pub async fn take_from(&self, owner: &Owner, object: &ObjectRef) -> Result<()> {
        let id = ReleaseId { namespace: owner.namespace.clone(), name: owner.name.clone(), ..self.id.clone() };
        let former = self.for_release(id, self.input);
        let taking = async {
            // Else two releases that swap objects would each wait for the other's Lease.
            if !former.holds(object).await? {
                return Ok(());
            }
            let guard = former.lock(Goal::Absent, None).await?;
            let outcome = former.give_up(&guard.sight().0, std::slice::from_ref(object)).await;
            guard.release().await;
            outcome
        };
        match taking.await {
            // helmfile would deploy this without a look at the other release.
            Err(error) if self.input.settings.takes_ownership() && !self.cancel.is_stopped() => {
                self.warn(error.context(format!("release {owner} still lists {object}, and may delete it")));
                Ok(())
            }
            other => other.map_err(|error| error.context(format!("release {owner}"))),
        }
    }
}
