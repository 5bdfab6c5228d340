//! Finds how an object was last deployed that helm takes for new: one that comes from another release, or that orch has
//! taken out of a record so that helm would not delete it.

use std::collections::HashMap;

use futures::lock::Mutex;

use super::Reader;
use crate::diagnostic::{Kind, Result};
use crate::manifest::{Manifest, Object, ObjectRef, Owner};
use crate::plan::{Fact, Goal, ObjectFacts, Ownership, Situation};

/// The newest version of each object that a release has had. Each release is read when that is first needed.
#[derive(Default)]
pub struct Disowned(Mutex<HashMap<Owner, HashMap<ObjectRef, Object>>>);

impl Disowned {
    /// Nothing unless the object names a release, and is new to this one.
    pub async fn version_of(
        &self,
        reader: &dyn Reader,
        situation: &Situation,
        object: &ObjectFacts<'_>,
    ) -> Result<Option<Object>> {
        let (release, policy) = (&situation.release, situation.release.policy_for(situation.intent));
        let owner = match &object.ownership {
            _ if object.stored.is_some() || situation.goal() != Goal::Present => return Ok(None),
            Ownership::Ours => &release.owner,
            Ownership::Other(owner) | Ownership::Former(owner) if policy.moved_from.contains(owner) => owner,
            // The other release may go on using it, and another chart may have kept a Secret's content with `lookup`.
            _ if policy.shares_objects || object.id.is("", "Secret") => return Ok(None),
            Ownership::Other(owner) | Ownership::Former(owner) => owner,
            Ownership::Nobody | Ownership::Unread => return Ok(None),
        };
        let mut read = self.0.lock().await;
        if !read.contains_key(owner) {
            read.insert(owner.clone(), versions(reader, situation, owner).await?);
        }
        Ok(read[owner].get(&object.id).cloned())
    }
}

async fn versions(reader: &dyn Reader, situation: &Situation, owner: &Owner) -> Result<HashMap<ObjectRef, Object>> {
    let mut listed = Vec::new();
    for header in reader.journal_of(owner).await? {
        let entry = reader.journal_entry(&header).await;
        match entry.and_then(|entry| Manifest::parse(&entry.manifest.unwrap_or_default(), &owner.namespace)) {
            // Helm would not read it at all, so a damaged one stops nothing.
            Err(error) if error.kind() == Kind::Other => reader.warn(error),
            manifest => listed.extend(manifest?.objects),
        }
    }
    if *owner != situation.release.owner && reader.is_installed(owner).await? == Fact::Known(true) {
        let wanted = Vec::from_iter(situation.wanted.objects.iter().map(|object| situation.apis.canonical(&object.id)));
        listed.extend(reader.listed_by(owner, &wanted).await?);
    }
    Ok(listed.into_iter().map(|object| (situation.apis.canonical(&object.id), object)).collect())
}
