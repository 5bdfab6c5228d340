//! Splits a template into text and the tokens of its actions.

use std::ops::Range;
use std::sync::LazyLock;

use bstr::Finder;

use crate::diagnostic::{Diagnostic, Result, Text};

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Kind {
    Text,
    Open,
    Close,
    Word,
    Dot,
    Field,
    Variable,
    Number,
    Char,
    Str,
    RawStr,
    LeftParen,
    RightParen,
    Pipe,
    Comma,
    Declare,
    Assign,
    End,
}

#[derive(Clone, Copy)]
pub(super) struct Token {
    pub kind: Kind,
    pub start: usize,
    pub end: usize,
}

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];
static OPEN: LazyLock<Finder> = LazyLock::new(|| Finder::new("{{"));
static COMMENT_END: LazyLock<Finder> = LazyLock::new(|| Finder::new("*/"));

/// Yields tokens one at a time. White space inside actions shows as a gap between two tokens.
pub(super) struct Lexer<'a> {
    text: &'a Text,
    position: usize,
    /// Where the action began that is being read.
    action: Option<usize>,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a Text) -> Self {
        Self { text, position: 0, action: None }
    }

    pub fn next(&mut self) -> Result<Token> {
        match self.action {
            Some(start) => self.inside_action(start),
            None => self.outside_actions(),
        }
    }

    fn rest(&self) -> &'a str {
        &self.text.as_str()[self.position..]
    }

    fn error(&self, at: usize, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).at(&self.text.origin_at(at))
    }

    fn take(&mut self, kind: Kind, length: usize) -> Token {
        self.position += length;
        token(kind, self.position - length..self.position)
    }

    fn skip_spaces(&mut self) {
        self.position += self.rest().len() - self.rest().trim_start_matches(SPACES).len();
    }

    fn outside_actions(&mut self) -> Result<Token> {
        loop {
            let (start, rest) = (self.position, self.rest());
            let Some(length) = OPEN.find(rest) else {
                return Ok(self.take(if rest.is_empty() { Kind::End } else { Kind::Text }, rest.len()));
            };
            let trims = rest[length + 2..].strip_prefix('-').is_some_and(|after| after.starts_with(SPACES));
            let kept = if trims { rest[..length].trim_end_matches(SPACES).len() } else { length };
            self.position += length;
            if kept > 0 {
                return Ok(token(Kind::Text, start..start + kept));
            }
            let open = self.take(Kind::Open, if trims { 4 } else { 2 });
            let Some(comment) = self.rest().strip_prefix("/*") else {
                self.action = Some(open.start);
                return Ok(open);
            };
            let length =
                COMMENT_END.find(comment).ok_or_else(|| self.error(open.start, "this comment is never closed"))?;
            self.position += length + 4;
            if self.close().is_none() {
                let error = self.error(self.position, "a comment must end at the closing braces");
                return Err(error.hint("write `*/}}` or `*/ -}}`"));
            }
        }
    }

    fn close(&mut self) -> Option<Token> {
        let trims = self.rest().strip_prefix(SPACES).is_some_and(|after| after.starts_with("-}}"));
        if !trims && !self.rest().starts_with("}}") {
            return None;
        }
        let close = self.take(Kind::Close, if trims { 4 } else { 2 });
        if trims {
            self.skip_spaces();
        }
        self.action = None;
        Some(close)
    }

    fn inside_action(&mut self, action: usize) -> Result<Token> {
        loop {
            if let Some(close) = self.close() {
                return Ok(close);
            }
            if !self.rest().starts_with(SPACES) {
                break;
            }
            self.position += 1;
        }
        let rest = self.rest();
        let Some(first) = rest.chars().next() else {
            return Err(self.error(action, "this action is never closed").hint("end it with `}}`"));
        };
        Ok(match first {
            '(' => self.take(Kind::LeftParen, 1),
            ')' => self.take(Kind::RightParen, 1),
            '|' => self.take(Kind::Pipe, 1),
            ',' => self.take(Kind::Comma, 1),
            '=' => self.take(Kind::Assign, 1),
            ':' if rest.starts_with(":=") => self.take(Kind::Declare, 2),
            '"' => self.quoted(Kind::Str, b'"')?,
            '\'' => self.quoted(Kind::Char, b'\'')?,
            '`' => self.quoted(Kind::RawStr, b'`')?,
            '$' => self.name(Kind::Variable, 1)?,
            '.' if !rest[1..].starts_with(|c: char| c.is_ascii_digit()) => {
                let field = self.name(Kind::Field, 1)?;
                if field.end == field.start + 1 { Token { kind: Kind::Dot, ..field } } else { field }
            }
            '.' | '+' | '-' | '0'..='9' => self.number(),
            _ if is_name_char(first) => self.name(Kind::Word, 0)?,
            _ => {
                let error = self.error(self.position, format!("unexpected `{first}` in an action"));
                return Err(match first {
                    '/' => error.hint("a comment starts with `{{/*` or `{{- /*`"),
                    '{' | '}' | ':' => error.note(format!("the action starts at {}", self.text.origin_at(action))),
                    _ => error,
                });
            }
        })
    }

    fn name(&mut self, kind: Kind, sigil: usize) -> Result<Token> {
        let rest = &self.rest()[sigil..];
        let ascii = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
        let after = rest[ascii..].trim_start_matches(is_name_char);
        let name = self.take(kind, self.rest().len() - after.len());
        match after.chars().next() {
            Some(next)
                if !matches!(next, ' ' | '\t' | '\r' | '\n' | '.' | ',' | '|' | ':' | '(' | ')')
                    && !after.starts_with("}}") =>
            {
                let error = self.error(name.end, format!("unexpected `{next}` after a name"));
                Err(match next {
                    '-' if after.starts_with("-}}") => error.hint("put a space before `-}}`"),
                    '-' | '/' | '[' => error.hint("read such a key with `index`, as in `index .Values \"my-key\"`"),
                    _ => error,
                })
            }
            _ => Ok(name),
        }
    }

    fn quoted(&mut self, kind: Kind, delimiter: u8) -> Result<Token> {
        let mut bytes = self.rest().bytes().enumerate().skip(1);
        while let Some((index, byte)) = bytes.next() {
            match byte {
                _ if byte == delimiter => return Ok(self.take(kind, index + 1)),
                b'\\' if kind != Kind::RawStr => _ = bytes.next(),
                b'\n' if kind != Kind::RawStr => break,
                _ => {}
            }
        }
        Err(self.error(self.position, "this quote is never closed"))
    }

    /// Takes everything that may belong to a number. The parser judges it.
    fn number(&mut self) -> Token {
        let bytes = self.rest().as_bytes();
        let continues = |pair: &[u8]| match pair[1] {
            // A sign starts an exponent, or the second part of a complex number.
            b'+' | b'-' => pair[0].is_ascii_alphanumeric() || pair[0] == b'.',
            next => next.is_ascii_alphanumeric() || next == b'.' || next == b'_',
        };
        self.take(Kind::Number, 1 + bytes.windows(2).take_while(|pair| continues(pair)).count())
    }
}

fn token(kind: Kind, range: Range<usize>) -> Token {
    Token { kind, start: range.start, end: range.end }
}

fn is_name_char(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}
