//! The rules between releases, and between their declarations.

use super::*;
use crate::manifest::ObjectRef;
use crate::plan::journal::{Deed, Header, Undoing};
use crate::plan::moves::{Ages, Declared, FormerName, Move};
use crate::plan::residents::{Prospect, Search, within_reach};
use crate::plan::rollback::WayBack;
use crate::plan::rollback_scope::{Scope, choose_run, way_back_past};
use crate::plan::runs::Choice;
use crate::plan::saved::OwnChanges;
use crate::plan::twins::{self, Namesake, Twin};

#[test]
fn a_declaration_waits_for_one_that_it_may_repeat() {
    let twin = |later, waits_for, repeats| Twin { later, waits_for, repeats };
    // Each is a context and its cluster.
    for (declared, want) in [
        (vec![("a", Some("east")), ("b", Some("west"))], vec![]),
        (vec![("a", Some("east")), ("b", Some("east"))], vec![twin(1, 0, Some(0))]),
        (vec![("a", Some("east?")), ("b", Some("east"))], vec![twin(1, 0, None)]),
        (vec![("a", None), ("b", Some("east"))], vec![]),
        (vec![("a", None), ("a", None)], vec![twin(1, 0, Some(0))]),
        (
            vec![("a", Some("east")), ("b", Some("east?")), ("c", Some("east"))],
            vec![twin(1, 0, None), twin(2, 1, Some(0))],
        ),
    ] {
        let ids = Vec::from_iter(declared.iter().map(|(context, _)| release(&format!("{context}/web/app"))));
        let namesakes =
            ids.iter().zip(&declared).map(|(id, (_, cluster))| Namesake { id, cluster: cluster.map(Place) });
        assert_eq!(twins::among(&Vec::from_iter(namesakes)), want, "{declared:?}");
    }

    let targets: [ReleaseId; 4] = ["a/web/app", "a/shop/app", "b/web/app", "a/web/db"].map(release);
    assert_eq!(twins::namesakes(&targets), [[0, 2]]);
}

#[test]
fn a_former_name_goes_unless_it_is_declared_or_was_installed_again() {
    let declared = |is_installed, is_selected| Declared { is_installed, is_selected };
    for (declarations, want) in [
        (vec![], None),
        (vec![declared(false, false)], None),
        (vec![declared(false, true)], Some(FormerName::UninstalledByItsFile)),
        (vec![declared(true, false)], Some(FormerName::StillDeclared(0))),
        (vec![declared(false, true), declared(true, false)], Some(FormerName::StillDeclared(1))),
    ] {
        assert_eq!(FormerName::by_declarations(&declarations), want, "{declarations:?}");
    }

    for (former, present, want) in [
        (9, None, FormerName::Uninstalled),
        (9, Some(5), FormerName::Uninstalled),
        (5, Some(5), FormerName::Uninstalled),
        (5, Some(9), FormerName::Reused),
    ] {
        let ages = Ages { former: Some(at(former)), present: present.map(at) };
        assert_eq!(ages.fate(), want, "{ages:?}");
    }
}

#[test]
fn the_entries_of_a_former_name_are_ours_until_someone_installs_it_anew() {
    let entry = |age, deed, serving| Header { began: at(age).as_microsecond(), deed, serving, ..Header::default() };
    let install = |age| entry(age, Deed::Deploy, None);
    let upgrade = |age| entry(age, Deed::Deploy, Some(1));
    let uninstall = |age| entry(age, Deed::Uninstall, Some(1));
    let own_install = |age| Header { project: Some("shop".into()), ..install(age) };
    let back = |header| Header { moved_from: vec![owner("new")], ..header };
    let anothers = |header| Header { project: Some("blog".into()), ..header };
    let moved = |ages| Move { from: owner("old"), to: owner("new"), ages };

    // The present name was installed at the age of 10.
    for (former, journal, want) in [
        (None, vec![install(20), upgrade(15), uninstall(9)], None),
        (Some(20), vec![install(21), uninstall(9), upgrade(8), uninstall(7)], None),
        (Some(4), vec![install(20), uninstall(9), install(5), upgrade(3)], Some(2)),
        (None, vec![install(20), uninstall(9), install(5), uninstall(3)], Some(2)),
        (Some(4), vec![uninstall(9), upgrade(3)], Some(1)),
        (Some(4), vec![uninstall(9)], Some(1)),
        (None, vec![uninstall(9), own_install(5), uninstall(3)], None),
        (Some(4), vec![uninstall(9), back(install(5)), back(upgrade(3))], Some(3)),
        (Some(4), vec![uninstall(9), anothers(back(install(5)))], Some(1)),
        (Some(4), vec![uninstall(9), own_install(7), upgrade(3)], Some(2)),
        (Some(2), vec![own_install(7), uninstall(5), install(3)], Some(2)),
    ] {
        let ages = Ages { former: former.map(at), present: Some(at(10)) };
        assert_eq!(moved(ages).start_of_namesake(&journal, Some("shop")), want, "{former:?}, {journal:?}");
    }
    assert_eq!(moved(Ages { former: Some(at(4)), present: None }).start_of_namesake(&[install(5)], None), None);
}

