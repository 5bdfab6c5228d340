//! A program that a step runs, and how it ended.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::explore::checkout::TURNS;
use crate::explore::judge::{Ending, Exit};

/// Far longer than all the timeouts and retries of one run together.
const ENDS_WITHIN: Duration = Duration::from_secs(480);
pub const REPORTS: [&str; 3] = ["report.json", "report.md", "report.xml"];
pub const OUTPUT: &str = "output.log";

pub struct Process {
    child: Child,
    folder: PathBuf,
    began: Instant,
    /// Itself and its descendants, while they are stopped.
    frozen: Vec<i32>,
    was_killed: bool,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let folder = command.get_current_dir().map(Path::to_owned).context("a step's command has a folder")?;
        for former in REPORTS.iter().chain(&[TURNS]) {
            let _ = fs::remove_file(folder.join(former));
        }
        let log = File::create(folder.join(OUTPUT))?;
        let child = command.stdout(log.try_clone()?).stderr(log).spawn().context("cannot start a step's command")?;
        Ok(Self { child, folder, began: Instant::now(), frozen: Vec::new(), was_killed: false })
    }

    /// Whether `happens` before the process ends.
    pub fn runs_until(&mut self, happens: impl Fn() -> bool) -> Result<bool> {
        while self.child.try_wait()?.is_none() && self.began.elapsed() < ENDS_WITHIN {
            if happens() {
                return Ok(true);
            }
            std::thread::sleep(Duration::from_millis(25));
        }
        Ok(false)
    }

    /// Only the process itself: seeing to its helm is orch's job.
    pub fn kill(&mut self) -> Result<()> {
        self.was_killed = true;
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }

    /// Returns when the process itself was stopped.
    pub fn freeze(&mut self) -> Result<Instant> {
        self.frozen = vec![i32::try_from(self.child.id())?];
        signal(&self.frozen, libc::SIGSTOP);
        let frozen_at = Instant::now();

        let listed = Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid="]).output().context("cannot run ps")?;
        let ids: Vec<i32> = String::from_utf8(listed.stdout)?.split_whitespace().flat_map(str::parse).collect();
        let mut next = 0;
        while let Some(parent) = self.frozen.get(next).copied() {
            self.frozen.extend(ids.chunks_exact(2).filter(|pair| pair[1] == parent).map(|pair| pair[0]));
            next += 1;
        }
        signal(&self.frozen, libc::SIGSTOP);
        Ok(frozen_at)
    }

    pub fn thaw(&mut self) {
        signal(&std::mem::take(&mut self.frozen), libc::SIGCONT);
    }

    pub fn finish(mut self) -> Result<Ending> {
        self.runs_until(|| false)?;
        let exit = match self.child.try_wait()? {
            None => Exit::Never,
            Some(_) if self.was_killed => Exit::Killed,
            Some(status) => status.code().map_or(Exit::Crashed, Exit::Code),
        };
        let read = |name| String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into_owned();
        let [json, markdown, junit] = REPORTS.map(read);
        let turns = read(TURNS).lines().map(str::to_owned).collect();
        Ok(Ending {
            exit,
            output: read(OUTPUT),
            report: serde_json::from_str(&json).unwrap_or_default(),
            markdown,
            junit,
            turns,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.thaw();
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn signal(ids: &[i32], signal: i32) {
    for id in ids {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(*id, signal) };
    }
}
