//! A release's settings, and the one table that turns them into helm's flags.

use std::collections::BTreeMap;

use super::arguments::{self, Argument};
use super::flags::Role;
use crate::diagnostic::{Diagnostic, Result};

/// Every setting that reaches helm, already resolved from defaults, the release and the command line.
///
/// `version`, `devel`, `verify`, `keyring`, `plainHttp` and `insecureSkipTLSVerify` are not here: they
/// govern the download, and helm only ever sees a chart on disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub wait: bool,
    /// `trackMode: helm-legacy`.
    pub legacy_wait: bool,
    pub wait_for_jobs: bool,
    /// Seconds. Zero leaves helm's default.
    pub timeout: u64,
    /// `atomic` or `rollbackOnFailure`.
    pub atomic: bool,
    pub cleanup_on_fail: bool,
    pub force: bool,
    pub force_conflicts: bool,
    pub recreate_pods: bool,
    pub history_max: u32,
    pub create_namespace: bool,
    pub take_ownership: bool,
    /// `true`, `false` or `auto`.
    pub server_side: Option<String>,
    /// A state file sets it, which Helm 3 cannot honour. `--server-side` alone is meant for Helm 4 only.
    pub needs_server_side: bool,
    pub reuse_values: bool,
    pub enable_dns: bool,
    pub skip_schema_validation: bool,
    pub disable_openapi_validation: bool,
    pub skip_crds: bool,
    pub no_hooks: bool,
    pub hide_notes: bool,
    pub description: Option<String>,
    /// The release's labels, under `syncReleaseLabels`.
    pub labels: BTreeMap<String, String>,
    pub adopt: Vec<String>,
    pub post_renderer: Option<String>,
    pub post_renderer_args: Vec<String>,
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
    pub disable_validation: bool,
    pub disable_validation_on_install: bool,
    pub disable_auto_detected_kube_version: bool,
    pub cascade: Option<String>,
    pub delete_wait: bool,
    /// Seconds. Zero leaves it to `timeout`.
    pub delete_timeout: u64,
    /// `helmDefaults.args` and `--args`, already split.
    pub args: Vec<String>,
    pub sync_args: Vec<String>,
    pub template_args: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            wait: false,
            legacy_wait: false,
            wait_for_jobs: false,
            timeout: 0,
            atomic: false,
            cleanup_on_fail: false,
            force: false,
            force_conflicts: false,
            recreate_pods: false,
            history_max: 10,
            create_namespace: true,
            take_ownership: false,
            server_side: None,
            needs_server_side: false,
            reuse_values: false,
            enable_dns: false,
            skip_schema_validation: false,
            disable_openapi_validation: false,
            skip_crds: false,
            no_hooks: false,
            hide_notes: false,
            description: None,
            labels: BTreeMap::new(),
            adopt: Vec::new(),
            post_renderer: None,
            post_renderer_args: Vec::new(),
            kube_version: None,
            api_versions: Vec::new(),
            disable_validation: false,
            disable_validation_on_install: false,
            disable_auto_detected_kube_version: false,
            cascade: None,
            delete_wait: false,
            delete_timeout: 0,
            args: Vec::new(),
            sync_args: Vec::new(),
            template_args: Vec::new(),
        }
    }
}

/// What helm is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Upgrade,
    /// `helm install --replace`, over a first install that failed.
    Reinstall,
    /// `helm template` for a plan: what an upgrade would send.
    Render,
    /// `helm template` for the user.
    Template,
    Uninstall,
    Rollback,
    Status,
    Test,
    Lint,
    Unittest,
}

/// Labels that Helm keeps for itself.
const SYSTEM_LABELS: [&str; 6] = ["name", "owner", "status", "version", "createdAt", "modifiedAt"];

pub(super) fn passing(words: &[String], keep: impl Fn(&Argument) -> bool) -> Vec<String> {
    arguments::parse(words).into_iter().filter(keep).flat_map(|argument| argument.words).collect()
}

