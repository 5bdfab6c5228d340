//! Hands the providers that are not built in to the `vals` program.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::providers::BUILT_IN;
use super::reference::Reference;
use super::{bytes_value, parse_map};
use crate::cluster::locked;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::{Outside, side_by_side};
use crate::memo::Memo;
use crate::process::Launch;
use crate::value::Value;

/// For each secret, as it is named from a folder, what its addresses gave.
type Answers = Memo<(PathBuf, String), Arc<Mutex<HashMap<String, Result<Value>>>>>;

fn scheme(address: &str) -> String {
    address.split(':').next().unwrap_or_default().to_lowercase()
}

/// The program that a reference needs, if it needs one.
pub(super) fn program_for(address: &str) -> Option<&'static str> {
    match scheme(address).as_str() {
        "sops" => Some("sops"),
        scheme => (!BUILT_IN.contains(&scheme)).then_some("vals"),
    }
}

/// The address without its fragment.
fn secret_of(address: &str) -> &str {
    address.split('#').next().unwrap_or_default()
}

pub(super) struct Vals {
    outside: Outside,
    answers: Answers,
}

impl Vals {
    pub fn new(outside: Outside) -> Self {
        Self { outside, answers: Memo::default() }
    }

    pub fn forget(&self) {
        self.answers.forget();
    }

    /// Starts vals once for each secret, however many of its keys are wanted.
    pub fn prefetch(&self, addresses: &[&str], folder: &Path) {
        let mut by_secret: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for address in addresses.iter().filter(|address| program_for(address) == Some("vals")) {
            by_secret.entry(secret_of(address)).or_default().push(address);
        }
        side_by_side(&Vec::from_iter(by_secret.into_values()), |keys| self.ask(keys[0], keys, folder).is_ok());
    }

    /// The value of `address`. Those of `siblings`, which name the same secret, are fetched with it.
    pub fn ask(&self, address: &str, siblings: &[&str], folder: &Path) -> Result<Value> {
        let answers = self.answers.get((folder.to_owned(), secret_of(address).to_owned()), || Ok(Arc::default()))?;
        let mut answers = locked(&answers);
        let missing: Vec<&str> = siblings.iter().copied().filter(|one| !answers.contains_key(*one)).collect();

        // After a failure each is asked for alone, so that the error names the right one.
        if missing.len() > 1
            && let Ok(values) = self.run(&missing, folder)
        {
            answers.extend(missing.into_iter().map(str::to_owned).zip(values));
        }
        let alone = || self.run(&[address], folder)?.remove(0);
        answers.entry(address.to_owned()).or_insert_with(alone).clone()
    }

    /// A kind of login that orch lacks is left to vals.
    pub fn standing_in(&self, reference: &Reference, outcome: Result<Value>) -> Result<Value> {
        match outcome {
            Err(error) if error.is_unsupported() && self.outside.surroundings.has_program("vals") => {
                self.ask(reference.address, &[], reference.folder)
            }
            Err(error) if error.is_unsupported() => {
                Err(Diagnostic::new(error.message()).hint("install vals, which orch then uses for this reference"))
            }
            outcome => outcome,
        }
    }

    fn run(&self, addresses: &[&str], folder: &Path) -> Result<Vec<Result<Value>>> {
        if !self.outside.surroundings.has_program("vals") {
            let scheme = scheme(addresses[0]);
            let message = format!("the provider `{scheme}` is not built in, and the `vals` program is not installed");
            return Err(Diagnostic::new(message)
                .hint("install vals to use its other providers")
                .suggest(&scheme, BUILT_IN));
        }

        let names: Vec<String> = (0..addresses.len()).map(|number| format!("value{number}")).collect();
        let references = addresses.iter().map(|address| format!("ref+{address}"));
        let question = serde_json::Value::from_iter(names.iter().cloned().zip(references));
        let mut launch = Launch::new(self.outside.surroundings.in_folder(folder).command("vals"));
        let file = launch.private_file(question.to_string().as_bytes())?;
        launch.command.args(["eval", "-f", &file]);

        let answer = parse_map(&bytes_value(self.outside.launch(launch)?))?;
        let value = |name: &String| answer.get(name).filter(|value| !value.is_null()).cloned();
        Ok(names.iter().map(|name| value(name).ok_or_else(|| Diagnostic::new("vals found no value"))).collect())
    }
}
