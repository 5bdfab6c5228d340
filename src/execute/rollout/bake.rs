//! Lets a wave run for a while, and fails it as soon as something goes wrong.

use std::sync::Arc;
use std::time::Duration;

use super::lookout::{Alarm, Lookout};
use super::metrics::Metrics;
use super::{RESUME, Stage, environment};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::wave::{Stake, TimeSoFar};
use crate::project::{Event, Services};

/// How often the time that is left is brought up to date.
const TELLS_EVERY: Duration = Duration::from_secs(1);

impl Stage {
    pub(super) async fn bake(&mut self, services: &Arc<Services>) -> Result<()> {
        let watched = services.cancel.unless_stopped(self.watch(services)).await;
        services.tell(Event::Busy(""));

        match watched? {
            Ok(time) if time.is_zero() => Ok(()),
            Ok(_) => self.verify(services).await,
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

    /// Nothing is deployed that could not be watched for lack of a token or a certificate.
    pub(super) async fn check_watch(&self, services: &Arc<Services>) -> Result<()> {
        let prepared = Metrics::new(services, &self.wave.watch).await;
        prepared.map(drop).map_err(|error| error.context(format_args!("wave `{}` cannot be watched", self.wave.name)))
    }

    fn time_left(&self, lookout: &Lookout) -> Duration {
        let environments = self.tasks();
        let at_stake =
            || environments.iter().flat_map(|tasks| tasks.iter()).filter(|task| task.stake() != Stake::Untouched);
        let has_failed = at_stake().filter_map(|task| task.plan()?.latest()).any(|latest| latest.has_failed_later);
        let so_far = TimeSoFar {
            length: environments.iter().map(|tasks| environment::age(tasks)).min().unwrap_or_default(),
            is_at_stake: at_stake().next().is_some(),
            has_gone_wrong: has_failed || lookout.has_found_restarts(),
            has_queries: !self.wave.watch.is_empty(),
        };
        so_far.left_of(self.wave.bake.0)
    }

    /// Returns for how long it has watched.
    async fn watch(&self, services: &Arc<Services>) -> Result<Duration, Alarm> {
        let metrics = Metrics::new(services, &self.wave.watch).await.map_err(Alarm::Wave)?;
        let mut lookout = if self.wave.bake.0.is_zero() {
            Lookout::default()
        } else {
            Lookout::post(services, &self.tasks()).await?
        };
        let time = self.time_left(&lookout);

        if !time.is_zero() {
            self.announce(services, &format!("baking for {}", whole_seconds(time)));
            tokio::select! {
                alarm = lookout.watch() => return Err(alarm),
                error = metrics.watch() => return Err(Alarm::Wave(error)),
                () = self.count_down(services, time) => lookout.look_last().await?,
            }
        }
        metrics.look_last().await.map(|()| time).map_err(Alarm::Wave)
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
