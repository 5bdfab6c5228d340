//! Go's `text/template`, with `missingkey=error`. Every function but the built-in ones comes from the caller.

mod arguments;
pub mod budget;
mod builtins;
mod collections;
mod convert;
mod data;
mod execute;
pub mod fmt;
mod layout;
mod lex;
mod literal;
mod number;
mod parse;
pub mod time;
mod tree;

pub use arguments::{Args, Signature};
pub use collections::{Dict, List};
pub use convert::FieldCase;
pub use data::{Bytes, Data, IntType, Object};
pub use execute::{Executor, Runtime, Site, Unit};
pub use literal::{parse_float, parse_int, quote};
pub use parse::{Library, parse};
pub use tree::Template;
