//! What nobody can have meant does not newly reach a chart that reads it.

use serde_json::json;

use crate::support::{Helm, Project};

const CHART: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data: {value: '{{ .Values.word }}'}
{{- if .Values.exposed }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: route}
data: {value: '{{ .Values.host }}'}
{{- end }}
";

fn project(helm: Helm) -> Project {
    let project = Project::on_clusters(helm);
    let release = project.release("app", &[], json!({"values": ["values.yaml.gotmpl"]}));
    project.write("charts/raw/templates/all.yaml", CHART).write("site.yaml", "");
    project.write(
        "helmfile.yaml",
        format!("environments: {{default: {{values: [site.yaml]}}}}\n---\nreleases: [{release}]"),
    );
    project
}

#[test]
fn a_missing_value_blocks_once_the_chart_reads_it_and_only_until_it_is_deployed() {
    let project = project(Helm::V4);
    let apply = |more: &str, flags: &str| {
        project.write("values.yaml.gotmpl", format!("host: {{{{ index .Values `absent` }}}}\n{more}"));
        project.orch(&format!("apply {flags}"))
    };
    apply("word: one", "").succeeds();
    apply("word: two\nexposed: true", "").exits(1).mentions("values.yaml.gotmpl:1").mentions("--allow unchecked");
    assert_eq!(project.value("app"), "one");
    apply("word: two\nexposed: true", "--allow unchecked").succeeds();
    apply("word: three\nexposed: true", "").succeeds();
    assert_eq!(project.value("app"), "three");
}

#[test]
fn each_kind_of_slip_blocks_an_upgrade_whoever_renders() {
    let project = project(Helm::V3);
    project.write("values.yaml.gotmpl", "word: one").orch("apply").succeeds();
    let from_site = "word: {{ .Values | get `word` `none` }}";
    for (values, site, flags, want) in [
        ("word: ENC[AES256_GCM,data:eA==]", "", "apply", "values.yaml.gotmpl:1: the chart gets the ciphertext"),
        ("word: '{{`{{ .Environment.Name }}`}}'", "", "sync", "values.yaml.gotmpl:1: the chart gets a template"),
        (" a: 1\nword: one", "", "--renderer helm apply", "values.yaml.gotmpl:2: the chart lacks"),
        (from_site, "a: 1\n---\nword: one", "apply", "site.yaml:3: the chart lacks"),
    ] {
        project.write("values.yaml.gotmpl", values).write("site.yaml", site).orch(flags).exits(1).mentions(want);
    }
    assert_eq!(project.value("app"), "one");
}

#[test]
fn a_missing_value_in_a_patch_or_a_manifest_blocks_until_it_is_deployed() {
    let project = Project::on_clusters(Helm::V4);
    let object = |value: &str| {
        let metadata = json!({"name": "app", "namespace": project.namespace});
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {metadata}\ndata:\n  value: {value}")
    };
    let missing = object("at-{{ index .Values `absent` }}");
    let declare = |mut release: serde_json::Value| {
        (release["name"], release["namespace"]) = ("app".into(), project.namespace.clone().into());
        project.declare(&[release])
    };
    project.write("plain/app.yaml", object("one")).write("patch.yaml.gotmpl", &missing);
    declare(json!({"chart": "./plain", "strategicMergePatches": ["patch.yaml.gotmpl"]}));
    project.orch("apply").exits(1).mentions("patch.yaml.gotmpl:5").mentions("`data.value` of ConfigMap/app");

    project.write("templated/app.yaml.gotmpl", &missing);
    declare(json!({"chart": "./templated"})).orch("apply").exits(1).mentions("app.yaml.gotmpl");
    project.orch("apply --allow unchecked").succeeds();
    project.write("templated/app.yaml.gotmpl", missing.replace("at-", "on-")).orch("apply").succeeds();
    assert_eq!(project.value("app"), "on-");
}
