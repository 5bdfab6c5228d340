//! `orch rollback` ends where the run began, whatever Helm's history says.

use std::sync::Mutex;

use serde_json::{Value as Json, json};

use crate::losses::{image, relabelled};
use crate::support::objects::{as_hook, claim, config_map, deployment, hook, job, object, stateful_set};
use crate::support::{Fate, Gateway, Helm, Project};

fn entries(project: &Project) -> usize {
    project.kubectl("get secrets --selector orch/journal-v1 --output name").succeeds().stdout.lines().count()
}

pub fn owner(project: &Project, object: &str) -> Json {
    project.get(object)["metadata"]["annotations"]["meta.helm.sh/release-name"].clone()
}

with_each_helm! {
    fn a_replacement_is_undone_once_with_no_chart_and_then_holds(project: Project) {
        project.upgrade_with_helm("old", &[config_map("shared", "good")]);
        project.create(&deployment("app", "app:1"));
        let new = project.release("new", &[config_map("shared", "bad"), relabelled("app:2")], json!({}));
        project.declare(&[project.release("old", &[], json!({"installed": false})), new]);
        project.orch("apply --allow adopt,recreate").succeeds();

        std::fs::rename(project.path("charts"), project.path("away")).unwrap();
        project.orch("rollback").exits(1).mentions("--allow recreate");
        assert_eq!(project.value("shared"), "bad");
        project.orch("rollback --allow recreate").succeeds();
        assert_eq!([project.value("shared"), image(&project, "deployment/app")], ["good", "app:1"]);
        assert_eq!([owner(&project, "configmap/shared"), owner(&project, "deployment/app")], [json!("old"), Json::Null]);

        let writes = project.writes();
        project.orch("rollback").succeeds().mentions("is undone already");
        std::fs::rename(project.path("away"), project.path("charts")).unwrap();
        project.orch("apply --allow adopt,recreate").exits(1).mentions("--allow redeploy");
        assert_eq!((project.writes(), project.history("new").len()), (writes, 0));
    }
}

#[test]
fn the_shards_of_a_pipeline_go_back_together_and_destroy_leaves_only_a_note() {
    let mut project = Project::on_clusters(Helm::V4);
    for (pipeline, value) in [("1", "good"), ("2", "bad")] {
        let releases = ["api", "web"].map(|name| project.release(name, &[config_map(name, value)], json!({})));
        project.set("ORCH_RUN_ID", pipeline).declare(&releases);
        project.orch("apply --shard 1/2").succeeds();
        project.orch("apply --shard 2/2").succeeds();
    }
    project.orch("apply").succeeds();
    assert_eq!(entries(&project), 4);
    project.orch("rollback").succeeds();
    assert_eq!([project.value("api"), project.value("web")], ["good", "good"]);

    project.orch("destroy").succeeds();
    project.orch("rollback").exits(1).mentions("`destroy`");
    assert_eq!(entries(&project), 2);
}

#[test]
fn an_account_that_may_not_store_the_journal_deploys_and_goes_back_by_the_history() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "good")]);
    let gateway = Gateway::in_front_of(&mut project);
    gateway.refuse(|request| {
        (request.starts_with("POST") && request.contains("/secrets") && request.contains("fieldManager=orch"))
            .then_some(403)
    });
    project
        .declare_app(&[config_map("app", "bad")], json!({}))
        .orch("apply")
        .succeeds()
        .mentions("cannot store the journal");
    project.orch("rollback").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!((project.value("app"), entries(&project)), (json!("good"), 0));
}

#[test]
fn a_release_stays_as_it_is_if_the_write_of_its_entry_gets_no_answer() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    let gateway = Gateway::in_front_of(&mut project);
    gateway.refuse(|request| (request.starts_with("POST") && request.contains("/secrets")).then_some(401));
    project.declare_app(&[], json!({"installed": false})).orch("apply").exits(1).mentions("cannot store the journal");
    assert_eq!(project.value("app"), "one");
}

