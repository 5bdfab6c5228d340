//! Which objects and hooks matter to a change, and what its manifests say of them.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use crate::manifest::{Address, CrdSpec, DiffOptions, Object, ObjectRef, strays};
use crate::plan::wish::{Outlook, wish_for};
use crate::plan::{Goal, HelmStep, ObjectFacts, Situation, Wish};

/// An object that is yet to be read.
pub type Listed<'a> = (Address, ObjectFacts<'a>);

pub fn diff_options(situation: &Situation) -> DiffOptions {
    let mut options = situation.release.diff.clone();
    // With no values at hand, nothing says which of its fields hold secrets.
    if situation.goal() == Goal::Absent {
        options.suppress = situation.base.objects.iter().map(|object| object.id.kind.clone()).collect();
        options.no_hooks = true;
    }
    options
}

/// `time` is `pre` or `post`.
pub fn runs_at(situation: &Situation, time: &str, hook: &Object) -> bool {
    let operation = match situation.helm_step() {
        _ if situation.installs() => "install",
        Some(HelmStep::Upgrade) => "upgrade",
        Some(HelmStep::Rollback(_)) => "rollback",
        Some(HelmStep::Uninstall) => "delete",
        _ => return false,
    };
    hook.hook_events().any(|event| event.split_once('-') == Some((time, operation)))
}

pub fn hooks_to_run(situation: &Situation) -> Vec<&Object> {
    let runs = |hook: &&Object| runs_at(situation, "pre", hook) || runs_at(situation, "post", hook);
    let manifest = if situation.goal() == Goal::Absent { &situation.base } else { &situation.wanted };
    manifest.hooks.iter().filter(|_| situation.release.settings.runs_hooks).filter(runs).collect()
}

pub fn hooks<'a>(situation: &'a Situation, hooks: &[&'a Object]) -> Vec<Listed<'a>> {
    let stored: HashMap<_, _> = situation.base.objects.iter().map(|object| (&object.id, object)).collect();
    let listed = |hook: &'a Object| {
        let address = situation.apis.exactly(hook).filter(|_| !hook.id.name.is_empty())?;
        let stored = stored.get(&hook.id).copied();
        let facts = ObjectFacts { id: address.id.clone(), wanted: Some(hook), stored, ..ObjectFacts::default() };
        Some((address, facts))
    };
    hooks.iter().copied().filter_map(listed).collect()
}

/// Every object that is wanted, stored or left by a failed revision, once.
pub fn objects(situation: &Situation) -> Vec<Listed<'_>> {
    let apis = &situation.apis;
    let goes_back = matches!(situation.goal(), Goal::Revision(_));
    let mut listed = IndexMap::new();
    for object in &situation.wanted.objects {
        // A stored revision's API may be mapped yet.
        let address = apis.exactly(object).or_else(|| apis.anywhere(&object.id).filter(|_| goes_back));
        if let Some(facts) = entry(&mut listed, address) {
            facts.wanted = Some(object);
        }
    }

    let all_wanted: HashSet<_> = situation.wanted.objects.iter().map(|object| apis.canonical(&object.id)).collect();
    // An object that is wanted in an API that is not served yet is not leaving.
    let address_of = |listed: &IndexMap<ObjectRef, Listed>, object: &Object| {
        let address = apis.anywhere(&object.id)?;
        (listed.contains_key(&address.id) || !all_wanted.contains(&address.id)).then_some(address)
    };
    for object in situation.base.objects.iter().filter(|_| !situation.reinstalls) {
        let address = address_of(&listed, object);
        if let Some(facts) = entry(&mut listed, address) {
            facts.stored = Some(object);
        }
    }
    for listing in situation.undone.listings() {
        let address = address_of(&listed, listing.object);
        if let Some(facts) = entry(&mut listed, address) {
            facts.failed_revision = facts.failed_revision.or(listing.failed_revision);
            facts.listed_since.get_or_insert(listing.since);
            facts.is_looked_up |= listing.looks_up_secrets && facts.wanted.is_none();
            let is_other = facts.earlier_versions().chain(facts.wanted).all(|known| known.body != listing.object.body);
            facts.attempts.extend((listing.may_be_live && is_other).then_some(listing.object));
        }
    }

    // For such a hook, orch has taken the object out of the deployed revision.
    let is_new = |hook: &&Object| situation.base.hooks.iter().all(|old| old.id != hook.id);
    for hook in situation.undone.failed_hooks().filter(|_| !goes_back && !situation.reinstalls).filter(is_new) {
        if let Some((_, facts)) = listed.get_mut(&apis.canonical(&hook.id)).filter(|(_, one)| one.wanted.is_some()) {
            facts.is_undone_hook = true;
            facts.attempts.push(hook);
        }
    }

    for hook in situation.base.hooks.iter().filter(|_| goes_back) {
        if let Some((_, facts)) = listed.get_mut(&apis.canonical(&hook.id)) {
            facts.is_undone_hook = true;
            facts.attempts.extend((facts.wanted.is_some() && facts.stored.is_none()).then_some(hook));
        }
    }
    let found: HashSet<_> =
        situation.release.undo.iter().flat_map(|undo| &undo.entry.objects).map(|former| &former.id).collect();
    let missing: HashSet<_> = situation.release.undo.iter().flat_map(|undo| &undo.entry.missing).collect();
    for (_, facts) in listed.values_mut() {
        facts.is_on_record_as_adopted = situation.history.has_adopted(&facts.id);
        facts.is_looked_up |=
            situation.may_look_up_secrets() || facts.wanted.is_some() && situation.target_chart_looks_up;
        facts.was_there_before = found.contains(&facts.id);
        facts.was_missing = missing.contains(&facts.id);
        facts.wish = if facts.wanted.is_none() { wish(situation, facts) } else { None };
    }
    let runs_helm = situation.helm_step().is_some();
    let mut compared = HashSet::new();
    if let Some(patched) = &situation.patched {
        compared.extend(strays::changed(&patched.replaced, &situation.base).map(|[_, new]| apis.canonical(&new.id)));
        compared.extend(patched.suspects.iter().cloned());
    }
    listed.into_values().filter(|(_, facts)| matters(facts, runs_helm, &compared)).collect()
}

