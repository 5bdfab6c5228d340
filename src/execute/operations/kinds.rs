//! Applies CRDs, and waits until the cluster serves the kinds that came and no longer those that went.

use std::time::Duration;

use crate::cluster::{Apis, Write, Writer};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::Release;
use crate::manifest::{Object, group_of};
use crate::plan::change::{AwaitedKind, ESTABLISHED_WITHIN, kinds_of};

pub async fn apply_crd(release: &Release<'_>, writer: &Writer<'_>, crd: &Object) -> Result<()> {
    let address = release.locate(&crd.id)?;
    writer.write(&address, Write::Apply { force: true }, &crd.body).await?;

    if let Some(AwaitedKind::Served { why, .. }) = await_kinds(release, &kinds_of(crd), ESTABLISHED_WITHIN).await? {
        release.warn(Diagnostic::new(why.as_str()));
    }
    Ok(())
}

/// Returns the first that is not as it is awaited in the end.
pub async fn await_kinds<'a>(
    release: &Release<'_>,
    kinds: &'a [AwaitedKind],
    within: Duration,
) -> Result<Option<&'a AwaitedKind>> {
    let mut patience = release.patience(within);
    loop {
        let apis = release.cluster.apis();
        let Some((kind, why)) = kinds.iter().find_map(|kind| Some((kind, why_to_wait(kind, &apis)?))) else {
            return Ok(None);
        };
        if !patience.wait(why).await? {
            return Ok(Some(kind));
        }
        release.cluster.rediscover().await?;
    }
}

fn why_to_wait<'a>(kind: &'a AwaitedKind, apis: &Apis) -> Option<&'a str> {
    match kind {
        AwaitedKind::Served { api, why } => (!apis.serves(api)).then_some(why),
        AwaitedKind::Gone(kind) => {
            let is_silent = apis.silent.iter().any(|api_version| group_of(api_version) == kind.group);
            (is_silent || apis.anywhere(kind).is_some()).then_some("a CRD is being deleted")
        }
    }
}
