//! A saved plan does what was reviewed, and nothing else.

use serde_json::{Value as Json, json};

use crate::crds::{colour, declare_with_operator};
use crate::support::objects::{as_hook, claim, config_map, deployment, hook, job};
use crate::support::{Fate, Gateway, Helm, Project};
use crate::traps::dns;

#[test]
fn it_deletes_no_claim_that_it_showed_as_kept() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[claim("disk", "1Gi")]);
    project.kubectl("annotate pvc/disk helm.sh/resource-policy=keep").succeeds();
    project.declare_app(&[], json!({})).orch("diff --out plan.json").succeeds();
    project.kubectl("annotate pvc/disk helm.sh/resource-policy-").succeeds();
    project.orch("apply --plan plan.json").exits(1).mentions("not in the plan: it deletes");
    assert!(project.exists("pvc/disk"));
}

#[test]
fn a_blocker_that_it_did_not_show_asks_for_a_new_plan_as_well() {
    let project = Project::on_clusters(Helm::V4);
    project.declare_app(&[job("once", "app:1")], json!({})).orch("diff --out plan.json").succeeds();
    project.create(&job("once", "app:1"));
    project.orch("apply --plan plan.json").exits(1).mentions("--allow adopt").mentions("make a new plan");
}

#[test]
fn it_is_refused_once_the_post_renderer_gives_another_manifest() {
    let project = Project::on_clusters(Helm::V3);
    project.declare_app(&[config_map("app", "MARK")], json!({"postRenderer": "./rewrite.sh"}));
    project.write("rewrite.sh", "#!/bin/sh\nsed s/MARK/reviewed/").orch("diff --out plan.json").succeeds();
    project.write("rewrite.sh", "#!/bin/sh\nsed s/MARK/edited/");
    project.orch("apply --plan plan.json").exits(1).mentions("the saved plan is stale");
    assert!(project.history("app").is_empty());
}

#[test]
fn it_outlives_a_change_to_another_release_once_that_is_deployed() {
    let project = Project::on_clusters(Helm::V4);
    let release = |name, value| project.release(name, &[config_map(name, value)], json!({}));
    let declare = |mine, theirs| project.declare(&[release("mine", mine), release("theirs", theirs)]);
    declare("one", "one").orch("apply").succeeds();
    declare("two", "one").orch("diff --out plan.json").succeeds();
    declare("two", "merged").orch("apply --plan plan.json").exits(1).mentions("the saved plan is stale");
    project.orch("--selector name=theirs apply").succeeds();
    project.orch("apply --plan plan.json").succeeds();
    assert_eq!([project.value("mine"), project.value("theirs")], ["two", "merged"]);
}

/// The waves `first` and `last`, each with its cluster. The state file runs a command, and the gate is the file `gate`.
fn declare_waves(project: &Project, releases: &[Json]) {
    let environments = json!({"first": {"kubeContext": "east"}, "last": {"kubeContext": "west"}});
    let command = "# {{ exec `echo` (list .Environment.Name) | trim }}";
    project.write(
        "helmfile.yaml.gotmpl",
        format!("environments: {environments}\n---\n{command}\nreleases: {:#}", json!(releases)),
    );
    let waves = json!([{"name": "first", "environments": "first"}, {"name": "last", "environments": "last"}]);
    project.write("orch.yaml", json!({"project": project.namespace, "rollout": {"waves": waves}}));
}

#[test]
fn the_job_of_a_wave_keeps_and_prunes_what_the_plan_of_all_waves_shows() {
    let project = Project::on_clusters(Helm::V4);
    let old = project.release("old", &[config_map("old", "one")], json!({}));
    declare_waves(&project, &[project.release("app", &[claim("disk", "1Gi")], json!({})), old]);
    project.orch("--environment first apply").succeeds();
    project.orch("--environment last apply").succeeds();

    declare_waves(&project, &[project.release("app", &[], json!({}))]);
    project.orch("rollout --dry-run --prune --out plan.json").succeeds().omits("--prune keeps");
    project.orch("rollout --plan plan.json --wave first").succeeds();
    assert_eq!([project.exists("pvc/disk"), project.exists("configmap/old")], [true, false]);
    project.orch("rollout --plan plan.json --wave last").succeeds();
}

