//! Which releases of a wave the later waves may change.

use std::collections::HashSet;

use crate::graph::{self, Node, ReleaseId};

/// What the waves after one may change.
#[derive(Clone, Default)]
pub struct LaterWaves {
    /// Releases are told by name, since each environment may give one another namespace.
    names: HashSet<String>,
    /// Those of each planned environment that changes any, and whether they change. Even a name may differ.
    planned: Vec<Vec<(Node, bool)>>,
    is_unknown: bool,
}

impl LaterWaves {
    /// For an environment that is planned only at its turn, or by another job with no saved plan.
    pub fn add_unknown(&mut self) {
        self.is_unknown = true;
    }

    pub fn add_changed(&mut self, release: &ReleaseId) {
        self.names.insert(release.name.clone());
    }

    /// Takes all declared releases of an environment, each with whether it changes.
    pub fn add_planned(&mut self, releases: Vec<(Node, bool)>) {
        if releases.iter().any(|(_, changes)| *changes) {
            self.planned.push(releases);
        }
    }

    /// For each release of one environment.
    pub fn may_change(&self, own: &[&Node]) -> Vec<bool> {
        let mut changed = Vec::from_iter(own.iter().map(|node| self.is_unknown || self.names.contains(&node.id.name)));
        for releases in &self.planned {
            let partners = graph::pair(own, &Vec::from_iter(releases.iter().map(|(node, _)| node)));
            for (is_changed, partner) in changed.iter_mut().zip(partners) {
                *is_changed |= partner.is_some_and(|index| releases[index].1);
            }
        }
        changed
    }
}
