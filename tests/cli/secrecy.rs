//! No secret is printed, whatever fails.

use serde_json::{Value as Json, json};

use crate::support::objects::{config_map, deployment, hook, object, state_file};
use crate::support::{Gateway, Helm, Project};

const SECRET: &str = "whimbrel-call";
const IN_BASE64: &str = "d2hpbWJyZWwtY2FsbA";

fn login(entries: Json) -> Json {
    object("v1", "Secret", "login", json!({"stringData": entries}))
}

with_each_helm! {
    fn a_secret_of_a_failed_install_stays_masked_when_its_reference_is_gone(project: Project) {
        let objects = [config_map("app", "ref+file://word"), deployment("hangs", "broken")];
        project.write("word", SECRET).declare_app(&objects, json!({"wait": true, "timeout": 1}));
        project.orch("apply").exits(1).omits(SECRET);
        project.declare_app(&[config_map("app", "plain")], json!({})).orch("diff").succeeds().mentions("plain").omits(SECRET);
    }

    fn a_secret_stays_masked_after_a_rollback_and_its_place_is_free_again_afterwards(project: Project) {
        project.write("word", SECRET);
        for value in ["ref+file://word", "plain-value"] {
            project.declare_app(&[config_map("app", value)], json!({})).orch("apply").succeeds().omits(SECRET);
        }
        project.declare_app(&[config_map("app", "other")], json!({})).orch("diff").succeeds().mentions("plain-value");
        project.helm("rollback app 1").succeeds();
        project.orch("diff").succeeds().mentions("other").omits(SECRET);
    }

    fn a_password_that_reads_as_a_yaml_alias_is_not_named_as_an_anchor(project: Project) {
        let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  word: {{ .Values.word }}";
        project.declare_app(&[], json!({"set": [{"name": "word", "value": format!("*{SECRET}")}]}));
        project.write("charts/raw/templates/secret.yaml", secret);
        for command in ["diff", "sync", "lint"] {
            project.orch(command).exits(1).mentions("unknown anchor").omits(SECRET);
        }

        project.write("word", format!("*{SECRET}")).write("values.yaml.gotmpl", "word: {{ readFile `word` }}");
        project.declare_app(&[], json!({"values": ["values.yaml.gotmpl"]}));
        project.orch("diff").exits(1).mentions("values.yaml.gotmpl:1").mentions("quote the value").omits(SECRET);
    }

    fn neither_a_refused_dry_run_nor_helm_shows_what_a_secret_holds(project: Project) {
        let is_helm4 = project.helm("version --short").stdout.starts_with("v4");
        let flags = if is_helm4 { "--sync-args=--server-side=false" } else { "" };
        project.write("charts/raw/templates/NOTES.txt", "Use {{ (first .Values.resources).stringData.word }}");
        project.declare_app(&[login(json!({"word": SECRET}))], json!({}));
        project.orch(&format!("sync {flags}")).succeeds().mentions("Use ********");

        project.patch("secret/login", json!({"stringData": {"theirs": "curlew-call"}}));
        project.declare_app(&[login(json!({"word": SECRET, "port": 5432}))], json!({}));
        for command in ["diff", "sync --allow unchecked", "--enable-live-output sync --allow unchecked"] {
            let outcome = project.orch(&format!("{command} {}", if command == "diff" { "" } else { flags }));
            outcome.mentions("stringData").omits(SECRET).omits(IN_BASE64).omits("Y3VybGV3LWNhbGw");
        }
    }
}

#[test]
fn notes_hide_what_they_have_looked_up_in_another_namespace_also_once_that_is_gone() {
    let project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    project.run("kubectl", &["create", "namespace", &annex]).succeeds();
    let word = format!("--from-literal=word={SECRET}");
    project.run("kubectl", &["create", "secret", "generic", "login", &word, "--namespace", &annex]).succeeds();
    let notes = "Use {{ (lookup `v1` `Secret` .Values.loginNamespace `login`).data.word | b64dec }}";
    project.write("charts/raw/templates/NOTES.txt", notes);
    project.declare(&[json!({"name": "app", "namespace": project.namespace, "chart": "./charts/raw", "values": [{"loginNamespace": annex}]})]);
    for command in ["apply", "status"] {
        project.orch(command).succeeds().mentions("Use ********").omits(SECRET);
    }
    project.run("kubectl", &["delete", "secret", "login", "--namespace", &annex]).succeeds();
    project.orch("status").succeeds().mentions("Use ********").omits(SECRET);
}

