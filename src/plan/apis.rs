//! Which kinds a cluster serves, and where.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use super::{digest, removed_api};
use crate::manifest::{Address, CrdSpec, Object, ObjectRef, group_of};

const METRICS: &str = "metrics.k8s.io";
const OPERATOR_CATALOG: &str = "packages.operators.coreos.com";

/// Kinds that hold nobody's work, or that cannot be listed.
const PASSING_KINDS: [(&str, &str); 9] = [
    ("", "Binding"),
    ("", "Endpoints"),
    ("", "Event"),
    ("authorization.k8s.io", "LocalSubjectAccessReview"),
    ("coordination.k8s.io", "Lease"),
    ("discovery.k8s.io", "EndpointSlice"),
    ("events.k8s.io", "Event"),
    (METRICS, "PodMetrics"),
    (OPERATOR_CATALOG, "PackageManifest"),
];

#[derive(Debug, Default)]
pub struct Apis {
    /// Such as `v1.34.3`.
    pub version: String,
    pub major: String,
    pub minor: String,
    /// API versions that are listed but did not answer. While there is one, discovery is partial.
    pub silent: Vec<String>,
    /// Of the version and all that is served.
    pub digest: String,
    /// By kind, with the preferred version of a group first.
    kinds: HashMap<String, Vec<Resource>>,
    /// Sorted, once the discovery is complete.
    capabilities: Vec<String>,
}

#[derive(Clone, Debug)]
struct Resource {
    api_version: String,
    plural: String,
    namespaced: bool,
}

impl Apis {
    pub fn of_version(version: String, major: String, minor: String) -> Self {
        Self { version, major, minor, ..Self::default() }
    }

    /// Call it once every kind is added.
    pub fn complete(&mut self) {
        self.capabilities.sort_unstable();
        self.capabilities.dedup();
        self.digest = digest([&self.version].into_iter().chain(&self.capabilities).chain(&self.silent));
    }

    pub fn add(&mut self, api_version: &str, kind: &str, plural: &str, namespaced: bool) {
        let resource = Resource { api_version: api_version.to_owned(), plural: plural.to_owned(), namespaced };
        self.kinds.entry(kind.to_owned()).or_default().push(resource);
        self.note_kind(api_version, kind);
    }

    /// Helm also lists the kinds of subresources, such as `apps/v1/Scale`.
    pub fn note_kind(&mut self, api_version: &str, kind: &str) {
        self.capabilities.push(api_version.to_owned());
        self.capabilities.extend((!kind.is_empty()).then(|| format!("{api_version}/{kind}")));
    }

    /// What a chart finds in `.Capabilities.APIVersions`, sorted.
    pub fn capabilities(&self) -> &[String] {
        &self.capabilities
    }

    /// Takes `apps/v1` or `apps/v1/Deployment`.
    pub fn serves(&self, api: &str) -> bool {
        self.capabilities.binary_search_by(|served| served.as_str().cmp(api)).is_ok()
    }

    /// An object as a chart's `lookup` names it.
    pub fn named(&self, api_version: &str, kind: &str, namespace: &str, name: &str) -> Option<Address> {
        let [kind, namespace, name] = [kind, namespace, name].map(str::to_owned);
        self.pick(&ObjectRef { namespace, name, kind, group: String::new() }, |version| version == api_version)
    }

    fn pick(&self, id: &ObjectRef, suits: impl Fn(&str) -> bool) -> Option<Address> {
        let found = self.kinds.get(&id.kind)?.iter().find(|resource| suits(&resource.api_version))?;
        let namespace = if found.namespaced { id.namespace.clone() } else { String::new() };
        let id = ObjectRef { namespace, group: group_of(&found.api_version).to_owned(), ..id.clone() };
        Some(Address { id, api_version: found.api_version.clone(), plural: found.plural.clone() })
    }

    /// The object under the very API version that it names.
    pub fn exactly(&self, object: &Object) -> Option<Address> {
        self.pick(&object.id, |version| version == object.api_version)
    }

