//! Go's `fmt`: `Sprint`, `Sprintln` and `Sprintf`.

use bstr::ByteSlice;

use super::{Bytes, Data, IntType, budget, literal, time};
use crate::diagnostic::Result;

/// Go refuses larger widths and precisions.
const MAX_WIDTH: usize = 1_000_000;

/// One verb with its flags.
#[derive(Clone, Copy, Default)]
pub(super) struct Spec {
    pub verb: char,
    pub width: usize,
    pub precision: Option<usize>,
    pub plus: bool,
    pub minus: bool,
    pub sharp: bool,
    pub space: bool,
    pub zero: bool,
    /// `%#v`.
    go_syntax: bool,
    /// `%+v`.
    field_names: bool,
}

/// What `%v` prints.
pub fn display(data: &Data) -> Result<Bytes> {
    match data {
        Data::Str(bytes) => Ok(bytes.clone()),
        _ => Ok(sprint(std::slice::from_ref(data))?.as_slice().into()),
    }
}

/// What Sprig makes of a value where it needs a string.
pub fn stringify(data: &Data) -> Result<Bytes> {
    match data {
        Data::List(list) => list.as_bytes().map_or_else(|| display(data), |bytes| Ok(Bytes::shared(bytes.clone()))),
        _ => display(data),
    }
}

pub fn sprint(values: &[Data]) -> Result<Vec<u8>> {
    print_spaced(values, |a, b| a.as_bytes().is_none() && b.as_bytes().is_none())
}

pub fn sprintln(values: &[Data]) -> Result<Vec<u8>> {
    let mut line = print_spaced(values, |_, _| true)?;
    line.push(b'\n');
    Ok(line)
}

fn print_spaced(values: &[Data], spaced: fn(&Data, &Data) -> bool) -> Result<Vec<u8>> {
    let mut printer = Printer::default();
    for (index, data) in values.iter().enumerate() {
        if index > 0 && spaced(&values[index - 1], data) {
            printer.text(" ");
        }
        printer.argument(data, Spec::plain())?;
    }
    Ok(printer.out)
}

pub fn sprintf(format: &[u8], values: &[Data]) -> Result<Vec<u8>> {
    let mut reader = Format { rest: format, values, next: 0, reordered: false, bad_index: false };
    let mut printer = Printer::default();
    while let Some((literal, rest)) = reader.rest.split_once_str("%") {
        printer.out.extend_from_slice(literal);
        reader.rest = rest;
        reader.directive(&mut printer)?;
    }
    printer.out.extend_from_slice(reader.rest);
    if !reader.reordered && reader.next < values.len() {
        for (index, extra) in values[reader.next..].iter().enumerate() {
            printer.text(if index == 0 { "%!(EXTRA " } else { ", " });
            printer.typed(extra, Spec::plain())?;
        }
        printer.text(")");
    }
    Ok(printer.out)
}

struct Format<'a> {
    rest: &'a [u8],
    values: &'a [Data],
    next: usize,
    reordered: bool,
    bad_index: bool,
}

