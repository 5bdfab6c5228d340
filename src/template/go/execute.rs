//! Runs a parsed template.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;

use super::budget::{self, Charge, Meter};
use super::frame::Frame;
use super::tree::{Definition, Node, Template};
use super::{Args, Data, fmt};
use crate::diagnostic::{Diagnostic, Origin, Result, Text, TextBuilder, limits};

/// Blocks, parentheses and calls that may be open at once, over all templates of a render.
const MAX_FRAMES: usize = 20 * limits::TEMPLATE_DEPTH;

/// Runs the functions of a [`super::Library`].
pub trait Runtime {
    fn call(&self, function: usize, args: &Args, site: &Site) -> Result<Data>;
    fn forgives_missing_keys(&self) -> bool;

    /// Go's `missingkey=zero`: a missing key gives the zero of the map's elements. If that is nil, it has no fields.
    fn gives_zero_for_missing_keys(&self) -> bool;

    /// Hears of each value that an action prints.
    fn printed(&self, _data: &Data) {}

    /// Hears of each call of a built-in function, or of a method of `receiver`.
    fn called(&self, _name: &str, _receiver: Option<&Data>, _args: &Args, _result: &Data) {}
}

/// Whether output remembers the action behind each of its parts, which costs time.
#[derive(Clone, Copy, PartialEq)]
pub enum Origins {
    Kept,
    Dropped,
}

/// A template and the text that it was parsed from.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    pub template: &'a Template,
    pub text: &'a Text,
}

/// The place from which a function is called.
pub struct Site<'a> {
    pub executor: &'a Executor<'a>,
    pub(super) text: &'a Text,
    pub(super) at: usize,
}

impl<'a> Site<'a> {
    /// The start of `text`.
    pub fn new(executor: &'a Executor<'a>, text: &'a Text) -> Self {
        Self { executor, text, at: 0 }
    }

    pub fn origin(&self) -> Origin {
        self.text.origin_at(self.at)
    }
}

/// Many templates that share one set of names. A later definition replaces an earlier one, unless it is blank.
#[derive(Default)]
pub struct Names<'a>(HashMap<&'a str, (&'a Text, &'a [Node])>);

impl<'a> Names<'a> {
    /// Adds the definitions of `unit`, and its body under `name`.
    pub fn add(&mut self, name: &'a str, unit: Unit<'a>) {
        for (name, Definition { body, blank }) in &unit.template.definitions {
            if !blank || !self.0.contains_key(name.as_str()) {
                self.0.insert(name, (unit.text, body));
            }
        }
        if !unit.template.definitions.contains_key(name) {
            self.0.insert(name, (unit.text, &unit.template.body));
        }
    }
}

/// A set of templates that may call each other. Definitions in later units replace those in earlier ones.
pub struct Executor<'a> {
    units: &'a [Unit<'a>],
    /// Where a name is looked for that no unit defines.
    outer: Outer<'a>,
    pub(super) runtime: &'a dyn Runtime,
    origins: Origins,
    meter: Meter,
    calls: Cell<usize>,
    frames: Cell<usize>,
}

#[derive(Clone, Copy)]
enum Outer<'a> {
    Nothing,
    Names(&'a Names<'a>),
    Caller(&'a Executor<'a>),
}

