//! Finds the releases that are declared more than once.

use futures::future::join_all;

use super::list::{TaskId, Tasks};
use super::task::{State, Task};
use crate::cluster::Identity;
use crate::diagnostic::Diagnostic;
use crate::engine::Engine;
use crate::plan::schedule::replan::Outdated;
use crate::plan::twins::{self, Namesake, Twin};

pub async fn find_twins(tasks: &mut Tasks) {
    let services = tasks.context().services.clone();
    let ids = Vec::from_iter(tasks.by_node().iter().flatten().copied());
    let target = |id: &TaskId| {
        let resolved = tasks[*id].input().and_then(|input| services.engine.target_of(input).ok());
        resolved.unwrap_or_else(|| tasks[*id].id.clone())
    };
    let groups = twins::namesakes(&Vec::from_iter(ids.iter().map(target)));
    let identify =
        |group: &Vec<usize>| join_all(group.iter().map(|place| namesake(&services.engine, &tasks[ids[*place]])));
    let namesakes = join_all(groups.iter().map(identify)).await;

    let mut pairs = Vec::new();
    for (group, namesakes) in groups.iter().zip(namesakes) {
        let id = |place: usize| ids[group[place]];
        for Twin { later, waits_for, repeats } in twins::among(&namesakes) {
            pairs.push((id(waits_for), id(later)));
            let first = repeats.and_then(|earlier| tasks[id(earlier)].node.as_ref());
            if let Some((first, node)) = first.zip(tasks[id(later)].node.as_ref()) {
                let warning = format!("release `{}` is also declared at {}", node.id, first.origin());
                let hint = "both are applied, in file order, and the later one stays";
                services.warn(Diagnostic::new(warning).at(node.origin()).hint(hint));
            }
        }
    }

    for (_, later) in &pairs {
        let task = &mut tasks[*later];
        if task.capture.learn(|place| place.is_twin = true) && matches!(task.state(), State::Planned(_)) {
            task.drop_plan(Outdated::DeclaredTwice);
        }
    }
    tasks.set_twins(pairs);
}

async fn namesake<'a>(engine: &Engine, task: &'a Task) -> Namesake<'a, Identity> {
    let cluster = match task.input().and_then(|input| input.destination.as_ref()) {
        Some(destination) => Some(engine.identify(destination).await),
        None => None,
    };
    Namesake { id: &task.id, cluster }
}
