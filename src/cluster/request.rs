//! One request to an API server, and how hard to try it.

use bytes::Bytes;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

use super::retry::Persistence;
use crate::manifest::text;

pub const JSON: &str = "application/json";
pub const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub struct Request {
    pub method: Method,
    pub path: String,
    pub accept: &'static str,
    pub content_type: &'static str,
    pub body: Bytes,
    pub urgent: bool,
    pub persistence: Persistence,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            accept: JSON,
            content_type: JSON,
            body: Bytes::new(),
            urgent: false,
            persistence: Persistence::Patient,
        }
    }

    pub fn with_body(method: Method, path: impl Into<String>, body: &Json) -> Self {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        Self { method, content_type, body: body.to_string().into(), ..Self::get(path) }
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn content_type(self, content_type: &'static str) -> Self {
        Self { content_type, ..self }
    }

    /// Waits for no queue, no busy thread and, while the server takes the former one, no new login. So it must be with
    /// the renewal of a Lease.
    pub fn urgent(self) -> Self {
        Self { urgent: true, ..self }
    }

    /// For what the run can do without, and what may well be down for good.
    pub fn optional(self) -> Self {
        Self { persistence: Persistence::Brief, ..self }
    }

    /// The path of the object that it is about.
    pub fn object_path(&self) -> String {
        let path = self.path.split('?').next().unwrap_or_default();
        if self.method != Method::POST {
            return path.to_owned();
        }
        let written: Json = serde_json::from_slice(&self.body).unwrap_or_default();
        format!("{path}/{}", escape(text(&written, "/metadata/name")))
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.path.contains("dryRun=")
    }
}

/// Makes text safe as one segment of a path, or as a query's value.
pub fn escape(text: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, UNSAFE).to_string()
}
