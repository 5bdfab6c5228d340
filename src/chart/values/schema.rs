//! `values.schema.json`.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value as Json;

use super::Instance;
use crate::diagnostic::{Diagnostic, Result};
use crate::template::go::{Data, Dict, json};

const ADDRESS: &str = "file:///values.schema.json";

pub struct Schema {
    label: String,
    content: Arc<[u8]>,
    compiled: OnceLock<Option<(Schemas, SchemaIndex)>>,
    parsed: OnceLock<Json>,
}

impl Schema {
    pub fn new(label: String, content: Arc<[u8]>) -> Self {
        Self { label, content, compiled: OnceLock::new(), parsed: OnceLock::new() }
    }

    /// Null if it is no JSON.
    pub fn json(&self) -> &Json {
        self.parsed.get_or_init(|| serde_json::from_slice(&self.content).unwrap_or_default())
    }

    fn compile(&self) -> Option<(Schemas, SchemaIndex)> {
        let mut compiler = Compiler::new();
        // The usual loader would read any file that a `$ref` names.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.add_resource(ADDRESS, serde_json::from_slice(&self.content).ok()?).ok()?;
        let mut schemas = Schemas::new();
        let index = compiler.compile(ADDRESS, &mut schemas).ok()?;
        Some((schemas, index))
    }

    /// Helm says what is wrong, in the words that the chart's authors know.
    fn validate(&self, values: &Rc<Dict>) -> Result<()> {
        let Some((schemas, index)) = self.compiled.get_or_init(|| self.compile()) else {
            return Err(Diagnostic::unsupported(format!("{} refers to another file, or is invalid", self.label)));
        };
        let values = Json::from(&json::to_value(&Data::Map(values.clone()))?);
        let outcome = schemas.validate(&values, *index);
        outcome.map_err(|_| Diagnostic::unsupported(format!("the values do not meet {}", self.label)))
    }
}

impl Instance<'_> {
    pub fn validate(&self, values: &Rc<Dict>) -> Result<()> {
        if let Some(schema) = &self.chart.schema {
            schema.validate(values)?;
        }
        for subchart in &self.subcharts {
            if let Some(Data::Map(own)) = values.get(subchart.name.as_bytes()) {
                subchart.validate(&own)?;
            }
        }
        Ok(())
    }
}
