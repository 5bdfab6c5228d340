//! `Chart.yaml` and `requirements.yaml`, read as Go reads them into Helm's structs.

use std::collections::{BTreeMap, HashSet};

use crate::diagnostic::{Diagnostic, Result};
use crate::template::go::is_printable;
use crate::template::version::Version;
use crate::value::{Kind, Value, format_float};

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub name: String,
    pub home: String,
    pub sources: Option<Vec<String>>,
    pub version: String,
    pub description: String,
    pub keywords: Option<Vec<String>>,
    pub maintainers: Option<Vec<Maintainer>>,
    pub icon: String,
    pub api_version: String,
    pub condition: String,
    pub tags: String,
    pub app_version: String,
    pub deprecated: bool,
    pub annotations: Option<BTreeMap<String, String>>,
    pub kube_version: String,
    pub dependencies: Option<Vec<Dependency>>,
    pub kind: String,
}

#[derive(Clone, Debug, Default)]
pub struct Maintainer {
    pub name: String,
    pub email: String,
    pub url: String,
}

#[derive(Clone, Debug, Default)]
pub struct Dependency {
    pub name: String,
    pub version: String,
    pub repository: String,
    pub condition: String,
    pub tags: Option<Vec<String>>,
    pub enabled: bool,
    pub imports: Vec<Import>,
    pub alias: String,
}

/// One entry of `import-values`.
#[derive(Clone, Debug)]
pub struct Import {
    pub child: String,
    pub parent: String,
}

impl Metadata {
    /// Takes over the keys that `document` has.
    pub fn update(&mut self, document: &Value) -> Result<()> {
        for (key, value) in fields(document)? {
            match key.as_str() {
                "name" => self.name = line(value)?,
                "home" => self.home = line(value)?,
                "sources" => self.sources = list(value, line)?,
                "version" => self.version = text(value)?,
                "description" => self.description = line(value)?,
                "keywords" => self.keywords = list(value, line)?,
                "maintainers" => self.maintainers = list(value, Maintainer::read)?,
                "icon" => self.icon = line(value)?,
                "apiversion" => self.api_version = text(value)?,
                "condition" => self.condition = line(value)?,
                "tags" => self.tags = line(value)?,
                "appversion" => self.app_version = line(value)?,
                "deprecated" => self.deprecated = flag(value)?,
                "annotations" => self.annotations = text_map(value)?,
                "kubeversion" => self.kube_version = line(value)?,
                "dependencies" if self.dependencies.as_ref().is_some_and(|earlier| !earlier.is_empty()) => {
                    return Err(Diagnostic::unsupported("both Chart.yaml and requirements.yaml list dependencies"));
                }
                "dependencies" => self.dependencies = list(value, Dependency::read)?,
                "type" => self.kind = text(value)?,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let mut names = HashSet::new();
        let has_twins = !self.dependencies.iter().flatten().all(|dependency| names.insert(dependency.own_name()));
        let fault = match self.api_version.as_str() {
            "v1" | "v2" if matches!(&*self.name, "" | "." | "..") || self.name.contains('/') => "name",
            "v1" | "v2" if Version::parse(&self.version).is_none() => "version",
            "v1" | "v2" if !matches!(&*self.kind, "" | "application" | "library") => "type",
            "v1" | "v2" if has_twins => "dependencies",
            "v1" | "v2" => return Ok(()),
            _ => "apiVersion",
        };
        Err(Diagnostic::unsupported(format!("Chart.yaml has an unusual `{fault}`")))
    }

    pub fn is_library(&self) -> bool {
        self.kind == "library"
    }
}

impl Maintainer {
    fn read(entry: &Value) -> Result<Self> {
        let mut maintainer = Self::default();
        for (key, value) in entry_fields(entry)? {
            match key.as_str() {
                "name" => maintainer.name = line(value)?,
                "email" => maintainer.email = line(value)?,
                "url" => maintainer.url = line(value)?,
                _ => {}
            }
        }
        Ok(maintainer)
    }
}

impl Dependency {
    fn read(entry: &Value) -> Result<Self> {
        let mut dependency = Self::default();
        for (key, value) in entry_fields(entry)? {
            match key.as_str() {
                "name" => dependency.name = line(value)?,
                "version" => dependency.version = line(value)?,
                "repository" => dependency.repository = line(value)?,
                "condition" => dependency.condition = line(value)?,
                "tags" => dependency.tags = list(value, line)?,
                "enabled" => dependency.enabled = flag(value)?,
                "import-values" => dependency.imports = list(value, Import::read)?.unwrap_or_default(),
                "alias" => dependency.alias = text(value)?,
                _ => {}
            }
        }
        if !dependency.alias.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            return Err(Diagnostic::new("an alias takes only letters, digits, `_` and `-`").at(&entry.origin));
        }
        Ok(dependency)
    }

    /// The name under which it is installed.
    pub fn own_name(&self) -> &str {
        if self.alias.is_empty() { &self.name } else { &self.alias }
    }
}

impl Import {
    fn read(entry: &Value) -> Result<Self> {
        let path = |key: &str| entry.get(key).and_then(Value::as_str).map(str::to_owned);
        match (entry.as_str(), path("child"), path("parent")) {
            (Some(name), ..) => Ok(Self { child: format!("exports.{name}"), parent: ".".to_owned() }),
            (_, Some(child), Some(parent)) => Ok(Self { child, parent }),
            _ => Err(Diagnostic::unsupported("an entry of `import-values` has an unusual form")),
        }
    }
}

fn mismatch(value: &Value, wanted: &str) -> Diagnostic {
    Diagnostic::new(format!("expected {wanted}, but found {}", value.describe())).at(&value.origin)
}

/// The entries of a map under their keys in lower case, since Go matches a struct's fields so.
pub fn fields(value: &Value) -> Result<Vec<(String, &Value)>> {
    match &value.kind {
        Kind::Null => Ok(Vec::new()),
        Kind::Map(map) => {
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| key.as_str());
            Ok(entries.into_iter().map(|(key, item)| (key.text.to_ascii_lowercase(), item)).collect())
        }
        _ => Err(mismatch(value, "a map")),
    }
}

