//! `orch template`

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;

use super::HelmFlags;
use crate::cli::manifest_files::ManifestFiles;
use crate::cli::output_file::Readers;
use crate::cli::{Invocation, Status, path_template};
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::cannot;
use crate::graph::Node;
use crate::helm::{self, Printed};
use crate::project::Services;
use crate::project::capture;
use crate::project::environments;
use crate::project::flags::{Flags, NeedsFlags, RenderFlags, ValueFlags};
use crate::project::visit::{HookLevel, Visit};

pub const EXAMPLES: &str = "\
Examples:
  orch -l name=api template --show-only templates/deployment.yaml
  orch -e prod template --include-crds --output-dir \"$PWD/manifests\"";

const USUAL_FOLDER: &str = "{{ .OutputDir }}/{{ .State.BaseName }}-{{ .State.AbsPathSHA1 }}-{{ .Release.Name }}";

#[derive(Args)]
pub struct Template {
    #[command(flatten)]
    output: Output,
    /// The Kubernetes version that charts see
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    #[arg(long, hide = true)]
    skip_cleanup: bool,
    #[command(flatten)]
    helm: HelmFlags,
    #[command(flatten)]
    needs: NeedsFlags,
    #[command(flatten)]
    values: ValueFlags,
    #[command(flatten)]
    render: RenderFlags,
}

#[derive(Args)]
struct Output {
    /// Write the manifests to files in this folder
    #[arg(long, value_name = "FOLDER")]
    output_dir: Option<String>,
    /// A Go template for each release's folder, with .OutputDir, .State, .Release and .Environment
    #[arg(long, value_name = "TEMPLATE")]
    output_dir_template: Option<String>,
    /// Also render the CRDs in each chart's crds/ folder
    #[arg(long)]
    include_crds: bool,
    /// Leave out the charts' hooks
    #[arg(long)]
    no_hooks: bool,
    /// Leave out the charts' tests
    #[arg(long)]
    skip_tests: bool,
    /// Render only this template of each chart
    #[arg(long, value_name = "FILE")]
    show_only: Vec<String>,
}

/// One release's manifests.
struct Manifests {
    printed: Printed,
    /// Under `--output-dir`.
    files: Option<(ManifestFiles, PathBuf)>,
    readers: Readers,
}

impl Template {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let Self { output, kube_version, helm, needs, values, render, .. } = self;
        let services =
            invocation.start(Flags { kube_version, drop_crds: !output.include_crds, values, render, ..helm.into() })?;
        services.warm_up_helm();
        let output = Arc::new(output);
        let visit = Visit { command: "template", needs: Some(needs.policy()), hooks: HookLevel::All };
        let print = |node: &Node, manifests: Result<Manifests>| {
            let Printed { stdout, stderr } =
                manifests.and_then(Manifests::written).map_err(|error| error.context(&node.id))?;
            if !stderr.trim().is_empty() {
                services.warn(Diagnostic::new(format!("helm: {}", stderr.trim())));
            }
            invocation.console.unmasked_result(&stdout);
            Ok(())
        };
        let names = environments::chosen(&services).await?;
        let names_each = output.output_dir_template.as_ref().is_some_and(|text| text.contains(".Environment"));
        if names.len() > 1 && (output.output_dir.is_some() || output.output_dir_template.is_some()) && !names_each {
            return Err(Diagnostic::new("the environments would write over each other's manifests")
                .hint("put `{{ .Environment.Name }}` in --output-dir-template"));
        }

        let mut workspaces = Vec::new();
        for name in &names {
            let render = |services, node| output.clone().render(services, node);
            workspaces.push(visit.releases_of(name, &services, render, print).await?);
        }
        Ok(invocation.status_of_any(&workspaces, Invocation::status_of))
    }
}

impl Manifests {
    /// What is left to print.
    fn written(self) -> Result<Printed> {
        let Some((files, folder)) = self.files else { return Ok(self.printed) };
        Ok(Printed { stdout: files.write(&folder, self.readers)?, ..self.printed })
    }
}

impl Output {
    async fn render(self: Arc<Self>, services: Arc<Services>, node: Node) -> Result<Manifests> {
        let mut arguments = self.arguments(&services);
        let prepare =
            move |services: &Services| Ok((capture::offline(services, &node)?, self.folder(services, &node)?));
        let (prepared, folder) = services.compute(prepare).await?;
        let input = &prepared.input;
        // A patch or one of helm's arguments may bring a secret that the values lack.
        let is_given = |argument: helm::arguments::Argument| input.secrets.is_in_field(&argument.value);
        let has_secrets =
            !input.secret_paths.is_empty() || input.secrets.has_any() || input.settings.arguments().any(is_given);
        let readers = if has_secrets { Readers::Owner } else { Readers::Usual };
        let renderer = services.engine.renderer(input);
        let Some(folder) = folder else {
            return Ok(Manifests { printed: renderer.template(&arguments).await?, files: None, readers });
        };

        // Helm 3 writes its files before the post-renderer runs.
        let names_one = input.settings.template_args.iter().any(|word| word.starts_with("--post-renderer"));
        if names_one || input.settings.effective().post_renders {
            let printed = renderer.template(&arguments).await?;
            return Ok(Manifests { files: Some((ManifestFiles::split(&printed.stdout), folder)), printed, readers });
        }

        // Helm would add hooks to the files of an earlier run, and let anyone read what it writes.
        let scratch = services.scratch_folder()?;
        arguments.push(format!("--output-dir={}", scratch.display()));
        let printed = renderer.template(&arguments).await?;
        Ok(Manifests { files: Some((ManifestFiles::read(&scratch)?, folder)), printed, readers })
    }

    fn arguments(&self, services: &Services) -> Vec<String> {
        let switches = [
            (self.include_crds, "--include-crds"),
            (self.no_hooks, "--no-hooks"),
            (self.skip_tests, "--skip-tests"),
            (services.flags.render.validate, "--validate"),
        ];
        let mut arguments: Vec<String> =
            switches.into_iter().filter(|(on, _)| *on).map(|(_, flag)| flag.to_owned()).collect();
        arguments.extend(self.show_only.iter().map(|file| format!("--show-only={file}")));
        arguments
    }

    fn folder(&self, services: &Services, node: &Node) -> Result<Option<PathBuf>> {
        let (parent, template) = (self.output_dir.as_deref().unwrap_or_default(), self.output_dir_template.as_deref());
        let template = template.filter(|text| !text.is_empty()).or((!parent.is_empty()).then_some(USUAL_FOLDER));
        let Some(template) = template else { return Ok(None) };

        let folder =
            path_template::render(services, node, "--output-dir-template", template, &[("OutputDir", parent)])?;
        std::fs::create_dir_all(&folder).map_err(cannot("create", &folder))?;
        Ok(Some(folder))
    }
}
