//! Learns from a render what is secret in it, and where.

use std::sync::Arc;

use super::own::{Order, SecretsPass};
use super::{ClusterRenderer, Digest, Occasion, Render, Renderer};
use crate::diagnostic::mask::{Kind, Path};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Release, compute, secret_values};
use crate::manifest::{Manifest, SecretPlaces, mark_of_every_object, mark_of_exactness};

impl Renderer<'_> {
    /// Call it before an offline render is shown or compared.
    pub async fn learn_secrets(&self, manifest: &Arc<Manifest>) -> Result<()> {
        let order = async { self.engine.renderer(&self.input.before_patches()).offline_order(&[]).await };
        self.note_places(manifest, Vec::new(), order).await
    }

    /// Only if a word in `manifest` equals a short or common secret is `order` rendered, to tell whether it is one.
    async fn note_places(
        &self,
        manifest: &Arc<Manifest>,
        more: Vec<Path>,
        order: impl Future<Output = Result<Order>>,
    ) -> Result<()> {
        let (secrets, rendered) = (self.input.secrets.clone(), manifest.clone());
        let find = move || {
            rendered.note_secret_content(&secrets);
            SecretPlaces::of(&rendered, None, &secrets)
        };
        let mut places = compute(find).await?;

        if places.is_vague
            && let Ok(order) = order.await
        {
            let (secrets, rendered) = (self.input.secrets.clone(), manifest.clone());
            let namespace = order.release.namespace.clone();
            let order = Order { secrets_pass: SecretsPass::Disguised(self.input.secret_paths.clone()), ..order };
            let compare = move |disguised: crate::chart::Rendered| {
                Ok(SecretPlaces::of(&rendered, Some(&Manifest::parse(&disguised.stored(), &namespace)?), &secrets))
            };
            // A chart that refuses other words leaves each equal word hidden.
            places = self.engine.charts.render(order, compare).await.unwrap_or(places);
        }

        let objects = manifest.objects.iter().chain(&manifest.hooks);
        self.input.secrets.note_render(objects.map(|object| object.text.as_str()), [places.paths, more].concat());
        Ok(())
    }

    /// A chart that does not render has not shown which values it takes apart, or puts into a Secret.
    pub(in crate::engine) fn hide_failure(&self, error: Diagnostic) -> Diagnostic {
        secret_values::note_parts_in(&error.to_string(), self.input);
        secret_values::note_those_from_outside(self.input);
        self.input.secrets.hide_quoted_error(error)
    }
}

impl ClusterRenderer<'_> {
    /// Passes on the outcome of a render, once its secrets are known.
    pub(super) async fn with_secrets_known(
        &self,
        outcome: Result<Render>,
        digest: &Digest,
        occasion: Occasion,
    ) -> Result<Render> {
        let input = &self.release.input;
        let source = Release { input: input.before_patches(), ..self.release.clone() };
        let source = source.on_cluster();
        let may_look_up = (source.suspected_reads() | digest.suspected).secrets;
        let render = match outcome {
            Ok(render) => render,
            Err(error) => {
                if may_look_up && !error.is_cancellation() {
                    let _ = self
                        .release
                        .note_secrets_in(&error.to_string(), Kind::Quotable, &self.release.lookup_reach())
                        .await;
                }
                return Err(self.release.renderer().hide_failure(error));
            }
        };

        let apis = self.release.cluster.apis();
        let order = || source.order(occasion, &apis, &[]);
        let mut more = Vec::from_iter(may_look_up.then(mark_of_exactness));
        if (render.is_helms() || input.unpatched_chart.is_some()) && (may_look_up || input.secrets.has_any()) {
            // Helm does not tell what became of a secret. orch's own render does, though it is not the one that counts.
            let own = async { self.release.engine.charts.render(order().await?, |_| Ok(())).await };
            if own.await.is_err() {
                let objects = render.manifest.objects.iter().chain(&render.manifest.hooks);
                let text = String::from_iter(objects.map(|object| object.text.as_str()));
                secret_values::note_parts_in(&text, input);
                let reach = self.release.lookup_reach();
                if may_look_up && self.release.note_secrets_in(&text, Kind::Copied, &reach).await.is_err() {
                    more.push(mark_of_every_object());
                }
                input.secrets.note_gap();
            }
        }
        self.release.renderer().note_places(&render.manifest, more, order()).await?;
        Ok(render)
    }
}
