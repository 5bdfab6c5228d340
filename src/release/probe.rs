//! Finds out, by reads and dry runs, what helm would meet at each object.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::future::join_all;
use serde_json::Value as Json;

use super::survey::Survey;
use super::target::Target;
use crate::cluster::{Address, ApiError, Write};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::manifest::{self, Object, ObjectRef, drift, is_kept, owner_of, patch, text};
use crate::plan::{Consent, Revision, Trouble};

/// The API server has no code for "immutable". These are the words that its validators use.
const IMMUTABLE: [&str; 8] = [
    "immutable",
    "updates to statefulset spec",
    "may not change",
    "may not be changed",
    "cannot change",
    "cannot be changed",
    "are forbidden",
    "can not be changed",
];
/// What may change in a StatefulSet. Its refusal lists these, and not the field that is at fault.
const MUTABLE_IN_STATEFUL_SET: &str = "replicas ordinals template updateStrategy revisionHistoryLimit persistentVolumeClaimRetentionPolicy minReadySeconds";

#[derive(Clone, Copy)]
struct Mode {
    server_side: bool,
    /// Helm is about to take over its own client-side fields.
    migrates: bool,
    /// The newest revision failed, so live objects may be anywhere between it and the one before.
    unsettled: bool,
    /// A killed run may have begun to recreate an object.
    incomplete: bool,
    at_turn: bool,
}

#[derive(Default)]
struct Finding {
    troubles: Vec<Trouble>,
    meets_conflicts: bool,
    unread: Option<ObjectRef>,
    inherited: Option<ObjectRef>,
    reassert: Option<Address>,
    terminating: Option<(Address, String)>,
}

/// A render is always of revision 1, so the upgrade gives an object that is named after it a new name.
fn is_about_revision_one(trouble: &Trouble) -> bool {
    let has_a_one = |name: &str| name.split(|letter: char| !letter.is_ascii_digit()).any(|digits| digits == "1");
    matches!(trouble, Trouble::Immutable { object, .. } if has_a_one(&object.name))
}

