use std::collections::BTreeSet;

use super::troubles::{judged, upgrade};
use super::*;
use crate::manifest::{CrdChange, CrdPart};

fn uses(field: &str) -> Vec<CrdUse> {
    vec![CrdUse { object: object("Widget", json!({})).id, parts: [CrdPart::Field(field.into())].into() }]
}

fn update(needed_by: Vec<CrdUse>, users: Fact<Vec<CrdUse>>) -> CrdUpdate {
    let change = CrdChange { losses: [CrdPart::Field("old".into())].into(), gains: BTreeSet::new() };
    CrdUpdate { change, needed_by, users }
}

fn in_folder(state: CrdState) -> CrdFacts {
    let is_another_copy = matches!(state, CrdState::Differs { .. });
    let kind = ("example.com".to_owned(), "Widget".to_owned());
    CrdFacts { id: object("CustomResourceDefinition", json!({})).id, kind, state, is_another_copy }
}

#[test]
fn a_crd_in_the_folder_blocks_if_it_is_needed_or_would_lose_what_is_used() {
    use Consent::*;
    let (none, used) = (Fact::none, || Fact::Known(uses("old")));
    let differs = |needed_by, users| CrdState::Differs { update: update(needed_by, users), obstacle: None };
    for (state, consents, want) in [
        (differs(vec![], none()), &[][..], "OutdatedCrd Notice"),
        (differs(vec![], used()), &[], "OutdatedCrd Notice"),
        (differs(uses("new"), none()), &[], "OutdatedCrd Block"),
        (differs(uses("new"), none()), &[UpgradeCrds], "OutdatedCrd Repair"),
        (differs(vec![], used()), &[UpgradeCrds], "OutdatedCrd Repair, CrdLoss Block"),
        (differs(vec![], Fact::Forbidden), &[UpgradeCrds], "OutdatedCrd Repair, CrdLoss Block"),
        (differs(vec![], used()), &[UpgradeCrds, DeleteData], "OutdatedCrd Repair, CrdLoss Notice"),
        (CrdState::Absent { needed_by: uses("new") }, &[], "OutdatedCrd Block"),
    ] {
        let facts = Facts { crds: vec![in_folder(state)], policy: allowing(consents), ..upgrade(Vec::new()) };
        assert_eq!(judged(&facts, &allowing(consents)), want, "{:?} {consents:?}", facts.crds);
    }
}

#[test]
fn only_helm_4s_install_is_kept_from_the_crds_that_exist() {
    let existing = CrdState::Differs { update: CrdUpdate::losing_nothing(Vec::new()), obstacle: None };
    for (server_side, first, want) in [
        (true, existing.clone(), "OverwritesCrds Repair, OutdatedCrd Notice, CrdComesFirst Repair"),
        (false, existing, "OutdatedCrd Notice"),
        (true, CrdState::Same, ""),
    ] {
        let crds = vec![in_folder(first), in_folder(CrdState::Absent { needed_by: Vec::new() })];
        let mut facts = Facts { crds, history: History::default(), ..upgrade(Vec::new()) };
        facts.method.server_side = server_side;
        assert_eq!(judged(&facts, &Policy::default()), want);
    }
}

#[test]
fn data_that_holds_something_needs_consent_unless_it_is_the_users_own_word() {
    use Intent::*;
    let claim = object("PersistentVolumeClaim", json!({}));
    let bound = || Fact::Known(vec![claim.id.clone()]);
    for (intent, said, contents, want) in [
        (Apply, &[][..], bound(), "DataInUse Block"),
        (Prune, &[], Fact::Forbidden, "DataInUse Block"),
        (Apply, &[], Fact::none(), "DataLoss Notice"),
        (Uninstall, &[], bound(), "DataInUse Notice"),
        (Apply, &[false], bound(), "DataInUse Notice"),
        (Uninstall, &[false, true], Fact::none(), "DataLoss Block"),
    ] {
        let leaving = ObjectFacts { stored: Some(&claim), contents: Some(contents), ..existing(&claim, json!({})) };
        let policy = Policy { protect: Protection::of(said.iter().copied()), ..Policy::default() };
        let policy = Declaration { policy, ..Declaration::default() }.policy_for(intent);
        assert_eq!(judged(&Facts { intent, ..upgrade(vec![leaving]) }, &policy), want, "{intent:?} {said:?}");
    }
}

#[test]
fn a_renamed_object_makes_way_only_if_the_refusal_is_about_it() {
    let [former, new] = ["shop", "shop-web"].map(|name| object("Widget", json!({"metadata": {"name": name}})));
    for (message, want) in [
        ("admission webhook \"a\" denied the request: the host is taken by web/shop.", "HoldsUpSuccessor Block"),
        ("admission webhook \"a\" denied the request: web/shop-web lacks a label", "Unchecked Notice"),
        ("failed calling webhook \"shop\": Post \"https://web/shop\"", "Unchecked Notice"),
    ] {
        let create = refused(400, message);
        let coming =
            ObjectFacts { id: new.id.clone(), wanted: Some(&new), live: Live::Absent, create, ..Default::default() };
        let going = ObjectFacts { stored: Some(&former), ..existing(&former, json!({})) };
        assert_eq!(judged(&upgrade(vec![coming, going]), &Policy::default()), want, "{message}");
    }
}

#[test]
fn helm_4_polls_where_its_own_wait_would_not_end() {
    let job = |seconds: u32| object("Job", json!({"spec": {"ttlSecondsAfterFinished": seconds}}));
    let widget = object("Widget", json!({}));
    for (wanted, generation, want) in [
        (job(0), json!(1), "EndlessWait Repair"),
        (job(3600), json!(1), ""),
        (widget.clone(), json!("1"), "EndlessWait Repair"),
        (widget, json!(1), ""),
    ] {
        let found = existing(&wanted, json!({"status": {"observedGeneration": generation}}));
        let objects = vec![ObjectFacts { stored: Some(&wanted), wanted: Some(&wanted), ..found }];
        let facts = Facts { waits_by_watching: true, outlasts_jobs_by: Duration::from_secs(300), ..upgrade(objects) };
        assert_eq!(judged(&facts, &Policy::default()), want, "{}", wanted.text);
    }
}

#[test]
fn pods_keep_a_former_secret_unless_their_template_changes_too() {
    let [before, after] = ["a", "b"].map(|token| object("Secret", json!({"stringData": {"TOKEN": token}})));
    let reader = |image: &str| {
        let container = json!({"image": image, "envFrom": [{"secretRef": {"name": "a"}}]});
        object("Deployment", json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
    };
    let (one, two) = (reader("app:1"), reader("app:2"));
    for (secret, workload, want) in [(&after, &one, "StaleReaders Notice"), (&after, &two, ""), (&before, &one, "")] {
        let change =
            |stored, wanted| ObjectFacts { stored: Some(stored), wanted: Some(wanted), ..existing(stored, json!({})) };
        assert_eq!(judged(&upgrade(vec![change(&before, secret), change(&one, workload)]), &Policy::default()), want);
    }
}
