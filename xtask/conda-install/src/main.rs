//! `conda-install FOLDER PREFIX SPEC…` installs packages from conda-forge into FOLDER, to be run from PREFIX.

use anyhow::{Context, Result, bail};
use rattler::install::Installer;
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{VirtualPackage, VirtualPackageOverrides};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, prefix, specs @ ..] = arguments.as_slice() else {
        bail!("usage: conda-install FOLDER PREFIX SPEC…")
    };
    let specs = specs.iter().map(|spec| MatchSpec::from_str(spec, ParseStrictness::Lenient));
    let specs: Vec<MatchSpec> = specs.collect::<Result<_, _>>()?;
    let channel = Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(std::env::current_dir()?))?;
    let platform = Subdir::current().context("conda-forge has no packages for this platform")?;

    let index = Gateway::new().query([channel], [platform, Subdir::NoArch], specs.clone()).recursive(true).await?;
    let machine = VirtualPackage::detect(&VirtualPackageOverrides::default(), None)?;
    let solution = resolvo::Solver.solve(SolverTask {
        specs,
        virtual_packages: machine.into_iter().map(Into::into).collect(),
        ..SolverTask::from_iter(&index.repodata)
    })?;
    let installer = Installer::new().with_target_platform(platform).with_alternative_target_prefix(prefix);
    installer.install(folder, solution.records).await?;
    Ok(())
}
