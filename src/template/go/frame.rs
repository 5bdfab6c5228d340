//! One running template: its blocks, pipelines and variables.

use super::arguments::Passing;
use super::execute::{Executor, Output, Site};
use super::tree::{Branch, Callee, Command, Constant, Field, Node, Operand, Pipeline, Term};
use super::{Args, Bytes, Data, Signature, budget};
use crate::diagnostic::{Diagnostic, Kind, Result, Text};

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

/// A value, and whether it comes straight from a map or a list. There even nil has a type, so it has no fields.
/// The nil that a pipeline gives has none, and `missingkey=zero` lets any field of it pass.
#[derive(Clone)]
struct Held {
    data: Data,
    is_element: bool,
}

impl Held {
    fn computed(data: Data) -> Self {
        Self { data, is_element: false }
    }

    fn element(data: Data) -> Self {
        Self { data, is_element: true }
    }
}

pub(super) struct Frame<'a> {
    executor: &'a Executor<'a>,
    text: &'a Text,
    variables: Vec<(&'a str, Held)>,
}

impl<'a> Frame<'a> {
    pub fn run(executor: &'a Executor, text: &'a Text, body: &'a [Node], dot: &Data, out: &mut Output) -> Result<()> {
        let dot = Held::computed(dot.clone());
        Self { executor, text, variables: vec![("$", dot.clone())] }.walk(body, &dot, out).map(drop)
    }

