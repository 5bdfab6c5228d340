//! Works out what a release gives its chart: values files, inline values, secrets and `set` entries.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::environment::as_copied_through_yaml;
use super::field::{Field, Spanned, mismatch};
use super::file::{Release, StateFile, explain_withheld, key_named_by};
use super::later_versions::{self, Patch};
use super::overridden;
use super::place::{IfMissing, Place};
use super::release_template::restore_origins;
use super::set_entries::{self, Assignment, SetFlag};
use super::slips::{self, Slip};
use super::state_values::top_level_map;
use super::world::{Documents, Evaluator, Reading, syntax_of};
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Origin, Result, Source, Text};
use crate::template::{Data, Syntax};
use crate::value::merge::{Rule, merge};
use crate::value::{Key, Kind, Value};
use crate::yaml::{self, Dialect};

const IN_CHART: &str = "chart://";

/// One values file for helm.
#[derive(Clone, Debug)]
pub struct Layer {
    pub name: String,
    pub yaml: Arc<str>,
    /// The same as helm reads it, with origins.
    pub documents: Arc<Vec<Value>>,
    /// What the file has beyond that.
    pub(super) unread: Vec<Value>,
}

/// A layer before the later ones are known.
enum Draft {
    Ready(Layer),
    Unresolved { name: Option<String>, document: Value, unread: Vec<Value> },
}

#[derive(Clone, Debug, Default)]
pub struct ReleaseValues {
    /// Lowest precedence first.
    pub layers: Vec<Layer>,
    /// In the order of their precedence, and above every layer.
    pub assignments: Vec<Assignment>,
    /// A list index is its decimal number.
    pub secret_paths: Vec<Vec<String>>,
    /// What references and encrypted files have given to the release, or to its file.
    pub secrets: Resolved,
    /// The layers that `--values` gave.
    flag_layers: Range<usize>,
    /// The library with which helmfile reads and writes them.
    dialect: Dialect,
}

impl ReleaseValues {
    /// What helmfile renders a generated chart with: `--values` lies beneath the release's own values, and
    /// `setString` and `env` are lost.
    pub fn for_generator(&self) -> Self {
        let mut values = self.clone();
        values.layers[..self.flag_layers.end].rotate_right(self.flag_layers.len());
        values.assignments.retain(|assignment| assignment.flag != SetFlag::String && !assignment.from_variable);
        Self { flag_layers: 0..self.flag_layers.len(), ..values }
    }

    /// The layers as helm merges them.
    pub fn merged(&self) -> Value {
        let documents = self.layers.iter().flat_map(|layer| layer.documents.iter()).filter(|d| !d.is_null());
        documents.fold(Value::empty_map(), |merged, document| merge(&merged, document, Rule::Replace))
    }

    /// The same with the assignments on top, which is all that the chart is given.
    pub fn with_assignments(&self) -> Value {
        self.assignments.iter().fold(self.merged(), |merged, assignment| {
            let sets_an_item = assignment.argument.split('=').next().is_some_and(|name| name.contains('['));
            merge(&merged, &assignment.tree, if sets_an_item { Rule::ByIndex } else { Rule::Replace })
        })
    }

    /// The layers as `helmfile write-values` merges them: first documents only, read by its own library.
    pub fn as_written(&self) -> Result<Value> {
        self.layers.iter().try_fold(Value::empty_map(), |merged, layer| {
            let text = Text::generated(&*layer.yaml, &Origin::named(&*layer.name));
            let document = yaml::parse(&text, self.dialect).or_else(|_| yaml::parse(&text, Dialect::V2))?;
            Ok(merge(&merged, &top_level_map(document)?, Rule::Replace))
        })
    }

    /// The file that `helmfile write-values` makes of them.
    pub fn written_file(&self) -> Result<String> {
        Ok(yaml::emit_as(&self.as_written()?, self.dialect))
    }
}

