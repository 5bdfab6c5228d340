//! The objects in a rendered or stored manifest.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::crd::CrdSpec;
use super::reader::read;
use super::workload::{WorkloadSpec, pod_template};
use crate::diagnostic::{Diagnostic, Origin, Result, Text};
use crate::value::Value;
use crate::yaml::{self, Dialect};

pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
pub(super) const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
pub(super) const HOOK: &str = "helm.sh/hook";
const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
pub(super) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// Names an object, whichever version of its API is used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ObjectRef {
    pub namespace: String,
    pub name: String,
    pub kind: String,
    pub group: String,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.kind, self.name)
    }
}

impl ObjectRef {
    /// Stands for a release as a whole, in a note that must name an object.
    pub fn of_release(name: &str) -> Self {
        Self { kind: "Release".to_owned(), name: name.to_owned(), ..Self::default() }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_stateful_set(&self) -> bool {
        self.is("apps", "StatefulSet")
    }

    /// Whether an autoscaler may set its `replicas`, which are 1 unless someone does.
    pub fn is_scalable(&self) -> bool {
        ["Deployment", "StatefulSet", "ReplicaSet"].iter().any(|kind| self.is("apps", kind))
    }

    /// Whether it keeps pods running.
    pub fn keeps_pods(&self) -> bool {
        self.is_scalable() || self.is("apps", "DaemonSet")
    }

    /// A pod in the same namespace.
    pub fn pod(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.to_owned(), kind: "Pod".to_owned(), group: String::new() }
    }

    /// Whether deleting it loses data, whatever its annotations say.
    pub fn holds_data(&self) -> bool {
        self.is_crd() || ["PersistentVolume", "PersistentVolumeClaim", "Namespace"].iter().any(|kind| self.is("", kind))
    }

    /// Whether Kubernetes itself defines its group. Some CRDs also end in `k8s.io`, so this is a list.
    pub fn is_built_in(&self) -> bool {
        let groups = "admissionregistration apiextensions apiregistration authentication authorization certificates \
                      coordination discovery events flowcontrol.apiserver internal.apiserver networking node \
                      rbac.authorization resource scheduling storage storagemigration";
        let listed = |short: &str| groups.split_whitespace().any(|group| group == short);
        !self.group.contains('.') || self.group.strip_suffix(".k8s.io").is_some_and(listed)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// An object that names no namespace gets the release's, even if its kind has none.
    pub id: ObjectRef,
    pub api_version: String,
    /// As rendered, with its comments.
    pub text: String,
    pub body: Json,
}

/// The release that an object's annotations name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Owner {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    pub objects: Vec<Object>,
    pub hooks: Vec<Object>,
    /// From `crds/` folders. Helm stores none of these.
    pub crds: Vec<Object>,
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

pub(super) fn says_keep(resource_policy: &str) -> bool {
    resource_policy.trim().eq_ignore_ascii_case("keep")
}

/// What every object begins with. Unlike `ObjectMeta` it copies no text, so it is read anew for each question.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: HeadMetadata<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HeadMetadata<'a> {
    name: &'a str,
    namespace: &'a str,
    annotations: BTreeMap<&'a str, &'a str>,
}

impl Object {
    /// The objects in one YAML document: none for a comment, and several for a `List`.
    pub(super) fn parse(document: &str, namespace: &str) -> Result<Vec<Self>> {
        let parsed = yaml::parse(&Text::generated(document, &Origin::default()), Dialect::V2).map_err(|error| {
            let place = source_of(document).unwrap_or("a document of the manifest");
            Diagnostic::new(format!("{place} is not valid YAML: {}", error.message()))
        })?;
        let mut found = Vec::new();
        Self::collect(Json::from(&parsed), Some(document.trim()), namespace, &mut found);
        Ok(found)
    }

