//! Text that remembers where each of its bytes came from, through slicing and templating.

use std::ops::Range;
use std::sync::Arc;

use super::{Diagnostic, Origin, Result, Source, limits};

#[derive(Clone, Debug)]
struct Segment {
    start: usize,
    origin: Origin,
    /// Copied from the source, so positions advance together. Generated text points at its action.
    verbatim: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Text {
    content: Content,
    segments: Vec<Segment>,
}

#[derive(Clone, Debug)]
enum Content {
    Own(String),
    Whole(Arc<Source>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Own(String::new())
    }
}

impl Text {
    /// The whole of a source.
    pub fn of(source: &Arc<Source>) -> Self {
        let whole = Segment { start: 0, origin: Origin::new(source, 0), verbatim: true };
        Self { content: Content::Whole(source.clone()), segments: vec![whole] }
    }

    /// Text that all points at one place, such as a scalar or a function's result.
    pub fn generated(content: impl Into<String>, origin: &Origin) -> Self {
        let whole = Segment { start: 0, origin: origin.clone(), verbatim: false };
        Self { content: Content::Own(content.into()), segments: vec![whole] }
    }

    pub fn as_str(&self) -> &str {
        match &self.content {
            Content::Own(text) => text,
            Content::Whole(source) => &source.text,
        }
    }

    pub fn into_string(self) -> String {
        match self.content {
            Content::Own(text) => text,
            Content::Whole(source) => source.text.clone(),
        }
    }

    pub fn origin_at(&self, offset: usize) -> Origin {
        match self.segments.get(self.segment_at(offset)) {
            Some(segment) if segment.verbatim => segment.origin.advanced(offset - segment.start),
            Some(segment) => segment.origin.clone(),
            None => Origin::default(),
        }
    }

    /// Whether an action printed the byte at `offset`.
    pub fn is_generated_at(&self, offset: usize) -> bool {
        self.segments.get(self.segment_at(offset)).is_some_and(|segment| !segment.verbatim)
    }

    /// A part of the text. A range that splits a character gives nothing.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let mut builder = TextBuilder::default();
        builder.push_slice(self, range);
        builder.finish().unwrap_or_default()
    }

    fn segment_at(&self, offset: usize) -> usize {
        self.segments.partition_point(|segment| segment.start <= offset).saturating_sub(1)
    }
}

#[derive(Clone, Default)]
pub struct TextBuilder {
    bytes: Vec<u8>,
    segments: Vec<Segment>,
}

/// Past this many segments, further text keeps the last origin, which bounds memory.
const MAX_SEGMENTS: usize = limits::TEMPLATE_OUTPUT / 32;

impl TextBuilder {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Copies a part of `text` with its origins.
    pub fn push_slice(&mut self, text: &Text, range: Range<usize>) {
        let Some(bytes) = text.as_str().as_bytes().get(range.clone()) else { return };
        let covering = text.segments.iter().skip(text.segment_at(range.start));
        for segment in covering.take_while(|segment| segment.start < range.end.max(range.start + 1)) {
            let from = segment.start.max(range.start);
            self.mark(self.bytes.len() + from - range.start, text.origin_at(from), segment.verbatim);
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// Adds what the action at `origin` printed.
    pub fn push_generated(&mut self, bytes: &[u8], origin: Origin) {
        self.mark(self.bytes.len(), origin, false);
        self.bytes.extend_from_slice(bytes);
    }

    /// Adds text for which nobody will ask where it came from.
    pub fn push_untraced(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub fn finish(self) -> Result<Text> {
        let segments = self.segments;
        match String::from_utf8(self.bytes) {
            Ok(content) => Ok(Text { content: Content::Own(content), segments }),
            Err(error) => {
                let place = Text { content: Content::default(), segments }.origin_at(error.utf8_error().valid_up_to());
                Err(Diagnostic::new("this produces bytes that are not UTF-8 text")
                    .at(&place)
                    .hint("encode binary data, for example with `b64enc`"))
            }
        }
    }

    fn mark(&mut self, start: usize, origin: Origin, verbatim: bool) {
        if self.segments.len() < MAX_SEGMENTS {
            self.segments.push(Segment { start, origin, verbatim });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_survive_slicing_and_generated_text() {
        let part = Text::of(&Source::new("a.yaml", "one\n---\ntwo\nthree\n")).slice(8..18);
        let mut builder = TextBuilder::default();
        builder.push_generated(b"x\ny\nz\n", part.origin_at(0));
        builder.push_slice(&part, 4..10);
        let text = builder.finish().unwrap();
        assert_eq!(text.as_str(), "x\ny\nz\nthree\n");
        assert_eq!(text.origin_at(4).to_string(), "a.yaml:3");
        assert_eq!((text.origin_at(8).line(), text.origin_at(8).column()), (4, 3));
    }
}
