//! Where a kind went when its API was removed.

/// Kubernetes' own moves between groups: kind, former group, present group.
const MOVES: [(&str, &str, &str); 6] = [
    ("Deployment", "extensions", "apps"),
    ("DaemonSet", "extensions", "apps"),
    ("ReplicaSet", "extensions", "apps"),
    ("Ingress", "extensions", "networking.k8s.io"),
    ("NetworkPolicy", "extensions", "networking.k8s.io"),
    ("PodSecurityPolicy", "extensions", "policy"),
];

/// The groups in which to look for `kind`, in order. A kind of the same name in any other is a stranger.
pub fn homes<'a>(group: &'a str, kind: &'a str) -> impl Iterator<Item = &'a str> {
    let moves = MOVES.iter().filter(move |(moved, from, _)| *moved == kind && *from == group);
    [group].into_iter().chain(moves.map(|(_, _, to)| *to))
}

/// An API that Kubernetes no longer serves.
#[derive(Debug, PartialEq)]
pub struct Removal {
    /// Of the first version without it.
    pub minor: u32,
    api_version: &'static str,
    /// None stands for all.
    kinds: &'static [&'static str],
    pub successor: Option<&'static str>,
}

const fn gone(
    minor: u32,
    api_version: &'static str,
    kinds: &'static [&'static str],
    successor: &'static str,
) -> Removal {
    Removal { minor, api_version, kinds, successor: if successor.is_empty() { None } else { Some(successor) } }
}

/// From Kubernetes' guide to deprecated APIs. The first entry that fits counts.
const REMOVALS: &[Removal] = &[
    gone(16, "extensions/v1beta1", &["Deployment", "DaemonSet", "ReplicaSet"], "apps/v1"),
    gone(16, "extensions/v1beta1", &["NetworkPolicy"], "networking.k8s.io/v1"),
    gone(16, "extensions/v1beta1", &["PodSecurityPolicy"], ""),
    gone(16, "apps/v1beta1", &[], "apps/v1"),
    gone(16, "apps/v1beta2", &[], "apps/v1"),
    gone(22, "extensions/v1beta1", &[], "networking.k8s.io/v1"),
    gone(22, "networking.k8s.io/v1beta1", &["Ingress", "IngressClass"], "networking.k8s.io/v1"),
    gone(22, "admissionregistration.k8s.io/v1beta1", WEBHOOKS, "admissionregistration.k8s.io/v1"),
    gone(22, "apiextensions.k8s.io/v1beta1", &[], "apiextensions.k8s.io/v1"),
    gone(22, "apiregistration.k8s.io/v1beta1", &[], "apiregistration.k8s.io/v1"),
    gone(22, "authentication.k8s.io/v1beta1", &["TokenReview"], "authentication.k8s.io/v1"),
    gone(22, "authorization.k8s.io/v1beta1", &[], "authorization.k8s.io/v1"),
    gone(22, "certificates.k8s.io/v1beta1", &["CertificateSigningRequest"], "certificates.k8s.io/v1"),
    gone(22, "coordination.k8s.io/v1beta1", &["Lease"], "coordination.k8s.io/v1"),
    gone(22, "rbac.authorization.k8s.io/v1beta1", &[], "rbac.authorization.k8s.io/v1"),
    gone(22, "scheduling.k8s.io/v1beta1", &["PriorityClass"], "scheduling.k8s.io/v1"),
    gone(
        22,
        "storage.k8s.io/v1beta1",
        &["CSIDriver", "CSINode", "StorageClass", "VolumeAttachment"],
        "storage.k8s.io/v1",
    ),
    gone(25, "batch/v1beta1", &[], "batch/v1"),
    gone(25, "discovery.k8s.io/v1beta1", &[], "discovery.k8s.io/v1"),
    gone(25, "events.k8s.io/v1beta1", &[], "events.k8s.io/v1"),
    gone(25, "autoscaling/v2beta1", &[], "autoscaling/v2"),
    gone(25, "policy/v1beta1", &["PodSecurityPolicy"], ""),
    gone(25, "policy/v1beta1", &[], "policy/v1"),
    gone(25, "node.k8s.io/v1beta1", &[], "node.k8s.io/v1"),
    gone(26, "autoscaling/v2beta2", &[], "autoscaling/v2"),
    gone(26, "flowcontrol.apiserver.k8s.io/v1beta1", &[], FLOW_CONTROL),
    gone(27, "storage.k8s.io/v1beta1", &["CSIStorageCapacity"], "storage.k8s.io/v1"),
    gone(29, "flowcontrol.apiserver.k8s.io/v1beta2", &[], FLOW_CONTROL),
    gone(32, "flowcontrol.apiserver.k8s.io/v1beta3", &[], FLOW_CONTROL),
    gone(34, "admissionregistration.k8s.io/v1beta1", ADMISSION_POLICIES, "admissionregistration.k8s.io/v1"),
];
const WEBHOOKS: &[&str] = &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
const ADMISSION_POLICIES: &[&str] = &["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"];
const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io/v1";

pub fn removal(api_version: &str, kind: &str) -> Option<&'static Removal> {
    REMOVALS.iter().find(|one| one.api_version == api_version && (one.kinds.is_empty() || one.kinds.contains(&kind)))
}

/// A cluster's `.Capabilities.APIVersions` once it runs Kubernetes 1.`minor`. What was removed has its successor.
pub fn served_in(today: Vec<String>, minor: u32) -> Vec<String> {
    let mut served = std::collections::BTreeSet::new();
    let kinds = today.iter().filter_map(|entry| entry.rsplit_once('/'));
    for (api_version, kind) in kinds.filter(|(_, kind)| kind.starts_with(char::is_uppercase)) {
        let gone = removal(api_version, kind).filter(|gone| gone.minor <= minor);
        if let Some(api_version) = gone.map_or(Some(api_version), |gone| gone.successor) {
            served.extend([api_version.to_owned(), format!("{api_version}/{kind}")]);
        }
    }
    Vec::from_iter(served)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_goes_by_api_and_kind() {
        for (api_version, kind, want) in [
            ("extensions/v1beta1", "Deployment", Some((16, Some("apps/v1")))),
            ("extensions/v1beta1", "Ingress", Some((22, Some("networking.k8s.io/v1")))),
            ("policy/v1beta1", "PodSecurityPolicy", Some((25, None))),
            ("storage.k8s.io/v1beta1", "VolumeAttributesClass", None),
            ("policy/v1", "PodDisruptionBudget", None),
        ] {
            assert_eq!(removal(api_version, kind).map(|gone| (gone.minor, gone.successor)), want, "{kind}");
        }
    }

    #[test]
    fn a_later_cluster_serves_successors_in_place_of_what_it_removes() {
        let today = || ["batch/v1beta1", "batch/v1beta1/CronJob", "v1", "v1/Pod"].map(String::from).to_vec();
        assert_eq!(served_in(today(), 24), today());
        assert_eq!(served_in(today(), 25), ["batch/v1", "batch/v1/CronJob", "v1", "v1/Pod"]);
    }
}
