use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::*;
use crate::manifest::{ObjectRef, Owner};

const NOW: i64 = 1_000_000;

fn at(seconds_ago: i64) -> Timestamp {
    Timestamp::from_second(NOW - seconds_ago).unwrap()
}

fn desired(goal: Goal) -> Desired {
    Desired { goal, timeout: Duration::from_secs(300), chart_hook_comes_first: false }
}

/// Revisions from 1 on, each with its age and the run that made it.
fn history(records: &[(Status, i64, Option<&str>)]) -> History {
    let revision = |(&(status, age, run), number): (&(Status, i64, Option<&str>), u32)| Revision {
        number,
        status,
        changed: at(age),
        run: run.map(str::to_owned),
        ..Revision::default()
    };
    History(records.iter().zip(1..).map(revision).collect())
}

fn object(group: &str, kind: &str) -> ObjectRef {
    ObjectRef { group: group.into(), kind: kind.into(), name: "a".into(), namespace: "web".into() }
}

fn immutable(object: ObjectRef) -> Trouble {
    Trouble::Immutable { precious: object.holds_data(), object, uid: "u".into(), fields: vec!["spec".into()] }
}

fn leftover(spared: Option<&'static str>) -> Trouble {
    Trouble::Leftover { object: object("", "ConfigMap"), uid: "u".into(), revision: 1, spared }
}

fn every_trouble() -> Vec<Trouble> {
    let map = || object("", "ConfigMap");
    vec![
        Trouble::RemovedApi { revision: 1, kind: "A".into(), from: "a/v1".into(), to: None },
        Trouble::OutdatedCrd { object: map(), missing: false, obstacle: None },
        Trouble::OutdatedCrd { object: map(), missing: false, obstacle: Some("v1 is stored".into()) },
        Trouble::Foreign { object: map(), owner: Owner { namespace: "web".into(), name: "other".into() } },
        Trouble::Unowned { object: map(), former: None },
        Trouble::Conflict { object: map(), managers: vec!["someone".into()], fields: vec!["data".into()] },
        Trouble::UnknownKind { object: map(), api_version: "a/v1".into() },
        immutable(object("batch", "Job")),
        immutable(object("apps", "StatefulSet")),
        immutable(object("", "PersistentVolumeClaim")),
        Trouble::StrayFields { object: map(), fields: vec!["data.a".into()], patch: serde_json::json!([]) },
        leftover(None),
        leftover(Some("it holds data")),
    ]
}

