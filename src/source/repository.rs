//! Repositories: those that state files declare, and those in the user's Helm list.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Sources;
use crate::diagnostic::{Diagnostic, Result, mask};
use crate::fetch::transport::Encoding;
use crate::fetch::web::{Request, Url, basic, redacted};
use crate::fetch::{Identity, Pem, Tls};
use crate::state::{self, StateFile};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Repository {
    pub name: String,
    /// That of a registry starts with `oci://`.
    pub url: String,
    pub login: Option<(String, String)>,
    pub tls: Tls,
    pub pass_credentials: bool,
    pub plain_http: bool,
    pub verify: bool,
    pub keyring: Option<PathBuf>,
    pub registry_config: Option<PathBuf>,
    pub managed: String,
    /// Some servers, such as GitHub's API, describe a file unless they are asked for its bytes.
    pub asks_for_archives: bool,
}

/// Helm's `repositories.yaml`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct List {
    repositories: Option<Vec<Listed>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Listed {
    name: String,
    url: String,
    username: String,
    password: String,
    #[serde(rename = "caFile")]
    ca_file: String,
    #[serde(rename = "certFile")]
    cert_file: String,
    #[serde(rename = "keyFile")]
    key_file: String,
    insecure_skip_tls_verify: bool,
    pass_credentials_all: bool,
}

fn file_in(folder: &Path, name: &str) -> Option<PathBuf> {
    (!name.is_empty()).then(|| folder.join(name))
}

impl Listed {
    fn into_repository(self, folder: &Path) -> Repository {
        let tls = Tls {
            authorities: Vec::from_iter(file_in(folder, &self.ca_file).map(Pem::File)),
            identity: file_in(folder, &self.cert_file).zip(file_in(folder, &self.key_file)).map(Identity::of_files),
            insecure: self.insecure_skip_tls_verify,
            ..Tls::default()
        };
        Repository {
            name: self.name,
            url: self.url,
            login: Some((self.username, self.password))
                .filter(|(user, password)| !user.is_empty() && !password.is_empty()),
            tls,
            pass_credentials: self.pass_credentials_all,
            ..Repository::default()
        }
    }
}

impl Repository {
    pub fn is_registry(&self) -> bool {
        self.url.starts_with("oci://")
    }

    /// The scheme, host and port.
    pub fn server(&self) -> &str {
        server(&self.url)
    }

    /// A request with the login and the client certificate, if `url` may see them. As in helm, `passCredentials` is for
    /// the addresses in an index, and not for where they redirect to.
    pub fn request(&self, url: Url) -> Request {
        let home = Url::parse(&self.url).ok().map(Request::get);
        let mut request = Request { tls: self.tls.clone(), ..Request::get(url) };
        if self.asks_for_archives {
            request.headers.push(("accept".into(), "application/gzip,application/octet-stream".to_owned()));
            request.encoding = Encoding::Verbatim;
        }

        let is_elsewhere = home.as_ref().is_none_or(|home| home.url.origin() != request.url.origin());
        request.tls.keeps_system_authorities |= is_elsewhere;
        if is_elsewhere && !self.pass_credentials {
            request.tls.identity = None;
        } else if let Some((user, password)) = &self.login {
            request.credentials = vec![basic(user, password)];
        } else if request.credentials.is_empty() {
            request.credentials = home.map(|home| home.credentials).unwrap_or_default();
        }
        request
    }

    /// A Helm repository list with this one alone, in JSON.
    pub fn as_list(&self) -> Vec<u8> {
        let (username, password) = self.login.clone().unwrap_or_default();
        let file =
            |pem: Option<&Pem>| pem.and_then(Pem::path).map(|path| path.display().to_string()).unwrap_or_default();
        let identity = self.tls.identity.as_ref();
        let listed = Listed {
            name: self.name.clone(),
            url: self.url.clone(),
            username,
            password,
            ca_file: file(self.tls.authorities.first()),
            cert_file: file(identity.map(|identity| &identity.certificate)),
            key_file: file(identity.map(|identity| &identity.key)),
            insecure_skip_tls_verify: self.tls.insecure,
            pass_credentials_all: self.pass_credentials,
        };
        serde_json::to_vec(&List { repositories: Some(vec![listed]) }).unwrap_or_default()
    }
}

