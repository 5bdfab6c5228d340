//! go-getter's `?checksum=`.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};

use crate::diagnostic::{Diagnostic, Result};

/// Each with the length of its digest in hexadecimal.
const KINDS: [(&str, usize); 4] = [("md5", 32), ("sha1", 40), ("sha256", 64), ("sha512", 128)];

#[derive(Debug, PartialEq)]
pub(super) struct Checksum {
    kind: &'static str,
    digest: String,
}

impl Checksum {
    /// `KIND:DIGEST`, or a digest whose length tells its kind.
    pub fn parse(text: &str) -> Result<Self> {
        let (named, digest) = text.split_once(':').map_or((None, text), |(kind, digest)| (Some(kind), digest));
        let fits = |(kind, length): &(&str, usize)| {
            digest.len() == *length && named.is_none_or(|named| named.eq_ignore_ascii_case(kind))
        };
        match KINDS.into_iter().find(fits) {
            Some((kind, _)) if hex::decode(digest).is_ok() => Ok(Self { kind, digest: digest.to_ascii_lowercase() }),
            _ => Err(Diagnostic::new(format!("`checksum={text}` is not valid"))
                .hint("write `sha256:` and the digest in hexadecimal; md5, sha1, sha512 and `file:URL` work too")),
        }
    }

    /// The entry for the file at `path` in a list such as SHA256SUMS, in the GNU or the BSD form.
    pub fn listed(list: &str, path: &str) -> Option<Self> {
        let is_ours = |name: &str| {
            path.ends_with(&format!("/{}", name.trim_start_matches(['*', '?', '/']).trim_start_matches("./")))
        };
        list.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [digest] => Self::parse(digest).ok(),
            [digest, name] if is_ours(name) => Self::parse(digest).ok(),
            [kind, name, "=", digest] if is_ours(name.trim_matches(['(', ')'])) => {
                Self::parse(&format!("{kind}:{digest}")).ok()
            }
            _ => None,
        })
    }

    pub fn check(&self, name: &str, content: &[u8]) -> Result<()> {
        let Self { kind, digest } = self;
        let actual = match *kind {
            "md5" => hex::encode(Md5::digest(content)),
            "sha1" => hex::encode(Sha1::digest(content)),
            "sha256" => hex::encode(Sha256::digest(content)),
            _ => hex::encode(Sha512::digest(content)),
        };
        if actual == *digest {
            return Ok(());
        }
        Err(Diagnostic::new(format!("{name} does not match its checksum"))
            .note(format!("expected {kind}:{digest}\nreceived {kind}:{actual}"))
            .hint("find out why it has changed before you use the new digest"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MD5: &str = "900150983cd24fb0d6963f7d28e17f72";
    const SHA1: &str = "a9993e364706816aba3e25717850c26c9cd0d89d";

    #[test]
    fn each_spelling_passes_the_right_content_and_no_other() {
        for text in [MD5.to_owned(), format!("MD5:{}", MD5.to_uppercase()), format!("sha1:{SHA1}")] {
            let checksum = Checksum::parse(&text).unwrap();
            assert!(checksum.check("a", b"abc").is_ok() && checksum.check("a", b"abd").is_err(), "{text}");
        }
        for invalid in ["", "abc", "crc32:352441c2", &format!("sha256:{MD5}"), &"z".repeat(32)] {
            assert!(Checksum::parse(invalid).is_err(), "{invalid}");
        }
    }

    #[test]
    fn a_list_gives_the_entry_of_the_file() {
        for list in
            [SHA1.to_owned(), format!("{MD5}  b.tgz\r\n{SHA1} *ab.tgz\r\n"), format!("\nSHA1 (./v1/ab.tgz) = {SHA1}")]
        {
            assert_eq!(Checksum::listed(&list, "/v1/ab.tgz"), Checksum::parse(SHA1).ok(), "{list}");
        }
        assert_eq!(Checksum::listed(&format!("{SHA1}  other.tgz"), "/v1/ab.tgz"), None);
    }
}
