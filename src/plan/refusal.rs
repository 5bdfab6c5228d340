//! Why an API server refused a dry run.

use std::collections::HashMap;

use json_patch::jsonptr::PointerBuf;
use k8s_openapi::api::core::v1::ServiceSpec;
use serde_json::Value as Json;

use crate::manifest::{ObjectRef, read};

/// The API server has no code for "immutable". These are the words that its validators use.
const IMMUTABLE: [&str; 8] = [
    "immutable",
    "updates to statefulset spec",
    "may not change",
    "may not be changed",
    "cannot change",
    "cannot be changed",
    "are forbidden",
    "can not be changed",
];

const SILENT_WEBHOOK: &str = "failed calling webhook";
const UNKNOWN_FIELD: &str = "field not declared in schema";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Refusal {
    pub code: u16,
    pub reason: String,
    /// It may quote a whole object, and so is never shown.
    pub message: String,
    /// The message, masked and cut.
    pub shown: String,
    /// Each field that was refused, and why.
    pub causes: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    /// The object breaks the rules of its kind.
    Invalid,
    /// The API server's own admission: quotas, limits, pod security, policies and allocations.
    Admission,
    Rights,
    Webhook,
    /// Another field manager owns a field.
    Conflict,
    Exists,
    /// It needs something that is not there yet, such as its namespace.
    Premature,
    Other,
}

impl Refusal {
    /// The `reason` of an answer that is no `Status`, and so is not the API server's verdict on the object.
    pub const BY_A_PROXY: &str = "NotAStatus";

    pub fn ground(&self) -> Ground {
        let says = |words: &str| self.message.contains(words);
        match self.code {
            403 if self.reason == Self::BY_A_PROXY => Ground::Rights,
            400 | 409 | 422 if self.reason == Self::BY_A_PROXY => Ground::Other,
            _ if says("admission webhook") || says(SILENT_WEBHOOK) => Ground::Webhook,
            403 if says("is forbidden: User ") || says("attempting to grant RBAC permissions") => Ground::Rights,
            403 => Ground::Admission,
            422 if says("ValidatingAdmissionPolicy") || says("already allocated") => Ground::Admission,
            400 | 422 => Ground::Invalid,
            500 if says("failed to create typed patch object") => Ground::Invalid,
            409 if self.reason == "AlreadyExists" => Ground::Exists,
            409 => Ground::Conflict,
            404 => Ground::Premature,
            _ => Ground::Other,
        }
    }

    /// Whether the server failed, and so has said nothing about the object.
    pub fn is_failure(&self) -> bool {
        matches!(self.code, 0 | 401 | 408 | 429 | 502..=504) || self.code >= 500 && self.ground() == Ground::Other
    }

    /// The name of a webhook that could not be asked.
    pub fn silent_webhook(&self) -> Option<&str> {
        self.message.split_once(SILENT_WEBHOOK)?.1.split('"').nth(1)
    }

    /// Whether a policy or a webhook has seen the object, and is against it.
    pub fn is_denial(&self) -> bool {
        self.ground() == Ground::Admission || self.ground() == Ground::Webhook && self.silent_webhook().is_none()
    }

    /// For a change that the API server takes without a word, and does not make.
    pub fn of_unchangeable(field: &str) -> Self {
        let (cause, message) = ("may not change".to_owned(), format!("{field} may not change"));
        let causes = vec![(field.to_owned(), cause)];
        Self { code: 422, reason: "Invalid".to_owned(), shown: message.clone(), message, causes }
    }

    pub fn names_silent_webhook(message: &str) -> bool {
        message.contains(SILENT_WEBHOOK)
    }

    /// Only a server-side apply is refused for that. Otherwise the field is dropped.
    pub fn names_unknown_field(message: &str) -> bool {
        message.contains(UNKNOWN_FIELD)
    }

    /// `path` is as in a CRD, such as `spec.rules[].host`. The message spells lists and maps otherwise.
    pub fn names_as_unknown(message: &str, path: &str) -> bool {
        message.contains(&format!(".{}: {UNKNOWN_FIELD}", path.rsplit('.').next().unwrap_or(path)))
    }

    pub fn is_about_immutability(&self) -> bool {
        self.code == 422 && self.ground() == Ground::Invalid && says_immutable(&self.message)
    }

    pub(super) fn immutable_fields(&self) -> impl Iterator<Item = &String> {
        self.causes.iter().filter(|(_, message)| says_immutable(message)).map(|(field, _)| field)
    }

