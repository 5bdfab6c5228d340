//! Finds how an object was last deployed that helm takes for new: one that comes from another release, or that orch has
//! taken out of a record so that helm would not delete it.

use std::collections::HashMap;

use futures::lock::Mutex;

use super::Reader;
use crate::diagnostic::{Kind, Result};
use crate::manifest::{Manifest, Metadata, Object, ObjectRef, Owner, strays};
use crate::plan::{Fact, Goal, ObjectFacts, Ownership, Situation};

/// The newest version of each object that a release has had. Each release is read when that is first needed.
#[derive(Default)]
pub struct Disowned(Mutex<HashMap<Owner, HashMap<ObjectRef, Object>>>);

impl Disowned {
    /// Notes the fields that the chart has dropped since. They go only after helm, as the object serves until then.
    pub async fn note(&self, reader: &dyn Reader, situation: &Situation, object: &mut ObjectFacts<'_>) -> Result<()> {
        let (Some(owner), Some(wanted), Some(live)) = (last_owner(situation, object), object.wanted, object.lasting())
        else {
            return Ok(());
        };
        let mut read = self.0.lock().await;
        if !read.contains_key(owner) {
            read.insert(owner.clone(), versions(reader, situation, owner).await?);
        }
        let Some(former) = read[owner].get(&object.id).filter(|former| former.api_version == wanted.api_version) else {
            return Ok(());
        };

        let dropped = strays::find(std::slice::from_ref(former), &[wanted], live.body.clone()).fields;
        object.disowned = (!dropped.is_empty()).then(|| Object { id: wanted.id.clone(), ..former.clone() });
        object.strayed.extend(dropped.into_iter().map(|field| format!("the removal of {field}")));
        Ok(())
    }
}

/// Nothing unless the object names a release, and is new to this one. A server-side apply removes fields by itself.
fn last_owner<'a>(situation: &'a Situation, object: &'a ObjectFacts) -> Option<&'a Owner> {
    let is_new = object.stored.is_none() && situation.goal() == Goal::Present && situation.method.patches();
    // Another chart may have kept a Secret's content with `lookup`.
    let is_data = object.id.holds_data() || object.id.is("", "Secret") || object.lasting()?.is_kept();
    match &object.ownership {
        _ if !is_new || is_data || !object.id.is_built_in() => None,
        Ownership::Ours => Some(&situation.release.owner),
        // The other release may go on using it.
        _ if situation.release.policy_for(situation.intent).shares_objects => None,
        Ownership::Other(owner) | Ownership::Former(owner) => Some(owner),
        Ownership::Nobody | Ownership::Unread => None,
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
