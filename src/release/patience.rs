//! Paces a loop that waits for something.

use std::time::{Duration, Instant};

use super::Event;
use super::handle::Release;
use crate::diagnostic::Result;

pub struct Patience<'a> {
    release: &'a Release<'a>,
    began: Instant,
    limit: Duration,
    pause: Duration,
    told: Option<Instant>,
}

impl<'a> Patience<'a> {
    pub fn new(release: &'a Release<'a>, limit: Duration) -> Self {
        Self { release, began: Instant::now(), limit, pause: Duration::from_millis(50), told: None }
    }

    /// Pauses before the next look, and now and then says `why`. Returns false once the time is up.
    pub async fn wait(&mut self, why: &str) -> Result<bool> {
        let Some(left) = self.limit.checked_sub(self.began.elapsed()) else { return Ok(false) };
        let is_due = self.told.map_or(self.began.elapsed().as_millis() > 300, |told| told.elapsed().as_secs() >= 60);
        if is_due {
            self.release.tell(Event::Waiting(why.to_owned()));
            self.told = Some(Instant::now());
        }

        self.release.cancel.unless_stopped(tokio::time::sleep(self.pause.min(left))).await?;
        self.pause = (self.pause * 2).min(Duration::from_secs(1));
        Ok(true)
    }
}
