//! Each job at one size and at ten times that, and input that must be refused.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Map, Value as Json, json};

use super::measure::{Usage, measure, measure_refusal};
use super::{LATENCY, command, link, platform, projects};
use crate::files;
use crate::lab::Lab;

struct Bench<'a> {
    lab: Lab,
    orch: &'a Path,
}

/// Writes a project of a size into a folder, and returns orch's arguments.
type Project = fn(&Bench, &Path, usize) -> Result<String>;

const JOBS: [(&str, usize, Project); 13] = [
    ("`list`, releases", 400, listed),
    ("Files with a hook", 100, hooks),
    ("Files with `exec`", 100, commands),
    ("Contexts in the kubeconfig", 60, contexts),
    ("Releases that ignore most of a shared values file", 50, shared_values),
    ("`explain`, services in a values file", 800, explained),
    ("`outdated`, environments", 30, outdated),
    ("Policies, and as many releases", 500, policies),
    ("Releases with 20 needs", 500, needs),
    ("Needs, under `--shard`", 500, sharded),
    ("A rollout's plan with latency, contexts", 12, rollout_plan),
    ("A wave under `--concurrency 4`, contexts", 5, wave),
    ("No change with latency, releases with ten revisions", 120, revisions),
];
const REFUSALS: [(&str, Project); 4] = [
    ("A Jinja loop that doubles a text", doubling),
    ("A Jinja loop that nests a list", nesting),
    ("A schema whose branches multiply", branches),
    ("Huge indexes in `set`", indexes),
];
const REVISIONS: usize = 10;

pub fn run(orch: &Path) -> Result<()> {
    let bench = Bench { lab: Lab::start_without_controllers(&["east"])?, orch };
    let prepared = |name: String, project: Project, size| {
        let folder = bench.lab.folder().join(&name);
        files::write(&folder.join("chart/Chart.yaml"), "{apiVersion: v2, name: small, version: 1.0.0}")?;
        command(&bench.lab, orch, &name, &project(&bench, &folder, size)?)
    };

    println!("\n| Job | Sizes | Time | Processor time | Peak memory | Ten times the size takes |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (number, (name, size, project)) in JOBS.into_iter().enumerate() {
        let usage = |size| measure(&mut prepared(format!("job{number}-{size}"), project, size)?, 1);
        let (small, large) = (usage(size)?, usage(10 * size)?);
        let times = format!("{:.2}, {:.2} s", small.seconds, large.seconds);
        let work = format!("{:.2}, {:.2} s", small.processor_seconds, large.processor_seconds);
        let memory = format!("{:.0}, {:.0} MB", small.megabytes, large.megabytes);
        println!(
            "| {name} | {size}, {} | {times} | {work} | {memory} | {:.1} times |",
            10 * size,
            large.seconds / small.seconds
        );
    }

    println!("\n| Refused | Time | Peak memory |\n|---|--:|--:|");
    for (number, (name, project)) in REFUSALS.into_iter().enumerate() {
        let Usage { seconds, megabytes, .. } = measure_refusal(&mut prepared(format!("refusal{number}"), project, 0)?)?;
        println!("| {name} | {seconds:.2} s | {megabytes:.0} MB |");
    }
    Ok(())
}

fn release(number: usize, mut more: Json) -> Json {
    more["name"] = format!("app{number}").into();
    more["chart"] = more.get("chart").cloned().unwrap_or("./chart".into());
    more
}

fn declare(folder: &Path, count: usize, more: impl Fn(usize) -> Json) -> Result<()> {
    let releases: Vec<_> = (0..count).map(|number| release(number, more(number))).collect();
    files::write(&folder.join("helmfile.yaml"), serde_yaml::to_string(&json!({"releases": releases}))?)
}

