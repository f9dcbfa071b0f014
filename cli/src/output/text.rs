//! All text for people passes through here, so that none from a database or a file can drive a
//! terminal.

use std::io::{self, ErrorKind, Write};

use comfy_table::{Table, presets};

fn is_hazard(c: char) -> bool {
    let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || reorders_text
}

/// `text` on one line, with control characters spelled out.
pub fn printable(text: &str) -> String {
    let spell = |c: char| if is_hazard(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect()
}

pub fn print(text: &str) -> io::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}

pub fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    print(&table.trim_fmt())
}

pub fn print_json(value: &serde_json::Value) -> io::Result<()> {
    // JSON itself escapes only the controls below the space.
    let escape = |c: char| match c {
        c if c > ' ' && is_hazard(c) => format!("\\u{:04x}", u32::from(c)),
        c => c.to_string(),
    };
    print(&format!("{value:#}").chars().map(escape).collect::<String>())
}
