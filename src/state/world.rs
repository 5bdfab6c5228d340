//! What evaluation needs from the outside, and the services that every file shares.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::field::Spanned;
use super::place::Place;
use super::rules::Rules;
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Origin, Result, Source, Text};
use crate::template::{Data, Engine, Host, Syntax};
use crate::value::merge::{Rule, merge};
use crate::value::{Key, Value};
use crate::yaml::{self, Dialect};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Debug,
    Info,
    Warning,
}

pub trait World: Host + Send {
    /// A text file. Asked twice, it gives the same `Arc` unless the file may have changed.
    fn text(&self, path: &Path) -> Result<Arc<Source>>;
    /// A path as messages show it.
    fn display(&self, path: &Path) -> String;
    /// A file with the links in its folder resolved.
    fn in_real_folder(&self, path: &Path) -> PathBuf;
    fn is_remote(&self, name: &str) -> bool;
    /// A local copy of a remote file or folder, or nothing if the remote side lacks it.
    fn fetch(&self, address: &str, ignore_missing_branch: bool) -> Result<Option<PathBuf>>;
    fn decrypt(&self, path: &Path) -> Result<Arc<Source>>;
    /// Decrypts a document that is written inside a state file.
    fn decrypt_inline(&self, yaml: &str) -> Result<Arc<Source>>;
    fn report(&self, level: Level, diagnostic: Diagnostic);
    /// Only a migration takes note of these.
    fn sight(&self, _sighting: Sighting) {}
}

/// Something that evaluation came across, and that helmfile 1 may read differently from 0.x.
pub enum Sighting<'a> {
    StateFile { path: &'a Path, named_by: &'a Spanned },
    OldKey(&'a Key),
    Values(&'a Text),
}

/// The documents of a values file.
#[derive(Clone, Default)]
pub(super) struct Documents {
    pub read: Arc<Vec<Value>>,
    /// The maps in the part that helmfile, or helm, never gets to.
    pub unread: Vec<Value>,
}

impl Documents {
    pub fn first(&self) -> Value {
        self.read.first().cloned().unwrap_or_default()
    }
}

type Parsed = Arc<OnceLock<Result<Documents>>>;

/// Each block of stray text is indented less than the one before it.
const MOST_STRAY_BLOCKS: usize = 8;

/// For one file, since each warning looks for its line.
const MOST_REPEATS: usize = 20;

/// What becomes of the unread part of a file of state values.
#[derive(Clone)]
enum Unread {
    /// The first such place is noted.
    Dropped(Arc<OnceLock<Origin>>),
    /// To learn what was meant. Nothing is deployed from this, so nothing is reported.
    Read,
}

/// How a file is parsed. Each way is done once for a file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reading {
    StateValues,
    HelmValues,
}

/// What becomes of a command in a template.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Commands {
    Run,
    /// The evaluation fails as one that awaits its turn.
    Refuse,
    /// It prints nothing.
    Skip,
    /// It prints its own words, so that two evaluations can be compared.
    Echo,
}

#[derive(Clone)]
pub struct Evaluator {
    pub world: Arc<dyn World>,
    pub rules: Rules,
    /// Those of the file or the release that is evaluated.
    pub secrets: Resolved,
    commands: Commands,
    unread: Unread,
    engine: Arc<Engine>,
    parsed: Arc<Mutex<ParsedFiles>>,
}

/// By the address of the source, which the entry keeps alive.
type ParsedFiles = HashMap<(usize, Reading), (Arc<Source>, Parsed)>;

impl Evaluator {
    pub fn new(world: Arc<dyn World>, rules: Rules) -> Self {
        let engine = Arc::new(Engine::new(rules.template_options()));
        Self {
            world,
            rules,
            secrets: Resolved::default(),
            commands: Commands::Run,
            unread: Unread::Dropped(Arc::default()),
            engine,
            parsed: Arc::default(),
        }
    }

    /// It shares all that this one has parsed.
    pub fn with(&self, commands: Commands) -> Self {
        Self { commands, ..self.clone() }
    }

    /// The same for a file or a release that has these secrets.
    pub(super) fn with_secrets(&self, secrets: Resolved) -> Self {
        Self { secrets, ..self.clone() }
    }

