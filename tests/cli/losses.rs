//! Nothing is lost: data that is still wanted stays, and what goes is in plain sight.

use serde_json::{Value as Json, json};

use crate::support::objects::{as_hook, claim, config_map, crd, deployment, hook, job, object, stateful_set};
use crate::support::{Gateway, Helm, Project, eventually};

fn disk() -> Json {
    claim("disk", "1Gi")
}

/// The Deployment `app` with another selector, which cannot change in place.
pub fn relabelled(image: &str) -> Json {
    object("apps/v1", "Deployment", "app", deployment("renamed", image))
}

pub fn image(project: &Project, workload: &str) -> Json {
    project.get(workload)["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

pub fn create_owned(project: &Project, mut data: Json, owner: &Json) {
    let name = owner["metadata"]["name"].as_str().unwrap();
    let uid = project.uid(&format!("{}/{name}", owner["kind"].as_str().unwrap()));
    data["metadata"]["ownerReferences"] =
        json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}]);
    project.create(&data);
}

with_each_helm! {
    fn a_moved_release_keeps_what_both_names_render_even_if_the_first_run_is_killed(project: Project) {
        project.upgrade_with_helm("old", &[disk(), config_map("old", "one")]);
        let uid = project.uid("pvc/disk");
        project.write("orch.yaml", "moved: [{from: old, to: app}]").declare_app(&[disk()], json!({}));
        project.write("deadly", "#!/bin/sh\n[ $1 = upgrade ] && kill -s KILL $PPID && exit 1\nexec helm \"$@\"");
        assert_eq!(project.orch("--helm-binary ./deadly apply").status, None);
        project.orch("apply").succeeds();
        assert!(project.exists("pvc/disk") && project.uid("pvc/disk") == uid);
        assert!(project.history("old").is_empty() && !project.exists("configmap/old"));
        project.orch("diff --detailed-exitcode").succeeds();
    }

    fn an_object_stays_when_it_moves_into_crds_or_becomes_a_hook_or_is_only_mounted(project: Project) {
        let group = format!("{}.example.com", project.namespace);
        let definition = crd(&group, "v1", "size");
        project.upgrade_with_helm("app", &[definition.clone(), config_map("settings", "one"), disk()]);
        let mut user = deployment("app", "app:1");
        user["spec"]["template"]["spec"]["volumes"] = json!([{"name": "a", "persistentVolumeClaim": {"claimName": "disk"}}]);
        project.write("charts/raw/crds/widget.yaml", definition);
        project.declare_app(&[as_hook(config_map("settings", "one"), "pre-upgrade"), user], json!({})).orch("apply").succeeds();
        assert!([&format!("crd/widgets.{group}"), "configmap/settings", "pvc/disk"].iter().all(|object| project.exists(object)));
    }

    fn a_release_is_uninstalled_though_its_kind_goes_just_as_helm_starts(project: Project) {
        let group = format!("{}.example.com", project.namespace);
        project.create(&crd(&group, "v1", "size"));
        project.kubectl(&format!("wait --for condition=Established crd/widgets.{group}")).succeeds();
        let resources = [object(&format!("{group}/v1"), "Widget", "one", json!({})), config_map("app", "one")];
        project.declare_app(&resources, json!({})).orch("apply").succeeds();

        let deleting = format!("kubectl delete --ignore-not-found crd/widgets.{group} && sleep 2");
        project.write("racing", format!("#!/bin/sh\n[ $1 = uninstall ] && {deleting}\nKUBECACHEDIR=empty exec helm \"$@\""));
        project.orch("--helm-binary ./racing destroy").succeeds();
        assert!(project.history("app").is_empty() && !project.exists("configmap/app"));
    }

    fn a_short_history_loses_neither_proof_of_who_made_an_object(project: Project) {
        project.upgrade_with_helm("app", &[]);
        project.create(&config_map("adopted", "one"));
        let failing = [config_map("adopted", "one"), config_map("created", "one"), as_hook(job("check", "broken"), "post-upgrade")];
        project.declare_app(&failing, json!({"historyMax": 2}));
        for _ in 0..3 {
            project.orch("apply --allow adopt").exits(1);
            // Kubernetes tells an object's age in whole seconds.
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        project.declare_app(&[], json!({"historyMax": 2})).orch("apply").succeeds().mentions("delete it");
        assert_eq!([project.exists("configmap/adopted"), project.exists("configmap/created")], [true, false]);
    }

    fn a_recreated_stateful_set_keeps_its_scale(project: Project) {
        let set = |size| {
            let mut set = stateful_set("db", size);
            set["spec"].as_object_mut().unwrap().remove("replicas");
            set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete"});
            [set]
        };
        project.upgrade_with_helm("app", &set("1Gi"));
        project.kubectl("scale statefulset/db --replicas 2").succeeds();
        eventually("the second pod", || project.get("statefulset/db")["status"]["readyReplicas"] == 2);
        let uids = ["pod/db-1", "pvc/data-db-1"].map(|object| project.uid(object));
        project.declare_app(&set("2Gi"), json!({"wait": true})).orch("apply --allow recreate").succeeds();
        assert_eq!(project.get("statefulset/db")["spec"]["replicas"], 2);
        assert_eq!(["pod/db-1", "pvc/data-db-1"].map(|object| project.uid(object)), uids);
    }

    fn a_recreation_that_fails_ends_with_the_former_object(project: Project) {
        project.upgrade_with_helm("app", &[deployment("app", "app:1")]);
        project.declare_app(&[relabelled("app:2"), as_hook(job("migrate", "broken"), "pre-upgrade")], json!({}));
        project.orch("apply --allow recreate").exits(1).mentions("restore it");
        assert_eq!(image(&project, "deployment/app"), "app:1");

        project.declare_app(&[relabelled("broken")], json!({"atomic": true, "timeout": 4}));
        project.orch("apply --allow recreate").exits(1).mentions("`atomic` is off");
        assert_eq!(image(&project, "deployment/app"), "app:1");
    }
}

#[test]
fn a_rename_without_consent_is_blocked_and_deletes_no_claim() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("old", &[disk()]);
    project.declare(&[
        project.release("old", &[], json!({"installed": false})),
        project.release("new", &[disk()], json!({})),
    ]);
    project.orch("apply").exits(1).mentions("--allow transfer");
    assert!(project.exists("pvc/disk"));
}