impl Target<'_> {
    pub async fn probe_objects(&self, survey: &mut Survey, migrates: bool, at_turn: bool) {
        let Some(render) = survey.render.clone() else { return };
        let (apis, base, history) = (self.cluster.apis(), survey.base.clone(), &survey.observed.history);
        let mode = Mode {
            server_side: survey.server_side,
            migrates,
            unsettled: history.is_installed() && !history.latest().is_some_and(Revision::is_healthy),
            incomplete: history.0.iter().any(|revision| revision.incomplete),
            at_turn,
        };
        let brings_crds = !history.is_installed() || self.policy().allow.contains(&Consent::UpgradeCrds);
        let brought: HashSet<_> =
            render.manifest.crds.iter().filter(|_| brings_crds).filter_map(Object::defines).collect();
        let originals: HashMap<_, _> = base.objects.iter().map(|object| (apis.canonical(&object.id), object)).collect();
        // A rollback, which no run marks, may have brought the first revision's objects back.
        let may_be_renamed =
            render.reads.revision && history.base().is_some_and(|base| base.number == 1 || base.run.is_none());
        let mut probes = Vec::new();
        for object in render.manifest.objects.iter().filter(|object| !object.id.name.is_empty()) {
            match apis.exactly(object) {
                Some(address) => probes.push(self.probe(object, originals.get(&address.id).copied(), address, mode)),
                None if brought.contains(&(&object.id.group, &object.id.kind))
                    || apis.silent.contains(&object.api_version) => {}
                None => {
                    let unknown =
                        Trouble::UnknownKind { object: object.id.clone(), api_version: object.api_version.clone() };
                    survey.observed.troubles.push(unknown);
                }
            }
        }
        for finding in join_all(probes).await {
            let is_real = |trouble: &Trouble| {
                !(may_be_renamed && is_about_revision_one(trouble)) || trouble.may_be_mended(&self.policy())
            };
            survey.observed.troubles.extend(finding.troubles.into_iter().filter(is_real));
            survey.inherited.extend(finding.inherited);
            survey.meets_conflicts |= finding.meets_conflicts;
            survey.unread.extend(finding.unread);
            survey.reassert.extend(finding.reassert);
            survey.terminating.extend(finding.terminating);
        }
    }

    async fn probe(&self, object: &Object, original: Option<&Object>, address: Address, mode: Mode) -> Finding {
        let mut finding = Finding::default();
        match self.examine(object, original, &address, mode, &mut finding).await {
            Err(error) if error.lacks_rights() => self.warn_for_cluster(
                Diagnostic::new(format!("no right to check {} objects first, so helm gets its try", address.id.kind))
                    .note(error.brief()),
            ),
            Err(error) => {
                self.warn(
                    Diagnostic::new(format!("the dry run of {} failed, and helm may too", address.id))
                        .note(error.brief()),
                );
            }
            Ok(()) => {}
        }
        finding
    }

    async fn examine(
        &self,
        object: &Object,
        original: Option<&Object>,
        address: &Address,
        mode: Mode,
        finding: &mut Finding,
    ) -> Result<(), ApiError> {
        let body = object.owned_by(&self.owner());
        let live = self.cluster.get(address).await;
        finding.unread = (live.is_err() && original.is_none()).then(|| address.id.clone());
        let Some(live) = live? else {
            return if mode.at_turn { Ok(()) } else { self.try_creating(address, &body).await };
        };
        let uid = text(&live, "/metadata/uid").to_owned();
        if mode.incomplete && live["metadata"]["deletionTimestamp"].is_string() {
            finding.terminating = Some((address.clone(), uid));
            return Ok(());
        }
        // Helm asks who owns an object only when it is new to the release.
        if original.is_none() {
            finding.troubles.extend(self.find_other_owner(address, &live).await);
        }
        let (taken, differs) = (!finding.troubles.is_empty(), drift::differs(object, &live));
        let is_inherited = original.is_none() && (taken || address.id.holds_data()) && !is_kept(&object.body);
        finding.inherited = is_inherited.then(|| address.id.clone());
        if !mode.server_side
            && !object.id.is_built_in()
            && (taken || differs && (mode.unsettled || self.engine.options.drift))
        {
            finding.reassert = Some(address.clone());
        }
        if !differs && original.is_some_and(|original| original.body == object.body) {
            return Ok(());
        }
        let mut outcome =
            self.try_updating(address, original.map_or(&body, |original| &original.body), &body, &live, mode).await;
        let mut conflict = None;
        if let Some(refusal) = outcome.as_ref().err().filter(|error| mode.server_side && error.is_conflict()) {
            conflict = conflict_of(address, refusal, mode.migrates);
            finding.meets_conflicts = conflict.is_some();
            outcome = self.cluster.dry_run(address, Write::Apply { force: true }, &body).await;
        }
        match outcome {
            Err(refusal) if refusal.code == 422 && IMMUTABLE.iter().any(|words| refusal.message.contains(words)) => {
                self.try_replacing(address, &body, &live).await?;
                let (fields, precious) = (
                    frozen_fields(object, &live, &refusal),
                    address.id.holds_data() || is_kept(&live) || is_kept(&body),
                );
                finding.troubles.push(Trouble::Immutable { object: address.id.clone(), uid, fields, precious });
                Ok(())
            }
            other => {
                // Consent to take an object covers its fields.
                finding.troubles.extend(conflict.filter(|_| !taken));
                other.map(drop)
            }
        }
    }

    async fn find_other_owner(&self, address: &Address, live: &Json) -> Option<Trouble> {
        let object = address.id.clone();
        let owner = match owner_of(live) {
            Some((owner, true)) if owner == self.owner() => return None,
            Some((owner, _)) if owner != self.owner() => owner,
            _ => return Some(Trouble::Unowned { object, former: None }),
        };
        let release = ReleaseId { namespace: owner.namespace.clone(), name: owner.name.clone(), ..self.id.clone() };
        Some(match self.records().ok()?.history(&release).await {
            Ok(history) if !history.is_installed() => Trouble::Unowned { object, former: Some(owner) },
            _ => Trouble::Foreign { object, owner },
        })
    }

    /// Much of what a new object needs comes with the release, so only an invalid one is worth a word.
    async fn try_creating(&self, address: &Address, body: &Json) -> Result<(), ApiError> {
        match self.cluster.dry_run(address, Write::Create, body).await {
            Err(error) if matches!(error.code, 400 | 422) || error.lacks_rights() => Err(error),
            _ => Ok(()),
        }
    }

    /// A dry run of the very request that helm would send.
    async fn try_updating(
        &self,
        address: &Address,
        original: &Json,
        body: &Json,
        live: &Json,
        mode: Mode,
    ) -> Result<Json, ApiError> {
        let settings = &self.input.settings;
        let (how, request) = if mode.server_side {
            (Write::Apply { force: false }, body.clone())
        } else if settings.force || settings.has(&["--force", "--force-replace"]) {
            let mut whole = body.clone();
            whole["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            (Write::Replace, whole)
        } else if address.id.is_built_in() {
            (Write::MergePatch, patch::three_way(original, body, live))
        } else {
            (Write::MergePatch, patch::two_way(original, body))
        };
        self.cluster.dry_run(address, how, &request).await
    }

    /// Succeeds if the cluster would take `body` once the live object is gone.
    async fn try_replacing(&self, address: &Address, body: &Json, live: &Json) -> Result<(), ApiError> {
        // A Service's replacement may ask for the address or port that it holds itself.
        let is_its_own = |(field, message): &(String, String)| {
            let pointer = format!("/{}", field.replace(['.', '['], "/").replace(']', ""));
            message.contains("already allocated")
                && body.pointer(&pointer).is_some_and(|wanted| live.pointer(&pointer) == Some(wanted))
        };
        match self.cluster.dry_run(address, Write::Create, body).await {
            Err(error) if error.reason == "AlreadyExists" => Ok(()),
            Err(error) if !error.causes.is_empty() && error.causes.iter().all(is_its_own) => Ok(()),
            Err(error) if error.message.contains("exceeded quota") => Ok(()),
            other => other.map(drop),
        }
    }

    /// Compares each deployed object that stays with its live state.
    pub async fn find_drift(&self, survey: &mut Survey) -> Result<()> {
        let Some(render) = survey.render.clone() else { return Ok(()) };
        let (apis, base) = (self.cluster.apis(), survey.base.clone());
        let staying: HashSet<_> = render.manifest.objects.iter().map(|object| &object.id).collect();
        let mut checks = Vec::new();
        for object in base.objects.iter().filter(|object| staying.contains(&object.id) && !object.id.name.is_empty()) {
            checks.extend(apis.exactly(object).map(|address| self.drift_of(object, address)));
        }
        for drifted in join_all(checks).await {
            survey.diffs.extend(drifted?);
        }
        survey.observed.outdated |= !survey.diffs.is_empty();
        Ok(())
    }

    async fn drift_of(&self, object: &Object, address: Address) -> Result<Option<manifest::ObjectDiff>> {
        let live = self
            .cluster
            .get(&address)
            .await
            .map_err(|error| Diagnostic::from(error).context("cannot check for drift"))?;
        let drifted = match &live {
            None => !object.expires(),
            Some(live) if !drift::differs(object, live) => false,
            // The cluster drops unknown fields and respells others. What it would not change is no drift.
            Some(live) => {
                let wanted = drift::wanted(object);
                let restoring = if object.id.is_built_in() { patch::three_way(&wanted, &wanted, live) } else { wanted };
                let restored = self.cluster.dry_run(&address, Write::MergePatch, &restoring).await;
                !restored.is_ok_and(|restored| drift::found(object, &restored) == drift::found(object, live))
            }
        };
        Ok(drifted.then(|| manifest::diff_live(object, live.as_ref(), &self.input.diff)))
    }
}

