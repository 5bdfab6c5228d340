//! One rule for the CRDs that charts bring, under `crds/` or among their templates.

use serde_json::{Value as Json, json};

use crate::support::objects::{config_map, crd, job, object, state_file};
use crate::support::{Fate, Gateway, Helm, Project, eventually};

fn group(project: &Project) -> String {
    format!("{}.example.com", project.namespace)
}

pub fn widgets(project: &Project, fields: &[&str]) -> Json {
    let mut definition = crd(&group(project), "v1", "size");
    for field in fields {
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][field] = json!({"type": "string"});
    }
    definition
}

/// With a `colour` that cannot change.
pub fn colourfast_widgets(project: &Project, fields: &[&str]) -> Json {
    let mut definition = widgets(project, fields);
    let rules = json!([{"rule": "self == oldSelf", "message": "is immutable"}]);
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["colour"] =
        json!({"type": "string", "x-kubernetes-validations": rules});
    definition
}

pub fn widget(project: &Project, name: &str, fields: Json) -> Json {
    object(&format!("{}/v1", group(project)), "Widget", name, fields)
}

pub fn colour(project: &Project, name: &str) -> Json {
    project.get(&format!("widgets.{}/{name}", group(project)))["colour"].take()
}

/// The release `operator` has the CRD with these `fields` under `crds/`, and `app` needs it for its widget.
pub fn declare_with_operator<'a>(project: &'a Project, fields: &[&str], mine: Json) -> &'a Project {
    project.write("charts/operator/Chart.yaml", "{apiVersion: v2, name: operator, version: 1.0.0}");
    project.write("charts/operator/crds/widgets.yaml", widgets(project, fields));
    let operator = json!({"name": "operator", "namespace": project.namespace, "chart": "./charts/operator"});
    let app = project.release("app", &[widget(project, "mine", mine)], json!({"needs": ["operator"]}));
    project.declare(&[operator, app])
}

