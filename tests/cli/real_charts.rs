//! What published charts do, and small ones do not.

use serde_json::json;

use crate::support::objects::{config_map, crd, object};
use crate::support::{Helm, Project};

with_each_helm! {
    fn a_crd_file_that_helm_template_made_is_no_object_of_the_release(project: Project) {
        let definition = crd(&format!("{}.example.com", project.namespace), "v1", "size");
        let bundle = format!("---\n# Source: upstream/templates/crds.yaml\n{}", serde_yaml::to_string(&definition).unwrap());
        project.write("charts/raw/crds/bundle.yaml", bundle).declare_app(&[config_map("app", "one")], json!({}));
        project.orch("apply").succeeds();
        project.orch("diff --no-cache --detailed-exitcode").succeeds();
    }

    fn an_obsolete_crd_file_does_not_stop_an_upgrade(project: Project) {
        project.upgrade_with_helm("app", &[config_map("app", "one")]);
        let obsolete = "apiVersion: apiextensions.k8s.io/v1beta1\nkind: CustomResourceDefinition\nmetadata: {name: olds.example.com}";
        project.write("charts/raw/crds/old.yaml", obsolete);
        project.write("charts/raw/templates/version.yaml", config_map("version", "{{ .Capabilities.KubeVersion.Major }}"));
        project.declare_app(&[config_map("app", "two")], json!({})).orch("apply").succeeds();
        assert_eq!(project.value("app"), "two");
    }
}

#[test]
fn an_adopted_custom_resource_gets_the_random_value_that_helm_has_stored() {
    let project = Project::on_clusters(Helm::V3);
    let group = format!("{}.example.com", project.namespace);
    let widget = |size| object(&format!("{group}/v1"), "Widget", "first", json!({"size": size}));
    project.create(&crd(&group, "v1", "size"));
    project.kubectl(&format!("wait --for condition=Established crd/widgets.{group}")).succeeds();
    project.create(&widget("by hand"));
    project.write("charts/raw/templates/widget.yaml", widget("{{ randAlpha 20 }}"));
    project.declare_app(&[], json!({})).orch("apply --allow adopt").succeeds();
    let live = project.get(&format!("widgets.{group}/first"));
    project.helm("get manifest app").mentions(live["size"].as_str().unwrap());
}

#[test]
fn the_sweep_spares_an_object_that_only_later_revisions_render() {
    let project = Project::on_clusters(Helm::V4);
    let later = format!("{{{{ if gt .Release.Revision 1 }}}}\n{}\n{{{{ end }}}}", config_map("later", "one"));
    project.write("charts/raw/templates/later.yaml", later).upgrade_with_helm("app", &[]);
    drop(project.hanging_helm("app", &[]));
    project.declare_app(&[], json!({})).orch("apply --stale-after 1s").succeeds();
    assert_eq!([project.exists("configmap/later"), project.exists("deployment/hangs")], [true, false]);
}
