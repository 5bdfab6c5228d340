//! The objects that helm was to delete, and that are there after it has succeeded.

use crate::manifest::Metadata;
use crate::plan::{Departure, Goal, Live};

#[derive(Clone, Debug, PartialEq)]
pub enum Survival {
    /// It is being deleted, and waits for these.
    Held { finalizers: Vec<String> },
    /// Helm 3 passes over a deletion that the cluster refuses.
    Undeleted,
}

/// `live` is what has the name of `departure` now.
pub fn survival(departure: &Departure, live: &Live, goal: Goal) -> Option<Survival> {
    let Live::Present(live) = live else { return None };
    if departure.uid.as_deref() != Some(live.uid()) {
        return None;
    }
    if live.is_terminating() {
        // Kubernetes' own let go by themselves, unless a pod that stays mounts the claim.
        let is_passing = |name: &str| goal == Goal::Absent && name.split('/').next().is_some_and(is_of_kubernetes);
        let all = live.metadata.finalizers.iter().flatten().filter(|_| live.is_held());
        let finalizers = Vec::from_iter(all.filter(|name| !is_passing(name)).cloned());
        return (!finalizers.is_empty()).then_some(Survival::Held { finalizers });
    }
    let is_spared = live.resource_policy().is_some() || live.is_hook();
    (!is_spared).then_some(Survival::Undeleted)
}

fn is_of_kubernetes(domain: &str) -> bool {
    matches!(domain, "kubernetes.io" | "service.kubernetes.io" | "batch.kubernetes.io")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_very_object_that_was_to_go_survives() {
        let departure = Departure {
            id: Default::default(),
            uid: Some("a".to_owned()),
            data: None,
            owns: Vec::new(),
            may_be_shared: false,
            stays: false,
        };
        let going =
            |finalizer| json!({"uid": "a", "deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": [finalizer]});
        let held = Some(Survival::Held { finalizers: vec!["example.com/hold".to_owned()] });
        for (metadata, goal, want) in [
            (json!({"uid": "a"}), Goal::Present, Some(Survival::Undeleted)),
            (json!({"uid": "another"}), Goal::Present, None),
            (json!({"uid": "a", "annotations": {"helm.sh/resource-policy": "keep"}}), Goal::Present, None),
            (going("example.com/hold"), Goal::Absent, held),
            (going("kubernetes.io/pvc-protection"), Goal::Absent, None),
            (going("foregroundDeletion"), Goal::Present, None),
        ] {
            let live = Live::Present(json!({"metadata": metadata}).into());
            assert_eq!(survival(&departure, &live, goal), want, "{metadata}");
        }
    }
}
