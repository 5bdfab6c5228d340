//! Follows a run: a live view on a terminal, and plain lines, kept together by release, anywhere else.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::console::{Console, Palette, Tone, Verbosity};
use super::live::{self, Board, Open};
use super::{json, plan, summary, words};
use crate::diagnostic::{Diagnostic, Result, inert};
use crate::graph::ReleaseId;
use crate::plan::{ReleaseReport, Summary};
use crate::process::Surroundings;
use crate::project::flags::DiffFormat;
use crate::project::{Event, Observer};
use crate::secrecy::{MaskedSummary, RunSecrets};
use crate::state::Level;

const REDRAW: Duration = Duration::from_millis(150);
/// A log that is silent for long looks like a job that hangs, and some CI systems end it.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const MOST_LIVE_LINES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Folding {
    None,
    GitHub,
    GitLab,
}

pub struct Progress {
    console: Arc<Console>,
    secrets: RunSecrets,
    /// If the plan goes to stdout as JSON, its text goes to stderr.
    format: DiffFormat,
    folding: Folding,
    sections: AtomicUsize,
    board: Mutex<Board>,
    spoke_at: Mutex<Instant>,
    warned: Mutex<HashSet<String>>,
}

impl Progress {
    pub fn new(
        console: Arc<Console>,
        secrets: RunSecrets,
        surroundings: &Surroundings,
        format: DiffFormat,
    ) -> Arc<Self> {
        let folding = match ["GITHUB_ACTIONS", "GITLAB_CI"].map(|name| surroundings.variable(name) == Some("true")) {
            [true, _] => Folding::GitHub,
            [_, true] => Folding::GitLab,
            _ => Folding::None,
        };
        let (sections, board, warned) = Default::default();
        let progress = Arc::new(Self {
            console,
            secrets,
            format,
            folding,
            sections,
            board,
            spoke_at: Instant::now().into(),
            warned,
        });
        let watched = Arc::downgrade(&progress);
        std::thread::spawn(move || {
            while let Some(progress) = watched.upgrade() {
                std::thread::sleep(REDRAW);
                progress.redraw(&progress.board());
                progress.break_silence();
            }
        });
        progress
    }

    fn spoke_at(&self) -> MutexGuard<'_, Instant> {
        self.spoke_at.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn break_silence(&self) {
        if !self.console.is_live && self.spoke_at().elapsed() >= LONGEST_SILENCE {
            let lines = self.board().sign_of_life();
            lines.inspect(|lines| self.info(lines));
        }
    }

    /// Takes the live view off the screen.
    pub fn close(&self) {
        let mut board = self.board();
        *board = Board::default();
        self.redraw(&board);
    }

