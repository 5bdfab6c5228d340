//! Going back after a try that was cut short, of the run or of its way back.

use serde_json::{Value as Json, json};

use crate::support::objects::{as_hook, config_map, job, object};
use crate::support::{Fate, Gateway, Helm, Project};

fn failing_hook() -> Json {
    as_hook(job("check", "broken"), "post-upgrade")
}

/// The first rollback stores its revision, and fails on the ConfigMap `app`.
fn roll_back_twice(project: &mut Project) {
    let gateway = Gateway::in_front_of(project);
    gateway.decide(|seen| match seen.line.starts_with("PATCH") && seen.line.contains("/configmaps/app") {
        true if !seen.is_from_orch => Fate::Refused(403),
        _ => Fate::Passed,
    });
    project.orch("rollback").exits(1);
    gateway.refuse(|_| None);
    project.orch("rollback").succeeds();
}

#[test]
fn a_second_rollback_does_not_take_the_runs_values_for_a_later_edit() {
    let mut project = Project::on_clusters(Helm::V3);
    for value in ["one", "two"] {
        project.declare_app(&[config_map("app", value)], json!({})).orch("apply").succeeds();
    }
    project.patch("configmap/app", json!({"metadata": {"annotations": {"note": "mine"}}}));

    roll_back_twice(&mut project);
    assert_eq!(project.value("app"), "one");
}

#[test]
fn a_second_rollback_deletes_what_the_run_has_made_again_after_a_failed_revision_had_dropped_it() {
    let mut project = Project::on_clusters(Helm::V3);
    let good = [config_map("app", "one"), config_map("dropped", "one")];
    project.upgrade_with_helm("app", &good);
    project.declare_app(&[config_map("app", "two"), failing_hook()], json!({})).orch("apply").exits(1);
    project.declare_app(&good, json!({})).orch("apply").succeeds();

    roll_back_twice(&mut project);
    assert_eq!([project.value("app"), project.value("dropped")], ["two".into(), Json::Null]);
}

/// `db` is upgraded, and `app` fails under `atomic`.
fn declare_failure(project: &Project) -> &Project {
    let declare = |value: &str, objects: &[Json]| {
        let app = project.release("app", objects, json!({"atomic": true, "historyMax": 3, "needs": ["db"]}));
        project.declare(&[project.release("db", &[config_map("db", value)], json!({})), app])
    };
    declare("one", &[config_map("app", "one")]).orch("apply").succeeds();
    declare("two", &[config_map("app", "two"), failing_hook()])
}

fn kill_after_helms_rollback(project: &Project, arguments: &str) {
    project
        .write("fatal", "#!/bin/sh\nhelm \"$@\" || kill -9 $PPID")
        .orch(&format!("--helm-binary ./fatal {arguments}"));
    project.kubectl("delete lease --all").succeeds();
    assert_eq!(project.history("app"), ["superseded", "failed", "deployed"]);
}

#[test]
fn helms_own_rollback_is_no_later_work_though_the_run_was_killed_before_it_could_say_so() {
    let project = Project::on_clusters(Helm::V4);
    kill_after_helms_rollback(declare_failure(&project), "apply");

    project.orch("rollback").succeeds();
    assert_eq!([project.value("db"), project.value("app")], ["one", "one"]);
}

#[test]
fn helms_own_rollback_does_not_make_a_saved_plan_stale_after_a_kill() {
    let project = Project::on_clusters(Helm::V4);
    declare_failure(&project).orch("diff --out plan.json").succeeds();
    kill_after_helms_rollback(&project, "apply --plan plan.json");
    project.orch("apply --plan plan.json").exits(1).mentions("post-upgrade").omits("stale");

    project.orch("rollback").succeeds();
    assert_eq!([project.value("db"), project.value("app")], ["one", "one"]);
}

#[test]
fn a_run_that_has_only_marked_a_dead_revision_failed_is_the_one_that_is_undone() {
    let project = Project::on_clusters(Helm::V4);
    project.declare_app(&[config_map("app", "one")], json!({})).orch("apply").succeeds();
    project.edit_record("app", 1, |record| record["info"]["status"] = "pending-install".into());
    project.write("failing", "#!/bin/sh\n[ $1 != upgrade ] && exec helm \"$@\"");
    project.orch("--helm-binary ./failing apply --stale-after 0s").exits(1).mentions("mark it failed");

    project.orch("rollback").succeeds();
    assert_eq!(project.value("app"), "one");
}

#[test]
fn what_the_first_try_of_a_job_has_deleted_comes_back_though_the_second_has_edited_its_revision() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("giver", &[config_map("moved", "one")]);
    let giver = project.release("giver", &[failing_hook()], json!({}));
    let taker = project.release("taker", &[config_map("moved", "two")], json!({"needs": ["giver"]}));
    project.set("ORCH_RUN_ID", "1").declare(&[giver, taker]);
    for _ in 0..2 {
        project.orch("apply").exits(1);
    }

    project.orch("rollback").succeeds();
    assert_eq!(project.value("moved"), "one");
}

#[test]
fn a_second_rollback_keeps_the_edit_that_the_first_was_to_keep() {
    let project = Project::on_clusters(Helm::V3);
    let login = |keys: Json| object("v1", "Secret", "login", json!({"stringData": keys}));
    let hook = as_hook(job("check", "broken"), "post-rollback");
    project.declare_app(&[config_map("app", "one"), login(json!({"a": "x", "b": "x"})), hook], json!({}));
    project.orch("apply").succeeds();
    // The dropped key takes a repair, for which the journal keeps the manifest.
    project.declare_app(&[config_map("app", "two"), login(json!({"a": "x"}))], json!({})).orch("apply").succeeds();
    project.patch("configmap/app", json!({"data": {"value": "hotfix"}}));
    project.orch("rollback").exits(1);

    project.write("hookless", "#!/bin/sh\n[ $1 = rollback ] && exec helm \"$@\" --no-hooks\nexec helm \"$@\"");
    project.orch("--helm-binary ./hookless rollback").succeeds();
    assert_eq!(project.value("app"), "hotfix");
}

#[test]
fn an_object_loses_the_field_of_its_former_release_though_its_new_one_fails_at_first() {
    for is_installed in [false, true] {
        let project = Project::on_clusters(Helm::V3);
        let mut moved = config_map("moved", "one");
        moved["data"]["former"] = "yes".into();
        project.upgrade_with_helm("giver", &[moved]);
        if is_installed {
            project.upgrade_with_helm("taker", &[]);
        }
        let deploy = |taken: &[Json]| {
            project.declare(&[project.release("giver", &[], json!({})), project.release("taker", taken, json!({}))]);
            project.orch("apply --allow transfer")
        };
        for _ in 0..2 {
            deploy(&[config_map("moved", "two"), as_hook(job("check", "broken"), "post-install,post-upgrade")])
                .exits(1);
        }
        deploy(&[config_map("moved", "two")]).succeeds();
        assert_eq!(project.get("configmap/moved")["data"], json!({"value": "two"}), "{is_installed}");
    }
}
