//! What must be read to tell who on a cluster still needs the objects that a run lets go of. `wish` then decides.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use crate::manifest::{Manifest, ObjectRef};
use crate::plan::{Departure, ReleasePlan};

/// What a run knows of a declared release's future.
#[derive(Clone, Debug)]
pub enum Prospect {
    Uninstalled,
    Changed {
        deployed: Arc<Manifest>,
        wanted: Arc<Manifest>,
    },
    Unchanged,
    /// It is to be installed, and the run has no plan for it.
    Unplanned,
    /// It is not to be installed, and this run leaves it alone.
    AsDeployed,
}

/// Where to learn what a release needs.
#[derive(Debug)]
pub enum Evidence<'a> {
    None,
    Plan {
        deployed: &'a Arc<Manifest>,
        wanted: &'a Arc<Manifest>,
    },
    Record,
    /// Helm's record lacks the chart's `crds/`.
    RecordAndCrds,
    /// Its files may ask for more than it has deployed.
    RecordAndRender,
}

impl Prospect {
    /// For a release that the run does not uninstall.
    pub fn of(plan: Option<&ReleasePlan>, is_wanted: bool) -> Self {
        match plan.map(|plan| (plan, plan.manifest())) {
            Some((plan, Some(wanted))) => {
                Self::Changed { deployed: plan.situation.base.clone(), wanted: wanted.clone() }
            }
            Some((_, None)) => Self::Unchanged,
            None if is_wanted => Self::Unplanned,
            None => Self::AsDeployed,
        }
    }

    /// `near` are the departures [within its reach](within_reach).
    pub fn evidence(&self, near: &[&Departure]) -> Evidence<'_> {
        match self {
            Self::Uninstalled => Evidence::None,
            Self::Changed { deployed, wanted } => Evidence::Plan { deployed, wanted },
            Self::Unchanged if near.iter().flat_map(|one| one.all_data()).any(|(id, _)| id.is_crd()) => {
                Evidence::RecordAndCrds
            }
            Self::Unplanned if near.iter().any(|departure| departure.data.is_some()) => Evidence::RecordAndRender,
            Self::Unchanged | Self::Unplanned | Self::AsDeployed => Evidence::Record,
        }
    }
}

/// Those that a release of `namespace` could need.
pub fn within_reach<'a>(leaving: &[&'a Departure], namespace: &str) -> Vec<&'a Departure> {
    leaving.iter().copied().filter(|one| one.id.namespace.is_empty() || one.id.namespace == namespace).collect()
}

/// Where the releases of other projects and tools may be that need some of the data, and what earlier uninstalls kept.
#[derive(Debug, Default, PartialEq)]
pub struct Search<'a> {
    /// The namespaces whose releases are listed.
    pub releases_in: BTreeSet<&'a str>,
    /// The namespaces whose objects are listed.
    pub objects_in: Vec<&'a str>,
    /// The groups and kinds whose objects are listed in all namespaces.
    pub kinds: Vec<(&'a str, &'a str)>,
}

impl<'a> Search<'a> {
    /// Nothing if no data goes.
    pub fn for_data_among(leaving: &[&'a Departure]) -> Option<Self> {
        let mut search: Option<Self> = None;
        for (id, data) in leaving.iter().flat_map(|one| one.all_data()) {
            let search = search.get_or_insert_default();
            if id.is_namespace() {
                search.releases_in.insert(&id.name);
                search.objects_in.push(&id.name);
            } else if let Some(kind) = data.defines() {
                search.kinds.push(kind);
            } else if !id.namespace.is_empty() {
                search.releases_in.insert(&id.namespace);
            }
        }
        search
    }
}

/// Whether another environment on the cluster may want it. `taken` are the objects that some release takes over.
pub fn concerns_others(departure: &Departure, taken: &HashSet<ObjectRef>) -> bool {
    departure.data.is_some() || departure.may_be_shared || taken.contains(&departure.id)
}
