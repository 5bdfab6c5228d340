//! Cuts the unrendered text of a part into pieces that can be moved whole.

use std::sync::LazyLock;

use regex::Regex;

use crate::state::top_level_key;

/// A line, with the following ones for as long as an action or a `{{ if }}` is open.
#[derive(Clone)]
pub(super) struct Statement {
    pub text: String,
    /// What stands between each pair of braces.
    actions: Vec<String>,
    /// Those in column 0.
    keys: Vec<String>,
}

/// A top-level key with its content, and the comments and variables above it.
#[derive(Clone, Default)]
pub(super) struct Block(pub Vec<Statement>);

/// The bytes of the action that `text` starts with.
pub(super) fn action_length(text: &str) -> usize {
    static ACTION: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"(?s)^\{\{(?:-?\s*/\*.*?\*/\s*-?|(?:"(?:\\.|[^"\\])*"|`[^`]*`|'(?:\\.|[^'\\])+'|[^"`'])*?)\}\}"#)
            .ok()
    });
    ACTION.as_ref().and_then(|action| action.find(text)).map_or(text.len(), |action| action.end())
}

/// `part` ends in a line break.
pub(super) fn blocks(part: &str) -> Vec<Block> {
    let mut blocks = vec![Block::default()];
    let mut leading = Vec::new();
    let mut rest = part;
    while !rest.is_empty() {
        let statement = Statement::at_start_of(rest);
        rest = &rest[statement.text.len()..];

        let may_lead = statement.may_lead();
        if !may_lead && statement.starts_block() {
            blocks.push(Block::default());
        }
        leading.push(statement);
        if let Some(block) = blocks.last_mut().filter(|_| !may_lead || rest.is_empty()) {
            block.0.append(&mut leading);
        }
    }
    blocks.retain(|block| !block.0.is_empty());
    blocks
}

impl Statement {
    fn at_start_of(text: &str) -> Self {
        let mut actions = Vec::new();
        let mut keys = Vec::from_iter(key_at_start_of(text));
        let mut depth = 0;
        let mut at = 0;
        while let Some(c) = text[at..].chars().next() {
            if text[at..].starts_with("{{") {
                let length = action_length(&text[at..]);
                let action = text[at..at + length].trim_matches(['{', '}']).trim_matches('-').trim();
                depth += match action.split(|c: char| !c.is_ascii_alphabetic()).next() {
                    Some("if" | "range" | "with" | "define" | "block") => 1,
                    Some("end") => -1,
                    _ => 0,
                };
                actions.push(action.to_owned());
                at += length;
                continue;
            }
            at += c.len_utf8();
            if c == '\n' && depth <= 0 {
                break;
            } else if c == '\n' {
                keys.extend(key_at_start_of(&text[at..]));
            }
        }
        Self { text: text[..at].to_owned(), actions, keys }
    }

    /// Whether it prints no YAML, and so belongs with what follows.
    fn may_lead(&self) -> bool {
        let is_template_comment = self.actions.iter().all(|action| action.starts_with("/*"));
        self.text.trim().is_empty()
            || self.text.starts_with('#')
            || self.text.starts_with("{{") && self.keys.is_empty() && is_template_comment
            || self.text.starts_with("{{") && self.declares().is_some()
    }

    /// An action in column 0 prints top-level keys, unless it indents its output.
    fn starts_block(&self) -> bool {
        let prints_keys = self.text.starts_with("{{") && self.actions.len() == 1 && !self.text.contains("indent");
        !self.keys.is_empty() || prints_keys
    }

    /// How later actions mention the variable or template that this defines.
    pub fn declares(&self) -> Option<&str> {
        let first = self.actions.first().filter(|_| self.text.trim_start().starts_with("{{"))?;
        match first.strip_prefix("define") {
            Some(name) => Some(name.trim()),
            None => first.split_once('=').map(|(name, _)| name.trim_end_matches([':', ' '])).filter(|name| {
                name.strip_prefix('$').is_some_and(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'))
            }),
        }
    }

    pub fn reads_values(&self) -> bool {
        self.actions.iter().any(|action| {
            let action = action.replace(".Environment.Name", "");
            [".Values", ".StateValues", ".Environment"].iter().any(|name| action.contains(name))
        })
    }

    /// Whether it may hand all its data to a template that is not written here.
    pub fn calls_template(&self) -> bool {
        let words = self.actions.iter().flat_map(|action| action.split(|c: char| !c.is_ascii_alphabetic()));
        words.into_iter().any(|word| matches!(word, "tpl" | "include" | "template"))
    }

    pub fn mentions(&self, name: &str) -> bool {
        let goes_on = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        self.actions.iter().any(|action| action.split(name).skip(1).any(|rest| !goes_on(rest)))
    }
}

fn key_at_start_of(text: &str) -> Option<String> {
    top_level_key(text.lines().next()?).map(str::to_owned)
}

impl Block {
    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|statement| statement.keys.iter().any(|own| own == key))
    }
}
