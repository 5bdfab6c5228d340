//! `.Release`, `.Values` and `.Chart`, with the Go types that Helm gives them.

use std::rc::Rc;

use super::formats::to_yaml;
use crate::chart::metadata::{Dependency, Maintainer};
use crate::chart::values::{Instance, leaf, table};
use crate::chart::{Dialect, Release};
use crate::diagnostic::{Diagnostic, Result};
use crate::template::go::{Args, Data, Dict, Elements, List, MapType, Object, Signature, fmt};
use crate::value::Value;

pub fn release(release: &Release) -> Dict {
    Dict::from_iter([
        ("Name", release.name.as_str().into()),
        ("Namespace", release.namespace.as_str().into()),
        ("IsUpgrade", release.is_upgrade.into()),
        ("IsInstall", (!release.is_upgrade).into()),
        ("Revision", Data::int(release.revision.into())),
        ("Service", "Helm".into()),
    ])
}

const fn values_type(name: &'static str) -> MapType {
    let methods =
        &[("AsMap", Signature("")), ("YAML", Signature("")), ("Table", Signature("s")), ("PathValue", Signature("s"))];
    MapType { name, elements: Elements::Any, methods, call: call_values }
}

static VALUES_IN_V3: MapType = values_type("chartutil.Values");
static VALUES_IN_V4: MapType = values_type("common.Values");

pub fn as_values(map: &Rc<Dict>, dialect: Dialect) -> Data {
    map.viewed_as(dialect.pick(&VALUES_IN_V3, &VALUES_IN_V4)).into()
}

fn call_values(values: &Rc<Dict>, method: &str, args: &Args) -> Result<Data> {
    let missing = || Diagnostic::new(format!("there is no `{}`", args.text(0)));
    match method {
        "AsMap" if values.is_empty() => Ok(Dict::new().into()),
        "AsMap" => Ok(Data::Map(values.underlying().clone())),
        "YAML" => Ok([&*fmt::display(&to_yaml(&Data::Map(values.clone()))?)?, b"\n"].concat().into()),
        "Table" => Ok(table(values, &args.text(0)).ok_or_else(missing)?.viewed_as(values.map_type()).into()),
        _ => leaf(values, &args.text(0)).ok_or_else(missing),
    }
}

/// A field's name in Go, its name in JSON, and its value. JSON leaves it out when empty, unless that name ends in `!`.
type Field = (&'static str, &'static str, Data);

/// A Go struct whose fields have other names in JSON.
pub struct Tagged {
    type_name: &'static str,
    fields: Vec<Field>,
}

impl Tagged {
    pub fn data(type_name: &'static str, fields: Vec<Field>) -> Data {
        Data::Object(Rc::new(Self { type_name, fields }))
    }

    /// The struct that a field without a name in JSON embeds.
    fn embedded(&self) -> Option<&Self> {
        self.fields.iter().find(|field| field.1.is_empty()).and_then(|field| field.2.downcast())
    }

    fn json_fields(&self) -> Vec<(&'static str, Data)> {
        let shown =
            self.fields.iter().filter(|(_, tag, value)| tag.ends_with('!') || !tag.is_empty() && value.is_true());
        let own = shown.map(|(_, tag, value)| (tag.trim_end_matches('!'), value.clone()));
        self.embedded().into_iter().flat_map(Self::json_fields).chain(own).collect()
    }
}

impl Object for Tagged {
    fn type_name(&self) -> &'static str {
        self.type_name
    }

    fn display(&self) -> String {
        let printed = self.plain().ok().flatten().and_then(|plain| fmt::display(&plain).ok());
        printed.unwrap_or_default().text().into_owned()
    }

    fn encoded(&self) -> Value {
        Value::empty_map()
    }

    fn methods(&self) -> &'static [(&'static str, Signature)] {
        &[]
    }

    fn call(&self, _: &str, _: &Args) -> Result<Data> {
        Ok(Data::Nil)
    }

    fn field(&self, name: &str) -> Option<Data> {
        let own = self.fields.iter().find(|field| field.0 == name).map(|field| field.2.clone());
        own.or_else(|| self.embedded()?.field(name))
    }

    fn plain(&self) -> Result<Option<Data>> {
        Ok(Some(Data::object(
            self.type_name,
            self.fields.iter().map(|(name, _, value)| (*name, value.clone())).collect(),
        )))
    }

    fn json(&self) -> Result<Option<Data>> {
        Ok(Some(Data::object(self.type_name, self.json_fields())))
    }
}

