//! A scratch project with a fixed environment, and its own namespace on the test clusters.

mod cluster;
mod gateway;
pub mod objects;
mod process;
mod project;

pub use cluster::{Helm, unpacked};
pub use gateway::{Fate, Gateway};
pub use process::{Outcome, Running, eventually};
pub use project::Project;

/// Makes `fn name(project: Project) { … }` two tests, `name::helm3` and `name::helm4`, each on the clusters.
macro_rules! with_each_helm {
    ($(fn $name:ident($($project:ident)+: Project) $body:block)+) => {$(
        mod $name {
            use super::*;

            fn scenario($($project)+: Project) $body

            #[test]
            fn helm3() {
                scenario(Project::on_clusters($crate::support::Helm::V3));
            }

            #[test]
            fn helm4() {
                scenario(Project::on_clusters($crate::support::Helm::V4));
            }
        }
    )+};
}
