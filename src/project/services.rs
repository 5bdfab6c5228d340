//! What every part of one run shares.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::capacity::Capacity;
use super::config::Config;
use super::flags::Flags;
use super::world::Machine;
use super::{Event, Observer};
use crate::cluster::locked;
use crate::diagnostic::{Diagnostic, Kind, Origin, Result};
use crate::engine::{self, Engine, Input};
use crate::fetch::Outside;
use crate::graph::ReleaseId;
use crate::plan::saved::SavedPlan;
use crate::plan::schedule::replan::Moment;
use crate::process::{Cancel, Surroundings};
use crate::secrecy::RunSecrets;
use crate::secret::Secrets;
use crate::source::{self, Sources};
pub use crate::state::is_true;
use crate::state::{self, Evaluator, Level, Rules, Spanned, World};

/// What `--file -` reads is known by this name.
const STDIN_NAME: &str = "stdin";

pub struct Setup {
    pub surroundings: Surroundings,
    pub observer: Arc<dyn Observer>,
    pub cancel: Cancel,
    pub secrets: RunSecrets,
    pub flags: Flags,
    /// An empty `file` stands for the usual state file of the folder.
    pub options: state::Options,
    pub drift: bool,
    pub verify: bool,
    /// The plan that the run must keep to.
    pub saved_plan: Option<SavedPlan>,
}

pub struct Services {
    pub surroundings: Surroundings,
    pub observer: Arc<dyn Observer>,
    pub cancel: Cancel,
    pub flags: Flags,
    pub options: state::Options,
    pub config: Config,
    pub world: Arc<Machine>,
    pub evaluator: Evaluator,
    pub engine: Engine,
    pub runtime: Handle,
    pub drift: bool,
    pub verify: bool,
    pub saved_plan: Option<SavedPlan>,
    pub capacity: Capacity,
    halted: AtomicBool,
    /// When each cluster was last looked at anew.
    refreshed_at: Mutex<HashMap<String, Moment>>,
    /// Held from a `presync` hook until the files that it may write are read.
    pub writing_files: tokio::sync::Mutex<()>,
    scratch: Mutex<Vec<TempDir>>,
}

impl Services {
    /// Call it within the runtime.
    pub fn new(setup: Setup) -> Result<Arc<Self>> {
        let Setup { surroundings, observer, cancel, secrets, flags, mut options, drift, verify, saved_plan } = setup;
        let restricted = surroundings.variable("HELMFILE_DISABLE_INSECURE_FEATURES").is_some_and(is_true);
        let world = Arc::new(machine(&surroundings, &observer, &cancel, &flags, restricted));
        let config = super::config_search::find(&*world, &config_folder(&world, &options), &options.folder)?;
        let version = Rules::version(config.helmfile, surroundings.variable(state::VERSION_VARIABLE))?;
        let rules = Rules::new(version, |name| surroundings.variable(name));
        find_top_file(&world, &mut options, rules)?;
        let engine_options = engine::Options {
            drift,
            verify,
            no_cache: flags.no_cache,
            live_output: flags.live_output,
            repeats: flags.offline,
            rendered_by: flags.renderer.unwrap_or(config.renderer),
            saved_plan: saved_plan.as_ref().map(SavedPlan::identity),
        };
        let listener = observer.clone();
        let on_event = Arc::new(move |id: &ReleaseId, event| forward(&*listener, id, event));
        Ok(Arc::new(Self {
            engine: Engine::new(surroundings.clone(), engine_options, cancel.clone(), secrets, on_event),
            evaluator: Evaluator::new(world.clone(), rules),
            runtime: Handle::current(),
            capacity: Capacity::new(flags.concurrency),
            halted: AtomicBool::new(false),
            refreshed_at: Mutex::default(),
            writing_files: tokio::sync::Mutex::default(),
            scratch: Mutex::default(),
            surroundings,
            observer,
            cancel,
            flags,
            options,
            config,
            world,
            drift,
            verify,
            saved_plan,
        }))
    }

    /// Services that share no state with these, for another copy of the project or another observer. The caller must
    /// [clean up](Self::clean_up) after them.
    pub fn sibling(
        &self,
        surroundings: Surroundings,
        options: state::Options,
        flags: Flags,
        observer: Arc<dyn Observer>,
    ) -> Result<Arc<Self>> {
        let cancel = self.cancel.clone();
        Self::new(Setup {
            surroundings,
            observer,
            cancel,
            secrets: self.engine.secrets.clone(),
            flags,
            options,
            drift: false,
            verify: false,
            saved_plan: None,
        })
    }

