//! knex, whose own lock is a flag that outlasts a kill.

use anyhow::{Context, Result};
use dblock_conformance::servers::Family;
use nix::sys::signal::Signal::SIGKILL;
use nix::unistd::Pid;

use super::control::{self, ONCE, PLAIN, Tool};
use super::page::{recipe, swap};
use super::project::{Project, node_project, usual_url};
use super::statement;
use crate::harness::{NETWORK, Scene, send};

cases! {
    control::SERVERS => knex_does_as_it_does_alone;
    &["postgres18", "mariadb", "mysql9"] => a_killed_runs_flag_is_cleared_but_its_work_stays;
    NETWORK => the_flag_is_cleared_when_knex_alone_was_killed;
    &["mariadb"] => a_flag_that_follows_a_success_is_left_alone;
}

const STUCK: &str = "Migration table is already locked";

pub fn project<'a>(scene: &'a Scene) -> Result<Project<'a>> {
    // The throwaway MySQL has no TLS, which an account's first login would otherwise need.
    let query = if scene.family == Family::MySql { "?allowPublicKeyRetrieval=true" } else { "" };
    let project = node_project(scene, "knex")?.env("DATABASE_URL", usual_url(scene) + query);
    let by_url = "connection: process.env.DATABASE_URL";
    let settings = match scene.family {
        Family::Postgres => format!("client: 'pg', {by_url}"),
        Family::Sqlite => {
            let file = swap(scene.database.url(), "sqlite:", "")?;
            format!("client: 'better-sqlite3', connection: {{ filename: '{file}' }}")
        }
        _ => format!("client: 'mysql2', {by_url}"),
    };
    scene.write("knexfile.js", format!("module.exports = {{ {settings} }};"))?;
    Ok(project)
}

fn knex_does_as_it_does_alone(scene: &Scene) -> Result<()> {
    Tool { project, command: "knex migrate:latest", check: None }.compare(scene, &[PLAIN, ONCE])
}

fn a_killed_runs_flag_is_cleared_but_its_work_stays(scene: &Scene) -> Result<()> {
    let (project, recipe) = (project(scene)?, recipe("knex")?);
    let slow = project.shell(recipe).env("STATEMENT", statement::slow(scene));
    let mut run = statement::start(scene, slow)?;
    let journal = || scene.dblock("history --json").exits(0);
    run.until("its journal entry", |_| Ok(journal()?.output.contains("migrate")))?;
    statement::kill(scene, run)?;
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
    let pid = run.output().lines().find_map(|line| line.parse().ok());
    send(Pid::from_raw(pid.context("the migration prints its process id")?), SIGKILL)?;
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