/// Helm 3 hands over its structs. Helm 4 turns each into a map, and each slice into a plain list.
#[derive(Clone, Copy)]
struct Shapes(Dialect);

impl Shapes {
    fn record(self, type_name: &'static str, fields: Vec<Field>) -> Data {
        match self.0.is_v4() {
            true => fields.into_iter().map(|(name, _, value)| (name, value)).collect::<Dict>().into(),
            false => Tagged::data(type_name, fields),
        }
    }

    fn list<T>(self, type_name: &'static str, items: Option<&Vec<T>>, convert: impl Fn(&T) -> Data) -> Data {
        match (self.0.is_v4(), items) {
            (false, None) => List::nil_if_empty(type_name, Vec::new()).into(),
            _ => {
                List::new(self.0.pick(type_name, List::ANY), items.into_iter().flatten().map(convert).collect()).into()
            }
        }
    }

    fn strings(self, items: Option<&Vec<String>>) -> Data {
        self.list(List::STRINGS, items, |item| item.as_str().into())
    }

    fn maintainer(self, Maintainer { name, email, url }: &Maintainer) -> Data {
        let fields = [("Name", "name", name), ("Email", "email", email), ("URL", "url", url)];
        self.record("*chart.Maintainer", fields.map(|(name, tag, text)| (name, tag, text.as_str().into())).into())
    }

    fn dependency(self, dependency: &Dependency) -> Data {
        let imports = Some(&dependency.imports).filter(|imports| !imports.is_empty());
        let imports = self.list(List::ANY, imports, |import| {
            Data::string_map([("child", &import.child), ("parent", &import.parent)])
        });
        let fields = vec![
            ("Name", "name!", dependency.name.as_str().into()),
            ("Version", "version", dependency.version.as_str().into()),
            ("Repository", "repository!", dependency.repository.as_str().into()),
            ("Condition", "condition", dependency.condition.as_str().into()),
            ("Tags", "tags", self.strings(dependency.tags.as_ref())),
            ("Enabled", "enabled", dependency.enabled.into()),
            ("ImportValues", "import-values", imports),
            ("Alias", "alias", dependency.alias.as_str().into()),
        ];
        self.record("*chart.Dependency", fields)
    }
}

pub fn chart(instance: &Instance, is_root: bool) -> Data {
    let metadata = &instance.chart.metadata;
    let shapes = Shapes(instance.chart.dialect);
    let annotations =
        metadata.annotations.as_ref().map_or_else(|| Dict::nil(&MapType::STRINGS).into(), Data::string_map);
    let mut fields: Vec<Field> = vec![
        ("Name", "name", instance.name.as_str().into()),
        ("Home", "home", metadata.home.as_str().into()),
        ("Sources", "sources", shapes.strings(metadata.sources.as_ref())),
        ("Version", "version", metadata.version.as_str().into()),
        ("Description", "description", metadata.description.as_str().into()),
        ("Keywords", "keywords", shapes.strings(metadata.keywords.as_ref())),
        (
            "Maintainers",
            "maintainers",
            shapes.list("[]*chart.Maintainer", metadata.maintainers.as_ref(), |one| shapes.maintainer(one)),
        ),
        ("Icon", "icon", metadata.icon.as_str().into()),
        ("APIVersion", "apiVersion", metadata.api_version.as_str().into()),
        ("Condition", "condition", metadata.condition.as_str().into()),
        ("Tags", "tags", metadata.tags.as_str().into()),
        ("AppVersion", "appVersion", metadata.app_version.as_str().into()),
        ("Deprecated", "deprecated", metadata.deprecated.into()),
        ("Annotations", "annotations", annotations),
        ("KubeVersion", "kubeVersion", metadata.kube_version.as_str().into()),
        (
            "Dependencies",
            "dependencies",
            shapes.list("[]*chart.Dependency", instance.dependencies.as_ref(), |one| shapes.dependency(one)),
        ),
        ("Type", "type", metadata.kind.as_str().into()),
    ];
    if !instance.chart.dialect.is_v4() {
        fields = vec![("Metadata", "", Tagged::data("chart.Metadata", fields))];
    }
    fields.push(("IsRoot", "IsRoot!", is_root.into()));
    shapes.record("struct { chart.Metadata; IsRoot bool }", fields)
}
