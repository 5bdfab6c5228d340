//! Follows secrets through a chart's functions: what a function makes of a secret is one too.
//!
//! A secret is known by its value. Most functions leave it as it is, or spell it in a way that masking knows. Where it
//! goes into a call and does not come out, each part of the result is secret that was not in the rest of the arguments.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use data_encoding::BASE64;
use serde_json::Value as Json;

use crate::chart::Secrets;
use crate::diagnostic::mask::{Kind, MASK, Path, Reach, ReleaseSecrets};
use crate::template::go::{Args, Data, Dict, List, budget};

pub struct Follower<'a> {
    secrets: Secrets<'a>,
    /// The values of the Secrets that were looked up, in base64. A chart may list many and use none.
    looked_up: RefCell<HashSet<Box<[u8]>>>,
}

/// Whether the function only chooses or holds its arguments, runs a template, or gives what cannot be reversed.
fn makes_nothing_new(name: &str) -> bool {
    const NAMES: &str = "include indent nindent default required coalesce ternary dict list tuple set unset get dig \
        index pluck pick omit append prepend mustAppend mustPrepend push concat has hasKey without toString kindOf \
        typeOf lookup sha1sum sha256sum sha512sum adler32sum len";
    thread_local!(static KNOWN: HashSet<&'static str> = NAMES.split(' ').collect());
    KNOWN.with(|known| known.contains(name))
}

impl<'a> Follower<'a> {
    pub fn new(secrets: Secrets<'a>) -> Self {
        Self { secrets, looked_up: RefCell::default() }
    }

    fn known(&self) -> Option<&'a ReleaseSecrets> {
        match self.secrets {
            Secrets::Ignored => None,
            Secrets::Followed(known) | Secrets::Disguised(known, _) => Some(known),
        }
    }

    /// Hears of a Secret, or a list of them.
    pub fn looked_up(&self, found: &Json) {
        let all = found["items"].as_array().into_iter().flatten().chain([found]);
        let values = all.filter_map(|secret| secret["data"].as_object()).flat_map(|data| data.values());
        let values = values.filter_map(Json::as_str).filter(|value| !value.is_empty());
        self.looked_up.borrow_mut().extend(values.map(|value| value.as_bytes().into()));
    }

    /// Hears of a template's output, which may hold a looked-up value that no function has touched.
    pub fn wrote(&self, text: &str) {
        let (Secrets::Followed(known), looked_up) = (self.secrets, self.looked_up.borrow()) else { return };
        if looked_up.is_empty() {
            return;
        }
        for word in text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+/".contains(letter)) {
            let padded = format!("{word}{}", "=".repeat(word.len().wrapping_neg() % 4));
            if looked_up.contains(padded.as_bytes()) {
                copy(known, padded.as_bytes());
            }
        }
    }

    /// What is to stand in for `result`, if anything.
    pub fn called(&self, name: &str, args: &Args, result: &Data) -> Option<Data> {
        let known = self.known()?;
        let is_idle = !known.has_any() && self.looked_up.borrow().is_empty();
        if is_idle
            || !matches!(result, Data::Str(_) | Data::List(_) | Data::Map(_) | Data::Float(_))
            || makes_nothing_new(name)
        {
            return None;
        }

        if let Some(text) = result.as_bytes().filter(|_| args.rest(0).iter().any(|one| matches!(one, Data::Map(_)))) {
            self.wrote(&text.text());
        }

        let given = args.rest(0).iter().filter_map(Data::as_bytes);
        let is_looked_up = |bytes: &[u8]| self.looked_up.borrow().contains(bytes);
        let mut reads_a_secret = false;
        for bytes in given.clone().filter(|bytes| is_looked_up(bytes)) {
            reads_a_secret = true;
            copy(known, bytes);
        }
        let texts = Vec::from_iter(given.map(|bytes| bytes.text()));
        let found = |kind, reach| Vec::from_iter(texts.iter().flat_map(|text| known.found(kind, text, reach)));
        let (kind, entering) = match found(Kind::Given, Reach::All) {
            none if none.is_empty() => (Kind::Copied, found(Kind::Copied, Reach::All)),
            given => (Kind::Given, [given, found(Kind::Copied, Reach::All)].concat()),
        };
        if entering.is_empty() {
            return None;
        }

        let made = texts_in(result);
        let count = |text: &str| [Kind::Given, Kind::Copied].map(|kind| known.found(kind, text, Reach::All).len());
        let is_embedded = !texts.iter().any(|text| entering.contains(&text.trim()));
        let is_kept = entering.iter().all(|secret| made.iter().any(|text| text.contains(secret)))
            || is_embedded && matches!(&made[..], [text] if count(text).iter().sum::<usize>() >= entering.len());
        if is_kept {
            return None;
        }

        let is_distinctive = reads_a_secret
            || [Kind::Given, Kind::Copied].iter().any(|kind| !found(*kind, Reach::Distinctive).is_empty());
        if matches!(self.secrets, Secrets::Disguised(..)) {
            // A common word that comes from another is disguised already, or is no secret.
            return is_distinctive.then(|| disguised(result, known));
        }

        let masked = |text: &str| known.mask_field(text, Kind::Copied, Reach::All);
        let rest = Vec::from_iter(texts.iter().flat_map(|text| masked(text))).join("\n");
        for line in made.iter().flat_map(|text| masked(text)) {
            for part in line.split(MASK).filter(|part| part.contains(char::is_alphanumeric)) {
                budget::spend(rest.len() / 64 + part.len());
                if !rest.contains(part.trim_matches(|letter: char| !letter.is_alphanumeric())) {
                    known.add_within(
                        kind,
                        part.as_bytes(),
                        if is_distinctive { Reach::Distinctive } else { Reach::All },
                    );
                }
            }
        }
        None
    }
}

