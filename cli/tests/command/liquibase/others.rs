//! Liquibase 5 with each server's own driver, its Maven plugin, and liquibase-sessionlock.

use anyhow::Result;
use dblock_conformance::servers::java::{self, PLUGIN};

use super::{Work, install, with_java};
use crate::harness::{Call, POSTGRES, Scene};
use crate::recipes::statement::until_known;

const DRIVERS: &[&str] = &["postgres18", "mysql9", "mariadb"];

cases! {
    DRIVERS =>
        a_killed_liquibase_4_33_applies_its_changeset_once,
        the_plugin_and_dblock_exclude_each_other;
    POSTGRES =>
        a_killed_maven_applies_its_changeset_once,
        a_maven_that_passes_no_tag_on_is_fenced,
        maven_finds_the_jar;
}

fn work_with_vendors_driver<'a>(scene: &'a Scene) -> Result<Work<'a>> {
    let work = Work::set_up(scene)?;
    let (old, new) = (scene.database.jdbc_url(), scene.database.vendors_jdbc_url(scene.family));
    scene.write("liquibase.properties", scene.read("liquibase.properties").replace(&old, &new))?;
    Ok(work)
}

fn survives_a_kill(scene: &Scene, work: &Work, update: impl Fn() -> Result<Call>) -> Result<()> {
    work.started_by(update()?, 1)?.kill_everything()?;
    assert_eq!(work.running()?, 1);
    assert!(scene.locked_by()?.contains("#dblock:"), "the row should be stuck");
    let last = work.started_by(update()?, 2)?;
    assert_eq!(work.running()?, 1);
    work.finish()?;
    let errors = last.exits(0)?.errors;
    assert!(!errors.contains("warning: "), "{errors}");
    assert_eq!((work.count("applied")?, scene.locked_by()?), (1, String::new()));
    Ok(())
}

fn a_killed_liquibase_4_33_applies_its_changeset_once(scene: &Scene) -> Result<()> {
    let (work, launcher) = (work_with_vendors_driver(scene)?, install(scene, &[])?);
    survives_a_kill(scene, &work, || {
        with_java(scene.bare("run --").args([&launcher]).args(["update"]))
    })
}

fn the_plugin_and_dblock_exclude_each_other(scene: &Scene) -> Result<()> {
    let (work, launcher) = (work_with_vendors_driver(scene)?, install(scene, &[PLUGIN])?);
    scene.bare("run --").args([&launcher]).args(["update"]).exits(78)?.says("sessionlock")?;
    let holder = scene.holder("")?;
    let mut update =
        with_java(scene.call(&launcher).args(["--log-level=info", "update"]))?.start()?;
    update.has_said("Waiting for changelog lock")?;
    holder.end(0)?;
    update.until("the changeset to start", |_| Ok(work.count("started")? == 1))?;
    scene.run("--no-wait", "true").exits(75)?;
    work.finish()?;
    update.exits(0).map(drop)
}

fn maven(scene: &Scene, call: Call) -> Result<Call> {
    scene.write("pom.xml", std::fs::read(java::file("src/test/maven/pom.xml")?)?)?;
    let database = &scene.database;
    let properties = format!(
        "url: {}\nusername: {}\npassword: {}\nchangeLogFile: changelog.sql\n",
        database.jdbc_url(),
        database.user(),
        database.password()
    );
    scene.write("liquibase.properties", properties)?;
    Ok(call
        .args(["--batch-mode", "--offline", "liquibase:update"])
        .args(["-Dliquibase.propertyFile=liquibase.properties"])
        .args([format!("-Dmaven.repo.local={}", java::maven_repository()?.display())])
        .env("MAVEN_OPTS", java::OPTIONS.join(" ")))
}

fn a_killed_maven_applies_its_changeset_once(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    survives_a_kill(scene, &work, || maven(scene, scene.bare("run --liquibase -- mvn -Ptag")))
}

fn a_maven_that_passes_no_tag_on_is_fenced(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let mut update = work.started_by(maven(scene, scene.bare("run --liquibase -- mvn"))?, 1)?;
    until_known(scene, &mut update)?;
    update.kill_everything()?;
    scene.run("--wait 1m", "true").exits(0)?;
    assert_eq!(work.running()?, 0);
    work.finish()?;
    // The same line of the pom does no harm without dblock.
    maven(scene, scene.call("mvn").args(["-Ptag"]))?.exits(0).map(drop)
}

fn maven_finds_the_jar(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let update = work.started_by(maven(scene, scene.call("mvn").args(["-Pjar"]))?, 1)?;
    assert_eq!(scene.holders()?[0]["state"], "held");
    work.finish()?;
    update.exits(0).map(drop)
}
