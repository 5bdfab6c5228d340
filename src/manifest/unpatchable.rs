//! Foresees that the cluster refuses a client-side Helm's patch to a list in which a key repeats.
//!
//! That patch pairs the items of one key from the last backwards, but the cluster applies each change to the first of
//! them, and a deletion to all. Only a sure failure is reported. Where in doubt, helm gets to try.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::ServiceSpec;
use serde_json::{Value as Json, json};

use super::merge_keys::{key_of, second_key};
use super::object::Object;
use super::patch;
use super::reader::read;
use super::repeats::{confuses_patch, list, merged_part, spelled};

/// In a longer list, Go's sort may pair the items of one key in any order.
const SHORT_LIST: usize = 12;

/// With the entry at fault, such as `env[MODE]`.
#[derive(Clone, Debug, PartialEq)]
pub enum Flaw {
    /// The patch changes both twins and an item between them, and so contradicts its own order.
    Order(String),
    /// The same for a Service, or the patch leaves it with no port, or with two that are alike. Its chart cannot
    /// avoid the repeat, since each protocol needs an entry.
    Ports(String),
}

pub fn flaw(old: &Object, new: &Object, live: &Json) -> Option<Flaw> {
    let entry = confuses_patch(new).or_else(|| confuses_patch(old))?;
    let misordered = out_of_order(merged_part(new), &live["spec"]);
    if !new.id.is("", "Service") {
        return misordered.map(Flaw::Order);
    }
    let specs = [&old.body["spec"], &new.body["spec"], &live["spec"]];
    (misordered.is_some() || breaks_ports(specs)).then_some(Flaw::Ports(entry))
}

/// A Service that is to lose `clusterIP: None` gets that filled in again, as it would an address.
pub fn stays_headless(old: &Object, new: &Object, live: &Json) -> bool {
    if !new.id.is("", "Service") {
        return false;
    }
    let [before, after, there] = [&old.body, &new.body, live].map(|body| read::<ServiceSpec>(&body["spec"]));
    let is_headless = |spec: &ServiceSpec| spec.cluster_ip.as_deref() == Some("None");
    let names_none = after.cluster_ip.is_none_or(|address| address.is_empty()) && after.cluster_ips.is_none();
    let needs_one = after.type_.as_deref() != Some("ExternalName");
    is_headless(&before) && is_headless(&there) && names_none && needs_one
}

fn twins<'a>(items: &'a [Json], key: &str) -> HashMap<&'a Json, Vec<&'a Json>> {
    let mut found: HashMap<_, Vec<_>> = HashMap::new();
    for item in items.iter().rev() {
        found.entry(&item[key]).or_default().push(item);
    }
    found
}

fn has_all_of(found: &Json, wanted: &Json) -> bool {
    match wanted.as_object() {
        Some(fields) => fields.iter().all(|(field, value)| has_all_of(&found[field], value)),
        None => found == wanted,
    }
}

/// The wanted items that are sure to be in the patch, each with the live one that it is compared to.
fn changes<'a>(key: &str, wanted: &'a [Json], live: &'a [Json]) -> Vec<(&'a Json, Option<&'a Json>)> {
    let is_short = wanted.len().max(live.len()) <= SHORT_LIST;
    let live = twins(live, key);
    let mut seen: HashMap<&Json, usize> = HashMap::new();
    let mut found = Vec::new();
    for item in wanted.iter().rev() {
        let place = *seen.entry(&item[key]).and_modify(|place| *place += 1).or_default();
        let candidates = live.get(&item[key]).map_or(&[][..], Vec::as_slice);
        let partner = candidates.get(place).copied();
        let is_unchanged = if is_short {
            partner.is_some_and(|partner| has_all_of(partner, item))
        } else {
            candidates.iter().any(|candidate| has_all_of(candidate, item))
        };
        found.extend((!is_unchanged).then_some((item, partner)));
    }
    found
}

fn out_of_order(wanted: &Json, live: &Json) -> Option<String> {
    wanted.as_object()?.iter().find_map(|(field, value)| {
        let Some(items) = value.as_array() else { return out_of_order(value, &live[field]) };
        let key = key_of(field, items)?;
        // A list that is new is sent whole.
        let present = Some(list(&live[field])).filter(|present| !present.is_empty())?;

        let by_key = patch::by_key(present, key);
        let within = || items.iter().find_map(|item| out_of_order(item, by_key.get(&item[key])?));
        misplaced(key, items, present).map(|name| spelled(field, name)).or_else(within)
    })
}

/// The patch lists twins side by side, where the first of them stands. The wanted list must allow that order.
fn misplaced<'a>(key: &str, wanted: &'a [Json], live: &'a [Json]) -> Option<&'a Json> {
    let first_place: HashMap<_, _> = wanted.iter().enumerate().rev().map(|(place, item)| (&item[key], place)).collect();
    let mut patched: Vec<&Json> = changes(key, wanted, live).into_iter().map(|(item, _)| &item[key]).collect();
    patched.sort_by_key(|name| first_place.get(name));

    let mut order = wanted.iter().map(|item| &item[key]);
    let fits = patched.iter().all(|name| order.any(|next| next == *name));
    patched.array_windows().find(|[one, next]| !fits && one == next).map(|[name, _]| *name)
}

