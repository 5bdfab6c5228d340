//! `orch reference`, from which the page of commands and the man pages are made.

use std::path::PathBuf;

use clap::{Arg, Args, Command};
use indexmap::IndexMap;

use crate::cli::{Invocation, Status, definition};
use crate::diagnostic::Result;
use crate::fetch::cannot;

#[derive(Args)]
pub struct Reference {
    /// Write man pages to this folder
    #[arg(long, value_name = "FOLDER")]
    man_pages: Option<PathBuf>,
}

impl Reference {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        match self.man_pages {
            Some(folder) => {
                let written =
                    std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(definition(), &folder));
                written.map_err(cannot("write to", &folder))?;
            }
            None => invocation.console.result(&markdown(&definition())),
        }
        Ok(Status::Done)
    }
}

/// Each flag stands once, in a table with all others that the same commands take.
fn markdown(top: &Command) -> String {
    let commands: Vec<&Command> = top.get_subcommands().filter(|command| !command.is_hide_set()).collect();
    let mut text = "| Command | What it does |\n|---|---|\n".to_owned();
    let mut takers: IndexMap<String, Vec<&str>> = IndexMap::new();
    for command in &commands {
        let operands = command.get_positionals().map(|operand| {
            let name = operand.get_id().as_str().to_uppercase();
            if operand.is_required_set() { format!(" {name}") } else { format!(" [{name}]") }
        });
        let inner: Vec<&str> = command.get_subcommands().map(Command::get_name).collect();
        let inner = if inner.is_empty() { String::new() } else { format!(" {}", inner.join("\\|")) };
        let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
        text += &format!("| `{name}{}{inner}` | {about} |\n", operands.collect::<String>());
        rows(command).for_each(|row| takers.entry(row).or_default().push(name));
    }
    let mut tables: IndexMap<String, String> = IndexMap::from([("every command".to_owned(), rows(top).collect())]);
    for (row, names) in takers {
        *tables.entry(format!("`{}`", names.join("`, `"))).or_default() += &row;
    }
    text.extend(
        tables.iter().map(|(title, rows)| format!("\n### Flags of {title}\n\n| Flag | Meaning |\n|---|---|\n{rows}")),
    );
    text
}

fn rows(command: &Command) -> impl Iterator<Item = String> {
    let row = |flag: &Arg| {
        let (long, short) = (flag.get_long()?, flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default());
        let value = match flag.get_value_names().and_then(<[_]>::first).filter(|_| flag.get_action().takes_values()) {
            Some(name) if flag.is_require_equals_set() => format!("[={name}]"),
            Some(name) => format!(" {name}"),
            None => String::new(),
        };
        let choices: Vec<String> =
            flag.get_possible_values().iter().map(|choice| format!("`{}`", choice.get_name())).collect();
        let choices = if choices.is_empty() || !value.starts_with(' ') {
            String::new()
        } else {
            format!(" ({})", choices.join(", "))
        };
        let default = flag.get_default_values().first().filter(|_| !flag.is_hide_default_value_set());
        let default = default.map(|default| format!(" [default: `{}`]", default.display())).unwrap_or_default();
        Some(format!("| `{short}--{long}{value}` | {}{choices}{default} |\n", flag.get_help()?))
    };
    command.get_arguments().filter(|flag| !flag.is_hide_set()).filter_map(row)
}
