//! `orch promote`

use clap::Args;

use super::bump::EditFlags;
use crate::cli::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result};
use crate::project::Services;
use crate::project::flags::Flags;
use crate::promotion;
use crate::report::edits::Edits;

pub const EXAMPLES: &str = "\
Examples:
  orch promote staging prod                                        Show the edits that give prod the charts of staging
  orch -l name=api promote staging prod --key image.tag --write    Also copy a value, for one release";

#[derive(Args)]
pub struct Promote {
    /// The environment to copy from
    #[arg(value_name = "FROM")]
    from: String,
    /// The environment to edit
    #[arg(value_name = "TO")]
    to: String,
    /// Also copy this value of the releases, or all values within it
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    #[command(flatten)]
    flags: EditFlags,
}

impl Promote {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let Self { from, to, keys, flags } = self;
        let services = invocation.start(Flags { offline: true, ..Flags::default() })?;
        let none = Diagnostic::new(format!("`{from}` and `{to}` have no selected release in common"));
        match services.compute(move |services: &Services| promotion::promote(services, &[from, to], &keys)).await? {
            Some(proposal) => flags.conclude(invocation, &proposal, Edits::new(&proposal, &*services.world)),
            None => Ok(invocation.no_match(&none.hint("`orch compare` shows how they differ"))),
        }
    }
}
