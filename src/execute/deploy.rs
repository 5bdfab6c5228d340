//! `diff`, `apply`, `sync` and `destroy`.

use std::sync::Arc;

use futures::future::join_all;

use super::approval::{Extent, approve};
use super::environment::{EnvironmentRun, finish_all};
use super::request::Request;
use super::tasks::objections;
use crate::diagnostic::Diagnostic;
use crate::plan::Summary;
use crate::plan::schedule::files::Turn;
use crate::project::Services;

pub async fn deploy(services: &Arc<Services>, request: Request) -> Summary {
    let extent = Extent::of(&request);
    let mut run = match EnvironmentRun::load_alone(services, request, &services.options.environment).await {
        Ok(run) => run,
        Err(error) => return error.into(),
    };
    run.capture(Turn::Come).await;
    run.plan().await;

    let approved = async {
        objections::raise(&mut [run.tasks_mut()]).await?;
        approve(&[&run], extent).await
    };
    match approved.await {
        Ok(true) => {
            run.execute().await;
            run.remove_unnamed().await;
        }
        Ok(false) => {}
        Err(error) => run.fail(error),
    }
    run.finish().await
}

/// Plans each environment as if it were alone, and shows them as one plan. The request must be one that only plans.
pub async fn plan_each(services: &Arc<Services>, request: Request, environments: &[String]) -> Summary {
    if request.save_to.is_some() && environments.len() > 1 {
        let error = Diagnostic::new("--out saves the plan of one environment");
        return error.hint("name one, or use `orch rollout --dry-run --out`").into();
    }

    let (mut all, mut runs) = (Summary::default(), Vec::new());
    for name in environments {
        match EnvironmentRun::load_alone(services, request.clone(), name).await {
            Ok(mut run) => {
                run.capture(Turn::Come).await;
                runs.push(run);
            }
            Err(error) => all.errors.push(error.context(format_args!("environment `{name}`"))),
        }
    }
    join_all(runs.iter_mut().map(EnvironmentRun::plan)).await;
    all.errors
        .extend(objections::raise(&mut Vec::from_iter(runs.iter_mut().map(EnvironmentRun::tasks_mut))).await.err());
    if all.errors.is_empty() {
        all.errors.extend(approve(&Vec::from_iter(&runs), Extent::of(&request)).await.err());
    }

    finish_all(runs, &mut all).await;
    all
}
