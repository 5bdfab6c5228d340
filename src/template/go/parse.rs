//! Turns tokens into a tree, and refuses unknown functions and variables as Go does.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use bstr::ByteSlice;

use super::lex::{Kind, Lexer, Token};
use super::tree::{Branch, Callee, Command, Constant, Definition, Field, Node, Operand, Pipeline, Template, Term};
use super::{Signature, builtins, literal};
use crate::diagnostic::{Diagnostic, Result, Text, limits};

/// The functions that a template may call, besides the built-in ones, which they override.
pub trait Library {
    /// The function's name, its signature, and the number by which it is called.
    fn find(&self, name: &str) -> Option<(&'static str, Signature, usize)>;
    /// Adds to `error` what the author may have meant by `name`.
    fn advise(&self, name: &str, builtins: &[&str], error: Diagnostic) -> Diagnostic;
}

const KEYWORDS: [&str; 10] = ["if", "else", "end", "range", "with", "define", "template", "block", "break", "continue"];
/// Bounds the size of the tree.
const MAX_TOKENS: usize = 4_000_000;

pub fn parse(text: &Text, library: &dyn Library) -> Result<Template> {
    let mut parser = Parser {
        text,
        library,
        lexer: Lexer::new(text),
        ahead: VecDeque::new(),
        last_end: 0,
        tokens: 0,
        template: Template::default(),
        variables: vec!["$"],
        depth: 0,
        loops: 0,
        open: OpenLists::default(),
    };
    let (body, stop) = parser.nodes()?;
    if stop.kind != Kind::End {
        return Err(parser.error(stop, format!("this `{}` belongs to no open block", parser.spelling(stop))));
    }
    Ok(Template { body, ..parser.template })
}

struct Parser<'a> {
    text: &'a Text,
    library: &'a dyn Library,
    lexer: Lexer<'a>,
    ahead: VecDeque<Token>,
    last_end: usize,
    tokens: usize,
    template: Template,
    variables: Vec<&'a str>,
    depth: usize,
    loops: usize,
    open: OpenLists,
}

/// The items of all lists that are being read, the innermost last. So each list is allocated once, in its final size.
#[derive(Default)]
struct OpenLists {
    nodes: Vec<Node>,
    commands: Vec<Command>,
    arguments: Vec<Operand>,
    fields: Vec<Field>,
}

fn close_list<T>(open: &mut Vec<T>, start: usize) -> Box<[T]> {
    open.drain(start..).collect()
}

impl<'a> Parser<'a> {
    fn peek(&mut self, distance: usize) -> Result<Token> {
        while self.ahead.len() <= distance {
            self.ahead.push_back(self.lexer.next()?);
        }
        Ok(self.ahead[distance])
    }

    fn next(&mut self) -> Result<Token> {
        let token = self.peek(0)?;
        self.ahead.pop_front();
        self.last_end = token.end;
        self.tokens += 1;
        if self.tokens > MAX_TOKENS {
            return Err(self.error(token, format!("this template is longer than the limit of {MAX_TOKENS} tokens")));
        }
        Ok(token)
    }

