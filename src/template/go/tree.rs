//! A parsed template. Positions are byte offsets into its text, so one tree serves every copy of that text.
//!
//! Its lists are boxed slices: most hold one item, and spare room in them would double the size of a chart's trees.
//! Its names are short, and so need no allocation of their own.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use compact_str::CompactString;

use super::Signature;
use super::builtins::Builtin;

#[derive(Default)]
pub struct Template {
    pub(super) body: Box<[Node]>,
    pub(super) definitions: HashMap<String, Definition>,
    pub(super) calls_templates: bool,
}

impl Template {
    /// Whether it uses `template`, `block` or `include`, and so needs the definitions of other templates.
    pub fn calls_templates(&self) -> bool {
        self.calls_templates
    }
}

pub(super) struct Definition {
    pub body: Box<[Node]>,
    /// Holds only white space, so it does not replace an earlier definition.
    pub blank: bool,
}

pub(super) enum Node {
    Text(Range<usize>),
    Action(Pipeline),
    /// `if` or `with`, followed by its `else if` or `else with` branches.
    Choice {
        branches: Box<[Branch]>,
        otherwise: Box<[Node]>,
    },
    Range {
        pipeline: Pipeline,
        body: Box<[Node]>,
        otherwise: Box<[Node]>,
    },
    Call {
        at: usize,
        name: String,
        argument: Option<Pipeline>,
    },
    Break,
    Continue,
}

pub(super) struct Branch {
    pub condition: Pipeline,
    pub sets_dot: bool,
    pub body: Box<[Node]>,
}

pub(super) struct Pipeline {
    pub at: usize,
    pub variables: Box<[CompactString]>,
    /// `=` rather than `:=`.
    pub assigns: bool,
    pub commands: Box<[Command]>,
}

pub(super) struct Command {
    pub head: Operand,
    pub arguments: Box<[Operand]>,
}

pub(super) struct Operand {
    pub at: usize,
    pub term: Term,
    pub fields: Box<[Field]>,
}

pub(super) struct Field {
    pub at: usize,
    pub name: CompactString,
}

pub(super) enum Term {
    Dot,
    Nil,
    Constant(Constant),
    Variable(CompactString),
    Function { name: &'static str, signature: Signature, callee: Callee },
    Group(Box<Pipeline>),
}

pub(super) enum Constant {
    Bool(bool),
    Int(i64),
    Float(f64),
    Complex(super::complex::Complex),
    Str(Arc<[u8]>),
}

#[derive(Clone, Copy)]
pub(super) enum Callee {
    /// `and` stops at the first false argument, `or` at the first true one.
    Logic {
        stops_at: bool,
    },
    Builtin(Builtin),
    Library(usize),
}
