//! The order in which the changes of a run go back, for a wave and for `orch rollback`.

use std::collections::HashSet;

use serde_json::Value as Json;

use crate::manifest::crd_change::{breaks_new_rules, lacks_for};
use crate::manifest::{CrdSpec, Object, ObjectRef, read};
use crate::plan::journal::{Deed, Entry};
use crate::plan::{Intent, ReleasePlan};

/// One release's part in going back.
#[derive(Clone, Default)]
pub struct Part<'a> {
    /// When the run changed it.
    pub began: i64,
    is_uninstall: bool,
    is_install: bool,
    touched: HashSet<&'a ObjectRef>,
    /// The custom resources that it goes back to.
    resources: Vec<(&'a ObjectRef, &'a Json)>,
    /// The CRDs that it brings back, or gives their former schema.
    restores: Vec<Crd<'a>>,
}

#[derive(Clone, Copy)]
struct Crd<'a> {
    former: &'a Json,
    /// Null if it is deleted.
    now: &'a Json,
}

impl<'a> Part<'a> {
    /// `plan` is that of the change, or of its way back.
    pub fn of(entry: Option<&'a Entry>, plan: Option<&'a ReleasePlan>) -> Self {
        let [former, now]: [&[Object]; 2] = match plan.map(|plan| &plan.situation) {
            Some(back) if matches!(back.intent, Intent::Rollback(_)) => [&back.wanted.objects, &back.base.objects],
            Some(back) if back.intent == Intent::Withdraw => [&[], &back.base.objects],
            Some(change) => [&change.base.objects, &change.wanted.objects],
            None => [&[], &[]],
        };

        // Someone may have deleted one since.
        let back = plan.filter(|plan| matches!(plan.situation.intent, Intent::Rollback(_)));
        let missing = back.into_iter().flat_map(|back| &back.effects.creates).filter(|id| id.is_crd());
        let missing: HashSet<_> = missing.map(|id| &id.name).collect();
        // An earlier try at going back may not have got to it.
        let left = back.into_iter().flat_map(|back| back.situation.undone.live_manifests());
        let mut listed = Vec::new();
        for now in left.map(|manifest| &manifest.objects[..]).chain([now]) {
            for crd in former.iter().filter(|object| object.id.is_crd()) {
                let now = now.iter().find(|object| object.id == crd.id && !missing.contains(&crd.id.name));
                listed.push(Crd { former: &crd.body, now: now.map_or(&Json::Null, |object| &object.body) });
            }
        }
        let noted = entry.into_iter().flat_map(|entry| &entry.objects).filter(|former| former.id.is_crd());
        let noted = noted.map(|crd| Crd { former: &crd.live, now: crd.written.last().unwrap_or(&Json::Null) });

        let found = entry.into_iter().flat_map(|entry| &entry.objects).map(|one| (&one.id, &one.live));
        let resources = former.iter().map(|one| (&one.id, &one.body)).chain(found);
        let header = entry.map(|entry| &entry.header);
        let touched = entry.into_iter().flat_map(Entry::touched);
        Self {
            began: header.map_or(0, |header| header.began),
            is_uninstall: header.is_some_and(|header| header.deed == Deed::Uninstall),
            is_install: header.is_some_and(|header| header.serving.is_none()),
            touched: touched.chain(former.iter().chain(now).map(|object| &object.id)).collect(),
            resources: resources.filter(|(id, _)| !id.is_built_in()).collect(),
            restores: listed.into_iter().chain(noted).filter(|crd| crd.former["spec"] != crd.now["spec"]).collect(),
        }
    }

    /// Whether one of its resources cannot be as it was before `other` has restored a CRD.
    fn needs(&self, other: &Self) -> bool {
        other.restores.iter().any(|Crd { former, now }| {
            let CrdSpec { group, names, .. } = read(&former["spec"]);
            let mut of_its_kind = self.resources.iter().filter(|(id, _)| id.is(group, names.kind));
            of_its_kind.any(|(_, body)| {
                !lacks_for(now, body).is_subset(&lacks_for(former, body)) || breaks_new_rules(body, [former, now])
            })
        })
    }

    /// Whether it must go back after a `later` change: it needs that, they share an object, or it may be its successor.
    fn follows(&self, later: &Self) -> bool {
        self.needs(later) || !self.touched.is_disjoint(&later.touched) || self.is_install && later.is_uninstall
    }
}

/// The last change goes back first, so that each finds the cluster as it left it. But a CRD goes ahead of the
/// resources that need it. `are_beside` tells whether two parts may be on one cluster.
pub fn order(parts: &[Part], are_beside: impl Fn(usize, usize) -> bool) -> Vec<usize> {
    let mut by_time = Vec::from_iter(0..parts.len());
    by_time.sort_by_key(|index| std::cmp::Reverse((parts[*index].began, *index)));

    let mut order: Vec<usize> = Vec::new();
    for next in by_time {
        let (place, convoy) = overtaking(parts, &order, next, &are_beside);
        order.retain(|other| !convoy.contains(other));
        order.splice(place..place, convoy.into_iter().rev());
    }
    order
}

