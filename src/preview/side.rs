//! One side of a comparison: the releases of an environment, evaluated as far as that needs no chart.

use std::sync::Arc;

use rayon::prelude::*;

use crate::declared::Declared;
use crate::diagnostic::Result;
use crate::graph::{NeedsPolicy, Node, ReleaseId};
use crate::helm::Set;
use crate::project::capture::{self, Captured};
use crate::project::visit::{HookLevel, Visit, prepares_or_cleans_up};
use crate::project::{Services, Workspace};
use crate::source::ChartIdentity;

pub struct Side {
    pub releases: Vec<(Node, Result<Arc<Evaluated>>)>,
    pub workspace: Workspace,
}

pub struct Evaluated {
    pub node: Node,
    /// It has its chart only if hooks may have made that, and may remove it again.
    pub captured: Captured,
    chart: Option<ChartIdentity>,
    /// With its patches, if its chart is generated.
    generated: Option<Declared>,
}

/// Whether what a release is made of stays as it is until it is rendered.
#[derive(Clone, Copy, PartialEq)]
enum Files {
    Lasting,
    Fleeting,
}

impl Side {
    pub async fn evaluate(services: &Arc<Services>, environment: &str, needs: NeedsPolicy) -> Result<Self> {
        let mut releases = Vec::new();
        let evaluate = async |workspace: &Workspace, slots: &[usize]| {
            let nodes: Vec<Node> = slots.iter().flat_map(|slot| workspace.wanted(*slot)).cloned().collect();
            let has_hooks = slots.iter().any(|slot| prepares_or_cleans_up(workspace, *slot));
            let files = if has_hooks { Files::Fleeting } else { Files::Lasting };
            let all = move |services: &Services| {
                let one = |node: &Node| (node.clone(), Evaluated::new(services, node, files).map(Arc::new));
                Ok(nodes.par_iter().map(one).collect::<Vec<_>>())
            };
            releases.extend(services.compute(all).await?);
            Ok(())
        };
        let visit = Visit { command: "template", needs: Some(needs), hooks: HookLevel::All };
        let workspace = visit.files_of(environment, services, evaluate).await?;
        Ok(Self { releases, workspace })
    }

    /// The release, whether or not it is selected, enabled or installed.
    pub fn declared(&self, id: &ReleaseId) -> Option<&Node> {
        let mut namesakes = self.workspace.graph.nodes().filter(|node| node.id == *id);
        let first = namesakes.next()?;
        Some([first].into_iter().chain(namesakes).find(|node| node.release.enabled).unwrap_or(first))
    }

    /// A release that only the other side selects, as when the branch changes its labels.
    pub async fn unselected(&self, id: &ReleaseId) -> Option<Result<Arc<Evaluated>>> {
        let is_wanted = |node: &&Node| !node.selected && node.release.enabled && node.release.is_installed();
        let node = self.declared(id).filter(is_wanted)?.clone();
        let evaluate = move |services: &Services| Evaluated::new(services, &node, Files::Lasting).map(Arc::new);
        Some(self.workspace.services.compute(evaluate).await)
    }
}

impl Evaluated {
    fn new(services: &Services, node: &Node, files: Files) -> Result<Self> {
        let chart = services.world.sources.chart_identity(&capture::chart_request(services, node))?;
        let is_generated = node.release.generates_chart();
        let is_published = matches!(chart, Some(ChartIdentity::Remote(_))) && !is_generated;
        let captured = match files {
            Files::Fleeting if !is_published => capture::offline(services, node)?,
            _ => capture::without_chart(services, node)?,
        };

        let mut generated = is_generated.then(|| Declared::new(node));
        if let Some(declared) = &mut generated {
            capture::describe(services, node, declared)?;
        }
        Ok(Self { node: node.clone(), captured, chart, generated })
    }

    /// Whether the two are sure to render alike.
    pub fn has_inputs_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.captured.input, &other.captured.input);
        let effective = ours.settings.effective();
        // A program or a file that only helm reads may have changed unseen. So may a chart among `dependencies`.
        let is_opaque =
            effective.post_renders || effective.reads_files || !self.node.release.spec.dependencies.is_empty();
        // The content of a `--set-file` is among what is `written`, and its path differs between the sides.
        let sets = [ours, theirs].map(|input| input.values.sets.iter().filter(|set| !matches!(set, Set::File(_))));
        let layers = [ours, theirs].map(|input| input.values.layers.iter().map(|layer| &layer.yaml));
        let ([our_sets, their_sets], [our_layers, their_layers]) = (sets, layers);

        !is_opaque
            && self.chart.is_some()
            && (&self.chart, &ours.settings, &ours.helm_binary) == (&other.chart, &theirs.settings, &theirs.helm_binary)
            && our_layers.eq(their_layers)
            && our_sets.eq(their_sets)
            && ours.values.written == theirs.values.written
            && self.generated.as_ref().map(|ours| &ours.settings) == other.generated.as_ref().map(|one| &one.settings)
    }

    /// Whether one chart will do for both.
    pub fn has_chart_of(&self, other: &Self) -> bool {
        self.chart.is_some() && self.chart == other.chart && self.generated.is_none() && other.generated.is_none()
    }

    pub fn has_local_chart(&self) -> bool {
        !matches!(self.chart, Some(ChartIdentity::Remote(_)))
    }

    /// Its keys, with the content of its patches.
    pub fn declared(&self) -> Declared {
        self.generated.clone().unwrap_or_else(|| Declared::new(&self.node))
    }

    /// With its chart, which is fetched or generated now.
    pub async fn complete(self: &Arc<Self>, services: &Arc<Services>) -> Result<Captured> {
        let this = self.clone();
        let complete = move |services: &Services| {
            if this.captured.chart.is_some() {
                return Ok(this.captured.clone());
            }
            if this.chart.is_some() && this.generated.is_none() {
                let captured = this.captured.with_chart(services, &this.node)?;
                let files = || captured.input.chart.iter().flat_map(|chart| chart.files.iter());
                let has = |name: &str| files().any(|(path, _)| path == name);
                if has("Chart.yaml") && !has("kustomization.yaml") {
                    return Ok(captured);
                }
            }
            capture::offline(services, &this.node)
        };
        services.compute(complete).await
    }
}