/// Each cause reads `conflict with "MANAGER" using VERSION`.
fn conflict_of(address: &Address, refusal: &ApiError, migrates: bool) -> Option<Trouble> {
    let causes = refusal.causes.iter().filter_map(|(field, message)| Some((field, message.split('"').nth(1)?)));
    let (fields, managers): (BTreeSet<_>, BTreeSet<_>) = causes
        .filter(|(_, manager)| !(migrates && *manager == "helm"))
        .map(|(field, manager)| (field.trim_start_matches('.').to_owned(), manager.to_owned()))
        .unzip();
    let (fields, managers) = (Vec::from_iter(fields), Vec::from_iter(managers));
    (!fields.is_empty()).then(|| Trouble::Conflict { object: address.id.clone(), managers, fields })
}

fn frozen_fields(object: &Object, live: &Json, refusal: &ApiError) -> Vec<String> {
    let mut fields = BTreeSet::new();
    if object.id.is("apps", "StatefulSet") {
        let found = drift::found(object, live);
        let claims = "volumeClaimTemplates".to_owned();
        let dropped = (object.body["spec"][&claims].is_null() && !live["spec"][&claims].is_null()).then_some(&claims);
        let changed =
            object.body["spec"].as_object().into_iter().flatten().filter(|(key, value)| found["spec"][key] != **value);
        let frozen =
            changed.map(|(key, _)| key).filter(|key| !MUTABLE_IN_STATEFUL_SET.split(' ').any(|name| name == *key));
        fields.extend(frozen.chain(dropped).cloned());
    }
    if fields.is_empty() {
        let frozen = refusal.causes.iter().filter(|(_, message)| IMMUTABLE.iter().any(|words| message.contains(words)));
        fields.extend(frozen.map(|(field, _)| field.clone()));
    }
    if fields.is_empty() { vec!["a field".to_owned()] } else { fields.into_iter().collect() }
}
