//! Law 6: going back ends where the run began.

use serde_json::Value as Json;

use super::case::{Case, key_of};
use super::evidence::{Exit, lines};
use super::restoration::{Gaps, gaps};
use super::snapshot::Key;
use super::timeline::{Change, Start, Undoing};
use super::{Charge, Docket, blockers, mentions};
use crate::explore::model::{Command, Plan, Role, Setting, Target};

charges! {
    ATOMIC_MISSING = 6 "after `atomic`, something that ran is missing";
    ATOMIC_DIFFERS = 6 "after `atomic`, an object is not as it was";
    ATOMIC_NEW = 6 "after `atomic`, a new object stays";
    WAVE_MISSING = 6 "after a failed wave, something that ran is missing";
    WAVE_DIFFERS = 6 "after a failed wave, an object is not as it was";
    WAVE_NEW = 6 "after a failed wave, a new object stays";
    COMMAND_MISSING = 6 "after `rollback`, something that ran is missing";
    COMMAND_DIFFERS = 6 "after `rollback`, an object is not as it was";
    COMMAND_NEW = 6 "after `rollback`, a new object stays";
    OTHER_RUN = 6 "`rollback` changes what the newest run did not touch";
    TWICE = 6 "`rollback` changes something though there is nothing left to undo";
    UNFINISHED = 6 "`rollback` does not finish one that stopped halfway";
    REFUSED = 6 "`rollback` is refused though nothing is in its way";
    HALFWAY = 6 "`rollback` fails halfway, and did not say so first";
    UNNAMED = 6 "new data stays after going back, and is not named";
    CLEANED_UP = 6 "`cleanupOnFail` removes what was there before the run";
}

const AFTER_ATOMIC: [Charge; 3] = [ATOMIC_MISSING, ATOMIC_DIFFERS, ATOMIC_NEW];
const AFTER_WAVE: [Charge; 3] = [WAVE_MISSING, WAVE_DIFFERS, WAVE_NEW];
const AFTER_COMMAND: [Charge; 3] = [COMMAND_MISSING, COMMAND_DIFFERS, COMMAND_NEW];

pub fn check(case: &Case, docket: &mut Docket) {
    if !case.is_calm() || !case.run.changes() {
        return;
    }
    match case.run.command {
        Command::Rollback => check_command(case, docket),
        Command::Rollout { .. } => check_wave(case, docket),
        _ => case.deployed().iter().filter(|target| case.has_failed(target)).for_each(|target| {
            if target.release.has(Setting::Atomic) {
                check_atomic(case, target, docket);
            } else if target.release.has(Setting::CleanupOnFail) {
                check_cleanup(case, target, docket);
            }
        }),
    }
}

fn weigh_each(case: &Case, start: &Start, gaps: &Gaps, charges: [Charge; 3], docket: &mut Docket) {
    for (charge, found) in charges.into_iter().zip([&gaps.missing, &gaps.differing, &gaps.new]) {
        docket.weigh(charge, found.first());
    }

    let ending = &case.evidence.ending;
    let remarks = ending.releases().flat_map(|entry| lines(entry, "notices").chain(lines(entry, "repairs")));
    let summary = remarks.collect::<Vec<_>>().join("\n") + &ending.complaint();
    for key in &gaps.new_data {
        // A first install that stays is named as a whole.
        let owner = case.after.objects[key].owner().map(|owner| (key.0, owner.to_owned()));
        let is_first = |release: &Key| start.snapshot.deployed(release).is_none() || case.made(release).is_empty();
        if owner.is_some_and(|release| !is_first(&release)) {
            docket.weigh(UNNAMED, (!mentions(&summary, &key.1)).then_some(&key.1));
        }
    }
}

/// The other releases of the run stay as they are, and so does what has gone from or to one of them.
fn check_atomic(case: &Case, target: &Target, docket: &mut Docket) {
    let release = key_of(target);
    let is_own = |key: &Key| {
        let owners = || case.owners(key);
        let is_with_another = owners().any(|owner| owner != release && case.changed.releases.contains(&owner));
        let is_rendered = !case.rendered(std::slice::from_ref(target), key).is_empty();
        *key == release
            || ((is_rendered || owners().any(|owner| owner == release)) && !is_with_another && !case.is_contested(key))
    };
    let start = Start::of(case);
    weigh_each(case, &start, &gaps(case, &start, is_own), AFTER_ATOMIC, docket);
}

fn check_cleanup(case: &Case, target: &Target, docket: &mut Docket) {
    let kept = case
        .objects(target)
        .filter(|(key, object)| object.role == Role::Plain && case.before.objects.contains_key(key));
    // The release that had it may have dropped it first.
    let is_anothers = |owner: Key| owner != key_of(target) && case.changed.releases.contains(&owner);
    for (key, _) in kept.filter(|(key, _)| !case.owners(key).any(is_anothers)) {
        let claims = case.before.claims_of(&key).filter(|(_, claim)| !case.is_scaled_away(claim, &key));
        let mut gone = claims.map(|(claim, _)| claim).chain([&key]).filter(|one| !case.after.objects.contains_key(one));
        docket.weigh(CLEANED_UP, gone.next().map(|(_, name)| name));
    }
}

