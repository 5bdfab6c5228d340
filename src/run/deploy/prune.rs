//! Finds and removes the releases that this project once applied and no longer names. In doubt, it keeps.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::task::{ChartUse, Task};
use super::{EnvironmentRun, Request};
use crate::cluster::Cluster;
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::release::Input;
use crate::run::flags::words;
use crate::run::project::capture;
use crate::run::{Services, config, diff_options, settings};
use crate::state::{self, FileKey, Opened, World};
use crate::value::Value;

/// Arguments with which helm would put a release somewhere else than its declaration says, or nowhere.
const REDIRECTING: [&str; 5] = ["--namespace", "--kube-context", "--kubeconfig", "--kube-apiserver", "--dry-run"];

/// Says whose releases these are. It is stored as a digest, so it must never change for the same project.
pub fn mark(services: &Services, environment: &str) -> Option<String> {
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

fn refusal(cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("--prune is refused {cause}"))
}

pub fn check_request(services: &Services, request: &Request) -> Result<()> {
    let options = &services.options;
    if services.config.project.is_none() {
        let hint =
            format!("put `project: NAME` in {}, and apply once so that the releases are marked", config::FILE_NAME);
        return Err(refusal("without a project name").hint(hint));
    }
    let narrowing = [
        (!options.selectors.is_empty(), "a selector"),
        (request.shard.is_some(), "--shard"),
        (!options.values_files.is_empty() || options.set_values != Value::empty_map(), "a --state-values flag"),
    ];
    match narrowing.into_iter().find(|(is_given, _)| *is_given) {
        Some((_, flag)) => Err(refusal(format!("with {flag}"))
            .hint("it must see every release that the project names: run it on the whole project")),
        None => Ok(()),
    }
}

impl EnvironmentRun {
    pub(super) async fn plan_pruning(&mut self) -> Result<()> {
        let services = self.context.services.clone();
        if self.files.values().any(|file| file.unknown.is_some()) || self.has_failed() {
            services
                .warn(Diagnostic::new("--prune keeps everything in this run, because a part of the plan is not known"));
            return Ok(());
        }
        let file = self.workspace.project.slots.iter().rev().find_map(|slot| slot.file().cloned());
        let mut numbers = Vec::new();
        for id in self.unnamed_releases().await? {
            let input = Input {
                id: id.clone(),
                helm_binary: file.as_ref().map_or("", |file| capture::helm_binary(&services, file)).to_owned(),
                folder: file.as_ref().map(|file| file.place.working_folder.clone()).unwrap_or_default(),
                settings: crate::helm::Settings { cascade: services.flags.cascade.clone(), ..Default::default() },
                policy: settings::general_policy(&services),
                diff: diff_options::general(&services.flags.diff).options,
                ..Input::default()
            };
            let task = Task { id: id.clone(), prepared: Some(Arc::new(input.into())), ..Task::default() };
            numbers.push(self.tasks.insert_full((FileKey::new(), id), task).0);
        }
        self.plan_tasks(&numbers, ChartUse::Keep).await;
        Ok(())
    }

    /// Comes last, and only if all else has succeeded: a release may have handed its work to another.
    pub(super) async fn prune(&mut self) {
        let context = self.context.clone();
        let numbers: Vec<usize> = (0..self.tasks.len()).filter(|number| self.tasks[*number].node.is_none()).collect();
        if numbers.is_empty() || self.has_failed() || context.services.is_halted() {
            return;
        }
        // Files that were read again may name more releases, and another project may have taken one over.
        let still_unnamed = match self.unnamed_releases().await {
            Ok(ids) => ids,
            Err(error) => return self.errors.push(error),
        };
        for number in numbers {
            let task = self.tasks[number].clone();
            if still_unnamed.contains(&task.id) && !context.services.is_halted() {
                let task = task.take_turn(&context, &Default::default()).await;
                self.take_back(number, task);
            }
        }
    }

