mod deletion;
mod model;
mod order;
mod prune;
mod releases;
mod steps;
mod traps;
mod troubles;
mod wishes;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::*;
use crate::graph::ReleaseId;
use crate::manifest::{Manifest, Object, Owner};

const NOW: i64 = 1_000_000;

fn at(seconds_ago: i64) -> Timestamp {
    Timestamp::from_second(NOW - seconds_ago).unwrap()
}

fn desired(goal: Goal) -> Desired {
    Desired { goal, timeout: Duration::from_secs(300) }
}

/// Revisions from 1 on, each with its age and the run that made it.
fn history(records: &[(Status, i64, Option<&str>)]) -> History {
    let revision = |(&(status, age, run), number): (&(Status, i64, Option<&str>), u32)| Revision {
        number,
        status,
        created: at(age),
        changed: at(age),
        run: run.map(str::to_owned),
        ..Revision::default()
    };
    History(records.iter().zip(1..).map(revision).collect())
}

fn owner(name: &str) -> Owner {
    Owner { namespace: "web".into(), name: name.into() }
}

/// From `CONTEXT/NAMESPACE/NAME`.
fn release(text: &str) -> ReleaseId {
    let [kube_context, namespace, name] = Vec::from_iter(text.split('/').map(str::to_owned)).try_into().unwrap();
    ReleaseId { kube_context, namespace, name }
}

/// A cluster by its name, which ends in `?` if only its address is known.
#[derive(Clone)]
struct Place(&'static str);

impl neighbours::ClusterIdentity for Place {
    fn is(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn resembles(&self, other: &Self) -> bool {
        self.0.trim_end_matches('?') == other.0.trim_end_matches('?')
    }

    fn differs_from(&self, other: &Self) -> bool {
        self.0 != other.0 && !self.0.ends_with('?') && !other.0.ends_with('?')
    }
}

/// An object named `a`, of a built-in kind or a `Widget`.
fn object(kind: &str, rest: Json) -> Object {
    let version = match kind {
        "Deployment" | "StatefulSet" => "apps/v1",
        "Job" => "batch/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Widget" => "example.com/v1",
        _ => "v1",
    };
    let mut body = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}});
    json_patch::merge(&mut body, &rest);
    Manifest::parse(&body.to_string(), "web").unwrap().objects.remove(0)
}

/// Facts of an object that the release created 50 s ago, after the first revision that lists it had begun.
fn existing<'a>(object: &Object, live: Json) -> ObjectFacts<'a> {
    let mut body = object.owned_by(&owner("app"));
    json_patch::merge(&mut body, &json!({"metadata": {"uid": "u", "creationTimestamp": at(50).to_string()}}));
    json_patch::merge(&mut body, &live);
    ObjectFacts {
        id: object.id.clone(),
        live: Live::Present(body.into()),
        ownership: Ownership::Ours,
        listed_since: Some(at(60)),
        dependents: Dependents::Found(Vec::new()),
        ..ObjectFacts::default()
    }
}

fn a_deletion() -> crate::plan::deletion::Deletion {
    let facts = existing(&object("StatefulSet", json!({})), json!({}));
    crate::plan::deletion::deletion(&facts, crate::plan::deletion::Cause::Recreate).unwrap()
}

fn annotated(key: &str, value: &str) -> Json {
    json!({"metadata": {"annotations": {key: value}}})
}

fn refused(code: u16, message: &str) -> DryRun {
    DryRun::Refused(Refusal { code, message: message.into(), shown: message.into(), ..Refusal::default() })
}

fn allowing(consents: &[Consent]) -> Policy {
    Policy { allow: consents.iter().copied().collect(), ..Policy::default() }
}

/// The name of an enum's variant.
fn variant(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").split([' ', '(']).next().unwrap().to_owned()
}
