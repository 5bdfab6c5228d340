//! What people and other tools do to a cluster. Any of it may fail, as it does in life.

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::process::Process;
use crate::explore::checkout::{Checkout, LOOKED_UP};
use crate::explore::judge::Ending;
use crate::explore::model::{
    Blanks, ByHand, ByHelm, CONTENT, Cluster, Encoding, Fill, GENERATED, Helm, Kind, Object, PUBLIC, Project, Release,
    Role, Source, Trait,
};
use crate::explore::proxy::{Mischief, Proxy};
use crate::explore::stage::Site;

const MANAGER: &str = "?fieldManager=kubectl-edit";

pub struct Others<'a> {
    pub site: &'a Site<'a>,
    pub project: &'a Project,
}

impl Others<'_> {
    /// Brings the ConfigMap that charts look up to the project's version.
    pub fn publish_word(&self) -> Result<()> {
        if !self.project.uses(Source::Lookup) {
            return Ok(());
        }
        let collection = Kind::ConfigMap.path(&self.site.namespace);
        let path = format!("{collection}/{LOOKED_UP}");
        let content = json!({"metadata": {"name": LOOKED_UP}, "data": {"word": self.project.shared_word()}});
        for (_, server) in &self.site.servers {
            match server.api.get(&path)? {
                Some(_) => server.api.patch(&path, &content)?,
                None => server.api.create(&collection, &content)?,
            }
        }
        Ok(())
    }

    pub fn by_hand(&self, cluster: Cluster, release: &Release, object: &Object, act: ByHand) -> Result<()> {
        let (api, namespace) = (self.site.api(cluster), &self.site.namespace);
        let mut manifest = self.written_by_hand(release, object);
        let name = object.kind.object_name(object.id, &self.project.suffix(release), namespace);
        let collection = object.kind.path(namespace);
        let path = format!("{collection}/{name}");

        match act {
            ByHand::Make => api.create(&format!("{collection}{MANAGER}"), &manifest),
            ByHand::HandOver => {
                let metadata = &mut manifest["metadata"];
                metadata["labels"] = json!({"app.kubernetes.io/managed-by": "Helm"});
                metadata["annotations"]["meta.helm.sh/release-name"] = self.project.name(release).into();
                metadata["annotations"]["meta.helm.sh/release-namespace"] = namespace.as_str().into();
                api.create(&format!("{collection}{MANAGER}"), &manifest)
            }
            ByHand::Edit => {
                api.patch(&format!("{path}{MANAGER}"), &json!({"metadata": {"annotations": {"word": "edited"}}}))
            }
            ByHand::Scale(replicas) => {
                api.patch(&format!("{path}/scale{MANAGER}"), &json!({"spec": {"replicas": replicas}}))
            }
            ByHand::Delete => api.delete(&format!("{path}?propagationPolicy=Background")),
            ByHand::GiveClaim => {
                let Some(live) = api.get(&path)? else { return Ok(()) };
                let owner = json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "name": name, "uid": live["metadata"]["uid"]});
                let mut claim = self.written_by_hand(release, &Object::new(0, Kind::Claim));
                claim["metadata"] = json!({"name": format!("disk-of-{}", object.id), "ownerReferences": [owner]});
                api.create(&Kind::Claim.path(namespace), &claim)
            }
        }
    }

    fn written_by_hand(&self, release: &Release, object: &Object) -> Json {
        let mut object = Object { role: Role::Plain, ..object.clone() };
        object.traits.remove(&Trait::Invalid);
        let mut manifest = object.manifest(&Fill {
            namespace: &self.site.namespace,
            suffix: self.project.suffix(release),
            word: "by-hand".to_owned(),
            blanks: Blanks::Values { password: PUBLIC.to_owned() },
        });
        if let Some(generated) = manifest.pointer_mut(GENERATED) {
            *generated = Encoding::Base64.encode(&format!("{CONTENT}-by-hand")).into();
        }
        manifest
    }

    /// It gets no secret, as orch cannot know what another tool has resolved.
    pub fn by_helm(&self, cluster: Cluster, release: &Release, helm: Helm, act: ByHelm) -> Result<Ending> {
        let folder = self.site.folder.join("helm");
        let checkout = Checkout { folder: &folder, namespace: &self.site.namespace, project: self.project };
        let proxy = Proxy::open(self.site, Mischief::default())?;
        checkout.write_kubeconfigs(&proxy.addresses)?;

        let name = self.project.name(release);
        let mut command = self.site.command("helm", helm, &folder)?;
        match act {
            ByHelm::Upgrade => {
                let chart = checkout.write_chart(release, "by-helm".to_owned())?;
                command.args(["upgrade", "--install", &name, &chart, "--disable-openapi-validation"]);
                command.arg(format!("--set=password={PUBLIC}"))
            }
            ByHelm::Rollback => command.args(["rollback", &name]),
            ByHelm::Uninstall => command.args(["uninstall", &name]),
        };
        command.args(["--timeout=20s", "--kube-context", cluster.name(), "--namespace", &self.site.namespace]);
        let ending = Process::start(&mut command)?.finish()?;
        proxy.take_writes(self.site)?;
        Ok(ending)
    }
}
