//! Brings the `charts/` folder of a chart in line with its dependencies, as `helm dependency build` does.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;

use super::archive::{self, Files};
use super::cache::{sha256, write_atomically};
use super::chart::{METADATA, document, text_at};
use super::choice::{is_exact, satisfies};
use super::folder::{read_folder, write_folder};
use super::lock::{Dependency, Lock};
use super::repository::Repository;
use super::{Chart, ChartRequest, Sources};
use crate::diagnostic::{Diagnostic, Origin, Result, limits};
use crate::fetch::{cannot, read, side_by_side};
use crate::value::{Kind, Value};

/// The shelf of the cache that has, under the digest of a subchart, the digest of its repository's address.
const ORIGINS: &str = "origins";

pub(super) const REQUIREMENTS: &str = "requirements.yaml";

/// The entries under `dependencies`, and the name of their lock file.
pub(super) fn declared(files: &Files, place: &Path) -> Result<(Vec<Value>, &'static str)> {
    let metadata = document(files, METADATA, place)?;
    let list = |document: &Value| document.get("dependencies").and_then(Value::as_list).map(<[Value]>::to_vec);
    let entries = list(&document(files, REQUIREMENTS, place)?).or_else(|| list(&metadata)).unwrap_or_default();
    let is_old = matches!(text_at(&metadata, "apiVersion").as_str(), "" | "v1");
    Ok((entries, if is_old { "requirements.lock" } else { "Chart.lock" }))
}

fn dependency(entry: &Value) -> Dependency {
    let list = |key| entry.get(key).and_then(Value::as_list).unwrap_or_default().iter();
    let sorted = |mut json: Json| {
        json.sort_all_objects();
        json
    };
    Dependency {
        name: text_at(entry, "name"),
        version: text_at(entry, "version"),
        repository: text_at(entry, "repository"),
        condition: text_at(entry, "condition"),
        tags: list("tags").filter_map(|tag| Some(tag.text()?.into_owned())).collect(),
        enabled: entry.get("enabled").is_some_and(|enabled| enabled.kind == Kind::Bool(true)),
        import_values: list("import-values").map(Json::from).map(sorted).collect(),
        alias: text_at(entry, "alias"),
    }
}

/// One dependency, settled.
struct Settled {
    required: Dependency,
    version: String,
    /// Its path in the chart, and its content. One without a repository is in `charts/` already.
    archive: Option<(String, Arc<[u8]>)>,
}

/// How a chart's dependencies are settled.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// By the lock file, and the result is saved in the chart's folder.
    Build,
    /// The same, but newer versions are looked for.
    Update,
    /// The folder is shared with other runs, and is left as it is.
    Fetched,
    /// The same, and its lock file does not count.
    Unlocked,
}

/// A chart whose dependencies are being settled.
struct Build<'a> {
    sources: &'a Sources,
    request: &'a ChartRequest<'a>,
    folder: &'a Path,
    files: &'a Files,
    lock: Option<Lock>,
    mode: Mode,
    /// The charts that wait for this one, and this one.
    chain: Vec<&'a Path>,
}

impl Sources {
    /// A chart that was `fetched` is completed in a private copy.
    pub(super) fn with_dependencies(
        &self,
        folder: &Path,
        files: Files,
        request: &ChartRequest,
        fetched: bool,
    ) -> Result<Chart> {
        let built = match fetched {
            true => self
                .build(folder, &files, request, Mode::Fetched, &[])
                .or_else(|error| self.as_shipped(folder, &files, error)),
            false => self.build(folder, &files, request, Mode::Build, &[]),
        }?;
        if fetched && built != files {
            let copy = self.store.private_folder()?;
            write_folder(&copy, &built)?;
            return Chart::new(copy, built);
        }
        Chart::new(folder.to_owned(), built)
    }

    /// For a chart whose dependencies helm would not build, and orch could not.
    fn as_shipped(&self, folder: &Path, files: &Files, error: Diagnostic) -> Result<Files> {
        let is_shipped =
            |entry: &Value| files.keys().any(|path| path.starts_with(&format!("charts/{}", text_at(entry, "name"))));
        if error.is_cancellation() || !declared(files, folder)?.0.iter().all(is_shipped) {
            return Err(error);
        }
        self.warn(error.context("the chart is used with the dependencies that it ships"));
        Ok(files.clone())
    }

    pub(super) fn update_chart(&self, folder: &Path, request: &ChartRequest) -> Result<()> {
        if !folder.join(METADATA).is_file() {
            return Ok(());
        }
        self.build(folder, &read_folder(folder)?, request, Mode::Update, &[]).map(drop)
    }

