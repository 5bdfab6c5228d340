use proptest::prelude::*;
use proptest::sample::select;

use super::*;

fn outline(desired: &Desired, observed: Observed, policy: &Policy) -> String {
    let word = |step: &Step| match step {
        Step::Repair(repair) => variant(&repair.cure),
        Step::Helm(helm) => variant(helm),
        other => variant(other),
    };
    forecast(desired, observed, policy, &Ahead::default(), at(0)).steps.iter().map(word).collect::<Vec<_>>().join(" ")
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
fn a_helm_that_wrote_after_a_newer_revision_began_unsettles_it() {
    use Status::*;
    // The first revision is 90 s old and the second 60 s. Each was finished 10 s later, unless the row says otherwise.
    for (status, written, overtaken_by, want) in [
        (Failed, 80, None, ""),
        (Deployed, 80, None, "Supersede"),
        (Superseded, 50, None, ""),
        (Failed, 50, None, "Upgrade"),
        (Deployed, 50, None, "Unlock Upgrade"),
        (Deployed, 60, None, "Unlock Upgrade"),
        (Failed, 60, None, ""),
        (Superseded, 80, Some(2), "Upgrade"),
        (Failed, 80, Some(1), ""),
    ] {
        let mut history = history(&[(status, 90, None), (Deployed, 60, None)]);
        history.0[0].written_by_helm = Some(at(written));
        history.0[0].overtaken_by = overtaken_by;
        history.0[1].written_by_helm = Some(at(50));
        let observed = Observed { history, ..Observed::default() };
        assert_eq!(outline(&desired(Goal::Present), observed, &Policy::default()), want, "{status} {written}");
    }
}

#[test]
fn the_rollback_that_an_overtaken_helm_began_is_dead_once_its_run_says_so() {
    use Status::*;
    for (failed, overtaken_by, want) in [
        (21, Some(3), "Unlock Upgrade"),
        (21, Some(2), "Wait Upgrade"),
        (21, None, "Wait Upgrade"),
        (9, Some(3), "Wait Upgrade"),
    ] {
        let mut history = history(&[(Failed, 90, None), (Deployed, 60, None), (PendingRollback, 20, None)]);
        history.0[0].written_by_helm = Some(at(failed));
        history.0[0].overtaken_by = overtaken_by;
        let observed = Observed { history, ..Observed::default() };
        assert_eq!(outline(&desired(Goal::Present), observed, &Policy::default()), want, "{failed} {overtaken_by:?}");
    }
}

#[test]
fn so_is_the_uninstall_that_an_overtaken_first_install_began() {
    for (overtaken_by, want) in [(Some(2), "Unlock Upgrade"), (None, "Wait Upgrade")] {
        let mut history = history(&[(Status::Failed, 90, None), (Status::Uninstalling, 60, None)]);
        history.0[0].overtaken_by = overtaken_by;
        let observed = Observed { history, ..Observed::default() };
        assert_eq!(outline(&desired(Goal::Present), observed, &Policy::default()), want, "{overtaken_by:?}");
    }
}

#[test]
fn a_lapsed_lease_condemns_its_own_record_and_no_other() {
    use {Status::*, Work::*};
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
            lease: LeaseState { holder: None, claim: Some(claim) },
            ..Observed::default()
        };
        assert_eq!(outline(&desired(Goal::Present), observed, &Policy::default()), want, "{operation:?} {records:?}");
    }
}

#[test]
fn recreation_comes_last_before_helm_and_the_sweep_after_it() {
    let problems = [
        Problem::Leftover { revision: 1, deletion: Ok(a_deletion()) },
        Problem::Immutable { fields: Vec::new(), deletion: Ok(a_deletion()), scale: None },
        Problem::Foreign { owner: owner("other") },
        Problem::Endangered(crate::plan::deletion::Reason::NotCreated),
    ];
    let troubles = problems.map(|problem| Trouble::of(&object("Job", json!({})).id, problem)).to_vec();
    let observed =
        Observed { history: history(&[(Status::PendingUpgrade, 9999, None)]), troubles, ..Observed::default() };
    let steps = outline(&desired(Goal::Present), observed, &allowing(&Consent::ALL));
    assert_eq!(steps, "Unlock Disown TakeFrom Recreate Upgrade Sweep");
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

fn situations() -> impl Strategy<Value = (Goal, Observed)> {
    let statuses = select(Status::NAMES.map(|(status, _)| status).to_vec());
    let records = prop::collection::vec((statuses, 0..4000_i64, prop::option::of(select(&["a", "b"][..]))), 0..4);
    let operations = select(vec![Work::Upgrade, Work::AtomicUpgrade, Work::Rollback, Work::Uninstall]);
    let claim = (1..4_u32, operations, 0..4000_i64).prop_map(|(revision, operation, ago)| Claim {
        run: "a".into(),
        revision,
        operation,
        until: NOW - ago,
    });
    let lease = (prop::option::weighted(0.2, Just("live".to_owned())), prop::option::of(claim));
    let observed = (records, lease).prop_map(|(records, (holder, claim))| Observed {
        history: history(&records),
        lease: LeaseState { holder, claim },
        outdated: true,
        troubles: Vec::new(),
    });
    (select(vec![Goal::Present, Goal::Absent, Goal::Revision(1)]), observed)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4096, ..crate::yaml::tests::seeded() })]

    #[test]
    fn a_live_operation_is_never_broken((goal, observed) in situations()) {
        let Some(latest) = observed.history.latest().filter(|latest| latest.status.is_unfinished()) else { return Ok(()) };
        let claimed = observed.lease.claim.as_ref().is_some_and(|claim| {
            latest.run.as_ref() == Some(&claim.run) && latest.number == claim.revision || latest.changed.as_second() <= claim.until
        });
        let joins_uninstall = goal == Goal::Absent && latest.status == Status::Uninstalling;
        if observed.lease.holder.is_some() || latest.changed > at(1800) && !claimed && !joins_uninstall {
            prop_assert_eq!(variant(&next_step(&desired(goal), &observed, &Policy::default(), at(0))), "Wait");
        }
    }
}
