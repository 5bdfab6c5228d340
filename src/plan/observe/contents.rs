//! Finds what the data that a change deletes still holds: bound claims, and the objects in a Namespace or of a CRD.

use std::collections::HashSet;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;

use super::Reader;
use crate::diagnostic::Result;
use crate::manifest::{Address, CommonStatus, LiveObject, Metadata, ObjectRef, Owner, WorkloadSpec, group_of};
use crate::plan::deletion::Data;
use crate::plan::{Dependents, Fact, Facts, Goal, Live, ObjectFacts, Problem, ReleasePlan, Situation};

struct Search<'a> {
    reader: &'a dyn Reader,
    situation: &'a Situation,
    /// By this release.
    deleted: HashSet<&'a ObjectRef>,
}

pub async fn read(reader: &dyn Reader, plan: &ReleasePlan, facts: &mut Facts<'_>) -> Result<()> {
    let search = Search { reader, situation: &plan.situation, deleted: plan.effects.deletes.iter().collect() };
    for trouble in &plan.troubles {
        let (Some(id), Problem::DataLoss(data)) = (&trouble.object, &trouble.problem) else { continue };
        for object in facts.objects.iter_mut().chain(&mut facts.hooks).filter(|object| object.id == *id) {
            object.contents = Some(search.lost_with(object, data).await?);
        }
    }
    Ok(())
}

fn is_bound(live: &LiveObject) -> bool {
    live.status::<CommonStatus>().phase == "Bound"
        || live.body["spec"]["volumeName"].as_str().is_some_and(|name| !name.is_empty())
}

fn joined(parts: Vec<Fact<Vec<ObjectRef>>>) -> Fact<Vec<ObjectRef>> {
    let is_whole = !parts.contains(&Fact::Forbidden);
    let found = Vec::from_iter(parts.into_iter().filter_map(Fact::known).flatten());
    if is_whole || !found.is_empty() { Fact::Known(found) } else { Fact::Forbidden }
}

