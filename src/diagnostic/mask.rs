//! Hides secrets by value. Whatever resolves a secret registers it, and the program's one output
//! path calls [`apply`], so no other code has to remember.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use super::spellings;

pub const MASK: &str = "********";
/// From this length on, a secret is hidden even inside a longer word.
pub(super) const DISTINCTIVE: usize = 8;
/// Below this length, a secret is hidden only where it is a whole field.
const WORD: usize = 4;
/// A longer text is looked for in pieces of this length, so that neither memory nor a search grows with it faster than
/// the text itself.
const PIECE: usize = u64::BITS as usize;

static REGISTRY: LazyLock<RwLock<Masks>> = LazyLock::new(RwLock::default);

fn registry() -> RwLockReadGuard<'static, Masks> {
    REGISTRY.read().unwrap_or_else(PoisonError::into_inner)
}

/// Hides `secret` in all later output, also in the encodings that templates can give it.
pub fn register(secret: &str) {
    register_bytes(secret.as_bytes());
}

pub fn register_bytes(secret: &[u8]) {
    REGISTRY.write().unwrap_or_else(PoisonError::into_inner).add(secret);
}

/// `text` with every registered secret hidden.
pub fn apply(text: &str) -> Cow<'_, str> {
    registry().hide(text)
}

/// Whether `text` is one secret and nothing else.
pub fn is_secret(text: &str) -> bool {
    let masks = registry();
    masks.whole.contains(&masks.hasher.hash_one(text.trim()))
}

/// Whether a field's value is a secret, even a short one, or contains one.
pub fn holds_secret(field: &str) -> bool {
    is_secret(field) || matches!(apply(field), Cow::Owned(_))
}

/// Values so common that hiding them would garble output and give them away.
pub fn is_trivial(value: &str) -> bool {
    let words = ["", "true", "false", "null", "yes", "no", "on", "off", "none"];
    words.iter().any(|word| value.eq_ignore_ascii_case(word))
        || value.len() <= 2 && value.bytes().all(|byte| byte.is_ascii_digit())
}

/// Texts are kept as hashes under a random key.
#[derive(Default)]
pub struct Masks {
    /// Nothing says that these are passwords. So that a user's name garbles no longer word, more of them count as short.
    may_be_common: bool,
    hasher: RandomState,
    added: HashSet<u64>,
    whole: HashSet<u64>,
    pieces: HashSet<u64>,
    /// By the [`slot`] of a piece, a bit for each length that pieces with such a start have.
    lengths: Vec<u64>,
    /// Some secret has a space, at which YAML may fold its line.
    may_be_folded: bool,
}

fn slot(start: [u8; WORD]) -> usize {
    (u32::from_le_bytes(start).wrapping_mul(0x9e37_79b1) >> u16::BITS) as usize
}

impl Masks {
    /// Masks apart from the registered ones, for values that are hidden in some texts only.
    pub fn local<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut masks = Self { may_be_common: true, ..Self::default() };
        for value in values {
            masks.add(value);
        }
        masks
    }

    fn add(&mut self, secret: &[u8]) {
        let text = String::from_utf8_lossy(secret);
        let trimmed = text.trim();
        if is_trivial(trimmed) || !self.added.insert(self.hasher.hash_one(secret)) {
            return;
        }
        self.whole.insert(self.hasher.hash_one(trimmed));
        if trimmed.len() < WORD {
            return;
        }

        self.may_be_folded |= trimmed.contains(' ');
        self.lengths.resize(1 << u16::BITS, 0);
        spellings::for_each(secret, &mut |spelling| {
            let spelling = spelling.as_bytes();
            // The last piece overlaps the one before it.
            let last = &spelling[spelling.len().saturating_sub(PIECE)..];
            for piece in spelling.chunks_exact(PIECE).chain([last]) {
                let Some(start) = piece.first_chunk() else { continue };
                self.lengths[slot(*start)] |= 1 << (piece.len() - 1);
                self.pieces.insert(self.hasher.hash_one(piece));
            }
        });
    }

    /// Where secrets stand, in the order of their starts. The places may overlap.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let bytes = text.as_bytes();
        let distinctive = if self.may_be_common { DISTINCTIVE * 3 / 2 } else { DISTINCTIVE };
        let mut found = Vec::new();
        for (start, first) in bytes.array_windows().enumerate() {
            let mut lengths = self.lengths.get(slot(*first)).copied().unwrap_or_default();
            while let Some(longest) = lengths.checked_ilog2() {
                lengths ^= 1 << longest;
                let end = start + longest as usize + 1;
                if !bytes.get(start..end).is_some_and(|piece| self.pieces.contains(&self.hasher.hash_one(piece))) {
                    continue;
                }
                let place = text.floor_char_boundary(start)..text.ceil_char_boundary(end);
                if place.len() >= distinctive || stands_alone(text, &place) {
                    found.push(place);
                    break;
                }
            }
        }
        found
    }

    /// The same for secrets that run over a line end where they have a space.
    fn find_folded(&self, text: &str) -> Vec<Range<usize>> {
        let mut joined = String::with_capacity(text.len());
        // Where each line starts in `joined`, and how much has been left out before it.
        let mut starts = Vec::new();
        let mut read = 0;
        for line in text.split('\n') {
            let content = line.trim_start();
            starts.push((joined.len(), read + line.len() - content.len() - joined.len()));
            joined.extend([content, " "]);
            read += line.len() + 1;
        }

        let original = |at: usize| at + starts[starts.partition_point(|(start, _)| *start <= at) - 1].1;
        let back = |place: Range<usize>| original(place.start)..text.len().min(original(place.end - 1) + 1);
        self.find(&joined).into_iter().map(back).collect()
    }

    pub fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.pieces.is_empty() {
            return Cow::Borrowed(text);
        }
        let mut found = self.find(text);
        if self.may_be_folded && text.contains('\n') {
            found.extend(self.find_folded(text));
            found.sort_by_key(|place| place.start);
        }
        if found.is_empty() {
            return Cow::Borrowed(text);
        }

        let mut out = String::new();
        let mut done = 0;
        for place in found {
            if place.start > done || out.is_empty() {
                out.extend([&text[done..place.start], MASK]);
            }
            done = done.max(place.end);
        }
        Cow::Owned(out + &text[done..])
    }
}

