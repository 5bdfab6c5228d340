//! Gathers edits in memory, and tries them there.

use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};

use super::lock::{Former, relock};
use super::scalar::{Literal, Splice};
use super::snapshot::{Evaluated, Snapshot};
use crate::declared::{Disagreement, Subject};
use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::fetch::cannot;
use crate::graph::ReleaseId;
use crate::migrate::FileChange;
use crate::project::secret_content::SecretContent;
use crate::project::{Services, capture};
use crate::source::satisfies;
use crate::state::field::Field;
use crate::state::{World, clean};
use crate::template::version::Version;
use crate::value::Value;
use crate::value::difference::Difference;

/// What the edits change for one release.
pub struct Edit {
    pub environment: String,
    pub id: ReleaseId,
    pub change: Disagreement,
    /// Otherwise it follows from a line that is shared with what was asked for.
    pub is_asked_for: bool,
}

/// Edits that have been proved, and are not written yet.
#[derive(Default)]
pub struct Proposal {
    pub files: Vec<FileChange>,
    pub edits: Vec<Edit>,
}

/// What a release must have after the edits.
struct Goal<'a> {
    release: &'a Evaluated,
    subject: Subject,
    key: String,
    text: String,
}

pub struct Draft<'a> {
    services: &'a Services,
    before: &'a Snapshot,
    /// The environments that may change.
    named: &'a [String],
    splices: Vec<Splice>,
    goals: Vec<Goal<'a>>,
    /// The releases whose entry in a lock file moves, each with its new version.
    relocked: Vec<(&'a Evaluated, String)>,
}

impl<'a> Draft<'a> {
    pub fn new(services: &'a Services, before: &'a Snapshot, named: &'a [String]) -> Self {
        Self { services, before, named, splices: Vec::new(), goals: Vec::new(), relocked: Vec::new() }
    }

    /// `to` is a version, or a range for a release that has no lock file.
    pub fn set_version(&mut self, release: &'a Evaluated, to: &str) -> Result<()> {
        let (node, declared) = (&release.node, &release.node.release.spec.version);
        let mut expect = |key: &str, text: &str| {
            self.goals.push(Goal { release, subject: Subject::Setting, key: key.to_owned(), text: text.to_owned() });
        };

        if let Some(tag) = release.tag() {
            let chart = node.file.chart_of(&node.release);
            let new = format!("{}{}", chart.strip_suffix(tag).unwrap_or(chart), to.replace('+', "_"));
            expect("chart", &new);
            return self.replace(release, &[], &chart.encode(), &new.as_str().into()).map(drop);
        }
        if declared.contains('@') {
            let error = Diagnostic::new(format!("a digest pins the chart of `{}`", node.id)).at(&declared.origin);
            return Err(error.hint("change the version and its digest by hand"));
        }
        expect("version", to);

        let is_locked = release.locked.is_some();
        if is_locked {
            self.relocked.push((release, to.to_owned()));
        }
        if is_locked && satisfies(to, declared) {
            return Ok(());
        }
        if declared.is_empty() {
            let error = Diagnostic::new(format!("`{}` has no `version` to edit", node.id)).at(node.origin());
            return Err(error.hint(format!("add `version: {to}`")));
        }

        // Under a lock file, a range stays one.
        let operator = declared.get(..1).filter(|first| is_locked && matches!(*first, "~" | "^"));
        let spelled = format!("{}{to}", operator.filter(|_| Version::parse(to).is_some()).unwrap_or_default());
        let literal = self.replace(release, &[], &declared.encode(), &spelled.as_str().into())?;

        // Whatever else takes its version from that line needs an entry too, or the proof could not name it.
        for other in self.before.releases().filter(|other| other.locked.is_some() && !other.is(release)) {
            let written = &other.node.release.spec.version;
            if written == declared && Literal::behind(&written.encode(), &[], &other.node).as_ref() == Some(&literal) {
                self.relocked.push((other, to.to_owned()));
            }
        }
        Ok(())
    }

    pub fn set_value(
        &mut self,
        release: &'a Evaluated,
        Difference { key, path, .. }: &Difference,
        [old, new]: [&Value; 2],
    ) -> Result<()> {
        let text = new.text().unwrap_or_default().into_owned();
        self.goals.push(Goal { release, subject: Subject::Value, key: key.to_owned(), text });
        self.replace(release, path, old, new).map(drop)
    }

