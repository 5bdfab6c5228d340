//! Which releases carry the project's mark though no state file names them, and whether they may be pruned.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::neighbours::ClusterIdentity;
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::plan::Revision;
use crate::state::{Opened, Slot, StateFile};

/// Where a release's name and namespace came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Naming {
    /// The state files read a variable, a flag or a command, so another run of them may name other releases.
    pub is_computed: bool,
    /// The state file names no namespace.
    pub has_default_namespace: bool,
}

/// What a release's name and presence may have come from, besides the project's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameSources {
    /// The environment variables that the state files read.
    pub variables: Vec<String>,
    /// Of their values, the `--state-values` flags, and what commands printed.
    pub digest: String,
    /// The same without the commands. Earlier marks lack it.
    #[serde(default)]
    pub given: String,
}

/// What a revision says about who deployed it.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Authorship {
    /// Another tool made it, and Helm carried the project's mark over.
    #[default]
    Inherited,
    /// An orch that did not note where names came from.
    Unexplained,
    Named(Naming, Option<NameSources>),
}

/// The run that would prune.
pub struct Present<'a> {
    /// Its state files read a variable, a flag or a command.
    pub has_sources: bool,
    /// Whether the release is in the namespace that the kubeconfig or HELM_NAMESPACE now chooses.
    pub is_in_default_namespace: bool,
    /// Whether this run's variables, flags and commands give the same digest.
    pub gives: &'a dyn Fn(&NameSources) -> bool,
    /// The same for its variables and flags alone.
    pub is_given: &'a dyn Fn(&NameSources) -> bool,
}

/// How much the run knows of what its project names.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// A file or release could not be planned.
    pub has_unknown_part: bool,
    /// How a missing file was skipped.
    pub skipped_file: Option<String>,
    /// A release whose cluster a hook has switched away from, so that its context's name tells nothing.
    pub displaced: Option<String>,
    /// A file whose commands a plan has run, and which the run will ask only after earlier changes.
    pub asked_early: Option<String>,
}

/// Why nothing at all may be pruned.
pub fn reason_to_spare_all(coverage: &Coverage) -> Option<String> {
    if coverage.has_unknown_part {
        return Some("a part of the plan is not known".to_owned());
    }
    let skipped = coverage.skipped_file.as_ref().map(|skipped| format!("it is {skipped}"));
    skipped.or_else(|| coverage.displaced.as_ref().map(|release| format!("the kubeconfig has changed for {release}")))
}

pub fn refusal(cause: impl fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("--prune is refused {cause}"))
}

/// Refuses a file that may hide releases. `redirection` gives the argument by which helm deploys a file's releases
/// elsewhere than they say.
pub fn check_file(slot: &Slot, environment: &str, redirection: impl Fn(&StateFile) -> Option<String>) -> Result<()> {
    if let Some(error) = slot.error() {
        return Err(error.clone());
    }
    if let Ok(Opened::Skipped { .. }) = slot.opened {
        let hint = format!("give it the environment `{environment}`, or take it out of `helmfiles`");
        return Err(refusal(format!("because {} is skipped", slot.name)).hint(hint));
    }

    let Some(file) = slot.file() else { return Ok(()) };
    if let Some(entry) = file.missing_children.first() {
        let error = refusal(format!("because the state file `{entry}` is missing and skipped")).at(&entry.origin);
        return Err(error.hint("restore it, or remove the entry"));
    }
    match redirection(file) {
        Some(word) => Err(refusal(format!("with `{word}` among helm's arguments"))
            .hint("use `namespace` and `kubeContext`, and preview with `diff --prune`")),
        None => Ok(()),
    }
}

/// What the project names on one kube context, and what is there.
pub struct OnContext<'a, C> {
    /// As they are written, selected or not.
    pub declared: Vec<&'a ReleaseId>,
    /// Absent if the context cannot be reached.
    pub found: Option<Found<C>>,
}

pub struct Found<C> {
    pub cluster: C,
    /// The releases with the project's mark, each with its newest revision.
    pub marked: Vec<(ReleaseId, Revision)>,
}

/// The marked releases that the project surely does not name, each once. Two contexts may be one cluster.
pub fn unnamed<'a, C: ClusterIdentity>(contexts: &'a [OnContext<C>]) -> Vec<&'a (ReleaseId, Revision)> {
    let mut named: HashMap<(&str, &str), Vec<&C>> = HashMap::new();
    let mut spared_everywhere = HashSet::new();
    for OnContext { declared, found } in contexts {
        for id in declared {
            // The default namespace is no part of the mark, so a namesake elsewhere may belong to another copy.
            match found.as_ref().filter(|_| !id.namespace.is_empty()) {
                Some(found) => named.entry((&id.namespace, &id.name)).or_default().push(&found.cluster),
                None => _ = spared_everywhere.insert(&id.name),
            }
        }
    }

    let mut seen = HashSet::new();
    let mut unnamed = Vec::new();
    for Found { cluster, marked } in contexts.iter().filter_map(|context| context.found.as_ref()) {
        for release @ (id, _) in marked.iter().filter(|(_, latest)| seen.insert(&latest.uid)) {
            let mut places = named.get(&(id.namespace.as_str(), id.name.as_str())).into_iter().flatten();
            if places.all(|other| cluster.differs_from(other)) && !spared_everywhere.contains(&id.name) {
                unnamed.push(release);
            }
        }
    }
    unnamed
}

#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    OtherTool,
    OtherDefaultNamespace,
    OtherSources(Vec<String>),
    OtherOutput,
    UnknownSources,
}

pub fn reason_to_spare(latest: &Revision, present: &Present) -> Option<Doubt> {
    match &latest.authorship {
        Authorship::Inherited => Some(Doubt::OtherTool),
        Authorship::Unexplained => present.has_sources.then_some(Doubt::UnknownSources),
        Authorship::Named(naming, _) if naming.has_default_namespace && !present.is_in_default_namespace => {
            Some(Doubt::OtherDefaultNamespace)
        }
        Authorship::Named(naming, None) => (naming.is_computed || present.has_sources).then_some(Doubt::UnknownSources),
        Authorship::Named(_, Some(then)) if (present.gives)(then) => None,
        Authorship::Named(_, Some(then)) if (present.is_given)(then) => Some(Doubt::OtherOutput),
        Authorship::Named(_, Some(then)) => Some(Doubt::OtherSources(then.variables.clone())),
    }
}

impl Naming {
    const SPELLINGS: [(&str, bool, bool); 4] = [
        ("literal", false, false),
        ("literal-default", false, true),
        ("computed", true, false),
        ("computed-default", true, true),
    ];

    pub fn parse(text: &str) -> Option<Self> {
        let &(_, is_computed, has_default_namespace) = Self::SPELLINGS.iter().find(|(word, ..)| *word == text)?;
        Some(Self { is_computed, has_default_namespace })
    }
}

impl fmt::Display for Naming {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.is_computed { "computed" } else { "literal" })?;
        out.write_str(if self.has_default_namespace { "-default" } else { "" })
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherTool => write!(out, "another tool has deployed it since"),
            Self::OtherDefaultNamespace => write!(out, "it was deployed with another default namespace"),
            Self::UnknownSources => write!(out, "a variable or flag may have left it out"),
            Self::OtherOutput => write!(out, "a command's output differs from when it was deployed"),
            Self::OtherSources(variables) => {
                let named = if variables.is_empty() { String::new() } else { format!(" ({})", variables.join(", ")) };
                write!(out, "a flag, command or variable{named} differs from when it was deployed")
            }
        }
    }
}