#[test]
fn stored_notes_hide_what_a_library_chart_has_looked_up_in_any_format() {
    let project = Project::on_clusters(Helm::V4);
    project.create(&login(json!({"word": SECRET})));
    project
        .write("charts/raw/charts/common/Chart.yaml", "{apiVersion: v2, name: common, version: 1.0.0, type: library}");
    let helper =
        r#"{{ define "word" }}{{ (lookup "v1" "Secret" .Release.Namespace "login").data.word | b64dec }}{{ end }}"#;
    project.write("charts/raw/charts/common/templates/_word.tpl", helper);
    project.write("charts/raw/templates/NOTES.txt", r#"Use {{ include "word" . }} for {{ .Release.Name }}"#);
    project.declare_app(&[], json!({})).orch("apply").succeeds();

    project.patch("secret/login", json!({"stringData": {"word": "rotated"}}));
    for command in ["status", "status --args=--output=json"] {
        project.orch(command).succeeds().mentions("Use ******** for app").omits(SECRET);
    }
}

#[test]
fn what_helm_has_looked_up_where_the_account_may_not_list_is_masked() {
    let mut project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    project.run("kubectl", &["create", "namespace", &annex]).succeeds();
    let word = format!("--from-literal=word={SECRET}");
    project.run("kubectl", &["create", "secret", "generic", "login", &word, "--namespace", &annex]).succeeds();
    let lookup = format!("{{{{ (lookup `v1` `Secret` `{annex}` `login`).data.word | b64dec }}}}");
    project.write("charts/raw/templates/copy.yaml", config_map("copy", &lookup)).upgrade_with_helm("app", &[]);

    let gateway = Gateway::in_front_of(&mut project);
    gateway.refuse(move |request| request.contains(&format!("/{annex}/secrets?")).then_some(403));
    project.write("charts/raw/templates/copy.yaml", config_map("copy", "plain")).declare_app(&[], json!({}));
    project.orch("diff").succeeds().mentions("value: plain").omits(SECRET);
}

#[test]
fn a_password_that_helm_generates_is_hidden_in_the_notes() {
    let project = Project::on_clusters(Helm::V4);
    let word = "{{ (set .Values `word` (print `made` (randAlphaNum 9))).word }}";
    project.write(
        "charts/raw/templates/z.yaml",
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: a}}, stringData: {{a: {word}}}}}"),
    );
    project.write("charts/raw/templates/NOTES.txt", "Use {{ .Values.word }}").declare_app(&[], json!({}));
    for command in ["sync --sync-args=--dry-run=server", "apply", "--enable-live-output sync", "status"] {
        project.orch(command).succeeds().mentions("Use ********").omits("made");
    }
}

#[test]
fn what_a_patch_or_an_earlier_tool_has_deployed_stays_masked() {
    let project = Project::on_clusters(Helm::V4);
    project.write("word", SECRET).upgrade_with_helm("app", &[config_map("app", "curlew-call")]);
    let patch = "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {more: {{ fetchSecretValue `ref+file://pin` }} }}";
    project.write("pin", "dunlin").write("patch.yaml.gotmpl", patch);
    let objects = [config_map("app", "ref+file://word")];
    project.declare_app(&objects, json!({"strategicMergePatches": ["patch.yaml.gotmpl"]}));

    let hides =
        |command| project.orch(command).succeeds().mentions("more").omits(SECRET).omits("curlew").omits("dunlin");
    hides("apply");
    hides("rollback --dry-run");
    project.declare_app(&objects, json!({}));
    hides("diff");
}

#[test]
fn a_chart_that_fails_shows_no_secret() {
    let mut project = Project::on_clusters(Helm::V4);
    project.set("WORD", SECRET).write("values.yaml.gotmpl", "word: {{ requiredEnv `WORD` }}\ncode: ref+file://code");
    let values = json!({"values": ["values.yaml.gotmpl"]});
    project.write("code", "x{{curlewCall");
    project.write(
        "helmfile.yaml",
        state_file(json!({"helmDefaults": {"args": ["--debug"]}, "releases": [project.release("app", &[], values)]})),
    );
    for (template, command) in [
        ("{{ fail .Values.word }}", "diff"),
        ("{{ tpl .Values.code . }}", "diff"),
        ("{kind: Secret, data: {a: {{ `made` }}Up}}\n---\na: b: c", "--renderer helm diff"),
    ] {
        project.write("charts/raw/templates/a.yaml", template);
        project.orch(command).exits(1).mentions("a.yaml").omits(SECRET).omits("curlewCall").omits("madeUp");
    }
}

#[test]
fn a_hook_shows_no_secret_of_a_former_revision_a_lookup_or_a_draw() {
    let project = Project::on_clusters(Helm::V4);
    project.write("word", SECRET).declare_app(&[config_map("app", "ref+file://word")], json!({}));
    project.orch("apply").succeeds();

    project.create(&login(json!({"word": "stint"})));
    project.write(
        "charts/raw/templates/z.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: copy}, data: \
         {value: {{ (lookup `v1` `Secret` .Release.Namespace `login`).data.word | b64dec }} }}\n---\n\
         {apiVersion: v1, kind: Secret, metadata: {name: drawn}, stringData: {value: made{{ randAlpha 12 }} }}",
    );
    let shows = |event: &str, object: &str, then: &str| {
        let read = format!("kubectl -n {} get {object} -o jsonpath={{.data.value}}", project.namespace);
        let mut hook = hook(event, &format!("echo \"{event} has read $({read} {then})\"; test {event} != postsync"));
        hook["showlogs"] = true.into();
        hook
    };
    let own = [shows("presync", "configmap/app", ""), shows("postsync", "secret/drawn", "| base64 -d")];
    let release = project.release("app", &[config_map("app", "plain")], json!({"hooks": own}));
    let state = json!({"releases": [release], "hooks": [shows("cleanup", "configmap/copy", "")]});

    let outcome = project.write("helmfile.yaml", state_file(state)).orch("apply --report report.md").exits(1);
    let said = outcome.output() + &project.read("report.md");
    for event in ["presync", "postsync", "cleanup"] {
        assert!(said.contains(&format!("{event} has read ********")), "{said}");
    }
    assert!(!said.contains(SECRET) && !said.contains("stint") && !said.contains("read made"), "{said}");
}

