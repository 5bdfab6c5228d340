//! What a history's namespaces hold at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use data_encoding::BASE64;
use serde_json::Value as Json;

use super::live::Live;
use crate::explore::checkout::SHARED;
use crate::explore::model::{Cluster, Kind, WORD};
use crate::explore::stage::Site;
use crate::lab::{Api, cannot_start, text};

const GONE_WITHIN: Duration = Duration::from_secs(180);

/// An object or a release. No two objects of a history share a name, whatever their kinds.
pub type Key = (Cluster, String);

#[derive(Default)]
pub struct Snapshot {
    /// Without those that are being deleted, or that a controller is about to delete.
    pub objects: BTreeMap<Key, Live>,
    /// The oldest revision first.
    pub releases: BTreeMap<Key, Vec<Rc<Revision>>>,
    /// The StatefulSets with a pod whose image is broken, whatever their template says by now.
    pub stuck: BTreeSet<Key>,
}

pub struct Revision {
    pub number: u32,
    pub namespace: String,
    pub status: String,
    pub uid: String,
    resource_version: String,
    /// The stored manifest, by name.
    pub objects: BTreeMap<String, Json>,
}

impl Snapshot {
    /// A record that is as in `earlier` is not decoded again.
    pub fn take(site: &Site, earlier: &Self) -> Result<Self> {
        let mut snapshot = Self::default();
        for (cluster, server) in &site.servers {
            let definition = once_settled(&server.api, &site.path_of_the(Kind::Definition))?;
            let annex = once_settled(&server.api, &site.path_of_the(Kind::Namespace))?;
            let homes =
                std::iter::once(site.namespace.as_str()).chain(annex.iter().map(|one| text(one, "/metadata/name")));

            for home in homes {
                for kind in Kind::NAMESPACED.into_iter().filter(|kind| *kind != Kind::Widget || definition.is_some()) {
                    for body in server.api.list(&kind.path(&site.namespace, home))? {
                        snapshot.add(*cluster, Live { kind, body }, earlier)?;
                    }
                }
            }
            for (kind, body) in [(Kind::Definition, definition), (Kind::Namespace, annex)] {
                body.map(|body| snapshot.add(*cluster, Live { kind, body }, earlier)).transpose()?;
            }
        }
        snapshot.releases.values_mut().for_each(|revisions| revisions.sort_by_key(|revision| revision.number));

        let doomed =
            snapshot.objects.iter().filter(|(key, live)| is_going(&live.body) || snapshot.is_doomed(key, live));
        let doomed: BTreeSet<_> = doomed.map(|(key, _)| key.clone()).collect();
        snapshot.objects.retain(|key, _| !doomed.contains(key));

        let lacks_pods = |set: &Live| set.body["status"]["readyReplicas"].as_u64().or(Some(0)) < set.replicas();
        for (key, set) in snapshot.objects.iter().filter(|(_, live)| live.kind == Kind::StatefulSet && lacks_pods(live))
        {
            let pods = site.api(key.0).list(&format!("/api/v1/namespaces/{}/pods", set.namespace()))?;
            let is_stuck = |pod: &Json| text(pod, "/metadata/ownerReferences/0/name") == key.1 && cannot_start(pod);
            snapshot.stuck.extend(pods.iter().any(is_stuck).then(|| key.clone()));
        }
        Ok(snapshot)
    }

    fn add(&mut self, cluster: Cluster, live: Live, earlier: &Self) -> Result<()> {
        let name = text(&live.body, "/metadata/name").to_owned();
        match text(&live.body, "/metadata/labels/owner") {
            "helm" => {
                let key = (cluster, text(&live.body, "/metadata/labels/name").to_owned());
                let version = text(&live.body, "/metadata/resourceVersion");
                let known = earlier.revisions(&key).iter().find(|revision| revision.resource_version == version);
                let revision = known.cloned().map_or_else(|| Revision::decode(&live.body).map(Rc::new), Ok)?;
                self.releases.entry(key).or_default().push(revision);
            }
            "" if name != SHARED => drop(self.objects.insert((cluster, name), live)),
            _ => {}
        }
        Ok(())
    }

