//! Notes on a release's records what later runs need not find out again.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::cluster::{ApiError, Records, marks, provenance};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Release, secret_paths};
use crate::helm::Verb;
use crate::manifest::ObjectRef;
use crate::plan::deletion::ADOPTED;
use crate::plan::prune::Authorship;
use crate::plan::{Fingerprint, History, ReleasePlan, Revision, object_digest};

/// Writes labels and annotations, and nothing else, so it needs no Lease.
pub struct Marks<'a> {
    release: &'a Release<'a>,
    records: &'a Records,
}

/// What [`Marks::stamp`] is given.
pub struct Stamps {
    pub history: History,
    pub searched: Option<Vec<u32>>,
    pub fingerprint: Option<Fingerprint>,
}

impl<'a> Marks<'a> {
    /// Nothing if the records are elsewhere, or the run is to write nothing.
    pub fn of(release: &'a Release<'a>) -> Option<Self> {
        let records = release.cluster.records.as_ref().filter(|_| !release.settings.is_dry_run)?;
        Some(Self { release, records })
    }

    fn project(&self) -> Option<String> {
        self.release.input.mark.as_ref().map(|mark| marks::short_digest(&mark.project))
    }

    fn naming_label(&self, revision: u32) -> Option<String> {
        self.release.input.mark.as_ref().map(|mark| format!("{}.{revision}", mark.naming))
    }

    fn authorship(&self) -> Option<Authorship> {
        let mark = self.release.input.mark.as_ref()?;
        Some(Authorship::Named(mark.naming, Some(mark.sources.clone())))
    }

    /// The saved plan that is being applied, as records name it.
    fn saved_plan(&self) -> Option<String> {
        self.release.engine.options.saved_plan.as_deref().map(marks::short_digest)
    }

    /// The flags by which helm marks the revision that it is about to make.
    pub fn label_flags(&self, plan: &ReleasePlan, run: &str, is_to_be_compared: bool) -> Vec<String> {
        let situation = &plan.situation;
        let history = &situation.history;
        let revision = history.next_number();
        // A release that has moved out of a project must not be pruned by it.
        let was_marked = history.is_installed() && history.latest().is_some_and(|latest| latest.mark.is_some());
        let labels = [
            (marks::RUN, Some(format!("{run}.{revision}"))),
            (marks::PLAN, self.saved_plan().map(|plan| format!("{plan}.{revision}"))),
            (marks::PROJECT, self.project().or(was_marked.then(|| "null".to_owned()))),
            (marks::NAMING, self.naming_label(revision)),
            (marks::LOOKS_UP, situation.render.map(|render| format!("{}.{revision}", render.may_look_up_secrets))),
            (marks::UNCOMPARED, is_to_be_compared.then(|| format!("true.{revision}"))),
        ];
        let labels = labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let of_digests = self.secret_labels(history).into_iter().chain(adopted_labels(plan));
        let of_digests = of_digests.map(|(name, value)| (name, value.unwrap_or("null".into())));
        let of_run =
            self.release.engine.provenance.get().map(|own| provenance::labels(own, revision)).unwrap_or_default();
        let chart = self.release.input.chart.iter();
        let of_chart = chart.flat_map(|chart| provenance::chart_labels(&chart.name, &chart.version, revision));
        labels
            .chain(of_digests)
            .chain(of_run)
            .chain(of_chart)
            .map(|(name, value)| format!("--labels={name}={value}"))
            .collect()
    }

    /// Helm carries labels over, so those that are no longer needed are removed.
    fn secret_labels(&self, history: &History) -> Vec<(String, Option<String>)> {
        let digests_of = |revision: &Revision| secret_paths::digests(&revision.secret_paths, &revision.secret_digests);
        let before = history.latest().filter(|_| history.is_installed()).map(|latest| latest.secret_digests.clone());

        let flags = self.release.input.settings.flags(Verb::Upgrade, self.release.helm.major()).unwrap_or_default();
        let reuses_values = flags.iter().any(|flag| flag.contains("reuse-values"));
        // Without a render of its own, the run deploys the stored manifest again.
        let secrets = &self.release.input.secrets;
        let kept =
            history.base().filter(|_| reuses_values || !secrets.is_rendered()).map(digests_of).unwrap_or_default();
        secret_paths::labels(&before.unwrap_or_default(), &secret_paths::digests(&secrets.paths(), &kept))
    }

    /// A rollback takes no labels, and neither a saved plan nor `--prune` must take it for someone else's change.
    pub async fn own_up_to(&self, rollback: &Revision) {
        let mut metadata = self.project_marks(rollback.number);
        if let Some(plan) = self.saved_plan() {
            metadata["labels"][marks::PLAN] = format!("{plan}.{}", rollback.number).into();
        }
        if let Some(mut own) = self.release.engine.provenance.get().cloned() {
            // Unless going back is what the run is for, it takes back its own change.
            own.undoes = own.undoes.or_else(|| (!self.release.input.is_sent_back).then(|| own.run.clone()));
            for (name, value) in provenance::labels(&own, rollback.number) {
                metadata["labels"][name] = value.into();
            }
        }
        let marking = self.records.mark(&self.release.id, rollback, metadata);
        let _ = tokio::time::timeout(Duration::from_secs(2), marking).await;
    }

