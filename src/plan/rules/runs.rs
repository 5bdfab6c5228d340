//! Groups stored revisions by the run that made them, and finds the way back from such a run.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use crate::plan::journal::{Deed, Header};
use crate::plan::rollback::WayBack;
use crate::plan::{History, Intent, Revision, Status};

/// The command that made a revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provenance {
    pub run: String,
    pub commit: Option<String>,
    /// The project's files differed from the commit.
    pub is_uncommitted: bool,
    /// The address of the CI job.
    pub job: Option<String>,
    /// For a rollback, the run whose change it takes back. That may be the same run.
    pub undoes: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Run<'a> {
    pub id: String,
    /// When its last revision was made, by the cluster's clock.
    pub time: Timestamp,
    pub is_orchs: bool,
    /// Each with the index of its release, oldest first.
    pub revisions: Vec<(usize, &'a Revision)>,
    /// The places in the journal of its uninstalls, which leave no revision.
    pub uninstalls: Vec<usize>,
}

impl Revision {
    /// A revision that does not name its run is one of its own.
    pub fn run_id(&self) -> String {
        match &self.provenance {
            Some(provenance) => provenance.run.clone(),
            None => format!("{}-{}", self.created.strftime("%Y%m%d-%H%M%S"), &crate::plan::digest([&self.uid])[..7]),
        }
    }

    pub fn undoes(&self) -> Option<&str> {
        self.provenance.as_ref()?.undoes.as_deref()
    }
}

/// Newest first. Two of the histories may be one release under two names.
pub fn runs<'a>(histories: &[&'a History]) -> Vec<Run<'a>> {
    let mut found: HashMap<String, (Run, (Timestamp, usize))> = HashMap::new();
    for (release, history) in histories.iter().enumerate() {
        for (index, revision) in history.0.iter().enumerate() {
            // Records tell their age in whole seconds.
            let earlier = history.0[..index].iter().rev().take_while(|other| other.created == revision.created);
            let moment = (revision.created, earlier.count());

            let id = revision.run_id();
            let is_orchs = revision.provenance.is_some() || revision.run.is_some();
            let blank = Run { id: id.clone(), time: revision.created, is_orchs, ..Run::default() };
            let (run, last) = found.entry(id).or_insert((blank, moment));
            run.revisions.push((release, revision));
            run.time = run.time.max(revision.created);
            *last = moment.max(*last);
        }
    }
    let mut found = Vec::from_iter(found.into_values());
    found.sort_by(|(a, a_last), (b, b_last)| (b_last, &b.id).cmp(&(a_last, &a.id)));
    found.into_iter().map(|(run, _)| run).collect()
}

/// `runs` with what the `journal` says that they have uninstalled, and with those that did nothing else. Newest first.
pub fn with_uninstalls<'a>(mut runs: Vec<Run<'a>>, journal: &[&Header]) -> Vec<Run<'a>> {
    let began: HashMap<&str, i64> = journal.iter().map(|header| (&*header.run, header.began)).collect();
    for (place, header) in journal.iter().enumerate().filter(|(_, header)| header.uninstalls()) {
        let index = runs.iter().position(|run| run.id == header.run).unwrap_or_else(|| {
            // The cluster's clock has whole seconds.
            let moment = |run: &Run| (run.time, began.get(&*run.id).copied());
            let index = runs.iter().take_while(|run| moment(run) > (header.stored_at, Some(header.began))).count();
            runs.insert(
                index,
                Run { id: header.run.clone(), time: header.stored_at, is_orchs: true, ..Run::default() },
            );
            index
        });
        runs[index].uninstalls.push(place);
    }
    runs
}

#[derive(Debug, PartialEq)]
pub enum Choice {
    Undo(String),
    /// The newest run has taken a release to a revision of its history, and undoing that would bring back what it left.
    Rollback(String),
}

/// The newest run of orch. If that is a rollback, it is the run that it has undone or was undoing, so that going back
/// twice is going back once.
pub fn run_to_undo(histories: &[&History], journal: &[&Header]) -> Option<Choice> {
    let journaled: HashSet<&str> = journal.iter().map(|header| header.run.as_str()).collect();
    let newest = journal.iter().max_by_key(|header| (header.stored_at, header.began));
    let undone = |run: &Run| run.revisions.iter().find_map(|(_, revision)| revision.undoes()).map(str::to_owned);

    // An earlier release of orch has made it, or an account that may not store the journal.
    let is_unjournaled = |run: &Run| {
        run.is_orchs && !journaled.contains(undone(run).as_deref().unwrap_or(&run.id)) && !journaled.contains(&*run.id)
    };
    let unjournaled = runs(histories).into_iter().find(is_unjournaled);
    if let Some(run) = unjournaled.filter(|run| newest.is_none_or(|header| run.time > header.stored_at)) {
        return Some(Choice::Undo(undone(&run).unwrap_or(run.id)));
    }
    newest.map(|header| match &header.undoes {
        None if header.deed == Deed::Rollback => Choice::Rollback(header.run.clone()),
        undoes => Choice::Undo(undoes.as_ref().unwrap_or(&header.run).clone()),
    })
}

