//! `orch list`

use std::sync::Arc;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::Format;
use crate::cli::{Invocation, Status};
use crate::diagnostic::{Result, mask};
use crate::graph::Node;
use crate::project::capture;
use crate::project::environments;
use crate::project::flags::Flags;
use crate::project::visit::{HookLevel, Visit};
use crate::project::{Services, Workspace};
use crate::report::table;
use crate::state::BUILT_IN_LABELS;

#[derive(Args)]
pub struct List {
    /// How to print the list
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Run no global hooks
    #[arg(long)]
    skip_charts: bool,
    #[arg(long, hide = true)]
    keep_temp_dir: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row {
    /// Only if `--environment` is a list or a pattern, since helmfile has no such field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    environment: Option<String>,
    pub name: String,
    pub namespace: String,
    enabled: bool,
    installed: bool,
    labels: String,
    chart: String,
    version: String,
}

impl Row {
    /// As helmfile 0.x lists it.
    pub fn without_built_in_labels(self) -> Self {
        let is_own = |label: &&str| !label.split_once(':').is_some_and(|(key, _)| BUILT_IN_LABELS.contains(&key));
        Self { labels: self.labels.split(',').filter(is_own).collect::<Vec<_>>().join(","), ..self }
    }
}

impl List {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags::default())?;
        let hooks = if self.skip_charts { HookLevel::None } else { HookLevel::Global };
        let is_list = environments::is_list(&services.options.environment);
        let (mut rows, mut workspaces) = (Vec::new(), Vec::new());
        for name in environments::chosen(&services).await? {
            let (own, workspace) = rows_of(&name, &services, hooks).await?;
            rows.extend(own.into_iter().map(|row| Row { environment: is_list.then(|| name.clone()), ..row }));
            workspaces.push(workspace);
        }

        let status =
            if rows.is_empty() { invocation.status_of_any(&workspaces, Invocation::status_of) } else { Status::Done };
        if status == Status::Done {
            // Other programs read these names, and a short secret may well equal one.
            invocation.console.unmasked_result(&match self.output {
                Format::Json => serde_json::to_string(&rows).unwrap_or_default() + "\n",
                Format::Table => as_table(rows),
            });
        }
        std::mem::forget(workspaces);
        Ok(status)
    }
}

pub async fn rows(services: &Arc<Services>, hooks: HookLevel) -> Result<(Vec<Row>, Workspace)> {
    rows_of(&services.options.environment, services, hooks).await
}

async fn rows_of(environment: &str, services: &Arc<Services>, hooks: HookLevel) -> Result<(Vec<Row>, Workspace)> {
    let mut rows = Vec::new();
    let collect = async |workspace: &Workspace, slots: &[usize]| {
        let nodes: Vec<Node> = slots.iter().flat_map(|slot| workspace.listed(*slot)).cloned().collect();
        let listing =
            move |services: &Services| nodes.iter().map(|node| row(services, node)).collect::<Result<Vec<_>>>();
        rows.extend(services.compute(listing).await?);
        Ok(())
    };
    let workspace = Visit { command: "list", needs: None, hooks }.files_of(environment, services, collect).await?;
    workspace.graph.check_listed_once()?;
    rows.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Ok((rows, workspace))
}

fn row(services: &Services, node: &Node) -> Result<Row> {
    let spec = &node.release.spec;
    let mut labels: Vec<_> = spec.labels.iter().collect();
    labels.sort_by_key(|(key, _)| *key);
    let labels: Vec<String> = labels.into_iter().map(|(key, value)| format!("{key}:{value}")).collect();
    let locked = services.world.sources.locked_version(&capture::chart_request(services, node))?;
    Ok(Row {
        environment: None,
        name: node.id.name.clone(),
        namespace: node.id.namespace.clone(),
        enabled: node.release.enabled,
        installed: node.release.is_installed(),
        labels: labels.join(","),
        chart: mask::distinctive(&spec.chart).into_owned(),
        version: locked.unwrap_or_else(|| spec.version.text.clone()),
    })
}

fn as_table(rows: Vec<Row>) -> String {
    let heading =
        ["ENVIRONMENT", "NAME", "NAMESPACE", "ENABLED", "INSTALLED", "LABELS", "CHART", "VERSION"].map(str::to_owned);
    let cells = |row: Row| {
        [
            row.environment.unwrap_or_default(),
            row.name,
            row.namespace,
            row.enabled.to_string(),
            row.installed.to_string(),
            row.labels,
            row.chart,
            row.version,
        ]
    };
    let names_environments = rows.iter().any(|row| row.environment.is_some());
    let lines = [heading].into_iter().chain(rows.into_iter().map(cells));
    match names_environments {
        true => table(&Vec::from_iter(lines), "\t"),
        false => table(&Vec::from_iter(lines.map(|[_, rest @ ..]| rest)), "\t"),
    }
}
