//! Every command, and the groups in which the help lists them.

mod apply;
mod build;
mod bump;
mod cache;
mod check;
mod compare;
mod completion;
mod create;
mod deploying;
mod deps;
mod destroy;
mod diff;
mod explain;
mod explain_object;
mod fetch;
mod helm_each;
mod history;
mod images;
mod init;
mod inventory;
mod list;
mod migrate;
mod outdated;
mod parity;
mod print_env;
mod promote;
mod reference;
mod rollback;
mod rollout;
mod schema;
mod show_dag;
mod template;
mod upgrade_check;
mod version;
mod write_values;

use clap::{Args, Subcommand, ValueEnum};

use super::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::schedule::Mode;

#[derive(Subcommand)]
pub enum Command {
    /// Show the changes, repairs and blockers that `apply` would meet, and write nothing
    #[command(after_help = diff::EXAMPLES)]
    Diff(diff::Diff),
    /// Upgrade the releases that have changed, and repair what is stuck
    #[command(after_help = apply::EXAMPLES)]
    Apply(apply::Apply),
    /// Upgrade every release, changed or not
    #[command(alias = "charts")]
    Sync(apply::Sync),
    /// Apply the environments of orch.yaml, wave by wave
    #[command(after_help = rollout::EXAMPLES)]
    Rollout(rollout::Rollout),
    /// Undo the newest run, or take one release to a revision
    #[command(after_help = rollback::EXAMPLES)]
    Rollback(rollback::Rollback),
    /// Uninstall the releases, those that are needed last
    #[command(alias = "delete")]
    Destroy(destroy::Destroy),
    /// Show helm's status of each release
    Status(helm_each::ReleaseStatus),
    /// Run each chart's tests on the cluster
    Test(helm_each::Test),
    /// List the releases
    List(list::List),
    /// Show what runs where, what is missing, and what is no longer named
    #[command(after_help = inventory::EXAMPLES)]
    Inventory(inventory::Inventory),
    /// Show the stored revisions, by the run that made them
    #[command(after_help = history::EXAMPLES)]
    History(history::History),
    /// Show what would break under another version of Kubernetes
    #[command(after_help = upgrade_check::EXAMPLES)]
    UpgradeCheck(upgrade_check::UpgradeCheck),
    /// Evaluate and render every environment, and list all errors and warnings, with no cluster or secrets
    #[command(after_help = check::EXAMPLES)]
    Check(check::Check),
    /// Render the manifests, with no cluster
    #[command(after_help = template::EXAMPLES)]
    Template(template::Template),
    /// Show which file and line set each value of a release, and what it overrode
    #[command(after_help = explain::EXAMPLES)]
    Explain(explain::Explain),
    /// Show the releases, versions and values that differ between two environments
    #[command(after_help = compare::EXAMPLES)]
    Compare(compare::Compare),
    /// List the container images that the releases name, and check that they exist
    #[command(after_help = images::EXAMPLES)]
    Images(images::Images),
    /// Write each release's merged values files to one file
    WriteValues(write_values::WriteValues),
    /// Print each state file as it is evaluated
    Build(build::Build),
    /// Print the state values of each state file
    PrintEnv(print_env::PrintEnv),
    /// Show the order that `needs` gives, as a table or a diagram
    ShowDag(show_dag::ShowDag),
    /// Run `helm lint` on each chart, with the release's values
    Lint(helm_each::Lint),
    /// Run each release's `unitTests` with the helm-unittest plugin
    Unittest(helm_each::Unittest),
    /// Compare releases and values with the installed helmfile, and renders with helm, with no cluster
    Parity(parity::Parity),
    /// Update the lock file, and the dependencies of local charts
    Deps(deps::Deps),
    /// Show the releases whose chart has a newer version
    #[command(after_help = outdated::EXAMPLES)]
    Outdated(outdated::Outdated),
    /// Edit the line that sets a release's chart version, and show what the new chart changes
    #[command(after_help = bump::EXAMPLES)]
    Bump(bump::Bump),
    /// Copy chart versions, and the values that are named, from one environment to another
    #[command(after_help = promote::EXAMPLES)]
    Promote(promote::Promote),
    /// Add the repositories to Helm's own list
    Repos(deps::Repos),
    /// Download the charts to a folder
    Fetch(fetch::Fetch),
    /// Show or clear the cache of charts and remote files
    #[command(subcommand)]
    Cache(cache::Cache),
    /// Check that the programs which this project needs are installed
    Init(init::Init),
    /// Start a new project
    Create(create::Create),
    /// Show or make the edits that a project for helmfile 0.x needs for helmfile 1
    #[command(after_help = migrate::EXAMPLES)]
    Migrate(migrate::Migrate),
    /// Print JSON Schemas for editors
    Schema(schema::Schema),
    /// Print a completion script for a shell
    Completion(completion::Completion),
    /// Print the version
    Version(version::Version),
    /// Print the command reference as Markdown, or write man pages
    #[command(hide = true)]
    Reference(reference::Reference),
    /// Not supported: orch calls no language model
    #[command(hide = true)]
    Doctor {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

/// Each heading, and the command that begins its group.
const GROUPS: [(&str, &str); 4] = [("Deploy", "diff"), ("Inspect", "list"), ("Charts", "deps"), ("Set up", "init")];

impl Command {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        match self {
            Self::Diff(command) => command.run(invocation).await,
            Self::Apply(command) => command.run(invocation).await,
            Self::Sync(command) => command.run(invocation, Mode::Sync, None).await,
            Self::Rollout(command) => command.run(invocation).await,
            Self::Rollback(command) => command.run(invocation).await,
            Self::Inventory(command) => command.run(invocation).await,
            Self::History(command) => command.run(invocation).await,
            Self::UpgradeCheck(command) => command.run(invocation).await,
            Self::Destroy(command) => command.run(invocation).await,
            Self::Status(command) => command.run(invocation).await,
            Self::Test(command) => command.run(invocation).await,
            Self::List(command) => command.run(invocation).await,
            Self::Check(command) => command.run(invocation).await,
            Self::Template(command) => command.run(invocation).await,
            Self::Explain(command) => command.run(invocation).await,
            Self::Compare(command) => command.run(invocation).await,
            Self::WriteValues(command) => command.run(invocation).await,
            Self::Build(command) => command.run(invocation).await,
            Self::PrintEnv(command) => command.run(invocation).await,
            Self::ShowDag(command) => command.run(invocation).await,
            Self::Lint(command) => command.run(invocation).await,
            Self::Unittest(command) => command.run(invocation).await,
            Self::Parity(command) => command.run(invocation).await,
            Self::Deps(command) => command.run(invocation).await,
            Self::Outdated(command) => command.run(invocation).await,
            Self::Bump(command) => command.run(invocation).await,
            Self::Promote(command) => command.run(invocation).await,
            Self::Images(command) => command.run(invocation).await,
            Self::Repos(command) => command.run(invocation).await,
            Self::Fetch(command) => command.run(invocation).await,
            Self::Cache(command) => command.run(invocation),
            Self::Init(command) => command.run(invocation).await,
            Self::Create(command) => command.run(invocation),
            Self::Migrate(command) => command.run(invocation).await,
            Self::Schema(command) => Ok(command.run(invocation)),
            Self::Completion(command) => Ok(command.run(invocation)),
            Self::Version(command) => Ok(command.run(invocation)),
            Self::Reference(command) => command.run(invocation),
            Self::Doctor { .. } => Err(super::refused::doctor()),
        }
    }
}

/// clap lists all commands under one heading, so the list is laid out here.
pub fn with_grouped_help(command: clap::Command) -> clap::Command {
    let (heading, name) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut list = String::new();
    for one in command.get_subcommands().filter(|one| !one.is_hide_set()) {
        if let Some((title, _)) = GROUPS.iter().find(|(_, first)| *first == one.get_name()) {
            list += &format!("\n{heading}{title}:{heading:#}\n");
        }
        list += &format!("  {name}{:13}{name:#}  {}\n", one.get_name(), one.get_about().unwrap_or_default());
    }
    let usual = "`orch help COMMAND` shows its flags, and those that all commands take.";
    command.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{usual}{{after-help}}"))
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

/// For a command that only looks.
#[derive(Args)]
struct OutputFlags {
    /// How to print the result
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

impl OutputFlags {
    fn print(&self, invocation: &Invocation, json: &impl serde::Serialize, table: &str) {
        match self.output {
            Format::Table => invocation.console.result(&invocation.about_all(), table),
            Format::Json => invocation.console.json(&invocation.about_all(), serde_json::json!(json)),
        }
    }
}

/// For one that may find something.
#[derive(Args)]
struct FindingFlags {
    #[command(flatten)]
    output: OutputFlags,
    /// Exit 2 if there are findings
    #[arg(long)]
    detailed_exitcode: bool,
}

impl FindingFlags {
    fn print(&self, invocation: &Invocation, json: &impl serde::Serialize, table: &str, findings: usize) -> Status {
        self.output.print(invocation, json, table);
        if self.detailed_exitcode && findings > 0 { Status::Changes } else { Status::Done }
    }
}

/// Shows what could not be read, which fails a command that has shown the rest.
fn status_after(invocation: &Invocation, errors: &[Diagnostic], status: Status) -> Status {
    errors.iter().for_each(|error| invocation.console.error(&invocation.about_all(), error));
    if errors.is_empty() { status } else { Status::Failed }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Running")]
struct Concurrency {
    /// Releases to work on at once, counting those that wait; 1 gives helmfile's exact order [default: 128 as memory allows, or 64 for commands that deploy nothing]
    #[arg(long = "concurrency", value_name = "N", default_value_t = 0, hide_default_value = true)]
    limit: usize,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Running")]
struct HelmFlags {
    #[command(flatten)]
    concurrency: Concurrency,
    /// More arguments for helm
    #[arg(long, allow_hyphen_values = true, default_value = "", hide_default_value = true)]
    args: String,
}

impl From<HelmFlags> for crate::project::flags::Flags {
    fn from(flags: HelmFlags) -> Self {
        Self { concurrency: flags.concurrency.limit, helm_args: flags.args, ..Self::default() }
    }
}
