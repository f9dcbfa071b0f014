//! Says who holds the lock while a run waits: a live line on a terminal, an occasional one in a log.

use std::time::{Duration, Instant};

use dblock::Holder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nix::unistd::{getpgrp, tcgetpgrp};
use serde::{Deserialize, Serialize};

use crate::output::text::{printable, say};

const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// Who is in the way.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    line: String,
    is_named: bool,
}

impl Sighting {
    pub fn of(holders: &[Holder]) -> Self {
        let line = match holders {
            [] => "waiting for the lock".to_owned(),
            [only] => format!("waiting for lock {:?}: {only}", only.lock),
            [first, rest @ ..] => {
                format!("waiting for lock {:?}: {first}, and {} more", first.lock, rest.len())
            }
        };
        Self { line, is_named: holders.first().is_some_and(|holder| holder.owner.is_some()) }
    }
}

#[derive(Default)]
pub struct WaitDisplay {
    live: Option<ProgressBar>,
    logged: Option<Instant>,
    has_named: bool,
}

impl WaitDisplay {
    pub fn show(&mut self, Sighting { line, is_named }: &Sighting) {
        let can_redraw = std::env::var_os("TERM").is_some_and(|kind| kind != "dumb");
        // A holder that has only just come has not written its row yet.
        let is_news = *is_named && !std::mem::replace(&mut self.has_named, true);
        // From the background, a live line would be drawn over the shell's prompt.
        if can_redraw && tcgetpgrp(std::io::stderr()) == Ok(getpgrp()) {
            self.live.get_or_insert_with(spinner).set_message(printable(line));
        } else if is_news || self.logged.is_none_or(|last| last.elapsed() >= LOG_INTERVAL) {
            self.logged = Some(Instant::now());
            say(&format!("dblock: {line}"));
        }
    }
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("[{elapsed}] {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear)
}
