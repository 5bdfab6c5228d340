use super::*;
use crate::plan::deletion::{Cause, ORIGIN, origin_to_mark, reason_to_keep};

/// The first letter of each cause for which the object may be deleted.
fn deletable_by(facts: &ObjectFacts) -> String {
    use Cause::*;
    let causes = [(Asked, 'U'), (Prune, 'P'), (Recreate, 'C'), (Sweep, 'S'), (Atomic, 'A'), (Rollback, 'R')];
    causes.iter().map(|(cause, letter)| if reason_to_keep(facts, *cause).is_none() { *letter } else { '-' }).collect()
}

#[test]
fn the_table_of_what_may_be_deleted() {
    let of = |kind: &str, live: Json| existing(&object(kind, json!({})), live);
    let map = || of("ConfigMap", json!({}));
    let unowned = |live| ObjectFacts { ownership: Ownership::Nobody, ..of("ConfigMap", live) };
    let claim = || of("PersistentVolumeClaim", json!({}));
    let widget = || of("Widget", json!({}));
    let owning =
        |kind: &str, owner| ObjectFacts { dependents: Dependents::Found(vec![object(kind, json!({})).id]), ..owner };
    let retention =
        json!({"volumeClaimTemplates": [{}], "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
    let fields = json!({"f:metadata": {"f:annotations": {"f:meta.helm.sh/release-name": {}}}});
    let handed_over = json!({"metadata": {"managedFields": [{"manager": "kubectl", "fieldsV1": fields}]}});
    let marked =
        |origin: &str| ObjectFacts { listed_since: Some(at(10)), ..of("ConfigMap", annotated(ORIGIN, origin)) };

    // The user's own change, Prune, reCreate, Sweep, Atomic, Rollback.
    for (what, facts, want) in [
        ("created by the release", map(), "UPCSAR"),
        ("a claim", claim(), "UP----"),
        ("a Namespace", of("Namespace", json!({})), "UP----"),
        ("a CRD", of("CustomResourceDefinition", json!({})), "UP----"),
        ("under keep", of("ConfigMap", annotated("helm.sh/resource-policy", "keep")), "------"),
        ("a Secret", of("Secret", json!({})), "UPCSAR"),
        ("a Secret that is looked up", ObjectFacts { is_looked_up: true, ..of("Secret", json!({})) }, "UP----"),
        ("a StatefulSet that takes its claims", of("StatefulSet", json!({"spec": retention})), "UPC---"),
        ("a custom resource", widget(), "UPC-AR"),
        ("one that owns a claim", owning("PersistentVolumeClaim", widget()), "UP----"),
        ("one that owns a Namespace", owning("Namespace", widget()), "UP----"),
        ("a built-in owner of a claim", owning("PersistentVolumeClaim", map()), "UP----"),
        (
            "a built-in object whose claims are hidden",
            ObjectFacts { dependents: Dependents::Hidden, ..map() },
            "UP-SAR",
        ),
        ("one whose claims are hidden", ObjectFacts { dependents: Dependents::Hidden, ..widget() }, "UP----"),
        ("older than its revision", ObjectFacts { listed_since: Some(at(49)), ..map() }, "UPC---"),
        ("in no revision that is left", ObjectFacts { listed_since: None, ..map() }, "UPC---"),
        ("handed over in the same second", of("ConfigMap", handed_over), "UPC---"),
        ("adopted", of("ConfigMap", annotated(ORIGIN, "adopted")), "U-C---"),
        ("adopted, and replaced with its mark", ObjectFacts { is_on_record_as_adopted: true, ..map() }, "U-C---"),
        ("created by a revision that is gone", marked("created web/app u"), "UPCSAR"),
        ("a copy of such an object", marked("created web/app other-uid"), "UPC---"),
        ("another release's", ObjectFacts { ownership: Ownership::Other(owner("other")), ..map() }, "--C---"),
        ("rendered by another release", ObjectFacts { wish: Some(Wish::Use(owner("other"))), ..map() }, "UPCSAR"),
        ("a claim that another needs", ObjectFacts { wish: Some(Wish::Use(owner("other"))), ..claim() }, "------"),
        ("now a hook", ObjectFacts { wish: Some(Wish::Hook), ..map() }, "--C---"),
        ("replaced by a hook", unowned(annotated("helm.sh/hook", "pre-upgrade")), "--C---"),
        ("replaced by hand", unowned(json!({})), "U-C---"),
        ("unreadable", ObjectFacts { live: Live::Forbidden(String::new()), ..map() }, "UP----"),
        ("with metadata that does not fit", of("ConfigMap", json!({"metadata": {"ownerReferences": 1}})), "UP----"),
        ("not read", ObjectFacts { live: Live::Unread, ..map() }, "------"),
        ("whose owner was not read", ObjectFacts { ownership: Ownership::Unread, ..map() }, "--C---"),
        ("whose claims were not sought", ObjectFacts { dependents: Dependents::Unread, ..map() }, "UP----"),
        (
            "deployed by another release too",
            ObjectFacts { wish: Some(Wish::Shared(owner("other"))), ..map() },
            "--C---",
        ),
        ("there before the run", ObjectFacts { was_there_before: true, ..map() }, "UPC---"),
    ] {
        assert_eq!(deletable_by(&facts), want, "{what}");
    }
}

#[test]
fn an_origin_is_noted_while_it_can_still_be_told() {
    let map = object("ConfigMap", json!({}));
    let found = ObjectFacts { wanted: Some(&map), listed_since: None, ..existing(&map, json!({})) };
    let failed = ObjectFacts { failed_revision: Some(2), listed_since: Some(at(60)), ..found.clone() };
    assert_eq!(origin_to_mark(&found, false).as_deref(), Some("adopted"));
    assert_eq!(origin_to_mark(&failed, false).as_deref(), Some("created web/app u"));
    let listed = ObjectFacts { stored: Some(&map), ..found };
    assert_eq!(origin_to_mark(&listed, false), None);
    let wiped = ObjectFacts { is_on_record_as_adopted: true, ..listed };
    assert_eq!(origin_to_mark(&wiped, false).as_deref(), Some("adopted"));
}
