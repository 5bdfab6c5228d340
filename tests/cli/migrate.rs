//! `orch migrate` gives files that helmfile 1 reads as helmfile 0.x read the old ones, or names what differs.

use crate::support::Project;

const TOP: &str = "\
# The shop
context: east
helmDefaults:
  tillerless: true # from Helm 2
  timeout: {{ .Values.timeout }}
helmfiles:
  - 'teams/*.yaml' # every team
environments:
  staging:
    values: [site.yaml]
  prod:
    values: [site.yaml, {replicas: 5}]
charts:
  - name: web
    chart: ./charts/raw
    values:
      - replicas: {{ .Values.replicas }}
        token: {{ randAlpha 8 }}x
";

const TEAM: &str = "bases: [../base.yaml]\n---\nreleases:\n  - {name: NAME, chart: ../charts/raw}\n";

const BASE: &str = "\
environments:
  staging:
    values: [{dev: true}]
  prod:
    values:
      - dev: false
      {{- if not .Values.dev }}
      - size: large
      {{- end }}
";

fn old_project() -> Project {
    let project = Project::new();
    project.write("helmfile.yaml", TOP).write("base.yaml", BASE).write("orch.yaml", "project: shop\nhelmfile: 0\n");
    project.write("site.yaml", "replicas: 1\ntimeout: 60\nreplicas: 2\n");
    project.write("teams/a.yaml", TEAM.replace("NAME", "a-{{ .Environment.Name }}").replace('\n', "\r\n"));
    project.write("teams/b.yaml", TEAM.replace("NAME", "b"));
    project.write("deploy.sh", "#!/bin/sh\nhelmfile -f helmfile.yaml apply\n");
    project
}

#[test]
fn the_edits_are_only_shown_without_write() {
    let project = old_project();
    let shown = project.orch("migrate --detailed-exitcode").succeeds().mentions("rename to helmfile.yaml.gotmpl");
    shown.mentions("+releases:").mentions("deploy.sh:2").mentions("compared: prod, staging. Differences: 0.");
    assert_eq!(project.read("helmfile.yaml"), TOP);
    assert!(!project.path("helmfile.yaml.gotmpl").exists());
}

#[test]
fn helmfile_1_lists_the_written_project_as_the_old_rules_did() {
    let project = old_project();
    let list = ["-e", "prod", "list", "--output", "json"];
    let before = project.orch(&list.join(" ")).succeeds().stdout;

    project.orch("migrate --write").succeeds();
    assert_eq!(project.run("helmfile", &list).succeeds().stdout.trim(), before.trim());
    project.orch("-e staging explain web replicas").succeeds().mentions("replicas: 2");

    let top = project.read("helmfile.yaml.gotmpl");
    for kept in ["# The shop", "# from Helm 2", "'teams/*.yaml.gotmpl' # every team", "  kubeContext: east\n"] {
        assert!(top.contains(kept), "{kept} is not in:\n{top}");
    }
    assert!(project.read("teams/a.yaml.gotmpl").starts_with("bases: [../base.yaml.gotmpl]\r\n---\r\n"));
    assert_eq!(project.read("orch.yaml"), "project: shop\n");
    project.orch("migrate").succeeds().mentions("No file needs a change");
}

