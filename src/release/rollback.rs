//! Undoes what this run did to a release, as far as that loses nothing.

use std::collections::HashSet;

use serde_json::json;

use super::target::Target;
use super::{Action, Engine, Executed, Guard, Input};
use crate::cluster::{Address, Record, Write};
use crate::diagnostic::{Diagnostic, Result};
use crate::helm::Verb;
use crate::manifest::{Manifest, Object, ObjectRef, is_kept, items, text};
use crate::plan::{Goal, History, Operation, Revision, Status, Trouble};

#[derive(Clone, Debug, Default)]
pub struct RolledBack {
    /// False if the release was left as it is.
    pub undone: bool,
    pub revision: Option<u32>,
    /// What could not be undone, and why.
    pub remarks: Vec<String>,
}

impl Engine {
    /// Undoes `executed`. It takes the Lease itself.
    pub async fn rollback(&self, input: &Input, executed: &Executed) -> Result<RolledBack> {
        let mut result = RolledBack { undone: false, revision: executed.revision, remarks: lasting_repairs(executed) };
        match executed.action {
            Action::None => return Ok(result),
            Action::Uninstall => {
                result.remarks.push("an uninstall cannot be undone".to_owned());
                return Ok(result);
            }
            Action::Install | Action::Upgrade => {}
        }
        let target = self.target(input).await?;
        let guard = target.lock(Goal::Present, None).await?;
        let target = Target { cancel: guard.cancel().clone(), ..target };
        let outcome = target.undo(executed, &guard, &mut result).await.map_err(|error| guard.loss().unwrap_or(error));
        if let Some(history) = target.history_after_helm(&guard).await {
            result.revision = history.latest().map(|latest| latest.number);
            if let Some(rollback) = history.latest().filter(|_| result.undone && result.revision > executed.revision) {
                target.own_up_to(rollback).await;
            }
        }
        guard.release().await;
        outcome.map(|()| result)
    }
}

fn lasting_repairs(executed: &Executed) -> Vec<String> {
    let remark = |trouble: &Trouble| match trouble {
        Trouble::OutdatedCrd { object, .. } => Some(format!("{object} stays as the chart has it now")),
        Trouble::Foreign { object, owner } => Some(format!("{object} is not given back to release {owner}")),
        Trouble::Leftover { object, .. } => Some(format!("{object} stays deleted")),
        _ => None,
    };
    executed.mended.iter().filter_map(remark).collect()
}

/// Whether the object was there before the release took it.
fn was_taken(executed: &Executed, id: &ObjectRef) -> bool {
    let taken = executed.mended.iter().filter(|trouble| trouble.is_about_ownership());
    taken.filter_map(Trouble::object).any(|object| object == id)
}

