//! A network, a clock or a machine that misbehaves in the middle of a run.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};

use crate::support::objects::{config_map, hook};
use crate::support::{Fate, Gateway, Helm, Project, eventually};

fn flag() -> (Arc<AtomicBool>, Arc<AtomicBool>) {
    let flag = Arc::new(AtomicBool::new(false));
    (flag.clone(), flag)
}

#[test]
fn a_repair_outlasts_dropped_requests_and_lost_answers() {
    let mut project = Project::on_clusters(Helm::V4);
    drop(project.hanging_helm("app", &[config_map("app", "one")]));
    let writes = AtomicUsize::new(0);
    let gateway = Gateway::in_front_of(&mut project);
    gateway.decide(move |seen| {
        if !seen.is_from_orch || seen.line.starts_with("GET") || seen.line.contains("dryRun") {
            return Fate::Passed;
        }
        // The Lease is taken at the sixth try, and then each write needs a second one.
        match writes.fetch_add(1, Ordering::Relaxed) {
            0..4 => Fate::Dropped,
            count if count % 2 == 0 => Fate::Unanswered,
            _ => Fate::Passed,
        }
    });
    project
        .declare_app(&[config_map("app", "two")], json!({}))
        .orch("apply --stale-after 0s")
        .succeeds()
        .omits("warning");
    assert_eq!(project.value("app"), "two");
    assert!(!project.exists("lease/orch.app"));
}

#[test]
fn a_hook_is_not_stopped_for_an_outage_that_ends_before_helm_starts() {
    let mut project = Project::on_clusters(Helm::V4);
    let outage = project.path("outage");
    let gateway = Gateway::in_front_of(&mut project);
    gateway.decide(move |_| if outage.exists() { Fate::Dropped } else { Fate::Passed });
    let hooks = [hook("presync", "touch outage; sleep 16; rm outage")];
    project.declare_app(&[config_map("app", "one")], json!({"hooks": hooks})).orch("sync").succeeds();
    assert_eq!(project.history("app"), ["deployed"]);
}

with_each_helm! {
    fn what_the_helm_of_a_frozen_run_writes_late_does_not_pass_for_settled(mut project: Project) {
        project.upgrade_with_helm("app", &[config_map("app", "one")]);
        let (is_writing, began_to_write) = flag();
        let (may_write, may_go_on) = flag();
        let gateway = Gateway::in_front_of(&mut project);
        gateway.decide(move |seen| {
            if !seen.is_from_orch && seen.line.starts_with("PATCH") && !began_to_write.swap(true, Ordering::Relaxed) {
                eventually("the other run", || may_go_on.load(Ordering::Relaxed));
            }
            Fate::Passed
        });
        let frozen = project.declare_app(&[config_map("app", "two")], json!({})).start_orch("apply");
        let frozen = frozen.until("helm writes", || is_writing.load(Ordering::Relaxed));
        frozen.signal("STOP");

        project.patch("lease/orch.app", json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}));
        project.declare_app(&[config_map("app", "three")], json!({})).orch("apply").succeeds();
        // The server's times have whole seconds.
        std::thread::sleep(std::time::Duration::from_secs(1));
        may_write.store(true, Ordering::Relaxed);
        eventually("the late helm", || project.history("app") == ["superseded", "deployed", "deployed"]);
        drop(frozen);

        project.orch("apply").succeeds().mentions("revision 2 was still at work");
        assert_eq!(project.value("app"), "three");
        assert_eq!(project.history("app"), ["superseded", "failed", "superseded", "deployed"]);
        project.orch("diff --detailed-exitcode").succeeds();
    }
}

#[test]
fn a_run_that_finds_itself_overtaken_fails_and_leaves_a_mark() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    // This helm has written its record, and may go on to write anything.
    let real = std::fs::read_link(project.beside("bin/helm")).unwrap();
    let lingers = "[ $1 != upgrade ] || { touch done; until [ -e go ]; do sleep 0.1; done; }";
    project.write("slow-helm", format!("#!/bin/sh\n{} \"$@\" || exit\n{lingers}", real.display()));
    let frozen = project.declare_app(&[config_map("app", "two")], json!({})).start_orch("-b ./slow-helm apply");
    let frozen = frozen.until("helm is done", || project.path("done").exists());
    frozen.signal("STOP");

    project.patch("lease/orch.app", json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}));
    project.declare_app(&[config_map("app", "three")], json!({})).orch("apply").succeeds();
    project.write("go", "");
    frozen.signal("CONT");
    frozen.finish().exits(1).mentions("Lease was lost");

    project.orch("diff --detailed-exitcode").exits(2).mentions("revision 2 was still at work");
    project.orch("apply").succeeds();
    project.orch("diff --detailed-exitcode").succeeds();
}