fn copy(known: &ReleaseSecrets, encoded: &[u8]) {
    known.add(Kind::Copied, &BASE64.decode(encoded).unwrap_or_default());
    known.add(Kind::Copied, encoded);
}

/// The strings and numbers in a function's result.
fn texts_in(data: &Data) -> Vec<String> {
    let mut texts = Vec::new();
    let mut pending = vec![data.clone()];
    let mut seen = HashSet::new();
    while let Some(data) = pending.pop() {
        match &data {
            Data::List(list) => pending.extend_from_slice(list.items()),
            Data::Map(map) if seen.insert(Rc::as_ptr(map)) => {
                pending.extend(map.entries().into_iter().map(|entry| entry.1))
            }
            Data::Str(bytes) => texts.push(bytes.text().into_owned()),
            Data::Float(number) => texts.push(number.to_string()),
            Data::Int(number, _) => texts.push(number.to_string()),
            _ => {}
        }
    }
    texts
}

/// A copy with other words for the short and common secrets in it.
fn disguised(data: &Data, known: &ReleaseSecrets) -> Data {
    if data.check_bounded().is_err() {
        return data.clone();
    }
    fn within(data: &Data, known: &ReleaseSecrets) -> Data {
        let other = match data {
            Data::Str(bytes) => str::from_utf8(bytes).ok().and_then(|text| known.disguised(text)).map(Data::from),
            Data::Float(number) => {
                known.disguised(&number.to_string()).and_then(|text| text.parse().ok()).map(Data::Float)
            }
            Data::Int(number, int_type) => {
                known.disguised(&number.to_string()).and_then(|text| Some(Data::Int(text.parse().ok()?, *int_type)))
            }
            Data::List(list) if list.as_bytes().is_none() => {
                Some(List::new(list.type_name(), list.items().iter().map(|item| within(item, known)).collect()).into())
            }
            Data::Map(map) => {
                let copy = Dict::of_type(map.map_type());
                map.entries().into_iter().for_each(|(key, item)| copy.insert(key, within(&item, known)));
                Some(copy.into())
            }
            _ => None,
        };
        other.unwrap_or_else(|| data.clone())
    }
    within(data, known)
}

/// Disguises what `values` has at `paths`.
pub fn disguise_values(values: &Rc<Dict>, known: &ReleaseSecrets, paths: &[Path]) {
    fn along(data: &Data, path: &[String], known: &ReleaseSecrets) -> Data {
        let Some((step, rest)) = path.split_first() else { return disguised(data, known) };
        match data {
            Data::Map(map) if let Some(item) = map.get(step.as_bytes()) => {
                map.insert(step.as_str().into(), along(&item, rest, known));
                data.clone()
            }
            Data::List(list) => {
                let mut items = list.items().to_vec();
                if let Some(item) = step.parse().ok().and_then(|index: usize| items.get_mut(index)) {
                    *item = along(item, rest, known);
                }
                List::new(list.type_name(), items).into()
            }
            _ => data.clone(),
        }
    }
    for path in paths {
        along(&Data::Map(values.clone()), path, known);
    }
}
