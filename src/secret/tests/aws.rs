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
        secrets.web.bytes(&request).unwrap();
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
        for (name, value) in variables.split(' ').filter_map(|pair| pair.split_once('=')) {
            bench.set(name, value);
        }
        let outcome = resolve(&secrets(&bench), format!("ref+awsssm://app/token{query}"));
        let outcome = outcome.map_or_else(|error| error.to_string(), |value| value.to_string());
        assert!(outcome.contains(expected), "{variables} {query}: {outcome}");
    }
}
