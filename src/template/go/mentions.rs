//! The keys that a template names, whether or not it comes to read them.

use super::tree::{Constant, Node, Operand, Pipeline, Template, Term};

#[derive(Debug, PartialEq)]
pub enum Mention<'a> {
    /// A chain such as `.Values.image.tag` or `$item.name`, without its start.
    Fields(Vec<&'a str>),
    /// A string constant, which `index`, `get` or `dig` may take for a key.
    Text(&'a str),
}

impl Template {
    pub fn mentions<'a>(&'a self, found: &mut Vec<Mention<'a>>) {
        in_nodes(&self.body, found);
        for definition in self.definitions.values() {
            in_nodes(&definition.body, found);
        }
    }
}

fn in_nodes<'a>(nodes: &'a [Node], found: &mut Vec<Mention<'a>>) {
    for node in nodes {
        match node {
            Node::Action(pipeline) | Node::Call { argument: Some(pipeline), .. } => in_pipeline(pipeline, found),
            Node::Choice { branches, otherwise } => {
                for branch in branches {
                    in_pipeline(&branch.condition, found);
                    in_nodes(&branch.body, found);
                }
                in_nodes(otherwise, found);
            }
            Node::Range { pipeline, body, otherwise } => {
                in_pipeline(pipeline, found);
                in_nodes(body, found);
                in_nodes(otherwise, found);
            }
            Node::Text(_) | Node::Call { .. } | Node::Break | Node::Continue => {}
        }
    }
}

fn in_pipeline<'a>(pipeline: &'a Pipeline, found: &mut Vec<Mention<'a>>) {
    for command in &pipeline.commands {
        for operand in [&command.head].into_iter().chain(&command.arguments) {
            in_operand(operand, found);
        }
    }
}

fn in_operand<'a>(operand: &'a Operand, found: &mut Vec<Mention<'a>>) {
    match &operand.term {
        Term::Group(pipeline) => in_pipeline(pipeline, found),
        Term::Constant(Constant::Str(bytes)) => found.extend(str::from_utf8(bytes).ok().map(Mention::Text)),
        _ => {}
    }
    if !operand.fields.is_empty() {
        found.push(Mention::Fields(operand.fields.iter().map(|field| field.name.as_str()).collect()));
    }
}
