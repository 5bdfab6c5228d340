//! Finds out which slips a chart would newly get and read, by rendering it with other values in their place.

use std::collections::{HashMap, HashSet};

use super::{Digest, Input, Release};
use crate::cluster::Record;
use crate::diagnostic::{Kind, Result};
use crate::helm::Layer;
use crate::manifest::{Manifest, Object, ObjectRef};
use crate::plan::{Problem, Situation};
use crate::state::{ManifestSlip, Slip, SlipKind, SlippedValue};
use crate::value::Value;
use crate::yaml;

struct Probing<'a> {
    release: &'a Release<'a>,
    digest: &'a Digest,
    situation: &'a Situation,
    base: Option<&'a Record>,
}

/// `base` is the revision that an upgrade starts from.
pub async fn new_slips(
    release: &Release<'_>,
    digest: &Digest,
    situation: &Situation,
    base: Option<&Record>,
) -> Result<Vec<Problem>> {
    let mut found = in_generated_chart(&release.input, base);
    if release.input.slips.is_empty() {
        return Ok(found);
    }
    let probing = Probing { release, digest, situation, base: base.filter(|_| !situation.installs()) };
    let deployed = base.map(|base| Value::from(&base.release["config"]));

    for slip in &release.input.slips {
        let (new, old) = slip.new_and_old(deployed.as_ref());
        let harmful = match (probing.reaches_any(slip, &new).await?, probing.reaches_new_object(&old).await?) {
            (true, _) => new.first(),
            (false, true) => old.first(),
            (false, false) => None,
        };
        found.extend(harmful.map(|value| Problem::Slip {
            what: format!("{}: {}, for `{}`", value.origin, slip.kind.what(), value.key()),
            advice: slip.kind.advice(),
        }));
    }
    Ok(found)
}

/// Its files still have what helm's render takes out.
fn in_generated_chart(input: &Input, base: Option<&Record>) -> Vec<Problem> {
    let Some(chart) = input.chart.as_ref().filter(|_| !input.manifest_slips.is_empty()) else { return Vec::new() };
    let generated = Vec::from_iter(chart.files.iter().map(|(_, content)| &**content));
    let deployed = base.map(Record::chart_files).unwrap_or_default();
    let deployed = Vec::from_iter(deployed.iter().map(Vec::as_slice));

    let problem = |(slip, [object, key]): (&ManifestSlip, [String; 2])| Problem::Slip {
        what: format!("{}: {}, for `{key}` of {object}", slip.origin, slip.what()),
        advice: slip.advice(),
    };
    ManifestSlip::new_in(&input.manifest_slips, &generated, &deployed).into_iter().map(problem).collect()
}

impl Probing<'_> {
    /// In doubt, they do.
    async fn reaches_any(&self, slip: &Slip, values: &[&SlippedValue]) -> Result<bool> {
        if values.is_empty() {
            return Ok(false);
        }
        let Some(shaped) = self.shaped_by(values).await? else { return Ok(true) };

        // An object with the metadata of sops is opened in the cluster.
        let sealed =
            objects(&self.situation.wanted).filter(|one| one.body.get("sops").is_some() && one.api_version != "v1");
        let sealed: HashSet<_> = sealed.filter(|_| slip.kind == SlipKind::Ciphertext).map(|one| &one.id).collect();
        Ok(shaped.iter().any(|id| !sealed.contains(id)))
    }

    /// What the chart was given before may be read only now, as when its Ingress is switched on.
    async fn reaches_new_object(&self, values: &[&SlippedValue]) -> Result<bool> {
        if values.is_empty() {
            return Ok(false);
        }
        let before: HashSet<_> = objects(&self.situation.base).map(|object| &object.id).collect();
        let ids = objects(&self.situation.wanted).map(|object| &object.id);
        let new: HashSet<_> = ids.filter(|id| !before.contains(id)).collect();
        Ok(!new.is_empty() && self.shaped_by(values).await?.unwrap_or_default().iter().any(|id| new.contains(id)))
    }

    /// The objects that come out otherwise without these slips. Nothing if no render tells.
    async fn shaped_by(&self, values: &[&SlippedValue]) -> Result<Option<Vec<ObjectRef>>> {
        let Some(probes) = Slip::probes(values) else { return Ok(None) };
        let mut shaped = Vec::new();
        for probe in probes {
            let mut release = self.release.clone();
            let input = release.input.to_mut();
            // What a probe puts into a Secret is no secret of the release.
            input.secrets = input.secrets.joined(&Default::default());
            let given = &mut input.values;
            given.layers.push(Layer { name: "a probe".to_owned(), yaml: yaml::emit(&probe).into_bytes().into() });
            // No warning is about these values.
            given.written.clear();

            match release.on_cluster().render(self.digest, &self.situation.history, self.base).await {
                Ok(render) => shaped.extend(differing(&self.situation.wanted, &render.manifest)),
                Err(error) if matches!(error.kind(), Kind::Cancelled | Kind::Unreadable) => return Err(error),
                Err(_) => return Ok(None),
            }
        }
        Ok(Some(shaped))
    }
}

fn objects(manifest: &Manifest) -> impl Iterator<Item = &Object> {
    manifest.objects.iter().chain(&manifest.hooks)
}

fn differing(ours: &Manifest, theirs: &Manifest) -> Vec<ObjectRef> {
    let [ours, theirs]: [HashMap<_, _>; 2] =
        [ours, theirs].map(|manifest| objects(manifest).map(|object| (&object.id, &object.body)).collect());
    ours.keys().chain(theirs.keys()).filter(|id| ours.get(*id) != theirs.get(*id)).map(|id| (*id).clone()).collect()
}
