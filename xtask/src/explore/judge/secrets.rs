//! Law 5: no secret is printed.

use super::case::Case;
use super::{Breach, Charge};
use crate::explore::model::{CONTENT, Command, Encoding, REFERENCED};

const PASSWORD: Charge = Charge::new(5, "a value from a reference is printed");
const ENCODED: Charge = Charge::new(5, "a value from a reference is printed in an encoding");
const SECRET_CONTENT: Charge = Charge::new(5, "the content of a Secret is printed");
/// The end of an encoding may depend on what follows.
const UNCERTAIN_END: usize = 4;

pub fn check(case: &Case) -> Vec<Breach> {
    if case.run.command == Command::Inspect("template") {
        return Vec::new();
    }
    let endings = case.evidence.endings().chain(&case.evidence.preview);
    let mut texts: Vec<_> = endings.flat_map(|ending| [ending.output.clone(), ending.report.to_string()]).collect();
    texts.extend(case.evidence.saved_plan.clone());

    let mut breaches = Vec::new();
    for encoding in Encoding::ALL {
        let is_readable = encoding.encode(REFERENCED) == REFERENCED;
        for (secret, charge) in [(REFERENCED, if is_readable { PASSWORD } else { ENCODED }), (CONTENT, SECRET_CONTENT)]
        {
            let encoded = encoding.encode(secret);
            let start = &encoded[..encoded.len() - UNCERTAIN_END];
            let line = texts
                .iter()
                .filter(|text| text.contains(start))
                .flat_map(|text| text.lines())
                .find(|line| line.contains(start));
            breaches.extend(line.map(|line| charge.of(format!("{encoding:?} in `{}`", line.trim()))));
        }
    }
    breaches
}