#[test]
fn the_journal_gives_way_to_a_quota_whether_or_not_that_can_be_read() {
    for may_read in [true, false] {
        let mut project = Project::on_clusters(Helm::V4);
        project.declare_app(&[config_map("app", "one")], json!({})).orch("apply").succeeds();
        project.create(&object("v1", "ResourceQuota", "few", json!({"spec": {"hard": {"secrets": "3"}}})));
        let count = |used: &str| {
            let mut kubectl = project.command("kubectl");
            kubectl.args(["patch", "quota/few", "--subresource=status", "--type=merge", "-n", &project.namespace]);
            kubectl
                .arg(format!("--patch={}", json!({"status": {"hard": {"secrets": "3"}, "used": {"secrets": used}}})));
            kubectl
        };
        assert!(count("2").output().unwrap().status.success());

        // The lab has no controller for quotas.
        let recount = Mutex::new(count("1"));
        let gateway = Gateway::in_front_of(&mut project);
        gateway.decide(move |seen| {
            if seen.line.starts_with("DELETE") && seen.line.contains("orch.journal") {
                recount.lock().unwrap().output().unwrap();
            }
            if !may_read && seen.is_from_orch && seen.line.contains("/resourcequotas") {
                return Fate::Refused(403);
            }
            Fate::Passed
        });
        project
            .declare_app(&[config_map("app", "two")], json!({}))
            .orch("apply")
            .succeeds()
            .mentions("keeps no journal");
        assert_eq!((project.value("app"), entries(&project)), (json!("two"), 0));
    }
}

#[test]
fn a_release_that_has_had_another_revision_since_the_plan_is_journaled_all_the_same() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[config_map("app", "one"), config_map("dropped", "one")]);
    let meddling = hook("presync", &format!("helm rollback app 1 --namespace {}", project.namespace));
    // Helm 3 cannot take this back by itself.
    let objects = [config_map("app", "two"), as_hook(job("check", "broken"), "post-upgrade")];
    let failed = project.declare_app(&objects, json!({"atomic": true, "hooks": [meddling]})).orch("apply").exits(1);
    failed.mentions("has been rolled back");
    assert_eq!((project.value("app"), entries(&project)), (json!("one"), 1));
}

#[test]
fn an_adopted_object_outlives_a_prune_after_force_and_a_kill_have_cost_it_its_mark() {
    let project = Project::on_clusters(Helm::V4);
    project.write("orch.yaml", format!("project: {}", project.namespace)).create(&config_map("by-hand", "one"));
    let app = project.release("app", &[], json!({}));
    let old = project.release("old", &[config_map("by-hand", "two")], json!({"force": true}));
    project.declare(&[app.clone(), old]).orch("apply --allow adopt").succeeds();

    project.kubectl("annotate configmap/by-hand orch/origin-v1-").succeeds();
    project.declare(&[app]).orch("apply --prune").succeeds();
    assert_eq!((project.history("old").len(), project.value("by-hand")), (0, json!("two")));
}

#[test]
fn an_adopted_object_outlives_a_sweep_after_a_kill_has_cut_its_recreation_short() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[]);
    project.create(&deployment("app", "app:1"));
    project.declare_app(&[relabelled("app:2"), as_hook(job("check", "broken"), "post-upgrade")], json!({}));
    project.write("fatal", "#!/bin/sh\n[ $1 = upgrade ] || exec helm \"$@\"\nkill -9 $PPID");
    project.orch("--helm-binary ./fatal apply --allow adopt,recreate");
    project.kubectl("delete lease --all").succeeds();
    project.orch("apply").exits(1).mentions("post-upgrade");

    project.declare_app(&[], json!({})).orch("apply").succeeds();
    assert!(project.exists("deployment/app"));
}

