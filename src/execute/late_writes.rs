//! Once a run has lost its Lease, a request that it had sent may yet undo the work of the run that has it now.

use super::marks::Marks;
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::Release;
use crate::manifest::{ObjectRef, Owner};
use crate::plan::{Executed, Reader, ReleasePlan};

/// Has the next run upgrade each release that may have been hit. What helm does late to its own shows in the history.
pub async fn note(release: &Release<'_>, plan: &ReleasePlan, executed: &Executed) {
    if let Err(error) = try_to_note(release, plan, executed).await {
        let warning = Diagnostic::new("cannot note that it has written beside another run").note(error.message());
        release.warn(warning.hint("run `orch apply --drift`"));
    }
}

async fn try_to_note(release: &Release<'_>, plan: &ReleasePlan, executed: &Executed) -> Result<()> {
    // Its own has ended with the Lease.
    let release = Release { cancel: release.engine.cancel.clone(), ..release.clone() };
    let mut hit = Vec::new();
    if executed.has_repaired() {
        hit.push((release.owner(), ObjectRef::of_release(&release.id.name)));
    }

    // Another release may have made an object anew before helm deleted it by name.
    let deleted = &plan.effects.deletes;
    if executed.has_run_helm() && !deleted.is_empty() {
        let reader = super::reader::ClusterReader::new(&release, Default::default(), None);
        for name in release.records()?.installed_in(&release.id.namespace).await? {
            let other = Owner { namespace: release.id.namespace.clone(), name };
            hit.extend(reader.listed_by(&other, deleted).await?.pop().map(|object| (other, object.id)));
        }
    }

    for (owner, object) in hit {
        if let Some(marks) = Marks::of(&Release { id: release.id_of(&owner), ..release.clone() }) {
            marks.note_incomplete(plan, &object, None).await?;
        }
    }
    Ok(())
}
