//! New RSA keys, in less than half the time that AWS-LC's own generator takes.
//!
//! That one draws and sifts each candidate anew. Here `crypto-primes` sifts a whole range and has the last word on what
//! is prime, and AWS-LC only throws out composites early, as it is twice as fast at that.

use aws_lc_sys as lc;
use crypto_bigint::{BoxedUint, ConcatenatingMul, NonZero, Resize};
use crypto_primes::hazmat::{SetBits, SmallFactorsSieveFactory};
use crypto_primes::{Flavor, is_prime, sieve_and_find};

const EXPONENT: u32 = 65_537;

/// A private key in the form of PKCS #1.
pub(super) fn generate(bits: u32) -> Option<Vec<u8>> {
    loop {
        // One pair in 30,000 does not go with the exponent.
        if let Some(key) = assemble(prime(bits / 2)?, prime(bits / 2)?) {
            return Some(key);
        }
    }
}

/// Its two highest bits are set, so that a product of two has twice as many.
fn prime(bits: u32) -> Option<BoxedUint> {
    let sieve = SmallFactorsSieveFactory::new(Flavor::Any, bits, SetBits::TwoMsb).ok()?;
    let is_it = |_: &mut _, candidate: &BoxedUint| !fails_fermat(candidate) && is_prime(Flavor::Any, candidate);
    sieve_and_find(&mut rand::rng(), sieve, is_it).ok()?
}

/// Whether 2 to the power of `odd` is not 2 modulo `odd`, which no prime can say. In doubt it is false.
fn fails_fermat(odd: &BoxedUint) -> bool {
    let bytes = odd.to_be_bytes();
    // SAFETY: no pointer is used unless it is non-null, and the numbers belong to the context, which is freed last.
    unsafe {
        let context = lc::BN_CTX_new();
        if context.is_null() {
            return false;
        }
        lc::BN_CTX_start(context);
        let numbers @ [number, two, power] = [(); 3].map(|()| lc::BN_CTX_get(context));
        let fails = !numbers.contains(&std::ptr::null_mut())
            && !lc::BN_bin2bn(bytes.as_ptr(), bytes.len(), number).is_null()
            && lc::BN_set_word(two, 2) == 1
            && lc::BN_mod_exp_mont_consttime(power, two, number, number, context, std::ptr::null()) == 1
            && lc::BN_is_word(power, 2) == 0;
        lc::BN_CTX_end(context);
        lc::BN_CTX_free(context);
        fails
    }
}

/// With the names of RFC 8017, appendix A.1.2.
fn assemble(p: BoxedUint, q: BoxedUint) -> Option<Vec<u8>> {
    let inverse = |number: &BoxedUint, modulus: &BoxedUint| {
        let number = number.resize(modulus.bits_precision());
        number.invert_mod(&NonZero::new(modulus.clone()).into_option()?).into_option()
    };
    let (e, n) = (BoxedUint::from(EXPONENT), p.concatenating_mul(&q));
    let [below_p, below_q] = [&p, &q].map(|prime| prime.wrapping_sub(BoxedUint::one()));
    let d = inverse(&e, &below_p.concatenating_mul(&below_q))?;
    let (dp, dq, coefficient) = (inverse(&e, &below_p)?, inverse(&e, &below_q)?, inverse(&q, &p)?);

    Some(yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_u8(0);
            for number in [n, e, d, p, q, dp, dq, coefficient] {
                fields.next().write_bigint_bytes(&number.to_be_bytes(), true);
            }
        });
    }))
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::rsa::KeyPair;

    use super::*;

    #[test]
    fn a_key_is_new_has_its_size_and_passes_the_checks_of_aws_lc() {
        let keys = [2048, 2048, 4096].map(|bits| generate(bits).unwrap());
        assert_ne!(keys[0], keys[1]);
        assert_eq!(keys.map(|key| KeyPair::from_der(&key).unwrap().public_modulus_len() * 8), [2048, 2048, 4096]);
    }

    #[test]
    fn no_prime_is_thrown_out_and_a_pair_that_gives_no_key_is() {
        for (number, fails) in [(3_u32, false), (65_537, false), (2_147_483_647, false), (9, true), (65_535, true)] {
            assert_eq!(fails_fermat(&number.into()), fails, "{number}");
        }
        // 917,519 is one more than a multiple of the exponent.
        for (p, q, has_key) in [(1_000_003_u32, 1_000_033_u32, true), (917_519, 1_000_033, false), (101, 101, false)] {
            assert_eq!(assemble(p.into(), q.into()).is_some(), has_key, "{p} {q}");
        }
    }
}
