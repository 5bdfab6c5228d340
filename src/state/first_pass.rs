//! helmfile 0.x renders each part twice, so that the second time it sees the values that it declares itself.

use std::sync::{Arc, LazyLock};

use serde_json::Value as Json;

use super::environment::Environment;
use super::field::{Field, read};
use super::layers::Layers;
use super::place::MissingFile;
use super::schema::StateSpec;
use super::state_values::ValuesList;
use crate::diagnostic::{Result, Text};
use crate::template::Syntax;
use crate::value::{Kind, Value};
use crate::yaml::{self, Dialect};

/// What a lenient render of a part tells.
pub(super) struct FirstPass {
    /// The earlier values, beneath those that the part seems to declare.
    pub environment: Environment,
    pub environment_names: Vec<String>,
}

impl Layers<'_> {
    /// Any error only means that the pass tells less. The second pass reports what is really wrong.
    pub(super) fn first_pass(&self, part: &Text, earlier: &Environment, overrides: &Environment) -> FirstPass {
        let spec = self.read_leniently(part, &earlier.overridden(overrides)).unwrap_or_default();
        let loaded = ValuesList::new(self.evaluator, self.place, earlier).environment_after(&spec);
        FirstPass {
            environment: loaded.unwrap_or_else(|_| earlier.clone()),
            environment_names: spec.environments.into_keys().collect(),
        }
    }

    fn read_leniently(&self, part: &Text, context: &Environment) -> Result<StateSpec> {
        static SCHEMA: LazyLock<Json> = LazyLock::new(StateSpec::schema);

        let data = context.template_data(self.namespace, &Value::empty_map());
        let rendered = self.render(Syntax::FirstPass, part, &data)?;
        let text = Text::generated(rendered.as_str().replace("<no value>", ""), &part.origin_at(0));

        let mut spec = StateSpec::default();
        for mut document in yaml::parse_all(&text, Dialect::V2)? {
            // A type error anywhere ends the pass. Not so in `helmfiles`, where helmfile takes an empty path.
            if let Some(top) = document.as_map_mut() {
                top.shift_remove("helmfiles");
            }
            drop_unknown_keys(&mut document, &SCHEMA);
            spec.overlay(read(&document)?, &mut self.evaluator.rules.base_layering());
        }
        if !spec.bases.is_empty() {
            return Ok(StateSpec::default());
        }

        // A name that is only half rendered is no file that the user misses.
        for environment in spec.environments.values_mut() {
            if matches!(environment.missing_file_handler, Some(MissingFile::Warn | MissingFile::Info)) {
                environment.missing_file_handler = Some(MissingFile::Debug);
            }
        }
        Ok(spec)
    }
}

fn drop_unknown_keys(value: &mut Value, schema: &Json) {
    match &mut value.kind {
        Kind::List(items) if schema["items"].get("type").is_some() => {
            for item in Arc::make_mut(items) {
                drop_unknown_keys(item, &schema["items"]);
            }
        }
        Kind::Map(map) => {
            let Some(others) = schema.get("additionalProperties") else { return };
            Arc::make_mut(map).retain(|key, item| {
                let own = schema["properties"].get(key.as_str()).unwrap_or(others);
                drop_unknown_keys(item, own);
                *own != Json::Bool(false)
            });
        }
        _ => {}
    }
}
