use super::*;

fn state(url: &str, more: &str) -> String {
    format!(
        "environments:\n  staging: {{values: [{{version: 2.0.0}}]}}\n  prod: {{values: [prod.yaml]}}\n---\n\
         repositories: [{{name: team, url: '{url}'}}]\nreleases:\n\
         - {{name: app, namespace: web, chart: team/hello, version: '{{{{ .Values.version }}}}'}}\n\
         - {{name: ranged, chart: team/hello, version: '~1.9'}}\n\
         - {{name: local, chart: ./charts/hello}}\n{more}"
    )
}

#[test]
fn outdated_lists_what_is_behind_in_each_environment_with_its_line() {
    let project = project();
    publish(&project, "1.0.0 1.9.0 1.10.0 2.0.0 3.0.0-rc.1");
    let site = serve(&project);
    project.write("helmfile.yaml.gotmpl", state(&site.url, "")).write("prod.yaml", "# pinned\nversion: 1.0.0");

    let report: Json = serde_json::from_str(&project.orch("-e * outdated --output json").succeeds().stdout).unwrap();
    let row =
        |row: &Json| json!(["environment", "name", "version", "newestInMajor", "newest", "setAt"].map(|key| &row[key]));
    assert_eq!(
        report["releases"].as_array().unwrap().iter().map(row).collect::<Json>(),
        json!([
            ["prod", "app", "1.0.0", "1.10.0", "2.0.0", "prod.yaml:2"],
            ["prod", "ranged", "1.9.0", "1.10.0", "2.0.0", "helmfile.yaml.gotmpl:8"],
            ["staging", "ranged", "1.9.0", "1.10.0", "2.0.0", "helmfile.yaml.gotmpl:8"],
        ])
    );
    project.orch("-e staging,prod outdated --detailed-exitcode").exits(2).mentions("gotmpl:8  staging,prod");
    project.orch("-e staging -l name=app outdated --detailed-exitcode").succeeds().mentions("Behind: 0");
    project.orch("-e staging,pord outdated").exits(1).mentions("did you mean `prod`");

    project.write("helmfile.yaml.gotmpl", state(&site.url, "- {name: lost, chart: team/helo}"));
    project.orch("-e prod outdated").exits(1).mentions("did you mean `hello`").mentions("web/app");
}