/// `--values` and `--set`.
#[derive(Clone, Debug, Default)]
pub struct ValueFlags {
    /// Absolute paths.
    pub files: Vec<std::path::PathBuf>,
    pub sets: Vec<String>,
}

/// Reads a file inside the release's chart.
pub type ChartFile<'a> = &'a dyn Fn(&str) -> Result<Option<Arc<[u8]>>>;

pub struct ValuesReader<'a> {
    evaluator: Evaluator,
    file: &'a StateFile,
    release: &'a Release,
    chart_file: ChartFile<'a>,
    /// One for the whole release, so that a change to `.Values` reaches its later files.
    data: Data,
    /// What patch templates may fall back on.
    release_values: Option<Value>,
    secret_paths: Vec<Vec<String>>,
}

impl<'a> ValuesReader<'a> {
    pub fn new(evaluator: &Evaluator, file: &'a StateFile, release: &'a Release, chart_file: ChartFile<'a>) -> Self {
        let values = release.changed_values.as_ref().unwrap_or(&file.values);
        let data = file.release_context(&release.as_seen_by_files(evaluator.rules), values);
        let evaluator = evaluator.with_secrets(Resolved::within(&file.secrets));
        Self { evaluator, file, release, chart_file, data, release_values: None, secret_paths: Vec::new() }
    }

    pub fn adding_secrets_to_its_file(self) -> Self {
        Self { evaluator: self.evaluator.with_secrets(self.file.secrets.clone()), ..self }
    }

    pub fn values(&mut self, flags: &ValueFlags) -> Result<ReleaseValues> {
        let values = self.read_layers(flags).and_then(|values| self.add_assignments(values, flags));
        self.finish(values)
    }

    /// Only the files and maps. Nothing under `set` is looked at, so nothing there can fail.
    pub fn values_without_sets(&mut self, flags: &ValueFlags) -> Result<ReleaseValues> {
        let values = self.read_layers(flags);
        self.finish(values)
    }

    /// What nobody can have meant among the release's `values`.
    pub fn slips(&self, values: &ReleaseValues, flags: &ValueFlags) -> Vec<Slip> {
        let of_state_values = || {
            let (meant, own) = (self.file.as_meant.as_ref()?, self.release);
            let mut namesakes = meant.releases.iter().filter(|release| release.spec.name == own.spec.name);
            let is_same = |release: &&Release| {
                release.spec.namespace == own.spec.namespace && release.kube_context == own.kube_context
            };
            let mut release = namesakes.clone().find(is_same).or_else(|| namesakes.next())?.clone();
            // It may come from the lock file.
            release.spec.version.clone_from(&own.spec.version);

            let evaluator = self.evaluator.reading_whole();
            let whole = ValuesReader::new(&evaluator, &meant.file, &release, self.chart_file).values(flags).ok()?;
            slips::of_unread(&meant.unread, values, &whole)
        };
        slips::find(values).into_iter().chain(of_state_values()).collect()
    }

    fn finish(&mut self, values: Result<ReleaseValues>) -> Result<ReleaseValues> {
        let mut values = values.map_err(|error| self.explain(error))?;
        slips::warn(&self.evaluator, self.file, &values);

        values.secret_paths = std::mem::take(&mut self.secret_paths);
        values.secrets = self.evaluator.secrets.clone();
        let is_secret = |value: &Value| !value.secrets(&self.evaluator.secrets).is_empty();
        let documents = values.layers.iter().flat_map(|layer| layer.documents.iter());
        for value in documents.chain(values.assignments.iter().map(|one| &one.tree)) {
            find_paths(value, &mut Vec::new(), &is_secret, &mut values.secret_paths);
        }
        Ok(values)
    }

    fn explain(&self, error: Diagnostic) -> Diagnostic {
        match key_named_by(&error, &self.file.values) {
            Some(_) if error.message().starts_with("`.Environment.Values` has no key") => {
                error.hint("`.Environment.Values` lacks the top-level `values` and the flags: use `.Values`")
            }
            _ => explain_withheld(error, &self.file.withheld),
        }
    }

