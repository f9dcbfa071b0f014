//! Tables for people. On a terminal they fit its width.

use std::io;

use console::{Alignment, Style, Term, measure_text_width, pad_str};

use super::text::{self, printable, shortened};

const GAP: usize = 2;
/// The last column wraps, if it has this much room.
const NARROWEST_TO_WRAP: usize = 24;
const NARROWEST_TO_SHORTEN: usize = 10;
const COLOURED: [&str; 3] = ["STATE", "RESULT", "OUTCOME"];

pub struct Table<const N: usize> {
    pub header: [&'static str; N],
    /// The columns that go below their row where there is no room, the most wanted first.
    pub optional: &'static [&'static str],
    pub rows: Vec<Row<N>>,
}

pub struct Row<const N: usize> {
    pub cells: [Option<String>; N],
    /// Lines to show below it.
    pub notes: Vec<String>,
}

impl<const N: usize> From<[Option<String>; N]> for Row<N> {
    fn from(cells: [Option<String>; N]) -> Self {
        Self { cells, notes: Vec::new() }
    }
}

#[derive(Clone, Copy)]
struct Column {
    index: usize,
    width: usize,
}

impl<const N: usize> Table<N> {
    /// A column with nothing in it is left out.
    pub fn print(mut self) -> io::Result<()> {
        for cell in self.rows.iter_mut().flat_map(|row| &mut row.cells).flatten() {
            *cell = printable(cell);
        }
        let room = terminal_width();
        let (columns, below) = self.lay_out(room);
        let mut lines = Vec::new();
        let header = self.line(&columns, |index| self.header[index]);
        lines.push(Style::new().bold().apply_to(header).to_string());
        for row in &self.rows {
            lines.push(self.line(&columns, |index| row.cells[index].as_deref().unwrap_or("-")));
            let labelled = |&index: &usize| {
                Some(format!(
                    "{} {}",
                    self.header[index].to_lowercase(),
                    row.cells[index].as_ref()?
                ))
            };
            let rest = below.iter().filter_map(labelled).collect::<Vec<_>>();
            let notes = row.notes.iter().map(|note| printable(note));
            for note in packed(rest, room.saturating_sub(GAP)).into_iter().chain(notes) {
                lines.extend(
                    wrapped(&note, room.saturating_sub(GAP)).iter().map(|it| format!("  {it}")),
                );
            }
        }
        text::print(&lines.join("\n"))
    }

    /// The columns that stand side by side, and the indexes of those that go below.
    fn lay_out(&self, room: usize) -> (Vec<Column>, Vec<usize>) {
        let column = |index: usize| {
            let cells = self.rows.iter().filter_map(|row| row.cells[index].as_deref());
            let width = cells.map(measure_text_width).max()?;
            Some(Column { index, width: width.max(self.header[index].len()) })
        };
        let rank =
            |it: &Column| self.optional.iter().position(|name| *name == self.header[it.index]);
        let mut wanted = (0..N).filter_map(column).collect::<Vec<_>>();
        wanted.sort_by_key(rank);
        let (mut columns, mut below) = (Vec::new(), Vec::new());
        for column in wanted {
            if rank(&column).is_none() || span(&columns) + column.width <= room {
                columns.push(column);
            } else {
                below.push(column.index);
            }
        }
        columns.sort_by_key(|column| column.index);
        below.sort();
        if let Some((last, others)) = columns.split_last_mut() {
            let least = last.width.min(NARROWEST_TO_WRAP);
            let excess = (span(others) + least).saturating_sub(room);
            if let Some(widest) = others.iter_mut().max_by_key(|column| column.width) {
                widest.width -= excess.min(widest.width.saturating_sub(NARROWEST_TO_SHORTEN));
            }
            last.width = room.saturating_sub(span(others)).max(least);
        }
        (columns, below)
    }

    fn line<'a>(&self, columns: &[Column], cell: impl Fn(usize) -> &'a str) -> String {
        let Some((last, others)) = columns.split_last() else { return String::new() };
        let painted = |index: usize, text: &str| {
            if COLOURED.contains(&self.header[index]) { coloured(text) } else { text.to_owned() }
        };
        let mut line = String::new();
        for &Column { index, width } in others {
            let text = painted(index, &shortened(cell(index), width));
            line += &pad_str(&text, width + GAP, Alignment::Left, None);
        }
        let parts = wrapped(cell(last.index), last.width);
        line + &painted(last.index, &parts.join(&format!("\n{}", " ".repeat(span(others)))))
    }
}

/// The width of these columns, with the gap after each.
fn span(columns: &[Column]) -> usize {
    columns.iter().map(|column| column.width + GAP).sum()
}

/// Joins `parts` with commas, and breaks a line only between two.
fn packed(parts: Vec<String>, room: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for part in parts {
        match lines.last_mut() {
            Some(line) if measure_text_width(&format!("{line}, {part}")) <= room => {
                *line += &format!(", {part}");
            }
            _ => lines.push(part),
        }
    }
    lines
}

fn wrapped(text: &str, room: usize) -> Vec<String> {
    let options = textwrap::Options::new(room).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}

/// In a pipe or a file, nothing is wrapped or cut.
fn terminal_width() -> usize {
    Term::stdout().size_checked().map_or(u32::MAX as usize, |(_, columns)| columns.into())
}

/// A state, a verdict or an outcome, in its colour where the terminal has any.
pub fn coloured(word: &str) -> String {
    let style = match word {
        "held" | "ok" | "succeeded" => Style::new().green(),
        "running" => Style::new().cyan(),
        "stale" | "unverified" | "warning" => Style::new().yellow(),
        "failed" | "unsafe" | "died" => Style::new().red(),
        _ => Style::new(),
    };
    style.apply_to(word).to_string()
}
