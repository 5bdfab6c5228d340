//! Works out what a release's `chart` names, and which settings apply to fetching it.

use std::path::PathBuf;

use super::published::Wanted;
use super::repository::Repository;
use super::{Sources, is_remote};
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::{Identity, Pem, is_true};
use crate::state::{self, Release, Settings, Spanned, StateFile};

#[derive(Clone, Copy)]
pub struct ChartRequest<'a> {
    pub file: &'a StateFile,
    pub release: &'a Release,
    pub helm_binary: &'a str,
    pub kustomize_binary: &'a str,
    /// The two flags. The keys of the same name are read from `file` and `release`.
    pub skip_deps: bool,
    pub skip_refresh: bool,
}

pub(super) enum Location {
    Local(PathBuf),
    /// A web or git address.
    Remote(String),
    Published(Box<Wanted>),
}

/// How a signature is checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Verification {
    pub keyring: Option<PathBuf>,
    pub helm_binary: String,
}

impl<'a> ChartRequest<'a> {
    pub(super) fn written(&self) -> &'a Spanned {
        self.file.chart_of(self.release)
    }

    /// The release's settings, then the defaults.
    fn settings(&self) -> [&'a Settings; 2] {
        [&self.release.spec.settings, &self.file.spec.helm_defaults.settings]
    }

    fn is_set(&self, key: fn(&Settings) -> Option<bool>) -> bool {
        self.settings().into_iter().find_map(key).unwrap_or_default()
    }

    pub(super) fn skips_dependencies(&self) -> bool {
        self.skip_deps || self.is_set(|settings| settings.skip_deps)
    }

    pub(super) fn skips_refresh(&self) -> bool {
        self.skip_refresh || self.is_set(|settings| settings.skip_refresh)
    }

    pub(super) fn helm(&self) -> &'a str {
        if self.helm_binary.is_empty() { "helm" } else { self.helm_binary }
    }
}

impl Sources {
    /// The last value of `flag` among the arguments that helm would be given for the releases of `file`.
    pub(super) fn helm_argument(&self, file: &StateFile, flag: &str) -> Option<String> {
        let (options, defaults) = (&self.options, &file.spec.helm_defaults);
        let listed = defaults.sync_args.iter().filter(|_| options.sync_arguments.is_empty());
        let given = listed.chain([&options.sync_arguments, &options.helm_arguments]).chain(&defaults.args);
        let words: Vec<String> = given.flat_map(|text| text.split_whitespace()).map(str::to_owned).collect();
        crate::helm::arguments::parse(&words).into_iter().rfind(|argument| argument.flag == flag).map(|last| last.value)
    }

    fn helm_switch(&self, request: &ChartRequest, flag: &str) -> Option<bool> {
        self.helm_argument(request.file, flag).map(|value| is_true(&value))
    }

    pub(super) fn verification(&self, request: &ChartRequest, repository: Option<&Repository>) -> Option<Verification> {
        let [own, defaults] = request.settings();
        let by_default = repository.is_some_and(|repository| repository.verify) || defaults.verify == Some(true);
        let verifies = self.helm_switch(request, "--verify").or(own.verify).unwrap_or(by_default);

        let file = |name: &String| (!name.is_empty()).then(|| request.file.place.working_folder.join(name));
        let chosen =
            self.helm_argument(request.file, "--keyring").as_ref().and_then(file).or_else(|| file(&own.keyring));
        let keyring = chosen.or_else(|| repository?.keyring.clone()).or_else(|| file(&defaults.keyring));
        verifies.then(|| Verification { keyring, helm_binary: request.helm().to_owned() })
    }

    /// `repository`, with the release's own ways of connecting: its keys, and the arguments that helm would be given.
    pub(super) fn connect(&self, request: &ChartRequest, mut repository: Repository) -> Repository {
        let value = |flag| self.helm_argument(request.file, flag);
        let is_on = |flag| self.helm_switch(request, flag) == Some(true);
        let file = |flag| value(flag).map(|name| request.file.place.working_folder.join(name));

        let settings = request.settings();
        repository.plain_http |= is_on("--plain-http") || settings.iter().any(|settings| settings.plain_http);
        repository.pass_credentials |= is_on("--pass-credentials");
        repository.login = repository.login.or(value("--username").zip(value("--password")));
        repository.registry_config = repository.registry_config.or(file("--registry-config"));

        let tls = &mut repository.tls;
        tls.insecure |= is_on("--insecure-skip-tls-verify") || settings.iter().any(|one| one.insecure_skip_tls_verify);
        tls.identity = tls.identity.take().or(file("--cert-file").zip(file("--key-file")).map(Identity::of_files));
        if let Some(authority) = file("--ca-file") {
            // The argument goes to every repository, also to those that do not need it.
            tls.keeps_system_authorities = tls.authorities.is_empty();
            tls.authorities.push(Pem::File(authority));
        }
        repository
    }

