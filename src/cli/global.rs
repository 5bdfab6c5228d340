//! The flags and variables that every command takes.

use std::path::Path;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, ValueEnum};

use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::graph::{self, Selector};
use crate::process::Surroundings;
use crate::project::is_true;
use crate::report::Verbosity;
use crate::state::{self, Spanned};

const PROJECT: &str = "Project and selection";
const PROGRAMS: &str = "Helm and charts";
const OUTPUT: &str = "Output";

#[derive(Args, Clone, Debug)]
pub struct GlobalFlags {
    /// The state file or folder; - reads stdin [default: helmfile.yaml, helmfile.yaml.gotmpl or helmfile.d]
    #[arg(short, long, global = true, help_heading = PROJECT, value_name = "PATH")]
    file: Option<String>,
    /// The environment; some commands take a comma list of names or patterns [default: default]
    #[arg(short, long, global = true, help_heading = PROJECT, value_name = "NAME")]
    pub environment: Option<String>,
    /// Only releases with these labels: commas mean and, and repeating the flag means or
    #[arg(short = 'l', long, global = true, help_heading = PROJECT, value_name = "KEY=VALUE")]
    selector: Vec<String>,
    /// Succeed when no release matches
    #[arg(long, global = true, help_heading = PROJECT)]
    pub allow_no_matching_release: bool,
    /// The namespace of every release
    #[arg(short, long, global = true, help_heading = PROJECT, value_name = "NAME")]
    namespace: Option<String>,
    /// The context of every release
    #[arg(long, global = true, help_heading = PROJECT, value_name = "NAME")]
    kube_context: Option<String>,
    /// The chart of every release
    #[arg(short, long, global = true, help_heading = PROJECT)]
    chart: Option<String>,
    /// A file of state values
    #[arg(long, global = true, help_heading = PROJECT, value_name = "FILE")]
    state_values_file: Vec<String>,
    /// Set state values
    #[arg(long, global = true, help_heading = PROJECT, value_name = "KEY=VALUE")]
    state_values_set: Vec<String>,
    /// Set state values as strings
    #[arg(long, global = true, help_heading = PROJECT, value_name = "KEY=VALUE")]
    state_values_set_string: Vec<String>,
    /// Take the files of a folder one after another
    #[arg(long, global = true, help_heading = PROJECT)]
    sequential_helmfiles: bool,

    /// The kubeconfig, also for hooks
    #[arg(long, global = true, help_heading = PROGRAMS, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The helm program
    #[arg(short = 'b', long, global = true, help_heading = PROGRAMS, value_name = "PROGRAM")]
    pub helm_binary: Option<String>,
    /// The kustomize program
    #[arg(short, long, global = true, help_heading = PROGRAMS, value_name = "PROGRAM")]
    pub kustomize_binary: Option<String>,
    /// Neither refresh repository indexes nor build the dependencies of local charts
    #[arg(long, global = true, help_heading = PROGRAMS)]
    pub skip_deps: bool,
    /// Use the repository indexes that are cached
    #[arg(long, global = true, help_heading = PROGRAMS)]
    pub skip_refresh: bool,
    /// Go on with the other releases when the chart of one cannot be had, and fail at the end
    #[arg(long, global = true, help_heading = PROGRAMS)]
    pub allow_failed_releases: bool,
    #[arg(long, global = true, hide = true)]
    pub otel_tracing: bool,
    /// Render every release and fetch every chart again
    #[arg(long, global = true, help_heading = PROGRAMS)]
    pub no_cache: bool,
    /// What renders the charts [default: orch]
    #[arg(long, global = true, help_heading = PROGRAMS, value_name = "PROGRAM")]
    pub renderer: Option<crate::engine::RenderedBy>,
    /// Speak to OCI registries without TLS
    #[arg(long, global = true, help_heading = PROGRAMS)]
    pub oci_plain_http: bool,
    /// How often to ask a repository or registry again, after 1, 2, 4 and up to 30 s [default: 4 times, within 5 s]
    #[arg(long, global = true, help_heading = PROGRAMS, value_name = "N", allow_negative_numbers = true)]
    pub repo_retries: Option<i32>,
    /// Let `repos` replace no repository that Helm's list already has
    #[arg(long, global = true, help_heading = PROGRAMS)]
    pub disable_force_update: bool,

    /// Ask before the first change
    #[arg(short, long, global = true, help_heading = OUTPUT)]
    pub interactive: bool,
    /// Show helm's output while it runs
    #[arg(long, global = true, help_heading = OUTPUT)]
    pub enable_live_output: bool,
    /// How much goes to stderr [default: info]
    #[arg(long, global = true, help_heading = OUTPUT, value_name = "LEVEL", ignore_case = true)]
    log_level: Option<Verbosity>,
    /// The same as --log-level warn
    #[arg(short, long, global = true, help_heading = OUTPUT)]
    quiet: bool,
    /// The same as --log-level debug, which shows every helm command
    #[arg(long, global = true, help_heading = OUTPUT)]
    debug: bool,
    /// Use colour even without a terminal
    #[arg(long, global = true, help_heading = OUTPUT)]
    color: bool,
    /// Use no colour
    #[arg(long, global = true, help_heading = OUTPUT)]
    no_color: bool,