with_each_helm! {
    fn a_new_field_does_not_hide_that_another_cannot_change(project: Project) {
        project.write("charts/raw/crds/widgets.yaml", colourfast_widgets(&project, &[]));
        project.declare_app(&[widget(&project, "mine", json!({"colour": "red"}))], json!({})).orch("apply").succeeds();

        project.declare_app(&[widget(&project, "mine", json!({"colour": "blue", "shape": "round"}))], json!({}));
        project.orch("apply --allow recreate --suppress-diff").exits(1).mentions("shape");
        assert_eq!(colour(&project, "mine"), "red");

        project.write("charts/raw/crds/widgets.yaml", colourfast_widgets(&project, &["shape"]));
        project.orch("apply --allow upgrade-crds").exits(1).mentions("--allow recreate");
        project.orch("apply --allow upgrade-crds,recreate").succeeds();
        assert_eq!(colour(&project, "mine"), "blue");
    }

    fn a_bump_that_needs_its_new_crd_is_blocked_or_made_whole(project: Project) {
        project.write("charts/raw/crds/widgets.yaml", widgets(&project, &[]));
        project.declare_app(&[widget(&project, "mine", json!({"size": "big"}))], json!({})).orch("apply").succeeds();

        project.declare_app(&[widget(&project, "mine", json!({"size": "big", "colour": "red"}))], json!({}));
        project.orch("apply --suppress-diff").exits(1).mentions("colour").omits("upgrade-crds");
        project.write("charts/raw/crds/widgets.yaml", widgets(&project, &["colour"]));
        let refusal = project.orch("apply --suppress-diff").exits(1);
        refusal.mentions("gains colour").mentions("Widget/mine needs").mentions("--allow upgrade-crds");
        assert_eq!(project.history("app"), ["deployed"]);

        project.orch("apply --allow upgrade-crds").succeeds();
        assert_eq!(colour(&project, "mine"), "red");
    }

    fn a_field_that_the_crd_of_an_earlier_release_would_bring_names_the_consent_for_that(project: Project) {
        declare_with_operator(&project, &[], json!({})).orch("apply").succeeds();
        declare_with_operator(&project, &["colour"], json!({"flavour": "sweet"}));
        project.orch("apply --suppress-diff").exits(1).mentions("correct the field");

        declare_with_operator(&project, &["colour"], json!({"colour": "red"}));
        let refusal = project.orch("apply --suppress-diff").exits(1);
        refusal.mentions("Widget/mine needs colour; only --allow upgrade-crds").omits("correct the field");
        project.orch("apply --allow upgrade-crds").succeeds();
        assert_eq!(colour(&project, "mine"), "red");

        declare_with_operator(&project, &["shade"], json!({"shade": "red"})).orch("apply --suppress-diff").exits(1).mentions(
            "needs shade; objects may use what it loses, so only --allow upgrade-crds,delete-data",
        );
    }

    fn a_chart_brings_a_kind_with_its_first_object_and_takes_no_field_that_others_use(project: Project) {
        let mine = widget(&project, "mine", json!({"colour": "red"}));
        project.declare_app(&[widgets(&project, &["colour"]), mine], json!({})).orch("apply").succeeds();
        assert_eq!(colour(&project, "mine"), "red");

        project.create(&widget(&project, "theirs", json!({"colour": "blue"})));
        project.declare_app(&[widgets(&project, &[]), widget(&project, "mine", json!({}))], json!({}));
        let refusal = project.orch("apply --suppress-diff").exits(1);
        refusal.mentions("Widget/theirs").omits("Widget/mine").mentions("--allow delete-data");

        let mut retyped = widgets(&project, &["colour"]);
        retyped["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["colour"]["type"] = "object".into();
        project.declare_app(&[retyped, widget(&project, "mine", json!({}))], json!({}));
        project.orch("apply --suppress-diff").exits(1).mentions("deletes colour as string").mentions("Widget/theirs");

        project.declare_app(&[config_map("app", "one")], json!({}));
        project.orch("apply --suppress-diff").exits(1).mentions("Widget/theirs").omits("Widget/mine");
        assert_eq!(colour(&project, "theirs"), "blue");
    }
}

#[test]
fn helm_4_installs_beside_a_newer_crd_and_leaves_it_alone() {
    let project = Project::on_clusters(Helm::V4);
    project.create(&widgets(&project, &["colour"]));
    eventually("the kind is served", || project.kubectl("api-resources").stdout.contains(&group(&project)));
    project.create(&widget(&project, "theirs", json!({"colour": "blue"})));

    let other = format!("other.{}", group(&project));
    project.write("charts/raw/crds/widgets.yaml", widgets(&project, &[]));
    project.write("charts/raw/crds/others.yaml", crd(&other, "v1", "size"));
    project.declare_app(&[], json!({})).orch("apply").succeeds().mentions("--skip-crds").mentions("loses colour");
    assert!(project.exists(&format!("crd/widgets.{other}")));

    project.orch("apply --allow upgrade-crds").exits(1).mentions("Widget/theirs").mentions("--allow delete-data");
    assert_eq!(colour(&project, "theirs"), "blue");
}

#[test]
fn helm_4_installs_beside_the_same_crd_of_another_release_and_leaves_that_its_owner() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("owner", &[widgets(&project, &[])]);
    project.write("charts/raw/crds/widgets.yaml", widgets(&project, &[]));
    project.declare_app(&[], json!({})).orch("apply").succeeds();
    let crd = project.get(&format!("crd/widgets.{}", group(&project)));
    assert_eq!(crd["metadata"]["annotations"]["meta.helm.sh/release-name"], "owner");
}

#[test]
fn a_field_that_an_old_crd_has_dropped_comes_with_the_new_one() {
    let project = Project::on_clusters(Helm::V3);
    project.write("charts/raw/crds/widgets.yaml", widgets(&project, &[]));
    let mine = [widget(&project, "mine", json!({"colour": "red"}))];
    project.upgrade_with_helm("app", &mine);

    project.write("charts/raw/crds/widgets.yaml", widgets(&project, &["colour"]));
    project.declare_app(&mine, json!({})).orch("apply --allow upgrade-crds").succeeds();
    assert_eq!((colour(&project, "mine"), project.history("app").len()), (json!("red"), 1));
}

#[test]
fn a_field_that_was_deployed_without_its_crd_comes_with_the_next_run() {
    let project = Project::on_clusters(Helm::V3);
    declare_with_operator(&project, &[], json!({})).orch("apply").succeeds();
    declare_with_operator(&project, &["colour"], json!({"colour": "red"}));
    project.orch("--selector name=app apply --allow unchecked").succeeds();
    assert_eq!(colour(&project, "mine"), Json::Null);

    project.orch("apply --allow upgrade-crds").succeeds();
    assert_eq!(colour(&project, "mine"), "red");
    project.orch("diff --detailed-exitcode").succeeds();
}

