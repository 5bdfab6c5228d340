//! Reads and writes YAML as the Go library in helmfile does.

mod emit;
mod encoding;
pub mod events;
mod key_order;
mod load;
mod mend;
mod resolve;
mod scalar_style;
#[cfg(test)]
pub mod tests;

pub use emit::{emit, emit_as};
pub use encoding::decode;
pub use resolve::{old_boolean, plain_scalar};

use self::load::{Loader, Repeats};
use crate::diagnostic::{Origin, Result, Text};
use crate::value::{Key, Value};

/// Which Go library to read like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// helmfile's: `yes` is a string, a date is a time, and a duplicate key is an error.
    #[default]
    V3,
    /// That of Helm, Kubernetes and helmfile 0.x: `yes` is a boolean, a date is a string, and the last duplicate key wins.
    V2,
}

/// Every document of `text`. An empty document is null.
pub fn parse_all(text: &Text, dialect: Dialect) -> Result<Vec<Value>> {
    as_go_scans(text, |text| Loader::new(text, dialect).documents())
}

/// The same for a state file, in which either library refuses a repeated key.
pub fn parse_strictly(text: &Text, dialect: Dialect) -> Result<Vec<Value>> {
    as_go_scans(text, |text| Loader::new(text, dialect).with(Repeats::Refused).documents())
}

/// Each key that the older library drops because its map has it again, and the key that wins.
pub fn repeated_keys(text: &Text) -> Vec<(Key, Key)> {
    parse_with_repeats(text, Dialect::V2).map(|(_, repeated)| repeated).unwrap_or_default()
}

type Repeated = Vec<(Key, Key)>;

/// [`parse_all`] and [`repeated_keys`] in one reading.
pub fn parse_with_repeats(text: &Text, dialect: Dialect) -> Result<(Vec<Value>, Repeated)> {
    as_go_scans(text, |text| {
        let repeats = if dialect == Dialect::V2 { Repeats::Noted } else { Repeats::Refused };
        let mut loader = Loader::new(text, dialect).with(repeats);
        loader.documents().map(|documents| (documents, loader.repeated))
    })
}

/// The first document, and any text that is neither part of it nor a further document, with the place where that
/// begins. There is some when the first key is indented. Go's libraries never read so far.
pub fn parse_start(text: &Text, dialect: Dialect) -> Result<(Value, Option<(Origin, Text)>)> {
    as_go_scans(text, |text| {
        let mut loader = Loader::new(text, dialect);
        let document = loader.next_document()?.unwrap_or_default();
        let from_its_line = |offset: usize| {
            let content = text.as_str();
            let start = content[..content.floor_char_boundary(offset)].rfind('\n').map_or(0, |end| end + 1);
            (text.origin_at(offset), text.slice(start..content.len()))
        };
        Ok((document, loader.stray_text().map(from_its_line)))
    })
}

/// The first document of `text`, or null. Later documents are not read.
pub fn parse(text: &Text, dialect: Dialect) -> Result<Value> {
    as_go_scans(text, |text| Ok(Loader::new(text, dialect).next_document()?.unwrap_or_default()))
}

/// The same as Helm reads it, but maps below `depth` keep only what JSON may be unable to hold.
pub fn parse_top(text: &Text, depth: usize) -> Result<Value> {
    as_go_scans(text, |text| Ok(Loader::new(text, Dialect::V2).keeping(depth).next_document()?.unwrap_or_default()))
}

fn as_go_scans<T>(text: &Text, read: impl Fn(&Text) -> Result<T>) -> Result<T> {
    read(text).or_else(|error| mend::mended(text).map_or(Err(error), |mended| read(&mended)))
}
