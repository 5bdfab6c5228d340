//! Real clusters on loopback: one etcd, and an API server with its controllers for each.
//!
//! The folder holds `kubeconfig`, with the users `admin` and `nobody`, and `NAME/audit.log` with their requests and
//! the writes of `tool`.

mod api;
mod kubelet;
mod servers;
pub mod volumes;

use std::ffi::OsStr;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
pub use api::{Api, text};
pub use kubelet::cannot_start;
use serde_json::{Value as Json, json};
use servers::Servers;

use crate::files;
use crate::programs::{self, ETCD, HELM4, KUBECTL, KUBERNETES, KUBERNETES_OLDEST, Package};

pub const CLUSTERS: &[&str] = &["east", "west", "north"];
/// A cluster of this name runs the oldest supported Kubernetes.
pub const OLD_CLUSTER: &str = "old";
const CONTROLLERS: &str = "garbagecollector,namespace,deployment,replicaset,statefulset,job,pvc-protection";
/// Each user with its group. `lab` is the controllers and the task itself, and `tool` what the explorer runs.
const USERS: [(&str, &str); 4] =
    [("admin", "system:masters"), ("lab", "system:masters"), ("tool", "system:masters"), ("nobody", "nobody")];

pub struct Lab {
    servers: Servers,
    /// Each cluster's name and port.
    clusters: Vec<(String, u16)>,
    /// Ends every user's token.
    password: String,
}

pub fn keep_running() -> Result<()> {
    let mut lab = Lab::start(CLUSTERS)?;
    let (helm, kubectl) = (HELM4.folder()?, KUBECTL.folder()?);
    println!(
        "export KUBECONFIG='{}' PATH='{}:{}':\"$PATH\"",
        lab.kubeconfig().display(),
        helm.display(),
        kubectl.display()
    );
    eprintln!("The contexts are {}. Ctrl-C stops the clusters and deletes them.", CLUSTERS.join(", "));
    loop {
        lab.servers.check()?;
        std::thread::sleep(Duration::from_secs(1));
    }
}

impl Lab {
    pub fn start(names: &[&str]) -> Result<Self> {
        let mut lab = Self::start_without_controllers(names)?;
        for name in names {
            let mut manager = Command::new(kubernetes_of(name).program("kube-controller-manager")?);
            manager.args([
                "--controllers",
                CONTROLLERS,
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=200",
            ]);
            lab.servers
                .spawn(&format!("{name}-controllers"), manager.arg("--kubeconfig").arg(lab.own_kubeconfig(name)))?;
            kubelet::start(lab.api(name));
        }
        Ok(lab)
    }

    /// API servers that only store what they are given.
    pub fn start_without_controllers(names: &[&str]) -> Result<Self> {
        let servers = names.iter().map(|name| kubernetes_of(name));
        programs::path(&servers.chain([ETCD, KUBECTL]).collect::<Vec<_>>())?;
        eprintln!("Starting {}", names.join(", "));
        let ports = free_ports(names.len() + 2)?;
        let clusters = names.iter().map(ToString::to_string).zip(ports[2..].iter().copied()).collect();
        let password = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        let mut lab = Self { servers: Servers::new()?, clusters, password };
        lab.write_settings()?;
        let etcd = lab.start_etcd(ports[0], ports[1])?;
        for (name, port) in lab.clusters.clone() {
            lab.start_api_server(&name, port, &etcd)?;
        }
        names.iter().try_for_each(|name| lab.connect(name))?;
        Ok(lab)
    }

