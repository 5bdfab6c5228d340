//! One release and its cluster: plan, lock, repair, run helm, verify.
//!
//! A release that has work goes through `plan`, `lock`, `look_again`, `execute`, `verify` and `Guard::release`.
//! One that has none needs only `plan` and `stamp`.

mod crds;
mod engine;
mod execute;
mod explain;
mod input;
mod lease;
mod marks;
mod plan;
mod probe;
mod render;
mod repair;
mod rollback;
mod survey;
mod sweep;
mod target;
mod track;
mod transfer;
mod verify;

pub use engine::{Engine, Event, Options};
pub use execute::Executed;
pub use input::{ChartFiles, Input, Intent};
pub use lease::Guard;
pub use plan::{Action, ReleasePlan};
pub use track::Tracking;
