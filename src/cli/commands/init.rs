//! `orch init`

use std::collections::BTreeMap;
use std::path::Path;

use clap::Args;

use crate::cli::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::Node;
use crate::helm::Helm;
use crate::project::capture;
use crate::project::flags::Flags;
use crate::project::visit::{HookLevel, Visit};
use crate::project::{Services, Workspace};
use crate::report::table;
use crate::secret;
use crate::state::{DEFAULT_NAMES, Hook, JINJA_NAME, OLD_NAME, StateFile};
use crate::value::Value;

#[derive(Args)]
pub struct Init {
    #[arg(long, hide = true)]
    force: bool,
}

/// Each program, and what needs it. A program with a slash in its name is given by its whole path.
type Needs = BTreeMap<String, String>;

impl Init {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        if self.force {
            invocation.console.warning(
                &invocation.about_all(),
                &Diagnostic::new("--force installs nothing: orch needs no plugins, and only checks"),
            );
        }
        let (mut helms, mut needs) = (Needs::new(), Needs::new());
        let mut names = DEFAULT_NAMES.into_iter().chain([JINJA_NAME, OLD_NAME]);
        if invocation.global.names_a_file() || names.any(|name| invocation.surroundings.folder.join(name).exists()) {
            let services = invocation.start(Flags::default())?;
            let collect = async |workspace: &Workspace, slots: &[usize]| {
                for (slot, file) in
                    slots.iter().filter_map(|slot| Some((*slot, workspace.project.slots[*slot].file()?)))
                {
                    helms.insert(
                        located(capture::helm_binary(&services, file), &file.place.working_folder),
                        String::new(),
                    );
                    needs.extend(of_file(file));
                    needs.extend(workspace.wanted(slot).flat_map(|node| of_release(&services, node)));
                }
                Ok(())
            };
            let workspace =
                Visit { command: "init", needs: None, hooks: HookLevel::None }.files(&services, collect).await?;
            if !workspace.project.slots.is_empty() && workspace.project.slots.iter().all(|slot| slot.file().is_none()) {
                return Ok(invocation.status_of(&workspace));
            }
        }
        if helms.is_empty() {
            helms.insert(invocation.global.helm_binary.clone().unwrap_or_else(|| "helm".to_owned()), String::new());
        }
        let mut rows = Vec::new();
        for helm in helms.into_keys() {
            let (state, detail) = match Helm::detect(&helm, &invocation.surroundings, &invocation.cancel).await {
                Ok(found) => ("ok", format!("version {}", crate::helm::dotted(found.version))),
                Err(error) => ("missing", error.message().to_owned()),
            };
            rows.push([state.to_owned(), helm, detail]);
        }
        let has = |program: &str| invocation.surroundings.has_program(program);
        let is_installed = |program: &str| has(program) || program == "kustomize" && has("kubectl");
        let state = |program: &str| if is_installed(program) { "ok" } else { "missing" }.to_owned();
        rows.extend(needs.into_iter().map(|(program, reason)| [state(&program), program, format!("for {reason}")]));
        invocation.console.result(&invocation.about_all(), &table(&rows, "  "));
        let missing: Vec<&str> = rows.iter().filter(|row| row[0] != "ok").map(|row| &*row[1]).collect();
        if missing.is_empty() {
            return Ok(Status::Done);
        }
        Err(Diagnostic::new(format!("this project needs {}", missing.join(", ")))
            .hint("install what is missing, or put it on PATH"))
    }
}

fn located(program: &str, folder: &Path) -> String {
    if program.contains('/') {
        crate::state::clean(&folder.join(program)).display().to_string()
    } else {
        program.to_owned()
    }
}

fn of_hooks(hooks: &[Hook], file: &StateFile) -> Vec<(String, String)> {
    let program = |hook: &Hook| {
        if hook.kubectl_apply.is_some() { "kubectl".to_owned() } else { located(&hook.command, &file.place.folder) }
    };
    hooks
        .iter()
        .map(program)
        .filter(|program| !program.is_empty() && !program.contains("{{"))
        .map(|program| (program, "a hook".to_owned()))
        .collect()
}

fn of_file(file: &StateFile) -> Vec<(String, String)> {
    let has_secrets = file.spec.environments.values().any(|environment| !environment.secrets.is_empty());
    let sops = has_secrets.then(|| ("sops".to_owned(), "the secrets of an environment".to_owned()));
    let git = file.spec.repositories.iter().find(|repository| repository.url.starts_with("git+"));
    let git = git.map(|repository| ("git".to_owned(), format!("repository {}", repository.name)));
    of_hooks(&file.spec.hooks, file).into_iter().chain(sops).chain(git).collect()
}

fn of_release(services: &Services, node: &Node) -> Vec<(String, String)> {
    let (spec, chart) = (&node.release.spec, node.file.chart_of(&node.release));
    let is_patched =
        [&spec.json_patches, &spec.strategic_merge_patches, &spec.transformers].iter().any(|list| !list.is_empty());
    let is_kustomization = node.file.place.folder.join(&chart.text).join("kustomization.yaml").exists();
    let kustomize = located(capture::kustomize_binary(services, &node.file), &node.file.place.working_folder);
    let programs = [
        (is_patched || is_kustomization, kustomize.as_str(), "the generated chart"),
        (!spec.secrets.is_empty(), "sops", "the secrets"),
        (chart.starts_with("git::") || chart.starts_with("git+"), "git", "the chart"),
    ];
    let needed = programs.into_iter().filter(|(is_needed, ..)| *is_needed);
    let needed = needed.map(|(_, program, what)| (program.to_owned(), format!("{what} of {}", node.id)));
    needed.chain(of_references(node)).chain(of_hooks(&spec.hooks, &node.file)).collect()
}

/// Values files are searched as text, since rendering them may run the very programs that are missing.
fn of_references(node: &Node) -> Vec<(String, String)> {
    let spec = &node.release.spec;
    let content = |name: &str| {
        let path = node.file.place.folder.join(format!("{}{name}", spec.values_path_prefix));
        let text = std::fs::read_to_string(path).unwrap_or_default();
        Value::from(Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with('#')).map(Value::from)))
    };
    let values = spec.values.iter().map(|entry| entry.as_str().map_or_else(|| entry.clone(), content));
    let programs = values.flat_map(|value| secret::programs_for(&value));
    programs.map(|program| (program.to_owned(), format!("a reference of {}", node.id))).collect()
}
