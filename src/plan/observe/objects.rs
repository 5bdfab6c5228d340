//! The facts of one object: what is there, whose it is, and what the cluster says to the request that helm would send.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1;
use serde_json::{Value as Json, json};

use super::dependents::Owners;
use super::disowned::Disowned;
use super::listing::Listed;
use super::missed::{self, Comparison};
use super::{Reader, crds, fixes, workloads};
use crate::diagnostic::Result;
use crate::manifest::{Address, LiveObject, Metadata, Object, Owner, Pod, Pods, drift, patch, unpatchable};
use crate::plan::deletion::needs_dependents;
use crate::plan::{
    Dependents, DryRun, Fact, Goal, Ground, Live, ObjectFacts, Ownership, Refusal, Situation, Write,
    may_have_stuck_pods,
};

/// The reads for one observation.
pub(super) struct Inquiry<'r, 'a> {
    reader: &'r dyn Reader,
    situation: &'a Situation,
    runs_helm: bool,
    /// Nothing lives there, which saves the requests.
    missing_namespace: Option<String>,
    owners: Owners,
    disowned: Disowned,
}

/// Whose `live` is, as the release `own` sees it.
pub async fn ownership(reader: &dyn Reader, own: &Owner, live: &LiveObject) -> Result<Ownership> {
    let owner = match live.release() {
        Some(owner) if owner != *own => owner,
        Some(_) if live.is_managed_by_helm() => return Ok(Ownership::Ours),
        _ => return Ok(Ownership::Nobody),
    };
    Ok(match reader.is_installed(&owner).await? {
        Fact::Known(false) => Ownership::Former(owner),
        Fact::Known(true) | Fact::Forbidden => Ownership::Other(owner),
    })
}

impl<'r, 'a> Inquiry<'r, 'a> {
    pub fn new(reader: &'r dyn Reader, situation: &'a Situation, missing_namespace: Option<String>) -> Self {
        let runs_helm = situation.helm_step().is_some();
        Self {
            reader,
            situation,
            runs_helm,
            missing_namespace,
            owners: Owners::default(),
            disowned: Disowned::default(),
        }
    }

