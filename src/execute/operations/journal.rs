//! Writes the journal.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::unless_stale;
use crate::cluster::Journal;
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::engine::{Release, compute};
use crate::plan::change::Performed;
use crate::plan::journal::{Entry, Header};

/// How long a quota may take to count what has been deleted.
const RECOUNTED_WITHIN: Duration = Duration::from_secs(10);

/// What is outdated goes at the same time, so that it all takes one round trip. The entry that it `replaces` goes after.
pub async fn store(
    release: &Release<'_>,
    header: &Header,
    entry: &Arc<Entry>,
    drops: &[u32],
    replaces: Option<u32>,
) -> Result<Performed> {
    let Some(records) = &release.cluster.records else { return Ok(Performed::Needless) };
    let (journal, copy) = (records.journal(), entry.clone());
    let packed = compute(move || Journal::packed(&copy)).await?;

    let dropping = join_all(drops.iter().map(|number| journal.forget(&header.release, *number)));
    let expiring = records.expire_journal(&header.release.namespace, release.cluster.now());
    let room = journal.room_in(&header.release.namespace);
    let (stored, room, ..) = futures::join!(journal.store(header, packed), room, dropping, expiring);
    if room.is_some_and(|room| !entry.fits_in(room, &journal.kind_name())) {
        return Ok(Performed::NoRoom);
    }
    match stored {
        // Unlike a failure, that is an answer.
        Err(refusal) if refusal.lacks_rights() => return Err(Diagnostic::from(refusal).of_kind(Kind::Other)),
        stored => stored.map_err(unless_stale)?,
    }

    if let Some(number) = replaces {
        let _ = journal.forget(&header.release, number).await;
    }
    Ok(Performed::Done)
}

/// Going back must not fail on it.
pub async fn note(release: &Release<'_>, header: &Header) {
    if let Some(records) = release.cluster.records.as_ref().filter(|_| header.is_stored())
        && let Err(error) = records.journal().note(header).await
    {
        let warning = Diagnostic::new("cannot note the rollback in the journal, so it does not hold");
        release.warn_for_cluster(warning.note(error.brief()));
    }
}

/// Every entry in the release's namespace.
pub async fn forget_all(release: &Release<'_>) -> Result<Performed> {
    let (journal, namespace) = (release.records()?.journal(), &release.id.namespace);
    let (headers, before) = futures::join!(journal.list(namespace, None), journal.room_in(namespace));
    let headers = headers?;
    if headers.is_empty() {
        return Ok(Performed::Needless);
    }
    for header in &headers {
        journal.forget(&header.release, header.number).await?;
    }

    let mut patience = release.patience(RECOUNTED_WITHIN);
    while before.is_some()
        && journal.room_in(namespace).await == before
        && patience.wait("the namespace's quota still counts the journal").await?
    {}
    Ok(Performed::Done)
}
