//! The downloads: a static program with its manual, and an image with the programs that it runs.

mod image;
mod trial;

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cargo, files};

const COMPLETIONS: [(&str, &str); 3] = [("bash", "orch.bash"), ("zsh", "_orch"), ("fish", "orch.fish")];

/// Only the last crate gets the flag, so every other one is shared with a plain release build.
const STATIC_BUILD: &[&str] =
    &["rustc", "--release", "--locked", "--bin", "orch", "--", "-C", "target-feature=+crt-static"];

pub struct Options {
    /// A static build to pack, in place of a new one.
    pub orch: Option<PathBuf>,
    /// Whether to unpack and run what was made.
    pub tries: bool,
}

pub fn run(options: Options) -> Result<()> {
    ensure!(OS == "linux", "the downloads are for Linux, and are made there");
    let orch = match options.orch {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?,
        None => cargo::build_orch(STATIC_BUILD)?,
    };
    let version = version_of_static(&orch)?;
    let (folder, name) = (cargo::root().join("target/dist"), format!("orch-{version}-{OS}-{ARCH}"));
    fs::create_dir_all(&folder)?;

    let archive = folder.join(format!("{name}.tar.gz"));
    pack(&orch, &name, &archive)?;
    publish(&archive)?;
    if options.tries {
        trial::in_empty_root(&archive).context("the program fails in an empty root folder")?;
    }

    if ARCH == image::ARCH {
        let archive = folder.join(format!("{name}.oci.tar"));
        image::pack(&orch, &version, &archive)?;
        publish(&archive)?;
        if options.tries {
            trial::in_image(&archive).context("the image cannot apply a project")?;
        }
    }
    Ok(())
}

fn version_of_static(orch: &Path) -> Result<String> {
    // With this variable, a program that needs libraries lists them instead of running.
    let said = output(Command::new(orch).args(["version", "--output", "short"]).env("LD_TRACE_LOADED_OBJECTS", "1"))?;
    ensure!(said.starts_with('v'), "{} is not static; `cargo {}` makes one", orch.display(), STATIC_BUILD.join(" "));
    Ok(said.trim().to_owned())
}

fn pack(orch: &Path, name: &str, archive: &Path) -> Result<()> {
    let (root, stage) = (cargo::root(), tempfile::tempdir()?);
    let content = stage.path().join(name);

    files::copy_folder(&root.join("docs"), &content.join("docs"))?;
    fs::copy(orch, content.join("orch"))?;
    for file in ["README.md", "CHANGELOG.md", "LICENSE"] {
        fs::copy(root.join(file), content.join(file))?;
    }
    for (shell, file) in COMPLETIONS {
        let script = output(Command::new(orch).args(["completion", shell]))?;
        files::write(&content.join("completions").join(file), script)?;
    }
    output(Command::new(orch).args(["reference", "--man-pages"]).arg(content.join("man")))?;

    output(tar(stage.path(), archive).args(["--gzip", name])).map(drop)
}

/// Writes the checksum beside a file, and names the file.
fn publish(file: &Path) -> Result<()> {
    let name = file.file_name().unwrap_or_default().display();
    files::write(&file.with_added_extension("sha256"), format!("{}  {name}\n", sha256(file)?))?;
    println!("{}", file.display());
    Ok(())
}

/// Packs from `folder`, and leaves out who did so and when.
fn tar(folder: &Path, archive: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.args(["--create", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mtime=@86400"]);
    tar.arg("--file").arg(archive).arg("--directory").arg(folder);
    tar
}

/// xtask is built without optimisation, and would take long for an image.
fn sha256(file: &Path) -> Result<String> {
    let line = output(Command::new("sha256sum").stdin(fs::File::open(file)?))?;
    Ok(line.split(' ').next().unwrap_or_default().to_owned())
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
