//! A release that has `moved`, and someone else's under its former name.

use serde_json::{Value as Json, json};

use crate::journal::owner;
use crate::support::objects::{as_hook, claim, config_map, deployment, job, stateful_set};
use crate::support::{Helm, Project, eventually};

/// The two that `rollback` names when it cannot tell whose the newer is.
fn runs_to_choose_from(project: &Project) -> [String; 2] {
    let printed = project.orch("rollback").exits(1).mentions("cannot tell whether").output();
    let mut runs = printed.split("`--run ").skip(1).map(|rest| rest.split('`').next().unwrap().to_owned());
    [runs.next().unwrap(), runs.next().unwrap()]
}

with_each_helm! {
    fn the_recipe_for_renaming_works_there_and_back(project: Project) {
        project.run("helm", &["create", "web"]).succeeds();
        let mut database = stateful_set("db", "1Gi");
        database["spec"]["selector"]["matchLabels"]["release"] = "{{ .Release.Name }}".into();
        database["spec"]["template"]["metadata"]["labels"]["release"] = "{{ .Release.Name }}".into();
        project.write("web/templates/db.yaml", database).write("web/templates/wipe.yaml", as_hook(job("wipe", "job:1"), "pre-delete"));
        let declare = |name| project.declare(&[json!({"name": name, "namespace": project.namespace, "chart": "./web", "values": [{"fullnameOverride": "shop"}]})]);
        declare("old").orch("apply").succeeds();
        eventually("the claim", || project.exists("pvc/data-db-0"));
        let disk = project.uid("pvc/data-db-0");
        let serves = |name: &str| {
            let selected = project.get("service/shop")["spec"]["selector"].take();
            assert_eq!(selected, project.get("deployment/shop")["spec"]["selector"]["matchLabels"]);
            assert_eq!([&selected["app.kubernetes.io/instance"], &owner(&project, "statefulset/db")], [name, name]);
            eventually("the database's pod", || project.kubectl(&format!("get pods --selector release={name} --output name")).stdout.contains("db-0"));
            assert_eq!((project.uid("pvc/data-db-0"), project.exists("job/wipe")), (disk.clone(), false));
        };

        declare("new").write("orch.yaml", "moved: [{from: old, to: new}]").orch("apply --allow recreate").succeeds();
        serves("new");
        project.orch("rollback --allow recreate").succeeds();
        serves("old");
        declare("old").write("orch.yaml", "{}").orch("diff --detailed-exitcode").succeeds();
    }
}

#[test]
fn the_recipe_for_moving_works_and_stops_at_a_password_that_a_subchart_keeps() {
    let project = Project::on_clusters(Helm::V4);
    project.run("helm", &["create", "web"]).succeeds();
    project.write("web/charts/common/Chart.yaml", "{apiVersion: v2, name: common, version: 1.0.0, type: library}");
    let keeping = r#"{{ define "common.word" }}{{ dig "data" "word" "YQ==" (lookup "v1" "Secret" .Release.Namespace "login") }}{{ end }}"#;
    project.write("web/charts/common/templates/_word.tpl", keeping);
    project.write(
        "web/templates/login.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\ndata: {word: {{ include \"common.word\" . }} }",
    );
    project.helm("install shop web").succeeds();

    let (old, new) = (&project.namespace, format!("{}-b", project.namespace));
    project.write("orch.yaml", format!("moved: [{{from: {old}/shop, to: {new}/shop}}]"));
    project
        .declare(&[json!({"name": "shop", "namespace": new, "chart": "./web"})])
        .orch("apply")
        .exits(1)
        .mentions("Secret/login");
    project.orch("apply --allow delete-data").succeeds();
    assert_eq!(
        [project.exists("deployment/shop-web"), project.exists(&format!("deployment/shop-web -n {new}"))],
        [false, true]
    );
}

#[test]
fn a_rename_leaves_no_kept_claim_behind_unasked_and_spares_a_later_namesake() {
    let project = Project::on_clusters(Helm::V4);
    let mut kept = claim("old", "1Gi");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    project.upgrade_with_helm("old", &[kept]);
    project.write("orch.yaml", "moved: [{from: old, to: app}]").declare_app(&[claim("new", "1Gi")], json!({}));
    project.orch("apply").exits(1).mentions("PersistentVolumeClaim/old stays");
    project.orch("apply --allow delete-data").succeeds();

    project.upgrade_with_helm("old", &[config_map("theirs", "one")]);
    project.orch("apply").succeeds().mentions("was installed after it had moved");
    assert_eq!([project.exists("pvc/old"), project.exists("configmap/theirs")], [true, true]);
}

#[test]
fn a_rollback_follows_a_former_name_until_someone_else_has_taken_it() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |name, value| project.declare(&[project.release(name, &[config_map("app", value)], json!({}))]);
    declare("old", "one").orch("apply").succeeds();
    declare("old", "two").orch("apply").succeeds();
    declare("new", "three").write("orch.yaml", "moved: [{from: old, to: new}]");
    project.orch("rollback --selector name=new").succeeds();
    assert_eq!(project.value("app"), "one");

    project.orch("apply").succeeds();
    declare("new", "four").orch("apply").succeeds();
    project.write("orch.yaml", "project: theirs");
    project.declare(&[project.release("old", &[config_map("theirs", "one")], json!({}))]).orch("apply").succeeds();

    declare("new", "four").write("orch.yaml", "moved: [{from: old, to: new}]");
    project.orch("rollback").succeeds();
    assert_eq!([project.value("app"), project.value("theirs")], ["three", "one"]);
}

