//! Sets of names, taken all or none.

use std::time::Duration;

use anyhow::{Result, ensure};
use dblock::{ErrorKind, State};

use crate::harness::{Call, Context, Inside, Process, Tally, Turns, Way, failure, require, until};

cases![
    a_set_holds_every_name_on_one_session,
    a_set_that_cannot_be_had_leaves_no_name_taken,
    overlapping_sets_never_deadlock_while_some_are_killed,
    overlapping_sets_of_rows_never_deadlock,
    a_killed_holder_frees_the_whole_set,
    the_dead_rows_of_a_set_go_together,
    a_row_in_the_way_of_a_large_set_leaves_none_of_its_rows;
    alone:
    a_thousand_names_work,
];

async fn a_set_holds_every_name_on_one_session(cx: &Context) -> Result<()> {
    let (set, tally) = (cx.all(["c", "a", "b", "a"]), Tally::default());
    let lock = set.hooked(tally.hook()).lock()?;
    let guard = lock.acquire().await?;
    ensure!(tally.count(Call::Connect) == 1);
    for name in ["a", "b", "c"] {
        cx.named(name).set("no-report", true).finds_it_busy().await?;
    }
    let tags = set.status().await?.into_iter().map(|holder| holder.tag);
    ensure!(tags.collect::<Vec<_>>() == vec![guard.tag(); 3]);
    guard.release().await?;
    ensure!(set.status().await? == []);
    Ok(())
}

async fn a_set_that_cannot_be_had_leaves_no_name_taken(cx: &Context) -> Result<()> {
    for way in Way::ALL {
        let guard = cx.named("b").by(way).acquire().await?;
        let set = cx.all(["a", "b", "c"]).by(way);
        let lock = set.lock()?.wait(Duration::from_millis(100));
        let error = failure(ErrorKind::TimedOut, lock.acquire().await)?;
        ensure!(error.to_string().contains("lock \"b\""), "{error}");
        ensure!(set.sole_holder().await?.tag == guard.tag());
        guard.release().await?;
        set.finds_it_free().await?;
    }
    Ok(())
}

const OVERLAPPING: [[&str; 2]; 6] =
    [["a", "b"], ["b", "a"], ["b", "c"], ["c", "d"], ["d", "a"], ["c", "a"]];

fn no_name_twice(inside: &[Inside<'_>]) -> bool {
    let mut names = inside.iter().flat_map(|holder| holder.names).collect::<Vec<_>>();
    names.sort();
    names.windows(2).all(|pair| pair[0] != pair[1])
}

async fn overlapping_sets_never_deadlock_while_some_are_killed(cx: &Context) -> Result<()> {
    let turns = Turns::of(OVERLAPPING.map(|names| cx.all(names))).with_deaths();
    turns.keep_to(no_name_twice).await.map(drop)
}

async fn overlapping_sets_of_rows_never_deadlock(cx: &Context) -> Result<()> {
    let sets = OVERLAPPING.into_iter().zip(Way::ALL.into_iter().cycle());
    Turns::of(sets.map(|(names, way)| cx.all(names).by(way))).keep_to(no_name_twice).await.map(drop)
}

async fn a_killed_holder_frees_the_whole_set(cx: &Context) -> Result<()> {
    let set = cx.all(["a", "b", "c"]);
    let mut holder = Process::holding(&set).await?;
    let waiter = cx.all(["b", "c", "d"]).queue().await?;
    holder.kill().await?;
    waiter.granted().await?.release().await?;
    set.finds_it_free().await?;
    ensure!(set.status().await? == []);
    Ok(())
}

async fn the_dead_rows_of_a_set_go_together(cx: &Context) -> Result<()> {
    let (names, tally) = (100, Tally::default());
    let batch = cx.sql().await?.dialect.rows_per_statement;
    require(batch >= names, "a statement names one row")?;
    let set = cx.all((0..names).map(|number| format!("tenant {number}")));
    Process::holding(&set).await?.kill().await?;
    until("its rows to be stale", async || {
        Ok(set.status().await?.iter().all(|it| it.state == State::Stale))
    })
    .await?;
    let guard = set.hooked(tally.hook()).acquire().await?;
    let writes = tally.count(Call::Execute);
    ensure!(writes < 10, "{writes} writes");
    ensure!(set.status().await?.iter().all(|holder| holder.tag == guard.tag()));
    Ok(())
}

async fn a_thousand_names_work(cx: &Context) -> Result<()> {
    let names = |count| (0..count).map(|number| format!("tenant {number}"));
    failure(ErrorKind::Config, cx.all(names(1001)).lock()?.acquire().await)?;
    let (lock, mut sql) = (cx.all(names(1000)).lock()?, cx.sql().await?);
    let guard = lock.acquire().await?;
    ensure!(sql.rows().await?.len() == 1000);
    for name in ["tenant 0", "tenant 500", "tenant 999"] {
        cx.named(name).finds_it_busy().await?;
    }
    guard.release().await?;
    ensure!(sql.rows().await?.is_empty());
    cx.all(names(1000)).set("no-report", true).finds_it_free().await
}

/// Its rows take more than one statement.
async fn a_row_in_the_way_of_a_large_set_leaves_none_of_its_rows(cx: &Context) -> Result<()> {
    let (set, mut sql) = (cx.all((0..300).map(|number| format!("n{number}"))), cx.sql().await?);
    // By their hashes these are in the first statement, and in the last.
    for name in ["n0", "n102"] {
        let guard = cx.named(name).by(Way::Table).acquire().await?;
        let error = set.finds_it_busy().await?;
        ensure!(error.holders().iter().map(|holder| &holder.lock).eq([name]), "{error}");
        ensure!(sql.rows().await?.len() == 1);
        guard.release().await?;
    }
    let guard = set.acquire().await?;
    ensure!(sql.rows().await?.len() == 300);
    guard.release().await?;
    ensure!(sql.rows().await?.is_empty());
    Ok(())
}
