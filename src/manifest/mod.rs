//! Kubernetes objects: parse, compare, diff, readiness.

mod address;
pub mod alternatives;
pub mod at_start;
pub mod by_hand;
mod changes;
pub mod claim_size;
pub mod crd;
pub mod crd_change;
pub mod crd_revert;
mod diff;
pub mod drift;
mod gist;
mod images;
mod live;
pub mod managers;
mod merge_keys;
mod object;
mod object_change;
pub mod operation;
pub mod patch;
mod pod;
pub mod quantity;
mod reader;
mod readiness;
mod redact;
pub mod repeats;
pub mod revert;
pub mod rewrite;
mod secret_content;
mod secret_places;
pub mod strays;
pub mod successor;
pub mod unmet;
pub mod unpatchable;
pub mod waiting;
pub mod workload;

pub use address::Address;
pub use changes::{Change, DiffOptions, Line, ObjectDiff};
pub use crd::CrdSpec;
pub use crd_change::{CrdChange, CrdPart, some_of, some_parts};
pub use diff::{diff, diff_live};
pub use gist::{Gist, Only};
pub use images::{images, images_in};
pub use live::{LiveObject, Metadata};
pub use object::{
    Manifest, Object, ObjectRef, Owner, RELEASE_NAME, RELEASE_NAMESPACE, group_of, holds_crds, without_own_sources,
};
pub use object_change::{ObjectChange, object_changes};
pub use pod::{Pod, Pods};
pub use reader::{read, read_exactly};
pub use readiness::{CommonStatus, Readiness, readiness};
pub use secret_content::{SecretData, content_of};
pub use secret_places::{SecretPlaces, mark_of_every_object, mark_of_exactness};
pub use workload::{Scale, WorkloadSpec};
