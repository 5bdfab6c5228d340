//! Histories of one pattern: releases change, `orch apply` is killed, and one plain run must converge.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::model::{
    Command, Consent, Edit, Helm, History, Kind, Layout, Moment, Object, Project, Release, Requests, Run, Step, Trait,
    Upset,
};
use super::stage::Stage;
use super::{Options, play_all};
use crate::lab::Lab;

const RELEASES: u32 = 10;
const KILLS_PER_HISTORY: usize = 5;
/// An upgrade takes more writes than this, so that the kill always strikes.
const WRITES_PER_RELEASE: u32 = 6;

/// The histories take turns with Helm 4 and Helm 3.
pub fn run(lab: &mut Lab, options: &Options, kills: usize) -> Result<()> {
    let mut dice = Rng::with_seed(options.seed);
    let shares = (0..kills).step_by(KILLS_PER_HISTORY).map(|done| KILLS_PER_HISTORY.min(kills - done));
    let helms = [Helm::Four, Helm::Three].into_iter().cycle();
    let histories: Vec<_> = (1..).zip(shares.zip(helms).map(|(kills, helm)| history(&mut dice, helm, kills))).collect();

    let stage = Stage::new(lab, options)?;
    let tally = play_all(&stage, &histories);
    tally.conclude()?;
    ensure!(tally.counts.successes >= histories.len() + kills, "a run after a kill was blocked");
    Ok(())
}

fn history(dice: &mut Rng, helm: Helm, kills: usize) -> History {
    let consents = BTreeSet::from([Consent::Recreate]);
    let apply = |pipeline| Run { consents: consents.clone(), ..Run::new(Command::Apply, helm, pipeline) };
    let mut steps = vec![apply(1).into()];
    for extra in (1000..).take(kills) {
        let changed = dice.choose_multiple(1..=RELEASES, 4);
        steps.extend(changed.iter().map(|release| Step::Edit(Edit::Bump { release: *release })));
        steps.push(Step::Edit(Edit::Add { release: changed[0], object: Object::new(extra, Kind::ConfigMap) }));
        steps.push(Step::Edit(Edit::Reshape { object: changed[1] * 10 }));

        // A rival may do most of the work, and leave the victim few writes.
        let (upset, writes) =
            if dice.u8(..4) == 0 { (Upset::KillInRace, 1) } else { (Upset::Kill, changed.len() as u32) };
        let moment = Moment { among: Requests::Writes, number: dice.u32(1..=writes * WRITES_PER_RELEASE) };
        steps.push(Run { upset: Some((upset, moment)), ..apply(2 * extra) }.into());
        // What the killed run created is then no longer wanted.
        if dice.bool() {
            steps.push(Step::Edit(Edit::Drop { object: extra }));
        }
        steps.push(apply(2 * extra + 1).into());
    }
    History { project: Project::new(Layout::OneCluster, (1..=RELEASES).map(release).collect()), steps, has_twin: false }
}

/// Every third has a ConfigMap that must be recreated to change.
fn release(id: u32) -> Release {
    let workload = if id.is_multiple_of(2) { Kind::Deployment } else { Kind::StatefulSet };
    let mut objects = vec![Object::new(id * 10, Kind::ConfigMap), Object::new(id * 10 + 1, workload)];
    objects[0].traits.extend((id % 3 == 1).then_some(Trait::Sealed));
    let needs = (id > RELEASES / 2).then(|| id - RELEASES / 2);
    Release { needs, ..Release::new(id, objects) }
}