#[test]
fn a_namespace_holds_what_a_hook_has_left_in_it() {
    let project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    project.upgrade_with_helm("app", &[object("v1", "Namespace", &annex, json!({}))]);
    project.kubectl(&format!("create secret generic made-once --namespace {annex}")).succeeds();
    project.kubectl(&format!("annotate secret/made-once helm.sh/hook=pre-install --namespace {annex}")).succeeds();

    project.declare_app(&[], json!({})).orch("apply").exits(1).mentions("holds: Secret/made-once; --allow delete-data");
    assert!(project.exists(&format!("namespace/{annex}")));
}

#[test]
fn a_recreation_waits_for_the_crd_that_another_object_of_its_release_needs() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |fields: &[&str], mine: Json, image: &str| {
        let objects = [widget(&project, "mine", mine), job("once", image)];
        let app = project.release("app", &objects, json!({"needs": ["operator"]}));
        project.declare(&[project.release("operator", &[widgets(&project, fields)], json!({})), app])
    };
    declare(&[], json!({}), "app:1").orch("apply").succeeds();
    declare(&["colour"], json!({"colour": "red"}), "app:2").orch("apply --allow recreate").succeeds();
    assert_eq!(colour(&project, "mine"), "red");
}

#[test]
fn a_crd_is_updated_whose_annotations_name_a_release_that_does_not_have_it() {
    let project = Project::on_clusters(Helm::V4);
    let mut definition = widgets(&project, &[]);
    definition["metadata"]["annotations"] =
        json!({"meta.helm.sh/release-name": "former", "meta.helm.sh/release-namespace": project.namespace});
    project.create(&definition);
    project.write("charts/raw/crds/widgets.yaml", widgets(&project, &["colour"]));
    project.declare_app(&[widget(&project, "mine", json!({"colour": "red"}))], json!({}));
    project.orch("apply --allow upgrade-crds").succeeds();
    assert_eq!(colour(&project, "mine"), "red");
}

#[test]
fn a_chart_that_asks_the_cluster_is_blocked_up_front_for_the_crd_that_an_earlier_install_leaves() {
    let project = Project::on_clusters(Helm::V4);
    project.create(&widgets(&project, &[]));
    project.kubectl(&format!("wait --for condition=Established crd/widgets.{}", group(&project))).succeeds();
    project.write("charts/raw/templates/ask.yaml", "{{ $_ := lookup `v1` `ConfigMap` .Release.Namespace `any` }}");
    declare_with_operator(&project, &["colour"], json!({"colour": "red"}));
    project.orch("apply").exits(1).mentions("Widget/mine needs colour; only --allow upgrade-crds");
    assert!(project.history("operator").is_empty());
}

#[test]
fn a_prune_that_is_refused_adds_no_blocker_that_an_earlier_release_would_clear() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |fields: &[&str], mine: Json| {
        let app = project.release("app", &[widget(&project, "mine", mine)], json!({"needs": ["operator"]}));
        let releases = [project.release("operator", &[widgets(&project, fields)], json!({})), app];
        let state = json!({"helmfiles": ["missing.yaml"], "missingFileHandler": "Warn", "releases": releases});
        project.write("orch.yaml", format!("project: {}", project.namespace)).write("helmfile.yaml", state_file(state))
    };
    declare(&[], json!({})).orch("apply").succeeds();
    let refusal = declare(&["colour"], json!({"colour": "red"})).orch("apply --prune").exits(1);
    refusal.mentions("--prune is refused").omits("refuses Widget");
}

#[test]
fn a_namespace_may_hold_what_an_api_server_that_is_down_would_list() {
    const DISCOVERY: &str = r#"{"kind": "APIGroupDiscoveryList", "items": [
        {"metadata": {"name": "vms.example.com"}, "versions": [{"version": "v1", "freshness": "Stale"}]}]}"#;
    let mut project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    project.upgrade_with_helm("app", &[object("v1", "Namespace", &annex, json!({}))]);
    project.declare_app(&[], json!({}));

    let gateway = Gateway::in_front_of(&mut project);
    for (api_service, is_blocked) in [(r#"{"spec": {"service": {"name": "vms"}}}"#, true), (r#"{"spec": {}}"#, false)] {
        gateway.decide(move |seen| match seen.line.split([' ', '?']).nth(1) {
            Some("/apis") => Fate::Answered(DISCOVERY),
            Some(path) if path.ends_with("/apiservices/v1.vms.example.com") => Fate::Answered(api_service),
            _ => Fate::Passed,
        });
        assert_eq!(project.orch("diff").stdout.contains("whose contents cannot be listed"), is_blocked);
    }
}

