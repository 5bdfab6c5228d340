//! One environment's project and graph, kept as helmfile would have read each file at its turn.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::activity::Moment;
use super::hooks::{Hooks, Subject};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::{Graph, NeedsPolicy, Node, Shard, skipped_file_warnings};
use crate::run::Services;
use crate::run::config::Order;
use crate::state::{self, FileKey, Project, Stale};

/// Which releases take part.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection {
    /// Without it, `needs` are not looked at.
    pub needs: Option<NeedsPolicy>,
    pub shard: Option<Shard>,
    /// `destroy` takes files and releases from the last to the first.
    pub reversed: bool,
    /// What a file's commands write must reach its own releases, and no others.
    pub orders_commands: bool,
    /// Other environments are evaluated in the same run.
    pub is_one_of_many: bool,
}

pub struct Workspace {
    pub services: Arc<Services>,
    pub options: state::Options,
    pub project: Arc<Project>,
    pub graph: Arc<Graph>,
    /// Whether any release was selected before a shard was cut out.
    pub had_selected: bool,
    pub(in crate::run) hooks: Arc<Hooks>,
    selection: Selection,
    /// The selected nodes of each slot, in helmfile's order.
    selected: Vec<Vec<usize>>,
    /// When a file was read, if that was after `settled_at`.
    read_at: HashMap<FileKey, Moment>,
    settled_at: Moment,
    /// State files run commands, so one that was read beside others is read again on its own.
    runs_commands: bool,
    read_alone: HashSet<FileKey>,
    /// helmfile's group of each node.
    groups: Vec<usize>,
    slots: HashMap<FileKey, usize>,
}

impl Workspace {
    pub async fn load(services: &Arc<Services>, environment: &str, selection: Selection) -> Result<Self> {
        let mut workspace = Self {
            services: services.clone(),
            options: state::Options { environment: environment.to_owned(), ..services.options.clone() },
            project: Arc::default(),
            graph: Arc::default(),
            had_selected: false,
            hooks: Hooks::new(services),
            selection,
            selected: Vec::new(),
            read_at: HashMap::new(),
            settled_at: services.world.activity.now(),
            runs_commands: false,
            read_alone: HashSet::new(),
            groups: Vec::new(),
            slots: HashMap::new(),
        };
        workspace.evaluate(Stale::default()).await?;
        skipped_file_warnings(&workspace.project, environment).into_iter().for_each(|warning| services.warn(warning));
        Ok(workspace)
    }

    async fn evaluate(&mut self, stale: Stale) -> Result<()> {
        let (earlier, options, selection) = (self.project.clone(), self.options.clone(), self.selection);
        let evaluate = move |services: &Services| {
            services.world.forget_what_programs_may_have_changed();
            let project =
                services.world.activity.evaluating(|| earlier.reload(&services.evaluator, &options, &stale))?;
            services.world.sources.learn(&project);
            let mut graph =
                selection.needs.map_or_else(|| Graph::select(&project), |needs| Graph::build(&project, needs));
            let had_selected = graph.nodes().any(|node| node.selected);
            if let Some(shard) = selection.shard {
                graph.keep_shard(shard, &project, services.config.order == Order::Files)?;
            }
            Ok((project, graph, had_selected))
        };
        let before = self.now();
        let (project, graph, had_selected) = self.services.compute(evaluate).await?;
        self.runs_commands |= selection.orders_commands && self.now().commands != before.commands;
        self.groups = graph.groups();
        self.slots = project.slots.iter().enumerate().map(|(slot, state)| (state.key.clone(), slot)).collect();
        graph.warnings.iter().for_each(|warning| self.services.warn(warning.clone()));
        self.selected = vec![Vec::new(); project.slots.len()];
        graph.selected_in_order().into_iter().for_each(|index| self.selected[graph.node(index).slot].push(index));
        (self.project, self.graph, self.had_selected) = (Arc::new(project), Arc::new(graph), had_selected);
        Ok(())
    }

    fn now(&self) -> Moment {
        self.services.world.activity.now()
    }

    pub fn group_of(&self, node: usize) -> usize {
        self.groups[node]
    }

    pub fn key(&self, slot: usize) -> &FileKey {
        &self.project.slots[slot].key
    }

    pub fn slot_of(&self, key: &FileKey) -> Option<usize> {
        self.slots.get(key).copied()
    }

    pub fn selected(&self, slot: usize) -> &[usize] {
        &self.selected[slot]
    }

    /// The releases of a file that `list` shows, in the order in which they are written.
    pub fn listed(&self, slot: usize) -> impl Iterator<Item = &Node> {
        self.graph.nodes().filter(move |node| node.slot == slot && node.is_listed())
    }

    /// The selected releases of a file that are to be installed.
    pub fn wanted(&self, slot: usize) -> impl Iterator<Item = &Node> {
        self.selected[slot].iter().map(|index| self.graph.node(*index)).filter(|node| node.release.is_installed())
    }

    /// The slots in the order in which their hooks run.
    pub(in crate::run) fn slots_in_turn(&self) -> Vec<usize> {
        self.in_turn((0..self.project.slots.len()).collect())
    }

