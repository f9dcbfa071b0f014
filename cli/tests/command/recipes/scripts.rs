//! A file of SQL, given to the database's own client.

use anyhow::{Context, Result};
use dblock_conformance::servers::fetched;

use super::page::{recipe, swap};
use super::project::{Project, write_script};
use super::statement;
use super::tools::mariadb;
use crate::harness::{POSTGRES, Scene};

cases! {
    POSTGRES => psql_is_ended_after_a_kill_and_fails_as_a_whole;
    &["mariadb"] => mysql_is_ended_after_a_kill;
}

const CREATE: &str = "CREATE TABLE orders (id INT);";

fn kill_and_run_again(scene: &Scene, project: &Project, recipe: &str) -> Result<()> {
    // On MySQL a run has no row until the database has a table.
    scene.sql("CREATE TABLE customers (id INT)")?;
    scene.write("change.sql", statement::slow(scene))?;
    statement::abandon(scene, project.shell(recipe))?;

    scene.write("change.sql", CREATE)?;
    project.shell(recipe).exits(0)?.says("ended its database session")?;
    assert!(!statement::is_running(scene)?);
    assert_eq!(scene.sql("SELECT COUNT(*) FROM orders")?, "0");
    Ok(())
}

fn psql_is_ended_after_a_kill_and_fails_as_a_whole(scene: &Scene) -> Result<()> {
    let project = Project::new(scene, &[fetched("postgres18/bin")?])?;
    let project = project.env("DATABASE_URL", scene.url_without_password());
    scene.write_secret(".pgpass", format!("*:*:*:*:{}\n", scene.database.password()))?;
    let recipe = recipe("A psql script")?;
    kill_and_run_again(scene, &project, recipe)?;

    scene.write("change.sql", "INSERT INTO orders VALUES (1); SELECT 1 / 0;")?;
    project.shell(recipe).exits(3)?;
    assert_eq!(scene.sql("SELECT COUNT(*) FROM orders")?, "0");
    Ok(())
}

fn mysql_is_ended_after_a_kill(scene: &Scene) -> Result<()> {
    write_script(scene, "bin/mysql", &format!("{} \"$@\"", mariadb()?))?;

    let database = &scene.database;
    let address = database.address().context("the server has no address")?;
    let options = [
        "[client]".to_owned(),
        format!("host={}", address.ip()),
        format!("port={}", address.port()),
        format!("user={}", database.user()),
        format!("password={}\n", database.password()),
    ];
    scene.write_secret(".my.cnf", options.join("\n"))?;

    let recipe = swap(recipe("A mysql script")?, "shop", database.name())?;
    kill_and_run_again(scene, &Project::new(scene, &[])?, &recipe)
}