#[test]
fn a_kind_that_is_not_found_holds_nothing_only_once_it_is_no_longer_served() {
    let mut project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    project.create(&widgets(&project, &[]));
    eventually("the kind is served", || project.kubectl("api-resources").stdout.contains(&group(&project)));
    project.upgrade_with_helm("app", &[object("v1", "Namespace", &annex, json!({}))]);
    project.declare_app(&[], json!({}));

    let (listing, crd) = (format!("/apis/{}/", group(&project)), format!("crd/widgets.{}", group(&project)));
    let mut deletion = project.command("kubectl");
    deletion.args(["delete", &crd]);
    let gateway = Gateway::in_front_of(&mut project);
    let refused = listing.clone();
    // Like the kind of an aggregated API, it seems to have no CRD.
    let is_hidden = move |request: &str| request.contains(&refused) || request.contains("/customresourcedefinitions/");
    gateway.refuse(move |request| is_hidden(request).then_some(404));
    project.orch("apply").exits(1).mentions("cannot check Widget");

    gateway.refuse(move |request| request.contains(&listing).then(|| deletion.output()).map(|_| 404));
    project.orch("apply").succeeds();
}

#[test]
fn a_release_that_is_blocked_only_at_its_turn_names_the_consent_for_an_earlier_crd() {
    let project = Project::on_clusters(Helm::V4);
    declare_with_operator(&project, &[], json!({})).orch("apply").succeeds();
    declare_with_operator(&project, &["colour"], json!({"colour": "red"}));
    let mut state: Json = serde_yaml::from_str(&project.read("helmfile.yaml")).unwrap();
    state["releases"][1]["hooks"] = json!([crate::support::objects::hook("presync", "true")]);
    project.declare(state["releases"].as_array().unwrap());
    project.orch("apply --suppress-diff").exits(1).mentions("Widget/mine needs colour; only --allow upgrade-crds");
}

#[test]
fn an_older_edition_of_a_crd_takes_no_field_from_a_release_that_runs_beside_it() {
    let project = Project::on_clusters(Helm::V3);
    let declare = |older: &[&str], newer: &[&str], mine: Json| {
        project.write("charts/old/Chart.yaml", "{apiVersion: v2, name: old, version: 1.0.0}");
        project.write("charts/old/crds/widgets.yaml", widgets(&project, older));
        project.write("charts/raw/crds/widgets.yaml", widgets(&project, newer));
        let old = json!({"name": "old", "namespace": project.namespace, "chart": "./charts/old"});
        project.declare(&[project.release("app", &[widget(&project, "mine", mine)], json!({})), old])
    };
    declare(&[], &[], json!({})).orch("apply").succeeds();

    // Whichever goes first, the field is there in the end.
    declare(&["shape"], &["shape", "colour"], json!({"colour": "red"})).orch("apply --allow upgrade-crds");
    assert_eq!(colour(&project, "mine"), "red");
}

#[test]
fn an_install_is_run_again_once_the_cluster_serves_the_kinds_that_it_has_brought() {
    let project = Project::on_clusters(Helm::V4);
    // A CRD is not established while another has one of its names.
    let mut rival = widgets(&project, &[]);
    rival["metadata"]["name"] = format!("rivals.{}", group(&project)).into();
    rival["spec"]["names"] = json!({"kind": "Rival", "plural": "rivals", "singular": "widget"});
    let rival_name = format!("crd/rivals.{}", group(&project));
    project.create(&rival);
    project.kubectl(&format!("wait --for condition=Established {rival_name}")).succeeds();

    project.write("charts/raw/crds/widgets.yaml", widgets(&project, &["colour"]));
    project.declare_app(&[widget(&project, "mine", json!({"colour": "red"}))], json!({}));
    let run = project.start_orch("apply").until_it_says("is not established yet");
    project.kubectl(&format!("delete {rival_name}")).succeeds();
    run.finish().succeeds();
    assert_eq!((colour(&project, "mine"), project.history("app")), ("red".into(), vec!["deployed".into()]));

    project.orch("rollback").succeeds().mentions("widgets.");
    assert!(project.history("app").is_empty());
}
