//! Finds the cluster and the credentials that helm would use.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use kube::config::{Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};

use super::locked;
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::digest;
use crate::process::Surroundings;

/// Helm's flags that change where it connects, each with the variable that stands in for it.
const OVERRIDES: [(&str, &str); 9] = [
    ("--kubeconfig", "KUBECONFIG"),
    ("--kube-context", "HELM_KUBECONTEXT"),
    ("--kube-apiserver", "HELM_KUBEAPISERVER"),
    ("--kube-token", "HELM_KUBETOKEN"),
    ("--kube-as-user", "HELM_KUBEASUSER"),
    ("--kube-as-group", "HELM_KUBEASGROUPS"),
    ("--kube-ca-file", "HELM_KUBECAFILE"),
    ("--kube-tls-server-name", "HELM_KUBETLS_SERVER_NAME"),
    ("--kube-insecure-skip-tls-verify", "HELM_KUBEINSECURE_SKIP_TLS_VERIFY"),
];

/// How a release asks for its cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access(BTreeMap<&'static str, String>);

impl Access {
    /// `argument` gives the value of a flag that the user passes to helm.
    pub fn new(context: &str, argument: impl Fn(&str) -> Option<String>) -> Self {
        let given = OVERRIDES.iter().filter_map(|(flag, _)| Some((*flag, argument(flag)?)));
        let named = (!context.is_empty()).then(|| ("--kube-context", context.to_owned()));
        Self(named.into_iter().chain(given).collect())
    }

    pub fn context(name: &str) -> Self {
        Self::new(name, |_| None)
    }
}

/// One context, with all overrides applied.
#[derive(Debug)]
pub struct Route {
    pub context: String,
    pub namespace: String,
    pub server: String,
    /// Differs whenever another client is needed.
    pub key: String,
    /// A digest of the server's address and certificate authority.
    pub authority: String,
    /// Holds this context alone. Absent inside a pod that has no kubeconfig.
    pub config: Option<Kubeconfig>,
}

type Stamps = Vec<Option<(SystemTime, u64)>>;

/// Reads the files again only when they change, as they do when a hook creates a cluster.
pub struct Kubeconfigs {
    surroundings: Surroundings,
    routes: Mutex<HashMap<Access, (Stamps, Arc<Route>)>>,
}

impl Kubeconfigs {
    pub fn new(surroundings: Surroundings) -> Self {
        Self { surroundings, routes: Mutex::default() }
    }

    fn setting<'a>(&'a self, access: &'a Access, flag: &str) -> Option<&'a str> {
        let variable = OVERRIDES.iter().find(|(known, _)| *known == flag)?.1;
        access.0.get(flag).map(String::as_str).or(self.surroundings.variable(variable))
    }

    pub fn route(&self, access: &Access) -> Result<Arc<Route>> {
        let paths: Vec<PathBuf> = match self.setting(access, "--kubeconfig") {
            Some(list) => std::env::split_paths(list).map(|path| self.surroundings.folder.join(path)).collect(),
            None => self
                .surroundings
                .variable("HOME")
                .map(|home| [home, ".kube", "config"].iter().collect())
                .into_iter()
                .collect(),
        };
        let stamp = |path: &PathBuf| {
            let file = path.metadata().ok().filter(|file| !file.is_dir())?;
            Some((file.modified().ok()?, file.len()))
        };
        let stamps: Stamps = paths.iter().map(stamp).collect();
        let mut routes = locked(&self.routes);
        if let Some((_, route)) = routes.get(access).filter(|(known, _)| *known == stamps) {
            return Ok(route.clone());
        }
        // Helm skips a listed file that does not exist.
        let mut present = paths.iter().zip(&stamps).filter(|(_, stamp)| stamp.is_some());
        let merged = present.try_fold(Kubeconfig::default(), |merged, (path, _)| {
            Kubeconfig::read_from(path).and_then(|next| merged.merge(without_blanks(next))).map_err(|error| {
                // The parser's message goes on to quote the file, credentials and all.
                let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
                Diagnostic::new(format!("cannot read the kubeconfig {}: {cause}", path.display()))
            })
        })?;
        let route = Arc::new(self.choose(merged, access)?);
        routes.insert(access.clone(), (stamps, route.clone()));
        Ok(route)
    }

