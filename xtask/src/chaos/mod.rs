//! Kills `orch apply` at random moments, and checks that one plain run afterwards converges.

mod check;
mod project;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use check::Checker;
use fastrand::Rng;
use project::Project;

use crate::lab::Lab;
use crate::programs::{HELM3, HELM4, Package};

const RUN_ENDS_WITHIN: Duration = Duration::from_secs(240);

/// Half of the kills hit Helm 4, and half Helm 3. The seed fixes the changes and the moments.
pub fn run(orch: &Path, lab: &Lab, seed: u64, kills: u32) -> Result<()> {
    let mut dice = Rng::with_seed(seed);
    for (name, helm, kills) in [("helm4", HELM4, kills.div_ceil(2)), ("helm3", HELM3, kills / 2)] {
        let namespace = format!("chaos-{name}");
        let project = Project::new(lab.folder().join(&namespace), &namespace)?;
        let checker = Checker::new(lab.api("east"));
        let mut trial = Trial { orch, lab, helm, project, checker, dice: dice.fork(), span: Duration::from_secs(3) };
        let mut done = 0;
        while done < kills {
            let outcome = trial.round().with_context(|| format!("seed {seed}, {name}, kill {}", done + 1))?;
            if let Some(story) = outcome {
                done += 1;
                println!("chaos {name} {done}/{kills}: {story}");
            }
        }
    }
    println!("chaos with seed {seed}: converged after each of {kills} kills");
    Ok(())
}

struct Trial<'a> {
    orch: &'a Path,
    lab: &'a Lab,
    helm: Package,
    project: Project,
    checker: Checker,
    dice: Rng,
    /// About how long a run lasts on this machine.
    span: Duration,
}

struct Run {
    child: Child,
    log: PathBuf,
}

impl Trial<'_> {
    /// Tells what happened, unless the run ended before its kill.
    fn round(&mut self) -> Result<Option<String>> {
        self.project.change(&mut self.dice)?;
        let (moment, races, changes_again) =
            (self.span.mul_f64(self.dice.f64()), self.dice.u8(..4) == 0, self.dice.bool());
        let mut victim = self.start("victim")?;
        let rival = races.then(|| self.start("rival")).transpose()?;
        let was_hit = !victim.ends_within(moment)?;
        if was_hit {
            victim.child.kill()?;
        } else {
            victim.succeeds().context("a run that was not killed failed")?;
        }
        self.span = self.span.mul_f64(if was_hit { 1.05 } else { 0.8 });
        victim.child.wait()?;
        rival.map(|mut rival| rival.succeeds()).transpose().context("the run that raced the killed one failed")?;
        // What the killed run created is then no longer wanted.
        if changes_again {
            self.project.change(&mut self.dice)?;
        }
        let killed = || format!("after a run that printed:\n{}", victim.printed());
        let printed = self.start("healer")?.succeeds().with_context(killed)?;
        self.checker.check(&self.project).with_context(|| format!("{}\nthe next printed:\n{printed}", killed()))?;
        let (race, repairs) = (if races { " in a race" } else { "" }, printed.matches("mark it failed").count().min(1));
        let mended = ["converged", "unlocked and converged"][repairs];
        Ok(was_hit.then(|| format!("killed after {:.2} s{race}; {mended}", moment.as_secs_f64())))
    }

    fn start(&self, name: &str) -> Result<Run> {
        let log = self.project.folder.join(format!("{name}.log"));
        let (file, mut orch) = (File::create(&log)?, self.lab.command(self.orch, self.helm)?);
        orch.args(["apply", "--suppress-diff"])
            .current_dir(&self.project.folder)
            .stdout(file.try_clone()?)
            .stderr(file);
        Ok(Run { child: orch.spawn()?, log })
    }
}

impl Run {
    fn ends_within(&mut self, limit: Duration) -> Result<bool> {
        let began = Instant::now();
        while self.child.try_wait()?.is_none() {
            if began.elapsed() >= limit {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(true)
    }

    fn succeeds(&mut self) -> Result<String> {
        ensure!(self.ends_within(RUN_ENDS_WITHIN)?, "orch does not end:\n{}", self.printed());
        let status = self.child.wait()?;
        ensure!(status.success(), "orch ended with {status}:\n{}", self.printed());
        Ok(self.printed())
    }

    fn printed(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
