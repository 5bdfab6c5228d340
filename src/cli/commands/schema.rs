//! `orch schema`

use clap::{Args, ValueEnum};
use serde_json::{Value as Json, json};

use crate::cli::{Invocation, Status};
use crate::run::config::ConfigFile;
use crate::state::StateSpec;
use crate::state::field::Field;

#[derive(Args)]
pub struct Schema {
    /// Which one [default: all three, in one object]
    kind: Option<Kind>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// A state file, such as helmfile.yaml
    #[value(alias = "helmfile")]
    State,
    /// orch.yaml
    #[value(alias = "orch")]
    Config,
    /// The JSON report
    Report,
}

impl Kind {
    fn schema(self) -> Json {
        let (title, mut schema) = match self {
            Self::State => ("orch state file", StateSpec::schema()),
            Self::Config => ("orch.yaml", ConfigFile::schema()),
            Self::Report => ("orch report", crate::report::json_schema()),
        };
        (schema["$schema"], schema["title"]) = ("https://json-schema.org/draft/2020-12/schema".into(), title.into());
        schema
    }
}

impl Schema {
    pub fn run(self, invocation: &Invocation) -> Status {
        let all =
            || json!({"state": Kind::State.schema(), "config": Kind::Config.schema(), "report": Kind::Report.schema()});
        invocation.console.data(&format!("{:#}\n", self.kind.map_or_else(all, Kind::schema)));
        Status::Done
    }
}
