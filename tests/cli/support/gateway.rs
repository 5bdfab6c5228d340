//! Stands on loopback between a project and its clusters, and spoils the requests that a test chooses.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::{Project, Running, eventually};

pub struct Seen<'a> {
    /// Such as `GET /api HTTP/1.1`.
    pub line: &'a str,
    pub is_from_orch: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Passed,
    Refused(u16),
    /// As a proxy refuses, with no `Status`.
    Barred(u16),
    /// With this JSON, in the cluster's place.
    Answered(&'static str),
    /// The cluster never sees it.
    Dropped,
    /// The cluster carries it out, and its answer is lost.
    Unanswered,
}

type Rule = Arc<dyn Fn(&Seen) -> Fate + Send + Sync>;

pub struct Gateway {
    /// As `HOST:PORT`. A user name before it picks the cluster, whatever the context.
    pub address: String,
    rule: Arc<Mutex<Rule>>,
    _kubectls: Vec<Running>,
}

impl Gateway {
    /// The context `east` leads through it.
    pub fn in_front_of(project: &mut Project) -> Self {
        Self::in_front_of_all(project, &["east"])
    }

    /// One address for all `clusters`. Each has the contexts `NAME` and `NAME-again`, whose user picks it.
    pub fn in_front_of_all(project: &mut Project, clusters: &[&str]) -> Self {
        let sockets = project.beside("");
        let proxy = |name: &&str| {
            let (mut kubectl, socket) = (project.command("kubectl"), sockets.join(name));
            let running = Running::start(kubectl.args(["proxy", "--context", name, "--unix-socket"]).arg(&socket));
            eventually("kubectl's proxy", || socket.exists());
            running
        };
        let kubectls = clusters.iter().map(proxy).collect();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let contexts = clusters.iter().flat_map(|user| {
            ["", "-again"]
                .map(|end| json!({"name": format!("{user}{end}"), "context": {"cluster": "all", "user": user}}))
        });
        let config = json!({
            "current-context": clusters[0],
            "contexts": Vec::from_iter(contexts),
            "users": Vec::from_iter(clusters.iter().map(|name| json!({"name": name, "user": {"as": name}}))),
            "clusters": [{"name": "all", "cluster": {"server": format!("http://{address}")}}],
        });
        let path = project.write("gateway.config", config).path("gateway.config");
        project.set("KUBECONFIG", path.to_str().unwrap());

        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Arc::new(|_| Fate::Passed)));
        let shared = rule.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (sockets, rule) = (sockets.clone(), shared.clone());
                std::thread::spawn(move || relay(client, &sockets, &rule));
            }
        });
        Self { address, rule, _kubectls: kubectls }
    }

    /// `rule` gets each request line of orch's, and gives the status with which to refuse it.
    pub fn refuse(&self, rule: impl FnMut(&str) -> Option<u16> + Send + 'static) {
        let rule = Mutex::new(rule);
        self.decide(move |seen| {
            let code = if seen.is_from_orch { rule.lock().unwrap()(seen.line) } else { None };
            code.map_or(Fate::Passed, Fate::Refused)
        });
    }

    /// `rule` gets helm's requests too, and may hold one up.
    pub fn decide(&self, rule: impl Fn(&Seen) -> Fate + Send + Sync + 'static) {
        *self.rule.lock().unwrap() = Arc::new(rule);
    }
}

/// One request for each connection.
fn relay(mut client: TcpStream, sockets: &Path, rule: &Mutex<Rule>) -> std::io::Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.to_lowercase().strip_prefix(name).map(str::to_owned));
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;

    let Some(line) = head.first() else { return Ok(()) };
    let rule = rule.lock().unwrap().clone();
    let fate = rule(&Seen { line, is_from_orch: header("user-agent: orch").is_some() });
    let own_answer = match fate {
        Fate::Dropped => return Ok(()),
        Fate::Refused(code) => {
            let status = json!({"kind": "Status", "status": "Failure", "code": code, "message": "refused by the test"});
            Some((code, status.to_string()))
        }
        Fate::Barred(code) => Some((code, "Forbidden".to_owned())),
        Fate::Answered(text) => Some((200, text.to_owned())),
        Fate::Passed | Fate::Unanswered => None,
    };
    if let Some((code, text)) = own_answer {
        return write!(
            client,
            "HTTP/1.1 {code} No\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{text}",
            text.len()
        );
    }

    let login = head.iter().find_map(|line| STANDARD.decode(line.split_once(": Basic ")?.1).ok());
    let user = login.map(|login| String::from_utf8(login).unwrap().trim_end_matches(':').to_owned());
    let mut server = UnixStream::connect(sockets.join(user.or(header("impersonate-user: ")).unwrap()))?;
    let is_login = |line: &str| ["impersonate-", "authorization:"].iter().any(|name| line.starts_with(name));
    let kept = head.iter().filter(|line| !is_login(&line.to_lowercase()));
    write!(server, "{}\r\nConnection: close\r\n\r\n", Vec::from_iter(kept.cloned()).join("\r\n"))?;
    server.write_all(&body)?;
    let mut target: Box<dyn Write> = if fate == Fate::Passed { Box::new(client) } else { Box::new(std::io::sink()) };
    std::io::copy(&mut server, &mut target).map(drop)
}