    /// Whether a claim has lost its owner, or its StatefulSet has scaled it away.
    fn is_doomed(&self, key: &Key, live: &Live) -> bool {
        let Some(holder) = live.holder() else { return false };
        let holder = self.objects.get(&(key.0, holder.to_owned()));
        let owner = text(&live.body, "/metadata/ownerReferences/0/uid");
        let spares = |holder: &Live| !is_going(&holder.body) || holder.body["metadata"]["finalizers"][0] == "orphan";

        let is_orphan = !owner.is_empty() && !holder.is_some_and(|holder| holder.uid() == owner && spares(holder));
        is_orphan || holder.is_some_and(|holder| holder.drops_claims() && live.ordinal() >= holder.replicas())
    }

    /// Those that the object owns, or that its pods have.
    pub fn claims_of<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = (&'a Key, &'a Live)> {
        self.objects.iter().filter(|(claim, live)| claim.0 == key.0 && live.holder() == Some(&key.1))
    }

    pub fn revisions(&self, release: &Key) -> &[Rc<Revision>] {
        self.releases.get(release).map_or(&[], Vec::as_slice)
    }

    pub fn deployed(&self, release: &Key) -> Option<&Revision> {
        self.revisions(release).iter().rfind(|revision| revision.is_deployed()).map(Rc::as_ref)
    }
}

impl Revision {
    fn decode(record: &Json) -> Result<Self> {
        let packed = BASE64.decode(&BASE64.decode(text(record, "/data/release").as_bytes())?)?;
        let release: Json = serde_json::from_str(&std::io::read_to_string(flate2::read::GzDecoder::new(&packed[..]))?)?;

        let mut objects = BTreeMap::new();
        for document in text(&release, "/manifest").split("\n---") {
            let object: Json = serde_yaml::from_str(document)?;
            if let Some(name) = object["metadata"]["name"].as_str() {
                objects.insert(name.to_owned(), object);
            }
        }
        Ok(Self {
            number: text(record, "/metadata/labels/version").parse()?,
            namespace: text(record, "/metadata/namespace").to_owned(),
            status: text(record, "/metadata/labels/status").to_owned(),
            uid: text(record, "/metadata/uid").to_owned(),
            resource_version: text(record, "/metadata/resourceVersion").to_owned(),
            objects,
        })
    }

    pub fn is_deployed(&self) -> bool {
        self.status == "deployed"
    }

    /// The value that helm was given. A manifest that was emptied by transfers has none.
    pub fn word(&self) -> Option<&str> {
        self.objects.values().find_map(|object| object.pointer(WORD)?.as_str())
    }
}

/// A CRD or Namespace that is being deleted is waited for, so that no later step meets it by chance.
fn once_settled(api: &Api, path: &str) -> Result<Option<Json>> {
    let began = Instant::now();
    loop {
        match api.get(path)? {
            Some(body) if is_going(&body) => ensure!(began.elapsed() < GONE_WITHIN, "{path} does not go"),
            settled => return Ok(settled),
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

fn is_going(body: &Json) -> bool {
    !body["metadata"]["deletionTimestamp"].is_null()
}

impl fmt::Display for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((cluster, name), revisions) in &self.releases {
            write!(out, "| {} {name}:", cluster.name())?;
            for revision in revisions {
                let objects = revision.objects.keys().map(String::as_str).collect::<Vec<_>>().join(" ");
                write!(
                    out,
                    " r{} {} {} [{objects}];",
                    revision.number,
                    revision.status,
                    revision.word().unwrap_or("-")
                )?;
            }
            writeln!(out)?;
        }
        for ((cluster, name), live) in &self.objects {
            let replicas = live.replicas().map(|count| format!(" × {count}")).unwrap_or_default();
            let (owner, uid) = (live.owner().unwrap_or("nobody"), live.uid());
            writeln!(out, "| {} {name}{replicas} of {owner}, {}, uid {uid:.4}", cluster.name(), live.word())?;
        }
        Ok(())
    }
}
