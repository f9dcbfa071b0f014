use dblock::Run;
use humantime::format_rfc3339_seconds;

use crate::output::failure::Outcome;
use crate::output::table::{Row, Table};
use crate::output::text::{self, roughly};
use crate::settings::Settings;

const RUNS_IN_A_TABLE: usize = 50;

pub async fn history(settings: &Settings, as_json: bool, limit: Option<usize>) -> Outcome {
    let limit = limit.unwrap_or(if as_json { usize::MAX } else { RUNS_IN_A_TABLE });
    // One more shows whether there are others.
    let (locker, asked) = (settings.observer()?, limit.saturating_add(1));
    let runs = match settings.locks.as_slice() {
        [] => locker.history(asked).await,
        names => locker.all(names).history(asked).await,
    };
    locker.close().await;
    let mut runs = runs.map_err(|error| settings.blame(&error))?;
    let has_more = runs.len() > limit;
    runs.truncate(limit);
    if as_json {
        text::print_json(&runs)?;
    } else if runs.is_empty() {
        let of_what = if settings.locks.is_empty() { "" } else { " of this lock" };
        text::print(&format!(
            "No run{of_what} is recorded. `dblock run` records with --history, --once or --min-interval."
        ))?;
    } else {
        Table {
            header: [
                "STARTED", "LOCK", "SCHEMA", "OUTCOME", "EXIT", "TOOK", "ONCE", "OWNER", "PROGRAM",
            ],
            rows: runs.into_iter().map(to_row).collect(),
        }
        .print()?;
        if has_more {
            text::print("There are older runs: raise --limit to see them.")?;
        }
    }
    Ok(0)
}

fn to_row(run: Run) -> Row<9> {
    let took = run.started.zip(run.ended).and_then(|(start, end)| end.duration_since(start).ok());
    Row::from([
        run.started.map(|time| format_rfc3339_seconds(time).to_string()),
        Some(run.lock),
        run.schema,
        Some(run.outcome.to_string()),
        run.exit_code.map(|code| code.to_string()),
        took.map(roughly),
        run.once,
        run.owner,
        run.program,
    ])
}
