//! Merges the templates that a release inherits beneath it.

use indexmap::IndexMap;

use super::field::{Field, Layering, Spanned};
use super::schema::{Inherit, ReleaseSpec, StateSpec};
use super::section::Section;
use super::world::Evaluator;
use crate::diagnostic::{Diagnostic, Result};

/// Far above any real project; templates that each inherit the next twice would otherwise never end.
const MOST_TEMPLATES: usize = 1000;

pub(super) struct Templates<'a> {
    evaluator: &'a Evaluator,
    templates: IndexMap<String, ReleaseSpec>,
    defaults: &'a [Spanned],
    /// Template, key and the release whose own value was written into it.
    overwritten: Vec<(String, &'static str, Spanned)>,
}

impl<'a> Templates<'a> {
    pub fn of(evaluator: &'a Evaluator, state: &'a StateSpec) -> Self {
        Self {
            evaluator,
            templates: state.templates.clone(),
            defaults: &state.default_inherit.0,
            overwritten: Vec::new(),
        }
    }

    /// Call it for the releases of a file in their order.
    pub fn apply(&mut self, release: &ReleaseSpec) -> Result<ReleaseSpec> {
        let mut inherits: Vec<Inherit> = Vec::new();
        for name in self.defaults.iter().map(|name| Spanned::new(name.trim(), &name.origin)) {
            if !name.is_empty() && !release.inherit.0.iter().chain(&inherits).any(|entry| entry.template == name) {
                inherits.push(Inherit { template: name, except: Vec::new() });
            }
        }
        let counts = |entry: &&Inherit| self.defaults.is_empty() || !entry.template.trim().is_empty();
        inherits.extend(release.inherit.0.iter().filter(counts).cloned());
        let (mut used, mut layering) = (Vec::new(), Layering::appending());
        let merged = self.merge(release, &inherits, &mut Vec::new(), &mut used, &mut layering)?;
        self.evaluator.warn_of_overruled(&layering, &release.name.origin);
        self.carry_over(release, &merged, &used);
        Ok(merged)
    }

    fn merge(
        &self,
        own: &ReleaseSpec,
        inherits: &[Inherit],
        path: &mut Vec<String>,
        used: &mut Vec<String>,
        layering: &mut Layering,
    ) -> Result<ReleaseSpec> {
        let mut merged = ReleaseSpec::default();
        for Inherit { template: name, except } in inherits {
            if name.is_empty() {
                if inherits.len() > 1 {
                    let warning =
                        Diagnostic::new("an `inherit` entry without a template cancels the others, as in helmfile");
                    self.evaluator.warn(warning.at(&name.origin).at(&own.name.origin).hint("remove the empty entry"));
                }
                merged = ReleaseSpec::default();
                break;
            }
            let refuse = |message: String| Diagnostic::new(message).at(&name.origin);
            if path.contains(&name.text) {
                let circle = format!("templates inherit in a circle: {} → {name}", path.join(" → "));
                return Err(refuse(circle).hint("remove one of these `inherit` entries"));
            }
            if used.len() + path.len() > MOST_TEMPLATES {
                return Err(refuse(format!("one release inherits more than the limit of {MOST_TEMPLATES} templates")));
            }
            let template = self.templates.get(&name.text).ok_or_else(|| {
                let error = refuse(format!("there is no template `{name}`"));
                error.hint("define it under `templates`").suggest(name, self.templates.keys())
            })?;
            path.push(name.text.clone());
            let mut layer = self.merge(template, &template.inherit.0, path, used, layering)?;
            used.extend(path.pop());
            except.iter().try_for_each(|key| leave_out(&mut layer, key))?;
            merged.overlay(layer, layering);
        }
        merged.overlay(own.clone(), layering);
        merged.inherit.0.clear();
        Ok(merged)
    }

    /// helmfile merges switches and numbers through a pointer into the template, so a release's own
    /// `installed: true` or `timeout` reaches the later releases of that template. Doing otherwise
    /// could uninstall what helmfile keeps.
    fn carry_over(&mut self, own: &ReleaseSpec, merged: &ReleaseSpec, used: &[String]) {
        for (template, key, earlier) in self.overwritten.iter().filter(|(template, ..)| used.contains(template)) {
            if own.encode().get(key).is_none() {
                let message = format!("release `{}` gets the `{key}` of release `{earlier}`, as in helmfile", own.name);
                let hint = format!("overriding `{key}` changes the template `{template}` too: set it on each release");
                self.evaluator.warn(Diagnostic::new(message).at(&own.name.origin).hint(hint));
            }
        }
        let mut done = Vec::new();
        for name in used {
            let Some(template) = self.templates.get_mut(name) else { continue };
            for key in template.write_keys_through(merged, &mut done) {
                self.overwritten.retain(|(template, earlier_key, _)| (template, *earlier_key) != (name, key));
                self.overwritten.push((name.clone(), key, own.name.clone()));
            }
        }
    }
}

fn leave_out(template: &mut ReleaseSpec, key: &Spanned) -> Result<()> {
    const KEYS: [&str; 7] = ["labels", "values", "valuesTemplate", "set", "setTemplate", "setString", "secrets"];
    match &**key {
        "labels" => template.labels.clear(),
        "values" => template.values.clear(),
        "valuesTemplate" => template.values_template.clear(),
        "set" => template.set.clear(),
        "setTemplate" => template.set_template.clear(),
        "setString" => template.set_string.clear(),
        "secrets" => template.secrets.clear(),
        _ => {
            let error = Diagnostic::new(format!("`except` cannot leave out `{key}`")).at(&key.origin);
            return Err(error.hint(format!("it takes {}", KEYS.join(", "))).suggest(key, KEYS));
        }
    }
    Ok(())
}
