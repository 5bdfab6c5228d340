//! Where charts, files and secrets come from.

mod dependencies;
mod downloads;
mod generated;
mod outdated;
mod promotion;
mod registries;
mod remote;
mod repositories;
mod secrets;
#[path = "../../../src/fetch/testing/site.rs"]
pub mod site;

use std::net::TcpStream;
use std::path::Path;

use serde_json::{Value as Json, json};
use site::{Site, free_port};

use crate::support::{Helm, Outcome, Project, Running, eventually};

/// A project with the chart `charts/hello`, which prints `hello-VERSION-WORD`.
fn project() -> Project {
    let project = Project::new();
    write_chart(&project, "charts/hello", "");
    project
}

/// `more` is added to its Chart.yaml.
fn write_chart(project: &Project, folder: &str, more: &str) {
    let name = folder.rsplit('/').next().unwrap();
    project.write(&format!("{folder}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n{more}"));
    project.write(&format!("{folder}/values.yaml"), "word: plain");
    project.write(
        &format!("{folder}/templates/map.yaml"),
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}-{{ .Chart.Name }}\n\
         data:\n  says: {{ .Chart.Name }}-{{ .Chart.Version }}-{{ .Values.word }}\n",
    );
}

#[track_caller]
fn sh(project: &Project, script: &str) -> String {
    project.run("sh", &["-ec", script]).succeeds().stdout.trim().to_owned()
}

/// Packs `charts/hello` into the repository in `site`.
fn publish(project: &Project, versions: &str) {
    sh(
        project,
        &format!("for v in {versions}; do helm package charts/hello --version $v -d site; done; helm repo index site"),
    );
}

fn file(folder: &Path, path: &str) -> (String, Vec<u8>) {
    let name = path.trim_start_matches('/').split('?').next().unwrap();
    std::fs::read(folder.join(name)).map_or(("404 Not Found".into(), Vec::new()), |body| ("200 OK".into(), body))
}

fn serve(project: &Project) -> Site {
    let folder = project.path("site");
    Site::new(move |path, _| file(&folder, path))
}

/// Starts a server, and waits until it listens.
fn start(project: &Project, command: &str, port: u16) -> Running {
    let server = Running::start(project.command("sh").args(["-c", command]));
    eventually(command, || TcpStream::connect(("127.0.0.1", port)).is_ok());
    server
}

/// Makes `ca.pem`, and `server.pem` and `client.pem` with their keys.
fn make_certificates(project: &Project) {
    sh(
        project,
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
         $new -subj /CN=ca -keyout ca.key -out ca.pem
         for who in server client; do
           $new -subj /CN=$who -keyout $who.key -out $who.pem -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:false -addext subjectAltName=IP:127.0.0.1
         done",
    );
}

/// Writes a state file with the one release `app`, and renders it.
fn template(project: &Project, repositories: Json, mut release: Json) -> Outcome {
    release["name"] = "app".into();
    project.write("helmfile.yaml", format!("repositories: {repositories}\nreleases: [{release}]"));
    project.orch("template")
}
