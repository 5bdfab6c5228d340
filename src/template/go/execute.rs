//! Runs a parsed template.

use std::cell::Cell;

use super::arguments::Passing;
use super::budget::{self, Charge, Meter};
use super::tree::{Branch, Callee, Command, Constant, Field, Node, Operand, Pipeline, Template, Term};
use super::{Args, Bytes, Data, Signature, fmt};
use crate::diagnostic::{Diagnostic, Origin, Result, Text, TextBuilder, limits};

/// Blocks, parentheses and calls that may be open at once, over all templates of a render.
const MAX_FRAMES: usize = 20 * limits::TEMPLATE_DEPTH;

/// Runs the functions of a [`super::Library`].
pub trait Runtime {
    fn call(&self, function: usize, args: &Args, site: &Site) -> Result<Data>;
    fn forgives_missing_keys(&self) -> bool;
    /// Go's `missingkey=zero`: a forgiven key gives a nil, whose own fields are an error.
    fn refuses_fields_of_missing_keys(&self) -> bool {
        false
    }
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
    text: &'a Text,
    at: usize,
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

/// A set of templates that may call each other. Definitions in later units replace those in earlier ones.
pub struct Executor<'a> {
    units: &'a [Unit<'a>],
    runtime: &'a dyn Runtime,
    meter: Meter,
    calls: Cell<usize>,
    frames: Cell<usize>,
}

impl<'a> Executor<'a> {
    pub fn new(units: &'a [Unit<'a>], runtime: &'a dyn Runtime) -> Self {
        Self { units, runtime, meter: Meter::start(), calls: Cell::new(0), frames: Cell::new(0) }
    }

    /// Another set of templates that runs inside this one and shares its limits.
    pub fn inner<'b>(&self, units: &'b [Unit<'b>], runtime: &'b dyn Runtime) -> Executor<'b> {
        Executor { units, runtime, meter: self.meter, calls: self.calls.clone(), frames: self.frames.clone() }
    }

    /// Lets a long-running function count a step and notice a passed limit.
    pub fn tick(&self) -> Result<()> {
        self.meter.tick()
    }

    /// Runs the body of the last unit.
    pub fn run(&self, dot: &Data) -> Result<TextBuilder> {
        let mut out = Output::default();
        if let Some(unit) = self.units.last() {
            self.run_body(unit.text, &unit.template.body, dot, &mut out)?;
        }
        Ok(out.text)
    }

    /// What the body of the last unit prints up to its first error.
    pub fn run_until_error(&self, dot: &Data) -> TextBuilder {
        let mut out = Output::default();
        if let Some(unit) = self.units.last() {
            let _ = self.run_body(unit.text, &unit.template.body, dot, &mut out);
        }
        out.text
    }

    /// Runs a template that `define` or `block` has named.
    pub fn run_named(&self, name: &str, dot: &Data, caller: &Origin) -> Result<TextBuilder> {
        let mut out = Output::default();
        self.call(name, dot, caller, &mut out).map(|()| out.text)
    }

    fn call(&self, name: &str, dot: &Data, caller: &Origin, out: &mut Output) -> Result<()> {
        let found = || self.units.iter().filter_map(|unit| Some((unit.text, unit.template.definitions.get(name)?)));
        let Some((text, definition)) = found().rfind(|(_, definition)| !definition.blank).or_else(|| found().next())
        else {
            return Err(Diagnostic::new(format!("no template is named `{name}`"))
                .at(caller)
                .hint("define it in a `_*.tpl` file in this folder; `tpl` does not see its caller's `define`")
                .suggest(name, self.units.iter().flat_map(|unit| unit.template.definitions.keys())));
        };
        let outermost = self.calls.get() == 1;
        self.run_body(text, &definition.body, dot, out).map_err(|error| match error.origin().is_known() {
            true if outermost => error.note(format!("in the template `{name}`, called at {caller}")),
            _ => error.at(caller),
        })
    }

    fn run_body(&self, text: &Text, body: &[Node], dot: &Data, out: &mut Output) -> Result<()> {
        if self.calls.get() > limits::TEMPLATE_DEPTH {
            return Err(too_deep());
        }
        self.calls.set(self.calls.get() + 1);
        let outcome = Frame { executor: self, text, variables: vec![("$", dot.clone())] }.walk(body, dot, out);
        self.calls.set(self.calls.get() - 1);
        outcome.map(|_| ())
    }

    fn deeper<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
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
}

