#[cfg(feature = "aws")]
mod aws;
mod azure;
mod google;
mod vault;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value as Json, json};

use super::*;
use crate::diagnostic::mask;
use crate::fetch::testing::{Bench, Cloud, Site, runtime};
use crate::process::Surroundings;

fn secrets(bench: &Bench) -> Secrets {
    Secrets::new(Outside::new(bench.surroundings.clone(), runtime()))
}

fn resolve(secrets: &Secrets, value: impl Into<Json>) -> Result<Json> {
    let folder = secrets.client.outside.surroundings.folder.clone();
    secrets.resolve(&Value::from(&value.into()), &folder, &Resolved::default()).map(|value| Json::from(&value))
}

fn refusal(secrets: &Secrets, reference: &str) -> String {
    resolve(secrets, reference).unwrap_err().to_string()
}

/// The value of the reference, or a part of its error.
#[track_caller]
fn expect(bench: &Bench, reference: &str, expected: Result<&str, &str>) {
    match expected {
        Ok(value) => assert_eq!(resolve(&secrets(bench), reference).unwrap(), json!(value)),
        Err(part) => {
            let error = refusal(&secrets(bench), reference);
            assert!(error.contains(part), "{error}");
        }
    }
}

fn ok(body: Json) -> (String, Vec<u8>) {
    ("200 OK".into(), body.to_string().into())
}

fn header<'a>(request: &'a str, name: &str) -> &'a str {
    request.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
}

fn body(request: &str) -> &str {
    request.split_once("\n\n").unwrap_or_default().1
}

/// Of a form.
fn field(request: &str, name: &str) -> String {
    url::form_urlencoded::parse(body(request).as_bytes()).find(|(key, _)| key == name).unwrap_or_default().1.into()
}

/// The header and the claims of a JSON Web Token that is valid now, and that openssl finds signed by `key`.
fn verified(token: &str, key: &Path) -> [Json; 2] {
    use base64::Engine;
    let decoded = |part| base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(part).unwrap();
    let (content, signature) = token.rsplit_once('.').unwrap();
    let bench = Bench::new();
    bench.write("content", content);
    std::fs::write(bench.path("signature"), decoded(signature)).unwrap();
    bench.sh(&format!("openssl dgst -sha256 -prverify {} -signature signature content", key.display()));

    let parts: [&str; 2] = content.split_once('.').unwrap().into();
    let [head, claims] = parts.map(|part| serde_json::from_slice::<Json>(&decoded(part)).unwrap());
    let now = Some(jiff::Timestamp::now().as_second());
    assert!(head["alg"] == "RS256" && claims["iat"].as_i64() <= now && now < claims["exp"].as_i64());
    [head, claims]
}

#[test]
fn offline_references_give_what_vals_gives() {
    let mut bench = Bench::new();
    bench.set("WHO", "lapwing");
    bench.write("s.yaml", "db: {user: dunlin, port: 54329}");
    bench.write("note.txt", "knot-line\n");
    let secrets = secrets(&bench);
    for (written, expected) in [
        ("ref+echo://qa/qb%20qc/", json!("qa/qb qc")),
        ("secretref+echo://k/m/v#/k/m", json!("v")),
        ("pre-ref+echo://o1+-mid-ref+echo://t2+-post", json!("pre-o1-mid-t2-post")),
        ("ref+echo://o1+ref+echo://t2", json!("o1t2")),
        ("a=ref+echo://o1\nb=ref+echo://t2 c", json!("a=o1\nb=t2 c")),
        ("ref+echo://a ref+echo:one", json!("ref+echo://a ref+echo:one")),
        ("ref+file://note.txt", json!("knot-line\n")),
        ("ref+file://note.txt?encode=base64", json!("a25vdC1saW5lCg==")),
        ("ref+file://./s.yaml#db/port", json!(54329)),
        ("port=ref+file://s.yaml#/db/port+;", json!("port=54329;")),
        ("ref+file://s.yaml#/db", json!({"user": "dunlin", "port": 54329})),
        ("ref+file://s.yaml#/db/ref+echo://user", json!("dunlin")),
        ("ref+envsubst://$WHO/${NOBODY:-$WHO}/$$/${WHO}s", json!("lapwing/lapwing/$/lapwings")),
    ] {
        assert_eq!(resolve(&secrets, written).unwrap(), expected, "{written}");
    }
    let spliced = resolve(&secrets, json!({"db": 1, "kept": [true], "ref+file://s.yaml": {}})).unwrap();
    assert_eq!(spliced, json!({"db": {"user": "dunlin", "port": 54329}, "kept": [true]}));
    assert_eq!(mask::apply("as dunlin"), format!("as {}", mask::MASK));
}

#[test]
fn a_failure_names_the_reference_and_its_line_and_shows_no_content() {
    let bench = Bench::new();
    bench.write("s.yaml", "password: x");
    bench.write("bad.yaml", "ruff-content: [");
    let (secrets, folder) = (secrets(&bench), bench.path(""));
    let value =
        yaml::parse(&Text::of(&Source::new("v.yaml", "a: 1\nb: ref+file://s.yaml#/pasword")), yaml::Dialect::V3);
    let error = secrets.resolve(&value.unwrap(), &folder, &Resolved::default()).unwrap_err();
    assert!(error.is_volatile());
    assert_eq!(
        error.to_string(),
        "v.yaml:2: cannot resolve `ref+file://s.yaml#/pasword`: there is no key `pasword`\ndid you mean `password`?"
    );
    assert!(!refusal(&secrets, "ref+file://bad.yaml#/a").contains("ruff"));
    assert!(refusal(&secrets, "ref+file://ghost.txt").contains("ghost.txt"));
    assert!(refusal(&secrets, "ref+valut://a/b").contains("did you mean `vault`?"));
}