    /// Whether a create was refused only because `live` is still there.
    pub(super) fn ends_with_the_deletion_of(&self, id: &ObjectRef, live: &Json, wanted: &Json) -> bool {
        // A Service's successor may ask for the address or port that it holds itself.
        let is_its_own = |(field, message): &(String, String)| {
            let pointer = PointerBuf::from_tokens(field.split(['.', '[']).map(|step| step.trim_end_matches(']')));
            message.contains("already allocated")
                && pointer.resolve(wanted).is_ok_and(|asked| pointer.resolve(live).is_ok_and(|held| held == asked))
        };
        self.ground() == Ground::Exists
            || !self.causes.is_empty() && self.causes.iter().all(is_its_own)
            || self.fits_its_quota_without(id, live)
    }

    /// The message reads `exceeded quota: NAME, requested: a=1,b=2, used: a=1,b=2, limited: a=1,b=2`.
    fn fits_its_quota_without(&self, id: &ObjectRef, live: &Json) -> bool {
        let amounts = |heading: &str| -> HashMap<&str, Option<usize>> {
            let list = self.message.split_once(heading).and_then(|(_, rest)| rest.split(", ").next());
            let entries = list.into_iter().flat_map(|list| list.split(',')).filter_map(|entry| entry.split_once('='));
            entries.map(|(resource, amount)| (resource, amount.parse().ok())).collect()
        };
        let requested = amounts("requested: ");
        let used = amounts("used: ");
        let limited = amounts("limited: ");

        let fits = |(resource, amount): (&&str, &Option<usize>)| {
            let remaining = (*used.get(resource)?)?.saturating_sub(share_of_quota(id, live, resource));
            Some(remaining.checked_add((*amount)?)? <= (*limited.get(resource)?)?)
        };
        self.message.contains("exceeded quota")
            && !requested.is_empty()
            && requested.iter().all(|entry| fits(entry) == Some(true))
    }
}

fn says_immutable(message: &str) -> bool {
    IMMUTABLE.iter().any(|words| message.contains(words))
}

/// How much of a counted resource the live object uses.
fn share_of_quota(id: &ObjectRef, live: &Json, resource: &str) -> usize {
    let service = || read::<ServiceSpec>(&live["spec"]);
    match resource {
        "services.loadbalancers" => usize::from(service().type_.as_deref() == Some("LoadBalancer")),
        "services.nodeports" => service().ports.iter().flatten().filter(|port| port.node_port.is_some()).count(),
        _ => usize::from(resource.starts_with("count/") || resource == id.kind.to_lowercase() + "s"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(code: u16, message: &str) -> Refusal {
        Refusal { code, message: message.to_owned(), ..Refusal::default() }
    }

    #[test]
    fn each_refusal_has_its_ground() {
        for (code, message, want) in [
            (422, "spec.replicas: Invalid value", Ground::Invalid),
            (500, "failed to create typed patch object: .spec.x: field not declared in schema", Ground::Invalid),
            (403, "violates PodSecurity \"restricted:latest\"", Ground::Admission),
            (422, "ValidatingAdmissionPolicy 'tags' denied request", Ground::Admission),
            (403, "pods is forbidden: User \"ci\" cannot create", Ground::Rights),
            (400, "admission webhook \"policy\" denied the request: x is immutable", Ground::Webhook),
            (500, "Internal error occurred: failed calling webhook \"policy\"", Ground::Webhook),
            (404, "namespaces \"web\" not found", Ground::Premature),
        ] {
            assert_eq!(refusal(code, message).ground(), want, "{message}");
        }
    }

    #[test]
    fn a_server_that_fails_has_refused_nothing() {
        for (code, message, want) in [
            (500, "etcdserver: request timed out", true),
            (503, "", true),
            (500, "Internal error occurred: failed calling webhook", false),
            (500, "failed to create typed patch object", false),
            (405, "Method Not Allowed", false),
        ] {
            assert_eq!(refusal(code, message).is_failure(), want, "{message}");
        }
    }

    #[test]
    fn a_quota_passes_only_if_the_old_object_frees_enough_of_it() {
        let id = ObjectRef { kind: "Service".into(), ..ObjectRef::default() };
        for (resource, used, limit, live_type, want) in [
            ("services", 3, 3, "ClusterIP", true),
            ("count/services", 4, 3, "ClusterIP", false),
            ("services.loadbalancers", 0, 0, "ClusterIP", false),
            ("services.loadbalancers", 1, 1, "ClusterIP", false),
            ("services.loadbalancers", 1, 1, "LoadBalancer", true),
        ] {
            let message = format!(
                "exceeded quota: q, requested: {resource}=1, used: {resource}={used}, limited: {resource}={limit}"
            );
            let live = json!({"spec": {"type": live_type}});
            assert_eq!(refusal(403, &message).ends_with_the_deletion_of(&id, &live, &live), want, "{message}");
        }
    }
}
