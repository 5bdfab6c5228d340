use super::*;

fn failure(template: &str) -> Diagnostic {
    render(Syntax::Go, template).unwrap_err()
}

#[test]
fn errors_point_at_the_cause_and_offer_the_nearest_name() {
    for (template, place, words) in [
        ("a\n{{ .Values.ctiy }}", (2, 11), "`.Values` has no key `ctiy`\ndid you mean `city`?"),
        ("{{ .Release.Nmae }}", (1, 12), "did you mean `Name`?"),
        ("{{ .Values.db.none.inner }}", (1, 19), "`.Values.db.none` is null"),
        ("{{ 1 | toYalm }}", (1, 8), "did you mean `toYaml`?"),
        ("{{ $name := 1 }}{{ $nmae }}", (1, 20), "did you mean `$name`?"),
        ("\n{{ if 1 }}\n\n", (2, 4), "has no `{{ end }}`"),
        ("{{ .Values.my-key }}", (1, 14), "with `index`"),
        ("{{ upper .Values.ports }}", (1, 10), "argument 1 must be string"),
        ("{{ include `nmae` . }}", (1, 4), "did you mean `name`?"),
        ("\n\n{{ tpl `{{ .x }}` . }}", (3, 4), "has no field `x`"),
        ("{{ include `bad` dict }}", (2, 22), "called at t:1"),
    ] {
        let error = failure(template);
        assert_eq!((error.origin().line(), error.origin().column()), place, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn only_failures_of_the_outside_world_are_volatile() {
    for call in ["readFile `absent`", "readDir `absent`", "exec `broken` list"] {
        assert!(failure(&format!("{{{{ {call} }}}}")).is_volatile(), "{call}");
    }
    assert!(!failure("{{ fail `no` }}").is_volatile());
}

#[test]
fn a_wrong_argument_of_exec_is_not_printed() {
    assert!(!failure("{{ exec `p` (list `hunter2` 1) `hunter3` }}").to_string().contains("hunter"));
}

#[test]
fn runaway_templates_meet_a_limit() {
    for template in [
        "{{ repeat 9000000000 `ab` }}",
        "{{ until 9000000000 }}",
        "{{ seq 9000000000 }}",
        "{{ indent 9000000000 `a` }}",
        "{{ range 9000000000 }}{{ $_ := repeat 1000000 `a` }}{{ end }}",
        "{{ range 9000 }}{{ repeat 1000000 `a` }}{{ end }}",
        "{{ $s := `a` }}{{ range 99 }}{{ $s = print $s $s }}{{ end }}",
        "{{ $l := list }}{{ range 99 }}{{ $l = list $l $l }}{{ end }}{{ toJson $l }}",
        "{{ $l := list }}{{ range 999 }}{{ $l = append $l (repeat 9000000 `a`) }}{{ end }}",
        "{{ $d := dict }}{{ $_ := set $d `d` $d }}{{ toYaml $d }}",
        "{{ $d := dict }}{{ $_ := set $d `d` $d }}{{ merge $d $d }}",
        "{{ define `a` }}{{ template `a` }}{{ end }}{{ template `a` }}",
        "{{ define `a` }}{{ include `a` . }}{{ end }}{{ include `a` . }}",
        "{{ $t := `{{ tpl . . }}` }}{{ tpl $t $t }}",
        &format!("{{{{ {}1{} }}}}", "(".repeat(5000), ")".repeat(5000)),
    ] {
        let error = failure(template);
        assert!(error.message().contains("limit") && error.origin().is_known(), "{template}: {error}");
    }
}

#[test]
fn deeply_nested_data_is_freed_on_a_small_stack() {
    let template = "{{ $l := list }}{{ range 100000 }}{{ $l = list (dict `k` $l) }}{{ end }}done";
    assert_eq!(Project::with_files(&[]).render(Syntax::Go, template, &Data::nil()).unwrap().as_str(), "done");
}
