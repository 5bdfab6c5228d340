//! Finds the template line behind a line of output.

use std::collections::HashMap;

use crate::diagnostic::{Origin, Text};

/// It is empty unless the render was asked to keep it.
#[derive(Default)]
pub struct Trace {
    /// The output of each template.
    pub files: HashMap<String, Text>,
    /// What each `include` gave, by the `file:line` of the call.
    pub includes: HashMap<String, Vec<Text>>,
}

impl Trace {
    /// The origins of `count` lines from `first` on, each from the template itself down to the innermost include.
    pub fn lines(&self, template: &str, first: usize, count: usize) -> Vec<Vec<Origin>> {
        let Some(text) = self.files.get(template) else { return Vec::new() };
        starts(text).skip(first).take(count).map(|(line, start)| self.chain(text, line, start)).collect()
    }

    /// Included text is often indented on its way, so a line is recognised by what it says.
    fn chain<'a>(&'a self, mut text: &'a Text, line: &str, mut start: usize) -> Vec<Origin> {
        const LONGEST: usize = 16;
        let mut chain = vec![text.origin_at(start)];
        while text.is_generated_at(start) && !line.is_empty() && chain.len() < LONGEST {
            let mut included = self.includes.get(&text.origin_at(start).to_string()).into_iter().flatten();
            let found = included.find_map(|text| Some((text, starts(text).find(|(other, _)| *other == line)?.1)));
            let Some(inner) = found else { break };
            (text, start) = inner;
            chain.push(text.origin_at(start));
        }
        chain
    }
}

/// Each line without its indentation, and where that starts.
fn starts(text: &Text) -> impl Iterator<Item = (&str, usize)> {
    text.as_str().split('\n').scan(0, |next, line| {
        let start = *next + line.len() - line.trim_start().len();
        *next += line.len() + 1;
        Some((line.trim(), start))
    })
}
