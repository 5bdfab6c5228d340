//! Takes a release through its steps: repairs, helm, and the sweep.

use std::time::Duration;

use serde_json::json;

use super::plan::Basis;
use super::survey::{Question, Survey};
use super::target::Target;
use super::verify::Workload;
use super::{Action, Engine, Event, Guard, Input, Intent, ReleasePlan};
use crate::cluster::{Address, Write, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::helm::Verb;
use crate::manifest::{Manifest, Object};
use crate::plan::{Goal, History, Operation, Repair, Step, Trouble, next_step};

/// How long a kind may take to appear that something other than a release brings, such as an operator.
const KIND_APPEARS_WITHIN: Duration = Duration::from_secs(10);

/// What `execute` did, also when it failed.
#[derive(Clone, Debug, Default)]
pub struct Executed {
    /// What helm was run for. `None` if it was not run.
    pub action: Action,
    /// The newest revision afterwards.
    pub revision: Option<u32>,
    pub repairs: Vec<String>,
    /// What helm printed, such as the chart's notes.
    pub output: String,
    pub error: Option<Diagnostic>,
    /// The error is a blocker that was judged at the release's turn.
    pub blocked: bool,
    pub(super) before: History,
    pub(super) mended: Vec<Trouble>,
    /// The namespace's workloads before the change, if the release is to be verified.
    pub(super) workloads: Vec<Workload>,
}

impl Engine {
    /// Judges blockers anew, repairs, runs helm, sweeps and stamps.
    pub async fn execute(&self, input: &Input, plan: &ReleasePlan, guard: &Guard) -> Executed {
        let mut done = Executed { revision: plan.revision, ..Executed::default() };
        let executing = async {
            let target = Target { cancel: guard.cancel().clone(), ..self.target_of(input, plan).await? };
            target.execute(plan, guard, &mut done).await
        };
        let error = executing.await.err().map(|error| guard.loss().unwrap_or(error));
        Executed { error, ..done }
    }
}

impl Target<'_> {
    async fn execute(&self, plan: &ReleasePlan, guard: &Guard, done: &mut Executed) -> Result<()> {
        let (basis, policy) = (plan.basis()?, self.policy());
        let mut survey = self.cancel.unless_stopped(self.survey_at_turn(plan, basis, guard)).await??;
        self.check_takeover(&survey)?;
        done.before = survey.observed.history.clone();
        done.revision = done.before.latest().map(|latest| latest.number);
        if self.verifies() && survey.desired.goal == Goal::Present {
            done.workloads = self.workloads().await;
        }
        let (mut history, mut has_handed_over) = (None, self.is_rehearsal());
        loop {
            let step = next_step(&survey.desired, &survey.observed, &policy, self.cluster.now());
            // Not before the unlock, which needs the record as it was judged.
            let acts = matches!(step, Step::Repair(Repair::Mend(_)) | Step::Upgrade | Step::Uninstall);
            if acts && !std::mem::replace(&mut has_handed_over, true) {
                self.cancel.unless_stopped(self.hand_over(&survey)).await??;
            }
            match &step {
                Step::Done => break,
                Step::Wait(who) => {
                    return Err(Diagnostic::new(format!("someone else has begun to change the release: {who}")));
                }
                Step::Blocked(troubles) => {
                    done.blocked = true;
                    return Err(Diagnostic::new(
                        troubles.iter().map(Trouble::with_advice).collect::<Vec<_>>().join("\n"),
                    ));
                }
                Step::Repair(_) if self.is_rehearsal() => {}
                Step::Repair(repair) => self.make(repair, &mut survey, done).await?,
                Step::Install | Step::Upgrade | Step::Uninstall => {
                    let careful = self.without_harmful_rollback(&survey);
                    let target = self.for_release(self.id.clone(), careful.as_ref().unwrap_or(self.input));
                    history = Some(target.run(&step, &survey, guard, done).await?)
                }
            }
            survey.observed.after(&step);
        }
        if survey.desired.goal == Goal::Present && !self.is_rehearsal() {
            // The release is deployed, so what follows cannot fail it.
            if let Err(error) = self.finish(basis, &survey, history).await {
                self.warn(error);
            }
        }
        Ok(())
    }

    async fn survey_at_turn(&self, plan: &ReleasePlan, basis: &Basis, guard: &Guard) -> Result<Survey> {
        let goal = if basis.intent == Intent::Uninstall { Goal::Absent } else { Goal::Present };
        if guard.awaits_namespace() && goal == Goal::Present {
            self.create_namespace(basis).await;
        }
        if guard.awaits_namespace() || self.input.hooks_come_first {
            self.take_turn(guard, goal, (goal == Goal::Present).then(|| basis.history.next_number())).await?;
        }
        if self.input.hooks_come_first {
            self.cluster.rediscover().await?;
        }
        let (history, lock) = guard.sight();
        // If someone else has made a revision since the plan, the comparison is made anew.
        let at_turn = history.latest().map(|latest| &latest.uid) == plan.record_uid.as_ref();
        let intent = if at_turn && basis.intent == Intent::Apply && plan.action != Action::None {
            Intent::Sync
        } else {
            basis.intent
        };
        let (mut patience, mut looked_twice) = (self.patience(KIND_APPEARS_WITHIN), false);
        loop {
            let (history, lock, render) = (history.clone(), lock.clone(), basis.render.clone());
            let survey =
                self.survey(Question { intent, digest: &basis.digest, history, lock, render, at_turn }).await?;
            // A kind is judged missing only by a discovery that is newer than the releases before this one.
            let troubles = &survey.observed.troubles;
            let unknown = troubles.iter().find(|trouble| matches!(trouble, Trouble::UnknownKind { .. }));
            let removed = troubles.iter().any(|trouble| matches!(trouble, Trouble::RemovedApi { .. }));
            let again = match unknown.filter(|_| looked_twice) {
                Some(trouble) => patience.wait(&trouble.to_string()).await?,
                None => !looked_twice && (removed || unknown.is_some()),
            };
            if !again {
                return Ok(survey);
            }
            looked_twice = true;
            self.cluster.rediscover().await?;
        }
    }

    /// Does what helm would, only sooner, since the Lease lives there. Hooks have had their chance by now.
    async fn create_namespace(&self, basis: &Basis) {
        let (name, settings) = (&self.id.namespace, &self.input.settings);
        let is_the_charts = basis
            .render
            .iter()
            .flat_map(|render| render.manifest.objects.iter().chain(&render.manifest.hooks))
            .any(|object| object.id.is("", "Namespace") && object.id.name == *name);
        if (settings.create_namespace || settings.has(&["--create-namespace"]))
            && !is_the_charts
            && basis.render.is_some()
        {
            let namespace = json!({"metadata": {"name": name, "labels": {"name": name}}});
            // If it cannot be made, helm will say so.
            let _ = self.cluster.write(&Address::namespace(name), Write::Create, &namespace).await;
        }
    }

    async fn make(&self, repair: &Repair, survey: &mut Survey, done: &mut Executed) -> Result<()> {
        match self.cancel.unless_stopped(self.repair(survey, repair)).await? {
            Ok(()) => {
                self.tell(Event::Repaired(repair.to_string()));
                done.repairs.push(repair.to_string());
                if let Repair::Mend(trouble) = repair {
                    done.mended.push(trouble.clone());
                }
            }
            Err(error) if matches!(repair, Repair::Mend(Trouble::Leftover { .. } | Trouble::StrayFields { .. })) => {
                survey.leftovers.incomplete = true;
                self.warn(error.context(repair));
            }
            Err(error) => return Err(error.context(repair)),
        }
        Ok(())
    }

    /// Helm's own rollback deletes all that is new to the release, also what was there before.
    fn without_harmful_rollback(&self, survey: &Survey) -> Option<Input> {
        let object = survey.inherited.first().filter(|_| self.input.settings.rolls_back())?;
        self.warn(Diagnostic::new(format!(
            "`atomic` is off for this revision, as helm's rollback would delete {object}"
        )));
        Some(Input { settings: self.input.settings.without_rollback(), ..self.input.clone() })
    }

    /// Runs helm, and returns the history that it leaves.
    async fn run(&self, step: &Step, survey: &Survey, guard: &Guard, done: &mut Executed) -> Result<History> {
        let before = &survey.observed.history;
        let (verb, flags, revision, operation) = match (step, before.latest()) {
            (Step::Uninstall, Some(latest)) => (Verb::Uninstall, Vec::new(), latest.number, Operation::Uninstall),
            _ => (
                Verb::Upgrade,
                self.upgrade_flags(survey, guard, &done.mended),
                before.next_number(),
                self.upgrade_operation(),
            ),
        };
        if !self.is_rehearsal() {
            for (address, uid) in &survey.terminating {
                self.await_deletion(address, uid).await?;
            }
            if let Some(base) = before.base().filter(|_| !survey.leftovers.endangered.is_empty()) {
                self.disown(base.number, &survey.leftovers.endangered).await?;
            }
        }
        guard.claim(revision, operation).await?;
        done.action = Action::of(Some(step));
        let manifest: &Manifest = survey.render.as_ref().map_or(&survey.base, |render| &render.manifest);
        let outcome = self.explaining(manifest, self.run_helm(verb, &self.input.values, &flags)).await;
        // Also after a signal, or the Lease would stay behind.
        let history = self.history_after_helm(guard).await;
        done.revision = history.as_ref().map_or(Some(revision), |history| history.latest().map(|latest| latest.number));
        if let Some([.., failed, rollback]) = history.as_ref().map(|history| &history.0[..])
            && operation == Operation::AtomicUpgrade
            && outcome.is_err()
            && failed.run.as_deref() == Some(guard.run())
        {
            self.own_up_to(rollback).await;
        }
        done.output = outcome?.stdout;
        Ok(history.unwrap_or_default())
    }

    pub async fn history_after_helm(&self, guard: &Guard) -> Option<History> {
        let limit = Duration::from_secs(if self.cancel.is_stopped() { 2 } else { 60 });
        let history = tokio::time::timeout(limit, self.history()).await.ok()?.ok()?;
        guard.saw(&history);
        Some(history)
    }

    fn upgrade_flags(&self, survey: &Survey, guard: &Guard, mended: &[Trouble]) -> Vec<String> {
        let (history, mut flags) = (&survey.observed.history, Vec::new());
        let takes = mended.iter().any(Trouble::is_about_ownership);
        let overwrites = mended.iter().any(|trouble| matches!(trouble, Trouble::Conflict { .. }));
        flags.extend(takes.then(|| "--take-ownership".to_owned()));
        flags.extend((survey.meets_conflicts && (takes || overwrites)).then(|| "--force-conflicts".to_owned()));
        if self.cluster.records.is_some() {
            let revision = history.next_number();
            // A release that has moved out of a project must not be pruned by it.
            let was_marked = history.is_installed() && history.latest().is_some_and(|latest| latest.mark.is_some());
            let labels = [
                (marks::RUN, Some(format!("{}.{revision}", guard.run()))),
                (marks::PLAN, self.saved_plan().map(|plan| format!("{plan}.{revision}"))),
                (marks::PROJECT, self.mark().or(was_marked.then(|| "null".to_owned()))),
            ];
            flags.extend(labels.into_iter().filter_map(|(name, value)| Some(format!("--labels={name}={}", value?))));
        }
        flags
    }

    /// `deployed` is helm's own render, since a chart may render differently each time.
    async fn reassert(&self, addresses: &[Address], deployed: &Manifest) -> Result<()> {
        let apis = self.cluster.apis();
        for object in &deployed.objects {
            let id = apis.canonical(&object.id);
            let Some(address) = addresses.iter().find(|address| address.id == id) else { continue };
            let restored = self.cluster.write(address, Write::MergePatch, &object.owned_by(&self.owner())).await;
            restored.map_err(|error| Diagnostic::from(error).context(format!("cannot restore {id}")))?;
        }
        Ok(())
    }

    async fn finish(&self, basis: &Basis, survey: &Survey, history: Option<History>) -> Result<()> {
        let Some(render) = survey.render.as_ref().filter(|_| !self.cancel.is_stopped()) else { return Ok(()) };
        let ran_helm = history.is_some();
        let mut history = match history {
            Some(history) => history,
            None => self.history().await?,
        };
        if ran_helm
            && !survey.reassert.is_empty()
            && let Some(record) = self.load_latest(&mut history).await?
        {
            self.reassert(&survey.reassert, &record.manifest(&self.id.namespace)?).await?;
        }
        let installed_crds = render.manifest.crds.iter().filter(|_| survey.base.objects.is_empty());
        let crds: Vec<&Object> =
            installed_crds.chain(&render.manifest.objects).filter(|object| object.id.is_crd()).collect();
        if !crds.is_empty() {
            self.await_kinds(&crds).await?;
        }
        for spared in survey.observed.troubles.iter().filter(|trouble| matches!(trouble, Trouble::Leftover { .. })) {
            self.warn(Diagnostic::new(spared.with_advice()).hint("delete it by hand if it is not needed"));
        }
        if self.cluster.records.is_some()
            && let Some(record) = self.load_latest(&mut history).await?
        {
            let earned = self.earned(&basis.digest, render, &record.manifest(&self.id.namespace)?);
            self.stamp(&history, &survey.leftovers, earned.filter(|_| survey.is_closed()).as_deref()).await;
        }
        Ok(())
    }
}
