//! Reads and writes YAML as the Go library in helmfile does.

use crate::diagnostic::{Result, Text};
use crate::value::Value;

/// Which Go library to behave like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// helmfile's default: `yes` is a string, and a duplicate key is an error.
    #[default]
    V3,
    /// Helm's and Kubernetes' own, and helmfile's under `HELMFILE_GO_YAML_V3=false`:
    /// `yes` is a boolean, and the last duplicate key wins.
    V2,
}

/// Every document of `text`. An empty document is null.
pub fn parse_all(text: &Text, dialect: Dialect) -> Result<Vec<Value>> {
    todo!()
}

/// The first document of `text`, or null. Later documents are not read.
pub fn parse(text: &Text, dialect: Dialect) -> Result<Value> {
    todo!()
}

/// The bytes that helmfile's `toYaml` gives: sorted keys, and a final newline.
pub fn emit(value: &Value, dialect: Dialect) -> String {
    todo!()
}

/// A file's bytes as text: UTF-8, or UTF-16 with a byte order mark. The mark is dropped, and CRLF becomes LF.
pub fn decode(name: &str, bytes: &[u8]) -> Result<std::sync::Arc<crate::diagnostic::Source>> {
    todo!()
}