    fn in_turn(&self, mut places: Vec<usize>) -> Vec<usize> {
        places.sort_unstable();
        if self.selection.reversed {
            places.reverse();
        }
        places
    }

    /// The file itself, and then its wanted releases.
    pub(in crate::run) fn hook_subjects(&self, slot: usize) -> Vec<Subject> {
        let nodes = self.in_turn(self.selected[slot].clone());
        let nodes = nodes.iter().map(|index| self.graph.node(*index)).filter(|node| node.release.is_installed());
        self.project.slots[slot].file().map(Subject::from).into_iter().chain(nodes.map(Subject::from)).collect()
    }

    /// Why a file cannot run. A need that seems undefined is blamed on the file that failed to declare it.
    pub(in crate::run) fn fault(&self, slot: usize) -> Option<Diagnostic> {
        let fault = self.graph.faults[slot].as_ref()?;
        let is_consequence = fault.is_volatile() && self.project.slots[slot].error().is_none();
        let cause = self.project.slots.iter().find_map(|other| other.error()).filter(|_| is_consequence);
        Some(cause.unwrap_or(fault).clone())
    }

    /// Takes every file as current. What the `prepare` hooks of later files did is no news to earlier ones.
    pub(in crate::run) fn settle(&mut self) -> Moment {
        self.read_at.clear();
        self.settled_at = self.now();
        self.settled_at
    }

    /// Whether reading the file now could give something else.
    pub(in crate::run) fn is_stale(&self, slot: usize) -> bool {
        self.is_out_of_date(slot) || self.next_to_read_alone(slot).is_some()
    }

    fn is_out_of_date(&self, slot: usize) -> bool {
        let then = self.read_at.get(self.key(slot)).copied().unwrap_or(self.settled_at);
        self.services.world.activity.may_differ_since(then)
            || self.graph.faults[slot].is_some() && self.now().has_news_since(then)
    }

    /// The file, or the highest one above it, whose commands have so far run only beside those of others.
    fn next_to_read_alone(&self, slot: usize) -> Option<FileKey> {
        let key = self.key(slot);
        let has_rivals = |file: &[_]| {
            let is_sibling = |other: &FileKey| {
                other.len() == file.len() && other.starts_with(&file[..file.len() - 1]) && other != file
            };
            file.len() == 1 && self.selection.is_one_of_many
                || self.project.slots.iter().any(|slot| is_sibling(&slot.key))
        };
        let mut files = (1..=key.len()).map(|depth| &key[..depth]).filter(|_| self.runs_commands);
        files.find(|file| !self.read_alone.contains(*file) && has_rivals(file)).map(<[_]>::to_vec)
    }

    /// Reads what helmfile would read only now: the file, and each file above it that nothing in `begun`
    /// has opened yet. If its own children have begun, only its releases are new. Slots may move.
    pub(in crate::run) async fn read_again<'a>(
        &mut self,
        slot: usize,
        begun: impl Iterator<Item = &'a FileKey>,
    ) -> Result<()> {
        let key = self.key(slot).clone();
        let now = self.now();
        let shared = |other: &FileKey| key.iter().zip(other).take_while(|(a, b)| a == b).count();
        let opened = begun.filter(|other| **other != key).map(shared).max().unwrap_or(0);
        let alone = self.next_to_read_alone(slot).filter(|_| !self.is_out_of_date(slot));
        let reopens = alone.is_some() || opened < key.len() || self.project.slots[slot].opened.is_err();
        let fresh = alone.unwrap_or_else(|| key[..key.len().min(opened + 1)].to_vec());

        let mut stale = Stale::default();
        if reopens {
            stale.files.insert(fresh.clone());
            self.read_alone.retain(|file| !file.starts_with(&fresh));
            self.read_alone.insert(fresh.clone());
        } else {
            stale.releases.insert(fresh.clone());
        }
        self.evaluate(stale).await?;
        let keys = self.project.slots.iter().map(|slot| &slot.key).filter(|key| key.starts_with(&fresh));
        self.read_at.extend(keys.map(|key| (key.clone(), now)));
        Ok(())
    }

    /// The next files that can be worked on side by side: a file that `stands_alone`, such as one with
    /// hooks, or all files up to the next of those. They are added to `visited`.
    pub(in crate::run) async fn next_batch(
        &mut self,
        visited: &mut HashSet<FileKey>,
        stands_alone: impl Fn(&Self, usize) -> bool,
    ) -> Result<Vec<usize>> {
        loop {
            let mut pending = self.slots_in_turn().into_iter().filter(|slot| !visited.contains(self.key(*slot)));
            let Some(first) = pending.next() else { return Ok(Vec::new()) };
            if self.is_stale(first) {
                self.read_again(first, visited.iter()).await?;
                continue;
            }
            let joins = |slot: &usize| {
                !self.runs_commands && !stands_alone(self, first) && !stands_alone(self, *slot) && !self.is_stale(*slot)
            };
            let batch: Vec<usize> = [first].into_iter().chain(pending.take_while(joins)).collect();
            visited.extend(batch.iter().map(|slot| self.key(*slot).clone()));
            return Ok(batch);
        }
    }
}
