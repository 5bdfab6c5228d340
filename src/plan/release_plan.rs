//! The plan of one release. The terminal, reports, saved plans and the release's turn all read this value.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::deletion::{ADOPTED, Cause, ORIGIN, data_in, is_adopted, origin_to_mark};
use super::journal::{Header, Start, hold, unfinished};
use super::{
    Action, Ahead, Dependents, Effects, Fact, Facts, Forecast, Goal, Intent, Observed, Policy, Problem, Revision,
    Situation, Stage, Trouble, Verdict, forecast, transfers, troubles, verdict,
};
use crate::manifest::{LiveObject, Manifest, Metadata, Object, ObjectDiff, ObjectRef, Owner};

#[derive(Clone, Debug)]
pub struct ReleasePlan {
    pub situation: Situation,
    pub action: Action,
    pub policy: Policy,
    pub troubles: Vec<Trouble>,
    /// Its steps, blockers and remarks, given what runs before it.
    pub forecast: Forecast,
    pub diffs: Vec<ObjectDiff>,
    /// A digest of each edit by hand that `--drift` undoes.
    pub drift: Vec<String>,
    /// What is worth a word, and is no trouble.
    pub notices: Vec<String>,
    pub effects: Arc<Effects>,
    pub departures: Vec<Departure>,
    /// The live objects that are recreated or taken over, as they are before that.
    pub replaced: HashMap<ObjectRef, LiveObject>,
    /// The [former versions](super::ObjectFacts::disowned) that helm does not compare with.
    pub disowned: Vec<Object>,
    /// What to note on objects before helm runs.
    pub origins: Vec<(ObjectRef, String)>,
    /// The failed revisions that were searched for leftovers, if the search was complete.
    pub searched: Option<Vec<u32>>,
    /// The release's entries in the journal, if it has work.
    pub journal: Vec<Header>,
    /// What the journal is to note before the first write. Only a plan that is made at the release's turn has it.
    pub start: Option<Start>,
    /// It is a first install that is not taken back.
    pub keeps_install: bool,
    /// By the cluster's clock.
    made_at: Timestamp,
}

/// An object that the release lets go of.
#[derive(Clone, Debug)]
pub struct Departure {
    pub id: ObjectRef,
    /// Absent if it is gone, or helm does not know of it.
    pub uid: Option<String>,
    /// As the release had it, if it is data.
    pub data: Option<Object>,
    /// The data that the garbage collector deletes with it. Each has no more than what it is known by.
    pub owns: Vec<Object>,
    /// Another release may list it too, as `takeOwnership` or a rollback allows.
    pub may_be_shared: bool,
    /// It is not deleted.
    pub stays: bool,
}

impl Departure {
    /// Itself and all that goes with it, if it is data.
    pub fn all_data(&self) -> impl Iterator<Item = (&ObjectRef, &Object)> {
        self.data.iter().flat_map(|data| self.owns.iter().map(|owned| (&owned.id, owned)).chain([(&self.id, data)]))
    }
}

impl ReleasePlan {
    /// The plan of a release whose objects were not looked at.
    pub fn of_records(situation: Situation, now: Timestamp) -> Self {
        let mut plan = Self {
            action: situation.helm_step().into(),
            policy: situation.release.policy_for(situation.intent),
            start: (situation.stage != Stage::Plan).then(|| Start::of_records(&situation)),
            situation,
            journal: Vec::new(),
            keeps_install: false,
            troubles: Vec::new(),
            forecast: Forecast::default(),
            diffs: Vec::new(),
            drift: Vec::new(),
            notices: Vec::new(),
            effects: Arc::default(),
            departures: Vec::new(),
            replaced: HashMap::new(),
            disowned: Vec::new(),
            origins: Vec::new(),
            searched: None,
            made_at: now,
        };
        plan.judge(Ahead::default());
        plan
    }