fn entry<'l, 'a>(
    listed: &'l mut IndexMap<ObjectRef, Listed<'a>>,
    address: Option<Address>,
) -> Option<&'l mut ObjectFacts<'a>> {
    let address = address.filter(|address| !address.id.name.is_empty())?;
    let facts = ObjectFacts { id: address.id.clone(), ..ObjectFacts::default() };
    Some(&mut listed.entry(address.id.clone()).or_insert((address, facts)).1)
}

fn matters(object: &ObjectFacts, runs_helm: bool, compared: &HashSet<ObjectRef>) -> bool {
    if object.wanted.is_some() || object.stored.is_some() {
        return runs_helm || compared.contains(&object.id);
    }
    object.failed_revision.is_some() && !object.wish.as_ref().is_some_and(Wish::is_new_home)
}

fn wish(situation: &Situation, object: &ObjectFacts) -> Option<Wish> {
    let Situation { release, apis, wanted, .. } = situation;
    let is_it = |other: &Object| other.id.name == object.id.name && apis.canonical(&other.id) == object.id;
    let outlook = Outlook { goal: situation.goal(), namespace: &release.owner.namespace, wanted };
    wish_for(is_it, object.stored, &outlook, release.neighbours.wishes.get(&object.id))
}

/// Wanted objects and hooks of a kind that neither the cluster nor the chart knows.
pub fn unknown_kinds<'a>(situation: &'a Situation, hooks: &[&'a Object]) -> Vec<&'a Object> {
    let Situation { apis, wanted, .. } = situation;
    if situation.helm_step().is_none() || situation.goal() != Goal::Present {
        return Vec::new();
    }
    // What becomes of these is for the rule about CRDs to say.
    let coming = kinds_defined_by(wanted.crds.iter().chain(&wanted.objects));
    let is_unknown = |object: &&Object| {
        apis.exactly(object).is_none()
            && !apis.silent.contains(&object.api_version)
            && !coming.contains(&(object.api_version.clone(), &*object.id.kind))
    };

    // Helm looks for a hook's kind only when its time has come, and by then the release may have brought it.
    let may_come_later = |hook: &&Object| {
        let brings_it = |other: &Object| other.defines().is_some_and(|(group, kind)| hook.id.is(group, kind));
        let runs_programs = |other: &Object| !hook.id.is_built_in() && other.starts_programs() && other.id != hook.id;
        wanted.deployed().any(|other| brings_it(other) || runs_programs(other))
    };
    let objects = wanted.objects.iter().filter(|object| !object.id.name.is_empty()).filter(is_unknown);
    objects.chain(hooks.iter().copied().filter(is_unknown).filter(|hook| !may_come_later(hook))).collect()
}

/// Each with an API version in which it is served.
pub fn kinds_defined_by<'a>(objects: impl IntoIterator<Item = &'a Object>) -> HashSet<(String, &'a str)> {
    let crds = objects.into_iter().filter(|object| object.id.is_crd()).map(Object::spec::<CrdSpec>);
    crds.flat_map(|crd| Vec::from_iter(crd.served_apis().map(|api| (api, crd.names.kind)))).collect()
}