    /// The object under whichever version is served, also after its kind has moved to another group.
    pub fn anywhere(&self, id: &ObjectRef) -> Option<Address> {
        removed_api::homes(&id.group, &id.kind).find_map(|group| self.pick(id, |version| group_of(version) == group))
    }

    /// The kind that a CRD defines, in each version that is served.
    pub fn kinds_of(&self, crd: &CrdSpec) -> Vec<Address> {
        crd.served_apis().filter_map(|api| self.named(&api, crd.names.kind, "", "")).collect()
    }

    /// An object that was only listed. A CRD tells which kind it defines.
    pub fn stand_in_for(&self, id: &ObjectRef) -> Object {
        let defined = id.name.split_once('.').filter(|_| id.is_crd()).and_then(|(plural, group)| {
            let is_it = |resource: &Resource| resource.plural == plural && group_of(&resource.api_version) == group;
            let (kind, _) = self.kinds.iter().find(|(_, resources)| resources.iter().any(is_it))?;
            Some(json!({"spec": {"group": group, "names": {"kind": kind}}}))
        });
        Object { id: id.clone(), api_version: String::new(), text: String::new(), body: defined.unwrap_or_default() }
    }

    /// Each kind whose objects live in a namespace, in its preferred version, and hold somebody's work.
    pub fn kinds_in(&self, namespace: &str) -> Vec<Address> {
        let mut ids = BTreeSet::new();
        for (kind, resources) in &self.kinds {
            for resource in resources.iter().filter(|resource| resource.namespaced) {
                let [namespace, kind, group] = [namespace, kind, group_of(&resource.api_version)].map(str::to_owned);
                ids.insert(ObjectRef { namespace, name: String::new(), kind, group });
            }
        }
        ids.retain(|id| !PASSING_KINDS.iter().any(|(group, kind)| id.is(group, kind)));
        ids.iter().filter_map(|id| self.pick(id, |version| group_of(version) == id.group)).collect()
    }

    /// The group and version of each silent API whose kinds may hold somebody's work.
    pub fn silent_with_objects(&self) -> impl Iterator<Item = (&str, &str)> {
        let silent = self.silent.iter().filter_map(|api| api.split_once('/'));
        silent.filter(|(group, _)| !group.ends_with(METRICS) && *group != OPERATOR_CATALOG)
    }

    /// An id that is equal for all spellings of one object.
    pub fn canonical(&self, id: &ObjectRef) -> ObjectRef {
        self.anywhere(id).map_or_else(|| id.clone(), |address| address.id)
    }

    /// An object as a user names it, by `Kind` or `Kind.group`. A built-in kind wins over a namesake.
    pub fn by_kind(&self, kind: &str, namespace: &str, name: &str) -> Option<Address> {
        let (kind, group) = kind.split_once('.').map_or((kind, None), |(kind, group)| (kind, Some(group)));
        let kind = self.kinds.keys().find(|known| known.eq_ignore_ascii_case(kind))?.clone();
        let id = ObjectRef { namespace: namespace.to_owned(), name: name.to_owned(), kind, group: String::new() };
        self.pick(&id, |version| group.is_none_or(|group| group_of(version) == group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(group: &str, kind: &str) -> Option<String> {
        let mut apis = Apis::default();
        apis.add("example.com/v1", "Ingress", "ingresses", true);
        apis.add("networking.k8s.io/v1", "Ingress", "ingresses", true);
        apis.add("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", true);
        apis.add("autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers", true);
        apis.anywhere(&ObjectRef { group: group.into(), kind: kind.into(), ..ObjectRef::default() })
            .map(|at| at.api_version)
    }

    #[test]
    fn a_kind_is_followed_within_its_group_or_by_a_known_move_and_never_to_a_namesake() {
        assert_eq!(moved("autoscaling", "HorizontalPodAutoscaler").as_deref(), Some("autoscaling/v2"));
        assert_eq!(moved("extensions", "Ingress").as_deref(), Some("networking.k8s.io/v1"));
        assert_eq!(moved("other.example.com", "Ingress"), None);
    }
}
