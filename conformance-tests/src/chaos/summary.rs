//! The table that ends a chaos run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;

use super::check::Figures;
use super::history::Fault;
use super::plan::Team;

#[derive(Default)]
pub struct Summary(Mutex<Vec<(String, Team, Figures)>>);

impl Summary {
    pub fn add(&self, server: &str, team: Team, figures: Figures) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push((server.into(), team, figures));
    }
}

const COLUMNS: [&str; 11] = [
    "server",
    "team",
    "acquisitions",
    "faults",
    "cancelled",
    "writes",
    "fenced",
    "ids done",
    "allowed overlaps",
    "longest overlap",
    "longest delay",
];

fn row(server: &str, team: &str, all: &[&Figures]) -> Vec<String> {
    let sum = |of: fn(&Figures) -> usize| all.iter().map(|it| of(it)).sum::<usize>().to_string();
    let most = |of: fn(&Figures) -> f64| {
        format!("{:.2} s", all.iter().map(|it| of(it)).fold(0.0, f64::max))
    };
    vec![
        server.to_owned(),
        team.to_owned(),
        sum(|it| it.acquisitions),
        sum(|it| it.faults.iter().filter(|&&fault| !hits_every_team(fault)).count()),
        sum(|it| it.cancelled),
        sum(|it| it.writes),
        sum(|it| it.fenced),
        sum(|it| it.ids_done),
        sum(|it| it.overlaps),
        most(|it| it.longest_overlap),
        most(|it| it.longest_delay),
    ]
}

fn hits_every_team(fault: Fault) -> bool {
    matches!(fault, Fault::Restart | Fault::Crash | Fault::ReadOnly)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut table, mut faults) = (Table::new(), BTreeMap::<Fault, usize>::new());
        table.load_style(ASCII_MARKDOWN);
        table.set_header(COLUMNS);
        for (server, team, figures) in rows.iter() {
            table.add_row(row(server, &team.name(), &[figures]));
            let counts = |fault: &&Fault| !hits_every_team(**fault) || *team == Team::Session;
            for &fault in figures.faults.iter().filter(counts) {
                *faults.entry(fault).or_default() += 1;
            }
        }
        table.add_row(row("all", "", &rows.iter().map(|row| &row.2).collect::<Vec<_>>()));
        let mut verdicts = BTreeMap::<_, usize>::new();
        for (said, count) in rows.iter().flat_map(|row| &row.2.verdicts) {
            *verdicts.entry(said).or_default() += count;
        }
        writeln!(f, "{table}\nfaults, with the servers' own: {faults:?}\nverdicts: {verdicts:?}")
    }
}