    fn collect(mut body: Json, written: Option<&str>, namespace: &str, found: &mut Vec<Self>) {
        let Head { api_version, kind, metadata } = read(&body);
        let api_version = api_version.to_owned();
        let id = ObjectRef {
            namespace: if metadata.namespace.is_empty() { namespace } else { metadata.namespace }.to_owned(),
            name: metadata.name.to_owned(),
            kind: kind.to_owned(),
            group: group_of(&api_version).to_owned(),
        };

        if id.kind.ends_with("List") && id.name.is_empty() || id.kind == "List" {
            let listed = body.get_mut("items").and_then(Json::as_array_mut).map(std::mem::take);
            for mut item in listed.into_iter().flatten() {
                // The items of a typed list may leave their type to it.
                if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                    item["kind"] = id.kind.trim_end_matches("List").into();
                    item["apiVersion"] = body["apiVersion"].clone();
                }
                Self::collect(item, None, namespace, found);
            }
        } else if body.as_object().is_some_and(|fields| !fields.is_empty()) {
            let text = written.map_or_else(|| to_yaml(&body), str::to_owned);
            found.push(Self { id, api_version, text, body });
        }
    }

    pub fn spec<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        read(&self.body["spec"])
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        read::<Head>(&self.body).metadata.annotations.get(key).copied()
    }

    pub fn is_kept(&self) -> bool {
        self.annotation(RESOURCE_POLICY).is_some_and(says_keep)
    }

    /// The events of a Helm hook, or none.
    pub fn hook_events(&self) -> impl Iterator<Item = &str> {
        self.annotation(HOOK).into_iter().flat_map(|events| events.split(',')).map(str::trim)
    }

    /// Whether it is a hook that only `helm test` runs.
    pub fn is_test(&self) -> bool {
        self.hook_events().next().is_some() && self.hook_events().all(|event| event.starts_with("test"))
    }

    /// Whether Helm deletes an earlier run of this hook, which it does unless told otherwise.
    pub fn is_deleted_before_it_runs(&self) -> bool {
        self.annotation(DELETE_POLICY).is_none() || self.has_delete_policy("before-hook-creation")
    }

    /// Whether Helm deletes this hook once it has succeeded, or once it has failed.
    pub fn is_deleted_after_it_ran(&self) -> bool {
        self.has_delete_policy("hook-succeeded") || self.has_delete_policy("hook-failed")
    }

    fn has_delete_policy(&self, policy: &str) -> bool {
        let policies = self.annotation(DELETE_POLICY).unwrap_or_default();
        policies.split(',').any(|one| one.trim().eq_ignore_ascii_case(policy))
    }

    /// Whether it mounts `other`, is bound to it, lives in it, or is of the kind that it defines.
    pub fn relies_on(&self, other: &Self) -> bool {
        match other.id.kind.as_str() {
            "Namespace" => self.id.namespace == other.id.name && self.id.kind != "Namespace",
            "PersistentVolume" => mentions(&self.body, "volumeName", &other.id.name),
            "PersistentVolumeClaim" => {
                let is_mounted = mentions(&self.body, "claimName", &other.id.name) || self.has_pod_for(&other.id.name);
                self.id.namespace == other.id.namespace && is_mounted
            }
            _ => other.defines().is_some_and(|(group, kind)| self.id.is(group, kind)),
        }
    }

    /// A StatefulSet's pod takes the claim `TEMPLATE-SET-ORDINAL`, whoever has made it.
    fn has_pod_for(&self, claim: &str) -> bool {
        let Some(set) = self.id.is_stateful_set().then(|| self.spec::<WorkloadSpec>()) else { return false };
        set.claim_of(&self.id.name, claim).is_some_and(|(_, ordinal)| set.has_ordinal(ordinal))
    }

    /// Whether it is a workload whose pods are not meant to end.
    pub fn keeps_pods_running(&self) -> bool {
        self.has_pod_template() && self.id.group != "batch"
    }

    pub fn has_pod_template(&self) -> bool {
        pod_template(&self.body).is_object()
    }

    /// Whether it is a workload or work for an operator, which may create anything.
    pub fn starts_programs(&self) -> bool {
        !self.id.is_built_in() || self.id.is("", "Pod") || self.has_pod_template()
    }

    /// The body as Helm sends it for `owner`.
    pub fn owned_by(&self, owner: &Owner) -> Json {
        let marks = serde_json::json!({"metadata": {
            "labels": {MANAGED_BY: "Helm"},
            "annotations": {RELEASE_NAME: owner.name, RELEASE_NAMESPACE: owner.namespace},
        }});
        let mut body = self.body.clone();
        json_patch::merge(&mut body, &marks);
        body
    }

    /// The group and kind that a CRD defines.
    pub fn defines(&self) -> Option<(&str, &str)> {
        self.id.is_crd().then(|| self.spec()).map(|crd: CrdSpec| (crd.group, crd.names.kind))
    }

    /// A finished Job may be removed by the cluster, so its absence says nothing.
    pub fn expires(&self) -> bool {
        self.id.is("batch", "Job") && self.spec::<WorkloadSpec>().ttl_seconds_after_finished.is_some()
    }
}

