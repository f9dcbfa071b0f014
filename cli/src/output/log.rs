//! Shows the library's events as plain lines on standard error.

use std::fmt::{Debug, Write};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::stderr;

pub fn start(quiet: bool, verbose: bool) {
    let level = match (quiet, verbose) {
        (_, true) => LevelFilter::DEBUG,
        (true, false) => LevelFilter::ERROR,
        (false, false) => LevelFilter::WARN,
    };
    // A driver's events are left out, since they may show what it sends.
    let notices = if level == LevelFilter::WARN { LevelFilter::INFO } else { level };
    let ours = Targets::new().with_target("dblock", level).with_target("dblock::notice", notices);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Lines).with(ours),
    );
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let is_warning = *event.metadata().level() <= Level::WARN;
        let mut line = String::from(if is_warning { "warning:" } else { "dblock:" });
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        stderr::say(&line);
    }
}