fn entry_fields(entry: &Value) -> Result<Vec<(String, &Value)>> {
    if entry.is_null() { Err(mismatch(entry, "a map")) } else { fields(entry) }
}

/// A scalar where Go wants a string. A float loses digits on the way, so `1.10` becomes `1.1`.
pub fn text(value: &Value) -> Result<String> {
    match &value.kind {
        Kind::Null => Ok(String::new()),
        Kind::Str(text) => Ok(text.to_string()),
        Kind::Bool(flag) => Ok(flag.to_string()),
        Kind::Int(number) => Ok(number.to_string()),
        Kind::Uint(number) => Ok(number.to_string()),
        Kind::Float(number) => Ok(format_float((*number as f32).to_string().parse().unwrap_or(*number))),
        _ => Err(mismatch(value, "a string")),
    }
}

/// Text with every kind of white space as a plain space, and without what cannot be printed.
fn line(value: &Value) -> Result<String> {
    let plain = |c: char| if c.is_whitespace() { Some(' ') } else { is_printable(c).then_some(c) };
    Ok(text(value)?.chars().filter_map(plain).collect())
}

fn flag(value: &Value) -> Result<bool> {
    match value.kind {
        Kind::Null => Ok(false),
        Kind::Bool(flag) => Ok(flag),
        _ => Err(mismatch(value, "a boolean")),
    }
}

fn list<T>(value: &Value, read: fn(&Value) -> Result<T>) -> Result<Option<Vec<T>>> {
    match &value.kind {
        Kind::Null => Ok(None),
        Kind::List(items) => items.iter().map(read).collect::<Result<_>>().map(Some),
        _ => Err(mismatch(value, "a list")),
    }
}

pub fn text_map(value: &Value) -> Result<Option<BTreeMap<String, String>>> {
    match &value.kind {
        Kind::Null => Ok(None),
        Kind::Map(map) => {
            map.iter().map(|(key, item)| Ok((key.as_str().to_owned(), text(item)?))).collect::<Result<_>>().map(Some)
        }
        _ => Err(mismatch(value, "a map")),
    }
}
