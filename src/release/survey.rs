//! Gathers everything that the decision about a release rests on. It writes nothing.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde_json::Value as Json;

use super::Intent;
use super::engine::compute;
use super::render::{Digest, Render};
use super::sweep::Leftovers;
use super::target::Target;
use crate::cluster::{Address, Apis, Record};
use crate::diagnostic::{Result, mask};
use crate::manifest::{self, Manifest, Object, ObjectDiff, ObjectRef, is_kept};
use crate::plan::chart_reads::Reads;
use crate::plan::{Desired, Goal, History, LeaseState, Observed, Revision, Step, Trouble};
use crate::value::format_float;

pub struct Question<'a> {
    pub intent: Intent,
    pub digest: &'a Digest,
    pub history: History,
    pub lock: LeaseState,
    /// An earlier render, which is used if it still holds.
    pub render: Option<Arc<Render>>,
    /// The plan has been shown, so only what stands in helm's way is of interest.
    pub at_turn: bool,
}

pub struct Survey {
    pub intent: Intent,
    pub desired: Desired,
    pub observed: Observed,
    pub render: Option<Arc<Render>>,
    /// The manifest from which helm computes its changes.
    pub base: Arc<Manifest>,
    pub old_version: Option<String>,
    pub diffs: Vec<ObjectDiff>,
    pub notices: Vec<String>,
    pub leftovers: Leftovers,
    pub server_side: bool,
    /// A server-side apply will meet other field managers.
    pub meets_conflicts: bool,
    /// Objects new to the release whose owner could not be read.
    pub unread: Vec<ObjectRef>,
    /// Objects new to the release that exist already, and are taken over or hold data.
    pub inherited: Vec<ObjectRef>,
    /// Custom resources that a client-side helm would leave as they are, though they differ.
    pub reassert: Vec<Address>,
    /// Objects that a killed run had begun to recreate, each with its uid.
    pub terminating: Vec<(Address, String)>,
}

impl Survey {
    pub fn will_run_helm(&self) -> bool {
        self.observed.helm_step(&self.desired).is_some()
    }

    /// Whether nothing is left that a later run must look at again. A spared leftover is told once.
    pub fn is_closed(&self) -> bool {
        let is_spared = |trouble: &Trouble| matches!(trouble, Trouble::Leftover { spared: Some(_), .. });
        self.notices.is_empty() && !self.leftovers.incomplete && self.observed.troubles.iter().all(is_spared)
    }

    /// The objects that the release does not have yet.
    pub fn adds(&self, apis: &Apis) -> Vec<ObjectRef> {
        let held: HashSet<_> = self.base.objects.iter().map(|object| apis.canonical(&object.id)).collect();
        let wanted = self.render.iter().flat_map(|render| &render.manifest.objects);
        let wanted = wanted.filter_map(|object| apis.exactly(object)).map(|address| address.id);
        wanted.filter(|id| !id.name.is_empty() && !held.contains(id)).collect()
    }

    /// The objects that will be gone afterwards.
    pub fn drops(&self, apis: &Apis) -> Vec<ObjectRef> {
        self.unwanted(apis, |object| !is_kept(&object.body))
    }

    /// The same, with the objects that it lets go of and does not delete.
    pub fn lets_go_of(&self, apis: &Apis) -> Vec<ObjectRef> {
        self.unwanted(apis, |_| true)
    }

    fn unwanted(&self, apis: &Apis, counts: fn(&&Object) -> bool) -> Vec<ObjectRef> {
        let wanted = self.render.iter().flat_map(|render| &render.manifest.objects);
        let wanted: HashSet<_> = wanted.map(|object| apis.canonical(&object.id)).collect();
        let held = self.base.objects.iter().filter(counts).map(|object| apis.canonical(&object.id));
        let swept =
            self.observed.troubles.iter().filter(|trouble| matches!(trouble, Trouble::Leftover { spared: None, .. }));
        held.filter(|id| !wanted.contains(id)).chain(swept.filter_map(Trouble::object).cloned()).collect()
    }
}