fn outline(desired: &Desired, observed: Observed, policy: &Policy) -> String {
    let word = |step: &Step| match step {
        Step::Repair(Repair::Unlock { .. }) => "Unlock".to_owned(),
        Step::Repair(Repair::Mend(trouble)) => format!("{trouble:?}"),
        other => format!("{other:?}"),
    };
    let first_word = |text: String| text.split([' ', '(']).next().unwrap().to_owned();
    forecast(desired, observed, policy, at(0)).iter().map(word).map(first_word).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_newest_record_decides_what_helm_does() {
    use Status::*;
    for (goal, records, want) in [
        (Goal::Present, &[][..], "Install"),
        (Goal::Present, &[(Uninstalled, 9, None)], "Install"),
        (Goal::Present, &[(Deployed, 9, None)], ""),
        (Goal::Present, &[(Deployed, 9, None), (Failed, 5, None)], "Upgrade"),
        (Goal::Present, &[(PendingInstall, 1799, None)], "Wait Upgrade"),
        (Goal::Present, &[(PendingInstall, 1800, None)], "Unlock Upgrade"),
        (Goal::Present, &[(Uninstalling, 9999, None)], "Unlock Upgrade"),
        (Goal::Absent, &[], ""),
        (Goal::Absent, &[(Uninstalled, 9, None)], ""),
        (Goal::Absent, &[(Uninstalling, 1, None)], "Uninstall"),
        (Goal::Absent, &[(PendingUpgrade, 1, None)], "Wait Uninstall"),
    ] {
        let observed = Observed { history: history(records), ..Observed::default() };
        assert_eq!(outline(&desired(goal), observed, &Policy::default()), want, "{goal:?} {records:?}");
    }
}

#[test]
fn a_lapsed_lease_condemns_its_own_record_and_no_other() {
    use {Operation::*, Status::*};
    let ours = Some("dead-run");
    for (operation, records, want) in [
        (Upgrade, &[(PendingInstall, 30, ours)][..], "Unlock Upgrade"),
        (Upgrade, &[(PendingInstall, 30, None)], "Wait Upgrade"),
        (Upgrade, &[(Failed, 30, ours), (PendingUpgrade, 20, None)], "Wait Upgrade"),
        (Upgrade, &[(Failed, 30, ours), (PendingRollback, 20, None)], "Wait Upgrade"),
        (Upgrade, &[(Uninstalling, 2, ours)], "Wait Upgrade"),
        (AtomicUpgrade, &[(Failed, 30, ours), (PendingRollback, 20, None)], "Unlock Upgrade"),
        (AtomicUpgrade, &[(Failed, 30, ours), (PendingRollback, 2, None)], "Wait Upgrade"),
        (Uninstall, &[(Uninstalling, 20, None)], "Unlock Upgrade"),
        (Uninstall, &[(Uninstalling, 2, None)], "Wait Upgrade"),
    ] {
        let claim = Claim { run: "dead-run".into(), revision: 1, operation, until: NOW - 10 };
        let observed = Observed {
            history: history(records),
            lock: LeaseState { holder: None, claim: Some(claim) },
            ..Observed::default()
        };
        assert_eq!(outline(&desired(Goal::Present), observed, &Policy::default()), want, "{operation:?} {records:?}");
    }
}

#[test]
fn recreation_comes_last_before_helm_and_the_sweep_after_it() {
    let troubles = vec![
        leftover(None),
        immutable(object("batch", "Job")),
        Trouble::Unowned { object: object("", "A"), former: None },
    ];
    let observed =
        Observed { history: history(&[(Status::PendingUpgrade, 9999, None)]), troubles, ..Observed::default() };
    let policy = Policy { allow: Consent::ALL.into(), ..Policy::default() };
    assert_eq!(outline(&desired(Goal::Present), observed, &policy), "Unlock Unowned Immutable Upgrade Leftover");
}

#[test]
fn a_charts_own_hook_may_clear_an_immutable_field_but_not_ownership() {
    let hooked = Desired { chart_hook_comes_first: true, ..desired(Goal::Present) };
    let with =
        |trouble| outline(&hooked, Observed { troubles: vec![trouble], ..Observed::default() }, &Policy::default());
    assert_eq!(with(immutable(object("batch", "Job"))), "Install");
    assert_eq!(with(Trouble::Unowned { object: object("", "A"), former: None }), "Blocked Install");
}

#[test]
fn the_sweep_looks_past_a_success_only_if_orch_made_it() {
    use Status::*;
    let unswept = |last| {
        let history = history(&[(Superseded, 9, None), (Failed, 8, None), (Deployed, 7, last), (Failed, 6, None)]);
        history.unswept().iter().map(|revision| revision.number).collect::<Vec<_>>()
    };
    assert_eq!((unswept(Some("run")), unswept(None)), (vec![2, 4], vec![4]));
}

#[test]
fn an_object_may_stem_from_a_failed_revision_that_the_history_has_lost() {
    let since = |numbers: [u32; 2]| {
        let revision =
            |number: u32, status| Revision { number, status, created: at(-i64::from(number)), ..Revision::default() };
        let history = History(vec![revision(numbers[0], Status::Deployed), revision(numbers[1], Status::Failed)]);
        history.failing_since(&history.0[1]).as_second() - NOW
    };
    assert_eq!((since([1, 2]), since([1, 12])), (2, 1));
}

fn situations() -> impl Strategy<Value = (Desired, Observed, Policy)> {
    use prop::sample::{select, subsequence};
    let statuses = select(Status::NAMES.map(|(status, _)| status).to_vec());
    let records = prop::collection::vec((statuses, 0..4000_i64, prop::option::of(select(&["a", "b"][..]))), 0..4);
    let operations =
        select(vec![Operation::Upgrade, Operation::AtomicUpgrade, Operation::Rollback, Operation::Uninstall]);
    let claim = (1..4_u32, operations, 0..4000_i64).prop_map(|(revision, operation, ago)| Claim {
        run: "a".into(),
        revision,
        operation,
        until: NOW - ago,
    });
    let lock = (prop::option::weighted(0.2, Just("live".to_owned())), prop::option::of(claim));
    let observed = (records, lock, any::<bool>(), subsequence(every_trouble(), 0..6).prop_shuffle()).prop_map(
        |(records, (holder, claim), outdated, troubles)| Observed {
            history: history(&records),
            lock: LeaseState { holder, claim },
            outdated,
            troubles,
        },
    );
    let wish = (select(vec![Goal::Present, Goal::Absent]), any::<bool>())
        .prop_map(|(goal, chart_hook_comes_first)| Desired { chart_hook_comes_first, ..desired(goal) });
    let policy =
        (subsequence(Consent::ALL.to_vec(), 0..=5), any::<bool>()).prop_map(|(allow, reinstall_if_forbidden)| Policy {
            allow: allow.into_iter().collect(),
            reinstall_if_forbidden,
            ..Policy::default()
        });
    (wish, observed, policy)
}

/// The steps that `apply` takes before it ends, waits or is blocked.
fn steps_taken(desired: &Desired, mut observed: Observed, policy: &Policy) -> Vec<Step> {
    let step = || {
        let step = next_step(desired, &observed, policy, at(0));
        observed.after(&step);
        (!matches!(step, Step::Done | Step::Wait(_) | Step::Blocked(_))).then_some(step)
    };
    std::iter::from_fn(step).take(100).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4096, ..crate::yaml::tests::seeded() })]

    #[test]
    fn it_ends_within_one_step_for_each_trouble((desired, observed, policy) in situations()) {
        prop_assert!(steps_taken(&desired, observed.clone(), &policy).len() <= observed.troubles.len() + 2);
        prop_assert!(forecast(&desired, observed.clone(), &policy, at(0)).len() <= observed.troubles.len() + 3);
    }

    #[test]
    fn it_never_breaks_a_live_operation((desired, observed, policy) in situations()) {
        let Some(latest) = observed.history.latest().filter(|latest| latest.status.is_unfinished()) else { return Ok(()) };
        let claimed = observed.lock.claim.as_ref().is_some_and(|claim| {
            latest.run.as_ref() == Some(&claim.run) && latest.number == claim.revision || latest.changed.as_second() <= claim.until
        });
        let joins_uninstall = desired.goal == Goal::Absent && latest.status == Status::Uninstalling;
        if observed.lock.holder.is_some() || latest.changed > at(1800) && !claimed && !joins_uninstall {
            prop_assert_eq!(steps_taken(&desired, observed, &policy), []);
        }
    }

    #[test]
    fn it_never_deletes_or_takes_without_consent((desired, observed, policy) in situations()) {
        let allows = |consent| policy.allow.contains(&consent);
        for step in steps_taken(&desired, observed, &policy) {
            let agreed = match &step {
                Step::Uninstall => desired.goal == Goal::Absent,
                Step::Repair(Repair::Mend(trouble)) => match trouble {
                    Trouble::Immutable { object, .. } => {
                        let by_strategy = policy.reinstall_if_forbidden && object.kind == "StatefulSet";
                        !object.holds_data() && (allows(Consent::Recreate) || by_strategy)
                    }
                    Trouble::Foreign { .. } => allows(Consent::Transfer),
                    Trouble::Unowned { .. } => allows(Consent::Adopt),
                    Trouble::Conflict { .. } => allows(Consent::Overwrite),
                    Trouble::OutdatedCrd { obstacle, .. } => obstacle.is_none() && allows(Consent::UpgradeCrds),
                    Trouble::Leftover { spared, .. } => spared.is_none(),
                    Trouble::UnknownKind { .. } => false,
                    Trouble::RemovedApi { .. } | Trouble::StrayFields { .. } => true,
                },
                _ => true,
            };
            prop_assert!(agreed, "{step:?}");
        }
    }

    #[test]
    fn apply_does_what_diff_showed_or_nothing((desired, observed, policy) in situations()) {
        let shown = forecast(&desired, observed.clone(), &policy, at(0));
        let held = shown.iter().any(|step| matches!(step, Step::Wait(_) | Step::Blocked(_)));
        prop_assert_eq!(steps_taken(&desired, observed, &policy), if held { Vec::new() } else { shown });
    }
}
