//! Law 3: what helmfile would deploy, orch deploys. Each revision has its own values on its own cluster, and each hook
//! and command has its one turn.

use super::Docket;
use super::case::{Case, key_of};
use super::live::Live;
use super::snapshot::{Key, Revision};
use crate::explore::model::{Command, ECHO, Kind, Part, Setting, Source, Target, WORD};
use crate::lab::text;

charges! {
    ASTRAY = 3 "a release is deployed where or when the project does not ask for it";
    WRONG_VALUES = 3 "a release is deployed with values that are not its own";
    RUN_AGAIN = 3 "a hook or command runs more than once";
    NOT_RUN = 3 "a hook or command does not run";
    STALE_ECHO = 3 "a hook or command of a later file does not see what an earlier file has deployed";
    UNEVEN_SHARDS = 3 "two shards do not take each release once";
}

pub fn check(case: &Case, docket: &mut Docket) {
    // Law 6 says what a rollback deploys.
    if case.run.command != Command::Rollback {
        check_revisions(case, docket);
    }
    for ending in case.evidence.endings().chain(&case.evidence.preview).filter(|ending| !ending.turns.is_empty()) {
        let turns = &ending.turns;
        let repeated = turns.iter().enumerate().find(|(place, turn)| turns[..*place].contains(turn));
        if !case.run.command.is_inspection() {
            docket.weigh(RUN_AGAIN, repeated.map(|(_, turn)| turn));
        }
    }
    if !case.is_calm() || !case.is_success() {
        return;
    }

    for target in case.deployed() {
        for turn in turns_of(&target) {
            docket.weigh(NOT_RUN, (!case.evidence.ending.turns.contains(&turn)).then_some(turn));
        }
        if target.release.echoes() && case.evidence.meddling.is_none() {
            check_echo(case, &target, docket);
        }
    }
    if let Some(first) = case.pipeline.first_share.as_ref().filter(|_| case.run.part == Part::Shard(2)) {
        let second = case.evidence.ending.names();
        let mut targets = case.project.targets();
        targets.retain(|target| target.is_installed() && case.run.covers(target.environment));
        let uneven = targets.iter().find(|target| first.contains(&target.name) == second.contains(&target.name));
        docket.weigh(UNEVEN_SHARDS, uneven.map(|target| &target.name));
    }
}

fn check_revisions(case: &Case, docket: &mut Docket) {
    for release in case.after.releases.keys() {
        let target = case.deployed().into_iter().find(|target| key_of(target) == *release);
        for revision in case.made(release) {
            // A job that is tried again goes back to where the first try began.
            let earlier = case.timeline.earlier_part(case, case.project.layout.environment_on(release.0));
            let starts = earlier.map(|change| &change.start.snapshot).into_iter().chain([case.before]);
            // A way back keeps what a person has edited during the run.
            let word = case.unedited_word(release, revision);
            let was_there =
                starts.flat_map(|start| start.revisions(release)).any(|old| case.unedited_word(release, old) == word);
            let may_be_way_back = case.run.deploys() && !case.is_success() && was_there;
            let is_astray = target.is_none() && !may_be_way_back;
            docket.weigh(ASTRAY, is_astray.then(|| format!("{} on {}", release.1, release.0.name())));

            if let (Some(target), Some(word)) = (&target, revision.word()) {
                let is_wrong = word != target.word() && word != case.first_word(target) && !may_be_way_back;
                docket.weigh(
                    WRONG_VALUES,
                    is_wrong.then(|| format!("{} has {word}, not {}", target.name, target.word())),
                );
            }
        }
    }
}

/// The hooks and commands that its values come from, by the names under which they count their runs.
fn turns_of(target: &Target) -> Vec<String> {
    let release = target.release;
    let all = [
        (release.source.is_prepared(), format!("prepare{}", release.file)),
        (release.has(Setting::EchoByHook), format!("listen{}", release.file)),
        (release.source == Source::Exec, format!("command{}", release.id)),
        (release.has(Setting::EchoByCommand), format!("echo{}", release.id)),
    ];
    all.into_iter().filter(|(has, _)| *has).map(|(_, name)| format!("{name}.{}", target.environment)).collect()
}

fn check_echo(case: &Case, target: &Target, docket: &mut Docket) {
    let Some(echoed) = case.project.echoed() else { return };
    let name = Kind::ConfigMap.object_name(echoed.objects[0].id, &case.project.suffix(echoed), case.namespace);
    let source = case.after.objects.get(&(case.project.layout.cluster(0, target.environment), name));
    let wanted = format!("saw.{}", source.map(Live::word).unwrap_or_default());

    let Some(revision) = case.after.deployed(&key_of(target)) else { return };
    let echo = revision.objects.values().map(|object| text(object, ECHO)).find(|echo| !echo.is_empty());
    let stale = echo.filter(|echo| *echo != wanted);
    docket.weigh(STALE_ECHO, stale.map(|echo| format!("{} has {echo}, not {wanted}", target.name)));
}

impl Case<'_> {
    fn unedited_word<'r>(&self, release: &Key, revision: &'r Revision) -> Option<&'r str> {
        let edits = |name: &String| self.meddled.fields.get(&(release.0, name.clone()));
        let mut unedited =
            revision.objects.iter().filter(|(name, _)| edits(name).is_none_or(|all| !all.contains(WORD)));
        unedited.find_map(|(_, object)| object.pointer(WORD)?.as_str())
    }

    /// Its value when the step began, or when its plan was saved.
    pub fn first_word(&self, target: &Target) -> String {
        let project = self.review().map_or(&self.evidence.first_project, |review| &review.project);
        project.word(project.release(target.release.id).unwrap_or(target.release), target.environment)
    }
}
