//! Orders and divides a state file as helmfile 1 wants it: values in an earlier part than what reads them.

use super::blocks::{Block, Statement, blocks};
use crate::state::SEPARATOR;

const SEED_COMMENT: &str = "# The next part reads these values, so they are loaded here too.\n";

/// Whether `environments` that read their own values get a part before them which loads those values.
/// That stands in for the first pass of helmfile 0.x.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seeding {
    Never,
    WhereRead,
}

type Part = Vec<Block>;

pub(super) fn rearranged(text: &str, seeding: Seeding) -> String {
    let whole = text.strip_suffix('\n').unwrap_or(text);
    let mut parts: Vec<Part> = whole.split(SEPARATOR).map(|part| blocks(&format!("{part}\n"))).collect();
    lift_above_releases(&mut parts);

    let mut texts = Vec::new();
    let mut has_earlier_values = false;
    for part in parts {
        let sets_values = ["environments", "values", "bases"].iter().any(|key| has(&part, key));
        let is_seeded = seeding == Seeding::WhereRead && !has_earlier_values && !has(&part, "bases");
        if is_seeded {
            texts.extend(seed(&part));
        }
        texts.extend(divided(part));
        has_earlier_values |= sets_values;
    }

    let joined = texts.join(&SEPARATOR[1..]);
    if joined.strip_suffix('\n') == Some(whole) { text.to_owned() } else { joined }
}

fn has(part: &[Block], key: &str) -> bool {
    part.iter().any(|block| block.has(key))
}

fn statements(blocks: &[Block]) -> impl DoubleEndedIterator<Item = &Statement> {
    blocks.iter().flat_map(|block| &block.0)
}

fn sets_values(block: &Block) -> bool {
    (block.has("environments") || block.has("values")) && !block.has("releases")
}

/// `bases` and `environments` may stand neither below `releases` nor in a later part.
fn lift_above_releases(parts: &mut Vec<Part>) {
    let Some(first) = parts.iter().position(|part| has(part, "releases")) else { return };

    let part = &mut parts[first];
    let [releases, bases] = ["releases", "bases"].map(|key| part.iter().position(|block| block.has(key)));
    if let Some((releases, bases)) = releases.zip(bases).filter(|(releases, bases)| releases < bases) {
        part[releases..=bases].rotate_right(1);
    }

    let mut lifted = Vec::new();
    for part in parts.split_off(first + 1) {
        let is_early = |block: &Block| (block.has("bases") || block.has("environments")) && !block.has("releases");
        let (early, rest): (Part, Part) = part.into_iter().partition(is_early);
        lifted.extend(Some(early).filter(|early| !early.is_empty()));
        parts.extend(Some(rest).filter(|rest| !rest.is_empty()));
    }
    parts.splice(first..first, lifted);
}

/// The text of a part, or of the two that it has to become.
fn divided(part: Part) -> Vec<String> {
    // Beside `bases` a part never saw its own values, and its lists must stay where they append to theirs.
    let has_bases = has(&part, "bases");
    let goes_first = |block: &Block| sets_values(block) && (!has_bases || block.has("environments"));

    let is_refused = has(&part, "environments") && has(&part, "releases");
    let mut others = part.iter().filter(|block| !goes_first(block)).flat_map(|block| &block.0);
    let reads_own_values = !has_bases && others.any(|one| one.reads_values() || one.calls_template());
    let Some(last) = part.iter().rposition(goes_first).filter(|_| is_refused || reads_own_values) else {
        return vec![text_of(statements(&part), &[])];
    };

    // What is neither a template nor an anchor means the same in either part, and need not move.
    let is_inert = |block: &Block| {
        !block.has("releases") && !block.has("bases") && block.0.iter().all(|one| !one.text.contains(['{', '&']))
    };
    let (above, below) = part.split_at(last + 1);
    let stays = above.iter().take_while(|block| goes_first(block) || is_inert(block)).count();
    let (lifted, passed): (Part, Part) = above[stays..].iter().cloned().partition(goes_first);

    let first = [&above[..stays], &lifted].concat();
    let second = [&passed, below].concat();
    vec![text_of(statements(&first), &passed), text_of(statements(&second), &first)]
}

/// The values of a part without what reads values, if anything does.
fn seed(part: &[Block]) -> Option<String> {
    let (setting, others): (Part, Part) = part.iter().cloned().partition(sets_values);
    let is_content = |one: &&Statement| !one.text.trim().is_empty() && !one.text.trim_start().starts_with('#');
    let (reading, plain): (Vec<_>, Vec<_>) =
        statements(&setting).filter(is_content).partition(|one| one.reads_values());
    (!reading.is_empty() && !plain.is_empty()).then(|| format!("{SEED_COMMENT}{}", text_of(plain.into_iter(), &others)))
}

/// A variable does not reach across `---`, so those that are declared `elsewhere` are declared again.
fn text_of<'a>(own: impl Iterator<Item = &'a Statement>, elsewhere: &'a [Block]) -> String {
    let mut all: Vec<&Statement> = own.collect();
    for statement in statements(elsewhere).rev() {
        if statement.declares().is_some_and(|name| all.iter().any(|one| one.mentions(name))) {
            all.insert(0, statement);
        }
    }
    all.iter().map(|statement| statement.text.as_str()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_move_to_an_earlier_part_than_what_needs_them() {
        const E: &str = "environments:\n  a: {}\n";
        const R: &str = "# apps\nreleases:\n- name: x\n";
        const READS: &str = "helmDefaults:\n  timeout: {{ .Values.t }}\n";
        const VARIABLE: &str = "{{ $v := env \"V}}\" }}\n";
        const USES: &str = "values:\n- {{ $v }}\n";
        const IF: &str = "{{ if $v }}\nreleases: []\n{{ end }}\n";
        let cases: [(&[&str], &[&str]); _] = [
            (&[E, "---\n", R], &[E, "---\n", R]),
            (&["values: []\n", "releases: []"], &["values: []\n", "releases: []"]),
            (&["---\n", "hooks: []\n", E, R], &["---\n", "hooks: []\n", E, "---\n", R]),
            (&[R, E], &[E, "---\n", R]),
            (&[READS, E], &[E, "---\n", READS]),
            (&["templates: &t {}\n", E, R], &[E, "---\n", "templates: &t {}\n", R]),
            (&[R, "bases: [b]\n"], &["bases: [b]\n", R]),
            (&["bases: [b]\n", "values: []\n", E, R], &[E, "---\n", "bases: [b]\n", "values: []\n", R]),
            (&[R, "---\n", E], &[E, "---\n", R]),
            (&[VARIABLE, USES, E, IF], &[VARIABLE, USES, E, "---\n", VARIABLE, IF]),
            (&[VARIABLE, READS, USES], &[VARIABLE, USES, "---\n", VARIABLE, READS]),
        ];
        for (text, want) in cases {
            assert_eq!(rearranged(&text.concat(), Seeding::WhereRead), want.concat());
        }
    }

    #[test]
    fn environments_that_read_themselves_are_seeded_once() {
        let plain = "environments:\n  a:\n    values:\n    - a.yaml\n";
        let text = format!("{plain}    {{{{ if .Values.dev }}}}\n    - dev.yaml\n    {{{{ end }}}}\n");
        let seeded = rearranged(&text, Seeding::WhereRead);
        assert_eq!(seeded, format!("{SEED_COMMENT}{plain}---\n{text}"));
        assert_eq!(rearranged(&seeded, Seeding::WhereRead), seeded);
        assert_eq!(rearranged(&text, Seeding::Never), text);
    }
}
