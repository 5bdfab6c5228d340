//! Compares an object with the chart once helm has succeeded. A difference counts only if a dry run shows that a patch
//! would end it, so what the cluster fills in, spells otherwise or has a webhook change is none.

use serde_json::Value as Json;

use super::{Reader, Tried};
use crate::diagnostic::Result;
use crate::manifest::managers::Writer;
use crate::manifest::strays::{self, Strays};
use crate::manifest::unmet::{self, Unmet};
use crate::manifest::{Address, LiveObject, Metadata, Object, drift, repeats};
use crate::plan::{DryRun, Fix, Goal, ObjectFacts, Patch, Situation, Unmended, Write};

/// One live object, and how the chart has had it before and after a change.
pub(super) struct Comparison<'a> {
    pub reader: &'a dyn Reader,
    pub situation: &'a Situation,
    pub address: &'a Address,
    pub old: &'a Object,
    pub new: &'a Object,
    pub live: &'a LiveObject,
}

impl Comparison<'_> {
    fn is_ours(&self) -> bool {
        self.live.release().as_ref() == Some(&self.situation.release.owner)
    }

    fn unmet_in(&self, live: &LiveObject) -> Vec<Unmet> {
        unmet::find(self.old, self.new, live)
    }

    /// Those of `fields` that are no longer unmet in `patched`.
    fn set_in(&self, patched: Json, mut fields: Vec<Unmet>) -> Vec<Unmet> {
        let left = self.unmet_in(&patched.into());
        fields.retain(|field| left.iter().all(|other| other.name != field.name));
        fields
    }

    /// Before helm runs: notes what its patch for a custom resource leaves, since that comes from the two manifests
    /// alone, or that this cannot change.
    pub async fn note_strayed(&self, facts: &mut ObjectFacts<'_>) -> Result<()> {
        let situation = self.situation;
        // A way back restores by the journal what was there before the run.
        if situation.goal() != Goal::Present
            && facts.stored.is_some()
            && facts.changes()
            && !situation.history.is_unsettled()
        {
            return Ok(());
        }
        let (mut fields, patch) = self.restoring();
        fields.retain(|field| !field.is_changed);
        if !fields.is_empty() {
            let has_other_origin = facts.stored.is_none() || facts.may_be_made_by_attempt();
            match self.reader.dry_run(self.address, Write::MergePatch, &patch).await? {
                Ok(patched) => fields = self.set_in(patched, fields),
                Err(refusal) if has_other_origin && refusal.is_about_immutability() => {
                    facts.update = DryRun::Refused(refusal);
                    return Ok(());
                }
                Err(_) => {}
            }
        }
        facts.strayed = self.with_marks(fields, facts.stored.is_none());
        Ok(())
    }

    fn with_marks(&self, fields: Vec<Unmet>, is_taken: bool) -> Vec<String> {
        let marks = (is_taken && !self.is_ours()).then(|| "Helm's annotations".to_owned());
        fields.into_iter().map(|field| field.name).chain(marks).collect()
    }

    /// The fields of a custom resource that are to be as the chart has them, and the merge patch for that. Only `--drift`
    /// takes one from its controller.
    fn restoring(&self) -> (Vec<Unmet>, Json) {
        let release = &self.situation.release;
        let is_left = |field: &Unmet| field.writer == Writer::Controller && !release.checks_drift;
        let (left, fields): (Vec<_>, _) = self.unmet_in(self.live).into_iter().partition(is_left);

        let mut patch = self.new.owned_by(&release.owner);
        for field in left {
            field.pointer.delete(&mut patch);
        }
        (fields, patch)
    }

    /// Notes in `facts` what makes up for helm's patch, and what cannot.
    async fn mend(&self, is_suspect: bool, is_taken: bool, facts: &mut ObjectFacts<'_>) -> Result<()> {
        if is_suspect && !self.address.id.is_built_in() {
            let (fields, patch) = self.restoring();
            let all = self.with_marks(fields.clone(), is_taken);
            if !all.is_empty() {
                match self.reader.dry_run(self.address, Write::MergePatch, &patch).await? {
                    Ok(patched) => {
                        let fields = self.with_marks(self.set_in(patched, fields), is_taken);
                        facts.missed = (!fields.is_empty()).then_some(Fix { fields, patch: Patch::Merge(patch) });
                    }
                    Err(refusal) => facts.unmended = Some(Unmended { fields: all, refusal }),
                }
            }
            if facts.missed.is_some() || facts.unmended.is_some() {
                return Ok(());
            }
        }

        let mut mending = Mending { comparison: self, patch: Strays::default(), unmended: None };
        if is_suspect && self.address.id.is_built_in() {
            mending.set_repeated(&facts.attempts).await?;
        }
        if self.is_ours() {
            mending.remove_dropped().await?;
            mending.set_changed().await?;
        }
        let Strays { fields, patch } = mending.patch;
        facts.missed = (!fields.is_empty()).then_some(Fix { fields, patch: Patch::Json(json_patch::Patch(patch)) });
        facts.unmended = mending.unmended;
        Ok(())
    }
}

