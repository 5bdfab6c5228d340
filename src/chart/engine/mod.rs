//! Runs the templates of a chart and of its subcharts, with one set of names.

mod capabilities;
mod chance;
mod files;
mod formats;
mod functions;
mod objects;
mod secrets;
mod toml;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use bstr::ByteSlice;
pub(super) use functions::Functions;
pub(super) use secrets::disguise_values;

use self::chance::Chances;
use self::secrets::Follower;
use super::load::TemplateFile;
use super::trace::Trace;
use super::values::{Instance, table};
use super::{Dialect, Reads, Request};
use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::template::go::{Bytes, Data, Dict, Executor, Names, Origins, Template};

/// What Go prints for a missing value, and Helm then removes.
const NO_VALUE: &str = "<no value>";

pub(super) struct Output {
    /// By template.
    pub files: BTreeMap<String, String>,
    pub reads: Reads,
    pub trace: Trace,
}

/// What the functions of one render share.
struct Run<'a> {
    request: &'a Request<'a>,
    dialect: Dialect,
    origins: Origins,
    reads: Rc<RefCell<Reads>>,
    chances: Chances,
    secrets: Follower<'a>,
    trace: RefCell<Trace>,
    /// What `tpl` has parsed, by its text.
    parsed: RefCell<HashMap<Vec<u8>, Rc<Template>>>,
}

/// A template, and what it runs with.
struct Entry<'a> {
    file: &'a TemplateFile,
    top: Rc<Dict>,
    base_path: Bytes,
}

/// What every chart of the release sees alike.
struct Shared {
    release: Data,
    capabilities: Data,
}

pub(super) fn run(root: &Instance, values: &Rc<Dict>, request: &Request, origins: Origins) -> Result<Output> {
    let dialect = root.chart.dialect;
    let reads = Rc::<RefCell<Reads>>::default();
    let release = Rc::new(objects::release(&request.release));
    let release_watch = release.watch();
    let shared = Shared {
        release: Data::Map(release),
        capabilities: capabilities::object(request.cluster.clone(), reads.clone(), dialect),
    };

    let mut by_name = BTreeMap::new();
    add_templates(root, &root.name, values, &shared, &mut by_name);
    // Deeper files come first, so that the definitions of a parent replace those of its subcharts.
    let mut entries: Vec<(String, Entry)> = by_name.into_iter().rev().collect();
    entries.sort_by_cached_key(|(name, _)| std::cmp::Reverse(name.matches('/').count()));
    let mut names = Names::default();
    for (name, entry) in &entries {
        names.add(name, entry.file.parsed(dialect)?);
    }

    let run = Run {
        request,
        dialect,
        origins,
        reads,
        chances: Chances::default(),
        secrets: Follower::new(request.secrets),
        trace: RefCell::default(),
        parsed: RefCell::default(),
    };
    let executor = Executor::over(&names, &run, origins);
    let mut files = BTreeMap::new();
    for (name, entry) in entries.iter().filter(|(name, _)| !is_partial(name)) {
        files.insert(name.clone(), run.render(&executor, name, entry)?);
    }

    for text in files.values() {
        run.secrets.wrote(text);
    }
    let was_read = |key| release_watch.was_read_whole() || release_watch.below(key).is_some();
    let reads = Reads {
        revision: was_read("Revision"),
        phase: was_read("IsInstall") || was_read("IsUpgrade"),
        ..run.reads.take()
    };
    Ok(Output { files, reads, trace: run.trace.take() })
}

fn is_partial(name: &str) -> bool {
    name.rsplit('/').next().is_some_and(|base| base.starts_with('_'))
}

/// Returns the top value of the chart's templates.
fn add_templates<'a>(
    instance: &Instance<'a>,
    path: &str,
    values: &Rc<Dict>,
    shared: &Shared,
    all: &mut BTreeMap<String, Entry<'a>>,
) -> Rc<Dict> {
    let chart = instance.chart;
    let subcharts = Dict::new();
    for subchart in &instance.subcharts {
        let name = subchart.name.as_str();
        let own = table(values, name).unwrap_or_else(|| Rc::new(Dict::new()));
        subcharts.insert(
            name.into(),
            Data::Map(add_templates(subchart, &format!("{path}/charts/{name}"), &own, shared, all)),
        );
    }

    let top = Rc::new(Dict::from_iter([
        ("Chart", objects::chart(instance, !path.contains('/'))),
        ("Files", files::object(&chart.files)),
        ("Release", shared.release.clone()),
        ("Capabilities", shared.capabilities.clone()),
        ("Values", objects::as_values(values, chart.dialect)),
        ("Subcharts", subcharts.into()),
    ]));
    let base_path = Bytes::from(format!("{path}/templates").as_str());
    for file in chart.templates.iter().filter(|file| !chart.metadata.is_library() || is_partial(&file.name)) {
        all.insert(format!("{path}/{}", file.name), Entry { file, top: top.clone(), base_path: base_path.clone() });
    }
    top
}

impl Run<'_> {
    fn render(&self, executor: &Executor, name: &str, entry: &Entry) -> Result<String> {
        let template = Dict::from_iter([("Name", name.into()), ("BasePath", entry.base_path.clone().into())]);
        entry.top.insert("Template".into(), objects::as_values(&Rc::new(template), self.dialect));
        let top = objects::as_values(&entry.top, self.dialect);

        let output =
            self.chances.within_file(name, &self.reads, || executor.run_named(name, &top, &Origin::default()))?;
        if self.origins == Origins::Kept {
            self.trace.borrow_mut().files.insert(name.to_owned(), output.clone().finish()?);
        }
        let text = output.as_bytes().replace(NO_VALUE, "");
        // Each file counts as work, so that many of them cannot fill the memory.
        crate::template::go::budget::spend(text.len() / 8);
        String::from_utf8(text).map_err(|_| Diagnostic::unsupported(format!("{name} prints bytes that are not UTF-8")))
    }
}