    fn choose(&self, all: Kubeconfig, access: &Access) -> Result<Route> {
        let setting = |flag| self.setting(access, flag).map(str::to_owned);
        let name = setting("--kube-context").or(all.current_context.clone()).unwrap_or_default();
        let context = all.contexts.iter().find(|context| context.name == name).and_then(|named| named.context.clone());
        let namespace = self.surroundings.variable("HELM_NAMESPACE").map(str::to_owned);
        let mut context = match context {
            Some(context) => context,
            None if !name.is_empty() => {
                let known = all.contexts.iter().map(|context| &context.name);
                let error = Diagnostic::new(format!("the kubeconfig has no context `{name}`"));
                return Err(error
                    .hint("`kubectl config get-contexts` lists those it has")
                    .suggest(&name, known)
                    .volatile());
            }
            None if setting("--kube-apiserver").is_some() => kube::config::Context::default(),
            None => return self.in_cluster(namespace),
        };
        let cluster = all.clusters.into_iter().find(|cluster| cluster.name == context.cluster);
        let mut cluster = cluster.and_then(|named| named.cluster).unwrap_or_default();
        let user = all.auth_infos.into_iter().find(|user| Some(&user.name) == context.user.as_ref());
        let mut user = user.and_then(|named| named.auth_info).unwrap_or_default();

        cluster.server = setting("--kube-apiserver").or(cluster.server);
        cluster.tls_server_name = setting("--kube-tls-server-name").or(cluster.tls_server_name);
        if let Some(file) = setting("--kube-ca-file") {
            (cluster.certificate_authority, cluster.certificate_authority_data) = (Some(file), None);
        }
        if setting("--kube-insecure-skip-tls-verify")
            .is_some_and(|flag| matches!(&*flag.to_lowercase(), "true" | "t" | "1"))
        {
            cluster.insecure_skip_tls_verify = Some(true);
        }
        if let Some(token) = setting("--kube-token") {
            (user.token, user.token_file, user.exec, user.auth_provider) = (Some(token.into()), None, None, None);
        }
        user.impersonate = setting("--kube-as-user").or(user.impersonate);
        let groups = setting("--kube-as-group").map(|groups| groups.split(',').map(str::to_owned).collect());
        user.impersonate_groups = groups.or(user.impersonate_groups);

        let server = cluster.server.clone();
        let server =
            server.ok_or_else(|| Diagnostic::new(format!("context `{name}` names no server in the kubeconfig")))?;
        let authority = cluster.certificate_authority_data.clone();
        let authority = authority.or_else(|| std::fs::read_to_string(cluster.certificate_authority.as_ref()?).ok());
        let key = digest([&name, &serde_json::to_string(&(&cluster, &user)).unwrap_or_default()]);
        let namespace = namespace.or(context.namespace.take()).filter(|namespace| !namespace.is_empty());
        (context.cluster, context.user) = (name.clone(), Some(name.clone()));
        let config = Kubeconfig {
            current_context: Some(name.clone()),
            contexts: vec![NamedContext { name: name.clone(), context: Some(context), ..Default::default() }],
            clusters: vec![NamedCluster { name: name.clone(), cluster: Some(cluster), ..Default::default() }],
            auth_infos: vec![NamedAuthInfo { name: name.clone(), auth_info: Some(user), ..Default::default() }],
            ..Kubeconfig::default()
        };
        Ok(Route {
            context: name,
            namespace: namespace.unwrap_or_else(|| "default".to_owned()),
            authority: digest([&server, &authority.unwrap_or_default()]),
            server,
            key,
            config: Some(config),
        })
    }

