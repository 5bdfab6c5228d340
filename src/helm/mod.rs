//! Runs the `helm` program.

pub mod arguments;
mod effective;
mod flags;
mod paths;
mod post_renderer;
mod receipt;
mod rendering;
mod settings;
mod values;

use std::path::Path;
use std::sync::LazyLock;

pub use receipt::without_receipt;
use regex::Regex;
pub use rendering::Rendering;
pub use settings::{Settings, Verb};
pub use values::{Layer, Set, Values};

use crate::chart::HelmBuild;
use crate::diagnostic::mask::MASK;
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::process::{Cancel, Launch, Output, Surroundings};

/// Major, minor and patch.
type Version = [u64; 3];

/// Helm 3.17 brought `--take-ownership`.
const OLDEST: Version = [3, 17, 1];

/// Many helm processes share the processors, and each is short-lived. With one thread and fewer collections, Go's
/// runtime leaves more time for the work.
const GO_SETTINGS: [(&str, &str); 2] = [("GOMAXPROCS", "1"), ("GOGC", "200")];

fn go_settings(surroundings: &Surroundings) -> impl Iterator<Item = (&'static str, &'static str)> {
    GO_SETTINGS.into_iter().filter(|(name, _)| surroundings.variable(name).is_none())
}

/// One helm binary, of a known version.
#[derive(Clone, Debug)]
pub struct Helm {
    binary: String,
    pub version: Version,
    /// As `helm version --short` prints it, with its commit.
    pub build: String,
    /// What charts find in `.Capabilities.HelmVersion`. A wrapper may tell no more than the version.
    pub details: Option<HelmBuild>,
    /// Changes with the file, and with the helm that a wrapper starts.
    pub identity: String,
}

/// What one helm command is about.
pub struct Call<'a> {
    pub verb: Verb,
    pub release: &'a ReleaseId,
    pub chart: Option<&'a Path>,
    pub values: &'a Values,
    pub settings: &'a Settings,
    /// Further flags, or a rollback's revision.
    pub extra: &'a [String],
}

/// A helm command that is ready to start.
pub struct Invocation {
    pub launch: Launch,
    /// The private path of each values layer, and its name.
    layers: Vec<(String, String)>,
    /// Under `--debug`, a render that fails prints its manifests, and nothing tells which are Secrets.
    hides_stdout_of_failure: bool,
    /// Holds the plugin that runs a post-renderer.
    plugins: Option<tempfile::TempDir>,
}

/// What helm printed.
#[derive(Clone, Debug, Default)]
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Helm {
    pub async fn detect(binary: &str, surroundings: &Surroundings, cancel: &Cancel) -> Result<Self> {
        let mut command = surroundings.command(binary);
        // Every render waits for this, and it ends before a collection could be of use.
        command.arg("version").envs(go_settings(surroundings)).env("GOGC", "off");
        let printed = Invocation::new(command).run(cancel).await?;
        let details = HelmBuild::parse(&printed.stdout);
        let short = details.as_ref().map_or_else(|| printed.stdout.clone(), HelmBuild::short);
        let (version, build) = parse_version(&short).ok_or_else(|| {
            Diagnostic::new(format!("`{binary} version` printed no version"))
                .note(printed.stdout.as_str())
                .hint("point --helm-binary at Helm 3 or 4")
        })?;
        if version < OLDEST {
            let [found, oldest] = [version, OLDEST].map(dotted);
            let message = format!("`{binary}` is Helm {found}, and orch needs {oldest} or later");
            return Err(Diagnostic::new(message).hint("install a newer Helm, or choose one with --helm-binary"));
        }
        let file = surroundings.find_program(binary).and_then(|path| path.canonicalize().ok());
        let stamp = file.as_ref().and_then(|path| path.metadata().ok()).map(|file| (file.len(), file.modified().ok()));
        let identity = format!("{file:?} {stamp:?} {}", printed.stdout);
        Ok(Self { binary: binary.to_owned(), version, build, details, identity })
    }

    pub fn major(&self) -> u64 {
        self.version[0]
    }

    pub fn is_v4(&self) -> bool {
        self.major() >= 4
    }

    pub fn prepare(&self, call: &Call, surroundings: &Surroundings) -> Result<Invocation> {
        let name = call.release.name.as_str();
        let words: &[&str] = match call.verb {
            Verb::Upgrade => &["upgrade", "--install", name],
            Verb::Reinstall => &["install", "--replace", name],
            Verb::Render | Verb::Template => &["template", name],
            Verb::Uninstall => &["uninstall", name],
            Verb::Rollback => &["rollback", name],
            Verb::Status => &["status", name],
            Verb::Test => &["test", name],
            Verb::Lint => &["lint"],
            Verb::Unittest => &["unittest"],
        };
        let mut invocation = self.about(call.release, words, surroundings);
        invocation.hides_stdout_of_failure = call.verb == Verb::Render;
        let mut flags = call.settings.early_flags(call.verb, self.major())?;
        let mut last = call.settings.general_arguments(call.verb);
        if self.is_v4() {
            invocation.plugins =
                post_renderer::as_plugin([&mut flags, &mut last], &mut invocation.launch, surroundings)?;
        }
        if matches!(
            call.verb,
            Verb::Upgrade | Verb::Reinstall | Verb::Render | Verb::Template | Verb::Lint | Verb::Unittest
        ) {
            let chart = call.chart.ok_or_else(|| Diagnostic::new(format!("release `{name}` has no chart")))?;
            invocation.launch.command.arg(chart);
            // As in helmfile, the release's values beat `syncArgs`, and `args` beat both.
            if matches!(call.verb, Verb::Upgrade | Verb::Reinstall | Verb::Render) {
                invocation.launch.command.args(std::mem::take(&mut flags));
            }
            invocation.layers = call.values.attach(&mut invocation.launch)?;
        }
        invocation.launch.command.args(call.extra).args(flags).args(last);
        Ok(invocation)
    }

    /// Any helm command, aimed at the cluster and namespace of `release`.
    pub fn about(&self, release: &ReleaseId, words: &[&str], surroundings: &Surroundings) -> Invocation {
        let mut command = surroundings.command(&self.binary);
        command.args(words).envs(go_settings(surroundings));
        for (flag, value) in [("--kube-context", &release.kube_context), ("--namespace", &release.namespace)] {
            if !value.is_empty() {
                command.args([flag, value]);
            }
        }
        Invocation::new(command)
    }
}

