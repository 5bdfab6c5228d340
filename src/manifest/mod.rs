//! Kubernetes objects: parse, compare, diff, readiness.

pub mod by_hand;
mod changes;
mod diff;
pub mod drift;
mod gist;
mod object;
pub mod patch;
mod quantity;
mod readiness;
mod redact;
pub mod repeats;
pub mod rewrite;
mod secret_content;
pub mod strays;
pub mod successor;
pub mod unpatchable;

pub use changes::{Change, DiffOptions, Line, ObjectDiff};
pub use diff::{diff, diff_live};
pub use gist::{Gist, Only};
pub use object::{
    Manifest, Object, ObjectRef, Owner, group_of, holds_crds, images, is_kept, items, owner_of, text,
    without_own_sources,
};
pub use readiness::{Readiness, pod_troubles, readiness, selects};
pub use secret_content::SecretContent;
