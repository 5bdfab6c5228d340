//! What helm will do, whether a key of the state file or one of the user's own arguments says so.

use std::time::Duration;

use super::Settings;
use super::settings::passing;

const ROLLING_BACK: [&str; 2] = ["--atomic", "--rollback-on-failure"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Arguments with which helm would put a release somewhere else than its declaration says, or nowhere.
const REDIRECTING: [&str; 5] = ["--namespace", "--kube-context", "--kubeconfig", "--kube-apiserver", "--dry-run"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effective {
    pub waits: bool,
    /// How long helm waits for one operation.
    pub timeout: Duration,
    pub rolls_back: bool,
    pub creates_namespace: bool,
    pub takes_ownership: bool,
    /// `force`.
    pub replaces: bool,
    pub forces_conflicts: bool,
    /// Absent for `auto`.
    pub server_side: Option<bool>,
    pub runs_hooks: bool,
    pub skips_crds: bool,
    pub post_renders: bool,
    /// The user's arguments name files of values.
    pub reads_files: bool,
    pub is_dry_run: bool,
    pub namespace: Option<String>,
    /// The first argument that sends the release elsewhere, or nowhere.
    pub redirected_by: Option<&'static str>,
}

impl Settings {
    pub fn effective(&self) -> Effective {
        let has = |flags: &[&str]| {
            flags.iter().filter_map(|flag| self.argument(flag)).any(|value| !matches!(&*value, "false" | "none"))
        };
        let rolls_back = self.atomic || has(&ROLLING_BACK);
        let given = self.argument("--timeout").and_then(|text| text.parse::<jiff::SignedDuration>().ok());
        let set = (self.timeout > 0).then(|| Duration::from_secs(self.timeout.min(u32::MAX.into())));

        Effective {
            waits: self.wait
                || rolls_back
                || self.argument("--wait").is_some_and(|how| how != "false" && how != "hookOnly"),
            timeout: given.map(jiff::SignedDuration::unsigned_abs).or(set).unwrap_or(DEFAULT_TIMEOUT),
            rolls_back,
            creates_namespace: self.create_namespace || has(&["--create-namespace"]),
            takes_ownership: self.take_ownership || has(&["--take-ownership"]),
            replaces: self.force || has(&["--force", "--force-replace"]),
            forces_conflicts: self.force_conflicts || has(&["--force-conflicts"]),
            server_side: self.argument("--server-side").or(self.server_side.clone()).and_then(|word| word.parse().ok()),
            runs_hooks: !self.no_hooks && !has(&["--no-hooks"]),
            skips_crds: self.skip_crds || has(&["--skip-crds"]),
            post_renders: self.post_renderer.as_ref().is_some_and(|path| !path.is_empty()) || has(&["--post-renderer"]),
            reads_files: has(&["--values", "--set-file"]),
            is_dry_run: has(&["--dry-run"]),
            namespace: self.argument("--namespace"),
            redirected_by: REDIRECTING.into_iter().find(|flag| self.argument(flag).is_some()),
        }
    }

    /// The same waiting, but a failure is left as it is.
    pub fn without_rollback(self) -> Self {
        Self { atomic: false, wait: self.effective().waits, ..self.without_arguments(&ROLLING_BACK) }
    }

    pub fn without_force_conflicts(self) -> Self {
        Self { force_conflicts: false, ..self.without_arguments(&["--force-conflicts"]) }
    }

    pub fn with_server_side(self, server_side: bool) -> Self {
        Self { server_side: Some(server_side.to_string()), ..self.without_arguments(&["--server-side"]) }
    }

    pub fn without_kubeconfig(self) -> Self {
        self.without_arguments(&["--kubeconfig"])
    }

    fn without_arguments(self, flags: &[&str]) -> Self {
        let rest = |words: &[String]| passing(words, |argument| !flags.contains(&&*argument.flag));
        Self { args: rest(&self.args), sync_args: rest(&self.sync_args), ..self }
    }
}
