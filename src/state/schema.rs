//! Every key of a state file. An `Option` is a key for which helmfile can tell "absent" from zero.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::field::{Field, Layering, Spanned};
use super::place::MissingFile;
use super::section::{choice, section};
use crate::diagnostic::{Diagnostic, Result};
use crate::value::Value;

pub type Labels = IndexMap<String, Spanned>;

section! {
    StateSpec, "the state file" {
        "bases" bases: Vec<Spanned>,
        "environments" environments: IndexMap<String, EnvironmentSpec>,
        "values" values: Vec<Value>,
        "helmDefaults" helm_defaults: HelmDefaults,
        "repositories" repositories: Vec<Repository>,
        "releases" releases: Vec<ReleaseSpec>,
        "templates" templates: IndexMap<String, ReleaseSpec>,
        "defaultInherit" default_inherit: OneOrMany<Spanned>,
        "commonLabels" common_labels: Labels,
        "hooks" hooks: Vec<Hook>,
        "helmfiles" helmfiles: Vec<PathOrChild>,
        "helmBinary" helm_binary: String,
        "kustomizeBinary" kustomize_binary: String,
        "chart" chart: Spanned,
        "namespace" namespace: Spanned,
        "kubeContext" kube_context: Spanned,
        "apiVersions" api_versions: Vec<String>,
        "kubeVersion" kube_version: String,
        "lockFilePath" lock_file_path: String,
        "missingFileHandler" missing_file_handler: Option<MissingFile>,
        "missingFileHandlerConfig" missing_file_config: Option<MissingFileConfig>,
        "llm" llm: Value,
        /// `build` writes these two for the reader, and its output is a state file again.
        "filepath" built_from: String,
        "renderedvalues" built_with: Value,
    }
}

section! {
    EnvironmentSpec, "an environment" {
        "values" values: Vec<Value>,
        "secrets" secrets: Vec<Spanned>,
        "kubeContext" kube_context: String,
        "mergeStrategy" merge_strategy: Option<MergeStrategy>,
        "missingFileHandler" missing_file_handler: Option<MissingFile>,
        "missingFileHandlerConfig" missing_file_config: Option<MissingFileConfig>,
    }
}

section! {
    Repository, "repository" {
        "name" name: Spanned,
        "url" url: String,
        "username" username: String,
        "password" password: String,
        "caFile" ca_file: String,
        "certFile" cert_file: String,
        "keyFile" key_file: String,
        "passCredentials" pass_credentials: bool,
        "skipTLSVerify" skip_tls_verify: bool,
        "oci" oci: bool,
        "managed" managed: String,
        "verify" verify: bool,
        "keyring" keyring: String,
        "plainHttp" plain_http: bool,
        "registryConfig" registry_config: String,
    }
}

section! {
    /// The keys that `helmDefaults` and a release share.
    Settings, "the settings" {
        "kubeContext" kube_context: String,
        "verify" verify: Option<bool>,
        "keyring" keyring: String,
        "devel" devel: Option<bool>,
        "enableDNS" enable_dns: Option<bool>,
        "wait" wait: Option<bool>,
        "waitRetries" wait_retries: Option<i64>,
        "waitForJobs" wait_for_jobs: Option<bool>,
        "timeout" timeout: Option<i64>,
        "recreatePods" recreate_pods: Option<bool>,
        "force" force: Option<bool>,
        "forceConflicts" force_conflicts: Option<bool>,
        "atomic" atomic: Option<bool>,
        "rollbackOnFailure" rollback_on_failure: Option<bool>,
        "serverSide" server_side: Option<String>,
        "cleanupOnFail" cleanup_on_fail: Option<bool>,
        "historyMax" history_max: Option<i64>,
        "createNamespace" create_namespace: Option<bool>,
        "reuseValues" reuse_values: Option<bool>,
        "skipSchemaValidation" skip_schema_validation: Option<bool>,
        "takeOwnership" take_ownership: Option<bool>,
        "syncReleaseLabels" sync_release_labels: Option<bool>,
        "plainHttp" plain_http: bool,
        "insecureSkipTLSVerify" insecure_skip_tls_verify: bool,
        "postRenderer" post_renderer: Option<String>,
        "postRendererArgs" post_renderer_args: Vec<Spanned>,
        "disableOpenAPIValidation" disable_openapi_validation: Option<bool>,
        "disableValidation" disable_validation: Option<bool>,
        "suppressOutputLineRegex" suppress_output_line_regex: Vec<Spanned>,
        "disableAutoDetectedKubeVersionForDiff" disable_detected_kube_version: Option<bool>,
        "cascade" cascade: Option<String>,
        "deleteWait" delete_wait: Option<bool>,
        "deleteTimeout" delete_timeout: Option<i64>,
        "skipDeps" skip_deps: Option<bool>,
        "skipRefresh" skip_refresh: Option<bool>,
        "trackMode" track_mode: Spanned,
        "helmStuckGrace" helm_stuck_grace: Option<i64>,
    }
}

section! {
    HelmDefaults, "helmDefaults" {
        ..settings: Settings,
        "args" args: Vec<String>,
        "diffArgs" diff_args: Vec<Spanned>,
        "syncArgs" sync_args: Vec<String>,
        "templateArgs" template_args: Vec<String>,
        "skipCRDs" skip_crds: bool,
    }
}