impl Settings {
    /// The flags for `verb` under Helm `major`, with the user's own arguments last.
    pub fn flags(&self, verb: Verb, major: u64) -> Result<Vec<String>> {
        Ok([self.early_flags(verb, major)?, self.general_arguments(verb)].concat())
    }

    /// All but the user's `args`.
    pub(super) fn early_flags(&self, verb: Verb, major: u64) -> Result<Vec<String>> {
        use Verb::{Lint, Render, Rollback, Template, Test, Uninstall, Upgrade};
        if verb == Verb::Reinstall {
            return Ok(passing(&self.early_flags(Upgrade, major)?, |argument| argument.suits(verb)));
        }
        self.check(verb, major)?;
        let helm4 = major >= 4;
        let on = |set: bool, flag: &str| if set { vec![flag.to_owned()] } else { Vec::new() };
        let each = |flag: &str, values: &[String]| -> Vec<String> {
            values.iter().filter(|value| !value.is_empty()).map(|value| format!("{flag}={value}")).collect()
        };
        let seconds = |timeout: u64| on(timeout > 0, &format!("--timeout={timeout}s"));
        let labels = self.labels.iter().filter(|(key, _)| !key.is_empty() && !SYSTEM_LABELS.contains(&key.as_str()));
        let labels = labels.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        let delete_timeout =
            if self.delete_wait && self.delete_timeout > 0 { self.delete_timeout } else { self.timeout };
        let values = if self.reuse_values { "--reuse-values" } else { "--reset-values" };
        // Helm trims first, and a rollback that is killed then would have lost its own target.
        let history_max = if verb == Rollback && (1..3).contains(&self.history_max) { 3 } else { self.history_max };
        let rendering: &[Verb] = &[Upgrade, Render, Template];
        let deploying: &[Verb] = &[Upgrade, Rollback];
        #[rustfmt::skip]
        let table: [(&[Verb], Vec<String>); _] = [
            (deploying, on(self.wait, if helm4 && self.legacy_wait { "--wait=legacy" } else { "--wait" })),
            (deploying, on(self.wait_for_jobs, "--wait-for-jobs")),
            (&[Upgrade, Rollback, Test], seconds(self.timeout)),
            (&[Upgrade], on(self.atomic, if helm4 { "--rollback-on-failure" } else { "--atomic" })),
            (deploying, on(self.cleanup_on_fail, "--cleanup-on-fail")),
            (deploying, on(self.force, if helm4 { "--force-replace" } else { "--force" })),
            (deploying, on(self.force_conflicts, "--force-conflicts")),
            (deploying, on(self.recreate_pods, "--recreate-pods")),
            (deploying, vec![format!("--history-max={history_max}")]),
            (deploying, each("--server-side", if helm4 { self.server_side.as_slice() } else { &[] })),
            (&[Upgrade], on(self.create_namespace, "--create-namespace")),
            (&[Upgrade], on(self.take_ownership, "--take-ownership")),
            (&[Upgrade], vec![values.to_owned()]),
            (&[Upgrade], on(self.skip_crds, "--skip-crds")),
            (&[Upgrade], on(self.hide_notes, "--hide-notes")),
            (&[Upgrade], each("--description", self.description.as_slice())),
            (&[Upgrade], each("--labels", &[labels])),
            (&[Upgrade, Template, Rollback, Uninstall], on(self.no_hooks, "--no-hooks")),
            (&[Upgrade, Render], on(self.disable_openapi_validation, "--disable-openapi-validation")),
            (rendering, on(self.enable_dns, "--enable-dns")),
            (rendering, each("--adopt", &self.adopt)),
            (rendering, each("--post-renderer", self.post_renderer.as_slice())),
            (rendering, each("--post-renderer-args", &self.post_renderer_args)),
            (&[Upgrade, Render, Template, Lint], on(self.skip_schema_validation, "--skip-schema-validation")),
            (&[Template], each("--kube-version", self.kube_version.as_slice())),
            (&[Template], each("--api-versions", &self.api_versions)),
            (&[Uninstall], each("--cascade", self.cascade.as_slice())),
            (&[Uninstall], on(self.delete_wait, "--wait")),
            (&[Uninstall], seconds(delete_timeout)),
        ];
        let flags = table.into_iter().filter(|(verbs, _)| verbs.contains(&verb)).flat_map(|(_, flags)| flags);
        Ok(flags.chain(self.own_arguments(verb)).collect())
    }

