//! The state values of one environment, in their three layers.

use super::rules::Rules;
use crate::template::Data;
use crate::value::merge::{Rule, merge};
use crate::value::{Kind, Value};

pub const DEFAULT_ENVIRONMENT: &str = "default";
/// A name that no file declares. Asked for it, each file tells which environments it has.
pub const NO_ENVIRONMENT: &str = "orch-lists-environments";

#[derive(Clone, Debug, PartialEq)]
pub struct Environment {
    pub name: String,
    pub kube_context: String,
    /// From the top-level `values`.
    pub defaults: Value,
    /// From the environment, `--state-values-file` and a parent's `helmfiles` entry.
    pub values: Value,
    /// From `--state-values-set` and `--state-values-set-string`.
    pub flags: Value,
    /// How one layer goes over another.
    pub(super) rule: Rule,
}

impl Environment {
    pub fn empty(name: &str, rules: Rules) -> Self {
        let (defaults, values, flags) = (Value::empty_map(), Value::empty_map(), Value::empty_map());
        Self { name: name.to_owned(), kube_context: String::new(), defaults, values, flags, rule: rules.values_rule() }
    }

    /// What templates see as `.Values`.
    pub fn merged(&self) -> Value {
        merge(&merge(&self.defaults, &self.values, self.rule), &self.flags, Rule::ByIndex)
    }

    /// What the next part of a state file starts from: overrides go on top again each time.
    pub(super) fn overridden(&self, overrides: &Self) -> Self {
        Self {
            defaults: as_copied_through_yaml(&self.defaults),
            values: merge(&as_copied_through_yaml(&self.values), &overrides.values, self.rule),
            flags: merge(&self.flags, &overrides.flags, Rule::ByIndex),
            ..self.clone()
        }
    }

    /// `.Environment` in release templates, values files and hooks.
    pub fn data(&self) -> Data {
        self.data_with(&self.values)
    }

    /// The context of a state file or an environment values file.
    pub(super) fn template_data(&self, namespace: &str, values: &Value) -> Data {
        let values = Data::from_value(values);
        let fields = vec![
            ("Environment", self.data_with(&merge(&self.values, &self.flags, Rule::ByIndex))),
            ("Namespace", Data::string(namespace)),
            ("Values", values.clone()),
            ("StateValues", values.pointer()),
        ];
        Data::object("*state.EnvironmentTemplateData", fields)
    }

    fn data_with(&self, values: &Value) -> Data {
        let fields = vec![
            ("Name", Data::string(&self.name)),
            ("KubeContext", Data::string(&self.kube_context)),
            ("Values", Data::from_value(values)),
            ("Defaults", Data::from_value(&self.defaults)),
            ("CLIOverrides", Data::from_value(&self.flags)),
        ];
        Data::object("environment.Environment", fields)
    }
}

/// helmfile copies values by writing and reading YAML, which turns `1.0` into the integer 1.
pub(super) fn as_copied_through_yaml(values: &Value) -> Value {
    let whole = |scalar: &Value| match scalar.kind {
        Kind::Float(number) if number.fract() == 0.0 && number.abs() < 1e6 => {
            Some(Value::from(number as i64).at(&scalar.origin))
        }
        _ => None,
    };
    values.replace_scalars(&whole).unwrap_or_else(|| values.clone())
}
