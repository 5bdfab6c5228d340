//! Keeps what a hook or helm printed from making a report too large for whatever reads it.

use crate::diagnostic::mask;

/// Bytes of one text that are kept from its start, and from its end, where the cause of a failure tends to be.
const START: usize = 4 << 10;
const END: usize = 12 << 10;

/// `text` masked, and then without its middle if it is long.
pub fn excerpt(text: impl ToString) -> String {
    let text = mask::apply(&text.to_string()).into_owned();
    if text.len() <= START + END {
        return text;
    }
    let start = &text[..text.floor_char_boundary(START)];
    let end = &text[text.ceil_char_boundary(text.len() - END)..];
    format!("{start}\n… {} bytes are cut here, which the job's log has …\n{end}", text.len() - start.len() - end.len())
}
