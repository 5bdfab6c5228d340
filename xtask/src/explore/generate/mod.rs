//! Makes a history from a seed. Each step is drawn on its own, so faults of orch are met only by combination.
//!
//! Three habits make combinations likely: a history has a few [features](Feature), draws on only some kinds of change,
//! and most of its changes go to one release.

mod changes;
mod features;
mod others;
mod projects;
mod runs;

use std::collections::BTreeSet;

use changes::Change;
use fastrand::Rng;
use features::Feature;

use super::model::{Account, Edit, Helm, History, Layout, Project, Repository, Step, Trait};

struct Generator {
    dice: Rng,
    repository: Repository,
    steps: Vec<Step>,
    features: BTreeSet<Feature>,
    /// The one that the team mostly uses.
    helm: Helm,
    account: Account,
    has_twin: bool,
    has_faults: bool,
    /// The kinds of change that it draws on beside those of its features, each with its weight.
    changes: Vec<(Change, u32)>,
    /// The id of the release that most changes go to.
    focus: u32,
    /// Releases and objects count together.
    last_id: u32,
    last_pipeline: u32,
}

pub fn history(seed: u64, number: usize) -> History {
    let mut dice = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number as u64).fork();
    let has_twin = dice.u8(..100) < 10;
    let features = if has_twin { Feature::some_that_helmfile_has(&mut dice) } else { Feature::some(&mut dice) };
    let limited = if dice.bool() { Account::Namespace } else { Account::Narrow };
    let mut generator = Generator {
        helm: if dice.bool() { Helm::Three } else { Helm::Four },
        account: if features.contains(&Feature::FewRights) { limited } else { Account::Admin },
        has_twin,
        has_faults: !has_twin && dice.u8(..100) < 40,
        changes: Change::some(&mut dice),
        features,
        repository: Repository::new(Project::new(Layout::OneCluster, Vec::new())),
        steps: Vec::new(),
        focus: 0,
        last_id: 0,
        last_pipeline: 0,
        dice,
    };
    generator.start_project();
    let project = generator.project().clone();

    generator.begin();
    for _ in 0..generator.dice.u8(2..=3) {
        generator.round();
    }
    generator.edit(Edit::Mend);
    if generator.has(Feature::Meddling) {
        generator.restart_in_a_bake();
    }
    if generator.has(Feature::Failures) && generator.chance(50) {
        generator.failure_with_leftovers();
    }
    generator.last_run();
    History { project, steps: generator.steps, has_twin }
}

impl Generator {
    /// Some objects and releases are there before orch's first run.
    fn begin(&mut self) {
        while self.chance_with(Feature::Adoption, 50, 10) {
            self.precede_orch();
        }
        self.first_runs();
    }

    fn round(&mut self) {
        let is_bad = |bad| self.project().releases.iter().any(|release| release.has_object_that_is(bad));
        let percent = if is_bad(Trait::Broken) || is_bad(Trait::Invalid) { 80 } else { 12 };
        if self.steps.len() > 2 && self.chance(percent) {
            let correction = self.pick(&[Edit::Revert, Edit::Revert, Edit::Mend]);
            self.edit(correction);
        }
        self.changes();
        self.any_pipeline();
    }

    fn project(&self) -> &Project {
        &self.repository.project
    }

    fn edit(&mut self, edit: Edit) {
        self.repository.edit(&edit);
        self.steps.push(Step::Edit(edit));
    }

    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// One figure for a history that has the feature, and one for the others.
    fn by<T>(&self, feature: Feature, with: T, without: T) -> T {
        if self.has(feature) { with } else { without }
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.dice.u8(..100) < percent
    }

    fn chance_with(&mut self, feature: Feature, with: u8, without: u8) -> bool {
        self.chance(self.by(feature, with, without))
    }

    /// An entry that stands twice is twice as likely.
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.dice.usize(..choices.len())].clone()
    }

    fn pick_by_weight<T: Copy>(&mut self, choices: &[(T, u32)]) -> T {
        let spread = choices.iter().flat_map(|(choice, weight)| (0..*weight).map(|_| *choice));
        self.pick(&spread.collect::<Vec<_>>())
    }

    /// Each entry by its own chance, in percent.
    fn some_of<T: Copy + Ord>(&mut self, choices: &[(T, u8)]) -> BTreeSet<T> {
        choices.iter().filter(|(_, percent)| self.chance(*percent)).map(|(choice, _)| *choice).collect()
    }
}
