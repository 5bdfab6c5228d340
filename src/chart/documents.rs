//! Splits the output of the templates into documents, and sorts and prints them as Helm does.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::LazyLock;

use glob::{MatchOptions, Pattern};
use regex::Regex;

use super::dialect::{DocumentEnds, Separator};
use super::trace::Trace;
use super::{Dialect, Rendered, metadata, values};
use crate::diagnostic::{Diagnostic, Result, Source, Text};
use crate::yaml;

const INSTALL_ORDER: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodSecurityPolicy \
    PodDisruptionBudget ServiceAccount Secret SecretList ConfigMap StorageClass PersistentVolume PersistentVolumeClaim \
    CustomResourceDefinition ClusterRole ClusterRoleList ClusterRoleBinding ClusterRoleBindingList Role RoleList \
    RoleBinding RoleBindingList Service DaemonSet Pod ReplicationController ReplicaSet Deployment \
    HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress APIService";
const LAST_IN_V4: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
/// Helm reads nothing deeper, and most of a CRD is.
const DEPTH_OF_ANNOTATIONS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// The template, as `# Source` names it.
    pub source: String,
    pub kind: String,
    pub name: String,
    pub text: String,
    pub role: Role,
    /// The line of the template's output on which it starts, counted from 0.
    pub(super) line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Object,
    Hook,
    Test,
}

/// The flags of `helm template` that choose what is printed.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub include_crds: bool,
    pub no_hooks: bool,
    pub skip_tests: bool,
    pub show_only: Vec<String>,
}

/// A document that Helm cannot read.
pub(super) struct Fault {
    source: String,
    line: usize,
    error: Diagnostic,
}

impl Fault {
    pub fn located(self, trace: &Trace) -> Diagnostic {
        let line = self.line + self.error.origin().line() - 1;
        let error = Diagnostic::new(format!("{} does not render to a manifest: {}", self.source, self.error.message()));
        match trace.lines(&self.source, line, 1).concat().first() {
            Some(origin) => error.at(origin).hint("check the indentation and quotes of what this line prints"),
            None => error,
        }
    }
}

/// `files` is the output of each template.
pub(super) fn sorted(files: &BTreeMap<String, String>, dialect: Dialect) -> Result<Vec<Document>, Fault> {
    let mut documents = Vec::new();
    for (source, content) in files.iter().filter(|(source, _)| !source.ends_with("NOTES.txt")) {
        let mut line = 0;
        let mut counted = 0;
        for range in split(content, dialect) {
            line += content[counted..range.start].matches('\n').count();
            counted = range.start;
            let document = read(source, &content[range], line);
            documents.extend(document.map_err(|error| Fault { source: source.clone(), line, error })?);
        }
    }

    let last = LAST_IN_V4.into_iter().filter(|_| dialect.is_v4());
    let order: Vec<&str> = INSTALL_ORDER.split(' ').chain(last).collect();
    documents.sort_by_cached_key(|document| {
        let rank = order.iter().position(|kind| *kind == document.kind).unwrap_or(order.len());
        (document.role != Role::Object, rank, document.kind.clone())
    });
    Ok(documents)
}

fn split(content: &str, dialect: Dialect) -> Vec<Range<usize>> {
    static WITH_SPACE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?:^|\n)---[\t\n\f\r ]*").ok());
    static BY_LINE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?m)^---[ \t]*").ok());
    let by_line = dialect.separator == Separator::RestOfLine;
    let offset = content.len() - content.trim_start().len();
    let separators =
        if by_line { &BY_LINE } else { &WITH_SPACE }.iter().flat_map(|regex| regex.find_iter(&content[offset..]));

    let mut parts = Vec::new();
    let mut start = offset;
    for separator in separators {
        let before = &content[start..offset + separator.start()];
        let kept = if by_line { before } else { before.trim_end_matches(['\t', '\n', '\x0c', '\r', ' ']) };
        parts.push(start..start + kept.len());
        start = offset + separator.end();
    }
    parts.push(start..content.len());

    let trimmed = |part: Range<usize>| {
        let text = content[part.clone()].trim_start();
        let start = part.end - text.len();
        start..start + if dialect.document_ends == DocumentEnds::Kept { text.len() } else { text.trim_end().len() }
    };
    parts.into_iter().map(trimmed).filter(|part| !part.is_empty()).collect()
}

