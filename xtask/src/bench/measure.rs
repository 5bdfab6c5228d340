//! The time and memory that a command takes.

use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail};

pub struct Usage {
    pub seconds: f64,
    /// Of the command and its children. Other work on the machine hardly changes it.
    pub processor_seconds: f64,
    /// The peak of the largest process, the command's children included.
    pub megabytes: f64,
}

/// The fastest of `runs`. Each starts with an empty home folder, as on a CI runner.
pub fn measure(command: &mut Command, runs: usize) -> Result<Usage> {
    let all: Vec<_> = (0..runs).map(|_| measure_once(command, 0)).collect::<Result<_>>()?;
    all.into_iter().min_by(|one, other| one.seconds.total_cmp(&other.seconds)).context("no run was asked for")
}

pub fn measure_refusal(command: &mut Command) -> Result<Usage> {
    measure_once(command, 1)
}

fn measure_once(command: &mut Command, exit_code: i32) -> Result<Usage> {
    let home = tempfile::tempdir()?;
    let log = home.path().join("output");
    let file = File::create(&log)?;
    command.env("HOME", home.path()).stdout(file.try_clone()?).stderr(file);
    let began = Instant::now();
    let pid = command.spawn()?.id().cast_signed();
    let mut status = 0;
    // SAFETY: all zeroes are a valid `rusage`, and `wait4` writes only through the two pointers.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    let seconds = began.elapsed().as_secs_f64();
    if waited != pid || !libc::WIFEXITED(status) || libc::WEXITSTATUS(status) != exit_code {
        let output = fs::read_to_string(log)?;
        let tail = &output[output.floor_char_boundary(output.len().saturating_sub(2000))..];
        bail!("{:?} did not exit with {exit_code}:\n{tail}", command.get_program());
    }
    let units_per_megabyte = if cfg!(target_os = "macos") { 1024.0 * 1024.0 } else { 1024.0 };
    let in_seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let processor_seconds = in_seconds(usage.ru_utime) + in_seconds(usage.ru_stime);
    Ok(Usage { seconds, processor_seconds, megabytes: usage.ru_maxrss as f64 / units_per_megabyte })
}