    fn in_cluster(&self, namespace: Option<String>) -> Result<Route> {
        let inside = self.surroundings.variable("KUBERNETES_SERVICE_HOST").and_then(|_| kube::Config::incluster().ok());
        let config = inside.ok_or_else(|| {
            Diagnostic::new("no cluster is chosen: there is no kubeconfig, or it has no current context")
                .hint("set KUBECONFIG, or name a context with `kubeContext` or --kube-context")
                .volatile()
        })?;
        let server = config.cluster_url.to_string();
        let namespace = namespace.or(self.surroundings.variable("POD_NAMESPACE").map(str::to_owned));
        Ok(Route {
            context: String::new(),
            namespace: namespace.unwrap_or(config.default_namespace),
            key: server.clone(),
            authority: digest(
                [server.as_bytes()].into_iter().chain(config.root_cert.iter().flatten().map(Vec::as_slice)),
            ),
            server,
            config: None,
        })
    }
}

/// To helm, a field that is empty is not set. Tools write such fields, and they must hide no other.
fn without_blanks(mut config: Kubeconfig) -> Kubeconfig {
    (config.kind, config.api_version) = (None, None);
    let clusters = config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let of_clusters = clusters.flat_map(|one| {
        [&mut one.certificate_authority_data, &mut one.tls_server_name, &mut one.proxy_url, &mut one.server]
    });
    of_clusters.chain([&mut config.current_context]).for_each(|text| _ = text.take_if(|text| text.is_empty()));
    for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        if serde_json::to_value(&*user).is_ok_and(|fields| fields["token"] == "") {
            user.token = None;
        }
        [&mut user.username, &mut user.impersonate]
            .into_iter()
            .for_each(|text| _ = text.take_if(|text| text.is_empty()));
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(name: &str, port: u16) -> String {
        format!(
            "current-context: {name}\ncontexts: [{{name: {name}, context: {{cluster: {name}, namespace: {name}-apps}}}}]\n\
             clusters: [{{name: {name}, cluster: {{server: 'https://127.0.0.1:{port}'}}}}]"
        )
    }

    fn kubeconfigs(folder: &tempfile::TempDir) -> Kubeconfigs {
        std::fs::write(folder.path().join("a"), config("east", 1)).unwrap();
        std::fs::write(folder.path().join("b"), config("west", 2)).unwrap();
        Kubeconfigs::new(Surroundings::default().in_folder(folder.path()).with_variable("KUBECONFIG", "later:a::b"))
    }

    #[test]
    fn listed_files_merge_with_the_first_winning_and_missing_ones_skipped() {
        let folder = tempfile::tempdir().unwrap();
        let kubeconfigs = kubeconfigs(&folder);
        assert_eq!(kubeconfigs.route(&Access::default()).unwrap().namespace, "east-apps");
        assert_eq!(kubeconfigs.route(&Access::context("west")).unwrap().server, "https://127.0.0.1:2");
    }

    #[test]
    fn an_empty_field_hides_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let first = "current-context: ''\nclusters: null\nusers: [{name: me, user: {token: '', tokenFile: token}}]";
        std::fs::write(folder.path().join("later"), first).unwrap();
        assert_eq!(kubeconfigs(&folder).route(&Access::default()).unwrap().context, "east");
        let user = without_blanks(Kubeconfig::from_yaml(first).unwrap()).auth_infos.remove(0).auth_info.unwrap();
        assert!(user.token.is_none() && user.token_file.is_some());
    }

    #[test]
    fn a_context_that_appears_later_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let kubeconfigs = kubeconfigs(&folder);
        assert!(kubeconfigs.route(&Access::context("north")).unwrap_err().is_volatile());
        std::fs::write(folder.path().join("later"), config("north", 3)).unwrap();
        assert_eq!(kubeconfigs.route(&Access::context("north")).unwrap().server, "https://127.0.0.1:3");
    }

    #[test]
    fn an_argument_for_helm_redirects_orch_too() {
        let folder = tempfile::tempdir().unwrap();
        let access = Access::new("east", |flag| (flag == "--kube-context").then(|| "west".to_owned()));
        assert_eq!(kubeconfigs(&folder).route(&access).unwrap().context, "west");
    }
}
