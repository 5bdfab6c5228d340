//! Go's `text/template`. Every function but the built-in ones comes from the caller.

mod arguments;
pub mod budget;
mod builtins;
mod collections;
mod complex;
mod convert;
mod data;
mod execute;
pub mod fmt;
mod frame;
pub mod json;
mod layout;
mod lex;
mod literal;
mod mentions;
mod number;
mod parse;
pub mod time;
mod tree;
mod watch;

pub use arguments::{Args, Signature};
pub use collections::{Dict, Elements, List, MapType, NamedList};
pub use convert::FieldCase;
pub use data::{Bytes, Data, IntType, Object};
pub use execute::{Executor, Names, Origins, Runtime, Site, Unit};
pub use literal::{is_printable, parse_float, parse_int, quote};
pub use mentions::Mention;
pub use parse::{Library, parse};
pub use tree::Template;
pub use watch::Watch;
