//! Seeded stories: what people declare, run and do by hand.

use std::fmt;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value as Json, json};

use crate::manifest::{Object, ObjectRef};
use crate::plan::Consent;

pub const NAMESPACE: &str = "web";
pub const RELEASES: [&str; 2] = ["a", "b"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort {
    Settings,
    /// A ConfigMap that cannot change in place.
    Frozen,
    Claim,
    /// A Deployment without pods, which mounts the claim.
    Mount,
    /// A Deployment that never becomes ready.
    Broken,
}

/// Each sort has one name, so releases and people meet over it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thing {
    pub sort: Sort,
    pub version: u8,
    pub is_kept: bool,
}

#[derive(Clone, Debug)]
pub struct Declared {
    pub name: &'static str,
    pub things: Vec<Thing>,
    pub is_installed: bool,
    pub is_atomic: bool,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub id: String,
    pub releases: Vec<Declared>,
    /// The second release needs the first.
    pub has_need: bool,
    /// The second release is the new name of the first, which is to go.
    pub has_moved: bool,
    pub allow: Vec<Consent>,
    pub protects: bool,
    /// It is killed instead of making this write.
    pub killed_at: Option<usize>,
    /// After a kill it is started again, as a pipeline's job is.
    pub is_retried: bool,
    pub back: Back,
    /// Releases that may run side by side finish in reverse order.
    pub is_reversed: bool,
}

/// How a run is taken back.
#[derive(Clone, Copy, Debug)]
pub struct Back {
    /// By `orch rollback`, and not with its wave.
    pub is_asked_for: bool,
    /// The first try is killed instead of making this write.
    pub killed_at: Option<usize>,
    /// The story goes on from there. Otherwise it is only tried on a copy.
    pub lasts: bool,
}

#[derive(Clone, Debug)]
pub enum Scene {
    /// Unless it is there.
    ByHand(Thing),
    /// A person deletes it, or gives it other data.
    Meddling {
        thing: Thing,
        deletes: bool,
    },
    Run(Run),
}

pub struct Story {
    pub scenes: Vec<Scene>,
}

impl Thing {
    pub fn id(&self) -> ObjectRef {
        let (group, kind) = match self.sort {
            Sort::Settings | Sort::Frozen => ("", "ConfigMap"),
            Sort::Claim => ("", "PersistentVolumeClaim"),
            Sort::Mount | Sort::Broken => ("apps", "Deployment"),
        };
        let name = format!("{:?}", self.sort).to_lowercase();
        ObjectRef { namespace: NAMESPACE.into(), name, kind: kind.into(), group: group.into() }
    }

    pub fn object(&self) -> Object {
        let id = self.id();
        let deployment = |replicas: u8, image: &str, volumes: Json| {
            let pod = json!({"containers": [{"name": "main", "image": image}], "volumes": volumes});
            let template = json!({"metadata": {"labels": {"app": id.name}}, "spec": pod});
            json!({"spec": {"replicas": replicas, "selector": {"matchLabels": {"app": id.name}}, "template": template}})
        };
        let mut body = match self.sort {
            Sort::Settings => json!({"data": {"value": self.version.to_string()}}),
            Sort::Frozen => json!({"data": {"value": self.version.to_string()}, "immutable": true}),
            Sort::Claim => {
                json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
            }
            Sort::Mount => {
                deployment(0, "app:1", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "claim"}}]))
            }
            Sort::Broken => deployment(1, "broken", json!([{"name": "scratch", "emptyDir": {}}])),
        };

        let api_version = if id.group.is_empty() { "v1" } else { "apps/v1" }.to_owned();
        (body["apiVersion"], body["kind"]) = (json!(api_version), json!(id.kind));
        body["metadata"] = json!({"name": id.name});
        if self.is_kept {
            body["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        }
        Object { id, api_version, text: body.to_string(), body }
    }
}

impl Declared {
    pub fn has(&self, sort: Sort) -> bool {
        self.is_installed && self.things.iter().any(|thing| thing.sort == sort)
    }
}

