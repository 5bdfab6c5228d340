//! A project at one commit, and what it asks of each cluster.

use std::collections::BTreeSet;
use std::fmt;

use super::manifest::{Blanks, Fill};
use super::object::{Object, Trait};
use super::secret::{PUBLIC, REFERENCED};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cluster {
    East,
    West,
}

/// How releases get to their cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    OneCluster,
    /// The releases of the second file name the context `west`.
    Contexts,
    /// Each file's `prepare` hook writes the kubeconfig of its own cluster.
    Logins,
    /// Two environments, each with a cluster.
    Environments,
}

/// Where a release's value `word` comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Inline,
    ValuesFile,
    /// A command in the state file's template.
    Exec,
    /// A values file that each state file's `prepare` hook writes anew.
    PreparedValues,
    /// The same, with a file under `set`.
    PreparedSet,
    /// A file under `set` that the release's `presync` hook writes.
    Presync,
    /// A values file among helm's arguments.
    Arguments,
    /// A ConfigMap that the chart looks up.
    Lookup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Atomic,
    Wait,
    ShortHistory,
    /// `installed: false`.
    Uninstalled,
    /// The name ends in the variable `COPY`, as a review app's does.
    Copied,
    /// The password comes from a reference.
    Secret,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub id: u32,
    /// Which state file declares it: 0 or 1.
    pub file: usize,
    pub needs: Option<u32>,
    pub settings: BTreeSet<Setting>,
    pub source: Source,
    pub version: u32,
    /// The first is a ConfigMap that never leaves.
    pub objects: Vec<Object>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Project {
    pub layout: Layout,
    pub releases: Vec<Release>,
    /// The version of the values that several releases share.
    pub version: u32,
    /// The value of the variable `COPY`.
    pub copy: char,
    pub is_protected: bool,
    /// helm checks objects against the OpenAPI schemas, which is most of its processor time.
    pub validates: bool,
    /// The second state file is missing, and is skipped with a warning.
    pub lacks_file: bool,
    /// The entries of `moved`: a release as it was, and its successor's id.
    pub moved: Vec<(Release, u32)>,
}

/// A release in one environment.
#[derive(Clone)]
pub struct Target<'a> {
    pub release: &'a Release,
    pub name: String,
    pub environment: &'static str,
    pub cluster: Cluster,
    project: &'a Project,
}

impl Cluster {
    pub const ALL: [Self; 2] = [Self::East, Self::West];

    pub fn name(self) -> &'static str {
        ["east", "west"][self as usize]
    }
}

impl Layout {
    pub fn environments(self) -> &'static [&'static str] {
        if self == Self::Environments { &["one", "two"] } else { &["one"] }
    }

    pub fn clusters(self) -> &'static [Cluster] {
        if self == Self::OneCluster { &[Cluster::East] } else { &Cluster::ALL }
    }

    pub fn cluster(self, file: usize, environment: &str) -> Cluster {
        match self {
            Self::Contexts | Self::Logins if file == 1 => Cluster::West,
            Self::Environments if environment == "two" => Cluster::West,
            _ => Cluster::East,
        }
    }
}

impl Source {
    pub fn is_shared(self) -> bool {
        matches!(self, Self::PreparedValues | Self::PreparedSet | Self::Arguments | Self::Lookup)
    }
}

impl Release {
    pub fn has(&self, setting: Setting) -> bool {
        self.settings.contains(&setting)
    }

    pub fn has_object_that_is(&self, wanted: Trait) -> bool {
        self.objects.iter().any(|object| object.is(wanted))
    }

    pub fn password(&self) -> String {
        if self.has(Setting::Secret) { format!("{REFERENCED}/{}v{}", self.id, self.version / 2) } else { PUBLIC.into() }
    }
}

impl Project {
    pub fn new(layout: Layout, releases: Vec<Release>) -> Self {
        Self {
            layout,
            releases,
            version: 1,
            copy: 'a',
            is_protected: false,
            validates: false,
            lacks_file: false,
            moved: Vec::new(),
        }
    }

    pub fn release(&self, id: u32) -> Option<&Release> {
        self.releases.iter().find(|release| release.id == id)
    }

    pub fn suffix(&self, release: &Release) -> String {
        if release.has(Setting::Copied) { format!("-{}", self.copy) } else { String::new() }
    }

    pub fn name(&self, release: &Release) -> String {
        format!("app{}{}", release.id, self.suffix(release))
    }

    /// The release that it needs, if that is still there to be named. helmfile looks only in the same file.
    pub fn need(&self, release: &Release) -> Option<&Release> {
        self.release(release.needs?).filter(|need| need.file == release.file && !need.has(Setting::Uninstalled))
    }

    /// The entries of `moved` that still make sense: each release as it was, and its successor.
    pub fn moves(&self) -> impl Iterator<Item = (&Release, &Release)> {
        let pairs = self.moved.iter().filter_map(|(former, to)| Some((former, self.release(*to)?)));
        pairs.filter(|(_, successor)| !successor.has(Setting::Uninstalled) && self.has_file(successor.file))
    }

    pub fn has_file(&self, file: usize) -> bool {
        file == 0 || !self.lacks_file
    }

    pub fn uses(&self, source: Source) -> bool {
        self.releases.iter().any(|release| release.source == source)
    }

    /// What a state file's `prepare` hook writes.
    pub fn prepared_word(&self, file: usize, environment: &str) -> String {
        format!("file{file}.{environment}.v{}", self.version)
    }

    pub fn shared_word(&self) -> String {
        format!("shared.v{}", self.version)
    }

    /// Each word tells whom it was meant for, so that one which goes astray is seen.
    pub fn word(&self, release: &Release, environment: &str) -> String {
        match release.source {
            Source::PreparedValues | Source::PreparedSet => self.prepared_word(release.file, environment),
            Source::Arguments | Source::Lookup => self.shared_word(),
            _ => format!("own{}.{environment}.v{}", release.id, release.version),
        }
    }

    pub fn target<'a>(&'a self, release: &'a Release, environment: &'static str) -> Target<'a> {
        let cluster = self.layout.cluster(release.file, environment);
        Target { release, name: self.name(release), environment, cluster, project: self }
    }

    /// All that the files which are there declare, in every environment.
    pub fn targets(&self) -> Vec<Target<'_>> {
        let declared = || self.releases.iter().filter(|release| self.has_file(release.file));
        let of = |environment: &&'static str| declared().map(|one| self.target(one, environment)).collect::<Vec<_>>();
        self.layout.environments().iter().flat_map(of).collect()
    }
}

impl Target<'_> {
    pub fn is_installed(&self) -> bool {
        !self.release.has(Setting::Uninstalled)
    }

    pub fn word(&self) -> String {
        self.project.word(self.release, self.environment)
    }

    pub fn fill<'a>(&self, namespace: &'a str) -> Fill<'a> {
        let blanks = Blanks::Values { password: self.release.password() };
        Fill { namespace, suffix: self.project.suffix(self.release), word: self.word(), blanks }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "app{} in file {}, word from {:?}", self.id, self.file, self.source)?;
        for setting in &self.settings {
            write!(out, ", {setting:?}")?;
        }
        if let Some(need) = self.needs {
            write!(out, ", needs app{need}")?;
        }
        write!(out, ": {}", self.objects.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}
