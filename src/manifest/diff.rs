//! Compares two manifests object by object.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;
use serde_json::Value as Json;
use similar::{Algorithm, DiffTag};

use super::object::{Manifest, Object, ObjectRef, to_yaml};
use super::secret_places::Masker;
use super::{Change, DiffOptions, Gist, Line, ObjectDiff, drift, redact};
use crate::diagnostic::mask::{Kind, Reach, ReleaseSecrets};

/// One entry for each object that differs, whether or not `options` let its lines show.
pub fn diff(old: &Manifest, new: &Manifest, options: &DiffOptions, secrets: &ReleaseSecrets) -> Vec<ObjectDiff> {
    let mut pairs: BTreeMap<(&ObjectRef, usize), [Option<&Object>; 2]> = BTreeMap::new();
    for (side, manifest) in [old, new].into_iter().enumerate() {
        let hooks =
            manifest.hooks.iter().filter(|hook| !options.no_hooks && (options.include_tests || !hook.is_test()));
        // A chart may render one name twice, as an object and as a hook.
        let mut seen: HashMap<&ObjectRef, usize> = HashMap::new();
        for object in manifest.objects.iter().chain(hooks) {
            let repeat = seen.entry(&object.id).and_modify(|count| *count += 1).or_default();
            pairs.entry((&object.id, *repeat)).or_default()[side] = Some(object);
        }
    }
    let pairs: Vec<_> = pairs.into_values().collect();
    if pairs.iter().any(|[old, new]| old.map(|old| &old.text) != new.map(|new| &new.text)) {
        // A stored revision may hold copies of its own Secrets' content too.
        [old, new].iter().for_each(|side| side.note_secret_content(secrets));
    }
    pairs.into_par_iter().filter_map(|[old, new]| diff_pair(old, new, options, secrets)).collect()
}

fn diff_pair(
    old: Option<&Object>,
    new: Option<&Object>,
    options: &DiffOptions,
    secrets: &ReleaseSecrets,
) -> Option<ObjectDiff> {
    let (object, change) = match (old, new) {
        (Some(old), Some(new)) if is_same(old, new, options) => return None,
        (Some(_), Some(new)) => (new, Change::Changed),
        (None, new) => (new?, Change::Added),
        (Some(old), None) => (old, Change::Removed),
    };
    let written = [old, new].map(|side| side.map_or("", |object| object.text.as_str()));
    let sides = Sides { written: (!options.normalize).then_some(written), ..Sides::of([old, new], secrets) };
    Some(describe(object, change, sides, options))
}

/// An object before and after, as its diff shows it without `--show-secrets`. A side that is absent is null.
pub(super) fn masked_bodies(objects: [Option<&Object>; 2], secrets: &ReleaseSecrets) -> [Json; 2] {
    let is_secret = objects.iter().flatten().any(|object| object.id.is("", "Secret"));
    let Sides { mut bodies, maskers, .. } = Sides::of(objects, secrets);
    if is_secret {
        let [old, new] = &mut bodies;
        redact::hide_content(old, new);
    }
    redact::masked(&bodies, maskers, secrets)
}

