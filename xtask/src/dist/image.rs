//! An OCI image layout, written without a container runtime. One layer holds the programs, and one orch.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::{output, sha256, tar};
use crate::{files, programs};

/// The programs are pinned for this one alone.
pub const ARCH: &str = "x86_64";

/// conda-forge's programs expect the system to bring glibc. This is the one that they are built against.
const GLIBC: &str = "usr/x86_64-conda-linux-gnu/sysroot/lib64";

/// What only a compiler, a reader or `git svn` would need.
const LEFT_OUT: &[&str] = &[
    "*.a",
    "*.o",
    "usr/bin/perl*",
    "usr/include",
    "usr/lib/perl5",
    "usr/man",
    "usr/share/doc",
    "usr/share/info",
    "usr/share/locale",
    "usr/share/man",
    "usr/*/sysroot/lib64/gconv",
    "usr/*/sysroot/lib64/locale",
    "usr/*/sysroot/usr",
];

const FILES: [(&str, &str); 4] = [
    ("etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n"),
    ("etc/group", "root:x:0:\nnobody:x:65534:\n"),
    ("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ("etc/os-release", "ID=orch\nNAME=orch\n"),
];

/// Each link with its target.
const LINKS: [(&str, &str); 5] = [
    ("bin", "usr/bin"),
    ("lib64", GLIBC),
    // Without `/proc`, glibc finds libraries only here.
    ("usr/lib64", "lib"),
    ("usr/bin/sh", "bash"),
    ("etc/ssl/certs/ca-certificates.crt", "../../../usr/ssl/cacert.pem"),
];

pub fn pack(orch: &Path, version: &str, archive: &Path) -> Result<()> {
    let (layout, own) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let blobs = Blobs(layout.path());
    lay_out(orch, own.path())?;
    let layers = [blobs.layer(&programs::for_image()?, &["usr"])?, blobs.layer(own.path(), TOP_FOLDERS)?];

    // No entrypoint, so that a CI runner can start its shell.
    let config = json!({
        "os": "linux",
        "architecture": "amd64",
        "config": {"Cmd": ["orch"], "Env": ["PATH=/usr/local/bin:/usr/bin"], "WorkingDir": "/project"},
        "rootfs": {"type": "layers", "diff_ids": layers.each_ref().map(|layer| &layer.content_digest)},
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": blobs.json("config.v1+json", &config)?,
        "layers": layers.map(|layer| layer.descriptor),
        "annotations": {"org.opencontainers.image.title": "orch", "org.opencontainers.image.version": version},
    });
    let mut entry = blobs.json("manifest.v1+json", &manifest)?;
    entry["annotations"] = json!({"org.opencontainers.image.ref.name": format!("orch:{version}")});
    let index = json!({"schemaVersion": 2, "mediaType": media_type("index.v1+json"), "manifests": [entry]});

    files::write(&layout.path().join("index.json"), index)?;
    files::write(&layout.path().join("oci-layout"), json!({"imageLayoutVersion": "1.0.0"}))?;
    output(tar(layout.path(), archive).args(["oci-layout", "index.json", "blobs"])).map(drop)
}

const TOP_FOLDERS: &[&str] = &["bin", "etc", "lib64", "project", "root", "tmp", "usr"];

/// orch, and the little that a system needs besides its programs.
fn lay_out(orch: &Path, root: &Path) -> Result<()> {
    for (folder, mode) in [
        ("etc/ssl/certs", 0o755),
        ("usr/bin", 0o755),
        ("usr/local/bin", 0o755),
        ("root", 0o700),
        ("tmp", 0o1777),
        ("project", 0o1777),
    ] {
        fs::create_dir_all(root.join(folder))?;
        fs::set_permissions(root.join(folder), PermissionsExt::from_mode(mode))?;
    }

    fs::copy(orch, root.join("usr/local/bin/orch"))?;
    FILES.iter().try_for_each(|(file, content)| files::write(&root.join(file), content))?;
    Ok(LINKS.iter().try_for_each(|(link, target)| symlink(target, root.join(link)))?)
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

/// The files of a layout, which are named by their digest.
struct Blobs<'a>(&'a Path);

struct Layer {
    descriptor: Json,
    /// Before compression.
    content_digest: String,
}

impl Blobs<'_> {
    fn layer(&self, root: &Path, entries: &[&str]) -> Result<Layer> {
        let packed = self.0.join("layer");
        output(tar(root, &packed).args(LEFT_OUT.iter().map(|pattern| format!("--exclude={pattern}"))).args(entries))?;
        let content_digest = format!("sha256:{}", sha256(&packed)?);
        output(Command::new("gzip").arg("--no-name").arg(&packed))?;
        Ok(Layer { descriptor: self.take("layer.v1.tar+gzip", &packed.with_extension("gz"))?, content_digest })
    }

    fn json(&self, kind: &str, content: &Json) -> Result<Json> {
        let file = self.0.join("json");
        files::write(&file, content)?;
        self.take(kind, &file)
    }

    /// Moves a file in, and gives its descriptor.
    fn take(&self, kind: &str, file: &Path) -> Result<Json> {
        let (digest, size, folder) = (sha256(file)?, fs::metadata(file)?.len(), self.0.join("blobs/sha256"));
        fs::create_dir_all(&folder)?;
        fs::rename(file, folder.join(&digest))?;
        Ok(json!({"mediaType": media_type(kind), "digest": format!("sha256:{digest}"), "size": size}))
    }
}
