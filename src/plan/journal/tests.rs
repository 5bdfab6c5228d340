use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::plan::rollback::{WayBack, spare_successors, way_back};
use crate::plan::runs::Provenance;
use crate::plan::{Intent, Revision, Status};

/// Each revision as `NUMBER STATUS RUN`, where `-` names no run and `b<a` is a rollback of `a` by `b`. A fourth
/// word is the revision whose labels it has.
fn history(text: &str) -> History {
    let revision = |entry: &str| {
        let words = Vec::from_iter(entry.split(' '));
        let (run, undoes) = words[2].split_once('<').map_or((words[2], None), |(run, other)| (run, Some(other)));
        let provenance = Provenance { run: run.into(), undoes: undoes.map(Into::into), ..Provenance::default() };
        Revision {
            number: words[0].parse().unwrap(),
            status: Status::parse(words[1]),
            uid: format!("{} {run}", words[0]),
            labelled_as: words.get(3).map(|number| number.parse().unwrap()),
            provenance: (run != "-").then_some(provenance),
            ..Revision::default()
        }
    };
    History(text.split(", ").filter(|entry| !entry.is_empty()).map(revision).collect())
}

/// Of the run `x`, which found revision 2 of the run `a`.
fn upgrade() -> Header {
    Header { run: "x".into(), newest: Some((2, "2 a".into())), serving: Some(2), ..Header::default() }
}

#[test]
fn the_way_back_leads_to_what_served_and_never_over_later_work() {
    let install = || Header { newest: None, serving: None, ..upgrade() };
    let uninstall = || Header { deed: Deed::Uninstall, ..upgrade() };
    let begun = |number, header| Header { undoing: Undoing::Begun(number), ..header };
    let unsettled = || Header { unsettled: true, ..upgrade() };
    let atomic = || Header { atomic: true, ..upgrade() };
    for (header, revisions, want) in [
        (upgrade(), "2 superseded a, 3 deployed x", "Go(Rollback(2))"),
        (upgrade(), "2 deployed a, 3 failed x, 4 pending-upgrade x", "Go(Rollback(2))"),
        (upgrade(), "2 deployed a", "Objects"),
        (upgrade(), "2 superseded a, 3 failed x, 4 deployed x<x", "Objects"),
        (upgrade(), "2 superseded a, 3 superseded x, 4 deployed -", "revision 4 since"),
        (upgrade(), "2 superseded a, 3 superseded x, 4 superseded y, 5 deployed z<y", "Go(Rollback(2))"),
        (upgrade(), "3 superseded x, 4 superseded x<x, 5 deployed x", "Go(Rollback(4))"),
        (begun(4, upgrade()), "2 superseded a, 3 superseded x, 4 deployed - 3", "revision 4 since"),
        (begun(4, upgrade()), "2 superseded a, 3 superseded x, 4 deployed - 2", "Objects"),
        (atomic(), "2 superseded a, 3 failed x, 4 deployed - 2", "Objects"),
        (atomic(), "2 deployed a, 3 failed x, 4 failed - 2", "Go(Rollback(2))"),
        (atomic(), "2 superseded a, 3 failed x, 4 deployed - 3", "revision 4 since"),
        (atomic(), "2 superseded a, 3 pending-upgrade x, 4 deployed - 1", "revision 4 since"),
        (atomic(), "2 superseded a, 3 superseded x, 4 deployed - 2", "revision 4 since"),
        (upgrade(), "2 superseded a, 3 failed x, 4 deployed - 2", "revision 4 since"),
        (upgrade(), "3 deployed x", "raise `historyMax`"),
        (upgrade(), "", "uninstalled since"),
        (upgrade(), "1 superseded y, 2 deployed y", "revision 1 since"),
        (begun(4, upgrade()), "2 superseded a, 3 superseded x, 4 deployed -", "Objects"),
        (begun(4, upgrade()), "2 superseded a, 3 deployed x, 4 failed -, 5 pending-rollback -", "Go(Rollback(2))"),
        (Header { undoing: Undoing::Done, ..upgrade() }, "2 superseded a, 3 deployed x", "Arrived"),
        (unsettled(), "1 superseded a, 2 failed a, 3 deployed x", "Go(Rollback(2))"),
        (unsettled(), "1 deployed a, 3 failed x", "Go(Rollback(1))"),
        (unsettled(), "2 failed a, 3 failed x", "Objects"),
        (install(), "1 deployed x", "Go(Withdraw)"),
        (install(), "", "Objects"),
        (uninstall(), "", "Go(Rollback(2))"),
        (uninstall(), "2 uninstalling a", "Go(Rollback(2))"),
        (uninstall(), "2 uninstalled -", "Go(Rollback(2))"),
        (begun(3, uninstall()), "2 uninstalled -, 3 deployed -", "Objects"),
        (uninstall(), "1 deployed y", "revision 1 since"),
        (Header { deed: Deed::Destroy, ..upgrade() }, "", "`destroy`"),
    ] {
        let record = (header.deed == Deed::Uninstall).then(KeptRecord::default);
        let got = format!("{:?}", way_back(&Entry { header, record, ..Entry::default() }, &history(revisions)));
        assert!(got.contains(want), "{revisions}: {got}");
    }
}

