//! Sends the reads of an observation all at once, where it is known beforehand which they will be.
//!
//! An answer is given out once, and only while it is fresh. Whatever was not foreseen is asked as usual.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value as Json;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::cluster::{Address, ApiError, Cluster, Record, Write, locked};
use crate::diagnostic::Result;
use crate::engine::Release;
use crate::manifest::ObjectRef;
use crate::plan::journal::Header;
use crate::plan::{Revision, Situation};

/// From its arrival. A render or a wait may come between an answer and its use.
const FRESH_FOR: Duration = Duration::from_secs(2);

/// The reads of one observation.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    pub record: Option<u32>,
    pub lists_journal: bool,
    pub objects: HashMap<ObjectRef, Address>,
    pub dry_runs: HashMap<ObjectRef, DryRun>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DryRun {
    pub address: Address,
    pub how: Write,
    pub body: Arc<Json>,
}

#[derive(Default)]
pub struct Prefetch(Mutex<Underway>);

#[derive(Default)]
struct Underway {
    record: Option<Pending<u32, Result<Option<Record>>>>,
    journal: Option<Pending<(), Answer<Vec<Header>>>>,
    objects: HashMap<ObjectRef, Pending<Address, Answer<Option<Json>>>>,
    dry_runs: HashMap<ObjectRef, Pending<DryRun, Answer<Json>>>,
}

type Answer<T> = Result<T, ApiError>;

/// Dropping it withdraws the request.
struct Pending<Question, T> {
    question: Question,
    task: JoinHandle<(T, Instant)>,
}

impl Requests {
    /// Those that follow a helm which has made `revision`: its record, and the objects that it has changed.
    pub fn after_helm(revision: u32, Situation { base, wanted, apis, .. }: &Situation) -> Self {
        let former: HashMap<_, _> = base.objects.iter().map(|object| (&object.id, &object.body)).collect();
        let changed = wanted.objects.iter().filter(|one| former.get(&one.id).is_some_and(|body| **body != one.body));
        let objects = changed.filter_map(|object| apis.exactly(object)).map(|address| (address.id.clone(), address));
        Self { record: Some(revision), objects: objects.collect(), ..Self::default() }
    }
}

impl Prefetch {
    /// Forgets all earlier answers.
    pub fn send(&self, release: &Release, requests: &Requests) {
        let mut underway = Underway::default();
        if release.cluster.records.is_some() {
            underway.record = requests.record.map(|number| {
                let (cluster, id) = (release.cluster.clone(), release.id.clone());
                Pending::send(number, async move {
                    let Some(records) = &cluster.records else { return Ok(None) };
                    records.load(&id, number).await
                })
            });
            underway.journal = requests.lists_journal.then(|| {
                let (cluster, id) = (release.cluster.clone(), release.id.clone());
                Pending::send((), async move {
                    let Some(records) = &cluster.records else { return Ok(Vec::new()) };
                    records.journal().list(&id.namespace, Some(&id.name)).await
                })
            });
        }

        for (id, address) in &requests.objects {
            let (cluster, asked) = (release.cluster.clone(), address.clone());
            underway
                .objects
                .insert(id.clone(), Pending::send(address.clone(), async move { cluster.get(&asked).await }));
        }
        for (id, dry_run) in &requests.dry_runs {
            underway.dry_runs.insert(id.clone(), dry_run.send(&release.cluster));
        }
        *locked(&self.0) = underway;
    }

    /// Unless that very one is under way.
    pub fn send_dry_run(&self, cluster: &Arc<Cluster>, dry_run: DryRun) {
        let dry_runs = &mut locked(&self.0).dry_runs;
        if dry_runs.get(&dry_run.address.id).is_none_or(|pending| pending.question != dry_run) {
            dry_runs.insert(dry_run.address.id.clone(), dry_run.send(cluster));
        }
    }

    /// Call it before anything that may change the cluster, and after each wait for a change.
    pub fn forget(&self) {
        *locked(&self.0) = Underway::default();
    }