fn breaks_ports([old, new, live]: [&Json; 3]) -> bool {
    let lists @ [_, wanted, _] = [old, new, live].map(|spec| list(&spec["ports"]));
    if wanted.is_empty() || lists.iter().any(|ports| ports.len() > SHORT_LIST) {
        return false;
    }

    let after = ports_after_patch(lists);
    let needs_ports = read::<ServiceSpec>(new).type_.as_deref() != Some("ExternalName")
        && read::<ServiceSpec>(live).cluster_ip.as_deref() != Some("None");
    let addresses: HashSet<_> = after.iter().map(|port| (&port["port"], second_key("ports", port))).collect();
    let names: HashSet<_> = after.iter().filter_map(|port| port["name"].as_str()).collect();
    match after.len() {
        0 => needs_ports,
        1 => false,
        count => addresses.len() < count || names.len() < count,
    }
}

fn ports_after_patch([old, wanted, live]: [&[Json]; 3]) -> Vec<Json> {
    let mut deleted = HashSet::new();
    let mut entries = Vec::new();
    let wants = twins(wanted, "port");
    for (number, had) in twins(old, "port") {
        let kept = wants.get(number).map_or(&[][..], Vec::as_slice);
        if had.len() > kept.len() {
            deleted.insert(number);
        }
        for (had, kept) in had.iter().zip(kept) {
            let dropped = kept.as_object().map(|fields| patch::removals(had, fields)).unwrap_or_default();
            entries.extend((!dropped.is_empty()).then(|| (number, Json::from(dropped))));
        }
    }
    let mut after: Vec<Json> = live.iter().filter(|port| !deleted.contains(&port["port"])).cloned().collect();

    // A change is merged into the patch's first entry for its port, and is lost if that is the deletion.
    deleted.retain(|number| entries.iter().all(|(other, _)| other != number));
    for (port, partner) in
        changes("port", wanted, live).into_iter().filter(|(port, _)| !deleted.contains(&port["port"]))
    {
        entries.push((&port["port"], partner.map_or_else(|| port.clone(), |partner| differing_fields(port, partner))));
    }

    for (number, change) in entries {
        if after.iter().all(|port| port["port"] != *number) {
            after.push(json!({"port": number}));
        }
        if let Some(first) = after.iter_mut().find(|port| port["port"] == *number) {
            json_patch::merge(first, &change);
        }
    }
    after
}

fn differing_fields(wanted: &Json, live: &Json) -> Json {
    let fields = wanted.as_object().into_iter().flatten().filter(|(field, value)| live[*field] != **value);
    fields.map(|(field, value)| (field.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flaw_between(kind: &str, old: Json, new: Json) -> Option<Flaw> {
        let version = if kind == "Service" { "v1" } else { "apps/v1" };
        let [old, new] = [old, new].map(|spec| {
            let body = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, "spec": spec});
            Object::parse(&body.to_string(), "web").unwrap().remove(0)
        });
        flaw(&old, &new, &old.body)
    }

    #[test]
    fn a_service_cannot_take_every_change_to_a_port_with_two_protocols() {
        let spec = |ports: &str| {
            let port = |name: &str| json!({"name": name, "protocol": name[..3].to_uppercase(), "port": name[3..].parse::<u16>().unwrap()});
            json!({"ports": ports.split(' ').map(port).collect::<Json>()})
        };
        for (old, new, fails) in [
            ("tcp53 udp53", "udp53", true),
            ("tcp53 udp53", "udp53 tcp53", true),
            ("tcp53 udp53", "tcp53", true),
            ("tcp53", "tcp53 udp53", false),
            ("tcp53 udp53 tcp80", "udp53 tcp80", false),
            ("tcp53 udp53", "tcp53 udp53 tcp80", false),
            ("tcp53 udp53", "tcp80", false),
        ] {
            let want = fails.then(|| Flaw::Ports("ports[53]".to_owned()));
            assert_eq!(flaw_between("Service", spec(old), spec(new)), want, "{old} to {new}");
        }
    }

    #[test]
    fn twins_cannot_both_change_with_an_item_between_them() {
        let spec = |env: &str| {
            let env: Json = env.split(' ').map(|pair| json!({"name": pair[..1], "value": pair[1..]})).collect();
            json!({"template": {"spec": {"containers": [{"name": "app", "env": env}]}}})
        };
        for (old, new, fails) in [
            ("A1 B1 A2", "A3 B2 A4", true),
            ("A1 B1 A2", "A2 B2 A1", true),
            ("A1 B1 A2", "A1 B2 A3", false),
            ("A1 B1 A2", "A3 B1 A4", false),
            ("A1 A2 B1", "A3 A4 B2", false),
            ("A1 B1 A2", "A1 B2", false),
        ] {
            let want = fails.then(|| Flaw::Order("env[A]".to_owned()));
            assert_eq!(flaw_between("Deployment", spec(old), spec(new)), want, "{old} to {new}");
        }
    }
}
