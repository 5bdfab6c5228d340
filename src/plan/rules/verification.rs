//! What the objects of a deployed release say of it: which faults fail it, and which are worth waiting out.

use super::wave::Health;
use crate::diagnostic::{Diagnostic, Kind};
use crate::manifest::{LiveObject, Metadata, ObjectRef, Readiness, readiness};
use crate::plan::Policy;

/// What it means if an object is missing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    Fault,
    /// It is named under `expect`, and something else may still create it.
    Awaited,
    /// It is a Job that the cluster removes once it has finished.
    Expired,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub message: String,
    /// It fails the release, where others only warn.
    pub is_fatal: bool,
    may_pass: bool,
    /// Nothing is known of the object.
    is_unread: bool,
}

#[derive(Clone, Copy)]
pub struct Standard<'a> {
    /// `--verify`, or a rollout. Otherwise helm has waited, and only what is missing fails the release.
    pub is_strict: bool,
    pub waits_for_jobs: bool,
    pub policy: &'a Policy,
}

impl Standard<'_> {
    /// With the words that follow the object's name. One that is being deleted counts as missing.
    pub fn readiness(self, live: Option<(&ObjectRef, &LiveObject)>, absence: Absence) -> Readiness {
        match (live.filter(|(_, live)| !live.is_terminating()), absence) {
            (None, Absence::Awaited) => Readiness::Waiting("is expected, and missing".to_owned()),
            (None, Absence::Expired) => Readiness::Ready,
            (None, Absence::Fault) => Readiness::Failed("is missing".to_owned()),
            (Some((id, _)), _) if self.policy.ignores_health_of(id) => Readiness::Ready,
            (Some((id, live)), _) => match readiness(id, live, self.waits_for_jobs) {
                Readiness::Ready => Readiness::Ready,
                Readiness::Waiting(why) => Readiness::Waiting(format!("is not ready: {why}")),
                Readiness::Failed(why) => Readiness::Failed(format!("has failed: {why}")),
            },
        }
    }

    pub fn fault_of(self, name: &str, live: Option<(&ObjectRef, &LiveObject)>, absence: Absence) -> Option<Fault> {
        let is_missing = live.is_none_or(|(_, live)| live.is_terminating());
        let (state, is_fatal, may_pass) = match self.readiness(live, absence) {
            Readiness::Ready => return None,
            Readiness::Waiting(state) => (state, self.is_strict || is_missing, true),
            Readiness::Failed(state) => (state, self.is_strict, false),
        };
        Some(Fault { message: format!("{name} {state}"), is_fatal, may_pass, is_unread: false })
    }

    /// For a read that has failed, and that `may_pass` unless it was forbidden.
    pub fn fault_of_unread(self, message: String, may_pass: bool, absence: Absence) -> Fault {
        Fault { message, is_fatal: self.is_strict || absence == Absence::Awaited, may_pass, is_unread: true }
    }
}

fn fatal<'a>(faults: &[&'a Fault]) -> Vec<&'a Fault> {
    faults.iter().copied().filter(|fault| fault.is_fatal).collect()
}

/// The first fault that fails the release, if all of those may yet pass.
pub fn worth_waiting_for<'a>(faults: &[&'a Fault]) -> Option<&'a Fault> {
    let fatal = fatal(faults);
    fatal.first().copied().filter(|_| fatal.iter().all(|fault| fault.may_pass))
}

pub fn failure(faults: &[&Fault]) -> Option<Diagnostic> {
    let fatal = Some(fatal(faults)).filter(|fatal| !fatal.is_empty())?;
    let kind = if fatal.iter().all(|fault| fault.is_unread) { Kind::Unreadable } else { Kind::Other };
    let messages = Vec::from_iter(fatal.into_iter().map(|fault| fault.message.as_str()));
    Some(Diagnostic::new(format!("verification failed: {}", messages.join("; "))).of_kind(kind))
}

pub fn health(faults: &[&Fault]) -> Health {
    match faults.iter().find(|fault| fault.is_fatal && !fault.is_unread) {
        Some(fault) => Health::Unwell(fault.message.clone()),
        None if faults.iter().any(|fault| fault.is_unread) => Health::Unknown,
        None => Health::Well,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_release_fails_for_what_is_known_to_be_wrong_and_waits_for_what_may_pass() {
        let policy = Policy::default();
        let [lax, strict] =
            [false, true].map(|is_strict| Standard { is_strict, waits_for_jobs: false, policy: &policy });
        let id = ObjectRef { group: "apps".into(), kind: "Deployment".into(), ..ObjectRef::default() };
        let starting = LiveObject::from(json!({"metadata": {"generation": 1}, "spec": {"replicas": 1}}));
        let unready = |standard: Standard| standard.fault_of("it", Some((&id, &starting)), Absence::Fault);
        let missing = |standard: Standard, absence| standard.fault_of("it", None, absence);
        let unread =
            |standard: Standard, may_pass| Some(standard.fault_of_unread("it".into(), may_pass, Absence::Fault));

        // Whether it waits, and how it then fails.
        for (what, faults, want) in [
            ("unready", vec![unready(strict)], (true, Some(Kind::Other))),
            ("unready after helm's wait", vec![unready(lax)], (false, None)),
            ("missing", vec![missing(strict, Absence::Fault)], (false, Some(Kind::Other))),
            ("expired", vec![missing(strict, Absence::Expired)], (false, None)),
            ("expected", vec![missing(lax, Absence::Awaited)], (true, Some(Kind::Other))),
            ("unread", vec![unread(strict, true)], (true, Some(Kind::Unreadable))),
            ("forbidden", vec![unread(strict, false)], (false, Some(Kind::Unreadable))),
            ("unread after helm's wait", vec![unread(lax, true)], (false, None)),
            (
                "unread and missing",
                vec![unread(strict, true), missing(strict, Absence::Fault)],
                (false, Some(Kind::Other)),
            ),
        ] {
            let faults = Vec::from_iter(faults.iter().flatten());
            let found = (worth_waiting_for(&faults).is_some(), failure(&faults).map(|error| error.kind()));
            assert_eq!(found, want, "{what}");
            assert_eq!(matches!(health(&faults), Health::Unwell(_)), want.1 == Some(Kind::Other), "{what}");
        }
    }
}
