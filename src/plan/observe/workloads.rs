//! What a change does not reach by itself: the claims of a StatefulSet, and other releases' readers of a Secret.

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::Reader;
use crate::diagnostic::Result;
use crate::manifest::at_start::{changes_content, keeps_former_content};
use crate::manifest::{Address, Metadata, Object, ObjectRef, WorkloadSpec, claim_size, quantity};
use crate::plan::{DryRun, Fact, Facts, Situation, SmallClaim};

const WORKLOADS: [fn(&str, &str) -> Address; 3] =
    [Address::of::<Deployment>, Address::of::<StatefulSet>, Address::of::<DaemonSet>];

/// A StatefulSet's templates hold only for the claims that it has yet to make.
pub async fn small_claims(reader: &dyn Reader, situation: &Situation, set: &Object) -> Result<Fact<Vec<SmallClaim>>> {
    let spec: WorkloadSpec = set.spec();
    if spec.claim_prefixes(&set.id.name).next().is_none() {
        return Ok(Fact::none());
    }
    let kind = Address::of::<PersistentVolumeClaim>(&set.id.namespace, "");
    let Fact::Known(claims) = reader.list(&kind).await? else { return Ok(Fact::Forbidden) };

    let mut found = Vec::new();
    for claim in claims.iter().filter(|claim| !claim.is_terminating()) {
        let Some((template, _)) = spec.claim_of(&set.id.name, claim.name()) else { continue };
        let size = claim_size::of(&claim.body);
        let wanted = claim_size::of_template(&set.body, template);
        let address = Address::of::<PersistentVolumeClaim>(&set.id.namespace, claim.name());
        if !quantity::is_less(size, wanted) || situation.wanted.objects.iter().any(|own| own.id == address.id) {
            continue;
        }

        let patch = claim_size::growing(size, wanted);
        let growth = reader.dry_run_patch(&address, &patch).await?.map_or_else(DryRun::Refused, |_| DryRun::Accepted);
        let [size, wanted] = [size, wanted].map(claim_size::spelled);
        found.push(SmallClaim { id: address.id, size, wanted, patch, growth });
    }
    Ok(Fact::Known(found))
}

/// A Secret that none of the release's own workloads reads is there for another release's, which are looked for.
pub async fn find_readers(reader: &dyn Reader, facts: &mut Facts<'_>) -> Result<()> {
    let own = Vec::from_iter(facts.objects.iter().filter_map(|object| object.wanted));
    let mut listed = Vec::new();
    for secret in facts.objects.iter_mut().filter(|object| object.id.is("", "Secret")) {
        let changes = secret.stored.zip(secret.wanted).is_some_and(|(stored, wanted)| changes_content(stored, wanted));
        if !changes || own.iter().any(|object| keeps_former_content(&object.body, &secret.id)) {
            continue;
        }

        let kinds = WORKLOADS.map(|address_of| address_of(&secret.id.namespace, ""));
        if listed.iter().all(|(kind, _)| *kind != kinds[0]) {
            let lists = try_join_all(kinds.iter().map(|kind| reader.list(kind))).await?;
            listed.extend(kinds.iter().cloned().zip(lists.into_iter().map(|list| list.known().unwrap_or_default())));
        }
        for (kind, workloads) in listed.iter().filter(|(kind, _)| kinds.contains(kind)) {
            let readers = workloads.iter().filter(|workload| keeps_former_content(&workload.body, &secret.id));
            let ids = readers.map(|workload| ObjectRef { name: workload.name().to_owned(), ..kind.id.clone() });
            secret.other_readers.extend(ids.filter(|id| own.iter().all(|object| object.id != *id)));
        }
    }
    Ok(())
}
