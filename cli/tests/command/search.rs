//! `status`, `history` and `doctor` look everywhere, and say so where they could not.

use anyhow::Result;
use dblock_conformance::servers::Family;

use crate::harness::{EACH_KIND, NETWORK, POSTGRES, Scene};

cases! {
    NETWORK =>
        tables_in_another_schema_are_found,
        a_holder_that_may_create_no_table_is_shown,
        an_account_that_may_not_read_still_sees_a_session;
    EACH_KIND => a_holder_whose_tables_were_dropped_is_shown;
    POSTGRES => a_tenants_lock_and_runs_are_found, what_may_not_be_read_is_not_said_to_be_empty;
}

fn tables_in_another_schema_are_found(scene: &Scene) -> Result<()> {
    let schema = format!("{}_locks", scene.database.name());
    if scene.family != Family::Postgres {
        scene.admin_sql(&format!("GRANT ALL ON {schema}.* TO {}", scene.database.user()))?;
    }
    for options in ["--lock job --once v1", "--lock job --strategy table", "--once v1"] {
        let holder = scene.holder(&format!("--table-schema {schema} --owner me {options}"))?;
        let seen = scene.holders()?;
        assert!(seen.len() == 1 && seen[0]["owner"] == "me", "{options}: {seen:?}");
        scene.dblock("doctor").exits(0)?.prints("held by me")?;
        holder.end(0)?;
    }
    scene.dblock("status").exits(0)?.prints("No lock is held.")?;
    scene.dblock("history").exits(0)?.prints("job")?.prints("changelog")?.prints(&schema)?;
    scene.dblock("history --lock job").exits(0)?.prints("succeeded")?;
    scene.dblock("doctor").exits(0)?.prints("runs are recorded in").map(drop)
}

fn a_tenants_lock_and_runs_are_found(scene: &Scene) -> Result<()> {
    scene.sql("CREATE SCHEMA acme")?;
    let tenant = format!("--url {}?search_path=acme --owner me", scene.database.url());
    for options in ["--once v1", "--table databasechangeloglock"] {
        let holder = scene.holder(&format!("{tenant} {options}"))?;
        let seen = scene.holders()?;
        assert!(seen.len() == 1 && seen[0]["schema"] == "acme", "{seen:?}");
        assert!(seen[0]["lock"] == "changelog" && seen[0]["state"] == "held", "{seen:?}");
        scene.dblock("clear --force").exits(0)?;
        holder.end(0)?;
    }
    scene.dblock("history").exits(0)?.prints("acme")?.prints("succeeded").map(drop)
}

fn a_holder_that_may_create_no_table_is_shown(scene: &Scene) -> Result<()> {
    let (url, account) = scene.stranger()?;
    let holder = scene.holder(&format!("--url {url} --lock job"))?;
    let seen = scene.holders()?;
    assert!(seen.len() == 1 && seen[0]["state"] == "held" && seen[0]["session"].is_string());
    let own_view = scene.bare(&format!("status --url {url}")).exits(0)?;
    own_view.prints("(unknown)")?.prints(&account)?.prints("127.0.0.1")?;
    holder.end(0)?;
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn a_holder_whose_tables_were_dropped_is_shown(scene: &Scene) -> Result<()> {
    let holder = scene.holder("--lock job")?;
    match scene.family {
        Family::Sqlite => {
            scene.shell("rm \"${DBLOCK_URL#sqlite:}.dblock-rows\"").exits(0).map(drop)?
        }
        Family::Postgres => scene.sql("DROP SCHEMA dblock CASCADE").map(drop)?,
        _ => scene.sql("DROP TABLE dblock_locks").map(drop)?,
    }
    assert_eq!(scene.holders()?.len(), 1);
    scene.dblock("doctor").exits(0)?.prints("a lock of unknown name is held")?;
    holder.end(0).map(drop)
}

fn an_account_that_may_not_read_still_sees_a_session(scene: &Scene) -> Result<()> {
    let (url, holder) = (scene.stranger()?.0, scene.holder("--lock job")?);
    scene.bare(&format!("status --url {url}")).exits(0)?.prints("held  ")?;
    holder.end(0).map(drop)
}

fn what_may_not_be_read_is_not_said_to_be_empty(scene: &Scene) -> Result<()> {
    let url = scene.stranger()?.0;
    let holder = scene.holder("--lock job --strategy table --history")?;
    for words in ["status", "status --json", "status --lock job", "history", "history --json"] {
        let blind = scene.bare(&format!("{words} --url {url}")).exits(77)?.says("cannot tell")?;
        assert_eq!(blind.says("GRANT SELECT ON")?.output, "");
    }
    scene.bare(&format!("doctor --url {url}")).exits(77)?.does_not_say("a run would fail")?;
    holder.end(0).map(drop)
}
