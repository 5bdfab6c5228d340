//! Go's complex numbers. A template can write and print one, but has nothing to calculate with it.

use super::{Args, Data, Object, Signature, fmt, literal};
use crate::diagnostic::{Diagnostic, Result};
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Complex {
    real: f64,
    imaginary: f64,
}

impl Complex {
    pub const TYPE: &str = "complex128";

    /// Reads `2i` or `1+2i`.
    pub fn parse(word: &str) -> Option<Self> {
        let parts = word.strip_suffix('i')?;
        let with_real =
            |(sign, _)| Some((literal::parse_float(&parts[..sign])?, literal::parse_float(&parts[sign..])?));
        let alone = literal::parse_float(parts).map(|imaginary| (0.0, imaginary));
        let (real, imaginary) = alone.or_else(|| parts.match_indices(['+', '-']).take(3).find_map(with_real))?;
        Some(Self { real, imaginary })
    }

    pub fn is_zero(self) -> bool {
        self.real == 0.0 && self.imaginary == 0.0
    }
}

impl Object for Complex {
    fn type_name(&self) -> &'static str {
        Self::TYPE
    }

    fn display(&self) -> String {
        let [real, imaginary] = [self.real, self.imaginary]
            .map(|part| fmt::display(&Data::Float(part)).unwrap_or_default().text().into_owned());
        let sign = if imaginary.starts_with('-') { "" } else { "+" };
        format!("({real}{sign}{imaginary}i)")
    }

    fn encoded(&self) -> Value {
        self.display().as_str().into()
    }

    fn methods(&self) -> &'static [(&'static str, Signature)] {
        &[]
    }

    fn call(&self, method: &str, _: &Args) -> Result<Data> {
        Err(Diagnostic::new(format!("a complex number has no method `{method}`")))
    }

    fn json(&self) -> Result<Option<Data>> {
        Err(Diagnostic::new("JSON cannot hold a complex number"))
    }
}
