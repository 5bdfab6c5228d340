//! Finds secrets in a text by their value.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;

use super::{MASK, is_trivial, spellings};

/// From this length on, a secret is found even inside a longer word.
pub(super) const LONG: usize = 8;
/// Below this length, a secret is found only where it is a whole field.
const WORD: usize = 4;
/// A longer text is looked for in pieces of this length, so that neither memory nor a search grows with it faster than
/// the text itself.
const PIECE: usize = u64::BITS as usize;
const SLOT_BITS: u32 = 12;

/// Which secrets count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    /// Those that nothing else would equal by chance.
    Distinctive,
    /// Also short ones, plain words, and the ordinary lines of a secret file.
    All,
}

/// Whether it may well stand elsewhere as the name of a product, a user or an environment.
pub fn is_common(secret: &str) -> bool {
    let is_all = |case: fn(&u8) -> bool| secret.len() < 2 * LONG && secret.as_bytes().iter().all(case);
    secret.len() < LONG || is_all(u8::is_ascii_lowercase) || is_all(u8::is_ascii_uppercase)
}

/// Whether a line looks like part of a key, and not like a setting.
fn has_key_material(line: &str) -> bool {
    let mut words = line.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+/".contains(letter));
    words.any(|word| word.len() >= 2 * LONG && word.contains(|letter: char| letter.is_ascii_digit()))
}

/// Texts are kept as hashes under a random key.
fn hash(bytes: &[u8]) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(bytes)
}

#[derive(Default)]
pub struct Masks {
    added: HashSet<(u64, Reach)>,
    whole: HashSet<u64>,
    /// Each with the least reach that finds it.
    pieces: HashMap<u64, Reach>,
    /// By the [`slot`] of a piece, a bit for each length that pieces with such a start have.
    lengths: Vec<u64>,
    /// Some secret has a space, at which YAML may fold its line.
    may_be_folded: bool,
}

fn slot(start: [u8; WORD]) -> usize {
    (u32::from_le_bytes(start).wrapping_mul(0x9e37_79b1) >> (u32::BITS - SLOT_BITS)) as usize
}

impl Masks {
    pub fn is_empty(&self) -> bool {
        self.whole.is_empty()
    }

    pub fn is_whole(&self, text: &str) -> bool {
        !self.is_empty() && self.whole.contains(&hash(text.trim().as_bytes()))
    }

    /// No smaller reach than `least` finds it.
    pub fn add(&mut self, secret: &[u8], least: Reach) {
        let text = String::from_utf8_lossy(secret);
        let trimmed = text.trim();
        if is_trivial(trimmed) || !self.added.insert((hash(secret), least)) {
            return;
        }
        self.whole.insert(hash(trimmed.as_bytes()));
        if trimmed.len() < WORD {
            return;
        }

        self.may_be_folded |= trimmed.contains(' ');
        self.lengths.resize(1 << SLOT_BITS, 0);
        let lines = trimmed.lines().map(str::trim).filter(|line| line.len() < trimmed.len());
        let settings: HashSet<&str> = lines.filter(|line| !has_key_material(line)).collect();
        spellings::for_each(secret, &mut |spelling| {
            let is_ordinary = is_common(spelling) || settings.contains(spelling);
            self.add_spelling(spelling.as_bytes(), if is_ordinary { Reach::All } else { least });
        });

        // `tpl` takes it for a template, and names what it does not know.
        let actions = trimmed.split("{{").skip(1).map(|rest| rest.split_once("}}").map_or(rest, |(action, _)| action));
        for word in actions.flat_map(|action| action.split(|letter: char| !letter.is_alphanumeric() && letter != '_')) {
            self.add_spelling(word.as_bytes(), Reach::All);
        }
    }

    fn add_spelling(&mut self, spelling: &[u8], reach: Reach) {
        // The last piece overlaps the one before it.
        let last = &spelling[spelling.len().saturating_sub(PIECE)..];
        for piece in spelling.chunks_exact(PIECE).chain([last]) {
            let Some(start) = piece.first_chunk() else { continue };
            self.lengths[slot(*start)] |= 1 << (piece.len() - 1);
            self.add_piece(hash(piece), reach);
        }
    }

    fn add_piece(&mut self, piece: u64, reach: Reach) {
        self.pieces.entry(piece).and_modify(|least| *least = reach.min(*least)).or_insert(reach);
    }

    pub fn absorb(&mut self, other: &Self) {
        self.whole.extend(&other.whole);
        other.pieces.iter().for_each(|(piece, reach)| self.add_piece(*piece, *reach));
        self.lengths.resize(self.lengths.len().max(other.lengths.len()), 0);
        self.lengths.iter_mut().zip(&other.lengths).for_each(|(own, more)| *own |= more);
        self.may_be_folded |= other.may_be_folded;
    }

    /// Where secrets stand. The places may overlap.
    pub fn find(&self, text: &str, reach: Reach) -> Vec<Range<usize>> {
        self.find_also_folded(text, |text| self.scan(text, reach, LONG))
    }

