//! A request that failed, and its cause in words that do not blame Helm.

use std::fmt;

use kube::core::Status;

use crate::diagnostic::{Diagnostic, Kind, mask};
use crate::plan::Refusal;

#[derive(Clone, Debug, Default)]
pub struct ApiError {
    /// The HTTP status, or zero if there was no answer.
    pub code: u16,
    pub reason: String,
    pub message: String,
    /// Each field that was refused, and why.
    pub causes: Vec<(String, String)>,
    /// Names the context.
    pub(super) cluster: String,
    /// The whole story, where the fault is not the server's.
    pub(super) told: Option<Diagnostic>,
}

impl ApiError {
    pub(super) fn from_reply(cluster: &str, code: u16, body: &[u8]) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let reason = if status.is_failure() { status.reason } else { Refusal::BY_A_PROXY.to_owned() };
        let message = match status.message {
            message if message.is_empty() => format!("HTTP {code} {}", String::from_utf8_lossy(body).trim()),
            message => message,
        };
        let causes = status.details.into_iter().flat_map(|details| details.causes);
        let causes = causes.map(|cause| (cause.field, cause.message)).collect();
        Self { code, reason, message, causes, cluster: cluster.to_owned(), told: None }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == 403
    }

    /// Forbidden for lack of rights, and not by a quota or an admission policy.
    pub fn lacks_rights(&self) -> bool {
        self.is_forbidden() && (self.message.contains("is forbidden: User ") || self.reason == Refusal::BY_A_PROXY)
    }

    /// The cluster has said nothing about the request itself.
    pub fn is_unanswered(&self) -> bool {
        matches!(self.code, 0 | 401 | 408 | 429 | 500..)
    }

    /// Someone else was faster.
    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }

    /// The message, which may quote a whole object, cut to a length that can be read.
    pub fn brief(&self) -> String {
        let message = mask::apply(&self.message);
        let cut = message.floor_char_boundary(600);
        format!("{}{}", &message[..cut], if cut < message.len() { "…" } else { "" })
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.brief())
    }
}

impl std::error::Error for ApiError {}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self {
            shown: error.brief(),
            code: error.code,
            reason: error.reason,
            message: error.message,
            causes: error.causes,
        }
    }
}

impl From<ApiError> for Diagnostic {
    fn from(error: ApiError) -> Self {
        let is_unknown = error.is_unanswered() || error.lacks_rights();
        let told = Self::of_api_error(error);
        if is_unknown && told.kind() == Kind::Other { told.of_kind(Kind::Unreadable) } else { told }
    }
}

impl Diagnostic {
    fn of_api_error(error: ApiError) -> Self {
        if let Some(told) = error.told {
            return told;
        }
        let (cluster, message) = (&error.cluster, error.brief());
        match error.code {
            0 => Self::new(format!("cannot reach {cluster}: {message}"))
                .hint("check the server's address in the kubeconfig, and any VPN or proxy"),
            401 => Self::new(format!("{cluster} refused the credentials: {message}"))
                .hint("the token or certificate has expired, or is for another cluster; log in again"),
            403 if error.lacks_rights() => Self::new(format!("{cluster} denied access: {message}"))
                .hint("grant this right, or use an account that has it; docs/access.md lists what orch needs"),
            _ => Self::new(format!("{cluster}: {message}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Ground;

    #[test]
    fn only_the_api_servers_own_answer_says_anything_about_an_object() {
        let status = |message: &str| format!(r#"{{"kind": "Status", "status": "Failure", "message": "{message}"}}"#);
        for (code, body, ground) in [
            (403, status("violates PodSecurity"), Ground::Admission),
            (403, "Forbidden\n".to_owned(), Ground::Rights),
            (403, r#"{"message": "Forbidden"}"#.to_owned(), Ground::Rights),
            (422, status("spec.replicas: Invalid value"), Ground::Invalid),
            (400, "<h1>Bad Request</h1>".to_owned(), Ground::Other),
            (405, "Method Not Allowed".to_owned(), Ground::Other),
        ] {
            assert_eq!(Refusal::from(ApiError::from_reply("east", code, body.as_bytes())).ground(), ground, "{body}");
        }
    }
}