    fn read_layers(&mut self, flags: &ValueFlags) -> Result<ReleaseValues> {
        let (spec, world) = (&self.release.spec, self.evaluator.world.clone());
        let dialect = self.evaluator.rules.yaml;
        let mut drafts = Vec::new();
        for entry in &spec.values {
            let entry = with_string_keys(&as_copied_through_yaml(entry), dialect);
            if entry.as_map().is_some() {
                drafts.push(Draft::Unresolved { name: None, document: entry, unread: Vec::new() });
            } else {
                let entry = self.resolved(&entry)?;
                drafts.extend(self.layer(&entry, &spec.values_path_prefix, "values file")?);
            }
        }
        for entry in &spec.secrets {
            drafts.extend(self.secret_layer(entry)?);
        }

        let mut layers = Vec::new();
        for draft in drafts.into_iter().rev() {
            layers.push(self.finished(draft, &layers)?);
        }
        layers.reverse();
        for document in layers.iter().flat_map(|layer: &Layer| layer.documents.iter()) {
            top_level_map(document.clone())?;
        }
        let flag_layers = layers.len()..layers.len() + flags.files.len();
        for path in &flags.files {
            layers.push(self.plain_layer(&world.text(path).map_err(|error| error.context("--values"))?)?);
        }
        Ok(ReleaseValues { layers, flag_layers, dialect, ..ReleaseValues::default() })
    }

    fn add_assignments(&self, mut values: ReleaseValues, flags: &ValueFlags) -> Result<ReleaseValues> {
        let spec = &self.release.spec;
        let (json_layer, assignments) = set_entries::assignments(&self.evaluator, self.file, spec, &flags.sets)?;
        values.layers.extend(json_layer.iter().map(inline_layer));
        Ok(ReleaseValues { assignments, ..values })
    }

    /// From here on, a template that fails with the state values alone sees the release's own beneath them.
    pub fn show_release_values(&mut self, values: &ReleaseValues) {
        self.release_values = Some(values.merged());
    }

    /// `entries` with the content of each file in place of its name, and references left as they are.
    pub fn embed(&self, entries: &[Value]) -> Result<Vec<Value>> {
        let content = |entry: &Value| {
            let Some(name) = entry.as_str().filter(|name| !name.starts_with(IN_CHART)) else {
                return Ok(Some(entry.clone()));
            };
            let name = Spanned::new(format!("{}{name}", self.release.spec.values_path_prefix), &entry.origin);
            let Some(path) = self.find(&name, "values file")? else { return Ok(None) };
            let text = self.render(&path, &self.evaluator.world.text(&path)?)?;
            top_level_map(self.evaluator.first_document(&text)?.first()).map(Some)
        };
        entries.iter().map(content).filter_map(Result::transpose).collect()
    }

    /// The YAML of each entry under `jsonPatches`, `strategicMergePatches` or `transformers`.
    pub fn patches(&mut self, entries: &[Value]) -> Result<Vec<Layer>> {
        let mut layers = Vec::new();
        for entry in entries {
            if let Some(draft) = self.layer(entry, "", "patch file")? {
                layers.push(self.finished(draft, &[])?);
            }
        }
        Ok(layers)
    }

    /// A file's text, rendered if its name makes it a template.
    fn render(&self, path: &Path, source: &Arc<Source>) -> Result<Text> {
        let Some(syntax) = syntax_of(path) else { return Ok(Text::of(source)) };
        let Place { folder, working_folder, .. } = &self.file.place;
        let folder = path.parent().filter(|parent| parent.is_absolute()).unwrap_or(folder);
        let render = |data: &Data| self.evaluator.render(syntax, &Text::of(source), data, folder, working_folder);
        let Some(release_values) = &self.release_values else { return render(&self.data) };

        let mut seen = self.file.values.clone();
        let text = render(&self.data).or_else(|_| {
            seen = merge(release_values, &self.file.values, Rule::Replace);
            render(&self.file.release_context(&self.release.spec, &seen))
        })?;
        Patch { file: self.file, release: self.release, path, source, seen: &seen, release_values }
            .warn(&self.evaluator);
        Ok(text)
    }

