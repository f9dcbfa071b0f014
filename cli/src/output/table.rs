//! Tables for people. On a terminal they fit its width.

use std::io;

use comfy_table::ContentArrangement::Dynamic;
use comfy_table::presets::NOTHING;
use console::{Style, Term, measure_text_width};

use super::text::{self, printable};

const COLOURED: [&str; 3] = ["STATE", "RESULT", "OUTCOME"];
/// More columns than this cannot be read once they wrap.
const MOST_TO_WRAP: usize = 3;

pub struct Table<const N: usize> {
    pub header: [&'static str; N],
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

impl<const N: usize> Table<N> {
    /// In a pipe or a file, nothing is wrapped.
    pub fn print(self) -> io::Result<()> {
        let lines = self.grid(None);
        let width = Term::stdout().size_checked().map(|(_, columns)| columns);
        let is_too_narrow =
            |width: &u16| lines.iter().any(|it| measure_text_width(it) > (*width).into());
        let lines = match width.filter(is_too_narrow) {
            None => lines,
            width if N <= MOST_TO_WRAP => self.grid(width),
            width => self.lists(width),
        };
        text::print(lines.join("\n").trim_end())
    }

    /// A column with nothing in it is left out. Only a table that never wraps has notes.
    fn grid(&self, width: Option<u16>) -> Vec<String> {
        let is_used = |index: &usize| self.rows.iter().any(|row| row.cells[*index].is_some());
        let used = Vec::from_iter((0..N).filter(is_used));
        let mut rows = vec![used.iter().map(|&index| self.heading(index)).collect()];
        let cells =
            |row| used.iter().map(|&index| self.cell(row, index).unwrap_or("-".into())).collect();
        rows.extend(self.rows.iter().map(cells));
        let mut lines = lay_out(rows, width);
        for (index, row) in self.rows.iter().enumerate().rev() {
            let notes = row.notes.iter().map(|note| format!("  {}", printable(note)));
            lines.splice(index + 2..index + 2, notes);
        }
        lines
    }

    /// Each row by itself, with a line for each cell.
    fn lists(&self, width: Option<u16>) -> Vec<String> {
        let mut pairs = Vec::new();
        for row in &self.rows {
            pairs.extend(
                (0..N).filter_map(|index| Some(vec![self.heading(index), self.cell(row, index)?])),
            );
            pairs.extend(row.notes.iter().map(|note| vec![String::new(), printable(note)]));
            pairs.push(Vec::new());
        }
        lay_out(pairs, width)
    }

    fn heading(&self, index: usize) -> String {
        Style::new().bold().apply_to(self.header[index]).to_string()
    }

    fn cell(&self, row: &Row<N>, index: usize) -> Option<String> {
        let text = printable(row.cells[index].as_ref()?);
        Some(if COLOURED.contains(&self.header[index]) { coloured(&text) } else { text })
    }
}

fn lay_out(rows: Vec<Vec<String>>, width: Option<u16>) -> Vec<String> {
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING).add_rows(rows);
    if let Some(width) = width {
        table.set_content_arrangement(Dynamic).set_width(width);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt().lines().map(str::to_owned).collect()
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