#[test]
fn what_would_differ_is_named_and_keeps_the_old_rules() {
    let project = Project::new();
    project.write("orch.yaml", "helmfile: 0\n").write("site.yaml", "public: yes\n").write("word.txt", "tawny-feather");
    project.write("a.yaml", "helmDefaults: {timeout: 1}\n").write("b.yaml", "helmDefaults: {timeout: 2}\n");
    project.write(
        "charts.yaml",
        "values: [site.yaml]\n---\nbases: [a.yaml, b.yaml]\nreleases:\n- name: web\n  chart: ./charts/raw\n  values:\n  \
         - kind: {{ kindOf .Values.public }}\n    key: {{ .Values.public }}-ref+file://word.txt\n  - twice.yaml\n\
         {{ if kindIs \"bool\" .Values.public }}\n- {name: gate, chart: ./charts/raw}\n{{ end }}\n",
    );
    project.write("twice.yaml", "{size: 1, size: 2}").write("charts.lock", "dependencies: []\n");

    project
        .orch("migrate --write --detailed-exitcode")
        .exits(2)
        .mentions(r#"default: web: value kind: "bool" under 0.x, "string" under 1.x (helmfile.yaml.gotmpl:8)"#)
        .mentions("web: setting timeout: 1 under 0.x, 2 under 1.x")
        .mentions("gate: only 0.x declares this release")
        .mentions("twice.yaml:1: `size` is set twice")
        .mentions("value key")
        .omits("tawny-feather");
    assert_eq!(project.read("orch.yaml"), "helmfile: 0\n");
    assert!(project.path("helmfile.lock").exists());
}

#[test]
fn nothing_is_written_if_the_result_does_not_load() {
    let project = Project::new();
    let text = "helmfiles: [absent.yaml]\nreleases:\n- {name: '{{ 1 }}', chart: ./charts/raw}\n";
    project.write("helmfile.yaml", text);
    project.orch("migrate --write").exits(1).mentions("nothing is written").mentions("absent.yaml");
    assert_eq!(project.read("helmfile.yaml"), text);

    project.write("helmfile.yaml.gotmpl", "releases: []");
    project.orch("-f helmfile.yaml migrate --write").exits(1).mentions("which exists");
    assert_eq!(project.read("helmfile.yaml.gotmpl"), "releases: []");
}

#[test]
fn the_old_rules_stay_if_any_release_manifest_or_hook_would_differ() {
    let hook = "{events: [presync], command: echo, args: ['{{`{{ .Values.wipe }}`}}']}";
    for (release, want) in [
        ("chart: ./charts/raw, values: [{debug: off}]".to_owned(), "value debug"),
        ("chart: ./charts/raw, values: [drawn.yaml.gotmpl]".to_owned(), "value drawn"),
        ("chart: ./manifests".to_owned(), "setting manifests[0].data.wipe"),
        (format!("chart: ./charts/raw, hooks: [{hook}]"), "setting calls of its hooks"),
    ] {
        let project = Project::new();
        project.write("drawn.yaml.gotmpl", "drawn: {{ randAlpha 9 }}-{{ .Values.wipe }}");
        project.write("manifests/a.yaml.gotmpl", "kind: ConfigMap\ndata: {wipe: is-{{ .Values.wipe }}}");
        let releases = format!("- {{name: web, chart: ./charts/raw}}\n- {{name: db, {release}}}");
        project.write("helmfile.yaml", format!("values: [{{wipe: no}}]\n---\nreleases:\n{releases}"));
        project.write("orch.yaml", "helmfile: 0\n").orch("-l name=web migrate --write").succeeds().mentions(want);
        assert_eq!(project.read("orch.yaml"), "helmfile: 0\n");
    }
}

#[test]
fn the_old_rules_stay_for_the_files_that_were_not_compared() {
    let project = Project::new();
    project
        .write("helmfile.d/a.yaml", "releases: [{name: a, chart: ../charts/raw}]")
        .write("orch.yaml", "helmfile: 0\n");
    project.orch("-f helmfile.d/a.yaml migrate --write").succeeds().mentions("governs other files too");
    assert_eq!(project.read("orch.yaml"), "helmfile: 0\n");
}

#[test]
fn nothing_is_written_that_changes_a_release_under_the_rules_that_follow() {
    let project = Project::new();
    let nested = "environments: {default: {values: [{size: small}]}}\n\
                  releases: [{name: a, chart: ./charts/raw, values: [size.yaml.gotmpl]}]\n";
    project.write("helmfile.yaml", "helmfiles: [{path: a.yaml, values: [{size: large}]}]").write("a.yaml", nested);
    project.write("size.yaml.gotmpl", "size: {{ .Values.size }}");

    project.orch("migrate --write").exits(1).mentions("would deploy otherwise");
    project.write("orch.yaml", "helmfile: 0").orch("migrate --write").exits(1).mentions("0.x with the edits");
    assert_eq!(project.read("a.yaml"), nested);
}
