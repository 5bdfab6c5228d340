//! Runs kustomize: on a kustomization, and to apply patches and transformers.

use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use super::archive::Files;
use super::chart::text_at;
use super::folder::write_folder;
use super::{Chart, ChartRequest, Customization, Sources};
use crate::diagnostic::{Diagnostic, Origin, Result, Text};
use crate::fetch::cannot;
use crate::helm::Set;
use crate::state::Layer;
use crate::value::{Kind, Value};
use crate::yaml::{self, Dialect};

const CRD_LINE: &str = "kind: CustomResourceDefinition";

/// The folder that kustomize builds, while it is put together.
struct Overlay<'a> {
    files: Files,
    chart: &'a Chart,
    request: &'a ChartRequest<'a>,
}

fn documents(layer: &Layer) -> Vec<Value> {
    let origin = layer.documents.first().map(|document| document.origin.clone()).unwrap_or_default();
    yaml::parse_all(&Text::generated(&*layer.yaml, &origin), Dialect::V3).unwrap_or_else(|_| layer.documents.to_vec())
}

/// A map with the text of each scalar, since kustomize wants `newTag: 1.10` as a string.
fn as_strings(map: &Value) -> Json {
    let entries = map.as_map().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.as_str(), value.text().filter(|text| !text.is_empty())?))).collect()
}

impl Overlay<'_> {
    fn add(&mut self, content: &[u8]) -> String {
        let name = format!("patches/{}.yaml", self.files.len());
        self.files.insert(name.clone(), content.into());
        name
    }

    /// Takes in the file that a patch names by `path`, from the chart or from beside the state file.
    fn take_in(&mut self, path: &str) -> Option<String> {
        let beside = || std::fs::read(self.request.file.place.folder.join(path)).ok().map(Into::into);
        let content = self.chart.stored.get(path.trim_start_matches("./")).cloned().or_else(beside)?;
        Some(self.add(&content))
    }

    fn json_patch(&mut self, layer: &Layer) -> Result<Json> {
        let patch = documents(layer).into_iter().next().unwrap_or_default();
        let refuse = |problem: String| Diagnostic::new(problem).at(&patch.origin);
        let path = match (text_at(&patch, "path").as_str(), patch.get("patch")) {
            ("", Some(steps)) if steps.as_list().is_some_and(|steps| !steps.is_empty()) => {
                self.add(yaml::emit(steps).as_bytes())
            }
            ("", _) => return Err(refuse("a JSON patch needs a list of steps under `patch`, or a `path`".to_owned())),
            (path, _) => self.take_in(path).ok_or_else(|| refuse(format!("the patch file `{path}` does not exist")))?,
        };
        Ok(json!({ "target": patch.get("target").map(as_strings), "path": path }))
    }

    fn transformer(&mut self, layer: &Layer) -> String {
        let (mut documents, mut changed) = (documents(layer), false);
        for document in &mut documents {
            let path =
                Some(text_at(document, "path")).filter(|path| !path.is_empty()).and_then(|path| self.take_in(&path));
            if let Some((path, map)) = path.zip(document.as_map_mut()) {
                map.insert("path".into(), path.into());
                changed = true;
            }
        }
        let rewritten = || documents.iter().map(yaml::emit).collect::<Vec<_>>().join("---\n");
        self.add(if changed { rewritten() } else { layer.yaml.to_string() }.as_bytes())
    }
}

impl Sources {
    /// The manifests of a kustomization, with the four settings that values can make.
    pub(super) fn build_kustomization(
        &self,
        chart: &Chart,
        request: &ChartRequest,
        customization: &Customization,
    ) -> Result<Vec<u8>> {
        if customization.values.sets.iter().any(|set| !matches!(set, Set::String(_))) {
            return Err(Diagnostic::new("a kustomization takes no `set` or --set")
                .hint("give `images`, `namePrefix`, `nameSuffix` and `namespace` under `values`"));
        }
        let folder = self.store.private_folder()?;
        let mut overlay = json!({ "resources": [relative(&folder, &chart.path)?] });
        for layer in &customization.values.layers {
            let text = Text::generated(String::from_utf8_lossy(&layer.yaml), &Origin::named(&*layer.name));
            let values = yaml::parse(&text, Dialect::V3)?;
            for (key, value) in values.as_map().into_iter().flatten() {
                overlay[key.as_str()] = match (key.as_str(), &value.kind) {
                    ("images", Kind::List(images)) => images.iter().map(as_strings).collect(),
                    ("images", Kind::Null) => json!([]),
                    ("namePrefix" | "nameSuffix" | "namespace", _) if !value.is_null() => json!(value.text()),
                    ("sortOptions", Kind::Map(_)) => value.into(),
                    _ => continue,
                };
            }
        }
        if let Some(namespace) = request.release.spec.namespace.non_empty() {
            overlay["namespace"] = namespace.into();
        }
        let helm = self.outside.surroundings.command(request.helm()).get_program().to_string_lossy().into_owned();
        let flags = ["--load-restrictor=LoadRestrictionsNone", "--enable-helm", &format!("--helm-command={helm}")];
        self.kustomize(&folder, Files::new(), &overlay, &flags, request)
    }

