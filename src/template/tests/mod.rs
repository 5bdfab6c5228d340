mod errors;
mod jinja;

use std::path::PathBuf;

use super::*;
use crate::diagnostic::Diagnostic;
use crate::yaml;

/// A folder of real files, a fixed environment, and stand-ins for programs and references.
struct Project {
    folder: tempfile::TempDir,
    engine: Engine,
}

impl Project {
    fn with_files(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        Self { folder, engine: Engine::new(Options::default()) }
    }

    fn render(&self, syntax: Syntax, template: &str, data: &Data) -> Result<Text> {
        self.engine.render(syntax, &Text::of(&Source::new("t", template)), data, self.folder.path(), self)
    }
}

impl Host for Project {
    fn env(&self, name: &str) -> Option<String> {
        [("TZ", "UTC"), ("CITY", "Bern")].iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        std::fs::read(path)
    }

    fn read_dir(&self, path: &Path) -> io::Result<Vec<(String, bool)>> {
        let mut paths: Vec<PathBuf> = std::fs::read_dir(path)?.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        Ok(paths.iter().map(|path| (path.file_name().unwrap().to_string_lossy().into(), path.is_dir())).collect())
    }

    fn file_type(&self, path: &Path) -> io::Result<Option<bool>> {
        Ok(path.exists().then(|| path.is_dir()))
    }

    fn partials(&self, folder: &Path) -> Result<Vec<Arc<Source>>> {
        let names =
            self.read_dir(folder).unwrap().into_iter().map(|entry| entry.0).filter(|name| name.starts_with('_'));
        Ok(names.map(|name| Source::new(&name, std::fs::read_to_string(folder.join(&name)).unwrap())).collect())
    }

    fn exec(
        &self,
        _: &Path,
        program: &str,
        args: &[String],
        env: &[(String, String)],
        stdin: Option<&[u8]>,
    ) -> Result<Vec<u8>> {
        match program {
            "broken" => Err(Diagnostic::new("exit status 1")),
            _ => Ok(format!("{program} {args:?} {env:?} {:?}", stdin.map(String::from_utf8_lossy)).into()),
        }
    }

    fn resolve_references(&self, _: &Path, value: &Value, _: &Resolved) -> Result<Value> {
        Ok(value.as_str().map_or_else(|| value.clone(), |text| text.replace("ref+echo://", "").into()))
    }

    fn addresses(&self, _: &str) -> io::Result<Vec<std::net::IpAddr>> {
        Ok(vec![[127, 0, 0, 2].into(), [127, 0, 0, 1].into()])
    }
}

fn values(text: &str) -> Value {
    yaml::parse(&Text::of(&Source::new("values", text)), yaml::Dialect::V3).unwrap()
}

fn top(values: &Value) -> Data {
    let labels = Data::string_map([("tier", "web")]);
    let release = Data::object("state.Release", vec![("Name", Data::string("api")), ("Labels", labels)]);
    Data::object(
        "state.Data",
        vec![("Values", Data::from_value(values)), ("Release", release), ("Error", Data::error("boom"))],
    )
}

fn render(syntax: Syntax, template: &str) -> Result<String> {
    let files = [
        ("_a.tpl", "{{ define \"name\" }}first{{ end }}\n{{ define \"bad\" }}{{ .nope }}{{ end }}"),
        ("_b.tpl", "{{ define \"name\" }}app-{{ . }}{{ end }}"),
        ("conf/a.txt", "A"),
        ("conf/sub/b.txt", "B"),
        ("macros.j2", "{% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}\n{% macro bad() %}{{ nope }}{% endmacro %}"),
    ];
    let template = template.to_owned();
    let run = move || {
        let data = top(&values("city: Bern\nports: [80, 443]\ndb: {host: h, none: null}"));
        Project::with_files(&files).render(syntax, &template, &data).map(Text::into_string)
    };
    // The limits rely on a large stack.
    std::thread::Builder::new().stack_size(limits::STACK_SIZE).spawn(run).unwrap().join().unwrap()
}

fn go(template: &str) -> String {
    render(Syntax::Go, template).unwrap()
}

