//! Makes a history from a seed. Each step is drawn on its own, so faults of orch are met only by combination.
//!
//! Two habits make combinations likely: a history draws on only some kinds of change, and most of its changes go to one
//! release.

mod changes;
mod projects;
mod runs;

use changes::Change;
use fastrand::Rng;

use super::model::{Edit, Helm, History, Layout, Project, Repository, Step};

struct Generator {
    dice: Rng,
    repository: Repository,
    steps: Vec<Step>,
    helm: Helm,
    has_twin: bool,
    has_faults: bool,
    /// The kinds of change that this history draws on.
    changes: Vec<Change>,
    /// The id of the release that most changes go to.
    focus: u32,
    /// Releases and objects count together.
    last_id: u32,
}

pub fn history(seed: u64, number: usize) -> History {
    let mut dice = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number as u64).fork();
    let has_twin = dice.u8(..100) < 10;
    let mut generator = Generator {
        helm: if dice.bool() { Helm::Three } else { Helm::Four },
        has_twin,
        has_faults: !has_twin && dice.u8(..100) < 75,
        changes: Change::some(&mut dice),
        repository: Repository::new(Project::new(Layout::OneCluster, Vec::new())),
        steps: Vec::new(),
        focus: 0,
        last_id: 0,
        dice,
    };
    generator.start_project();
    let project = generator.project().clone();

    generator.begin();
    for _ in 0..generator.dice.u8(2..=4) {
        generator.round();
    }
    generator.edit(Edit::Mend);
    generator.last_run();
    History { helm: generator.helm, project, steps: generator.steps, has_twin }
}

impl Generator {
    /// Some objects and releases are there before orch's first run.
    fn begin(&mut self) {
        while self.chance(15) {
            self.precede_orch();
        }
        self.first_runs();
    }

    fn round(&mut self) {
        if self.steps.len() > 2 && self.chance(20) {
            let correction = self.pick(&[Edit::Revert, Edit::Revert, Edit::Mend]);
            self.edit(correction);
        }
        for _ in 0..self.pick(&[0, 1, 1, 2, 2, 2, 3, 3]) {
            self.change();
        }
        self.any_run();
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

    fn chance(&mut self, percent: u8) -> bool {
        self.dice.u8(..100) < percent
    }

    /// An entry that stands twice is twice as likely.
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.dice.usize(..choices.len())].clone()
    }

    /// Each entry by its own chance, in percent.
    fn some_of<T: Copy + Ord>(&mut self, choices: &[(T, u8)]) -> std::collections::BTreeSet<T> {
        choices.iter().filter(|(_, percent)| self.chance(*percent)).map(|(choice, _)| *choice).collect()
    }
}
