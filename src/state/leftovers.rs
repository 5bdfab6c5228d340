//! Warns of values that reach a chart with the work of a template, or of sops, left undone.

use super::file::StateFile;
use super::release_values::Layer;
use super::set_entries::Assignment;
use super::world::Evaluator;
use crate::diagnostic::Diagnostic;
use crate::value::Value;

const NO_VALUE: &str = "<no value>";
/// A chart may render its values with `tpl`, but it knows none of these.
const HELMFILE_ONLY: [&str; 5] = [".Environment.", ".StateValues", "requiredEnv ", "readFile ", "fetchSecretValue "];

pub(super) fn warn(evaluator: &Evaluator, file: &StateFile, layers: &[Layer], assignments: &[Assignment]) {
    for document in layers.iter().flat_map(|layer| layer.documents.iter()) {
        if let Some(metadata) = document.get("sops").filter(|metadata| metadata.get("mac").is_some()) {
            let warning = Diagnostic::new("this file is not decrypted, so the chart gets ciphertext, as in helmfile");
            evaluator.warn(warning.at(&metadata.origin).hint("list it under `secrets` in place of `values`"));
        }
    }

    let suspects = layers.iter().filter(|layer| layer.yaml.contains("{{") || layer.yaml.contains(NO_VALUE));
    let values = suspects.flat_map(|layer| layer.documents.iter()).chain(assignments.iter().map(|one| &one.tree));
    for value in values {
        value.for_each_scalar(&mut |scalar| {
            if let Some(warning) = judge(evaluator, file, scalar) {
                evaluator.warn(warning.at(&scalar.origin));
            }
        });
    }
}

fn judge(evaluator: &Evaluator, file: &StateFile, scalar: &Value) -> Option<Diagnostic> {
    let text = scalar.as_str()?;
    if text.contains(NO_VALUE) {
        let warning = Diagnostic::new(format!("the chart gets the text `{NO_VALUE}`, as in helmfile"));
        return Some(warning.hint("a template printed a null or missing value: give it a `default`"));
    }
    // Elsewhere `env` may be meant for another program, such as Vault's agent.
    let in_plain_state_file = || {
        evaluator.rules.state_syntax(&file.path).is_none()
            && scalar.origin.source().is_some_and(|source| source.name == evaluator.world.display(&file.path))
    };
    let is_helmfiles = |action: &str| {
        HELMFILE_ONLY.iter().any(|word| action.contains(word)) || action.contains("env \"") && in_plain_state_file()
    };
    text.split("{{").skip(1).filter_map(|after| after.split("}}").next()).any(is_helmfiles).then(|| {
        Diagnostic::new("this template is not rendered, so the chart gets it as text, as in helmfile")
            .hint("end the file's name in .gotmpl, or move the entry to `valuesTemplate` or `setTemplate`")
    })
}
