//! Everything that differs between Linux and macOS, and every system call that needs `unsafe`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals([Signal; 3]);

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
    use std::os::fd::FromRawFd;
    // SAFETY: the name is a C string, and a descriptor that the call returns belongs to nobody else.
    match unsafe { libc::memfd_create(c"orch".as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

#[cfg(not(target_os = "linux"))]
fn in_memory() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// On a terminal, children stay in the foreground group so that they can prompt. Elsewhere each gets a
/// group of its own, so that a signal also reaches whatever it started.
static OWN_GROUPS: LazyLock<bool> = LazyLock::new(|| File::open("/dev/tty").is_err());

/// The limit on open files that orch was started with, if it has raised it.
static OPEN_FILES: OnceLock<libc::rlimit> = OnceLock::new();

fn open_files() -> Option<libc::rlimit> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only to the value that it is given.
    (unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) } == 0).then_some(limit)
}

/// How many children can run at once. Each takes three descriptors, and half of all are left for other uses.
pub fn most_children() -> usize {
    let descriptors = open_files().map_or(libc::RLIM_INFINITY, |limit| limit.rlim_cur);
    (descriptors / 6).clamp(8, 1 << 16) as usize
}

/// Raises the soft limit on open files as far as is allowed, as Go programs do. On macOS it starts at 256.
pub fn raise_open_files() {
    let Some(given) = open_files() else { return };
    // macOS refuses more than this, whatever the hard limit says.
    let most = if cfg!(target_os = "macos") { given.rlim_max.min(10240) } else { given.rlim_max };
    let raised = libc::rlimit { rlim_cur: most, ..given };
    // SAFETY: the call only reads the value that it is given.
    if most > given.rlim_cur && unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const raised) } == 0 {
        OPEN_FILES.get_or_init(|| given);
    }
}

/// Lets the child inherit `files`, and on Linux die with the thread that spawns it.
pub fn prepare(command: &mut Command, files: &[NamelessFile]) {
    let inherited: Vec<RawFd> = files.iter().map(|file| file.0.as_raw_fd()).collect();
    let parent = std::process::id();
    // Some programs loop over every possible descriptor, so children get the former limit, unless they inherit so many
    // files that it would leave them no room.
    let open_files = OPEN_FILES.get().copied().filter(|limit| (inherited.len() as libc::rlim_t) < limit.rlim_cur / 2);
    if *OWN_GROUPS {
        command.process_group(0);
    }
    let before_exec = move || {
        // SAFETY: these calls take plain values, and are allowed between fork and exec.
        unsafe {
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if libc::getppid().cast_unsigned() != parent {
                return Err(io::ErrorKind::Interrupted.into());
            }
            if let Some(limit) = &open_files {
                libc::setrlimit(libc::RLIMIT_NOFILE, limit);
            }
            if inherited.iter().any(|descriptor| libc::fcntl(*descriptor, libc::F_SETFD, 0) == -1) {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: the closure neither allocates nor locks.
    unsafe { command.pre_exec(before_exec) };
}

/// A running child with its group. While this exists, a watchdog kills them if orch dies.
pub struct Tether(libc::pid_t);

impl Tether {
    pub fn new(pid: u32) -> Self {
        let target = if *OWN_GROUPS { -pid.cast_signed() } else { pid.cast_signed() };
        Watchdog::update(|targets| targets.insert(target));
        Self(target)
    }

    pub fn terminate(&self) {
        // SAFETY: `kill` takes plain integers.
        unsafe { libc::kill(self.0, libc::SIGTERM) };
    }

    pub fn kill(&self) {
        // SAFETY: as above.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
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
    targets: BTreeSet<libc::pid_t>,
}

impl Watchdog {
    fn start() -> Self {
        let script = "while read -r line; do live=$line; done; for id in $live; do kill -s KILL -- $id; done";
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).env_clear().current_dir("/").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { shell: shell.spawn().ok(), targets: BTreeSet::new() }
    }

    fn update(change: impl FnOnce(&mut BTreeSet<libc::pid_t>) -> bool) {
        static WATCHDOG: LazyLock<Mutex<Watchdog>> = LazyLock::new(|| Mutex::new(Watchdog::start()));
        let mut watchdog = WATCHDOG.lock().unwrap_or_else(PoisonError::into_inner);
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
    let Ok(pid @ 1..) = libc::pid_t::try_from(pid) else { return false };
    // SAFETY: signal 0 only asks whether the process exists.
    unsafe { libc::kill(pid, 0) == -1 && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH) }
}

pub fn host_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: the call writes at most the given length, which leaves the last byte zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    String::from_utf8_lossy(name.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

/// When a file was last written or replaced. Unlike its modification time, no program can set this.
pub fn changed_at(metadata: &std::fs::Metadata) -> std::time::SystemTime {
    use std::os::unix::fs::MetadataExt;
    let (seconds, nanoseconds) = (metadata.ctime().try_into(), metadata.ctime_nsec().try_into());
    std::time::UNIX_EPOCH + std::time::Duration::new(seconds.unwrap_or(0), nanoseconds.unwrap_or(0))
}

/// Differs once a path was written to, replaced or linked elsewhere.
#[derive(Clone, Debug, PartialEq)]
pub struct FileStamp([(u64, std::time::SystemTime); 2]);

impl FileStamp {
    /// Nothing if there is no such file.
    pub fn of(path: &std::path::Path) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        let link_and_target = [path.symlink_metadata().ok()?, path.metadata().ok()?];
        Some(Self(link_and_target.map(|metadata| (metadata.ino(), changed_at(&metadata)))))
    }

    pub fn changed(&self) -> std::time::SystemTime {
        let [(_, link), (_, target)] = self.0;
        link.max(target)
    }
}

/// A new folder in `parent` that only this user can enter.
pub fn private_folder(parent: &std::path::Path) -> io::Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    tempfile::Builder::new().prefix("orch-").permissions(std::fs::Permissions::from_mode(0o700)).tempdir_in(parent)
}
