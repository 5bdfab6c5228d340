//! Charts are rendered in process, exactly as Helm 3 and 4 render them.

mod against_helm;
mod hostile;
mod insight;

use std::path::Path;

use crate::support::Project;

/// What `--debug` says when orch hands a render over.
const LEFT_TO_HELM: &str = "helm renders";

fn testdata(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/charts").join(name)).unwrap()
}

/// A project whose release `app` has the chart in the folder `chart`.
fn project_with(files: &[(&str, &str)]) -> Project {
    let project = Project::new();
    project.write("helmfile.yaml", "releases: [{name: app, chart: ./chart}]");
    project.write("chart/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}");
    for (path, content) in files {
        project.write(path, content);
    }
    project
}