    pub async fn objects(&self, listed: Vec<Listed<'a>>) -> Result<Vec<ObjectFacts<'a>>> {
        let mut reads = Vec::new();
        for (address, facts) in listed {
            reads.push(self.object(address, facts));
        }
        try_join_all(reads).await
    }

    fn is_out_of_reach(&self, address: &Address) -> bool {
        self.missing_namespace.as_ref() == Some(&address.id.namespace)
    }

    async fn read(&self, address: &Address, facts: &mut ObjectFacts<'_>) -> Result<()> {
        facts.live = match self.situation.patched.as_ref().and_then(|patched| patched.found.get(&address.id)) {
            Some(found) => found.clone(),
            None if self.is_out_of_reach(address) => Live::Absent,
            None => self.reader.object(address).await?,
        };
        match facts.live {
            Live::Forbidden(_) => facts.dependents = Dependents::Hidden,
            _ if facts.lasting().is_none() => facts.dependents = Dependents::Found(Vec::new()),
            _ => {}
        }
        Ok(())
    }

    async fn object(&self, address: Address, mut facts: ObjectFacts<'a>) -> Result<ObjectFacts<'a>> {
        let Self { reader, situation, .. } = *self;
        let owner = &situation.release.owner;
        let wanted = facts.wanted.filter(|wanted| wanted.api_version == address.api_version);
        let is_applied = self.runs_helm && situation.method.server_side && facts.stored.is_some();
        if let Some(wanted) = wanted.filter(|_| is_applied && facts.changes()) {
            reader.expect_dry_run(&address, Write::Apply { force: false }, wanted.owned_by(owner));
        }
        self.read(&address, &mut facts).await?;

        if let Some(wanted) = wanted.filter(|_| self.runs_helm) {
            facts.crd = crds::of_template(reader, situation, &facts).await?;
            if wanted.id.is_stateful_set() && situation.goal() == Goal::Present && !self.is_out_of_reach(&address) {
                facts.small_claims = Some(workloads::small_claims(reader, situation, wanted).await?);
            }
        }

        let Some(live) = facts.lasting().cloned() else {
            match (wanted.filter(|_| self.runs_helm), facts.live.clone()) {
                (Some(wanted), Live::Absent) => {
                    self.try_creating(&address, &wanted.owned_by(owner), &mut facts).await?
                }
                // It may have been deleted for a change that cannot be made in place.
                (Some(wanted), Live::Present(going)) => {
                    self.try_updating(&address, wanted, &going, &mut facts).await?;
                }
                _ => {}
            }
            return Ok(facts);
        };
        facts.ownership = ownership(reader, owner, &live).await?;

        match wanted {
            Some(wanted) if self.runs_helm => {
                fixes::note_stray_fields(reader, situation, &address, &mut facts, &live).await?;
                self.disowned.note(reader, situation, &mut facts).await?;
                // This revision's patch starts from the last one's manifest, and so cannot make up for it.
                if let Some(stored) = facts.stored.filter(|_| address.id.is_built_in()) {
                    missed::compare(reader, situation, &address, stored, &live, &mut facts).await?;
                }
                if situation.method.patches() && !address.id.is_built_in() {
                    let (address, old) = (&address, facts.stored.unwrap_or(wanted));
                    let comparison = Comparison { reader, situation, address, old, new: wanted, live: &live };
                    comparison.note_strayed(&mut facts).await?;
                }
                self.try_updating(&address, wanted, &live, &mut facts).await?;
                if may_have_stuck_pods(&facts) {
                    facts.pods = self.pods_of(wanted, &live).await?;
                }
            }
            Some(wanted) => missed::compare(reader, situation, &address, wanted, &live, &mut facts).await?,
            None => {}
        }

        if needs_dependents(&facts, situation.release.settings.rolls_back) {
            facts.dependents = self.owners.dependents(reader, &facts).await?;
        }
        Ok(facts)
    }

    /// Helm puts no marks of ownership on a hook.
    pub async fn hook(&self, address: Address, mut facts: ObjectFacts<'a>) -> Result<ObjectFacts<'a>> {
        let Some(hook) = facts.wanted else { return Ok(facts) };
        self.read(&address, &mut facts).await?;
        let is_ordinary = facts.stored.is_some() || facts.lasting().is_some_and(|live| !live.is_hook());
        facts.is_looked_up = is_ordinary && self.situation.may_look_up_secrets();

        if facts.live == Live::Absent {
            self.try_creating(&address, &hook.body, &mut facts).await?;
        }
        if facts.lasting().is_none() {
            return Ok(facts);
        }

        if hook.is_deleted_before_it_runs() && !hook.id.is_crd() {
            if self.situation.checks_new_objects() {
                facts.create = self.dry_run(&address, Write::Create, &hook.body).await?;
            }
        } else if self.situation.method.server_side {
            facts.update = self.dry_run(&address, Write::Apply { force: false }, &hook.body).await?;
            facts.crd = crds::of_template(self.reader, self.situation, &facts).await?;
        }
        if !address.id.holds_data() {
            facts.dependents = self.owners.dependents(self.reader, &facts).await?;
        }
        Ok(facts)
    }

    async fn dry_run(&self, address: &Address, how: Write, body: &Json) -> Result<DryRun> {
        Ok(self.reader.dry_run(address, how, body).await?.map_or_else(DryRun::Refused, |_| DryRun::Accepted))
    }

    /// A dry run of helm's own request, which also notes whether the cluster would keep all of a custom resource.
    async fn rehearse(
        &self,
        address: &Address,
        how: Write,
        body: &Json,
        facts: &mut ObjectFacts<'_>,
    ) -> Result<DryRun> {
        let tried = self.reader.dry_run(address, how, body).await?;
        let custom = facts.wanted.filter(|_| !address.id.is_built_in());
        facts.is_altered = custom.zip(tried.as_ref().ok()).is_some_and(|(wanted, kept)| drift::differs(wanted, kept));
        Ok(tried.map_or_else(DryRun::Refused, |_| DryRun::Accepted))
    }

    async fn try_creating(&self, address: &Address, body: &Json, facts: &mut ObjectFacts<'_>) -> Result<()> {
        if self.situation.checks_new_objects() && !self.is_out_of_reach(address) {
            facts.create = self.rehearse(address, self.situation.method.creation(), body, facts).await?;
        }
        Ok(())
    }

    /// Makes the request that helm would send after the repairs that are planned, and then those that tell what else
    /// would help.
    async fn try_updating(
        &self,
        address: &Address,
        wanted: &Object,
        LiveObject { metadata, body: live, .. }: &LiveObject,
        facts: &mut ObjectFacts<'_>,
    ) -> Result<()> {
        let method = &self.situation.method;
        let may_conflict = || method.server_side && drift::claims_a_filled_field(&drift::wanted(wanted), live);
        let is_left_headless = facts.earlier_versions().any(|old| unpatchable::stays_headless(old, wanted, live));
        // A client-side helm sends nothing for an object that an attempt has left as it was.
        let has_traces = !method.patches() || facts.strays.is_some() || facts.is_frozen() || is_left_headless;
        let is_settled = !facts.changes() && (facts.attempts.is_empty() || !has_traces);
        if is_settled && !drift::differs(wanted, live) && !may_conflict() {
            return Ok(());
        }
        let body = wanted.owned_by(&self.situation.release.owner);
        let repaired = facts.repaired(live);
        let stored = facts.stored;
        let patch_after = |repaired: &Json| patch::after_repairs(stored, wanted, &body, [live, repaired]);

        let (how, request) = if method.server_side {
            (Write::Apply { force: false }, body.clone())
        } else if method.replaces {
            let mut whole = body.clone();
            whole["metadata"]["resourceVersion"] = json!(metadata.resource_version);
            (Write::Replace, whole)
        } else {
            (Write::MergePatch, patch_after(&repaired))
        };
        // Helm's request may pass over a field that no repair can change either.
        if !facts.is_frozen() {
            facts.update = self.rehearse(address, how, &request, facts).await?;
        }

        // Helm's own patch is a strategic one, which can fail on a list where this one does not.
        if method.patches() {
            facts.flaw = unpatchable::flaw(facts.stored.unwrap_or(wanted), wanted, &repaired);
        }

        let is_conflict = |refusal: &&Refusal| method.server_side && refusal.ground() == Ground::Conflict;
        facts.conflicts = facts.update.refusal().filter(is_conflict).cloned();
        if facts.conflicts.is_some() {
            facts.update = self.dry_run(address, Write::Apply { force: true }, &body).await?;
        }

        if facts.update.refusal().is_some_and(|refusal| Refusal::names_unknown_field(&refusal.message)) {
            let hidden = self.without_unknown_fields(address, wanted, &body).await?;
            facts.conflicts = hidden.refusal().filter(is_conflict).cloned();
            if hidden.refusal().is_some_and(Refusal::is_about_immutability) {
                facts.update = hidden;
            }
        }

        if is_left_headless && facts.update == DryRun::Accepted {
            facts.update = DryRun::Refused(Refusal::of_unchangeable("spec.clusterIP"));
        }

        if facts.is_frozen() {
            facts.create = self.dry_run(address, Write::Create, &body).await?;
        } else if let Some(refusal) = facts.update.refusal() {
            facts.defaults = fixes::for_defaults(self.reader, address, refusal, &body, live).await?;
            facts.alternatives = fixes::for_alternatives(self.reader, address, refusal, facts, live).await?;
        }

        // That is of no use if helm's request is invalid for another reason too.
        if facts.alternatives.is_some() && !method.replaces {
            let request = patch_after(&facts.repaired(live));
            let retried = self.dry_run(address, Write::MergePatch, &request).await?;
            if retried.refusal().is_some_and(|refusal| refusal.ground() == Ground::Invalid) {
                (facts.update, facts.alternatives) = (retried, None);
            }
        }
        Ok(())
    }

    /// A field that the cluster's CRD lacks so far hides every other refusal of an apply. A merge patch drops it.
    async fn without_unknown_fields(&self, address: &Address, wanted: &Object, body: &Json) -> Result<DryRun> {
        let known = match self.reader.dry_run(address, Write::MergePatch, body).await? {
            Ok(kept) => Object { body: drift::found(wanted, &kept), ..wanted.clone() },
            Err(refusal) => return Ok(DryRun::Refused(refusal)),
        };
        self.dry_run(address, Write::Apply { force: false }, &known.owned_by(&self.situation.release.owner)).await
    }

    /// Without the right to list them, none is found stuck, and so none is deleted.
    async fn pods_of(&self, set: &Object, live: &LiveObject) -> Result<Vec<ObjectFacts<'a>>> {
        let Some(selected) = Pods::of(&set.id, &live.body) else { return Ok(Vec::new()) };
        let kind = Address::of::<v1::Pod>(&set.id.namespace, "");
        let Fact::Known(all) = self.reader.list(&kind).await? else { return Ok(Vec::new()) };

        let mut pods = Vec::new();
        for pod in all {
            let is_its_own = pod.owner_references().iter().any(|owner| owner.uid == live.uid());
            if is_its_own && selected.contains(&Pod::read(&pod.body)) {
                let mut facts =
                    ObjectFacts { id: set.id.pod(pod.name()), live: Live::Present(pod), ..ObjectFacts::default() };
                facts.dependents = self.owners.dependents(self.reader, &facts).await?;
                pods.push(facts);
            }
        }
        Ok(pods)
    }
}
