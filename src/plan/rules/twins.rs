//! Which declarations are of one release, however their context and namespace are spelled.

use std::collections::HashMap;

use super::neighbours::ClusterIdentity;
use crate::graph::ReleaseId;

/// One of several declarations with the same namespace and name.
pub struct Namesake<'a, C> {
    /// As it is written.
    pub id: &'a ReleaseId,
    pub cluster: Option<C>,
}

/// A declaration that may repeat an earlier one, and so must wait for that. Each is named by its place.
#[derive(Debug, PartialEq)]
pub struct Twin {
    pub later: usize,
    pub waits_for: usize,
    /// The nearest that it surely repeats.
    pub repeats: Option<usize>,
}

/// The groups of places whose `targets` have one namespace and name, in order.
pub fn namesakes(targets: &[ReleaseId]) -> Vec<Vec<usize>> {
    let mut by_name: HashMap<_, Vec<usize>> = HashMap::new();
    for (place, target) in targets.iter().enumerate() {
        by_name.entry((&target.namespace, &target.name)).or_default().push(place);
    }

    let mut groups = Vec::from_iter(by_name.into_values().filter(|places| places.len() > 1));
    groups.sort_unstable();
    groups
}

pub fn among<C: ClusterIdentity>(namesakes: &[Namesake<C>]) -> Vec<Twin> {
    let nearest = |later: usize, is_alike: fn(&C, &C) -> bool| {
        (0..later).rfind(|earlier| match (&namesakes[*earlier].cluster, &namesakes[later].cluster) {
            (Some(first), Some(second)) => is_alike(first, second),
            _ => namesakes[*earlier].id == namesakes[later].id,
        })
    };
    let twin = |later| Some(Twin { later, waits_for: nearest(later, C::resembles)?, repeats: nearest(later, C::is) });
    (0..namesakes.len()).filter_map(twin).collect()
}
