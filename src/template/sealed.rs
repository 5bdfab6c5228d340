//! Sprig for templates that are someone else's code: it reaches no variable, file, program or host.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use super::functions::{Call, Context};
use super::go::{Args, Data, Signature, Site};
pub use super::sprig::Keys;
use super::{Engine, Host, Options, Syntax, sprig};
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Result, Source};
use crate::value::Value;

/// One of Sprig's functions, under Sprig's own name.
#[derive(Clone, Copy)]
pub struct Function {
    pub name: &'static str,
    pub signature: Signature,
    run: fn(&Call) -> Result<Data>,
}

pub fn functions() -> impl Iterator<Item = Function> {
    let named = sprig::GROUPS.iter().copied().flatten().flat_map(|&(names, signature, run)| {
        let function = move |name| Function { name, signature: Signature(signature), run };
        names.split(' ').map(move |name| function(if name == "sprigGet" { "get" } else { name }))
    });
    named.filter(|function| !matches!(function.name, "env" | "expandenv" | "getHostByName"))
}

/// Runs the functions, and keeps what is costly to compute again.
pub struct Sprig {
    engine: Engine,
    host: Sealed,
}

impl Sprig {
    pub fn new(time_zone: Option<String>, keys: Keys) -> Self {
        let mut engine = Engine::new(Options::default());
        engine.caches.keys = keys;
        Self { engine, host: Sealed { time_zone, repeats: false } }
    }

    /// With [stand-ins](Host::repeats) for random values and the clock.
    pub fn repeating(mut self) -> Self {
        self.host.repeats = true;
        self
    }

    pub fn call(&self, function: &Function, args: &Args, site: &Site) -> Result<Data> {
        let context = Context { engine: &self.engine, folder: Path::new("/"), host: &self.host, syntax: Syntax::Go };
        Call { name: function.name, args, site, context: &context }.run(function.run)
    }
}

#[derive(Default)]
pub struct Sealed {
    /// `TZ`, in which dates are formatted.
    time_zone: Option<String>,
    repeats: bool,
}

impl Host for Sealed {
    fn env(&self, name: &str) -> Option<String> {
        self.time_zone.clone().filter(|_| name == "TZ")
    }

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn read_dir(&self, _: &Path) -> io::Result<Vec<(String, bool)>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn file_type(&self, _: &Path) -> io::Result<Option<bool>> {
        Ok(None)
    }

    fn partials(&self, _: &Path) -> Result<Vec<Arc<Source>>> {
        Ok(Vec::new())
    }

    fn exec(&self, _: &Path, _: &str, _: &[String], _: &[(String, String)], _: Option<&[u8]>) -> Result<Vec<u8>> {
        Err(Diagnostic::new("no program runs here"))
    }

    fn resolve_references(&self, _: &Path, value: &Value, _: &Resolved) -> Result<Value> {
        Ok(value.clone())
    }

    fn repeats(&self) -> bool {
        self.repeats
    }

    fn addresses(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        Err(io::ErrorKind::NotFound.into())
    }
}
