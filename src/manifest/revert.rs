//! Tells a run's changes to a live object from those of others, field by field.

use json_patch::PatchOperation;
use json_patch::jsonptr::PointerBuf;
use serde_json::{Map, Value as Json, json};

use super::live::{LiveObject, Metadata};
use super::managers::manager_of;
use super::object::{Object, ObjectRef, to_yaml};
use super::strays::Strays;
use super::{drift, merge_keys, operation};

/// Maps whose keys have nothing to do with each other.
const OPEN_MAPS: [&str; 4] = ["labels", "annotations", "data", "binaryData"];

/// Which of the fields come back that an object has lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lost {
    /// Those that a manifest names.
    Written,
    All,
}

#[derive(Clone, Copy)]
struct Place<'a> {
    field: &'a str,
    parent: &'a str,
    built_in: bool,
}

impl<'a> Place<'a> {
    fn top(id: &ObjectRef) -> Self {
        Self { field: "", parent: "", built_in: id.is_built_in() }
    }

    fn below(self, field: &'a str) -> Self {
        Self { field, parent: self.field, ..self }
    }

    fn holds(self, live: &Json, written: &Json) -> bool {
        live == written
            || !drift::is_blank(written) && drift::holds(live, written, self.field, self.parent, self.built_in)
    }

    /// The key that tells the items of all these lists apart.
    fn key_of(self, lists: &[&[Json]]) -> Option<&'static str> {
        let mut keys =
            lists.iter().filter(|list| !list.is_empty()).map(|list| merge_keys::unique_key_of(self.field, list));
        let first = keys.next()?;
        first.filter(|_| self.built_in && keys.all(|key| key == first))
    }
}

/// What a chart or a person can set: all but the object's type, status and bookkeeping.
pub fn content(body: &Json) -> Json {
    let mut fields = body.as_object().cloned().unwrap_or_default();
    fields.retain(|key, _| !["apiVersion", "kind", "status"].contains(&key.as_str()));
    let mut metadata = Map::new();
    for part in ["labels", "annotations"] {
        metadata.extend(body["metadata"].get(part).map(|entries| (part.to_owned(), entries.clone())));
    }
    fields.insert("metadata".to_owned(), metadata.into());
    fields.into()
}

/// The content that `object` sets, spelled as the cluster gives it back.
pub fn written(object: &Object) -> Json {
    let mut fields = content(&object.body);
    if object.id.is("", "Secret")
        && let Some(fields) = fields.as_object_mut()
    {
        fields.remove("stringData");
        fields.insert("data".to_owned(), drift::wanted(object)["data"].take());
    }
    fields
}

/// The same, with the marks by which helm gives it to `release`.
pub fn written_by(object: &Object, release: &super::Owner) -> Json {
    written(&Object { body: object.owned_by(release), ..object.clone() })
}

/// `live`, with its `former` value in each field that still holds what one of `written` sets. All are [`content`].
pub fn reverted(id: &ObjectRef, former: &Json, live: &Json, written: &[&Json], lost: Lost) -> Json {
    revert(former, live, written, lost, Place::top(id))
}

/// `null` stands for a field that is not there.
fn revert(former: &Json, live: &Json, written: &[&Json], lost: Lost, place: Place) -> Json {
    let written = Vec::from_iter(written.iter().copied().filter(|value| !value.is_null()));
    let is_open = OPEN_MAPS.contains(&place.field);
    match (former, live) {
        _ if former == live => live.clone(),
        (_, Json::Null) if lost == Lost::All || !is_open && !written.is_empty() => former.clone(),
        (Json::Object(_), Json::Object(_)) => revert_fields(former, live, &written, lost, place),
        (Json::Object(_), Json::Null) | (Json::Null, Json::Object(_)) if is_open => {
            let fields = revert_fields(former, live, &written, lost, place);
            if fields == json!({}) { Json::Null } else { fields }
        }
        (Json::Array(_) | Json::Null, Json::Array(present))
            if let Some(key) =
                place.key_of(&Vec::from_iter([former, live].iter().chain(&written).map(|list| items(list)))) =>
        {
            let added = present.iter().filter(|item| item_in(former, key, item).is_null());
            let each = items(former).iter().chain(added).map(|item| {
                let written = Vec::from_iter(written.iter().map(|list| item_in(list, key, item)));
                revert(item_in(former, key, item), item_in(live, key, item), &written, lost, place)
            });
            let kept = Vec::from_iter(each.filter(|item| !item.is_null()));
            if kept.is_empty() { former.clone() } else { kept.into() }
        }
        // A client-side patch may have mangled a list in which a key repeats.
        (Json::Array(_) | Json::Null, Json::Array(present))
            if place.built_in
                && let Some(key) = merge_keys::key_of(place.field, present)
                && written.iter().any(|value| !place.holds(former, value)) =>
        {
            let is_anothers =
                |item: &&Json| written.iter().chain([&former]).all(|list| item_in(list, key, item).is_null());
            let kept = Vec::from_iter(items(former).iter().chain(present.iter().filter(is_anothers)).cloned());
            if kept.is_empty() { former.clone() } else { kept.into() }
        }
        _ if written.iter().any(|value| place.holds(live, value)) => former.clone(),
        _ => live.clone(),
    }
}