#[test]
fn a_records_age_goes_by_the_servers_clock() {
    let project = Project::on_clusters(Helm::V4);
    let _helm = project.hanging_helm("app", &[]);
    project.edit_record("app", 1, |record| record["info"]["last_deployed"] = "2020-01-01T00:00:00Z".into());
    project.declare_app(&[], json!({})).orch("apply --lock-timeout 1s").exits(1).mentions("may still be at work");
    assert_eq!(project.history("app"), ["pending-install"]);
}

#[test]
fn an_account_that_cannot_renew_a_lease_deploys_without_one() {
    let mut project = Project::on_clusters(Helm::V4);
    for (role, rights) in
        [("data", "--verb=* --resource=secrets,configmaps"), ("locks", "--verb=get,create --resource=leases")]
    {
        project.kubectl(&format!("create role {role} {rights}")).succeeds();
        project.kubectl(&format!("create rolebinding {role} --role {role} --user nobody")).succeeds();
    }
    project.log_in(Json::clone);
    project.declare_app(&[config_map("app", "one")], json!({"createNamespace": false}));
    project.orch("sync").succeeds().mentions("cannot take Leases");

    // The Lease stays and lapses, so it must not pass for the sign of life of this run's helm.
    let claim = project.get("lease/orch.app")["metadata"]["annotations"]["orch/claim-v1"].clone();
    let claim: Json = serde_json::from_str(claim.as_str().unwrap()).unwrap();
    let run = project.get("secret/sh.helm.release.v1.app.v1")["metadata"]["labels"]["orch/run-v1"].clone();
    assert_ne!(run, format!("{}.1", claim["run"].as_str().unwrap()));
}

#[test]
fn a_dry_run_that_is_never_answered_stops_the_release() {
    let mut project = Project::on_clusters(Helm::V4);
    let gateway = Gateway::in_front_of(&mut project);
    gateway.refuse(|line| line.contains("dryRun").then_some(503));
    project
        .declare_app(&[config_map("app", "one")], json!({}))
        .orch("apply")
        .exits(1)
        .mentions("cannot check ConfigMap/app");
    assert_eq!(project.history("app"), [""; 0]);
}

#[test]
fn a_revision_that_helm_failed_to_supersede_is_marked_so_without_an_upgrade() {
    let mut project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    // Helm's last write seems no older than the next revision, as it does within one second.
    let later = r#"[{"op":"replace","path":"/metadata/managedFields/0/time","value":"2099-01-01T00:00:00Z"}]"#;
    project.kubectl(&format!("patch secret/sh.helm.release.v1.app.v1 --type json --patch {later}")).succeeds();
    let gateway = Gateway::in_front_of(&mut project);
    gateway.decide(|seen| {
        if seen.line.starts_with("PUT") && seen.line.contains(".app.v1") { Fate::Refused(403) } else { Fate::Passed }
    });
    project.declare_app(&[config_map("app", "two")], json!({})).orch("apply").succeeds().mentions("mark it superseded");
    assert_eq!(project.history("app"), ["superseded", "deployed"]);
}

#[test]
fn an_install_that_helm_failed_to_record_is_marked_deployed() {
    let mut project = Project::on_clusters(Helm::V4);
    let gateway = Gateway::in_front_of(&mut project);
    gateway.decide(|seen| {
        if seen.line.starts_with("PUT") && seen.line.contains(".app.v1") { Fate::Refused(403) } else { Fate::Passed }
    });
    project.declare_app(&[config_map("app", "one")], json!({})).orch("apply").succeeds().mentions("mark it deployed");
    assert_eq!(project.history("app"), ["deployed"]);
    project.orch("diff --detailed-exitcode").succeeds();
}

#[test]
fn a_release_whose_records_go_while_helm_starts_is_uninstalled() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("settings", "one")]);
    let mut deletion = project.command("kubectl");
    deletion.args(["delete", "secrets", "--selector=owner=helm", "--namespace", &project.namespace]);
    let (gateway, deletion) = (Gateway::in_front_of(&mut project), Mutex::new(deletion));
    gateway.decide(move |seen| {
        if !seen.is_from_orch && seen.line.contains("/secrets") {
            deletion.lock().unwrap().output().unwrap();
        }
        Fate::Passed
    });
    let run = project.declare_app(&[], json!({"installed": false})).orch("apply");
    run.succeeds().mentions("1 uninstalled").mentions("settings stays, as the release's records went");
}