#[test]
fn a_claim_that_an_unchanged_release_mounts_outlives_its_own() {
    let project = Project::on_clusters(Helm::V4);
    let mut user = deployment("user", "app:1");
    user["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "persistentVolumeClaim": {"claimName": "disk"}}]);
    project.declare(&[project.release("store", &[disk()], json!({})), project.release("user", &[user], json!({}))]);
    project.orch("apply").succeeds();
    project.orch("-l name=store destroy").succeeds().mentions("/user still needs it");
    assert!(project.exists("pvc/disk") && project.history("store").is_empty());
}

#[test]
fn a_claim_that_moves_to_a_release_which_is_not_selected_stays_and_no_command_of_that_one_runs() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("old", &[disk()]);
    let mut new = project.release("new", &[disk()], json!({}));
    new["values"].as_array_mut().unwrap().push("extra.yaml.gotmpl".into());
    project.write("extra.yaml.gotmpl", "word: 'a{{ exec `touch` (list `ran`) }}'\nkey: ref+file://missing");
    project.declare(&[project.release("old", &[], json!({})), new]);
    project.orch("-l name=old diff").succeeds().mentions("/new still needs it").omits("cannot tell");
    assert!(!project.path("ran").exists());

    project.write("extra.yaml.gotmpl", "word: {{ requiredEnv `NOT_SET` }}");
    project.orch("-l name=old apply").succeeds().mentions("cannot tell in full");
    assert!(project.exists("pvc/disk"));
}

