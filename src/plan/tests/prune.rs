use super::*;
use crate::plan::prune::{
    Authorship, Coverage, Doubt, Found, NameSources, Naming, OnContext, Present, reason_to_spare, reason_to_spare_all,
    unnamed,
};

#[test]
fn prune_keeps_whatever_it_cannot_be_sure_of() {
    let named = |naming: &str, digest: Option<&str>| {
        let sources = digest.map(|digest| NameSources {
            variables: vec!["REVIEW".into()],
            digest: digest.into(),
            given: digest.into(),
        });
        Authorship::Named(Naming::parse(naming).unwrap(), sources)
    };
    for (authorship, has_sources, is_in_default_namespace, want) in [
        (named("literal", None), false, false, None),
        (named("literal", None), true, false, Some(Doubt::UnknownSources)),
        (named("literal", Some("same")), true, false, None),
        (named("computed", Some("same")), true, false, None),
        (named("computed", Some("other")), false, true, Some(Doubt::OtherSources(vec!["REVIEW".into()]))),
        (named("computed", Some("same but for commands")), true, true, Some(Doubt::OtherOutput)),
        (named("computed", None), false, true, Some(Doubt::UnknownSources)),
        (named("literal-default", None), false, true, None),
        (named("literal-default", None), false, false, Some(Doubt::OtherDefaultNamespace)),
        (Authorship::Unexplained, false, false, None),
        (Authorship::Unexplained, true, true, Some(Doubt::UnknownSources)),
        (Authorship::Inherited, false, true, Some(Doubt::OtherTool)),
    ] {
        let present = Present {
            has_sources,
            is_in_default_namespace,
            gives: &|then| then.digest == "same",
            is_given: &|then| then.given.starts_with("same"),
        };
        let latest = Revision { authorship, ..Revision::default() };
        assert_eq!(reason_to_spare(&latest, &present), want, "{:?}", latest.authorship);
    }
}

#[test]
fn prune_keeps_everything_unless_the_whole_project_is_known() {
    let whole = Coverage::default;
    for (coverage, want) in [
        (whole(), None),
        (Coverage { has_unknown_part: true, ..whole() }, Some("a part of the plan is not known")),
        (Coverage { skipped_file: Some("skipping a.yaml".into()), ..whole() }, Some("it is skipping a.yaml")),
        (Coverage { displaced: Some("web/app".into()), ..whole() }, Some("the kubeconfig has changed for web/app")),
    ] {
        assert_eq!(reason_to_spare_all(&coverage).as_deref(), want);
    }
}

#[test]
fn a_marked_release_is_unnamed_only_if_no_declaration_can_mean_it() {
    let marked = || vec![(release("east/web/app"), Revision { uid: "u".into(), ..Revision::default() })];
    // A second context, with what it declares and its cluster.
    for (declared, cluster, want) in [
        ("b/web/db", Some("east"), 1),
        ("b/web/app", Some("east"), 0),
        ("b/shop/app", Some("east"), 1),
        ("b/web/app", Some("west"), 1),
        ("b/web/app", Some("west?"), 0),
        ("b//app", Some("west"), 0),
        ("b/shop/app", None, 0),
        ("b/web/db", None, 1),
    ] {
        let found = |name| Found { cluster: Place(name), marked: if name == "east" { marked() } else { Vec::new() } };
        let id = release(declared);
        let contexts = [
            OnContext { declared: Vec::new(), found: Some(found("east")) },
            OnContext { declared: vec![&id], found: cluster.map(found) },
        ];
        assert_eq!(unnamed(&contexts).len(), want, "{declared} on {cluster:?}");
    }
}