fn stands_alone(text: &str, place: &Range<usize>) -> bool {
    // The `n` of an escaped newline, and the `m` that ends a colour code, belong to no word.
    let before = &text[..place.start];
    let is_parameter = |letter: char| letter.is_ascii_digit() || letter == ';';
    let after_colour =
        before.strip_suffix('m').is_some_and(|code| code.trim_end_matches(is_parameter).ends_with("\x1b["));
    let starts_word = after_colour || before.ends_with("\\n") || !before.ends_with(char::is_alphanumeric);
    starts_word && !text[place.end..].starts_with(char::is_alphanumeric)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    fn masked(secrets: &[&str], text: &str) -> String {
        let mut masks = Masks::default();
        secrets.iter().for_each(|secret| masks.add(secret.as_bytes()));
        masks.hide(text).into_owned()
    }

    #[test]
    fn a_secret_is_hidden_in_plain_text_json_and_urls() {
        let text = r#"a"b&c-long "a\"b\u0026c-long" a%22b%26c%2Dlong"#;
        assert_eq!(masked(&["a\"b&c-long"], text), r#"******** "********" ********"#);
    }

    #[test]
    fn a_secret_is_hidden_at_any_position_in_base64() {
        for prefix in ["", "u", "u:", "us:"] {
            let encoded = STANDARD.encode(format!("{prefix}tawny-feather@db"));
            assert!(masked(&["tawny-feather"], &encoded).contains(MASK), "{encoded}");
        }
    }

    #[test]
    fn each_line_of_a_key_is_hidden_when_it_is_indented() {
        assert_eq!(masked(&["first-line\nsecond-line\n"], "  first-line\n  second-line"), "  ********\n  ********");
    }

    #[test]
    fn a_secret_is_hidden_in_each_form_that_a_template_function_gives_it() {
        for (function, form) in [
            ("urlquery", "Tern+%3C%C3%A9%3E%2F%2742%27~%01."),
            ("urlJoin", "Tern%20%3C%C3%A9%3E/%2742%27~%01."),
            ("quote", r"Tern <é>/'42'~\x01."),
            ("printf %+q", r"Tern <\u00e9>/'42'~\x01."),
            ("toJson", r"Tern \u003cé\u003e/'42'~\u0001."),
            ("html", "Tern &lt;é&gt;/&#39;42&#39;~\x01."),
            ("js", r"Tern \u003Cé\u003E/\'42\'~\u0001."),
            ("regexQuoteMeta", "Tern <é>/'42'~\x01\\."),
            ("swapcase", "tERN <É>/'42'~\x01."),
            ("printf %x", "5465726e203cc3a93e2f273432277e012e"),
            ("b32enc", "KRSXE3RAHTB2SPRPE42DEJ36AEXA===="),
            ("b64enc twice", "VkdWeWJpQTh3NmsrTHljME1pZCtBUzQ9"),
            ("b64enc, urlquery", "VGVybiA8w6k%2BLyc0Mid%2BAS4%3D"),
            ("urlquery, b64enc", "VGVybislM0MlQzMlQTklM0UlMkYlMjc0MiUyN34lMDEu"),
        ] {
            assert_eq!(masked(&["Tern <é>/'42'~\x01."], &format!("a: {form};")), "a: ********;", "{function}");
        }
    }

    #[test]
    fn a_phrase_is_hidden_where_yaml_folds_it() {
        let text = "é:\n  key: one two\n    three four\n  next: é\n";
        assert_eq!(masked(&["one two three four"], text), "é:\n  key: ********\n  next: é\n");
    }

    #[test]
    fn a_long_secret_is_hidden_whole_and_costs_a_hash_for_each_piece() {
        let secret: String = (0..20_000).map(|number| format!("{number}é")).collect();
        let mut masks = Masks::default();
        masks.add(secret.as_bytes());
        assert_eq!(masks.hide(&format!("<{secret}>")), "<********>");
        assert!(masks.pieces.len() < 2 * secret.len());
    }

    #[test]
    fn a_binary_secret_is_hidden_in_base64() {
        let mut masks = Masks::default();
        masks.add(b"\xff\xfe\x00\x01key\x80");
        assert_eq!(masks.hide("data: //4AAWtleYA="), "data: ********");
    }

    #[test]
    fn overlapping_secrets_leave_no_rest() {
        assert_eq!(masked(&["abcdefgh", "efghijklmn"], "x abcdefghijklmn y"), "x ******** y");
    }

    #[test]
    fn short_secrets_do_not_garble_other_text() {
        assert_eq!(
            masked(&["1", "true", "ab", "rele"], "1 release: true, about rele"),
            "1 release: true, about ********"
        );
    }
}
