//! Makes a chart of manifests or a kustomization, and alters one with dependencies, a namespace and patches.

use std::path::Path;
use std::sync::Arc;

use super::archive::Files;
use super::chart::{Form, METADATA, document, text_at};
use super::dependencies::{REQUIREMENTS, declared};
use super::folder::{file_name, read_folder, write_folder};
use super::locate::Location;
use super::{Chart, ChartRequest, Sources, namespace};
use crate::diagnostic::{Diagnostic, Result, Text};
use crate::helm::Values;
use crate::state::{self, Layer};
use crate::value::Value;
use crate::yaml::{self, Dialect};

pub type Template<'a> = &'a dyn Fn(&Path, &[String]) -> Result<String>;

pub struct Customization<'a> {
    pub json_patches: Vec<Layer>,
    pub strategic_merge_patches: Vec<Layer>,
    pub transformers: Vec<Layer>,
    pub values: &'a Values,
    /// Runs `helm template` on a chart with the release's name, namespace and values, and these further arguments.
    /// It leaves out `setString`, as helmfile does, and the post-renderer, which runs on the generated chart.
    pub template: Template<'a>,
    /// Renders a manifest that ends in `.gotmpl` or `.j2` with the release's template data, from within a folder.
    pub render: &'a dyn Fn(&Path, &Path) -> Result<String>,
    /// Is shown the documents of each plain manifest.
    pub inspect: &'a dyn Fn(&[Value]),
    pub include_crds: bool,
}

impl Customization<'_> {
    fn has_patches(&self) -> bool {
        [&self.json_patches, &self.strategic_merge_patches, &self.transformers].iter().any(|list| !list.is_empty())
    }
}

fn emitted(document: &Value) -> Arc<[u8]> {
    yaml::emit(document).into_bytes().into()
}

impl Sources {
    /// The chart to install: the release's own if nothing needs generating. Any other lives in a private folder.
    pub fn generate(&self, request: &ChartRequest, customization: &Customization) -> Result<Arc<Chart>> {
        let (chart, spec) = (self.chart(request)?, &request.release.spec);
        let rendered = chart.form != Form::Chart || !spec.force_namespace.is_empty() || customization.has_patches();
        if !rendered && spec.dependencies.is_empty() {
            return Ok(chart);
        }
        // Once there is anything to generate, helmfile prefers a kustomization to a Chart.yaml beside it.
        let chart = chart.as_kustomization(&spec.version).map_or(chart, Arc::new);
        let rendered = rendered || chart.form != Form::Chart;
        let generated = self.generated_files(&chart, request, customization).and_then(|files| {
            let folder = self.store.private_folder()?.join(&chart.name);
            write_folder(&folder, &files)?;
            Chart::new(folder, files)
        });
        let doing = format!("cannot generate the chart of `{}`", spec.name);
        let mut generated = generated.map_err(|error| error.context(doing).at(&request.written().origin))?;
        (generated.generated, generated.rendered) = (true, rendered);
        Ok(Arc::new(generated))
    }

    fn generated_files(&self, chart: &Chart, request: &ChartRequest, customization: &Customization) -> Result<Files> {
        let spec = &request.release.spec;
        let is_raw = matches!(chart.form, Form::Manifests | Form::OneManifest);
        let namespace =
            if spec.force_namespace.is_empty() && is_raw { &spec.namespace.text } else { &spec.force_namespace };
        let mut manifests = match chart.form {
            Form::Chart => Files::new(),
            Form::Kustomization => [(
                "templates/kustomized.yaml".to_owned(),
                self.build_kustomization(chart, request, customization)?.into(),
            )]
            .into(),
            Form::Manifests | Form::OneManifest => raw_manifests(chart, customization)?,
        };
        let mut metadata = match chart.form {
            Form::Chart => document(&chart.stored, METADATA, &chart.path)?,
            _ => [("apiVersion", "v2"), ("name", &chart.name), ("version", &chart.version)]
                .into_iter()
                .map(|(key, text)| (key, text.into()))
                .collect(),
        };
        if chart.form == Form::Chart || !spec.dependencies.is_empty() {
            let own = if chart.form == Form::Chart { self.unlocked(chart, request)? } else { wrapped(&manifests) };
            let whole = self.with_added_dependencies(own, metadata.clone(), chart, request)?;
            if chart.form == Form::Chart && namespace.is_empty() && !customization.has_patches() {
                return Ok(whole);
            }
            manifests = self.render(&whole, customization)?;
        }
        for (path, content) in manifests.iter_mut().filter(|_| !namespace.is_empty()) {
            let filled = namespace::fill_in(&String::from_utf8_lossy(content), namespace);
            *content = filled.map_err(|error| error.context(path))?.into_bytes().into();
        }
        if customization.has_patches() && !manifests.is_empty() {
            manifests = self.patch(manifests, chart, request, customization)?;
        }
        metadata.as_map_mut().and_then(|map| map.shift_remove("dependencies"));
        let mut files = wrapped(&manifests);
        files.insert(METADATA.to_owned(), emitted(&metadata));
        // Only `helm get values --all` still reads the defaults.
        let defaults = chart.stored.get_key_value("values.yaml").filter(|_| chart.form == Form::Chart);
        files.extend(defaults.map(|(path, content)| (path.clone(), content.clone())));
        Ok(files)
    }

