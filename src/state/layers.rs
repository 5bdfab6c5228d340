//! Evaluates one state file: its parts in turn, each over its bases.

use std::path::Path;

use super::environment::{DEFAULT_ENVIRONMENT, Environment, NO_ENVIRONMENT};
use super::field::{Field, Layering, Spanned, read};
use super::place::{IfMissing, Place};
use super::schema::{MergeStrategy, StateSpec};
use super::state_values::ValuesList;
use super::world::{Evaluator, Sighting};
use super::{old_keys, parts};
use crate::diagnostic::{Diagnostic, Kind, Origin, Result, Text};
use crate::template::{Data, Syntax};
use crate::yaml;

pub(super) struct Layers<'a> {
    pub evaluator: &'a Evaluator,
    pub place: &'a Place,
    /// The `--namespace` flag.
    pub namespace: &'a str,
}

pub(super) enum Evaluated {
    State(Box<(StateSpec, Environment)>),
    /// The file lacks the chosen environment. It has these.
    OtherEnvironments(Vec<String>),
}

impl Layers<'_> {
    /// `start` is the environment before the first part, and `overrides` go on top before each.
    pub fn evaluate(
        &self,
        path: &Path,
        name: &Spanned,
        start: Environment,
        overrides: &Environment,
    ) -> Result<Evaluated> {
        let mut spec = StateSpec::default();
        let mut environment = start;
        for part in self.parts(path, name)? {
            let context = environment.overridden(overrides);
            let first_pass =
                self.needs_first_pass(path, &part).then(|| self.first_pass(&part, &environment, overrides));
            let seen = first_pass.as_ref().map(|pass| pass.environment.overridden(overrides));

            let own = match self.parse(path, &part, seen.as_ref().unwrap_or(&context)) {
                Ok(own) => own,
                Err(error) => {
                    let foreseen = first_pass.into_iter().flat_map(|pass| pass.environment_names);
                    return lacking_environment(
                        error,
                        spec.environments.into_keys().chain(foreseen).collect(),
                        &context,
                    );
                }
            };
            let current = self.over_bases(own, &context)?;
            environment = ValuesList::new(self.evaluator, self.place, &context).environment_after(&current)?;
            self.add_part(&mut spec, current, &part.origin_at(0));

            let defined = environment.name == DEFAULT_ENVIRONMENT || spec.environments.contains_key(&environment.name);
            if !spec.environments.is_empty() && !defined {
                return Ok(Evaluated::OtherEnvironments(spec.environments.into_keys().collect()));
            }
        }
        Ok(Evaluated::State(Box::new((spec, environment))))
    }

    fn parts(&self, path: &Path, name: &Spanned) -> Result<Vec<Text>> {
        let source = self.evaluator.world.text(path).map_err(|error| error.at(&name.origin))?;
        self.evaluator.world.sight(Sighting::StateFile { path, named_by: name });
        parts::split(self.evaluator, &source, self.evaluator.rules.state_syntax(path).is_some())
    }

    /// A part without an action reads no values.
    fn needs_first_pass(&self, path: &Path, part: &Text) -> bool {
        let rules = self.evaluator.rules;
        rules.is_old() && rules.state_syntax(path) == Some(Syntax::Go) && part.as_str().contains("{{")
    }

    pub fn render(&self, syntax: Syntax, part: &Text, data: &Data) -> Result<Text> {
        self.evaluator.render(syntax, part, data, &self.place.folder, &self.place.working_folder)
    }

    fn parse(&self, path: &Path, part: &Text, context: &Environment) -> Result<StateSpec> {
        let rules = self.evaluator.rules;
        let syntax = rules.state_syntax(path);
        let documents = match syntax {
            None => yaml::parse_strictly(part, rules.yaml),
            Some(syntax) => {
                let data = context.template_data(self.namespace, &context.merged());
                self.render(syntax, part, &data).and_then(|text| yaml::parse_strictly(&text, rules.yaml))
            }
        };

        let mut spec = StateSpec::default();
        let explain = |error| parts::explain(error, part, syntax.is_some(), rules);
        for mut document in documents.map_err(explain)? {
            if rules.is_old() {
                document = old_keys::modernised(self.evaluator, document)?;
            }
            let top = read(&document).map_err(|error| match error {
                _ if old_keys::is_cause_of(&error) => rules.suspect_old_project(error),
                _ if syntax.is_none() => explain(error),
                _ => error,
            })?;
            self.overlay(&mut spec, top, rules.base_layering(), &document.origin);
        }
        Ok(spec)
    }

    fn over_bases(&self, own: StateSpec, context: &Environment) -> Result<StateSpec> {
        let Some(first) = own.bases.first().cloned() else { return Ok(own) };
        let mut merged = StateSpec::default();
        for name in &own.bases {
            for file in self.place.find(&*self.evaluator.world, name, "base", IfMissing::default())? {
                self.add_layer(&mut merged, self.base(&file.path, name, context)?, &name.origin);
            }
        }
        self.add_layer(&mut merged, own, &first.origin);
        Ok(merged)
    }

    fn base(&self, path: &Path, name: &Spanned, context: &Environment) -> Result<StateSpec> {
        let parts = self.parts(path, name)?;
        let (mut spec, mut context) = (StateSpec::default(), context.clone());
        let nothing = Environment::empty(&context.name, self.evaluator.rules);
        for (index, part) in parts.iter().enumerate() {
            context = context.overridden(&nothing);
            let first_pass = self.needs_first_pass(path, part).then(|| self.first_pass(part, &context, &nothing));
            let seen = first_pass.map(|pass| pass.environment.overridden(&nothing));
            let parsed = self.parse(path, part, seen.as_ref().unwrap_or(&context));
            let current = parsed.map_err(|error| match error.kind() == Kind::MissingKey {
                true => error.note(
                    "a base does not see the values of the bases beside it: list it in a later part, after `---`",
                ),
                false => error,
            })?;
            if let Some(nested) = current.bases.first() {
                return Err(Diagnostic::new("a base cannot have `bases` of its own")
                    .at(&nested.origin)
                    .hint(format!("list `{nested}` before `{name}`, at {}", name.origin)));
            }
            // The including file loads the values anew, so only this base's later parts need them now.
            if index + 1 < parts.len() {
                context = ValuesList::new(self.evaluator, self.place, &context).environment_after(&current)?;
            }
            self.add_part(&mut spec, current, &part.origin_at(0));
        }
        Ok(spec)
    }

    /// Between bases, lists append. Where the last wins, so do those of a shared environment.
    fn add_layer(&self, merged: &mut StateSpec, mut layer: StateSpec, origin: &Origin) {
        let layering = self.evaluator.rules.base_layering();
        if layering.first_wins {
            return self.overlay(merged, layer, layering, origin);
        }
        for (name, environment) in std::mem::take(&mut layer.environments) {
            let (lower, own_values) = (merged.environments.entry(name).or_default(), environment.values.len());
            lower.overlay(environment, &mut Layering::appending());
            if lower.merge_strategy == Some(MergeStrategy::Fallback) {
                lower.values.rotate_right(own_values);
            }
        }
        self.overlay(merged, layer, layering, origin);
    }

    /// Between parts, lists replace.
    fn add_part(&self, spec: &mut StateSpec, part: StateSpec, origin: &Origin) {
        let names = |spec: &StateSpec| -> [(&str, Vec<Spanned>); 4] {
            [
                ("releases", spec.releases.iter().map(|release| release.name.clone()).collect()),
                ("repositories", spec.repositories.iter().map(|repository| repository.name.clone()).collect()),
                ("helmfiles", spec.helmfiles.iter().map(|child| child.0.path.clone()).collect()),
                ("hooks", spec.hooks.iter().map(|hook| hook.command.clone()).collect()),
            ]
        };
        for ((key, earlier), (_, later)) in names(spec).into_iter().zip(names(&part)) {
            let Some(first) = later.first() else { continue };
            let dropped: Vec<&str> = earlier.iter().filter(|name| !later.contains(name)).map(|name| &**name).collect();
            if !dropped.is_empty() {
                let message = format!("this `{key}` list replaces an earlier one, which drops {}", dropped.join(", "));
                let hint = "as in helmfile, lists do not append across `---`: join them into one";
                self.evaluator.warn(Diagnostic::new(message).at(&first.origin).hint(hint));
            }
        }
        self.overlay(spec, part, Layering::default(), origin);
    }

    fn overlay(&self, spec: &mut StateSpec, top: StateSpec, mut layering: Layering, origin: &Origin) {
        spec.overlay(top, &mut layering);
        self.evaluator.warn_of_overruled(&layering, origin);
    }
}

impl Evaluator {
    pub(super) fn warn_of_overruled(&self, layering: &Layering, origin: &Origin) {
        for key in &layering.overruled {
            let message =
                format!("`{key}` keeps the value of an earlier layer: as in helmfile, false and 0 never override");
            self.warn(Diagnostic::new(message).at(origin).hint(format!("remove `{key}` from the earlier layer")));
        }
    }
}

/// A value is missing because the file has no such environment, more likely than through a typo.
fn lacking_environment(error: Diagnostic, known: Vec<String>, chosen: &Environment) -> Result<Evaluated> {
    if known.is_empty() || known.contains(&chosen.name) {
        return Err(error);
    }
    if chosen.name == NO_ENVIRONMENT {
        return Ok(Evaluated::OtherEnvironments(known));
    }
    if error.kind() != Kind::MissingKey {
        return Err(error);
    }
    let names = known.join(", ");
    Err(error.hint(format!("this file has no environment `{}`: choose one of {names} with --environment", chosen.name)))
}