#[test]
fn a_claim_that_moves_to_a_folder_of_manifests_which_is_not_selected_stays() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("old", &[disk()]);
    project.write("manifests/disk.yaml", disk());
    let new = json!({"name": "new", "namespace": project.namespace, "chart": "./manifests"});
    project.declare(&[project.release("old", &[], json!({"installed": false})), new]);
    project.orch("-l name=old apply").succeeds().omits("cannot tell");
    assert!(project.exists("pvc/disk"));
}

#[test]
fn an_uninstall_that_deletes_its_own_kind_and_then_fails_is_not_tried_again() {
    let project = Project::on_clusters(Helm::V4);
    let group = format!("{}.example.com", project.namespace);
    let definition = crd(&group, "v1", "size");
    project.declare_app(std::slice::from_ref(&definition), json!({})).orch("apply").succeeds();
    let widget = object(&format!("{group}/v1"), "Widget", "one", json!({}));
    let resources = [definition, widget, as_hook(job("last", "broken"), "post-delete")];
    project.declare_app(&resources, json!({})).orch("apply").succeeds();
    project.orch("destroy --args --keep-history").exits(1);
}

#[test]
fn an_object_that_has_become_the_hook_of_another_release_outlives_its_own() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("old", &[config_map("settings", "one")]);
    let new = project.release("new", &[as_hook(config_map("settings", "two"), "pre-install")], json!({}));
    project.declare(std::slice::from_ref(&new)).orch("apply").succeeds();
    project.declare(&[new, project.release("old", &[], json!({"installed": false}))]).orch("apply").succeeds();
    assert!(project.history("old").is_empty() && project.value("settings") == "two");
}

#[test]
fn data_that_goes_is_named_in_every_report_and_protect_blocks_it() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[disk()]);
    project.declare_app(&[], json!({}));
    project
        .orch("diff --suppress-diff --report a.md --report a.json --report a.xml")
        .succeeds()
        .mentions("PersistentVolumeClaim/disk");
    for report in ["a.md", "a.json", "a.xml"] {
        assert!(project.read(report).contains("PersistentVolumeClaim/disk, with all"), "{}", project.read(report));
    }

    project.write("orch.yaml", "policies: [{protect: true}]");
    for command in ["apply", "destroy"] {
        project.orch(command).exits(1).mentions("--allow delete-data");
    }
    assert!(project.exists("pvc/disk"));
    project.orch("apply --allow delete-data").succeeds();
    assert!(!project.exists("pvc/disk"));
}

#[test]
fn a_move_that_would_leave_claims_behind_needs_consent() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("old", &[stateful_set("old", "1Gi")]);
    project.write("orch.yaml", "moved: [{from: old, to: app}]").declare_app(&[stateful_set("app", "1Gi")], json!({}));
    project.orch("apply").exits(1).mentions("data-old-*").mentions("--allow delete-data");
    assert!(project.history("app").is_empty());
}

