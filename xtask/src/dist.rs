//! Packs the program with its completions, man pages and docs.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::{cargo, files};

const COMPLETIONS: [(&str, &str); 3] = [("bash", "orch.bash"), ("zsh", "_orch"), ("fish", "orch.fish")];

pub fn run() -> Result<()> {
    let (root, orch) = (cargo::root(), cargo::build_orch(&["build", "--release", "--locked"])?);
    let version = output(Command::new(&orch).args(["version", "--output", "short"]))?;
    let name = format!("orch-{}-{OS}-{ARCH}", version.trim());
    let stage = tempfile::tempdir()?;
    let content = stage.path().join(&name);

    files::copy_folder(&root.join("docs"), &content.join("docs"))?;
    fs::copy(&orch, content.join("orch"))?;
    for file in ["README.md", "LICENSE"] {
        fs::copy(root.join(file), content.join(file))?;
    }
    for (shell, file) in COMPLETIONS {
        let script = output(Command::new(&orch).args(["completion", shell]))?;
        files::write(&content.join("completions").join(file), script)?;
    }
    output(Command::new(&orch).args(["reference", "--man-pages"]).arg(content.join("man")))?;

    let (folder, archive) = (root.join("target/dist"), format!("{name}.tar.gz"));
    fs::create_dir_all(&folder)?;
    output(Command::new("tar").arg("-czf").arg(folder.join(&archive)).arg("-C").arg(stage.path()).arg(&name))?;
    let checksum = format!("{}  {archive}\n", sha256(&folder.join(&archive))?);
    files::write(&folder.join(format!("{archive}.sha256")), checksum)?;
    println!("{}", folder.join(archive).display());
    Ok(())
}

fn sha256(file: &Path) -> Result<String> {
    Ok(Sha256::digest(fs::read(file)?).iter().map(|byte| format!("{byte:02x}")).collect())
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
