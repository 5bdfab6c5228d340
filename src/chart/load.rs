//! Sorts a chart's files into metadata, values, templates and subcharts.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::Dialect;
use super::engine::Functions;
use super::metadata::Metadata;
use super::values::{self, Schema};
use crate::diagnostic::{Diagnostic, Result, Source, Text};
use crate::memo::Memo;
use crate::template::go::{self, Template, Unit};
use crate::value::Map;
use crate::yaml;

/// Helm's own limits.
const LARGEST_FILE: usize = 5 << 20;
const LARGEST_CHART: usize = 100 << 20;
const DEEPEST_SUBCHART: usize = 32;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A chart that any number of threads can render. Each template is parsed once, when it is first needed.
pub struct Chart {
    pub(super) dialect: Dialect,
    pub(super) metadata: Metadata,
    pub(super) values: Arc<Map>,
    pub(super) schema: Option<Schema>,
    pub(super) templates: Vec<TemplateFile>,
    /// `.Files`, in the order in which Helm walks a folder.
    pub(super) files: Vec<(String, Arc<[u8]>)>,
    pub(super) subcharts: Vec<Chart>,
}

pub(super) struct TemplateFile {
    /// Such as `templates/service.yaml`.
    pub name: String,
    /// What messages call it.
    label: String,
    content: Arc<[u8]>,
    parsed: OnceLock<Result<(Text, Arc<Template>)>>,
    libraries: Option<Arc<Libraries>>,
}

/// The parsed templates of library charts, by their text. Most charts of one maker carry the same.
#[derive(Default)]
pub struct Libraries(Memo<(Arc<[u8]>, Dialect), Arc<Template>>);

type File<'a> = (&'a str, &'a Arc<[u8]>);

impl Chart {
    /// `files` are by their path within the chart, with subcharts unpacked under `charts/`. Messages put `label`
    /// before these paths.
    pub fn load(files: &[(String, Arc<[u8]>)], label: &str, dialect: Dialect) -> Result<Self> {
        let sizes = || files.iter().map(|(_, content)| content.len());
        if sizes().any(|size| size > LARGEST_FILE) || sizes().sum::<usize>() >= LARGEST_CHART {
            return Err(Diagnostic::unsupported("the chart is larger than Helm allows"));
        }

        let mut files: Vec<File> = files.iter().map(|(path, content)| (path.as_str(), content)).collect();
        files.sort_by(|a, b| a.0.split('/').cmp(b.0.split('/')));
        Self::assemble(&files, label, dialect, 0)
    }

    fn assemble(files: &[File], label: &str, dialect: Dialect, depth: usize) -> Result<Self> {
        if depth > DEEPEST_SUBCHART {
            let message = format!("subcharts are nested deeper than the limit of {DEEPEST_SUBCHART}");
            return Err(Diagnostic::new(message).over_limit());
        }
        let mut chart = Self {
            dialect,
            metadata: read_metadata(files, label)?,
            values: Arc::default(),
            schema: None,
            templates: Vec::new(),
            files: Vec::new(),
            subcharts: Vec::new(),
        };

        let mut subcharts: BTreeMap<&str, Vec<File>> = BTreeMap::new();
        for &(path, stored) in files {
            let content = stored.strip_prefix(BYTE_ORDER_MARK).map_or_else(|| stored.clone(), Arc::from);
            let label = || format!("{label}/{path}");
            match (path, path.strip_prefix("charts/")) {
                ("Chart.yaml" | "Chart.lock", _) => {}
                ("requirements.yaml" | "requirements.lock", _) if chart.metadata.api_version != "v1" => {}
                ("values.yaml", _) => chart.values = values::read(&source(label(), &content)?, dialect)?,
                ("values.schema.json", _) => chart.schema = Some(Schema::new(label(), content, dialect)),
                (".helmignore", _) if has_unusual_patterns(&content) => {
                    return Err(Diagnostic::unsupported(format!("{} has an unusual pattern", label())));
                }
                _ if path.starts_with("templates/") => {
                    let (name, parsed) = (path.to_owned(), OnceLock::new());
                    chart.templates.push(TemplateFile { name, label: label(), content, parsed, libraries: None });
                }
                (_, Some(inside)) if !path.ends_with(".prov") => {
                    let (folder, rest) = inside.split_once('/').unwrap_or((inside, ""));
                    subcharts.entry(folder).or_default().push((rest, stored));
                }
                _ => chart.files.push((path.to_owned(), content)),
            }
        }

        for (folder, files) in subcharts.into_iter().filter(|(folder, _)| !folder.starts_with(['_', '.'])) {
            chart.subcharts.push(Self::assemble(&files, &format!("{label}/charts/{folder}"), dialect, depth + 1)?);
        }
        Ok(chart)
    }

    pub fn share_libraries(&mut self, libraries: &Arc<Libraries>) {
        for file in self.templates.iter_mut().filter(|_| self.metadata.is_library()) {
            file.libraries = Some(libraries.clone());
        }
        self.subcharts.iter_mut().for_each(|subchart| subchart.share_libraries(libraries));
    }
}

impl TemplateFile {
    pub fn parsed(&self, dialect: Dialect) -> Result<Unit<'_>> {
        let parse = || {
            let text = Text::of(&source(self.label.clone(), &self.content)?);
            let own = || go::parse(&text, &Functions(dialect)).map(Arc::new);
            // A shared error would name the file of another chart.
            let shared = self.libraries.as_ref().and_then(|all| all.0.get((self.content.clone(), dialect), own).ok());
            let template = shared.map_or_else(own, Ok)?;
            Ok((text, template))
        };
        let (text, template) = self.parsed.get_or_init(parse).as_ref().map_err(Diagnostic::clone)?;
        Ok(Unit { template, text })
    }
}

fn read_metadata(files: &[File], label: &str) -> Result<Metadata> {
    let document = |name: &str| {
        let (_, content) = files.iter().find(|(path, _)| *path == name)?;
        let content = content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content);
        let source = source(format!("{label}/{name}"), content);
        Some(source.and_then(|source| yaml::parse(&Text::of(&source), yaml::Dialect::V2)))
    };
    let own = document("Chart.yaml").ok_or_else(|| Diagnostic::unsupported(format!("{label} has no Chart.yaml")))?;

    let mut metadata = Metadata::default();
    metadata.update(&own?)?;
    if metadata.api_version.is_empty() {
        metadata.api_version = "v1".to_owned();
    }
    if let Some(requirements) = document("requirements.yaml") {
        metadata.update(&requirements?)?;
    }
    for lock in ["Chart.lock", "requirements.lock"].into_iter().filter_map(document) {
        lock?;
    }
    metadata.check()?;
    Ok(metadata)
}

fn source(label: String, content: &[u8]) -> Result<Arc<Source>> {
    match str::from_utf8(content) {
        Ok(text) => Ok(Source::new(label, text)),
        Err(_) => Err(Diagnostic::unsupported(format!("{label} is not UTF-8"))),
    }
}

/// Whether Helm may refuse a pattern, or match it in a way that orch's reading of a folder does not.
fn has_unusual_patterns(helmignore: &[u8]) -> bool {
    let is_unusual = |line: &str| {
        line.contains("**") || line.contains('\\') || line.matches('[').count() != line.matches(']').count()
    };
    String::from_utf8_lossy(helmignore).lines().map(str::trim).any(|line| !line.starts_with('#') && is_unusual(line))
}
