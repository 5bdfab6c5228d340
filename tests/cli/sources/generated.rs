use std::collections::BTreeSet;

use serde::Deserialize;

use super::*;
use crate::support::objects::{config_map, object};

fn crd(name: &str) -> Json {
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, json!({"spec": {"group": "example.com"}}))
}

fn objects(outcome: Outcome) -> BTreeSet<String> {
    let text = outcome.succeeds().stdout;
    let documents = serde_yaml::Deserializer::from_str(&text).map(|document| Json::deserialize(document).unwrap());
    let sorted = |mut object: Json| {
        object.sort_all_objects();
        object.to_string()
    };
    documents.filter(|object| !object.is_null()).map(sorted).collect()
}

/// Without `--include-crds`, only the CRDs that Helm manages are printed.
#[track_caller]
fn assert_same_as_helmfile(project: &Project, releases: Json) {
    project.write("helmfile.yaml", format!("values: [{{who: state}}]\nreleases: {releases}"));
    for flag in ["--include-crds=false", "--include-crds"] {
        let ours = objects(project.orch(&format!("template {flag}")));
        assert!(!ours.is_empty());
        assert_eq!(ours, objects(project.run("helmfile", &["template", flag])), "{flag}");
    }
}

fn patches(name: &str) -> Json {
    json!({
        "jsonPatches": [{
            "target": {"version": "v1", "kind": "ConfigMap", "name": name},
            "patch": [{"op": "add", "path": "/data/json", "value": "{{ braces }}"}],
        }],
        "strategicMergePatches": [object("v1", "ConfigMap", name, json!({"data": {"merged": "yes"}}))],
        "transformers": [object("builtin", "LabelTransformer", "label", json!({
            "labels": {"team": "a"}, "fieldSpecs": [{"path": "metadata/labels", "create": true}],
        }))],
    })
}

fn release(name: &str, chart: &str, mut settings: Json) -> Json {
    (settings["name"], settings["chart"]) = (name.into(), chart.into());
    settings
}

#[test]
fn patches_and_a_forced_namespace_put_crds_where_helmfile_puts_them() {
    let project = project();
    for name in ["a", "b", "c"] {
        write_chart(&project, &format!("charts/{name}"), "");
        write_chart(&project, &format!("charts/{name}/charts/sub"), "");
        let generated_by_helm = format!("---\n# Source: other/templates/x.yaml\n{}", crd(&format!("own-{name}")));
        project.write(&format!("charts/{name}/crds/own.yaml"), generated_by_helm);
        project.write(&format!("charts/{name}/charts/sub/crds/sub.yaml"), crd(&format!("sub-{name}")));
    }
    project
        .write("charts/a/templates/crd.yaml", crd("templated-a"))
        .write("charts/b/templates/crds/x.yaml", crd("templated-b"));
    let forced = json!({"forceNamespace": "forced", "set": [{"name": "word", "value": "set"}]});
    let releases = [
        release("a", "./charts/a", patches("a-a")),
        release("b", "./charts/b", patches("b-b")),
        release("c", "./charts/c", forced),
    ];
    assert_same_as_helmfile(&project, json!(releases));
}

#[test]
fn manifests_kustomizations_and_added_dependencies_give_what_helmfile_gives() {
    let project = project();
    publish(&project, "1.0.0");
    write_chart(&project, "charts/side", "");
    project
        .write("raw/a.yaml", config_map("a", "{{ .Values }}"))
        .write("raw/crds/b.yml", crd("b"))
        .write("raw/notes.txt", "x");
    project
        .write("raw/_partial.yaml", config_map("partial", ""))
        .write("raw/c.yaml.gotmpl", config_map("c", "{{ .Values.who }}"));
    project.write("base/kustomization.yaml", "resources: [pod.yaml]");
    project.write(
        "base/pod.yaml",
        object("v1", "Pod", "pod", json!({"spec": {"containers": [{"name": "c", "image": "app:1"}]}})),
    );
    let images = json!([{"images": [{"name": "app", "newTag": 2}], "namePrefix": "old-"}, {"namePrefix": "pre-"}]);
    let added = json!({
        "dependencies": [{"chart": "./charts/side", "version": "1.0.0", "alias": "one"}, {"chart": "./charts/side", "version": "1.0.0", "alias": "two"}],
        "values": [{"one": {"word": "aliased"}, "two": {"enabled": false}}],
    });
    let releases = [
        release("plain", "./raw", json!({"namespace": "own"})),
        release("patched", "./raw", patches("a")),
        release("built", "./base", json!({"namespace": "own", "values": images})),
        release("added", "./charts/hello", added.clone()),
        release("mixed", "./raw", added),
    ];
    assert_same_as_helmfile(&project, json!(releases));
}

