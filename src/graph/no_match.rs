//! Says why a run has no releases, or fewer than the user may expect.

use std::collections::BTreeSet;

use super::Selector;
use crate::diagnostic::{Diagnostic, nearest};
use crate::state::{Opened, Options, Project};

fn skipped(project: &Project) -> impl Iterator<Item = (&str, &[String])> {
    project.slots.iter().filter_map(|slot| match &slot.opened {
        Ok(Opened::Skipped { environments }) => Some((slot.name.as_str(), environments.as_slice())),
        _ => None,
    })
}

/// helmfile skips a file that lacks the environment in silence, also when its name is only mistyped.
pub fn skipped_file_warnings(project: &Project, environment: &str) -> Vec<Diagnostic> {
    let some_file_runs = project.slots.iter().any(|slot| slot.file().is_some());
    let warning = |(file, environments): (&str, &[String])| {
        if environments.is_empty() && some_file_runs {
            let message =
                format!("{file} is skipped, as in helmfile: it has no `environments`, so it runs only for `default`");
            return Some(Diagnostic::new(message).hint(format!("add `environments: {{{environment}: {{}}}}` to it")));
        }
        // Names such as eu-1 and eu-2 are close without being mistyped.
        let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
        let near = nearest(environment, environments).filter(|near| letters(near) != letters(environment))?;
        let message = format!("{file} is skipped: it has no environment `{environment}`");
        Some(Diagnostic::new(message).hint(format!("it has `{near}`: is that mistyped?")))
    };
    skipped(project).filter_map(warning).collect()
}

pub fn explain_no_match(project: &Project, options: &Options) -> Diagnostic {
    let environment = &options.environment;
    if !project.slots.is_empty() && project.slots.iter().all(|slot| slot.file().is_none()) {
        let known: BTreeSet<&str> = skipped(project).flat_map(|(_, names)| names).map(String::as_str).collect();
        let error = Diagnostic::new(format!("no state file defines the environment `{environment}`"));
        return match Vec::from_iter(known.iter().copied()).join(", ") {
            names if names.is_empty() => error.hint("add it under `environments`"),
            names => error.hint(format!("the environments are {names}")).suggest(environment, known),
        };
    }
    let selectors: Vec<&str> = options.selectors.iter().map(|selector| &**selector).collect();
    let matching =
        if selectors.is_empty() { String::new() } else { format!(" that matches `{}`", selectors.join("` or `")) };
    let error = Diagnostic::new(format!("environment `{environment}` has no enabled release{matching}"));
    let releases = || project.slots.iter().flat_map(|slot| slot.releases());
    let terms =
        Selector::parse_all(&options.selectors).unwrap_or_default().into_iter().flat_map(|selector| selector.terms);
    for term in terms.filter(|term| term.equal) {
        let mut shadowed = releases().flat_map(|release| &release.shadowed_labels);
        if let Some((key, own)) = shadowed.find(|(key, own)| *key == term.key && own.text == term.value) {
            return error.at(&own.origin).hint(format!("the built-in label `{key}` replaces this one: rename yours"));
        }
        let values: BTreeSet<&str> = releases().filter_map(|release| release.label(&term.key)).collect();
        if values.is_empty() {
            let keys = releases().flat_map(|release| release.spec.labels.keys());
            return error.hint(format!("no release has a label `{}`", term.key)).suggest(&term.key, keys);
        }
        if let Some(near) = nearest(&term.value, &values).filter(|_| !values.contains(term.value.as_str())) {
            return error.hint(format!("did you mean `{}={near}`?", term.key));
        }
    }
    error.hint("`orch list` shows the releases and their labels; --allow-no-matching-release makes this a success")
}
