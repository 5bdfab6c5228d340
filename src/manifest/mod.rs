//! Kubernetes objects: parse, compare, diff, readiness.

mod changes;

pub use changes::{Change, DiffOptions, Line, ObjectDiff};