#[test]
fn a_gate_that_fails_shows_no_secrets_content() {
    let project = Project::on_clusters(Helm::V4);
    let gate = format!("kubectl -n {} get secret login -o yaml; false", project.namespace);
    let wave = json!({"name": "only", "environments": "default", "gate": ["sh", "-c", gate]});
    project.write("orch.yaml", json!({"rollout": {"waves": [wave]}}));
    project.declare_app(&[login(json!({"word": SECRET}))], json!({}));
    project.orch("rollout").exits(1).mentions("word: ********").omits(IN_BASE64);
}

#[test]
fn commands_that_print_values_hide_what_a_chart_puts_into_a_secret() {
    let mut project = Project::new();
    let template = "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: {{ .Values.word }} }}";
    project.set("WORD", SECRET).write("charts/raw/templates/secret.yaml", template);
    project.write("values.yaml.gotmpl", "ran: '{{ exec `touch` (list `ran`) }}'\nunopened: ref+file://pin");
    let own = json!({"word": "{{ .Values.word }}", "url": "db://app:{{ .Values.word }}@{{ .Values.host }}"});
    let release = project.release("app", &[], json!({"values": [own, "values.yaml.gotmpl"]}));
    let values = state_file(json!({"values": [{"word": "{{ requiredEnv `WORD` }}", "host": "open-host"}]}));
    project.write("helmfile.yaml.gotmpl", format!("{values}---\nreleases: [{release}]"));

    for command in ["build", "print-env", "print-env --output json", "fetch --output-dir out --write-output"] {
        project.orch(command).succeeds().mentions("open-host").omits(SECRET);
        project.orch(&format!("{command} --show-secrets")).succeeds().mentions(SECRET);
    }
    assert!(!project.path("ran").exists());
    project.write("pin", "dunlin").orch("explain app").succeeds().mentions("app:********@open-host").omits(SECRET);

    project.write("built.yaml", project.orch("build").stdout);
    project.orch("-f built.yaml template").exits(1).mentions("CannotBeDeployed");
}

#[test]
fn what_one_release_resolves_makes_no_secret_of_anothers_value() {
    let mut project = Project::new();
    project.set("PIN", "654321").write("pin", "654321");
    project.write("charts/raw/templates/kind.yaml", "kind: {{ kindOf .Values.pin }}");
    let first = project.release("first", &[], json!({"values": [{"pin": "ref+file://pin"}]}));
    let second = project.release("second", &[], json!({"env": [{"name": "pin", "value": "PIN"}]}));
    project
        .declare(&[first, second])
        .orch("template --concurrency 1")
        .succeeds()
        .mentions("kind: int64")
        .omits("warning");
}

#[test]
fn a_secret_stays_masked_in_an_object_that_another_release_has_given_back() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |given: &[Json], taken: &[Json]| {
        let giver = project.release("giver", given, json!({"needs": ["taker"]}));
        project.declare(&[project.release("taker", taken, json!({})), giver])
    };
    let moved = [config_map("moved", "ref+file://word")];
    project.write("word", SECRET);
    declare(&moved, &[]).orch("apply").succeeds();
    declare(&[config_map("other", "one")], &moved).orch("apply --allow transfer").succeeds();
    project.orch("rollback -l name=taker --allow transfer").succeeds().omits(SECRET);

    declare(&[config_map("moved", "plain")], &[]).orch("diff").succeeds().mentions("plain").omits(SECRET);
}

#[test]
fn a_secret_stays_masked_where_a_rollback_keeps_the_edit_that_has_moved_it() {
    let project = Project::on_clusters(Helm::V4);
    let settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, \
                    data: {value: \"host=db\\n{{ with .Values.word }}password={{ . }}\\n{{ end }}\"}}";
    project.write("word", SECRET).write("charts/raw/templates/settings.yaml", settings);
    project.declare_app(&[], json!({})).orch("apply").succeeds();
    project.declare_app(&[], json!({"set": [{"name": "word", "value": "ref+file://word"}]})).orch("apply").succeeds();
    project.patch("configmap/app", json!({"data": {"value": format!("debug=1\nhost=db\npassword={SECRET}\n")}}));
    project.orch("rollback").succeeds().mentions("keeps what someone else has changed").omits(SECRET);

    project.declare_app(&[], json!({})).orch("diff").succeeds().mentions("debug=1").omits(SECRET);
}
