//! Works out what a release needs, and writes nothing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::render::{Digest, Render};
use super::survey::{Question, Survey};
use super::sweep::Leftovers;
use super::target::Target;
use super::{Engine, Guard, Input, Intent};
use crate::cluster::Cluster;
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Object, ObjectDiff, ObjectRef, Owner};
use crate::plan::{Consent, History, LeaseState, Revision, Step, Trouble, forecast};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Install,
    Upgrade,
    Uninstall,
    #[default]
    None,
}

impl Action {
    pub(super) fn of(step: Option<&Step>) -> Self {
        match step {
            Some(Step::Install) => Self::Install,
            Some(Step::Upgrade) => Self::Upgrade,
            Some(Step::Uninstall) => Self::Uninstall,
            _ => Self::None,
        }
    }
}

/// Trouble that stops the release.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    /// What is wrong and what to do, with the `--allow` flag if there is one.
    pub message: String,
    trouble: Trouble,
}

#[derive(Clone, Debug, Default)]
pub struct ReleasePlan {
    pub action: Action,
    /// The newest revision, if the release has any.
    pub revision: Option<u32>,
    /// Changes whenever the newest record is another one, even under the same number.
    pub record_uid: Option<String>,
    /// The saved plan of `Options` made the newest revision.
    pub made_by_saved_plan: bool,
    /// The chart version that is deployed. Unknown for a release that its fingerprint skipped.
    pub old_version: Option<String>,
    pub diffs: Vec<ObjectDiff>,
    pub repairs: Vec<String>,
    pub blockers: Vec<Blocker>,
    pub notices: Vec<String>,
    /// A digest of chart, values and flags, the same on every machine.
    pub inputs: String,
    pub(super) basis: Option<Box<Basis>>,
}

/// What the plan was made from.
#[derive(Clone, Debug)]
pub struct Basis {
    pub intent: Intent,
    pub digest: Digest,
    pub history: History,
    /// Kept only if there is work to do.
    pub render: Option<Arc<Render>>,
    /// What the deployed revision has earned, if it is unchanged.
    pub fingerprint: Option<String>,
    pub leftovers: Leftovers,
    cluster: Arc<Cluster>,
    apis: String,
    reads_cluster: bool,
    drops: Vec<ObjectRef>,
    /// The objects that are new to the release, and that it may not take from another.
    adds: Vec<ObjectRef>,
    owner: Owner,
    /// The group and kind of each CRD.
    brings: Vec<(String, String)>,
}

impl ReleasePlan {
    /// When the newest revision was last changed.
    pub fn changed_at(&self) -> Option<jiff::Timestamp> {
        Some(self.basis.as_ref()?.history.latest()?.changed)
    }

    /// Whether the release needs `lock` and `execute`. Repairs can be due without an action.
    pub fn has_work(&self) -> bool {
        self.action != Action::None || !self.repairs.is_empty() || !self.blockers.is_empty()
    }

    /// Turns into notices the blockers that releases which run earlier will clear, by dropping an object
    /// or bringing a CRD. It costs nothing for a plan without blockers.
    pub fn reconsider<'a>(&mut self, earlier: impl IntoIterator<Item = &'a ReleasePlan>) {
        let Some(own) = self.basis.as_ref().filter(|_| !self.blockers.is_empty()) else { return };
        let earlier = earlier.into_iter().filter(|plan| plan.has_work()).filter_map(|plan| plan.basis.as_ref());
        for other in earlier.filter(|other| other.cluster.server == own.cluster.server) {
            let cleared = |blocker: &mut Blocker| match &blocker.trouble {
                Trouble::UnknownKind { object, .. } => other.brings.iter().any(|(group, kind)| object.is(group, kind)),
                trouble => trouble.object().is_some_and(|object| other.drops.contains(object)),
            };
            let notice = |blocker: Blocker| match blocker.trouble {
                Trouble::UnknownKind { object, .. } => {
                    format!("{object} is not validated: an earlier release brings its CRD")
                }
                trouble => format!("{trouble}, but an earlier release drops it"),
            };
            self.notices.extend(self.blockers.extract_if(.., cleared).map(notice));
        }
    }

    /// Whether it deploys something that may register kinds by itself: a workload, or work for an operator.
    pub fn may_register_kinds(&self) -> bool {
        let renders = self.basis.iter().filter_map(|basis| basis.render.as_ref());
        let mut objects = renders.flat_map(|render| render.manifest.objects.iter().chain(&render.manifest.hooks));
        objects.any(|object| !object.id.is_built_in() || object.body.pointer("/spec/template").is_some())
    }

    /// Turns into notices the blockers about custom kinds that are not served yet.
    pub fn put_off_unknown_kinds(&mut self) {
        let is_unknown = |blocker: &mut Blocker| matches!(&blocker.trouble, Trouble::UnknownKind { object, .. } if !object.is_built_in());
        self.notices.extend(self.blockers.extract_if(.., is_unknown).map(|blocker| put_off(&blocker.trouble)));
    }

    /// The objects that are new to the release, each with its cluster.
    pub fn adds(&self) -> impl Iterator<Item = (&str, &ObjectRef)> {
        self.basis.iter().flat_map(|basis| basis.adds.iter().map(|object| (&*basis.cluster.server, object)))
    }

    /// Notes that `earlier` will have made `object` by the time that this release wants to.
    pub fn collide(&mut self, earlier: &ReleasePlan, object: &ObjectRef) {
        let (Some(own), Some(other)) = (&self.basis, &earlier.basis) else { return };
        // Once the object exists, a chart that asks the cluster may leave it out.
        if own.render.as_ref().is_some_and(|render| render.reads.cluster || render.reads.capabilities) {
            return;
        }
        if own.owner != other.owner && self.blockers.iter().all(|blocker| blocker.trouble.object() != Some(object)) {
            let message = format!(
                "{object} is also created by release {}; drop it from one chart, or --allow transfer moves it here",
                other.owner
            );
            let trouble = Trouble::Foreign { object: object.clone(), owner: other.owner.clone() };
            self.blockers.push(Blocker { message, trouble });
        }
    }

    pub(super) fn basis(&self) -> Result<&Basis> {
        self.basis.as_deref().ok_or_else(|| Diagnostic::new("the release has not been planned"))
    }
}

