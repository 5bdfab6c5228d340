//! Who has set which field of a live object, and the patches by which a manager gives fields up.

use json_patch::Patch;
use json_patch::jsonptr::PointerBuf;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde_json::Value as Json;

use super::live::{LiveObject, Metadata};
use super::object::RELEASE_NAME;
use super::operation;

const HELM: &str = "helm";
const ORCH: &str = "orch";

pub fn manager_of(entry: &ManagedFieldsEntry) -> &str {
    entry.manager.as_deref().unwrap_or_default()
}

pub(super) fn fields_of(entry: &ManagedFieldsEntry) -> &Json {
    entry.fields_v1.as_ref().map_or(&Json::Null, |fields| &fields.0)
}

fn manages(entry: &ManagedFieldsEntry, path: &[&str]) -> bool {
    path.iter().try_fold(fields_of(entry), |fields, name| fields.get(format!("f:{name}"))).is_some()
}

/// Who has set a field. Of several, the last of these counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writer {
    /// Also orch in its place, or nobody.
    Helm,
    Other,
    /// It scales the object, or reports its status.
    Controller,
}

/// What one manager other than helm has set at some place of an object.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub writer: Writer,
    fields: &'a Json,
}

impl<'a> Claim<'a> {
    pub fn all_of(live: &'a LiveObject) -> Vec<Self> {
        let entries = live.managed_fields();
        let is_control =
            |entry: &&ManagedFieldsEntry| entry.subresource.as_deref() == Some("scale") || manages(entry, &["status"]);
        let controllers = Vec::from_iter(entries.iter().filter(is_control).map(manager_of));
        let claim = |entry| {
            let writer = if controllers.contains(&manager_of(entry)) { Writer::Controller } else { Writer::Other };
            Self { writer, fields: fields_of(entry) }
        };
        // Helm goes by the name of its program, such as `helm3`.
        let is_ours = |name: &str| name == ORCH || name.strip_prefix(HELM).is_some_and(|rest| rest != "-controller");
        let others = entries.iter().filter(|entry| !is_ours(manager_of(entry)));
        others.map(claim).filter(|claim| !claim.is_whole()).collect()
    }

    fn is_whole(&self) -> bool {
        self.fields.as_object().is_none_or(|fields| fields.is_empty())
    }

    pub fn on_field(&self, field: &str) -> Option<Self> {
        let fields = if self.is_whole() { self.fields } else { self.fields.get(format!("f:{field}"))? };
        Some(Self { fields, ..*self })
    }

    pub fn on_item(&self, key: &str, value: &Json) -> Option<Self> {
        let is_it = |name: &str| {
            let keys = name.strip_prefix("k:").and_then(|keys| serde_json::from_str::<Json>(keys).ok());
            keys.is_some_and(|keys| keys[key] == *value)
        };
        let item = || Some(self.fields.as_object()?.iter().find(|(name, _)| is_it(name))?.1);
        Some(Self { fields: if self.is_whole() { self.fields } else { item()? }, ..*self })
    }
}

/// Whether someone other than helm wrote Helm's annotations.
pub fn was_handed_over(live: &LiveObject) -> bool {
    let names_release = |entry| manages(entry, &["metadata", "annotations", RELEASE_NAME]);
    live.managed_fields().iter().any(|entry| manager_of(entry) != HELM && names_release(entry))
}

/// Whether it may have fields that neither a chart nor its controller would bring again.
pub fn has_others_fields(live: &LiveObject) -> bool {
    Claim::all_of(live).iter().any(|claim| claim.writer == Writer::Other)
}

/// Whether someone other than helm has set this key of a Secret.
pub fn is_others_key(live: &LiveObject, key: &str) -> bool {
    Claim::all_of(live).iter().any(|claim| claim.on_field("data").is_some_and(|data| data.on_field(key).is_some()))
}

pub fn helm_manages_replicas(live: &LiveObject) -> bool {
    !releasing_replicas(live).is_empty()
}

/// After it helm no longer manages `replicas`, so that its next apply leaves them alone.
pub fn releasing_replicas(live: &LiveObject) -> Patch {
    giving_up(live, HELM, |entry| {
        let path = || PointerBuf::from_tokens(["f:spec", "f:replicas"]);
        Vec::from_iter(manages(entry, &["spec", "replicas"]).then(path))
    })
}

/// After it orch manages only its marks. Any other field would be a conflict for helm's next apply.
pub fn releasing_repairs(live: &LiveObject) -> Patch {
    giving_up(live, ORCH, |entry| {
        let fields = fields_of(entry).as_object().into_iter().flat_map(|fields| fields.keys());
        fields.filter(|field| *field != "f:metadata").map(|field| PointerBuf::from_tokens([field])).collect()
    })
}

/// A patch can name an entry only by its place in the list, which the server sorts anew at every write. So it is refused
/// if another manager has taken that place.
fn giving_up(live: &LiveObject, manager: &str, fields: impl Fn(&ManagedFieldsEntry) -> Vec<PointerBuf>) -> Patch {
    let mut operations = Vec::new();
    for (index, entry) in live.managed_fields().iter().enumerate().filter(|(_, entry)| manager_of(entry) == manager) {
        let place = PointerBuf::from_tokens(["metadata", "managedFields"]).with_trailing_token(index);
        let fields = fields(entry);
        if !fields.is_empty() {
            operations.push(operation::test(place.with_trailing_token("manager"), manager.into()));
        }
        let set = place.with_trailing_token("fieldsV1");
        operations.extend(fields.iter().map(|field| operation::remove(set.concat(field))));
    }
    Patch(operations)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn managed_by(managers: &[&str]) -> LiveObject {
        let entry = |name| json!({"manager": name, "fieldsV1": {"f:metadata": {}, "f:spec": {"f:replicas": {}}}});
        json!({"metadata": {"managedFields": managers.iter().map(entry).collect::<Json>()}}).into()
    }

    #[test]
    fn a_manager_gives_up_its_own_fields_and_never_those_of_the_one_that_took_its_place() {
        let live = managed_by(&["helm", "orch", "controller"]);
        let mut body = live.body.clone();
        json_patch::patch(&mut body, &releasing_replicas(&live)).unwrap();
        json_patch::patch(&mut body, &releasing_repairs(&live)).unwrap();
        let left = LiveObject::from(body);
        assert_eq!(
            Vec::from_iter(left.managed_fields().iter().map(|entry| fields_of(entry).get("f:spec"))),
            [Some(&json!({})), None, Some(&json!({"f:replicas": {}}))]
        );

        let mut reordered = managed_by(&["helm", "controller", "orch"]).body;
        assert!(json_patch::patch(&mut reordered, &releasing_repairs(&live)).is_err());
    }
}