    /// The files with `charts/` as it should be.
    fn build(
        &self,
        folder: &Path,
        files: &Files,
        request: &ChartRequest,
        mode: Mode,
        waiting: &[&Path],
    ) -> Result<Files> {
        let updates = mode == Mode::Update;
        let (entries, lock_name) = declared(files, folder)?;
        if entries.is_empty() {
            return Ok(files.clone());
        }
        let lock = Lock::read(&folder.join(lock_name)).or_else(|error| if updates { Ok(None) } else { Err(error) })?;
        let lock = lock.filter(|_| mode != Mode::Unlocked);
        let build = Build { sources: self, request, folder, files, lock, mode, chain: [waiting, &[folder]].concat() };
        let entries: Vec<_> = entries.into_iter().enumerate().collect();
        let settle = |(place, entry): &(usize, Value)| {
            build.settle(dependency(entry), *place, &entry.origin).map_err(|error| error.at(&entry.origin))
        };
        let settled = side_by_side(&entries, settle).into_iter().collect::<Result<Vec<_>>>()?;
        let vendored: Vec<&str> =
            settled.iter().filter(|one| one.archive.is_none()).map(|one| &*one.required.name).collect();
        let mut built = files.clone();
        built.extend(settled.iter().filter_map(|one| one.archive.clone()));
        // Helm would install every archive that it finds there, so it removes those that no dependency asks for.
        built.retain(|path, bytes| {
            let is_archive =
                path.strip_prefix("charts/").is_some_and(|name| !name.contains('/') && name.ends_with(".tgz"));
            !is_archive
                || settled.iter().any(|one| one.archive.as_ref().is_some_and(|(wanted, _)| wanted == path))
                || Chart::of_archive(path.into(), bytes).ok().is_none_or(|chart| vendored.contains(&&*chart.name))
        });
        let (required, locked): (Vec<_>, Vec<_>) =
            settled.iter().map(|one| (one.required.clone(), one.required.locked_at(&one.version))).unzip();
        let lock = Lock::new(&required, locked);
        let is_due = build.lock.is_none_or(|old| updates && old.digest != lock.digest);
        if matches!(mode, Mode::Build | Mode::Update) {
            save(folder, files, &built, is_due.then_some((lock_name, lock)))?;
        }
        Ok(built)
    }

    /// A chart as an archive for `charts/`.
    pub(super) fn as_subchart(&self, chart: &Chart) -> Result<(String, Arc<[u8]>)> {
        let bytes = if chart.path.is_file() { read(&chart.path)? } else { archive::pack(&chart.name, &chart.stored)? };
        Ok((format!("charts/{}", chart.archive_name()), bytes.into()))
    }

    /// The files of a chart to which a release adds `dependencies`. helmfile then takes the newest of its own too.
    pub(super) fn unlocked(&self, chart: &Chart, request: &ChartRequest) -> Result<Files> {
        if request.release.spec.dependencies.is_empty() || request.skips_dependencies() || !chart.path.is_dir() {
            return Ok(chart.stored.clone());
        }
        self.build(&chart.path, &chart.stored, request, Mode::Unlocked, &[])
            .or_else(|error| self.as_shipped(&chart.path, &chart.stored, error))
    }

    /// A local chart under a release's `dependencies`.
    pub(super) fn added_subchart(&self, folder: &Path, range: &str, request: &ChartRequest) -> Result<Chart> {
        self.local_subchart(folder, range, request, Mode::Fetched, &[])
    }

    /// With its own dependencies, which helm would leave to the user.
    fn local_subchart(
        &self,
        folder: &Path,
        range: &str,
        request: &ChartRequest,
        mode: Mode,
        waiting: &[&Path],
    ) -> Result<Chart> {
        if !folder.join(METADATA).is_file() {
            return Err(Diagnostic::new(format!("there is no chart in {}", folder.display())).volatile());
        }
        if waiting.contains(&folder) || waiting.len() > limits::FILE_DEPTH {
            return Err(Diagnostic::new(format!("the chart in {} depends on itself", folder.display())));
        }

        let files = read_folder(folder)?;
        let mut built = self
            .build(folder, &files, request, mode, waiting)
            .or_else(|error| self.as_shipped(folder, &files, error))?;
        // The lock file may have just been written, and the next run must pack the same.
        let lock_name = declared(&files, folder)?.1;
        built.extend(read(&folder.join(lock_name)).ok().map(|content| (lock_name.to_owned(), content.into())));

        let chart = Chart::new(folder.to_owned(), built)?;
        if !range.is_empty() && !satisfies(&chart.version, range) {
            return Err(Diagnostic::new(format!(
                "the dependency `{}` has version {}, not `{range}`",
                chart.name, chart.version
            )));
        }
        Ok(chart)
    }
}

