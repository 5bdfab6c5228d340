//! `orch cache`

use std::sync::Arc;

use clap::Subcommand;

use crate::cli::{Invocation, Status};
use crate::diagnostic::Result;
use crate::source::{Options, Sources};

#[derive(Subcommand)]
pub enum Cache {
    /// Show where the cache is, and what it holds
    Info,
    /// Remove all that it holds
    #[command(alias = "clean")]
    Cleanup,
}

impl Cache {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let options = Options {
            retries: None,
            no_cache: false,
            plain_http: false,
            secrets_are_closed: false,
            disable_remote: false,
            helm_arguments: String::new(),
            sync_arguments: String::new(),
            on_event: Arc::new(drop),
        };
        let runtime = tokio::runtime::Handle::current();
        let sources = Sources::new(invocation.surroundings.clone(), runtime, invocation.cancel.clone(), options);
        let (entries, verb) = match self {
            Self::Info => (sources.cache_entries()?, "-"),
            Self::Cleanup => (sources.clear_cache()?, "removed"),
        };
        let lines: String = entries.iter().map(|entry| format!("{verb} {entry}\n")).collect();
        let none = || "none, since HELMFILE_CACHE_HOME, XDG_CACHE_HOME and HOME are not set".to_owned();
        let folder = sources.cache_folder().map_or_else(none, |folder| folder.display().to_string());
        invocation.console.result(&invocation.about_all(), &format!("Cache directory: {folder}\n{lines}"));
        Ok(Status::Done)
    }
}
