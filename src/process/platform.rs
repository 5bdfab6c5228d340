//! Everything that differs between Linux and macOS, and the system calls that `std` lacks.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self as system, Pid, Resource, Rlimit, Signal};
use tokio::signal::unix::{self, SignalKind, signal};

pub struct Signals([unix::Signal; 3]);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }
}

/// A file with no name, which only a child that inherits it can read. It is gone with its last reader.
pub struct NamelessFile(File);

impl NamelessFile {
    pub fn new(content: &[u8]) -> io::Result<Self> {
        let mut file = in_memory().or_else(|_| tempfile::tempfile())?;
        file.write_all(content)?;
        file.rewind()?;
        Ok(Self(file))
    }

    pub fn path(&self) -> String {
        format!("/dev/fd/{}", self.0.as_raw_fd())
    }
}

impl From<NamelessFile> for std::process::Stdio {
    fn from(file: NamelessFile) -> Self {
        file.0.into()
    }
}

#[cfg(target_os = "linux")]
fn in_memory() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("orch", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn in_memory() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// On a terminal, children stay in the foreground group so that they can prompt. Elsewhere each gets a
/// group of its own, so that a signal also reaches whatever it started.
static OWN_GROUPS: LazyLock<bool> = LazyLock::new(|| File::open("/dev/tty").is_err());

/// The limit on open files that orch was started with, if it has raised it.
static OPEN_FILES: OnceLock<Rlimit> = OnceLock::new();

/// How many children can run at once. Each takes three descriptors, and half of all are left for other uses.
pub fn most_children() -> usize {
    let descriptors = system::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / 6).clamp(8, 1 << 16) as usize
}

/// Raises the soft limit on open files as far as is allowed, as Go programs do. On macOS it starts at 256.
pub fn raise_open_files() {
    let given = system::getrlimit(Resource::Nofile);
    let hard = given.maximum.unwrap_or(u64::MAX);
    // macOS refuses more than this, whatever the hard limit says.
    let most = if cfg!(target_os = "macos") { hard.min(10240) } else { hard };
    let raised = Rlimit { current: Some(most), ..given };
    if given.current.is_some_and(|soft| soft < most) && system::setrlimit(Resource::Nofile, raised).is_ok() {
        OPEN_FILES.get_or_init(|| given);
    }
}

/// Huge pages save a short run a third of its time. In one that holds many manifests, they add a quarter to its memory.
pub fn forgo_huge_pages() {
    #[cfg(target_os = "linux")]
    {
        use std::ffi::{c_int, c_ulong};
        const PR_SET_THP_DISABLE: c_int = 41;
        unsafe extern "C" {
            fn prctl(option: c_int, ...) -> c_int;
        }
        let [yes, unused]: [c_ulong; 2] = [1, 0];
        // SAFETY: this option takes four numbers, and sets a flag of the process. A refusal does no harm.
        unsafe { prctl(PR_SET_THP_DISABLE, yes, unused, unused, unused) };
    }
}

/// Lets the child inherit `files`, and on Linux die with the thread that spawns it.
pub fn prepare(command: &mut Command, files: &[NamelessFile]) {
    let inherited: Vec<RawFd> = files.iter().map(|file| file.0.as_raw_fd()).collect();
    let parent = system::getpid();
    // Some programs loop over every possible descriptor, so children get the former limit, unless they inherit so many
    // files that it would leave them no room.
    let leaves_room = |limit: &Rlimit| limit.current.is_some_and(|soft| (inherited.len() as u64) < soft / 2);
    let open_files = OPEN_FILES.get().copied().filter(leaves_room);
    if *OWN_GROUPS {
        command.process_group(0);
    }
    let before_exec = move || {
        #[cfg(target_os = "linux")]
        let _ = system::set_parent_process_death_signal(Some(Signal::KILL));
        if system::getppid() != Some(parent) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if let Some(limit) = open_files {
            let _ = system::setrlimit(Resource::Nofile, limit);
        }
        for descriptor in &inherited {
            // SAFETY: the caller keeps `files` open until the child has started.
            fcntl_setfd(unsafe { BorrowedFd::borrow_raw(*descriptor) }, FdFlags::empty())?;
        }
        Ok(())
    };
    // SAFETY: the closure neither allocates nor locks.
    unsafe { command.pre_exec(before_exec) };
}