/// The place in `order` ahead of all that need a CRD of `next`. With it go there all that it would otherwise pass and
/// must follow, the last one first.
fn overtaking(
    parts: &[Part],
    order: &[usize],
    next: usize,
    are_beside: impl Fn(usize, usize) -> bool,
) -> (usize, Vec<usize>) {
    let mut place = order.len();
    let mut convoy = vec![next];
    if parts[next].restores.is_empty() {
        return (place, convoy);
    }

    let mut passed = convoy.clone();
    for (at, &other) in order.iter().enumerate().rev() {
        if passed.iter().any(|&one| parts[one].follows(&parts[other]) && are_beside(one, other)) {
            passed.push(other);
        } else if parts[other].needs(&parts[next]) && are_beside(next, other) {
            place = at;
            convoy.clone_from(&passed);
        }
    }
    (place, convoy)
}

/// Those of one batch may go side by side. `are_ordered` tells whether the project has one of two releases wait for
/// the other.
pub fn batches(parts: &[Part], order: Vec<usize>, are_ordered: impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    let mut batches: Vec<Vec<usize>> = Vec::new();
    for next in order {
        let is_related = |other: &usize| {
            parts[next].is_uninstall
                || parts[*other].is_uninstall
                || parts[next].follows(&parts[*other])
                || are_ordered(next, *other)
        };
        match batches.last_mut().filter(|batch| !batch.iter().any(is_related)) {
            Some(batch) => batch.push(next),
            None => batches.push(vec![next]),
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::Manifest;

    fn crd(kind: &str, fields: &[&str]) -> Json {
        let fields = Json::from_iter(fields.iter().map(|field| (*field, json!({"type": "string"}))));
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
        let versions = json!([{"name": "v1", "served": true, "schema": schema}]);
        json!({"spec": {"group": "example.com", "names": {"kind": kind}, "versions": versions}})
    }

    #[test]
    fn the_last_change_goes_back_first_but_no_resource_before_what_it_needs_of_its_crd() {
        let text = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}, colour: red}";
        let (widget, shared) = (Manifest::parse(text, "web").unwrap().objects.remove(0), ObjectRef::default());
        let crds = [("Widget", &["colour", "size"][..]), ("Widget", &["size"]), ("Widget", &["colour"])];
        let [whole, no_colour, no_size] = crds.map(|(kind, fields)| crd(kind, fields));
        let (gadgets, gone) = (crd("Gadget", &["colour"]), Json::Null);

        let part = |began| Part { began, ..Part::default() };
        let touching = |part| Part { touched: [&shared].into(), ..part };
        let uninstall = |began| Part { is_uninstall: true, ..part(began) };
        let user = |began| Part { resources: vec![(&widget.id, &widget.body)], ..part(began) };
        let restoring = |former, now, part| Part { restores: vec![Crd { former, now }], ..part };
        let operator = restoring(&whole, &no_colour, part(1));
        let successor = Part { is_install: true, ..operator.clone() };

        for (parts, want) in [
            (vec![part(1), part(3), part(2)], "120"),
            (vec![touching(part(1)), part(2), touching(part(3))], "21 0"),
            (vec![uninstall(1), part(2)], "1 0"),
            (vec![operator.clone(), user(2), part(3)], "20 1"),
            (vec![restoring(&whole, &gone, part(1)), restoring(&gadgets, &gone, user(2))], "0 1"),
            (vec![restoring(&whole, &no_size, part(1)), user(2)], "10"),
            (vec![restoring(&gadgets, &gone, uninstall(1)), user(2)], "1 0"),
            (vec![touching(operator.clone()), user(2), touching(user(3))], "2 0 1"),
            (vec![touching(operator.clone()), touching(part(2)), user(3)], "1 0 2"),
            (vec![touching(operator.clone()), touching(part(2)), part(3), user(4), part(5)], "41 0 32"),
            (vec![successor, user(2), Part { is_uninstall: true, ..user(3) }], "2 0 1"),
        ] {
            let batches = batches(&parts, order(&parts, |_, _| true), |_, _| false);
            let spelled = batches.iter().map(|batch| String::from_iter(batch.iter().map(usize::to_string)));
            assert_eq!(Vec::from_iter(spelled).join(" "), want);
        }

        let on_two_clusters = [touching(operator), touching(part(2)), user(3)];
        assert_eq!(order(&on_two_clusters, |one, other| one % 2 == other % 2), [0, 2, 1]);
    }
}
