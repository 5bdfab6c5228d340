//! `orch build`

use std::sync::Arc;

use clap::Args;

use crate::cli::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result, mask};
use crate::graph::Node;
use crate::project::capture;
use crate::project::flags::Flags;
use crate::project::secret_content::SecretContent;
use crate::project::visit::{HookLevel, Visit};
use crate::project::{Services, Workspace};
use crate::state::field::Field;
use crate::state::{Release, ReleaseSpec, StateFile, StateSpec};
use crate::value::{Kind, Value};
use crate::yaml;

/// The keys of a state file beneath which everything may reach a chart.
const VALUE_KEYS: [&str; 7] =
    ["values", "renderedvalues", "set", "setString", "jsonPatches", "strategicMergePatches", "transformers"];
/// Neither orch nor helmfile knows this key, so both refuse to deploy a mask as a password.
const NOT_TO_BE_DEPLOYED: &str = "masksSecretsAndCannotBeDeployed";

#[derive(Args)]
pub struct Build {
    /// Put the content of each values file in place of its name
    #[arg(long)]
    embed_values: bool,
    #[command(flatten)]
    secrecy: Secrecy,
}

/// For a command that prints what state files hold.
#[derive(Args, Clone, Copy)]
pub(super) struct Secrecy {
    /// Show the values that charts put into Secrets, and render no chart to find them
    #[arg(long)]
    show_secrets: bool,
}

impl Secrecy {
    /// Adds the Secrets of the releases in these files, selected or not: they all see their file's state values.
    pub async fn learn(
        self,
        mut content: SecretContent,
        workspace: &Workspace,
        slots: &[usize],
        as_printed: &[Node],
    ) -> Result<SecretContent> {
        if self.show_secrets {
            return Ok(content);
        }
        let others = workspace.graph.nodes().filter(|node| slots.contains(&node.slot));
        let others = others.filter(|node| as_printed.is_empty() || !node.is_listed());
        let nodes = Vec::from_iter(as_printed.iter().chain(others).cloned());
        let sketch = move |services: &Services| {
            content.add_sketches(services, &nodes);
            Ok(content)
        };
        workspace.services.compute(sketch).await
    }
}

impl Build {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags::default())?;
        let (mut files, mut content) = (Vec::new(), SecretContent::default());
        let evaluate = async |workspace: &Workspace, slots: &[usize]| {
            let mut as_printed = Vec::new();
            for slot in slots {
                let Some(file) = workspace.project.slots[*slot].file() else { continue };
                let mut nodes = Vec::from_iter(workspace.listed(*slot).cloned());
                if self.embed_values {
                    nodes = services.compute(move |services| embedded(services, nodes)).await?;
                }
                files.push((file.clone(), Vec::from_iter(nodes.iter().map(|node| node.release.spec.clone()))));
                as_printed.extend(nodes);
            }
            content = self.secrecy.learn(std::mem::take(&mut content), workspace, slots, &as_printed).await?;
            Ok(())
        };
        let visit = Visit { command: "build", needs: None, hooks: HookLevel::Charts };
        let workspace = visit.files(&services, evaluate).await?;

        // A file's values may reach the chart of a later one.
        for (file, releases) in files {
            invocation.console.data(&invocation.about_all(), &document(&services, &file, releases, &content));
        }
        Ok(invocation.status_of_listed(&workspace))
    }
}

fn embedded(services: &Services, mut nodes: Vec<Node>) -> Result<Vec<Node>> {
    for node in &mut nodes {
        let spec = capture::embedded(services, node)?;
        Arc::<Release>::make_mut(&mut node.release).spec = spec;
    }
    Ok(nodes)
}

/// The evaluated file, with these releases. It is masked before it is laid out, so that it stays valid YAML.
pub fn document(services: &Services, file: &StateFile, releases: Vec<ReleaseSpec>, content: &SecretContent) -> String {
    let mut spec = StateSpec { releases, ..file.spec.clone() };
    // What they give is in the releases by now, and would be applied twice if this were read again.
    (spec.bases, spec.templates, spec.default_inherit) = Default::default();
    for release in &mut spec.releases {
        (release.inherit, release.values_template, release.set_template) = Default::default();
    }
    for repository in spec.repositories.iter_mut().filter(|repository| !repository.password.is_empty()) {
        mask::register(&std::mem::replace(&mut repository.password, mask::MASK.to_owned()));
    }
    let name = file.path.strip_prefix(&file.place.working_folder).unwrap_or(&file.path).to_string_lossy();
    (spec.built_from, spec.built_with) = (name.into_owned(), file.values.clone());

    let real = spec.encode();
    let masked = with_values_changed(&real, &|values| {
        content.find_in(std::slice::from_ref(values));
        content.masked(values, &file.secrets)
    });
    let masked = content.without_copies(&masked, &file.secrets);

    let mut text = yaml::emit(&masked);
    if masked != real {
        services.warn(Diagnostic::new("secrets are masked in this output, so do not deploy from it"));
        text += &format!("{NOT_TO_BE_DEPLOYED}: true\n");
    }
    format!("---\n#  Source: {}\n\n{text}", file.path.display())
}

/// With `change` applied to whatever stands beneath one of the [`VALUE_KEYS`].
fn with_values_changed(part: &Value, change: &impl Fn(&Value) -> Value) -> Value {
    match &part.kind {
        Kind::List(items) => Vec::from_iter(items.iter().map(|item| with_values_changed(item, change))).into(),
        Kind::Map(map) => Value::from_iter(map.iter().map(|(key, item)| match VALUE_KEYS.contains(&key.as_str()) {
            true => (key.clone(), change(item)),
            false => (key.clone(), with_values_changed(item, change)),
        })),
        _ => part.clone(),
    }
}
