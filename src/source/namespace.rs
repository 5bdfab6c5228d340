//! Gives a namespace to the objects that have none, and leaves every other byte as it is.

use crate::diagnostic::{Diagnostic, Result};
use crate::yaml::events::{Event, Parser};

/// An open list or map.
struct Open {
    is_map: bool,
    /// The nodes in it so far, keys included.
    nodes: usize,
    last_key: String,
}

/// The `metadata` of the object that is being read.
#[derive(Default)]
struct Metadata {
    first_key: Option<usize>,
    has_namespace: bool,
}

pub(super) fn fill_in(manifests: &str, namespace: &str) -> Result<String> {
    let entry = format!("namespace: {}", crate::yaml::emit(&namespace.into()).trim_end());
    let (mut parser, mut open, mut metadata) = (Parser::new(manifests), Vec::<Open>::new(), None::<Metadata>);
    let (mut filled, mut copied) = (String::new(), 0);
    loop {
        let (event, offset) = parser.next_event().map_err(|error| {
            let line = manifests.bytes().take(error.offset).filter(|byte| *byte == b'\n').count() + 1;
            Diagnostic::new(format!("line {line} is not valid YAML: {}", error.problem))
        })?;
        match event {
            Event::StreamEnd => return Ok(filled + &manifests[copied..]),
            Event::Boundary => continue,
            Event::CollectionEnd => {
                open.pop();
                if let Some(Metadata { first_key, has_namespace: false }) = metadata.take_if(|_| open.len() == 1) {
                    let place = first_key.unwrap_or(offset);
                    let before = manifests.get(copied..place).unwrap_or_default();
                    let line_start = before.rsplit('\n').next().unwrap_or_default();
                    let is_flow = manifests.get(offset..).is_some_and(|rest| rest.starts_with('}'));
                    filled +=
                        &if is_flow { format!("{before}{entry}, ") } else { format!("{before}{entry}\n{line_start}") };
                    copied += before.len();
                }
                continue;
            }
            _ => {}
        }
        let depth = open.len();
        if let Some(parent) = open.last_mut() {
            parent.nodes += 1;
            if parent.is_map && parent.nodes % 2 == 1 {
                parent.last_key = if let Event::Scalar { text, .. } = &event { text.clone() } else { String::new() };
                if let Some(metadata) = metadata.as_mut().filter(|_| depth == 2) {
                    metadata.first_key.get_or_insert(offset);
                    metadata.has_namespace |= parent.last_key == "namespace";
                }
            } else if depth == 1 && parent.last_key == "metadata" && matches!(event, Event::MappingStart { .. }) {
                metadata = Some(Metadata::default());
            }
        }
        if let Event::MappingStart { .. } | Event::SequenceStart { .. } = event {
            open.push(Open { is_map: matches!(event, Event::MappingStart { .. }), nodes: 0, last_key: String::new() });
        }
    }
}
