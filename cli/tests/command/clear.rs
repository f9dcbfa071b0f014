//! `dblock clear`.

use anyhow::{Context, Result};

use crate::harness::{EACH_KIND, HOLD, NETWORK, POSTGRES, SQLITE, Scene};

cases! {
    EACH_KIND => only_stale_rows_go, a_dry_run_changes_nothing_and_gives_the_guarded_command;
    NETWORK => force_ends_the_named_holder_and_no_other, a_second_responder_spares_the_successor,
        force_ends_a_holder_that_has_no_row;
    POSTGRES => force_is_not_offered_for_a_stale_row_that_stays;
    SQLITE =>
        force_says_what_it_cannot_end,
        force_removes_a_foreign_row,
        force_removes_a_live_lease_with_a_warning,
        a_row_that_stays_is_not_called_unknown,
        force_is_a_flag_only;
}

fn only_stale_rows_go(scene: &Scene) -> Result<()> {
    scene.dblock("clear").exits(0)?.prints("Nothing to clear.")?;
    scene.leave_stale_row("")?;
    scene.leave_stale_row("--lock a --owner gone")?;
    let holder = scene.holder("--lock b")?;
    scene.dblock("clear --lock a").exits(0)?.prints("Cleared lock \"a\", left behind by gone")?;
    assert_eq!(scene.holders()?.len(), 2);
    scene
        .dblock("clear")
        .exits(0)?
        .prints("Cleared lock \"changelog\"")?
        .prints("Lock \"b\" is held")?;
    holder.end(0)?;
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn force_ends_the_named_holder_and_no_other(scene: &Scene) -> Result<()> {
    let (changelog, a, b) =
        (scene.holder("")?, scene.holder("--lock a")?, scene.holder("--lock b")?);
    scene.dblock("clear --force").exits(0)?.says("warning")?;
    changelog.exits(74)?;
    scene.dblock("clear --force --lock a").exits(0)?.prints("Cleared lock \"a\"")?;
    a.exits(74)?;
    b.end(0)?;
    assert!(scene.holders()?.is_empty());
    Ok(())
}

/// Row-level security makes the server skip the row without an error.
fn force_is_not_offered_for_a_stale_row_that_stays(scene: &Scene) -> Result<()> {
    scene.create_liquibases_table()?;
    scene.leave_stale_row("")?;
    scene.sql("CREATE POLICY reading ON databasechangeloglock FOR SELECT USING (true)")?;
    scene.sql("ALTER TABLE databasechangeloglock ENABLE ROW LEVEL SECURITY")?;
    scene.sql("ALTER TABLE databasechangeloglock FORCE ROW LEVEL SECURITY")?;
    let cleared = scene.dblock("clear").exits(0)?.prints("Lock \"changelog\" is left behind")?;
    assert!(!cleared.output.contains("--force"), "{}", cleared.output);
    Ok(())
}

fn force_says_what_it_cannot_end(scene: &Scene) -> Result<()> {
    let holder = scene.holder("")?;
    scene.dblock("clear --force").exits(78)?.says("stop that process")?;
    holder.end(0).map(drop)
}

fn force_removes_a_foreign_row(scene: &Scene) -> Result<()> {
    scene.leave_foreign_row("stock")?;
    assert_eq!(scene.dblock("clear --force -q").exits(0)?.output, "");
    assert_eq!(scene.locked_by()?, "");
    Ok(())
}

fn force_removes_a_live_lease_with_a_warning(scene: &Scene) -> Result<()> {
    let holder = scene.holder("--lock a --strategy lease --heartbeat-rate 100ms")?;
    scene.dblock("clear --force --lock a").exits(0)?.says("warning: lock \"a\"")?;
    holder.exits(74)?.says("its row was removed").map(drop)
}

fn force_is_a_flag_only(scene: &Scene) -> Result<()> {
    scene.leave_foreign_row("stock")?;
    scene.dblock("clear").env("DBLOCK_FORCE", "true").exits(78)?.says("give --force")?;
    scene.write("dblock.toml", "force = true")?;
    scene.dblock("clear").exits(78)?.says("give --force")?;
    assert_eq!(scene.locked_by()?, "stock");
    Ok(())
}

fn a_second_responder_spares_the_successor(scene: &Scene) -> Result<()> {
    let stuck = scene.holder("--lock a")?;
    scene
        .run("--lock a --no-wait", "true")
        .exits(75)?
        .says("dblock status --lock a")?
        .does_not_say("--force")?;
    let session = scene.holders()?[0]["session"].as_str().context("no session")?.to_owned();
    let mut successor = scene.waiter("--lock a", HOLD)?;
    let clear = || scene.dblock(&format!("clear --force --session {session}")).exits(0);
    clear()?.prints("Cleared lock \"a\"")?;
    stuck.exits(74)?;
    successor.until("its turn", |run| Ok(!run.output().is_empty()))?;
    clear()?.prints("Nothing to clear: no holder goes by")?.prints("Lock \"a\" is held")?;
    successor.end(0).map(drop)
}

fn force_ends_a_holder_that_has_no_row(scene: &Scene) -> Result<()> {
    let holder = scene.holder("--no-report")?;
    let forced = scene.dblock("clear --force --dry-run").exits(0)?.prints("an unnamed holder")?;
    let command = forced.output.split('`').nth(1).context("no command")?;
    scene.shell(command).exits(0)?.prints("Cleared lock \"changelog\"")?;
    holder.exits(74).map(drop)
}

fn a_dry_run_changes_nothing_and_gives_the_guarded_command(scene: &Scene) -> Result<()> {
    scene.leave_stale_row("--lock a")?;
    scene.leave_foreign_row("stock")?;
    let plain = scene.dblock("clear --dry-run").exits(0)?.prints("Would clear lock \"a\"")?;
    plain.prints("Only --force clears it")?;
    let forced = scene.dblock("clear --force --dry-run").exits(0)?.output;
    assert_eq!(scene.holders()?.len(), 2);
    let command = forced.split('`').nth(1).context("no command")?;
    scene.shell(command).exits(0)?.prints("Cleared lock \"changelog\"")?;
    scene.leave_foreign_row("successor")?;
    scene.shell(command).exits(0)?;
    assert_eq!((scene.locked_by()?.as_str(), scene.holders()?.len()), ("successor", 2));
    Ok(())
}

fn a_row_that_stays_is_not_called_unknown(scene: &Scene) -> Result<()> {
    scene.leave_stale_row("--lock a")?;
    let id = scene.holders()?[0]["id"].as_str().context("no id")?.to_owned();
    let successor = scene.holder("--lock a --no-report")?;
    let ended = scene.dblock(&format!("clear --force --session {id}")).exits(0)?;
    assert!(!ended.prints("left behind")?.output.contains("no holder goes by"));
    successor.end(0).map(drop)
}
