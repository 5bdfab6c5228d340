//! The stored revisions that a change starts from, leads to, or undoes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Reader, Stored, listing};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::manifest::{Manifest, Object, ObjectRef};
use crate::plan::deletion::Cause;
use crate::plan::{
    Goal, History, Intent, Method, MethodWish, Patched, Revision, Situation, Status, Unserved, replaces_live_data,
    skips_install_hooks,
};

pub(super) struct Revisions {
    latest: Option<Stored>,
    /// Absent if it is the latest.
    earlier_base: Option<Stored>,
    /// Where a rollback goes.
    target: Option<Stored>,
}

/// The revisions whose work is being undone, oldest first: failed ones, which Helm forgets, and those that a rollback
/// takes back.
#[derive(Clone, Debug, Default)]
pub struct Undone {
    revisions: Vec<UndoneRevision>,
    has_gaps: bool,
}

#[derive(Clone, Debug)]
struct UndoneRevision {
    created: Timestamp,
    /// The failed revision for whose sake it is yet to be swept.
    unswept: Option<u32>,
    may_be_live: bool,
    looks_up_secrets: bool,
    manifest: Arc<Manifest>,
}

/// One object, as one revision lists it.
pub struct Listing<'a> {
    pub object: &'a Object,
    pub since: Timestamp,
    pub failed_revision: Option<u32>,
    pub may_be_live: bool,
    /// That revision's chart may keep a Secret's content.
    pub looks_up_secrets: bool,
}

/// Also brings the history's newest entry up to date, as the record may have changed since it was listed.
pub async fn load_latest(reader: &dyn Reader, history: &mut History) -> Result<Option<Stored>> {
    let is_installed = history.is_installed();
    let Some(latest) = history.0.last_mut().filter(|_| is_installed) else { return Ok(None) };
    let stored = reader.revision(latest).await?;
    latest.clone_from(&stored.revision);
    Ok(Some(stored))
}

impl Revisions {
    /// An upgrade starts from the deployed revision, and an uninstall or rollback from the newest.
    pub async fn load(reader: &dyn Reader, goal: Goal, history: &mut History) -> Result<Self> {
        let mut stored = Self { latest: load_latest(reader, history).await?, earlier_base: None, target: None };
        match goal {
            Goal::Present => {
                if let Some(deployed) = history.base().filter(|base| Some(*base) != history.latest()) {
                    stored.earlier_base = Some(reader.revision(deployed).await?);
                }
            }
            Goal::Revision(number) => {
                let gone = || Diagnostic::new(format!("revision {number} is not in the history"));
                stored.target = Some(reader.revision(history.get(number).ok_or_else(gone)?).await?);
            }
            Goal::Absent => {}
        }
        Ok(stored)
    }

    pub fn base(&self) -> Option<&Stored> {
        self.earlier_base.as_ref().or(self.latest.as_ref())
    }

    pub fn describe_base(&self, situation: &mut Situation) -> Result<()> {
        if let Some(base) = self.base() {
            situation.base = base.manifest.clone()?;
            situation.old_version.clone_from(&base.chart_version);
            situation.stored_chart_looks_up = base.looks_up_secrets;
        }
        Ok(())
    }

    pub fn describe_target(&self, situation: &mut Situation) -> Result<()> {
        if let Some(target) = &self.target {
            situation.wanted = target.manifest.clone()?;
            situation.target_chart_looks_up = target.looks_up_secrets;
        }
        Ok(())
    }

    /// Call it once it is known what is wanted.
    pub fn describe_method(&self, situation: &mut Situation) {
        let release = &situation.release;
        let wish = MethodWish {
            is_helm4: release.is_helm4,
            server_side: release.settings.server_side,
            was_server_side: self.target.as_ref().or(self.latest.as_ref()).map(|one| one.is_applied_server_side),
            replaces: release.settings.replaces,
            forces_conflicts: release.settings.forces_conflicts,
        };
        situation.method = Method::choose(wish, situation.wanted.deployed());
        // Helm 4 applies an uninstall's hooks on the server side, whatever the release used.
        situation.method.server_side |= situation.goal() == Goal::Absent && release.is_helm4;
        situation.unserved = self.unserved(situation);
    }

    pub fn must_install_again(&self, situation: &Situation, hooks: &[Object]) -> bool {
        let release = &situation.release;
        // An install has no values to reuse.
        let can = release.settings.runs_hooks && !release.settings.reuses_values && !release.records_elsewhere;
        let must = |latest: &Stored| skips_install_hooks(&situation.history, &latest.progress, hooks);
        can && self.latest.as_ref().is_some_and(must)
    }

    /// Whether running the install hooks again, as `hooks` has them, would replace data that is in use.
    pub fn has_live_data_in(&self, situation: &Situation, hooks: &[Object]) -> bool {
        self.latest.as_ref().is_some_and(|latest| replaces_live_data(&latest.progress, &situation.base.hooks, hooks))
    }

