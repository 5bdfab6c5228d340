//! Parses the command line as leniently as helmfile does.

use std::ffi::OsString;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};

use super::{Cli, definition};

/// The matches are those of the command.
pub fn parse(words: Vec<OsString>) -> Result<(Cli, ArgMatches), clap::Error> {
    let mut command = definition();
    let words = command_first(words, &command);
    let wants_help = words.iter().any(|word| word == "--help" || word == "-h" || word == "help");
    if !wants_help && words.iter().any(|word| word.to_string_lossy().contains('=')) {
        command = with_valued_switches(command);
    }
    let matches = command.try_get_matches_from(words)?;
    let own = matches.subcommand().map_or(&matches, |(_, own)| own).clone();
    Ok((Cli::from_arg_matches(&matches)?, own))
}

/// Moves the command's name to the front. clap would drop a repeated flag that stands before it.
fn command_first(mut words: Vec<OsString>, command: &Command) -> Vec<OsString> {
    let takes_value = |word: &OsString| {
        let is_spelled = |flag: &&Arg| {
            let spellings =
                [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))];
            spellings.into_iter().flatten().any(|spelling| *word == *spelling)
        };
        command
            .get_arguments()
            .find(is_spelled)
            .is_some_and(|flag| flag.get_action().takes_values() && !flag.is_require_equals_set())
    };
    let mut place = 1;
    while let Some(word) = words.get(place) {
        if let Some(found) = command.find_subcommand(word) {
            let is_nested = words.get(place + 1).is_some_and(|next| found.find_subcommand(next).is_some());
            let length = 1 + usize::from(is_nested);
            words[1..place + length].rotate_right(length);
            break;
        }
        place += 1 + usize::from(takes_value(word));
    }
    words
}

/// Lets every switch be written as `--wait=false` too.
fn with_valued_switches(command: Command) -> Command {
    let with_value = |flag: Arg| match flag.get_action() {
        ArgAction::SetTrue => flag
            .action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value("false"),
        _ => flag,
    };
    command.mut_args(with_value).mut_subcommands(with_valued_switches)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(line: &str) -> ArgMatches {
        parse(line.split(' ').map(OsString::from).collect()).unwrap().1
    }

    #[test]
    fn flags_add_up_on_both_sides_of_the_command() {
        let matches = matches("orch -l a=1 -e test --concurrency 2 apply -l b=2");
        assert_eq!(matches.get_many::<String>("selector").unwrap().collect::<Vec<_>>(), ["a=1", "b=2"]);
        assert_eq!(matches.get_one::<String>("environment").unwrap(), "test");
    }

    #[test]
    fn a_switch_takes_a_value_and_the_last_one_wins() {
        assert!(!matches("orch apply --wait --wait=false").get_flag("wait"));
        assert!(matches("orch --skip-deps=true apply -i").get_flag("skip_deps"));
    }

    #[test]
    fn the_definition_is_consistent() {
        definition().debug_assert();
    }
}
