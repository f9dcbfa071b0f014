//! A dead client's statement must not commit under the next holder.

use anyhow::Result;
use dblock_conformance::servers::psql;
use nix::sys::signal::Signal::SIGKILL;

use crate::harness::{Call, POSTGRES, Run, Scene, send};

cases! {
    &["postgres15", "postgres18"] =>
        a_killed_runs_statement_is_ended_before_the_successor_starts;
    POSTGRES =>
        an_overdue_runs_statement_is_ended,
        a_statement_that_blocks_the_journal_is_ended_before_the_record,
        a_script_can_tag_its_own_session,
        the_outer_of_two_runs_ends_the_statement_too,
        a_failed_commands_statement_is_ended_before_the_release,
        a_run_that_leaves_no_row_says_what_that_costs,
        through_address_translation_a_tagged_statement_is_ended,
        the_users_application_name_is_kept;
    &["pgbouncer-transaction"] =>
        a_tag_that_a_pooler_has_passed_on_ends_nothing,
        nor_does_it_end_a_statement_when_only_the_work_is_pooled,
        work_that_alone_is_pooled_is_waited_for,
        a_direct_session_is_shown_and_ended_beside_a_pooled_one;
}

const RUNNING: &str = "SELECT count(*) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(600)' AND datname = current_database()";

fn psql_script(statement: &str) -> Result<String> {
    Ok(format!("'{}' \"$DBLOCK_URL\" -XAtc \"{statement}\"", psql()?.display()))
}

/// Until each run's row names a session of its work.
fn until_noted(scene: &Scene, run: &mut Run) -> Result<()> {
    let unnoted = "SELECT count(*) FROM dblock.dblock_locks WHERE lockedby !~ ' w=.*:s:'";
    run.until("its notes", |_| Ok(scene.sql(unnoted)? == "0"))
}

fn busy_holder(scene: &Scene, options: &str) -> Result<Run> {
    let mut holder = scene.run(options, &psql_script("SELECT pg_sleep(600)")?).start()?;
    holder.until("the statement", |_| Ok(scene.sql(RUNNING)? == "1"))?;
    until_noted(scene, &mut holder)?;
    Ok(holder)
}

fn a_killed_runs_statement_is_ended_before_the_successor_starts(scene: &Scene) -> Result<()> {
    for options in ["", "--lock a"] {
        let holder = busy_holder(scene, options)?;
        let successor = scene.waiter(options, &psql_script(RUNNING)?)?;
        send(holder.pid(), SIGKILL)?;
        assert_eq!(successor.exits(0)?.output, "0\n");

        busy_holder(scene, options)?.kill_everything()?;
        assert_eq!(scene.sql(RUNNING)?, "1", "the server should not have noticed");
        assert_eq!(scene.run(options, &psql_script(RUNNING)?).exits(0)?.output, "0\n");
    }
    Ok(())
}

fn the_outer_of_two_runs_ends_the_statement_too(scene: &Scene) -> Result<()> {
    let holder = busy_holder(scene, "--lock a -- dblock run --lock b")?;
    let names = scene.sql("SELECT application_name FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(600)' AND datname = current_database()")?;
    assert_eq!(names.matches("dblock-").count(), 2, "{names}");
    let successor = scene.waiter("--lock a", &psql_script(RUNNING)?)?;
    send(holder.pid(), SIGKILL)?;
    assert_eq!(successor.exits(0)?.output, "0\n");
    Ok(())
}

fn the_users_application_name_is_kept(scene: &Scene) -> Result<()> {
    let show = scene.run("", &psql_script("SHOW application_name")?);
    let ended = show.env("PGAPPNAME", "mine").exits(0)?.does_not_say("warning")?;
    assert_eq!(ended.output, "mine\n");
    Ok(())
}

fn a_failed_commands_statement_is_ended_before_the_release(scene: &Scene) -> Result<()> {
    let script = format!("{} & cat; kill -9 $!; exit 3", psql_script("SELECT pg_sleep(600)")?);
    let mut holder = scene.run("", &script).start()?;
    holder.until("the statement", |_| Ok(scene.sql(RUNNING)? == "1"))?;
    until_noted(scene, &mut holder)?;
    holder.end(3)?;
    assert_eq!(scene.sql(RUNNING)?, "0");
    Ok(())
}

fn a_run_that_leaves_no_row_says_what_that_costs(scene: &Scene) -> Result<()> {
    scene
        .run("--no-report", "true")
        .exits(0)?
        .says("the next holder will not know of a statement")
        .map(drop)
}

/// A pooler's session keeps its name for the next client, if that sets none.
fn a_tag_that_a_pooler_has_passed_on_ends_nothing(scene: &Scene) -> Result<()> {
    scene.run("", "test -z \"$PGAPPNAME\"").exits(0)?;
    let as_pooler_leaves_it = "SET application_name = '$DBLOCK_TAG'; BEGIN; SELECT 'open';";
    // dblock itself may go past the pooler.
    for url in [scene.database.url(), scene.database.direct_url()] {
        let run =
            scene.run("", "echo $DBLOCK_TAG; cat; exit 1").env("DBLOCK_URL", url).holding()?;
        let mut neighbour = scene.call(psql()?).args(["-XAtq", scene.database.url()]).start()?;
        neighbour.tell(&as_pooler_leaves_it.replace("$DBLOCK_TAG", run.output().trim()))?;
        neighbour.has_said("open")?;
        if url == scene.database.url() {
            assert_eq!(scene.holders()?[0]["tagged_sessions"], serde_json::json!([]));
        }
        run.end(1)?;
        neighbour.tell("COMMIT; SELECT 'committed';")?;
        neighbour.end(0)?.prints("committed")?;
    }
    Ok(())
}

