//! Renders a release's chart: in process, and with helm where that cannot be done.

mod by_helm;
mod chance;
mod dialects;
mod fingerprint;
mod foresight;
mod live;
mod offline;
mod own;
mod secrets;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use fingerprint::Digest;
pub use offline::Preview;
pub(super) use own::Charts;
pub use own::RenderedBy;

use super::{Engine, Input, Release};
use crate::chart::{self, Lookup};
use crate::cluster::Record;
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{self, Manifest, ObjectRef};
use crate::plan::chart_reads::Reads;
use crate::plan::{Answers, History, Rendered, digest};

/// What an upgrade or an install would send.
#[derive(Debug)]
pub struct Render {
    pub manifest: Arc<Manifest>,
    /// What the chart's text may read, in any of its branches.
    suspected: Reads,
    occasion: Occasion,
    maker: Maker,
}

/// What `.Release` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occasion {
    revision: u32,
    pub is_upgrade: bool,
}

#[derive(Debug)]
enum Maker {
    Orch(Account),
    Helm {
        /// The digest of the cluster's APIs at the time.
        apis: String,
        /// The chart asked for the cluster's answers, and had to do with a stand-in.
        approximate: bool,
    },
}

/// What an own render gave, and exactly what it read for that.
#[derive(Debug)]
struct Account {
    /// Objects and hooks, as helm stores them.
    text: String,
    /// The same with stand-ins for random values and the clock, if it has any and `ignoreRandom` is set.
    with_stand_ins: Option<String>,
    /// Without the objects that its lookups found.
    reads: chart::Reads,
    answers: Answers,
}

impl Occasion {
    /// That of the next revision.
    pub fn next(history: &History, is_upgrade: bool) -> Self {
        Self { revision: history.next_number(), is_upgrade }
    }

    /// That under which a deployed revision counts as unchanged: its own number, as a new one alone is no change.
    fn repeating(revision: u32) -> Self {
        Self { revision, is_upgrade: true }
    }
}

impl Account {
    fn suits(&self, made_for: Occasion, wanted: Occasion) -> bool {
        (made_for.revision == wanted.revision || !self.reads.revision)
            && (made_for.is_upgrade == wanted.is_upgrade || !self.reads.phase)
    }
}

impl Render {
    pub fn facts(&self) -> Rendered {
        Rendered {
            may_look_up_secrets: self.suspected.secrets,
            may_look_up_namespaces: match &self.maker {
                Maker::Orch(account) => account.answers.lookups.keys().any(|lookup| lookup.kind == "Namespace"),
                Maker::Helm { .. } => self.suspected.cluster,
            },
            assumes_revision_one: self.is_helms() && self.suspected.revision && self.occasion.is_upgrade,
            reads_cluster: self.looks_up() || self.asks_for_apis(),
        }
    }

    pub fn is_helms(&self) -> bool {
        matches!(self.maker, Maker::Helm { .. })
    }

    /// For an own render that asks for APIs: digests of the answers, and of what came of them, chance aside.
    pub fn apis_asked(&self) -> Option<[String; 2]> {
        let Maker::Orch(account) = &self.maker else { return None };
        let varies = |object: &&manifest::Object| {
            account.reads.chances.iter().any(|one| object.text.starts_with(&format!("# Source: {}\n", one.template)))
        };
        let steady = self.manifest.objects.iter().chain(&self.manifest.hooks).filter(|object| !varies(object));
        let answers = format!("{:?}", (&account.answers.apis, &account.answers.all_apis));
        self.asks_for_apis().then(|| [digest([answers]), digest(steady.map(|object| &object.text))])
    }

    /// Whether a kind that comes to `group`, or goes, may change what its chart finds.
    pub fn may_ask_for(&self, group: &str) -> bool {
        let Maker::Orch(account) = &self.maker else { return self.suspected.capabilities };
        account.reads.all_apis || account.reads.apis.keys().any(|api| api.split('/').next() == Some(group))
    }

    pub fn looks_up(&self) -> bool {
        match &self.maker {
            Maker::Orch(account) => !account.answers.lookups.is_empty(),
            Maker::Helm { .. } => self.suspected.cluster,
        }
    }

    /// For a chart that looks objects up: digests of their versions, and of what came of them.
    pub fn looked_up(&self) -> Option<[String; 2]> {
        let objects = self.manifest.objects.iter().chain(&self.manifest.hooks);
        let outcome = || digest(objects.map(|object| &object.text));
        match &self.maker {
            _ if !self.looks_up() => None,
            Maker::Orch(account) => Some([digest(account.answers.lookups.values()), outcome()]),
            // Helm does not tell what it found, and chance would change the outcome each time.
            Maker::Helm { .. } => (!self.suspected.moment).then(outcome).map(|outcome| [outcome.clone(), outcome]),
        }
    }

    /// Whether a change to `object` may change what its chart finds.
    pub fn may_find(&self, object: &ObjectRef) -> bool {
        let Maker::Orch(account) = &self.maker else { return self.suspected.cluster };
        account.answers.lookups.keys().any(|lookup| finds(lookup, object))
    }

    /// For an own render, by a digest of each lookup: its answer, unless it may find an object that `is_changed`.
    pub fn answers_but_for(
        &self,
        is_changed: impl Fn(&dyn Fn(&ObjectRef) -> bool) -> bool,
    ) -> BTreeMap<String, String> {
        let Maker::Orch(account) = &self.maker else { return BTreeMap::new() };
        let steady = account.answers.lookups.iter().filter(|(lookup, _)| !is_changed(&|object| finds(lookup, object)));
        let named = |one: &Lookup| digest([&one.api_version, &one.kind, &one.namespace, &one.name]);
        steady.map(|(lookup, answer)| (named(lookup), answer.clone())).collect()
    }

