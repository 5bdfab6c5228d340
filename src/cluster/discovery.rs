//! Which kinds a cluster serves, and where.

use std::collections::HashMap;

use futures::future::{join_all, try_join3};
use serde_json::Value as Json;

use super::ApiError;
use super::client::Client;
use super::request::{Request, escape};
use crate::manifest::{Object, ObjectRef, group_of, items, text};
use crate::plan::{digest, removed_api};

/// Asks for all groups in one answer. A server before 1.27 ignores it and lists only their names.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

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

/// Where an object lives.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// With no namespace if its kind has none.
    pub id: ObjectRef,
    pub api_version: String,
    plural: String,
}

impl Address {
    /// For a kind that every cluster serves.
    pub fn built_in(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let [group, kind, namespace, name] = [group_of(api_version), kind, namespace, name].map(str::to_owned);
        let plural = kind.to_lowercase() + "s";
        Self { id: ObjectRef { namespace, name, kind, group }, api_version: api_version.to_owned(), plural }
    }

    pub fn namespace(name: &str) -> Self {
        Self::built_in("v1", "Namespace", "", name)
    }

    pub(super) fn collection(&self) -> String {
        let root = versioned_path(&self.api_version);
        match self.id.namespace.as_str() {
            "" => format!("{root}/{}", self.plural),
            namespace => format!("{root}/namespaces/{}/{}", escape(namespace), self.plural),
        }
    }

    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.collection(), escape(&self.id.name))
    }
}

fn versioned_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

impl Apis {
    pub(super) async fn discover(client: &Client) -> Result<Self, ApiError> {
        let ask = |path: &'static str| client.send::<Json>(Request::get(path).accept(AGGREGATED));
        let (version, core, groups) =
            try_join3(client.send::<Json>(Request::get("/version")), ask("/api"), ask("/apis")).await?;
        let [version, major, minor] = ["/gitVersion", "/major", "/minor"].map(|field| text(&version, field).to_owned());
        let mut apis = Self { version, major, minor, ..Self::default() };
        items(&core, "/items").iter().chain(items(&groups, "/items")).for_each(|group| apis.add_group(group));

        let named = items(&groups, "/groups").iter().flat_map(|group| items(group, "/versions"));
        let listed = items(&core, "/versions").iter().filter_map(Json::as_str);
        let listed: Vec<&str> = listed.chain(named.map(|version| text(version, "/groupVersion"))).collect();
        let resources = |name: &&str| client.send::<Json>(Request::get(versioned_path(name)).optional());
        let answers = join_all(listed.iter().map(resources)).await;
        for (api_version, answer) in listed.into_iter().zip(answers) {
            let Ok(list) = answer else {
                apis.silent.push(api_version.to_owned());
                continue;
            };
            for resource in items(&list, "/resources") {
                if text(resource, "/name").contains('/') {
                    apis.note_kind(api_version, text(resource, "/kind"));
                    continue;
                }
                apis.add(api_version, text(resource, "/kind"), text(resource, "/name"), resource["namespaced"] == true);
            }
        }
        apis.capabilities.sort_unstable();
        apis.capabilities.dedup();
        apis.digest = digest([&apis.version].into_iter().chain(&apis.capabilities).chain(&apis.silent));
        Ok(apis)
    }

    fn add_group(&mut self, group: &Json) {
        for version in items(group, "/versions") {
            let api_version = format!("{}/{}", text(group, "/metadata/name"), text(version, "/version"));
            let api_version = api_version.trim_start_matches('/');
            if version["freshness"] == "Stale" {
                self.silent.push(api_version.to_owned());
            }
            for resource in items(version, "/resources") {
                let namespaced = resource["scope"] == "Namespaced";
                self.add(api_version, text(resource, "/responseKind/kind"), text(resource, "/resource"), namespaced);
                for part in items(resource, "/subresources") {
                    self.note_kind(api_version, text(part, "/responseKind/kind"));
                }
            }
        }
    }

    fn add(&mut self, api_version: &str, kind: &str, plural: &str, namespaced: bool) {
        let resource = Resource { api_version: api_version.to_owned(), plural: plural.to_owned(), namespaced };
        self.kinds.entry(kind.to_owned()).or_default().push(resource);
        self.note_kind(api_version, kind);
    }

    /// Helm also lists the kinds of subresources, such as `apps/v1/Scale`.
    fn note_kind(&mut self, api_version: &str, kind: &str) {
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
