//! Hands out each step once all that it waits for has finished.

use std::collections::{BTreeSet, HashMap};

use petgraph::Direction::Incoming;
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::schedule::{Edge, Outline, Rank, Step, Steps};

pub struct Frontier {
    steps: Steps,
    waiting_for: Vec<usize>,
    /// Something that the step needs has failed.
    doomed: Vec<bool>,
    ready: BTreeSet<(Rank, NodeIndex)>,
    taken: HashMap<Step, NodeIndex>,
}

impl Frontier {
    pub fn new(outline: &Outline) -> Self {
        let steps = outline.steps();
        let waiting_for: Vec<_> =
            steps.node_indices().map(|node| steps.edges_directed(node, Incoming).count()).collect();
        let ready =
            steps.node_indices().filter(|node| waiting_for[node.index()] == 0).map(|node| (steps[node].1, node));
        Self {
            ready: ready.collect(),
            doomed: vec![false; waiting_for.len()],
            waiting_for,
            steps,
            taken: HashMap::new(),
        }
    }

    /// The ready step that helmfile would run first, and whether all that it needs has succeeded.
    pub fn take(&mut self) -> Option<(Step, bool)> {
        loop {
            let (_, node) = self.ready.pop_first()?;
            let (step, viable) = (self.steps[node].0, !self.doomed[node.index()]);
            if step != Step::Pass {
                self.taken.insert(step, node);
                return Some((step, viable));
            }
            self.release(node, viable);
        }
    }

    /// A step that was not taken from this frontier is ignored.
    pub fn finish(&mut self, step: Step, succeeded: bool) {
        if let Some(node) = self.taken.remove(&step) {
            self.release(node, succeeded && !self.doomed[node.index()]);
        }
    }

    fn release(&mut self, node: NodeIndex, succeeded: bool) {
        for edge in self.steps.edges(node) {
            let next = edge.target();
            self.doomed[next.index()] |= !succeeded && *edge.weight() == Edge::Need;
            self.waiting_for[next.index()] -= 1;
            if self.waiting_for[next.index()] == 0 {
                self.ready.insert((self.steps[next].1, next));
            }
        }
    }
}
