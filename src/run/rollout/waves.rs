//! Works out which environments each wave has.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Result};
use crate::run::config::{FILE_NAME, Wave};
use crate::run::{Mode, Request, Services};
use crate::state::{self, NO_ENVIRONMENT, Opened, Project, Spanned};

/// The waves that this run takes, each with its environments.
pub async fn resolve(
    services: &Arc<Services>,
    request: &Request,
    only: Option<&str>,
) -> Result<Vec<(Wave, Vec<String>)>> {
    let waves = &services.config.rollout.waves;
    if waves.is_empty() {
        let hint = format!("list them under `rollout.waves` in {FILE_NAME}, beside the top state file");
        return Err(Diagnostic::new("there are no waves to roll out").hint(hint));
    }
    let (known, mut taken, mut resolved) = (services.compute(environments).await?, HashSet::new(), Vec::new());
    for wave in waves {
        let mut own = Vec::new();
        for pattern in &wave.environments.0 {
            // An earlier wave keeps its environments, so that a last wave can take "*".
            own.extend(matches(pattern, &known)?.into_iter().filter(|name| taken.insert(name.clone())));
        }
        if own.is_empty() {
            let error = Diagnostic::new(format!("earlier waves take every environment of wave `{}`", wave.name));
            return Err(error.at(&wave.name.origin).hint("remove the wave, or narrow the earlier ones"));
        }
        resolved.push((wave.clone(), own));
    }
    if let Some(name) = only {
        let names = || waves.iter().map(|wave| &*wave.name);
        resolved.retain(|(wave, _)| wave.name.text == name);
        if resolved.is_empty() {
            let hint = format!("the waves are {}", names().collect::<Vec<_>>().join(", "));
            return Err(Diagnostic::new(format!("there is no wave `{name}`")).hint(hint).suggest(name, names()));
        }
    }
    if let Some(shard) = request.shard {
        if resolved.len() > 1 && request.mode != Mode::Diff {
            return Err(Diagnostic::new(
                "--shard needs --wave: one job cannot know when the others have finished a wave",
            )
            .hint("run each wave as a stage of its own"));
        }
        resolved.iter_mut().for_each(|(_, own)| *own = shard.share(own.drain(..).map(|name| vec![name]).collect()));
    }
    Ok(resolved)
}

fn is_literal(pattern: &str) -> bool {
    !pattern.contains(['*', '?', '['])
}

fn matches(pattern: &Spanned, known: &BTreeSet<String>) -> Result<Vec<String>> {
    let invalid =
        |error: glob::PatternError| Diagnostic::new(format!("`{pattern}` is not a valid pattern: {}", error.msg));
    let matcher = glob::Pattern::new(pattern).map_err(|error| invalid(error).at(&pattern.origin))?;
    let found: Vec<String> = known.iter().filter(|name| matcher.matches(name)).cloned().collect();
    if found.is_empty() {
        let hint = format!("the environments are {}", Vec::from_iter(known.iter().map(String::as_str)).join(", "));
        let error = Diagnostic::new(format!("no environment matches `{pattern}`")).at(&pattern.origin);
        return Err(error.hint(hint).suggest(pattern, known));
    }
    Ok(found)
}

/// A file may fail under a name that it does not know, or declare whichever name it is asked for. So the
/// names that the waves spell out are tried too.
fn environments(services: &Services) -> Result<BTreeSet<String>> {
    let patterns = services.config.rollout.waves.iter().flat_map(|wave| &wave.environments.0);
    let spelled = patterns.map(|pattern| &*pattern.text).filter(|pattern| is_literal(pattern));
    let (mut known, mut failure) = (BTreeSet::new(), None);
    for name in [NO_ENVIRONMENT].into_iter().chain(spelled).chain([state::DEFAULT_ENVIRONMENT]) {
        if known.contains(name) || name == state::DEFAULT_ENVIRONMENT && !known.is_empty() {
            continue;
        }
        let options = state::Options { environment: name.to_owned(), ..services.options.clone() };
        for slot in Project::load(&services.evaluator, &options)?.slots {
            match slot.opened {
                Ok(Opened::Skipped { environments }) => known.extend(environments),
                Ok(Opened::File { file, .. }) => known.extend(file.spec.environments.keys().cloned()),
                Err(error) if name != NO_ENVIRONMENT => failure = failure.or(Some(error)),
                Err(_) => {}
            }
        }
        known.remove(NO_ENVIRONMENT);
    }
    failure.filter(|_| known.is_empty()).map_or(Ok(known), Err)
}
