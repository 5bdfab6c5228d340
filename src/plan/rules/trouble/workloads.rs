//! Where helm reports success, or failure, and the workloads tell otherwise.

use crate::manifest::at_start::{changes_content, keeps_former_content};
use crate::manifest::workload::pod_template;
use crate::manifest::{Object, ObjectRef, WorkloadSpec, claim_size, waiting};
use crate::plan::{Fact, Facts, Fix, ObjectFacts, Patch, Problem, SmallClaim, Trouble};

/// The claims that a StatefulSet has made keep their size, whatever its templates say.
pub(super) fn small_claims(set: &ObjectFacts) -> Vec<Trouble> {
    let Some(sought) = &set.small_claims else { return Vec::new() };
    let Fact::Known(claims) = sought else {
        let former =
            set.lasting().zip(set.wanted).and_then(|(live, wanted)| claim_size::outgrown(&live.body, &wanted.body));
        let kept = |[size, wanted]: [String; 2]| Problem::SmallClaim {
            size,
            wanted,
            growth: Err("its claims may not be listed".to_owned()),
        };
        return Vec::from_iter(former.map(|sizes| Trouble::of(&set.id, kept(sizes))));
    };
    let trouble = |claim: &SmallClaim| {
        let growth = match claim.growth.refusal() {
            // A diff of the whole claim may follow.
            Some(refusal) => Err(refusal.shown.lines().next().unwrap_or_default().to_owned()),
            None => Ok(Fix { fields: vec!["its size".to_owned()], patch: Patch::Json(claim.patch.clone()) }),
        };
        Trouble::of(&claim.id, Problem::SmallClaim { size: claim.size.clone(), wanted: claim.wanted.clone(), growth })
    };
    claims.iter().map(trouble).collect()
}

/// A Secret or ConfigMap changes, and the pods that have read it at their start do not.
pub(super) fn stale_readers(facts: &Facts, source: &ObjectFacts) -> Option<Problem> {
    let is_source = source.id.is("", "Secret") || source.id.is("", "ConfigMap");
    let (stored, wanted) = source.stored.zip(source.wanted).filter(|_| is_source)?;
    if !changes_content(stored, wanted) {
        return None;
    }

    let goes_on = |workload: &&ObjectFacts| {
        let Some((stored, wanted)) = workload.stored.zip(workload.wanted) else { return false };
        let is_beside = wanted.keeps_pods_running() && workload.id.namespace == source.id.namespace;
        is_beside
            && pod_template(&stored.body) == pod_template(&wanted.body)
            && keeps_former_content(&wanted.body, &source.id)
    };
    let own = facts.objects.iter().filter(goes_on).map(|workload| &workload.id);
    let readers: Vec<ObjectRef> = own.chain(&source.other_readers).cloned().collect();
    (!readers.is_empty()).then_some(Problem::StaleReaders(readers))
}

/// Helm 4 would wait in vain for a healthy object.
pub(super) fn endless_wait(facts: &Facts) -> Option<Trouble> {
    let is_short_lived = |job: &Object| {
        let lives = job.expires().then(|| job.spec::<WorkloadSpec>().ttl_seconds_after_finished).flatten();
        lives.is_some_and(|seconds| seconds.unsigned_abs() < facts.outlasts_jobs_by.as_secs())
    };
    let why = |object: &ObjectFacts| {
        let is_text = object.will_confuse_wait
            || object.lasting().is_some_and(|live| waiting::has_generation_as_text(&live.body));
        match object.wanted? {
            _ if is_text => Some("has text for its `observedGeneration`"),
            job if is_short_lived(job) => Some("may be gone before the rest is ready"),
            _ => None,
        }
    };
    let trouble = |object: &ObjectFacts| Some(Trouble::of(&object.id, Problem::EndlessWait { why: why(object)? }));
    facts.objects.iter().filter(|_| facts.runs_helm && facts.waits_by_watching).find_map(trouble)
}
