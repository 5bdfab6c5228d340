//! Go templates with Sprig's and helmfile's functions, and Jinja templates with the same functions.

mod functions;
pub mod go;
mod helmfile;
mod jinja;
pub mod sealed;
mod sprig;
#[cfg(test)]
mod tests;
pub mod version;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

pub use go::time::name_local_zone;
pub use go::{Data, FieldCase};
pub use sprig::translate_go_pattern;

use self::functions::{Catalogue, Context};
use self::go::{Executor, Template, Unit};
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Result, Source, Text, TextBuilder, limits};
use crate::value::Value;
use crate::yaml::Dialect;

/// Everything that templates ask of the outside world. Paths are absolute.
pub trait Host: Sync {
    fn env(&self, name: &str) -> Option<String>;
    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// The names in a folder, sorted, each with whether it is a folder.
    fn read_dir(&self, path: &Path) -> io::Result<Vec<(String, bool)>>;
    /// Whether `path` is a folder, or None if nothing is there.
    fn file_type(&self, path: &Path) -> io::Result<Option<bool>>;
    /// The `_*.tpl` files in a folder, sorted by name.
    fn partials(&self, folder: &Path) -> Result<Vec<Arc<Source>>>;
    /// What a program prints. `env` adds to the environment. An error must show neither arguments nor input.
    fn exec(
        &self,
        folder: &Path,
        program: &str,
        args: &[String],
        env: &[(String, String)],
        stdin: Option<&[u8]>,
    ) -> Result<Vec<u8>>;
    /// `value` with its `ref+` references replaced. What they give is added to `secrets`.
    fn resolve_references(&self, folder: &Path, value: &Value, secrets: &Resolved) -> Result<Value>;
    /// The secrets that a template has been given, and to which it adds.
    fn secrets(&self) -> Resolved {
        Resolved::default()
    }
    /// Whether random values and the clock give stand-ins, which are the same each time and must never be deployed.
    fn repeats(&self) -> bool {
        false
    }
    /// The addresses of a host name, for `getHostByName`.
    fn addresses(&self, name: &str) -> io::Result<Vec<std::net::IpAddr>> {
        Ok(std::net::ToSocketAddrs::to_socket_addrs(&(name, 0))?.map(|address| address.ip()).collect())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub insecure_functions: InsecureFunctions,
    /// For `toYaml` and `fromYaml`.
    pub yaml: Dialect,
    /// `fromYaml` gives an empty map for an empty document, as in helmfile 0.x.
    pub empty_yaml_is_map: bool,
}

/// What `exec`, `envExec`, `readFile`, `readDir` and `readDirEntries` do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum InsecureFunctions {
    #[default]
    Run,
    GiveNothing,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Syntax {
    Go,
    /// Go, where a missing key gives nothing and is no error.
    LaxGo,
    /// Go, as in the first pass of helmfile 0.x. A missing key gives nil, the insecure functions give nothing,
    /// and an error ends the output.
    FirstPass,
    Jinja,
}

/// Renders the templates of one run, and keeps what is costly to compute again.
pub struct Engine {
    options: Options,
    parsed: RwLock<Parsed>,
    caches: sprig::Caches,
}

#[derive(Default)]
struct Parsed {
    by_content: HashMap<String, Arc<Template>>,
    bytes: usize,
}

impl Engine {
    pub fn new(options: Options) -> Self {
        Self { options, parsed: RwLock::default(), caches: sprig::Caches::default() }
    }

    /// Renders `text`. Relative paths and partials are found in `folder`.
    pub fn render(&self, syntax: Syntax, text: &Text, data: &Data, folder: &Path, host: &dyn Host) -> Result<Text> {
        let context = Context { engine: self, folder, host, syntax };
        match syntax {
            Syntax::Jinja => jinja::render(text, data, &context),
            _ if !text.as_str().contains("{{") => Ok(text.clone()),
            _ => context.render_go(text, data, None)?.finish(),
        }
    }

    fn parse(&self, text: &Text) -> Result<Arc<Template>> {
        if let Some(known) = self.parsed.read().unwrap_or_else(PoisonError::into_inner).by_content.get(text.as_str()) {
            return Ok(known.clone());
        }
        let template = Arc::new(go::parse(text, &Catalogue)?);
        let mut parsed = self.parsed.write().unwrap_or_else(PoisonError::into_inner);
        // `tpl` can make new templates without end, so the cache stops growing.
        if parsed.bytes < limits::FILE_SIZE / 8 {
            parsed.bytes += text.as_str().len();
            parsed.by_content.insert(text.as_str().to_owned(), template.clone());
        }
        Ok(template)
    }
}

impl Context<'_> {
    /// Runs a Go template beside the partials of the folder, within the limits of `caller`.
    fn render_go(&self, text: &Text, data: &Data, caller: Option<&Executor>) -> Result<TextBuilder> {
        let main = self.engine.parse(text)?;
        let partials = if main.calls_templates() { self.host.partials(self.folder)? } else { Vec::new() };
        let partials: Vec<Text> = partials.iter().map(Text::of).collect();
        let mut templates = partials.iter().map(|text| self.engine.parse(text)).collect::<Result<Vec<_>>>()?;
        templates.push(main);
        let texts = partials.iter().chain([text]);
        let units: Vec<Unit> = templates.iter().zip(texts).map(|(template, text)| Unit { template, text }).collect();
        match caller {
            Some(caller) => caller.inner(&units, self).run(data),
            None if self.syntax == Syntax::FirstPass => Ok(Executor::new(&units, self).run_until_error(data)),
            None => Executor::new(&units, self).run(data),
        }
    }
}
