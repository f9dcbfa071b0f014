//! Commits that wait for a synchronous standby which is not there.

use anyhow::Result;
use dblock_conformance::servers::{Family, Options, Server};
use nix::sys::signal::Signal::SIGTERM;

use crate::harness::{NETWORK, POSTGRES, Run, Scene, send, until};

cases! {
    NETWORK =>
        a_signal_during_the_claim_frees_the_lock,
        the_release_frees_the_lock;
    POSTGRES => a_signal_warns_of_a_row_that_may_be_left;
}

/// The setting is the whole server's, so each case has its own.
fn own_server(scene: &Scene) -> Result<Server> {
    scene.runtime.block_on(async {
        match scene.family {
            Family::Postgres => Server::start("postgres18").await,
            _ => Server::start_with("mariadb", Options::default().set("log-bin", "binlog")).await,
        }
    })
}

fn lose_standby(scene: &Scene) -> Result<()> {
    let admin = |statement| scene.runtime.block_on(scene.database.admin_sql(statement));
    if scene.family != Family::Postgres {
        admin("SET GLOBAL rpl_semi_sync_master_timeout = 600000")?;
        return admin("SET GLOBAL rpl_semi_sync_master_enabled = ON").map(drop);
    }
    admin("ALTER SYSTEM SET synchronous_standby_names = 'gone'")?;
    admin("SELECT pg_reload_conf()")?;
    until("the setting", || Ok(scene.sql("SHOW synchronous_standby_names")? == "gone"))?;
    // Commits wait only once the checkpointer has read it too.
    admin("CHECKPOINT").map(drop)
}

fn run_until_its_commit_hangs(scene: &Scene, options: &str) -> Result<Run> {
    scene.run(options, "true").exits(0)?;
    lose_standby(scene)?;
    let hung = match scene.family {
        Family::Postgres => "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
        _ => "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'",
    };
    let mut run = scene.run(options, "true").start()?;
    run.until("the commit to hang", |_| Ok(!scene.sql(hung)?.is_empty()))?;
    Ok(run)
}

fn a_signal_during_the_claim_frees_the_lock(scene: &Scene) -> Result<()> {
    let server = own_server(scene)?;
    let scene = Scene::new(scene.runtime, &server)?;
    let run = run_until_its_commit_hangs(&scene, "--lock a --token")?;
    send(run.pid(), SIGTERM)?;
    run.exits(143)?;
    scene.run("--lock a --no-report --wait 30s", "true").exits(0).map(drop)
}

fn the_release_frees_the_lock(scene: &Scene) -> Result<()> {
    let server = own_server(scene)?;
    let scene = Scene::new(scene.runtime, &server)?;
    let holder = scene.holder("--lock a")?;
    lose_standby(&scene)?;
    holder.end(0)?;
    scene.run("--lock a --no-report --wait 30s", "true").exits(0).map(drop)
}

fn a_signal_warns_of_a_row_that_may_be_left(scene: &Scene) -> Result<()> {
    let server = own_server(scene)?;
    let scene = Scene::new(scene.runtime, &server)?;
    let run = run_until_its_commit_hangs(&scene, "--lock a --strategy table")?;
    send(run.pid(), SIGTERM)?;
    run.exits(143)?.says("may yet leave a row").map(drop)
}