#[test]
fn consent_recreates_neither_a_secret_that_is_looked_up_nor_the_owner_of_a_claim() {
    let project = Project::on_clusters(Helm::V4);
    let group = format!("{}.example.com", project.namespace);
    let mut definition = crd(&group, "v1", "locale");
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["locale"]["x-kubernetes-validations"] =
        json!([{"rule": "self == oldSelf", "message": "locale is immutable"}]);
    project.create(&definition);
    project.kubectl(&format!("wait --for condition=Established crd/widgets.{group}")).succeeds();
    let objects = |word: &str| {
        let widget = object(&format!("{group}/v1"), "Widget", "db", json!({"locale": word}));
        [widget, object("v1", "Secret", "login", json!({"type": format!("example.com/{word}")}))]
    };
    project.write("charts/raw/templates/ask.yaml", r#"{{ $_ := lookup "v1" "Secret" .Release.Namespace "login" }}"#);
    project.upgrade_with_helm("app", &objects("one"));

    let mut owned = disk();
    let uid = project.uid(&format!("widgets.{group}/db"));
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": format!("{group}/v1"), "kind": "Widget", "name": "db", "uid": uid}]);
    project.create(&owned);
    let refusal = project.declare_app(&objects("two"), json!({})).orch("apply --allow recreate").exits(1);
    refusal.mentions("its volume claims disk would go with it").mentions("keeps its content with `lookup`");
}

#[test]
fn consent_recreates_no_built_in_owner_of_data() {
    let project = Project::on_clusters(Helm::V4);
    let group = "rbac.authorization.k8s.io";
    let objects = |workload: Json, role: &str| {
        let role = json!({"roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role}});
        [workload, object(&format!("{group}/v1"), "ClusterRoleBinding", &project.namespace, role)]
    };
    let owners = objects(deployment("app", "app:1"), "one");
    let tenant = format!("{}-tenant", project.namespace);
    project.upgrade_with_helm("app", &owners);
    create_owned(&project, disk(), &owners[0]);
    create_owned(&project, object("v1", "Namespace", &tenant, json!({})), &owners[1]);

    project.declare_app(&objects(relabelled("app:1"), "two"), json!({}));
    let refusal = project.orch("apply --allow recreate").exits(1);
    refusal.mentions("its volume claims disk would go").mentions(&format!("Namespace/{tenant} would go with it"));
}

#[test]
fn a_claim_does_not_become_a_hook_that_helm_deletes_afterwards() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[disk()]);
    let mut hook = as_hook(disk(), "pre-upgrade");
    hook["metadata"]["annotations"]["helm.sh/hook-delete-policy"] = "hook-succeeded".into();
    project.declare_app(&[hook], json!({})).orch("apply").exits(1).mentions("--allow delete-data");
    assert!(project.exists("pvc/disk"));
}

#[test]
fn a_render_that_fails_only_at_its_turn_stops_the_release_and_skips_no_repair() {
    let mut project = Project::on_clusters(Helm::V3);
    let mut workload = deployment("app", "app:1");
    workload["spec"]["replicas"] = 3.into();
    project.upgrade_with_helm("app", std::slice::from_ref(&workload));
    project.write("charts/raw/templates/asks.yaml", "# {{ lookup `v1` `ConfigMap` .Release.Namespace `asked` | len }}");
    project.write("blind", "#!/bin/sh\n[ $1 = template ] && exit 1\nexec helm \"$@\"");
    let gateway = Gateway::in_front_of(&mut project);
    let mut has_lease = false;
    gateway.refuse(move |request| {
        has_lease |= request.starts_with("POST") && request.contains("/leases");
        (has_lease && request.contains("configmaps/asked")).then_some(501)
    });

    workload["spec"].as_object_mut().unwrap().remove("replicas");
    project
        .declare_app(&[workload], json!({}))
        .orch("--helm-binary ./blind apply")
        .exits(1)
        .mentions("keep that scale");
    assert_eq!(project.get("deployment/app")["spec"]["replicas"], 3);
}

#[test]
fn a_read_that_keeps_failing_at_its_turn_stops_the_release() {
    let mut project = Project::on_clusters(Helm::V4);
    drop(project.hanging_helm("app", &[disk()]));
    let gateway = Gateway::in_front_of(&mut project);
    let mut has_lease = false;
    gateway.refuse(move |request| {
        has_lease |= request.starts_with("POST") && request.contains("/leases");
        (has_lease && request.contains("claims/disk")).then_some(501)
    });
    project
        .declare_app(&[], json!({}))
        .orch("apply --stale-after 1s")
        .exits(1)
        .mentions("cannot check PersistentVolumeClaim/disk");
    assert!(project.exists("pvc/disk"));
}

#[test]
fn a_claim_that_a_release_comes_to_drop_only_at_its_turn_stays_for_those_who_may_need_it() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[disk()]);
    project.write("charts/raw/templates/disk.yaml", format!("{{{{ if .Values.hasDisk }}}}\n{}\n{{{{ end }}}}", disk()));
    let app = json!({"set": [{"name": "hasDisk", "file": "flag"}], "hooks": [hook("presync", ": > flag")]});
    let mut user = deployment("user", "app:1");
    user["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "persistentVolumeClaim": {"claimName": "disk"}}]);
    project.declare(&[project.release("app", &[], app), project.release("user", &[user], json!({}))]);

    project.write("flag", "yes").orch("sync --allow delete-data").succeeds().mentions("that was not planned");
    assert!(project.exists("pvc/disk"));
}

