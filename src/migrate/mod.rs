//! Rewrites a project for helmfile 0.x so that helmfile 1 loads it, and finds what it would then read differently.
//!
//! The edits are made on the text, so comments stay. None is trusted: the result is evaluated in memory and
//! compared with the original, for every environment.

mod blocks;
mod change;
mod edits;
mod evaluation;
mod layout;
mod mentions;
mod sandbox;
mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use change::FileChange;
pub use mentions::stale_mentions;

use self::evaluation::Evaluation;
use self::layout::Seeding;
use self::sandbox::Sandbox;
use crate::diagnostic::{Diagnostic, Result};
use crate::state::{DEFAULT_ENVIRONMENT, Evaluator, NO_ENVIRONMENT, Options, Rules, World};

pub struct Migration {
    pub changes: Vec<FileChange>,
    /// The top file or pattern afterwards.
    pub top_file: String,
    /// Those that were evaluated both ways.
    pub environments: Vec<String>,
    /// What helmfile 1 would read differently, one line for each.
    pub differences: Vec<String>,
    /// What the edits change while the old rules still hold.
    pub side_effects: Vec<String>,
    /// What deploys the same, but stops another command of helmfile 1.
    pub remarks: Vec<String>,
    /// What does not load under the old rules either, and so could not be compared.
    pub unchecked: Vec<Diagnostic>,
    /// What loads now, and would not afterwards.
    pub failures: Vec<Diagnostic>,
}

pub struct Request {
    pub world: Arc<dyn World>,
    pub options: Options,
    pub old_rules: Rules,
    pub new_rules: Rules,
}

impl Request {
    pub fn plan(mut self) -> Result<Migration> {
        // The edits reach every release, whichever are selected.
        self.options.selectors.clear();
        self.options.compatible = |_, _| true;

        let sandbox = Arc::new(Sandbox::new(self.world.clone(), &[]));
        let evaluator = Evaluator::new(sandbox.clone(), self.old_rules);
        let (originals, unchecked) = self.evaluate_every_environment(&evaluator)?;
        let sightings = sandbox.sightings();

        let attempt = |seeding| {
            let (changes, top_file) = edits::changes(&*self.world, &sightings, &self.options, seeding)?;
            let mut migration = Migration {
                changes,
                top_file,
                environments: originals.keys().cloned().collect(),
                differences: Vec::new(),
                side_effects: Vec::new(),
                remarks: Vec::new(),
                unchecked: unchecked.clone(),
                failures: Vec::new(),
            };
            self.check(&mut migration, &originals, &evaluator);
            Ok::<_, Diagnostic>(migration)
        };
        let flaws = |migration: &Migration| (migration.failures.len(), migration.differences.len());

        let plain = attempt(Seeding::Never)?;
        let seeded_changes = edits::changes(&*self.world, &sightings, &self.options, Seeding::WhereRead)?.0;
        if flaws(&plain) == (0, 0) || seeded_changes == plain.changes {
            return Ok(plain);
        }
        let seeded = attempt(Seeding::WhereRead)?;
        Ok(if flaws(&seeded) < flaws(&plain) { seeded } else { plain })
    }

    /// The environments that load under the old rules, and the errors of the others. A nested file may declare
    /// names that its parent does not, so each evaluation can add to them.
    fn evaluate_every_environment(&self, old: &Evaluator) -> Result<(BTreeMap<String, Evaluation>, Vec<Diagnostic>)> {
        let given = self.options.environment.as_str();
        let mut pending = BTreeSet::from([NO_ENVIRONMENT, DEFAULT_ENVIRONMENT, given].map(str::to_owned));
        let mut declared = BTreeSet::new();
        let mut evaluations = BTreeMap::new();
        while let Some(name) = pending.pop_first() {
            let evaluation = Evaluation::of(old, &self.options, &name);
            declared.extend(evaluation.environments.iter().cloned());
            evaluations.insert(name, evaluation);
            pending.extend(declared.iter().filter(|name| !evaluations.contains_key(*name)).cloned());
        }
        evaluations.remove(NO_ENVIRONMENT);
        declared.remove(NO_ENVIRONMENT);

        let mut loaded = BTreeMap::new();
        let mut errors = Vec::new();
        for (name, evaluation) in evaluations {
            let in_environment = |error: &Diagnostic| error.clone().context(format_args!("environment `{name}`"));
            let is_meant = declared.contains(&name) || declared.is_empty() || name != DEFAULT_ENVIRONMENT;
            if is_meant {
                errors.extend(evaluation.errors().map(in_environment));
            }
            if evaluation.failure.is_none() && (is_meant || evaluation.is_usable()) {
                loaded.insert(name, evaluation);
            }
        }
        match errors.first() {
            Some(error) if loaded.is_empty() => {
                Err(error.clone().note("`migrate` first loads the project by the rules of helmfile 0.x"))
            }
            _ => Ok((loaded, errors)),
        }
    }

    /// Evaluates the changed files under the new rules, and under the old ones.
    fn check(&self, migration: &mut Migration, originals: &BTreeMap<String, Evaluation>, old: &Evaluator) {
        let [sandbox, other] = [(); 2].map(|()| Arc::new(Sandbox::new(self.world.clone(), &migration.changes)));
        let (new, still_old) = (Evaluator::new(sandbox.clone(), self.new_rules), Evaluator::new(other, self.old_rules));
        let mut options = self.options.clone();
        options.file.text.clone_from(&migration.top_file);

        for (name, original) in originals {
            let compare = |evaluator, sides| {
                let migrated = Evaluation::of(evaluator, &options, name);
                if let Some(error) = migrated.error_beyond(original) {
                    return Err(error.context(format_args!("environment `{name}`")));
                }

                let mut differences = original.differences(&migrated, sides);
                if !differences.is_empty() {
                    // What differs between two runs of the original comes from a command, and is no fault of the migration.
                    let again = original.differences(&Evaluation::of(old, &self.options, name), sides);
                    let random: BTreeSet<String> = again.into_iter().map(|one| one.place).collect();
                    differences.retain(|one| !random.contains(&one.place));
                }
                Ok(Vec::from_iter(differences.iter().map(|one| format!("{name}: {}: {}", one.place, one.how))))
            };

            match compare(&new, ["0.x", "1.x"]) {
                Ok(differences) => migration.differences.extend(differences),
                Err(error) => migration.failures.push(error),
            }
            if !migration.changes.is_empty() {
                let effects = compare(&still_old, ["0.x", "0.x with the edits"]);
                migration.side_effects.extend(effects.unwrap_or_else(|error| vec![error.message().to_owned()]));
            }
        }

        for (place, key) in sandbox.sightings().overriding_keys {
            let effect = "It deploys the same, but `helmfile write-values` refuses the file";
            migration.remarks.push(format!("{place}: `{key}` is set twice. {effect}"));
        }
    }
}
