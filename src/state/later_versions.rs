//! Warns where helmfile 1.5.2, which orch follows, and later versions would deploy different values.

use std::path::Path;
use std::sync::Arc;

use super::file::{Release, StateFile};
use super::place::Place;
use super::world::{Evaluator, syntax_of};
use crate::diagnostic::{Diagnostic, Origin, Source, Text};
use crate::value::difference::differences;
use crate::value::merge::{Rule, merge};
use crate::value::{Kind, Value};

const MOST_KEYS: usize = 5;

/// A patch template that has been rendered.
pub(super) struct Patch<'a> {
    pub file: &'a StateFile,
    pub release: &'a Release,
    pub path: &'a Path,
    pub source: &'a Arc<Source>,
    /// What it saw as `.Values`.
    pub seen: &'a Value,
    pub release_values: &'a Value,
}

impl Patch<'_> {
    /// From 1.5.4 on, a patch template sees the release's values over the state values.
    pub fn warn(&self, evaluator: &Evaluator) {
        let Some(syntax) = syntax_of(self.path).filter(|_| !evaluator.rules.is_old()) else { return };
        let later = merge(&self.file.values, self.release_values, Rule::Sparse);
        let folder = self.path.parent().unwrap_or(self.path).to_owned();
        let place = Place { folder, ..self.file.place.clone() };
        let render = |values: &Value| {
            let data = self.file.release_context(&self.release.spec, values);
            evaluator.rehearse(syntax, &Text::of(self.source), &data, &place).map(Text::into_string).ok()
        };

        let Some((now, then)) = render(self.seen).zip(render(&later)).filter(|(now, then)| now != then) else { return };
        let keys: Vec<_> = differences(self.seen, &later);
        let is_named = |path: &[String]| path.iter().all(|step| self.source.text.contains(step));
        let mut named: Vec<_> = keys.iter().filter(|one| is_named(&one.path)).collect();
        if named.is_empty() {
            // Then the renders may differ only by chance.
            if render(self.seen) != Some(now) || render(&later) != Some(then) {
                return;
            }
            named = keys.iter().filter(|one| is_named(&one.path[..1])).collect();
        }

        let names: Vec<String> = named.iter().take(MOST_KEYS).map(|one| format!("`{}`", one.key)).collect();
        let what = if names.is_empty() { "values".to_owned() } else { names.join(", ") };
        let message = format!(
            "this patch does not get the {what} of release `{}`, as in helmfile 1.5.2; from 1.5.4 on it would",
            self.release.spec.name
        );
        let hint = "give the state value and the release's value different names";
        evaluator.warn(Diagnostic::new(message).at(&Origin::new(self.source, 0)).hint(hint));
    }
}

/// A reference whose `#/fragment` names a map gives null in 1.5.2. Here orch follows the later versions.
pub(super) fn warn_of_map_fragments(evaluator: &Evaluator, written: &Value, resolved: &Value) {
    match (&written.kind, &resolved.kind) {
        (Kind::Str(reference), Kind::Map(_)) if reference.split_once('#').is_some_and(|(_, key)| key.len() > 1) => {
            let message = "this reference gives a map, as in helmfile 1.7, where 1.5.2 and earlier give null";
            evaluator.warn(Diagnostic::new(message).at(&written.origin).hint("refer to each key of the map instead"));
        }
        (Kind::Map(before), Kind::Map(after)) if !Arc::ptr_eq(before, after) => {
            for (before, after) in before.iter().filter_map(|(key, item)| Some((item, after.get(key)?))) {
                warn_of_map_fragments(evaluator, before, after);
            }
        }
        (Kind::List(before), Kind::List(after)) if !Arc::ptr_eq(before, after) => {
            for (before, after) in before.iter().zip(after.iter()) {
                warn_of_map_fragments(evaluator, before, after);
            }
        }
        _ => {}
    }
}
