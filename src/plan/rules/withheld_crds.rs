//! The CRDs in earlier releases' `crds/` that lack only consent to be applied, and the troubles that come of that.

use std::collections::{BTreeSet, HashMap};

use crate::manifest::{CrdPart, ObjectRef};
use crate::plan::{CrdUpdate, CrdUse, Problem, Refusal, ReleasePlan, Trouble};

/// For each object of a release that is in trouble: the CRD of its kind, and the update that this waits for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WithheldCrds(HashMap<ObjectRef, (ObjectRef, CrdUpdate)>);

impl WithheldCrds {
    /// Adds those of the `earlier` release, for the objects of the `later` one.
    pub fn add(&mut self, earlier: &ReleasePlan, later: &ReleasePlan) {
        for (trouble, _) in &earlier.forecast.remarks {
            if let (Some(crd), Problem::OutdatedCrd { update, obstacle: None, .. }) =
                (&trouble.object, &trouble.problem)
            {
                let troubled =
                    later.troubles.iter().filter_map(|one| later.situation.apis.anywhere(one.object.as_ref()?));
                let of_its_kind = troubled.filter(|address| address.crd().id.name == crd.name);
                self.0.extend(of_its_kind.map(|address| (address.id, (crd.clone(), CrdUpdate::clone(update)))));
            }
        }
    }

    /// A `blocker` about a field that such a CRD would bring is told as that CRD's, which has a way out.
    pub fn explain(&self, blocker: Trouble) -> Trouble {
        blocker.object.as_ref().and_then(|object| self.behind(object, &blocker.problem)).unwrap_or(blocker)
    }

    /// The trouble of the CRD whose update would end `problem`.
    pub fn behind(&self, object: &ObjectRef, problem: &Problem) -> Option<Trouble> {
        let is_missed = |part: &&CrdPart| match (problem, part) {
            (Problem::Pruned(lacking), _) => lacking.contains(part),
            (Problem::Refused { message, .. }, CrdPart::Field(path)) => Refusal::names_as_unknown(message, path),
            _ => false,
        };
        let (crd, update) = self.0.get(object)?;
        let parts = BTreeSet::from_iter(update.change.gains.iter().filter(is_missed).cloned());
        let needed_by = (!parts.is_empty()).then(|| vec![CrdUse { object: object.clone(), parts }])?;
        let update = Box::new(CrdUpdate { needed_by, ..update.clone() });
        Some(Trouble::of(crd, Problem::OutdatedCrd { missing: false, update, obstacle: None, holds_up_helm: true }))
    }
}
