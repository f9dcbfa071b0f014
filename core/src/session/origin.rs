//! Where a session comes from and leads to, as the server has said.

use crate::model::clock::Moment;
use crate::model::notes::Notes;

/// Times are Unix milliseconds on the server's clock.
#[derive(Clone)]
pub(crate) struct Origin {
    /// These three are digests, as in a row's notes.
    pub account: String,
    pub address: String,
    pub server: String,
    pub server_started: Option<u64>,
    /// The server's time, and when that answer came.
    pub(super) clock: (u64, Moment),
}

impl Origin {
    /// The server's time, or a little less: this machine's clock may be fast by a thousandth.
    pub fn now(&self) -> u64 {
        let elapsed = u64::try_from(self.clock.1.elapsed().as_millis()).unwrap_or(0);
        self.clock.0.saturating_add(elapsed - elapsed.div_ceil(1000))
    }

    /// Whether these notes were written on this server, since it last started.
    pub fn is_life_of(&self, notes: &Notes) -> bool {
        self.server == notes.server && self.server_started.is_none_or(|it| it <= notes.since)
    }
}