    /// Prints the outcome of each release, unless the run was only to plan, and then every failure.
    pub fn conclude(&self, summary: &MaskedSummary, was_only_a_plan: bool) {
        self.close();
        if !was_only_a_plan && !summary.records.is_empty() {
            self.show(&format!("\n{}", summary::outcomes(summary, self.palette())));
        }
        summary::errors(summary).iter().for_each(|error| self.console.error(&self.secrets.about_all(), error));
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn redraw(&self, board: &Board) {
        if self.console.is_live {
            let (rows, columns) = console::Term::stderr().size();
            let most = usize::from(rows).saturating_sub(2).clamp(1, MOST_LIVE_LINES);
            self.console.draw(&self.secrets.about_all(), &board.lines(most, columns.into(), self.console.err));
        }
    }

    fn palette(&self) -> Palette {
        if self.format == DiffFormat::Json { self.console.err } else { self.console.out }
    }

    fn show(&self, text: &str) {
        if self.format == DiffFormat::Json {
            self.console.log(&self.secrets.about_all(), Verbosity::Info, text)
        } else {
            self.console.result(&self.secrets.about_all(), text)
        }
    }

    fn info(&self, text: &str) {
        *self.spoke_at() = Instant::now();
        self.console.log(&self.secrets.about_all(), Verbosity::Info, &format!("{}\n", text.trim_end()));
    }

    /// A title and its lines, which a CI system shows folded.
    fn section(&self, title: &str, body: &str) -> String {
        let (number, now) = (self.sections.fetch_add(1, Ordering::Relaxed), jiff::Timestamp::now().as_second());
        match self.folding {
            Folding::GitHub => format!("{}{title}\n{body}{}\n", inert::own("::group::"), inert::own("::endgroup::")),
            Folding::GitLab => {
                let start = inert::own(&format!("\x1b[0Ksection_start:{now}:orch_{number}[collapsed=true]\r\x1b[0K"));
                let end = inert::own(&format!("\x1b[0Ksection_end:{now}:orch_{number}\r\x1b[0K"));
                format!("{start}{title}\n{body}{end}\n")
            }
            Folding::None => format!("{title}\n{body}"),
        }
    }

    fn plan_text(&self, summary: &Summary, is_first: bool) -> String {
        let palette = self.palette();
        let mut text = if is_first { String::new() } else { "\nPlanned after the changes so far:\n\n".to_owned() };
        if self.format == DiffFormat::Summary {
            text += &plan::summaries(summary, palette);
        } else {
            for (title, body) in plan::diffs(summary, palette) {
                text += &(self.section(&palette.paint(Tone::Strong, &title), &body) + "\n");
            }
            text += &plan::overview(summary, palette);
        }
        if is_first {
            text = format!("{text}{}{}\n", if text.is_empty() { "" } else { "\n" }, words::plan_totals(summary));
        }
        text
    }

    fn planned(&self, summary: &Summary, is_first: bool) {
        let summary = &self.secrets.masked(summary.clone());
        if self.format != DiffFormat::Json {
            self.console.plan(summary, |summary| self.plan_text(summary, is_first));
        } else {
            self.show(&self.plan_text(summary, is_first));
            self.console.unmasked_result(&json::changed_objects(summary));
        }
        let mut board = self.board();
        for record in summary.records.iter().filter(|record| record.has_work()) {
            board.open.entry(record.id.clone()).or_insert_with(|| record.into());
        }
    }

    fn message(&self, level: Level, message: &Diagnostic) {
        let is_news = || self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(message.to_string());
        match level {
            Level::Warning if is_news() => self.console.warning(&self.secrets.about_all(), message),
            Level::Info if is_news() => self.info(&message.to_string()),
            Level::Debug => {
                self.console.log(&self.secrets.about_all(), Verbosity::Debug, &format!("debug: {message}\n"))
            }
            _ => {}
        }
    }

    fn output(&self, id: Option<&ReleaseId>, text: &str) {
        let text: String =
            text.trim_end().lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n").collect();
        let mut board = self.board();
        match (id, id.and_then(|id| board.open.get_mut(id)).filter(|open| open.started.is_some())) {
            _ if text.is_empty() => {}
            (_, Some(open)) => open.output += &text,
            (Some(id), None) => self.info(&self.section(&id.to_string(), &text)),
            (None, None) => self.info(&text),
        }
    }

    fn waiting(&self, id: &ReleaseId, reason: &str) {
        let mut board = self.board();
        let open = board.open.get_mut(id).filter(|open| open.started.is_some());
        let (is_shown, label) = (
            open.is_some() && self.console.is_live,
            open.as_ref().map_or_else(|| id.to_string(), |open| open.label.clone()),
        );
        let earlier = open.and_then(|open| open.waiting.replace(reason.to_owned()));
        if !is_shown && earlier.as_deref() != Some(reason) {
            self.console.log(
                &self.secrets.about_all(),
                Verbosity::Warn,
                &format!("{:11}  {label}: {reason}\n", "waiting"),
            );
        }
    }

    fn finished(&self, record: &ReleaseReport) {
        let mut board = self.board();
        let open = board.open.shift_remove(&record.id);
        if words::is_unchanged(record) && open.is_none()
            || record.outcome == crate::plan::Outcome::Skipped && record.seconds == 0.0
        {
            return;
        }
        (board.done, board.failed) = (board.done + 1, board.failed + usize::from(record.is_failure()));
        let mut body = open.map(|open| open.output).unwrap_or_default();
        body.extend(
            record.error.iter().map(|error| format!("  {}\n", error.message().lines().next().unwrap_or_default())),
        );
        self.redraw(&board);
        self.info(&self.section(&summary::line(record, 0, self.console.err), &body));
    }

    fn update(&self, id: &ReleaseId, change: impl FnOnce(&mut Open)) {
        self.board().open.get_mut(id).map(change);
    }
}

impl Observer for Progress {
    fn tell(&self, event: Event) {
        let about = |id: &ReleaseId| self.secrets.about(id);
        match event {
            Event::Message(level, message) => self.message(level, message),
            Event::Busy(text) => text.clone_into(&mut self.board().busy),
            Event::Stage(text) => self.info(&format!("\n{}", self.console.err.paint(Tone::Strong, text))),
            Event::Download(name, done, total) => _ = self.board().downloads.insert(name.to_owned(), (done, total)),
            Event::Downloaded(name) => _ = self.board().downloads.shift_remove(name),
            Event::Planned(summary) => self.planned(summary, true),
            Event::Replanned(summary) => self.planned(summary, false),
            Event::Started(id, action) => {
                self.board().is_running = true;
                self.update(id, |open| {
                    open.started = Some((Instant::now(), live::verb(action, open)));
                    if !self.console.is_live {
                        self.info(&format!("{:12} {}", live::verb(action, open), open.label));
                    }
                });
            }
            Event::Doing(id, text) => self.update(id, |open| (open.doing, open.waiting) = (about(id).hide(text), None)),
            Event::Waiting(id, reason) => self.waiting(id, &about(id).hide(reason)),
            Event::Output(id, text) => {
                self.output(id, &id.map_or_else(|| self.secrets.about_all(), about).hide_quoted(text))
            }
            Event::Repaired(id, text) => self.output(Some(id), &format!("repair: {}", about(id).hide(text))),
            Event::LiveOutput(id, line) => self.info(&format!("{id} | {}", about(id).hide_quoted(line))),
            Event::Finished(record) => self.finished(&self.secrets.masked_report(record.clone())),
        }
    }

    fn plan_for_checks(&self, plan: &Summary) -> String {
        json::for_checks(&self.secrets.masked(plan.clone()), &self.secrets.about_all())
    }

    fn confirm(&self, question: &str) -> Result<bool> {
        // Holding the board keeps the live view from drawing over the question.
        let _board = self.console.is_live.then(|| self.board());
        self.console.draw(&self.secrets.about_all(), &[]);
        loop {
            self.console.log(&self.secrets.about_all(), Verbosity::Error, &format!("\n{question} [y/n] "));
            let mut answer = String::new();
            if !matches!(std::io::stdin().read_line(&mut answer), Ok(1..)) {
                return Err(Diagnostic::new("--interactive got no answer on stdin").hint("leave the flag out in CI"));
            }
            match answer.trim().to_lowercase().as_str() {
                "y" | "yes" => return Ok(true),
                "n" | "no" => return Ok(false),
                _ => {}
            }
        }
    }
}