fn an_overdue_runs_statement_is_ended(scene: &Scene) -> Result<()> {
    busy_holder(scene, "--max-hold 5s")?.exits(124)?;
    assert_eq!(scene.sql(RUNNING)?, "0");
    Ok(())
}

fn a_statement_that_blocks_the_journal_is_ended_before_the_record(scene: &Scene) -> Result<()> {
    let script = psql_script("BEGIN; LOCK dblock.dblock_runs; SELECT pg_sleep(600)")?;
    scene.run("--history --max-hold 3s", &script).exits(124)?.does_not_say("journal")?;
    scene.dblock("history").exits(0)?.prints("failed").map(drop)
}

fn a_script_can_tag_its_own_session(scene: &Scene) -> Result<()> {
    let script = format!("PGAPPNAME=\"mine $DBLOCK_TAG\" {}", psql_script("SELECT pg_sleep(600)")?);
    let mut holder = scene.run("", &script).env("PGAPPNAME", "mine").start()?;
    holder.until("the statement", |_| Ok(scene.sql(RUNNING)? == "1"))?;
    until_noted(scene, &mut holder)?;
    scene.dblock("status").exits(0)?.prints("from 127.0.0.1 runs: SELECT pg_sleep(?)")?;
    holder.kill_everything()?;
    let successor = scene.run("", &psql_script(RUNNING)?).exits(0)?;
    assert_eq!(successor.says("ended its database session")?.output, "0\n");
    Ok(())
}

fn nor_does_it_end_a_statement_when_only_the_work_is_pooled(scene: &Scene) -> Result<()> {
    let script = format!(
        "'{}' {} -Xc 'SELECT 1' >&2; echo $DBLOCK_TAG; cat; exit 1",
        psql()?.display(),
        scene.database.url()
    );
    let run = scene.run("", &script).env("DBLOCK_URL", scene.database.direct_url()).holding()?;
    let name = run.output().trim().to_owned();
    let find = format!("SELECT pid FROM pg_stat_activity WHERE application_name = '{name}'");
    // It has the name that the pooler would leave on a client that sets none, which psql cannot be.
    let neighbour = scene.call(psql()?).args([scene.database.url(), "-Xc", "SELECT pg_sleep(3)"]);
    let mut neighbour = neighbour.env("PGAPPNAME", name).start()?;
    neighbour.until("its statement", |_| {
        Ok(!scene.sql(&format!("{find} AND wait_event = 'PgSleep'"))?.is_empty())
    })?;
    run.end(1)?;
    neighbour.exits(0).map(drop)
}

fn work_that_alone_is_pooled_is_waited_for(scene: &Scene) -> Result<()> {
    let direct =
        |script: &str| scene.run("", script).env("DBLOCK_URL", scene.database.direct_url());
    let pooled = |query: &str| -> Result<_> {
        Ok(format!("PGAPPNAME=mine '{}' {} -Xc '{query}'", psql()?.display(), scene.database.url()))
    };
    // The pool's session is older than the run.
    scene.shell(&pooled("SELECT 1")?).exits(0)?;
    let mut run = direct(&pooled("SELECT pg_sleep(600)")?).start()?;
    let any_address = "SELECT count(*) FROM dblock.dblock_locks WHERE lockedby ~ ' w=p'";
    run.until("the statement", |_| {
        Ok(scene.sql(RUNNING)? == "1" && scene.sql(any_address)? == "1")
    })?;
    run.kill_everything()?;
    direct("true").env("DBLOCK_WAIT", "2s").exits(75)?.says("is in a statement").map(drop)
}

fn through_address_translation_a_tagged_statement_is_ended(scene: &Scene) -> Result<()> {
    let (_relay, url) = scene.relay()?;
    let mut holder =
        scene.run("", &psql_script("SELECT pg_sleep(600)")?).env("DBLOCK_URL", url).start()?;
    holder.until("the statement", |_| Ok(scene.sql(RUNNING)? == "1"))?;
    until_noted(scene, &mut holder)?;
    holder.kill_everything()?;
    assert_eq!(scene.run("", &psql_script(RUNNING)?).exits(0)?.output, "0\n");
    Ok(())
}

fn a_direct_session_is_shown_and_ended_beside_a_pooled_one(scene: &Scene) -> Result<()> {
    let direct = |call: Call| call.env("DBLOCK_URL", scene.database.direct_url()).start();
    let pooled = format!("sleep 600 | '{}' {}", psql()?.display(), scene.database.url());
    let script = format!("{pooled} & {}", psql_script("SELECT pg_sleep(600)")?);
    let mut run = direct(scene.run("", &script))?;
    let noted = "SELECT count(*) FROM dblock.dblock_locks WHERE lockedby ~ ' w=p.*:s:'";
    run.until("its notes", |_| Ok(scene.sql(RUNNING)? == "1" && scene.sql(noted)? == "1"))?;
    direct(scene.dblock("status"))?.exits(0)?.prints("runs: SELECT pg_sleep(?)")?;
    run.kill_everything()?;
    direct(scene.run("", "true"))?.exits(0)?.says("ended its database session").map(drop)
}