#[test]
fn each_folder_has_its_own_files_and_they_are_read_again_only_after_forget() {
    let bench = Bench::new();
    bench.write("a/t", "token-of-a");
    bench.write("b/t", "token-of-b");
    let secrets = secrets(&bench);
    let read = |folder| secrets.resolve(&"ref+file://./t".into(), &bench.path(folder), &Resolved::default()).unwrap();
    assert_eq!((read("a"), read("b")), ("token-of-a".into(), "token-of-b".into()));
    bench.write("a/t", "token-rotated");
    assert_eq!(read("a"), "token-of-a".into());
    secrets.forget();
    assert_eq!(read("a"), "token-rotated".into());
}

#[test]
fn a_json_document_is_fetched_once_despite_throttling_and_queried_by_xpath() {
    let calls = AtomicUsize::new(0);
    let site = Site::new(move |_, _| match calls.fetch_add(1, Ordering::SeqCst) {
        0 => ("429 Too Many Requests\r\nretry-after: 0".into(), Vec::new()),
        _ => (
            "200 OK".into(),
            br#"[{"name": "stint", "id": 251296379, "tags": ["qx", "qy"]}, {"name": "snipe"}]"#.into(),
        ),
    });
    let secrets = secrets(&Bench::new());
    let at = |rest: &str| format!("ref+httpjson{}/d?page=1&insecure=true{rest}", site.url.trim_start_matches("http"));
    let queries = ["#///*[2]/name", "#///*[name='stint']/tags", "&floatAsInt=true#///*[1]/id", "#///id"].map(at);
    assert_eq!(resolve(&secrets, queries.to_vec()).unwrap(), json!(["snipe", "qx,qy", "251296379", "2.51296379e+08"]));
    assert_eq!(site.paths(), ["/d?page=1", "/d?page=1"]);
    assert!(refusal(&secrets, &at("#///absent")).contains("matches nothing"));
}

#[test]
fn sops_files_are_decrypted_and_masked() {
    let mut bench = Bench::new();
    bench.set("SOPS_AGE_KEY_FILE", &bench.path("key").to_string_lossy());
    bench.write("s.yaml", "db:\n    password: whimbrel\n    port: 54321\n");
    bench.write("t.yaml.gotmpl", "key: {{ godwit }}\n");
    bench.write("plain.yaml", "a: 1");
    bench
        .sh("age-keygen -o key; for f in s.yaml t.yaml.gotmpl; do sops encrypt -i --age $(age-keygen -y key) $f; done");
    let opened = secrets(&bench);
    let source = opened.decrypt(Path::new("s.yaml")).unwrap();
    assert!(source.confidential && source.text.contains("password: whimbrel"));
    assert!(source.secrets.as_ref().unwrap().is_secret("whimbrel"));
    assert_eq!(opened.decrypt(Path::new("t.yaml.gotmpl")).unwrap().text, "key: {{ godwit }}\n");
    assert_eq!(resolve(&opened, "ref+sops://s.yaml#/db/port").unwrap(), json!(54321));
    assert!(opened.decrypt(Path::new("plain.yaml")).unwrap_err().message().contains("not encrypted"));
    bench.set("SOPS_AGE_KEY_FILE", "");
    assert!(secrets(&bench).decrypt(Path::new("s.yaml")).unwrap_err().message().starts_with("cannot decrypt s.yaml"));
}

#[test]
fn other_providers_go_to_the_vals_program_once_for_each_secret() {
    let mut bench = Bench::new();
    bench.write(
        "bin/vals",
        "#!/bin/sh\necho >> runs; test \"$1 $2\" = 'eval -f' && sed 's|ref+doppler://|from-|g' \"$3\"",
    );
    bench.sh("chmod +x bin/vals");
    bench.set("PATH", &format!("{}:/usr/bin:/bin", bench.path("bin").display()));
    let secrets = secrets(&bench);
    let keys = vec!["ref+doppler://p/s#/user", "ref+doppler://p/s#/word", "ref+doppler://p/t"];
    for _ in 0..2 {
        assert_eq!(resolve(&secrets, keys.clone()).unwrap(), json!(["from-p/s#/user", "from-p/s#/word", "from-p/t"]));
    }
    assert_eq!(bench.sh("wc -l < runs"), "2");
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 3000, ..crate::yaml::tests::seeded() })]

    #[test]
    fn no_text_makes_the_reference_parser_panic(text in r#"(ref\+|secret|echo://|envsubst://|[+ ",#/?%@:${}é2=-]){0,14}"#) {
        let surroundings = Surroundings::default();
        let look_up = |address: &str| {
            let reference = Reference::parse(address, Path::new("/"), &surroundings)?;
            envsubst::substitute(&reference.path, &surroundings).map(Value::from)
        };
        let value = Value::from(text);
        let _ = (expand::addresses(&value), expand::value(&value, &look_up, &Resolved::default()));
    }
}