    /// Whether a second try may render otherwise, by what the first has done.
    pub fn may_follow_own_changes(&self) -> bool {
        let Reads { cluster, capabilities, phase, revision, .. } = self.suspected;
        cluster || capabilities || phase || revision
    }

    pub fn asks_for_apis(&self) -> bool {
        match &self.maker {
            Maker::Orch(account) => account.reads.all_apis || !account.reads.apis.is_empty(),
            Maker::Helm { .. } => self.suspected.capabilities,
        }
    }

    pub fn is_upgrade(&self) -> bool {
        self.occasion.is_upgrade
    }

    /// Why the templates in which it differs from `stored` may do so each time.
    pub fn chances_against(&self, stored: &Manifest) -> Vec<String> {
        let Maker::Orch(account) = &self.maker else { return Vec::new() };
        let mut notices = Vec::new();
        for chance in &account.reads.chances {
            let source = format!("# Source: {}\n", chance.template);
            let is_new = |object: &&manifest::Object| {
                !stored.objects.iter().chain(&stored.hooks).any(|old| old.text == object.text)
            };
            let mut objects = self.manifest.objects.iter().chain(&self.manifest.hooks);
            let notice = format!("`{}` at {} gives another result in each render", chance.function, chance.origin);
            if objects.any(|object| object.text.starts_with(&source) && is_new(&object)) && !notices.contains(&notice) {
                notices.push(notice);
            }
        }
        notices
    }
}

/// Everything that renders a chart goes through this.
pub struct Renderer<'a> {
    engine: &'a Engine,
    input: &'a Input,
}

impl Engine {
    pub fn renderer<'a>(&'a self, input: &'a Input) -> Renderer<'a> {
        Renderer { engine: self, input }
    }
}

/// Renders what an upgrade would send to the release's cluster.
pub struct ClusterRenderer<'a> {
    release: &'a Release<'a>,
}

impl Release<'_> {
    fn renderer(&self) -> Renderer<'_> {
        self.engine.renderer(&self.input)
    }

    pub fn on_cluster(&self) -> ClusterRenderer<'_> {
        ClusterRenderer { release: self }
    }
}

impl ClusterRenderer<'_> {
    /// What an upgrade from `base`, or an install, would send.
    pub async fn render(&self, digest: &Digest, history: &History, base: Option<&Record>) -> Result<Render> {
        let occasion = Occasion::next(history, base.is_some());
        let by_helm = self.render_by_helm(digest, base, occasion);
        let outcome = if history.latest().is_some_and(|latest| latest.needs_helm_to_render) {
            tracing::debug!("helm renders {}: an earlier render differed from helm's", self.release.id);
            by_helm.await
        } else {
            self.release.renderer().own_or_helms_unmasked(self.render_in_process(digest, occasion), by_helm).await
        };
        Box::pin(self.with_secrets_known(outcome, digest, occasion)).await
    }

    /// A secret number cannot travel as `--set`, which alone makes it a whole number. Fails if the chart minds.
    pub async fn check_secret_numbers(&self, digest: &Digest, render: &Render) -> Result<()> {
        let retyped = self.release.input.values.retyped_numbers();
        let (Maker::Orch(account), Some((name, _))) = (&render.maker, retyped.first()) else { return Ok(()) };
        let mut as_in_helmfile = self.release.clone();
        as_in_helmfile.input.to_mut().values.keeps_secrets_in_flags = true;

        let Maker::Orch(other) = as_in_helmfile.on_cluster().render_in_process(digest, render.occasion).await?.maker
        else {
            return Ok(());
        };
        match chart::differing_templates(&account.text, &other.text).into_iter().find(|one| !account.reads.varies(one))
        {
            Some(template) => Err(Diagnostic::new(format!("{template} needs the secret `{name}` as a whole number"))
                .note("only `--set` gives it that type, and helm's arguments hold no secrets")
                .hint("convert it in the chart with `int`, or give it openly")),
            None => Ok(()),
        }
    }

    /// `render`, or that for the deployed revision's own number if the number is all that makes it differ from `stored`.
    pub async fn apart_from_revision(
        &self,
        render: Render,
        digest: &Digest,
        history: &History,
        stored: &Manifest,
    ) -> Render {
        let reads_revision = matches!(&render.maker, Maker::Orch(account) if account.reads.revision);
        let Some(latest) = history.latest().filter(|latest| reads_revision && latest.is_healthy()) else {
            return render;
        };
        let Input { diff, secrets, .. } = &*self.release.input;
        match self.render_in_process(digest, Occasion::repeating(latest.number)).await {
            Ok(again) if manifest::diff(stored, &again.manifest, diff, secrets).is_empty() => again,
            _ => render,
        }
    }

    /// Whether rendering for `occasion` would give the same again, as far as that can be known, and chance aside.
    pub async fn still_holds(&self, render: &Render, occasion: Occasion) -> bool {
        match &render.maker {
            Maker::Orch(account) => account.suits(render.occasion, occasion) && self.answers_as(&account.answers).await,
            Maker::Helm { apis, approximate } => {
                let Reads { cluster, phase, capabilities, .. } = render.suspected;
                !cluster
                    && !approximate
                    && (render.occasion.is_upgrade == occasion.is_upgrade || !phase)
                    && (*apis == self.release.cluster.apis().digest || !capabilities)
            }
        }
    }
}

fn finds(lookup: &Lookup, object: &ObjectRef) -> bool {
    let is_beside = lookup.namespace.is_empty() || object.namespace.is_empty() || lookup.namespace == object.namespace;
    lookup.kind == object.kind && is_beside && (lookup.name.is_empty() || lookup.name == object.name)
}
