//! The ways in which one layer of values goes over another. Maps always merge deeply.

use std::sync::Arc;

use super::{Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// Anything else replaces, null too. Helm merges values files so.
    Replace,
    /// Null never overrides. A list replaces, unless it holds a null: then it merges by index.
    Sparse,
    /// Null never overrides, and lists merge by index.
    ByIndex,
}

/// `top` over `base`.
pub fn merge(base: &Value, top: &Value, rule: Rule) -> Value {
    match (&base.kind, &top.kind) {
        (_, Kind::Null) if rule != Rule::Replace => base.clone(),
        (Kind::Map(lower), Kind::Map(upper)) if lower.is_empty() || Arc::ptr_eq(lower, upper) => top.clone(),
        (Kind::Map(_), Kind::Map(upper)) if upper.is_empty() => base.clone(),
        (Kind::Map(lower), Kind::Map(upper)) => {
            let mut merged = (**lower).clone();
            for (key, value) in upper.iter() {
                merged.insert(key.clone(), lower.get(key).map_or_else(|| value.clone(), |old| merge(old, value, rule)));
            }
            Value::from(merged).at(&top.origin)
        }
        (Kind::List(lower), Kind::List(upper))
            if rule == Rule::ByIndex || rule == Rule::Sparse && upper.iter().any(Value::is_null) =>
        {
            let item = |index: usize| match (lower.get(index), upper.get(index)) {
                // A list directly inside a list is replaced whole.
                (Some(old), Some(new)) if new.as_list().is_none() => merge(old, new, rule),
                (old, new) => new.or(old).cloned().unwrap_or_default(),
            };
            Value::from((0..lower.len().max(upper.len())).map(item).collect::<Vec<_>>()).at(&top.origin)
        }
        _ => top.clone(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::yaml::tests::{any_value, read, seeded};

    #[test]
    fn each_rule_treats_nulls_and_lists_in_its_own_way() {
        let (base, top) =
            (read("{a: 1, l: [1, 2], s: [1, 2], m: {x: 1}}"), read("{a: ~, l: [9], s: [~, 9], m: {z: 2}}"));
        for (rule, want) in [
            (Rule::Replace, "{a: ~, l: [9], s: [~, 9], m: {x: 1, z: 2}}"),
            (Rule::Sparse, "{a: 1, l: [9], s: [1, 9], m: {x: 1, z: 2}}"),
            (Rule::ByIndex, "{a: 1, l: [9, 2], s: [1, 9], m: {x: 1, z: 2}}"),
        ] {
            assert_eq!(merge(&base, &top, rule), read(want), "{rule:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn merging_has_an_identity_is_idempotent_and_loses_no_key(a in any_value(), b in any_value()) {
            let (a, b): (Value, Value) = ([("a", a.clone()), ("both", a)].into_iter().collect(), [("both", b)].into_iter().collect());
            for rule in [Rule::Replace, Rule::Sparse, Rule::ByIndex] {
                let merged = merge(&a, &b, rule);
                prop_assert_eq!(&merge(&a, &Value::empty_map(), rule), &a);
                prop_assert_eq!(&merge(&Value::empty_map(), &a, rule), &a);
                prop_assert_eq!(&merge(&merged, &b, rule), &merged);
                prop_assert_eq!(merged.get("a"), a.get("a"));
            }
        }
    }
}
