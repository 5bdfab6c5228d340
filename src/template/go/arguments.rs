//! The parameter types of functions, checked as Go's reflection checks them.

use std::borrow::Cow;
use std::rc::Rc;

use super::time::Time;
use super::{Data, Dict, IntType, List, budget};
use crate::diagnostic::{Diagnostic, Result};

/// One letter for each parameter, and a final `*` if the last one repeats.
///
/// `a` anything, `s` string, `b` bool, `i` int, `u` uint32, `I` int64, `f` float64, `d` duration, `t` time,
/// `m` `map[string]interface {}`, `l` `[]interface {}`.
#[derive(Clone, Copy)]
pub struct Signature(pub &'static str);

/// Where an argument came from, which decides how freely Go converts it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passing {
    Constant,
    /// Straight from a map or a list, where even nil has a type.
    Element,
    Computed,
}

impl Signature {
    pub(super) fn check_count(self, given: usize) -> Result<()> {
        let (wanted, fits) = match self.0.strip_suffix('*') {
            Some(letters) => (Some("at least "), given + 1 >= letters.len()),
            None => (None, given == self.0.len()),
        };
        if fits {
            return Ok(());
        }
        let count = self.0.len() - if wanted.is_some() { 2 } else { 0 };
        let plural = if count == 1 { "" } else { "s" };
        Err(Diagnostic::new(format!("takes {}{count} argument{plural}, but got {given}", wanted.unwrap_or("")))
            .hint("a piped value counts as the last argument; put a nested call in parentheses"))
    }

    pub(super) fn admit(self, index: usize, data: Data, passing: Passing) -> Result<Data> {
        let letters = self.0.trim_end_matches('*').as_bytes();
        let letter = letters.get(index).or(letters.last()).copied().unwrap_or(b'a');
        let constant = passing == Passing::Constant;
        if let Data::Str(bytes) = &data {
            budget::spend_on_bytes(bytes.len());
        }
        match (letter, &data) {
            (b'a', _) | (b's', Data::Str(_)) | (b'b', Data::Bool(_)) | (b'f', Data::Float(_)) => Ok(data),
            (b'i', Data::Int(_, IntType::Int)) | (b'I', Data::Int(_, IntType::Int64)) => Ok(data),
            (b'd', Data::Int(_, IntType::Duration)) => Ok(data),
            (b'I' | b'd', Data::Int(..)) | (b'u', Data::Int(0.., _)) if constant => Ok(data),
            (b'i' | b'I' | b'u' | b'd', Data::Float(number)) if constant && number.fract() == 0.0 => {
                Ok(Data::int(*number as i64))
            }
            (b'f', Data::Int(number, _)) if constant => Ok(Data::Float(*number as f64)),
            (b'm', _) if data.as_dict().is_some() => Ok(data),
            (b'l', Data::List(list)) if list.type_name() == List::ANY => Ok(data),
            (b'm' | b'l', Data::Nil) if passing != Passing::Element => Ok(data),
            (b't', _) if data.downcast::<Time>().is_some() => Ok(data),
            _ => Err(wrong_type(index, letter, &data)),
        }
    }

    /// Checks arguments from a language that has one type of integer.
    pub fn admit_all(self, values: Vec<Data>) -> Result<Args> {
        self.check_count(values.len())?;
        let admitted = values.into_iter().enumerate().map(|(index, data)| self.admit(index, data, Passing::Constant));
        admitted.collect::<Result<_>>().map(Args)
    }
}

fn wrong_type(index: usize, letter: u8, data: &Data) -> Diagnostic {
    let wanted = match letter {
        b's' => "string",
        b'b' => "bool",
        b'i' => "int",
        b'u' => "uint32",
        b'I' => "int64",
        b'f' => "float64",
        b'd' => "time.Duration",
        b't' => "time.Time",
        b'm' => Dict::TYPE,
        _ => List::ANY,
    };
    let error = Diagnostic::new(format!("argument {} must be {wanted}, but is {}", index + 1, data.type_name()));
    match (letter, data) {
        (_, Data::Nil) => error.hint("the value is null or missing; give it a `default`"),
        (b's', Data::List(_) | Data::Map(_)) => error.hint("convert it first, for example with `toYaml`"),
        (b's', _) => error.hint("convert it with `toString`"),
        (b'i' | b'I' | b'f', _) => error.hint(format!("convert it with `{wanted}`")),
        _ => error,
    }
}

/// Arguments that fit their [`Signature`], so that reading them cannot fail.
pub struct Args(pub(super) Vec<Data>);

impl Args {
    pub fn rest(&self, index: usize) -> &[Data] {
        self.0.get(index..).unwrap_or_default()
    }

    pub fn get(&self, index: usize) -> Data {
        self.0.get(index).cloned().unwrap_or_default()
    }

    pub fn bytes(&self, index: usize) -> &[u8] {
        self.0.get(index).and_then(Data::as_bytes).map_or(&[], |bytes| bytes)
    }

    pub fn text(&self, index: usize) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes(index))
    }

    pub fn int(&self, index: usize) -> i64 {
        match self.0.get(index) {
            Some(Data::Int(number, _)) => *number,
            _ => 0,
        }
    }

    /// A map argument, which is empty if nil was passed.
    pub fn map(&self, index: usize) -> Rc<Dict> {
        self.0.get(index).and_then(Data::as_dict).map_or_else(|| Rc::new(Dict::new()), |map| map.underlying().clone())
    }

    /// A list argument, which is empty if nil was passed.
    pub fn items(&self, index: usize) -> &[Data] {
        match self.0.get(index) {
            Some(Data::List(list)) => list.items(),
            _ => &[],
        }
    }
}
