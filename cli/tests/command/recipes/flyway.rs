//! Flyway, which takes any table in a new database for somebody's schema.

use anyhow::Result;
use dblock_conformance::servers::{fetched, java};

use super::control::{self, ONCE, PLAIN, RETRY, Tool};
use super::page::recipe;
use super::project::{Project, copy_fixture, write_script};
use super::statement;
use crate::harness::{NETWORK, SQLITE, Scene};

cases! {
    control::SERVERS => flyway_does_as_it_does_alone, so_does_flyway_with_baseline_on_migrate;
    SQLITE => the_lock_lasts_for_every_step_of_the_deploy;
    NETWORK => a_killed_first_deploy_is_ended_and_done_again;
}

const MIGRATION: &str = "sql/V1__orders.sql";

pub fn project<'a>(scene: &'a Scene) -> Result<Project<'a>> {
    scene.make_new()?;
    let jars = fetched("flyway")?.join("*");
    let launcher = format!(
        "exec java {} -cp '{}' org.flywaydb.commandline.Main -skipCheckForUpdate \"$@\"",
        java::OPTIONS.join(" "),
        jars.display()
    );
    write_script(scene, "bin/flyway", &launcher)?;
    copy_fixture(scene, "flyway")?;
    Ok(Project::new(scene, &[])?
        .env("REDGATE_DISABLE_TELEMETRY", "true")
        .env("FLYWAY_URL", scene.database.jdbc_url())
        .env("FLYWAY_USER", scene.database.user())
        .env("FLYWAY_PASSWORD", scene.database.password())
        .env("FLYWAY_LOCATIONS", "filesystem:sql"))
}

fn compare(scene: &Scene, command: &'static str) -> Result<()> {
    fn with_url<'a>(scene: &'a Scene) -> Result<Project<'a>> {
        Ok(project(scene)?.env("DATABASE_URL", scene.database.url()))
    }
    Tool { project: with_url, command, check: None }.compare(scene, &[PLAIN, ONCE, RETRY])
}

fn flyway_does_as_it_does_alone(scene: &Scene) -> Result<()> {
    compare(scene, "flyway migrate")
}

/// With this, a stray table makes Flyway skip the first migration, and still exit 0.
fn so_does_flyway_with_baseline_on_migrate(scene: &Scene) -> Result<()> {
    compare(scene, "flyway -baselineOnMigrate=true migrate")
}

fn the_lock_lasts_for_every_step_of_the_deploy(scene: &Scene) -> Result<()> {
    let project = project(scene)?;
    write_script(scene, "deploy", "flyway migrate; echo second step; cat")?;

    let mut deploy = project.shell(recipe("Flyway")?).start()?;
    deploy.has_said("second step")?;
    scene.run("--lock migrate --no-wait", "true").exits(75)?;
    deploy.end(0)?;
    assert_eq!(scene.sql("SELECT COUNT(*) FROM orders")?, "1");
    Ok(())
}

fn a_killed_first_deploy_is_ended_and_done_again(scene: &Scene) -> Result<()> {
    let project = project(scene)?;
    let recipe = recipe("Flyway")?;
    write_script(scene, "deploy", "flyway migrate")?;

    let migration = scene.read(MIGRATION);
    scene.write(MIGRATION, statement::slow(scene))?;
    statement::abandon(scene, project.shell(recipe))?;

    scene.write(MIGRATION, migration)?;
    project.shell(recipe).exits(0)?.says("ended its database session")?;
    assert!(!statement::is_running(scene)?);
    assert_eq!(scene.sql("SELECT COUNT(*) FROM orders")?, "1");
    Ok(())
}