    fn check(&self, verb: Verb, major: u64) -> Result<()> {
        if verb == Verb::Upgrade {
            self.arguments().try_for_each(|argument| argument.admit_to_upgrade(major))?;
            self.check_reuse()?;
        }

        let refuse = |message: &str, hint: &str| Err(Diagnostic::new(message).hint(hint));
        match verb {
            Verb::Upgrade | Verb::Rollback if self.force && self.force_conflicts => {
                refuse("`force` and `forceConflicts` exclude each other", "set one, in the release and in helmDefaults")
            }
            Verb::Upgrade | Verb::Rollback if major < 4 && self.force_conflicts => {
                refuse("`forceConflicts` needs Helm 4", "remove it: Helm 3 overwrites other managers' fields anyway")
            }
            Verb::Upgrade | Verb::Rollback if major < 4 && self.needs_server_side => {
                refuse("`serverSide` needs Helm 4", "remove it, or use Helm 4")
            }
            Verb::Upgrade | Verb::Rollback if major >= 4 && self.recreate_pods => refuse(
                "Helm 4 has no `recreatePods`",
                "remove it, and roll pods with a checksum annotation on the pod template",
            ),
            _ => Ok(()),
        }
    }

    /// Fails for an argument that no command can honour.
    pub fn admit_arguments(&self) -> Result<()> {
        let for_template = arguments::parse(&self.template_args);
        // By the time helm renders, the chart has been fetched.
        let chooses_chart = |argument: &&Argument| matches!(&*argument.flag, "--version" | "--devel" | "--verify");
        if let Some(argument) = for_template.iter().find(chooses_chart) {
            return Err(argument.refusal().hint("it has no effect among the template arguments: give it with --args"));
        }
        self.arguments().chain(for_template).try_for_each(|argument| argument.admit())
    }

    /// A plan knows only values that are reset, and values that are reused.
    fn check_reuse(&self) -> Result<()> {
        let effective = self.effective();
        if effective.resets_values || effective.reuses_values {
            return Ok(());
        }
        Err(Diagnostic::new("helm's arguments switch off both `--reset-values` and `--reuse-values`")
            .hint("remove them, and choose with `reuseValues`"))
    }

    /// The part of `syncArgs` or `templateArgs` that goes to `verb`.
    fn own_arguments(&self, verb: Verb) -> Vec<String> {
        if verb == Verb::Template {
            return passing(&self.template_args, |argument| argument.role() != Some(Role::Signature));
        }
        passing(&self.sync_args, |argument| match (verb, argument.role()) {
            (Verb::Upgrade, _) => argument.suits(verb),
            // Every command must find the release where its upgrade put it.
            (_, Some(Role::Access)) => true,
            (Verb::Render, Some(Role::Values | Role::Rendering)) => true,
            (Verb::Rollback, Some(role)) => role.suits(verb),
            _ => false,
        })
    }

    /// The part of `args` that goes to `verb`. These end its flags.
    pub(super) fn general_arguments(&self, verb: Verb) -> Vec<String> {
        passing(&self.args, |argument| argument.suits(verb))
    }

    /// The first of the user's own words that is neither a flag nor its value, and so is left out.
    pub fn stray_word(&self) -> Option<&String> {
        [&self.sync_args, &self.args].into_iter().find_map(|words| {
            let kept = passing(words, |_| true);
            words.iter().enumerate().find(|(place, word)| kept.get(*place) != Some(word)).map(|(_, word)| word)
        })
    }

