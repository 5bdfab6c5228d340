use super::*;

fn entry() -> Entry {
    Entry {
        environment: "prod".into(),
        release: ReleaseId { name: "api".into(), ..ReleaseId::default() },
        action: Action::Upgrade,
        drift: Some(vec!["edit".into()]),
        inputs: "a".into(),
        files: Some("f".into()),
        lookups: Some(["found".into(), "render".into()]),
        apis: Some(["served".into(), "render".into()]),
        cluster: Some("east".into()),
        revision: Some(3),
        record: Some("uid".into()),
        ..Entry::default()
    }
}

fn saved(entries: Vec<Entry>) -> SavedPlan {
    SavedPlan::new("id".into(), "today".into(), true, false, entries)
}

#[test]
fn a_plan_is_stale_once_anything_has_moved() {
    let plan = saved(vec![entry()]);
    assert_eq!(plan.check(&[entry()], |_| true), Ok(()));
    assert_eq!(plan.check(&[Entry { revision: Some(4), made_by_this_plan: true, ..entry() }], |_| true), Ok(()));
    assert_eq!(plan.check(&[], |_| false), Ok(()));
    for (now, word) in [
        (vec![Entry { inputs: "b".into(), ..entry() }], "values"),
        (vec![Entry { files: Some("g".into()), ..entry() }], "among helm's arguments"),
        (vec![Entry { lookups: Some(["a".into(), "b".into()]), ..entry() }], "looks up"),
        (vec![Entry { apis: Some(["a".into(), "b".into()]), ..entry() }], "come or gone"),
        (vec![Entry { drift: Some(vec!["edit".into(), "hotfix".into()]), ..entry() }], "edited since"),
        (vec![Entry { cluster: Some("west".into()), ..entry() }], "another cluster"),
        (vec![Entry { revision: Some(4), ..entry() }], "was 3 and is 4"),
        (vec![Entry { record: Some("other".into()), ..entry() }], "someone else"),
        (vec![entry(), Entry { environment: "test".into(), ..entry() }], "not in the plan"),
        (vec![], "no longer selected"),
    ] {
        assert!(plan.check(&now, |_| true).unwrap_err().to_string().contains(word), "{word}");
    }
}

#[test]
fn a_release_that_the_plan_leaves_alone_may_move_while_it_needs_no_change() {
    let idle = || Entry { action: Action::None, ..entry() };
    let merged = || Entry { inputs: "b".into(), revision: Some(4), ..idle() };
    for (now, holds) in [
        (vec![merged()], true),
        (vec![], true),
        (vec![idle(), Entry { environment: "test".into(), ..idle() }], true),
        (vec![Entry { action: Action::Upgrade, ..merged() }], false),
        (vec![entry()], false),
    ] {
        assert_eq!(saved(vec![idle()]).check(&now, |_| true).is_ok(), holds, "{now:?}");
    }
}

#[test]
fn where_only_the_address_is_known_a_first_install_is_bound_to_its_context() {
    let on = |context: Option<&str>, record: Option<&str>| Entry {
        context: context.map(str::to_owned),
        record: record.map(str::to_owned),
        ..entry()
    };
    for (planned_on, record, holds) in
        [(Some("east"), None, true), (Some("west"), None, false), (Some("west"), Some("uid"), true), (None, None, true)]
    {
        let plan = saved(vec![on(planned_on, record)]);
        assert_eq!(plan.check(&[on(Some("east"), record)], |_| true).is_ok(), holds, "{planned_on:?} {record:?}");
    }
}

#[test]
fn a_render_may_differ_only_where_two_renders_of_the_plan_did() {
    let render = |password: u8, job: u8, setting: u8| {
        let text = format!(
            "kind: Secret\nmetadata: {{name: login}}\ndata: {password}\n---\nkind: Job\nmetadata: {{name: job-{job}}}\n\
             ---\nkind: ConfigMap\nmetadata: {{name: settings}}\ndata: {setting}"
        );
        Manifest::parse(&text, "web").unwrap()
    };
    let steady = Steady::of(&render(1, 1, 1), &render(2, 2, 1));
    assert_eq!([render(3, 3, 1), render(1, 1, 2)].map(|later| steady.holds_for(&later)), [true, false]);
}

#[test]
fn a_random_value_frees_only_its_own_field() {
    let render =
        |spec: &str| Manifest::parse(&format!("{{kind: Pod, metadata: {{name: a}}, spec: {spec}}}"), "web").unwrap();
    let steady = Steady::of(&render("{roll: a, image: one}"), &render("{roll: b, image: one}"));
    for (spec, want) in [("{roll: c, image: one}", true), ("{roll: a, image: two}", false), ("{roll: a}", false)] {
        assert_eq!(steady.holds_for(&render(spec)), want, "{spec}");
    }
    assert!(Steady::of(&render("{a: roll}"), &render("{b: roll}")).holds_for(&render("{c: roll}")));
}

#[test]
fn a_file_that_is_not_whole_is_refused_with_the_reason() {
    let text = format!("{:#}", saved(vec![entry()]).document());
    assert!(SavedPlan::parse("plan.json", text.as_bytes()).unwrap().drift);
    for (damaged, word) in [
        (text[..text.len() / 2].to_owned(), "cut short"),
        (text.replace("\"version\": 3", "\"version\": 4"), "later format"),
        (text.replace("upgrade", "install"), "checksum"),
        ("[]".to_owned(), "not a plan"),
    ] {
        assert!(SavedPlan::parse("plan.json", damaged.as_bytes()).unwrap_err().message().contains(word), "{word}");
    }
}

#[test]
fn plans_of_format_versions_1_and_2_still_open_and_bind_no_operations() {
    let saved =
        [include_str!("../../../testdata/formats/plan-1.json"), include_str!("../../../testdata/formats/plan-2.json")];
    for text in saved {
        let plan = SavedPlan::parse("plan.json", text.as_bytes()).unwrap();
        let Entry { action, environment, release, .. } = &plan.releases[0];
        assert_eq!(
            (*action, release.name.as_str(), plan.reviewed(environment, release)),
            (Action::Install, "api", None)
        );
    }
}