impl Search<'_> {
    async fn lost_with(&self, object: &ObjectFacts<'_>, data: &Data) -> Result<Fact<Vec<ObjectRef>>> {
        let mut parts = Vec::new();
        match (data, &object.dependents) {
            (Data::Itself, _) => parts.push(self.held_by(&object.id, &object.live).await?),
            (Data::UnknownClaims, _) => parts.push(Fact::Forbidden),
            (Data::Claims(_), _) if object.id.is_stateful_set() => parts.push(self.claims_of_pods(object).await?),
            (Data::Claims(_) | Data::Dependents(_), Dependents::Found(owned)) => {
                for address in owned.iter().filter_map(|id| self.situation.apis.anywhere(id)) {
                    parts.push(self.held_by(&address.id, &self.reader.object(&address).await?).await?);
                }
            }
            _ => {}
        }
        Ok(joined(parts))
    }

    async fn held_by(&self, id: &ObjectRef, live: &Live) -> Result<Fact<Vec<ObjectRef>>> {
        let live = match live {
            Live::Present(live) if !live.is_terminating() => live,
            Live::Present(_) | Live::Absent => return Ok(Fact::none()),
            Live::Unread | Live::Forbidden(_) => return Ok(Fact::Forbidden),
        };
        let apis = &self.situation.apis;
        let mut parts = Vec::new();
        let kinds = if id.is_crd() {
            Vec::from_iter(apis.kinds_of(&live.spec()).into_iter().next())
        } else if id.is_namespace() {
            parts.extend(self.is_an_api_server_down().await?.then_some(Fact::Forbidden));
            apis.kinds_in(&id.name)
        } else {
            return Ok(Fact::Known(Vec::from_iter(is_bound(live).then(|| id.clone()))));
        };
        parts.extend(try_join_all(kinds.iter().map(|kind| self.remaining(id, kind))).await?);
        Ok(joined(parts))
    }

    /// Then discovery lacks its kinds. A CRD's API is silent too for a moment, as it comes or goes, and holds nothing.
    async fn is_an_api_server_down(&self) -> Result<bool> {
        for (group, version) in self.situation.apis.silent_with_objects() {
            match self.reader.object(&Address::of::<APIService>("", &format!("{version}.{group}"))).await? {
                Live::Absent => {}
                Live::Present(api) if api.body["spec"]["service"].is_null() => {}
                Live::Present(_) | Live::Unread | Live::Forbidden(_) => return Ok(true),
            }
        }
        Ok(false)
    }

    /// The objects of one kind that would go only because `holder` does.
    async fn remaining(&self, holder: &ObjectRef, kind: &Address) -> Result<Fact<Vec<ObjectRef>>> {
        let Fact::Known(listed) = self.reader.list_metadata(kind).await? else { return Ok(Fact::Forbidden) };
        let remains = |live: &ObjectMeta| {
            let id = ObjectRef { namespace: live.namespace().into(), name: live.name().into(), ..kind.id.clone() };
            let is_data = holder.is_crd() || id.holds_data();
            // An owner is counted in its place.
            let is_derived = !is_data && !live.owner_references().is_empty();
            let counts =
                !live.is_terminating() && !is_derived && !is_default(&id, live) && !self.goes_anyway(&id, live);
            counts.then_some(id)
        };
        Ok(Fact::Known(listed.iter().filter_map(remains).collect()))
    }

    fn goes_anyway(&self, id: &ObjectRef, live: &ObjectMeta) -> bool {
        let release = &self.situation.release;
        let is_deleted = |id: &ObjectRef| self.deleted.contains(id) || release.neighbours.deleted.contains(id);
        let owners = live.owner_references().iter().map(|owner| ObjectRef {
            name: owner.name.clone(),
            kind: owner.kind.clone(),
            group: group_of(&owner.api_version).to_owned(),
            namespace: id.namespace.clone(),
        });
        let is_uninstalled = |owner: Owner| {
            release.neighbours.uninstalled.contains(&owner)
                || owner == release.owner && self.situation.goal() == Goal::Absent
        };
        is_deleted(id)
            || owners.map(|owner| self.situation.apis.canonical(&owner)).any(|owner| is_deleted(&owner))
            || recorded_release(live).is_some_and(is_uninstalled)
    }

    /// The bound claims of a StatefulSet's pods: of all if it is deleted, and else of those that it is scaled down by.
    async fn claims_of_pods(&self, set: &ObjectFacts<'_>) -> Result<Fact<Vec<ObjectRef>>> {
        let kind = Address::of::<PersistentVolumeClaim>(&set.id.namespace, "");
        let (Some(live), Fact::Known(claims)) = (set.lasting(), self.reader.list(&kind).await?) else {
            return Ok(Fact::Forbidden);
        };
        let spec: WorkloadSpec = live.spec();
        let staying = set.wanted.filter(|wanted| wanted.hook_events().next().is_none()).map(|wanted| {
            let mut spec: WorkloadSpec = wanted.spec();
            spec.replicas.get_or_insert(1);
            spec
        });
        let goes = |claim: &&LiveObject| match spec.claim_of(&set.id.name, claim.name()) {
            Some((_, ordinal)) => staying.as_ref().is_none_or(|staying| !staying.has_ordinal(ordinal)),
            None => staying.is_none() && claim.owner_references().iter().any(|owner| owner.uid == live.uid()),
        };
        let lost = claims.iter().filter(|claim| is_bound(claim) && !claim.is_terminating()).filter(goes);
        Ok(Fact::Known(lost.map(|claim| ObjectRef { name: claim.name().to_owned(), ..kind.id.clone() }).collect()))
    }
}

/// The release whose revision or backup it is.
fn recorded_release(live: &ObjectMeta) -> Option<Owner> {
    let name = match live.label("owner")? {
        "helm" => live.label("name")?,
        "orch" => live.label("orch/release-v1")?,
        _ => return None,
    };
    Some(Owner { namespace: live.namespace().to_owned(), name: name.to_owned() })
}

/// What Kubernetes, OpenShift or Istio puts into every namespace.
fn is_default(id: &ObjectRef, live: &ObjectMeta) -> bool {
    match id.kind.as_str() {
        "ServiceAccount" => matches!(&*id.name, "default" | "builder" | "deployer"),
        "ConfigMap" => matches!(&*id.name, "kube-root-ca.crt" | "openshift-service-ca.crt" | "istio-ca-root-cert"),
        "Secret" => live.annotation("kubernetes.io/service-account.name").is_some(),
        "RoleBinding" => id.name.starts_with("system:"),
        _ => false,
    }
}