impl Format<'_> {
    fn eat(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    fn digits(&mut self) -> usize {
        let (digits, rest) = self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let number = digits.iter().fold(0, |sum, digit| (sum * 10 + usize::from(digit - b'0')).min(MAX_WIDTH + 1));
        self.rest = if number > MAX_WIDTH { &[] } else { rest };
        number
    }

    /// Reads `[n]`, which chooses the next value.
    fn index(&mut self) {
        if !self.eat(b'[') {
            return;
        }
        self.reordered = true;
        let (inside, rest) = self.rest.split_once_str("]").unwrap_or((b"", self.rest));
        self.rest = rest;
        match inside.to_str().ok().and_then(|digits| digits.parse::<usize>().ok()) {
            Some(number) if (1..=self.values.len()).contains(&number) => self.next = number - 1,
            _ => self.bad_index = true,
        }
    }

    /// The value that a `*` stands for.
    fn star(&mut self) -> Option<i64> {
        let value = self.values.get(self.next)?;
        self.next += 1;
        match value {
            Data::Int(number, _) if number.unsigned_abs() <= MAX_WIDTH as u64 => Some(*number),
            _ => None,
        }
    }

    fn directive(&mut self, printer: &mut Printer) -> Result<()> {
        let mut spec = Spec::default();
        self.bad_index = false;
        while let Some((flag, rest)) = self.rest.split_first() {
            match flag {
                b'+' => spec.plus = true,
                b'-' => spec.minus = true,
                b'#' => spec.sharp = true,
                b' ' => spec.space = true,
                b'0' => spec.zero = true,
                _ => break,
            }
            self.rest = rest;
        }
        self.index();
        if !self.eat(b'*') {
            spec.width = self.digits();
        } else if let Some(width) = self.star() {
            (spec.width, spec.minus) = (width.unsigned_abs() as usize, spec.minus || width < 0);
        } else {
            printer.text("%!(BADWIDTH)");
        }
        if self.rest.len() > 1 && self.eat(b'.') {
            self.index();
            spec.precision = if self.eat(b'*') {
                self.star().and_then(|digits| digits.try_into().ok())
            } else {
                Some(self.digits())
            };
            if spec.precision.is_none() {
                printer.text("%!(BADPREC)");
            }
        }
        self.index();
        let Some((_, length, verb)) = self.rest.char_indices().next() else {
            printer.text("%!(NOVERB)");
            return Ok(());
        };
        self.rest = &self.rest[length..];
        spec.verb = verb;
        if verb == 'v' {
            (spec.go_syntax, spec.field_names, spec.sharp, spec.plus) = (spec.sharp, spec.plus, false, false);
        }
        match self.values.get(self.next) {
            _ if verb == '%' => printer.text("%"),
            _ if self.bad_index => printer.text(&format!("%!{verb}(BADINDEX)")),
            None => printer.text(&format!("%!{verb}(MISSING)")),
            Some(value) => {
                self.next += 1;
                printer.argument(value, spec)?;
            }
        }
        Ok(())
    }
}

impl Spec {
    fn plain() -> Self {
        Self { verb: 'v', ..Self::default() }
    }

    fn string(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let end = self.precision.and_then(|count| bytes.char_indices().nth(count)).map_or(bytes.len(), |cut| cut.0);
        let cut = &bytes[..end];
        let raw =
            || cut.to_str().is_ok_and(|text| !text.contains(|c: char| c == '`' || c.is_ascii_control() && c != '\t'));
        Some(match self.verb {
            'v' if self.go_syntax => literal::quote(cut).into(),
            'v' | 's' => cut.to_vec(),
            'q' if self.sharp && raw() => [b"`", cut, b"`"].concat(),
            'q' => literal::quote_with(cut, '"', self.plus).into(),
            'x' | 'X' => {
                let mut text = String::new();
                for (index, byte) in bytes.iter().take(self.precision.unwrap_or(usize::MAX)).enumerate() {
                    text += if self.space && index > 0 { " " } else { "" };
                    text += if self.sharp && (self.space || index == 0) { "0x" } else { "" };
                    text += &format!("{byte:02x}");
                }
                if self.verb == 'X' { text.to_uppercase() } else { text }.into()
            }
            _ => return None,
        })
    }
}

#[derive(Default)]
struct Printer {
    out: Vec<u8>,
}