    /// Keeps what is needed of the facts, which hold whole live objects.
    pub fn of_facts(situation: &Situation, facts: &Facts, now: Timestamp) -> Self {
        let mut plan = Self::of_records(situation.clone(), now);
        plan.troubles = troubles(facts);
        plan.start = plan.start.map(|_| Start::of_facts(situation, facts, &plan.troubles));
        plan.effects = Arc::new(Effects::of(facts, &plan.troubles, &situation.wanted));

        let is_unchecked = |trouble: &Trouble| matches!(trouble.problem, Problem::Unchecked { .. });
        let is_whole = |searched: &Vec<u32>| searched.is_empty() || situation.apis.silent.is_empty();
        plan.searched =
            situation.undone.searched().filter(is_whole).filter(|_| !plan.troubles.iter().any(is_unchecked));

        let replaces = |trouble: &&Trouble| {
            trouble.problem.is_about_ownership()
                || matches!(trouble.problem, Problem::Immutable { .. } | Problem::HoldsUpSuccessor { .. })
        };
        let replaced: HashSet<_> =
            plan.troubles.iter().filter(replaces).filter_map(|one| one.object.as_ref()).collect();
        let deleted: HashSet<_> = plan.effects.deletes.iter().collect();
        // Someone's `helm rollback` lists again what another release has had since.
        let base = situation.history.base_for(situation.goal());
        let has_foreign_base =
            base.is_some_and(|base| base.labelled_as.is_some() && base.run.is_none() && base.provenance.is_none());
        for object in &facts.objects {
            plan.disowned.extend(object.disowned.clone());
            if let Some(live) = object.lasting().filter(|_| replaced.contains(&object.id)) {
                plan.replaced.insert(object.id.clone(), live.clone());
            }
            if facts.runs_helm && situation.goal() == Goal::Present {
                let mark = origin_to_mark(object, situation.method.replaces);
                plan.origins.extend(mark.map(|mark| (object.id.clone(), mark)));
            }
            if object.wanted.is_none() {
                plan.departures.push(Departure {
                    id: object.id.clone(),
                    uid: object.stored.map(|_| object.uid()).filter(|uid| !uid.is_empty()),
                    data: object.stored.filter(|_| data_in(object).is_some()).cloned(),
                    owns: match &object.dependents {
                        Dependents::Found(owned) => owned.iter().map(|id| situation.apis.stand_in_for(id)).collect(),
                        Dependents::Unread | Dependents::Hidden => Vec::new(),
                    },
                    may_be_shared: situation.release.settings.takes_ownership || is_adopted(object) || has_foreign_base,
                    stays: !deleted.contains(&object.id),
                });
            }
        }

        plan.judge(Ahead::default());
        plan
    }

    /// Blocks the very change that a person has taken back.
    pub fn with_journal(mut self, journal: Vec<Header>) -> Self {
        let Situation { base, wanted, intent, release, .. } = &self.situation;
        let is_forward = intent.cause() != Cause::Rollback && !release.author.destroys;
        let is_a_change = self.action == Action::Uninstall || self.action != Action::None && !base.same_text(wanted);
        let held = hold(&journal, &self.situation).filter(|_| is_forward && is_a_change);
        self.troubles.extend(held.map(|header| Trouble::of_release(Problem::Held { run: header.run.clone() })));

        self.journal = journal;
        self.judge(Ahead::default());
        self
    }

    /// The objects that it gives their former content, or takes away, once helm has gone back.
    pub fn restored(&self) -> impl Iterator<Item = &ObjectRef> {
        self.troubles
            .iter()
            .filter(|trouble| matches!(trouble.problem, Problem::Undoing(_)))
            .filter_map(|trouble| trouble.object.as_ref())
    }

    /// Whether the cluster would drop a field that it writes.
    pub fn lacks_crd_field(&self) -> bool {
        self.troubles.iter().any(|trouble| matches!(trouble.problem, Problem::Pruned(_)))
    }

    /// The data that leaves the release, and that helm deletes.
    pub fn data_that_goes(&self) -> impl Iterator<Item = &ObjectRef> {
        let goes = |departure: &&Departure| departure.data.is_some() && departure.uid.is_some() && !departure.stays;
        self.departures.iter().filter(goes).map(|departure| &departure.id)
    }