    /// A field may also be a very short secret as a whole.
    pub fn find_in_field(&self, field: &str, reach: Reach) -> Vec<Range<usize>> {
        let mut found = self.find(field, reach);
        if reach == Reach::All && field.trim().len() < WORD && self.is_whole(field) {
            found.push(0..field.len());
        }
        found
    }

    /// Where nothing says that these are passwords. So that a user's name garbles no longer word, more count as short.
    pub fn find_as_words(&self, text: &str, reach: Reach) -> Vec<Range<usize>> {
        self.find_also_folded(text, |text| self.scan(text, reach, LONG * 3 / 2))
    }

    fn find_also_folded(&self, text: &str, scan: impl Fn(&str) -> Vec<Range<usize>>) -> Vec<Range<usize>> {
        if self.pieces.is_empty() {
            return Vec::new();
        }
        let mut found = scan(text);
        if self.may_be_folded && text.contains('\n') {
            found.extend(find_folded(text, scan));
        }
        found
    }

    fn scan(&self, text: &str, reach: Reach, long: usize) -> Vec<Range<usize>> {
        let bytes = text.as_bytes();
        let is_piece = |piece: &[u8]| self.pieces.get(&hash(piece)).is_some_and(|least| *least <= reach);
        let mut found = Vec::new();
        for (start, first) in bytes.array_windows().enumerate() {
            let mut lengths = self.lengths.get(slot(*first)).copied().unwrap_or_default();
            while let Some(longest) = lengths.checked_ilog2() {
                lengths ^= 1 << longest;
                let end = start + longest as usize + 1;
                if !bytes.get(start..end).is_some_and(is_piece) {
                    continue;
                }
                let place = text.floor_char_boundary(start)..text.ceil_char_boundary(end);
                if place.len() >= long || stands_alone(text, &place) {
                    found.push(place);
                    break;
                }
            }
        }
        found
    }
}

/// Secrets that run over a line end where they have a space.
fn find_folded(text: &str, scan: impl Fn(&str) -> Vec<Range<usize>>) -> Vec<Range<usize>> {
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
    scan(&joined).into_iter().map(back).collect()
}

/// In order, and with those made one that touch.
pub fn joined(mut places: Vec<Range<usize>>) -> Vec<Range<usize>> {
    places.sort_by_key(|place| place.start);
    places.dedup_by(|next, before| {
        let touches = next.start <= before.end;
        if touches {
            before.end = before.end.max(next.end);
        }
        touches
    });
    places
}

fn replaced(text: &str, places: Vec<Range<usize>>, by: impl Fn(&str) -> String) -> String {
    let mut out = String::new();
    let mut done = 0;
    for place in joined(places) {
        out.extend([&text[done..place.start], &by(&text[place.clone()])]);
        done = place.end;
    }
    out + &text[done..]
}

pub fn hide(text: &str, places: Vec<Range<usize>>) -> Cow<'_, str> {
    if places.is_empty() { text.into() } else { replaced(text, places, |_| MASK.to_owned()).into() }
}

/// One for each line of `text`.
pub fn hide_lines(text: &str, places: Vec<Range<usize>>) -> Vec<String> {
    let each_line = |secret: &str| {
        Vec::from_iter(secret.split('\n').map(|line| if line.is_empty() { line } else { MASK })).join("\n")
    };
    replaced(text, places, each_line).split('\n').map(str::to_owned).collect()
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
        secrets.iter().for_each(|secret| masks.add(secret.as_bytes(), Reach::Distinctive));
        hide(text, masks.find(text, Reach::All)).into_owned()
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
            ("a schema's error", r"Tern <é>/\'42\'~\x01."),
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
        masks.add(secret.as_bytes(), Reach::Distinctive);
        assert_eq!(joined(masks.find(&format!("<{secret}>"), Reach::All)), vec![1..secret.len() + 1; 1]);
        assert!(masks.pieces.len() < 2 * secret.len());
    }

    #[test]
    fn a_binary_secret_is_hidden_in_base64() {
        let mut masks = Masks::default();
        masks.add(b"\xff\xfe\x00\x01key\x80", Reach::Distinctive);
        let text = "data: //4AAWtleYA=";
        assert_eq!(hide(text, masks.find(text, Reach::Distinctive)), "data: ********");
    }

    #[test]
    fn only_what_nothing_equals_by_chance_is_distinctive() {
        for (secret, text, is_distinctive) in [
            ("keycloak", "keycloak", false),
            ("keycloak", "a2V5Y2xvYWs=", true),
            ("pw-123", "pw-123", false),
            ("plover-42", "plover-42", true),
            ("enabled: true\nkey: MIIEvQIBADANBgkqhkiG9w0B", "enabled: true", false),
            ("enabled: true\nkey: MIIEvQIBADANBgkqhkiG9w0B", "key: MIIEvQIBADANBgkqhkiG9w0B", true),
            ("x{{plover42", "function plover42", false),
        ] {
            let mut masks = Masks::default();
            masks.add(secret.as_bytes(), Reach::Distinctive);
            let found = [Reach::Distinctive, Reach::All].map(|reach| !masks.find(text, reach).is_empty());
            assert_eq!(found, [is_distinctive, true], "{text}");
        }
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
