//! Makes the manifest that helm is to roll back to: what served, but for what must not go back.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::Value as Json;

use super::back::{of_release, read};
use super::{Reader, back_crds, ownership, revisions};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Manifest, Metadata, Object, ObjectRef, revert};
use crate::plan::deletion::{ADOPTED, ORIGIN};
use crate::plan::journal::Entry;
use crate::plan::reversal::{self, Reversal};
use crate::plan::rollback::{Undo, revisions_since, takes_back};
use crate::plan::{Consent, Goal, History, Live, Ownership, Revision, Situation, Trouble};

/// One object of the revision to go back to.
struct Aimed {
    /// Absent if it is to leave the release.
    object: Option<Object>,
    remark: Option<String>,
    /// The live one is the run's own work.
    is_anew: bool,
}

impl Aimed {
    fn staying(object: Option<Object>, remark: String) -> Self {
        Self { object, remark: Some(remark), is_anew: false }
    }
}

/// The objects of the revision in `wanted` as the run found them, and those that another release has given back since.
pub(super) fn as_it_served(situation: &Situation, entry: &Entry) -> Result<Vec<Object>> {
    let Situation { release, apis, base, wanted, .. } = situation;
    let Some(text) = &entry.manifest else { return Ok(wanted.objects.clone()) };
    let mut objects = Manifest::parse(text, &release.owner.namespace)?.objects;

    let mut returned: HashSet<_> = base.objects.iter().map(|object| apis.canonical(&object.id)).collect();
    for known in objects.iter().map(|object| &object.id).chain(entry.touched()).chain(&entry.missing) {
        returned.remove(&apis.canonical(known));
    }
    objects.extend(wanted.objects.iter().filter(|object| returned.contains(&apis.canonical(&object.id))).cloned());
    Ok(objects)
}

/// What the run has sent for each object on its way forward, in other revisions than the newest.
async fn sent_before_newest(
    reader: &dyn Reader,
    situation: &Situation,
    entry: &Entry,
) -> Result<HashMap<ObjectRef, Vec<Json>>> {
    let mut sent: HashMap<_, Vec<_>> = HashMap::new();
    let since = revisions_since(&entry.header, &situation.history).iter().rev().skip(1);
    let is_the_runs =
        |one: &&Revision| one.run_id() == entry.header.run && !takes_back(&entry.header, one, &situation.history);
    for revision in since.filter(is_the_runs) {
        let Some((manifest, _)) = revisions::if_readable(reader, revision).await? else { continue };
        for object in manifest.deployed() {
            sent.entry(situation.apis.canonical(&object.id)).or_default().push(revert::written(object));
        }
    }
    Ok(sent)
}