fn put_off(unknown_kind: &Trouble) -> String {
    format!("{unknown_kind} yet; it is judged at its turn")
}

impl Engine {
    /// Writes nothing. The error is `volatile` if a chart that calls `lookup` does not render.
    pub async fn plan(&self, input: &Input, intent: Intent) -> Result<ReleasePlan> {
        let planning = async {
            let target = self.target(input).await?;
            let history = match &target.cluster.records {
                Some(records) => records.listed_history(&target.id).await?,
                None => target.history().await?,
            };
            // Without the right to read it, the record's age decides.
            let is_unfinished = history.latest().is_some_and(|latest| latest.status.is_unfinished());
            let lease = if is_unfinished { target.cluster.lease(&target.id).await.ok().flatten() } else { None };
            let lock = lease.map(|lease| lease.lock(target.cluster.now())).unwrap_or_default();
            target.plan(intent, history, lock, None).await
        };
        self.cancel.unless_stopped(planning).await?
    }

    /// `plan` if nothing has moved, else a new one. Go on to `execute` if it `has_work`, even with blockers.
    pub async fn look_again(&self, input: &Input, plan: ReleasePlan, guard: &Guard) -> Result<ReleasePlan> {
        let (target, basis) = (self.target_of(input, &plan).await?, plan.basis()?);
        let (history, lock) = guard.sight();
        let identity = |latest: &Revision| (latest.uid.clone(), latest.status);
        let same_record = history.latest().map(identity) == basis.history.latest().map(identity);
        // A render that is out of date may now equal what is deployed.
        let is_stale =
            basis.render.as_ref().is_some_and(|render| !render.still_holds(render.as_upgrade, &target.cluster.apis()));
        if same_record && !(is_stale && basis.intent == Intent::Apply && plan.action == Action::Upgrade) {
            return Ok(plan);
        }
        guard.cancel().unless_stopped(target.plan(basis.intent, history, lock, basis.render.clone())).await?
    }

    /// Whether the chart calls `lookup`, or the cluster's APIs have changed since `plan`. Call `refresh` first.
    pub fn is_outdated(&self, plan: &ReleasePlan) -> bool {
        plan.basis.as_ref().is_none_or(|basis| basis.reads_cluster || basis.apis != basis.cluster.apis().digest)
    }

    /// Whether the kubeconfig has changed for the release since `plan`, as it does when a hook makes a cluster.
    pub fn is_rerouted(&self, input: &Input, plan: &ReleasePlan) -> bool {
        plan.basis.as_ref().is_some_and(|basis| !self.clusters.leads_to(&input.access(), &basis.cluster))
    }

    /// The kubeconfig may have got new credentials since the plan, but it must still mean the same cluster.
    pub(super) async fn target_of<'a>(&'a self, input: &'a Input, plan: &ReleasePlan) -> Result<Target<'a>> {
        let (target, planned) = (self.target(input).await?, &plan.basis()?.cluster);
        if target.cluster.context != planned.context {
            let (before, now) = (&planned.context, &target.cluster.context);
            let message = format!("the release was planned for context `{before}`, and the current one is now `{now}`");
            return Err(Diagnostic::new(message).hint("name the cluster with `kubeContext` or --kube-context"));
        }
        Ok(target)
    }
}

