//! `orch version`

use std::env::consts::{ARCH, OS};

use clap::{Args, ValueEnum};

use crate::cli::{Invocation, Status};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Args)]
pub struct Version {
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "pretty")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Pretty,
    Short,
    Json,
    Yaml,
}

impl Version {
    pub fn run(self, invocation: &Invocation) -> Status {
        invocation.console.result(
            &invocation.about_all(),
            &match self.output {
                Format::Pretty => format!("orch {VERSION} ({OS}/{ARCH})\n"),
                Format::Short => format!("v{VERSION}\n"),
                Format::Json => format!(
                    "{:#}\n",
                    serde_json::json!({"version": format!("v{VERSION}"), "platform": format!("{OS}/{ARCH}")})
                ),
                Format::Yaml => format!("platform: {OS}/{ARCH}\nversion: v{VERSION}\n"),
            },
        );
        Status::Done
    }
}
