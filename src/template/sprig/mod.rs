//! The Sprig 3.3 functions, one file for each family.

mod case;
mod certificates;
mod crypto;
mod dates;
mod dicts;
mod encoding;
mod json;
mod keys;
mod lists;
mod logic;
mod numbers;
mod paths;
mod random;
mod regexes;
mod rsa;
mod semver;
mod stand_ins;
mod strings;
mod urls;

pub use keys::Keys;
pub(super) use paths::clean_path;
pub use regexes::translate as translate_go_pattern;
pub(super) use stand_ins::stand_in;

use super::functions::Function;

pub(super) const GROUPS: &[&[Function]] = &[
    case::FUNCTIONS,
    certificates::FUNCTIONS,
    crypto::FUNCTIONS,
    dates::FUNCTIONS,
    dicts::FUNCTIONS,
    encoding::FUNCTIONS,
    json::FUNCTIONS,
    lists::FUNCTIONS,
    logic::FUNCTIONS,
    numbers::FUNCTIONS,
    paths::FUNCTIONS,
    random::FUNCTIONS,
    regexes::FUNCTIONS,
    semver::FUNCTIONS,
    strings::FUNCTIONS,
    urls::FUNCTIONS,
];

/// Results that are kept for a run.
#[derive(Default)]
pub(super) struct Caches {
    master_keys: crypto::MasterKeys,
    patterns: regexes::Patterns,
    pub keys: Keys,
    spare_keys: keys::Spares,
}
