//! Turns a file's bytes into text.

use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Origin, Result, Source};

/// UTF-8, or UTF-16 with a byte order mark. The mark is dropped, and CRLF becomes LF.
pub fn decode(name: &str, bytes: &[u8]) -> Result<Arc<Source>> {
    let (text, encoding, damaged) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n");
    let fault = if damaged { text.find(char::REPLACEMENT_CHARACTER) } else { None };
    let source = Source::new(name, text);
    match fault {
        None => Ok(source),
        Some(offset) => Err(Diagnostic::new(format!("this file is not valid {}", encoding.name()))
            .at(&Origin::new(&source, offset))
            .hint("save it as UTF-8")),
    }
}