    /// The objects that would go only because it deletes the data that holds them.
    pub fn held_objects(&self) -> impl Iterator<Item = &ObjectRef> {
        self.troubles.iter().flat_map(|trouble| match &trouble.problem {
            Problem::DataInUse { holds: Fact::Known(held) } => held.as_slice(),
            _ => &[],
        })
    }

    /// Gives each trouble its verdict, knowing what runs earlier.
    pub fn judge(&mut self, mut ahead: Ahead) {
        let Situation { release, intent, history, .. } = &self.situation;
        ahead.hooks |= release.hooks_come_first;
        // helmfile checks kinds before a run only as part of a diff.
        ahead.unvalidated |= *intent != Intent::Apply || !release.settings.validates(history.is_installed());

        // Once the Namespace exists, a chart that asks the cluster may leave it out.
        let met = self.effects.creates.iter().filter(|id| ahead.bare_namespaces.contains(id) && !self.reads_cluster());
        let mut observed = self.observed();
        observed.troubles.extend(met.map(|id| Trouble::of(id, Problem::Unowned { former: None })));
        self.forecast = forecast(&self.situation.desired(), observed, &self.policy, &ahead, self.made_at);
        let blockers = self.forecast.blockers.iter().map(|trouble| (trouble, Verdict::Block));
        for (trouble, verdict) in self.forecast.remarks.iter().map(|(one, verdict)| (one, *verdict)).chain(blockers) {
            tracing::debug!("{}: verdict {verdict:?} for: {trouble}", self.owner());
        }
    }

    /// Where its steps begin.
    pub fn observed(&self) -> Observed {
        let Situation { history, lease, outdated, .. } = &self.situation;
        let (history, lease, troubles) = (history.clone(), lease.clone(), self.troubles.clone());
        Observed { history, lease, outdated: *outdated, troubles }
    }

    /// Frees the manifests of a plan that has no work. A run may hold thousands of those.
    pub fn shed(&mut self) {
        if !self.has_work() {
            let Situation { release, intent, apis, history, old_version, .. } = self.situation.clone();
            self.situation = Situation { old_version, ..Situation::new(release, intent, apis, history) };
            (self.effects, self.departures) = Default::default();
        }
    }

    /// Whether the release needs its Lease. Repairs can be due without an action.
    pub fn has_work(&self) -> bool {
        self.action != Action::None || !self.forecast.steps.is_empty() || self.is_blocked()
    }

    pub fn is_blocked(&self) -> bool {
        !self.forecast.blockers.is_empty()
    }

    pub fn all_notices(&self) -> Vec<String> {
        let overtaken = self.situation.history.overtaken().last().zip(self.revision()).map(|(late, latest)| {
            format!("the helm of revision {} was still at work after revision {latest} was begun", late.number)
        });
        self.notices.iter().cloned().chain(overtaken).chain(self.forecast.notices()).collect()
    }

    /// `live` is the object before helm runs.
    pub fn counts_as_adopted(&self, object: &ObjectRef, live: &LiveObject) -> bool {
        live.annotation(ORIGIN) == Some(ADOPTED) || self.origins.contains(&(object.clone(), ADOPTED.to_owned()))
    }

    pub fn owner(&self) -> &Owner {
        &self.situation.release.owner
    }

    pub fn latest(&self) -> Option<&Revision> {
        self.situation.history.latest()
    }

    pub fn revision(&self) -> Option<u32> {
        self.latest().map(|latest| latest.number)
    }

    /// Changes whenever the newest record is another one, even under the same number.
    pub fn record_uid(&self) -> Option<&String> {
        self.latest().map(|latest| &latest.uid)
    }

    /// The number of the revision that an install or upgrade will make.
    pub fn expected_revision(&self) -> Option<u32> {
        matches!(self.action, Action::Install | Action::Upgrade).then(|| self.situation.history.next_number())
    }