    /// `manifests` after the release's patches and transformers, in the files that helmfile gives them.
    pub(super) fn patch(
        &self,
        manifests: Files,
        chart: &Chart,
        request: &ChartRequest,
        customization: &Customization,
    ) -> Result<Files> {
        let resources: Vec<String> = manifests.keys().cloned().collect();
        let mut overlay = Overlay { files: manifests, chart, request };
        let mut patches =
            customization.json_patches.iter().map(|layer| overlay.json_patch(layer)).collect::<Result<Vec<_>>>()?;
        patches.extend(
            customization
                .strategic_merge_patches
                .iter()
                .map(|layer| json!({ "path": overlay.add(layer.yaml.as_bytes()) })),
        );
        let transformers: Vec<String> =
            customization.transformers.iter().map(|layer| overlay.transformer(layer)).collect();
        let kustomization = json!({ "resources": resources, "patches": patches, "transformers": transformers });
        let built = self.kustomize(&self.store.private_folder()?, overlay.files, &kustomization, &[], request)?;
        let built = String::from_utf8_lossy(&built);
        let (crds, others): (Vec<&str>, Vec<&str>) =
            built.split_inclusive("\n---\n").partition(|object| object.lines().any(|line| line == CRD_LINE));
        // Unless the chart has `templates/crds/`, its CRDs become ones that Helm installs and never touches again.
        let crd_folder =
            if resources.iter().any(|path| path.starts_with("templates/crds/")) { "templates/crds" } else { "crds" };
        let files = [
            (format!("{crd_folder}/patched_crds.yaml"), crds),
            ("templates/patched_resources.yaml".to_owned(), others),
        ];
        let joined = files.into_iter().map(|(path, objects)| (path, objects.concat()));
        Ok(joined
            .filter(|(_, text)| !text.trim().is_empty())
            .map(|(path, text)| (path, text.into_bytes().into()))
            .collect())
    }

    fn kustomize(
        &self,
        folder: &Path,
        mut files: Files,
        kustomization: &Json,
        flags: &[&str],
        request: &ChartRequest,
    ) -> Result<Vec<u8>> {
        files.insert("kustomization.yaml".to_owned(), kustomization.to_string().into_bytes().into());
        write_folder(folder, &files)?;
        let is_installed = |program| self.outside.surroundings.has_program(program);
        let chosen = Some(request.kustomize_binary).filter(|binary| !matches!(*binary, "" | "kustomize"));
        let (program, verb) = match chosen.or_else(|| self.outside.variable("KUSTOMIZE_BIN")) {
            Some("kubectl kustomize") => ("kubectl", "kustomize"),
            None if !is_installed("kustomize") && is_installed("kubectl") => ("kubectl", "kustomize"),
            chosen => (chosen.unwrap_or("kustomize"), "build"),
        };
        let mut command = self.outside.surroundings.command(program);
        command.args([verb, "--enable-alpha-plugins"]).args(flags).arg(folder);
        let built = self.outside.run(command);
        let _ = std::fs::remove_dir_all(folder);
        built
    }
}

/// `target` as seen from `folder`, since kustomize refuses an absolute folder.
fn relative(folder: &Path, target: &Path) -> Result<String> {
    let real = |path: &Path| path.canonicalize().map_err(cannot("find", path));
    let up: PathBuf = real(folder)?.components().skip(1).map(|_| "..").collect();
    Ok(format!("{}{}", up.display(), real(target)?.display()))
}
