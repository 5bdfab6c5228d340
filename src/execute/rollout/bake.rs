//! Lets a wave run for a while, and fails it as soon as something goes wrong.

use std::sync::Arc;
use std::time::Duration;

use super::lookout::{Alarm, Lookout};
use super::metrics::Metrics;
use super::{RESUME, Stage, environment};
use crate::diagnostic::{Diagnostic, Result};
use crate::project::{Event, Services};

/// How often the time that is left is brought up to date.
const TELLS_EVERY: Duration = Duration::from_secs(1);

impl Stage {
    pub(super) async fn bake(&mut self, services: &Arc<Services>) -> Result<()> {
        // A rerun waits only for what an earlier run has left of the time.
        let left =
            self.wave.bake.0.saturating_sub(self.tasks().into_iter().map(environment::age).min().unwrap_or_default());
        let watched = services.cancel.unless_stopped(self.watch_for(services, left)).await;
        services.tell(Event::Busy(""));

        match watched? {
            Ok(()) if left.is_zero() => Ok(()),
            Ok(()) => self.verify(services).await,
            Err(Alarm::Release((run, id), fault)) => {
                if let Some(ending) = self.runs[run].tasks_mut()[id].ending_mut() {
                    ending.fail(Diagnostic::new(format!("during the bake, {fault}")));
                }
                self.check(services)
            }
            Err(Alarm::Wave(error)) => Err(error
                .context(format_args!("the rollout stopped in the bake of wave `{}`", self.wave.name))
                .hint(RESUME)),
        }
    }

    async fn watch_for(&self, services: &Arc<Services>, time: Duration) -> Result<(), Alarm> {
        let metrics = Metrics::new(services, &self.wave.watch).await.map_err(Alarm::Wave)?;
        if !time.is_zero() {
            let mut lookout = Lookout::post(services, &self.tasks()).await?;
            self.announce(services, &format!("baking for {}", whole_seconds(time)));
            tokio::select! {
                alarm = lookout.watch() => return Err(alarm),
                error = metrics.watch() => return Err(Alarm::Wave(error)),
                () = self.count_down(services, time) => lookout.look_last().await?,
            }
        }
        metrics.look_last().await.map_err(Alarm::Wave)
    }

    async fn count_down(&self, services: &Services, time: Duration) {
        let began = tokio::time::Instant::now();
        while let Some(left) = time.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) {
            services.tell(Event::Busy(&format!("wave {}: {} left to bake", self.wave.name, whole_seconds(left))));
            tokio::time::sleep(left.min(TELLS_EVERY)).await;
        }
    }
}

fn whole_seconds(time: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(time.as_secs_f64().ceil() as i64))
}
