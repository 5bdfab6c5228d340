//! `orch schema`

use clap::{Args, ValueEnum};
use serde_json::Value as Json;

use crate::cli::{Invocation, Status};
use crate::project::config::ConfigFile;
use crate::report::{deployed, edits, findings, images};
use crate::state::StateSpec;
use crate::state::field::Field;

#[derive(Args)]
pub struct Schema {
    /// Which one [default: all, in one object]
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
    /// The JSON output of `check`
    Check,
    /// The JSON output of `outdated`
    Outdated,
    /// The JSON output of `compare`
    Compare,
    /// The JSON output of `bump`
    Bump,
    /// The JSON output of `promote`
    Promote,
    /// The JSON output of `images`
    Images,
    /// The JSON output of `inventory`
    Inventory,
    /// The JSON output of `history`
    History,
    /// The JSON output of `upgrade-check`
    UpgradeCheck,
}

impl Kind {
    fn schema(self) -> Json {
        let (title, mut schema) = match self {
            Self::State => ("orch state file", StateSpec::schema()),
            Self::Config => ("orch.yaml", ConfigFile::schema()),
            Self::Report => ("orch report", crate::report::json_schema()),
            Self::Check => ("orch check", schemars::schema_for!(crate::report::check::Check).to_value()),
            Self::Outdated => ("orch outdated", schemars::schema_for!(findings::Outdated).to_value()),
            Self::Bump => ("orch bump", schemars::schema_for!(edits::Edits).to_value()),
            Self::Promote => ("orch promote", schemars::schema_for!(edits::Edits).to_value()),
            Self::Images => ("orch images", schemars::schema_for!(images::Images).to_value()),
            Self::Inventory => ("orch inventory", schemars::schema_for!(deployed::Inventory).to_value()),
            Self::History => ("orch history", schemars::schema_for!(deployed::Runs).to_value()),
            Self::UpgradeCheck => ("orch upgrade-check", schemars::schema_for!(deployed::UpgradeCheck).to_value()),
            Self::Compare => ("orch compare", schemars::schema_for!(findings::Comparison).to_value()),
        };
        (schema["$schema"], schema["title"]) = ("https://json-schema.org/draft/2020-12/schema".into(), title.into());
        schema
    }
}

impl Schema {
    pub fn run(self, invocation: &Invocation) -> Status {
        let named = |kind: &Kind| Some((kind.to_possible_value()?.get_name().to_owned(), kind.schema()));
        let all = || Kind::value_variants().iter().filter_map(named).collect();
        invocation.console.data(&invocation.about_all(), &format!("{:#}\n", self.kind.map_or_else(all, Kind::schema)));
        Status::Done
    }
}
