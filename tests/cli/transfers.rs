//! Objects that two releases have a claim to.

use serde_json::{Value as Json, json};

use crate::support::objects::{claim, config_map, deployment, hook, job};
use crate::support::{Helm, Project};

with_each_helm! {
    fn a_transferred_object_outlives_an_owner_that_drops_it_or_is_uninstalled_first(project: Project) {
        let (disk, mut left, mut right) = (claim("disk", "1Gi"), config_map("left", "one"), config_map("right", "one"));
        for kept in [&mut left, &mut right] {
            kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        }
        project.upgrade_with_helm("gone", std::slice::from_ref(&disk));
        project.upgrade_with_helm("a", std::slice::from_ref(&left));
        project.upgrade_with_helm("b", std::slice::from_ref(&right));
        let uids = || ["pvc/disk", "configmap/left", "configmap/right"].map(|object| project.uid(object));
        let before = uids();
        project.declare(&[
            project.release("gone", &[], json!({"installed": false})),
            project.release("a", &[right, disk], json!({})),
            project.release("b", &[left], json!({})),
        ]);
        project.orch("apply --allow transfer --lock-timeout 60s").succeeds();
        assert!(uids() == before && project.exists("pvc/disk"));
        project.orch("diff --detailed-exitcode").succeeds();
    }

    fn an_object_that_moves_with_an_immutable_change_is_recreated_by_its_next_owner_and_outlives_that(project: Project) {
        project.upgrade_with_helm("gone", &[job("once", "job:1")]);
        let gone = project.release("gone", &[], json!({"installed": false}));
        project.declare(&[gone, project.release("next", &[job("once", "job:2")], json!({}))]);
        project.orch("apply --allow transfer,recreate").succeeds().mentions("takes it over");
        let image = || project.get("job/once")["spec"]["template"]["spec"]["containers"][0]["image"].clone();
        assert_eq!(image(), "job:2");

        project.orch("--selector name=next rollback --allow recreate").succeeds();
        assert_eq!(image(), "job:1");
    }

    fn a_missing_object_that_another_release_makes_anew_outlives_the_one_that_drops_it(project: Project) {
        project.upgrade_with_helm("former", &[config_map("moved", "one")]);
        project.kubectl("delete configmap/moved").succeeds();
        let moved = [config_map("moved", "two")];
        project.declare(&[project.release("former", &[], json!({})), project.release("next", &moved, json!({}))]);

        let waiting = "case \" $* \" in ' upgrade '*' former '*) until [ -e done ]; do sleep 0.1; done;; esac";
        project.write("slow", format!("#!/bin/sh\n{waiting}\nhelm \"$@\" && {{ [ $1 != upgrade ] || touch done; }}"));
        project.orch("--helm-binary ./slow apply").succeeds();
        assert_eq!(project.value("moved"), "two");
    }

    fn a_failure_under_atomic_never_deletes_what_was_adopted(project: Project) {
        project.upgrade_with_helm("app", &[]);
        project.create(&claim("disk", "1Gi"));
        let objects = [claim("disk", "1Gi"), deployment("app", "broken")];
        project.declare_app(&objects, json!({"atomic": true, "timeout": 2}));
        for _ in 0..2 {
            project.orch("apply --allow adopt").exits(1).mentions("`atomic` is off");
            assert!(project.exists("pvc/disk"));
        }
    }
}

#[test]
fn a_chart_may_create_a_shared_object_only_where_it_is_missing() {
    let project = Project::on_clusters(Helm::V4);
    let guard = r#"{{ if or (eq .Release.Name "first") (not (lookup "v1" "ConfigMap" .Release.Namespace "shared")) }}"#;
    project.write(
        "charts/raw/templates/shared.yaml",
        format!("{guard}\n{}\n{{{{ end }}}}", config_map("shared", "{{ .Release.Name }}")),
    );
    project.declare(&[
        project.release("first", &[], json!({})),
        project.release("second", &[], json!({"needs": ["first"]})),
    ]);
    project.orch("apply").succeeds();
    assert_eq!(project.value("shared"), "first");
}