#[test]
fn the_job_of_a_wave_is_refused_while_the_wave_before_has_not_run_or_was_killed() {
    let project = Project::on_clusters(Helm::V4);
    declare_waves(&project, &[project.release("app", &[config_map("app", "one")], json!({}))]);
    let gate = ["sh", "-c", "test -e approved || kill -9 $PPID"];
    let waves =
        json!([{"name": "first", "environments": "first", "gate": gate}, {"name": "last", "environments": "last"}]);
    project.write("orch.yaml", json!({"rollout": {"waves": waves}}));
    project.orch("rollout --dry-run --out plan.json").succeeds();
    let last = || project.orch("rollout --plan plan.json --wave last");

    last().exits(1).mentions("has deployed nothing in first");
    assert_eq!(project.orch("rollout --plan plan.json --wave first").status, None);
    last().exits(1).mentions("has not finished, in first");
    assert!(project.history("app --context west").is_empty());

    project.write("approved", "").orch("rollout --plan plan.json --wave first").succeeds();
    last().succeeds();
}

/// The second file has a `prepare` hook, so a run reads it only once the first is applied.
fn declare_two_files(project: &Project, first: Json, second: Json) -> &Project {
    project.write("first.yaml", format!("releases: [{first}]"));
    project.write("second.yaml", format!("releases: [{second}]\nhooks: [{}]", hook("prepare", "true")));
    project.write("helmfile.yaml", "helmfiles: [first.yaml, second.yaml]")
}

#[test]
fn only_a_saved_plan_spares_an_object_for_a_file_that_is_read_later() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |given: &[Json], taken: &[Json]| {
        declare_two_files(
            &project,
            project.release("giver", given, json!({})),
            project.release("taker", taken, json!({})),
        )
    };
    declare(&[deployment("app", "app:1")], &[]).orch("apply").succeeds();
    let uid = project.uid("deployment/app");

    declare(&[], &[deployment("app", "app:1")]).orch("diff --allow transfer").succeeds().omits("and keep it");
    project.orch("diff --allow transfer --out plan.json").succeeds().mentions("and keep it");
    project.orch("apply --allow transfer --plan plan.json").succeeds();
    assert_eq!(project.uid("deployment/app"), uid);
}

#[test]
fn the_plan_of_a_rollout_keeps_the_data_that_its_run_keeps_for_a_later_file() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |installed| {
        let first = project.release("app", &[claim("disk", "1Gi")], json!({"installed": installed}));
        declare_two_files(&project, first, project.release("other", &[], json!({})))
    };
    let rollout = json!({"waves": [{"name": "all", "environments": "default"}]});
    declare(true)
        .write("orch.yaml", json!({"policies": [{"protect": true}], "rollout": rollout}))
        .orch("apply")
        .succeeds();
    declare(false).orch("rollout --dry-run").succeeds().mentions("and keep it");
}

#[test]
fn the_consent_that_its_blocker_names_is_enough_for_a_service() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[dns(&["TCP", "UDP"])]);
    project.declare_app(&[dns(&["TCP"])], json!({})).orch("diff --out plan.json").mentions("--allow recreate");
    project.orch("apply --plan plan.json --allow recreate").succeeds();
}

#[test]
fn the_consent_that_its_blocker_names_is_enough_for_the_crd_of_a_release_with_no_other_change() {
    let project = Project::on_clusters(Helm::V4);
    declare_with_operator(&project, &[], json!({})).orch("apply").succeeds();
    declare_with_operator(&project, &["colour"], json!({"colour": "red"}));
    project.orch("diff --out plan.json").mentions("only --allow upgrade-crds");
    project.orch("apply --plan plan.json --allow upgrade-crds").succeeds();
    assert_eq!(colour(&project, "mine"), "red");
}

#[test]
fn an_account_that_may_only_read_plans_the_recreation_of_a_service() {
    let mut project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[dns(&["TCP", "UDP"])]);
    project.kubectl("create role ci --verb get,list --resource secrets,services").succeeds();
    project.kubectl("create rolebinding ci --role ci --user nobody").succeeds();
    project.log_in(Json::clone);
    project.declare_app(&[dns(&["TCP"])], json!({})).orch("diff").mentions("blocked").mentions("--allow recreate");
    project.orch("diff --allow recreate --out plan.json").succeeds().omits("blocked");

    project.kubectl("create rolebinding all --clusterrole cluster-admin --user nobody").succeeds();
    project.orch("apply --plan plan.json --allow recreate").succeeds().mentions("recreate it");
}

