//! The catalogue of functions that templates may call, and what a function gets to see.

use std::collections::HashMap;
use std::ops::Deref;
use std::path::Path;
use std::sync::LazyLock;

use super::go::{Args, Data, FieldCase, Library, Runtime, Signature, Site};
use super::{Engine, Host, Syntax, helmfile, sprig};
use crate::diagnostic::{Diagnostic, Result};

/// The names of a function, separated by spaces, its [`Signature`] and its body.
pub(super) type Function = (&'static str, &'static str, fn(&Call) -> Result<Data>);

/// Functions whose errors are the author's own words, or come from another template.
const SPEAK_FOR_THEMSELVES: [&str; 4] = ["fail", "required", "include", "tpl"];
/// Functions that take a secret apart, into pieces that masking would not know.
const DECODERS: [&str; 4] = ["fromYaml", "fromJson", "mustFromJson", "b64dec"];

/// Functions that only Helm's chart templates have.
const CHART_FUNCTIONS: [&str; 8] =
    ["toToml", "fromToml", "lookup", "toYamlPretty", "fromYamlArray", "fromJsonArray", "mustToYaml", "mustToToml"];

static ALL: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let groups = sprig::GROUPS.iter().copied().chain([helmfile::FUNCTIONS]).flatten();
    groups.flat_map(|&(names, signature, run)| names.split(' ').map(move |name| (name, signature, run))).collect()
});
static NUMBERS: LazyLock<HashMap<&str, usize>> =
    LazyLock::new(|| ALL.iter().enumerate().map(|(number, function)| (function.0, number)).collect());

pub(super) struct Catalogue;

impl Catalogue {
    pub fn names() -> impl Iterator<Item = &'static str> {
        ALL.iter().map(|function| function.0)
    }
}

impl Library for Catalogue {
    fn find(&self, name: &str) -> Option<(&'static str, Signature, usize)> {
        NUMBERS.get(name).map(|&number| (ALL[number].0, Signature(ALL[number].1), number))
    }

    fn advise(&self, name: &str, builtins: &[&str], error: Diagnostic) -> Diagnostic {
        if CHART_FUNCTIONS.contains(&name) {
            error.hint("only charts have this function; to pass it on to a chart, write {{`{{ … }}`}}")
        } else if name.starts_with(char::is_uppercase) {
            error.hint(format!("did you mean `.{name}`?"))
        } else {
            error.suggest(name, builtins.iter().copied().chain(Self::names().map(|name| name as &str)))
        }
    }
}

/// The surroundings of one render.
pub(super) struct Context<'a> {
    pub engine: &'a Engine,
    pub folder: &'a Path,
    pub host: &'a dyn Host,
    pub syntax: Syntax,
}

impl Runtime for Context<'_> {
    fn forgives_missing_keys(&self) -> bool {
        self.syntax == Syntax::LaxGo
    }

    fn gives_zero_for_missing_keys(&self) -> bool {
        self.syntax == Syntax::FirstPass
    }

    fn call(&self, function: usize, args: &Args, site: &Site) -> Result<Data> {
        let (name, _, run) = ALL[function];
        let data = Call { name, args, site, context: self }.run(run).map_err(|error| {
            match SPEAK_FOR_THEMSELVES.contains(&name) {
                true => error,
                false => error.context(format_args!("`{name}`")),
            }
        })?;
        if DECODERS.contains(&name) && self.host.secrets().is_secret(&args.text(0)) {
            data.to_value(FieldCase::Kept)?.add_to(&self.host.secrets());
        }
        Ok(data)
    }
}

pub(super) struct Call<'a> {
    pub name: &'static str,
    pub(super) args: &'a Args,
    pub site: &'a Site<'a>,
    pub context: &'a Context<'a>,
}

impl Call<'_> {
    pub fn run(&self, body: fn(&Call) -> Result<Data>) -> Result<Data> {
        self.context.host.repeats().then(|| sprig::stand_in(self)).flatten().unwrap_or_else(|| body(self))
    }

    /// Passes an error on in a `must…` function. Its lenient twin gives `fallback` instead.
    pub fn or_lenient(&self, outcome: Result<Data>, fallback: impl Into<Data>) -> Result<Data> {
        if self.name.starts_with("must") { outcome } else { Ok(outcome.unwrap_or_else(|_| fallback.into())) }
    }
}

impl Deref for Call<'_> {
    type Target = Args;

    fn deref(&self) -> &Args {
        self.args
    }
}

pub(super) fn ok(data: impl Into<Data>) -> Result<Data> {
    Ok(data.into())
}

pub(super) fn fail<T>(message: impl Into<String>) -> Result<T> {
    Err(Diagnostic::new(message))
}