    pub(super) fn wants(&self, request: &ChartRequest, repository: Repository, name: &str, version: &str) -> Wanted {
        Wanted {
            repository: self.connect(request, repository),
            name: name.to_owned(),
            version: version.trim().to_owned(),
            verification: None,
            helm_binary: request.helm().to_owned(),
        }
    }

    pub(super) fn locate(&self, request: &ChartRequest) -> Result<Location> {
        let (spec, chart) = (&request.release.spec, request.written());
        if spec.force_go_getter && !is_remote(chart) {
            return Err(Diagnostic::new(format!("`forceGoGetter` is set, but `{chart}` is no remote address"))
                .hint("write it as in `git::https://HOST/REPOSITORY.git@FOLDER?ref=TAG`"));
        }
        let declared = self.locked_version(request)?.unwrap_or_else(|| spec.version.text.clone());
        // helm is given a generated chart as a folder, and helmfile has fetched what that is made from.
        let argument = |flag| self.helm_argument(request.file, flag).filter(|_| !request.release.generates_chart());
        let mut location = self.find(chart, &argument("--version").unwrap_or(declared), request)?;
        if let Location::Published(wanted) = &mut location {
            wanted.verification = self.verification(request, Some(&wanted.repository));
            let is_set = request.is_set(|settings| settings.devel)
                && (!request.release.generates_chart() || wanted.repository.is_registry());
            let devel = argument("--devel").map_or(is_set, |value| is_true(&value));
            if wanted.version.is_empty() && devel {
                wanted.version = ">0.0.0-0".to_owned();
            }
        }
        Ok(location)
    }

    /// Where the chart of a release, or of one of its `dependencies`, is.
    pub(super) fn find(&self, chart: &str, version: &str, request: &ChartRequest) -> Result<Location> {
        let published = |repository, name, version| {
            Ok(Location::Published(Box::new(self.wants(request, repository, name, version))))
        };
        if let Some(reference) = chart.strip_prefix("oci://") {
            let (reference, digest) = reference.split_at(reference.find('@').unwrap_or(reference.len()));
            let (base, last) = reference.rsplit_once('/').unwrap_or((reference, ""));
            let (name, tag) = last.split_once(':').unwrap_or((last, ""));
            let version = if digest.is_empty() { if version.is_empty() { tag } else { version } } else { digest };
            return published(self.repository_at(&format!("oci://{base}"), request.file)?, name, version);
        }
        if chart.contains("://") || is_remote(chart) {
            return Ok(Location::Remote(chart.to_owned()));
        }
        let (place, prefixed) = (&request.file.place, chart.split_once('/'));
        let is_path = prefixed.is_none_or(|(first, _)| matches!(first, "" | "." | ".."));
        let beside_web_file = place.web_address.as_ref().filter(|_| is_path && !chart.starts_with('/'));
        if let Some(address) = beside_web_file.and_then(|base| base.join(chart).ok()) {
            return Ok(Location::Remote(address.into()));
        }
        // These differ for the files of a folder, which helmfile does not enter.
        let [beside, from_work] =
            [&place.folder, &place.working_folder].map(|folder| state::clean(&folder.join(chart)));
        let may_be_published = !is_path && chart.matches('/').count() <= 2;
        let [path, other_path] = if may_be_published { [from_work, beside] } else { [beside, from_work] };
        if let Some((first, name)) = prefixed.filter(|_| !is_path) {
            // As in helm, a folder wins over a repository of the same name, though not over a registry.
            let is_registry = request.file.spec.repositories.iter().any(|known| known.oci && *known.name == *first);
            if (is_registry || !path.exists())
                && let Some(repository) = self.repository_named(first, request.file)?
            {
                return published(repository, name, version);
            }
        }
        if let Some(address) = place.web_address.as_ref().filter(|_| !is_path).and_then(|base| base.join(chart).ok()) {
            return Ok(Location::Remote(address.into()));
        }
        if let Some(found) = [&path, &other_path].into_iter().find(|path| path.exists()) {
            return Ok(Location::Local(found.clone()));
        }
        let missing = match prefixed.filter(|_| !is_path) {
            Some((first, _)) => {
                Diagnostic::new(format!("the chart `{chart}` is no folder, and no repository is named `{first}`"))
                    .hint("declare it under `repositories`, or correct the path")
                    .suggest(first, request.file.spec.repositories.iter().map(|repository| &repository.name))
            }
            None => Diagnostic::new(format!("the chart `{chart}` does not exist"))
                .note(format!("looked for {}", path.display()))
                .hint("correct the path, or write `REPOSITORY/NAME` for a chart from a repository")
                .suggest(super::folder::file_name(chart), super::cache::names_in(path.parent().unwrap_or(&path))?),
        };
        Err(missing.volatile())
    }
}
