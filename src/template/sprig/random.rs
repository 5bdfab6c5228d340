//! Random strings and numbers, from a generator fit for secrets.

use data_encoding::BASE64;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::diagnostic::Result;
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::{Data, budget};

pub(super) const FUNCTIONS: &[Function] = &[
    ("randAlphaNum", "i", |a| text(a, u8::is_ascii_alphanumeric)),
    ("randAlpha", "i", |a| text(a, u8::is_ascii_alphabetic)),
    ("randNumeric", "i", |a| text(a, u8::is_ascii_digit)),
    ("randAscii", "i", |a| text(a, |_| true)),
    ("randBytes", "i", |a| ok(BASE64.encode(&(0..count(a)?).map(|_| rand::random()).collect::<Vec<u8>>()))),
    ("randInt", "ii", integer),
    ("shuffle", "s", shuffle),
    ("uuidv4", "", |_| ok(uuid())),
];

fn count(call: &Call) -> Result<usize> {
    let count = usize::try_from(call.int(0)).unwrap_or(0);
    budget::spend(count / 8);
    budget::check_output(count).map(|()| count)
}

fn text(call: &Call, allowed: fn(&u8) -> bool) -> Result<Data> {
    let (alphabet, mut rng): (Vec<u8>, _) = ((b' '..=b'~').filter(allowed).collect(), rand::rng());
    ok((0..count(call)?).filter_map(|_| alphabet.choose(&mut rng).copied()).collect::<Vec<u8>>())
}

fn integer(call: &Call) -> Result<Data> {
    let range = call.int(0)..call.int(1);
    if range.is_empty() {
        fail("the maximum must be greater than the minimum")
    } else {
        Ok(Data::int(rand::random_range(range)))
    }
}

fn shuffle(call: &Call) -> Result<Data> {
    let mut chars: Vec<char> = call.text(0).chars().collect();
    chars.shuffle(&mut rand::rng());
    ok(String::from_iter(chars))
}

fn uuid() -> String {
    let mut bytes: [u8; 16] = rand::random();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-")
}
