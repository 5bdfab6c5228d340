//! An object as Kubernetes takes it. With expressions in its blanks it is a chart's template, and with values it is
//! what the judge expects.

use serde_json::{Value as Json, json};

use super::object::{Kind, Object, Role, Trait};
use super::secret::{CONTENT, Encoding};

/// Where each object shows the value that its release was given.
pub const WORD: &str = "/metadata/annotations/word";
/// Where a Secret holds its random value.
pub const GENERATED: &str = "/data/generated";
/// Stands for a value that is not known beforehand.
pub const ANY: &str = "*";

pub struct Fill<'a> {
    pub namespace: &'a str,
    /// Ends the name of each object.
    pub suffix: String,
    pub word: String,
    pub blanks: Blanks,
}

pub enum Blanks {
    Expressions,
    Values { password: String },
}

/// The API group of a history's custom resources.
pub fn group(namespace: &str) -> String {
    format!("{namespace}.example.com")
}

impl Fill<'_> {
    fn password(&self, encoding: Encoding) -> String {
        match &self.blanks {
            Blanks::Expressions => format!("{{{{ .Values.password{} }}}}", encoding.pipeline()),
            Blanks::Values { password } => encoding.encode(password),
        }
    }

    fn generated(&self, name: &str) -> String {
        let fresh = format!("(print `{CONTENT}` (randAlphaNum 9) | b64enc)");
        let live = format!("(lookup `v1` `Secret` .Release.Namespace `{name}`)");
        match self.blanks {
            Blanks::Expressions => format!("{{{{ dig `data` `generated` {fresh} {live} }}}}"),
            Blanks::Values { .. } => ANY.to_owned(),
        }
    }
}

impl Object {
    pub fn name(&self, fill: &Fill) -> String {
        self.kind.object_name(self.id, &fill.suffix, fill.namespace)
    }

    pub fn manifest(&self, fill: &Fill) -> Json {
        let mut manifest = match self.kind {
            Kind::ConfigMap => self.config_map(fill),
            Kind::Secret => self.secret(fill),
            Kind::Service => self.service(),
            Kind::Deployment | Kind::StatefulSet => self.workload(fill),
            Kind::Job => json!({"spec": {"backoffLimit": 0, "template": {"spec": self.pod(fill)}}}),
            Kind::Claim => json!({"spec": self.claim()}),
            Kind::Definition => self.definition(fill),
            Kind::Widget => json!({"spec": {"locale": format!("locale-{}", self.shape), "data": self.entries(fill)}}),
        };
        manifest["apiVersion"] = self.kind.api_version(fill.namespace).into();
        manifest["kind"] = self.kind.name().into();
        manifest["metadata"] = self.metadata(fill);
        manifest
    }

    fn metadata(&self, fill: &Fill) -> Json {
        let mut metadata = json!({"name": self.name(fill), "annotations": {"shape": self.shape.to_string()}});
        if self.is(Trait::Invalid) {
            metadata["labels"] = json!({"tier": "not a label"});
        }

        let annotations = &mut metadata["annotations"];
        if self.role != Role::CrdFile {
            annotations["word"] = fill.word.as_str().into();
        }
        if self.is(Trait::Kept) {
            annotations["helm.sh/resource-policy"] = "keep".into();
        }
        match self.role {
            Role::Hook => annotations["helm.sh/hook"] = "pre-install,pre-upgrade".into(),
            Role::InstallHook => annotations["helm.sh/hook"] = "pre-install".into(),
            Role::PassingHook => {
                annotations["helm.sh/hook"] = "post-install,post-upgrade".into();
                annotations["helm.sh/hook-delete-policy"] = "hook-succeeded".into();
            }
            Role::Plain | Role::CrdFile => {}
        }
        metadata
    }

    fn entries(&self, fill: &Fill) -> Json {
        let mut entries = json!({"SHAPE": self.shape.to_string()});
        if self.is(Trait::Extra) {
            entries["EXTRA"] = "more".into();
        }
        if let Some(encoding) = self.shows {
            entries["LOGIN"] = format!("db://app:{}@db", fill.password(encoding)).into();
        }
        entries
    }

    fn config_map(&self, fill: &Fill) -> Json {
        let mut config_map = json!({"data": self.entries(fill)});
        if self.is(Trait::Sealed) {
            config_map["immutable"] = true.into();
        }
        config_map
    }

    fn secret(&self, fill: &Fill) -> Json {
        let mut secret = json!({
            "type": format!("example.com/type-{}", self.shape),
            "stringData": {"password": fill.password(Encoding::Plain), "key": format!("{CONTENT}-key")},
        });
        if self.is(Trait::Extra) {
            secret["stringData"]["token"] = format!("{CONTENT}-token").into();
        }
        if self.is(Trait::Invalid) {
            secret["stringData"]["port"] = 5432.into();
        }
        if self.is(Trait::Generated) {
            secret["data"] = json!({"generated": fill.generated(&self.name(fill))});
        }
        secret
    }

    fn service(&self) -> Json {
        let protocols = if self.is(Trait::Extra) { &["TCP", "UDP"][..] } else { &["TCP"] };
        let port = |protocol: &&str| json!({"name": protocol.to_lowercase(), "port": 53, "protocol": protocol});
        let mut service = json!({"spec": {"ports": protocols.iter().map(port).collect::<Json>()}});
        if self.shape % 2 == 1 {
            service["spec"]["clusterIP"] = "None".into();
        }
        service
    }

    fn workload(&self, fill: &Fill) -> Json {
        // A StatefulSet's first change of shape is to its claims, and its second to its selector too.
        let generation = if self.kind == Kind::StatefulSet { self.shape / 2 } else { self.shape };
        let labels = json!({"app": format!("{}-{generation}", self.name(fill))});
        let mut spec = json!({
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": self.pod(fill)},
        });
        if let Some(replicas) = self.replicas {
            spec["replicas"] = replicas.into();
        }
        if self.kind == Kind::StatefulSet {
            spec["serviceName"] = self.name(fill).into();
            spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": self.claim()}]);
        }
        if self.is(Trait::DropsClaims) {
            spec["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
        }
        json!({"spec": spec})
    }

    fn pod(&self, fill: &Fill) -> Json {
        let entries = self.entries(fill);
        let variable = |(name, value)| json!({"name": name, "value": value});
        let mut variables = Vec::from_iter(self.is(Trait::Repeats).then(|| json!({"name": "SHAPE", "value": "none"})));
        variables.extend(entries.as_object().into_iter().flatten().map(variable));

        let image = if self.is(Trait::Broken) { "app:broken" } else { "app:1" };
        let mut pod = json!({"containers": [{"name": "main", "image": image, "env": variables}]});
        if self.kind == Kind::Job {
            pod["restartPolicy"] = "Never".into();
        }
        if let Some(id) = self.mounts {
            let claim = Kind::Claim.object_name(id, &fill.suffix, fill.namespace);
            pod["volumes"] = json!([{"name": "disk", "persistentVolumeClaim": {"claimName": claim}}]);
        }
        pod
    }

    fn claim(&self) -> Json {
        json!({
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": format!("class-{}", self.shape),
            "resources": {"requests": {"storage": "1Gi"}},
        })
    }

    fn definition(&self, fill: &Fill) -> Json {
        let mut fields = json!({
            "locale": {"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "is immutable"}]},
            "data": {"type": "object", "additionalProperties": {"type": "string"}},
        });
        if self.is(Trait::Extra) {
            fields["size"] = json!({"type": "string"});
        }
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        json!({"spec": {
            "group": group(fill.namespace),
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        }})
    }
}