impl Target<'_> {
    pub async fn survey(&self, question: Question<'_>) -> Result<Survey> {
        let Question { intent, mut history, lock, .. } = question;
        let goal = if intent == Intent::Uninstall { Goal::Absent } else { Goal::Present };
        let latest = self.load_latest(&mut history).await?;
        let base = match history.base().filter(|base| Some(*base) != history.latest() && goal == Goal::Present) {
            Some(deployed) => Some(self.load(deployed).await?),
            None => latest.clone(),
        };
        base.iter().chain(&latest).for_each(|record| self.mask_former_secrets(record));
        let mut survey = Survey {
            intent,
            desired: Desired { goal, timeout: self.input.settings.patience(), chart_hook_comes_first: false },
            observed: Observed { history, lock, outdated: intent == Intent::Sync, troubles: Vec::new() },
            render: None,
            base: Arc::new(
                base.as_ref().map(|record| record.manifest(&self.id.namespace)).transpose()?.unwrap_or_default(),
            ),
            old_version: base.as_ref().and_then(Record::chart_version),
            diffs: Vec::new(),
            notices: Vec::new(),
            leftovers: Leftovers::default(),
            server_side: self.applies_server_side(latest.as_ref()),
            meets_conflicts: false,
            unread: Vec::new(),
            inherited: Vec::new(),
            reassert: Vec::new(),
            terminating: Vec::new(),
        };
        if goal == Goal::Present {
            self.find_render(&mut survey, question.digest, base.as_ref(), question.render, question.at_turn).await?;
        }
        if !question.at_turn && !self.is_done_by_saved_plan(&survey) {
            self.compare(&mut survey).await?;
        }
        if self.cluster.records.is_some() {
            let migrates = survey.server_side && latest.is_some_and(|record| !record.is_applied_server_side());
            self.find_troubles(&mut survey, base.map(|record| record.revision), migrates, question.at_turn).await?;
        }
        Ok(survey)
    }

    /// An upgrade that the plan has made is not made again, though the chart may render differently each time.
    fn is_done_by_saved_plan(&self, survey: &Survey) -> bool {
        let is_done = |latest: &Revision| latest.is_healthy() && latest.run.is_some() && self.is_by_saved_plan(latest);
        survey.intent == Intent::Apply && !self.input.is_twin && survey.observed.history.latest().is_some_and(is_done)
    }

    /// Also brings the history's newest entry up to date, as the body tells its age better.
    pub async fn load_latest(&self, history: &mut History) -> Result<Option<Record>> {
        let installed = history.is_installed();
        let Some(latest) = history.0.last_mut().filter(|_| installed) else { return Ok(None) };
        let record = self.load(latest).await?;
        *latest = record.revision.clone();
        Ok(Some(record))
    }

    /// After a rotation, the stored value is the only trace of the old secret.
    fn mask_former_secrets(&self, record: &Record) {
        fn register(value: &Json) {
            match value {
                Json::Array(items) => items.iter().for_each(register),
                Json::Object(fields) => fields.values().for_each(register),
                Json::String(text) => mask::register(text),
                other => {
                    mask::register(&other.to_string());
                    other.as_f64().into_iter().for_each(|number| mask::register(&format_float(number)));
                }
            }
        }
        for path in self.input.secret_paths.iter().chain(&record.revision.secret_paths) {
            let stored = path.iter().try_fold(&record.release["config"], |value, key| match value {
                Json::Array(items) => items.get(key.parse::<usize>().ok()?),
                _ => value.get(key),
            });
            stored.into_iter().for_each(register);
        }
    }

    pub fn applies_server_side(&self, latest: Option<&Record>) -> bool {
        let settings = &self.input.settings;
        match settings.argument("--server-side").as_deref().or(settings.server_side.as_deref()) {
            _ if !self.helm.is_v4() => false,
            Some("true") => true,
            Some("false") => false,
            _ => latest.is_none_or(Record::is_applied_server_side),
        }
    }

    async fn find_render(
        &self,
        survey: &mut Survey,
        digest: &Digest,
        base: Option<&Record>,
        earlier: Option<Arc<Render>>,
        at_turn: bool,
    ) -> Result<()> {
        let (apis, settings) = (self.cluster.apis(), &self.input.settings);
        let render = match earlier.filter(|render| render.still_holds(base.is_some(), &apis)) {
            Some(render) => render,
            None if self.is_current(digest, &survey.observed.history) => {
                let (manifest, apis) = (survey.base.clone(), apis.digest.clone());
                Arc::new(Render { manifest, reads: Reads::default(), as_upgrade: true, apis, approximate: false })
            }
            None => match self.render(digest, base).await {
                Ok(render) => Arc::new(render),
                // Helm gets its try, and has the last word.
                Err(error) if (survey.intent == Intent::Sync || at_turn) && !self.cancel.is_stopped() => {
                    survey.notices.push(format!("the chart does not render yet, so it is judged at its turn: {error}"));
                    return Ok(());
                }
                Err(error) => return Err(error),
            },
        };
        let event = if base.is_some() { "pre-upgrade" } else { "pre-install" };
        let has_hook = render.manifest.hooks.iter().any(|hook| hook.hook_events().any(|name| name == event));
        survey.desired.chart_hook_comes_first = has_hook && !settings.no_hooks && !settings.has(&["--no-hooks"]);
        survey.render = Some(render);
        Ok(())
    }

    async fn compare(&self, survey: &mut Survey) -> Result<()> {
        let (old, mut options) = (survey.base.clone(), self.input.diff.clone());
        let new = match (&survey.render, survey.desired.goal) {
            (Some(render), _) => render.manifest.clone(),
            (None, Goal::Present) => return Ok(()),
            // With no values at hand, nothing says which of its fields hold secrets.
            (None, Goal::Absent) => {
                options.suppress = old.objects.iter().map(|object| object.id.kind.clone()).collect();
                options.no_hooks = true;
                Arc::default()
            }
        };
        survey.diffs = compute(move || manifest::diff(&old, &new, &options)).await?;
        survey.observed.outdated |= !survey.diffs.is_empty();
        Ok(())
    }

    async fn find_troubles(
        &self,
        survey: &mut Survey,
        base: Option<Revision>,
        migrates: bool,
        at_turn: bool,
    ) -> Result<()> {
        if self.engine.options.drift && !at_turn && survey.observed.history.latest().is_some_and(Revision::is_healthy) {
            self.find_drift(survey).await?;
        }
        if survey.observed.helm_step(&survey.desired) == Some(Step::Upgrade) || survey.desired.goal == Goal::Absent {
            base.inspect(|base| self.find_removed_apis(survey, base));
        }
        self.find_outdated_crds(survey).await;
        if survey.will_run_helm() || at_turn {
            self.probe_objects(survey, migrates, at_turn).await;
        }
        self.find_leftovers(survey).await;
        Ok(())
    }

    fn find_removed_apis(&self, survey: &mut Survey, base: &Revision) {
        let apis = self.cluster.apis();
        let unserved = survey.base.objects.iter().filter(|object| apis.exactly(object).is_none());
        let moves: BTreeSet<_> = unserved
            .map(|object| (&object.id.kind, &object.api_version, apis.anywhere(&object.id).map(|now| now.api_version)))
            .collect();
        for (kind, from, to) in moves {
            let trouble = Trouble::RemovedApi { revision: base.number, kind: kind.clone(), from: from.clone(), to };
            match apis.silent.as_slice() {
                [] => survey.observed.troubles.push(trouble),
                silent => survey.notices.push(format!(
                    "the cluster does not list {kind} in {from}, which revision {} holds; the record is left alone \
                     while discovery is partial, because {} does not answer",
                    base.number,
                    silent.join(", "),
                )),
            }
        }
    }
}