fn server(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(slash, _)| &url[..slash])
}

impl Sources {
    pub(super) fn declared_in(&self, file: &StateFile) -> Vec<Repository> {
        file.spec.repositories.iter().map(|written| self.declare(written, file)).collect()
    }

    fn declare(&self, written: &state::Repository, file: &StateFile) -> Repository {
        let folder = &*file.place.working_folder;
        // No server gets the stand-in for a secret.
        let is_closed =
            |text: &str| self.options.secrets_are_closed && (text.contains("ref+") || file.secrets.are_in(text));
        let login = [&written.username, &written.password].map(String::as_str);
        let [username, password] = if login.into_iter().any(is_closed) { [""; 2] } else { login };
        let or_variable = |given: &str, suffix: &str| {
            let name = format!("{}_{suffix}", written.name.to_uppercase().replace('-', "_"));
            if given.is_empty() { self.outside.variable(&name).unwrap_or_default() } else { given }.to_owned()
        };
        let listed = Listed {
            name: written.name.text.clone(),
            url: if written.oci {
                format!("oci://{}", written.url.trim_start_matches("oci://"))
            } else {
                written.url.clone()
            },
            username: or_variable(username, "USERNAME"),
            password: or_variable(password, "PASSWORD"),
            ca_file: written.ca_file.clone(),
            cert_file: written.cert_file.clone(),
            key_file: written.key_file.clone(),
            insecure_skip_tls_verify: written.skip_tls_verify,
            pass_credentials_all: written.pass_credentials,
        };
        mask::register(&listed.password);
        Repository {
            plain_http: written.plain_http,
            verify: written.verify,
            keyring: file_in(folder, &written.keyring),
            registry_config: file_in(folder, &written.registry_config),
            managed: written.managed.clone(),
            ..listed.into_repository(folder)
        }
    }

    /// The first repository that `fits`: of `file`, of the files before it from the nearest on, of those after it,
    /// or of the user's list.
    fn known(&self, file: &StateFile, fits: impl Fn(&Repository) -> bool) -> Result<Option<Repository>> {
        let declared = self.declared_in(file).into_iter().find(&fits).or_else(|| {
            let all = &self.project().repositories;
            let (before, after) = all.split_at(all.iter().position(|(path, _)| *path == file.path).unwrap_or_default());
            before.iter().rev().chain(after).flat_map(|(_, repositories)| repositories).find(|one| fits(one)).cloned()
        });
        match declared {
            Some(repository) => self.completed(repository, file).map(Some),
            None => Ok(self.users_list(file)?.iter().find(|one| fits(one)).cloned()),
        }
    }

    /// What helmfile leaves in Helm's list under a name that `file` declares: the last entry of the first file to use it.
    fn added_as(&self, name: &str, file: &StateFile) -> Option<Repository> {
        let last =
            |all: &[Repository]| all.iter().rfind(|one| one.name == name).filter(|one| !one.is_registry()).cloned();
        let (own, project) = (last(&self.declared_in(file))?, self.project());
        let earlier = project.repositories.iter().take_while(|(path, _)| *path != file.path);
        let first = earlier.filter_map(|(_, all)| last(all)).next();
        let Some(first) = first.filter(|first| first.url.trim_end_matches('/') != own.url.trim_end_matches('/')) else {
            return Some(own);
        };
        let message = format!(
            "the repository `{name}` is {}, as in helmfile, because an earlier file says so",
            redacted(&first.url)
        );
        let written = file.spec.repositories.iter().rfind(|written| *written.name == *name)?;
        self.warn(Diagnostic::new(message).at(&written.name.origin).hint("give each address a name of its own"));
        Some(first)
    }

