//! Finds how a release last had an object that orch has taken out of its records, so that helm would not delete it.

use futures::lock::Mutex;

use super::Reader;
use crate::diagnostic::{Kind, Result};
use crate::manifest::{Manifest, Object};
use crate::plan::{Goal, ObjectFacts, Ownership, Situation};

/// All that the release's journal lists, the newest entry's first. It is read when that is first needed.
#[derive(Default)]
pub struct Disowned(Mutex<Option<Vec<Object>>>);

impl Disowned {
    /// Nothing unless the object names the release, and comes back into it.
    pub async fn version_of(
        &self,
        reader: &dyn Reader,
        situation: &Situation,
        object: &ObjectFacts<'_>,
    ) -> Result<Option<Object>> {
        if object.stored.is_some() || object.ownership != Ownership::Ours || situation.goal() != Goal::Present {
            return Ok(None);
        }
        let mut listed = self.0.lock().await;
        if listed.is_none() {
            *listed = Some(in_journal(reader, &situation.release.owner.namespace).await?);
        }
        Ok(listed.iter().flatten().find(|one| situation.apis.canonical(&one.id) == object.id).cloned())
    }
}

async fn in_journal(reader: &dyn Reader, namespace: &str) -> Result<Vec<Object>> {
    let mut listed = Vec::new();
    for header in reader.journal().await?.iter().rev() {
        let entry = reader.journal_entry(header).await;
        match entry.and_then(|entry| Manifest::parse(&entry.manifest.unwrap_or_default(), namespace)) {
            // Helm would not read it at all, so a damaged one stops nothing.
            Err(error) if error.kind() == Kind::Other => reader.warn(error),
            manifest => listed.extend(manifest?.objects),
        }
    }
    Ok(listed)
}