struct Sides<'a> {
    bodies: [Json; 2],
    /// The texts to compare, unless something in them must be hidden.
    written: Option<[&'a str; 2]>,
    maskers: [Option<Masker<'a>>; 2],
    secrets: &'a ReleaseSecrets,
}

impl<'a> Sides<'a> {
    fn of(objects: [Option<&'a Object>; 2], secrets: &'a ReleaseSecrets) -> Self {
        let bodies = objects.map(|side| side.map(|object| object.body.clone()).unwrap_or_default());
        let maskers = objects.map(|side| side.map(|object| Masker::new(object, secrets)));
        Self { bodies, written: None, maskers, secrets }
    }
}

fn is_same(old: &Object, new: &Object, options: &DiffOptions) -> bool {
    old.text == new.text
        || options.normalize && old.body == new.body
        || options.strip_trailing_cr && old.text.lines().eq(new.text.lines())
}

/// The way from `live`, or from nothing, back to what the chart sets.
pub fn diff_live(object: &Object, live: Option<&Json>, options: &DiffOptions, secrets: &ReleaseSecrets) -> ObjectDiff {
    let change = if live.is_some() { Change::Drifted } else { Change::Missing };
    let found = live.map(|live| drift::found(object, live)).unwrap_or_default();
    let maskers = [Masker::live(object, secrets), Masker::new(object, secrets)].map(Some);
    describe(object, change, Sides { bodies: [found, drift::wanted(object)], written: None, maskers, secrets }, options)
}

fn describe(object: &Object, change: Change, sides: Sides, options: &DiffOptions) -> ObjectDiff {
    let Sides { mut bodies, written, maskers, secrets } = sides;
    let is_secret = object.id.is("", "Secret");
    let suppressed = is_secret && options.suppress_secrets || options.suppress.contains(&object.id.kind);
    let gist_of = |[old, new]: &[Json; 2]| match change {
        Change::Changed => Gist::of(&object.id, old, new),
        _ => Gist::default(),
    };
    let mut gist = gist_of(&bodies);

    let [old, new] = &mut bodies;
    if is_secret && options.show_secrets {
        [old, new].into_iter().for_each(redact::decode_content);
    } else if is_secret {
        redact::hide_content(old, new);
    }
    let masked = redact::masked(&bodies, maskers, secrets);
    let is_masked = masked != bodies;
    if is_masked {
        gist.images = gist_of(&masked).images;
    }
    let is_hidden =
        |image: &String| options.suppress_lines.iter().any(|pattern| pattern.is_match(&format!("image: {image}")));
    gist.images.retain(|pair| !suppressed && !pair.iter().any(is_hidden));

    let lines = match written.filter(|_| !is_masked && !is_secret) {
        _ if suppressed => Vec::new(),
        Some(written) => {
            let [old, new] = written.map(|text| with_comments_masked(text, secrets));
            lines(&old, &new, options)
        }
        None => {
            let [old, new] = masked.each_ref().map(|body| if body.is_null() { String::new() } else { to_yaml(body) });
            lines(&old, &new, options)
        }
    };
    let ObjectRef { namespace, name, kind, .. } = object.id.clone();
    let shown_name = masked.iter().rev().find_map(|body| body["metadata"]["name"].as_str()).filter(|_| is_masked);
    let name = shown_name.map_or(name, str::to_owned);
    ObjectDiff { api_version: object.api_version.clone(), kind, namespace, name, change, gist, lines }
}

/// No field holds a secret, but a comment may.
fn with_comments_masked(text: &str, secrets: &ReleaseSecrets) -> String {
    if !secrets.is_in_field(text) {
        return text.to_owned();
    }
    let line = |line: &str| {
        let (fields, comment) = line.split_at(line.find('#').unwrap_or(line.len()));
        let reach = if comment.starts_with("# Source: ") { Reach::Distinctive } else { Reach::All };
        fields.to_owned() + &secrets.mask_field(comment, Kind::Copied, reach).concat()
    };
    let text = secrets.mask_field(text, Kind::Copied, Reach::Distinctive);
    Vec::from_iter(text.iter().map(|one| line(one))).join("\n")
}

fn lines<'a>(old: &'a str, new: &'a str, options: &DiffOptions) -> Vec<Line> {
    let shown = |text: &'a str| -> Vec<&'a str> {
        let lines = text.split_terminator('\n');
        let lines = lines.map(|line| if options.strip_trailing_cr { line.trim_end_matches('\r') } else { line });
        lines.filter(|line| !options.suppress_lines.iter().any(|pattern| pattern.is_match(line))).collect()
    };
    let (old, new) = (shown(old), shown(new));
    // Its search is bounded by the size of the texts, as git's is, so equal texts give equal lines under any load.
    let steps = similar::capture_diff_slices(Algorithm::Myers, &old, &new);
    let everything = old.len() + new.len();
    let mut out = Vec::new();
    for group in similar::group_diff_ops(steps, options.context.unwrap_or(everything).min(everything)) {
        if !out.is_empty() {
            out.push(Line::Gap);
        }
        for (tag, before, after) in group.iter().map(similar::DiffOp::as_tag_tuple) {
            let before = old[before].iter().map(|line| (*line).to_owned());
            if tag == DiffTag::Equal {
                out.extend(before.map(Line::Same));
            } else {
                out.extend(before.map(Line::Removed));
                out.extend(new[after].iter().map(|line| Line::Added((*line).to_owned())));
            }
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(old: &str, new: &str, options: DiffOptions) -> Vec<String> {
        shown_with(old, new, options, &ReleaseSecrets::default())
    }

    fn shown_with(old: &str, new: &str, options: DiffOptions, secrets: &ReleaseSecrets) -> Vec<String> {
        let parse = |text| Manifest::parse(text, "web").unwrap();
        let lines = |object: ObjectDiff| {
            let head = format!("{:?} {}", object.change, object.kind);
            [head].into_iter().chain(object.lines.into_iter().map(|line| match line {
                Line::Same(text) => format!(" {text}"),
                Line::Added(text) => format!("+{text}"),
                Line::Removed(text) => format!("-{text}"),
                Line::Gap => "...".to_owned(),
            }))
        };
        diff(&parse(old), &parse(new), &options, secrets).into_iter().flat_map(lines).collect()
    }

    fn terse() -> DiffOptions {
        DiffOptions { context: Some(0), ..DiffOptions::default() }
    }

    #[test]
    fn objects_are_paired_by_name_whatever_their_order() {
        let lines =
            shown("kind: A\nx: 1\n---\nkind: B\n---\nkind: C", "kind: D\n---\nkind: B\n---\nkind: A\nx: 2", terse());
        assert_eq!(lines, ["Changed A", "-x: 1", "+x: 2", "Removed C", "-kind: C", "Added D", "+kind: D"]);
    }

    #[test]
    fn a_secrets_content_is_hidden_but_its_change_shows() {
        let secret = |word| format!("kind: Secret\nstringData: {{same: stays, word: {word}}}");
        let lines = shown(&secret("first"), &secret("second"), terse());
        assert_eq!(lines, ["Changed Secret", "-  word: (hidden)", "+  word: (hidden, new value)"]);
        let lines = shown("", "kind: Secret\ndata: {a: aGk=}", DiffOptions { show_secrets: true, ..terse() });
        assert!(lines.contains(&"+  a: hi".to_owned()), "{lines:?}");
    }

    #[test]
    fn the_old_side_of_a_rotated_secret_is_masked() {
        let secrets = ReleaseSecrets::default();
        secrets.add(Kind::Given, b"fresh speckled wing");
        let map = |word: &str, args: &str| {
            format!("kind: A\nword: {word}\nfile: |\n  user=a\n  pass={word}\nargs: [{args}--key={word}]")
        };
        let lines =
            shown_with(&map("stale-word", ""), &map("fresh speckled wing", "-v, "), DiffOptions::default(), &secrets)
                .join("\n");
        assert!(!lines.contains("stale") && !lines.contains("speckled") && lines.contains("   user=a"), "{lines}");
    }

    #[test]
    fn a_change_beside_a_secret_shows_and_a_change_of_it_is_told() {
        let secrets = ReleaseSecrets::default();
        secrets.add(Kind::Given, b"plover-42");
        let object = |text: &str| format!("kind: A\nx: {text:?}");
        for (old, new, want) in [
            ("a:plover-42@old", "a:plover-42@new", &["-x: a:********@old", "+x: a:********@new"][..]),
            ("a:dunlin-17@db", "a:plover-42@db", &["-x: '******** (former value)'", "+x: a:********@db"]),
            ("on: 1\nkey: plover-42\n", "on: 2\nkey: plover-42\n", &["-  on: 1", "+  on: 2"]),
            (
                "on: 1\nkey: dunlin-17\n",
                "on: 2\nkey: plover-42\n",
                &["-  on: 1", "-  ******** (former value)", "+  on: 2", "+  key: ********"],
            ),
            ("was: dunlin-17\n", "key: plover-42\n", &["-  ******** (former value)", "+  key: ********"]),
        ] {
            assert_eq!(shown_with(&object(old), &object(new), terse(), &secrets)[1..], *want, "{old}");
        }
    }

    #[test]
    fn a_copy_of_a_secrets_content_stays_hidden_when_both_go() {
        let old = "{apiVersion: v1, kind: Secret, stringData: {a: godwit-7}}\n---\n{kind: A, url: 'app:godwit-7@db'}";
        assert!(shown(old, "", terse()).contains(&"-url: app:********@db".to_owned()));
    }

    #[test]
    fn what_is_suppressed_still_counts_as_a_change() {
        let options = DiffOptions { suppress_lines: vec![regex::Regex::new("chart:").unwrap()], ..terse() };
        assert_eq!(shown("kind: A\nchart: 1", "kind: A\nchart: 2", options), ["Changed A"]);
        assert_eq!(
            shown("kind: A\nx: 1", "kind: A\nx: 2", DiffOptions { suppress: vec!["A".into()], ..terse() }),
            ["Changed A"]
        );
    }

    #[test]
    fn tests_and_spelling_count_only_on_request() {
        let test = "kind: Pod\nmetadata: {annotations: {helm.sh/hook: test}}";
        assert_eq!(shown("", test, terse()), [""; 0]);
        assert_eq!(shown("", test, DiffOptions { include_tests: true, ..terse() })[0], "Added Pod");
        assert_eq!(shown("kind: A # old", "kind: 'A'", DiffOptions { normalize: true, ..terse() }), [""; 0]);
    }

    #[test]
    fn one_change_in_fifty_thousand_lines_gives_two() {
        let crd =
            |odd| (0..50_000).map(|n| format!("k{n}: {}\n", if n == 25_000 { odd } else { 0 })).collect::<String>();
        assert_eq!(shown(&crd(1), &crd(2), terse())[1..], ["-k25000: 1", "+k25000: 2"]);
    }
}