    pub fn folder(&self) -> &Path {
        &self.servers.folder
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    fn own_kubeconfig(&self, cluster: &str) -> PathBuf {
        self.folder().join(cluster).join("kubeconfig")
    }

    pub fn api(&self, cluster: &str) -> Api {
        Api { socket: self.folder().join(cluster).join("socket") }
    }

    /// A second way into a cluster, on which every write reaches the audit log.
    pub fn start_audited_api(&mut self, cluster: &str) -> Result<Api> {
        let api = Api { socket: self.folder().join(cluster).join("tool-socket") };
        self.start_proxy(cluster, "tool", &api)?;
        Ok(api)
    }

    pub fn audit_log(&self, cluster: &str) -> PathBuf {
        self.folder().join(cluster).join("audit.log")
    }

    pub fn has_cluster(&self, cluster: &str) -> bool {
        self.clusters.iter().any(|(name, _)| name == cluster)
    }

    /// The processor time that the servers have used.
    pub fn processor_time(&self) -> Result<Duration> {
        self.servers.processor_time()
    }

    /// How many requests `admin` and `nobody` have made, to all clusters.
    pub fn requests(&self) -> Result<usize> {
        let logs = self.clusters.iter().map(|(name, _)| std::fs::read_to_string(self.audit_log(name)));
        logs.map(|log| Ok(log?.lines().count())).sum()
    }

    /// A command that sees these clusters and `helm`, and none of the user's own settings.
    pub fn command(&self, program: impl AsRef<OsStr>, helm: Package) -> Result<Command> {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "TERM" || name == "NO_COLOR"));
        command.env("PATH", programs::path(&[helm, KUBECTL])?).env("KUBECONFIG", self.kubeconfig());
        command.env("HOME", self.folder().join("home")).env("AWS_EC2_METADATA_DISABLED", "true").stdin(Stdio::null());
        Ok(command)
    }

    fn write_settings(&self) -> Result<()> {
        let tokens = USERS.map(|(user, group)| format!("{user}-{},{user},{user},{group}\n", self.password));
        files::write(&self.folder().join("tokens.csv"), tokens.concat())?;
        let rules = json!([
            {"level": "Metadata", "users": ["admin", "nobody"]},
            {"level": "Metadata", "users": ["tool"], "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
        ]);
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
        files::write(&self.folder().join("audit.json"), policy)?;
        for (index, (name, _)) in self.clusters.iter().enumerate() {
            files::write(&self.own_kubeconfig(name), self.config(name, "lab"))?;
            if index == 0 {
                files::write(&self.kubeconfig(), self.config(name, "admin"))?;
            }
        }
        std::fs::create_dir(self.folder().join("home"))?;
        Ok(std::fs::set_permissions(self.kubeconfig(), PermissionsExt::from_mode(0o600))?)
    }

    fn config(&self, current: &str, user: &str) -> Json {
        let cluster = |(name, port): &(String, u16)| {
            let authority = self.folder().join(name).join("apiserver.crt");
            json!({"name": name, "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": authority}})
        };
        let context = |(name, _): &(String, u16)| json!({"name": name, "context": {"cluster": name, "user": user}});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": current,
            "clusters": self.clusters.iter().map(cluster).collect::<Vec<_>>(),
            "contexts": self.clusters.iter().map(context).collect::<Vec<_>>(),
            "users": USERS.map(|(name, _)| json!({"name": name, "user": {"token": format!("{name}-{}", self.password)}})),
        })
    }

    fn start_etcd(&mut self, client_port: u16, peer_port: u16) -> Result<String> {
        let [client, peer] = [client_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = Command::new(ETCD.program("etcd")?);
        etcd.current_dir(self.folder()).args(["--data-dir=etcd", "--unsafe-no-fsync"]);
        etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client, "--listen-peer-urls", &peer]);
        etcd.args(["--initial-advertise-peer-urls", &peer, "--initial-cluster", &format!("default={peer}")]);
        // This etcd starts on Arm only when told to.
        etcd.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
        self.servers.spawn("etcd", &mut etcd)?;
        Ok(client)
    }

    fn start_api_server(&mut self, name: &str, port: u16, etcd: &str) -> Result<()> {
        let mut server = Command::new(kubernetes_of(name).program("kube-apiserver")?);
        server.current_dir(self.folder().join(name));
        server.args(["--etcd-servers", etcd, "--etcd-prefix", &format!("/{name}"), "--secure-port", &port.to_string()]);
        server.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--token-auth-file=../tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--audit-policy-file=../audit.json",
            "--audit-log-path=audit.log",
            // In megabytes. The log is read while it grows, so it must not be rotated.
            "--audit-log-maxsize=100000",
            "--cert-dir=.",
            // The server makes this key for its certificate before it reads it here.
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            "--service-account-issuer=https://localhost",
        ]);
        // A request that is cancelled while its token is checked would make the server end the connection, which all
        // requests through one `kubectl proxy` share.
        server.args((name != OLD_CLUSTER).then_some("--feature-gates=UnauthenticatedHTTP2DOSMitigation=false"));
        self.servers.spawn(name, &mut server)
    }

    fn connect(&mut self, name: &str) -> Result<()> {
        // The key is written after the certificate.
        let key = self.folder().join(name).join("apiserver.key");
        self.servers.wait_for(&format!("cluster {name}"), || key.exists())?;
        self.start_proxy(name, "lab", &self.api(name))
    }

    fn start_proxy(&mut self, cluster: &str, user: &str, api: &Api) -> Result<()> {
        let mut proxy = Command::new(KUBECTL.program("kubectl")?);
        proxy.args(["proxy", "--user", user]).arg("--kubeconfig").arg(self.own_kubeconfig(cluster));
        self.servers.spawn(&format!("{cluster}-proxy-{user}"), proxy.arg("--unix-socket").arg(&api.socket))?;
        self.servers.wait_for(&format!("cluster {cluster}"), || api.is_ready())
    }
}

fn kubernetes_of(cluster: &str) -> Package {
    if cluster == OLD_CLUSTER { KUBERNETES_OLDEST } else { KUBERNETES }
}

fn free_ports(count: usize) -> Result<Vec<u16>> {
    let held: Vec<_> = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<_, _>>()?;
    held.iter().map(|listener| Ok(listener.local_addr()?.port())).collect()
}
