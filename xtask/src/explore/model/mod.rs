//! What a history is made of. Nothing here touches a file or a cluster.

mod edit;
mod manifest;
mod object;
mod project;
mod run;
mod secret;
mod step;

pub use edit::{Edit, Farewell, Repository};
pub use manifest::{ANY, Blanks, Fill, GENERATED, WORD};
pub use object::{Kind, Object, Role, Trait};
pub use project::{Cluster, Layout, Project, Release, Setting, Source, Target};
pub use run::{Command, Consent, Fault, Flag, Harm, Moment, Requests, Run, Upset};
pub use secret::{CONTENT, Encoding, PUBLIC, REFERENCED};
pub use step::{ByHand, ByHelm, Helm, History, Step};
