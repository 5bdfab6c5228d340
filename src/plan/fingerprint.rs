//! One digest of everything that a render depends on.

use sha2::{Digest, Sha256};

/// A digest of `parts` in which no byte can move from one part to the next unnoticed.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize())
}

/// What a release gives to helm. Nothing in it depends on the machine.
#[derive(Clone, Debug)]
pub struct Inputs<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub chart_digest: &'a str,
    pub layers: Vec<&'a [u8]>,
    /// Each flag with its argument, or with the content of the file that it names.
    pub sets: Vec<String>,
    pub flags: Vec<String>,
}

impl Inputs<'_> {
    pub fn digest(&self) -> String {
        let Self { name, namespace, chart_digest, layers, sets, flags } = self;
        digest([*name, *namespace, *chart_digest, &digest(layers), &digest(sets), &digest(flags)])
    }

    /// Joins the digest of the inputs with what helm and the cluster add to a render.
    pub fn fingerprint(inputs: &str, helm_build: &str, cluster_apis: &str) -> String {
        digest([inputs, helm_build, cluster_apis])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fingerprint(fields: &[String]) -> String {
        let inputs = Inputs {
            name: &fields[0],
            namespace: &fields[1],
            chart_digest: &fields[2],
            layers: vec![fields[3].as_bytes(), fields[4].as_bytes()],
            sets: fields[5..7].to_vec(),
            flags: fields[7..9].to_vec(),
        };
        Inputs::fingerprint(&inputs.digest(), &fields[9], &fields[10])
    }

    proptest! {
        #![proptest_config(crate::yaml::tests::seeded())]

        #[test]
        fn changing_one_input_changes_the_fingerprint(fields in prop::collection::vec("[ab]{0,3}", 11), which in 0..11_usize) {
            let mut changed = fields.clone();
            changed[which].push('a');
            prop_assert_ne!(fingerprint(&fields), fingerprint(&changed));
        }

        #[test]
        fn moving_text_to_the_next_input_changes_the_fingerprint(fields in prop::collection::vec("[ab]{1,3}", 11), which in 0..10_usize) {
            let mut changed = fields.clone();
            let moved = changed[which].pop().unwrap();
            changed[which + 1].insert(0, moved);
            prop_assert_ne!(fingerprint(&fields), fingerprint(&changed));
        }
    }
}
