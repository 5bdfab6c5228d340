//! The journal's entries. Each lies beside Helm's records, in the same kind of object, and so is guarded as they are.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::core::{Expression, Selector};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use super::client::Client;
use super::objects::ORCH;
use super::record::{pack, unpack_json};
use super::{Address, ApiError, Selection, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Metadata, Owner};
use crate::plan::journal::{Entry, Header, KeptRecord, LONGEST_LIFE};

const PREFIX: &str = "orch.journal.v1.";
/// A Secret or ConfigMap holds a mebibyte.
const LARGEST_ENTRY: usize = 1_000_000;
/// Helm sets these anew with each write.
const HELMS_LABELS: [&str; 6] = ["owner", "name", "version", "status", "createdAt", "modifiedAt"];

pub struct Journal {
    pub(super) client: Client,
    /// Of the kind that holds Helm's records.
    pub(super) kind: fn(&str, &str) -> Address,
}

#[derive(Clone, Deserialize)]
struct Listed {
    metadata: ObjectMeta,
}

/// Whatever lacks the form of this version is left alone.
fn header(metadata: &ObjectMeta) -> Option<Header> {
    let (name, number) = metadata.name().strip_prefix(PREFIX)?.rsplit_once('.')?;
    let header: Header = serde_json::from_str(metadata.annotation(marks::JOURNAL)?).ok()?;
    let release = Owner { namespace: metadata.namespace().to_owned(), name: name.to_owned() };
    Some(Header { release, number: number.parse().ok()?, stored_at: metadata.created()?, ..header })
}

/// The server writes whole thousands as in `2k`.
fn count(quantity: &str) -> Option<i64> {
    quantity.replace('k', "000").parse().ok()
}

impl Journal {
    fn address(&self, release: &Owner, number: u32) -> Address {
        (self.kind)(&release.namespace, &format!("{PREFIX}{}.{number}", release.name))
    }

    pub fn kind_name(&self) -> String {
        (self.kind)("", "").id.kind
    }

    fn is_in_secrets(&self) -> bool {
        self.kind_name() == "Secret"
    }

    fn data(&self, key: &str, packed: String) -> Json {
        json!({key: if self.is_in_secrets() { STANDARD.encode(packed) } else { packed }})
    }

    fn unpacked(&self, stored: &Json, key: &str) -> Result<Json, String> {
        let text = stored["data"][key].as_str().unwrap_or_default();
        match self.is_in_secrets() {
            true => unpack_json(&STANDARD.decode(text).map_err(|_| "it is not base64")?),
            false => unpack_json(text.as_bytes()),
        }
    }

    /// Each release's oldest first. An empty namespace stands for all.
    pub async fn list(&self, namespace: &str, release: Option<&str>) -> Result<Vec<Header>, ApiError> {
        let of_release = release.map(|name| Expression::Equal(marks::RELEASE.to_owned(), name.to_owned()));
        let labels = Selector::from_iter([Expression::Exists(marks::JOURNAL.to_owned())].into_iter().chain(of_release));
        let selection = Selection::kind_of(&(self.kind)(namespace, "")).labels(&labels).metadata_only();
        let mut headers = self.client.list(&selection, |item: Listed| header(&item.metadata)).await?.items;
        headers.sort_by_key(|header| header.number);
        Ok(headers)
    }

    /// How many more objects of its kind the namespace may have. Nothing if no quota says, or none can be read.
    pub async fn room_in(&self, namespace: &str) -> Option<i64> {
        let plural = (self.kind)("", "").plural;
        let room = |quota: ResourceQuota| {
            let (hard, used) = quota.status.and_then(|status| status.hard.zip(status.used))?;
            let left = |name: String| count(&hard.get(&name)?.0)?.checked_sub(count(&used.get(&name)?.0)?);
            [plural.to_string(), format!("count/{plural}")].into_iter().filter_map(left).min()
        };
        self.client.list(&Selection::of::<ResourceQuota>(namespace), room).await.ok()?.items.into_iter().min()
    }

    pub async fn load(&self, header: &Header) -> Result<Entry> {
        let address = self.address(&header.release, header.number);
        let label = format!("the journal's {} {}/{}", address.id.kind, address.id.namespace, address.id.name);
        let Some(stored) = self.client.get::<Json>(&address).await? else {
            return Err(
                Diagnostic::new(format!("{label} was deleted while orch read it")).hint("run the command again")
            );
        };
        // serde's own words may quote a value.
        let read = |body| Entry::deserialize(body).map_err(|_| "it holds no entry".to_owned());
        let entry = self.unpacked(&stored, "entry").and_then(read).map_err(|cause| {
            Diagnostic::new(format!("{label} is corrupt: {cause}")).hint("delete it, and orch goes by Helm's history")
        })?;
        Ok(Entry { header: header.clone(), ..entry })
    }

    /// As much of it as fits. This takes long for a large one.
    pub fn packed(entry: &Entry) -> String {
        let mut entry = entry.clone();
        loop {
            let packed = pack(&json!(entry));
            if packed.len() <= LARGEST_ENTRY {
                return packed;
            }
            if !entry.shrink() {
                entry.record = None;
                return pack(&json!(entry));
            }
        }
    }

