//! One environment's project and graph, kept as helmfile would have read each file at its turn.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::hooks::{Hooks, Subject};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::{Graph, NeedsPolicy, Node, Shard, skipped_file_warnings};
use crate::hook::HookEvent;
use crate::plan::schedule::replan::Moment;
use crate::project::Services;
use crate::project::config::Order;
use crate::source::Learned;
use crate::state::{self, FileKey, MayRun, Project, Stale};

/// Which releases take part.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection {
    /// Without it, `needs` are not looked at.
    pub needs: Option<NeedsPolicy>,
    pub shard: Option<Shard>,
    /// `destroy` takes files and releases from the last to the first.
    pub reversed: bool,
    /// A file's commands run only once it is asked for. Otherwise all files run theirs side by side, at the start.
    pub takes_turns: bool,
}

impl Selection {
    fn graph_of(self, project: &Project) -> Graph {
        self.needs.map_or_else(|| Graph::select(project), |needs| Graph::build(project, needs))
    }
}

pub struct Workspace {
    pub services: Arc<Services>,
    pub options: state::Options,
    pub project: Arc<Project>,
    pub graph: Arc<Graph>,
    /// Whether any release was selected before a shard was cut out.
    pub had_selected: bool,
    pub hooks: Arc<Hooks>,
    selection: Selection,
    /// The selected nodes of each slot, in helmfile's order.
    selected: Vec<Vec<usize>>,
    /// When a file was read, if that was after `loaded_at`.
    read_at: HashMap<FileKey, Moment>,
    loaded_at: Moment,
    /// Files that have run their commands, and so are never opened again.
    commanded: HashSet<FileKey>,
    /// Files whose releases had to be known before their turn. They are read again at it.
    previewed: HashSet<FileKey>,
    /// helmfile's group of each node.
    groups: Vec<usize>,
    slots: HashMap<FileKey, usize>,
    /// So many slots, in turn, are known to have been in a batch.
    batched: usize,
    learned: Learned,
    reread: Reread,
}

