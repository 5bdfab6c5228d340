//! Addresses in the forms of go-getter (`git::URL@path?ref=…`) and helm-git (`git+URL@path?ref=…`).

use std::path::{Component, Path};

use crate::diagnostic::{Diagnostic, Result, mask};
use crate::fetch::web::redacted;

/// Whether `address` names a file that is not on this machine.
pub fn is_remote(address: &str) -> bool {
    let scheme = address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    getter(address).is_some() || matches!(scheme.as_deref(), Some("http" | "https" | "s3"))
}

/// The `git` of `git::URL`, and the rest.
pub(super) fn getter(address: &str) -> Option<(&str, &str)> {
    let (name, rest) = address.split_once("::")?;
    (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric()) && rest.contains(':'))
        .then_some((name, rest))
}

/// A path within a repository or an archive.
#[derive(Debug, PartialEq)]
pub(super) struct Within {
    pub url: String,
    pub path: String,
    pub parameters: Vec<(String, String)>,
}

impl Within {
    pub fn parse(address: &str) -> Result<Self> {
        let (location, query) = address.split_once('?').unwrap_or((address, ""));
        // An `@` before the path belongs to a login, also in `git@host:path`.
        let path_start = match location.find("://") {
            Some(scheme) => location[scheme + 3..].find('/').map_or(location.len(), |slash| scheme + 3 + slash),
            None => location.find(':').unwrap_or_default(),
        };
        let (server, rest) = location.split_at(path_start);
        if let Some((_, login)) = server.rsplit_once('@').and_then(|(before, _)| before.split_once("://")) {
            let token = Some(login).filter(|_| server.starts_with("http") && login.len() > 16);
            login.split_once(':').map(|(_, password)| password).or(token).into_iter().for_each(mask::register);
        }
        let (rest, file) = rest.split_once('@').unwrap_or((rest, ""));
        let (rest, folder) = rest.split_once("//").unwrap_or((rest, ""));
        let path = [folder, file].join("/").trim_matches('/').to_owned();
        if crate::state::clean(Path::new(&path)).components().any(|part| part == Component::ParentDir) {
            return Err(Diagnostic::new(format!("the path `{path}` leads out of {}", redacted(location))));
        }
        let parameters = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        Ok(Self { url: format!("{server}{rest}"), path, parameters })
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }
}
