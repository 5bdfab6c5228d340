//! What this run tells later ones about itself: its id, the commit that it deploys, and its CI job.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::tasks::Tasks;
use crate::plan::digest;
use crate::plan::journal::is_another_run;
use crate::plan::runs::Provenance;
use crate::process::{Launch, Surroundings};
use crate::project::Services;

/// For each CI system, the variables that name a pipeline. The first is for any other.
const PIPELINES: [&[&str]; 6] = [
    &["ORCH_RUN_ID"],
    &["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"],
    &["CI_PIPELINE_URL"],
    &["BUILDKITE_BUILD_ID"],
    &["CIRCLE_PIPELINE_ID"],
    &["BUILD_URL"],
];

/// It sorts by time, and is a label value.
fn new_id() -> String {
    let now = jiff::Timestamp::now();
    format!("{}-{:03}{:04x}", now.strftime("%Y%m%d-%H%M%S"), now.subsec_millisecond(), rand::random::<u16>())
}

fn job(surroundings: &Surroundings) -> Option<String> {
    let variable = |name| surroundings.variable(name).filter(|value| !value.is_empty());
    let of_github = || {
        let [server, repository, run] = ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"].map(variable);
        Some(format!("{}/{}/actions/runs/{}", server?, repository?, run?))
    };
    let named = ["CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL"].into_iter().find_map(variable);
    let mut address = url::Url::parse(&of_github().or(named.map(str::to_owned))?).ok()?;
    // Whoever may list Helm's records can read it.
    address.set_username("").and(address.set_password(None)).ok()?;
    address.set_query(None);
    Some(address.into())
}

async fn git(services: &Services, root: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = services.surroundings.in_folder(root).command("git");
    git.arg("--no-optional-locks").args(arguments);
    let output = Launch::new(git).run(&services.cancel).await.ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

async fn commit(services: &Services, root: &Path) -> Option<String> {
    let printed = git(services, root, &["rev-parse", "--verify", "HEAD"]).await?;
    let is_hash = |text: &&str| text.len() >= 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    Some(printed.trim()).filter(is_hash).map(str::to_owned)
}

/// A file that git does not know counts only if it is the project's, since a job leaves its plan and reports there.
async fn is_uncommitted(services: &Services, root: &Path) -> bool {
    let status =
        git(services, root, &["status", "--porcelain", "-z", "--untracked-files=all"]).await.unwrap_or_default();
    let read = HashSet::<PathBuf>::from_iter(services.world.disk.paths());
    let is_the_projects = |path: PathBuf| {
        let is_in_chart =
            |folder: &Path| folder.ends_with("templates") && folder.with_file_name("Chart.yaml").is_file();
        read.contains(&path) || path.ancestors().any(is_in_chart)
    };
    status
        .split_terminator('\0')
        .any(|entry| entry.strip_prefix("?? ").is_none_or(|name| is_the_projects(root.join(name))))
}

/// What all jobs of one pipeline have in common, also when they are tried again.
fn pipeline(surroundings: &Surroundings) -> Option<String> {
    let variable = |name: &str| surroundings.variable(name).filter(|value| !value.is_empty());
    let known = |names: &&[&str]| Some(digest(names.iter().map(|name| variable(name)).collect::<Option<Vec<_>>>()?));
    PIPELINES.iter().find_map(known)
}

pub fn id_of_saved_plan(services: &Services) -> Option<String> {
    services.saved_plan.as_ref().map(|plan| format!("plan-{}", &digest([plan.identity()])[..16]))
}

/// The id that other jobs of the run have too: those of one saved plan, or else of one pipeline.
pub fn shared_id(services: &Services) -> Option<String> {
    id_of_saved_plan(services).or_else(|| Some(format!("ci-{}", &pipeline(&services.surroundings)?[..16])))
}

fn run_id(services: &Services, environments: &[&Tasks], commit: Option<&str>) -> String {
    let request = environments.first().map(|tasks| &tasks.context().request);
    let of_shards =
        request.and_then(|request| request.shard).and(commit).map(|commit| format!("commit-{}", &commit[..16]));
    let is_over = |id: &String| {
        let mut plans = environments.iter().flat_map(|tasks| tasks.due_plans());
        services.saved_plan.is_none() && plans.any(|(_, plan)| is_another_run(&plan.journal, id, &plan.situation))
    };
    let goes_back = request.is_some_and(|request| request.mode.goes_backward());
    shared_id(services).or(of_shards).filter(|id| !goes_back && !is_over(id)).unwrap_or_else(new_id)
}

/// The first call counts. A plan that was approved with work makes it, or else the first release that finds work later.
/// `undoes` is the run that `orch rollback` takes back.
pub async fn announce(services: &Services, environments: &[&Tasks], undoes: Option<String>) {
    let gather = async {
        let mut own = Provenance { job: job(&services.surroundings), undoes, ..Provenance::default() };
        let folder = services.surroundings.folder.join(&services.config.folder);
        if let Some(root) = folder.ancestors().find(|above| above.join(".git").exists()) {
            (own.commit, own.is_uncommitted) = tokio::join!(commit(services, root), is_uncommitted(services, root));
        }
        Provenance { run: run_id(services, environments, own.commit.as_deref()), ..own }
    };
    services.engine.provenance.get_or_init(|| gather).await;
}