#[test]
fn templates_give_what_helmfile_gives() {
    let project = Project::with_files(&[]);
    let lines: Vec<&str> =
        include_str!("recorded.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let mut differences = String::new();
    for pair in lines.chunks(2) {
        let expected: Option<String> = serde_json::from_str(pair[1]).ok();
        let actual = project.render(Syntax::Go, pair[0], &Data::from_value(&Value::empty_map())).map(Text::into_string);
        if actual.as_ref().ok() != expected.as_ref() {
            differences += &format!("\n{}\n  expected {expected:?}\n  got        {actual:?}\n", pair[0]);
        }
    }
    assert!(differences.is_empty() && lines.len() > 200, "{differences}");
}

#[test]
fn partials_are_seen_by_templates_and_by_tpl_and_the_last_definition_wins() {
    assert_eq!(
        go(r#"{{ template "name" 1 }} {{ include "name" 2 }} {{ tpl "{{ include `name` 3 }}" . }}"#),
        "app-1 app-2 app-3"
    );
    assert_eq!(go(r#"{{ define "name" }}own{{ end }}{{ template "name" }}"#), "own");
    assert_eq!(go(r#"{{ block "name" 1 }} {{ end }}"#), "app-1");
}

#[test]
fn files_are_read_from_the_folder_of_the_template() {
    assert_eq!(
        go(
            r#"{{ readFile "conf/a.txt" }} {{ readDir "./conf/" }} {{ isFile "conf" }} {{ isDir "conf" }} {{ isFile "x" }}"#
        ),
        "A [conf/a.txt] false true false"
    );
    assert_eq!(go(r#"{{ range readDirEntries "conf" }}{{ .Name }}:{{ .IsDir }} {{ end }}"#), "a.txt:false sub:true ");
}

#[test]
fn programs_references_and_names_go_to_the_host() {
    assert_eq!(go(r#"{{ "in" | envExec (dict "K" "v") "p" (list "a") }}"#), r#"p ["a"] [("K", "v")] Some("in")"#);
    assert_eq!(
        go(r#"{{ exec "p" nil }} {{ fetchSecretValue "ref+echo://x" }} {{ getHostByName "h" }}"#),
        "p [] [] None x 127.0.0.1"
    );
}

#[test]
fn insecure_functions_can_be_disabled() {
    let engine = Engine::new(Options { insecure_functions: InsecureFunctions::Fail, ..Options::default() });
    let project = Project { engine, ..Project::with_files(&[("a", "A")]) };
    for call in ["readFile `a`", "readDir `.`", "readDirEntries `.`", "exec `p` list", "envExec dict `p` list"] {
        let error = project.render(Syntax::Go, &format!("{{{{ {call} }}}}"), &Data::nil()).unwrap_err();
        assert!(error.message().ends_with("this function is disabled"), "{error}");
    }
    assert!(project.render(Syntax::Jinja, "{% include 'a' %}", &Data::nil()).is_err());
}

#[test]
fn structs_string_maps_and_errors_behave_as_in_go() {
    assert_eq!(
        go("{{ toYaml .Release }}{{ toJson .Release }}"),
        "name: api\nlabels:\n  tier: web\n{\"Name\":\"api\",\"Labels\":{\"tier\":\"web\"}}"
    );
    assert_eq!(
        go(r#"{{ get "Release.Labels.tier" . }} {{ index .Release.Labels "x" | quote }} {{ .Release }}"#),
        "web \"\" {api map[tier:web]}"
    );
    assert_eq!(go("{{ if .Error }}{{ .Error }} {{ .Error.Error }}{{ end }}"), "boom boom");
}

#[test]
fn changes_last_in_the_data_and_never_reach_the_values() {
    let (project, original) = (Project::with_files(&[]), values("db: {host: a}\nlist: [{n: 1}]"));
    let data = top(&original);
    let change = r#"{{ $_ := set .Values.db "host" "b" }}{{ $_ := unset (first .Values.list) "n" }}"#;
    project.render(Syntax::Go, change, &data).unwrap();
    let show = |data| project.render(Syntax::Go, "{{ .Values }}", data).unwrap().into_string();
    assert_eq!(show(&data), "map[db:map[host:b] list:[map[]]]");
    assert_eq!(show(&top(&original)), "map[db:map[host:a] list:[map[n:1]]]");
}

#[test]
fn output_keeps_the_lines_of_its_template() {
    let project = Project::with_files(&[]);
    for (syntax, template) in [
        (Syntax::Go, "{{ range 3 }}\nx{{ end }}\n{{ `made` }}\nlast"),
        (Syntax::Jinja, "{% for _ in range(3) %}\nx{% endfor %}\n{{ 'made' }}\nlast"),
    ] {
        let text = project.render(syntax, template, &top(&Value::empty_map())).unwrap();
        let line = |word| text.origin_at(text.as_str().rfind(word).unwrap()).line();
        assert_eq!((line("x"), line("made"), line("last")), (2, 3, 4));
    }
}

#[test]
fn a_signed_certificate_names_its_hosts_and_its_authority() {
    let pems = go(
        r#"{{ $ca := genCA "root" 2 }}{{ $ca.Cert }}{{ (genSignedCertWithKey "web" (list "10.0.0.1") (list "a.test") 30 $ca (genPrivateKey "ecdsa")).Cert }}"#,
    );
    let blocks = pem::parse_many(pems).unwrap();
    let [authority, leaf] =
        [0, 1].map(|index| x509_parser::parse_x509_certificate(blocks[index].contents()).unwrap().1);
    assert!(authority.is_ca() && !leaf.is_ca());
    assert_eq!((leaf.issuer().to_string(), leaf.subject().to_string()), ("CN=root".into(), "CN=web".into()));
    assert_eq!(leaf.subject_alternative_name().unwrap().unwrap().value.general_names.len(), 2);
    assert_eq!(leaf.validity().not_after.timestamp() - leaf.validity().not_before.timestamp(), 30 * 86_400);
    leaf.verify_signature(Some(authority.public_key())).unwrap();
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 2000, ..crate::yaml::tests::seeded() })]

    #[test]
    fn no_text_makes_the_parser_panic(text in r#"(\{\{-? ?| ?-?\}\}|/\*|\*/|if |else |end|range |define |[ .$(),|:="'`\\é1ex+-]){0,16}"#) {
        let _ = go::parse(&Text::of(&Source::new("t", text)), &Catalogue);
    }

    #[test]
    fn no_format_pattern_or_layout_makes_a_function_panic(text in r"[%\[\]*.#+ \\{}^:é0-9a-zQE_Z,/@-]{0,10}") {
        let project = Project::with_files(&[]);
        for call in ["printf . 1 1.5 . (list 1)", "regexMatch . .", "date . 0", "toDate . .", "urlParse .", "semverCompare . .", "snakecase .", "durationRound .", "int .", "float64 .", "b64dec .", "expandenv ."] {
            let _ = project.render(Syntax::Go, &format!("{{{{ {call} }}}}"), &Data::string(&text));
        }
    }
}