    /// Runs `work` where it may block, recurse deeply and use every core. A signal abandons it.
    pub async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.cancel.unless_stopped(self.compute_to_the_end(work)).await?
    }

    pub async fn compute_to_the_end<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (services, (reply, result)) = (self.clone(), oneshot::channel());
        rayon::spawn(move || drop(reply.send(work(&services))));
        result.await.map_err(|_| Diagnostic::new("evaluation broke off").hint("this is a fault in orch"))?
    }

    /// Discovers the APIs and lists the records of these releases' clusters anew, if anything has happened since
    /// that was last done. Returns false if a cluster did not answer.
    pub async fn refresh_clusters<'a>(&self, inputs: impl IntoIterator<Item = &'a Input>) -> bool {
        let now = self.world.activity.now();
        let mut refreshing = Vec::new();
        for input in inputs {
            let connection = self.engine.connection_of(input).unwrap_or_default();
            if locked(&self.refreshed_at).insert(connection, now).unwrap_or_default() != now {
                refreshing.push(self.engine.refresh(input));
            }
        }
        futures::future::join_all(refreshing).await.iter().all(Result::is_ok)
    }

    /// Asks helm for its version while the files are evaluated.
    pub fn warm_up_helm(self: &Arc<Self>) {
        let services = self.clone();
        tokio::spawn(async move { services.engine.helm(&services.flags.helm_binary).await.is_ok() });
    }

    pub fn warn(&self, warning: Diagnostic) {
        self.world.report(Level::Warning, warning);
    }

    pub fn inform(&self, text: impl Into<String>) {
        self.world.report(Level::Info, Diagnostic::new(text));
    }

    pub fn tell(&self, event: Event) {
        self.observer.tell(event);
    }

    /// Whether `--allow-failed-releases` lets the other releases go on after this failure of one.
    pub fn tolerates(&self, error: &Diagnostic) -> bool {
        self.flags.allow_failed_releases && error.kind() == Kind::NoChart
    }

    /// From now on no release starts.
    pub fn halt(&self) {
        self.halted.store(true, Ordering::Relaxed);
    }

    pub fn is_halted(&self) -> bool {
        self.halted.load(Ordering::Relaxed) || self.cancel.is_stopped()
    }

    /// A private folder that lasts until `clean_up`.
    pub fn scratch_folder(&self) -> Result<PathBuf> {
        let parent = self.surroundings.variable("HELMFILE_TEMPDIR").map_or_else(std::env::temp_dir, PathBuf::from);
        let parent = self.surroundings.folder.join(parent);
        let folder = std::fs::create_dir_all(&parent).and_then(|()| crate::process::private_folder(&parent));
        let folder = folder.map_err(crate::fetch::cannot("make a folder in", &parent))?;
        let path = folder.path().to_owned();
        self.scratch.lock().unwrap_or_else(PoisonError::into_inner).push(folder);
        Ok(path)
    }

    /// Removes temporary files. The program ends without dropping anything, which is faster.
    pub fn clean_up(&self) {
        self.scratch.lock().unwrap_or_else(PoisonError::into_inner).clear();
        self.world.sources.clean_up();
        self.engine.copies.remove();
    }
}

fn machine(
    surroundings: &Surroundings,
    observer: &Arc<dyn Observer>,
    cancel: &Cancel,
    flags: &Flags,
    disable_remote: bool,
) -> Machine {
    let listener = observer.clone();
    let on_event = Arc::new(move |event| match event {
        source::Event::Warning(warning) => listener.tell(Event::Message(Level::Warning, &warning)),
        source::Event::Download { name, done, total } => listener.tell(Event::Download(&name, done, total)),
        source::Event::Downloaded { name } => listener.tell(Event::Downloaded(&name)),
    });
    let options = source::Options {
        no_cache: flags.no_cache,
        plain_http: flags.oci_plain_http,
        secrets_are_closed: flags.offline,
        retries: flags.repo_retries,
        disable_remote,
        helm_arguments: flags.helm_args.clone(),
        sync_arguments: flags.upgrade.sync_args.clone(),
        on_event,
    };
    let outside = Outside { surroundings: surroundings.clone(), runtime: Handle::current(), cancel: cancel.clone() };
    let secrets = Secrets::new(outside.clone());
    let sources = Sources::new(surroundings.clone(), Handle::current(), cancel.clone(), options);
    Machine::new(outside, secrets, sources, observer.clone(), flags)
}

/// Where the search for orch.yaml starts.
fn config_folder(world: &Machine, options: &state::Options) -> PathBuf {
    let top = state::clean(&options.folder.join(&options.file.text));
    let is_local = !options.file.is_empty() && !world.is_remote(&options.file);
    top.parent().filter(|folder| is_local && folder.is_dir()).unwrap_or(&options.folder).to_owned()
}

/// Completes `options.file`.
fn find_top_file(world: &Machine, options: &mut state::Options, rules: Rules) -> Result<()> {
    let named = |name: &str| Spanned::new(name, &Origin::default());
    match &*options.file {
        "" => options.file = named(state::default_state(world, &options.folder, rules)?),
        "-" => {
            let path = options.folder.join(STDIN_NAME);
            world.disk.give(&path, std::io::stdin()).map_err(crate::fetch::cannot("read", Path::new(STDIN_NAME)))?;
            options.file = named(STDIN_NAME);
        }
        _ => {}
    }
    let top = state::clean(&options.folder.join(&options.file.text));
    if top.join(super::config::FILE_NAME).is_file()
        && let Ok(name) = state::default_state(world, &top, rules)
    {
        let error =
            Diagnostic::new("--file takes every YAML file of a folder for a state file, and this one holds orch.yaml");
        return Err(error.hint(format!("use --file {}", Path::new(&options.file.text).join(name).display())));
    }
    Ok(())
}

fn forward(observer: &dyn Observer, id: &ReleaseId, event: engine::Event) {
    match event {
        engine::Event::Waiting(reason) => observer.tell(Event::Waiting(id, &reason)),
        engine::Event::Warning(warning) if id.name.is_empty() => {
            observer.tell(Event::Message(Level::Warning, &warning))
        }
        engine::Event::Warning(warning) => observer.tell(Event::Message(Level::Warning, &warning.context(id))),
        engine::Event::Repaired(repair) => observer.tell(Event::Repaired(id, &repair)),
        engine::Event::Output(line) => observer.tell(Event::LiveOutput(id, &line)),
        engine::Event::Debug(command) => observer.tell(Event::Message(Level::Debug, &Diagnostic::new(command))),
    }
}
