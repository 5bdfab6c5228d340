//! `orch compare` names what differs between two environments, and never shows a secret.

use serde_json::{Value as Json, json};

use crate::support::Project;

const STATE: &str = "\
environments:
  staging: {kubeContext: east, values: [staging.yaml]}
  prod: {kubeContext: west, values: [prod.yaml]}
---
releases:
  - name: api
    namespace: web-{{ .Environment.Name }}
    chart: team/api
    version: {{ .Values.api.version }}
    values: [api.yaml.gotmpl]
    set: [{name: level, value: {{ .Values.level }}}]
  - {name: same, chart: ./charts/raw}
  - {name: 'db-{{ .Environment.Name }}', chart: ./charts/raw}
  - {name: debugger, chart: ./charts/raw, installed: {{ eq .Environment.Name `staging` }} }
";

const VALUES: &str = "\
alike: everywhere
password: ref+file://{{ .Environment.Name }}.txt
token: {{ fetchSecretValue (print `ref+file://` .Environment.Name `.txt`) | b64enc }}
note: {{ repeat 60 `a` }}-{{ .Environment.Name }}-{{ repeat 60 `z` }}
";

fn project() -> Project {
    let project = Project::new();
    project.write("helmfile.yaml.gotmpl", STATE).write("api.yaml.gotmpl", VALUES);
    project
        .write("staging.yaml", "level: 1\napi: {version: 2.0.0}")
        .write("prod.yaml", "api: {version: 1.0.0}\nlevel: 3");
    project.write("staging.txt", "tawny-feather-one").write("prod.txt", "tawny-feather-two");
    project
}

#[test]
fn releases_are_paired_across_names_and_each_difference_has_its_place() {
    let printed = project().orch("compare staging prod --output json").succeeds().omits("tawny").omits("dGF3bnkt");
    let report: Json = serde_json::from_str(&printed.stdout).unwrap();
    let releases = report["releases"].as_array().unwrap();
    let summary = |release: &Json| {
        let keys: Vec<&Json> = release["differences"].as_array().unwrap().iter().map(|one| &one["key"]).collect();
        json!([release["environment"], release["name"], release["only"], keys])
    };
    assert_eq!(
        releases.iter().map(summary).collect::<Json>(),
        json!([
            ["prod", "api", false, ["namespace", "version", "level", "note", "password", "token"]],
            ["prod", "db-prod", false, ["name"]],
            ["staging", "debugger", true, []],
        ])
    );
    let sides = json!([{"value": "2.0.0", "setAt": "staging.yaml:2"}, {"value": "1.0.0", "setAt": "prod.yaml:1"}]);
    assert_eq!(
        releases[0]["differences"][1],
        json!({"kind": "setting", "key": "version", "secret": false, "sides": sides})
    );
    assert_eq!(releases[0]["differences"][4]["secret"], true);
    assert_eq!(report["version"], 1);
}

#[test]
fn the_table_fits_a_terminal_and_the_status_tells_of_differences() {
    let project = project();
    let printed = project.orch("compare staging prod --detailed-exitcode").exits(2).omits("tawny").omits("everywhere");
    let printed = printed.mentions("aaa-staging-zzz").mentions("debugger: only in staging");
    assert!(printed.stdout.lines().all(|line| line.chars().count() <= 80), "{}", printed.stdout);

    project.orch("-l name=same compare staging prod --detailed-exitcode").succeeds().mentions("Different: 0");
    project.orch("-l name=absent compare staging prod").exits(3);
    project.orch("compare staging pord").exits(1).mentions("did you mean `prod`");
}

#[test]
fn a_patch_for_a_secret_shows_only_as_differing() {
    let project = project();
    let patch = "{apiVersion: v1, kind: Secret, stringData: {word: 'plain-{{ .Environment.Name }}'}}";
    project.write(
        "helmfile.yaml.gotmpl",
        format!("{STATE}  - {{name: keys, chart: x, strategicMergePatches: [{patch}]}}"),
    );
    project.orch("-l name=keys compare staging prod").succeeds().mentions("stringData.word").omits("plain-");
}
