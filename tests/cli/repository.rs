//! The repository keeps to its own rules.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::Project;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The code of a module's files, without their tests.
fn product_code(module: &str) -> Vec<(PathBuf, String)> {
    let folder = root().join("src").join(module);
    let is_product = |file: &PathBuf| !file.strip_prefix(&folder).unwrap().to_string_lossy().contains("tests");
    let code = |file: PathBuf| (file.clone(), read(file).split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned());
    files(&folder, "rs").into_iter().filter(is_product).map(code).collect()
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/**/*.{extension}", folder.display());
    glob::glob(&pattern).unwrap().map(Result::unwrap).collect()
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

/// The groups of `mod` lines in lib.rs.
fn layers() -> Vec<Vec<String>> {
    let modules = |group: &str| {
        group.lines().filter_map(|line| Some(line.strip_prefix("mod ")?.strip_suffix(';')?.to_owned())).collect()
    };
    read("src/lib.rs").split("\n\n").map(modules).filter(|group: &Vec<String>| !group.is_empty()).collect()
}

#[test]
fn a_module_uses_only_those_declared_before_it() {
    let (layers, path) = (layers(), Regex::new(r"crate::(\{[^;]*|\w+)").unwrap());
    assert!(layers.len() > 10);
    for (place, module) in
        layers.iter().enumerate().flat_map(|(place, group)| group.iter().map(move |module| (place, module)))
    {
        for (file, code) in product_code(module) {
            for found in path.captures_iter(&code) {
                let mut later = layers[place..].iter().flatten().filter(|other| *other != module);
                let used = later
                    .find(|other| found[1].split(|letter: char| !letter.is_alphanumeric()).any(|word| word == *other));
                assert_eq!(used, None, "{} uses a module that is not before it", file.display());
            }
        }
    }
}

#[test]
fn the_command_reference_is_up_to_date() {
    let reference = Project::new().orch("reference").succeeds().stdout;
    assert!(
        read("docs/commands.md").ends_with(&reference),
        "put the output of `orch reference` at the end of docs/commands.md"
    );
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    for page in
        files(&root().join("docs"), "md").into_iter().chain(["README.md", "CHANGELOG.md"].map(|name| root().join(name)))
    {
        for found in link.captures_iter(&read(&page)) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let leads =
                target.exists() && found.get(2).is_none_or(|anchor| has_heading(&read(&target), anchor.as_str()));
            assert!(leads, "{} links to {}", page.display(), &found[0]);
        }
    }
}

/// By GitHub's rule for anchors.
fn has_heading(page: &str, anchor: &str) -> bool {
    let is_kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
    let titles = page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    titles
        .map(|title| title.to_lowercase().replace(' ', "-"))
        .any(|title| title.chars().filter(is_kept).eq(anchor.chars()))
}

#[test]
fn the_workflows_pass_actionlint() {
    Project::new().copy(".github/workflows").run("actionlint", &["ci.yaml", "release.yaml"]).succeeds();
}

#[test]
fn the_action_installs_the_binary_of_its_own_version_and_refuses_a_damaged_one() {
    let action: serde_json::Value = serde_yaml::from_str(&read("action.yml")).unwrap();
    let script = action["runs"]["steps"][0]["run"].as_str().unwrap();
    let tag = concat!("v", env!("CARGO_PKG_VERSION"));
    let name = format!("orch-{tag}-linux-{}", std::env::consts::ARCH);
    let release = format!("team/orch/releases/download/{tag}");

    let mut project = Project::new();
    let here = project.path("").display().to_string();
    project.set("GITHUB_SERVER_URL", &format!("file://{here}")).set("REPOSITORY", "team/orch");
    project.set("GITHUB_ACTION_PATH", env!("CARGO_MANIFEST_DIR")).set("RUNNER_TEMP", &here);
    project
        .set("GITHUB_PATH", &format!("{here}/path"))
        .write(&format!("{release}/{name}/orch"), "#!/bin/sh\necho runs");
    let pack =
        format!("cd {release} && tar czf {name}.tar.gz {name} && sha256sum {name}.tar.gz > {name}.tar.gz.sha256");
    project.run("sh", &["-c", &pack]).succeeds();

    project.run("bash", &["-eo", "pipefail", "-c", script]).succeeds();
    let path = project.read("path");
    project.run(&format!("{}/orch", path.trim()), &[]).mentions("runs");

    project.write(&format!("{release}/{name}.tar.gz"), "damaged");
    project.run("bash", &["-eo", "pipefail", "-c", script]).exits(1).mentions("FAILED");
    assert_eq!(project.read("path"), path);
}
