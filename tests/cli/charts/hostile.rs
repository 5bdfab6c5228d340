//! A chart is someone else's code.

use super::{LEFT_TO_HELM, project_with};

#[test]
fn a_runaway_template_is_stopped_and_not_handed_to_helm() {
    for (template, limit) in [
        (r#"{{ define "a" }}{{ include "a" . }}{{ end }}{{ include "a" . }}"#, "deeper than the limit"),
        (r#"{{ define "a" }}{{ template "a" . }}{{ end }}{{ template "a" . }}"#, "deeper than the limit"),
        (r#"{{ $_ := set . "t" "{{ tpl .t . }}" }}{{ tpl .t . }}"#, "deeper than the limit"),
        (r#"{{ repeat 9000000000 "x" }}"#, "more text than the limit"),
        (r#"{{ until 9000000000 }}"#, "more items than the limit"),
        (r#"{{ $s := "x" }}{{ range until 99 }}{{ $s = print $s $s }}{{ end }}"#, "more text than the limit"),
        (r#"{{ $m := dict }}{{ $_ := set $m "m" $m }}{{ toYaml $m }}"#, "nested deeper than the limit"),
        (r#"{{ range until 9999 }}{{ lookup "v1" "Secret" "" (toString .) }}{{ end }}"#, "limit of 2000 lookups"),
    ] {
        let project = project_with(&[("chart/templates/a.yaml", template)]);
        project.orch("--debug template").exits(1).mentions(limit).mentions("a.yaml:1").omits(LEFT_TO_HELM);
    }
}

#[test]
fn aliases_cannot_multiply_subcharts_without_end() {
    let project = project_with(&[]);
    let aliases: Vec<String> =
        (0..10).map(|number| format!("{{name: demo, version: 1.0.0, alias: a{number}}}")).collect();
    let mut folder = String::from("chart");
    for depth in 0..10 {
        let dependencies = if depth < 9 { aliases.join(", ") } else { String::new() };
        let metadata = format!("{{apiVersion: v2, name: demo, version: 1.0.0, dependencies: [{dependencies}]}}");
        project.write(&format!("{folder}/Chart.yaml"), metadata);
        folder += "/charts/demo";
    }
    project.orch("--debug template --skip-deps").exits(1).mentions("more subcharts than the limit").omits(LEFT_TO_HELM);
}

#[test]
fn a_chart_reads_nothing_outside_itself() {
    let template =
        r#"a: "{{ .Files.Get "../private" }}{{ .Files.Get "/etc/passwd" }}{{ (.Files.Glob "../*").AsConfig }}""#;
    let project = project_with(&[("private", "hidden"), ("chart/templates/a.yaml", template)]);
    project.orch("--debug template").succeeds().mentions(r#"a: "{}""#).omits(LEFT_TO_HELM);

    let schema =
        format!(r#"{{"$ref": "file://{}"}}"#, project.write("outside.json", "{}").path("outside.json").display());
    project.write("chart/values.schema.json", schema).orch("--debug template").mentions("refers to another file");
}