    /// Tells later runs that the helm of revision `own` has run beside another. Nobody else writes to that record.
    pub async fn mark_overtaken(&self, history: &History, own: u32) {
        let Some(latest) = history.latest() else { return };
        if latest.number != own {
            let patch = json!({"annotations": {marks::OVERTAKEN: latest.number.to_string()}});
            if let Err(error) = self.records.mark(&self.release.id, history.get(own).unwrap_or(latest), patch).await {
                let warning = Diagnostic::new("cannot note that helm has run beside another").note(error.brief());
                self.release.warn(warning.hint("run `orch sync` for this release"));
            }
        }
    }

    /// For `history`, since Helm's own status says `deployed`. It is not worth a second error.
    pub async fn note_failure(&self, revision: u32) {
        let marking = async {
            let history = self.records.history(&self.release.id).await.ok()?;
            let own = history.latest().filter(|latest| latest.number == revision && latest.is_healthy())?;
            let labels = json!({"labels": {marks::FAILED: format!("true.{revision}")}});
            self.records.mark(&self.release.id, own, labels).await.ok()
        };
        let _ = tokio::time::timeout(Duration::from_secs(5), marking).await;
    }

    fn project_marks(&self, revision: u32) -> Json {
        let sources = self.release.input.mark.as_ref();
        json!({
            "labels": {marks::PROJECT: self.project(), marks::NAMING: self.naming_label(revision)},
            "annotations": {marks::NAME_SOURCES: sources.map(|mark| json!(mark.sources).to_string())},
        })
    }

    pub async fn note_incomplete(
        &self,
        plan: &ReleasePlan,
        object: &ObjectRef,
        scale: Option<i64>,
    ) -> Result<(), ApiError> {
        let history = self.records.history(&self.release.id).await?;
        let Some(latest) = history.latest() else { return Ok(()) };
        let mut scales = latest.scales.clone();
        scales.extend(scale.map(|replicas| (object.to_string(), replicas)));
        let notes = json!({marks::INCOMPLETE: object.to_string(), marks::SCALES: json!(scales).to_string()});

        // The mark goes with an object that is recreated, and orch may be killed before its successor has one.
        let mut adopted = latest.adopted.clone();
        let live = plan.replaced.get(object).filter(|live| plan.counts_as_adopted(object, live));
        adopted.extend(live.map(|_| object_digest(object)));
        let labels = BTreeMap::from_iter(marks::digest_labels(marks::adopted_digests, &latest.adopted, &adopted));
        self.records.mark(&self.release.id, latest, json!({"annotations": notes, "labels": labels})).await
    }

    pub async fn forget_fingerprint(&self) -> Result<(), ApiError> {
        let history = self.records.history(&self.release.id).await?;
        let Some(latest) = history.latest().filter(|latest| latest.fingerprint.is_some()) else { return Ok(()) };
        self.records.mark(&self.release.id, latest, json!({"annotations": {marks::FINGERPRINT: null}})).await
    }

    /// `searched` names the failed revisions whose leftovers are dealt with. The release is deployed either way, so
    /// a failure is only a warning.
    pub async fn stamp(&self, history: &History, searched: Option<&[u32]>, fingerprint: Option<&Fingerprint>) {
        match self
            .release
            .cancel
            .unless_stopped(self.write_stamps(history, searched.unwrap_or_default(), fingerprint))
            .await
        {
            // Whoever changed the record meanwhile has the say.
            Ok(Err(error)) if !error.is_conflict() && !error.is_not_found() => {
                self.release.warn_for_cluster(
                    Diagnostic::new("cannot annotate Helm's release Secrets, so runs will be slower")
                        .note(error.brief()),
                );
            }
            _ => {}
        }
    }

    async fn write_stamps(
        &self,
        history: &History,
        searched: &[u32],
        fingerprint: Option<&Fingerprint>,
    ) -> Result<(), ApiError> {
        let Some(latest) = history.latest() else { return Ok(()) };
        for failed in history.unswept() {
            if searched.contains(&failed.number) {
                self.records.mark(&self.release.id, failed, json!({"annotations": {marks::SWEPT: "true"}})).await?;
            }
        }

        let sealed = fingerprint.and_then(|fingerprint| fingerprint.mark_for(latest)).or(latest.fingerprint.clone());
        let paths = [&latest.secret_paths[..], &self.release.input.secrets.paths()].concat();
        let digests = secret_paths::digests(&paths, &latest.secret_digests);
        let is_marked = self.project() == latest.mark && self.authorship().is_none_or(|own| own == latest.authorship);
        if !latest.is_healthy()
            || sealed == latest.fingerprint && is_marked && digests == latest.secret_digests && !latest.uncompared
        {
            return Ok(());
        }

        let mut metadata = self.project_marks(latest.number);
        metadata["labels"][marks::UNCOMPARED] = Json::Null;
        metadata["annotations"][marks::FINGERPRINT] = sealed.into();
        for (name, value) in secret_paths::labels(&latest.secret_digests, &digests) {
            metadata["labels"][name] = value.into();
        }
        self.records.mark(&self.release.id, latest, metadata).await
    }
}

/// Under `force` helm wipes each object's mark, and orch may be killed before it has written that again.
fn adopted_labels(ReleasePlan { situation, origins, .. }: &ReleasePlan) -> Vec<(String, Option<String>)> {
    let wiped = origins.iter().filter(|(_, origin)| situation.method.replaces && origin == ADOPTED);
    let latest = situation.history.latest().filter(|_| situation.history.is_installed());
    let before = latest.map(|latest| latest.adopted.clone()).unwrap_or_default();
    marks::digest_labels(marks::adopted_digests, &before, &wiped.map(|(object, _)| object_digest(object)).collect())
}