    fn replace(&mut self, release: &Evaluated, path: &[String], old: &Value, new: &Value) -> Result<Literal> {
        let literal = Literal::behind(old, path, &release.node).ok_or_else(|| {
            let (id, environment) = (&release.node.id, &release.environment);
            let error =
                Diagnostic::new(format!("no line spells out this value of `{id}` in environment `{environment}`"));
            error.at(&old.origin).hint("change it by hand, or take it from a file of the environment's values")
        })?;
        self.add(literal.replaced_by(new))?;
        Ok(literal)
    }

    fn add(&mut self, splice: Splice) -> Result<()> {
        let overlaps = |other: &&Splice| {
            other.source == splice.source
                && other.range.start < splice.range.end
                && splice.range.start < other.range.end
        };
        match self.splices.iter().find(overlaps) {
            _ if self.splices.contains(&splice) => {}
            None => self.splices.push(splice),
            Some(other) => {
                let error =
                    Diagnostic::new(format!("this would have to become both {} and {}", other.text, splice.text));
                let origin = Origin::new(&splice.source, splice.range.start);
                return Err(error.at(&origin).hint("take one release at a time, or give each a line of its own"));
            }
        }
        Ok(())
    }

    fn lock_file(&self, release: &Evaluated) -> Option<(PathBuf, String)> {
        capture::chart_request(self.services, &release.node).lock_entry().map(|(path, chart)| (clean(&path), chart))
    }

    fn edit_locks(&mut self) -> Result<IndexSet<PathBuf>> {
        let mut paths = IndexSet::new();
        for (release, to) in self.relocked.clone() {
            let entry = self.lock_file(release);
            let (Some((path, chart)), Some(from)) = (&entry, &release.locked) else { continue };
            let keeps_it = |other: &Evaluated| {
                let moves = self.relocked.iter().any(|(moved, _)| moved.is(other));
                other.locked == release.locked && !moves && self.lock_file(other) == entry
            };
            let former = if self.before.releases().any(keeps_it) { Former::Stays } else { Former::Goes };

            if *from != to
                && let Some(splice) = relock(&self.services.world.text(path)?, chart, [from, &to], former)?
            {
                self.add(splice)?;
                paths.insert(path.clone());
            }
        }
        Ok(paths)
    }

    fn files(&mut self) -> Result<Vec<FileChange>> {
        let (world, folder) = (&*self.services.world, &self.services.surroundings.folder);
        let mut files: IndexMap<&str, FileChange> = IndexMap::new();

        // From the end, so that the places before stay where they are.
        self.splices.sort_by_key(|splice| std::cmp::Reverse((splice.range.start, splice.range.end)));
        for Splice { source, range, text } in &self.splices {
            if !files.contains_key(&*source.name) {
                let path = clean(&folder.join(&source.name));
                let own = FileChange::none(world, &path).ok().filter(|file| path.is_file() && file.text == source.text);
                let foreign = || {
                    let error =
                        Diagnostic::new("this is in no file of the project").at(&Origin::new(source, range.start));
                    error.hint("set it in a file of the environment's values first")
                };
                files.insert(&source.name, own.ok_or_else(foreign)?);
            }
            files[&*source.name].new_text.replace_range(range.clone(), text);
        }
        files.sort_keys();
        Ok(files.into_values().collect())
    }

    /// Evaluates every environment with the edits in place of the files. From then on, the run sees them so.
    pub fn prove(mut self) -> Result<(Proposal, Option<Snapshot>)> {
        if self.goals.is_empty() {
            return Ok((Proposal::default(), None));
        }
        let locks = self.edit_locks()?;
        let files = self.files()?;

        let world = &self.services.world;
        for FileChange { path, new_text, .. } in &files {
            world.disk.give(path, new_text.as_bytes()).map_err(cannot("read", path))?;
        }
        world.disk.doubt();
        let new_locks = files.iter().filter(|file| locks.contains(&file.path));
        world.sources.assume_locks(new_locks.map(|file| (&*file.path, &*file.new_text)))?;
        let after = Snapshot::take(self.services, self.named).map_err(|error| error.context("with the edit"))?;

        let edits = self.compare(&after)?;
        self.check_goals(&edits)?;
        Ok((Proposal { files, edits }, Some(after)))
    }