    fn spelling(&self, token: Token) -> &'a str {
        &self.text.as_str()[token.start..token.end]
    }

    fn error(&self, token: Token, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).at(&self.text.origin_at(token.start))
    }

    fn unexpected(&self, token: Token) -> Diagnostic {
        let error = self.error(token, format!("unexpected `{}`", self.spelling(token).trim()));
        match token.kind {
            Kind::Close => error.hint("a parenthesis may still be open"),
            Kind::Assign => error.hint("compare with `eq`, as in `eq .A .B`"),
            _ => error,
        }
    }

    fn close(&mut self) -> Result<()> {
        let token = self.next()?;
        if token.kind == Kind::Close { Ok(()) } else { Err(self.unexpected(token)) }
    }

    fn nested<T>(&mut self, opener: Token, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= limits::TEMPLATE_DEPTH {
            let limit = limits::TEMPLATE_DEPTH;
            return Err(self.error(opener, format!("this is nested deeper than the limit of {limit} levels")));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Nodes up to `else`, `end` or the end of the text, and the token that stopped them.
    fn nodes(&mut self) -> Result<(Box<[Node]>, Token)> {
        let start = self.open.nodes.len();
        let stop = loop {
            let token = self.next()?;
            let node = match token.kind {
                Kind::End => break token,
                Kind::Text => Some(Node::Text(token.start..token.end)),
                _ => {
                    let first = self.peek(0)?;
                    if first.kind != Kind::Word || !KEYWORDS.contains(&self.spelling(first)) {
                        Some(Node::Action(self.pipeline(Kind::Close, 1)?))
                    } else if matches!(self.spelling(first), "else" | "end") {
                        break self.next()?;
                    } else {
                        self.nested(first, Self::control)?
                    }
                }
            };
            self.open.nodes.extend(node);
        };
        Ok((close_list(&mut self.open.nodes, start), stop))
    }

    /// The body of a block, and whether `else` rather than `end` follows it.
    fn body(&mut self, opener: Token) -> Result<(Box<[Node]>, bool)> {
        let (nodes, stop) = self.nodes()?;
        if stop.kind == Kind::End {
            let error = self.error(opener, format!("this `{}` has no `{{{{ end }}}}`", self.spelling(opener)));
            return Err(error.hint("close it; in a state file a block cannot reach across a `---` line"));
        }
        let has_else = self.spelling(stop) == "else";
        if !has_else {
            self.close()?;
        }
        Ok((nodes, has_else))
    }

    fn last_body(&mut self, opener: Token) -> Result<Box<[Node]>> {
        match self.body(opener)? {
            (nodes, false) => Ok(nodes),
            (_, true) => {
                let next = self.peek(0)?;
                Err(self.error(next, "expected `end` here, but found `else`"))
            }
        }
    }

    fn control(&mut self) -> Result<Option<Node>> {
        let keyword = self.next()?;
        let scope = self.variables.len();
        let node = match self.spelling(keyword) {
            "if" | "with" => self.choice(keyword)?,
            "range" => self.range(keyword)?,
            word @ ("break" | "continue") => {
                if self.loops == 0 {
                    return Err(self.error(keyword, format!("`{word}` is outside any `range`")));
                }
                self.close()?;
                if word == "break" { Node::Break } else { Node::Continue }
            }
            "define" => {
                if self.depth > 1 {
                    return Err(self.error(keyword, "`define` cannot stand inside another block"));
                }
                let name = self.template_name()?;
                self.close()?;
                return self.define(keyword, name).map(|()| None);
            }
            word => {
                let name = self.template_name()?;
                let argument = match self.peek(0)?.kind {
                    Kind::Close if word == "template" => self.close().map(|()| None)?,
                    _ => Some(self.pipeline(Kind::Close, 1)?),
                };
                self.template.calls_templates = true;
                if word == "block" {
                    self.define(keyword, name.clone())?;
                }
                return Ok(Some(Node::Call { at: keyword.start, name, argument }));
            }
        };
        self.variables.truncate(scope);
        Ok(Some(node))
    }

    fn choice(&mut self, keyword: Token) -> Result<Node> {
        let mut branches = Vec::with_capacity(1);
        loop {
            let condition = self.pipeline(Kind::Close, 1)?;
            let (body, has_else) = self.body(keyword)?;
            branches.push(Branch { condition, sets_dot: self.spelling(keyword) == "with", body });
            if !has_else {
                return Ok(Node::Choice { branches: branches.into(), otherwise: Box::default() });
            }
            let next = self.next()?;
            if next.kind == Kind::Close {
                return Ok(Node::Choice { branches: branches.into(), otherwise: self.last_body(keyword)? });
            }
            if self.spelling(next) != self.spelling(keyword) {
                return Err(self.unexpected(next));
            }
        }
    }

    fn range(&mut self, keyword: Token) -> Result<Node> {
        let pipeline = self.pipeline(Kind::Close, 2)?;
        self.loops += 1;
        let (body, has_else) = self.body(keyword)?;
        self.loops -= 1;
        let otherwise = if has_else { self.close().and_then(|()| self.last_body(keyword))? } else { Box::default() };
        Ok(Node::Range { pipeline, body, otherwise })
    }

    fn template_name(&mut self) -> Result<String> {
        let token = self.next()?;
        if !matches!(token.kind, Kind::Str | Kind::RawStr) {
            let error = self.error(token, "the name of a template must be a quoted string");
            return Err(error.hint("`include` takes a computed name"));
        }
        Ok(String::from_utf8_lossy(&self.string(token)?).into_owned())
    }

    fn define(&mut self, keyword: Token, name: String) -> Result<()> {
        let outer = (mem::replace(&mut self.variables, vec!["$"]), mem::take(&mut self.loops));
        let body = self.last_body(keyword)?;
        (self.variables, self.loops) = outer;
        let is_blank =
            |node: &Node| matches!(node, Node::Text(range) if self.text.as_str()[range.clone()].trim().is_empty());
        let blank = body.iter().all(is_blank);
        match self.template.definitions.get(&name) {
            Some(earlier) if !earlier.blank && !blank => {
                return Err(self.error(keyword, format!("the template `{name}` is defined twice")));
            }
            Some(earlier) if !earlier.blank => {}
            _ => _ = self.template.definitions.insert(name, Definition { body, blank }),
        }
        Ok(())
    }

    fn pipeline(&mut self, end: Kind, max_variables: usize) -> Result<Pipeline> {
        let first = self.peek(0)?;
        let mut variables = Vec::new();
        let mut assigns = false;
        while self.peek(0)?.kind == Kind::Variable
            && matches!(self.peek(1)?.kind, Kind::Declare | Kind::Assign | Kind::Comma)
        {
            let (variable, operator) = (self.next()?, self.next()?);
            self.variables.push(self.spelling(variable));
            variables.push(self.spelling(variable).into());
            assigns = operator.kind == Kind::Assign;
            if operator.kind != Kind::Comma {
                break;
            }
            if variables.len() == max_variables {
                return Err(self.error(operator, "too many variables are declared here"));
            }
        }

        let outer = self.open.commands.len();
        while self.peek(0)?.kind != end {
            let start = self.peek(0)?;
            let command = self.command()?;
            let is_plain = matches!(command.head.term, Term::Constant(_) | Term::Nil | Term::Dot);
            if is_plain && command.head.fields.is_empty() && self.open.commands.len() > outer {
                return Err(self.error(start, "only a function can follow `|`"));
            }
            self.open.commands.push(command);
        }
        let (last, commands) = (self.next()?, close_list(&mut self.open.commands, outer));
        if commands.is_empty() {
            return Err(self.error(last, "a value is missing here"));
        }
        Ok(Pipeline { at: first.start, variables: variables.into(), assigns, commands })
    }

    fn command(&mut self) -> Result<Command> {
        let head = self.operand()?;
        let start = self.open.arguments.len();
        loop {
            let next = self.peek(0)?;
            match next.kind {
                Kind::Close | Kind::RightParen => break,
                Kind::Pipe => {
                    self.next()?;
                    break;
                }
                _ if next.start == self.last_end => return Err(self.unexpected(next)),
                _ => {
                    let argument = self.operand()?;
                    self.open.arguments.push(argument);
                }
            }
        }
        Ok(Command { head, arguments: close_list(&mut self.open.arguments, start) })
    }

    fn operand(&mut self) -> Result<Operand> {
        let first = self.next()?;
        let term = self.term(first)?;
        let mut field = (first.kind == Kind::Field).then_some(first);
        loop {
            let named = field.map(|token| Field { at: token.start, name: self.spelling(token)[1..].into() });
            self.open.fields.extend(named);
            let next = self.peek(0)?;
            if next.kind != Kind::Field || next.start != self.last_end {
                return Ok(Operand { at: first.start, term, fields: close_list(&mut self.open.fields, 0) });
            }
            if first.kind == Kind::Dot || matches!(term, Term::Constant(_) | Term::Nil) {
                return Err(self.unexpected(next));
            }
            field = Some(self.next()?);
        }
    }

    fn term(&mut self, token: Token) -> Result<Term> {
        let word = self.spelling(token);
        Ok(match token.kind {
            Kind::Dot | Kind::Field => Term::Dot,
            Kind::Variable if self.variables.contains(&word) => Term::Variable(word.into()),
            Kind::Variable => {
                return Err(self
                    .error(token, format!("undefined variable `{word}`"))
                    .hint(
                        "a variable lives until the `end` of its block, and in a state file until the next `---` line",
                    )
                    .suggest(word, self.variables.iter().skip(1)));
            }
            Kind::LeftParen => {
                Term::Group(Box::new(self.nested(token, |parser| parser.pipeline(Kind::RightParen, 1))?))
            }
            Kind::Str | Kind::RawStr => Term::Constant(Constant::Str(self.string(token)?)),
            Kind::Char => {
                Term::Constant(Constant::Int(literal::unescape_char(&word[1..word.len() - 1]).ok_or_else(|| {
                    self.error(token, "single quotes hold exactly one character").hint("put a string in double quotes")
                })?))
            }
            Kind::Number => {
                Term::Constant(number(word).ok_or_else(|| self.error(token, format!("bad number `{word}`")))?)
            }
            Kind::Word if word == "nil" => Term::Nil,
            Kind::Word if word == "true" || word == "false" => Term::Constant(Constant::Bool(word == "true")),
            Kind::Word if !KEYWORDS.contains(&word) => self.function(token)?,
            _ => return Err(self.unexpected(token)),
        })
    }

    fn function(&mut self, token: Token) -> Result<Term> {
        let word = self.spelling(token);
        self.template.calls_templates |= word == "include";
        let own = self.library.find(word).map(|(name, signature, number)| (name, signature, Callee::Library(number)));
        let Some((name, signature, callee)) = own.or_else(|| builtins::find(word)) else {
            let known: Vec<&str> = builtins::names().chain(KEYWORDS).collect();
            return Err(self.library.advise(word, &known, self.error(token, format!("unknown function `{word}`"))));
        };
        Ok(Term::Function { name, signature, callee })
    }

    fn string(&self, token: Token) -> Result<Arc<[u8]>> {
        let inside = &self.text.as_str()[token.start + 1..token.end - 1];
        if inside.as_bytes().find_byteset(b"\\\r").is_none() {
            return Ok(inside.as_bytes().into());
        }
        if token.kind == Kind::RawStr {
            return Ok(inside.replace('\r', "").as_bytes().into());
        }
        literal::unescape_string(inside).map(Arc::from).ok_or_else(|| {
            self.error(token, "this string holds an invalid escape").hint("double each backslash, or use backquotes")
        })
    }
}

fn number(word: &str) -> Option<Constant> {
    match literal::parse_int(word) {
        Some(integer) => Some(Constant::Int(integer)),
        None if word.ends_with('i') => super::complex::Complex::parse(word).map(Constant::Complex),
        None if word.contains(['.', 'e', 'E', 'p', 'P']) => literal::parse_float(word).map(Constant::Float),
        None => None,
    }
}
