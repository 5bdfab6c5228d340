//! Objects and fields that only a failed revision created, which Helm forgets.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use serde_json::Value as Json;

use super::survey::Survey;
use super::target::Target;
use crate::cluster::{Address, Write};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Object, ObjectRef, is_kept, owner_of, strays, text};
use crate::plan::{Goal, Revision, Status, Trouble};

#[derive(Clone, Debug, Default)]
pub struct Leftovers {
    /// The failed revisions that were searched.
    pub searched: Vec<u32>,
    /// Something could not be read, so the search must be repeated.
    pub incomplete: bool,
    /// Spared objects that helm itself would delete, as it upgrades from a failed first install.
    pub endangered: Vec<ObjectRef>,
}

struct Candidate {
    address: Address,
    revision: u32,
    /// When the first failed revision that holds it began. Anything older was only adopted.
    since: Timestamp,
    in_base: bool,
}

impl Target<'_> {
    pub async fn find_leftovers(&self, survey: &mut Survey) {
        if let Err(error) = self.search(survey).await {
            survey.leftovers.incomplete = true;
            self.warn(error.context("cannot tell what failed revisions left behind"));
        }
    }

    async fn search(&self, survey: &mut Survey) -> Result<()> {
        let history = survey.observed.history.clone();
        let (failed, apis) = (history.unswept(), self.cluster.apis());
        if failed.is_empty() || survey.render.is_none() && survey.desired.goal == Goal::Present {
            survey.leftovers.incomplete = !failed.is_empty();
            return Ok(());
        }
        let wanted =
            survey.render.iter().flat_map(|render| render.manifest.objects.iter().chain(&render.manifest.hooks));
        let mut wanted: HashSet<_> = wanted.map(|object| apis.canonical(&object.id)).collect();
        let in_base: HashSet<_> = survey.base.objects.iter().map(|object| apis.canonical(&object.id)).collect();
        let succeeded = |revision: &Revision| matches!(revision.status, Status::Deployed | Status::Superseded);
        if history.0.iter().any(succeeded) || survey.desired.goal == Goal::Absent {
            wanted.extend(in_base.iter().cloned());
        }
        let (mut candidates, mut attempts) = (BTreeMap::new(), HashMap::<_, Vec<Object>>::new());
        for revision in &failed {
            for object in self.load(revision).await?.manifest(&self.id.namespace)?.objects {
                let Some(address) = apis.anywhere(&object.id) else { continue };
                if wanted.contains(&address.id) {
                    attempts.entry(address.id).or_default().push(object);
                } else if !self.is_promised(&address.id) {
                    let (in_base, since) = (in_base.contains(&address.id), history.failing_since(revision));
                    let candidate = Candidate { address, revision: revision.number, since, in_base };
                    candidates.entry(candidate.address.id.clone()).or_insert(candidate);
                }
            }
        }
        // A server-side apply removes such fields by itself.
        if !survey.server_side {
            self.find_stray_fields(survey, &attempts).await?;
        }
        for Candidate { address, revision, since, in_base } in
            candidates.into_values().filter(|one| !one.address.id.name.is_empty())
        {
            let Some(live) = self.cluster.get(&address).await?.filter(|live| self.still_owns(live)) else { continue };
            let is_older =
                !text(&live, "/metadata/creationTimestamp").parse::<Timestamp>().is_ok_and(|created| created >= since);
            let spared = reason_to_spare(&address.id, &live).or(is_older.then_some("it is older than that revision"));
            if in_base && spared.is_none() {
                continue;
            }
            survey.leftovers.endangered.extend(in_base.then(|| address.id.clone()));
            let uid = text(&live, "/metadata/uid").to_owned();
            survey.observed.troubles.push(Trouble::Leftover { object: address.id, uid, revision, spared });
        }
        survey.leftovers.searched = failed.iter().map(|revision| revision.number).collect();
        survey.leftovers.incomplete = !apis.silent.is_empty();
        Ok(())
    }

    /// `attempts` has each object as the failed revisions wanted it.
    async fn find_stray_fields(&self, survey: &mut Survey, attempts: &HashMap<ObjectRef, Vec<Object>>) -> Result<()> {
        let apis = self.cluster.apis();
        for wanted in survey.render.iter().flat_map(|render| &render.manifest.objects) {
            let Some(address) = apis.exactly(wanted).filter(|address| !address.id.name.is_empty()) else { continue };
            let deployed = survey.base.objects.iter().filter(|object| object.id == wanted.id);
            let known: Vec<&Object> = deployed.chain([wanted]).collect();
            let mut failed = attempts.get(&address.id).cloned().unwrap_or_default();
            failed.retain(|one| {
                one.api_version == wanted.api_version && known.iter().all(|other| other.body != one.body)
            });
            let live =
                if failed.is_empty() || address.id.holds_data() { None } else { self.cluster.get(&address).await? };
            let Some(live) = live.filter(|live| self.still_owns(live) && !is_kept(live)) else { continue };
            let strays::Strays { fields, patch } = strays::find(&failed, &known, live.clone());
            let patch = Json::from(patch);
            // What the cluster refuses to remove, or fills in again, is no repair.
            if !fields.is_empty()
                && let Ok(patched) = self.cluster.dry_run(&address, Write::JsonPatch, &patch).await
                && strays::find(&failed, &known, patched).fields != fields
            {
                survey.observed.troubles.push(Trouble::StrayFields { object: address.id, fields, patch });
            }
        }
        Ok(())
    }

    pub fn still_owns(&self, live: &Json) -> bool {
        owner_of(live) == Some((self.owner(), true)) && live["metadata"]["deletionTimestamp"].is_null()
    }

    /// Looks once more, since helm may have taken minutes.
    pub async fn sweep(&self, object: &ObjectRef, uid: &str) -> Result<()> {
        let address = self.locate(object)?;
        // Helm's own render may hold more than the one that was planned with.
        if let Some(deployed) = self.history().await?.deployed() {
            let (apis, stored) = (self.cluster.apis(), self.load(deployed).await?.manifest(&self.id.namespace)?);
            if stored.objects.iter().any(|held| apis.canonical(&held.id) == *object) {
                return Err(Diagnostic::new(format!("{object} is part of the deployed revision, and stays")));
            }
        }
        match self.cluster.get(&address).await? {
            Some(live)
                if live["metadata"]["uid"] == uid
                    && self.still_owns(&live)
                    && reason_to_spare(object, &live).is_none() =>
            {
                Ok(self.cluster.delete(&address, uid, false).await?)
            }
            Some(live) if live["metadata"]["deletionTimestamp"].is_null() => {
                Err(Diagnostic::new(format!("{object} has changed hands meanwhile, and stays")))
            }
            _ => Ok(()),
        }
    }
}

fn reason_to_spare(object: &ObjectRef, live: &Json) -> Option<&'static str> {
    if object.holds_data() {
        Some("it may hold data")
    } else if is_kept(live) {
        Some("it has `helm.sh/resource-policy: keep`")
    } else if !object.is_built_in() {
        Some("deleting a custom resource may delete what it stands for")
    } else if text(live, "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete" {
        Some("its volume claims would go with it")
    } else {
        None
    }
}
