//! Finds the releases that this project once applied and no longer names. In doubt, it keeps.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::request::{Context, Request};
use super::tasks::{Task, Tasks};
use crate::cluster::Identity;
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Input, ProjectMark};
use crate::graph::{Node, ReleaseId};
use crate::plan::digest;
use crate::plan::prune::{
    Coverage, Doubt, Found, NameSources, Naming, OnContext, Present, check_file, reason_to_spare, reason_to_spare_all,
    refusal, unnamed,
};
use crate::project::flags::words;
use crate::project::{Services, Workspace, config};
use crate::state::{self, Slot, StateFile, World};
use crate::value::Value;

/// Says whose releases these are. It is stored as a digest, so it must never change for the same project.
pub fn project(services: &Services, environment: &str) -> Option<String> {
    let (project, options) = (services.config.project.as_ref()?, &services.options);
    let top = state::clean(&options.folder.join(&options.file.text));
    // Checkouts differ in their folder, so the file is named from the top of its repository, or else from here.
    let repository = top.ancestors().skip(1).find(|folder| folder.join(".git").exists());
    let root = repository.or(top.ancestors().skip(1).find(|folder| *folder == options.folder)).or(top.parent());
    let local = root.and_then(|root| top.strip_prefix(root).ok()).unwrap_or(&top).to_string_lossy();
    let file = if services.world.is_remote(&options.file) {
        options.file.split('?').next().unwrap_or_default()
    } else {
        &local
    };
    Some(serde_json::json!([project, file, environment, options.namespace]).to_string())
}

pub fn mark(context: &Context, node: &Node) -> Option<ProjectMark> {
    let project = context.project.clone()?;
    let (variables, printed) = context.services.world.activity.asked_by_state_files(&context.environment);
    let digest_with = |printed| digest_of_sources(&context.services, &variables, printed);
    let sources = NameSources { digest: digest_with(printed), given: digest_with(String::new()), variables };
    let is_computed = has_sources(&context.services);
    let naming = Naming { is_computed, has_default_namespace: node.release.spec.namespace.is_empty() };
    Some(ProjectMark { project, naming, sources })
}

/// Whether anything but the project's files has had a say in which releases there are.
fn has_sources(services: &Services) -> bool {
    services.world.activity.have_state_files_asked() || has_state_values(services)
}

fn has_state_values(services: &Services) -> bool {
    !services.options.values_files.is_empty() || services.options.set_values != Value::empty_map()
}

fn digest_of_sources(services: &Services, variables: &[String], printed: String) -> String {
    let options = &services.options;
    let values = variables.iter().map(|name| format!("{name}={:?}", services.surroundings.variable(name)));
    let flags = serde_json::json!([options.values_files, serde_json::Value::from(&options.set_values)]);
    digest(values.chain([flags.to_string(), printed]))
}

pub fn check_request(services: &Services, request: &Request) -> Result<()> {
    let options = &services.options;
    if services.config.project.is_none() {
        let hint =
            format!("put `project: NAME` in {}, and apply once so that the releases are labelled", config::FILE_NAME);
        return Err(refusal("without a project name").hint(hint));
    }
    let narrowing = [
        (!options.selectors.is_empty(), "a selector"),
        (request.shard.is_some(), "--shard"),
        (has_state_values(services), "a --state-values flag"),
    ];
    match narrowing.into_iter().find(|(is_given, _)| *is_given) {
        Some((_, flag)) => Err(refusal(format!("with {flag}"))
            .hint("it must see every release that the project names: run it on the whole project")),
        None => Ok(()),
    }
}

/// Refuses the `slots` of the workspace that may hide releases.
pub fn check_files<'a>(workspace: &Workspace, slots: impl IntoIterator<Item = &'a Slot>) -> Result<()> {
    let flags = &workspace.services.flags;
    let of_flags = words([flags.helm_args.as_str(), &flags.upgrade.sync_args]);
    let redirection = |file: &StateFile| {
        let defaults = &file.spec.helm_defaults;
        let args = words(defaults.args.iter().chain(&defaults.sync_args).chain(&of_flags).map(String::as_str));
        crate::helm::Settings { args, ..Default::default() }.effective().redirected_by.map(str::to_owned)
    };
    slots.into_iter().try_for_each(|slot| check_file(slot, &workspace.options.environment, redirection))
}

/// How much of the project the `tasks` cover. `has_unknown_part` is about their files.
pub fn coverage(tasks: &Tasks, has_unknown_part: bool) -> Coverage {
    let services = &tasks.context().services;
    let is_displaced = |input: &&Input| match &input.destination {
        Some(destination) => !services.engine.leads_to(&input.access(), destination),
        None => services.engine.destination(&input.access()).is_ok(),
    };
    Coverage {
        has_unknown_part: has_unknown_part || tasks.errors().next().is_some(),
        skipped_file: services.world.activity.skipped_file(),
        displaced: tasks.iter().filter_map(Task::input).find(is_displaced).map(|input| input.id.to_string()),
        asked_early: None,
    }
}

pub async fn releases_to_prune(workspace: &Workspace, coverage: &Coverage) -> Result<BTreeSet<ReleaseId>> {
    Search { workspace, purpose: Purpose::ToPrune }.orphans(coverage).await
}