/// A state file whose environments `zone0` and on each have the context of their name.
fn declare_zones(folder: &Path, count: usize, rest: &Json) -> Result<()> {
    let zone = |number| (format!("zone{number}"), json!({"kubeContext": format!("zone{number}")}));
    let environments = json!({"environments": (0..count).map(zone).collect::<Map<_, _>>()});
    let waves = json!({"rollout": {"waves": [{"name": "all", "environments": ["zone*"]}]}});
    files::write(&folder.join("orch.yaml"), waves)?;
    let parts = [serde_yaml::to_string(&environments)?, serde_yaml::to_string(rest)?];
    files::write(&folder.join("helmfile.yaml.gotmpl"), parts.join("---\n"))
}

fn write_services(folder: &Path, count: usize) -> Result<()> {
    let service =
        |number| (format!("service{number}"), json!({"image": format!("team/service{number}"), "env": {"A": "one"}}));
    files::write(&folder.join("services.yaml"), serde_yaml::to_string(&(0..count).map(service).collect::<Map<_, _>>())?)
}

fn through(bench: &Bench, latency: Duration, zones: usize, arguments: &str) -> Result<String> {
    Ok(format!("KUBECONFIG={} {arguments}", link::kubeconfig(&bench.lab, latency, zones)?.display()))
}

fn listed(_: &Bench, folder: &Path, size: usize) -> Result<String> {
    projects::teams(&folder.join("teams"), size, 20, &[])?;
    Ok("--file teams/helmfile.yaml list --skip-charts".to_owned())
}

fn in_each_file(folder: &Path, size: usize, first_line: &str) -> Result<String> {
    for number in 0..size {
        let releases = json!([release(number, json!({"chart": "../chart"}))]);
        files::write(
            &folder.join(format!("parts/{number:04}.yaml.gotmpl")),
            format!("{first_line}\nreleases: {releases}"),
        )?;
    }
    files::write(&folder.join("helmfile.yaml"), "helmfiles: [parts/*.gotmpl]")?;
    Ok("template".to_owned())
}

fn hooks(_: &Bench, folder: &Path, size: usize) -> Result<String> {
    in_each_file(folder, size, "hooks: [{events: [prepare], command: 'true'}]")
}

