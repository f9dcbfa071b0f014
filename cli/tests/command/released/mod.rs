//! Tables as the first release left them: dumps for each kind of server, taken after its holders
//! had been killed. The dumps must never be changed.

use anyhow::Result;
use dblock_conformance::servers::Family;

use crate::harness::{EACH_KIND, POSTGRES, Scene};

cases! {
    EACH_KIND => its_rows_are_read_whole, its_rows_follow_the_row_rule, its_tokens_go_on;
    EACH_KIND => its_journal_goes_on;
    POSTGRES => so_does_one_in_the_schema_dblock_without_the_option, and_one_whose_schema_is_left;
}

fn restore(scene: &Scene) -> Result<()> {
    let dump = match scene.family {
        Family::Postgres => include_str!("postgres.sql"),
        Family::Sqlite => include_str!("sqlite.sql"),
        _ => include_str!("mariadb.sql"),
    };
    load(scene, dump)
}

fn load(scene: &Scene, dump: &str) -> Result<()> {
    scene.make_new()?;
    dump.lines().try_for_each(|statement| scene.sql(statement).map(drop))
}

fn its_rows_are_read_whole(scene: &Scene) -> Result<()> {
    restore(scene)?;
    let holders = scene.holders()?;
    let fields = ["lock", "state", "mode", "strategy", "owner"];
    let describe = |holder: &serde_json::Value| {
        fields.map(|field| holder[field].as_str().unwrap_or_default()).join(" ")
    };
    let expected = [
        "changelog stale exclusive session deploy@web-3",
        "beating unverified exclusive table deploy@web-3",
        "leased stale exclusive lease deploy@web-3",
        "plain unverified exclusive table deploy@web-3",
        "session stale exclusive session deploy@web-3",
        "slots stale slot session deploy@web-3",
    ];
    assert_eq!(holders.iter().map(describe).collect::<Vec<_>>(), expected);
    assert!(holders.iter().all(|holder| holder["pid"].is_u64() && holder["since"].is_string()));
    Ok(())
}

fn its_rows_follow_the_row_rule(scene: &Scene) -> Result<()> {
    restore(scene)?;
    for dead in ["", "--lock session", "--lock leased", "--lock slots --slots 3"] {
        scene.run(&format!("--no-wait {dead}"), "true").exits(0)?;
    }
    scene.run("--lock beating --no-wait", "true").exits(75)?;
    scene.run("--lock beating --heartbeat-timeout 3s", "true").exits(0)?;
    scene.run("--lock plain --no-wait", "true").exits(75)?;
    assert_eq!(scene.holders()?.len(), 1);
    Ok(())
}

fn its_tokens_go_on(scene: &Scene) -> Result<()> {
    restore(scene)?;
    let drawn = scene.run("--lock session --token", "printf %s $DBLOCK_TOKEN").exits(0)?;
    assert_eq!(drawn.output, "4");
    Ok(())
}

fn its_journal_goes_on(scene: &Scene) -> Result<()> {
    let dump = match scene.family {
        Family::Postgres => include_str!("postgres-journal.sql"),
        Family::Sqlite => include_str!("sqlite-journal.sql"),
        _ => include_str!("mariadb-journal.sql"),
    };
    load(scene, dump)?;
    nothing_is_forgotten(scene)?;
    assert_eq!(scene.sql("SELECT count(*) FROM dblock_runs")?, "8");
    Ok(())
}

fn so_does_one_in_the_schema_dblock_without_the_option(scene: &Scene) -> Result<()> {
    load(scene, include_str!("postgres-own-schema.sql"))?;
    nothing_is_forgotten(scene)?;
    scene.run("--table-schema dblock --once v2", "false").exits(0).map(drop)
}

fn and_one_whose_schema_is_left(scene: &Scene) -> Result<()> {
    load(scene, include_str!("postgres-journal.sql"))?;
    // The path that those runs had, with this account's name in place of theirs.
    let path = format!("'{}'::bytea || '\\x00' || 'public'", scene.database.user());
    scene.sql(&format!("UPDATE dblock_runs SET path_id = encode(sha256({path}), 'hex')"))?;
    scene.sql("CREATE SCHEMA shop")?;
    scene.sql("ALTER ROLE CURRENT_USER SET search_path = shop")?;
    nothing_is_forgotten(scene)
}

fn nothing_is_forgotten(scene: &Scene) -> Result<()> {
    let runs = scene.dblock("history --json").exits(0)?.output;
    assert_eq!(serde_json::from_str::<Vec<serde_json::Value>>(&runs)?.len(), 6);
    let done = ["--once v1", "--lock job --once j1", "--lock job --once j2"];
    for options in done.into_iter().chain(["--lock nightly --min-interval 100years"]) {
        scene.run(options, "false").exits(0)?.says("skipped")?;
    }
    let tell = "echo $DBLOCK_PREVIOUS $DBLOCK_TOKEN";
    assert_eq!(scene.run("--once v2", tell).exits(0)?.output, "failed\n");
    assert_eq!(scene.run("--lock job --once j3 --token", tell).exits(0)?.output, "died 3\n");
    Ok(())
}
