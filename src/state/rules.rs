//! Which helmfile a project was written for, and all that follows from that.

use std::path::Path;

use super::field::{Field, Layering};
use super::place::MissingFile;
use super::section::choice;
use super::world::syntax_of;
use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::template::{self, InsecureFunctions, Syntax};
use crate::value::Value;
use crate::value::merge::Rule;
use crate::yaml::Dialect;

pub const VERSION_VARIABLE: &str = "ORCH_HELMFILE_VERSION";

/// For an error that a project for helmfile 0.x would meet. Such a project is never guessed at, since some load
/// under both versions with different meanings.
pub(super) const OLD_PROJECT: &str = "if this project is for helmfile 0.x, write `helmfile: 0` in orch.yaml to run it \
                                      as it is, or run `orch migrate`";

choice! {
    /// The major version of helmfile.
    Version { "1" One, "0" Zero, }
}

/// How the state files of one run are read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rules {
    pub version: Version,
    pub yaml: Dialect,
    /// Every state file is a Go template, whatever its name.
    renders_yaml: bool,
    insecure_functions: InsecureFunctions,
}

impl Rules {
    /// The version that the variable asks for, or else orch.yaml.
    pub fn version(configured: Option<Version>, variable: Option<&str>) -> Result<Version> {
        match variable {
            None => Ok(configured.unwrap_or_default()),
            Some(text) => Version::decode(&Value::from(text).at(&Origin::named(VERSION_VARIABLE))),
        }
    }

    /// The rules of a version, under the variables that this version of helmfile reads.
    pub fn new<'a>(version: Version, variable: impl Fn(&str) -> Option<&'a str>) -> Self {
        let is_set = |name: &str| variable(name).is_some_and(is_true);
        let is_old = version == Version::Zero;

        let has_old_yaml = match version {
            Version::Zero => variable("HELMFILE_GOCCY_GOYAML") != Some("true"),
            Version::One => variable("HELMFILE_GO_YAML_V3") == Some("false"),
        };
        let is_restricted = is_set("HELMFILE_DISABLE_INSECURE_FEATURES");
        let insecure_functions = if is_restricted || is_set("HELMFILE_DISABLE_INSECURE_TEMPLATE_FUNCTIONS") {
            InsecureFunctions::Fail
        } else if is_old && is_set("HELMFILE_SKIP_INSECURE_TEMPLATE_FUNCTIONS") {
            InsecureFunctions::GiveNothing
        } else {
            InsecureFunctions::Run
        };

        Self {
            version,
            yaml: if has_old_yaml { Dialect::V2 } else { Dialect::V3 },
            renders_yaml: is_old || is_set("HELMFILE_RENDER_YAML"),
            insecure_functions,
        }
    }

    pub(super) fn is_old(self) -> bool {
        self.version == Version::Zero
    }

    pub(super) fn template_options(self) -> template::Options {
        template::Options {
            insecure_functions: self.insecure_functions,
            yaml: self.yaml,
            empty_yaml_is_map: self.is_old(),
        }
    }

    pub(super) fn state_syntax(self, path: &Path) -> Option<Syntax> {
        syntax_of(path).or(self.renders_yaml.then_some(Syntax::Go))
    }

    /// How one layer of state values goes over another.
    pub(super) fn values_rule(self) -> Rule {
        if self.is_old() { Rule::Replace } else { Rule::Sparse }
    }

    /// How a part goes over its bases, and a document over the one before it.
    pub(super) fn base_layering(self) -> Layering {
        Layering { first_wins: self.is_old(), ..Layering::appending() }
    }

    /// What becomes of an entry of `helmfiles` that names no file, unless the state file says.
    pub(super) fn missing_child(self) -> MissingFile {
        if self.is_old() { MissingFile::Warn } else { MissingFile::Error }
    }

    /// Whether the files of a folder run one after another, each with its own folder as the working folder.
    pub(super) fn enters_each_file(self) -> bool {
        self.is_old()
    }

    /// Adds the way to the old rules to an error that smells of them.
    pub(super) fn suspect_old_project(self, error: Diagnostic) -> Diagnostic {
        if self.is_old() { error } else { error.note(OLD_PROJECT) }
    }
}

/// As Go reads a boolean.
pub fn is_true(text: &str) -> bool {
    matches!(text, "1" | "t" | "T" | "true" | "TRUE" | "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_wins_over_the_file_and_must_name_a_version() {
        assert_eq!(Rules::version(None, None), Ok(Version::One));
        assert_eq!(Rules::version(Some(Version::Zero), None), Ok(Version::Zero));
        assert_eq!(Rules::version(Some(Version::Zero), Some("1")), Ok(Version::One));
        let message = Rules::version(None, Some("0.171")).unwrap_err().to_string();
        assert!(message.starts_with("ORCH_HELMFILE_VERSION: expected one of 1, 0"), "{message}");
    }

    #[test]
    fn each_version_has_its_own_switch_for_yaml() {
        for (version, name, value, want) in [
            (Version::One, "HELMFILE_GO_YAML_V3", "false", Dialect::V2),
            (Version::One, "HELMFILE_GO_YAML_V3", "0", Dialect::V3),
            (Version::One, "HELMFILE_GOCCY_GOYAML", "false", Dialect::V3),
            (Version::Zero, "HELMFILE_GO_YAML_V3", "true", Dialect::V2),
            (Version::Zero, "HELMFILE_GOCCY_GOYAML", "true", Dialect::V3),
        ] {
            let rules = Rules::new(version, |asked| (asked == name).then_some(value));
            assert_eq!(rules.yaml, want, "{version:?} {name}={value}");
        }
    }
}