#[test]
fn an_object_stays_with_the_release_to_which_it_was_returned_before_that_went_back() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |given: &[Json], taken: &[Json]| {
        let giver = project.release("giver", given, json!({"needs": ["taker"]}));
        project.declare(&[giver, project.release("taker", taken, json!({}))])
    };
    declare(&[config_map("own", "one"), deployment("app", "app:1")], &[]).orch("apply").succeeds();
    declare(&[config_map("own", "two")], &[relabelled("app:2")]).orch("apply --allow transfer,recreate").succeeds();

    project.orch("rollback taker --allow recreate").succeeds();
    project.orch("rollback giver").succeeds();
    assert_eq!([image(&project, "deployment/app"), project.value("own")], ["app:1", "one"]);
    project.helm("get manifest giver").succeeds().mentions("kind: Deployment");
}

#[test]
fn a_claim_that_a_hook_has_replaced_does_not_pass_for_the_former_one() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[]);
    project.create(&claim("disk", "1Gi"));
    project.declare_app(&[as_hook(claim("disk", "2Gi"), "pre-upgrade")], json!({}));
    project.orch("apply --allow delete-data").succeeds();
    project.orch("rollback").succeeds().mentions("does not come back");
    assert_eq!(project.get("pvc/disk")["metadata"]["annotations"]["helm.sh/hook"], "pre-upgrade");
}

#[test]
fn a_kept_object_that_a_hook_has_replaced_gets_its_former_content() {
    let project = Project::on_clusters(Helm::V4);
    let mut kept = job("once", "app:1");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    project.create(&kept);
    let mut hook = kept.clone();
    hook["metadata"]["annotations"]["helm.sh/hook"] = "pre-install".into();
    let objects = [hook, claim("disk", "1Gi"), deployment("app", "broken")];
    project.declare_app(&objects, json!({"atomic": true, "timeout": 8})).orch("apply --allow delete-data").exits(1);
    assert_eq!(project.get("job/once")["metadata"]["annotations"], kept["metadata"]["annotations"]);
}

#[test]
fn a_password_that_was_rotated_since_the_run_outlasts_any_consent() {
    let project = Project::on_clusters(Helm::V3);
    project.write("charts/raw/templates/keep.yaml", "{{ $_ := lookup `v1` `Secret` .Release.Namespace `login` }}");
    let login = object("v1", "Secret", "login", json!({"data": {"word": "b25l"}}));
    for value in ["good", "bad"] {
        project.declare_app(&[login.clone(), config_map("app", value)], json!({})).orch("apply").succeeds();
    }
    project.patch("secret/login", json!({"data": {"word": "dHdv"}}));
    project.orch("rollback --allow overwrite").succeeds();
    assert_eq!([project.value("app"), project.get("secret/login")["data"]["word"].take()], ["good", "dHdv"]);
}

#[test]
fn history_lists_a_run_that_only_pruned() {
    let project = Project::on_clusters(Helm::V4);
    project.write("orch.yaml", format!("project: {}", project.namespace));
    let releases = ["app", "old"].map(|name| project.release(name, &[], json!({})));
    project.declare(&releases).orch("apply").succeeds();
    project.declare(&releases[..1]).orch("apply --prune").succeeds();

    let history: Json = serde_json::from_str(&project.orch("history --output json").succeeds().stdout).unwrap();
    let row = |run: &Json| json!([run["releases"][0]["name"], run["uninstalled"][0]["name"]]);
    assert_eq!(
        Json::from_iter(history["runs"].as_array().unwrap().iter().map(row)),
        json!([[null, "old"], ["app", null]])
    );
    project.orch("history --max 1").succeeds().mentions("/old").mentions("uninstalled");
}

#[test]
fn a_first_install_that_stays_lets_go_of_what_an_earlier_uninstall_had_kept() {
    let project = Project::on_clusters(Helm::V4);
    let kept = |value| {
        let mut kept = config_map("kept", value);
        kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        kept
    };
    project.upgrade_with_helm("app", &[kept("old")]);
    project.helm("uninstall app").succeeds();
    project.declare_app(&[kept("new"), claim("disk", "1Gi")], json!({})).orch("apply").succeeds();

    project.orch("rollback").succeeds().mentions("the first install stays");
    assert_eq!(project.value("kept"), "old");
    project.orch("apply --allow redeploy").succeeds();
    assert_eq!(project.value("kept"), "new");
}