    /// The APIs that helm would look for in vain in the manifests that it reads from its records.
    fn unserved(&self, situation: &Situation) -> Vec<Unserved> {
        let apis = &situation.apis;
        let base = self.base().filter(|_| !situation.reinstalls);
        let running = if situation.goal() == Goal::Present { Vec::new() } else { listing::hooks_to_run(situation) };
        let mut found = BTreeSet::new();
        for (stored, manifest) in [(base, &situation.base), (self.target.as_ref(), &situation.wanted)] {
            let Some(stored) = stored.filter(|_| !situation.release.records_elsewhere) else { continue };
            let is_brought = |hook: &Object| {
                manifest.hooks.iter().filter_map(Object::defines).any(|(group, kind)| hook.id.is(group, kind))
            };
            let runs = |hook: &&Object| running.iter().any(|other| std::ptr::eq(*other, *hook)) && !is_brought(hook);
            // The rule for CRDs has those applied first that the revision to go back to needs.
            let is_target = self.target.as_ref().is_some_and(|target| std::ptr::eq(target, stored));
            let coming = if is_target { listing::kinds_defined_by(&manifest.objects) } else { HashSet::new() };
            let objects =
                manifest.objects.iter().filter(|one| !coming.contains(&(one.api_version.clone(), &*one.id.kind)));
            let read = objects.chain(manifest.hooks.iter().filter(runs));
            for object in read.filter(|object| apis.exactly(object).is_none()) {
                found.insert(Unserved {
                    revision: stored.revision.number,
                    kind: object.id.kind.clone(),
                    from: object.api_version.clone(),
                    to: apis.anywhere(&object.id).map(|address| address.api_version),
                });
            }
        }
        Vec::from_iter(found)
    }
}

/// Adds what earlier revisions have left to do.
pub(super) async fn recall(reader: &dyn Reader, situation: &mut Situation) -> Result<()> {
    situation.patched = uncompared(reader, situation).await?.map(Arc::new);
    situation.undone = Undone::load(reader, situation).await?;
    Ok(())
}

/// Helm's last work, if a killed run left that uncompared.
async fn uncompared(reader: &dyn Reader, situation: &Situation) -> Result<Option<Patched>> {
    let Situation { history, base, apis, .. } = situation;
    let Some(last) = history.base().filter(|base| base.uncompared) else { return Ok(None) };
    let predecessor = history.0.iter().rfind(|revision| revision.status == Status::Superseded);
    let replaced = match predecessor {
        // Helm supersedes a revision once it has applied the next, and may then fail to mark that one deployed.
        Some(replaced) => reader.revision(replaced).await?.manifest?,
        None if last.status == Status::Deployed => Arc::default(),
        None => return Ok(None),
    };

    // A client-side patch sends nothing for a custom resource that the release has taken over.
    let known: HashSet<_> = replaced.objects.iter().map(|object| &object.id).collect();
    let is_suspect = |id: &&ObjectRef| if id.is_built_in() { predecessor.is_some() } else { !known.contains(id) };
    let suspects =
        base.objects.iter().map(|object| &object.id).filter(is_suspect).map(|id| apis.canonical(id)).collect();
    Ok(Some(Patched { replaced, suspects, found: HashMap::new() }))
}

/// An earlier revision's manifest, and whether its chart looks up Secrets. Helm would not read its record at all, so a
/// damaged one stops nothing.
pub(super) async fn if_readable(reader: &dyn Reader, revision: &Revision) -> Result<Option<(Arc<Manifest>, bool)>> {
    match reader.revision(revision).await.and_then(|stored| Ok((stored.manifest?, stored.looks_up_secrets))) {
        Err(error) if error.kind() == Kind::Other => {
            reader.warn(error.context("cannot tell what an earlier revision left behind"));
            Ok(None)
        }
        read => read.map(Some),
    }
}

impl Undone {
    pub(super) async fn load(reader: &dyn Reader, situation: &Situation) -> Result<Self> {
        let history = &situation.history;
        let unswept = history.unswept();
        let mut undone = Self::default();
        // Where helm starts from a failed revision, it forgets the last good one, which may still be live.
        let goes_forward = situation.intent.cause() != Cause::Rollback;
        let failed_base = history.base_for(situation.goal()).filter(|base| goes_forward && unswept.contains(base));
        for revision in &history.0 {
            let left_by = match history.last_good() == Some(revision) {
                true => failed_base,
                false => unswept.contains(&revision).then_some(revision),
            };
            let unswept = left_by.filter(|_| !situation.release.records_elsewhere).map(|failed| failed.number);
            let is_taken_back = match situation.intent {
                Intent::Rollback(target) => revision.number > target,
                Intent::Withdraw => Some(revision) == history.latest(),
                _ => false,
            };
            if unswept.is_none() && !is_taken_back {
                continue;
            }

            match if_readable(reader, revision).await? {
                Some((manifest, looks_up_secrets)) => {
                    // A rollback that has failed may not have got to what it was to take back.
                    let may_be_live =
                        unswept.is_some() || history.is_unsettled() && history.last_good() == Some(revision);
                    undone.revisions.push(UndoneRevision {
                        created: revision.created,
                        unswept,
                        may_be_live,
                        looks_up_secrets,
                        manifest,
                    });
                }
                // Without it, less is proven and so less is deleted.
                None => undone.has_gaps = true,
            }
        }

        Ok(undone)
    }

    pub fn listings(&self) -> impl Iterator<Item = Listing<'_>> {
        self.revisions.iter().flat_map(|revision| {
            revision.manifest.objects.iter().map(|object| Listing {
                object,
                since: revision.created,
                failed_revision: revision.unswept,
                may_be_live: revision.may_be_live,
                looks_up_secrets: revision.looks_up_secrets,
            })
        })
    }

    /// Those that may be live, in whole or in part.
    pub fn live_manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.revisions.iter().filter(|one| one.may_be_live).map(|one| &*one.manifest)
    }

    pub fn failed_hooks(&self) -> impl Iterator<Item = &Object> {
        self.revisions.iter().filter(|one| one.unswept.is_some()).flat_map(|one| &one.manifest.hooks)
    }

    /// The failed revisions whose leftovers are known, unless one could not be read.
    pub fn searched(&self) -> Option<Vec<u32>> {
        (!self.has_gaps).then(|| self.revisions.iter().filter_map(|revision| revision.unswept).collect())
    }
}
