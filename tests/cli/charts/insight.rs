//! What only an own renderer can tell: ignored values, the place of an error, and the line behind each line.

use super::project_with;

const HELPERS: &str = "{{ define \"labels\" -}}\nteam: {{ .Values.team.name }}\n{{- end }}\n\
                       {{ define \"outer\" }}{{ include \"labels\" . }}{{ end }}";

#[test]
fn a_value_that_has_no_effect_is_a_warning_until_orch_yaml_expects_it() {
    let project = project_with(&[
        ("chart/values.yaml", "image: {tag: a}"),
        ("chart/templates/a.yaml", "tag: {{ .Values.image.tag }}"),
        ("helmfile.yaml", "releases: [{name: app, chart: ./chart, values: [app.yaml]}]"),
        ("app.yaml", "image:\n  tga: b\nleftover: 1\n"),
    ]);
    let warned = project.orch("template --set flag=1").succeeds();
    warned
        .mentions("`image.tga`")
        .mentions("app.yaml:2")
        .mentions("did you mean `tag`?")
        .mentions("`leftover`")
        .mentions("`flag`");
    project.write("orch.yaml", "policies: [{selector: name=app, ignoredValues: [image]}]");
    project.orch("template").succeeds().omits("image.tga").mentions("`leftover`");
}

#[test]
fn an_error_shows_its_line_and_the_chain_of_includes() {
    let project = project_with(&[
        ("chart/templates/_helpers.tpl", HELPERS),
        ("chart/templates/a.yaml", "\n{{ include \"outer\" . }}"),
    ]);
    project
        .orch("template")
        .exits(1)
        .mentions("2 │ team: {{ .Values.team.name }}")
        .mentions("`labels`, called at demo/templates/_helpers.tpl:4")
        .mentions("`outer`, called at demo/templates/a.yaml:2");
}

#[test]
fn invalid_yaml_is_blamed_on_the_line_that_printed_it() {
    let project = project_with(&[("chart/templates/a.yaml", "a: 1\n---\n{{/* c */}}\nb: 1\nc: {{ `x: y` }}\n")]);
    project.orch("template").exits(1).mentions("does not render to a manifest").mentions("5 │ c: {{ `x: y` }}");
}

#[test]
fn explain_gives_the_template_line_of_each_line_and_no_content_of_a_secret() {
    let template = "kind: Service\nmetadata:\n  name: app\n  labels:\n    {{- include \"outer\" . | nindent 4 }}\n---\n\
                    kind: Secret\nstringData:\n  key: |\n    hunter2\n  other: hunter3\nmetadata: {name: login}\n---\n\
                    {kind: Secret, metadata: {name: flow}, data: {key: hunter4}}";
    let project = project_with(&[
        ("chart/templates/_helpers.tpl", HELPERS),
        ("chart/templates/a.yaml", template),
        ("chart/values.yaml", "team: {name: web}"),
    ]);
    let want = "\
kind: Service   # templates/a.yaml:1
metadata:       # templates/a.yaml:2
  name: app     # templates/a.yaml:3
  labels:       # templates/a.yaml:4
    team: web   # templates/a.yaml:5 > templates/_helpers.tpl:4 > templates/_helpers.tpl:2
";
    assert_eq!(project.orch("explain app --object service/app").succeeds().stdout, want);
    project
        .orch("explain app --object Secret/login")
        .succeeds()
        .mentions("other: ********")
        .mentions("name: login")
        .omits("hunter");
    project.orch("explain app --object Secret/flow").succeeds().omits("hunter");
    project.orch("explain app --object Service/api").exits(1).mentions("did you mean `Service/app`?");
}
