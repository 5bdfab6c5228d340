//! Finds how an object was last deployed that helm takes for new: one that comes from another release, that was a
//! hook, or that orch has taken out of a record so that helm would not delete it.

use std::collections::HashMap;

use futures::lock::Mutex;

use super::Reader;
use crate::diagnostic::{Kind, Result};
use crate::manifest::{Manifest, Metadata, Object, ObjectRef, Owner, strays};
use crate::plan::deletion::is_adopted;
use crate::plan::journal::Entry;
use crate::plan::{Fact, Goal, ObjectFacts, Ownership, Situation};

/// The newest version of each object that a release has had. Each release is read when that is first needed.
#[derive(Default)]
pub struct Disowned(Mutex<HashMap<Owner, HashMap<ObjectRef, Object>>>);

impl Disowned {
    /// Notes the fields that the chart has dropped since. They go only after helm, as the object serves until then.
    pub async fn note(&self, reader: &dyn Reader, situation: &Situation, object: &mut ObjectFacts<'_>) -> Result<()> {
        let Some((wanted, live)) = object.wanted.zip(object.lasting()).filter(|_| may_lose_fields(situation, object))
        else {
            return Ok(());
        };
        let former = self.last_version(reader, situation, object).await?;
        let Some(former) = former.filter(|former| former.api_version == wanted.api_version) else { return Ok(()) };

        let dropped = strays::find(std::slice::from_ref(&former), &[wanted], live.body.clone()).fields;
        object.disowned = (!dropped.is_empty()).then(|| Object { id: wanted.id.clone(), ..former });
        object.strayed.extend(dropped.into_iter().map(|field| format!("the removal of {field}")));
        Ok(())
    }

    async fn last_version(
        &self,
        reader: &dyn Reader,
        situation: &Situation,
        object: &ObjectFacts<'_>,
    ) -> Result<Option<Object>> {
        let owner = match &object.ownership {
            Ownership::Ours => &situation.release.owner,
            // A hook names no release.
            Ownership::Nobody if object.lasting().is_some_and(Metadata::is_hook) => {
                let mut hooks = situation.base.hooks.iter();
                return Ok(hooks.find(|hook| situation.apis.canonical(&hook.id) == object.id).cloned());
            }
            // The other release may go on using it.
            _ if situation.release.policy_for(situation.intent).shares_objects => return Ok(None),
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

/// Only an object that is new to the release, and no data. A server-side apply removes fields by itself, except in a Secret.
fn may_lose_fields(situation: &Situation, object: &ObjectFacts) -> bool {
    let is_secret = object.id.is("", "Secret");
    let is_undeployed = object.stored.is_none() || situation.history.last_good().is_none() && is_adopted(object);
    let is_new = is_undeployed && object.id.is_built_in() && (situation.method.patches() || is_secret);
    if situation.goal() != Goal::Present {
        return is_new && matches!(object.ownership, Ownership::Other(_) | Ownership::Former(_));
    }
    // Another chart may have kept a Secret's content with `lookup`.
    let may_be_kept = is_secret && (object.ownership != Ownership::Ours || is_adopted(object));
    is_new && !(object.id.holds_data() || may_be_kept || object.lasting().is_some_and(Metadata::is_kept))
}

/// A way back takes only what the other release has made anew, and has had to leave in place.
async fn versions(reader: &dyn Reader, situation: &Situation, owner: &Owner) -> Result<HashMap<ObjectRef, Object>> {
    let (apis, goes_forward) = (&situation.apis, situation.goal() == Goal::Present);
    // That release may be running, and it writes its journal before it edits its record.
    let mut listed = Vec::new();
    if goes_forward && *owner != situation.release.owner && reader.is_installed(owner).await? == Fact::Known(true) {
        let wanted = Vec::from_iter(situation.wanted.objects.iter().map(|object| apis.canonical(&object.id)));
        listed = reader.listed_by(owner, &wanted).await?;
    }

    let mut noted = Vec::new();
    for header in reader.journal_of(owner).await? {
        match reader.journal_entry(&header).await.and_then(|entry| objects_in(&entry, owner, goes_forward)) {
            // Helm would not read it at all, so a damaged one stops nothing.
            Err(error) if error.kind() == Kind::Other => reader.warn(error),
            objects => noted.extend(objects?),
        }
    }
    Ok(noted.into_iter().chain(listed).map(|object| (apis.canonical(&object.id), object)).collect())
}

/// Of two versions, the later one counts. A run that fails does not get to remove what an object has come with.
fn objects_in(entry: &Entry, owner: &Owner, goes_forward: bool) -> Result<Vec<Object>> {
    let own = if goes_forward { &entry.manifest } else { &entry.lasting };
    let brought = entry.objects.iter().filter(|_| goes_forward).flat_map(|former| &former.disowned);
    let mut objects = Vec::new();
    for text in own.iter().chain(brought) {
        objects.extend(Manifest::parse(text, &owner.namespace)?.objects);
    }
    Ok(objects)
}