section! {
    ReleaseSpec, "release" {
        ..settings: Settings,
        "name" name: Spanned,
        "namespace" namespace: Spanned,
        "chart" chart: Spanned,
        "version" version: Spanned,
        "description" description: String,
        "labels" labels: Labels,
        "needs" needs: Vec<Spanned>,
        "hooks" hooks: Vec<Hook>,
        "chartPath" chart_path: String,
        "directory" directory: String,
        "forceGoGetter" force_go_getter: bool,
        "installed" installed: Option<bool>,
        "condition" condition: Spanned,
        "installedTemplate" installed_template: Option<Spanned>,
        "conditionTemplate" condition_template: Option<Spanned>,
        "waitTemplate" wait_template: Option<Spanned>,
        "verifyTemplate" verify_template: Option<Spanned>,
        "inherit" inherit: OneOrMany<Inherit>,
        "values" values: Vec<Value>,
        "valuesTemplate" values_template: Vec<Value>,
        "secrets" secrets: Vec<Value>,
        "valuesPathPrefix" values_path_prefix: String,
        "missingFileHandler" missing_file_handler: Option<MissingFile>,
        "missingFileHandlerConfig" missing_file_config: Option<MissingFileConfig>,
        "set" set: Vec<SetEntry>,
        "setTemplate" set_template: Vec<SetEntry>,
        "setString" set_string: Vec<SetEntry>,
        "env" env: Vec<SetEntry>,
        "apiVersions" api_versions: Vec<String>,
        "kubeVersion" kube_version: String,
        "adopt" adopt: Vec<String>,
        "unitTests" unit_tests: Vec<String>,
        "dependencies" dependencies: Vec<Dependency>,
        "jsonPatches" json_patches: Vec<Value>,
        "strategicMergePatches" strategic_merge_patches: Vec<Value>,
        "transformers" transformers: Vec<Value>,
        "forceNamespace" force_namespace: String,
        "suppressDiff" suppress_diff: Option<bool>,
        "disableValidationOnInstall" disable_validation_on_install: Option<bool>,
        "updateStrategy" update_strategy: Option<UpdateStrategy>,
        "trackTimeout" track_timeout: Option<i64>,
        "trackLogs" track_logs: Option<bool>,
        "trackFailedLogs" track_failed_logs: Option<bool>,
        "trackFailOnError" track_fail_on_error: Option<bool>,
        "trackKinds" track_kinds: Vec<String>,
        "skipKinds" skip_kinds: Vec<String>,
        "trackResources" track_resources: Vec<TrackedResource>,
        "kubedogQPS" kubedog_qps: Value,
        "kubedogBurst" kubedog_burst: Option<i64>,
    }
}

section! {
    Hook, "hook" {
        "name" name: String,
        "events" events: Vec<Spanned>,
        "command" command: Spanned,
        "args" args: Vec<Spanned>,
        "showlogs" show_logs: bool,
        "kubectlApply" kubectl_apply: Option<IndexMap<String, Spanned>>,
    }
}

section! {
    SetEntry, "the entry" {
        "name" name: Spanned,
        "value" value: Spanned,
        "file" file: Spanned,
        "values" values: Vec<Value>,
    }
}

section! {
    Inherit, "an `inherit` entry" {
        "template" template: Spanned,
        "except" except: Vec<Spanned>,
    }
}

section! {
    Dependency, "a dependency" {
        "chart" chart: Spanned,
        "version" version: String,
        "alias" alias: String,
    }
}

section! {
    TrackedResource, "the tracked resource" {
        "kind" kind: String,
        "name" name: String,
        "namespace" namespace: String,
    }
}

section! {
    MissingFileConfig, "missingFileHandlerConfig" {
        "ignoreMissingGitBranch" ignore_missing_git_branch: bool,
    }
}

section! {
    Child, "a `helmfiles` entry" {
        "path" path: Spanned,
        "values" values: Vec<Value>,
        "selectors" selectors: Option<Vec<Spanned>>,
        "selectorsInherited" selectors_inherited: bool,
        "inherits" inherits: Vec<Inheritance>,
    }
}

choice! { MergeStrategy { "override" Override, "fallback" Fallback, } }
choice! { UpdateStrategy { "upgrade" Upgrade, "reinstallIfForbidden" ReinstallIfForbidden, } }
choice! {
    /// What a file under `helmfiles` may take over from its parent.
    Inheritance {
        "repositories" Repositories,
        "helmDefaults" HelmDefaults,
        "commonLabels" CommonLabels,
        "apiVersions" ApiVersions,
        "kubeVersion" KubeVersion,
        "templates" Templates,
        "environments" Environments,
    }
}

/// A list that may be written as its one entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T: Field> Field for OneOrMany<T> {
    fn decode(value: &Value) -> Result<Self> {
        Ok(Self(if value.as_list().is_some() { Vec::decode(value)? } else { vec![T::decode(value)?] }))
    }

    fn encode(&self) -> Value {
        self.0.encode()
    }

    fn schema() -> Json {
        json!({"anyOf": [T::schema(), Vec::<T>::schema()]})
    }

    fn overlay(&mut self, top: Self, layering: &mut Layering) {
        self.0.overlay(top.0, layering);
    }
}

/// A `helmfiles` entry, which may be written as its path alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PathOrChild(pub Child);

impl Field for PathOrChild {
    fn decode(value: &Value) -> Result<Self> {
        let child = match value.as_map() {
            Some(_) => Child::decode(value)?,
            None => Child { path: Spanned::decode(value)?, ..Child::default() },
        };
        if child.path.is_empty() {
            return Err(Diagnostic::new("this `helmfiles` entry has no path").at(&value.origin).hint("add `path:`"));
        }
        if child.selectors_inherited && child.selectors.as_ref().is_some_and(|own| !own.is_empty()) {
            return Err(Diagnostic::new(format!("`{}` has both `selectors` and `selectorsInherited`", child.path))
                .at(&value.origin)
                .hint("remove one of the two"));
        }
        Ok(Self(child))
    }

    fn encode(&self) -> Value {
        self.0.encode()
    }

    fn schema() -> Json {
        json!({"anyOf": [{"type": "string"}, Child::schema()]})
    }
}