#[test]
fn a_generated_chart_leaves_nothing_behind() {
    let mut project = project();
    let temporary = project.beside("tmp");
    project.set("TMPDIR", temporary.to_str().unwrap()).set("WORD", "sanderling");
    let mut settings = patches("app-hello");
    settings["values"] = json!([{"word": "ref+envsubst://$WORD"}]);
    template(&project, json!([]), release("", "./charts/hello", settings))
        .succeeds()
        .mentions("hello-1.0.0-sanderling");
    assert_eq!(
        sh(&project, "ls $TMPDIR; grep -rl sanderling .. || true; ls charts/hello"),
        "Chart.yaml\ntemplates\nvalues.yaml"
    );
}

#[test]
fn a_fault_in_what_is_generated_from_is_named() {
    let project = project();
    project.write("empty/notes.txt", "").write("bad/a.yaml", "kind: A\nmetadata: [\n");
    let of = |chart, settings| template(&project, json!([]), release("", chart, settings)).exits(1);
    of("./empty", json!({})).mentions("no manifest");
    of("./bad", json!({})).mentions("bad/a.yaml:");
    of("./charts/helo", json!({})).mentions("did you mean `hello`?");
    of("./charts/hello", patches("ghost")).mentions("cannot generate the chart of `app`").mentions("ghost");
    of("./charts/hello", json!({"jsonPatches": [{"target": {}}]})).mentions("needs a list of steps");
}

#[test]
fn set_string_is_lost_only_where_the_chart_is_rendered_ahead() {
    let project = project();
    write_chart(&project, "charts/side", "");
    let with = |mut settings: Json| {
        settings["setString"] = json!([{"name": "word", "value": "set"}]);
        template(&project, json!([]), release("", "./charts/hello", settings)).succeeds()
    };
    with(json!({"dependencies": [{"chart": "./charts/side"}]})).mentions("hello-1.0.0-set").omits("setString");
    with(json!({"forceNamespace": "forced"})).mentions("hello-1.0.0-plain").mentions("setString");
}

with_each_helm! {
    fn a_patched_chart_is_installed_and_then_has_no_changes(project: Project) {
        project.declare_app(&[config_map("a", "one")], patches("a"));
        project.orch("apply").succeeds();
        project.kubectl("get configmap a -o jsonpath={.data.json}{.metadata.labels.team}").mentions("{{ braces }}a");
        project.orch("diff --detailed-exitcode").succeeds();
    }
}

/// The `says` lines that orch renders, which must be helmfile's too.
fn said_by_both(project: &Project, file: &str) -> Vec<String> {
    let said = |program| {
        let printed = project.run(program, &["--file", file, "template", "--skip-deps"]).succeeds().stdout;
        printed
            .lines()
            .filter_map(|line| Some(line.trim().strip_prefix("says:")?.trim().to_owned()))
            .collect::<Vec<_>>()
    };
    let ours = said(env!("CARGO_BIN_EXE_orch"));
    assert_eq!(ours, said("helmfile"));
    ours
}

fn saying(words: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  says: {words}\n")
}

#[test]
fn a_generated_chart_keeps_the_nulls_of_its_defaults() {
    let project = project();
    write_chart(&project, "charts/hello/charts/side", "");
    project.write("charts/hello/values.yaml", "word: top\nside: {word: null}");
    project.write("helmfile.yaml", "releases: [{name: a, chart: ./charts/hello, forceNamespace: forced}]");
    assert_eq!(said_by_both(&project, "helmfile.yaml"), ["side-1.0.0-", "hello-1.0.0-top"]);
}

#[test]
fn a_templated_manifest_forgives_missing_keys_and_reads_from_the_top_of_its_folder() {
    let project = project();
    project.write("plain/word.txt", "top").write("plain/sub/word.txt", "sub");
    project.write("plain/sub/a.yaml.gotmpl", saying("{{ .Values.no.key | default `x` }}-{{ readFile `word.txt` }}"));
    project.write("helmfile.yaml", "releases: [{name: a, chart: ./plain}]");
    assert_eq!(said_by_both(&project, "helmfile.yaml"), ["x-top"]);
}

