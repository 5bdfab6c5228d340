//! Finds where a scalar is spelled in a file, and spells another in its place.

use std::ops::Range;
use std::sync::Arc;

use crate::declared::{Clues, follow};
use crate::diagnostic::{Origin, Source};
use crate::graph::Node;
use crate::value::Value;
use crate::yaml;

/// New text for a part of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Splice {
    pub source: Arc<Source>,
    pub range: Range<usize>,
    pub text: String,
}

/// The text of a scalar in a file, without its quotes.
#[derive(Clone, Debug, PartialEq)]
pub struct Literal {
    source: Arc<Source>,
    range: Range<usize>,
    quote: Option<char>,
}

impl Literal {
    /// Where a person would change `value`, which stands at `path` among the release's values, or is one of its settings.
    /// Nothing if a template computes it.
    pub fn behind(value: &Value, path: &[String], node: &Node) -> Option<Self> {
        let names = [node.id.name.as_str(), &node.id.namespace];
        let origin = follow(value, &node.file.values, Clues { path, names: &names, before: None });
        Self::at(origin, &value.text()?)
    }

    /// The first whole `text` from `origin` on, within its line.
    pub fn at(origin: &Origin, text: &str) -> Option<Self> {
        let source = origin.source().filter(|source| !source.confidential)?;
        let line = origin.rest_of_line();
        let line = if line.starts_with(['"', '\'']) { line } else { line.split(" #").next().unwrap_or_default() };

        line.match_indices(text).find_map(|(start, _)| {
            let (before, after) = (line[..start].chars().next_back(), line[start + text.len()..].chars().next());
            let quote = before.filter(|quote| matches!(quote, '"' | '\'') && after == before);
            let is_plain = !text.is_empty()
                && before.is_none_or(char::is_whitespace)
                && after.is_none_or(|after| after.is_whitespace() || matches!(after, ',' | ']' | '}'));
            let start = origin.offset() + start;
            (quote.is_some() || is_plain).then(|| Self {
                source: source.clone(),
                range: start..start + text.len(),
                quote,
            })
        })
    }

    /// It keeps the quotes, unless `new` needs others or none.
    pub fn replaced_by(&self, new: &Value) -> Splice {
        let splice = |range: Range<usize>, text: String| Splice { source: self.source.clone(), range, text };
        let margin = usize::from(self.quote.is_some());
        let whole = self.range.start - margin..self.range.end + margin;
        let Some(text) = new.as_str() else { return splice(whole, new.text().unwrap_or_default().into_owned()) };

        // Within `[…]` or `{…}`, plain text ends at one of these.
        let is_plain = yaml::emit(new).trim_end_matches('\n') == text && !text.contains([',', '[', ']', '{', '}']);
        let spelled = match self.quote {
            None if is_plain => text.to_owned(),
            Some('\'') if !text.contains(char::is_control) => format!("'{}'", text.replace('\'', "''")),
            _ => serde_json::Value::from(text).to_string(),
        };
        splice(whole, spelled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::Text;
    use crate::yaml::Dialect;
    use crate::yaml::tests::read;

    #[test]
    fn a_scalar_is_replaced_in_its_own_style() {
        for (written, new, want) in [
            ("v:   1.0.0   # 1.0.0 was fine", "1.2.0", "v:   1.2.0   # 1.0.0 was fine"),
            ("v: '1.0.0'", "it's", "v: 'it''s'"),
            ("v: \"1.0.0\"", "1.2.0", "v: \"1.2.0\""),
            ("v: ''", "a", "v: 'a'"),
            ("v: &pinned 1.0.0", "1.2.0", "v: &pinned 1.2.0"),
            ("{v: a, w: a}", "'b,c'", "{v: \"b,c\", w: a}"),
            ("v: a", "'1.10'", "v: \"1.10\""),
            ("v: '3'", "4", "v: 4"),
            ("v: 1.10", "1.20", "v: 1.20"),
        ] {
            let old = yaml::parse(&Text::of(&Source::new("a.yaml", written)), Dialect::V3).unwrap();
            let old = old.get("v").unwrap();
            let Splice { range, text, .. } =
                Literal::at(&old.origin, &old.text().unwrap()).unwrap().replaced_by(&read(new));
            let mut edited = written.to_owned();
            edited.replace_range(range, &text);
            assert_eq!(edited, want);
        }
    }

    #[test]
    fn text_that_is_computed_or_only_commented_is_no_literal() {
        for line in ["{{ env \"V\" }} # 1.0.0", "v1.0.0", "1.0.0-{{ .Values.build }}"] {
            assert_eq!(Literal::at(&Origin::new(&Source::new("a.yaml", line), 0), "1.0.0"), None, "{line}");
        }
    }
}