impl Invocation {
    fn new(command: std::process::Command) -> Self {
        Self { launch: Launch::new(command), layers: Vec::new(), hides_stdout_of_failure: false, plugins: None }
    }

    /// The command line, for debug output. Any value may be one that the chart puts into a Secret.
    pub fn describe(&self) -> String {
        let command = &self.launch.command;
        let words = [command.get_program()].into_iter().chain(command.get_args());
        without_set_values(words.map(|word| word.to_string_lossy().into_owned())).join(" ")
    }

    /// A failure carries helm's own message.
    pub async fn run(self, cancel: &Cancel) -> Result<Printed> {
        let Output { status, stdout, stderr } = self.launch.run(cancel).await?;
        let text =
            |bytes| String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into());
        let mut printed = Printed { stdout: text(stdout), stderr: text(stderr) };
        // Longest first, or /dev/fd/1 would match within /dev/fd/12.
        let mut layers = self.layers;
        layers.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
        for (path, name) in &layers {
            printed.stderr = printed.stderr.replace(path, name);
        }
        if self.hides_stdout_of_failure && !status.success() {
            printed.stdout.clear();
        }
        if status.success() {
            return Ok(printed);
        }
        match logs_missed_by_passed_tests(&printed) {
            Some(cause) => {
                Ok(Printed { stderr: format!("the tests passed, but some logs are gone: {cause}"), ..printed })
            }
            None => Err(failure(&printed, &status.to_string())),
        }
    }
}

/// `helm test --logs` fails on a test whose pod is deleted by then, or that is no pod. In Helm 3 that error takes the
/// place of the tests' own, so their phases must tell.
fn logs_missed_by_passed_tests(printed: &Printed) -> Option<String> {
    let error = printed.stderr.lines().find_map(|line| line.strip_prefix("Error: "))?;
    let cause = error.strip_prefix("unable to get pod logs for ").filter(|cause| cause.ends_with("not found"))?;
    let status = printed.stdout.lines().take_while(|line| *line != "NOTES:" && !line.starts_with("POD LOGS: "));
    let phases: Vec<&str> = status.filter_map(|line| line.strip_prefix("Phase:")).map(str::trim).collect();
    (!phases.is_empty() && phases.iter().all(|phase| *phase == "Succeeded")).then(|| cause.to_owned())
}

fn without_set_values(words: impl Iterator<Item = String>) -> Vec<String> {
    let mut is_value = false;
    let shown = |word: String| {
        let is_flag = !is_value && word.starts_with("--set") && !word.starts_with("--set-file");
        let kept = if is_value {
            1
        } else if is_flag {
            2
        } else {
            usize::MAX
        };
        is_value = is_flag && !word.contains('=');
        match word.match_indices('=').nth(kept - 1) {
            Some((end, _)) => format!("{}={MASK}", &word[..end]),
            None => word,
        }
    };
    words.map(shown).collect()
}

pub fn dotted([major, minor, patch]: Version) -> String {
    format!("{major}.{minor}.{patch}")
}

fn parse_version(text: &str) -> Option<(Version, String)> {
    static VERSION: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"v?([0-9]+)\.([0-9]+)(?:\.([0-9]+))?[!-~]*").ok());
    let found = VERSION.as_ref()?.captures(text)?;
    let part = |index| found.get(index).map_or(Some(0), |digits| digits.as_str().parse().ok());
    Some(([part(1)?, part(2)?, part(3)?], found[0].to_owned()))
}

