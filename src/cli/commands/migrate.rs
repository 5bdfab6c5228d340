//! `orch migrate`

use clap::Args;

use crate::cli::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result};
use crate::migrate::{FileChange, Migration, Request, stale_mentions};
use crate::project::Services;
use crate::project::config::FILE_NAME;
use crate::project::flags::Flags;
use crate::state::{self, Rules, VERSION_VARIABLE, Version};

pub const EXAMPLES: &str = "\
Examples:
  orch migrate                  Show the edits, and what would still differ
  orch migrate --write          Make them
  orch -f helmfile.d migrate    The same for another top file or folder";

const MOST_MENTIONS: usize = 20;

#[derive(Args)]
pub struct Migrate {
    /// Make the edits, if they are proven to change nothing that is deployed
    #[arg(long)]
    write: bool,
    /// Exit 2 if a release or value would differ, or could not be compared
    #[arg(long)]
    detailed_exitcode: bool,
}

impl Migrate {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        if invocation.global.reads_stdin() {
            return Err(Diagnostic::new("`migrate` edits files, so it cannot take stdin").hint("give --file a path"));
        }
        let has_variable = invocation.surroundings.variable(VERSION_VARIABLE) == Some("0");
        invocation.surroundings = invocation.surroundings.clone().with_variable(VERSION_VARIABLE, "0");
        let services = invocation.start(Flags::default())?;
        if !services.options.selectors.is_empty() {
            services.warn(Diagnostic::new("selectors have no effect here, since the edits reach every release"));
        }
        let migration = services.compute(plan).await?;

        let console = &invocation.console;
        for change in &migration.changes {
            console.result(&invocation.about_all(), &change.diff(&*services.world));
        }
        for error in &migration.unchecked {
            console
                .warning(&invocation.about_all(), &error.clone().context("not compared, since it fails under 0.x too"));
        }
        if let Some(failure) = migration.failures.first() {
            let failure = failure.clone().context("nothing is written, since the result would not load");
            return Err(failure.note("the place is in the edited files: fix it in the original, and run this again"));
        }

        warn_of_mentions(&services, &migration);
        let is_set = services.config.helmfile == Some(Version::Zero) && !lifts_setting(&services, &migration);
        let refusal = refusal(&migration, is_set || has_variable).filter(|_| self.write);
        let is_written = self.write && refusal.is_none();
        if is_written {
            FileChange::write_all(&migration.changes)?;
        }
        console.result(&invocation.about_all(), &summary(&migration, is_written));
        refusal.map_or(Ok(()), Err)?;
        if migration.top_file != services.options.file.text && invocation.global.names_a_file() {
            console.result(&invocation.about_all(), &format!("From then on, give --file {}\n", migration.top_file));
        }
        if has_variable && is_exact(&migration) {
            console.result(&invocation.about_all(), &format!("{VERSION_VARIABLE} can then be unset.\n"));
        }
        Ok(if self.detailed_exitcode && !is_exact(&migration) { Status::Changes } else { Status::Done })
    }
}

fn summary(migration: &Migration, is_written: bool) -> String {
    let mut text = String::from(if migration.changes.is_empty() { "" } else { "\n" });
    for (heading, lines) in
        [("What would still differ", &migration.differences), ("To fix by hand", &migration.remarks)]
    {
        if !lines.is_empty() {
            text += &format!("{heading}:\n  {}\n\n", lines.join("\n  "));
        }
    }

    let files = match (migration.changes.len(), is_written) {
        (0, _) => "No file needs a change.".to_owned(),
        (count, true) => format!("Files changed: {count}."),
        (count, false) => format!("Files to change with --write: {count}."),
    };
    let environments = migration.environments.join(", ");
    text + &format!("{files} Environments compared: {environments}. Differences: {}.\n", migration.differences.len())
}

/// Why the edits may change what is deployed, by the rules that hold after them.
fn refusal(migration: &Migration, keeps_old_rules: bool) -> Option<Diagnostic> {
    let refuse = |cause: &str| Diagnostic::new(format!("nothing is written, since {cause}"));
    Some(match keeps_old_rules {
        _ if migration.changes.is_empty() => return None,
        _ if !migration.unchecked.is_empty() => refuse("not everything could be compared")
            .hint("give it the variables and keys that are missing, or make the edits by hand"),
        true if !migration.side_effects.is_empty() => refuse("the edits change what the rules of 0.x deploy")
            .note(migration.side_effects.join("\n"))
            .hint("mend what is named here in the original, and run this again"),
        false if !migration.differences.is_empty() => refuse("the edited project would deploy otherwise")
            .hint(format!("mend what differs, or keep the old rules with `helmfile: 0` in {FILE_NAME}")),
        true | false => return None,
    })
}

/// Only the run for all that an orch.yaml governs can prove that it needs no old rules.
fn lifts_setting(services: &Services, migration: &Migration) -> bool {
    let (options, folder) = (&services.options, &services.config.folder);
    let top = state::clean(&options.folder.join(&options.file.text));
    let is_whole = match state::default_state(&*services.world, folder, services.evaluator.rules) {
        Ok(name) => top == folder.join(name),
        Err(_) => top.parent() == Some(folder),
    };
    is_whole && is_exact(migration)
}

fn is_exact(migration: &Migration) -> bool {
    migration.differences.is_empty() && migration.unchecked.is_empty()
}

fn plan(services: &Services) -> Result<Migration> {
    let new_rules = Rules::new(Version::One, |name| services.surroundings.variable(name));
    let request = Request {
        world: services.world.clone(),
        options: services.options.clone(),
        old_rules: services.evaluator.rules,
        new_rules,
    };
    let mut migration = request.plan()?;

    if services.config.helmfile == Some(Version::Zero) && migration.failures.is_empty() {
        if lifts_setting(services, &migration) {
            migration.changes.extend(without_setting(services)?);
        } else if is_exact(&migration) {
            let warning = Diagnostic::new(format!("{FILE_NAME} keeps `helmfile: 0`, since it governs other files too"));
            services
                .warn(warning.hint("run this for the top state file beside it, or remove the line when all are done"));
        } else {
            let warning = Diagnostic::new(format!("{FILE_NAME} keeps `helmfile: 0`, since 1.x may deploy otherwise"));
            services.warn(warning.hint("fix what is named here and run this again, or remove the line to accept it"));
        }
    }
    Ok(migration)
}

fn without_setting(services: &Services) -> Result<Option<FileChange>> {
    let mut change = FileChange::none(&*services.world, &services.config.folder.join(FILE_NAME))?;
    let lines = change.text.split_inclusive('\n');
    change.new_text = lines.filter(|line| state::top_level_key(line) != Some("helmfile")).collect();
    Ok(Some(change).filter(|change| change.text != change.new_text))
}

fn warn_of_mentions(services: &Services, migration: &Migration) {
    let mut places = stale_mentions(&services.surroundings.folder, &migration.changes);
    if places.len() > MOST_MENTIONS {
        let more = places.split_off(MOST_MENTIONS).len();
        places.push(format!("and {more} more"));
    }
    if !places.is_empty() {
        let warning = Diagnostic::new("these files have the old name of a renamed file, and are left as they are");
        services.warn(warning.note(places.join("\n")).hint("correct those that mean that file"));
    }
}
