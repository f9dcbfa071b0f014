//! A step of a release is tried at least twice, and for a third of the timeout.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::adapter::Fault;
use crate::model::settings::Settings;

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Retries {
    until: Instant,
    has_retried: bool,
}

impl Retries {
    pub fn new(settings: &Settings) -> Self {
        Self { until: Instant::now() + settings.timing.timeout / 3, has_retried: false }
    }

    /// False if there is to be no further try.
    pub async fn pause_after(&mut self, fault: &Fault) -> bool {
        if !fault.is_retryable() || (self.has_retried && Instant::now() >= self.until) {
            return false;
        }
        self.has_retried = true;
        sleep(RETRY_PAUSE).await;
        true
    }
}
