//! Who still wants an object that a release lets go of.

use std::sync::Arc;

use crate::manifest::{Manifest, Object, ObjectRef, Owner};
use crate::plan::{Departure, Goal};

#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    /// The chart now has it under `crds/`.
    Crds,
    /// The chart now has it as a hook.
    Hook,
    /// The release's other objects mount it, live in it, or are of its kind.
    OwnUse,
    /// Another release renders or uses it.
    Use(Owner),
    /// Another release has deployed it too, and goes on doing so.
    Shared(Owner),
    /// This object lives in it or is of its kind, and is to be kept.
    Holds(ObjectRef),
    /// This state file or release may use it, and the run cannot tell.
    Unknown(String),
    /// It has come to leave the release only at its turn, so nobody was asked.
    Unasked,
    /// Another release of this run will take it over.
    Transfer(Owner),
    /// The saved plan keeps it, for a reason that this job may not see.
    Reviewed,
}

/// A release that stays on the cluster, whether or not the run selects or even declares it.
#[derive(Clone, Debug)]
pub struct Neighbour {
    pub owner: Owner,
    /// What it will have deployed after the run. Absent if RBAC hides its records.
    pub manifest: Option<Arc<Manifest>>,
    /// What it has deployed today, as far as that is known.
    pub deployed: Arc<Manifest>,
}

/// All on one cluster that may need what a release lets go of.
#[derive(Clone, Debug, Default)]
pub struct Neighbourhood {
    pub releases: Vec<Neighbour>,
    /// Objects that are to outlive their release.
    pub kept: Vec<ObjectRef>,
    pub unknown: Vec<Unknown>,
}

/// A state file that is read later, or a release that cannot be rendered or read. Any data within its reach stays.
#[derive(Clone, Debug)]
pub struct Unknown {
    pub name: String,
    /// Absent if it may be in any.
    pub namespace: Option<String>,
}

/// Whether other releases need a piece of data.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    None,
    Of(Owner),
    /// This one may, and its records cannot be read. Then the data must not go.
    Unknown(Owner),
}

/// A release as it is to become.
pub struct Outlook<'a> {
    pub goal: Goal,
    pub namespace: &'a str,
    pub wanted: &'a Manifest,
}

impl Wish {
    /// Whether it keeps only data. Any other object can be made anew by whoever wants it.
    pub fn is_only_for_data(&self) -> bool {
        matches!(self, Self::OwnUse | Self::Use(_) | Self::Holds(_) | Self::Unknown(_) | Self::Unasked)
    }

    /// Whether the object has a new place, so that it is no leftover of a failed revision.
    pub fn is_new_home(&self) -> bool {
        matches!(self, Self::Crds | Self::Hook | Self::Transfer(_))
    }
}

/// `is_it` tells the object among others, and `stored` is the object as the release had it.
pub fn wish_for(
    is_it: impl Fn(&Object) -> bool,
    stored: Option<&Object>,
    release: &Outlook,
    of_others: Option<&Wish>,
) -> Option<Wish> {
    let is_used = |stored: &Object| {
        let holds_records = release.goal != Goal::Absent && is_namespace(&stored.id, release.namespace);
        holds_records || stored.id.holds_data() && release.wanted.deployed().any(|other| other.relies_on(stored))
    };

    if release.wanted.crds.iter().any(&is_it) {
        Some(Wish::Crds)
    } else if release.wanted.hooks.iter().any(|hook| !hook.is_test() && is_it(hook)) {
        Some(Wish::Hook)
    } else {
        of_others.cloned().or_else(|| stored.is_some_and(is_used).then_some(Wish::OwnUse))
    }
}

impl Neighbourhood {
    /// Who else still needs `departure`. The error is a release that may, and whose records RBAC hides.
    pub fn wish_for(&self, departure: &Departure, own: Option<&Owner>) -> Result<Option<Wish>, Owner> {
        if departure.data.is_none() {
            return Ok(self.sharer_of(&departure.id, own).cloned().map(Wish::Shared));
        }
        // The release's own use of what it drops is known by now, but not that of what goes with it.
        let wish = |(id, data): (&ObjectRef, &Object)| {
            self.wish_for_data(id, data, own.filter(|_| *id == departure.id)).transpose()
        };
        departure.all_data().find_map(wish).transpose()
    }

    fn wish_for_data(&self, id: &ObjectRef, data: &Object, own: Option<&Owner>) -> Result<Option<Wish>, Owner> {
        match need_for(id, data, &self.releases, own) {
            Need::Of(user) => return Ok(Some(Wish::Use(user))),
            Need::Unknown(hidden) => return Err(hidden),
            Need::None => {}
        }

        let is_held = |kept: &&ObjectRef| {
            is_namespace(id, &kept.namespace) || data.defines().is_some_and(|(group, kind)| kept.is(group, kind))
        };
        let reaches =
            |one: &&Unknown| id.namespace.is_empty() || one.namespace.as_ref().is_none_or(|own| *own == id.namespace);
        let unknown = || self.unknown.iter().find(reaches).map(|one| Wish::Unknown(one.name.clone()));
        Ok(self.kept.iter().find(is_held).cloned().map(Wish::Holds).or_else(unknown))
    }

    fn sharer_of(&self, id: &ObjectRef, own: Option<&Owner>) -> Option<&Owner> {
        let is_it = |object: &Object| {
            let is_beside = id.namespace.is_empty() || object.id.namespace == id.namespace;
            object.id.is(&id.group, &id.kind) && object.id.name == id.name && is_beside
        };
        let shares = |other: &&Neighbour| {
            let lists = |manifest: &Arc<Manifest>| manifest.objects.iter().any(is_it);
            Some(&other.owner) != own && lists(&other.deployed) && other.manifest.as_ref().is_some_and(lists)
        };
        self.releases.iter().find(shares).map(|other| &other.owner)
    }
}

/// `data` lives at `id`. A release that drops it and stays is named as `own`, since it is among the neighbours too.
pub fn need_for(id: &ObjectRef, data: &Object, neighbours: &[Neighbour], own: Option<&Owner>) -> Need {
    let mut others = neighbours.iter().filter(|other| Some(&other.owner) != own);
    let uses = |other: &&Neighbour| {
        let holds_records = is_namespace(id, &other.owner.namespace);
        let mut objects = other.manifest.iter().flat_map(|manifest| manifest.deployed().chain(&manifest.crds));
        objects.any(|object| holds_records || needs(object, data))
    };
    if let Some(user) = others.clone().find(uses) {
        return Need::Of(user.owner.clone());
    }

    // What lies in a namespace is of no use to a release in another.
    let may_use = |other: &Neighbour| id.namespace.is_empty() || id.namespace == other.owner.namespace;
    let hidden = others.find(|other| other.manifest.is_none() && may_use(other));
    hidden.map_or(Need::None, |other| Need::Unknown(other.owner.clone()))
}

fn is_namespace(id: &ObjectRef, name: &str) -> bool {
    id.is_namespace() && id.name == name
}

fn needs(other: &Object, data: &Object) -> bool {
    let is_anywhere = data.id.holds_data() && !data.id.is("", "PersistentVolumeClaim");
    let is_namesake = other.id.is(&data.id.group, &data.id.kind) && other.id.name == data.id.name;
    is_namesake && (is_anywhere || other.id.namespace == data.id.namespace) || other.relies_on(data)
}
