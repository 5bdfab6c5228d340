//! `orch show-dag`

use clap::{Args, ValueEnum};

use crate::cli::{Invocation, Status};
use crate::diagnostic::Result;
use crate::graph::NeedsPolicy;
use crate::project::Workspace;
use crate::project::flags::Flags;
use crate::project::visit::{HookLevel, Visit};
use crate::report::table;

#[derive(Args)]
pub struct ShowDag {
    /// How to show the graph
    #[arg(long, visible_alias = "format", value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Mermaid,
    Dot,
}

impl ShowDag {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags::default())?;
        let visit = Visit { command: "show-dag", needs: Some(NeedsPolicy::default()), hooks: HookLevel::Charts };
        let workspace = visit.files(&services, async |_, _| Ok(())).await?;
        let files = files(&workspace);
        if files.is_empty() {
            return Ok(invocation.status_of(&workspace));
        }
        invocation.console.result(
            &invocation.about_all(),
            &match self.output {
                Format::Table => as_tables(&workspace, &files),
                Format::Mermaid => as_mermaid(&workspace, &files),
                Format::Dot => as_dot(&workspace, &files),
            },
        );
        Ok(Status::Done)
    }
}

/// Each file's name and nodes.
type Files<'a> = Vec<(&'a str, Vec<usize>)>;

fn files(workspace: &Workspace) -> Files<'_> {
    let mut files: Files = workspace.project.slots.iter().map(|slot| (slot.name.as_str(), Vec::new())).collect();
    let listed = workspace.graph.nodes().enumerate().filter(|(_, node)| node.is_listed());
    listed.for_each(|(index, node)| files[node.slot].1.push(index));
    files.retain(|(_, nodes)| !nodes.is_empty());
    files
}

/// From what is needed to what needs it, which is the order of an install.
fn edges(workspace: &Workspace, files: &Files) -> Vec<(usize, usize)> {
    let (graph, nodes) = (&workspace.graph, files.iter().flat_map(|(_, nodes)| nodes));
    let mut edges: Vec<_> = nodes.flat_map(|node| graph.needs_of(*node).map(move |need| (need, *node))).collect();
    edges.retain(|(need, _)| graph.node(*need).is_listed());
    edges.sort_unstable();
    edges
}

/// A table for each file, as in helmfile.
fn as_tables(workspace: &Workspace, files: &Files) -> String {
    let (graph, groups) = (&workspace.graph, workspace.graph.groups());
    let one = |(_, nodes): &(&str, Vec<usize>)| {
        let mut nodes = nodes.clone();
        nodes.sort_by_key(|node| groups[*node]);
        let row = |node: usize| {
            let mut needs: Vec<String> = graph.needs_of(node).map(|need| graph.node(need).id.to_string()).collect();
            needs.reverse();
            [(groups[node] + 1).to_string(), graph.node(node).id.to_string(), needs.join(", ")]
        };
        let heading = ["GROUP", "RELEASE", "DEPENDENCIES"].map(str::to_owned);
        table(&[heading].into_iter().chain(nodes.into_iter().map(row)).collect::<Vec<_>>(), " ")
    };
    files.iter().map(one).collect()
}

fn as_mermaid(workspace: &Workspace, files: &Files) -> String {
    let escape = |letter: char| {
        if "\"#<>&`\n".contains(letter) { format!("#{};", u32::from(letter)) } else { letter.to_string() }
    };
    let quoted = |text: &str| format!("\"{}\"", text.chars().map(escape).collect::<String>());
    let mut text = "flowchart TD\n".to_owned();
    for (number, (name, nodes)) in files.iter().enumerate() {
        text += &format!("  subgraph f{number}[{}]\n", quoted(name));
        text.extend(
            nodes.iter().map(|node| format!("    r{node}[{}]\n", quoted(&workspace.graph.node(*node).id.to_string()))),
        );
        text += "  end\n";
    }
    text.extend(edges(workspace, files).into_iter().map(|(from, to)| format!("  r{from} --> r{to}\n")));
    text
}

fn as_dot(workspace: &Workspace, files: &Files) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let id = |node: usize| quoted(&workspace.graph.node(node).id.to_string());
    let mut text = "digraph releases {\n  node [shape=box];\n".to_owned();
    for (number, (name, nodes)) in files.iter().enumerate() {
        text += &format!("  subgraph cluster_{number} {{\n    label={};\n", quoted(name));
        text.extend(nodes.iter().map(|node| format!("    {};\n", id(*node))));
        text += "  }\n";
    }
    text.extend(edges(workspace, files).into_iter().map(|(from, to)| format!("  {} -> {};\n", id(from), id(to))));
    text + "}\n"
}