    /// The user's own arguments for an upgrade, in helm's order.
    pub fn arguments(&self) -> impl DoubleEndedIterator<Item = Argument> {
        [&self.sync_args, &self.args].into_iter().flat_map(|words| arguments::parse(words))
    }

    /// The last value that they give `flag`. A bare switch gives `true`.
    pub fn argument(&self, flag: &str) -> Option<String> {
        self.arguments().rfind(|argument| argument.flag == flag).map(|argument| argument.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(settings: &Settings, verb: Verb, major: u64) -> String {
        settings.flags(verb, major).unwrap().join(" ")
    }

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn defaults_are_helmfiles() {
        assert_eq!(flags(&Settings::default(), Verb::Upgrade, 3), "--history-max=10 --create-namespace --reset-values");
        assert_eq!(flags(&Settings { history_max: 2, ..Settings::default() }, Verb::Rollback, 3), "--history-max=3");
    }

    #[test]
    fn each_helm_gets_its_own_spelling() {
        let post_renderer = Some("./bin/patch.sh".to_owned());
        let settings =
            Settings { wait: true, legacy_wait: true, atomic: true, force: true, post_renderer, ..Settings::default() };
        let rest = "--history-max=10 --create-namespace --reset-values --post-renderer=";
        assert_eq!(flags(&settings, Verb::Upgrade, 3), format!("--wait --atomic --force {rest}./bin/patch.sh"));
        assert_eq!(
            flags(&settings, Verb::Upgrade, 4),
            format!("--wait=legacy --rollback-on-failure --force-replace {rest}./bin/patch.sh")
        );
    }

    #[test]
    fn the_server_side_flag_is_for_helm_4_and_the_key_needs_it() {
        let flag = Settings { server_side: Some("true".to_owned()), ..Settings::default() };
        assert!(flags(&flag, Verb::Upgrade, 4).contains("--server-side=true"));
        assert!(!flags(&flag, Verb::Upgrade, 3).contains("--server-side"));
        assert!(Settings { needs_server_side: true, ..flag }.flags(Verb::Upgrade, 3).is_err());
    }

    #[test]
    fn an_uninstall_has_the_timeout_unless_it_waits_with_its_own() {
        let settings = Settings { delete_timeout: 9, timeout: 5, ..Settings::default() };
        assert_eq!(flags(&settings, Verb::Uninstall, 4), "--timeout=5s");
        assert_eq!(flags(&Settings { delete_wait: true, ..settings }, Verb::Uninstall, 4), "--wait --timeout=9s");
    }

    #[test]
    fn a_setting_that_this_helm_lacks_is_refused() {
        assert!(Settings { force_conflicts: true, ..Settings::default() }.flags(Verb::Upgrade, 3).is_err());
        assert!(Settings { recreate_pods: true, ..Settings::default() }.flags(Verb::Upgrade, 4).is_err());
    }

    #[test]
    fn a_rollback_goes_where_the_upgrade_went_and_keeps_as_much_history() {
        let sync_args = words("--kubeconfig other --history-max=50 --atomic --verify --version 1");
        let settings = Settings { sync_args, ..Settings::default() };
        assert_eq!(flags(&settings, Verb::Rollback, 4), "--history-max=10 --kubeconfig other --history-max=50");
        assert_eq!(flags(&settings, Verb::Uninstall, 4), "--kubeconfig other");
        assert!(flags(&settings, Verb::Upgrade, 4).ends_with("--history-max=50 --atomic --version 1"));
    }

    #[test]
    fn own_arguments_reach_the_commands_that_know_them() {
        let (args, sync_args) = (words("--history-max 3 --burst-limit 50 --timeout=10m"), words("--set a=b --wait"));
        let settings = Settings { args, sync_args, ..Settings::default() };
        assert_eq!(flags(&settings, Verb::Render, 4), "--set a=b --burst-limit 50");
        assert_eq!(flags(&settings, Verb::Uninstall, 4), "--burst-limit 50 --timeout=10m");
        assert_eq!((settings.effective().waits, settings.effective().timeout.as_secs()), (true, 600));
    }
}
