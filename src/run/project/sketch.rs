//! What a release that the run does not deploy would render, as far as that can be told without side effects.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::capture;
use super::world::Machine;
use crate::diagnostic::{Diagnostic, Result, Source};
use crate::graph::Node;
use crate::helm;
use crate::manifest::Manifest;
use crate::release::{ChartFiles, Input};
use crate::run::Services;
use crate::state::{Evaluator, Level, ValueFlags, ValuesReader, World};
use crate::template::Host;
use crate::value::Value;

/// It blocks. helmfile would not look at this release, so its commands and hooks do not run and its secrets stay
/// unread. Values that cannot be had without them give way to the chart's defaults.
pub fn sketch(services: &Services, node: &Node, namespace: &str) -> Result<Manifest> {
    let chart = services.world.sources.chart(&capture::chart_request(services, node))?;
    let files = chart.files()?;
    let chart_file = |name: &str| Ok(files.iter().find(|(path, _)| path == name).map(|(_, content)| content.clone()));
    let evaluator = Evaluator::new(Arc::new(Bystander(services.world.clone())), services.evaluator.rules);
    let values = ValuesReader::new(&evaluator, &node.file, &node.release, &chart_file).values(&ValueFlags::default());

    let mut input = Input {
        id: node.id.clone(),
        helm_binary: capture::helm_binary(services, &node.file).to_owned(),
        folder: node.file.place.working_folder.clone(),
        chart: Some(ChartFiles {
            path: chart.path.clone(),
            digest: chart.digest.clone(),
            files: files.clone(),
            ..ChartFiles::default()
        }),
        values: values.map(|values| capture::helm_values(&values)).unwrap_or_default(),
        settings: helm::Settings { skip_schema_validation: true, ..helm::Settings::default() },
        ..Input::default()
    };
    namespace.clone_into(&mut input.id.namespace);
    Manifest::parse(&services.runtime.block_on(services.engine.renderer(&input).quiet_template())?, namespace)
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

    fn resolve_references(&self, _: &Path, value: &Value) -> Result<Value> {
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

    fn decrypt(&self, path: &Path) -> Result<Arc<Source>> {
        Ok(Source::new(self.display(path), "{}"))
    }

    fn decrypt_inline(&self, _: &str) -> Result<Arc<Source>> {
        Ok(Source::new("secrets", "{}"))
    }

    fn report(&self, _: Level, _: Diagnostic) {}
}
