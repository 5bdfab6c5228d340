//! Whether a wave has passed: which releases it answers for, and what must not happen while it bakes.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::manifest::{LiveObject, Metadata, ObjectRef, Pod};

/// A pod that starts before what it needs is through its first retries by then.
pub const LONGEST_BACK_OFF: Duration = Duration::from_mins(2);

/// What a rollout has to do with one release of a wave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stake {
    Changed,
    /// A later wave changes it, or may. What runs here is then what that wave would get, as after a halt.
    ChangedLater,
    Untouched,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    Well,
    /// With the reason.
    Unwell(String),
    #[default]
    Unknown,
}

/// Whether the wave fails unless the release is well. One that was well may be broken by a change to another.
pub fn answers_for(stake: Stake, before: &Health) -> bool {
    stake != Stake::Untouched || !matches!(before, Health::Unwell(_))
}

/// What the plan says of a release that is unwell before its wave.
pub fn notice(stake: Stake, before: &Health) -> Option<String> {
    let Health::Unwell(reason) = before else { return None };
    let consequence = match stake {
        Stake::Changed => "its change must mend that",
        Stake::ChangedLater => "a later wave may change it, so it must become ready",
        Stake::Untouched => "no wave changes it, so it does not fail this one",
    };
    Some(format!("unwell before the wave: {reason}; {consequence}"))
}

/// What a run knows of the time for which a wave's releases have been as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeSoFar {
    pub length: Duration,
    /// This wave or a later one changes one of them.
    pub is_at_stake: bool,
    /// An earlier run has failed such a release, or one of its containers has restarted.
    pub has_gone_wrong: bool,
    /// Nothing tells what the wave's queries gave meanwhile.
    pub has_queries: bool,
}

impl TimeSoFar {
    /// A rerun waits only for the rest of `bake`, unless waiting would then pass a wave that watching would not.
    pub fn left_of(self, bake: Duration) -> Duration {
        let is_in_doubt = self.is_at_stake && (self.has_gone_wrong || self.has_queries);
        if is_in_doubt { bake } else { bake.saturating_sub(self.length) }
    }
}

/// The restarts of some pods since they were first looked at.
pub struct Restarts(HashMap<(String, String), i32>);

impl Restarts {
    pub fn from_now_on<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let counts = |pod: &Pod| {
            let statuses = pod.container_statuses();
            Vec::from_iter(statuses.map(|one| ((pod.uid().to_owned(), one.name.clone()), one.restart_count)))
        };
        Self(pods.into_iter().flat_map(counts).collect())
    }

    /// Whether there were some before the first look.
    pub fn had_begun(&self) -> bool {
        self.0.values().any(|count| *count > 0)
    }

    /// Only the reason is given, since a container's message may quote a Secret.
    pub fn fault_of(&self, pod: &Pod) -> Option<String> {
        let before = |name: &String| self.0.get(&(pod.uid().to_owned(), name.clone())).copied().unwrap_or(0);
        let restarted =
            pod.container_statuses().find(|one| one.restart_count > before(&one.name) && !pod.is_terminating())?;
        let last = restarted.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        let cause =
            last.map(|run| format!(" ({}, exit code {})", run.reason.as_deref().unwrap_or("ended"), run.exit_code));
        Some(format!("container {} of Pod/{} has restarted{}", restarted.name, pod.name(), cause.unwrap_or_default()))
    }
}

/// How many ready pods a workload must keep. Those that an autoscaler or a new node adds count once they are ready.
#[derive(Default)]
pub struct Capacity(i64);

impl Capacity {
    pub fn fault_of(&mut self, id: &ObjectRef, live: Option<&LiveObject>) -> Option<String> {
        let Some(LiveObject { body, .. }) = live.filter(|live| !live.is_terminating()) else {
            return Some(format!("{id} has gone"));
        };
        let (wanted, ready) = match id.kind.as_str() {
            "DaemonSet" => (body["status"]["desiredNumberScheduled"].as_i64().or(Some(0)), "numberReady"),
            _ => (body["spec"]["replicas"].as_i64(), "readyReplicas"),
        };
        let (wanted, ready) = (wanted.unwrap_or(1), body["status"][ready].as_i64().unwrap_or(0));

        self.0 = self.0.max(ready).min(wanted);
        (ready < self.0).then(|| format!("{id} has stopped being ready: {ready} of {wanted} pods are"))
    }
}