    pub(super) fn resolve_references(&self, folder: &Path, value: &Value) -> Result<Value> {
        self.world.resolve_references(folder, value, &self.secrets)
    }

    pub(super) fn decrypt(&self, path: &Path) -> Result<Arc<Source>> {
        self.world.decrypt(path).inspect(|source| self.take_secrets_of(source))
    }

    pub(super) fn decrypt_inline(&self, yaml: &str) -> Result<Arc<Source>> {
        self.world.decrypt_inline(yaml).inspect(|source| self.take_secrets_of(source))
    }

    fn take_secrets_of(&self, decrypted: &Source) {
        decrypted.secrets.iter().for_each(|secrets| self.secrets.include(secrets));
    }

    /// The same, with a note of its own for where state values are first dropped.
    pub(super) fn noting_unread(&self) -> (Self, Arc<OnceLock<Origin>>) {
        let note = Arc::<OnceLock<Origin>>::default();
        (Self { unread: Unread::Dropped(note.clone()), ..self.clone() }, note)
    }

    /// One that reads files of state values to their end, and runs no command a second time.
    pub(super) fn reading_whole(&self) -> Self {
        Self { unread: Unread::Read, commands: Commands::Refuse, parsed: Arc::default(), ..self.clone() }
    }

    /// The values of a file of state values.
    pub(super) fn state_values(&self, documents: &Documents) -> Value {
        match (&self.unread, documents.unread.first()) {
            (Unread::Read, _) => {
                documents.unread.iter().fold(documents.first(), |all, next| merge(&all, next, Rule::Replace))
            }
            (Unread::Dropped(note), first) => {
                first.inspect(|first| _ = note.set(first.origin.clone()));
                documents.first()
            }
        }
    }

    /// Renders a template that sits in `folder`. Relative references resolve from `working_folder`.
    pub fn render(
        &self,
        syntax: Syntax,
        text: &Text,
        data: &Data,
        folder: &Path,
        working_folder: &Path,
    ) -> Result<Text> {
        let host = Anchored { world: &*self.world, working_folder, commands: self.commands, secrets: &self.secrets };
        self.engine.render(syntax, text, data, folder, &host)
    }

    /// The same, but no program runs. For a render that only informs a warning.
    pub(super) fn rehearse(&self, syntax: Syntax, text: &Text, data: &Data, place: &Place) -> Result<Text> {
        self.with(Commands::Skip).render(syntax, text, data, &place.folder, &place.working_folder)
    }

    pub(super) fn parse_once(
        &self,
        source: &Arc<Source>,
        reading: Reading,
        parse: impl FnOnce(&Text) -> Result<Documents>,
    ) -> Result<Documents> {
        let cell = {
            let mut parsed = self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
            let key = (Arc::as_ptr(source).addr(), reading);
            parsed.entry(key).or_insert_with(|| (source.clone(), Parsed::default())).1.clone()
        };
        cell.get_or_init(|| parse(&Text::of(source))).clone()
    }

    pub(super) fn warn(&self, diagnostic: Diagnostic) {
        if matches!(self.unread, Unread::Dropped(_)) {
            self.world.report(Level::Warning, diagnostic);
        }
    }

    /// The first document, with a warning if a later one has content that helmfile never reads.
    pub(super) fn first_document(&self, text: &Text) -> Result<Documents> {
        self.world.sight(Sighting::Values(text));
        let Ok(mut read) = self.all_documents(text, self.rules.yaml) else {
            return self.start_of(text, self.rules.yaml);
        };

        let mut unread = read.split_off(read.len().min(1));
        if let Some(dropped) = unread.iter().find(|document| !document.is_null()) {
            self.warn(
                Diagnostic::new("only the first document of this file is read, as in helmfile")
                    .at(&dropped.origin)
                    .hint("remove the `---` above, or move these values to a file of their own"),
            );
        }
        unread.retain(|document| document.as_map().is_some());
        Ok(Documents { read: read.into(), unread })
    }

