//! Server processes and their folder, which never outlive the task.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

const START_WITHIN: Duration = Duration::from_secs(180);

pub struct Servers {
    pub folder: PathBuf,
    /// Is told each server's id, and cleans up when its pipe closes, however the task ends.
    janitor: Child,
    running: Vec<(String, Child)>,
}

impl Servers {
    pub fn new() -> Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let folder =
            tempfile::Builder::new().prefix("orch-").permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
        let mut janitor = Command::new("sh");
        janitor.args(["-c", r#"kill -s KILL $(cat); rm -rf "$0" || { sleep 1; rm -rf "$0"; }"#]).arg(folder.path());
        let janitor =
            janitor.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { folder: folder.keep(), janitor, running: Vec::new() })
    }

    pub fn spawn(&mut self, name: &str, command: &mut Command) -> Result<()> {
        let log = File::create(self.folder.join(format!("{name}.log")))?;
        // Memory is cheaper here than the time to collect it.
        command.env("GOGC", "400");
        command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        writeln!(self.janitor.stdin.as_mut().context("the servers are stopping")?, "{}", child.id())?;
        self.running.push((name.to_owned(), child));
        Ok(())
    }

    /// Waits until `is_ready`. A server that has ended is an error, with the end of its log.
    pub fn wait_for(&mut self, what: &str, is_ready: impl Fn() -> bool) -> Result<()> {
        let began = Instant::now();
        while !is_ready() {
            self.check()?;
            anyhow::ensure!(began.elapsed() < START_WITHIN, "{what} did not start in {} s", START_WITHIN.as_secs());
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    pub fn processor_time(&self) -> Result<Duration> {
        let ids: Vec<_> = self.running.iter().map(|(_, child)| child.id().to_string()).collect();
        let listed =
            Command::new("ps").args(["-o", "time=", "-p", &ids.join(",")]).output().context("cannot run ps")?;

        // Each is `HOURS:MINUTES:SECONDS`, or lacks the hours.
        let seconds = |time: &str| time.split(':').fold(0.0, |sum, part| sum * 60.0 + part.parse().unwrap_or(0.0));
        Ok(Duration::from_secs_f64(String::from_utf8(listed.stdout)?.split_whitespace().map(seconds).sum()))
    }

    pub fn check(&mut self) -> Result<()> {
        for (name, child) in &mut self.running {
            if let Some(status) = child.try_wait()? {
                let log = fs::read_to_string(self.folder.join(format!("{name}.log")))?;
                let lines: Vec<_> = log.lines().collect();
                bail!("{name} ended with {status}:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
            }
        }
        Ok(())
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // This closes the janitor's pipe.
        let _ = self.janitor.wait();
        for (_, child) in &mut self.running {
            let _ = child.wait();
        }
    }
}