#[test]
fn a_kustomization_wins_over_a_chart_beside_it_and_minds_no_dangling_link() {
    let project = project();
    for folder in ["charts/hello", "alone"] {
        project.write(&format!("{folder}/kustomization.yaml"), "resources: [map.yaml]");
        project.write(&format!("{folder}/map.yaml"), saying("kustomized"));
    }
    sh(&project, "ln -s nowhere alone/result");
    project.write(
        "helmfile.yaml",
        "releases: [{name: a, chart: ./charts/hello, forceNamespace: z}, {name: b, chart: ./alone}]",
    );
    assert_eq!(said_by_both(&project, "helmfile.yaml"), ["kustomized", "kustomized"]);
}

#[test]
fn paths_in_a_linked_folder_start_where_the_link_leads() {
    let project = project();
    project
        .write("real/app/helmfile.yaml", "releases: [{name: a, chart: ../../charts/hello, values: [../common.yaml]}]");
    project.write("real/common.yaml", "word: real").write("envs/common.yaml", "word: beside-the-link");
    sh(&project, "ln -s ../real/app envs/prod");
    assert_eq!(said_by_both(&project, "envs/prod/helmfile.yaml"), ["hello-1.0.0-real"]);
}

#[test]
fn a_patched_chart_sees_the_version_and_the_apis_of_its_cluster() {
    use crate::support::objects::config_map;

    let project = Project::on_clusters(Helm::V3);
    let asked = "{{ .Capabilities.APIVersions.Has `apps/v1/Deployment` }} {{ .Capabilities.KubeVersion.Version }}";
    project.write("charts/raw/templates/asked.yaml", config_map("asked", asked));
    project.declare_app(&[config_map("app", "one")], json!({})).orch("apply").succeeds();
    let unpatched = project.value("asked");

    project.declare_app(&[config_map("app", "one")], json!({"strategicMergePatches": [config_map("app", "two")]}));
    project.orch("apply").succeeds();
    assert_eq!([project.value("app"), project.value("asked")], [json!("two"), unpatched]);
}

#[test]
fn the_files_of_a_folder_find_their_charts_where_helmfile_does() {
    let project = project();
    publish(&project, "1.1.0");
    let site = serve(&project);
    for (folder, word) in [("charts/both", "outer"), ("all/charts/both", "inner"), ("team/hello", "vendored")] {
        write_chart(&project, folder, "");
        project.write(&format!("{folder}/values.yaml"), format!("word: {word}"));
    }
    project.write("all/mine/hello/values.yaml", "word: beside").write("all/z.yaml", "releases: []");
    let repositories = json!([{"name": "mine", "url": site.url}, {"name": "team", "url": site.url}]);

    for (chart, want) in [
        ("../charts/hello, dependencies: [{chart: charts/both, version: 1.0.0}]", "both-1.0.0-inner"),
        ("charts/both", "both-1.0.0-outer"),
        ("./charts/both", "both-1.0.0-inner"),
        ("./charts/hello", "hello-1.0.0-plain"),
        ("team/hello", "hello-1.0.0-vendored"),
        ("mine/hello", "hello-1.1.0-plain"),
    ] {
        project.write("all/a.yaml", format!("repositories: {repositories}\nreleases: [{{name: a, chart: {chart}}}]"));
        project.orch("--file all template").succeeds().mentions(want);
        project.run("helmfile", &["--file", "all", "template"]).succeeds().mentions(want);
    }
}

#[test]
fn a_generated_chart_is_made_from_the_versions_that_helmfile_takes() {
    let project = project();
    publish(&project, "1.0.0");
    let site = serve(&project);
    let dependencies = json!([{"name": "hello", "version": "^1.0.0", "repository": site.url}]);
    write_chart(&project, "charts/top", &format!("dependencies: {dependencies}"));
    write_chart(&project, "charts/side", "");
    let repositories = json!([{"name": "mine", "url": site.url}]);
    template(&project, repositories.clone(), json!({"chart": "./charts/top"})).succeeds().mentions("hello-1.0.0-");
    publish(&project, "1.1.0 2.0.0-rc.1");

    for release in [
        json!({"chart": "mine/hello", "devel": true, "forceNamespace": "web"}),
        json!({"chart": "./charts/top", "dependencies": [{"chart": "./charts/side", "version": "1.0.0"}]}),
    ] {
        template(&project, repositories.clone(), release).succeeds().mentions("hello-1.1.0-");
        project.run("helmfile", &["template"]).succeeds().mentions("hello-1.1.0-");
    }
}
