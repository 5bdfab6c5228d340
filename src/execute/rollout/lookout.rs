//! Watches the pods and workloads of the releases that a rollout changes.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{pending, try_join_all};
use futures::{StreamExt, TryStreamExt};
use indexmap::IndexMap;
use k8s_openapi::api::core::v1;
use serde_json::Value as Json;

use crate::cluster::{ApiError, Cluster, Selection};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::Release;
use crate::execute::survey::read_all;
use crate::execute::tasks::{TaskId, Tasks};
use crate::manifest::{LiveObject, Metadata, Object, ObjectRef, Pod, Pods};
use crate::plan::wave::{Capacity, Restarts, Stake};
use crate::project::Services;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// Between two looks at a namespace that never rests. What has happened meanwhile is in the next.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LISTS_AT_ONCE: usize = 32;

/// A release, by the index of its environment in the wave.
pub type Owner = (usize, TaskId);

pub enum Alarm {
    /// With what has happened to it.
    Release(Owner, String),
    /// The wave as a whole has failed, or cannot be told to have passed.
    Wave(Diagnostic),
}

/// One watch serves all releases that have objects of one kind in one namespace.
struct Post {
    cluster: Arc<Cluster>,
    selection: Selection,
    subject: Subject,
}

enum Subject {
    Pods { owners: Vec<(Owner, Pods)>, restarts: Option<Restarts> },
    Workloads(Vec<(Owner, ObjectRef, Capacity)>),
}

/// By cluster, namespace and kind.
#[derive(Default)]
pub struct Lookout(IndexMap<(usize, String, String), Post>);

impl Lookout {
    /// Takes the first look, against which all later ones are held.
    pub async fn post(services: &Services, environments: &[&Tasks]) -> Result<Self, Alarm> {
        let mut releases = Vec::new();
        for (index, tasks) in environments.iter().enumerate() {
            let is_watched = |id: &TaskId| tasks[*id].stake() != Stake::Untouched && !tasks[*id].uninstalls();
            releases.extend(tasks.ids().filter(is_watched).filter_map(|id| Some(((index, id), tasks[id].input()?))));
        }
        let read = async |(owner, input)| -> Result<_> {
            let release = services.engine.open(input).await?;
            Ok((owner, workloads(&release).await?, release.cluster.clone()))
        };

        let mut lookout = Self::default();
        for found in read_all(releases.into_iter().map(read)).await {
            let (owner, workloads, cluster) = found.map_err(Alarm::Wave)?;
            workloads.iter().for_each(|workload| lookout.add(&cluster, owner, workload));
        }

        let mut refused = Vec::new();
        let looks = read_all(lookout.0.iter().map(async |(key, post)| (key.clone(), post.list().await))).await;
        for (key, listed) in looks {
            match listed {
                Ok(objects) => lookout.0[&key].judge(&objects)?,
                Err(error) if error.is_forbidden() => {
                    let warning =
                        Diagnostic::new(format!("the bake cannot watch each {} in namespace {}", key.2, key.1));
                    services.warn(warning.hint("grant the rights to list and watch them"));
                    refused.push(key);
                }
                Err(error) => return Err(Alarm::Wave(error.into())),
            }
        }
        lookout.0.retain(|key, _| !refused.contains(key));
        Ok(lookout)
    }

    fn add(&mut self, cluster: &Arc<Cluster>, owner: Owner, workload: &Object) {
        let id = &workload.id;
        let mut post = |kind: &str, selection: Selection, subject: Subject| {
            let key = (Arc::as_ptr(cluster).addr(), id.namespace.clone(), kind.to_owned());
            self.0.entry(key.clone()).or_insert_with(|| Post { cluster: cluster.clone(), selection, subject });
            key
        };
        let of_pods =
            post("Pod", Selection::of::<v1::Pod>(&id.namespace), Subject::Pods { owners: Vec::new(), restarts: None });
        let address = cluster.apis().anywhere(id).filter(|_| id.group == "apps");
        let of_kind =
            address.map(|address| post(&id.kind, Selection::kind_of(&address), Subject::Workloads(Vec::new())));

        for key in [of_pods].into_iter().chain(of_kind) {
            match &mut self.0[&key].subject {
                Subject::Pods { owners, .. } => owners.extend(Pods::of(id, &workload.body).map(|pods| (owner, pods))),
                Subject::Workloads(all) => all.push((owner, id.clone(), Capacity::default())),
            }
        }
    }