/// Helm's last error as the message, and whatever else it said as notes.
fn failure(printed: &Printed, status: &str) -> Diagnostic {
    let stdout = without_anchors(&printed.stdout);
    let stderr = without_anchors(&printed.stderr).replace("Use --debug flag to render out invalid YAML", "");
    let start = if stderr.starts_with("Error: ") { Some(0) } else { stderr.find("\nError: ").map(|place| place + 1) };
    let Some((before, error)) = start.map(|start| stderr.split_at(start)) else {
        return Diagnostic::new(format!("helm ended with {status}")).note(stderr.as_str()).note(stdout);
    };
    let error = error.trim_start_matches("Error: ").trim();
    let (first, rest) = error.split_once('\n').unwrap_or((error, ""));
    // Helm 4 logs the same error once more.
    let others: Vec<&str> = before.lines().filter(|line| !line.contains(" error=")).collect();
    Diagnostic::new(format!("helm: {first}")).note(rest).note(others.join("\n")).note(stdout)
}

/// A password that starts with `*`, and that a chart does not quote, reads as an alias.
fn without_anchors(text: &str) -> String {
    static ANCHOR: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("unknown anchor '[^']*'").ok());
    let masked = format!("unknown anchor '{MASK}'");
    ANCHOR.as_ref().map_or_else(|| text.to_owned(), |anchor| anchor.replace_all(text, masked).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_every_kind_of_build() {
        let version = |text| parse_version(text).map(|(version, _)| dotted(version));
        assert_eq!(version("v3.19.0+g3d8990f\n").as_deref(), Some("3.19.0"));
        assert_eq!(version("Client: v2.17.0+ga690bad").as_deref(), Some("2.17.0"));
        assert_eq!(version("v4.2+unreleased").as_deref(), Some("4.2.0"));
        assert_eq!(version("hello"), None);
    }

    /// Releases that are deployed already carry a digest of the short form.
    #[test]
    fn the_short_form_follows_from_the_long_one() {
        for (version, commit, want) in [
            ("v3.19.0", "3d8990f0836691f0229297773f3524598f46bda6", "v3.19.0+g3d8990f"),
            ("v4.2+unreleased", "3d8990f", "v4.2+unreleased+g3d8990f"),
            ("v4.2.0", "", "v4.2.0"),
        ] {
            let fields = format!(r#"Version:"{version}", GitCommit:"{commit}", GitTreeState:"", GoVersion:"go1.25""#);
            assert_eq!(HelmBuild::parse(&format!("version.BuildInfo{{{fields}}}")).unwrap().short(), want);
        }
    }

    #[test]
    fn the_debug_log_names_what_is_set_and_not_its_value() {
        let words = "a=b --set a=b=c,d=e --set-string=a=b --set-file a=path --wait=true".split(' ').map(str::to_owned);
        let want = "a=b --set a=******** --set-string=a=******** --set-file a=path --wait=true";
        assert_eq!(without_set_values(words).join(" "), want);
    }

    #[test]
    fn missing_logs_fail_no_test_that_has_passed() {
        let gone = "Error: unable to get pod logs for a: pods \"a\" not found\n";
        for (stdout, stderr, passes) in [
            ("Phase:  Succeeded\nNOTES:\nPhase: two", gone, true),
            ("Phase:  Succeeded\nPhase:  Failed", gone, false),
            ("TEST SUITE: None\nPOD LOGS: b\nPhase: Succeeded", gone, false),
            ("Phase:  Succeeded", "Error: unable to get pod logs for a: forbidden", false),
            ("Phase:  Succeeded", "Error: release: not found", false),
        ] {
            let printed = Printed { stdout: stdout.to_owned(), stderr: stderr.to_owned() };
            assert_eq!(logs_missed_by_passed_tests(&printed).is_some(), passes, "{stdout} {stderr}");
        }
    }

    #[test]
    fn an_unknown_anchor_may_be_a_password() {
        let stderr = "Error: YAML parse error on a.yaml: unknown anchor 'hunter2' referenced".to_owned();
        let error = failure(&Printed { stdout: String::new(), stderr }, "exit status: 1");
        assert_eq!(error.to_string(), "helm: YAML parse error on a.yaml: unknown anchor '********' referenced");
    }

    #[test]
    fn a_failure_leads_with_helms_own_error() {
        let stderr = "WARNING: insecure\nError: UPGRADE FAILED: no luck\n- a detail\n".to_owned();
        let error = failure(&Printed { stdout: String::new(), stderr }, "exit status: 1");
        assert_eq!(error.to_string(), "helm: UPGRADE FAILED: no luck\n- a detail\nWARNING: insecure");
    }
}
