//! Copies chart versions, and the values that are named, from one environment to another.

use super::draft::{Draft, Proposal};
use super::scalar::Literal;
use super::snapshot::{Evaluated, Snapshot};
use crate::declared::{Disagreement, Subject};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::{self, Node};
use crate::project::{Services, capture};
use crate::value::Value;
use crate::value::difference::differences;

/// Nothing if the two have no selected release in common.
pub fn promote(services: &Services, environments: &[String; 2], keys: &[String]) -> Result<Option<Proposal>> {
    let [from, to] = environments;
    if from == to {
        return Err(Diagnostic::new(format!("cannot promote `{from}` to itself")).hint("name two environments"));
    }
    let before = Snapshot::take(services, environments)?;
    let (sources, targets) = (before.selected(services, from)?, before.selected(services, to)?);
    let [source_nodes, target_nodes]: [Vec<&Node>; 2] =
        [&sources, &targets].map(|releases| releases.iter().map(|release| &release.node).collect());

    let mut pairs = Vec::new();
    for (source, partner) in sources.iter().zip(graph::pair(&source_nodes, &target_nodes)) {
        match partner {
            Some(partner) => pairs.push((*source, targets[partner])),
            None => services.inform(format!("{} is only in {from}, and is left out", source.node.id)),
        }
    }
    if pairs.is_empty() {
        return Ok(None);
    }
    check_keys(services, &pairs, keys)?;

    let mut draft = Draft::new(services, &before, std::slice::from_ref(to));
    for (source, target) in pairs {
        copy_version(services, &mut draft, source, target)?;
        let is_named = |one: &Disagreement| keys.iter().any(|key| are_related(key, &one.difference.key));
        for change in target.declared.disagreements(&source.declared) {
            if change.subject == Subject::Value && is_named(&change) {
                draft.set_value(target, &change.difference, scalars(&change, source, target)?)?;
            }
        }
    }
    Ok(Some(draft.prove()?.0))
}

fn copy_version<'a>(
    services: &Services,
    draft: &mut Draft<'a>,
    source: &Evaluated,
    target: &'a Evaluated,
) -> Result<()> {
    let leave = |reason: &str| {
        let warning = Diagnostic::new(format!("the version of `{}` is not promoted: {reason}", target.node.id));
        services.warn(warning.at(source.node.origin()));
        Ok(())
    };
    match source.version() {
        version if version == target.version() => Ok(()),
        _ if source.chart_name() != target.chart_name() => leave("the two environments have different charts"),
        "" => leave(&format!("{} names none", source.environment)),
        version => draft.set_version(target, version),
    }
}

/// The value of `target`, and the one that takes its place.
fn scalars<'a>(change: &'a Disagreement, source: &Evaluated, target: &Evaluated) -> Result<[&'a Value; 2]> {
    let refuse = |reason: String| {
        let error =
            Diagnostic::new(format!("cannot promote `{}` of `{}`: {reason}", change.difference.key, target.node.id));
        let origins = change.difference.sides.iter().flatten().map(|side| &side.origin);
        Err(origins.fold(error, Diagnostic::at).hint("change it by hand, or narrow --key and the selectors"))
    };
    match &change.difference.sides {
        _ if change.is_secret => refuse("it is a secret".to_owned()),
        [None, _] => refuse(format!("{} has no line for it", target.environment)),
        [_, None] => refuse(format!("{} does not set it", source.environment)),
        [Some(old), Some(new)] if old.text().is_some() && new.text().is_some() => {
            // It may be made of the stand-in for a secret, a random value or the clock.
            match Literal::behind(new, &change.difference.path, &source.node) {
                Some(_) => Ok([old, new]),
                None => refuse(format!("a template computes it in {}", source.environment)),
            }
        }
        _ => refuse("it is no single value on both sides".to_owned()),
    }
}

/// A mistyped key would otherwise read as one with nothing to promote.
fn check_keys(services: &Services, pairs: &[(&Evaluated, &Evaluated)], keys: &[String]) -> Result<()> {
    let mut known = Vec::new();
    for (source, target) in pairs.iter().filter(|_| !keys.is_empty()) {
        if let Some(error) = source.unread.as_ref().or(target.unread.as_ref()) {
            return Err(error.clone().context(&source.node.id));
        }
        let values = capture::values(services, &source.node)?.with_assignments();
        known.extend(differences(&values, &Value::empty_map()).into_iter().map(|leaf| leaf.key));
    }

    match keys.iter().find(|key| !known.iter().any(|leaf| are_related(key, leaf))) {
        None => Ok(()),
        Some(key) => Err(Diagnostic::new(format!("no selected release has the value `{key}`"))
            .hint("`orch compare` shows the values that differ")
            .suggest(key, known)),
    }
}

/// Whether one key is the other, or lies within it.
fn are_related(one: &str, other: &str) -> bool {
    let rest = one.strip_prefix(other).or_else(|| other.strip_prefix(one));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