    pub(super) fn repository_named(&self, name: &str, file: &StateFile) -> Result<Option<Repository>> {
        if let Some(added) = self.added_as(name, file) {
            return self.completed(added, file).map(Some);
        }
        match self.known(file, |repository| repository.name == name)? {
            // A login to a registry holds for all that is on it.
            Some(registry) if registry.is_registry() && registry.login.is_none() => {
                let other = self.known(file, |other| other.server() == registry.server() && other.login.is_some())?;
                Ok(Some(Repository { login: other.and_then(|other| other.login), ..registry }))
            }
            found => Ok(found),
        }
    }

    /// The repository at `url`, with the login and TLS settings of a known one that covers it.
    pub(super) fn repository_at(&self, url: &str, file: &StateFile) -> Result<Repository> {
        let covers = |known: &Repository| match known.is_registry() {
            true => known.server() == server(url),
            false => {
                known.url.contains("://")
                    && format!("{url}/").starts_with(&format!("{}/", known.url.trim_end_matches('/')))
            }
        };
        let with_login = self.known(file, |known| covers(known) && known.login.is_some())?;
        let known = if with_login.is_some() { with_login } else { self.known(file, covers)? };
        let unnamed = Repository { name: "unnamed".to_owned(), ..Repository::default() };
        Ok(Repository { url: url.to_owned(), verify: false, keyring: None, ..known.unwrap_or(unnamed) })
    }

    /// Adds what the state file leaves to Azure's CLI or to the user's list.
    fn completed(&self, repository: Repository, file: &StateFile) -> Result<Repository> {
        if !repository.managed.is_empty() && !repository.is_registry() {
            let list = self.listed.get(format!("managed {}", repository.name), || {
                let path = self.store.private_folder()?.join("repositories.yaml");
                self.add_managed(&repository, Some(&path))?;
                self.read_list(&path)
            })?;
            let missing = || Diagnostic::new(format!("az did not add the repository `{}`", repository.name));
            let added = list.first().cloned().ok_or_else(missing)?;
            return Ok(Repository { url: added.url, login: added.login, ..repository });
        }
        // A list that cannot be read matters only to those who need it.
        let list = self.users_list(file).unwrap_or_default();
        let same = list.iter().find(|listed| listed.url.trim_end_matches('/') == repository.url.trim_end_matches('/'));
        Ok(Repository { login: repository.login.clone().or_else(|| same?.login.clone()), ..repository })
    }

    fn users_list(&self, file: &StateFile) -> Result<Arc<Vec<Repository>>> {
        let named = self.helm_argument(file, "--repository-config").map(|path| file.place.working_folder.join(path));
        let Some(path) = named.or_else(|| self.helm_file("HELM_REPOSITORY_CONFIG", "repositories.yaml")) else {
            return Ok(Arc::default());
        };
        self.listed.get(format!("file {}", path.display()), || self.read_list(&path))
    }

    fn read_list(&self, path: &Path) -> Result<Arc<Vec<Repository>>> {
        let list: Option<List> = serde_yaml::from_slice(&std::fs::read(path).unwrap_or_default())
            .map_err(|error| Diagnostic::new(format!("{} is no Helm repository list: {error}", path.display())))?;
        let listed = list.and_then(|list| list.repositories).unwrap_or_default();
        Ok(Arc::new(listed.into_iter().map(|one| one.into_repository(&self.outside.surroundings.folder)).collect()))
    }

    /// A file of Helm's configuration, which `variable` may move.
    pub(super) fn helm_file(&self, variable: &str, name: &str) -> Option<PathBuf> {
        let set = |variable| self.outside.variable(variable).map(|path| self.outside.surroundings.folder.join(path));
        let usual = if cfg!(target_os = "macos") { "Library/Preferences" } else { ".config" };
        let shared = || Some(set("XDG_CONFIG_HOME").or_else(|| self.outside.home(usual))?.join("helm"));
        set(variable).or_else(|| Some(set("HELM_CONFIG_HOME").or_else(shared)?.join(name)))
    }
}