/// What `--prune` would uninstall. Where that would be refused, it is nothing.
pub async fn orphans(workspace: &Workspace) -> Result<BTreeSet<ReleaseId>> {
    if !could_prune(workspace, &Request::default()) {
        return Ok(BTreeSet::new());
    }
    let coverage = Coverage { skipped_file: workspace.services.world.activity.skipped_file(), ..Coverage::default() };
    Search { workspace, purpose: Purpose::ToList }.orphans(&coverage).await
}

fn could_prune(workspace: &Workspace, request: &Request) -> bool {
    check_request(&workspace.services, request).is_ok() && check_files(workspace, &workspace.project.slots).is_ok()
}

/// It changes no exit status, so a failure is not told. Nothing is sought unless the run's listings show a candidate.
pub async fn mention_orphans(workspace: &Workspace, tasks: &Tasks, has_unknown_part: bool) {
    let Context { services, request, project, .. } = &**tasks.context();
    let Some(mark) = project.as_ref().filter(|_| could_prune(workspace, request)) else { return };

    let named =
        HashSet::<ReleaseId>::from_iter(tasks.iter().filter_map(|task| services.engine.target_of(task.input()?).ok()));
    let mut is_any_in_sight = false;
    for context in BTreeSet::from_iter(named.iter().map(|id| &id.kube_context)) {
        let marked = services.engine.marked_releases_in_sight(context, mark).await.unwrap_or_default();
        is_any_in_sight |= marked.iter().any(|(id, _)| !named.contains(id));
    }
    if !is_any_in_sight {
        return;
    }

    let search = Search { workspace, purpose: Purpose::InPassing };
    let found = search.orphans(&coverage(tasks, has_unknown_part)).await.unwrap_or_default();
    for id in found.iter().filter(|id| tasks.iter().all(|task| task.id != **id)) {
        services.inform(format!("{id} is an orphan: no state file names it any more, and --prune uninstalls it."));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    ToPrune,
    ToList,
    /// Only among the records that the run has listed anyway.
    InPassing,
}

struct Search<'a> {
    workspace: &'a Workspace,
    purpose: Purpose,
}

impl<'a> Search<'a> {
    async fn orphans(&self, coverage: &Coverage) -> Result<BTreeSet<ReleaseId>> {
        let services = &self.workspace.services;
        if !coverage.has_unknown_part {
            check_files(self.workspace, &self.workspace.project.slots)?;
        }
        if let Some(why) = reason_to_spare_all(coverage) {
            self.tell_of_doubt(format!("--prune keeps everything in this run, because {why}"));
            return Ok(BTreeSet::new());
        }

        let contexts = self.read_contexts().await?;
        let mut orphans = BTreeSet::new();
        for (id, latest) in unnamed(&contexts) {
            let default = services.engine.resolve(&ReleaseId { namespace: String::new(), ..id.clone() })?;
            let present = Present {
                has_sources: has_sources(services),
                is_in_default_namespace: default.namespace == id.namespace,
                gives: &|then| {
                    let mut printed =
                        services.world.activity.printed_so_far(&self.workspace.options.environment).into_iter();
                    printed.any(|printed| digest_of_sources(services, &then.variables, printed) == then.digest)
                },
                is_given: &|then| digest_of_sources(services, &then.variables, String::new()) == then.given,
            };
            match (reason_to_spare(latest, &present), &coverage.asked_early) {
                // The run may get the former answer, so its plan must show what it would then do.
                (Some(doubt @ Doubt::OtherOutput), Some(file)) => {
                    self.tell_of_doubt(format!("--prune may yet keep {id}, if at the turn of {file} {doubt}"));
                    orphans.insert(id.clone());
                }
                (Some(doubt), _) => self.tell_of_doubt(format!("--prune keeps {id}, because {doubt}")),
                (None, _) => _ = orphans.insert(id.clone()),
            }
        }
        Ok(orphans)
    }

    async fn read_contexts(&self) -> Result<Vec<OnContext<'a, Identity>>> {
        let Workspace { services, options, project: files, graph, .. } = self.workspace;
        let mut by_context: BTreeMap<&str, Vec<&ReleaseId>> = BTreeMap::new();
        graph.nodes().for_each(|node| by_context.entry(&node.id.kube_context).or_default().push(&node.id));
        // These reach a cluster that has lost its last release.
        for file in files.slots.iter().filter_map(Slot::file) {
            let contexts =
                [&*file.spec.kube_context, &file.spec.helm_defaults.settings.kube_context, file.environment_context()];
            if let Some(context) = contexts.into_iter().find(|context| !context.is_empty()) {
                by_context.entry(context).or_default();
            }
        }

        let (engine, mark) = (&services.engine, project(services, &options.environment).unwrap_or_default());
        let mut contexts = Vec::new();
        for (context, declared) in by_context {
            let Ok(cluster) = engine.identity_of_context(context).await else {
                self.tell_of_doubt(format!("--prune keeps all that is on context `{context}`, which it cannot reach"));
                contexts.push(OnContext { declared, found: None });
                continue;
            };
            let namespaces = Vec::from_iter(declared.iter().map(|id| id.namespace.clone()));
            let marked = match self.purpose {
                Purpose::InPassing => engine.marked_releases_in_sight(context, &mark).await?,
                Purpose::ToPrune | Purpose::ToList => engine.marked_releases(context, &mark, &namespaces).await?,
            };
            contexts.push(OnContext { declared, found: Some(Found { cluster, marked }) });
        }
        Ok(contexts)
    }

    fn tell_of_doubt(&self, message: String) {
        if self.purpose == Purpose::ToPrune {
            self.workspace.services.warn(Diagnostic::new(message));
        }
    }
}
