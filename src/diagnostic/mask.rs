//! Hides secrets by value. Whatever resolves a secret registers it, and the program's one output
//! path calls [`apply`], so no other code has to remember.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub const MASK: &str = "********";
/// From this length on, a secret is hidden even inside a longer word.
const DISTINCTIVE: usize = 8;
/// Below this length, a secret is hidden only where it is a whole field.
const WORD: usize = 4;

static REGISTRY: LazyLock<Mutex<Masks>> = LazyLock::new(Mutex::default);

fn registry() -> MutexGuard<'static, Masks> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Hides `secret` in all later output, also in its usual encodings.
pub fn register(secret: &str) {
    registry().add(secret);
}

/// `text` with every registered secret hidden.
pub fn apply(text: &str) -> Cow<'_, str> {
    let matchers = registry().matchers();
    hide(&matchers, text)
}

/// Whether `text` is one secret and nothing else.
pub fn is_secret(text: &str) -> bool {
    registry().whole.contains(text.trim())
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

#[derive(Default)]
struct Masks {
    whole: BTreeSet<String>,
    patterns: BTreeSet<String>,
    /// The patterns that no matcher has yet.
    fresh: Vec<String>,
    /// The patterns of each matcher.
    batches: Vec<Vec<String>>,
    matchers: Arc<Vec<AhoCorasick>>,
}

impl Masks {
    fn add(&mut self, secret: &str) {
        let trimmed = secret.trim();
        if is_trivial(trimmed) {
            return;
        }
        self.whole.insert(trimmed.to_owned());
        if trimmed.len() < WORD {
            return;
        }
        self.fresh.extend(spellings(secret).into_iter().filter(|form| self.patterns.insert(form.clone())));
    }

    /// Secrets arrive release by release. Only batches of like size are merged, so each is compiled a few times.
    fn matchers(&mut self) -> Arc<Vec<AhoCorasick>> {
        if !self.fresh.is_empty() {
            let (mut batch, matchers) = (std::mem::take(&mut self.fresh), Arc::make_mut(&mut self.matchers));
            while let Some(older) = self.batches.pop_if(|older| older.len() <= 2 * batch.len()) {
                batch.extend(older);
                matchers.pop();
            }
            match AhoCorasick::new(&batch) {
                Ok(matcher) => {
                    matchers.push(matcher);
                    self.batches.push(batch);
                }
                Err(_) => self.fresh = batch,
            }
        }
        self.matchers.clone()
    }
}

/// The forms in which a secret turns up: quoted, escaped, indented line by line, or in base64.
fn spellings(secret: &str) -> Vec<String> {
    let trimmed = secret.trim();
    let escape = |text: &str| serde_json::to_string(text).map(|json| json[1..json.len() - 1].to_owned());
    let json = escape(trimmed).unwrap_or_default();
    let go_json = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let mut forms = vec![trimmed.to_owned(), trimmed.replace('\'', "''"), STANDARD.encode(secret)];
    forms.extend([escape(&json), escape(&go_json)].into_iter().flatten());
    forms.extend([json, go_json, utf8_percent_encode(trimmed, NON_ALPHANUMERIC).to_string()]);
    forms.extend(trimmed.lines().map(str::trim).filter(|line| line.len() >= DISTINCTIVE).map(str::to_owned));
    // Inside longer base64 a secret has three alignments; the edges depend on its neighbours.
    for (shift, shared) in [(0, 0), (1, 2), (2, 3)] {
        let encoded = STANDARD_NO_PAD.encode([&[0, 0][..shift], trimmed.as_bytes()].concat());
        let stable = encoded.get(shared..(shift + trimmed.len()) * 4 / 3).unwrap_or_default();
        if stable.len() >= DISTINCTIVE {
            forms.push(stable.to_owned());
        }
    }
    forms
}

fn hide<'a>(matchers: &[AhoCorasick], text: &'a str) -> Cow<'a, str> {
    let stands_alone = |start: usize, end: usize| {
        // The `n` of an escaped newline, and the `m` that ends a colour code, belong to no word.
        let before = &text[..start];
        let after_escape = before.ends_with("\\n")
            || before.strip_suffix('m').is_some_and(|code| code.trim_end_matches(char::is_numeric).ends_with("\x1b["));
        (after_escape || !before.ends_with(char::is_alphanumeric)) && !text[end..].starts_with(char::is_alphanumeric)
    };
    let mut found: Vec<(usize, usize)> = matchers
        .iter()
        .flat_map(|matcher| matcher.find_overlapping_iter(text))
        .filter(|hit| hit.len() >= DISTINCTIVE || stands_alone(hit.start(), hit.end()))
        .map(|hit| (hit.start(), hit.end()))
        .collect();
    if found.is_empty() {
        return Cow::Borrowed(text);
    }
    found.sort_unstable();
    let (mut out, mut done) = (String::new(), 0);
    for (start, end) in found {
        if start >= done {
            out.push_str(&text[done..start]);
            out.push_str(MASK);
        }
        done = done.max(end);
    }
    Cow::Owned(out + &text[done..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(secrets: &[&str], text: &str) -> String {
        let mut masks = Masks::default();
        secrets.iter().for_each(|secret| masks.add(secret));
        hide(&masks.matchers(), text).into_owned()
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
    fn secrets_that_arrive_between_outputs_all_stay_hidden() {
        let (mut masks, mut text) = (Masks::default(), String::new());
        for number in 1..=100 {
            masks.add(&format!("secret-{number:03}"));
            text += &format!("secret-{number:03} ");
            assert_eq!(hide(&masks.matchers(), &text), format!("{MASK} ").repeat(number));
        }
        assert!(masks.batches.len() < 10);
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