fn revert_fields(former: &Json, live: &Json, written: &[&Json], lost: Lost, place: Place) -> Json {
    let keys = [live, former].into_iter().filter_map(Json::as_object).flat_map(Map::keys);
    let mut fields = Map::new();
    for key in keys {
        if !fields.contains_key(key) {
            let written = Vec::from_iter(written.iter().map(|value| &value[key]));
            fields.insert(key.clone(), revert(&former[key], &live[key], &written, lost, place.below(key)));
        }
    }
    fields.retain(|key, value| !value.is_null() || live.get(key).is_some_and(Json::is_null));
    fields.into()
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn item_in<'a>(list: &'a Json, key: &str, like: &Json) -> &'a Json {
    items(list).iter().find(|item| item[key] == like[key]).unwrap_or(&Json::Null)
}

/// What takes the [`content`] `live` to `wanted`. It is refused if one of those fields has changed meanwhile.
pub fn patch(live: &Json, wanted: &Json) -> Strays {
    let mut change = Strays::default();
    compare(live, wanted, &PointerBuf::new(), &mut change);
    change
}

fn compare(live: &Json, wanted: &Json, path: &PointerBuf, change: &mut Strays) {
    if live == wanted {
        return;
    }
    if let (Json::Object(present), Json::Object(fields)) = (live, wanted) {
        for key in present.keys().chain(fields.keys().filter(|key| !present.contains_key(*key))) {
            compare(&live[key], &wanted[key], &path.with_trailing_token(key.as_str()), change);
        }
        return;
    }

    // Deeper keys may be a user's text.
    let name = Vec::from_iter(path.tokens().take(2).map(|token| token.decoded().into_owned())).join(".");
    change.fields.extend((!change.fields.contains(&name)).then_some(name));
    let guard: Option<PatchOperation> = (!live.is_null()).then(|| operation::test(path.clone(), live.clone()));
    let write =
        if wanted.is_null() { operation::remove(path.clone()) } else { operation::add(path.clone(), wanted.clone()) };
    change.patch.extend(guard.into_iter().chain([write]));
}

/// `target` with the live value in each field that someone has changed since a run wrote one of `written`. Nothing if
/// there is none. What a webhook changes has no manager of its own, and so does not count.
pub fn with_later_changes(target: &Object, written: &[Json], live: &LiveObject) -> Option<Object> {
    let is_others = live.managed_fields().iter().any(|entry| {
        let is_ours = ["helm", "orch", "before-first-apply"].contains(&manager_of(entry));
        !is_ours && entry.subresource.as_deref() != Some("status")
    });
    let own = self::written(target);
    let kept = keep(&own, &Vec::from_iter(written), &live.body, Place::top(&target.id));
    (is_others && kept != own).then(|| with_content(target, &kept))
}

fn keep(target: &Json, written: &[&Json], live: &Json, place: Place) -> Json {
    let written = Vec::from_iter(written.iter().copied().filter(|value| !value.is_null()));
    match (target, live) {
        _ if written.is_empty()
            || live.is_null()
            || drift::holds(live, target, place.field, place.parent, place.built_in) =>
        {
            target.clone()
        }
        (Json::Object(fields), Json::Object(_)) => {
            let field = |(key, value): (&String, &Json)| {
                let written = Vec::from_iter(written.iter().map(|value| &value[key]));
                (key.clone(), keep(value, &written, &live[key], place.below(key)))
            };
            Map::from_iter(fields.iter().map(field)).into()
        }
        (Json::Array(own), Json::Array(_))
            if let Some(key) =
                place.key_of(&Vec::from_iter([target, live].iter().chain(&written).map(|list| items(list)))) =>
        {
            let item = |item: &Json| {
                let written = Vec::from_iter(written.iter().map(|list| item_in(list, key, item)));
                keep(item, &written, item_in(live, key, item), place)
            };
            own.iter().map(item).collect()
        }
        // A client-side patch may have mangled a list in which a key repeats.
        (Json::Array(own), _) if merge_keys::key_of(place.field, own).is_some() => target.clone(),
        _ if written.iter().any(|value| drift::holds(live, value, place.field, place.parent, place.built_in)) => {
            target.clone()
        }
        _ => live.clone(),
    }
}