impl<'a> Executor<'a> {
    pub fn new(units: &'a [Unit<'a>], runtime: &'a dyn Runtime) -> Self {
        Self {
            units,
            outer: Outer::Nothing,
            runtime,
            origins: Origins::Kept,
            meter: Meter::start(),
            calls: Cell::new(0),
            frames: Cell::new(0),
        }
    }

    /// Runs the templates of `names`.
    pub fn over(names: &'a Names<'a>, runtime: &'a dyn Runtime, origins: Origins) -> Self {
        Self { outer: Outer::Names(names), origins, ..Self::new(&[], runtime) }
    }

    /// Another set of templates that runs inside this one and shares its limits.
    pub fn inner<'b>(&self, units: &'b [Unit<'b>], runtime: &'b dyn Runtime) -> Executor<'b> {
        let fresh = Executor::new(units, runtime);
        Executor { meter: self.meter, calls: self.calls.clone(), frames: self.frames.clone(), ..fresh }
    }

    /// As `inner`, but the new templates also see every definition of this set.
    pub fn extended<'b>(&'b self, units: &'b [Unit<'b>]) -> Executor<'b> {
        // Without definitions of their own, they need not lengthen the search for a name.
        let has_definitions = self.units.iter().any(|unit| !unit.template.definitions.is_empty());
        let outer = if has_definitions { Outer::Caller(self) } else { self.outer };
        Executor { outer, origins: self.origins, ..self.inner(units, self.runtime) }
    }

    /// Lets a long-running function count a step and notice a passed limit.
    pub fn tick(&self) -> Result<()> {
        self.meter.tick()
    }

    /// Runs the body of the last unit.
    pub fn run(&self, dot: &Data) -> Result<TextBuilder> {
        let mut out = Output::new(self.origins);
        if let Some(unit) = self.units.last() {
            self.run_body(unit.text, &unit.template.body, dot, &mut out)?;
        }
        Ok(out.text)
    }

    /// What the body of the last unit prints up to its first error.
    pub fn run_until_error(&self, dot: &Data) -> TextBuilder {
        let mut out = Output::new(self.origins);
        if let Some(unit) = self.units.last() {
            let _ = self.run_body(unit.text, &unit.template.body, dot, &mut out);
        }
        out.text
    }

    /// Runs a template that `define` or `block` has named.
    pub fn run_named(&self, name: &str, dot: &Data, caller: &Origin) -> Result<TextBuilder> {
        let mut out = Output::new(self.origins);
        self.call(name, dot, caller, &mut out).map(|()| out.text)
    }

    fn find(&self, name: &str) -> Option<(&Text, &[Node])> {
        let own = || self.units.iter().filter_map(|unit| Some((unit.text, unit.template.definitions.get(name)?)));
        let parts = |(text, definition): (&'a Text, &'a Definition)| (text, &*definition.body);
        let outer = || match self.outer {
            Outer::Nothing => None,
            Outer::Names(names) => names.0.get(name).copied(),
            Outer::Caller(caller) => caller.find(name),
        };
        own().rfind(|(_, definition)| !definition.blank).map(parts).or_else(outer).or_else(|| own().next().map(parts))
    }

    pub(super) fn call(&self, name: &str, dot: &Data, caller: &Origin, out: &mut Output) -> Result<()> {
        /// The calls that an error lists, from the outside. An endless recursion would list a thousand.
        const CHAIN: usize = 8;
        let Some((text, body)) = self.find(name) else { return Err(self.unknown(name).at(caller)) };
        let is_listed = (1..=CHAIN).contains(&self.calls.get());
        self.run_body(text, body, dot, out).map_err(|error| match error.origin().is_known() {
            true if is_listed => error.note(format!("in the template `{name}`, called at {caller}")),
            _ => error.at(caller),
        })
    }

    fn unknown(&self, name: &str) -> Diagnostic {
        let error = Diagnostic::new(format!("no template is named `{name}`"));
        match self.outer {
            Outer::Names(names) => error.suggest(name, names.0.keys()),
            Outer::Caller(caller) => caller.unknown(name),
            Outer::Nothing => error
                .hint("define it in a `_*.tpl` file in this folder; `tpl` does not see its caller's `define`")
                .suggest(name, self.units.iter().flat_map(|unit| unit.template.definitions.keys())),
        }
    }

    fn run_body(&self, text: &Text, body: &[Node], dot: &Data, out: &mut Output) -> Result<()> {
        if self.calls.get() > limits::TEMPLATE_DEPTH {
            return Err(too_deep());
        }
        self.calls.set(self.calls.get() + 1);
        let outcome = Frame::run(self, text, body, dot, out);
        self.calls.set(self.calls.get() - 1);
        outcome
    }

    pub(super) fn deeper<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.frames.get() > MAX_FRAMES {
            return Err(too_deep());
        }
        self.meter.tick()?;
        self.frames.set(self.frames.get() + 1);
        let outcome = work();
        self.frames.set(self.frames.get() - 1);
        outcome
    }
}

fn too_deep() -> Diagnostic {
    Diagnostic::new(format!("templates call each other deeper than the limit of {}", limits::TEMPLATE_DEPTH))
        .hint("look for a `tpl`, `include` or `template` that leads back to itself")
        .over_limit()
}

/// Text being produced. It counts as memory, since calls of `include` can hold many at once.
pub(super) struct Output {
    text: TextBuilder,
    origins: Origins,
    pieces: usize,
    charge: Charge,
}

impl Output {
    fn new(origins: Origins) -> Self {
        Self { text: TextBuilder::default(), origins, pieces: 0, charge: Charge::default() }
    }

    fn make_room(&mut self, bytes: usize) -> Result<()> {
        const PIECE_BYTES: usize = 32;
        self.pieces += 1;
        self.charge.add(bytes + if self.pieces < limits::TEMPLATE_OUTPUT / PIECE_BYTES { PIECE_BYTES } else { 0 });
        budget::check_output(self.text.len() + bytes)
    }

    pub fn copy(&mut self, text: &Text, range: Range<usize>) -> Result<()> {
        self.make_room(range.len())?;
        match self.origins {
            Origins::Kept => self.text.push_slice(text, range),
            Origins::Dropped => self.text.push_untraced(&text.as_str().as_bytes()[range]),
        }
        Ok(())
    }

    /// Prints `data` for the action that stands in `text` at `at`.
    pub fn print(&mut self, data: &Data, text: &Text, at: usize) -> Result<()> {
        let printed = match data {
            Data::Nil => "<no value>".into(),
            // An action follows a pointer, where `print` would show it.
            Data::Object(object) if !object.methods().iter().any(|method| method.0 == "String") => {
                fmt::display(object.plain()?.as_ref().unwrap_or(data))?
            }
            Data::Object(object) => object.display().as_str().into(),
            _ => fmt::display(data)?,
        };
        self.make_room(printed.len())?;
        match self.origins {
            Origins::Kept => self.text.push_generated(&printed, text.origin_at(at)),
            Origins::Dropped => self.text.push_untraced(&printed),
        }
        Ok(())
    }
}
