//! The journal beside Liquibase.

use anyhow::Result;
use dblock_conformance::servers::{Family, liquibase};

use super::{set_up, stock, with_java};
use crate::harness::{NETWORK, Scene};

cases! {
    NETWORK => one_run_starts_a_jvm_and_the_journal_can_be_kept_out_of_a_diff;
}

fn one_run_starts_a_jvm_and_the_journal_can_be_kept_out_of_a_diff(scene: &Scene) -> Result<()> {
    set_up(scene, &["CREATE TABLE orders (n INT)"])?;
    let start = |_| {
        with_java(scene.bare("run --once v1 --").args([liquibase()?]).args(["update"]))?.start()
    };
    let mut started = 0;
    for run in (0..3).map(start).collect::<Result<Vec<_>>>()? {
        let ended = run.exits(0)?;
        started += (ended.output + &ended.errors).matches("Starting Liquibase").count();
    }
    assert_eq!(started, 1);
    let empty = Scene::new(scene.runtime, scene.server)?;
    let other = &empty.database;
    let diff = format!(
        "diff --reference-url={} --reference-username={} --reference-password={}",
        other.jdbc_url(),
        other.user(),
        other.password()
    );
    let plain = stock(scene, &diff)?.exits(0)?.output;
    assert_eq!(plain.contains("dblock_runs"), scene.family != Family::Postgres, "{plain}");
    let without =
        stock(scene, &format!("{diff} --exclude-objects=table:(?i)dblock_.*"))?.exits(0)?;
    let without = without.prints("orders")?.output;
    assert!(!without.contains("dblock_runs"), "{without}");
    Ok(())
}