    /// The same for a manifest of the chart in `folder`, where helmfile forgives a missing key.
    pub fn render_manifest(&self, path: &Path, folder: &Path) -> Result<Text> {
        let syntax = syntax_of(path).filter(|syntax| *syntax != Syntax::Go).unwrap_or(Syntax::LaxGo);
        let text = Text::of(&self.evaluator.world.text(path)?);
        self.evaluator.render(syntax, &text, &self.data, folder, &self.file.place.working_folder)
    }

    fn layer(&self, entry: &Value, prefix: &str, what: &str) -> Result<Option<Draft>> {
        let name = match &entry.kind {
            Kind::Map(_) => return Ok(Some(Draft::Ready(inline_layer(entry)))),
            Kind::Str(name) => name,
            _ => return Err(mismatch("a file name or a map", entry)),
        };
        if let Some(inner) = name.strip_prefix(IN_CHART) {
            return self.chart_layer(inner, &entry.origin);
        }
        let Some(path) = self.find(&Spanned::new(format!("{prefix}{name}"), &entry.origin), what)? else {
            return Ok(None);
        };
        let source = self.evaluator.world.text(&path).map_err(|error| error.at(&entry.origin))?;
        self.file_layer(&path, &source).map(Some)
    }

    fn if_missing(&self) -> IfMissing {
        let (own, state) = (&self.release.spec, &self.file.spec);
        let config = own.missing_file_config.as_ref().or(state.missing_file_config.as_ref());
        IfMissing::new(own.missing_file_handler.or(state.missing_file_handler), config)
    }

    fn find(&self, name: &Spanned, what: &str) -> Result<Option<std::path::PathBuf>> {
        let mut found = self.file.place.find(&*self.evaluator.world, name, what, self.if_missing())?;
        if found.len() > 1 {
            return Err(Diagnostic::new(format!("`{name}` matches {} files, but may match only one", found.len()))
                .at(&name.origin)
                .hint("list the files one by one"));
        }
        Ok(found.pop().map(|file| file.path))
    }

    fn chart_layer(&self, inner: &str, origin: &Origin) -> Result<Option<Draft>> {
        let (inner, name) = (inner.trim_start_matches("./"), format!("{IN_CHART}{inner}"));
        match (self.chart_file)(inner).map_err(|error| error.at(origin))? {
            Some(bytes) => self.file_layer(Path::new(inner), &yaml::decode(&name, &bytes)?).map(Some),
            None => {
                let error = Diagnostic::new(format!("the chart has no file `{inner}`")).at(origin);
                self.if_missing().apply(&*self.evaluator.world, &name, "values file", || error).map(|()| None)
            }
        }
    }

    fn secret_layer(&self, entry: &Value) -> Result<Option<Draft>> {
        let (path, decrypted) = if entry.as_map().is_some() {
            (Default::default(), self.evaluator.decrypt_inline(&yaml::emit(entry)))
        } else {
            let name = format!("{}{}", self.release.spec.values_path_prefix, Spanned::decode(entry)?);
            let Some(path) = self.find(&Spanned::new(name, &entry.origin), "secrets file")? else { return Ok(None) };
            let decrypted = self.evaluator.decrypt(&path);
            (path, decrypted)
        };
        self.file_layer(&path, &decrypted.map_err(|error| error.at(&entry.origin))?).map(Some)
    }

    fn file_layer(&self, path: &Path, source: &Arc<Source>) -> Result<Draft> {
        if syntax_of(path).is_none() && !source.text.contains("ref+") {
            return self.plain_layer(source).map(Draft::Ready);
        }
        let (text, name) = (self.render(path, source)?, source.name.clone());
        if !text.as_str().contains("ref+") {
            let Documents { read: documents, unread } = self.evaluator.as_helm_reads(&text)?;
            return Ok(Draft::Ready(Layer { name, documents, unread, yaml: text.as_str().into() }));
        }
        // helmfile reads such a file and writes it anew, which changes `yes` and dates.
        let documents = self.evaluator.first_document(&text)?;
        let document = with_string_keys(&top_level_map(documents.first())?, self.evaluator.rules.yaml);
        Ok(Draft::Unresolved { name: Some(name), document, unread: documents.unread })
    }

