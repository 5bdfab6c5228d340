//! A private folder, real programs and small servers on loopback, for tests.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tokio::runtime::{Handle, Runtime};

use crate::process::Surroundings;

pub fn runtime() -> Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.handle().clone()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A folder that is also the home folder, with an environment that holds little more than `PATH`.
pub struct Bench {
    pub surroundings: Surroundings,
    servers: Vec<Child>,
    folder: tempfile::TempDir,
}

impl Bench {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut bench =
            Self { surroundings: Surroundings::default().in_folder(folder.path()), servers: Vec::new(), folder };
        bench.set("PATH", &std::env::var("PATH").unwrap());
        bench.set("HOME", &bench.path("home").to_string_lossy());
        bench.set("AWS_EC2_METADATA_DISABLED", "true");
        bench.write("home/.gitconfig", "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n");
        bench
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.surroundings = self.surroundings.clone().with_variable(name, value);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Runs a shell script that must succeed, and gives what it printed.
    pub fn sh(&self, script: &str) -> String {
        let output = self.surroundings.command("sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Starts a server that lives as long as the bench, and waits until it listens.
    pub fn start(&mut self, command: &str, port: u16) {
        let script = format!("exec {command} > server-{port}.log 2>&1");
        let mut server = self.surroundings.command("sh").args(["-c", &script]).stdin(Stdio::null()).spawn().unwrap();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(server.try_wait().unwrap().is_none(), "{command}: {}", self.sh(&format!("cat server-{port}.log")));
            std::thread::sleep(Duration::from_millis(50));
        }
        self.servers.push(server);
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = (server.kill(), server.wait());
        }
    }
}

/// A web server that keeps the head of each request.
pub struct Site {
    pub url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// `answer` turns a path and a request head into a status, which further header lines may follow, and a body.
    pub fn new(answer: impl Fn(&str, &str) -> (String, Vec<u8>) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { url: format!("http://{}", listener.local_addr().unwrap()), heads: Arc::default() };
        let heads = site.heads.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let head = lines.collect::<Vec<_>>().join("\n");
                heads.lock().unwrap().push(head.clone());
                let (status, body) = answer(head.split(' ').nth(1).unwrap_or_default(), &head);
                let start = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
                let _ = stream.write_all(&[start.as_bytes(), &body].concat());
            }
        });
        site
    }

    pub fn of_folder(folder: PathBuf) -> Self {
        Self::new(move |path, _| Self::file(&folder, path))
    }

    pub fn file(folder: &std::path::Path, path: &str) -> (String, Vec<u8>) {
        let name = path.trim_start_matches('/').split('?').next().unwrap_or_default();
        std::fs::read(folder.join(name)).map_or(("404 Not Found".into(), Vec::new()), |body| ("200 OK".into(), body))
    }

    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    pub fn paths(&self) -> Vec<String> {
        self.heads().iter().map(|head| head.split(' ').nth(1).unwrap().to_owned()).collect()
    }
}
