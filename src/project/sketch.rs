//! What a release that the run does not deploy would render, as far as that can be told without running its commands.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::capture::{self, Reach};
use super::world::Machine;
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Result, Source};
use crate::engine::{ChartFiles, Input};
use crate::graph::{Node, ReleaseId};
use crate::helm;
use crate::manifest::Manifest;
use crate::project::{Services, settings};
use crate::state::{Evaluator, Level, Release, ReleaseSpec, ValueFlags, ValuesReader, World};
use crate::template::Host;
use crate::value::Value;

pub struct Sketch {
    pub manifest: Manifest,
    /// Why some of its values were left out.
    pub gap: Option<Diagnostic>,
}

/// It blocks. helmfile would not look at this release, so its hooks, commands and post-renderer do not run, and its
/// secrets stay unread.
pub fn sketch(services: &Services, node: &Node, namespace: &str) -> Result<Sketch> {
    let evaluator = Evaluator::new(Arc::new(Bystander(services.world.clone())), services.evaluator.rules);
    let chart_file = |name: &str| capture::read_from_chart(services, node, name);
    let values_of = |release: &Release| {
        ValuesReader::new(&evaluator, &node.file, release, &chart_file).values(&ValueFlags::default())
    };
    let (values, gap) = match values_of(&node.release) {
        Ok(values) => (values, None),
        Err(error) => (values_of(&readable_part(&node.release, |part| values_of(part).is_ok()))?, Some(error)),
    };

    let helm::Settings { kube_version, api_versions, .. } = settings::helm_settings(services, node)?;
    let mut input = Input {
        id: ReleaseId { namespace: namespace.to_owned(), ..node.id.clone() },
        helm_binary: capture::helm_binary(services, &node.file).to_owned(),
        folder: node.file.place.working_folder.clone(),
        values: capture::helm_values(&values),
        settings: helm::Settings { kube_version, api_versions, skip_schema_validation: true, ..Default::default() },
        ..Input::default()
    };
    let mut reader = ValuesReader::new(&evaluator, &node.file, &node.release, &chart_file);
    let (chart, _) = capture::final_chart(services, node, &input, Reach::Offline, &mut reader, &values)?;
    input.chart = Some(ChartFiles {
        path: chart.path.clone(),
        digest: chart.digest.clone(),
        files: chart.files()?,
        ..ChartFiles::default()
    });

    let rendered = services.runtime.block_on(services.engine.renderer(&input).quiet_template())?;
    Ok(Sketch { manifest: Manifest::parse(&rendered, namespace)?, gap })
}

/// The release without the entries of values that cannot be read on their own.
fn readable_part(release: &Release, is_readable: impl Fn(&Release) -> bool) -> Release {
    fn sift<T: Clone>(
        part: &mut Release,
        entries: &[T],
        list: impl Fn(&mut ReleaseSpec) -> &mut Vec<T>,
        bare: &Release,
        is_readable: &impl Fn(&Release) -> bool,
    ) {
        for entry in entries {
            let mut alone = bare.clone();
            list(&mut alone.spec).push(entry.clone());
            list(&mut part.spec).extend(is_readable(&alone).then(|| entry.clone()));
        }
    }

    let mut bare = release.clone();
    let spec = &mut bare.spec;
    (spec.values, spec.secrets, spec.set, spec.set_string, spec.env) = Default::default();

    let mut part = bare.clone();
    sift(&mut part, &release.spec.values, |spec| &mut spec.values, &bare, &is_readable);
    sift(&mut part, &release.spec.secrets, |spec| &mut spec.secrets, &bare, &is_readable);
    sift(&mut part, &release.spec.set, |spec| &mut spec.set, &bare, &is_readable);
    sift(&mut part, &release.spec.set_string, |spec| &mut spec.set_string, &bare, &is_readable);
    sift(&mut part, &release.spec.env, |spec| &mut spec.env, &bare, &is_readable);
    part
}

/// The machine, but it starts nothing, opens no secret and says nothing.
struct Bystander(Arc<Machine>);

impl Host for Bystander {
    fn env(&self, name: &str) -> Option<String> {
        self.0.env(name)
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.0.read_file(path)
    }

    fn read_dir(&self, path: &Path) -> io::Result<Vec<(String, bool)>> {
        self.0.read_dir(path)
    }

    fn file_type(&self, path: &Path) -> io::Result<Option<bool>> {
        self.0.file_type(path)
    }

    fn partials(&self, folder: &Path) -> Result<Vec<Arc<Source>>> {
        self.0.partials(folder)
    }

    fn exec(&self, _: &Path, _: &str, _: &[String], _: &[(String, String)], _: Option<&[u8]>) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn resolve_references(&self, _: &Path, value: &Value, _: &Resolved) -> Result<Value> {
        Ok(value.clone())
    }
}

impl World for Bystander {
    fn text(&self, path: &Path) -> Result<Arc<Source>> {
        self.0.text(path)
    }

    fn display(&self, path: &Path) -> String {
        self.0.display(path)
    }

    fn in_real_folder(&self, path: &Path) -> PathBuf {
        self.0.in_real_folder(path)
    }

    fn is_remote(&self, name: &str) -> bool {
        self.0.is_remote(name)
    }

    fn fetch(&self, address: &str, ignore_missing_branch: bool) -> Result<Option<PathBuf>> {
        self.0.fetch(address, ignore_missing_branch)
    }

    /// The keys of an encrypted file are in the clear, which satisfies a chart's `required`.
    fn decrypt(&self, path: &Path) -> Result<Arc<Source>> {
        self.text(path)
    }

    fn decrypt_inline(&self, yaml: &str) -> Result<Arc<Source>> {
        Ok(Source::new("secrets", yaml))
    }

    fn report(&self, _: Level, _: Diagnostic) {}
}