    fn locate<T>(&self, at: usize, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| error.at(&self.text.origin_at(at)))
    }

    fn walk(&mut self, nodes: &'a [Node], dot: &Held, out: &mut Output) -> Result<Flow> {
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

    fn step(&mut self, node: &'a Node, dot: &Held, out: &mut Output) -> Result<Flow> {
        let scope = self.variables.len();
        match node {
            Node::Text(range) => self.locate(range.start, out.copy(self.text, range.clone()))?,
            Node::Action(pipeline) => {
                let data = self.pipeline(pipeline, dot)?;
                if pipeline.variables.is_empty() {
                    let data = if data.is_nil() && self.is_struct_field(pipeline, dot) { "<nil>".into() } else { data };
                    self.executor.runtime.printed(&data);
                    self.locate(pipeline.at, out.print(&data, self.text, pipeline.at))?;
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
    fn is_struct_field(&mut self, pipeline: &Pipeline, dot: &Held) -> bool {
        let [Command { head, .. }] = &*pipeline.commands else { return false };
        let root = match &head.term {
            Term::Dot => Some(&dot.data),
            Term::Variable(name) => self.variable(name).ok().map(|held| &held.data),
            _ => None,
        };
        let Some((last, leading)) = head.fields.split_last() else { return false };
        let step = |data: Data, field: &Field| match &data {
            Data::Map(map) => map.get(field.name.as_bytes()),
            _ => data.field(&field.name).cloned(),
        };
        let receiver = root.and_then(|root| leading.iter().try_fold(root.clone(), step));
        receiver.is_some_and(|receiver| receiver.field(&last.name).is_some())
    }

    fn choose(&mut self, branches: &'a [Branch], otherwise: &'a [Node], dot: &Held, out: &mut Output) -> Result<Flow> {
        for branch in branches {
            let found = Held::computed(self.pipeline(&branch.condition, dot)?);
            if found.data.is_true() {
                return self.walk(&branch.body, if branch.sets_dot { &found } else { dot }, out);
            }
        }
        self.walk(otherwise, dot, out)
    }

    /// Whether the body ran at least once.
    fn range(&mut self, pipeline: &'a Pipeline, body: &'a [Node], dot: &Held, out: &mut Output) -> Result<bool> {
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
            let item = Held::element(item);
            for (name, held) in pipeline.variables.iter().rev().zip([item.clone(), Held::computed(key)]) {
                *self.variable(name)? = held;
            }
            let flow = self.walk(body, &item, out)?;
            self.variables.truncate(scope);
            if flow == Flow::Break {
                break;
            }
        }
        Ok(ran)
    }

    fn variable(&mut self, name: &str) -> Result<&mut Held> {
        let found = self.variables.iter_mut().rfind(|variable| variable.0 == name);
        found.map(|variable| &mut variable.1).ok_or_else(|| {
            Diagnostic::new(format!("undefined variable `{name}`")).hint("declare it with `:=` before this point")
        })
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline, dot: &Held) -> Result<Data> {
        let outcome = self.executor.deeper(|| {
            let mut piped = None;
            for Command { head, arguments } in &pipeline.commands {
                if matches!(head.term, Term::Nil) {
                    return Err(Diagnostic::new("`nil` can only be an argument"));
                }
                piped = Some(self.operand(head, arguments, piped, dot)?.data);
            }
            let data = piped.unwrap_or_default();
            for name in &pipeline.variables {
                match pipeline.assigns {
                    true => *self.variable(name)? = Held::computed(data.clone()),
                    false => self.variables.push((name, Held::computed(data.clone()))),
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
        dot: &Held,
    ) -> Result<Held> {
        let Some((last, leading)) = operand.fields.split_last() else {
            let outcome = self.term(operand, arguments, piped, dot);
            return self.locate(operand.at, outcome);
        };
        let receiver = self.term(operand, &[], None, dot);
        let mut receiver = self.locate(operand.at, receiver)?;
        for field in leading {
            let outcome = self.field(&receiver, operand, field, &[], None, dot);
            receiver = self.locate(field.at, outcome)?;
        }
        let outcome = self.field(&receiver, operand, last, arguments, piped, dot);
        self.locate(last.at, outcome)
    }

    fn term(
        &mut self,
        operand: &'a Operand,
        arguments: &'a [Operand],
        piped: Option<Data>,
        dot: &Held,
    ) -> Result<Held> {
        Ok(Held::computed(match &operand.term {
            Term::Function { name, signature, callee: Callee::Logic { stops_at } } => {
                signature
                    .check_count(arguments.len() + usize::from(piped.is_some()))
                    .map_err(|error| named(name, error))?;
                let mut data = Data::Nil;
                for argument in arguments {
                    data = self.operand(argument, &[], None, dot)?.data;
                    if data.is_true() == *stops_at {
                        return Ok(Held::computed(data));
                    }
                }
                piped.unwrap_or(data)
            }
            Term::Function { name, signature, callee } => {
                let args = self.arguments(name, *signature, arguments, piped, dot)?;
                let site = Site { executor: self.executor, text: self.text, at: operand.at };
                let data = match callee {
                    Callee::Library(function) => self.executor.runtime.call(*function, &args, &site)?,
                    Callee::Builtin(run) => {
                        let result = run(&args).map_err(|error| named(name, error))?;
                        self.executor.runtime.called(name, None, &args, &result);
                        result
                    }
                    Callee::Logic { .. } => Data::Nil,
                };
                budget::check_output(data.as_bytes().map_or(0, |bytes| bytes.len()))?;
                self.executor.tick().map(|()| data)?
            }
            _ if !arguments.is_empty() || piped.is_some() => return Err(not_a_function("this")),
            Term::Dot => return Ok(dot.clone()),
            Term::Nil => Data::Nil,
            Term::Constant(Constant::Bool(flag)) => Data::Bool(*flag),
            Term::Constant(Constant::Int(number)) => Data::int(*number),
            Term::Constant(Constant::Float(number)) => Data::Float(*number),
            Term::Constant(Constant::Complex(number)) => Data::Object(std::rc::Rc::new(*number)),
            Term::Constant(Constant::Str(bytes)) => Bytes::shared(bytes.clone()).into(),
            Term::Variable(name) => return Ok(self.variable(name)?.clone()),
            Term::Group(pipeline) => self.pipeline(pipeline, dot)?,
        }))
    }

    fn arguments(
        &mut self,
        name: &str,
        signature: Signature,
        operands: &'a [Operand],
        piped: Option<Data>,
        dot: &Held,
    ) -> Result<Args> {
        signature.check_count(operands.len() + usize::from(piped.is_some())).map_err(|error| named(name, error))?;
        let mut values = Vec::with_capacity(operands.len() + 1);
        for operand in operands {
            let Held { data, is_element } = self.operand(operand, &[], None, dot)?;
            let passing = match operand.term {
                Term::Constant(_) => Passing::Constant,
                _ if is_element => Passing::Element,
                _ => Passing::Computed,
            };
            let admitted = signature.admit(values.len(), data, passing);
            values.push(self.locate(operand.at, admitted.map_err(|error| named(name, error)))?);
        }
        if let Some(piped) = piped {
            values.push(signature.admit(values.len(), piped, Passing::Computed).map_err(|error| named(name, error))?);
        }
        Ok(Args(values))
    }

    fn field(
        &mut self,
        receiver: &Held,
        operand: &Operand,
        field: &Field,
        arguments: &'a [Operand],
        piped: Option<Data>,
        dot: &Held,
    ) -> Result<Held> {
        let name = field.name.as_str();
        let Held { data: receiver, is_element } = receiver;
        if let Some(&(_, signature)) = receiver.methods().iter().find(|method| method.0 == name) {
            let args = self.arguments(name, signature, arguments, piped, dot)?;
            let result = receiver.call_method(name, &args).map_err(|error| named(name, error))?;
            self.executor.runtime.called(name, Some(receiver), &args, &result);
            return Ok(Held::computed(result));
        }

        let gives_zero = self.executor.runtime.gives_zero_for_missing_keys();
        let found = match receiver {
            Data::Nil if gives_zero && !is_element => return Ok(Held::computed(Data::Nil)),
            Data::Map(map) => map.get(name.as_bytes()).or_else(|| gives_zero.then(|| map.zero())),
            Data::Object(object) => object.field(name),
            _ => receiver.field(name).cloned(),
        };
        match found {
            Some(_) if !arguments.is_empty() || piped.is_some() => Err(not_a_function(&format!("`.{name}`"))),
            Some(data) => Ok(Held::element(data)),
            None if self.executor.runtime.forgives_missing_keys() && matches!(receiver, Data::Map(_) | Data::Nil) => {
                Ok(Held::element(Data::Nil))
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
            .of_kind(Kind::MissingKey)
            .hint("test it with `if` or `with` first"),
        Data::Map(map) => Diagnostic::new(format!("{path} has no key `{name}`"))
            .of_kind(Kind::MissingKey)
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
