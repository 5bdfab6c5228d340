//! What a release's records and chart tell, before any of its objects is read.

use std::collections::HashMap;
use std::sync::Arc;

use super::observe::Undone;
use super::{Apis, Declaration, Desired, Goal, HelmStep, History, Intent, LeaseState, Live, Method, Unserved};
use crate::manifest::{Manifest, Object, ObjectRef, drift, strays};

#[derive(Clone, Debug)]
pub struct Situation {
    pub release: Arc<Declaration>,
    pub intent: Intent,
    pub stage: Stage,
    pub apis: Arc<Apis>,
    pub history: History,
    pub lease: LeaseState,
    /// Whether the release's namespace exists, if taking the Lease has shown that.
    pub has_namespace: Option<bool>,

    /// The manifest from which helm computes its changes.
    pub base: Arc<Manifest>,
    /// The version of that revision's chart.
    pub old_version: Option<String>,
    pub stored_chart_looks_up: bool,
    /// The same of the revision to which it goes back.
    pub target_chart_looks_up: bool,
    /// The render, or the revision to go back to. Empty for an uninstall.
    pub wanted: Arc<Manifest>,
    /// Absent if the goal needs none, or the chart does not render yet.
    pub render: Option<Rendered>,
    /// A digest of the chart, values and flags that were rendered.
    pub inputs: String,
    pub undone: Undone,
    /// Helm's last work, if that is yet to be compared with the chart.
    pub patched: Option<Arc<Patched>>,
    pub unserved: Vec<Unserved>,

    pub method: Method,
    /// Helm will install over a failed first install, and not upgrade.
    pub reinstalls: bool,
    /// Helm must run: the render or the live objects differ, or the command says so.
    pub outdated: bool,
}

#[derive(Debug)]
pub struct Patched {
    /// The manifest from which helm has computed its changes.
    pub replaced: Arc<Manifest>,
    /// The objects in which its patch is known to miss something, even if the chart has not changed them.
    pub suspects: Vec<ObjectRef>,
    /// Those that have been read since.
    pub found: HashMap<ObjectRef, Live>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Plan,
    /// Its turn has come, but the release has had another revision since the plan.
    Overtaken,
    /// The plan has been shown, so only what stands in helm's way is of interest.
    Turn {
        /// New objects get another dry run, since the plan could not vouch for them.
        rechecks_new_objects: bool,
    },
}

impl Stage {
    /// Whether it is yet to be found out if helm must run.
    pub fn compares(self) -> bool {
        matches!(self, Self::Plan | Self::Overtaken)
    }
}

/// What the rules need to know of a render, besides its manifest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rendered {
    /// In any branch of the chart, since one that this render did not take may have kept a Secret so far.
    pub may_look_up_secrets: bool,
    /// It could tell a namespace that is created before the render from one that helm creates after it.
    pub may_look_up_namespaces: bool,
    /// The chart reads `.Release.Revision`, and helm has rendered it, which it always does as revision 1.
    pub assumes_revision_one: bool,
    /// It asks the cluster for objects or APIs, and so may come out differently after earlier changes.
    pub reads_cluster: bool,
}

impl Situation {
    /// Before anything but the history is known.
    pub fn new(release: Arc<Declaration>, intent: Intent, apis: Arc<Apis>, history: History) -> Self {
        Self {
            release,
            intent,
            stage: Stage::Plan,
            apis,
            history,
            lease: LeaseState::default(),
            has_namespace: None,
            base: Arc::default(),
            old_version: None,
            stored_chart_looks_up: false,
            target_chart_looks_up: false,
            wanted: Arc::default(),
            render: None,
            inputs: String::new(),
            undone: Undone::default(),
            patched: None,
            unserved: Vec::new(),
            method: Method::default(),
            reinstalls: false,
            outdated: false,
        }
    }

    pub fn goal(&self) -> Goal {
        self.intent.goal()
    }

    pub fn desired(&self) -> Desired {
        Desired { goal: self.goal(), timeout: self.release.settings.timeout }
    }

    /// Absent if helm has nothing to do.
    pub fn helm_step(&self) -> Option<HelmStep> {
        HelmStep::toward(self.goal(), &self.history, self.outdated)
    }

    pub fn installs(&self) -> bool {
        self.reinstalls || self.helm_step() == Some(HelmStep::Install)
    }

    pub fn checks_new_objects(&self) -> bool {
        self.stage != Stage::Turn { rechecks_new_objects: false } || matches!(self.goal(), Goal::Revision(_))
    }

    /// Helm 4's own way to wait, by the conventions of kstatus.
    pub fn waits_by_watching(&self) -> bool {
        self.release.is_helm4 && self.release.settings.waits && !self.release.settings.waits_by_polling
    }

    /// Whether helm is to remove a field from an object, which it may fail to do without a word.
    pub fn drops_fields(&self) -> bool {
        self.helm_step().is_some() && strays::drops_any(&self.base, &self.wanted)
    }

    pub fn changes_objects(&self) -> bool {
        strays::changed(&self.base, &self.wanted).next().is_some()
    }

    pub fn may_look_up_secrets(&self) -> bool {
        self.stored_chart_looks_up || self.render.is_some_and(|render| render.may_look_up_secrets)
    }

    /// Whether it goes back to what was not ready before, or only with someone's edit, and so may never be.
    pub fn goes_back_to_trouble(&self) -> bool {
        let Some(entry) = self.release.undo.as_ref().map(|undo| &undo.entry) else { return false };
        let was_edited = |workload: &Object| {
            entry
                .former(&self.apis.canonical(&workload.id))
                .is_some_and(|former| drift::differs(workload, &former.live))
        };
        let mut workloads = self.wanted.objects.iter().filter(|object| object.id.keeps_pods());
        entry.header.unsettled || !entry.unready.is_empty() || workloads.any(was_edited)
    }

    pub fn manifests(&self) -> [&Manifest; 2] {
        [&self.wanted, &self.base]
    }
}