/// None for a hook of an unknown kind, which Helm drops.
fn read(source: &str, text: &str, line: usize) -> Result<Option<Document>> {
    let parsed = yaml::parse_top(&Text::of(&Source::confidential(source, text)), DEPTH_OF_ANNOTATIONS)?;
    let mut document = Document {
        source: source.to_owned(),
        kind: String::new(),
        name: String::new(),
        text: text.to_owned(),
        role: Role::Object,
        line,
    };

    let mut events = None;
    for (key, value) in metadata::fields(&parsed)? {
        match key.as_str() {
            "apiversion" => drop(metadata::text(value)?),
            "kind" => document.kind = metadata::text(value)?,
            "metadata" => {
                for (key, value) in metadata::fields(value)? {
                    match key.as_str() {
                        "name" => document.name = metadata::text(value)?,
                        "annotations" => {
                            events = metadata::text_map(value)?.and_then(|mut all| all.remove("helm.sh/hook"))
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    values::through_json(parsed)?;

    Ok(events.map_or(Some(Role::Object), |events| hook_role(&events)).map(|role| Document { role, ..document }))
}

fn hook_role(events: &str) -> Option<Role> {
    let mut role = Role::Hook;
    for event in events.split(',').map(|event| event.trim().to_lowercase()) {
        match event.split_once('-') {
            Some(("pre" | "post", "install" | "upgrade" | "rollback" | "delete")) => {}
            _ if event == "test" || event == "test-success" => role = Role::Test,
            _ => return None,
        }
    }
    Some(role)
}

fn append(out: &mut String, source: &str, text: &str) {
    let _ = write!(out, "---\n# Source: {source}\n{text}\n");
}

impl Rendered {
    /// The objects and then the hooks, as a record of Helm holds them.
    pub fn stored(&self) -> String {
        let mut out = String::new();
        for document in &self.documents {
            append(&mut out, &document.source, &document.text);
        }
        out
    }

    /// What `helm template` prints.
    pub fn printed(&self, selection: &Selection) -> Result<String> {
        let mut out = String::new();
        for (source, content) in self.crds.iter().filter(|_| selection.include_crds) {
            append(&mut out, source, &String::from_utf8_lossy(content));
        }
        for object in self.documents.iter().filter(|document| document.role == Role::Object) {
            append(&mut out, &object.source, &object.text);
        }
        out.truncate(out.trim_end().len());
        out.push('\n');

        let is_shown = |role| role == Role::Hook || role == Role::Test && !selection.skip_tests;
        for hook in self.documents.iter().filter(|document| is_shown(document.role) && !selection.no_hooks) {
            append(&mut out, &hook.source, &hook.text);
        }
        if selection.show_only.is_empty() { Ok(out) } else { self.only(&out, &selection.show_only) }
    }

    fn only(&self, all: &str, patterns: &[String]) -> Result<String> {
        let documents: Vec<&str> = split(all, self.dialect).into_iter().map(|range| &all[range]).collect();
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let mut out = String::new();
        for text in patterns {
            let pattern = Pattern::new(text).ok().filter(|_| !text.contains(['[', '\\']) && !text.contains("**"));
            let is_wanted = |document: &&&str| {
                let source =
                    document.split_once("# Source: ").and_then(|(_, rest)| rest.split_once('/')?.1.lines().next());
                source.zip(pattern.as_ref()).is_some_and(|(source, pattern)| pattern.matches_with(source, options))
            };
            let length = out.len();
            for document in documents.iter().filter(is_wanted) {
                let _ = write!(out, "---\n{document}\n");
            }
            if out.len() == length {
                return Err(Diagnostic::unsupported(format!("no template matches `{text}`")));
            }
        }
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_lies_deep_in_a_document_counts_where_it_does_for_helm() {
        let hook = "{annotations: {helm.sh/hook: pre-install}}";
        for (text, want) in [
            (format!("metadata: {hook}"), Some(Role::Hook)),
            (format!("a: {{b: {{c: {{d: &head {hook}}}}}}}\nmetadata: *head"), Some(Role::Hook)),
            (format!("<<: [{{<<: {{metadata: {hook}}}}}]"), Some(Role::Hook)),
            ("a: {b: {c: {d: [{e: 1.5, 2: f}]}}}".to_owned(), Some(Role::Object)),
            ("a: {b: {c: {d: [{e: .inf}]}}}".to_owned(), None),
            ("a: {b: {c: {d: {~: e}}}}".to_owned(), None),
            ("a: {b: {c: {d: {<<: [e]}}}}".to_owned(), None),
            ("a: {b: {c: {d: *e}}}".to_owned(), None),
        ] {
            assert_eq!(read("a.yaml", &text, 0).ok().flatten().map(|document| document.role), want, "{text}");
        }
    }
}