    pub fn has_found_restarts(&self) -> bool {
        let has_some =
            |post: &Post| matches!(&post.subject, Subject::Pods { restarts: Some(found), .. } if found.had_begun());
        self.0.values().any(has_some)
    }

    /// Ends only with an alarm.
    pub async fn watch(&mut self) -> Alarm {
        match try_join_all(self.0.values_mut().map(Post::watch)).await {
            Err(alarm) => alarm,
            Ok(_) => pending().await,
        }
    }

    /// A watch may have been cut off or late, so the bake passes only on a read of its own.
    pub async fn look_last(&mut self) -> Result<(), Alarm> {
        let look = async |post: &mut Post| {
            let objects = post.list().await.map_err(|error| Alarm::Wave(error.into()))?;
            post.judge(&objects)
        };
        futures::stream::iter(self.0.values_mut().map(look)).buffer_unordered(LISTS_AT_ONCE).try_collect().await
    }
}

impl Post {
    async fn list(&self) -> Result<Vec<Json>, ApiError> {
        self.cluster.select(&self.selection).await
    }

    /// A restart stays counted, so a cluster that is away for a while hides none.
    async fn watch(&mut self) -> Result<(), Alarm> {
        let mut watch = self.cluster.watch::<Json>(self.selection.clone());
        loop {
            let pause = match watch.next().await {
                Ok(objects) => self.judge(objects).map(|()| SHORTEST_PAUSE)?,
                Err(_) => PAUSE_AFTER_FAILURE,
            };
            tokio::time::sleep(pause).await;
        }
    }

    fn judge(&mut self, objects: &[Json]) -> Result<(), Alarm> {
        let fault = match &mut self.subject {
            Subject::Pods { owners, restarts } => {
                let is_of_a_job =
                    |pod: &Pod| pod.is_hook() || pod.owner_references().iter().any(|one| one.kind == "Job");
                let pods = Vec::from_iter(objects.iter().map(Pod::read).filter(|pod| !is_of_a_job(pod)));
                let restarts = restarts.get_or_insert_with(|| {
                    Restarts::from_now_on(pods.iter().filter(|pod| owners.iter().any(|(_, own)| own.contains(pod))))
                });
                pods.iter().find_map(|pod| {
                    let fault = restarts.fault_of(pod)?;
                    Some((owners.iter().find(|(_, pods)| pods.contains(pod))?.0, fault))
                })
            }
            Subject::Workloads(all) => all.iter_mut().find_map(|(owner, id, capacity)| {
                let live = objects.iter().find(|object| object["metadata"]["name"] == *id.name);
                Some((*owner, capacity.fault_of(id, live.cloned().map(LiveObject::from).as_ref())?))
            }),
        };
        fault.map_or(Ok(()), |(owner, fault)| Err(Alarm::Release(owner, fault)))
    }
}

/// The objects of the deployed revision whose pods are meant to keep running.
async fn workloads(release: &Release<'_>) -> Result<Vec<Object>> {
    let history = release.history().await?;
    let Some(deployed) = history.deployed() else { return Ok(Vec::new()) };
    let mut objects = release.load(deployed).await?.manifest(&release.id.namespace)?.objects;
    objects.retain(|object| object.keeps_pods_running() && !release.input.policy.ignores_health_of(&object.id));
    Ok(objects)
}