/// Text being produced. It counts as memory, since calls of `include` can hold many at once.
#[derive(Default)]
struct Output {
    text: TextBuilder,
    pieces: usize,
    charge: Charge,
}

impl Output {
    fn make_room(&mut self, bytes: usize) -> Result<()> {
        const PIECE_BYTES: usize = 32;
        self.pieces += 1;
        self.charge.add(bytes + if self.pieces < limits::TEMPLATE_OUTPUT / PIECE_BYTES { PIECE_BYTES } else { 0 });
        budget::check_output(self.text.len() + bytes)
    }

    fn print(&mut self, data: &Data, origin: Origin) -> Result<()> {
        let printed = if data.is_nil() { "<no value>".into() } else { fmt::display(data)? };
        self.make_room(printed.len())?;
        self.text.push_generated(&printed, origin);
        Ok(())
    }
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

/// One running template, with its variables.
struct Frame<'a> {
    executor: &'a Executor<'a>,
    text: &'a Text,
    variables: Vec<(&'a str, Data)>,
}

impl<'a> Frame<'a> {
    fn locate<T>(&self, at: usize, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| error.at(&self.text.origin_at(at)))
    }

    fn walk(&mut self, nodes: &'a [Node], dot: &Data, out: &mut Output) -> Result<Flow> {
        self.executor.deeper(|| {
            for node in nodes {
                let flow = self.step(node, dot, out)?;
                if flow != Flow::Next {
                    return Ok(flow);
                }
            }
            Ok(Flow::Next)
        })
    }

