//! knex, whose own lock is a flag that outlasts a kill.

use anyhow::{Context, Result};
use dblock_conformance::servers::{Family, fetched};
use nix::sys::signal::Signal::SIGKILL;

use super::page::{block, recipe};
use super::project::{Project, copy_fixture, usual_url};
use super::statement;
use crate::harness::{NETWORK, Scene, send};

cases! {
    &["postgres18", "mariadb", "mysql9"] => a_killed_runs_flag_is_cleared_but_its_work_stays;
    NETWORK => the_flag_is_cleared_when_knex_alone_was_killed;
    &["mariadb"] => a_flag_that_follows_a_success_is_left_alone;
}

const STUCK: &str = "Migration table is already locked";

fn project<'a>(scene: &'a Scene) -> Result<Project<'a>> {
    let modules = fetched("knex/node_modules")?;
    copy_fixture(scene, "knex")?;
    std::os::unix::fs::symlink(&modules, scene.path("node_modules"))?;
    let (client, pool) = match scene.family {
        Family::Postgres => ("pg", ""),
        _ => ("mysql2", block("knex", "afterCreate")?),
    };
    let settings = format!("client: '{client}', connection: process.env.DATABASE_URL, {pool}");
    scene.write("knexfile.js", format!("module.exports = {{ {settings} }};"))?;
    Ok(Project::new(scene, &[modules.join(".bin")])?.env("DATABASE_URL", usual_url(scene)))
}

fn a_killed_runs_flag_is_cleared_but_its_work_stays(scene: &Scene) -> Result<()> {
    let (project, recipe) = (project(scene)?, recipe("knex")?);
    statement::abandon(scene, project.shell(recipe).env("STATEMENT", statement::slow(scene)))?;
    project.shell("knex migrate:latest").exits(1)?.says(STUCK)?;

    project.shell(recipe).exits(1)?.says("ended its database session")?.says("already exists")?;
    assert!(!statement::is_running(scene)?);

    scene.sql("DROP TABLE orders")?;
    project.shell(recipe).exits(0)?.prints("1 migrations").map(drop)
}

fn the_flag_is_cleared_when_knex_alone_was_killed(scene: &Scene) -> Result<()> {
    let (project, recipe) = (project(scene)?, recipe("knex")?);
    let slow = project.shell(recipe).env("STATEMENT", statement::slow(scene));
    let run = statement::start(scene, slow)?;
    send(run.command().context("the migration prints its process id")?, SIGKILL)?;
    run.exits(137)?;
    assert!(!statement::is_running(scene)?);
    assert_eq!(scene.sql("SELECT is_locked FROM knex_migrations_lock")?, "1");

    scene.sql("DROP TABLE orders")?;
    project.shell(recipe).exits(0)?.prints("1 migrations").map(drop)
}

fn a_flag_that_follows_a_success_is_left_alone(scene: &Scene) -> Result<()> {
    let (project, recipe) = (project(scene)?, recipe("knex")?);
    project.shell(recipe).exits(0)?;
    scene.sql("UPDATE knex_migrations_lock SET is_locked = 1")?;
    project.shell(recipe).exits(1)?.says(STUCK).map(drop)
}