    pub async fn store(&self, header: &Header, packed: String) -> Result<(), ApiError> {
        let address = self.address(&header.release, header.number);
        let metadata = json!({
            "name": address.id.name,
            "labels": {"owner": ORCH, marks::RELEASE: header.release.name, marks::JOURNAL: "entry"},
            "annotations": {marks::JOURNAL: json!(header).to_string()},
        });
        self.create(&address, &json!({"metadata": metadata, "data": self.data("entry", packed)})).await
    }

    async fn create(&self, address: &Address, body: &Json) -> Result<(), ApiError> {
        let params = PostParams { field_manager: Some(ORCH.to_owned()), ..PostParams::default() };
        self.client.send::<IgnoredAny>(address.requests().create(&params, body.to_string().into())).await.map(drop)
    }

    /// Replaces the stored header. An account that can run helm may update, but need not be allowed to patch.
    pub async fn note(&self, header: &Header) -> Result<(), ApiError> {
        let address = self.address(&header.release, header.number);
        let Some(mut stored) = self.client.get::<Json>(&address).await? else { return Ok(()) };
        json_patch::merge(
            &mut stored,
            &json!({"metadata": {"annotations": {marks::JOURNAL: json!(header).to_string()}}}),
        );
        let params = PostParams { field_manager: Some(ORCH.to_owned()), ..PostParams::default() };
        let request = address.requests().replace(&address.id.name, &params, stored.to_string().into());
        self.client.send::<IgnoredAny>(request).await.map(drop)
    }

    pub async fn forget(&self, release: &Owner, number: u32) -> Result<(), ApiError> {
        let address = self.address(release, number);
        self.client
            .find::<IgnoredAny>(address.requests().delete(&address.id.name, &DeleteParams::default()))
            .await
            .map(drop)
    }

    /// Deletes a namespace's entries that are too old at `now`, also those of releases that no run changes any more.
    pub async fn expire(&self, namespace: &str, now: Timestamp) -> Result<(), ApiError> {
        let mut headers = self.list(namespace, None).await?;
        headers.retain(|header| now.duration_since(header.stored_at) > LONGEST_LIFE);
        join_all(headers.iter().map(|header| self.forget(&header.release, header.number))).await.into_iter().collect()
    }

    fn record_address(&self, release: &Owner, number: u32) -> Address {
        (self.kind)(&release.namespace, &format!("sh.helm.release.v1.{}.v{number}", release.name))
    }

    /// One of Helm's records, as an entry keeps it.
    pub async fn copy_of_record(&self, release: &Owner, number: u32) -> Result<Option<KeptRecord>, ApiError> {
        let Some(stored) = self.client.get::<Json>(&self.record_address(release, number)).await? else {
            return Ok(None);
        };
        let mut labels = BTreeMap::<String, String>::deserialize(&stored["metadata"]["labels"]).unwrap_or_default();
        labels.retain(|name, _| !HELMS_LABELS.contains(&name.as_str()));
        Ok(self.unpacked(&stored, "release").ok().map(|release| KeptRecord { labels, release, is_spare: false }))
    }

    /// As `helm uninstall --keep-history` would have left it, so that helm can roll back to it.
    pub(super) async fn restore_record(&self, release: &Owner, number: u32, kept: &KeptRecord) -> Result<(), ApiError> {
        let address = self.record_address(release, number);
        let mut body = kept.release.clone();
        json_patch::merge(
            &mut body,
            &json!({"info": {"status": "uninstalled", "description": "Uninstallation complete"}}),
        );
        let mut record = json!({"metadata": {"name": address.id.name, "labels": kept.labels}, "data": self.data("release", pack(&body))});
        let labels =
            json!({"owner": "helm", "name": release.name, "version": number.to_string(), "status": "uninstalled"});
        let kind = self.is_in_secrets().then_some("helm.sh/release.v1");
        json_patch::merge(&mut record, &json!({"metadata": {"labels": labels}, "type": kind}));
        self.create(&address, &record).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::journal::{Deed, Former, Undoing};

    /// Entries that users have stored must open in every later release.
    #[test]
    fn the_first_format_is_read() {
        let stored = r#"{"run":"ci-1","environment":"prod","began":7,"deed":"uninstall","newest":[3,"u"],"serving":3,"undoing":{"begun":4},"later":1}"#;
        let metadata = json!({
            "name": "orch.journal.v1.api.v2.12", "namespace": "web", "creationTimestamp": "2026-01-01T00:00:00Z",
            "annotations": {"orch/journal-v1": stored},
        });
        let header = header(&serde_json::from_value(metadata).unwrap()).unwrap();
        assert_eq!((header.release.to_string(), header.number), ("web/api.v2".to_owned(), 12));
        assert_eq!((header.deed, header.serving, header.undoing), (Deed::Uninstall, Some(3), Undoing::Begun(4)));
    }

    #[test]
    fn an_entry_that_is_too_large_gives_up_its_largest_objects_and_keeps_their_names() {
        let noise = |length| (0..length).map(|_| format!("{:016x}", rand::random::<u64>())).collect::<String>();
        let former = |length| Former { live: json!({"data": noise(length)}), ..Former::default() };
        let packed = Journal::packed(&Entry { objects: vec![former(100_000), former(10)], ..Entry::default() });
        let entry = Entry::deserialize(unpack_json(packed.as_bytes()).unwrap()).unwrap();
        assert_eq!(Vec::from_iter(entry.objects.iter().map(|one| one.live.is_null())), [true, false]);
    }
}