    fn step(&mut self, node: &'a Node, dot: &Data, out: &mut Output) -> Result<Flow> {
        let scope = self.variables.len();
        match node {
            Node::Text(range) => {
                self.locate(range.start, out.make_room(range.len()))?;
                out.text.push_slice(self.text, range.clone());
            }
            Node::Action(pipeline) => {
                let data = self.pipeline(pipeline, dot)?;
                if pipeline.variables.is_empty() {
                    let data = if data.is_nil() && self.is_struct_field(pipeline, dot) { "<nil>".into() } else { data };
                    self.locate(pipeline.at, out.print(&data, self.text.origin_at(pipeline.at)))?;
                }
            }
            Node::Choice { branches, otherwise } => {
                let flow = self.choose(branches, otherwise, dot, out);
                self.variables.truncate(scope);
                return self.locate(branches.first().map_or(0, |branch| branch.condition.at), flow);
            }
            Node::Range { pipeline, body, otherwise } => {
                let flow = match self.range(pipeline, body, dot, out) {
                    Ok(false) => self.walk(otherwise, dot, out),
                    ran => ran.map(|_| Flow::Next),
                };
                self.variables.truncate(scope);
                return self.locate(pipeline.at, flow);
            }
            Node::Call { at, name, argument } => {
                let argument = argument.as_ref().map(|pipeline| self.pipeline(pipeline, dot)).transpose()?;
                self.executor.call(name, &argument.unwrap_or_default(), &self.text.origin_at(*at), out)?;
            }
            Node::Break => return Ok(Flow::Break),
            Node::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    /// A struct's field has a type even when it is nil, and Go prints that apart from a missing value.
    fn is_struct_field(&mut self, pipeline: &Pipeline, dot: &Data) -> bool {
        let [Command { head, .. }] = pipeline.commands.as_slice() else { return false };
        let root = match &head.term {
            Term::Dot => Some(dot),
            Term::Variable(name) => self.variable(name).ok().map(|data| &*data),
            _ => None,
        };
        !head.fields.is_empty()
            && root.and_then(|root| head.fields.iter().try_fold(root, |data, field| data.field(&field.name))).is_some()
    }

    fn choose(&mut self, branches: &'a [Branch], otherwise: &'a [Node], dot: &Data, out: &mut Output) -> Result<Flow> {
        for branch in branches {
            let data = self.pipeline(&branch.condition, dot)?;
            if data.is_true() {
                return self.walk(&branch.body, if branch.sets_dot { &data } else { dot }, out);
            }
        }
        self.walk(otherwise, dot, out)
    }

    /// Whether the body ran at least once.
    fn range(&mut self, pipeline: &'a Pipeline, body: &'a [Node], dot: &Data, out: &mut Output) -> Result<bool> {
        let subject = self.pipeline(pipeline, dot)?;
        let rounds: Box<dyn Iterator<Item = (Data, Data)>> = match &subject {
            Data::Nil => return Ok(false),
            Data::List(list) => Box::new((0..).map(Data::int).zip(list.items().iter().cloned())),
            Data::Map(map) => Box::new(map.entries().into_iter().map(|(key, item)| (key.into(), item))),
            Data::Int(..) | Data::Uint(_) if pipeline.variables.len() > 1 => {
                return Err(Diagnostic::new("`range` over a number sets only one variable"));
            }
            Data::Int(count, int_type) => Box::new((0..*count).map(|round| (Data::Nil, Data::Int(round, *int_type)))),
            Data::Uint(count) => Box::new((0..*count).map(|round| (Data::Nil, Data::Uint(round)))),
            other => {
                return Err(Diagnostic::new(format!(
                    "`range` needs a list, a map or an integer, but got {}",
                    other.type_name()
                )));
            }
        };
        let (scope, mut ran) = (self.variables.len(), false);
        for (key, item) in rounds {
            ran = true;
            for (name, data) in pipeline.variables.iter().rev().zip([item.clone(), key]) {
                *self.variable(name)? = data;
            }
            let flow = self.walk(body, &item, out)?;
            self.variables.truncate(scope);
            if flow == Flow::Break {
                break;
            }
        }
        Ok(ran)
    }

    fn variable(&mut self, name: &str) -> Result<&mut Data> {
        let found = self.variables.iter_mut().rfind(|variable| variable.0 == name);
        found.map(|variable| &mut variable.1).ok_or_else(|| {
            Diagnostic::new(format!("undefined variable `{name}`")).hint("declare it with `:=` before this point")
        })
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline, dot: &Data) -> Result<Data> {
        let outcome = self.executor.deeper(|| {
            let mut piped = None;
            for Command { head, arguments } in &pipeline.commands {
                if matches!(head.term, Term::Nil) {
                    return Err(Diagnostic::new("`nil` can only be an argument"));
                }
                piped = Some(self.operand(head, arguments, piped, dot)?);
            }
            let data = piped.unwrap_or_default();
            for name in &pipeline.variables {
                match pipeline.assigns {
                    true => *self.variable(name)? = data.clone(),
                    false => self.variables.push((name, data.clone())),
                }
            }
            Ok(data)
        });
        self.locate(pipeline.at, outcome)
    }

    /// The value of an operand. The arguments go to its last field if it has any, and else to its function.
    fn operand(
        &mut self,
        operand: &'a Operand,
        arguments: &'a [Operand],
        piped: Option<Data>,
        dot: &Data,
    ) -> Result<Data> {
        let Some((last, leading)) = operand.fields.split_last() else {
            let outcome = self.term(operand, arguments, piped, dot);
            return self.locate(operand.at, outcome);
        };
        let receiver = self.term(operand, &[], None, dot);
        let mut receiver = self.locate(operand.at, receiver)?;
        for field in leading {
            let outcome = self.field(&receiver, operand, field, &[], None, dot);
            receiver = self.locate(field.at, outcome)?;
            if receiver.is_nil() && self.executor.runtime.refuses_fields_of_missing_keys() {
                return self.locate(field.at, Err(missing_field(&receiver, &field.name, &last.name)));
            }
        }
        let outcome = self.field(&receiver, operand, last, arguments, piped, dot);
        self.locate(last.at, outcome)
    }

    fn term(
        &mut self,
        operand: &'a Operand,
        arguments: &'a [Operand],
        piped: Option<Data>,
        dot: &Data,
    ) -> Result<Data> {
        Ok(match &operand.term {
            Term::Function { name, signature, callee: Callee::Logic { stops_at } } => {
                signature
                    .check_count(arguments.len() + usize::from(piped.is_some()))
                    .map_err(|error| named(name, error))?;
                let mut data = Data::Nil;
                for argument in arguments {
                    data = self.operand(argument, &[], None, dot)?;
                    if data.is_true() == *stops_at {
                        return Ok(data);
                    }
                }
                piped.unwrap_or(data)
            }
            Term::Function { name, signature, callee } => {
                let args = self.arguments(name, *signature, arguments, piped, dot)?;
                let site = Site { executor: self.executor, text: self.text, at: operand.at };
                let data = match callee {
                    Callee::Library(function) => self.executor.runtime.call(*function, &args, &site)?,
                    Callee::Builtin(run) => run(&args).map_err(|error| named(name, error))?,
                    Callee::Logic { .. } => Data::Nil,
                };
                budget::check_output(data.as_bytes().map_or(0, |bytes| bytes.len()))?;
                self.executor.meter.tick().map(|()| data)?
            }
            _ if !arguments.is_empty() || piped.is_some() => return Err(not_a_function("this")),
            Term::Dot => dot.clone(),
            Term::Nil => Data::Nil,
            Term::Constant(Constant::Bool(flag)) => Data::Bool(*flag),
            Term::Constant(Constant::Int(number)) => Data::int(*number),
            Term::Constant(Constant::Float(number)) => Data::Float(*number),
            Term::Constant(Constant::Str(bytes)) => Bytes::shared(bytes.clone()).into(),
            Term::Variable(name) => self.variable(name)?.clone(),
            Term::Group(pipeline) => self.pipeline(pipeline, dot)?,
        })
    }

    fn arguments(
        &mut self,
        name: &str,
        signature: Signature,
        operands: &'a [Operand],
        piped: Option<Data>,
        dot: &Data,
    ) -> Result<Args> {
        signature.check_count(operands.len() + usize::from(piped.is_some())).map_err(|error| named(name, error))?;
        let mut values = Vec::with_capacity(operands.len() + 1);
        for operand in operands {
            let passing = match operand.term {
                Term::Constant(_) => Passing::Constant,
                _ if operand.fields.is_empty() => Passing::Computed,
                _ => Passing::Field,
            };
            let admitted = signature.admit(values.len(), self.operand(operand, &[], None, dot)?, passing);
            values.push(self.locate(operand.at, admitted.map_err(|error| named(name, error)))?);
        }
        if let Some(piped) = piped {
            values.push(signature.admit(values.len(), piped, Passing::Computed).map_err(|error| named(name, error))?);
        }
        Ok(Args(values))
    }

    fn field(
        &mut self,
        receiver: &Data,
        operand: &Operand,
        field: &Field,
        arguments: &'a [Operand],
        piped: Option<Data>,
        dot: &Data,
    ) -> Result<Data> {
        let name = field.name.as_str();
        if let Some(&(_, signature)) = receiver.methods().iter().find(|method| method.0 == name) {
            let args = self.arguments(name, signature, arguments, piped, dot)?;
            return receiver.call_method(name, &args).map_err(|error| named(name, error));
        }
        let found = match receiver {
            Data::Map(map) => map.get(name.as_bytes()),
            _ => receiver.field(name).cloned(),
        };
        match found {
            Some(_) if !arguments.is_empty() || piped.is_some() => Err(not_a_function(&format!("`.{name}`"))),
            Some(data) => Ok(data),
            None if self.executor.runtime.forgives_missing_keys() && matches!(receiver, Data::Map(_) | Data::Nil) => {
                Ok(Data::Nil)
            }
            None => {
                Err(missing_field(receiver, self.text.as_str().get(operand.at..field.at).unwrap_or_default(), name))
            }
        }
    }
}

fn named(function: &str, error: Diagnostic) -> Diagnostic {
    error.context(format_args!("`{function}`"))
}

fn not_a_function(what: &str) -> Diagnostic {
    Diagnostic::new(format!("{what} is not a function, so it takes no arguments"))
        .hint("a `|` or a pair of parentheses may be missing")
}

fn missing_field(receiver: &Data, path: &str, name: &str) -> Diagnostic {
    let path = match path {
        "" => "`.`".to_owned(),
        _ if path.starts_with('(') => "this value".to_owned(),
        _ => format!("`{path}`"),
    };
    let optional = format!("if it is optional, use `get \"{name}\" DEFAULT`, `dig` or `hasKey`");
    match receiver {
        Data::Nil => Diagnostic::new(format!("{path} is null, so it has no key `{name}`"))
            .hint("test it with `if` or `with` first"),
        Data::Map(map) => Diagnostic::new(format!("{path} has no key `{name}`"))
            .hint(optional)
            .suggest(name, map.entries().iter().map(|entry| entry.0.text())),
        Data::Struct(value) => {
            let names: Vec<&str> = value.fields.iter().map(|field| field.0).collect();
            let error = Diagnostic::new(format!("{path} has no field `{name}`"));
            error.hint(format!("it has {}", names.join(", "))).suggest(name, names)
        }
        _ => Diagnostic::new(format!("{path} is of type {}, which has no field `{name}`", receiver.type_name()))
            .hint("inside `range` and `with`, `$` is the top value")
            .suggest(name, receiver.methods().iter().map(|method| method.0)),
    }
}
