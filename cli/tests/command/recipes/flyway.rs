//! Flyway, which takes any table in a new database for somebody's schema.

use anyhow::Result;
use dblock_conformance::servers::{Family, fetched, java};

use super::page::{block, for_this_server, recipe};
use super::project::{Project, write_script};
use super::statement;
use crate::harness::{NETWORK, SQLITE, Scene};

cases! {
    SQLITE => the_first_deploy_applies_the_first_migration;
    NETWORK => a_killed_first_deploy_is_ended_and_done_again;
}

const MIGRATION: &str = "sql/V1__orders.sql";
const CREATE: &str = "CREATE TABLE orders (id INT);";

fn project<'a>(scene: &'a Scene) -> Result<Project<'a>> {
    let jars = fetched("flyway")?.join("*");
    let launcher = format!(
        "exec java {} -cp '{}' org.flywaydb.commandline.Main -skipCheckForUpdate \"$@\"",
        java::OPTIONS.join(" "),
        jars.display()
    );
    write_script(scene, "bin/flyway", &launcher)?;
    Ok(Project::new(scene, &[])?
        .env("REDGATE_DISABLE_TELEMETRY", "true")
        .env("FLYWAY_URL", scene.database.jdbc_url())
        .env("FLYWAY_USER", scene.database.user())
        .env("FLYWAY_PASSWORD", scene.database.password())
        .env("FLYWAY_LOCATIONS", "filesystem:sql")
        // With this, a stray table makes Flyway skip the migration, and still exit 0.
        .env("FLYWAY_BASELINE_ON_MIGRATE", "true"))
}

fn the_first_deploy_applies_the_first_migration(scene: &Scene) -> Result<()> {
    let project = project(scene)?;
    scene.write(MIGRATION, CREATE)?;
    write_script(scene, "deploy", "flyway migrate; echo second step; cat")?;

    let mut deploy = project.shell(&for_this_server(scene, recipe("Flyway")?)?).start()?;
    deploy.has_said("second step")?;
    scene.run("--lock migrate --no-report --no-wait", "true").exits(75)?;
    deploy.end(0)?;
    assert_eq!(scene.sql("SELECT COUNT(*) FROM orders")?, "0");
    Ok(())
}

fn a_killed_first_deploy_is_ended_and_done_again(scene: &Scene) -> Result<()> {
    let project = project(scene)?;
    let recipe = for_this_server(scene, recipe("Flyway")?)?;
    let way_to_tag = if scene.family == Family::Postgres { "ApplicationName" } else { "initSql" };
    write_script(scene, "deploy", block("Flyway", way_to_tag)?)?;

    scene.write(MIGRATION, statement::slow(scene))?;
    statement::abandon(scene, project.shell(&recipe))?;

    scene.write(MIGRATION, CREATE)?;
    project.shell(&recipe).exits(0)?.says("ended its database session")?;
    assert!(!statement::is_running(scene)?);
    assert_eq!(scene.sql("SELECT COUNT(*) FROM orders")?, "0");
    Ok(())
}
