//! Hides secrets.
//!
//! [`Resolved`] says which values are secret, and text about a release is masked with its [`ReleaseSecrets`]. The
//! functions here know each login and each resolved secret of the process. They are a last net under whatever is
//! printed, and answer no question.

mod finder;
mod places;
mod release;
mod resolved;
mod spellings;

use std::borrow::Cow;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use self::finder::Masks;
pub use self::finder::{Reach, is_common};
pub use self::places::{Path, PlaceMarks, digest_of};
pub use self::release::{Kind, ReleaseSecrets};
pub use self::resolved::Resolved;
pub use self::spellings::{is_spelled_in, spellings_of};

pub const MASK: &str = "********";

static REGISTRY: LazyLock<RwLock<Masks>> = LazyLock::new(RwLock::default);

fn registry() -> RwLockReadGuard<'static, Masks> {
    REGISTRY.read().unwrap_or_else(PoisonError::into_inner)
}

/// Hides `secret` in all later output, also in the encodings that templates can give it.
pub fn register(secret: &str) {
    REGISTRY.write().unwrap_or_else(PoisonError::into_inner).add(secret.as_bytes(), Reach::Distinctive);
}

/// `text` with every registered secret hidden.
pub fn apply(text: &str) -> Cow<'_, str> {
    finder::hide(text, registry().find(text, Reach::All))
}

/// The same for a diff, which has hidden short and common secrets in their own places already.
pub fn distinctive(text: &str) -> Cow<'_, str> {
    finder::hide(text, registry().find(text, Reach::Distinctive))
}

/// Values so common that hiding them would garble output and give them away.
pub fn is_trivial(value: &str) -> bool {
    let words = ["", "true", "false", "null", "yes", "no", "on", "off", "none"];
    words.iter().any(|word| value.eq_ignore_ascii_case(word))
        || value.len() <= 2 && value.bytes().all(|byte| byte.is_ascii_digit())
}
