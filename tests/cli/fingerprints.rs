//! An unchanged release costs no helm process, and a change is never skipped.

use serde_json::json;

use crate::support::Project;
use crate::support::objects::config_map;

/// The commands that a run gives helm, besides asking for its version.
fn helm_calls(project: &Project, arguments: &str) -> Vec<String> {
    let shim = format!("#!/bin/sh\necho $1 >> {}\nexec helm \"$@\"", project.path("calls").display());
    project.write("calls", "").write("shim", shim).orch(&format!("--helm-binary ./shim {arguments}")).succeeds();
    project.read("calls").lines().filter(|call| *call != "version").map(str::to_owned).collect()
}

/// Other tests add CRDs to the cluster meanwhile, and each rightly voids every fingerprint.
fn assert_skipped(project: &Project) {
    let apis = || project.kubectl("get --raw /apis").succeeds().stdout;
    loop {
        let before = apis();
        project.orch("apply").succeeds();
        let writes = project.writes();
        let calls = helm_calls(project, "apply");
        if apis() == before {
            return assert_eq!((calls, project.writes()), (Vec::new(), writes));
        }
    }
}

with_each_helm! {
    fn a_change_costs_one_render_and_one_upgrade_and_no_change_costs_nothing(project: Project) {
        project.upgrade_with_helm("app", &[config_map("app", "one")]);
        assert_skipped(project.declare_app(&[config_map("app", "one")], json!({})));
        assert_eq!(helm_calls(&project, "apply --no-cache"), ["template"]);
        project.declare_app(&[config_map("app", "two")], json!({}));
        assert_eq!(helm_calls(&project, "apply"), ["template", "upgrade"]);
        assert_eq!(project.history("app"), ["superseded", "deployed"]);
    }

    fn an_upgrade_or_rollback_by_hand_ends_the_skipping(project: Project) {
        project.declare_app(&[config_map("app", "one")], json!({})).orch("apply").succeeds();
        project.upgrade_with_helm("app", &[config_map("app", "by hand")]);
        project.orch("apply --detailed-exitcode").exits(2);
        project.helm("rollback app 2").succeeds();
        project.orch("apply --detailed-exitcode").exits(2);
        assert_eq!(project.value("app"), "one");
    }

    fn every_kind_of_input_ends_the_skipping(mut project: Project) {
        let text = "{{ .Values.variable }} {{ .Values.file }} {{ .Values.flag }} {{ .Files.Get `note` }}";
        project.write("charts/raw/templates/probe.yaml", config_map("probe", text)).write("charts/raw/note", "a").write("file", "a");
        project.write("charts/raw/charts/sub/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}");
        project.write("values.yaml.gotmpl", "variable: {{ env `PROBE` }}\nflag: a");
        project.declare_app(&[], json!({"values": ["values.yaml.gotmpl"], "set": [{"name": "file", "file": "file"}]}));
        assert_skipped(project.set("PROBE", "a"));
        project.orch("diff --detailed-exitcode --set flag=b").exits(2);
        project.set("PROBE", "b").orch("apply --detailed-exitcode").exits(2);
        project.write("file", "b").orch("apply --detailed-exitcode").exits(2);
        project.write("charts/raw/note", "b").orch("apply --detailed-exitcode").exits(2);
        project.write("charts/raw/charts/sub/templates/a.yaml", config_map("sub", "b")).orch("apply --detailed-exitcode").exits(2);
        assert_eq!([project.value("probe"), project.value("sub")], ["b b a b", "b"]);
    }

    fn a_chart_that_renders_differently_each_time_is_upgraded_each_time(project: Project) {
        project.write("charts/raw/templates/roll.yaml", config_map("roll", "{{ randAlpha 20 }}")).declare_app(&[], json!({}));
        for _ in 0..3 {
            project.orch("apply --detailed-exitcode").exits(2);
        }
    }

    fn a_chart_that_calls_lookup_follows_the_cluster(project: Project) {
        project.create(&config_map("source", "first"));
        let copy = config_map("copy", "{{ (lookup `v1` `ConfigMap` .Release.Namespace `source`).data.value }}");
        project.write("charts/raw/templates/copy.yaml", copy).declare_app(&[], json!({})).orch("apply").succeeds();
        project.orch("apply --detailed-exitcode").succeeds();
        project.patch("configmap/source", json!({"data": {"value": "second"}}));
        project.orch("apply").succeeds();
        assert_eq!(project.value("copy"), "second");
    }

    fn a_first_install_earns_nothing_if_the_chart_tells_it_from_an_upgrade(project: Project) {
        project.write("charts/raw/templates/phase.yaml", config_map("phase", "{{ .Release.IsInstall }}")).declare_app(&[], json!({}));
        for status in [2, 2, 0] {
            project.orch("apply --detailed-exitcode").exits(status);
        }
        assert_eq!(project.value("phase"), "false");
    }
}
