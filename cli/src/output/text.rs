//! All text for people passes through here, so that none from a database or a file can drive a
//! terminal.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use console::measure_text_width;
use serde::Serialize;

fn is_hazard(c: char) -> bool {
    let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || reorders_text
}

/// `text` on one line, with control characters spelled out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hazard(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// JSON itself escapes only the controls below the space.
pub fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        if c > ' ' && is_hazard(c) {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// `text` in at most `width` columns. The middle goes, since a pod's name differs from the next at its end.
pub fn shortened(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        return text.to_owned();
    }
    let chars = text.chars().collect::<Vec<_>>();
    let keeping = |count: usize| {
        let (start, end) = (&chars[..count / 2], &chars[chars.len() - count.div_ceil(2)..]);
        format!("{}...{}", String::from_iter(start), String::from_iter(end))
    };
    let mut tries = (0..chars.len().min(width)).rev().map(keeping);
    tries.find(|short| measure_text_width(short) <= width).unwrap_or_default()
}

/// Its two largest units, as in `3h 12m` or `1s 250ms`.
pub fn roughly(duration: Duration) -> String {
    let millis = Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000);
    let units =
        if duration.as_secs() < 10 { millis } else { Duration::from_secs(millis.as_secs()) };
    humantime::format_duration(units).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// The start of a command line. The rest may hold a password, and so may an option.
pub fn first_word(line: &str) -> &str {
    let line = line.trim_start();
    let is_end =
        |c: char| line.starts_with('-') && c != '-' || c.is_whitespace() || "=:".contains(c);
    line.split(is_end).next().unwrap_or_default()
}

pub fn print(text: &str) -> io::Result<()> {
    match std::io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(&printable_json(&serde_json::to_string_pretty(value)?))
}