    /// `files` with the release's `dependencies` beside the chart's own.
    fn with_added_dependencies(
        &self,
        mut files: Files,
        mut metadata: Value,
        chart: &Chart,
        request: &ChartRequest,
    ) -> Result<Files> {
        let (mut entries, lock_name) = declared(&files, &chart.path)?;
        for entry in &mut entries {
            if let Some(tags) = entry.as_map_mut().and_then(|map| map.shift_remove("tags")) {
                let message =
                    format!("in a generated chart no tag switches `{}` off, as in helmfile", text_at(entry, "name"));
                self.warn(Diagnostic::new(message).at(&tags.origin).hint("use its `condition`"));
            }
        }
        for added in &request.release.spec.dependencies {
            let subchart = self.added_chart(added, request).map_err(|error| error.at(&added.chart.origin))?;
            let condition = format!("{}.enabled", if added.alias.is_empty() { &subchart.name } else { &added.alias });
            let fields = [
                ("name", &subchart.name),
                ("version", &subchart.version),
                ("alias", &added.alias),
                ("condition", &condition),
            ];
            entries.push(
                fields
                    .into_iter()
                    .filter(|(_, text)| !text.is_empty())
                    .map(|(key, text)| (key, text.as_str().into()))
                    .collect(),
            );
            files.extend([self.as_subchart(&subchart)?]);
        }
        if let Some(map) = metadata.as_map_mut().filter(|_| !entries.is_empty()) {
            map.insert("dependencies".into(), entries.into());
        }
        // `.helmignore` has had its say, and must not hide what was added.
        files.retain(|path, _| ![REQUIREMENTS, lock_name, ".helmignore"].contains(&path.as_str()));
        files.insert(METADATA.to_owned(), emitted(&metadata));
        Ok(files)
    }

    fn added_chart(&self, added: &state::Dependency, request: &ChartRequest) -> Result<Arc<Chart>> {
        // Unlike a release's own chart, helmfile takes the one beside the state file.
        let beside = state::clean(&request.file.place.folder.join(&added.chart.text));
        let location = match self.find(&added.chart, &added.version, request)? {
            Location::Local(_) if beside.exists() => Location::Local(beside),
            found => found,
        };
        let chart = match location {
            Location::Local(path) if path.is_dir() => Arc::new(self.added_subchart(&path, &added.version, request)?),
            Location::Local(path) => self.open(&path, request, false)?,
            Location::Remote(address) => self.remote_chart(&address, request)?,
            Location::Published(wanted) => self.published_chart(&wanted, request)?,
        };
        if chart.form == Form::Chart {
            Ok(chart)
        } else {
            Err(Diagnostic::new(format!("`{}` is not a chart", added.chart)))
        }
    }

    /// What helm makes of a chart, by the path of each template.
    fn render(&self, chart: &Files, customization: &Customization) -> Result<Files> {
        let folder = self.store.private_folder()?;
        let (input, output) = (folder.join("chart"), folder.join("rendered"));
        write_folder(&input, chart)?;
        let arguments =
            [format!("--output-dir={}", output.display()), format!("--include-crds={}", customization.include_crds)];
        let rendered = (customization.template)(&input, &arguments).and_then(|_| read_folder(&output));
        let _ = std::fs::remove_dir_all(folder);
        Ok(rendered?
            .into_iter()
            .filter_map(|(path, content)| Some((path.split_once('/')?.1.to_owned(), content)))
            .collect())
    }
}

/// The manifests of a folder or a file, by their path in a chart.
fn raw_manifests(chart: &Chart, customization: &Customization) -> Result<Files> {
    let mut manifests = Files::new();
    let folder = chart.path.parent().filter(|_| chart.form == Form::OneManifest).unwrap_or(&chart.path);
    // A template sorts after the file that it replaces.
    for (name, bytes) in &chart.stored {
        let plain_name = name.strip_suffix(".gotmpl").or_else(|| name.strip_suffix(".j2"));
        let listed = plain_name.unwrap_or(name);
        let is_hidden = listed.starts_with('.') || file_name(listed).starts_with('_');
        let (path, listed) = match chart.form {
            Form::OneManifest => (chart.path.clone(), listed.trim_start_matches(['.', '_'])),
            _ if is_hidden || !listed.ends_with("yaml") && !listed.ends_with("yml") => continue,
            _ => (chart.path.join(name), listed),
        };
        let shown = path.to_string_lossy();
        let text = match plain_name {
            Some(_) => {
                Text::generated((customization.render)(&path, folder)?, &crate::diagnostic::Origin::named(&*shown))
            }
            None => Text::of(&yaml::decode(&shown, bytes)?),
        };
        // A fault is easier to place here than in what helm says of the generated chart.
        (customization.inspect)(&yaml::parse_all(&text, Dialect::V2)?);
        manifests.insert(format!("templates/{listed}"), text.as_str().as_bytes().into());
    }
    if manifests.is_empty() {
        return Err(Diagnostic::new(format!(
            "{} holds no Chart.yaml, no kustomization and no manifest",
            chart.path.display()
        ))
        .volatile());
    }
    Ok(manifests)
}

/// Templates that print `manifests` as they are, braces and all.
fn wrapped(manifests: &Files) -> Files {
    let mut files = Files::new();
    for (path, content) in manifests {
        if path.starts_with("crds/") {
            files.insert(path.clone(), content.clone());
            continue;
        }
        let kept = format!("files/{path}");
        let template = format!("{{{{ .Files.Get {} }}}}", serde_json::Value::from(kept.as_str()));
        files.insert(
            format!("templates/{}", path.strip_prefix("templates/").unwrap_or(path)),
            template.into_bytes().into(),
        );
        files.insert(kept, content.clone());
    }
    files
}