    fn compare(&self, after: &Snapshot) -> Result<Vec<Edit>> {
        let edits_values = self.goals.iter().any(|goal| goal.subject == Subject::Value);
        let (mut edits, mut harmed) = (Vec::new(), IndexMap::<&str, Vec<String>>::new());

        for (environment, olds) in &self.before.0 {
            let news = after.0.get(environment).map_or(&[][..], Vec::as_slice);
            if !olds.iter().map(|old| &old.node.id).eq(news.iter().map(|new| &new.node.id)) {
                let error = Diagnostic::new(format!("the edit would change which releases `{environment}` has"));
                return Err(error.hint("make it by hand"));
            }

            for (old, new) in olds.iter().zip(news) {
                let is_named = self.named.contains(environment);
                let may_differ = edits_values || old.node.file.values != new.node.file.values;
                match (&old.unread, &new.unread) {
                    (None, Some(error)) => {
                        return Err(error.clone().context(format_args!("with the edit: {}", old.node.id)));
                    }
                    (Some(error), _) if may_differ && !is_named => {
                        let doubt = format!(
                            "cannot tell whether `{}` in environment `{environment}` would change",
                            old.node.id
                        );
                        return Err(error.clone().context(doubt));
                    }
                    _ => {}
                }

                for change in self.disagreements(old, new) {
                    if !is_named {
                        harmed
                            .entry(environment)
                            .or_default()
                            .push(format!("{} of {}", change.difference.key, old.node.id));
                    }
                    let is_asked_for = self.goals.iter().any(|goal| goal.release.is(old) && goal.is_about(&change));
                    edits.push(Edit {
                        environment: environment.clone(),
                        id: old.node.id.clone(),
                        change,
                        is_asked_for,
                    });
                }
            }
        }
        if harmed.is_empty() { Ok(edits) } else { Err(self.refusal(&harmed)) }
    }

    fn disagreements(&self, old: &Evaluated, new: &Evaluated) -> Vec<Disagreement> {
        let mut declared = new.declared.clone();
        if !declared.has_values_of(&old.declared) && self.named.contains(&new.environment) {
            let mut content = SecretContent::default();
            content.add_sketches(self.services, std::slice::from_ref(&new.node));
            content.hide_in(&mut declared);
        }
        old.declared.disagreements(&declared)
    }

    fn refusal(&self, harmed: &IndexMap<&str, Vec<String>>) -> Diagnostic {
        let names = Vec::from_iter(harmed.keys().copied()).join(", ");
        let error = Diagnostic::new(format!("nothing is written, since the edit would also change {names}"));
        let error =
            self.splices.iter().rev().fold(error, |error, one| error.at(&Origin::new(&one.source, one.range.start)));
        let note =
            |(environment, keys): (&&str, &Vec<String>)| format!("{environment}: {}", crate::manifest::some_of(keys));
        let hint = format!("set it in a file that only {} reads", self.named.join(" or "));
        error.note(Vec::from_iter(harmed.iter().map(note)).join("\n")).hint(hint)
    }

    fn check_goals(&self, edits: &[Edit]) -> Result<()> {
        for goal in &self.goals {
            let Evaluated { environment, node, .. } = goal.release;
            let reaches = |edit: &Edit| {
                let new = edit.change.difference.sides[1].as_ref().and_then(Value::text);
                (&edit.environment, &edit.id) == (environment, &node.id)
                    && goal.is_about(&edit.change)
                    && new.is_some_and(|new| new == goal.text)
            };
            if !edits.iter().any(reaches) {
                let (key, id) = (&goal.key, &node.id);
                let message = format!("the edit would not give `{id}` in environment `{environment}` its new `{key}`");
                return Err(Diagnostic::new(message)
                    .at(node.origin())
                    .hint("`orch explain` shows what sets it; change it by hand"));
            }
        }
        Ok(())
    }
}

impl Goal<'_> {
    fn is_about(&self, change: &Disagreement) -> bool {
        (self.subject, &self.key) == (change.subject, &change.difference.key)
    }
}