#[test]
fn a_second_try_clears_away_the_hook_that_the_first_has_left() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[]);
    let mut check = as_hook(job("check", "broken"), "post-upgrade");
    check["metadata"]["annotations"]["helm.sh/hook-delete-policy"] = "hook-succeeded".into();
    project.declare_app(&[check], json!({"timeout": 3})).orch("diff --out plan.json").succeeds();

    project.orch("apply --plan plan.json").exits(1);
    let first = project.uid("job/check");
    project.orch("apply --plan plan.json --allow recreate").exits(1).omits("not in the plan");
    assert_ne!(project.uid("job/check"), first);
}

#[test]
fn it_holds_for_a_job_that_may_read_what_names_the_cluster_though_the_plan_might_not() {
    let mut project = Project::on_clusters(Helm::V4);
    let gateway = Gateway::in_front_of(&mut project);
    gateway.refuse(|request| request.contains("/namespaces/kube-system").then_some(403));
    project.declare_app(&[config_map("app", "one")], json!({})).orch("diff --out plan.json").succeeds();
    gateway.decide(|_| Fate::Passed);
    project.orch("apply --plan plan.json").succeeds();
    assert_eq!(project.value("app"), "one");
}

#[test]
fn a_second_try_takes_again_what_a_first_install_that_stayed_has_given_back() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("old", &[config_map("app", "one")]);
    project.declare(&[project.release("new", &[config_map("app", "two"), claim("disk", "1Gi")], json!({}))]);
    let waves = json!([{"name": "all", "environments": "default", "gate": ["test", "-e", "approved"]}]);
    let rollout = json!({"onFailure": "rollback", "waves": waves});
    project.write("orch.yaml", json!({"moved": [{"from": "old", "to": "new"}], "rollout": rollout}));
    project.orch("rollout --dry-run --out plan.json").succeeds();

    project.orch("rollout --plan plan.json").exits(1).mentions("stays in place");
    project.write("approved", "").orch("rollout --plan plan.json").succeeds();
    assert_eq!(project.value("app"), "two");
}

#[test]
fn it_sweeps_the_leftover_that_a_file_which_is_read_later_makes_anew() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |given: &[Json], taken: &[Json]| {
        let giver = project.release("giver", given, json!({"timeout": 3}));
        declare_two_files(&project, giver, project.release("taker", taken, json!({})))
    };
    declare(&[], &[]).orch("apply").succeeds();
    declare(&[config_map("app", "one"), as_hook(job("check", "broken"), "post-upgrade")], &[]).orch("apply").exits(1);

    declare(&[], &[config_map("app", "two")]).orch("diff --allow transfer --out plan.json").succeeds();
    project.orch("apply --allow transfer --plan plan.json").succeeds();
    assert_eq!(project.value("app"), "two");
}

#[test]
fn a_second_try_is_not_refused_for_the_mark_that_the_first_has_put_on_what_the_chart_looks_up() {
    let project = Project::on_clusters(Helm::V4);
    project.create(&config_map("app", "one"));
    let dice = "{{ $_ := lookup `v1` `ConfigMap` .Release.Namespace `app` }}\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: dice}\ndata: {value: a{{ randAlpha 9 }} }";
    project.write("charts/raw/templates/dice.yaml", dice);
    project.declare_app(&[config_map("app", "two")], json!({})).orch("diff --allow adopt --out plan.json").succeeds();
    die_before_helm(&project, "apply --allow adopt --plan plan.json");

    project.orch("apply --allow adopt --plan plan.json").succeeds();
    assert_eq!(project.value("app"), "two");
}

