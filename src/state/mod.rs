//! Turns state files into resolved releases: parts, bases, environments and nesting.

mod discover;
mod environment;
pub mod field;
mod file;
mod hcl;
mod inherit;
mod layers;
mod leftovers;
mod opening;
mod overrides;
mod parts;
mod place;
mod project;
mod release_template;
mod release_values;
mod schema;
pub mod section;
mod set_entries;
mod state_values;
mod world;

pub use discover::{DEFAULT_NAMES, JINJA_NAME, default_state};
pub use environment::DEFAULT_ENVIRONMENT;
pub use field::Spanned;
pub use file::{Release, StateFile};
pub use opening::{Opened, Options};
pub use overrides::{parse_set_flags, split_key};
pub use place::clean;
pub use project::{FileKey, Project, Slot, Stale};
pub use release_values::{Layer, ReleaseValues, ValueFlags, ValuesReader};
pub use schema::*;
pub use set_entries::{Assignment, SetFlag, unescape};
pub use world::{Evaluator, Level, World};