    /// The saved plan that is being applied has made the newest revision.
    pub fn is_begun_by_saved_plan(&self) -> bool {
        let Situation { release, history, .. } = &self.situation;
        let has_deployed = || history.0.iter().any(|one| release.is_by_saved_plan(one));
        // A rollback's revision gets its labels only once helm has ended.
        let has_gone_back = |header: &Header| header.may_have_gone_back() && (header.uninstalls() || has_deployed());
        self.entry_of_earlier_try().is_some_and(has_gone_back)
            || self.latest().is_some_and(|latest| release.is_by_saved_plan(latest))
    }

    /// The objects that an earlier try of the saved plan may have marked or repaired.
    pub fn touched_by_earlier_try(&self) -> impl Iterator<Item = &ObjectRef> {
        let reviewed = self.entry_of_earlier_try().and(self.situation.release.reviewed.as_ref());
        reviewed.into_iter().flatten().filter_map(|one| one.object.as_ref())
    }

    /// It is written before the first change, so that try has got at least as far.
    fn entry_of_earlier_try(&self) -> Option<&Header> {
        let Situation { release, history, .. } = &self.situation;
        let run = release.author.shared_run.as_ref().filter(|_| release.saved_plan.is_some())?;
        unfinished(&self.journal, run, history)
    }

    /// The newest revision, if an earlier job of this run has made it.
    pub fn made_by_earlier_job(&self) -> Option<&Revision> {
        let run = self.situation.release.author.shared_run.as_ref()?;
        self.latest().filter(|latest| latest.provenance.as_ref().is_some_and(|provenance| provenance.run == *run))
    }

    /// What it will deploy, if it has work and its chart renders.
    pub fn manifest(&self) -> Option<&Arc<Manifest>> {
        self.situation.render.map(|_| &self.situation.wanted)
    }

    pub fn reads_cluster(&self) -> bool {
        self.situation.render.is_some_and(|render| render.reads_cluster)
    }

    /// The objects that it will take from other releases, each with its owner.
    pub fn transfers(&self) -> Vec<(&ObjectRef, &Owner)> {
        transfers(&self.troubles, &self.policy)
    }

    /// Whether what runs before it could make any difference to the plan.
    pub fn depends_on_what_is_ahead(&self) -> bool {
        let would_block =
            |trouble| !matches!(verdict(trouble, &self.policy, &Ahead::default()), Verdict::Repair | Verdict::Notice);
        self.is_blocked() || self.troubles.iter().any(would_block)
    }

    /// Whether it may fail, or take the objects of `uninstall` along, while that has yet to run.
    pub fn may_need_place_of(&self, uninstall: &Self) -> bool {
        let is_doubt = |trouble: &Trouble| matches!(trouble.problem, Problem::Unchecked { lacks_rights: false, .. });
        let is_shared = |departure: &Departure| {
            departure.stays && departure.data.is_some()
                || self.troubles.iter().any(|one| one.object.as_ref() == Some(&departure.id))
        };
        let is_home = |(_, data): (_, &Object)| uninstall.situation.base.objects.iter().any(|one| one.relies_on(data));
        self.depends_on_what_is_ahead()
            || self.troubles.iter().any(is_doubt)
            || uninstall.departures.iter().any(is_shared)
            || self.departures.iter().filter(|one| !one.stays).flat_map(Departure::all_data).any(is_home)
    }

    /// Whether its dry runs leave no doubt about the objects that are new.
    pub fn vouches_for_new_objects(&self) -> bool {
        let is_doubt = |trouble: &Trouble| {
            matches!(
                trouble.problem,
                Problem::Refused { .. }
                    | Problem::UnknownKind { .. }
                    | Problem::Pruned(_)
                    | Problem::HoldsUpSuccessor { .. }
            )
        };
        self.situation.render.is_some() && !self.troubles.iter().any(is_doubt)
    }

    /// Whether nothing is left that a later run must look at again. A spared leftover is told once.
    pub fn is_closed(&self) -> bool {
        self.notices.is_empty()
            && self.searched.is_some()
            && self.troubles.iter().all(|trouble| trouble.problem.is_spared())
    }
}