    #[arg(long, global = true, hide = true)]
    enforce_plugin_verification: bool,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    strip_args_values_on_exit_error: Option<bool>,
}

impl GlobalFlags {
    /// Fills in what the command line leaves open from `HELMFILE_*` variables.
    pub fn with_variables(mut self, surroundings: &Surroundings, matches: &ArgMatches) -> Self {
        let variable = |name: &str| surroundings.variable(&format!("HELMFILE_{name}"));
        for (flag, name) in [
            (&mut self.file, "FILE_PATH"),
            (&mut self.environment, "ENVIRONMENT"),
            (&mut self.namespace, "NAMESPACE"),
            (&mut self.kube_context, "KUBE_CONTEXT"),
            (&mut self.helm_binary, "HELM_BINARY"),
            (&mut self.kustomize_binary, "KUSTOMIZE_BINARY"),
        ] {
            *flag = flag.take().filter(|text| !text.is_empty()).or_else(|| variable(name).map(str::to_owned));
        }
        let switches = [
            (&mut self.interactive, "interactive"),
            (&mut self.debug, "debug"),
            (&mut self.quiet, "quiet"),
            (&mut self.no_color, "no_color"),
        ];
        for (switch, name) in
            switches.into_iter().filter(|(_, name)| matches.value_source(name) != Some(ValueSource::CommandLine))
        {
            *switch = variable(&name.to_uppercase()).is_some_and(is_true);
        }
        let retries = variable("REPO_RETRIES").and_then(|count| count.parse().ok()).filter(|count| *count > 0);
        self.repo_retries = self.repo_retries.filter(|count| *count >= 0).or(retries);
        self.no_color |= surroundings.variable("NO_COLOR").is_some();
        self.log_level = self.log_level.or_else(|| Verbosity::from_str(variable("LOG_LEVEL")?, true).ok());
        self
    }

    pub fn verbosity(&self) -> Verbosity {
        match (self.debug, self.quiet) {
            (true, _) => Verbosity::Debug,
            (_, true) => Verbosity::Warn,
            _ => self.log_level.unwrap_or_default(),
        }
    }

    pub fn colour(&self) -> Option<bool> {
        (self.color || self.no_color).then_some(self.color)
    }

    pub fn reads_stdin(&self) -> bool {
        self.file.as_deref() == Some("-")
    }

    pub fn names_a_file(&self) -> bool {
        self.file.is_some()
    }

    /// The options of evaluation, and warnings about the flags.
    pub fn state_options(&self, surroundings: &Surroundings) -> Result<(state::Options, Vec<Diagnostic>)> {
        let (set_values, warnings) = state::parse_set_flags(&self.state_values_set, &self.state_values_set_string)?;
        let selectors: Vec<Spanned> =
            self.selector.iter().map(|text| Spanned::new(text, &Origin::named("--selector"))).collect();
        Selector::parse_all(&selectors)?;
        let experiments = surroundings.variable("HELMFILE_EXPERIMENTAL").unwrap_or_default().to_lowercase();
        let options = state::Options {
            folder: surroundings.folder.clone(),
            file: Spanned::new(self.file.clone().unwrap_or_default(), &Origin::default()),
            environment: self.environment.clone().unwrap_or_else(|| state::DEFAULT_ENVIRONMENT.to_owned()),
            namespace: self.namespace.clone().unwrap_or_default(),
            kube_context: self.kube_context.clone().unwrap_or_default(),
            chart: self.chart.clone().unwrap_or_default(),
            values_files: self.state_values_file.clone(),
            set_values,
            selectors,
            compatible: graph::compatible,
            explicit_selector_inheritance: experiments == "true"
                || experiments.contains("explicit-selector-inheritance"),
            sequential: self.sequential_helmfiles,
        };
        Ok((options, warnings))
    }

    /// Makes `KUBECONFIG` absolute, so that orch, helm and hooks mean the same clusters from any folder.
    pub fn with_kubeconfig(&self, surroundings: Surroundings) -> Surroundings {
        let given = self.kubeconfig.as_deref().filter(|path| !path.is_empty());
        let Some(list) = given.or(surroundings.variable("KUBECONFIG")).map(str::to_owned) else { return surroundings };
        // helmfile enters the state file's folder first.
        let file = self.file.as_deref().map(|file| surroundings.folder.join(file)).filter(|file| file.is_file());
        surroundings.with_kubeconfig(&list, file.as_deref().and_then(Path::parent))
    }

    /// The arguments that make helmfile read the same project in the same way.
    pub fn for_helmfile(&self) -> Vec<String> {
        let flags: [(&str, &[String]); _] = [
            ("file", self.file.as_slice()),
            ("environment", self.environment.as_slice()),
            ("selector", &self.selector),
            ("namespace", self.namespace.as_slice()),
            ("kube-context", self.kube_context.as_slice()),
            ("chart", self.chart.as_slice()),
            ("state-values-file", &self.state_values_file),
            ("state-values-set", &self.state_values_set),
            ("state-values-set-string", &self.state_values_set_string),
            ("helm-binary", self.helm_binary.as_slice()),
            ("kustomize-binary", self.kustomize_binary.as_slice()),
        ];
        let valued =
            flags.into_iter().flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}")));
        valued.chain(self.sequential_helmfiles.then(|| "--sequential-helmfiles".to_owned())).collect()
    }
}