    fn check_files(&self) -> Result<()> {
        let flag =
            words([self.context.services.flags.helm_args.as_str(), &self.context.services.flags.upgrade.sync_args]);
        for slot in &self.workspace.project.slots {
            if let Some(error) = slot.error() {
                return Err(error.clone());
            }
            if let Ok(Opened::Skipped { .. }) = slot.opened {
                let hint =
                    format!("give it the environment `{}`, or take it out of `helmfiles`", self.context.environment);
                return Err(refusal(format!("because {} is skipped", slot.name)).hint(hint));
            }
            let Some(file) = slot.file() else { continue };
            if let Some(entry) = file.missing_children.first() {
                let error =
                    refusal(format!("because the state file `{entry}` is missing and skipped")).at(&entry.origin);
                return Err(error.hint("restore it, or remove the entry"));
            }
            let defaults = &file.spec.helm_defaults;
            let args = words(defaults.args.iter().chain(&defaults.sync_args).chain(&flag).map(String::as_str));
            let given = crate::helm::Settings { args, ..Default::default() };
            if let Some(word) = REDIRECTING.into_iter().find(|flag| given.argument(flag).is_some()) {
                return Err(refusal(format!("with `{word}` among helm's arguments"))
                    .hint("use `namespace` and `kubeContext`, and preview with `diff --prune`"));
            }
        }
        Ok(())
    }

    async fn unnamed_releases(&self) -> Result<BTreeSet<ReleaseId>> {
        self.check_files()?;
        let (engine, mark) = (&self.context.services.engine, self.context.mark.as_deref().unwrap_or_default());
        let mut by_context: BTreeMap<&str, Vec<&ReleaseId>> = BTreeMap::new();
        self.workspace
            .graph
            .nodes()
            .for_each(|node| by_context.entry(&node.id.kube_context).or_default().push(&node.id));
        // These reach a cluster that has lost its last release.
        for file in self.workspace.project.slots.iter().filter_map(|slot| slot.file()) {
            let contexts =
                [&*file.spec.kube_context, &file.spec.helm_defaults.settings.kube_context, file.environment_context()];
            contexts
                .into_iter()
                .find(|context| !context.is_empty())
                .map(|context| by_context.entry(context).or_default());
        }
        // Two contexts may be one cluster. A release whose cluster is not known is spared on all.
        let (mut named, mut spared, mut marked) = (HashMap::<_, Vec<String>>::new(), HashSet::new(), HashMap::new());
        for (context, ids) in by_context {
            let Ok(cluster) = engine.cluster_identity(context).await else {
                self.context.services.warn(Diagnostic::new(format!(
                    "--prune keeps all that is on context `{context}`, which it cannot reach"
                )));
                spared.extend(ids.iter().map(|id| id.name.clone()));
                continue;
            };
            // The default namespace is no part of the mark, so a namesake elsewhere may belong to another copy.
            spared.extend(ids.iter().filter(|id| id.namespace.is_empty()).map(|id| id.name.clone()));
            for id in &ids {
                let ReleaseId { namespace, name, .. } = engine.resolve(id)?;
                named.entry((namespace, name)).or_default().push(cluster.clone());
            }
            let namespaces: Vec<String> = ids.iter().map(|id| id.namespace.clone()).collect();
            for id in engine.marked_releases(context, mark, &namespaces).await? {
                marked.entry((cluster.clone(), id.namespace.clone(), id.name.clone())).or_insert(id);
            }
        }
        let is_named = |(cluster, namespace, name): &(String, String, String)| {
            let places = named.get(&(namespace.clone(), name.clone()));
            places.is_some_and(|places| places.iter().any(|other| Cluster::may_be_the_same(cluster, other)))
        };
        Ok(marked
            .into_iter()
            .filter(|(key, id)| !is_named(key) && !spared.contains(&id.name))
            .map(|(_, id)| id)
            .collect())
    }
}