#[test]
fn an_object_outlives_its_release_while_another_needs_the_data_that_it_owns() {
    let project = Project::on_clusters(Helm::V4);
    let (tenant, group) = (format!("{}-tenant", project.namespace), format!("{}.example.com", project.namespace));
    let role = |name: &str| object("rbac.authorization.k8s.io/v1", "ClusterRole", name, json!({}));
    let owners = [config_map("store", "one"), role(&tenant), role(&group), config_map("idle", "one")];
    project.upgrade_with_helm("owner", &owners);
    let data = [disk(), object("v1", "Namespace", &tenant, json!({})), crd(&group, "v1", "size"), claim("idle", "1Gi")];
    data.into_iter().zip(&owners).for_each(|(data, owner)| create_owned(&project, data, owner));
    project.kubectl(&format!("wait --for condition=Established crd/widgets.{group}")).succeeds();

    let mut user = deployment("user", "app:1");
    user["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "persistentVolumeClaim": {"claimName": "disk"}}]);
    project.declare(&[
        project.release("owner", &[], json!({"installed": false})),
        project.release("user", &[user, object(&format!("{group}/v1"), "Widget", "one", json!({}))], json!({})),
        project.release("lodger", &[config_map("lodger", "one")], json!({"namespace": tenant})),
    ]);
    project.orch("apply").succeeds().mentions("/user still needs it").mentions("/lodger still needs it");
    let owners =
        ["configmap/store", &format!("clusterrole/{tenant}"), &format!("clusterrole/{group}"), "configmap/idle"];
    assert_eq!(owners.map(|owner| project.exists(owner)), [true, true, true, false]);
}

#[test]
fn a_namespace_outlives_its_release_for_what_an_earlier_uninstall_has_kept_or_another_tool_deploys() {
    let project = Project::on_clusters(Helm::V4);
    let names = ["kept", "foreign", "empty"].map(|name| format!("{}-{name}", project.namespace));
    let spaces = names.each_ref().map(|name| object("v1", "Namespace", name, json!({})));
    project.declare_app(&spaces, json!({})).orch("apply").succeeds();
    let [mut kept, mut foreign] = [config_map("kept", "one"), config_map("foreign", "one")];
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    (kept["metadata"]["namespace"], foreign["metadata"]["namespace"]) = (json!(names[0]), json!(names[1]));
    project.upgrade_with_helm("earlier", &[kept]);
    project.helm("uninstall earlier").succeeds();
    project.upgrade_with_helm("other", &[foreign]);
    let mut derived = object("apps/v1", "ReplicaSet", "derived", json!({"spec": deployment("app", "app:1")["spec"]}));
    derived["metadata"] =
        json!({"name": "derived", "namespace": names[2], "annotations": {"helm.sh/resource-policy": "keep"}});
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": names[2], "uid": project.uid(&format!("namespace/{}", names[2]))});
    derived["metadata"]["ownerReferences"] = json!([owner]);
    project
        .write("derived.json", derived)
        .run("kubectl", &["create", "--namespace", &names[2], "--filename", "derived.json"])
        .succeeds();

    project.orch("destroy").succeeds().mentions("is to be kept").mentions("/other still needs it");
    let stays = |name: &String| {
        let name = format!("namespace/{name}");
        project.exists(&name) && project.get(&name)["status"]["phase"] == "Active"
    };
    assert_eq!(names.each_ref().map(stays), [true, true, false]);
}
