//! Defaults, types and the environment.

use crate::diagnostic::Result;
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::{Data, budget};

pub(super) const FUNCTIONS: &[Function] = &[
    ("default", "aa*", |a| ok(a.get(usize::from(a.get(1).is_true())))),
    ("empty", "a", |a| ok(!a.get(0).is_true())),
    ("coalesce", "a*", |a| ok(a.rest(0).iter().find(|data| data.is_true()).cloned().unwrap_or_default())),
    ("all", "a*", |a| ok(a.rest(0).iter().all(Data::is_true))),
    ("any", "a*", |a| ok(a.rest(0).iter().any(Data::is_true))),
    ("ternary", "aab", |a| ok(a.get(usize::from(!a.get(2).is_true())))),
    ("fail", "s", |a| fail(a.text(0))),
    ("typeOf", "a", |a| ok(a.get(0).type_name())),
    ("typeIs", "sa", |a| ok(a.get(1).type_name() == a.text(0))),
    ("typeIsLike", "sa", |a| ok([a.text(0), format!("*{}", a.text(0)).into()].contains(&a.get(1).type_name().into()))),
    ("kindOf", "a", |a| ok(a.get(0).kind())),
    ("kindIs", "sa", |a| ok(a.get(1).kind() == a.text(0))),
    ("deepEqual", "aa", |a| a.get(0).check_bounded().map(|()| a.get(0).deep_equal(&a.get(1)).into())),
    ("deepCopy mustDeepCopy", "a", |a| if a.get(0).is_nil() { fail("cannot copy null") } else { a.get(0).deep_copy() }),
    ("env", "s", |a| ok(a.context.host.env(&a.text(0)).unwrap_or_default())),
    ("expandenv", "s", expand_env),
];

/// Replaces `$NAME` and `${NAME}` as Go's `os.ExpandEnv` does.
fn expand_env(call: &Call) -> Result<Data> {
    let text = call.text(0);
    let (mut out, mut rest) = (String::new(), &*text);
    while let Some((before, after)) = rest.split_once('$') {
        out += before;
        let length = match after.chars().next() {
            Some('*' | '#' | '$' | '@' | '!' | '?' | '-' | '0'..='9') => 1,
            _ => after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len()),
        };
        let name;
        (name, rest) = match after.strip_prefix('{') {
            Some(inside) => inside.split_once('}').unwrap_or(("", inside)),
            None => after.split_at(length),
        };
        match name {
            "" if rest.len() == after.len() => out.push('$'),
            "" => {}
            _ => out += &call.context.host.env(name).unwrap_or_default(),
        }
        budget::check_output(out.len())?;
    }
    ok(out + rest)
}
