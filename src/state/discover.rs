//! Finds the state files that a run starts from, or that a folder stands for.

use std::path::{Path, PathBuf};

use super::field::Spanned;
use super::place::glob;
use super::rules::Rules;
use super::world::World;
use crate::diagnostic::{Diagnostic, Origin, Result};

/// In the order of preference. The Jinja name counts only when helmfile would find nothing.
pub const DEFAULT_NAMES: [&str; 3] = ["helmfile.yaml", "helmfile.yaml.gotmpl", "helmfile.d"];
pub const JINJA_NAME: &str = "helmfile.yaml.j2";
/// What helmfile 0.x takes where there is no helmfile.yaml.
pub const OLD_NAME: &str = "charts.yaml";

/// The state file or folder of `folder`, when no `--file` is given.
pub fn default_state(world: &dyn World, folder: &Path, rules: Rules) -> Result<&'static str> {
    let exists = |name: &&str| world.file_type(&folder.join(name)).is_ok_and(|kind| kind.is_some());
    let none = || Diagnostic::new(format!("there is no {} in this folder", DEFAULT_NAMES.join(" or ")));
    match DEFAULT_NAMES.into_iter().filter(exists).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] if exists(&JINJA_NAME) => Ok(JINJA_NAME),
        [] if exists(&OLD_NAME) && rules.is_old() => Ok(OLD_NAME),
        [] if exists(&OLD_NAME) => {
            Err(rules.suspect_old_project(none().hint(format!("rename {OLD_NAME} to helmfile.yaml"))))
        }
        [] => Err(none().hint("name a state file with --file, or start a project with `orch create`")),
        ref several => Err(Diagnostic::new(format!("this folder has both {}", several.join(" and ")))
            .hint("remove one, or choose with --file")),
    }
}

/// The file itself, or the state files directly inside a folder.
pub(super) fn state_files(world: &dyn World, path: &Path) -> Result<Vec<PathBuf>> {
    if !matches!(world.file_type(path), Ok(Some(true))) {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for pattern in ["*.y*ml", "*.y*ml.gotmpl", "*.y*ml.j2"] {
        files.extend(glob(world, path, &Spanned::new(pattern, &Origin::default()))?);
    }
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}
