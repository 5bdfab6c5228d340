//! Rewrites the few spellings that Go's scanner reads and libyaml's refuses.

use std::ops::Range;

use super::events::{Event, Parser, SyntaxError};
use crate::diagnostic::{Text, TextBuilder, limits};

/// The same content in spellings that libyaml reads, if `text` needs any change.
pub(super) fn mended(text: &Text) -> Option<Text> {
    let mut mended: Option<Text> = None;
    // Each change costs one more scan.
    for _ in 0..(limits::FILE_SIZE / text.as_str().len().max(1)).min(1000) {
        let current = mended.as_ref().unwrap_or(text);
        let Some((range, replacement)) = first_error(current.as_str()).and_then(|error| cure(current.as_str(), &error))
        else {
            break;
        };
        let mut builder = TextBuilder::default();
        builder.push_slice(current, 0..range.start);
        builder.push_generated(replacement.as_bytes(), current.origin_at(range.start));
        builder.push_slice(current, range.end..current.as_str().len());
        mended = Some(builder.finish().ok()?);
    }
    mended
}

fn first_error(text: &str) -> Option<SyntaxError> {
    let (mut parser, mut depth) = (Parser::new(text), 0);
    while depth <= limits::NESTING {
        match parser.next_event() {
            Err(error) => return Some(error),
            Ok((Event::StreamEnd, _)) => break,
            Ok((Event::MappingStart { .. } | Event::SequenceStart { .. }, _)) => depth += 1,
            Ok((Event::CollectionEnd, _)) => depth -= 1,
            Ok(_) => {}
        }
    }
    None
}

fn cure(text: &str, error: &SyntaxError) -> Option<(Range<usize>, String)> {
    let (at, rest) = (error.offset, text.get(error.offset..)?);
    let after_blanks = rest.trim_start_matches([' ', '\t']);
    match error.problem.as_str() {
        "found unknown escape character" if rest.starts_with("\\'") => Some((at..at + 2, "'".to_owned())),
        "found character that cannot start any token" if after_blanks.starts_with('#') => {
            Some((at..text.len() - after_blanks.len(), " ".to_owned()))
        }
        // `[system:, b]`
        "found unexpected ':'" => {
            let range = error.context.as_ref()?.1..at + 1;
            let scalar = text.get(range.clone())?.replace('\'', "''");
            Some((range, format!("'{scalar}'")))
        }
        _ => None,
    }
}
