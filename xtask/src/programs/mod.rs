//! The programs that the tasks need, each at a pinned version from conda-forge.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::cargo;

/// A conda package and its version.
#[derive(Clone, Copy)]
pub struct Package(&'static str, &'static str);

pub const HELM4: Package = Package("kubernetes-helm", "4.2.0");
/// It renders unlike both Helm 3 and later versions.
pub const HELM4_FIRST: Package = Package("kubernetes-helm", "4.0.0");
pub const HELM3: Package = Package("kubernetes-helm", "3.19.0");
/// The oldest Helm that orch accepts.
pub const HELM_OLDEST: Package = Package("kubernetes-helm", "3.17.1");
pub const HELMFILE: Package = Package("helmfile", "1.5.2");
pub const KUBECTL: Package = Package("kubernetes-client", "1.34.3");
pub const KUBERNETES: Package = Package("kubernetes-server", "1.34.3");
/// The oldest Kubernetes that orch supports. It has no aggregated discovery yet.
pub const KUBERNETES_OLDEST: Package = Package("kubernetes-server", "1.25.3");
pub const CARGO_DENY: Package = Package("cargo-deny", "0.19.0");
pub const ETCD: Package = Package("etcd", "3.4.16");
pub const AGE: Package = Package("age", "1.3.1");
const SOPS: Package = Package("go-sops", "3.13.1");

/// What the tests find on `PATH`.
pub const FOR_TESTS: &[Package] = &[
    HELM4,
    KUBECTL,
    HELMFILE,
    Package("actionlint", "1.7.12"),
    AGE,
    SOPS,
    Package("kustomize", "5.8.1"),
    Package("vault", "2.0.1"),
    Package("moto", "5.1.22"),
    Package("conftest", "0.68.0"),
    Package("prometheus", "2.34.0"),
];

/// What the image holds besides orch: the programs that orch runs, what a CI job or a hook expects, and glibc.
const FOR_IMAGE: &[Package] = &[
    HELM4,
    SOPS,
    KUBECTL,
    Package("git", "2.56.0"),
    Package("openssh", "10.5p1"),
    Package("curl", "8.23.0"),
    Package("bash", "5.2.37"),
    Package("coreutils", "9.11"),
    Package("grep", "3.12"),
    Package("sed", "4.10"),
    Package("sysroot_linux-64", "2.39"),
];

impl Package {
    fn spec(self) -> String {
        format!("{}=={}", self.0, self.1)
    }

    /// The folder of its programs. The first call installs them.
    pub fn folder(self) -> Result<PathBuf> {
        let prefix = cache()?.join(format!("{}-{}", self.0, self.1));
        install_once(&[self], &prefix, None)?;
        Ok(prefix.join("bin"))
    }

    pub fn program(self, name: &str) -> Result<PathBuf> {
        Ok(self.folder()?.join(name))
    }
}

/// A root folder whose `usr` holds the image's programs. They run only where that is `/usr`.
pub fn for_image() -> Result<PathBuf> {
    let digest = Sha256::digest(String::from_iter(FOR_IMAGE.iter().map(|package| package.spec())));
    let root = cache()?.join(format!("image-{}", data_encoding::HEXLOWER.encode(&digest[..4])));
    install_once(FOR_IMAGE, &root.join("usr"), Some("/usr"))?;
    Ok(root)
}

/// `PATH` with `packages` in front.
pub fn path(packages: &[Package]) -> Result<OsString> {
    let folders: Vec<_> = packages.iter().map(|package| package.folder()).collect::<Result<_>>()?;
    Ok(std::env::join_paths(folders.into_iter().chain(inherited_path()))?)
}

/// An OCI registry. conda-forge has none, so Debian's package is unpacked into the cache.
pub fn registry() -> Result<PathBuf> {
    let unpacked = cache()?.join("docker-registry");
    let own = unpacked.join("usr/bin/docker-registry");
    if own.is_file() {
        return Ok(own);
    }
    fs::create_dir_all(&unpacked)?;
    // Package lists of its own need no root, and the machine's may be missing or old.
    let script = r#"set -e
        set -- -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/lists" -o APT::Sandbox::User="$(id -un)"
        mkdir -p lists/partial
        apt-get "$@" update
        apt-get "$@" download docker-registry
        dpkg-deb --extract docker-registry_*.deb .
        rm -r lists ./*.deb"#;
    let status = Command::new("sh").args(["-c", script]).current_dir(&unpacked).stdout(std::io::stderr()).status()?;
    ensure!(status.success(), "apt-get could not download docker-registry, which the tests of OCI charts need");
    Ok(own)
}

fn inherited_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

fn cache() -> Result<PathBuf> {
    let folder = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let cache = folder("ORCH_PROGRAMS").or_else(|| Some(caches?.join("orch-programs")));
    let cache = std::path::absolute(cache.context("set HOME or ORCH_PROGRAMS")?)?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}

/// `runs_at` is where the programs will look for their files, if not in `prefix`.
fn install_once(packages: &[Package], prefix: &Path, runs_at: Option<&str>) -> Result<()> {
    let (cache, complete) = (cache()?, prefix.join(".complete"));
    // Two tasks may start at once.
    let lock = File::create(cache.join(".lock"))?;
    lock.lock()?;
    if complete.exists() {
        return Ok(());
    }

    let specs = Vec::from_iter(packages.iter().map(|package| package.spec()));
    eprintln!("Installing {} into {}", specs.join(", "), cache.display());
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    let mut installer = cargo::command();
    installer.args(["run", "--quiet", "--locked", "--manifest-path", "xtask/conda-install/Cargo.toml", "--target-dir"]);
    installer
        .arg(cache.join("conda-install"))
        .arg("--")
        .arg(prefix)
        .arg(runs_at.map_or(prefix, Path::new))
        .args(&specs);
    let status = installer.stdin(Stdio::null()).stdout(std::io::stderr()).status()?;
    ensure!(status.success(), "cannot install {}: the installer ended with {status}", specs.join(", "));
    File::create(complete)?;
    Ok(())
}
