//! Renders a chart as Helm does, byte for byte, and tells exactly what the render read.
//!
//! Nothing here reaches a file, a variable or the network. An error is no verdict on the chart, since helm may know
//! better, unless it [is over a limit](crate::diagnostic::Diagnostic::is_over_limit).

mod comparison;
mod dialect;
mod documents;
mod engine;
mod ignored;
mod load;
mod metadata;
mod probe;
#[cfg(test)]
mod tests;
mod trace;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use comparison::differing_templates;
pub use dialect::{Dialect, HelmBuild, KubeVersion};
pub use documents::{Document, Selection};
pub use ignored::Ignored;
pub use load::{Chart, Libraries};
pub use probe::Probe;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
pub use values::{Given, set};

use self::trace::Trace;
use self::values::Instance;
use crate::diagnostic::mask::{self, ReleaseSecrets};
use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::template::go::Origins;
pub use crate::template::sealed::{Keys, Sprig};
use crate::template::version;

/// A fingerprint holds only for the renderer that earned it. Raise the number when a render changes between releases.
pub const RENDERER_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+1");

/// All that a chart can ask of the world.
pub trait Cluster {
    fn version(&self) -> &KubeVersion;
    /// `.Capabilities.APIVersions`.
    fn apis(&self) -> &[String];
    /// The object, or the list if there is no name. None if it does not exist.
    fn lookup(&self, lookup: &Lookup) -> Result<Option<Json>>;
    /// `.Capabilities.HelmVersion`, if helm tells it.
    fn helm_build(&self) -> Option<HelmBuild>;
}

/// What a chart sees under `helm template`.
pub struct NoCluster {
    pub version: KubeVersion,
    pub apis: Vec<String>,
    pub helm_build: Option<HelmBuild>,
}

impl Cluster for NoCluster {
    fn version(&self) -> &KubeVersion {
        &self.version
    }

    fn apis(&self) -> &[String] {
        &self.apis
    }

    fn lookup(&self, _: &Lookup) -> Result<Option<Json>> {
        Ok(None)
    }

    fn helm_build(&self) -> Option<HelmBuild> {
        self.helm_build.clone()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lookup {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// `.Release`.
#[derive(Clone, Debug)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub revision: u32,
    pub is_upgrade: bool,
}

#[derive(Clone)]
pub struct Request<'a> {
    pub release: Release,
    pub values: &'a [Given],
    pub cluster: Arc<dyn Cluster>,
    pub sprig: &'a Sprig,
    pub options: Options,
    pub secrets: Secrets<'a>,
}

/// What a render does about secrets.
#[derive(Clone, Copy, Default)]
pub enum Secrets<'a> {
    /// Its result is printed as it is, or not at all.
    #[default]
    Ignored,
    /// Adds whatever the chart makes of them, or takes from a Secret in the cluster.
    Followed(&'a ReleaseSecrets),
    /// Renders with other words for the short and common ones, which shows their places. The paths are those in the values.
    Disguised(&'a ReleaseSecrets, &'a [mask::Path]),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub skip_schema_validation: bool,
    pub enable_dns: bool,
    /// Keeps what [`Rendered::origins`] needs.
    pub traced: bool,
}

pub struct Rendered {
    /// Objects and then hooks, each in the order in which Helm installs them.
    pub documents: Vec<Document>,
    /// The files under `crds/` of the charts that are enabled, by the path that Helm gives them.
    pub crds: Vec<(String, Arc<[u8]>)>,
    pub reads: Reads,
    pub ignored: Vec<Ignored>,
    /// What helm would warn of.
    pub warnings: Vec<String>,
    dialect: Dialect,
    trace: Trace,
}

/// What a render read besides the chart, the values and the versions of Helm and Kubernetes.
#[derive(Clone, Debug, Default)]
pub struct Reads {
    pub lookups: BTreeMap<Lookup, Option<Arc<Json>>>,
    /// Each API that was asked about, and whether it was there.
    pub apis: BTreeMap<String, bool>,
    /// The list of APIs was read as a whole.
    pub all_apis: bool,
    pub revision: bool,
    /// Whether this is an install or an upgrade.
    pub phase: bool,
    /// The random values and readings of the clock that shaped the output.
    pub chances: Vec<Chance>,
    /// The templates whose output may follow the order of a Go map, which helm shuffles each time.
    pub unordered: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chance {
    pub function: &'static str,
    /// Where the function was called.
    pub origin: Origin,
    /// The template whose output it shaped.
    pub template: String,
}

impl Chart {
    /// Call it on a thread with a stack of [`crate::diagnostic::limits::STACK_SIZE`].
    pub fn render(&self, request: &Request) -> Result<Rendered> {
        self.check_installable(request)?;
        let mut warnings = Vec::new();
        if self.metadata.deprecated {
            warnings.push("this chart is deprecated".to_owned());
        }

        let given = values::merge(request.values, self.dialect)?;
        if let Secrets::Disguised(secrets, paths) = request.secrets {
            engine::disguise_values(&given, secrets, paths);
        }
        let root = Instance::enabled(self, &given, &mut warnings)?;
        let values = root.coalesced(&given, &mut warnings)?;
        if !request.options.skip_schema_validation {
            root.validate(&values)?;
        }

        let watch = values.watch();
        let origins = if request.options.traced { Origins::Kept } else { Origins::Dropped };
        let output = engine::run(&root, &values, request, origins)?;
        let documents = match documents::sorted(&output.files, self.dialect) {
            Ok(documents) => documents,
            Err(fault) if request.options.traced => return Err(fault.located(&output.trace)),
            Err(_) => {
                return self
                    .render(&Request { options: Options { traced: true, ..request.options }, ..request.clone() });
            }
        };

        Ok(Rendered {
            documents,
            crds: root.crds(&root.name),
            reads: output.reads,
            ignored: ignored::find(&root, &given, &watch),
            warnings,
            dialect: self.dialect,
            trace: output.trace,
        })
    }

    fn check_installable(&self, request: &Request) -> Result<()> {
        let metadata = &self.metadata;
        if metadata.is_library() {
            return Err(Diagnostic::new("library charts are not installable"));
        }
        if !is_release_name(&request.release.name) {
            return Err(Diagnostic::unsupported("Helm does not take this name for a release"));
        }
        for dependency in metadata.dependencies.iter().flatten() {
            if !self.subcharts.iter().any(|subchart| subchart.metadata.name == dependency.name) {
                return Err(Diagnostic::unsupported(format!("the dependency `{}` is not in charts/", dependency.name)));
            }
        }
        let cluster = request.cluster.version();
        if !metadata.kube_version.is_empty()
            && !is_compatible(&metadata.kube_version, &cluster.comparable, self.dialect)
        {
            return Err(Diagnostic::unsupported(format!("the chart requires Kubernetes {}", metadata.kube_version)));
        }
        Ok(())
    }
}

impl Rendered {
    /// For each line of `document`, the template line that wrote it, and then those in the templates that it included.
    pub fn origins(&self, document: &Document) -> Vec<Vec<Origin>> {
        self.trace.lines(&document.source, document.line, document.text.lines().count())
    }
}

fn is_compatible(range: &str, version: &str, dialect: Dialect) -> bool {
    version::compare(range, version, dialect.prereleases).unwrap_or(false)
}

fn is_release_name(name: &str) -> bool {
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !label.is_empty() && label.bytes().all(is_allowed) && !label.starts_with('-') && !label.ends_with('-')
    };
    name.len() <= 53 && name.split('.').all(is_label)
}
