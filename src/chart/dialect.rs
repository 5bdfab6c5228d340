//! What differs between the versions of Helm that are known.

use std::ops::RangeInclusive;

use crate::diagnostic::{Diagnostic, Result};

/// One version of Helm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dialect {
    version: [u64; 3],
    /// The minor of the Kubernetes libraries that it was built with.
    kubernetes: u64,
}

/// What becomes of a null that is given below the top level, for a key that the chart's defaults lack.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nulls {
    /// It stays. Where the default is null too, the key goes.
    KeptIfUndeclared,
    Dropped,
    /// It stays, also where the default is null.
    KeptUnlessOverriding,
}

/// `.Capabilities.KubeVersion`.
#[derive(Clone, Debug, PartialEq)]
pub struct KubeVersion {
    pub version: String,
    pub major: String,
    pub minor: String,
    /// What `kubeVersion` in Chart.yaml is compared with.
    pub(super) comparable: String,
    is_served: bool,
}

/// `.Capabilities.HelmVersion`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HelmBuild {
    pub version: String,
    pub git_commit: String,
    pub git_tree_state: String,
    pub go_version: String,
    pub kube_client_version: String,
}

const ALWAYS: RangeInclusive<u64> = 0..=u64::MAX;

/// What a chart finds without a cluster: each group's versions in Helm's order, and the Kubernetes minors that have them.
#[rustfmt::skip]
const BUILT_IN_APIS: &[(&str, &str, RangeInclusive<u64>)] = &[
    ("", "v1", ALWAYS),
    ("admissionregistration.k8s.io/", "v1 v1alpha1 v1beta1", ALWAYS),
    ("internal.apiserver.k8s.io/", "v1alpha1", ALWAYS),
    ("apps/", "v1 v1beta1 v1beta2", ALWAYS),
    ("authentication.k8s.io/", "v1 v1alpha1 v1beta1", ALWAYS),
    ("authorization.k8s.io/", "v1 v1beta1", ALWAYS),
    ("autoscaling/", "v1 v2", ALWAYS),
    ("autoscaling/", "v2beta1 v2beta2", 0..=35),
    ("batch/", "v1 v1beta1", ALWAYS),
    ("certificates.k8s.io/", "v1 v1beta1 v1alpha1", ALWAYS),
    ("coordination.k8s.io/", "v1alpha2 v1beta1 v1", ALWAYS),
    ("discovery.k8s.io/", "v1 v1beta1", ALWAYS),
    ("events.k8s.io/", "v1 v1beta1", ALWAYS),
    ("extensions/", "v1beta1", ALWAYS),
    ("flowcontrol.apiserver.k8s.io/", "v1 v1beta1 v1beta2 v1beta3", ALWAYS),
    ("networking.k8s.io/", "v1 v1beta1", ALWAYS),
    ("node.k8s.io/", "v1 v1alpha1 v1beta1", ALWAYS),
    ("policy/", "v1 v1beta1", ALWAYS),
    ("rbac.authorization.k8s.io/", "v1 v1beta1 v1alpha1", ALWAYS),
    ("resource.k8s.io/", "v1 v1beta2 v1beta1 v1alpha3", ALWAYS),
    ("scheduling.k8s.io/", "v1alpha1", 0..=35),
    ("scheduling.k8s.io/", "v1alpha2", 36..=36),
    ("scheduling.k8s.io/", "v1beta1 v1", ALWAYS),
    ("storage.k8s.io/", "v1beta1 v1 v1alpha1", ALWAYS),
    ("storagemigration.k8s.io/", "v1alpha1", 0..=34),
    ("storagemigration.k8s.io/", "v1beta1", 35..=36),
    ("apiextensions.k8s.io/", "v1beta1 v1", ALWAYS),
];

impl Dialect {
    pub fn of(version: [u64; 3]) -> Result<Self> {
        let kubernetes = match (version[0], version[1]) {
            (3, 19) => 34,
            (4, 2) => 36,
            (major, minor) => return Err(Diagnostic::unsupported(format!("Helm {major}.{minor} is not known"))),
        };
        Ok(Self { version, kubernetes })
    }

    pub(super) fn is_v4(self) -> bool {
        self.version[0] >= 4
    }

    pub(super) fn nulls(self) -> Nulls {
        match self.version {
            version if version < [3, 19, 5] => Nulls::KeptIfUndeclared,
            version if version < [3, 20, 1] => Nulls::Dropped,
            _ => Nulls::KeptUnlessOverriding,
        }
    }

    /// Whether a `---` separates documents only with the blanks on its own line.
    pub(super) fn separates_by_line(self) -> bool {
        self.version >= [4, 2, 4]
    }

    /// Whether `toToml` writes large and small floats with an exponent.
    pub(super) fn has_toml_exponents(self) -> bool {
        self.version >= [3, 20, 0]
    }

    pub(super) fn pick<T>(self, in_v3: T, in_v4: T) -> T {
        if self.is_v4() { in_v4 } else { in_v3 }
    }

    pub fn built_in_apis(self) -> Vec<String> {
        let present = BUILT_IN_APIS.iter().filter(|(_, _, minors)| minors.contains(&self.kubernetes));
        present
            .flat_map(|(group, versions, _)| versions.split(' ').map(move |version| format!("{group}{version}")))
            .collect()
    }

    /// The version that a chart sees without a cluster, under `--kube-version` if that is given.
    pub fn kube_version(self, given: Option<&str>) -> Result<KubeVersion> {
        let built_in = format!("v1.{}.0", self.kubernetes);
        let text = given.unwrap_or(&built_in);
        let bare = text.strip_prefix('v').unwrap_or(text);
        let end = bare.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(bare.len());
        let numbers: Vec<&str> = bare[..end].split('.').collect();
        let is_number = |digits: &&str| digits.parse::<u32>().is_ok_and(|number| number.to_string() == **digits);
        if numbers.len() < 2 || !numbers.iter().all(is_number) {
            return Err(Diagnostic::unsupported(format!("`{text}` is no usual version of Kubernetes")));
        }

        let comparable = format!("v{}", &bare[..end]);
        Ok(KubeVersion {
            version: if self.is_v4() { format!("v{bare}") } else { comparable.clone() },
            major: numbers[0].to_owned(),
            minor: numbers[1].to_owned(),
            comparable,
            is_served: false,
        })
    }
}

impl KubeVersion {
    /// As an API server tells it.
    pub fn served(version: &str, major: &str, minor: &str) -> Self {
        Self {
            version: version.to_owned(),
            major: major.to_owned(),
            minor: minor.to_owned(),
            comparable: version.to_owned(),
            is_served: true,
        }
    }

    /// Helm 4's private field, which shows when the struct is printed.
    pub(super) fn normalized(&self) -> &str {
        if self.is_served { "" } else { &self.comparable }
    }
}

impl HelmBuild {
    /// Reads what `helm version` prints.
    pub fn parse(printed: &str) -> Option<Self> {
        let field = |name: &str| {
            let start =
                [format!("{{{name}:\""), format!(" {name}:\"")].iter().find_map(|lead| printed.split_once(lead))?.1;
            Some(start.split_once('"')?.0.to_owned())
        };
        Some(Self {
            version: field("Version")?,
            git_commit: field("GitCommit")?,
            git_tree_state: field("GitTreeState")?,
            go_version: field("GoVersion")?,
            kube_client_version: field("KubeClientVersion").unwrap_or_default(),
        })
    }

    /// What `helm version --short` prints.
    pub fn short(&self) -> String {
        match self.git_commit.get(..7) {
            Some(commit) => format!("{}+g{commit}", self.version),
            None => self.version.clone(),
        }
    }
}