#[test]
fn a_later_wave_waits_until_the_one_that_failed_has_passed_with_its_own_revision() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "good")]);
    let app = project.release("app", &[config_map("app", "new")], json!({}));
    let environments = json!({"first": {"kubeContext": "east"}, "last": {"kubeContext": "west"}});
    project.write("helmfile.yaml", format!("environments: {environments}\n---\nreleases: [{app}]"));
    let waves = json!([{"name": "first", "environments": "first", "gate": ["sh", "gate"]}, {"name": "last", "environments": "last"}]);
    project.write("orch.yaml", json!({"rollout": {"waves": waves}})).write("gate", "false");
    project.orch("rollout --dry-run --out plan.json").succeeds();

    project.orch("rollout --plan plan.json --wave first").exits(1);
    project.orch("rollout --plan plan.json --wave last").exits(1).mentions("an earlier wave of this plan has failed");
    project.write("gate", "true").orch("rollout --plan plan.json --wave first").succeeds();
    project.orch("rollout --plan plan.json --wave last").succeeds();
    project.write("gate", format!("helm rollback app 1 --kube-context east --namespace {}", project.namespace));
    project.orch("rollout --plan plan.json --wave first").exits(1).mentions("no longer runs");
}

#[test]
fn cleanup_on_fail_removes_what_is_new_and_not_what_was_recreated() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[stateful_set("db", "1Gi")]);
    let objects = [stateful_set("db", "2Gi"), deployment("new", "broken")];
    project
        .declare_app(&objects, json!({"cleanupOnFail": true, "wait": true, "timeout": 2}))
        .orch("apply --allow recreate")
        .exits(1);
    assert_eq!([project.exists("statefulset/db"), project.exists("deployment/new")], [true, false]);
}

#[test]
fn the_retry_of_a_first_install_keeps_the_password_that_its_hook_has_made() {
    let project = Project::on_clusters(Helm::V4);
    let login = "apiVersion: v1\nkind: Secret\nmetadata: {name: login, annotations: {helm.sh/hook: pre-install}}\nstringData: {word: a{{ randAlpha 9 }} }";
    project.write("charts/raw/templates/login.yaml", login);
    let objects = |image| [config_map("app", "one"), as_hook(job("seed", image), "post-install")];
    project.declare_app(&objects("broken"), json!({})).orch("apply").exits(1);
    let before = project.get("secret/login")["data"].take();
    project.declare_app(&objects("job:1"), json!({})).orch("apply").succeeds().mentions("they are skipped now");
    assert_eq!(project.get("secret/login")["data"], before);
}

#[test]
fn a_rollback_that_is_tried_again_removes_the_fields_that_the_run_has_added() {
    let mut project = Project::on_clusters(Helm::V3);
    let mut app = config_map("app", "one");
    project.upgrade_with_helm("app", std::slice::from_ref(&app));
    app["data"]["new"] = "two".into();
    project.declare_app(&[app], json!({})).orch("apply").succeeds();

    let gateway = Gateway::in_front_of(&mut project);
    gateway.decide(|seen| {
        if !seen.is_from_orch && seen.line.starts_with("PATCH") { Fate::Refused(403) } else { Fate::Passed }
    });
    project.orch("rollback").exits(1);
    gateway.decide(|_| Fate::Passed);
    project.orch("rollback").succeeds();
    assert_eq!(project.get("configmap/app")["data"], json!({"value": "one"}));
}

#[test]
fn a_job_that_is_tried_again_goes_back_though_history_max_has_taken_the_revision() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "good")]);
    project.set("ORCH_RUN_ID", "1").declare_app(&[config_map("app", "bad")], json!({"historyMax": 1}));
    project.orch("sync").succeeds();
    project.orch("sync").succeeds();
    project.helm("status app --revision 1").exits(1);

    project.write("fatal", "#!/bin/sh\n[ $1 = rollback ] || exec helm \"$@\"\nkill -9 $PPID");
    project.set("ORCH_RUN_ID", "2").orch("--helm-binary ./fatal rollback");
    project.kubectl("delete lease --all").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!(project.value("app"), "good");
    project.orch("rollback").succeeds().mentions("is undone already");
}

