use super::*;

/// A real registry with TLS and a login. It holds `team/hello` in three versions.
fn registry(project: &Project) -> (Running, String) {
    let port = free_port();
    let host = format!("127.0.0.1:{port}");
    make_certificates(project);
    let hash = bcrypt::hash("dotterel-pass", 4).unwrap();
    let config = json!({
        "version": 0.1,
        "storage": {"inmemory": {}},
        "http": {"addr": host, "tls": {"certificate": "server.pem", "key": "server.key"}},
        "auth": {"htpasswd": {"realm": "test", "path": "htpasswd"}},
    });
    project.write("htpasswd", format!("ci:{hash}\n")).write("registry.yaml", config);
    let program = std::env::var("ORCH_TEST_REGISTRY").expect("use `cargo xtask test`");
    let server = start(project, &format!("exec {program} serve registry.yaml"), port);
    publish(project, "1.0.0 1.1.0+build.1 2.0.0");
    let push = format!("helm push $chart oci://{host}/team --ca-file ca.pem --username ci --password dotterel-pass");
    sh(project, &format!("for chart in site/*.tgz; do {push} > pushed 2>&1; done"));
    (server, host)
}

#[test]
fn a_chart_is_pulled_from_a_real_registry_with_a_login() {
    let project = project();
    let (_server, host) = registry(&project);
    let with = |password: &str, release| {
        let url = format!("{host}/team");
        let repository = json!({"name": "mine", "url": url, "oci": true, "caFile": "ca.pem", "username": "ci", "password": password});
        template(&project, json!([repository]), release)
    };
    let hello = |version: &str| json!({"chart": "mine/hello", "version": version});
    with("wrong-pass", hello("1.0.0")).exits(1).mentions("401").omits("wrong-pass");
    let digest = sh(&project, "grep -o 'sha256:.*' pushed");
    for (release, version) in [
        (hello("1.0.0"), "1.0.0"),
        (hello("^1"), "1.1.0+build.1"),
        (hello(""), "2.0.0"),
        (hello(&format!("2.0.0@{digest}")), "2.0.0"),
        (json!({"chart": format!("oci://{host}/team/hello:1.1.0_build.1")}), "1.1.0+build.1"),
        (json!({"chart": format!("oci://{host}/team/hello@{digest}")}), "2.0.0"),
    ] {
        with("dotterel-pass", release).succeeds().mentions(&format!("hello-{version}-plain"));
    }
    with("dotterel-pass", hello("1.0.0")).succeeds();
    project.orch("outdated").succeeds().mentions("1.0.0    1.1.0+build.1  2.0.0");
    project.orch("fetch --output-dir out").succeeds();
    assert!(project.path("out/app/hello/1.0.0/hello/Chart.yaml").exists());
    with("dotterel-pass", hello("9.0.0")).exits(1).mentions("404");

    // `repos` logs in through helm, and that login serves later runs.
    project.orch("repos").succeeds();
    with("", hello("~1.0")).succeeds().mentions("hello-1.0.0-plain");

    // So does Docker's credential helper.
    sh(&project, "rm $HOME/.config/helm/registry/config.json");
    with("", hello("~1.0")).exits(1).mentions("it may need a login");
    project.write("../home/.docker/config.json", json!({"credHelpers": {&host: "test"}}));
    let helper = format!(
        "#!/bin/sh\ntest \"$1 $(cat)\" = 'get {host}' && echo '{}'",
        json!({"Username": "ci", "Secret": "dotterel-pass"})
    );
    project.write("../bin/docker-credential-test", helper);
    with("", hello("~1.0")).succeeds().mentions("hello-1.0.0-plain");
}

#[test]
fn a_token_is_asked_for_and_stays_with_the_registry() {
    let project = project();
    publish(&project, "1.1.0");
    let digest = sh(&project, "openssl dgst -sha256 -r site/hello-1.1.0.tgz | cut -c1-64");
    let storage = serve(&project);
    let issuer = Site::new(|_, head| match head.contains("Basic Y2k6Y3VybGV3LXBhc3M=") {
        true => ("200 OK".into(), br#"{"access_token": "granted-token"}"#.into()),
        false => ("401 Unauthorized".into(), Vec::new()),
    });
    let challenge =
        format!("401 Unauthorized\r\nwww-authenticate: Bearer realm=\"{}/token\",service=\"a, b\"", issuer.url);
    let layer = json!({"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": format!("sha256:{digest}")});
    let moved = format!("307 Moved\r\nlocation: {}/hello-1.1.0.tgz", storage.url);
    let registry = Site::new(move |path, head| match path.trim_start_matches("/v2/hello/") {
        _ if !head.contains("Bearer granted-token") => (challenge.clone(), Vec::new()),
        "tags/list" => {
            ("200 OK\r\nlink: </v2/hello/tags/list?last=1.0.0>; rel=\"next\"".into(), br#"{"tags": ["1.0.0"]}"#.into())
        }
        "tags/list?last=1.0.0" => ("200 OK".into(), br#"{"tags": ["1.1.0", "latest", "v2.0.0", "1.0"]}"#.into()),
        "manifests/1.1.0" | "manifests/1.0" => ("200 OK".into(), json!({"layers": [layer]}).to_string().into()),
        _ => (moved.clone(), Vec::new()),
    });
    let url = registry.url.trim_start_matches("http://");
    let repository = json!({"name": "mine", "url": url, "oci": true, "plainHttp": true, "username": "ci", "password": "curlew-pass"});
    template(&project, json!([repository]), json!({"chart": "mine/hello"})).succeeds().mentions("hello-1.1.0-plain");
    assert_eq!(issuer.paths(), ["/token?scope=repository%3Ahello%3Apull&service=a%2C+b"]);
    assert!(!storage.heads()[0].contains("authorization"));
    // A short version is a tag, and no range.
    template(&project, json!([repository]), json!({"chart": "mine/hello", "version": "1.0"}))
        .succeeds()
        .mentions("hello-1.1.0-plain");
}

#[test]
fn a_tag_that_is_pushed_again_is_seen_with_a_warm_cache() {
    let project = Project::on_clusters(Helm::V4);
    write_chart(&project, "charts/hello", "");
    let (server, host) = registry(&project);
    let url = format!("{host}/team");
    let repository = json!({"name": "mine", "url": url, "oci": true, "caFile": "ca.pem", "username": "ci", "password": "dotterel-pass"});
    let release = json!({"chart": "mine/hello", "version": "1.0.0", "namespace": project.namespace});
    template(&project, json!([repository]), release).succeeds();
    project.orch("apply").succeeds();
    project.orch("cache cleanup").succeeds();
    project.orch("apply --detailed-exitcode").succeeds();
    project.orch("cache info").succeeds().omits("charts/");

    project.orch("template").succeeds();
    publish(project.write("charts/hello/values.yaml", "word: again"), "1.0.0");
    sh(
        &project,
        &format!("helm push site/hello-1.0.0.tgz oci://{url} --ca-file ca.pem --username ci --password dotterel-pass"),
    );
    project.orch("apply --detailed-exitcode").exits(2).mentions("hello-1.0.0-again");

    drop(server);
    project.orch("template").succeeds().mentions("may be out of date").mentions("hello-1.0.0-again");
}
