//! On SQLite the jar takes the command's file lock.

use anyhow::Result;

use super::service::{login, service};
use super::{UPDATE, applied, assert_free, changelog, finish, pause, until_started};
use crate::harness::{SQLITE, Scene};

cases! {
    SQLITE =>
        a_killed_instance_blocks_nobody,
        the_jar_and_the_command_exclude_each_other_and_clear_dead_rows,
        two_threads_take_turns_and_keep_the_file_locked,
        a_database_with_two_names_gets_the_stock_lock;
}

fn a_killed_instance_blocks_nobody(scene: &Scene) -> Result<()> {
    changelog(scene, &[pause()])?;
    let mut second = service(scene).start()?;
    let first = service(scene).start()?.paused(scene, 1)?;
    let holders = scene.holders()?;
    assert!(holders.len() == 1 && holders[0]["state"] == "held", "{holders:?}");
    second.waits(UPDATE, "")?;
    first.kill()?;
    until_started(scene, 2)?;
    second.run.has_said("it was in changeset changelog.json::1::test")?;
    finish(scene)?;
    second.answer()?;
    assert_eq!(applied(scene)?, "1");
    assert_free(scene)
}

fn the_jar_and_the_command_exclude_each_other_and_clear_dead_rows(scene: &Scene) -> Result<()> {
    scene.create_liquibases_table()?;
    let mut jar = service(scene).start()?;
    let command = scene.holder("")?;
    jar.waits("lock", "")?;
    command.kill_everything()?;
    jar.answer()?;
    scene.run("--no-wait --no-report", "true").exits(75)?;
    jar.kill()?;
    scene.run("--no-wait", "true").exits(0)?;
    assert_free(scene)
}

/// A process loses all its locks on a file when it closes any descriptor of that.
fn two_threads_take_turns_and_keep_the_file_locked(scene: &Scene) -> Result<()> {
    let mut jar = service(scene).databases(vec![login(scene); 2]).start()?;
    jar.tell_on(1, "lock")?;
    jar.answer_on(1)?;
    jar.waits("lock", "")?;
    jar.tell("interrupt")?;
    jar.fails("Interrupted")?;
    scene.run("--no-wait --no-report", "true").exits(75)?;
    jar.tell_on(1, "unlock")?;
    jar.answer_on(1)?;
    assert_free(scene)
}

fn a_database_with_two_names_gets_the_stock_lock(scene: &Scene) -> Result<()> {
    let file = scene.database.jdbc_url().replace("jdbc:sqlite:", "");
    std::fs::hard_link(&file, format!("{file}.link"))?;
    let mut jar = service(scene).start()?;
    jar.ask("lock")?;
    jar.run
        .has_said("sticks if this process is killed: the database file has more than one hard link")
}