#[test]
fn a_rollback_leaves_a_namesake_alone_that_shares_its_pipeline_or_has_been_uninstalled() {
    for is_installed in [true, false] {
        let mut project = Project::on_clusters(Helm::V4);
        let ours = |project: &Project, name, value| {
            project.write("orch.yaml", if name == "new" { "moved: [{from: old, to: new}]" } else { "{}" });
            project.declare(&[project.release(name, &[config_map("app", value)], json!({}))]);
        };
        let theirs = |project: &Project, installed: bool| {
            let release = project.release("old", &[config_map("theirs", "one")], json!({"installed": installed}));
            project.write("orch.yaml", "{}").declare(&[release]).orch("apply").succeeds();
        };
        for (pipeline, name, value) in [("1", "old", "one"), ("2", "new", "two"), ("3", "new", "three")] {
            ours(project.set("ORCH_RUN_ID", pipeline), name, value);
            project.orch("apply").succeeds();
        }
        theirs(&project, true);
        theirs(project.set("ORCH_RUN_ID", "4"), is_installed);

        ours(project.set("ORCH_RUN_ID", "5"), "new", "three");
        project.orch("rollback").succeeds();
        assert_eq!((project.value("app"), project.exists("configmap/theirs")), ("two".into(), is_installed));
    }
}

#[test]
fn a_namesake_that_has_taken_an_object_from_the_present_name_is_not_uninstalled() {
    let project = Project::on_clusters(Helm::V4);
    let ours = |value| {
        let release = project.release("new", &[config_map("app", value), config_map("shared", "one")], json!({}));
        project.write("orch.yaml", "moved: [{from: old, to: new}]").declare(&[release])
    };
    ours("one").orch("apply").succeeds();
    ours("two").orch("apply").succeeds();
    let theirs = project.release("old", &[config_map("theirs", "one"), config_map("shared", "one")], json!({}));
    project.write("orch.yaml", "{}").declare(&[theirs]).orch("apply --allow transfer").succeeds();

    let [_, own] = runs_to_choose_from(ours("two"));
    project.orch(&format!("rollback --allow transfer --run {own}")).succeeds();
    assert_eq!([project.value("app"), project.value("theirs")], ["one", "one"]);
}

#[test]
fn a_rename_back_that_has_failed_is_the_run_to_undo_though_its_commit_is_reverted() {
    for atomic in [true, false] {
        let project = Project::on_clusters(Helm::V4);
        let declare = |[from, to]: [&str; 2], objects: &[Json]| {
            project.write("orch.yaml", json!({"moved": [{"from": from, "to": to}]}));
            project.declare(&[project.release(to, objects, json!({"wait": true, "atomic": atomic, "timeout": 3}))])
        };
        declare(["b", "a"], &[config_map("app", "one")]).orch("apply").succeeds();
        declare(["a", "b"], &[config_map("app", "two")]).orch("apply").succeeds();
        declare(["b", "a"], &[config_map("app", "three"), deployment("app", "broken")]).orch("apply").exits(1);

        declare(["a", "b"], &[config_map("app", "two")]).orch("rollback").succeeds();
        assert_eq!((project.value("app"), project.history("b")), ("two".into(), vec!["deployed".into()]), "{atomic}");
    }
}

#[test]
fn a_failed_rename_back_without_moved_is_not_passed_over() {
    for atomic in [true, false] {
        let project = Project::on_clusters(Helm::V4);
        let declare = |name, objects: &[Json]| {
            project.write("orch.yaml", if name == "b" { "moved: [{from: a, to: b}]" } else { "{}" });
            let settings = json!({"wait": true, "atomic": atomic, "timeout": 3});
            project.declare(&[project.release(name, objects, settings)])
        };
        declare("a", &[config_map("app", "one")]).orch("apply").succeeds();
        declare("b", &[config_map("app", "two")]).orch("apply").succeeds();
        let broken = [config_map("app", "three"), deployment("app", "broken")];
        declare("a", &broken).orch("apply --allow transfer").exits(1);

        declare("b", &[config_map("app", "two")]);
        if !atomic {
            let [newest, _] = runs_to_choose_from(&project);
            project.orch(&format!("rollback --run {newest}")).succeeds();
        }
        project.orch("rollback").succeeds().mentions("is undone already");
        assert_eq!((project.value("app"), project.history("b")), ("two".into(), vec!["deployed".into()]), "{atomic}");
    }
}

#[test]
fn the_run_that_is_named_for_a_doubtful_namesake_is_its_newest() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |name, value| {
        project.write("orch.yaml", if name == "b" { "moved: [{from: a, to: b}]" } else { "{}" });
        project.declare(&[project.release(name, &[config_map("app", value)], json!({}))])
    };
    for (name, value) in [("b", "one"), ("a", "two"), ("a", "three")] {
        declare(name, value).orch("apply --allow transfer").succeeds();
    }

    let [newest, _] = runs_to_choose_from(declare("b", "one"));
    project.orch(&format!("rollback --run {newest}")).succeeds();
    assert_eq!(project.value("app"), "two");
}
