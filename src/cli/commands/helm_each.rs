//! `orch status`, `test`, `lint` and `unittest`: one helm command for each release, through to the last.

use std::path::{Component, Path};
use std::sync::Arc;

use clap::Args;

use super::HelmFlags;
use crate::cli::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::Inspection;
use crate::graph::{NeedsPolicy, Node};
use crate::helm::Printed;
use crate::project::Services;
use crate::project::capture;
use crate::project::environments;
use crate::project::flags::{Flags, NeedsFlags, ValueFlags, seconds};
use crate::project::visit::{HookLevel, Visit};

#[derive(Args)]
pub struct ReleaseStatus {
    #[command(flatten)]
    helm: HelmFlags,
}

#[derive(Args)]
pub struct Test {
    /// Show the logs of the test pods
    #[arg(long)]
    logs: bool,
    /// How long to wait for each test [default: the release's timeout]
    #[arg(long, value_name = "SECONDS", value_parser = seconds())]
    timeout: Option<u64>,
    #[arg(long, hide = true)]
    cleanup: bool,
    #[command(flatten)]
    helm: HelmFlags,
}

#[derive(Args)]
pub struct Lint {
    #[command(flatten)]
    helm: HelmFlags,
    #[command(flatten)]
    needs: NeedsFlags,
    #[command(flatten)]
    values: ValueFlags,
}

#[derive(Args)]
pub struct Unittest {
    /// Stop at the first test that fails
    #[arg(long)]
    fail_fast: bool,
    /// Show the plugin's own debug output
    #[arg(long)]
    debug_plugin: bool,
    #[command(flatten)]
    rest: Lint,
}

struct Each {
    command: &'static str,
    verb: Inspection,
    needs: NeedsPolicy,
    arguments: Vec<String>,
    fail_fast: bool,
    colour: bool,
}

fn switches<const N: usize>(switches: [(bool, &str); N]) -> Vec<String> {
    switches.into_iter().filter(|(on, _)| *on).map(|(_, flag)| flag.to_owned()).collect()
}

impl ReleaseStatus {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        Each::new("status", Inspection::Status).run(invocation, self.helm.into()).await
    }
}

impl Test {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let mut flags = Flags::from(self.helm);
        flags.upgrade.timeout = self.timeout;
        Each { arguments: switches([(self.logs, "--logs")]), ..Each::new("test", Inspection::Test) }
            .run(invocation, flags)
            .await
    }
}

impl Lint {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        self.run_as(invocation, Each::new("lint", Inspection::Lint)).await
    }

    async fn run_as(self, invocation: &mut Invocation, each: Each) -> Result<Status> {
        Each { needs: self.needs.policy(), ..each }
            .run(invocation, Flags { values: self.values, ..self.helm.into() })
            .await
    }
}

impl Unittest {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let arguments = switches([(self.fail_fast, "--failfast"), (self.debug_plugin, "--debugPlugin")]);
        let colour = invocation.global.colour() == Some(true);
        self.rest
            .run_as(
                invocation,
                Each { arguments, fail_fast: self.fail_fast, colour, ..Each::new("unittest", Inspection::Unittest) },
            )
            .await
    }
}

impl Each {
    fn new(command: &'static str, verb: Inspection) -> Self {
        Self { command, verb, needs: NeedsPolicy::default(), arguments: Vec::new(), fail_fast: false, colour: false }
    }

    fn reads_the_chart(&self) -> bool {
        matches!(self.verb, Inspection::Lint | Inspection::Unittest)
    }

    async fn run(self, invocation: &mut Invocation, flags: Flags) -> Result<Status> {
        let (services, each, mut failures) = (invocation.start(flags)?, Arc::new(self), 0);
        let hooks = if each.reads_the_chart() { HookLevel::All } else { HookLevel::Charts };
        let visit = Visit { command: each.command, needs: Some(each.needs), hooks };
        let mut print = |node: &Node, printed: Result<Option<Printed>>| {
            match printed.map_err(|error| error.context(&node.id)) {
                Ok(None) => {}
                Ok(Some(printed)) => {
                    services.inform(format!("{} {}\n{}", each.command, node.id, printed.stderr));
                    invocation.console.result(&invocation.secrets.about(&node.id), &printed.stdout);
                }
                Err(error) if each.fail_fast || services.cancel.is_stopped() => return Err(error),
                Err(error) => {
                    invocation.console.error(&invocation.secrets.about(&node.id), &error);
                    failures += 1;
                }
            }
            Ok(())
        };
        let names = match each.verb {
            Inspection::Lint => environments::chosen(&services).await?,
            _ => vec![services.options.environment.clone()],
        };
        let mut workspaces = Vec::new();
        for name in &names {
            if names.len() > 1 {
                services.inform(format!("environment {name}"));
            }
            let run = |services, node| each.clone().run_helm(services, node);
            workspaces.push(visit.releases_of(name, &services, run, &mut print).await?);
        }
        Ok(match (failures, each.reads_the_chart()) {
            (0, true) => invocation.status_of_any(&workspaces, Invocation::status_of),
            (0, false) => invocation.status_of_any(&workspaces, Invocation::status_of_listed),
            _ => Status::Failed,
        })
    }

    async fn run_helm(self: Arc<Self>, services: Arc<Services>, node: Node) -> Result<Option<Printed>> {
        let (mut arguments, reads_the_chart) = (self.arguments.clone(), self.reads_the_chart());
        if self.verb == Inspection::Unittest {
            if node.release.spec.unit_tests.is_empty() {
                return Ok(None);
            }
            for path in &node.release.spec.unit_tests {
                arguments.extend(["--file".to_owned(), test_files(path).map_err(|error| error.at(node.origin()))?]);
            }
            // Helm 4 takes `--color` for a flag of its own.
            if self.colour && !services.engine.helm(capture::helm_binary(&services, &node.file)).await?.is_v4() {
                arguments.push("--color".to_owned());
            }
        }
        let prepare = move |services: &Services| match reads_the_chart {
            true => capture::offline(services, &node),
            false => capture::address(services, &node),
        };
        let prepared = services.compute(prepare).await?;
        services.engine.run_helm(&prepared.input, self.verb, &arguments).await.map(Some)
    }
}

/// A folder stands for the tests in it.
fn test_files(path: &str) -> Result<String> {
    if !matches!(crate::state::clean(Path::new(path)).components().next(), Some(Component::Normal(_)) | None) {
        return Err(Diagnostic::new(format!("the unit tests `{path}` are outside the chart"))
            .hint("give a path within the chart"));
    }
    let names_files =
        path.contains(['*', '?', '[']) || [".yaml", ".yml"].iter().any(|end| path.to_lowercase().ends_with(end));
    Ok(if names_files { path.to_owned() } else { format!("{}/*_test.yaml", path.trim_end_matches('/')) })
}
