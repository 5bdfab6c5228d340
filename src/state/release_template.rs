//! Renders the keys of a release that are templates even in a plain `.yaml` file.

use std::cell::{Cell, OnceCell};

use super::field::{Field, Spanned, read};
use super::file::StateFile;
use super::schema::{ReleaseSpec, SetEntry};
use super::state_values::top_level_map;
use super::world::Evaluator;
use crate::diagnostic::{Diagnostic, Result, Text};
use crate::template::{Data, FieldCase, Syntax};
use crate::value::{Kind, Value};
use crate::yaml;

const MOST_PASSES: usize = 6;
/// The functions that change a map, and the ways to run a template that may call them.
const CHANGING_WORDS: [&str; 10] = [
    "set",
    "unset",
    "setValueAtPath",
    "merge",
    "mustMerge",
    "mergeOverwrite",
    "mustMergeOverwrite",
    "tpl",
    "include",
    "template",
];

/// Renders the original against the previous result, until what templates can see is stable.
/// Also gives the state values, if those templates have changed them.
pub(super) fn render(
    evaluator: &Evaluator,
    file: &StateFile,
    original: &ReleaseSpec,
) -> Result<(ReleaseSpec, Option<Value>)> {
    let mut previous = None;
    for _ in 0..MOST_PASSES {
        let seen = previous.as_ref().unwrap_or(original);
        let renderer = Renderer::new(evaluator, file, seen);
        let rendered = renderer.release(original)?;
        let same_identity = (&rendered.name, &rendered.namespace) == (&seen.name, &seen.namespace);
        if same_identity
            && (&rendered.chart, &rendered.version, &rendered.labels) == (&seen.chart, &seen.version, &seen.labels)
        {
            return Ok((rendered, renderer.changed_values()?));
        }
        previous = Some(rendered);
    }
    Err(Diagnostic::new(format!("the templates of release `{}` never settle", original.name))
        .at(&original.name.origin)
        .hint("its name, namespace, chart, version or a label refers to itself, or is random"))
}

pub(super) struct Renderer<'a> {
    evaluator: &'a Evaluator,
    file: &'a StateFile,
    seen: &'a ReleaseSpec,
    /// Made on first use, since most releases have no template.
    data: OnceCell<Data>,
    /// Finding out whether `.Values` changed is costly, so it is done only after a template that could do so.
    may_have_changed_values: Cell<bool>,
}

impl<'a> Renderer<'a> {
    pub fn new(evaluator: &'a Evaluator, file: &'a StateFile, seen: &'a ReleaseSpec) -> Self {
        Self { evaluator, file, seen, data: OnceCell::new(), may_have_changed_values: Cell::new(false) }
    }

    fn changed_values(&self) -> Result<Option<Value>> {
        let data = self.data.get().filter(|_| self.may_have_changed_values.get());
        let values = data.and_then(|data| data.field("Values")).map(|values| values.to_value(FieldCase::Kept));
        Ok(values.transpose()?.filter(|values| *values != self.file.values))
    }

    fn release(&self, original: &ReleaseSpec) -> Result<ReleaseSpec> {
        let mut release = original.clone();
        for field in [&mut release.name, &mut release.chart, &mut release.namespace, &mut release.version] {
            self.text(field)?;
            field.text = field.trim().to_owned();
        }
        let texts = release.labels.values_mut().chain(&mut release.needs);
        texts.chain(&mut release.settings.post_renderer_args).try_for_each(|text| self.text(text))?;
        for (template, switch) in [
            (release.installed_template.take(), &mut release.installed),
            (release.wait_template.take(), &mut release.settings.wait),
            (release.verify_template.take(), &mut release.settings.verify),
        ] {
            if let Some(template) = template {
                *switch = Some(self.switch(template)?);
            }
        }
        if let Some(mut template) = release.condition_template.take() {
            self.text(&mut template)?;
            release.condition = Spanned::new(template.trim(), &template.origin);
        }
        let mut values = std::mem::take(&mut release.values_template);
        values.iter_mut().try_for_each(|entry| self.map(entry))?;
        release.values.splice(..0, values);
        release.values.iter_mut().chain(&mut release.secrets).try_for_each(|entry| self.string(entry))?;
        let mut sets = std::mem::take(&mut release.set_template);
        sets.iter_mut().try_for_each(|entry| self.set_entry(entry))?;
        release.set.splice(..0, sets);
        Ok(release)
    }

    pub fn text(&self, field: &mut Spanned) -> Result<()> {
        if field.contains("{{") {
            if field.split(|c: char| !c.is_ascii_alphabetic()).any(|word| CHANGING_WORDS.contains(&word)) {
                self.may_have_changed_values.set(true);
            }
            let data = self.data.get_or_init(|| self.file.release_context(self.seen, &self.file.values));
            let (template, place) = (Text::generated(&field.text, &field.origin), &self.file.place);
            let evaluator = self.evaluator.with_secrets(self.file.secrets.clone());
            let rendered = evaluator.render(Syntax::Go, &template, data, &place.folder, &place.working_folder)?;
            field.text = rendered.into_string();
        }
        Ok(())
    }

    fn string(&self, entry: &mut Value) -> Result<()> {
        if entry.as_str().is_some_and(|text| text.contains("{{")) {
            let mut text = Spanned::decode(entry)?;
            self.text(&mut text)?;
            *entry = text.encode();
        }
        Ok(())
    }

    fn switch(&self, mut template: Spanned) -> Result<bool> {
        self.text(&mut template)?;
        read(&yaml::parse(&Text::generated(template.text, &template.origin), self.evaluator.rules.yaml)?)
    }

    /// The map is written as YAML, rendered and read again, so quoting decides the types.
    fn map(&self, entry: &mut Value) -> Result<()> {
        if entry.as_map().is_some() {
            let dialect = self.evaluator.rules.yaml;
            let mut text = Spanned::new(yaml::emit_as(entry, dialect), &entry.origin);
            self.text(&mut text)?;
            let mut rendered = top_level_map(yaml::parse(&Text::generated(text.text, &text.origin), dialect)?)?;
            restore_origins(&mut rendered, entry);
            *entry = rendered;
        }
        Ok(())
    }

    fn set_entry(&self, entry: &mut SetEntry) -> Result<()> {
        [&mut entry.name, &mut entry.value, &mut entry.file].into_iter().try_for_each(|text| self.text(text))?;
        entry.values.iter_mut().try_for_each(|item| self.map(item).and_then(|()| self.string(item)))
    }
}

/// Gives values that went through text the lines of the same keys in the original.
pub(super) fn restore_origins(copy: &mut Value, original: &Value) {
    copy.origin = original.origin.clone();
    if let Kind::Map(map) = &mut copy.kind {
        for (key, item) in std::sync::Arc::make_mut(map) {
            if let Some(source) = original.get(key.as_str()) {
                restore_origins(item, source);
            }
        }
    }
}