fn commands(_: &Bench, folder: &Path, size: usize) -> Result<String> {
    in_each_file(folder, size, r#"# {{ exec "true" (list) }}"#)
}

fn contexts(bench: &Bench, folder: &Path, size: usize) -> Result<String> {
    declare(folder, size, |number| json!({"kubeContext": format!("zone{number}")}))?;
    through(bench, Duration::ZERO, size, "template")
}

fn shared_values(_: &Bench, folder: &Path, size: usize) -> Result<String> {
    write_services(folder, 100)?;
    declare(folder, size, |_| json!({"values": ["services.yaml"]}))?;
    Ok("template".to_owned())
}

fn explained(_: &Bench, folder: &Path, size: usize) -> Result<String> {
    write_services(folder, size)?;
    declare(folder, 1, |_| json!({"values": ["services.yaml"]}))?;
    Ok("explain app0".to_owned())
}

fn outdated(_: &Bench, folder: &Path, size: usize) -> Result<String> {
    let versions: Vec<_> = (0..500).map(|minor| json!({"version": format!("1.{minor}.0")})).collect();
    files::write(&folder.join("site/index.yaml"), json!({"apiVersion": "v1", "entries": {"small": versions}}))?;
    let repository = json!({"name": "site", "url": platform::serve(folder.join("site"))?});
    let releases: Vec<_> =
        (0..20).map(|number| release(number, json!({"chart": "site/small", "version": "1.0.0"}))).collect();
    declare_zones(folder, size, &json!({"repositories": [repository], "releases": releases}))?;
    Ok("-e * outdated".to_owned())
}

fn policies(_: &Bench, folder: &Path, size: usize) -> Result<String> {
    let policy = |number| json!({"selector": format!("name=app{number}"), "ignoredValues": ["legacy"]});
    files::write(&folder.join("orch.yaml"), json!({"policies": (0..size).map(policy).collect::<Vec<_>>()}))?;
    declare(folder, size, |_| json!({"namespace": "default"}))?;
    Ok("template".to_owned())
}

fn needs(_: &Bench, folder: &Path, size: usize) -> Result<String> {
    let before = |number: usize| (number.saturating_sub(20)..number).map(|need| format!("app{need}"));
    declare(folder, size, |number| json!({"namespace": "default", "needs": before(number).collect::<Vec<_>>()}))?;
    Ok("diff".to_owned())
}

fn sharded(bench: &Bench, folder: &Path, size: usize) -> Result<String> {
    needs(bench, folder, size).map(|_| "diff --shard 1/2".to_owned())
}

fn declare_release_in_each_zone(folder: &Path, size: usize) -> Result<()> {
    let name = format!("of{size}-{{{{ .Environment.Name }}}}");
    declare_zones(folder, size, &json!({"releases": [{"name": name, "chart": "./chart"}]}))
}

fn rollout_plan(bench: &Bench, folder: &Path, size: usize) -> Result<String> {
    declare_release_in_each_zone(folder, size)?;
    through(bench, LATENCY, size, "rollout --dry-run")
}

fn wave(bench: &Bench, folder: &Path, size: usize) -> Result<String> {
    declare_release_in_each_zone(folder, size)?;
    through(bench, Duration::ZERO, size, "rollout --concurrency 4")
}

/// Installing so many would take minutes, so all but one release are copies of its record that no file names.
fn revisions(bench: &Bench, folder: &Path, size: usize) -> Result<String> {
    let namespace = format!("revisions{size}");
    declare(folder, 1, |_| json!({"namespace": namespace}))?;
    measure(&mut command(&bench.lab, bench.orch, &folder.to_string_lossy(), "apply")?, 1)?;

    let (api, secrets) = (bench.lab.api("east"), format!("/api/v1/namespaces/{namespace}/secrets"));
    let mut record =
        api.get(&format!("{secrets}/sh.helm.release.v1.app0.v1"))?.context("orch has installed nothing")?;
    let (mut labels, annotations) = (record["metadata"]["labels"].clone(), record["metadata"]["annotations"].clone());
    for number in 0..size * REVISIONS {
        let (name, revision) = (format!("other{}", number / REVISIONS), number % REVISIONS + 1);
        labels["status"] = if revision == REVISIONS { "deployed" } else { "superseded" }.into();
        (labels["name"], labels["version"]) = (name.clone().into(), revision.to_string().into());
        let name = format!("sh.helm.release.v1.{name}.v{revision}");
        record["metadata"] = json!({"name": name, "labels": labels, "annotations": annotations});
        api.create(&secrets, &record)?;
    }
    through(bench, LATENCY, 0, "apply")
}

fn in_jinja(folder: &Path, text: &str) -> Result<String> {
    files::write(&folder.join("helmfile.yaml.j2"), format!("# {text}\nreleases: []")).map(|()| "list".to_owned())
}

fn doubling(_: &Bench, folder: &Path, _: usize) -> Result<String> {
    in_jinja(folder, "{% set n = namespace(s='a') %}{% for _ in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}")
}

fn nesting(_: &Bench, folder: &Path, _: usize) -> Result<String> {
    let loops = "{% for _ in range(9999) %}{% for _ in range(9999) %}{% set n.s = [n.s] %}{% endfor %}{% endfor %}";
    in_jinja(folder, &format!("{{% set n = namespace(s=[]) %}}{loops}"))
}

fn branches(_: &Bench, folder: &Path, _: usize) -> Result<String> {
    let level = |number: usize| {
        let next = json!({"$ref": format!("#/$defs/level{}", number + 1)});
        (format!("level{number}"), if number < 40 { json!({"anyOf": [next, next]}) } else { json!(false) })
    };
    let schema = json!({"$ref": "#/$defs/level0", "$defs": (0..=40).map(level).collect::<Map<_, _>>()});
    files::write(&folder.join("chart/values.schema.json"), schema)?;
    declare(folder, 1, |_| json!({})).map(|()| "template".to_owned())
}

fn indexes(_: &Bench, folder: &Path, _: usize) -> Result<String> {
    let entries: Vec<_> = (0..10_000).map(|number| json!({"name": format!("a{number}[65536]"), "value": 1})).collect();
    declare(folder, 1, |_| json!({"set": entries})).map(|()| "template".to_owned())
}