impl Build<'_> {
    fn settle(&self, mut required: Dependency, place: usize, origin: &Origin) -> Result<Settled> {
        if required.repository.is_empty() {
            return Ok(Settled { version: required.version.clone(), required, archive: None });
        }
        if let Some(path) = required.repository.strip_prefix("file://") {
            let folder = crate::state::clean(&self.folder.join(path));
            let mode = if self.mode == Mode::Unlocked { Mode::Fetched } else { self.mode };
            let chart = self.sources.local_subchart(&folder, &required.version, self.request, mode, &self.chain)?;
            let path = format!("charts/{}", chart.archive_name());
            let is_current = |bytes: &&Arc<[u8]>| {
                Chart::of_archive(path.as_str().into(), bytes).is_ok_and(|packed| packed.has_content_of(&chart))
            };
            let archive = match self.files.get(&path).filter(is_current) {
                Some(bytes) => (path, bytes.clone()),
                None => self.sources.as_subchart(&chart)?,
            };
            return Ok(Settled { archive: Some(archive), version: chart.version, required });
        }
        let repository = self.repository(&required.repository)?;
        required.repository.clone_from(&repository.url);
        let range = self.locked(&required, place, origin).unwrap_or(&required.version).to_owned();
        let path = format!("charts/{}-{range}.tgz", required.name);
        let may_stay = is_exact(&range) && self.mode != Mode::Update && !self.sources.options.no_cache;
        let is_current = |bytes: &&Arc<[u8]>| {
            may_stay && !self.has_moved(&required, bytes) && Chart::of_archive(path.as_str().into(), bytes).is_ok()
        };
        let present = self.files.get(&path).filter(is_current);
        let kept = |bytes: &Arc<[u8]>| Settled {
            required: required.clone(),
            version: range.clone(),
            archive: Some((path.clone(), bytes.clone())),
        };

        // A version may have been published again.
        let wanted = self.sources.wants(self.request, repository, &required.name, &range);
        let is_published = |bytes: &[u8]| {
            self.sources.published_digest(&wanted, self.request).is_some_and(|(_, digest)| digest == sha256(bytes))
        };
        if let Some(bytes) = present.filter(|bytes| self.request.skips_refresh() || is_published(bytes)) {
            return Ok(kept(bytes));
        }
        let chart = match (self.sources.published_chart(&wanted, self.request), present) {
            (Err(error), Some(bytes)) if !error.is_cancellation() => {
                self.sources.warn(error.context(format_args!("{path} is used, and may be out of date")).at(origin));
                return Ok(kept(bytes));
            }
            (chart, _) => chart?,
        };
        let archive = self.sources.as_subchart(&chart)?;
        self.sources.store.put(ORIGINS, &sha256(&archive.1), sha256(&required.repository).as_bytes());
        Ok(Settled { required, version: chart.version.clone(), archive: Some(archive) })
    }

    /// Whether `archive` came from another repository, as the cache or else the lock file tells. Its name does not.
    fn has_moved(&self, required: &Dependency, archive: &[u8]) -> bool {
        if let Some(origin) = self.sources.store.get(ORIGINS, &sha256(archive)) {
            return origin != sha256(&required.repository).as_bytes();
        }
        let locked = self.lock.iter().flat_map(|lock| &lock.dependencies).filter(|one| one.name == required.name);
        let addresses: Vec<_> = locked.map(|one| one.repository.trim_end_matches('/')).collect();
        !addresses.is_empty() && !addresses.contains(&required.repository.trim_end_matches('/'))
    }

    fn repository(&self, written: &str) -> Result<Repository> {
        let Some(name) = written.strip_prefix('@').or_else(|| written.strip_prefix("alias:")) else {
            return self.sources.repository_at(written, self.request.file);
        };
        let unknown =
            || Diagnostic::new(format!("no repository is named `{name}`")).hint("declare it under `repositories`");
        self.sources.repository_named(name, self.request.file)?.ok_or_else(unknown)
    }

    fn locked(&self, required: &Dependency, place: usize, origin: &Origin) -> Option<&str> {
        let lock = self.lock.as_ref().filter(|_| self.mode != Mode::Update)?;
        let fits = |locked: &&Dependency| locked.name == required.name && satisfies(&locked.version, &required.version);
        // Two aliases of one chart may have ranges that overlap. The lock lists them in the same order.
        let mut fitting = lock.dependencies.get(place).into_iter().chain(&lock.dependencies).filter(fits);
        let locked = fitting.clone().find(|locked| locked.repository == required.repository).or_else(|| fitting.next());
        if locked.is_none() {
            let message =
                format!("the chart's lock file has no fitting version of `{}`, so the newest is taken", required.name);
            self.sources.warn(Diagnostic::new(message).at(origin).hint("update it with `orch deps`"));
        }
        locked.map(|locked| locked.version.as_str())
    }
}

/// Writes only what differs.
fn save(folder: &Path, before: &Files, after: &Files, lock: Option<(&str, Lock)>) -> Result<()> {
    for (name, content) in after.iter().filter(|(name, content)| before.get(*name) != Some(content)) {
        write_atomically(&folder.join(name), content)?;
    }
    for path in before.keys().filter(|name| !after.contains_key(*name)).map(|name| folder.join(name)) {
        std::fs::remove_file(&path)
            .or_else(|error| if path.exists() { Err(cannot("remove", &path)(error)) } else { Ok(()) })?;
    }
    lock.map_or(Ok(()), |(name, lock)| lock.write(&folder.join(name)))
}