/// Makes `wanted` what was serving when the run began, and keeps in it what must not go back.
pub(super) async fn aim(
    reader: &dyn Reader,
    situation: &mut Situation,
    undo: &Undo,
) -> Result<(Vec<Trouble>, Vec<String>)> {
    let (Goal::Revision(number), false) = (situation.goal(), situation.release.records_elsewhere) else {
        return Ok(Default::default());
    };
    let (entry, release, apis) = (&undo.entry, &situation.release, &situation.apis);
    let former = as_it_served(situation, entry)?;

    // What served after a failure may be of any of these. Reading one tells its secrets.
    let earlier = History(situation.history.0.iter().filter(|one| one.number < number).cloned().collect());
    let first = earlier.last_good().map_or(0, |good| good.number);
    for revision in earlier.0.iter().filter(|one| entry.header.unsettled && one.number >= first) {
        revisions::if_readable(reader, revision).await?;
    }

    let newest: HashMap<_, _> = situation.base.objects.iter().map(|one| (apis.canonical(&one.id), one)).collect();
    let sent_earlier = sent_before_newest(reader, situation, entry).await?;
    let history = &situation.history;
    let is_second_try = history.latest().is_some_and(|latest| takes_back(&entry.header, latest, history));
    let missing: HashSet<_> = entry.missing.iter().collect();

    let aim = async |object: Object| {
        let id = apis.canonical(&object.id);
        let live = read(reader, apis.anywhere(&id).filter(|_| !id.name.is_empty())).await?;
        let live = if let Live::Present(live) = &live { Some(live) } else { None };
        let is_kept = id.is("", "Secret") && (situation.may_look_up_secrets() || situation.target_chart_looks_up);
        let mut is_anew = missing.contains(&id);
        if let Some(live) = live.filter(|_| !newest.contains_key(&id)) {
            match ownership(reader, &release.owner, live).await? {
                Ownership::Other(owner) | Ownership::Former(owner) if undo.peers.contains(&owner) => {
                    is_anew = live.annotation(ORIGIN) != Some(ADOPTED);
                    if is_anew && missing.contains(&id) && (is_kept || id.holds_data() || live.is_kept()) {
                        let remark = format!("{id} stays as release {owner} has made it anew, as it may hold data");
                        return Ok(Aimed::staying(None, remark));
                    }
                }
                Ownership::Other(owner) => {
                    let remark = format!("{id} stays with release {owner}, which does not go back");
                    return Ok(Aimed::staying(None, remark));
                }
                Ownership::Former(_) | Ownership::Nobody | Ownership::Ours | Ownership::Unread => {}
            }
        }

        let new = newest.get(&id).copied();
        let is_made_data = |new| reversal::stays_as_made(new, &object, situation.may_look_up_secrets());
        let is_precious = live.is_some() && is_anew && new.is_some_and(is_made_data);
        if is_precious || undo.frozen.contains_key(&id) {
            let edited =
                new.zip(live).and_then(|(new, live)| revert::with_later_changes(new, &[revert::written(new)], live));
            let remark = undo.frozen.get(&id).map(|why| format!("{id} stays as it is, because {why}"));
            return Ok(Aimed { object: edited.or(new.cloned()), remark, is_anew: false });
        }

        let hook = || situation.base.hooks.iter().find(|hook| apis.canonical(&hook.id) == id);
        let sent = new.or_else(hook).filter(|_| is_kept || !release.policy.allows(Consent::Overwrite, Some(&id)));
        let mut written = Vec::new();
        if let Some(sent) = sent {
            let noted = entry.former(&id).map(|former| &former.written);
            written.extend(noted.into_iter().chain(sent_earlier.get(&id)).flatten().cloned());
            // A rollback that has failed holds the edits that it was to keep.
            written.extend((!is_second_try || written.is_empty()).then(|| revert::written(sent)));
        }
        let (object, remark) = reversal::aim(&object, &written, entry.former(&id), live).unwrap_or((object, None));
        // No consent sets back a password that someone has rotated, as that is data.
        let rotated = live.filter(|_| is_kept).and_then(|live| {
            let is_returned = new.is_none() && live.release().as_ref() == Some(&release.owner);
            reversal::with_rotated_keys(&object, live, is_returned)
        });
        let (object, remark) = match rotated {
            Some(rotated) => (rotated, Some(format!("{id} keeps what someone else has changed since that run"))),
            None => (object, remark),
        };
        Ok::<_, Diagnostic>(Aimed { object: Some(object), remark, is_anew })
    };
    let mut aiming = Vec::new();
    for object in former {
        aiming.push(aim(object));
    }
    let aimed = try_join_all(aiming).await?;

    // Where nobody can be asked, what the run has just made may be made anew.
    let anew = aimed.iter().filter(|one| one.is_anew && !undo.holds).filter_map(|one| one.object.as_ref());
    for object in anew {
        Arc::make_mut(&mut situation.release).policy.allow_on(Consent::Recreate, &situation.apis.canonical(&object.id));
    }

    let (objects, remarks): (Vec<_>, Vec<_>) = aimed.into_iter().map(|one| (one.object, one.remark)).unzip();
    let objects = Vec::from_iter(objects.into_iter().flatten());
    let mut remarks = Vec::from_iter(remarks.into_iter().flatten());
    let stored = situation.wanted.clone();
    situation.wanted = Arc::new(Manifest { objects, ..Manifest::clone(&stored) });
    remarks.extend(back_crds::keep_used(reader, situation, undo.holds).await?);
    let edit = (situation.wanted.objects != stored.objects).then(|| of_release(Reversal::Manifest(number)));
    back_crds::bring_needed(reader, situation, entry).await?;
    Ok((Vec::from_iter(edit), remarks))
}
