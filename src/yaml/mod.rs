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

pub use emit::emit;
pub use encoding::decode;
pub use resolve::{old_boolean, plain_scalar};

use crate::diagnostic::{Result, Text};
use crate::value::Value;

/// Which Go library to read like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// helmfile's: `yes` is a string, a date is a time, and a duplicate key is an error.
    #[default]
    V3,
    /// Helm's and Kubernetes': `yes` is a boolean, a date is a string, and the last duplicate key wins.
    V2,
}

/// Every document of `text`. An empty document is null.
pub fn parse_all(text: &Text, dialect: Dialect) -> Result<Vec<Value>> {
    as_go_scans(text, |text| {
        let mut loader = load::Loader::new(text, dialect);
        std::iter::from_fn(|| loader.next_document().transpose()).collect()
    })
}

/// The first document of `text`, or null. Later documents are not read.
pub fn parse(text: &Text, dialect: Dialect) -> Result<Value> {
    as_go_scans(text, |text| Ok(load::Loader::new(text, dialect).next_document()?.unwrap_or_default()))
}

fn as_go_scans<T>(text: &Text, read: impl Fn(&Text) -> Result<T>) -> Result<T> {
    read(text).or_else(|error| mend::mended(text).map_or(Err(error), |mended| read(&mended)))
}