/// For how long the pods of one revision have been in back-off.
pub struct BackOffs {
    /// An older pod may be just what the revision is to replace.
    revision_created: Timestamp,
    first_seen: HashMap<String, Timestamp>,
}

impl BackOffs {
    pub fn since(revision_created: Timestamp) -> Self {
        Self { revision_created, first_seen: HashMap::new() }
    }

    pub fn fault_of(&mut self, pod: &Pod, now: Timestamp) -> Option<String> {
        pod.created().filter(|created| *created >= self.revision_created && !pod.is_terminating())?;
        let mut reasons =
            pod.container_statuses().filter_map(|one| one.state.as_ref()?.waiting.as_ref()?.reason.as_ref());
        let reason = reasons.find(|reason| reason.ends_with("BackOff"))?;

        // A container without a probe is ready for a moment at each start, and one that has just crashed may have
        // spent long on its pull. So the pod's own clock counts only for one that has never run, or restarted often.
        let is_settled = pod.container_statuses().any(|one| one.restart_count > 2) || reason == "ImagePullBackOff";
        let unready = pod.status.conditions.iter().flatten().find(|one| one.type_ == "Ready" && one.status == "False");
        let unready =
            unready.and_then(|one| Timestamp::from_second(one.last_transition_time.as_ref()?.0.as_second()).ok());
        let first_seen = *self.first_seen.entry(pod.uid().to_owned()).or_insert(now);
        let since = unready.filter(|_| is_settled).map_or(first_seen, |unready| unready.min(first_seen));

        let lasted = Duration::try_from(now.duration_since(since)).unwrap_or_default();
        (lasted >= LONGEST_BACK_OFF).then(|| format!("Pod/{} has been in {reason} for two minutes", pod.name()))
    }
}

/// The bounds of a query's result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub min: Option<f64>,
    pub max: Option<f64>,
}

