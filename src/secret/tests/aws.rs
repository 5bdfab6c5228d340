use super::*;
use crate::fetch::testing::free_port;
use crate::fetch::web::{Method, Request, parse_url};

#[test]
fn parameters_and_secrets_are_read_from_moto() {
    let (mut bench, port) = (Bench::new(), free_port());
    bench.start(&format!("moto_server -H 127.0.0.1 -p {port}"), port);
    let endpoint = format!("http://127.0.0.1:{port}");
    for (name, value) in [
        ("AWS_ENDPOINT_URL", endpoint.as_str()),
        ("AWS_ACCESS_KEY_ID", "testing"),
        ("AWS_SECRET_ACCESS_KEY", "testing"),
        ("AWS_REGION", "us-west-2"),
    ] {
        bench.set(name, value);
    }
    bench.write("home/.aws/credentials", "[team]\naws_access_key_id = team\naws_secret_access_key = team\n");
    let secrets = secrets(&bench);
    let call = |service: &str, target: &str, body: Json| {
        let headers = vec![
            ("x-amz-target".into(), target.to_owned()),
            ("content-type".into(), "application/x-amz-json-1.1".to_owned()),
            (
                "authorization".into(),
                format!("AWS4-HMAC-SHA256 Credential=testing/20260101/us-west-2/{service}/aws4_request, Signature=x"),
            ),
        ];
        let request = Request {
            method: Method::POST,
            headers,
            body: body.to_string().into(),
            ..Request::get(parse_url(&endpoint).unwrap())
        };
        secrets.client.web.bytes(&request).unwrap();
    };
    let put = |name: &str, value: &str| {
        call(
            "ssm",
            "AmazonSSM.PutParameter",
            json!({"Name": name, "Value": value, "Type": "SecureString", "Overwrite": true}),
        )
    };
    put("/app/token", "first-tern");
    put("/app/token", "second-tern");
    put("/app/map", "a: {b: map-tern}");
    (0..25).for_each(|number| put(&format!("/many/deep/p{number}"), &format!("tern-{number}")));
    for (name, text) in [
        ("app/db", r#"{"user": "json-tern"}"#),
        ("split/meta", "github.com/helmfile/vals: [user]"),
        ("split/user", "split-tern"),
    ] {
        call("secretsmanager", "secretsmanager.CreateSecret", json!({"Name": name, "SecretString": text}));
    }
    for (written, expected) in [
        ("awsssm://app/token", "second-tern"),
        ("awsssm:///app/token?version=1", "first-tern"),
        ("awsssm://app/map?mode=singleparam#/a/b", "map-tern"),
        ("awsssm://many?recursive=true#/deep/p24", "tern-24"),
        ("awsssm://app/token?profile=team", "second-tern"),
        ("awsssm://app/token?role_arn=arn:aws:iam::123456789012:role/reader", "second-tern"),
        ("awssecrets://app/db#/user", "json-tern"),
        ("awssecrets://app/db?version_stage=AWSCURRENT", r#"{"user": "json-tern"}"#),
        ("awssecrets://split#/user", "split-tern"),
    ] {
        assert_eq!(resolve(&secrets, format!("ref+{written}")).unwrap(), json!(expected), "{written}");
    }
    let many = Vec::from_iter((0..25).map(|number| format!("ref+awsssm://many/deep/p{number}")));
    assert_eq!(resolve(&secrets, many).unwrap(), Json::from_iter((0..25).map(|number| format!("tern-{number}"))));
    // Another region and the role of another account see none of them.
    for absent in
        ["app/ghost", "app/token?region=eu-west-1", "app/token?role_arn=arn:aws:iam::111111111111:role/reader"]
    {
        assert!(refusal(&secrets, &format!("ref+awsssm://{absent}")).contains("ParameterNotFound"), "{absent}");
    }
    assert!(refusal(&secrets, "ref+awssecrets://ghost#/a").contains("ResourceNotFoundException"));
}

#[test]
fn the_account_is_the_one_that_vals_would_use() {
    // It answers with the key that signed the request.
    let store = Site::new(|_, head| {
        let signed = head.split_once("Credential=").unwrap().1;
        ("200 OK".into(), json!({"Parameter": {"Value": signed.split('/').next()}}).to_string().into())
    });
    let keys = "AWS_ACCESS_KEY=by-keys AWS_SECRET_KEY=x";
    for (variables, query, expected) in [
        (String::new(), "", "by-default"),
        ("AWS_DEFAULT_PROFILE=prod".into(), "", "by-prod"),
        ("AWS_DEFAULT_PROFILE=prod AWS_PROFILE=test".into(), "", "by-test"),
        ("AWS_PROFILE=test".into(), "?profile=prod", "by-prod"),
        ("AWS_PROFILE=test".into(), "?profile=absent", "by-default"),
        (format!("{keys} AWS_PROFILE=prod"), "", "by-keys"),
        (format!("{keys} AWS_PROFILE=prod FORCE_AWS_PROFILE=true"), "", "by-prod"),
        (keys.into(), "?profile=prod", "by-prod"),
        ("AWS_PROFILE=prd".into(), "", "no such profile"),
    ] {
        let mut bench = Bench::new();
        let profile = |name| format!("[{name}]\naws_access_key_id=by-{name}\naws_secret_access_key=x\n");
        bench.write("home/.aws/credentials", &["default", "prod", "test"].map(profile).concat());
        bench.set("AWS_ENDPOINT_URL", &store.url);
        bench.set("AWS_REGION", "eu-west-1");
        bench.set_all(&variables);
        let outcome = resolve(&secrets(&bench), format!("ref+awsssm://app/token{query}"));
        let outcome = outcome.map_or_else(|error| error.to_string(), |value| value.to_string());
        assert!(outcome.contains(expected), "{variables} {query}: {outcome}");
    }
}

/// A bench for a store whose values are its names. `refuse` may name an error for an operation.
fn store(refuse: impl Fn(&str) -> Option<&'static str> + Send + 'static) -> (Site, Bench) {
    let site = Site::new(move |_, request| {
        if let Some(code) = refuse(header(request, "x-amz-target")) {
            return ("400 Bad".into(), json!({"__type": code}).to_string().into());
        }
        let question: Json = serde_json::from_str(body(request)).unwrap();
        let parameter = |name: &Json| json!({"Name": name, "Value": name});
        let all = Vec::from_iter(question["Names"].as_array().into_iter().flatten().rev().map(parameter));
        ok(json!({"Parameter": parameter(&question["Name"]), "Parameters": all, "SecretString": question["SecretId"]}))
    });
    let mut bench = Bench::new();
    bench.set_all(&format!("AWS_ENDPOINT_URL={} AWS_REGION=eu-west-1 AWS_ACCESS_KEY=me AWS_SECRET_KEY=x", site.url));
    (site, bench)
}

#[test]
fn parameters_are_read_ten_at_a_time_where_the_account_may() {
    let names = Vec::from_iter((0..21).map(|number| format!("/batch/knot{number}")));
    let references = Vec::from_iter(names.iter().map(|name| format!("ref+awsssm://{name}")));
    for (refusal, alone) in [(None, 1), (Some("AccessDeniedException"), 21)] {
        let (site, bench) = store(move |operation| refusal.filter(|_| operation.ends_with("GetParameters")));
        let secrets = secrets(&bench);
        for round in 1..=2 {
            assert_eq!(resolve(&secrets, references.clone()).unwrap(), json!(names));
            let heads = site.heads();
            let count = |name| heads.iter().filter(|head| header(head, "x-amz-target").ends_with(name)).count();
            assert_eq!(count("GetParameter"), alone * round);
            assert!(count("GetParameters") <= if refusal.is_some() { 2 } else { 2 * round });
            secrets.forget();
        }
    }
}

#[test]
fn throttling_is_waited_out() {
    let requests = AtomicUsize::new(0);
    let (_site, bench) =
        store(move |_| (requests.fetch_add(1, Ordering::Relaxed) % 4 < 3).then_some("ThrottlingException"));
    expect(&bench, "ref+awsssm://slow/knot", Ok("/slow/knot"));
    expect(&bench, "ref+awssecrets://slow/knot", Ok("slow/knot"));
}
