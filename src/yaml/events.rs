//! A safe view of libyaml's event parser, the ancestor of Go's.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

pub enum Event {
    StreamEnd,
    /// The start of the stream, or either end of a document.
    Boundary,
    Alias(String),
    Scalar {
        anchor: Option<String>,
        tag: Option<String>,
        text: String,
        plain: bool,
    },
    SequenceStart {
        anchor: Option<String>,
    },
    MappingStart {
        anchor: Option<String>,
    },
    CollectionEnd,
}

pub struct SyntaxError {
    pub problem: String,
    pub offset: usize,
    /// What was being read, and where that began.
    pub context: Option<(String, usize)>,
}

pub struct Parser<'input> {
    // Boxed because libyaml keeps a pointer to the parser inside it.
    raw: Box<MaybeUninit<unsafe_libyaml::yaml_parser_t>>,
    input: PhantomData<&'input str>,
}

impl<'input> Parser<'input> {
    pub fn new(input: &'input str) -> Self {
        let mut raw = Box::<unsafe_libyaml::yaml_parser_t>::new_uninit();
        // SAFETY: `initialize` fills the whole parser and cannot fail, and `input` outlives it.
        unsafe {
            let _ = unsafe_libyaml::yaml_parser_initialize(raw.as_mut_ptr());
            unsafe_libyaml::yaml_parser_set_encoding(raw.as_mut_ptr(), unsafe_libyaml::YAML_UTF8_ENCODING);
            unsafe_libyaml::yaml_parser_set_input_string(raw.as_mut_ptr(), input.as_ptr(), input.len() as u64);
        }
        Self { raw, input: PhantomData }
    }

    /// The next event and its byte offset.
    pub fn next_event(&mut self) -> Result<(Event, usize), SyntaxError> {
        let mut event = MaybeUninit::<unsafe_libyaml::yaml_event_t>::uninit();
        // SAFETY: the parser is initialised; on success so is the event, which is read before it is freed.
        unsafe {
            if unsafe_libyaml::yaml_parser_parse(self.raw.as_mut_ptr(), event.as_mut_ptr()).fail {
                return Err(syntax_error(self.raw.assume_init_ref()));
            }
            let result = (convert(event.assume_init_ref()), event.assume_init_ref().start_mark.index as usize);
            unsafe_libyaml::yaml_event_delete(event.as_mut_ptr());
            Ok(result)
        }
    }
}

impl Drop for Parser<'_> {
    fn drop(&mut self) {
        // SAFETY: initialised in `new`, and freed only here.
        unsafe { unsafe_libyaml::yaml_parser_delete(self.raw.as_mut_ptr()) }
    }
}

/// # Safety
/// `pointer` is null or points at a string that ends in NUL.
unsafe fn string(pointer: *const c_char) -> Option<String> {
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// # Safety
/// The parser has just failed.
unsafe fn syntax_error(parser: &unsafe_libyaml::yaml_parser_t) -> SyntaxError {
    let offset = if parser.error == unsafe_libyaml::YAML_READER_ERROR {
        parser.problem_offset
    } else {
        parser.problem_mark.index
    };
    let (problem, context) = unsafe { (string(parser.problem.cast()), string(parser.context.cast())) };
    SyntaxError {
        problem: problem.unwrap_or_else(|| "unreadable text".to_owned()),
        offset: offset as usize,
        context: context.map(|context| (context, parser.context_mark.index as usize)),
    }
}

/// # Safety
/// `event` came from a successful parse, so its type names the union member that is set.
unsafe fn convert(event: &unsafe_libyaml::yaml_event_t) -> Event {
    unsafe {
        match event.type_ {
            unsafe_libyaml::YAML_STREAM_START_EVENT
            | unsafe_libyaml::YAML_DOCUMENT_START_EVENT
            | unsafe_libyaml::YAML_DOCUMENT_END_EVENT => Event::Boundary,
            unsafe_libyaml::YAML_ALIAS_EVENT => {
                Event::Alias(string(event.data.alias.anchor.cast()).unwrap_or_default())
            }
            unsafe_libyaml::YAML_SCALAR_EVENT => {
                let scalar = &event.data.scalar;
                let bytes = std::slice::from_raw_parts(scalar.value, scalar.length as usize);
                Event::Scalar {
                    anchor: string(scalar.anchor.cast()),
                    tag: string(scalar.tag.cast()),
                    text: str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into(), str::to_owned),
                    plain: scalar.style == unsafe_libyaml::YAML_PLAIN_SCALAR_STYLE,
                }
            }
            unsafe_libyaml::YAML_SEQUENCE_START_EVENT => {
                Event::SequenceStart { anchor: string(event.data.sequence_start.anchor.cast()) }
            }
            unsafe_libyaml::YAML_MAPPING_START_EVENT => {
                Event::MappingStart { anchor: string(event.data.mapping_start.anchor.cast()) }
            }
            unsafe_libyaml::YAML_SEQUENCE_END_EVENT | unsafe_libyaml::YAML_MAPPING_END_EVENT => Event::CollectionEnd,
            _ => Event::StreamEnd,
        }
    }
}
