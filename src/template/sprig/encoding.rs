//! Base 64, base 32 and checksums.

use data_encoding::{BASE32, BASE64, DecodeKind, Encoding};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};

use crate::template::functions::{Function, ok};

pub(super) const FUNCTIONS: &[Function] = &[
    ("b64enc", "s", |a| ok(BASE64.encode(a.bytes(0)))),
    ("b32enc", "s", |a| ok(BASE32.encode(a.bytes(0)))),
    // Sprig gives the text of the error as the result.
    ("b64dec", "s", |a| ok(decode_base64(a.bytes(0)).unwrap_or_else(Vec::from))),
    ("b32dec", "s", |a| ok(decode(&BASE32, "base32", a.bytes(0)).unwrap_or_else(Vec::from))),
    ("sha1sum", "s", |a| ok(hex::encode(Sha1::digest(a.bytes(0))))),
    ("sha256sum", "s", |a| ok(hex::encode(Sha256::digest(a.bytes(0))))),
    ("sha512sum", "s", |a| ok(hex::encode(Sha512::digest(a.bytes(0))))),
    ("adler32sum", "s", |a| ok(adler2::adler32_slice(a.bytes(0)).to_string())),
];

pub(super) fn decode_base64(text: &[u8]) -> Result<Vec<u8>, String> {
    decode(&BASE64, "base64", text)
}

/// Decodes as Go does: line breaks and spare bits pass, and nothing may follow the padding.
fn decode(encoding: &Encoding, name: &str, text: &[u8]) -> Result<Vec<u8>, String> {
    let illegal = |position| format!("illegal {name} data at input byte {position}");
    let mut rules = encoding.specification();
    (rules.check_trailing_bits, rules.ignore) = (false, "\r\n".to_owned());
    let end = text.iter().position(|byte| !rules.symbols.as_bytes().contains(byte) && !b"\r\n".contains(byte));
    let stray = end.and_then(|end| (end..text.len()).find(|at| !b"=\r\n".contains(&text[*at])));
    let symbols = |end: &usize| text[..*end].iter().filter(|byte| !b"\r\n".contains(byte)).count();
    let early_padding = end.filter(|end| symbols(end) % (if name == "base64" { 4 } else { 8 }) < 2);
    if let Some(position) = early_padding.or(stray) {
        return Err(illegal(position));
    }
    rules.encoding().map_err(|error| error.to_string())?.decode(text).map_err(|error| match (error.kind, end) {
        (DecodeKind::Length, Some(_)) => illegal(text.len()),
        _ => illegal(error.position),
    })
}