#[test]
fn two_releases_that_create_or_adopt_one_object_are_blocked_before_any_change() {
    let project = Project::on_clusters(Helm::V4);
    let release = |name, settings| project.release(name, &[config_map("shared", name)], settings);
    project.declare(&[release("first", json!({})), release("second", json!({"needs": ["first"]}))]);
    project.orch("apply").exits(1).mentions("ConfigMap/shared is also created by release");
    project.kubectl("create configmap shared").succeeds();
    project.orch("apply --allow adopt").exits(1).mentions("ConfigMap/shared is also created by release");
    assert!(project.history("first").is_empty());

    project.orch("apply --allow adopt --allow transfer").succeeds();
    assert_eq!(project.value("shared"), "second");
}

#[test]
fn two_releases_that_take_one_object_go_one_after_the_other() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("former", &[config_map("shared", "former")]);
    project.declare(&["first", "second"].map(|name| project.release(name, &[config_map("shared", name)], json!({}))));
    let alone = "#!/bin/sh\n[ $1 = upgrade ] || exec helm \"$@\"\nmkdir busy && sleep 2 && helm \"$@\" && rmdir busy";
    project.write("alone", alone).orch("--helm-binary ./alone apply --allow transfer").succeeds();
}

#[test]
fn two_releases_that_share_an_object_may_wait_for_each_other() {
    let project = Project::on_clusters(Helm::V3);
    let release = |name| project.release(name, &[config_map("shared", "same")], json!({"takeOwnership": true}));
    project.create(&config_map("shared", "same"));
    let together = "#!/bin/sh\n[ $1 = upgrade ] || exec helm \"$@\"\nmktemp began.XXX\nfor try in $(seq 60); do\n\
                    [ $(ls began.* | wc -l) = 2 ] && exec helm \"$@\"; sleep 1\ndone; false";
    project.declare(&["first", "second"].map(release)).write("together", together);
    project.orch("--helm-binary ./together apply --concurrency 2").succeeds();
}

#[test]
fn an_uninstall_hook_may_clear_a_blocker() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("old", &[]);
    project.create(&config_map("app", "by hand"));
    let clear = hook("postuninstall", &format!("kubectl delete configmap app --namespace {}", project.namespace));
    let old = project.release("old", &[], json!({"installed": false, "hooks": [clear]}));
    project.declare(&[old, project.release("app", &[config_map("app", "one")], json!({}))]).orch("apply").succeeds();
    assert_eq!(project.value("app"), "one");
}

#[test]
fn with_narrow_rights_consent_takes_nothing_unseen_and_take_ownership_works_as_under_helmfile() {
    let mut project = Project::on_clusters(Helm::V4);
    project.kubectl("create role ci --verb * --resource secrets,configmaps").succeeds();
    project.kubectl("create rolebinding ci --role ci --user nobody").succeeds();
    let mut theirs = config_map("theirs", "one");
    theirs["metadata"]["annotations"] =
        json!({"meta.helm.sh/release-name": "other", "meta.helm.sh/release-namespace": "default"});
    [theirs, config_map("stray", "one")].iter().for_each(|object| project.create(object));
    project.log_in(Json::clone);
    project.declare_app(&[config_map("stray", "two"), claim("disk", "1Gi")], json!({"createNamespace": false}));
    project.orch("apply --allow adopt").exits(1).mentions("the owner of PersistentVolumeClaim/disk is not known");
    project.declare_app(&[config_map("theirs", "two")], json!({"createNamespace": false, "takeOwnership": true}));
    project.orch("apply").succeeds().mentions("though default/other still lists it");
    assert_eq!([project.value("stray"), project.value("theirs")], ["one", "two"]);
}