/// Whether `field` has the value `name` anywhere in `body`.
fn mentions(body: &Json, field: &str, name: &str) -> bool {
    match body {
        Json::Object(fields) => {
            fields.iter().any(|(key, value)| key == field && value == name || mentions(value, field, name))
        }
        Json::Array(items) => items.iter().any(|item| mentions(item, field, name)),
        _ => false,
    }
}

impl Manifest {
    /// Its objects, and the hooks that are no tests.
    pub fn deployed(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().chain(self.hooks.iter().filter(|hook| !hook.is_test()))
    }

    /// Reads what `helm template` prints, or a record's manifest followed by its hooks.
    pub fn parse(text: &str, namespace: &str) -> Result<Self> {
        let (mut manifest, mut in_crds) = (Self::default(), false);
        for document in documents(text) {
            // Only the first document of a CRD file says where it came from.
            in_crds = source_of(document).map_or(in_crds, is_crd_file);
            for object in Object::parse(document, namespace)? {
                let group = match object.hook_events().count() {
                    _ if in_crds => &mut manifest.crds,
                    0 => &mut manifest.objects,
                    _ => &mut manifest.hooks,
                };
                group.push(object);
            }
        }
        Ok(manifest)
    }

    pub fn add_crd_file(&mut self, content: &[u8], namespace: &str) -> Result<()> {
        for document in documents(&String::from_utf8_lossy(content)) {
            self.crds.extend(Object::parse(document, namespace)?);
        }
        Ok(())
    }

    /// Whether objects and hooks are the same text, in any order.
    pub fn same_text(&self, other: &Self) -> bool {
        fn texts(manifest: &Manifest) -> Vec<&str> {
            let mut all: Vec<_> = manifest.objects.iter().chain(&manifest.hooks).map(|one| one.text.as_str()).collect();
            all.sort_unstable();
            all
        }
        texts(self) == texts(other)
    }
}

pub(super) fn to_yaml(body: &Json) -> String {
    yaml::emit(&Value::from(body)).trim_end().to_owned()
}

/// The text between separators.
pub(super) fn documents(text: &str) -> Vec<&str> {
    let (mut found, mut start, mut offset) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        if let Some(rest) = line.strip_prefix("---").filter(|rest| rest.chars().next().is_none_or(char::is_whitespace))
        {
            found.push(&text[start..offset]);
            start = offset + line.len() - rest.trim_start().len();
        }
        offset += line.len();
    }
    found.push(&text[start..]);
    found.retain(|document| !document.trim().is_empty());
    found
}

fn source_of(document: &str) -> Option<&str> {
    document.trim_start().lines().next()?.strip_prefix("# Source: ")
}

/// Whether Helm takes the file at `path` within a chart for CRDs.
pub fn holds_crds(path: &str) -> bool {
    is_crd_file(&format!("chart/{path}")) && [".yaml", ".yml", ".json"].iter().any(|end| path.ends_with(end))
}

/// Helm prints a CRD file as it is. One that was itself made by `helm template` names templates as its source.
pub fn without_own_sources(render: String, path: &str, content: &[u8]) -> String {
    let (name, content) = (path.rsplit('/').next().unwrap_or(path), String::from_utf8_lossy(content));
    if !content.contains("# Source: ") {
        return render;
    }
    let printed = format!("{name}\n{}", content.trim_start_matches('\u{feff}').trim_end());
    render.replace(&printed, &printed.replace("\n# Source: ", "\n# From: "))
}

