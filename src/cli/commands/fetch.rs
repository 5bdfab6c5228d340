//! `orch fetch`

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;

use super::{Concurrency, build};
use crate::cli::{Invocation, Status, path_template};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::Node;
use crate::project::Services;
use crate::project::capture;
use crate::project::flags::Flags;
use crate::project::visit::{HookLevel, Visit};
use crate::state::{ReleaseSpec, Spanned, World};

const USUAL_FOLDER: &str = "{{ .OutputDir }}/{{ .Release.Namespace }}/{{ .Release.KubeContext }}/{{ .Release.Name }}/\
                            {{ .ChartName }}/{{ or .Release.Version \"latest\" }}";

#[derive(Args)]
pub struct Fetch {
    /// Unpack the charts in this folder; without it, they are only cached
    #[arg(long, value_name = "FOLDER")]
    output_dir: Option<String>,
    /// A Go template for each chart's folder, with .OutputDir, .ChartName, .Release and .Environment
    #[arg(long, value_name = "TEMPLATE")]
    output_dir_template: Option<String>,
    /// Print the state file with the fetched folders as its charts
    #[arg(long, requires = "output_dir")]
    write_output: bool,
    #[command(flatten)]
    secrecy: build::Secrecy,
    #[command(flatten)]
    concurrency: Concurrency,
}

impl Fetch {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags { concurrency: self.concurrency.limit, ..Flags::default() })?;
        let (command, mut folders) = (Arc::new(self), HashMap::new());
        let fetch = |services: Arc<Services>, node: Node| {
            let command = command.clone();
            async move { services.compute(move |services| command.fetch(services, &node)).await }
        };
        let note = |node: &Node, folder: Result<Option<PathBuf>>| {
            let folder = folder.map_err(|error| error.context(&node.id))?;
            let place = folder.as_ref().map_or_else(|| "the cache".to_owned(), |folder| services.world.display(folder));
            services.inform(format!("fetched the chart of {} to {place}", node.id));
            folders.extend(folder.map(|folder| (node.id.clone(), folder)));
            Ok(())
        };
        let workspace =
            Visit { command: "pull", needs: None, hooks: HookLevel::Charts }.releases(&services, fetch, note).await?;
        if command.write_output {
            let [slot] = &workspace.project.slots[..] else {
                return Err(
                    Diagnostic::new("--write-output needs a project of one state file").hint("choose one with --file")
                );
            };
            let release = |node: &Node| {
                let fetched = folders.get(&node.id).map(|folder| Spanned::new(folder.to_string_lossy(), node.origin()));
                ReleaseSpec {
                    chart: fetched.unwrap_or_else(|| node.release.spec.chart.clone()),
                    ..node.release.spec.clone()
                }
            };
            let content = command.secrecy.learn(Default::default(), &workspace, &[0], &[]).await?;
            let releases = workspace.listed(0).map(release).collect();
            let document = slot.file().map(|file| build::document(&services, file, releases, &content));
            invocation.console.data(&invocation.about_all(), &document.unwrap_or_default());
        }
        Ok(invocation.status_of_listed(&workspace))
    }

    fn fetch(&self, services: &Services, node: &Node) -> Result<Option<PathBuf>> {
        let chart = services.world.sources.chart(&capture::chart_request(services, node))?;
        let (parent, template) = (self.output_dir.as_deref().unwrap_or_default(), self.output_dir_template.as_deref());
        let Some(template) = template.or((!parent.is_empty()).then_some(USUAL_FOLDER)) else { return Ok(None) };
        let written = node.file.chart_of(&node.release);
        let is_named = !written.contains("://") && !node.file.place.folder.join(&written.text).exists();
        let fields = [("OutputDir", parent), ("ChartName", chart_name(node, is_named).unwrap_or(&chart.name))];
        let mut folder = path_template::render(services, node, "--output-dir-template", template, &fields)?;
        // `helm pull --untar`, which helmfile uses, adds a folder of the chart's name.
        if is_named || written.starts_with("oci://") {
            folder.push(&chart.name);
        }
        services.world.sources.copy_chart(&chart, &folder)?;
        Ok(Some(folder))
    }
}

/// `.ChartName` for a chart from a repository or a registry. helmfile leaves a registry's name out.
fn chart_name(node: &Node, is_named: bool) -> Option<&str> {
    let written = &node.file.chart_of(&node.release).text;
    if written.starts_with("oci://") {
        return written.rsplit('/').next()?.split([':', '@']).next();
    }
    let is_registry = |name: &str| node.file.spec.repositories.iter().any(|known| known.oci && *known.name == *name);
    match written.split_once('/') {
        Some((repository, name)) if is_registry(repository) => Some(name),
        _ => is_named.then_some(written),
    }
}
