//! What all histories share: the clusters, their audit logs and the program that is judged.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use serde_json::json;

use super::Options;
use super::abilities::Abilities;
use super::audit::AuditLog;
use super::model::{Cluster, Helm, Kind, Layout};
use crate::lab::{Api, Lab, volumes};
use crate::programs::{HELM3, HELM4};

pub struct Stage<'a> {
    pub lab: &'a Lab,
    pub options: &'a Options,
    pub abilities: Abilities,
    servers: Vec<Server>,
    sites: AtomicUsize,
}

pub struct Server {
    /// For the judge, and for what is done by hand.
    pub api: Api,
    /// Where the proxy passes requests on to.
    pub audited: Api,
    pub audit: AuditLog,
}

/// The namespace and the folder of one history, or of its twin.
pub struct Site<'a> {
    pub stage: &'a Stage<'a>,
    pub namespace: String,
    pub folder: PathBuf,
    pub servers: Vec<(Cluster, &'a Server)>,
}

/// Whose site it is. The twin has east and west the other way round.
#[derive(Clone, Copy)]
pub enum Side {
    Orch,
    Twin,
}

impl<'a> Stage<'a> {
    pub fn new(lab: &'a mut Lab, options: &'a Options) -> Result<Self> {
        let mut servers = Vec::new();
        for name in Cluster::ALL.map(Cluster::name) {
            if lab.has_cluster(name) {
                let audited = lab.start_audited_api(name)?;
                servers.push(Server { api: lab.api(name), audited, audit: AuditLog::open(&lab.audit_log(name))? });
                volumes::start(lab.api(name));
            }
        }
        let abilities = Abilities::of(&options.orch, lab)?;
        Ok(Self { lab, options, abilities, servers, sites: AtomicUsize::new(1) })
    }

    pub fn site(&'a self, layout: Layout, side: Side) -> Result<Site<'a>> {
        let namespace = format!("explore-{}", self.sites.fetch_add(1, Ordering::Relaxed));
        let server = |cluster: &Cluster| &self.servers[(*cluster as usize + side as usize) % self.servers.len()];
        let servers: Vec<_> = layout.clusters().iter().map(|cluster| (*cluster, server(cluster))).collect();
        for (_, server) in &servers {
            server.api.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}}))?;
        }

        let folder = self.lab.folder().join(&namespace);
        std::fs::create_dir_all(folder.join("home"))?;
        Ok(Site { stage: self, namespace, folder, servers })
    }
}

impl Site<'_> {
    pub fn api(&self, cluster: Cluster) -> &Api {
        &self.servers[cluster as usize].1.api
    }

    /// A command that runs in `folder`, with the kubeconfig there. It yields to the servers, whose lag would look like
    /// a release that does not become ready.
    pub fn command(&self, program: impl AsRef<OsStr>, helm: Helm, folder: &Path) -> Result<Command> {
        let mut command = self.stage.lab.command("nice", if helm == Helm::Three { HELM3 } else { HELM4 })?;
        command.args(["-n", "5"]).arg(program).current_dir(folder).env("KUBECONFIG", folder.join("kubeconfig"));
        command.env("HOME", self.folder.join("home")).env("TMPDIR", self.folder.join("home"));
        // A short-lived helm need not collect garbage, or keep what it has discovered on disk.
        command.env("GOGC", "off").env("GOMEMLIMIT", "300MiB").env("GOMAXPROCS", "1").env("KUBECACHEDIR", "/dev/null");
        Ok(command)
    }
}

impl Drop for Site<'_> {
    /// Deleting the namespace would cost a request for every kind that the cluster knows.
    fn drop(&mut self) {
        for (_, server) in &self.servers {
            for kind in [Kind::Secret, Kind::Deployment, Kind::StatefulSet, Kind::Job, Kind::Claim] {
                let _ = server.api.delete(&format!("{}?propagationPolicy=Background", kind.path(&self.namespace)));
            }
            let definition = Kind::Definition.object_name(0, "", &self.namespace);
            let _ = server.api.delete(&format!("{}/{definition}", Kind::Definition.path(&self.namespace)));
        }
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