fn departure(kind: &str, namespace: &str) -> Departure {
    let object = object(kind, json!({"spec": {"group": "example.com", "names": {"kind": "Widget"}}}));
    let id = ObjectRef { namespace: namespace.into(), ..object.id.clone() };
    let data = (kind != "ConfigMap").then_some(object);
    Departure { id, uid: None, data, owns: Vec::new(), may_be_shared: true, stays: false }
}

#[test]
fn a_neighbour_is_rendered_only_where_its_record_may_not_tell_what_data_it_needs() {
    let (claim, map) = (departure("PersistentVolumeClaim", "web"), departure("ConfigMap", "web"));
    let crd = departure("CustomResourceDefinition", "");
    for (prospect, namespace, leaving, want) in [
        (Prospect::Uninstalled, "web", &claim, "None"),
        (Prospect::Changed { deployed: <_>::default(), wanted: <_>::default() }, "web", &crd, "Plan"),
        (Prospect::Unchanged, "web", &claim, "Record"),
        (Prospect::Unchanged, "shop", &crd, "RecordAndCrds"),
        (Prospect::Unplanned, "web", &claim, "RecordAndRender"),
        (Prospect::Unplanned, "shop", &claim, "Record"),
        (Prospect::Unplanned, "shop", &crd, "RecordAndRender"),
        (Prospect::Unplanned, "web", &map, "Record"),
        (Prospect::AsDeployed, "web", &claim, "Record"),
    ] {
        let near = within_reach(&[leaving], namespace);
        assert_eq!(variant(&prospect.evidence(&near)), want, "{prospect:?} in {namespace}, {}", leaving.id);
    }
}

#[test]
fn other_projects_are_sought_wherever_the_data_could_be_used() {
    let none = Search::default;
    for (kind, namespace, want) in [
        ("ConfigMap", "web", None),
        ("PersistentVolumeClaim", "web", Some(Search { releases_in: ["web"].into(), ..none() })),
        ("Namespace", "", Some(Search { releases_in: ["a"].into(), objects_in: vec!["a"], ..none() })),
        ("CustomResourceDefinition", "", Some(Search { kinds: vec![("example.com", "Widget")], ..none() })),
        ("PersistentVolume", "", Some(none())),
    ] {
        let leaving = departure(kind, namespace);
        assert_eq!(Search::for_data_among(&[&leaving]), want, "{kind}");
    }
}

#[test]
fn a_saved_plan_does_not_bind_an_answer_that_its_own_changes_may_alter() {
    let secret = object("Secret", json!({})).id;
    let crd = object("CustomResourceDefinition", json!({"metadata": {"name": "widgets.example.com"}})).id;
    let none = Effects::default;
    for (effects, want) in [
        (none(), (false, false)),
        (Effects { changes: vec![secret.clone()], ..none() }, (true, false)),
        (Effects { deletes: vec![secret.clone()], ..none() }, (true, false)),
        (Effects { deletes: vec![crd], ..none() }, (false, true)),
        (Effects { kinds: vec![("example.com".into(), "Widget".into())], ..none() }, (false, true)),
        (Effects { kinds: vec![("example.org".into(), "Widget".into())], ..none() }, (false, false)),
    ] {
        let own = OwnChanges(vec![&effects]);
        let explained = (own.explain_lookups(|id| *id == secret), own.explain_apis(|group| group == "example.com"));
        assert_eq!(explained, want, "{effects:?}");
    }
}

fn header(release: &str, run: &str, project: Option<&str>) -> Header {
    Header { release: owner(release), run: run.into(), project: project.map(Into::into), ..Header::default() }
}

#[test]
fn a_rollback_reaches_former_names_and_what_its_own_project_no_longer_names() {
    let journal = [
        header("app", "1", Some("shop")),
        header("old", "1", None),
        header("pruned", "1", Some("shop")),
        header("pruned", "2", Some("shop")),
        header("foreign", "2", Some("blog")),
        header("nameless", "2", None),
    ];
    for (project, want) in [(Some("shop"), vec!["old", "pruned"]), (None, vec!["old"])] {
        let scope = Scope { named: &[owner("app")], former_names: &[owner("old")], project };
        assert_eq!(Vec::from_iter(scope.unnamed(&journal).into_iter().map(|one| &one.name)), want);
    }
}

#[test]
fn a_rollback_takes_only_a_run_that_is_known() {
    let stored = header("app", "first", None);
    for (asked_for, journal, want) in [
        (None, vec![&stored], Some("first")),
        (Some("first"), vec![&stored], Some("first")),
        (Some("other"), vec![&stored], None),
        (None, vec![], None),
    ] {
        assert_eq!(choose_run(asked_for, &[], &journal).ok(), want.map(|run| Choice::Undo(run.into())));
    }
}

#[test]
fn a_change_stays_under_a_later_one_until_that_is_undone() {
    let entry = journal::Entry { header: header("app", "first", None), ..journal::Entry::default() };
    for (undoing, want) in [
        (Undoing::NotBegun, WayBack::None("run second has changed it since".into())),
        (Undoing::Done, WayBack::Objects),
    ] {
        let later = Header { undoing, ..header("app", "second", None) };
        assert_eq!(way_back_past(&[later], &entry, &History::default()), want);
    }
}
