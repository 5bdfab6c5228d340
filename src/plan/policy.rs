//! What the user has agreed to.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::{ObjectRef, Owner};

/// What `--allow` can agree to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Consent {
    /// Take over an object that no release owns.
    Adopt,
    /// Take an object from another release.
    Transfer,
    /// Delete and create an object whose immutable field changed.
    Recreate,
    /// Overwrite a field that someone else manages.
    Overwrite,
    /// Update a CRD from the chart's `crds/` folder.
    UpgradeCrds,
    /// Delete data that is in use, or that a policy protects.
    DeleteData,
    /// Let helm try what a dry run says will fail.
    Unchecked,
    /// Deploy again what `orch rollback` has taken back.
    Redeploy,
}

impl Consent {
    pub const ALL: [Self; 8] = [
        Self::Adopt,
        Self::Transfer,
        Self::Recreate,
        Self::Overwrite,
        Self::UpgradeCrds,
        Self::DeleteData,
        Self::Unchecked,
        Self::Redeploy,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Adopt => "adopt",
            Self::Transfer => "transfer",
            Self::Recreate => "recreate",
            Self::Overwrite => "overwrite",
            Self::UpgradeCrds => "upgrade-crds",
            Self::DeleteData => "delete-data",
            Self::Unchecked => "unchecked",
            Self::Redeploy => "redeploy",
        }
    }
}

impl fmt::Display for Consent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for Consent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|consent| consent.name() == text);
        found.ok_or_else(|| format!("`{text}` is none of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// One value of `--allow`: `recreate`, or `recreate:StatefulSet/db` for that object alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub consent: Consent,
    pub object: Option<Expected>,
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (consent, object) = text.split_once(':').map_or((text, None), |(consent, object)| (consent, Some(object)));
        Ok(Self { consent: consent.parse()?, object: object.map(str::parse).transpose()? })
    }
}

/// An object that a user names, as for `expect`: `Kind/name`, or `namespace/Kind/name`.
/// The kind may carry its group, as in `Certificate.cert-manager.io`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Expected {
    pub namespace: Option<String>,
    pub kind: String,
    pub name: String,
}

impl Expected {
    fn names(&self, id: &ObjectRef) -> bool {
        is_kind_of(&self.kind, id)
            && self.name == id.name
            && self.namespace.as_ref().is_none_or(|own| *own == id.namespace)
    }
}

/// For `Kind` or `Kind.group`.
fn is_kind_of(kind: &str, id: &ObjectRef) -> bool {
    kind.eq_ignore_ascii_case(&id.kind) || kind.eq_ignore_ascii_case(&format!("{}.{}", id.kind, id.group))
}

impl FromStr for Expected {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<String> = text.split('/').map(str::to_owned).collect();
        match parts.as_slice() {
            [namespace @ .., kind, name] if namespace.len() < 2 && parts.iter().all(|part| !part.is_empty()) => {
                Ok(Self { namespace: namespace.first().cloned(), kind: kind.clone(), name: name.clone() })
            }
            _ => Err(format!("`{text}` is not of the form Kind/name, such as Deployment/admission")),
        }
    }
}

impl TryFrom<String> for Expected {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Expected> for String {
    fn from(expected: Expected) -> Self {
        expected.to_string()
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(out, "{namespace}/"))?;
        write!(out, "{}/{}", self.kind, self.name)
    }
}

/// Which data goes only with `--allow delete-data`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// `protect: false`.
    Off,
    /// A bound claim, a CRD or Namespace that holds objects, and what objects use of a CRD.
    #[default]
    InUse,
    /// `protect: true`.
    All,
}

impl Protection {
    /// From the `protect` of each policy that matches, of which the stricter wins.
    pub fn of(said: impl IntoIterator<Item = bool>) -> Self {
        said.into_iter().map(|protects| if protects { Self::All } else { Self::Off }).max().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// For every object.
    pub allow: BTreeSet<Consent>,
    pub allow_for: Vec<(Consent, Expected)>,
    /// `updateStrategy: reinstallIfForbidden`, which consents to recreating a StatefulSet.
    pub reinstall_if_forbidden: bool,
    /// `takeOwnership`, under which two releases may list one object, as under helmfile.
    pub shares_objects: bool,
    /// The releases that `moved` renames to this one. Their objects need no consent.
    pub moved_from: Vec<Owner>,
    pub protect: Protection,
    pub expect: Vec<Expected>,
    /// Kinds, as `Kind` or `Kind.group`, whose objects only have to exist.
    pub ignore_health: Vec<String>,
    /// A difference that only random values or the clock make is no change.
    pub ignores_random: bool,
    /// An image that is new to the release must be in its registry.
    pub checks_images: bool,
    /// By default twice the release's timeout, and at least 30 minutes.
    pub stale_after: Option<Duration>,
    /// By default 15 minutes.
    pub lock_timeout: Option<Duration>,
}

impl Policy {
    pub fn grant(&mut self, Grant { consent, object }: &Grant) {
        match object {
            Some(object) => self.allow_for.push((*consent, object.clone())),
            None => _ = self.allow.insert(*consent),
        }
    }

    pub fn allow_on(&mut self, consent: Consent, object: &ObjectRef) {
        let ObjectRef { namespace, name, kind, group } = object.clone();
        self.allow_for.push((consent, Expected { namespace: Some(namespace), kind: format!("{kind}.{group}"), name }));
    }

    /// Without an `object`, it is about the release as a whole.
    pub fn allows(&self, consent: Consent, object: Option<&ObjectRef>) -> bool {
        let covers =
            |(given, named): &(Consent, Expected)| *given == consent && object.is_some_and(|id| named.names(id));
        self.allow.contains(&consent) || self.allow_for.iter().any(covers)
    }

    pub fn ignores_health_of(&self, id: &ObjectRef) -> bool {
        self.ignore_health.iter().any(|kind| is_kind_of(kind, id))
    }

    /// The age at which a pending record that no Lease explains counts as dead.
    pub fn stale_after(&self, timeout: Duration) -> Duration {
        self.stale_after.unwrap_or_else(|| timeout.saturating_mul(2).max(Duration::from_mins(30)))
    }

    pub fn lock_timeout(&self) -> Duration {
        self.lock_timeout.unwrap_or(Duration::from_mins(15))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consent_for_one_object_covers_no_other() {
        let id =
            ObjectRef { namespace: "data".into(), name: "db".into(), kind: "StatefulSet".into(), group: "apps".into() };
        for (grant, want) in [
            ("recreate", [true, true]),
            ("recreate:StatefulSet/db", [true, false]),
            ("recreate:data/statefulset.apps/db", [true, false]),
            ("recreate:web/StatefulSet/db", [false, false]),
            ("recreate:StatefulSet/d", [false, false]),
            ("recreate:StatefulSet/*", [false, false]),
            ("recreate:Service/db", [false, false]),
            ("adopt:StatefulSet/db", [false, false]),
        ] {
            let mut policy = Policy::default();
            policy.grant(&grant.parse().unwrap());
            assert_eq!([Some(&id), None].map(|object| policy.allows(Consent::Recreate, object)), want, "{grant}");
        }
    }
}