impl Target<'_> {
    async fn undo(&self, executed: &Executed, guard: &Guard, result: &mut RolledBack) -> Result<()> {
        let (history, _) = guard.sight();
        let before = executed.before.latest().map(|latest| latest.number);
        let remark = match (history.latest(), executed.before.deployed()) {
            (latest, _) if latest.map(|latest| latest.number) != executed.revision => {
                Some("someone else has changed the release since")
            }
            _ if executed.revision == before && executed.action == Action::Upgrade => None,
            // Under `atomic`, helm has gone back by itself.
            (None, _) => None,
            (Some(latest), _) if latest.status == Status::Deployed && latest.number > executed.before.next_number() => {
                None
            }
            (Some(latest), Some(good)) => return self.go_back(executed, (latest, good), &history, guard, result).await,
            (Some(latest), None) if executed.action == Action::Install => {
                return self.remove(executed, latest, guard, result).await;
            }
            _ => Some("the release had no good revision to go back to"),
        };
        result.undone = remark.is_none();
        result.remarks.extend(remark.map(str::to_owned));
        Ok(())
    }

    async fn remove(
        &self,
        executed: &Executed,
        latest: &Revision,
        guard: &Guard,
        result: &mut RolledBack,
    ) -> Result<()> {
        let (manifest, apis) = (self.load(latest).await?.manifest(&self.id.namespace)?, self.cluster.apis());
        let reason = |object: &Object| match &object.id {
            id if id.holds_data() || !items(&object.body, "/spec/volumeClaimTemplates").is_empty() => {
                Some(format!("{id} may hold data"))
            }
            id => was_taken(executed, &apis.canonical(id)).then(|| format!("{id} was there before it")),
        };
        if let Some(reason) = manifest.objects.iter().find_map(reason) {
            result.remarks.push(format!("the first install stays in place, because {reason}"));
            return Ok(());
        }
        guard.claim(latest.number, Operation::Uninstall).await?;
        self.run_helm(Verb::Uninstall, &self.input.values, &[]).await?;
        result.undone = true;
        Ok(())
    }

    async fn go_back(
        &self,
        executed: &Executed,
        (latest, good): (&Revision, &Revision),
        history: &History,
        guard: &Guard,
        result: &mut RolledBack,
    ) -> Result<()> {
        let gone = || {
            Diagnostic::new(format!("revision {} is no longer in the history", good.number)).hint("raise `historyMax`")
        };
        let former = self.load(history.get(good.number).ok_or_else(gone)?).await?;
        let current = self.load(latest).await?;
        let (old, new) = (former.manifest(&self.id.namespace)?, current.manifest(&self.id.namespace)?);
        self.list_survivors(current, &old, &new).await?;
        let shielded = self.shield(executed, &old, &new, result).await?;
        // What could not change on the way here cannot change on the way back.
        for trouble in &executed.mended {
            if let Trouble::Immutable { object, .. } = trouble
                && old.objects.iter().any(|former| former.id.name == object.name && former.id.kind == object.kind)
                && let address = self.locate(object)?
                && let Some(live) = self.cluster.get(&address).await?
            {
                self.delete_until_helm_runs(&address, text(&live, "/metadata/uid")).await?;
            }
        }
        if new.hooks.iter().any(|hook| hook.hook_events().any(|event| event.ends_with("-upgrade"))) {
            result.remarks.push("what the chart's upgrade hooks did is not undone".to_owned());
        }
        guard.claim(history.next_number(), Operation::Rollback).await?;
        let outcome =
            self.explaining(&old, self.run_helm(Verb::Rollback, &self.input.values, &[good.number.to_string()])).await;
        for address in &shielded {
            self.set_resource_policy(address, None).await?;
        }
        result.undone = outcome.is_ok();
        outcome.map(drop)
    }

    /// Helm 3 refuses to roll back an object that exists and that the newest revision lacks. That is so when
    /// the upgrade failed before its deletions, or the object was kept.
    async fn list_survivors(&self, current: Record, old: &Manifest, new: &Manifest) -> Result<()> {
        let (apis, mut survivors) = (self.cluster.apis(), String::new());
        let listed: HashSet<_> = new.objects.iter().map(|object| apis.canonical(&object.id)).collect();
        for object in old.objects.iter().filter(|object| !object.id.name.is_empty()) {
            if let Some(address) = apis.exactly(object).filter(|address| !listed.contains(&address.id))
                && self.cluster.get(&address).await?.is_some_and(|live| self.still_owns(&live))
            {
                survivors += &format!("\n---\n{}\n", object.text);
            }
        }
        if survivors.is_empty() {
            return Ok(());
        }
        let manifest = current.manifest_text().trim_end().to_owned() + &survivors;
        self.replace_manifest(current, manifest, "the record before it listed what it had not deleted").await
    }

    /// Keeps the rollback from deleting what holds data, or was there before the release took it.
    async fn shield(
        &self,
        executed: &Executed,
        old: &Manifest,
        new: &Manifest,
        result: &mut RolledBack,
    ) -> Result<Vec<Address>> {
        let (apis, mut shielded) = (self.cluster.apis(), Vec::new());
        let stays: HashSet<_> = old.objects.iter().map(|object| apis.canonical(&object.id)).collect();
        let added: Vec<_> = new
            .objects
            .iter()
            .filter_map(|object| apis.anywhere(&object.id))
            .filter(|at| !stays.contains(&at.id))
            .collect();
        for address in added {
            if (address.id.holds_data() || was_taken(executed, &address.id))
                && let Some(live) = self.cluster.get(&address).await?
            {
                result.remarks.push(format!("{} stays, though the former revision lacks it", address.id));
                if !is_kept(&live) {
                    self.set_resource_policy(&address, Some("keep")).await?;
                    shielded.push(address);
                }
            }
        }
        Ok(shielded)
    }

    async fn set_resource_policy(&self, address: &Address, policy: Option<&str>) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {"helm.sh/resource-policy": policy}}});
        self.cluster.write(address, Write::MergePatch, &patch).await?;
        Ok(())
    }
}
