//! Unpacks the downloads, and runs them with nothing else of this machine in sight.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

use super::output;
use crate::files;
use crate::lab::{Lab, text};
use crate::programs::{AGE, HELM4};

/// A name from `/etc/hosts`, and the local time zone.
const SURROUNDINGS: &str = r#"values:
  - found: '{{ getHostByName "only-here" }} {{ now | date "-0700" }}'
"#;

/// What a container runtime adds to an image, and then the command.
const ENTER: &str = r#"root=$1; shift
for folder in dev proc; do mkdir -p "$root/$folder"; mount --rbind "/$folder" "$root/$folder"; done
exec unshare --root "$root" --wd /project /usr/bin/env -i "$@""#;

/// It takes its chart from git and its secret from sops, and has a hook.
const PROJECT: &str = r#"set -eu
git init --quiet --initial-branch main charts
helm create charts/app
echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: proof}, data: {word: {{ .Values.word }} }}' > charts/app/templates/proof.yaml
git -C charts add .
git -C charts -c user.name=orch -c user.email=orch@example.com commit --quiet --message 'Add a chart'
echo 'word: decrypted' > secret.yaml
sops --encrypt --in-place --age "$(sed -n 's/.*public key: //p' key)" secret.yaml
cat > helmfile.yaml <<END
releases:
  - name: app
    namespace: default
    chart: git::file:///project/charts@app?ref=main
    secrets: [secret.yaml]
    hooks: [{events: [postsync], command: kubectl, args: [get, deployment/app]}]
END
SOPS_AGE_KEY_FILE=$PWD/key orch apply
ssh -V
curl --version
test -s /etc/ssl/certs/ca-certificates.crt
test -s "$(git config http.sslCAInfo)"
"#;

pub fn in_empty_root(archive: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path();
    output(unpack(archive, root).args(["--strip-components=1", "--wildcards", "*/orch"]))?;
    let orch = |arguments: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--root"]).arg(root).args(["--wd", "/", "/orch"]).args(arguments.split(' '));
        output(command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", "/home"))
    };
    let expect = |arguments: &str, want: &str| {
        let said = orch(arguments)?;
        ensure!(said.contains(want), "`orch {arguments}` does not say `{want}`:\n{said}");
        Ok(())
    };

    orch("create new")?;
    expect("--file new/helmfile.yaml list", "NAME")?;
    expect("cache info", "/home/.cache/orch")?;

    // A static program cannot load the modules that a machine may name here, so it must not go by them.
    files::write(&root.join("etc/nsswitch.conf"), "hosts: resolve myhostname\n")?;
    files::write(&root.join("etc/hosts"), "127.0.0.7 only-here\n")?;
    fs::copy("/usr/share/zoneinfo/Asia/Tokyo", root.join("etc/localtime")).context("this check needs tzdata")?;
    files::write(&root.join("helmfile.yaml.gotmpl"), SURROUNDINGS)?;
    expect("print-env", "127.0.0.7 +0900")?;
    eprintln!("The program runs in an empty root folder.");
    Ok(())
}

pub fn in_image(archive: &Path) -> Result<()> {
    let (layout, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    output(&mut unpack(archive, layout.path()))?;
    let blob = |descriptor: &Json| layout.path().join("blobs").join(text(descriptor, "/digest").replace(':', "/"));
    let read = |file: &Path| -> Result<Json> { Ok(serde_json::from_slice(&fs::read(file)?)?) };
    let manifest = read(&blob(&read(&layout.path().join("index.json"))?["manifests"][0]))?;
    let config = read(&blob(&manifest["config"]))?;
    for layer in manifest["layers"].as_array().context("the image has no layers")? {
        output(&mut unpack(&blob(layer), root.path()))?;
    }

    let (lab, work) = (Lab::start_without_controllers(&["east"])?, root.path().join("project"));
    let kubeconfig = output(lab.command("kubectl", HELM4)?.args(["config", "view", "--minify", "--flatten"]))?;
    files::write(&root.path().join("root/.kube/config"), kubeconfig)?;
    files::write(&work.join("key"), output(&mut Command::new(AGE.program("age-keygen")?))?)?;

    let variables = config["config"]["Env"].as_array().into_iter().flatten().filter_map(Json::as_str);
    let mut inside = Command::new("unshare");
    inside.args(["--map-root-user", "--mount", "sh", "-ec", ENTER, "sh"]).arg(root.path()).args(variables);
    output(inside.args(["HOME=/root", "AWS_EC2_METADATA_DISABLED=true", "/bin/sh", "-c", PROJECT]))?;

    let word = output(lab.command("kubectl", HELM4)?.args(["get", "configmap/proof", "-o=jsonpath={.data.word}"]))?;
    ensure!(word == "decrypted", "the cluster got `{word}` for the encrypted value");
    eprintln!("The image has applied a project.");
    Ok(())
}

fn unpack(archive: &Path, folder: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--file"]).arg(archive).arg("--directory").arg(folder);
    tar
}