    fn plain_layer(&self, source: &Arc<Source>) -> Result<Layer> {
        let evaluator = &self.evaluator;
        let Documents { read: documents, unread } =
            evaluator.parse_once(source, Reading::HelmValues, |text| evaluator.as_helm_reads(text))?;
        Ok(Layer { name: source.name.clone(), yaml: source.text.as_str().into(), documents, unread })
    }

    /// Resolves the references that none of the `later` layers replaces.
    fn finished(&mut self, draft: Draft, later: &[Layer]) -> Result<Layer> {
        let (name, document, unread) = match draft {
            Draft::Ready(layer) => return Ok(layer),
            Draft::Unresolved { name, document, unread } => (name, document, unread),
        };

        // The documents of one file are merged with each other first, and `write-values` reads only the first.
        let later = later.iter().filter(|layer| layer.documents.len() == 1).map(|layer| &layer.documents[0]);
        let (open, replaced) = overridden::split(&document, &later.collect::<Vec<_>>());
        let layer = inline_layer(&merge(&replaced, &self.resolved(&open)?, Rule::Replace));
        Ok(Layer { name: name.unwrap_or(layer.name), unread, ..layer })
    }

    fn resolved(&mut self, value: &Value) -> Result<Value> {
        find_paths(
            value,
            &mut Vec::new(),
            &|value| value.as_str().is_some_and(|text| text.contains("ref+")),
            &mut self.secret_paths,
        );
        let resolved = self.evaluator.resolve_references(&self.file.place.working_folder, value)?;
        later_versions::warn_of_map_fragments(&self.evaluator, value, &resolved);
        Ok(resolved)
    }
}

fn inline_layer(values: &Value) -> Layer {
    let yaml = yaml::emit(values);
    let mut document =
        yaml::parse(&Text::generated(&yaml, &values.origin), Dialect::V2).unwrap_or_else(|_| values.clone());
    restore_origins(&mut document, values);
    let name = format!("the values at {}", values.origin);
    Layer { name, yaml: yaml.into(), documents: Arc::new(vec![document]), unread: Vec::new() }
}

/// `0x10: a` becomes `"16": a`.
fn with_string_keys(value: &Value, dialect: Dialect) -> Value {
    let key = |key: &Key| match key.non_string.then(|| Value::from(yaml::plain_scalar(&key.text, dialect))) {
        Some(typed) => Key { text: typed.text().unwrap_or("null".into()).into(), non_string: false, ..key.clone() },
        None => key.clone(),
    };
    match &value.kind {
        Kind::List(items) => {
            Value::from(items.iter().map(|item| with_string_keys(item, dialect)).collect::<Vec<_>>()).at(&value.origin)
        }
        Kind::Map(map) => {
            map.iter().map(|(k, item)| (key(k), with_string_keys(item, dialect))).collect::<Value>().at(&value.origin)
        }
        _ => value.clone(),
    }
}

fn find_paths(value: &Value, path: &mut Vec<String>, wanted: &impl Fn(&Value) -> bool, found: &mut Vec<Vec<String>>) {
    let mut descend = |step: String, item: &Value| {
        path.push(step);
        find_paths(item, path, wanted, found);
        path.pop();
    };
    match &value.kind {
        Kind::List(items) => items.iter().enumerate().for_each(|(index, item)| descend(index.to_string(), item)),
        Kind::Map(map) => map.iter().for_each(|(key, item)| descend(key.as_str().to_owned(), item)),
        _ if !path.is_empty() && wanted(value) => found.push(path.clone()),
        _ => {}
    }
}
