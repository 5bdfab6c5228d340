//! Turns state files into resolved releases: parts, bases, environments and nesting.

pub mod field;
mod schema;
pub mod section;

pub use field::Spanned;
pub use schema::*;