#[test]
fn a_successor_stays_if_what_it_has_replaced_cannot_come_back() {
    let (old, new) = (Header { deed: Deed::Uninstall, ..upgrade() }, upgrade());
    for (mut way, stays) in [(WayBack::Go(Intent::Rollback(2)), false), (WayBack::None(String::new()), true)] {
        let mut successor = WayBack::Go(Intent::Withdraw);
        spare_successors(&mut [(&old, &mut way), (&new, &mut successor)]);
        assert_eq!(matches!(successor, WayBack::None(_)), stays);
    }
}

fn deploying(inputs: &str) -> Situation {
    Situation {
        inputs: inputs.into(),
        ..Situation::new(Arc::default(), Intent::Apply, Arc::default(), History::default())
    }
}

fn entry(run: &str, inputs: &str, undoing: Undoing, held: bool) -> Header {
    Header { run: run.into(), change: change_digests(run, &deploying(inputs)), undoing, held, ..Header::default() }
}

#[test]
fn a_rollback_holds_until_another_change_stands() {
    let held = || entry("x", "bad", Undoing::Done, true);
    for (journal, inputs, holds) in [
        (vec![held()], "bad", true),
        (vec![held()], "mended", false),
        (vec![entry("x", "bad", Undoing::Done, false)], "bad", false),
        (vec![held(), entry("y", "worse", Undoing::Done, false)], "bad", true),
        (vec![held(), entry("y", "mended", Undoing::NotBegun, false)], "bad", false),
    ] {
        assert_eq!(hold(&journal, &deploying(inputs)).is_some(), holds, "{journal:?}");
    }
}

#[test]
fn a_pipeline_is_one_run_until_it_deploys_something_else() {
    let of = |run, inputs| entry(run, inputs, Undoing::NotBegun, false);
    for (journal, is_another) in [
        (vec![of("earlier", "one")], false),
        (vec![of("ci", "two")], false),
        (vec![of("ci", "one")], true),
        (vec![of("ci", "two"), of("later", "three")], true),
    ] {
        assert_eq!(is_another_run(&journal, "ci", &deploying("two")), is_another, "{journal:?}");
    }
}

#[test]
fn a_wave_has_failed_while_its_note_stands_or_its_change_is_undone() {
    let of = |deed, undoing| Header { environment: "canary".into(), deed, undoing, ..upgrade() };
    let (stands, undone) = (of(Deed::Deploy, Undoing::NotBegun), of(Deed::Deploy, Undoing::Done));
    for (journal, has_failed) in [
        (vec![stands.clone()], false),
        (vec![undone.clone()], true),
        (vec![undone, stands.clone()], false),
        (vec![of(Deed::FailedWave, Undoing::NotBegun), stands], true),
    ] {
        assert_eq!(!signs_of_failure(&journal, "x", &["canary".to_owned()]).is_empty(), has_failed, "{journal:?}");
        assert!(signs_of_failure(&journal, "y", &["canary".to_owned()]).is_empty());
    }
}

#[test]
fn the_journal_is_bounded_by_number_age_and_history() {
    let now = Timestamp::UNIX_EPOCH + LONGEST_LIFE;
    let journal = Vec::from_iter((1..=10).map(|number| Header { number, ..upgrade() }));
    let kept = history("2 deployed a");
    assert_eq!(outdated(&journal, &upgrade(), &kept, now), [1]);
    assert_eq!(outdated(&journal[..2], &upgrade(), &kept, now + SignedDuration::from_secs(1)), [2, 1]);
    assert_eq!(outdated(&journal[..2], &upgrade(), &history("3 deployed x"), now), [2, 1]);
    assert_eq!(outdated(&journal[..2], &Header { deed: Deed::Destroy, ..upgrade() }, &kept, now), [2, 1]);
}

#[test]
fn a_retry_keeps_where_the_run_began() {
    let id = |name: &str| ObjectRef { name: name.into(), ..ObjectRef::default() };
    let former = |name, value: u8| Former {
        id: id(name),
        live: json!({"data": value}),
        written: vec![json!(value + 1)],
        ..Former::default()
    };
    let mut first =
        Entry { header: upgrade(), objects: vec![former("adopted", 1)], created: vec![id("new")], ..Entry::default() };
    let header = Header { newest: Some((3, "3 x".into())), serving: Some(3), ..upgrade() };
    let objects = vec![former("adopted", 2), former("new", 2)];
    first.extend(Entry { header, objects, manifest: Some(String::new()), ..Entry::default() });

    let both = Former { written: vec![json!(2), json!(3)], ..former("adopted", 1) };
    assert_eq!(first, Entry { header: upgrade(), objects: vec![both], created: vec![id("new")], ..Entry::default() });
}