/// A running child with its group. While this exists, a watchdog kills them if orch dies.
/// The number is negative for a group, as the shell's `kill` takes it.
pub struct Tether(i32);

impl Tether {
    pub fn new(pid: u32) -> Self {
        let target = if *OWN_GROUPS { -pid.cast_signed() } else { pid.cast_signed() };
        Watchdog::update(|targets| targets.insert(target));
        if IS_ENDING.load(Ordering::SeqCst) {
            send(target, Signal::KILL);
        }
        Self(target)
    }

    pub fn terminate(&self) {
        send(self.0, Signal::TERM);
    }

    pub fn kill(&self) {
        send(self.0, Signal::KILL);
    }

    pub fn suspend(&self) {
        send(self.0, Signal::STOP);
    }

    pub fn resume(&self) {
        send(self.0, Signal::CONT);
    }
}

fn send(target: i32, signal: Signal) {
    let Some(pid) = Pid::from_raw(target.abs()) else { return };
    // It may have ended already.
    let _ = if target < 0 { system::kill_process_group(pid, signal) } else { system::kill_process(pid, signal) };
}

static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Also those that start later. Call it before removing a private folder, which a child would make anew, open to all.
pub fn kill_children() {
    IS_ENDING.store(true, Ordering::SeqCst);
    if let Some(watchdog) = WATCHDOG.get() {
        let watchdog = watchdog.lock().unwrap_or_else(PoisonError::into_inner);
        watchdog.targets.iter().for_each(|target| send(*target, Signal::KILL));
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        Watchdog::update(|targets| targets.remove(&self.0));
    }
}

/// A shell that is told which children run, and kills them when its pipe from orch closes. It covers
/// what the parent death signal does not: macOS, and the children of a wrapper script.
struct Watchdog {
    shell: Option<Child>,
    targets: BTreeSet<i32>,
}

static WATCHDOG: OnceLock<Mutex<Watchdog>> = OnceLock::new();

impl Watchdog {
    fn start() -> Self {
        let script = "while read -r line; do live=$line; done; for id in $live; do kill -s KILL -- $id; done";
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).env_clear().current_dir("/").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { shell: shell.spawn().ok(), targets: BTreeSet::new() }
    }

    fn update(change: impl FnOnce(&mut BTreeSet<i32>) -> bool) {
        let mut watchdog =
            WATCHDOG.get_or_init(|| Mutex::new(Self::start())).lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut watchdog.targets);
        let line: String = watchdog.targets.iter().map(|target| format!("{target} ")).chain(["\n".into()]).collect();
        let pipe = watchdog.shell.as_mut().and_then(|shell| shell.stdin.as_mut());
        if pipe.is_some_and(|pipe| pipe.write_all(line.as_bytes()).is_err()) {
            watchdog.shell = None;
        }
    }
}

/// The processor time that a process has used, in clock ticks. Only Linux tells.
pub fn processor_ticks(pid: u32) -> Option<u64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    times.map(|ticks| ticks.parse::<u64>().ok()).sum()
}

/// Names the set of processes in which this one's id is unique: one boot of one kernel, and one namespace.
pub fn process_space() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{}/{}", boot.trim(), namespace.display()))
}

/// Whether it is certain that no process has this id.
pub fn process_is_gone(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| system::test_kill_process(pid) == Err(Errno::SRCH))
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// When a file was last written or replaced. Unlike its modification time, no program can set this.
pub fn changed_at(metadata: &std::fs::Metadata) -> std::time::SystemTime {
    use std::os::unix::fs::MetadataExt;
    let (seconds, nanoseconds) = (metadata.ctime().try_into(), metadata.ctime_nsec().try_into());
    std::time::UNIX_EPOCH + std::time::Duration::new(seconds.unwrap_or(0), nanoseconds.unwrap_or(0))
}

/// A new folder in `parent` that only this user can enter.
pub fn private_folder(parent: &std::path::Path) -> io::Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    tempfile::Builder::new().prefix("orch-").permissions(std::fs::Permissions::from_mode(0o700)).tempdir_in(parent)
}
