use super::*;

/// `app` takes its version and its word from the environments, which both read `common.yaml` first.
fn two_environments(project: &Project, site: &Site) {
    let state = format!(
        "environments:\n  staging: {{values: [common.yaml, staging.yaml]}}\n  prod: {{values: [common.yaml, prod.yaml]}}\n---\n\
         repositories: [{{name: team, url: '{}'}}]\nreleases:\n\
         - name: app\n  chart: team/hello\n  version: '{{{{ index .Values.versions \"app\" }}}}'\n  values: [app.yaml.gotmpl]\n\
         - {{name: local, chart: ./charts/hello}}\n",
        site.url
    );
    project.write("helmfile.yaml.gotmpl", state).write("app.yaml.gotmpl", "word: {{ .Values.word }}\n");
    project
        .write("common.yaml", "versions: {app: 1.0.0}\nword: common\n")
        .write("staging.yaml", "{}")
        .write("prod.yaml", "{}");
}

#[test]
fn bump_and_promote_edit_one_line_and_the_lock_file_and_spare_other_environments() {
    let project = project();
    publish(&project, "1.0.0 1.2.0 2.0.0");
    let site = serve(&project);
    two_environments(&project, &site);
    project.orch("-e staging deps").succeeds();
    let locked = || sh(&project, "sed -n 's/^  version: //p' helmfile.lock | xargs");

    project.orch("-e staging bump app --write").exits(1).mentions("would also change prod").mentions("common.yaml:1");
    assert_eq!((project.read("common.yaml").contains("1.0.0"), &*locked()), (true, "1.0.0"));

    let staging = "# first here\r\nversions:\r\n  app:   '1.0.0'  # was 1.0.0\r\nword: new\r\n";
    project.write("staging.yaml", staging);
    project.orch("-e staging bump app").succeeds().mentions("version: 1.0.0 → 1.2.0").mentions("--write edits 2 files");
    project.orch("-e staging bump app 1.7.0 --write").exits(1).mentions("no version matches `1.7.0`");
    project.orch("-e staging bump local").exits(1).mentions("no published versions");
    project.orch("-e staging bump ap").exits(3);
    assert_eq!(project.read("staging.yaml"), staging);

    project.orch("-e staging bump app --write").succeeds();
    assert_eq!((project.read("staging.yaml"), &*locked()), (staging.replacen("1.0.0", "1.2.0", 1), "1.2.0 1.0.0"));
    project.orch("-e prod template").succeeds().mentions("hello-1.0.0-common");

    project.orch("promote staging prod --key wrod").exits(1).mentions("did you mean `word`");
    let report = project.orch("promote staging prod --key word --write --output json").succeeds().stdout;
    let report: Json = serde_json::from_str(&report).unwrap();
    let row = |row: &Json| json!(["environment", "key", "from", "to"].map(|key| &row[key]));
    assert_eq!(
        report["changes"].as_array().unwrap().iter().map(row).collect::<Json>(),
        json!([["prod", "version", "1.0.0", "1.2.0"], ["prod", "word", "common", "new"]])
    );
    assert_eq!((&*project.read("common.yaml"), &*locked()), ("versions: {app: 1.2.0}\nword: new\n", "1.2.0"));
    project.orch("promote staging prod").succeeds().mentions("Nothing needs an edit");
}

#[test]
fn bump_tells_what_the_new_chart_changes() {
    let project = project();
    let crd = |field: &str| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {field: {"type": "string"}}}});
        let spec = json!({"versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "ws.x.io"}, "spec": spec})
    };
    project.write("charts/hello/values.yaml", "word: plain\nsize: 1").write("charts/hello/crds/w.yaml", crd("old"));
    publish(&project, "1.0.0");
    project.write("charts/hello/values.yaml", "size: 2").write("charts/hello/crds/w.yaml", crd("new"));
    sh(&project, "sed -i s/Values.word/Values.size/ charts/hello/templates/map.yaml");
    publish(&project, "1.1.0");
    let site = serve(&project);
    two_environments(&project, &site);

    project
        .orch("-e * bump app")
        .succeeds()
        .mentions("app [prod, staging] no longer reads:\n  word   app.yaml.gotmpl:1")
        .mentions("size: 1 → 2")
        .mentions("ws.x.io gains new, and loses old");
}

#[test]
fn bump_promote_and_images_open_no_secret_and_take_no_random_value_for_a_change() {
    let project = project();
    let pod =
        "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{image: 'app:{{ .Values.word }}'}]}}";
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: '{{ .Values.key }}'}}";
    project.write("charts/hello/templates/more.yaml", format!("{pod}\n---\n{secret}"));
    publish(&project, "1.0.0 1.2.0");
    let site = serve(&project);
    two_environments(&project, &site);
    project.write(
        "app.yaml.gotmpl",
        "word: {{ .Values.word }}\nkey: {{ .Values.key }}\nclosed: ref+file://absent\n\
         drawn: {{ .Environment.Name }}{{ randAlpha 9 }}\n",
    );
    project.write("staging.yaml", "versions: {app: 1.0.0}\nword: new\nkey: sandpiper-call\n");
    project.write("prod.yaml", "word: old\nkey: turnstone-call\n");

    project.orch("-e staging bump app").succeeds().mentions("version: 1.0.0 → 1.2.0").omits("warning");
    project.orch("-e prod images").succeeds().mentions("app:old");
    project.orch("promote staging prod --key drawn").exits(1).mentions("a template computes it in staging");
    project.orch("promote staging prod --key word --key key --write").succeeds().mentions("old → new").omits("-call");
    assert_eq!(project.read("prod.yaml"), "word: new\nkey: sandpiper-call\n");
}
