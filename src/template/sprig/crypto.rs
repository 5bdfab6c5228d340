//! Password hashes, derived passwords and AES.

use std::sync::mpsc;

use aes::Aes256;
use aes::cipher::block_padding::{NoPadding, Pkcs7};
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use data_encoding::BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::encoding::decode_base64;
use crate::diagnostic::{Diagnostic, Result};
use crate::memo::Memo;
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::{Data, budget};

pub(super) const FUNCTIONS: &[Function] = &[
    ("bcrypt", "s", |a| ok(hash_password(a.bytes(0))?)),
    ("htpasswd", "ss", htpasswd),
    ("derivePassword", "ussss", derive_password),
    ("encryptAES", "ss", encrypt),
    ("decryptAES", "ss", decrypt),
];

/// What one deliberately slow operation counts for. A template may hold a few hundred.
pub(super) const SLOW_STEPS: usize = 100_000;

fn hash_password(password: &[u8]) -> Result<String> {
    if password.len() > 72 {
        return fail("bcrypt takes a password of at most 72 bytes");
    }
    budget::spend(SLOW_STEPS);
    let hash =
        bcrypt::hash_with_salt(password, 10, rand::random()).map_err(|error| Diagnostic::new(error.to_string()))?;
    Ok(hash.format_for_version(bcrypt::Version::TwoA))
}

fn htpasswd(call: &Call) -> Result<Data> {
    let user = call.text(0);
    ok(if user.contains(':') {
        format!("invalid username: {user}")
    } else {
        format!("{user}:{}", hash_password(call.bytes(1))?)
    })
}

/// The scrypt keys of a run, by password and salt.
#[derive(Default)]
pub(super) struct MasterKeys(Memo<[Vec<u8>; 2], [u8; 64]>);

impl MasterKeys {
    fn get(&self, password: &[u8], salt: &[u8]) -> Result<[u8; 64]> {
        self.0.get([password.into(), salt.into()], || {
            budget::spend(SLOW_STEPS);
            master_key(password.into(), salt.into()).ok_or_else(|| Diagnostic::new("cannot derive the key"))
        })
    }
}

/// scrypt's lanes run side by side in a pool of their own, and the caller only waits. If it helped, or used
/// `install`, rayon could hand it another template that asks for the key that it is deriving.
fn master_key(password: Vec<u8>, salt: Vec<u8>) -> Option<[u8; 64]> {
    const LANES: u32 = 2;
    let params = scrypt::Params::new(15, 8, LANES).ok()?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(LANES as usize).build().ok()?;
    let (reply, derived) = mpsc::channel();
    pool.spawn(move || {
        let mut key = [0; 64];
        let _ = reply.send(scrypt::scrypt(&password, &salt, &params, &mut key).ok().map(|()| key));
    });
    derived.recv().ok()?
}

/// The patterns of the Master Password algorithm, in its order.
fn patterns(kind: &str) -> Option<Vec<String>> {
    let listed = match kind {
        "maximum" => "anoxxxxxxxxxxxxxxxxx axxxxxxxxxxxxxxxxxno",
        "medium" => "CvcnoCvc CvcCvcno",
        "short" => "Cvcn",
        "basic" => "aaanaaan aannaaan aaannaaa",
        "pin" => "nnnn",
        // Three syllables, each open or closed, with a digit and a sign after one of them.
        "long" => {
            let with_extras = |syllables: &str, place| {
                let syllable = |(index, last)| format!("Cvc{last}{}", if index == place { "no" } else { "" });
                syllables.chars().enumerate().map(syllable).collect()
            };
            let shapes = ["vvv", "cvv", "vcv", "vvc", "ccv", "vcc", "cvc"];
            return Some(shapes.iter().flat_map(|shape| (0..3).map(|place| with_extras(shape, place))).collect());
        }
        _ => return None,
    };
    Some(listed.split(' ').map(str::to_owned).collect())
}

fn alphabet(class: u8) -> &'static [u8] {
    const ALL: &[u8] = b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz0123456789!@#$%^&*()";
    match class {
        b'v' => &ALL[5..10],
        b'C' => &ALL[10..31],
        b'c' => &ALL[31..52],
        b'a' => &ALL[..52],
        b'n' => &ALL[52..62],
        b'o' => b"@&%?,=[]_:-+*$#!'^~;()/.",
        _ => ALL,
    }
}

fn derive_password(call: &Call) -> Result<Data> {
    let Some(patterns) = patterns(&call.text(1)) else {
        return ok(format!("cannot find password template {}", call.text(1)));
    };
    let scoped = |name: &[u8]| [b"com.lyndir.masterpassword", &(name.len() as u32).to_be_bytes()[..], name].concat();
    let key = call.context.engine.caches.master_keys.get(call.bytes(2), &scoped(call.bytes(3)))?;
    // The key is exactly one block of SHA-256, which is the size that `new` takes.
    let seed = Hmac::<Sha256>::new(&key.into())
        .chain_update(scoped(call.bytes(4)))
        .chain_update((call.int(0) as u32).to_be_bytes())
        .finalize()
        .into_bytes();
    let pattern = &patterns[usize::from(seed[0]) % patterns.len()];
    ok(pattern
        .bytes()
        .map(alphabet)
        .zip(&seed[1..])
        .map(|(choices, byte)| choices[usize::from(*byte) % choices.len()])
        .collect::<Vec<u8>>())
}

/// The password itself, cut or padded with zeros.
fn aes_key(password: &[u8]) -> [u8; 32] {
    std::array::from_fn(|index| password.get(index).copied().unwrap_or(0))
}

fn encrypt(call: &Call) -> Result<Data> {
    if call.bytes(1).is_empty() {
        return ok("");
    }
    let iv: [u8; 16] = rand::random();
    let cipher = cbc::Encryptor::<Aes256>::new(&aes_key(call.bytes(0)).into(), &iv.into());
    ok(BASE64.encode(&[&iv[..], &cipher.encrypt_padded_vec::<Pkcs7>(call.bytes(1))].concat()))
}

fn decrypt(call: &Call) -> Result<Data> {
    if call.bytes(1).is_empty() {
        return ok("");
    }
    let sealed = decode_base64(call.bytes(1)).map_err(Diagnostic::new)?;
    let opened = sealed.split_first_chunk::<16>().and_then(|(iv, blocks)| {
        let cipher = cbc::Decryptor::<Aes256>::new(&aes_key(call.bytes(0)).into(), &(*iv).into());
        let mut plain = cipher.decrypt_padded_vec::<NoPadding>(blocks).ok()?;
        plain.truncate(plain.len().checked_sub((*plain.last()?).into())?);
        Some(plain)
    });
    opened.map_or_else(|| fail("the password is wrong, or the text is not from `encryptAES`"), ok)
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::MasterKeys;

    #[test]
    fn tasks_of_one_pool_share_a_master_key_without_deadlock() {
        for threads in [1, 4] {
            let keys = MasterKeys::default();
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let start_of_key = |_| hex::encode(&keys.get(b"password", b"salt").unwrap()[..16]);
            let found: Vec<String> = pool.install(|| (0..16).into_par_iter().map(start_of_key).collect());
            assert_eq!(found, ["1e3ab70b58f3d5a26da672236ffb5425"; 16]);
        }
    }
}
