//! dblock's own lines on standard error, the library's events among them: plain, or as JSON.

use std::fmt::Debug;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use console::style;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::stderr;
use super::text::{printable, printable_json};

static IS_JSON: AtomicBool = AtomicBool::new(false);
static LOCK: OnceLock<String> = OnceLock::new();

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    pub level: Level,
    /// Its name, for programs.
    pub event: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
    Info,
    Debug,
}

impl Line {
    pub fn event(event: &str, message: String) -> Self {
        Self { level: Level::Info, event: Some(event.to_owned()), message }
    }

    pub fn say(&self) {
        stderr::write(if is_json() { self.as_json() } else { self.as_text() });
    }

    fn as_text(&self) -> String {
        let label = match self.level {
            Level::Error => style("error:").red().bold(),
            Level::Warning => style("warning:").yellow().bold(),
            Level::Info | Level::Debug => style("dblock:"),
        };
        let lines = self.message.lines().map(printable).collect::<Vec<_>>();
        format!("{} {}\n", label.for_stderr(), lines.join("\n"))
    }

    fn as_json(&self) -> String {
        let Self { level, event, message } = self;
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let line = json!({ "time": time, "level": level, "event": event, "lock": LOCK.get(), "message": message });
        printable_json(&line.to_string()) + "\n"
    }
}

pub fn use_json(is_on: bool) {
    IS_JSON.store(is_on, Ordering::Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Names the lock that all further lines are about.
pub fn about(lock: &str) {
    let _ = LOCK.set(lock.to_owned());
}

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
        let level = match *event.metadata().level() {
            tracing::Level::ERROR | tracing::Level::WARN => Level::Warning,
            tracing::Level::INFO => Level::Info,
            _ => Level::Debug,
        };
        let mut line = Line { level, event: None, message: String::new() };
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "event" => line.event = Some(format!("{value:?}").trim_matches('"').to_owned()),
            "message" => line.message = format!("{value:?}"),
            _ => {}
        });
        line.say();
    }
}