/// Matches `CHART/crds/…`, with any number of `charts/NAME/` between.
fn is_crd_file(path: &str) -> bool {
    path.split('/').skip(1).step_by(2).find(|folder| *folder != "charts") == Some("crds")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(objects: &[Object]) -> Vec<String> {
        objects.iter().map(|object| format!("{}/{}", object.id.namespace, object.id)).collect()
    }

    #[test]
    fn a_render_falls_into_objects_hooks_and_crds() {
        let render = "---\n# Source: app/charts/sub/crds/a.yaml\nkind: A\nmetadata: {name: a}\n---\nkind: B\nmetadata: {name: b}\n\
            ---\n# Source: app/templates/crds/c.yaml\nkind: C\nmetadata: {name: c, namespace: other}\n\
            ---\n# Source: app/templates/d.yaml\n# nothing\n\
            ---\nkind: List\nitems: [{kind: D, metadata: {name: d}}]\n\
            ---\nkind: Job\nmetadata: {name: e, annotations: {helm.sh/hook: pre-upgrade}}";
        let manifest = Manifest::parse(render, "web").unwrap();
        assert_eq!(names(&manifest.crds), ["web/A/a", "web/B/b"]);
        assert_eq!(names(&manifest.objects), ["other/C/c", "web/D/d"]);
        assert_eq!(names(&manifest.hooks), ["web/Job/e"]);
    }

    #[test]
    fn the_items_of_a_typed_list_take_their_type_from_it() {
        let manifest =
            Manifest::parse("apiVersion: v1\nkind: SecretList\nitems: [{metadata: {name: a}}]", "web").unwrap();
        assert_eq!(
            (names(&manifest.objects), &*manifest.objects[0].api_version),
            (vec!["web/Secret/a".to_owned()], "v1")
        );
    }

    #[test]
    fn a_hook_that_an_upgrade_runs_too_is_no_test() {
        let is_test = |events| {
            let hook = format!("kind: Job\nmetadata: {{annotations: {{helm.sh/hook: '{events}'}}}}");
            Object::parse(&hook, "web").unwrap()[0].is_test()
        };
        assert_eq!(["test", "test-success", "post-upgrade,test"].map(is_test), [true, true, false]);
    }

    #[test]
    fn a_stateful_set_relies_on_the_claims_of_its_pods() {
        let parse = |text: &str| Object::parse(text, "web").unwrap().remove(0);
        let set = parse(
            "apiVersion: apps/v1\nkind: StatefulSet\nmetadata: {name: db}\n\
             spec: {replicas: 2, volumeClaimTemplates: [{metadata: {name: data}}]}",
        );
        let uses = |name| set.relies_on(&parse(&format!("kind: PersistentVolumeClaim\nmetadata: {{name: {name}}}")));
        assert_eq!(["data-db-1", "data-db-2", "data-db-old-0", "logs-db-0"].map(uses), [true, false, false, false]);
    }

    #[test]
    fn an_annotation_counts_beside_values_that_are_no_text() {
        let text =
            "kind: A\nmetadata: {name: a, labels: [1], annotations: {a: 1, helm.sh/resource-policy: keep, z: true}}";
        let object = Object::parse(text, "web").unwrap().remove(0);
        assert_eq!((object.id.to_string(), object.is_kept()), ("A/a".to_owned(), true));
    }

    #[test]
    fn dashes_within_a_document_do_not_split_it() {
        assert_eq!(
            documents("a: |\n  ---\n----: 1\n--- # two\nb: 1\n---"),
            ["a: |\n  ---\n----: 1\n", "# two\nb: 1\n"]
        );
    }

    #[test]
    fn the_gateway_api_is_no_built_in_group() {
        let of = |group: &str| ObjectRef { group: group.to_owned(), ..ObjectRef::default() }.is_built_in();
        assert_eq!(["", "apps", "networking.k8s.io", "gateway.networking.k8s.io"].map(of), [true, true, true, false]);
    }
}