impl Printer {
    fn text(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn pad(&mut self, bytes: &[u8], spec: Spec) {
        let missing = if spec.width == 0 { 0 } else { spec.width.saturating_sub(bytes.chars().count()) };
        let (before, after) = if spec.minus { (0, missing) } else { (missing, 0) };
        self.out.extend(std::iter::repeat_n(if spec.zero { b'0' } else { b' ' }, before));
        self.out.extend_from_slice(bytes);
        self.out.extend(std::iter::repeat_n(b' ', after));
    }

    fn argument(&mut self, data: &Data, spec: Spec) -> Result<()> {
        data.check_bounded()?;
        match (data, spec.verb) {
            (_, 'T') => self.pad(data.type_name().as_bytes(), spec),
            (Data::Nil, 'v') => self.pad(b"<nil>", spec),
            (Data::Nil, _) => self.bad_verb(data, spec)?,
            _ => self.value(data, spec)?,
        }
        budget::check_output(self.out.len())
    }

    fn typed(&mut self, data: &Data, spec: Spec) -> Result<()> {
        if !data.is_nil() {
            self.text(data.type_name());
            self.text("=");
        }
        self.argument(data, Spec { verb: 'v', ..spec })
    }

    fn bad_verb(&mut self, data: &Data, spec: Spec) -> Result<()> {
        self.text(&format!("%!{}(", spec.verb));
        self.typed(data, if data.is_nil() { Spec::plain() } else { spec })?;
        self.text(")");
        Ok(())
    }

    fn value(&mut self, data: &Data, spec: Spec) -> Result<()> {
        budget::check_output(self.out.len())?;
        let spaces = Spec { zero: false, ..spec };
        let (printed, padding) = match data {
            Data::Nil => (Some(if spec.go_syntax { "interface {}(nil)" } else { "<nil>" }.into()), Spec::plain()),
            Data::Bool(flag) => (matches!(spec.verb, 't' | 'v').then(|| flag.to_string().into()), spec),
            Data::Int(number, int_type @ (IntType::Duration | IntType::Month | IntType::Weekday))
                if "vsqxX".contains(spec.verb) && !spec.go_syntax =>
            {
                (spec.string(time::integer_name(*number, *int_type).as_bytes()), spec)
            }
            Data::Int(number, _) => (spec.integer((*number).into()).map(Vec::from), spaces),
            Data::Uint(number) => (spec.integer((*number).into()).map(Vec::from), spaces),
            Data::Float(number) => (spec.float(*number).map(Vec::from), spaces),
            Data::Str(bytes) => (spec.string(bytes), spec),
            Data::Object(object) => match object.plain()? {
                Some(plain) if object.type_name().starts_with('*') => {
                    self.text("&");
                    return self.value(&plain, spec);
                }
                Some(plain) => return self.value(&plain, spec),
                None => (spec.string(object.display().as_bytes()), spec),
            },
            Data::List(list) if list.as_bytes().is_some() && "sqxX".contains(spec.verb) => {
                (list.as_bytes().and_then(|bytes| spec.string(bytes)), spec)
            }
            Data::List(list) if list.is_nil() && spec.go_syntax => {
                (Some(format!("{}(nil)", list.type_name()).into()), spec)
            }
            Data::List(list) => {
                return self.members(data, ("[", "]"), list.items().iter().map(|item| (None, item)), spec);
            }
            Data::Map(map) => {
                let entries = map.entries();
                return self.members(data, ("map[", "]"), entries.iter().map(|(key, item)| (Some(&**key), item)), spec);
            }
            Data::Struct(value) => {
                let named = spec.field_names || spec.go_syntax;
                let fields = value.fields.iter().map(|(name, item)| (named.then_some(name.as_bytes()), item));
                return self.members(data, ("{", "}"), fields, spec);
            }
        };
        match printed {
            Some(bytes) => self.pad(&bytes, padding),
            None => self.bad_verb(data, spec)?,
        }
        Ok(())
    }

    fn members<'a>(
        &mut self,
        whole: &Data,
        (open, close): (&str, &str),
        members: impl Iterator<Item = (Option<&'a [u8]>, &'a Data)>,
        spec: Spec,
    ) -> Result<()> {
        if spec.go_syntax {
            self.text(whole.type_name());
        }
        let (open, separator, close) = if spec.go_syntax { ("{", ", ", "}") } else { (open, " ", close) };
        self.text(open);
        for (index, (key, item)) in members.enumerate() {
            self.text(if index > 0 { separator } else { "" });
            if let Some(key) = key {
                match whole {
                    Data::Map(_) => self.value(&key.into(), spec)?,
                    _ => self.out.extend_from_slice(key),
                }
                self.text(":");
            }
            self.value(item, spec)?;
        }
        self.text(close);
        Ok(())
    }
}
