//! What go-getter, helm-git and helm's own arguments do to a download.

use super::*;
use crate::support::objects::state_file;

fn with_values(project: &Project, address: String) -> Outcome {
    template(project, json!([]), json!({"chart": "./charts/hello", "values": [address]}))
}

#[test]
fn a_path_is_found_in_each_kind_of_archive() {
    let project = project();
    project.write("top-1.0/values.yaml", "word: packed").write("site/.keep", "");
    sh(
        &project,
        "for kind in tar tar.bz2 tar.xz; do tar -caf site/all.$kind top-1.0; done
         git init -q; git add top-1.0; git archive --format=zip -o site/all.zip $(git write-tree); cp site/all.zip site/latest",
    );
    let site = serve(&project);
    for address in [
        "all.tar@top-1.0/values.yaml",
        "all.tar.bz2//top-1.0@values.yaml",
        "all.tar.xz//*@values.yaml",
        "all.zip@top-1.0/values.yaml",
        "latest@top-1.0/values.yaml?archive=zip&token=a%2Fb&cache=false",
    ] {
        with_values(&project, format!("http::{}/{address}", site.url)).succeeds().mentions("hello-1.0.0-packed");
    }
    assert_eq!(site.paths().last().unwrap(), "/latest?token=a%2Fb");
}

#[test]
fn a_checksum_is_binding_and_netrc_gives_the_login() {
    let project = project();
    project.write("site/values.yaml", "word: checked");
    let digest =
        sh(&project, "cd site; tar -czf all.tgz values.yaml; openssl dgst -sha256 -r all.tgz | tee SUMS | cut -c1-64");
    let site = serve(&project);
    let url = &site.url;
    project.write("../home/.netrc", format!("machine {} login me password word\ndefault login no", &url[7..]));

    for checksum in [format!("sha256:{digest}"), digest.clone(), format!("file:{url}/SUMS")] {
        with_values(&project, format!("http::{url}/all.tgz@values.yaml?checksum={checksum}"))
            .succeeds()
            .mentions("checked");
    }
    assert!(site.heads().iter().all(|head| head.contains("Basic bWU6d29yZA==")));

    let wrong = format!("checksum=sha256:{}", "0".repeat(64));
    for address in [format!("http::{url}/all.tgz@"), format!("http::{url}/@"), format!("{url}/")] {
        with_values(&project, format!("{address}values.yaml?{wrong}")).exits(1).mentions("does not match its checksum");
    }
}

#[test]
fn submodules_are_fetched_as_far_as_go_getter_and_helm_git_fetch_them() {
    let project = project();
    project.write(
        "../home/.gitconfig",
        "[protocol \"file\"]\nallow = always\n[user]\nname = test\nemail = test@example.com",
    );
    sh(
        &project,
        "save() { git add .; git commit -qm one; }
         (cd charts; git init -q; save)
         (git init -q middle; cd middle; git submodule add -q ../charts inner; save)
         (git init -q group/top; cd group/top; git submodule add -q ../../middle inner; cp -R ../../charts/hello .; save)",
    );
    let top = format!("file://{}", project.path("group/top").display());
    let from_helm_git = |path: &str| {
        template(
            &project,
            json!([{"name": "mine", "url": format!("git+{top}@{path}")}]),
            json!({"chart": "mine/hello"}),
        )
    };
    template(&project, json!([]), json!({"chart": format!("git::{top}@inner/inner/hello")})).succeeds();
    from_helm_git("inner/inner").succeeds().mentions("hello-1.0.0");

    sh(&project, "rm -rf middle");
    project.orch("cache cleanup").succeeds();
    from_helm_git("hello").succeeds().mentions("hello-1.0.0");
}

#[test]
fn tls_flags_among_helms_arguments_hold_for_the_download() {
    let project = project();
    publish(&project, "1.0.0");
    make_certificates(&project);
    let port = free_port();
    let tls = "-cert ../server.pem -key ../server.key";
    let _server =
        start(&project, &format!("cd site; exec openssl s_server -quiet -WWW -accept 127.0.0.1:{port} {tls}"), port);
    let chart = format!("https://127.0.0.1:{port}/hello-1.0.0.tgz");
    for (argument, status) in [("--no-hooks", 1), ("--insecure-skip-tls-verify", 0), ("--ca-file ca.pem", 0)] {
        let state = json!({"helmDefaults": {"args": [argument]}, "releases": [{"name": "app", "chart": chart}]});
        project.write("helmfile.yaml", state_file(state)).orch("template").exits(status);
    }
}

#[test]
fn an_archive_is_asked_for_as_bytes() {
    let project = project();
    publish(&project, "1.0.0");
    let site = serve(&project);
    template(&project, json!([{"name": "mine", "url": site.url}]), json!({"chart": "mine/hello"})).succeeds();
    template(&project, json!([]), json!({"chart": format!("{}/hello-1.0.0.tgz", site.url)})).succeeds();
    let asked: Vec<bool> = site.heads().iter().map(|head| head.contains("application/octet-stream")).collect();
    assert_eq!(asked, [false, true, true]);
}

#[test]
fn a_tag_may_lead_to_an_image_index_whose_digests_are_binding() {
    let project = project();
    publish(&project, "1.0.0");
    let store = |kind: &str, file: &str| {
        let digest = format!("sha256:{}", sh(&project, &format!("openssl dgst -sha256 -r {file} | cut -c1-64")));
        sh(&project, &format!("mkdir -p site/v2/hello/{kind}; cp {file} site/v2/hello/{kind}/{digest}"));
        digest
    };
    let chart = store("blobs", "site/hello-1.0.0.tgz");
    let layers = [json!({"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": chart})];
    project.write("chart.json", json!({"layers": layers})).write("image.json", json!({"layers": []}));
    let manifests = ["image.json", "chart.json"].map(|file| store("manifests", file));
    project.write(
        "site/v2/hello/manifests/1.0.0",
        json!({"manifests": manifests.each_ref().map(|digest| json!({"digest": digest}))}),
    );

    let site = serve(&project);
    let release = json!({"chart": format!("oci://{}/hello", &site.url[7..]), "version": "1.0.0", "plainHttp": true});
    template(&project, json!([]), release).succeeds().mentions("hello-1.0.0");
    project.write(&format!("site/v2/hello/blobs/{chart}"), "other");
    project.orch("--no-cache template").exits(1).mentions("does not match its digest");
    project.write(&format!("site/v2/hello/manifests/{}", manifests[1]), json!({"layers": layers, "more": 1}));
    project.orch("--no-cache template").exits(1).mentions("manifest does not match");
}

#[test]
fn a_write_to_the_cache_that_runs_out_of_room_fails_nothing_and_leaves_no_part() {
    let project = project();
    publish(&project, "1.0.0");
    project.write("site/index.yaml", project.read("site/index.yaml") + &"# filling\n".repeat(40_000));
    let site = serve(&project);
    project.write(
        "helmfile.yaml",
        format!("repositories: [{{name: team, url: '{}'}}]\nreleases: [{{name: app, chart: team/hello}}]", site.url),
    );

    // As on a full disk, the index breaks off in the middle.
    let script = "trap '' XFSZ; ulimit -f 128; exec \"$0\" --debug template";
    project
        .run("sh", &["-c", script, env!("CARGO_BIN_EXE_orch")])
        .succeeds()
        .mentions("hello-1.0.0")
        .mentions("not cached");
    project.orch("cache info").succeeds().mentions("charts/").omits("indexes/");
}