/// Where the release stood before `run`. Nothing if that run did not change it.
pub fn way_out_of(run: &str, history: &History) -> Option<WayBack> {
    let is_own = |revision: &Revision| revision.run_id() == run;
    let first = history.0.iter().position(is_own)?;
    let (before, since) = history.0.split_at(first);
    let latest = history.latest()?;

    // A killed rollback has had no time to say whose it is.
    let takes_it_back =
        |revision: &Revision| revision.undoes() == Some(run) || revision.status == Status::PendingRollback;
    // One that a later rollback has unlocked says no more than that it failed.
    let is_unlocked = |revision: &Revision| revision.status == Status::Failed && revision.run.is_none();
    let is_later_work = |revision: &&Revision| {
        !(is_own(revision) || takes_it_back(revision) || is_unlocked(revision) && takes_it_back(latest))
    };
    if let Some(later) = since.iter().find(is_later_work) {
        return Some(WayBack::None(format!("it has had revision {} since that run", later.number)));
    }
    if !history.is_installed() || latest.undoes() == Some(run) && latest.is_healthy() {
        return Some(WayBack::Arrived);
    }

    let before = History(before.to_vec());
    Some(match before.last_good() {
        Some(good) => WayBack::Go(Intent::Rollback(good.number)),
        None if since[0].number == 1 || before.latest().is_some() && !before.is_installed() => {
            WayBack::Go(Intent::Withdraw)
        }
        None => WayBack::None("its history holds no good revision from before that run".to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each revision as `NUMBER STATUS RUN`, where `-` is another tool and `b<a` is a rollback of `a` by `b`.
    fn history(text: &str) -> History {
        let revision = |entry: &str| {
            let words: Vec<&str> = entry.split(' ').collect();
            let (run, undoes) = words[2].split_once('<').map_or((words[2], None), |(run, other)| (run, Some(other)));
            let provenance = Provenance { run: run.into(), undoes: undoes.map(Into::into), ..Provenance::default() };
            Revision {
                number: words[0].parse().unwrap(),
                status: Status::parse(words[1]),
                uid: entry.to_owned(),
                provenance: (run != "-").then_some(provenance),
                ..Revision::default()
            }
        };
        History(text.split(", ").map(revision).collect())
    }

    #[test]
    fn a_release_goes_back_to_where_it_stood_and_never_over_later_work() {
        for (revisions, want) in [
            ("1 superseded a, 2 deployed x", "Go(Rollback(1))"),
            ("1 superseded -, 2 failed a, 3 deployed x", "Go(Rollback(1))"),
            ("1 deployed a, 2 failed x", "Go(Rollback(1))"),
            ("1 superseded a, 2 superseded x, 3 deployed x", "Go(Rollback(1))"),
            ("1 superseded a, 2 deployed x, 3 pending-rollback -", "Go(Rollback(1))"),
            ("1 superseded a, 2 superseded x, 3 failed b<x", "Go(Rollback(1))"),
            ("1 superseded a, 2 failed x, 3 deployed x<x", "Arrived"),
            ("1 superseded a, 2 superseded x, 3 failed -, 4 deployed b<x", "Arrived"),
            ("1 deployed x", "Go(Withdraw)"),
            ("4 uninstalled a, 5 deployed x", "Go(Withdraw)"),
            ("1 uninstalled x", "Arrived"),
            ("7 deployed x", "no good revision"),
            ("1 failed a, 2 deployed x", "no good revision"),
            ("1 superseded a, 2 superseded x, 3 deployed -", "revision 3 since"),
            ("1 superseded a, 2 deployed x, 3 failed -", "revision 3 since"),
            ("1 superseded a, 2 superseded x, 3 superseded b<x, 4 deployed c", "revision 4 since"),
        ] {
            let got = format!("{:?}", way_out_of("x", &history(revisions)).unwrap());
            assert!(got.contains(want), "{revisions}: {got}");
        }
        assert_eq!(way_out_of("x", &history("1 deployed a")), None);
    }

    #[test]
    fn revisions_of_one_second_keep_their_order() {
        let (app, db) = (history("1 superseded z, 2 superseded y, 3 deployed -"), history("1 deployed z"));
        let found = runs(&[&app, &db]);
        let sizes: Vec<_> = found.iter().map(|run| (run.is_orchs, run.revisions.len())).collect();
        assert_eq!(sizes, [(false, 1), (true, 1), (true, 2)]);
    }

    #[test]
    fn a_run_that_only_uninstalled_has_its_place_among_the_others() {
        let entry = |run: &str, began, deed| Header { run: run.into(), began, deed, ..Header::default() };
        let journal = [entry("a", 1, Deed::Deploy), entry("c", 3, Deed::Uninstall), entry("b", 2, Deed::Destroy)];
        let app = history("1 superseded a, 2 deployed c");
        let found = with_uninstalls(runs(&[&app]), &Vec::from_iter(&journal));
        let found = Vec::from_iter(found.iter().map(|run| (&*run.id, run.uninstalls.clone())));
        assert_eq!(found, [("c", vec![1]), ("b", vec![2]), ("a", vec![])]);
    }

    #[test]
    fn going_back_twice_is_going_back_once() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let entry =
            |run: &str, second, deed| Header { run: run.into(), stored_at: at(second), deed, ..Header::default() };
        let undo = |run: &str| Some(Choice::Undo(run.to_owned()));
        for (revisions, journal, want) in [
            ("1 superseded a, 2 superseded b, 3 deployed c<b", vec![], undo("b")),
            ("1 superseded a, 2 superseded b, 3 deployed c<b", vec![entry("b", 0, Deed::Deploy)], undo("b")),
            ("1 deployed a", vec![entry("a", 0, Deed::Deploy), entry("b", 1, Deed::Uninstall)], undo("b")),
            ("1 superseded a, 2 deployed b", vec![entry("a", -1, Deed::Deploy)], undo("b")),
            ("1 superseded a, 2 deployed b", vec![entry("b", 0, Deed::Rollback)], Some(Choice::Rollback("b".into()))),
            ("1 deployed -", vec![], None),
        ] {
            assert_eq!(run_to_undo(&[&history(revisions)], &Vec::from_iter(&journal)), want, "{revisions}");
        }
    }
}