    /// Only if it is in the very state in which `revision` was listed.
    pub async fn record(&self, revision: &Revision) -> Option<Result<Record>> {
        let pending = locked(&self.0).record.take_if(|pending| pending.question == revision.number)?;
        pending.answer().await?.map(|found| found.filter(|record| record.revision.is_unchanged(revision))).transpose()
    }

    pub async fn journal(&self) -> Option<Answer<Vec<Header>>> {
        let pending = locked(&self.0).journal.take()?;
        pending.answer().await
    }

    pub async fn object(&self, address: &Address) -> Option<Answer<Option<Json>>> {
        let pending = locked(&self.0).objects.remove(&address.id).filter(|pending| pending.question == *address)?;
        pending.answer().await
    }

    pub async fn dry_run(&self, address: &Address, how: Write, body: &Json) -> Option<Answer<Json>> {
        let is_asked = |one: &DryRun| (&one.address, one.how, &*one.body) == (address, how, body);
        let pending = locked(&self.0).dry_runs.remove(&address.id).filter(|pending| is_asked(&pending.question))?;
        pending.answer().await
    }
}

impl DryRun {
    fn send(&self, cluster: &Arc<Cluster>) -> Pending<Self, Answer<Json>> {
        let (cluster, Self { address, how, body }) = (cluster.clone(), self.clone());
        Pending::send(self.clone(), async move { cluster.dry_run(&address, how, &body).await })
    }
}

impl<Question, T: Send + 'static> Pending<Question, T> {
    fn send(question: Question, request: impl Future<Output = T> + Send + 'static) -> Self {
        Self { question, task: tokio::spawn(async { (request.await, Instant::now()) }) }
    }

    async fn answer(mut self) -> Option<T> {
        let (answer, arrived) = (&mut self.task).await.ok()?;
        (arrived.elapsed() < FRESH_FOR).then_some(answer)
    }
}

impl<Question, T> Drop for Pending<Question, T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn answered<Question, T: Send + 'static>(question: Question, answer: T, age: Duration) -> Pending<Question, T> {
        let arrived = Instant::now() + Duration::from_secs(600) - age;
        Pending { question, task: tokio::spawn(async move { (answer, arrived) }) }
    }

    #[tokio::test]
    async fn an_answer_is_given_once_to_its_own_question_and_only_while_it_is_fresh() {
        let address = Address::namespace("web");
        let asked = DryRun { address: address.clone(), how: Write::Apply { force: false }, body: json!(1).into() };
        let (fresh, stale) = (Duration::ZERO, Duration::from_secs(600) + FRESH_FOR);
        for (how, body, age, is_given) in [
            (asked.how, 1, fresh, true),
            (asked.how, 1, stale, false),
            (asked.how, 2, fresh, false),
            (Write::Apply { force: true }, 1, fresh, false),
        ] {
            let prefetch = Prefetch::default();
            locked(&prefetch.0).dry_runs.insert(address.id.clone(), answered(asked.clone(), Ok(json!({})), age));
            assert_eq!(prefetch.dry_run(&address, how, &json!(body)).await.is_some(), is_given, "{how:?} {body}");
            assert!(prefetch.dry_run(&address, asked.how, &asked.body).await.is_none());
        }
    }

    #[tokio::test]
    async fn a_record_that_differs_from_its_listing_is_read_again() {
        let revision = |uid: &str, version: &str| Revision {
            number: 2,
            uid: uid.to_owned(),
            resource_version: version.to_owned(),
            ..Revision::default()
        };
        for (listed, is_given) in [(revision("a", "7"), true), (revision("a", "8"), false), (revision("b", "7"), false)]
        {
            let record = Record::new(String::new(), revision("a", "7"), json!({}));
            let prefetch = Prefetch::default();
            locked(&prefetch.0).record = Some(answered(2, Ok(Some(record)), Duration::ZERO));
            assert_eq!(prefetch.record(&listed).await.is_some(), is_given, "{listed:?}");
        }
    }
}
