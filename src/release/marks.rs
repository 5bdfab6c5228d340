//! Notes on a release's records what later runs need not find out again.

use std::time::Duration;

use std::collections::BTreeSet;

use serde_json::json;

use super::sweep::Leftovers;
use super::target::Target;
use super::{Engine, Input, Intent, ReleasePlan};
use crate::cluster::{ApiError, marks};
use crate::diagnostic::Diagnostic;
use crate::plan::{History, Revision};

impl Engine {
    /// Writes the fingerprint and the mark of a release that has no work, unless they stand already.
    pub async fn stamp(&self, input: &Input, plan: &ReleasePlan) {
        if let (false, Ok(basis)) = (plan.has_work(), plan.basis())
            && basis.intent != Intent::Uninstall
            && let Ok(target) = self.target_of(input, plan).await
        {
            target.stamp(&basis.history, &basis.leftovers, basis.fingerprint.as_deref()).await;
        }
    }
}

impl Target<'_> {
    pub fn mark(&self) -> Option<String> {
        self.input.mark.as_deref().map(marks::short_digest)
    }

    /// The saved plan that is being applied, as records name it.
    pub fn saved_plan(&self) -> Option<String> {
        self.engine.options.saved_plan.as_deref().map(marks::short_digest)
    }

    pub fn is_by_saved_plan(&self, revision: &Revision) -> bool {
        revision.saved_plan.is_some() && revision.saved_plan == self.saved_plan()
    }

    /// A rollback takes no labels, and the saved plan must not mistake its own for someone else's change.
    pub async fn own_up_to(&self, rollback: &Revision) {
        if let (Some(plan), Some(records)) = (self.saved_plan(), &self.cluster.records) {
            let labels = json!({marks::PLAN: format!("{plan}.{}", rollback.number)});
            let marking = records.patch(&self.id, rollback, json!({"metadata": {"labels": labels}}));
            // Without the mark, the plan is refused as stale.
            let _ = tokio::time::timeout(Duration::from_secs(2), marking).await;
        }
    }

    /// The release is deployed either way, so a failure is only a warning.
    pub async fn stamp(&self, history: &History, leftovers: &Leftovers, fingerprint: Option<&str>) {
        match self.cancel.unless_stopped(self.write_stamps(history, leftovers, fingerprint)).await {
            // Whoever changed the record meanwhile has the say.
            Ok(Err(error)) if !error.is_conflict() && !error.is_not_found() => {
                self.warn_for_cluster(
                    Diagnostic::new("cannot mark Helm's records, so runs will be slower").note(error.brief()),
                );
            }
            _ => {}
        }
    }

    async fn write_stamps(
        &self,
        history: &History,
        leftovers: &Leftovers,
        fingerprint: Option<&str>,
    ) -> Result<(), ApiError> {
        let (Some(records), Some(latest), false) = (&self.cluster.records, history.latest(), self.is_rehearsal())
        else {
            return Ok(());
        };
        let searched = history.unswept().into_iter().filter(|failed| leftovers.searched.contains(&failed.number));
        for failed in searched.filter(|_| !leftovers.incomplete).collect::<Vec<_>>() {
            records.patch(&self.id, failed, json!({"metadata": {"annotations": {marks::SWEPT: "true"}}})).await?;
        }
        let sealed = fingerprint.map(|fingerprint| latest.seal(fingerprint)).or(latest.fingerprint.clone());
        let paths = more_secret_paths(&latest.secret_paths, &self.input.secret_paths);
        if !latest.is_healthy() || sealed == latest.fingerprint && self.mark() == latest.mark && paths.is_none() {
            return Ok(());
        }
        let mut metadata =
            json!({"labels": {marks::PROJECT: self.mark()}, "annotations": {marks::FINGERPRINT: sealed}});
        paths.into_iter().for_each(|paths| metadata["annotations"][marks::SECRET_PATHS] = paths.into());
        records.patch(&self.id, latest, json!({"metadata": metadata})).await
    }
}

/// All paths as JSON, unless the stored ones cover the current ones. Too many are cut short, which only masks more.
fn more_secret_paths(stored: &[Vec<String>], current: &[Vec<String>]) -> Option<String> {
    const LONGEST: usize = 16 << 10;
    if current.iter().all(|path| stored.iter().any(|known| path.starts_with(known))) {
        return None;
    }
    let all = || stored.iter().chain(current);
    let cut =
        |depth: usize| json!(all().map(|path| &path[..depth.min(path.len())]).collect::<BTreeSet<_>>()).to_string();
    (0..=all().map(Vec::len).max()?).rev().map(cut).find(|text| text.len() <= LONGEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_paths_only_grow_and_always_fit_an_annotation() {
        let path = |text: &str| text.split('.').map(str::to_owned).collect::<Vec<_>>();
        assert_eq!(more_secret_paths(&[path("db")], &[path("db.password")]), None);
        assert_eq!(more_secret_paths(&[path("a")], &[path("b.c")]).unwrap(), r#"[["a"],["b","c"]]"#);
        let many: Vec<_> = (0..5000).map(|number| path(&format!("users.{number}"))).collect();
        assert_eq!(more_secret_paths(&[], &many).unwrap(), r#"[["users"]]"#);
    }
}
