//! `dblock clear`.

use anyhow::Result;

use crate::harness::{EACH_KIND, NETWORK, POSTGRES, SQLITE, Scene};

cases! {
    EACH_KIND => only_stale_rows_go;
    NETWORK => force_ends_the_named_holder_and_no_other;
    POSTGRES => force_is_not_offered_for_a_stale_row_that_stays;
    SQLITE =>
        force_says_what_it_cannot_end,
        force_removes_a_foreign_row,
        force_removes_a_live_lease_with_a_warning,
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
