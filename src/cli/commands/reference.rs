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
            None => invocation.console.result(&invocation.about_all(), &markdown(&definition())),
        }
        Ok(Status::Done)
    }
}

/// The command whose section explains the flags that others share with it.
const MAIN_COMMAND: &str = "apply";

/// One flag, as the page explains it.
struct Flag {
    name: String,
    group: String,
    line: String,
}

impl PartialEq for Flag {
    fn eq(&self, other: &Self) -> bool {
        self.line == other.line
    }
}

/// One section for each command, which names all of its flags.
fn markdown(top: &Command) -> String {
    let main = top.find_subcommand(MAIN_COMMAND).map(flags).unwrap_or_default();
    let mut text = format!("## Flags of every command\n{}", in_groups(&flags(top)));

    for command in top.get_subcommands().filter(|command| !command.is_hide_set()) {
        text += &format!("\n## {}\n\n{}\n", command.get_name(), introduction(command));
        text += &if command.get_name() == MAIN_COMMAND { in_groups(&main) } else { beside(&main, flags(command)) };
    }
    text
}

fn introduction(command: &Command) -> String {
    let operands = command.get_positionals().map(|operand| {
        let name = operand.get_id().as_str().to_uppercase();
        if operand.is_required_set() { name } else { format!("[{name}]") }
    });
    let inner = Vec::from_iter(command.get_subcommands().map(Command::get_name)).join("|");
    let arguments = Vec::from_iter(operands.chain([inner]).filter(|word| !word.is_empty())).join(" ");
    let about = command.get_about().unwrap_or_default();
    if arguments.is_empty() { format!("{about}.") } else { format!("`{} {arguments}`: {about}.", command.get_name()) }
}

/// Under the headings of `--help`.
fn in_groups(flags: &[Flag]) -> String {
    let mut groups: IndexMap<&str, String> = IndexMap::new();
    for flag in flags {
        *groups.entry(&flag.group).or_default() += &flag.line;
    }
    let label = |group: &str| if group.is_empty() { String::new() } else { format!("\n**{group}**\n") };
    groups.iter().map(|(group, lines)| format!("{}\n{lines}", label(group))).collect()
}

/// Explains a command's own flags, and only names those that mean the same as in the main command.
fn beside(main: &[Flag], flags: Vec<Flag>) -> String {
    let shared = Vec::from_iter(main.iter().filter(|flag| flags.contains(flag)));
    let missing = Vec::from_iter(main.iter().filter(|flag| flags.iter().all(|own| own.name != flag.name)));
    let names = |flags: &[&Flag]| Vec::from_iter(flags.iter().map(|flag| format!("`--{}`", flag.name))).join(", ");
    let link = format!("[{MAIN_COMMAND}](#{MAIN_COMMAND})");

    let mut lines: String = flags.iter().filter(|flag| !main.contains(flag)).map(|flag| flag.line.as_str()).collect();
    lines += &match (shared.len(), missing.len()) {
        (0, _) => String::new(),
        (_, 0) => format!("- The flags of {link}\n"),
        (has, lacks) if has > lacks => format!("- The flags of {link}, except {}\n", names(&missing)),
        _ => format!("- As for {link}: {}\n", names(&shared)),
    };
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

fn flags(command: &Command) -> Vec<Flag> {
    command.get_arguments().filter(|argument| !argument.is_hide_set()).filter_map(flag).collect()
}

fn flag(argument: &Arg) -> Option<Flag> {
    let name = argument.get_long()?.to_owned();
    let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let choices = Vec::from_iter(argument.get_possible_values().iter().map(|choice| choice.get_name().to_owned()));
    let placeholder = argument.get_value_names().and_then(<[_]>::first);
    let value = match placeholder.filter(|_| argument.get_action().takes_values()) {
        Some(placeholder) if argument.is_require_equals_set() => format!("[={placeholder}]"),
        Some(placeholder) if choices.is_empty() => format!(" {placeholder}"),
        Some(_) => format!(" {}", choices.join("|")),
        None => String::new(),
    };
    let default = argument.get_default_values().first().filter(|_| !argument.is_hide_default_value_set());
    let default = default.map(|default| format!(" [default: `{}`]", default.display())).unwrap_or_default();

    let line = format!("- `{short}--{name}{value}`: {}{default}\n", argument.get_help()?);
    Some(Flag { name, group: argument.get_help_heading().unwrap_or_default().to_owned(), line })
}
