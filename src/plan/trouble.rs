//! What can stand in a release's way, and the words for it.

use std::fmt;

use serde_json::Value as Json;

use super::{Consent, Policy};
use crate::manifest::{ObjectRef, Owner};

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// A stored manifest names an API that the cluster no longer serves. With no successor, the kind is gone.
    RemovedApi {
        revision: u32,
        kind: String,
        from: String,
        to: Option<String>,
    },
    /// A CRD under `crds/` differs from the cluster's, or is missing there. An `obstacle` forbids the update.
    OutdatedCrd {
        object: ObjectRef,
        missing: bool,
        obstacle: Option<String>,
    },
    Foreign {
        object: ObjectRef,
        owner: Owner,
    },
    /// It may still name a `former` owner that was uninstalled.
    Unowned {
        object: ObjectRef,
        former: Option<Owner>,
    },
    /// The replacement is known to be valid.
    Immutable {
        object: ObjectRef,
        uid: String,
        fields: Vec<String>,
        precious: bool,
    },
    Conflict {
        object: ObjectRef,
        managers: Vec<String>,
        fields: Vec<String>,
    },
    /// Neither the cluster nor the chart knows the object's kind.
    UnknownKind {
        object: ObjectRef,
        api_version: String,
    },
    /// Only a failed revision created it. `spared` says why it must stay.
    Leftover {
        object: ObjectRef,
        uid: String,
        revision: u32,
        spared: Option<&'static str>,
    },
    /// Only a failed revision set these, and helm would leave them. The JSON `patch` removes them.
    StrayFields {
        object: ObjectRef,
        fields: Vec<String>,
        patch: Json,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Repair {
    /// Marks an unfinished record failed.
    Unlock {
        revision: u32,
        why: String,
    },
    Mend(Trouble),
}

impl Trouble {
    /// The consent that would let orch mend it.
    fn consent(&self) -> Option<Consent> {
        match self {
            Self::OutdatedCrd { obstacle: None, .. } => Some(Consent::UpgradeCrds),
            Self::Foreign { .. } => Some(Consent::Transfer),
            Self::Unowned { .. } => Some(Consent::Adopt),
            Self::Immutable { precious: false, .. } => Some(Consent::Recreate),
            Self::Conflict { .. } => Some(Consent::Overwrite),
            _ => None,
        }
    }

    pub fn may_be_mended(&self, policy: &Policy) -> bool {
        match self {
            Self::RemovedApi { .. } | Self::Leftover { spared: None, .. } | Self::StrayFields { .. } => true,
            Self::Immutable { object, precious: false, .. } if policy.reinstall_if_forbidden && is_stateful(object) => {
                true
            }
            Self::Unowned { former: Some(_), .. } if policy.allow.contains(&Consent::Transfer) => true,
            _ => self.consent().is_some_and(|consent| policy.allow.contains(&consent)),
        }
    }

    /// Whether helm fails while it stands. Other trouble is only a notice.
    pub fn stops_helm(&self) -> bool {
        !matches!(self, Self::OutdatedCrd { .. } | Self::Leftover { .. } | Self::StrayFields { .. })
    }

    /// Helm checks ownership and kinds before it runs a chart's hooks, and meets these only after them.
    pub fn comes_after_chart_hooks(&self) -> bool {
        matches!(self, Self::Immutable { .. } | Self::Conflict { .. })
    }

    pub fn is_about_ownership(&self) -> bool {
        matches!(self, Self::Foreign { .. } | Self::Unowned { .. })
    }

    pub fn object(&self) -> Option<&ObjectRef> {
        match self {
            Self::RemovedApi { .. } => None,
            Self::OutdatedCrd { object, .. }
            | Self::Foreign { object, .. }
            | Self::Unowned { object, .. }
            | Self::Immutable { object, .. }
            | Self::Conflict { object, .. }
            | Self::UnknownKind { object, .. }
            | Self::StrayFields { object, .. }
            | Self::Leftover { object, .. } => Some(object),
        }
    }

    /// What is wrong, and what the user can do about it.
    pub fn with_advice(&self) -> String {
        let advice = match self {
            Self::RemovedApi { .. } | Self::Leftover { spared: None, .. } | Self::StrayFields { .. } => {
                return self.to_string();
            }
            Self::OutdatedCrd { obstacle: Some(obstacle), .. } => &format!("it is left alone, because {obstacle}"),
            Self::OutdatedCrd { .. } => "helm leaves it so, and --allow upgrade-crds applies the chart's",
            Self::Foreign { .. } => "--allow transfer moves it to this release",
            Self::Unowned { .. } => "--allow adopt takes it over",
            Self::Immutable { precious: true, .. } => "it is never recreated, so undo the change or replace it by hand",
            Self::Immutable { object, .. } if is_stateful(object) => "--allow recreate keeps its pods and volumes",
            Self::Immutable { .. } => "--allow recreate deletes and creates it",
            Self::Conflict { .. } => "--allow overwrite sets the chart's value",
            Self::UnknownKind { .. } => "install its CRD first, with `needs`, or set `disableValidation`",
            Self::Leftover { spared: Some(why), .. } => &format!("it is kept, because {why}"),
        };
        format!("{self}; {advice}")
    }
}

fn is_stateful(object: &ObjectRef) -> bool {
    object.is("apps", "StatefulSet")
}

impl fmt::Display for Trouble {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RemovedApi { revision, kind, from, .. } => {
                write!(out, "revision {revision} holds {kind} in the removed API {from}")
            }
            Self::OutdatedCrd { object, missing: true, .. } => write!(out, "{object} from crds/ is not in the cluster"),
            Self::OutdatedCrd { object, .. } => write!(out, "{object} differs from the one in crds/"),
            Self::Foreign { object, owner } => write!(out, "{object} belongs to release {owner}"),
            Self::Unowned { object, former: Some(former) } => {
                write!(out, "{object} was left behind by release {former}")
            }
            Self::Unowned { object, .. } => write!(out, "{object} exists, and no release owns it"),
            Self::Immutable { object, fields, .. } => write!(out, "{object}: {} cannot change", fields.join(", ")),
            Self::Conflict { object, managers, fields } => {
                write!(out, "{object}: {} is now managed by {}", fields.join(", "), managers.join(", "))
            }
            Self::UnknownKind { object, api_version } => {
                write!(out, "{object}: no matches for kind \"{}\" in version \"{api_version}\"", object.kind)
            }
            Self::Leftover { object, revision, .. } => write!(out, "{object} was left by failed revision {revision}"),
            Self::StrayFields { object, fields, .. } => {
                write!(out, "{object}: only a failed revision set {}", fields.join(", "))
            }
        }
    }
}

/// Reads the same in a plan and in the report of what was done.
impl fmt::Display for Repair {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trouble = match self {
            Self::Unlock { why, .. } => return write!(out, "{why}: mark it failed"),
            Self::Mend(trouble) => trouble,
        };
        let cure = match trouble {
            Trouble::RemovedApi { to: Some(to), .. } => &format!("rewrite the record to {to}"),
            Trouble::RemovedApi { .. } => "the kind is gone, so drop it from the record",
            Trouble::OutdatedCrd { .. } => "apply the chart's",
            Trouble::Foreign { .. } => "transfer it",
            Trouble::Unowned { .. } => "adopt it",
            Trouble::Immutable { object, .. } if is_stateful(object) => "recreate it, and keep its pods and volumes",
            Trouble::Immutable { .. } => "recreate it",
            Trouble::Conflict { .. } => "overwrite it",
            Trouble::UnknownKind { .. } => "wait for its CRD",
            Trouble::Leftover { .. } => "delete it",
            Trouble::StrayFields { .. } => "remove that",
        };
        write!(out, "{trouble}: {cure}")
    }
}
