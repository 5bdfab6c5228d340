//! Reads the journal of surveyed releases, which alone tells of their uninstalls.

use std::collections::{BTreeSet, HashSet};

use super::prune;
use super::survey::{Surveyed, read_all};
use crate::cluster::marks;
use crate::diagnostic::Result;
use crate::graph::ReleaseId;
use crate::plan::journal::Header;
use crate::project::Services;

pub struct Journaled {
    pub id: ReleaseId,
    pub header: Header,
}

/// Whose entries are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Surveyed,
    /// Also of the releases that the project's files no longer name.
    Project,
}

/// One answer for each cluster of each environment.
pub async fn journals(services: &Services, releases: &[Surveyed], extent: Extent) -> Vec<Result<Vec<Journaled>>> {
    let mut groups: Vec<Vec<&Surveyed>> = Vec::new();
    for one in releases {
        let is_beside = |other: &Surveyed| other.environment == one.environment && other.stored.is_beside(&one.stored);
        match groups.iter_mut().find(|group| is_beside(group[0])) {
            Some(group) => group.push(one),
            None => groups.push(vec![one]),
        }
    }
    let mut parts = read_all(groups.iter().map(|group| journal_of(services, group, extent))).await;

    // Two contexts may lead to one cluster.
    let mut seen = HashSet::new();
    for part in parts.iter_mut().flatten() {
        part.retain(|Journaled { header, .. }| seen.insert((header.release.clone(), header.began, header.number)));
    }
    parts
}

async fn journal_of(services: &Services, group: &[&Surveyed], extent: Extent) -> Result<Vec<Journaled>> {
    let Surveyed { environment, stored: first, .. } = group[0];
    let project = prune::project(services, environment).filter(|_| extent == Extent::Project);
    let project = project.as_deref().map(marks::short_digest);
    let named = HashSet::<_>::from_iter(group.iter().map(|one| (&*one.stored.id.namespace, &*one.stored.id.name)));
    let namespaces = BTreeSet::from_iter(named.iter().map(|(namespace, _)| *namespace));
    let mut headers = first.journals(&namespaces, project.is_some()).await?;

    // A former name goes in the run that installs its successor.
    let is_named = |header: &Header| named.contains(&(&*header.release.namespace, &*header.release.name));
    let runs = HashSet::<_>::from_iter(headers.iter().filter(|header| is_named(header)).map(|one| one.run.clone()));
    headers.retain(|header| {
        let is_the_projects = runs.contains(&header.run) || project.is_some() && header.project == project;
        header.environment == *environment && (is_named(header) || extent == Extent::Project && is_the_projects)
    });

    let journaled = |header: Header| {
        let (namespace, name) = (header.release.namespace.clone(), header.release.name.clone());
        Journaled { id: ReleaseId { namespace, name, ..first.id.clone() }, header }
    };
    Ok(headers.into_iter().map(journaled).collect())
}
