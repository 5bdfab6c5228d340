//! What a history's namespaces hold at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use anyhow::Result;
use data_encoding::BASE64;
use serde_json::Value as Json;

use crate::explore::checkout::LOOKED_UP;
use crate::explore::model::{Cluster, GENERATED, Kind, WORD};
use crate::explore::stage::Site;
use crate::lab::text;

/// An object or a release. No two objects of a history share a name, whatever their kinds.
pub type Key = (Cluster, String);

#[derive(Default)]
pub struct Snapshot {
    /// Without those that are being deleted, or that a controller is about to delete.
    pub objects: BTreeMap<Key, Live>,
    /// The oldest revision first.
    pub releases: BTreeMap<Key, Vec<Rc<Revision>>>,
}

pub struct Live {
    pub kind: Kind,
    pub body: Json,
}

pub struct Revision {
    pub number: u32,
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
            let definition = Kind::Definition.object_name(0, "", &site.namespace);
            let definition = server.api.get(&format!("{}/{definition}", Kind::Definition.path(&site.namespace)))?;
            let has_widgets = definition.as_ref().is_some_and(|body| !is_going(body));

            for kind in Kind::ALL {
                let bodies = match kind {
                    Kind::Definition => Vec::from_iter(definition.clone()),
                    Kind::Widget if !has_widgets => Vec::new(),
                    _ => server.api.list(&kind.path(&site.namespace))?,
                };
                for body in bodies {
                    snapshot.add(*cluster, Live { kind, body }, earlier)?;
                }
            }
        }
        snapshot.releases.values_mut().for_each(|revisions| revisions.sort_by_key(|revision| revision.number));

        let doomed =
            snapshot.objects.iter().filter(|(key, live)| is_going(&live.body) || snapshot.is_doomed(key, live));
        let doomed: BTreeSet<_> = doomed.map(|(key, _)| key.clone()).collect();
        snapshot.objects.retain(|key, _| !doomed.contains(key));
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
            "" if name != LOOKED_UP => drop(self.objects.insert((cluster, name), live)),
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

    pub fn revisions(&self, release: &Key) -> &[Rc<Revision>] {
        self.releases.get(release).map_or(&[], Vec::as_slice)
    }

    pub fn deployed(&self, release: &Key) -> Option<&Revision> {
        self.revisions(release).iter().rfind(|revision| revision.is_deployed()).map(Rc::as_ref)
    }
}

impl Live {
    pub fn uid(&self) -> &str {
        text(&self.body, "/metadata/uid")
    }

    pub fn word(&self) -> &str {
        text(&self.body, WORD)
    }

    /// The release that Helm's annotation names.
    pub fn owner(&self) -> Option<&str> {
        self.annotation("meta.helm.sh/release-name")
    }

    pub fn is_hook(&self) -> bool {
        self.annotation("helm.sh/hook").is_some() && self.owner().is_none()
    }

    /// Leaving aside the claims that it may own.
    pub fn is_data(&self) -> bool {
        matches!(self.kind, Kind::Claim | Kind::Definition)
            || self.annotation("helm.sh/resource-policy").is_some()
            || self.body.pointer(GENERATED).is_some()
            || self.drops_claims()
    }

    pub fn drops_claims(&self) -> bool {
        self.body["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
    }

    pub fn is_broken(&self) -> bool {
        text(&self.body, "/spec/template/spec/containers/0/image").contains("broken")
    }

    pub fn replicas(&self) -> Option<u64> {
        self.body["spec"]["replicas"].as_u64()
    }

    /// The name of the StatefulSet that a claim is for, or of the object that owns it.
    pub fn holder(&self) -> Option<&str> {
        let owner = || self.body["metadata"]["ownerReferences"][0]["name"].as_str();
        self.set_and_ordinal().map(|(set, _)| set).or_else(owner)
    }

    /// The number of the pod that a claim is for.
    pub fn ordinal(&self) -> Option<u64> {
        self.set_and_ordinal()?.1.parse().ok()
    }

    /// What a chart or a person has set.
    pub fn content(&self) -> Json {
        let mut annotations = self.body["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|name, _| !name.starts_with("orch/") && !name.contains("kubernetes.io/"));
        serde_json::json!([
            self.uid(),
            annotations,
            self.body["metadata"]["labels"],
            self.body["spec"],
            self.body["data"]
        ])
    }

    fn set_and_ordinal(&self) -> Option<(&str, &str)> {
        text(&self.body, "/metadata/name").strip_prefix("data-")?.rsplit_once('-')
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][name].as_str()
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