pub fn is_same_quantity(one: &Json, other: &Json) -> bool {
    one == other || super::quantity::equal(one, other)
}

/// `object` with other [`content`].
pub fn with_content(object: &Object, content: &Json) -> Object {
    let mut body = object.body.clone();
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|key, _| key != "stringData" || !object.id.is("", "Secret"));
    }
    json_patch::merge(&mut body, content);
    let source = object.text.lines().next().filter(|line| line.starts_with("# Source: "));
    let text = Vec::from_iter(source.map(str::to_owned).into_iter().chain([to_yaml(&body)])).join("\n");
    Object { text, body, ..object.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workload() -> ObjectRef {
        ObjectRef { group: "apps".into(), kind: "Deployment".into(), ..ObjectRef::default() }
    }

    fn parse(text: &str) -> Json {
        Object::parse(&format!("spec: {text}"), "web").unwrap().remove(0).body
    }

    #[test]
    fn only_what_the_run_wrote_goes_back() {
        // Former, written, live, and what it becomes.
        for [former, written, live, want] in [
            ["{a: 1}", "{a: 2}", "{a: 2}", "{a: 1}"],
            ["{a: 1}", "{a: 2}", "{a: 3}", "{a: 3}"],
            ["{a: 1, b: 1}", "{a: 2}", "{a: 2, b: 2, c: 1}", "{a: 1, b: 2, c: 1}"],
            ["{replicas: 3}", "{replicas: 0}", "{replicas: 0}", "{replicas: 3}"],
            ["{a: 1}", "{probe: {port: 1}}", "{a: 1, probe: {port: 1, period: 10}}", "{a: 1}"],
            ["{a: 1}", "{labels: {x: run}}", "{a: 1, labels: {x: run, z: other}}", "{a: 1, labels: {z: other}}"],
            ["{limits: {cpu: '2'}}", "{limits: {cpu: 1000m}}", "{limits: {cpu: '1'}}", "{limits: {cpu: '2'}}"],
            ["{args: [a]}", "{args: [b, c]}", "{args: [b, c]}", "{args: [a]}"],
            [
                "{env: [{name: A, value: old}, {name: B}, {name: B}]}",
                "{env: [{name: A, value: run}, {name: B}, {name: B}]}",
                "{env: [{name: B}, {name: A, value: run}, {name: C}]}",
                "{env: [{name: A, value: old}, {name: B}, {name: B}, {name: C}]}",
            ],
            [
                "{env: [{name: A, value: old}]}",
                "{env: [{name: B, value: run}, {name: A, value: run}]}",
                "{env: [{name: B, value: run}, {name: A, value: run}, {name: C, value: other}]}",
                "{env: [{name: A, value: old}, {name: C, value: other}]}",
            ],
        ] {
            let got = reverted(&workload(), &parse(former), &parse(live), &[&parse(written)], Lost::Written);
            assert_eq!(got, parse(want), "{former} {written} {live}");

            let mut patched = parse(live);
            json_patch::patch(&mut patched, &patch(&parse(live), &got).patch).unwrap();
            assert_eq!(patched, got);
        }
    }

    #[test]
    fn a_field_that_no_manifest_names_comes_back_only_if_asked() {
        let back = |lost| reverted(&workload(), &parse("{a: 1, b: 1}"), &parse("{a: 1}"), &[&parse("{a: 1}")], lost);
        assert_eq!([Lost::Written, Lost::All].map(back), [parse("{a: 1}"), parse("{a: 1, b: 1}")]);
    }

    #[test]
    fn a_later_change_stays_if_it_has_a_manager_of_its_own() {
        let target = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec: {replicas: 1, image: old}";
        let target = Object::parse(target, "web").unwrap().remove(0);
        let kept = |manager: &str| {
            let live =
                json!({"metadata": {"managedFields": [{"manager": manager}]}, "spec": {"replicas": 5, "image": "new"}});
            with_later_changes(&target, &[parse("{replicas: 1, image: new}")], &live.into())
                .map(|one| one.body["spec"].clone())
        };
        assert_eq!([kept("kubectl"), kept("helm")], [Some(json!({"replicas": 5, "image": "old"})), None]);
    }
}
