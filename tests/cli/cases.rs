//! The small projects in `testdata/cases` give what helmfile gives, or what their `case.json` states.
//!
//! A case that states neither `values` nor `error` has helmfile's answer in `answer.json`. To record it,
//! run `ORCH_RECORD=1 cargo xtask test cases`.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::support::{Outcome, Project};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    args: Vec<String>,
    command_args: Vec<String>,
    env: std::collections::BTreeMap<String, String>,
    /// What each release's chart must receive.
    values: Option<Json>,
    /// Words of the message with which the project is refused.
    error: Option<Vec<String>>,
    warns: Vec<String>,
    never_prints: Vec<String>,
}

fn sorted(mut items: Vec<Json>) -> Vec<Json> {
    items.iter_mut().for_each(Json::sort_all_objects);
    items.sort_by_cached_key(Json::to_string);
    items
}

/// The outcome of `template`, and if it succeeds, all that is compared.
fn observe(program: &str, folder: &Path, case: &Case) -> (Outcome, Json) {
    let mut project = Project::new();
    project.copy(folder.to_str().unwrap()).copy("testdata/echo");
    case.env.iter().for_each(|(name, value)| _ = project.set(name, value));
    let run = |command: &str, more: &[String]| {
        let words =
            case.args.iter().map(String::as_str).chain(command.split(' ')).chain(more.iter().map(String::as_str));
        project.run(program, &words.collect::<Vec<_>>())
    };
    let listed = run("list --output json --skip-charts", &[]);
    let _ = std::fs::remove_file(project.path("hooks.log"));
    let rendered = run("template --skip-deps", &case.command_args);
    if rendered.status != Some(0) {
        return (rendered, Json::Null);
    }
    let scratch = project.beside("").display().to_string();
    let documents =
        serde_yaml::Deserializer::from_str(&rendered.stdout).map(|document| Json::deserialize(document).unwrap());
    let mut objects: Vec<Json> = documents.filter(Json::is_object).collect();
    for text in objects.iter_mut().filter_map(|object| object.pointer_mut("/data/values.json")) {
        *text = serde_json::from_str(text.as_str().unwrap()).unwrap();
    }
    let rows = serde_json::from_str::<Vec<Json>>(&listed.stdout).unwrap_or_default();
    let list = if listed.status == Some(0) { json!(sorted(rows)) } else { json!("refused") };
    let hooks = sorted(project.read("hooks.log").lines().map(Json::from).collect());
    let answer = json!({"list": list, "objects": sorted(objects), "hooks": hooks}).to_string().replace(&scratch, "/");
    (rendered, serde_json::from_str(&answer).unwrap())
}

fn check(folder: &Path) {
    let case: Case = serde_json::from_slice(&std::fs::read(folder.join("case.json")).unwrap()).unwrap();
    let (outcome, got) = observe(env!("CARGO_BIN_EXE_orch"), folder, &case);
    let outcome = case.never_prints.iter().fold(outcome, |outcome, text| outcome.omits(text));
    for word in case.error.iter().flatten().chain(&case.warns) {
        assert!(outcome.stderr.contains(word), "stderr lacks `{word}`:\n{}", outcome.stderr);
    }
    if case.error.is_some() {
        return assert!(matches!(outcome.status, Some(1 | 3)), "it ended with {:?}", outcome.status);
    }
    outcome.succeeds();
    if let Some(values) = &case.values {
        let received = |object: &Json| {
            (object["metadata"]["name"].as_str().unwrap().to_owned(), object["data"]["values.json"].clone())
        };
        return assert_eq!(&got["objects"].as_array().unwrap().iter().map(received).collect::<Json>(), values);
    }
    let answer = folder.join("answer.json");
    if std::env::var_os("ORCH_RECORD").is_some() && !answer.exists() {
        let (outcome, theirs) = observe("helmfile", folder, &case);
        outcome.succeeds();
        std::fs::write(&answer, format!("{theirs:#}\n")).unwrap();
    }
    assert_eq!(got, serde_json::from_slice::<Json>(&std::fs::read(answer).unwrap()).unwrap());
}

fn check_all(prefix: &str) {
    let cases = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/cases")).unwrap();
    let mut folders: Vec<PathBuf> = cases.map(|entry| entry.unwrap().path()).collect();
    folders.retain(|folder| folder.file_name().unwrap().to_str().unwrap().starts_with(prefix));
    assert!(!folders.is_empty());
    let fails = |folder: &PathBuf| {
        std::panic::catch_unwind(|| check(folder)).inspect_err(|_| eprintln!("in {folder:?}")).is_err()
    };
    assert_eq!(folders.into_iter().filter(fails).collect::<Vec<_>>(), Vec::<PathBuf>::new());
}

macro_rules! groups {
    ($($name:ident: $prefix:literal,)+) => {
        $(#[test]
        fn $name() {
            check_all($prefix);
        })+

        #[test]
        fn every_case_is_in_a_group() {
            for entry in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/cases")).unwrap() {
                let name = entry.unwrap().file_name().into_string().unwrap();
                assert!([$($prefix),+].iter().any(|prefix| name.starts_with(prefix)), "{name}");
            }
        }
    };
}

groups! {
    generated_charts_render_as_in_helmfile: "chart-",
    state_values_have_helmfiles_precedence: "env-",
    template_functions_give_helmfiles_results: "func-",
    go_templates_run_as_in_go: "gotmpl-",
    hcl_values_are_evaluated_as_in_helmfile: "hcl-",
    hooks_fire_as_in_helmfile: "hook-",
    bad_input_is_refused_at_its_cause: "input-",
    what_later_versions_changed_is_accepted_or_named: "later-",
    parts_and_bases_layer_as_in_helmfile: "layer-",
    nested_files_inherit_what_they_do_in_helmfile: "nest-",
    projects_for_helmfile_0_load_by_its_rules: "old-",
    references_resolve_as_in_helmfile: "ref-",
    releases_inherit_and_render_as_in_helmfile: "release-",
    publicly_reported_traps_are_mended_or_named: "report-",
    selectors_and_needs_choose_as_in_helmfile: "select-",
    yaml_is_read_as_go_reads_it: "yaml-",
}
