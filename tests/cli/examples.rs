//! The projects under `examples/` work as they stand.

use crate::support::{Helm, Project};

#[test]
fn the_shop_deploys_to_its_two_clusters_and_then_has_nothing_to_do() {
    let project = Project::on_clusters(Helm::V4);
    project.copy("examples/shop").orch("apply").succeeds();
    project.kubectl("get statefulset/orders-db --namespace data --context east").succeeds();
    project.kubectl("get ingress/storefront --namespace shop --context west").mentions("www.staging.example.com");
    project.orch("diff --detailed-exitcode").succeeds();
    project.orch("--environment production diff").succeeds().mentions("keep its pods and volumes");
}

#[test]
fn the_fleet_rolls_out_with_the_commands_of_its_pipelines() {
    let project = Project::on_clusters(Helm::V4);
    project.copy("examples/fleet").write("orch.yaml", project.read("orch.yaml").replace("bake: 5m", "bake: 1s"));
    for arguments in [
        "rollout --dry-run --out plan.json --report plan.md",
        "rollout --plan plan.json --wave canary",
        "rollout --plan plan.json --wave world",
    ] {
        assert!(project.read(".github/workflows/deploy.yaml").contains(arguments));
        assert!(project.read(".gitlab-ci.yml").split_once("resource_group").unwrap().1.contains(arguments));
        project.orch(arguments).succeeds();
    }
    project.kubectl("get deployment/web --namespace web --context north").mentions("3/3");
    project.orch("-e * diff --drift --detailed-exitcode").succeeds();
}

#[test]
fn the_fleets_workflows_pass_actionlint() {
    let workflows = ["comment", "deploy", "review", "rollback"].map(|name| format!(".github/workflows/{name}.yaml"));
    Project::new().copy("examples/fleet").run("actionlint", &workflows.each_ref().map(String::as_str)).succeeds();
}

#[test]
fn the_fleets_workflows_install_this_version() {
    let project = Project::new();
    project.copy("examples/fleet");
    for name in ["deploy", "review", "rollback"] {
        let workflow = project.read(&format!(".github/workflows/{name}.yaml"));
        let installs = workflow.matches(concat!("uses: OWNER/orch@v", env!("CARGO_PKG_VERSION"), "\n")).count();
        assert_eq!(installs, workflow.matches("runs-on:").count(), "{name}");
    }
}
