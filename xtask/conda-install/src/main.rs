//! `conda-install PREFIX SPEC` installs one package from conda-forge, with what it depends on.

use anyhow::{Context, Result, bail};
use rattler::install::Installer;
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{VirtualPackage, VirtualPackageOverrides};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [prefix, spec] = arguments.as_slice() else { bail!("usage: conda-install PREFIX SPEC") };
    let spec = MatchSpec::from_str(spec, ParseStrictness::Lenient)?;
    let channel = Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(std::env::current_dir()?))?;
    let platform = Subdir::current().context("conda-forge has no packages for this platform")?;

    let index = Gateway::new().query([channel], [platform, Subdir::NoArch], [spec.clone()]).recursive(true).await?;
    let machine = VirtualPackage::detect(&VirtualPackageOverrides::default(), None)?;
    let solution = resolvo::Solver.solve(SolverTask {
        specs: vec![spec],
        virtual_packages: machine.into_iter().map(Into::into).collect(),
        ..SolverTask::from_iter(&index.repodata)
    })?;
    Installer::new().with_target_platform(platform).install(prefix, solution.records).await?;
    Ok(())
}