impl Story {
    pub fn of(seed: u64) -> Self {
        let rng = &mut StdRng::seed_from_u64(seed);
        // Few sorts in each story, so that rare pairs are common.
        let sorts: Vec<Sort> =
            [Sort::Settings, Sort::Frozen, Sort::Claim, Sort::Mount].sample(rng, 2).copied().collect();
        let keeps = rng.random_bool(0.25);
        let thing = |rng: &mut StdRng, sort| Thing {
            sort,
            version: rng.random_range(1..=2),
            is_kept: keeps && rng.random_bool(0.4),
        };

        let mut scenes = Vec::new();
        for number in 0..3 {
            if number > 0 && rng.random_bool(0.2) {
                let sort = *sorts.choose(rng).unwrap();
                scenes.push(Scene::Meddling { thing: thing(rng, sort), deletes: rng.random_bool(0.7) });
            }
            if rng.random_bool(0.2) {
                let sort = *sorts.choose(rng).unwrap();
                scenes.push(Scene::ByHand(thing(rng, sort)));
            }
            let declare = |name| Declared {
                name,
                things: Vec::new(),
                is_installed: rng.random_bool(0.85),
                is_atomic: rng.random_bool(0.3),
            };
            let mut releases = Vec::from(RELEASES.map(declare));
            for sort in &sorts {
                let thing = thing(rng, *sort);
                releases
                    .get_mut([0, 0, 1, 2][rng.random_range(0..4)])
                    .into_iter()
                    .for_each(|one| one.things.push(thing));
            }
            if rng.random_bool(0.25) {
                releases[rng.random_range(0..2)].things.push(Thing { sort: Sort::Broken, version: 1, is_kept: false });
            }

            let consents = [Consent::Adopt, Consent::Transfer, Consent::Recreate, Consent::DeleteData];
            let has_moved = rng.random_bool(0.15);
            if has_moved {
                let former = std::mem::take(&mut releases[0].things);
                releases[1].things.retain(|thing| former.iter().all(|other| other.sort != thing.sort));
                releases[1].things.extend(former);
                (releases[0].is_installed, releases[1].is_installed) = (false, true);
            }
            scenes.push(Scene::Run(Run {
                id: format!("run-{number}"),
                releases,
                has_need: !has_moved && rng.random_bool(0.3),
                has_moved,
                allow: consents.into_iter().filter(|_| rng.random_bool(0.7)).collect(),
                protects: rng.random_bool(0.3),
                killed_at: rng.random_bool(0.3).then(|| rng.random_range(1..12)),
                is_reversed: rng.random(),
                is_retried: rng.random_bool(0.4),
                back: Back {
                    is_asked_for: rng.random(),
                    killed_at: rng.random_bool(0.4).then(|| rng.random_range(1..12)),
                    lasts: rng.random_bool(0.2),
                },
            }));
        }
        Self { scenes }
    }
}

impl fmt::Display for Story {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word =
            |thing: &Thing| format!("{:?}{}{}", thing.sort, thing.version, if thing.is_kept { "+keep" } else { "" });
        for scene in &self.scenes {
            match scene {
                Scene::ByHand(thing) => writeln!(out, "  by hand: {}", word(thing))?,
                Scene::Meddling { thing, deletes: true } => writeln!(out, "  deleted: {:?}", thing.sort)?,
                Scene::Meddling { thing, deletes: false } => writeln!(out, "  edited: {:?}", thing.sort)?,
                Scene::Run(run) => {
                    let Run { has_need, has_moved, allow, protects, killed_at, is_retried, back, is_reversed, .. } =
                        run;
                    for Declared { name, things, is_installed, is_atomic } in &run.releases {
                        let things = is_installed.then(|| Vec::from_iter(things.iter().map(word)).join(" "));
                        write!(
                            out,
                            "  {name}{}: {}",
                            if *is_atomic { " (atomic)" } else { "" },
                            things.unwrap_or("off".into())
                        )?;
                    }
                    write!(out, " | need {has_need}, moved {has_moved}, {allow:?}, protect {protects}, ")?;
                    writeln!(out, "kill {killed_at:?}, retried {is_retried}, reversed {is_reversed}, {back:?}")?;
                }
            }
        }
        Ok(())
    }
}