fn check_wave(case: &Case, docket: &mut Docket) {
    let Some(wave) = case.failed_wave() else { return };
    // A job that is tried again goes on with its run.
    let earlier = case.timeline.earlier_part(case, wave).filter(|_| case.run.plan == Plan::Follow);
    let mut start = earlier.map_or_else(|| Start::of(case), |change| change.start.clone());
    start.since.add(&case.meddled);

    // A release that someone has changed on top of the wave stays, also in its CRDs and hooks, which name no release.
    let is_revised = |release: &Key| {
        case.has_written_revision(release) || earlier.is_some_and(|change| change.touched.releases.contains(release))
    };
    let mut overtaken = case.deployed();
    overtaken.retain(|target| start.since.releases.contains(&key_of(target)) && is_revised(&key_of(target)));
    let stays = |key: &Key| !case.rendered(&overtaken, key).is_empty();

    let is_in_wave = |key: &Key| case.project.layout.environment_on(key.0) == wave && !stays(key);
    weigh_each(case, &start, &gaps(case, &start, is_in_wave), AFTER_WAVE, docket);
}

fn check_command(case: &Case, docket: &mut Docket) {
    let change = case.timeline.to_undo(case);
    let changed = || case.changed.objects().filter(|key| !case.is_hook(key));
    let change = match change {
        Some(change) if change.undoing == Undoing::Unclear || !case.can_see(change) => return,
        Some(change) if change.undoing != Undoing::Over => change,
        _ => return docket.weigh(TWICE, changed().next().map(|(_, name)| name)),
    };

    // Under a selector, only what has stayed with the selected release.
    let selected = case.selected_under_any_name();
    let is_selected = |key: &Key| {
        let former =
            change.start.snapshot.objects.get(key).map(|live| (key.0, live.owner().unwrap_or_default().to_owned()));
        let mut owners = case.owners(key).chain(former).peekable();
        selected.contains(key)
            || change.crds.iter().any(|(crd, release)| crd == key && selected.contains(release))
            || (owners.peek().is_some() && owners.all(|owner| selected.contains(&owner)))
    };
    let is_in_scope = |key: &Key| {
        (change.touched.has_object(key) || change.touched.releases.contains(key))
            && case.project.layout.environment_on(key.0) == case.run.environment
            && (case.run.only.is_none() || is_selected(key))
    };
    let gaps = gaps(case, &change.start, is_in_scope);

    // helm's rollback also restores what someone has edited or deleted.
    let mut strays = changed().filter(|key| !change.touched.has_object(key) && !case.ledger.drifted.contains(key));
    docket.weigh(OTHER_RUN, strays.next().map(|(_, name)| name));

    let ending = &case.evidence.ending;
    if ending.is_success() && change.undoing == Undoing::Begun {
        docket.weigh(UNFINISHED, gaps.first());
    } else if ending.is_success() {
        weigh_each(case, &change.start, &gaps, AFTER_COMMAND, docket);
    }

    let has_moved = changed().next().is_some();
    let failure = gaps.first().filter(|_| !ending.is_success()).map(|gap| format!("{gap}; {}", ending.complaint()));
    docket.weigh(HALFWAY, failure.as_ref().filter(|_| has_moved));
    if blockers::way_out(case).is_none() && !case.may_refuse(change) {
        docket.weigh(REFUSED, failure.filter(|_| !has_moved));
    }
}

impl Case<'_> {
    fn has_failed(&self, target: &Target) -> bool {
        let release = key_of(target);
        let outcome = &self.evidence.ending.entry(self.project.layout, &release)["outcome"];
        let is_admitted = (outcome == "failed" || outcome == "rolled-back") && self.has_written_revision(&release);
        is_admitted || self.made(&release).iter().any(|revision| revision.status == "failed")
    }

    /// The one whose gate has failed, or in which the run stopped after it had begun to change it.
    pub fn failed_wave(&self) -> Option<&'static str> {
        let (layout, ending) = (self.project.layout, &self.evidence.ending);
        layout.environments().iter().copied().filter(|_| ending.exit == Exit::Code(1)).find(|wave| {
            let has_run_gate = ending.turns.contains(&format!("gate.{wave}"));
            let has_failed_gate = self.run.command.failing_gate() == Some(wave) && has_run_gate;
            // A wave has passed by the time of the uninstalls that follow its gate.
            let is_late =
                |entry: &Json| has_run_gate && entry["action"] == "uninstall" && entry["outcome"] != "rolled-back";
            let has_begun = self.changed.releases.iter().any(|release| layout.environment_on(release.0) == *wave);
            let mut outcomes = ending
                .releases()
                .filter(|entry| entry["environment"] == *wave && !is_late(entry))
                .map(|entry| &entry["outcome"]);
            has_failed_gate
                || (has_begun && outcomes.any(|one| ["failed", "rolled-back", "blocked"].iter().any(|bad| one == bad)))
        })
    }

    /// A rollback goes by the releases that the files declare.
    fn can_see(&self, change: &Change) -> bool {
        let declared: Vec<_> = self.project.targets().iter().map(key_of).collect();
        let mut remaining = change.touched.releases.iter().filter(|release| self.before.releases.contains_key(release));
        remaining.all(|release| declared.contains(release) || self.is_moved(release))
    }

    /// Someone else has changed what the run had, or `historyMax` has taken the revision to go back to.
    fn may_refuse(&self, change: &Change) -> bool {
        let Start { snapshot, since, .. } = &change.start;
        let is_trimmed = |release: &Key| {
            let kept = self.before.revisions(release);
            snapshot
                .deployed(release)
                .is_some_and(|former| kept.first().is_some_and(|oldest| oldest.number > former.number))
        };
        let mut releases = change.touched.releases.iter();
        self.selected().is_empty() || releases.any(|release| since.releases.contains(release) || is_trimmed(release))
    }

    fn is_hook(&self, key: &Key) -> bool {
        [self.before.as_ref(), self.after]
            .iter()
            .filter_map(|snapshot| snapshot.objects.get(key))
            .all(|live| live.is_hook())
    }
}