impl Limits {
    /// Each sample comes with the labels of its series. A ratio of nothing to nothing is no data either.
    pub fn fault_of(self, samples: &[(String, f64)]) -> Option<String> {
        if samples.iter().all(|(_, value)| value.is_nan()) {
            return Some("gives no data".to_owned());
        }
        samples.iter().find_map(|(series, value)| {
            let above = self.max.filter(|max| value > max).map(|max| format!("above {max}"));
            let breach = above.or(self.min.filter(|min| value < min).map(|min| format!("below {min}")))?;
            let series = if series.is_empty() { String::new() } else { format!(" for {series}") };
            Some(format!("is {value}{series}, which is {breach}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn pod(uid: &str, created: i64, restarts: i32, waiting: &str) -> Pod {
        let container = json!({"name": "main", "restartCount": restarts, "state": {"waiting": {"reason": waiting}}});
        let conditions = json!([{"type": "Ready", "status": "False", "lastTransitionTime": at(created).to_string()}]);
        let metadata = json!({"name": uid, "uid": uid, "creationTimestamp": at(created).to_string()});
        Pod::read(
            &json!({"metadata": metadata, "status": {"containerStatuses": [container], "conditions": conditions}}),
        )
    }

    #[test]
    fn only_a_release_that_was_unwell_and_that_no_wave_changes_is_excused() {
        let unwell = Health::Unwell(String::new());
        for (stake, before, want) in [
            (Stake::Untouched, &unwell, false),
            (Stake::Untouched, &Health::Well, true),
            (Stake::Untouched, &Health::Unknown, true),
            (Stake::ChangedLater, &unwell, true),
            (Stake::Changed, &unwell, true),
        ] {
            assert_eq!(answers_for(stake, before), want, "{stake:?} {before:?}");
        }
    }

    #[test]
    fn time_that_has_passed_counts_for_a_bake_unless_it_is_in_doubt() {
        let quiet = TimeSoFar { length: Duration::from_mins(4), is_at_stake: true, ..TimeSoFar::default() };
        for (so_far, want) in [
            (quiet, 6),
            (TimeSoFar { has_gone_wrong: true, ..quiet }, 10),
            (TimeSoFar { has_queries: true, ..quiet }, 10),
            (TimeSoFar { has_gone_wrong: true, has_queries: true, is_at_stake: false, ..quiet }, 6),
        ] {
            assert_eq!(so_far.left_of(Duration::from_mins(10)), Duration::from_mins(want), "{so_far:?}");
        }
    }

    #[test]
    fn a_restart_counts_from_the_first_look_or_from_the_start_of_a_new_pod() {
        let restarts = Restarts::from_now_on(&[pod("old", 0, 3, "")]);
        for (uid, count, want) in [("old", 3, false), ("old", 4, true), ("new", 0, false), ("new", 1, true)] {
            assert_eq!(restarts.fault_of(&pod(uid, 0, count, "")).is_some(), want, "{uid} {count}");
        }
    }

    #[test]
    fn a_workload_may_be_scaled_but_not_lose_a_ready_pod() {
        let id = ObjectRef { kind: "Deployment".into(), ..ObjectRef::default() };
        let live = |(ready, wanted): &(i64, i64)| -> Json {
            json!({"spec": {"replicas": wanted}, "status": {"readyReplicas": ready}})
        };
        for (looks, want) in [
            (&[(2, 2), (1, 2)][..], true),
            (&[(2, 2), (2, 5), (3, 5)], false),
            (&[(2, 2), (4, 5), (3, 5)], true),
            (&[(3, 3), (3, 1), (1, 1), (1, 3)], false),
            (&[(1, 1), (0, 0)], false),
        ] {
            let mut capacity = Capacity::default();
            assert_eq!(
                looks.iter().any(|look| capacity.fault_of(&id, Some(&live(look).into())).is_some()),
                want,
                "{looks:?}"
            );
        }
        assert!(Capacity::default().fault_of(&id, None).is_some());
    }

    #[test]
    fn two_minutes_of_back_off_fail_a_pod_of_the_new_revision() {
        for (pod, looks, want) in [
            (pod("a", 1000, 0, "ImagePullBackOff"), &[1119][..], false),
            (pod("a", 1000, 0, "ImagePullBackOff"), &[1120], true),
            (pod("a", 1000, 5, "CrashLoopBackOff"), &[1120], true),
            (pod("a", 1000, 1, "CrashLoopBackOff"), &[1300, 1400], false),
            (pod("a", 1000, 1, "CrashLoopBackOff"), &[1300, 1420], true),
            (pod("a", 1000, 0, "ContainerCreating"), &[1000, 2000], false),
            (pod("a", 999, 9, "CrashLoopBackOff"), &[1000, 2000], false),
        ] {
            let mut back_offs = BackOffs::since(at(1000));
            assert_eq!(
                looks.iter().any(|now| back_offs.fault_of(&pod, at(*now)).is_some()),
                want,
                "{:?} {looks:?}",
                pod.status
            );
        }
    }

    #[test]
    fn a_query_fails_outside_its_limits_and_without_data() {
        for (values, want) in [
            (&[1.0, 2.0][..], ""),
            (&[f64::NAN, 1.5], ""),
            (&[1.5, 2.5], "is 2.5, which is above 2"),
            (&[0.5], "is 0.5, which is below 1"),
            (&[f64::NAN], "gives no data"),
            (&[], "gives no data"),
        ] {
            let samples = Vec::from_iter(values.iter().map(|value| (String::new(), *value)));
            assert_eq!(Limits { min: Some(1.0), max: Some(2.0) }.fault_of(&samples).unwrap_or_default(), want);
        }
    }
}