/// `deployed` is the object as helm's last revision has it. Nothing is done unless that is yet to be compared.
pub(super) async fn compare(
    reader: &dyn Reader,
    situation: &Situation,
    address: &Address,
    deployed: &Object,
    live: &LiveObject,
    facts: &mut ObjectFacts<'_>,
) -> Result<()> {
    let Some(patched) = &situation.patched else { return Ok(()) };
    let old = patched.replaced.objects.iter().find(|old| old.id == deployed.id);
    let comparison = Comparison { reader, situation, address, old: old.unwrap_or(deployed), new: deployed, live };
    comparison.mend(patched.suspects.contains(&address.id), old.is_none(), facts).await
}

/// Builds one patch, each part of which the cluster has accepted after those before it.
struct Mending<'a> {
    comparison: &'a Comparison<'a>,
    patch: Strays,
    unmended: Option<Unmended>,
}

impl Mending<'_> {
    fn so_far(&self) -> Json {
        self.patch.applied_to(&self.comparison.live.body)
    }

    async fn attempt(&self, more: &Strays) -> Result<Tried> {
        let patch = json_patch::Patch([&self.patch.patch[..], &more.patch].concat());
        self.comparison.reader.dry_run_patch(self.comparison.address, &patch).await
    }

    /// The object with `more`, unless there is none or it is refused.
    async fn accepted(&mut self, more: &Strays) -> Result<Option<Json>> {
        if more.fields.is_empty() {
            return Ok(None);
        }
        let refusal = match self.attempt(more).await? {
            Ok(patched) => return Ok(Some(patched)),
            Err(refusal) => refusal,
        };
        let unmended = self.unmended.get_or_insert_with(|| Unmended { fields: Vec::new(), refusal: refusal.clone() });
        unmended.fields.extend(more.fields.iter().cloned());
        if refusal.is_denial() {
            unmended.refusal = refusal;
        }
        Ok(None)
    }

    async fn set_repeated(&mut self, attempts: &[&Object]) -> Result<()> {
        let Comparison { old, new, live: LiveObject { body: live, .. }, .. } = *self.comparison;
        let has_twins = |object: &&Object| repeats::confuses_patch(object).is_some();
        let attempt = attempts.iter().copied().find(has_twins).filter(|_| !has_twins(&old) && !has_twins(&new));
        let old = attempt.unwrap_or(old);
        let missed = repeats::missed(old, new, live);
        let changes_it = |patched: Json| {
            [old, new].iter().any(|one| drift::found(one, &patched) != drift::found(one, live))
                || patched["spec"] != live["spec"]
        };
        if self.accepted(&missed).await?.is_some_and(changes_it) {
            self.patch.append(missed);
        }
        Ok(())
    }

    async fn remove_dropped(&mut self) -> Result<()> {
        let Comparison { old, new, .. } = *self.comparison;
        let find = |live| {
            let mut found = strays::find(std::slice::from_ref(old), &[new], live);
            found.fields.iter_mut().for_each(|field| field.insert_str(0, "the removal of "));
            found
        };
        let mut found = find(self.so_far());
        if found.fields.is_empty() {
            return Ok(());
        }

        let mut patched = self.attempt(&found).await?.ok();
        if patched.is_none() {
            let mut refused = Vec::new();
            for field in found.fields.clone() {
                if self.accepted(&found.only(|one| *one == field)).await?.is_none() {
                    refused.push(field);
                }
            }
            found = found.only(|field| !refused.contains(field));
            patched = self.accepted(&found).await?;
        }
        if let Some(refilled) = patched.map(find) {
            self.patch.append(found.only(|field| !refilled.fields.contains(field)));
        }
        Ok(())
    }

    async fn set_changed(&mut self) -> Result<()> {
        let Comparison { situation, live, .. } = *self.comparison;
        // Helm has sent all of an object that it has created, and a webhook may act on nothing but a creation.
        if situation.history.base().is_none_or(|base| live.created() >= Some(base.created)) {
            return Ok(());
        }

        let mut missed = self.comparison.unmet_in(&self.so_far().into());
        missed.retain(Unmet::is_missed);
        if let Some(patched) = self.accepted(&unmet::setting(&missed)).await? {
            self.patch.append(unmet::setting(&self.comparison.set_in(patched, missed)));
        }
        Ok(())
    }
}