#[test]
fn a_second_try_that_adopts_is_refused_for_an_edit_to_another_object_that_the_chart_looks_up() {
    let project = Project::on_clusters(Helm::V4);
    project.create(&config_map("app", "one"));
    project.create(&config_map("source", "reviewed"));
    let copy = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: copy}\ndata: {{ (lookup `v1` `ConfigMap` .Release.Namespace `source`).data | toJson }}";
    project.write("charts/raw/templates/copy.yaml", copy);
    project.declare_app(&[config_map("app", "two")], json!({})).orch("diff --allow adopt --out plan.json").succeeds();
    die_before_helm(&project, "apply --allow adopt --plan plan.json");

    project.patch("configmap/source", json!({"data": {"value": "edited"}}));
    project.orch("apply --allow adopt --plan plan.json").exits(1).mentions("looks up has changed");
    assert!(!project.exists("configmap/copy"));
}

fn die_before_helm(project: &Project, command: &str) {
    project.write("fatal", "#!/bin/sh\n[ $1 = upgrade ] || exec helm \"$@\"\nkill -9 $PPID");
    project.orch(&format!("--helm-binary ./fatal {command}"));
    project.kubectl("delete lease --all").succeeds();
}

#[test]
fn it_shows_the_adoption_of_the_namespace_that_an_earlier_release_creates() {
    let project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    let tenant = project.release("tenant", &[], json!({"namespace": annex}));
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": annex}});
    project.declare(&[tenant, project.release("holder", &[namespace], json!({"needs": [format!("{annex}/tenant")]}))]);
    project.orch("apply").exits(1).mentions("--allow adopt").mentions("Nothing was changed");

    project.orch("diff --allow adopt --out plan.json").succeeds();
    project.orch("apply --allow adopt --plan plan.json").succeeds();
}

#[test]
fn the_job_of_a_wave_is_refused_after_a_killed_first_install_into_a_new_namespace() {
    let project = Project::on_clusters(Helm::V4);
    let settings = json!({"namespace": format!("{}-new", project.namespace)});
    declare_waves(&project, &[project.release("app", &[config_map("app", "one")], settings)]);
    let first = json!({"name": "first", "environments": "first", "gate": ["sh", "-c", "kill -9 $PPID"]});
    project.write("orch.yaml", json!({"rollout": {"waves": [first, {"name": "last", "environments": "last"}]}}));
    project.orch("rollout --dry-run --out plan.json").succeeds();

    assert_eq!(project.orch("rollout --plan plan.json --wave first").status, None);
    project.orch("rollout --plan plan.json --wave last").exits(1).mentions("has not finished, in first");
}

#[test]
fn its_second_try_is_held_to_the_render_too() {
    let project = Project::on_clusters(Helm::V3);
    let objects = [config_map("app", "MARK"), as_hook(job("check", "broken"), "post-install,post-upgrade")];
    project.declare_app(&objects, json!({"postRenderer": "./rewrite.sh"}));
    project.write("rewrite.sh", "#!/bin/sh\nsed s/MARK/reviewed/").orch("diff --out plan.json").succeeds();
    for _ in 0..2 {
        project.orch("apply --plan plan.json").exits(1).omits("stale");
    }
    project.write("rewrite.sh", "#!/bin/sh\nsed s/MARK/edited/");
    project.orch("apply --plan plan.json").exits(1).mentions("the saved plan is stale");
    assert_eq!(project.value("app"), "reviewed");
}

#[test]
fn a_lookup_that_its_own_changes_explain_frees_no_other() {
    let project = Project::on_clusters(Helm::V4);
    let found =
        |name: &str| format!("{{{{ dig `data` `value` `` (lookup `v1` `ConfigMap` .Release.Namespace `{name}`) }}}}");
    project.create(&config_map("site", "reviewed"));
    project.write("charts/web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
    project.write("charts/web/templates/map.yaml", config_map("web", &format!("{} {}", found("db"), found("site"))));
    let web = json!({"name": "web", "namespace": project.namespace, "chart": "./charts/web", "needs": ["db"]});
    project.declare(&[project.release("db", &[config_map("db", "new")], json!({})), web]);
    project.orch("diff --out plan.json").succeeds();

    project.patch("configmap/site", json!({"data": {"value": "edited"}}));
    project.orch("apply --plan plan.json").exits(1).mentions("an object that its chart looks up has changed");
    project.orch("diff --out plan.json").succeeds();
    project.orch("apply --plan plan.json").succeeds();
    assert_eq!(project.value("web"), "new edited");
}
