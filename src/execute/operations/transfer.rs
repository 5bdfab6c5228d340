//! Takes objects out of another release's records, and gives them back.

use super::perform;
use crate::diagnostic::Result;
use crate::engine::{Digest, Release};
use crate::execute::lease::LockedRelease;
use crate::execute::reader::ClusterReader;
use crate::manifest::{Manifest, ObjectRef, Owner};
use crate::plan::{Goal, History, Intent, Operation, Reader, ReleasePlan, Reply, Situation, operation};

pub fn take_from<'a>(release: &'a Release<'a>, owner: &'a Owner, objects: &'a [ObjectRef]) -> Reply<'a, ()> {
    let taking = async move {
        // Else two releases that swap objects would each wait for the other's Lease.
        if ClusterReader::new(release, Digest::default(), None).listed_by(owner, objects).await?.is_empty() {
            return Ok(());
        }
        edit(release, owner, |history| operation::disown(history, Goal::Present, objects)).await
    };
    Box::pin(async move { taking.await.map_err(|error| error.context(format!("release {owner}"))) })
}

/// `text` is the object as that release had it.
pub fn give_to<'a>(release: &'a Release<'a>, owner: &'a Owner, text: &'a str, run: &'a str) -> Reply<'a, ()> {
    let giving = async move {
        let objects = Manifest::parse(text, &owner.namespace)?.objects;
        edit(release, owner, |history| operation::list_returned(history, run, &objects)).await
    };
    Box::pin(async move { giving.await.map_err(|error| error.context(format!("release {owner}"))) })
}

async fn edit(release: &Release<'_>, owner: &Owner, edits: impl Fn(&History) -> Vec<Operation>) -> Result<()> {
    let other = LockedRelease::take(Release { id: release.id_of(owner), ..release.clone() }, Goal::Absent).await?;
    let history = other.seen().history;
    let operations = edits(&history);
    let situation = Situation::new(other.release.declaration(), Intent::Apply, release.cluster.apis(), history);
    let plan = ReleasePlan::of_records(situation, release.cluster.now());

    let mut outcome = Ok(());
    for operation in &operations {
        outcome = perform(&other, operation, &plan).await.map(drop);
        if outcome.is_err() {
            break;
        }
    }
    other.free().await;
    outcome
}