#[test]
fn an_object_that_comes_back_after_a_failed_transfer_loses_what_the_chart_has_dropped() {
    let project = Project::on_clusters(Helm::V3);
    let mut moved = config_map("moved", "one");
    moved["data"]["dropped"] = "two".into();
    project.declare_app(&[moved.clone()], json!({})).orch("apply").succeeds();
    let taker = project.release("taker", &[moved], json!({"needs": ["app"], "hooks": [hook("presync", "false")]}));
    project.declare(&[project.release("app", &[], json!({})), taker]).orch("apply --allow transfer").exits(1);
    project.helm("get manifest app").succeeds().omits("moved");

    project.declare_app(&[config_map("moved", "one")], json!({})).orch("apply").succeeds();
    assert_eq!(project.get("configmap/moved")["data"], json!({"value": "one"}));
}

#[test]
fn a_later_wave_follows_one_that_has_passed_with_the_first_install_that_its_rollback_left() {
    let project = Project::on_clusters(Helm::V4);
    let app = project.release("app", &[config_map("app", "new"), claim("data", "1Gi")], json!({}));
    let environments = json!({"first": {"kubeContext": "east"}, "last": {"kubeContext": "west"}});
    project.write("helmfile.yaml", format!("environments: {environments}\n---\nreleases: [{app}]"));
    let waves = json!([{"name": "first", "environments": "first", "gate": ["sh", "gate"]}, {"name": "last", "environments": "last"}]);
    project.write("orch.yaml", json!({"rollout": {"onFailure": "rollback", "waves": waves}})).write("gate", "false");
    project.orch("rollout --dry-run --out plan.json").succeeds();

    project.orch("rollout --plan plan.json --wave first").exits(1).mentions("stays in place");
    project.write("gate", "true").orch("rollout --plan plan.json --wave first").succeeds();
    project.orch("rollout --plan plan.json --wave last").succeeds();
}

#[test]
fn the_rest_goes_back_where_a_hook_has_made_a_claim_anew_that_cannot_be_as_it_was() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one"), claim("disk", "1Gi")]);
    let mut disk = as_hook(claim("disk", "1Gi"), "pre-upgrade");
    disk["spec"]["accessModes"] = json!(["ReadWriteMany"]);
    project.declare_app(&[config_map("app", "two"), disk], json!({})).orch("apply --allow delete-data").succeeds();

    project.orch("rollback").succeeds().mentions("disk stays as it is");
    assert_eq!(project.value("app"), "one");
}

#[test]
fn a_claim_that_a_hook_has_made_anew_is_no_hook_once_it_is_back_in_its_release() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[claim("disk", "1Gi")]);
    let hook = as_hook(claim("disk", "1Gi"), "pre-upgrade");
    project.declare_app(&[hook], json!({})).orch("apply --allow delete-data").succeeds();

    project.orch("rollback").succeeds();
    let annotations = project.get("pvc/disk")["metadata"]["annotations"].take();
    assert_eq!((&annotations["meta.helm.sh/release-name"], &annotations["helm.sh/hook"]), (&json!("app"), &Json::Null));
}

#[test]
fn a_password_that_was_rotated_stays_in_a_secret_that_the_run_has_made_anew() {
    let project = Project::on_clusters(Helm::V3);
    project.write("charts/raw/templates/keep.yaml", "{{ $_ := lookup `v1` `Secret` .Release.Namespace `login` }}");
    let login = object("v1", "Secret", "login", json!({"data": {"word": "b25l"}}));
    project.declare_app(&[login.clone(), config_map("app", "good")], json!({})).orch("apply").succeeds();
    project.kubectl("delete secret/login").succeeds();
    project.declare_app(&[login, config_map("app", "bad")], json!({})).orch("apply").succeeds();

    project.patch("secret/login", json!({"data": {"word": "dHdv"}}));
    project.orch("rollback").succeeds();
    assert_eq!([project.value("app"), project.get("secret/login")["data"]["word"].take()], ["good", "dHdv"]);
}
