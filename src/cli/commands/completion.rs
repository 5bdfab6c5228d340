//! `orch completion`

use clap::Args;
use clap_complete::Shell;

use crate::cli::{Invocation, Status, definition};

#[derive(Args)]
pub struct Completion {
    /// The shell that will read the script
    shell: Shell,
}

impl Completion {
    pub fn run(self, invocation: &Invocation) -> Status {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition(), "orch", &mut script);
        invocation.console.data(&invocation.about_all(), &String::from_utf8_lossy(&script));
        Status::Done
    }
}
