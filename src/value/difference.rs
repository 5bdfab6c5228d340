//! Where two values differ.

use std::collections::BTreeSet;

use super::{Kind, Value};

/// One place that holds something else on each side, or something on one side only.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// A list index is its decimal number.
    pub path: Vec<String>,
    /// The same as `--set` spells it.
    pub key: String,
    pub sides: [Option<Value>; 2],
}

/// Goes down to single scalars, in the order of the keys. Lists of unequal length differ as a whole.
pub fn differences(left: &Value, right: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk(&mut Vec::new(), "", [Some(left), Some(right)], &mut found);
    found
}

fn walk(path: &mut Vec<String>, key: &str, sides: [Option<&Value>; 2], found: &mut Vec<Difference>) {
    if sides[0] == sides[1] || is_same_number(sides) {
        return;
    }

    let are_maps = sides.iter().flatten().all(|side| side.as_map().is_some());
    let maps = sides.iter().flatten().filter_map(|side| side.as_map());
    let names: BTreeSet<&str> = maps.flat_map(|map| map.keys().map(|name| name.as_str())).collect();
    if are_maps && !names.is_empty() {
        for name in names {
            let dot = if path.is_empty() { "" } else { "." };
            let inner_key = format!("{key}{dot}{}", name.replace('.', "\\."));
            path.push(name.to_owned());
            walk(path, &inner_key, sides.map(|side| side?.get(name)), found);
            path.pop();
        }
    } else if let [Some(left), Some(right)] = sides.map(|side| side?.as_list())
        && left.len() == right.len()
    {
        for (index, (left, right)) in left.iter().zip(right).enumerate() {
            path.push(index.to_string());
            walk(path, &format!("{key}[{index}]"), [Some(left), Some(right)], found);
            path.pop();
        }
    } else {
        found.push(Difference { path: path.clone(), key: key.to_owned(), sides: sides.map(Option::<&Value>::cloned) });
    }
}

/// Helm reads `1` and `1.0` alike.
fn is_same_number(sides: [Option<&Value>; 2]) -> bool {
    match sides.map(|side| side.map(|value| &value.kind)) {
        [Some(Kind::Int(whole)), Some(Kind::Float(float))] | [Some(Kind::Float(float)), Some(Kind::Int(whole))] => {
            *whole as f64 == *float
        }
        [Some(Kind::Float(left)), Some(Kind::Float(right))] => left.is_nan() && right.is_nan(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::tests::read;

    #[test]
    fn each_difference_is_named_by_its_deepest_key() {
        for (left, right, want) in [
            ("{a: 1, b: .nan}", "{b: .nan, a: 1.0}", ""),
            ("{a: 1}", "{a: '1'}", "a"),
            ("{a: ~}", "{}", "a"),
            ("{m: {x: 1, k.e: 2}}", "{}", "m.k\\.e m.x"),
            ("{m: {}}", "{}", "m"),
            ("{m: {x: 1}}", "{m: 1}", "m"),
            ("{l: [1, {x: 1}]}", "{l: [1, {x: 2}]}", "l[1].x"),
            ("{l: [1]}", "{l: [1, 2]}", "l"),
        ] {
            let keys: Vec<String> = differences(&read(left), &read(right)).into_iter().map(|one| one.key).collect();
            assert_eq!(keys.join(" "), want, "{left} {right}");
        }
    }
}
