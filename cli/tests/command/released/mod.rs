//! Tables as the first release left them: a dump for each kind of server, taken after its holders
//! had been killed. The dumps must never be changed.

use anyhow::Result;
use dblock_conformance::servers::Family;

use crate::harness::{EACH_KIND, Scene};

cases! {
    EACH_KIND => its_rows_are_read_whole, its_rows_follow_the_row_rule, its_tokens_go_on;
}

fn restore(scene: &Scene) -> Result<()> {
    let dump = match scene.family {
        Family::Postgres => include_str!("postgres.sql"),
        Family::Sqlite => include_str!("sqlite.sql"),
        _ => include_str!("mariadb.sql"),
    };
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