/// What has been read anew.
pub enum Reread {
    /// Slots and nodes may have moved.
    Project,
    /// Only these slots. Their nodes stand where they stood, or after all others.
    Slots(Vec<usize>),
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
            loaded_at: Moment::default(),
            commanded: HashSet::new(),
            previewed: HashSet::new(),
            groups: Vec::new(),
            slots: HashMap::new(),
            batched: 0,
            learned: Learned::default(),
            reread: Reread::Project,
        };
        let may_run = if selection.takes_turns { MayRun::Nothing } else { MayRun::Everything };
        workspace.evaluate(Stale { may_run, ..Stale::default() }).await?;
        workspace.preview_if_needed().await?;
        workspace.loaded_at = workspace.now();
        Ok(workspace)
    }

    async fn evaluate(&mut self, stale: Stale) -> Result<()> {
        self.evaluate_from(self.project.clone(), stale).await
    }

    async fn evaluate_from(&mut self, earlier: Arc<Project>, stale: Stale) -> Result<()> {
        let (options, selection) = (self.options.clone(), self.selection);
        let evaluate = move |services: &Services| {
            services.world.forget_what_programs_may_have_changed();
            let project = services
                .world
                .activity
                .evaluating(&options.environment, || earlier.reload(&services.evaluator, &options, &stale))?;
            let learned = services.world.sources.learn(&project);
            super::config_search::warn_of_nested(&*services.world, &services.config, &project);
            let mut graph = selection.graph_of(&project);
            let had_selected = graph.nodes().any(|node| node.selected);
            if let Some(shard) = selection.shard.filter(|_| !project.slots.iter().any(state::Slot::awaits_turn)) {
                graph.keep_shard(shard, &project, services.config.order == Order::Files)?;
            }
            Ok((project, graph, had_selected, learned))
        };
        let (project, graph, had_selected, learned) = self.services.compute(evaluate).await?;

        graph.warnings.iter().for_each(|warning| self.services.warn(warning.clone()));
        if !project.slots.iter().any(state::Slot::awaits_turn) {
            let skipped = skipped_file_warnings(&project, &self.options.environment);
            skipped.into_iter().for_each(|warning| self.services.warn(warning));
        }

        (self.batched, self.learned, self.reread) = (0, learned, Reread::Project);
        self.groups = graph.groups();
        self.slots = project.slots.iter().enumerate().map(|(slot, state)| (state.key.clone(), slot)).collect();
        self.selected = vec![Vec::new(); project.slots.len()];
        graph.selected_in_order().into_iter().for_each(|index| self.selected[graph.node(index).slot].push(index));
        (self.project, self.graph, self.had_selected) = (Arc::new(project), Arc::new(graph), had_selected);
        Ok(())
    }

    /// Every shard must work out the same split, and a need may name a release of a later file. helmfile has neither,
    /// and only they make commands run before their turn.
    async fn preview_if_needed(&mut self) -> Result<()> {
        let slots = &self.project.slots;
        let waiting = || slots.iter().filter(|slot| slot.awaits_turn());
        let lacks_a_need = |(slot, fault): (&state::Slot, &Option<Diagnostic>)| {
            fault.as_ref().is_some_and(Diagnostic::is_volatile) && slot.error().is_none()
        };
        let has_others = self.graph.nodes().next().is_some() || waiting().nth(1).is_some();
        let is_needed =
            (self.selection.shard.is_some() && has_others) || slots.iter().zip(&self.graph.faults).any(lacks_a_need);
        if !is_needed || waiting().next().is_none() {
            return Ok(());
        }

        let waiting: HashSet<_> = waiting().map(|slot| slot.key.clone()).collect();
        let is_open = |key: &FileKey| self.slot_of(key).is_some_and(|slot| slots[slot].opened.is_ok());
        let (releases, files) = waiting.iter().cloned().partition(is_open);
        self.evaluate(Stale { files, releases, may_run: MayRun::Everything }).await?;
        self.previewed.extend(waiting);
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
    pub fn slots_in_turn(&self) -> Vec<usize> {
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
    pub fn hook_subjects(&self, slot: usize) -> Vec<Subject> {
        let nodes = self.in_turn(self.selected[slot].clone());
        let nodes = nodes.iter().map(|index| self.graph.node(*index)).filter(|node| node.release.is_installed());
        self.project.slots[slot].file().map(Subject::from).into_iter().chain(nodes.map(Subject::from)).collect()
    }

    pub fn listens(&self, slot: usize, event: HookEvent) -> bool {
        self.hook_subjects(slot).iter().any(|subject| subject.listens(event))
    }

    /// Why a file cannot run. A need that seems undefined is blamed on the file that failed to declare it.
    pub fn fault(&self, slot: usize) -> Option<Diagnostic> {
        let fault = self.graph.faults[slot].as_ref()?;
        let is_consequence = fault.is_volatile() && self.project.slots[slot].error().is_none();
        let cause = self.project.slots.iter().find_map(|other| other.error()).filter(|_| is_consequence);
        Some(cause.unwrap_or(fault).clone())
    }

    /// Takes these files as current. What the programs of the files beside them did is no news to them.
    pub fn settle(&mut self, slots: &[usize]) {
        let now = self.now();
        self.read_at.extend(slots.iter().map(|slot| (self.project.slots[*slot].key.clone(), now)));
    }

    /// Whether reading the file now could give something else.
    pub fn is_stale(&self, slot: usize) -> bool {
        let (key, now) = (self.key(slot), self.now());
        let then = self.read_at.get(key).copied().unwrap_or(self.loaded_at);
        let may_differ = self.selection.takes_turns && now.has_programs_since(then)
            || self.services.world.activity.may_differ_since(then)
            || self.graph.faults[slot].is_some() && now.has_news_since(then);
        may_differ && self.previewed_above(key).is_none()
    }

    /// Whether the file, or one above it, has commands that are yet to run.
    pub fn awaits_turn(&self, slot: usize) -> bool {
        self.project.slots[slot].awaits_turn() || self.previewed_above(self.key(slot)).is_some()
    }

    /// Whether the commands of the file, or of one above it, have run.
    pub fn has_run_commands(&self, slot: usize) -> bool {
        let key = self.key(slot);
        (1..=key.len()).any(|depth| self.commanded.contains(&key[..depth]))
    }

    fn previewed_above<'a>(&self, key: &'a FileKey) -> Option<&'a [(usize, std::path::PathBuf)]> {
        (1..=key.len()).map(|depth| &key[..depth]).find(|file| self.previewed.contains(*file))
    }

    /// Reads the file, or the highest one above it that [awaits its turn](Self::awaits_turn), with its commands. Slots
    /// may move.
    pub async fn run_commands(&mut self, slot: usize) -> Result<()> {
        let previewed = self.previewed_above(self.key(slot)).map(<[_]>::to_vec);
        let reopens = previewed.is_some() || self.project.slots[slot].opened.is_err();
        let key = previewed.unwrap_or_else(|| self.key(slot).clone());
        let reopens = reopens && !self.commanded.contains(&key);

        self.previewed.retain(|file| !file.starts_with(&key));
        self.commanded.insert(key.clone());
        self.read(key.clone(), reopens, MayRun::File(key)).await
    }

    /// Reads what helmfile would read only now, short of commands: the file, and each file above it that nothing in
    /// `begun` has opened yet. If its own children have begun, only its releases are new. Slots may move.
    pub async fn read_again<'a>(&mut self, slot: usize, begun: impl Iterator<Item = &'a FileKey>) -> Result<()> {
        let key = self.key(slot).clone();
        let shared = |other: &FileKey| key.iter().zip(other).take_while(|(a, b)| a == b).count();
        let opened = begun.filter(|other| **other != key).map(shared).chain(self.commanded.iter().map(shared));
        let opened = opened.max().unwrap_or(0);

        let has_failed = self.project.slots[slot].opened.is_err() && !self.commanded.contains(&key);
        let may_run = if self.selection.takes_turns { MayRun::Nothing } else { MayRun::Everything };
        self.read(key[..key.len().min(opened + 1)].to_vec(), opened < key.len() || has_failed, may_run).await
    }

    async fn read(&mut self, key: FileKey, reopens: bool, may_run: MayRun) -> Result<()> {
        let mut stale = Stale { may_run, ..Stale::default() };
        if reopens { &mut stale.files } else { &mut stale.releases }.insert(key.clone());
        self.evaluate_file(&key, stale).await?;
        self.preview_if_needed().await?;

        // The files that it names stand directly before it.
        let (now, end) = (self.now(), self.slot_of(&key).map_or(0, |slot| slot + 1));
        let keys =
            self.project.slots[..end].iter().rev().map(|slot| &slot.key).take_while(|other| other.starts_with(&key));
        self.read_at.extend(keys.map(|key| (key.clone(), now)));
        Ok(())
    }

    /// Every file of a project may be read at its turn, so one that bears on no other costs only itself.
    async fn evaluate_file(&mut self, key: &FileKey, stale: Stale) -> Result<()> {
        let chain: Option<Vec<usize>> = (1..=key.len()).map(|depth| self.slots.get(&key[..depth]).copied()).collect();
        let is_leaf = |slot: &usize| slot.checked_sub(1).is_none_or(|before| !self.key(before).starts_with(key));
        let Some((slot, chain)) = self.slot_of(key).filter(is_leaf).zip(chain) else {
            return self.evaluate(stale).await;
        };

        let (project, options, asked) = (self.project.clone(), self.options.clone(), stale.clone());
        let reread = move |Services { world, evaluator, .. }: &Services| {
            world.forget_what_programs_may_have_changed();
            if project.lists_other_files(slot, evaluator) {
                return Ok(None);
            }
            Ok(world.activity.evaluating(&options.environment, || project.reread(&chain, evaluator, &options, &asked)))
        };
        let mut read = self.services.compute(reread).await?.unwrap_or_default();
        let Some(new) = read.pop() else { return self.evaluate(stale).await };

        // Its commands have run, so whatever follows must keep what they gave.
        let rest = Stale { may_run: stale.may_run, ..Stale::default() };
        if !read.is_empty() || !self.follow_file(slot, &new) {
            let mut kept = Project::clone(&self.project);
            kept.slots[slot] = new;
            kept.slots.extend(read);
            return self.evaluate_from(Arc::new(kept), rest).await;
        }
        Arc::make_mut(&mut self.project).slots[slot] = new;
        self.learned = self.services.world.sources.learn_of_slot(&self.project, self.learned, slot);
        if let Reread::Slots(slots) = &mut self.reread {
            slots.push(slot);
        }
        Ok(())
    }

    /// Since the last call.
    pub fn take_reread(&mut self) -> Reread {
        std::mem::replace(&mut self.reread, Reread::Slots(Vec::new()))
    }

    /// Brings the graph up to date with the `new` content of a slot. Returns false if it must be built anew.
    fn follow_file(&mut self, slot: usize, new: &state::Slot) -> bool {
        let (graph, old) = (Arc::make_mut(&mut self.graph), &self.project.slots[slot]);
        if !old.awaits_turn() {
            return graph.exchange(slot, old, new);
        }
        if new.awaits_turn() {
            return true;
        }
        // A shard is cut out, and skipped files are judged, once no file waits.
        if !self.project.slots[slot + 1..].iter().any(state::Slot::awaits_turn) {
            return false;
        }

        let part = self.selection.graph_of(&Project::of(new.clone()));
        let Some(first) = graph.append(slot, &part) else { return false };
        part.warnings.iter().for_each(|warning| self.services.warn(warning.clone()));
        self.groups.extend(part.groups());
        self.selected[slot] = part.selected_in_order().into_iter().map(|index| first + index).collect();
        self.had_selected |= !self.selected[slot].is_empty();
        true
    }

    /// The next files that can be worked on side by side: a file that `stands_alone`, such as one with
    /// hooks, or all files up to the next of those. They are added to `visited`.
    pub async fn next_batch(
        &mut self,
        visited: &mut HashSet<FileKey>,
        stands_alone: impl Fn(&Self, usize) -> bool,
    ) -> Result<Vec<usize>> {
        loop {
            let count = self.project.slots.len();
            let is_reversed = self.selection.reversed;
            let slot_at = move |turn: usize| if is_reversed { count - 1 - turn } else { turn };
            while self.batched < count && visited.contains(self.key(slot_at(self.batched))) {
                self.batched += 1;
            }
            let mut pending = (self.batched..count).map(slot_at).filter(|slot| !visited.contains(self.key(*slot)));
            let Some(first) = pending.next() else { return Ok(Vec::new()) };
            if self.is_stale(first) {
                self.read_again(first, visited.iter()).await?;
            } else if self.awaits_turn(first) {
                self.run_commands(first).await?;
            } else {
                let is_plain =
                    |slot: usize| !stands_alone(self, slot) && !self.is_stale(slot) && !self.awaits_turn(slot);
                let batch: Vec<_> =
                    [first].into_iter().chain(pending.take_while(|slot| is_plain(first) && is_plain(*slot))).collect();
                visited.extend(batch.iter().map(|slot| self.key(*slot).clone()));
                return Ok(batch);
            }
        }
    }
}