impl Target<'_> {
    pub fn is_current(&self, digest: &Digest, history: &History) -> bool {
        let matches = |latest: &Revision| latest.is_current(&self.fingerprint(digest));
        digest.complete && !self.engine.options.no_cache && history.latest().is_some_and(matches)
    }

    async fn plan(
        &self,
        intent: Intent,
        history: History,
        lock: LeaseState,
        render: Option<Arc<Render>>,
    ) -> Result<ReleasePlan> {
        let digest = if intent == Intent::Uninstall { Digest::default() } else { self.digest()? };
        let apis = self.cluster.apis();
        let mut plan = ReleasePlan {
            revision: history.latest().map(|latest| latest.number),
            record_uid: history.latest().map(|latest| latest.uid.clone()),
            made_by_saved_plan: history.latest().is_some_and(|latest| self.is_by_saved_plan(latest)),
            inputs: digest.inputs.clone(),
            ..ReleasePlan::default()
        };
        let mut basis = Basis {
            intent,
            digest,
            history,
            render: None,
            fingerprint: None,
            leftovers: Leftovers::default(),
            cluster: self.cluster.clone(),
            apis: apis.digest.clone(),
            reads_cluster: false,
            drops: Vec::new(),
            adds: Vec::new(),
            owner: self.owner(),
            brings: Vec::new(),
        };
        if intent != Intent::Apply || self.engine.options.drift || !self.is_current(&basis.digest, &basis.history) {
            let question = Question {
                intent,
                digest: &basis.digest,
                history: basis.history.clone(),
                lock,
                render,
                at_turn: false,
            };
            let survey = self.survey(question).await?;
            self.describe(&survey, &mut plan);
            self.announce_transfers(&survey);
            if let Some(render) = &survey.render {
                let all = render.manifest.crds.iter().chain(&render.manifest.objects).chain(&render.manifest.hooks);
                basis.brings =
                    all.filter_map(Object::defines).map(|(group, kind)| (group.into(), kind.into())).collect();
                basis.reads_cluster = render.reads.cluster;
                basis.fingerprint = self.earned(&basis.digest, render, &survey.base).filter(|_| survey.is_closed());
            }
            if plan.has_work() {
                // A chart that does not render yet says nothing about what it drops.
                basis.drops = if survey.render.is_some() || intent == Intent::Uninstall {
                    survey.drops(&apis)
                } else {
                    Vec::new()
                };
                if !self.policy().allow.contains(&Consent::Transfer) && self.cluster.records.is_some() {
                    basis.adds = survey.adds(&apis);
                }
                basis.render = survey.render;
            }
            (basis.history, basis.leftovers) = (survey.observed.history, survey.leftovers);
            (plan.diffs, plan.old_version) = (survey.diffs, survey.old_version);
        }
        Ok(ReleasePlan { basis: Some(Box::new(basis)), ..plan })
    }

    fn describe(&self, survey: &Survey, plan: &mut ReleasePlan) {
        let Survey { desired, observed, .. } = survey;
        let (policy, mut waits, mut blocking) = (self.policy(), false, Vec::new());
        plan.action = Action::of(observed.helm_step(desired).as_ref());
        plan.notices.clone_from(&survey.notices);
        for step in forecast(desired, observed.clone(), &policy, self.cluster.now()) {
            match step {
                Step::Wait(who) => {
                    waits = true;
                    plan.notices.push(who);
                }
                Step::Repair(repair) => plan.repairs.push(repair.to_string()),
                Step::Blocked(troubles) => blocking = troubles,
                _ => {}
            }
        }
        // helmfile checks kinds before a run only as part of a diff.
        let validates = !self.skips_validation(observed.history.is_installed()) && survey.intent == Intent::Apply;
        for trouble in observed.troubles.iter().filter(|trouble| !trouble.may_be_mended(&policy)) {
            let message = trouble.with_advice();
            match trouble {
                _ if !trouble.stops_helm() => plan.notices.push(message),
                _ if !blocking.contains(trouble) => {
                    plan.notices.push(format!("unless the chart's own hook clears it first: {message}"))
                }
                _ if self.input.hooks_come_first => {
                    plan.notices.push(format!("unless a hook clears it first: {message}"))
                }
                _ if waits => plan.notices.push(format!("if it still holds after the wait: {message}")),
                Trouble::UnknownKind { .. } if !validates => plan.notices.push(put_off(trouble)),
                _ => plan.blockers.push(Blocker { message, trouble: trouble.clone() }),
            }
        }
    }
}