    /// Helm would find the same faults, but could name neither the user's file nor the line of a template.
    pub(super) fn as_helm_reads(&self, text: &Text) -> Result<Documents> {
        self.world.sight(Sighting::Values(text));
        let error = match self.all_documents(text, Dialect::V2) {
            Ok(read) => return Ok(Documents { read: read.into(), unread: Vec::new() }),
            Err(error) => error,
        };

        // Helm cuts the file at each `---`, and reads one document from each piece.
        let (mut read, mut unread) = (Vec::new(), Vec::new());
        for piece in pieces(text) {
            let Ok(start) = self.start_of(&piece, Dialect::V2) else { return Err(error) };
            read.push(start.first());
            unread.extend(start.unread);
        }
        Ok(Documents { read: read.into(), unread })
    }

    fn all_documents(&self, text: &Text, dialect: Dialect) -> Result<Vec<Value>> {
        let (documents, repeated) = yaml::parse_with_repeats(text, dialect)?;
        for (earlier, later) in repeated.iter().take(MOST_REPEATS) {
            let message = format!("`{}` stands twice, so what it has at {} is lost", later.text, earlier.origin);
            self.warn(Diagnostic::new(message).at(&later.origin).hint("remove one of the two, or join their content"));
        }
        Ok(documents)
    }

    fn start_of(&self, text: &Text, dialect: Dialect) -> Result<Documents> {
        let (document, mut stray) = yaml::parse_start(text, dialect)?;
        if let Some((origin, _)) = &stray {
            let hint = format!("the values at {} end before this line: indent both alike", document.origin);
            self.warn(Diagnostic::new("the text from here on is ignored, as in helmfile").at(origin).hint(hint));
        }

        let next_block = || {
            let (block, rest) = yaml::parse_start(&stray.take()?.1, dialect).ok()?;
            stray = rest;
            Some(block)
        };
        let unread = std::iter::from_fn(next_block).take(MOST_STRAY_BLOCKS).filter(|block| block.as_map().is_some());
        Ok(Documents { read: vec![document].into(), unread: unread.collect() })
    }
}

/// The text, cut before each line that starts a document.
fn pieces(text: &Text) -> Vec<Text> {
    let cuts = text.as_str().match_indices("\n---").map(|(at, _)| at + 1);
    let cuts: Vec<usize> = [0].into_iter().chain(cuts).chain([text.as_str().len()]).collect();
    cuts.windows(2).map(|ends| text.slice(ends[0]..ends[1])).collect()
}

/// The template language that a file's name asks for.
pub(super) fn syntax_of(path: &Path) -> Option<Syntax> {
    match path.extension()?.to_str()? {
        "gotmpl" => Some(Syntax::Go),
        "j2" => Some(Syntax::Jinja),
        _ => None,
    }
}

/// helmfile resolves references from its working folder, wherever the template is.
struct Anchored<'a> {
    world: &'a dyn World,
    working_folder: &'a Path,
    commands: Commands,
    secrets: &'a Resolved,
}

impl Host for Anchored<'_> {
    fn env(&self, name: &str) -> Option<String> {
        self.world.env(name)
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.world.read_file(path)
    }

    fn read_dir(&self, path: &Path) -> io::Result<Vec<(String, bool)>> {
        self.world.read_dir(path)
    }

    fn file_type(&self, path: &Path) -> io::Result<Option<bool>> {
        self.world.file_type(path)
    }

    fn partials(&self, folder: &Path) -> Result<Vec<Arc<Source>>> {
        self.world.partials(folder)
    }

    fn exec(
        &self,
        folder: &Path,
        program: &str,
        args: &[String],
        env: &[(String, String)],
        stdin: Option<&[u8]>,
    ) -> Result<Vec<u8>> {
        match self.commands {
            Commands::Run => self.world.exec(folder, program, args, env, stdin),
            Commands::Refuse => Err(Diagnostic::awaiting_turn()),
            Commands::Skip => Ok(Vec::new()),
            Commands::Echo => Ok(format!("$({program} {})", args.join(" ")).into_bytes()),
        }
    }

    fn resolve_references(&self, _folder: &Path, value: &Value, secrets: &Resolved) -> Result<Value> {
        self.world.resolve_references(self.working_folder, value, secrets)
    }

    fn secrets(&self) -> Resolved {
        self.secrets.clone()
    }

    fn repeats(&self) -> bool {
        self.world.repeats()
    }
}
