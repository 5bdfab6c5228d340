//! Every command, flag and variable of helmfile either works or is refused with a reason.

use crate::support::Project;

/// The entries under a heading of helmfile's help.
fn entries(help: &str, heading: &str) -> Vec<Vec<String>> {
    let lines = help.lines().skip_while(|line| *line != heading).skip(1).take_while(|line| !line.is_empty());
    let is_entry = |line: &&str| line.len() - line.trim_start().len() <= 6;
    lines
        .filter(is_entry)
        .map(|line| {
            line.trim()
                .split("  ")
                .next()
                .unwrap()
                .split([' ', ','])
                .filter(|word| !word.is_empty())
                .map(str::to_owned)
                .collect()
        })
        .collect()
}

fn value_for(command: &str, flag: &str) -> &'static str {
    match flag {
        "--output" | "-o" if command != "create" => "json",
        "--log-level" => "warn",
        "--cascade" => "orphan",
        "--track-mode" => "kubedog",
        "--selector" | "-l" | "--state-values-set" | "--state-values-set-string" => "a=b",
        _ => "1",
    }
}

#[test]
fn every_flag_of_every_command_is_known() {
    let project = Project::new();
    let help = |words: &[&str]| project.run("helmfile", &[words, &["--help"]].concat()).succeeds().stdout;
    let top = help(&[]);
    let commands = entries(&top, "Available Commands:").into_iter().map(|entry| entry[0].clone());
    let own = commands.filter(|name| name != "help").map(|name| (entries(&help(&[&name]), "Flags:"), name));
    let mut checked = 0;
    for (flags, command) in own.chain([(entries(&top, "Flags:"), "list".to_owned())]) {
        let shown = project.orch(&format!("{command} --help")).succeeds().stdout;
        for entry in flags.iter().filter(|entry| !entry.iter().any(|word| word == "--help" || word == "--version")) {
            let takes_value = !entry.last().unwrap().starts_with('-');
            for flag in entry.iter().filter(|word| word.starts_with('-')) {
                let value = if takes_value { value_for(&command, flag) } else { "" };
                let outcome = project
                    .orch(&format!("{command} {flag} {value}"))
                    .omits("unexpected argument '")
                    .omits("invalid value");
                let is_explained =
                    ["is not supported: ", "installs nothing"].iter().any(|words| outcome.stderr.contains(words));
                // These two are answered in the tests below.
                let is_elsewhere = ["--track-logs", "--strip-args-values-on-exit-error"].contains(&flag.as_str());
                assert!(
                    shown.contains(flag) || is_explained || is_elsewhere,
                    "{command} {flag} is hidden, and gives no reason"
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 200, "only {checked} flags were found in helmfile's help");
}

#[test]
fn flags_without_a_counterpart_say_so() {
    let project = Project::new();
    project.declare_app(&[], serde_json::json!({}));
    project.orch("list --strip-args-values-on-exit-error=false").exits(1).mentions("is not supported");
    project.orch("-e prod doctor --llm-model x").exits(1).mentions("`doctor` is not supported");
    project.orch("apply --track-logs").mentions("`trackLogs` has no effect");
}

#[test]
fn every_variable_has_its_effect_or_is_named() {
    const STATE: &str = "releases: [{name: 'a{{ .Namespace }}', chart: ./charts/raw, labels: {x: y}}]";
    let cases: [(&str, &str, &str, &str); _] = [
        ("ENVIRONMENT", "prod", "list", "`prod`"),
        ("FILE_PATH", "other.yaml", "list", "other.yaml"),
        ("NAMESPACE", "given", "list", "agiven"),
        ("KUBE_CONTEXT", "given", "show-dag", "given//a"),
        ("HELM_BINARY", "given", "template", "cannot run `given`"),
        ("KUSTOMIZE_BINARY", "given", "-f patched.yaml template", "given"),
        ("LOG_LEVEL", "debug", "template --renderer helm", "debug: helm template"),
        ("LOG_LEVEL", "loud", "list", "cannot be `loud`"),
        ("DEBUG", "true", "template --renderer helm", "debug: helm template"),
        ("RENDER_YAML", "true", "-f templated.yaml list", "rendered"),
        ("EXPERIMENTAL", "true", "-f parent.yaml -l x=z list", "x:y"),
        ("DISABLE_INSECURE_FEATURES", "true", "-f exec.yaml.gotmpl list", "HELMFILE_DISABLE_INSECURE_FEATURES"),
        ("DISABLE_INSECURE_TEMPLATE_FUNCTIONS", "true", "-f exec.yaml.gotmpl list", "HELMFILE_DISABLE_INSECURE"),
        ("DISABLE_HOOKS", "true", "-f hooks.yaml list", "forbids hooks"),
        ("CACHE_HOME", "/given", "cache info", "/given"),
        ("TEMPDIR", "/dev/null/given", "parity", "/dev/null/given"),
        ("V1MODE", "true", "list", "has no effect"),
        ("AWS_SDK_LOG_LEVEL", "verbose", "list", "has no effect"),
        ("USE_HELM_STATUS_TO_CHECK_RELEASE_EXISTENCE", "true", "list", "has no effect"),
        ("VALS_FAIL_ON_MISSING_KEY_IN_MAP", "false", "list", "has no effect"),
        ("DISABLE_RUNNER_UNIQUE_ID", "true", "list", "has no effect"),
    ];
    for (name, value, command, effect) in cases {
        let mut project = Project::new();
        project.write("helmfile.yaml", STATE).write("parent.yaml", "helmfiles: [helmfile.yaml]");
        project.write("templated.yaml", "releases:\n- name: {{ print `ren` `dered` }}\n  chart: x");
        project.write("exec.yaml.gotmpl", format!("{STATE}{{{{ exec `true` list }}}}"));
        project.write("hooks.yaml", format!("{STATE}\nhooks: [{{events: [prepare], command: 'true'}}]"));
        project
            .write("patched.yaml", "releases: [{name: a, chart: ./kustomized}]")
            .write("kustomized/kustomization.yaml", "resources: []");
        project.orch(command).omits(effect);
        project.set(&format!("HELMFILE_{name}"), value).orch(command).mentions(effect);
    }
}

#[test]
fn quiet_and_no_color_come_from_variables_too() {
    let mut project = Project::new();
    project.declare_app(&[], serde_json::json!({})).orch("write-values").mentions("wrote");
    project.set("HELMFILE_QUIET", "true").orch("write-values").omits("wrote");
    project.orch("write-values --quiet=false").mentions("wrote");
    project.set("HELMFILE_NO_COLOR", "true").orch("-f none.yaml list --color").mentions("\x1b[31merror:");
}
