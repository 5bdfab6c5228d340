//! Requests to one API server, through a `kubectl proxy` that listens on a private socket.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

#[derive(Clone)]
pub struct Api {
    pub socket: PathBuf,
}

impl Api {
    pub fn is_ready(&self) -> bool {
        self.send("GET", "/readyz", "").is_ok()
    }

    pub fn list(&self, path: &str) -> Result<Vec<Json>> {
        let mut list: Json = serde_json::from_str(&self.send("GET", path, "")?)?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    pub fn patch(&self, path: &str, patch: &Json) -> Result<()> {
        self.send("PATCH", path, &patch.to_string()).map(drop)
    }

    /// In HTTP/1.0 an answer has no chunks, and ends with the connection.
    fn send(&self, method: &str, path: &str, body: &str) -> Result<String> {
        let mut stream = UnixStream::connect(&self.socket)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let headers =
            format!("host: localhost\r\ncontent-type: application/merge-patch+json\r\ncontent-length: {}", body.len());
        stream.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").context("the answer was cut short")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "{method} {path}: {body}");
        Ok(body.to_owned())
    }
}

/// The string at a JSON pointer, or nothing.
pub fn text<'a>(object: &'a Json, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Json::as_str).unwrap_or_default()
}
