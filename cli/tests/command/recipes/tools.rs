//! Real tools, each set up to send one statement as its migration. None is told of dblock.

use std::env::consts::ARCH;

use anyhow::{Context, Result};
use dblock_conformance::servers::{Family, fetched, java};

use super::page::swap;
use super::project::{Project, copy_fixture, usual_url, write_script};
use super::{flyway, knex, prisma, python};
use crate::harness::Scene;

pub struct Tool {
    pub name: &'static str,
    pub servers: &'static [&'static str],
    pub set_up: for<'a> fn(&'a Scene<'a>, &str) -> Result<Project<'a>>,
    pub command: &'static str,
    /// What its own manual has users do after it was killed.
    pub repair: &'static str,
}

const ALL: &[&str] = &["postgres18", "pgbouncer-transaction", "mysql9", "mariadb"];
const POSTGRES: &[&str] = &["postgres18", "pgbouncer-transaction"];
const MYSQL: &[&str] = &["mysql9", "mariadb"];

const fn tool(
    name: &'static str,
    servers: &'static [&'static str],
    set_up: for<'a> fn(&'a Scene<'a>, &str) -> Result<Project<'a>>,
    command: &'static str,
) -> Tool {
    Tool { name, servers, set_up, command, repair: "true" }
}

pub const TOOLS: &[Tool] = &[
    tool("psql", POSTGRES, client, "client"),
    tool("mysql", MYSQL, client, "client"),
    tool("alembic", ALL, alembic, "alembic upgrade head"),
    tool("asyncpg", POSTGRES, alembic_with_asyncpg, "alembic upgrade head"),
    tool("django", ALL, django, "./manage.py migrate"),
    Tool { repair: "knex migrate:unlock", ..tool("knex", ALL, knex, "knex migrate:latest") },
    Tool { repair: "migrate force -- -1", ..tool("golang_migrate", ALL, migrate, "migrate up") },
    Tool { repair: "forget", ..tool("prisma", POSTGRES, prisma, "prisma migrate deploy") },
    tool("jdbc", ALL, jdbc, "jdbc"),
    tool("flyway", ALL, flyway, "flyway -baselineOnMigrate=true -baselineVersion=0 migrate"),
];

/// Writes `bin/NAME`, which starts the server's own client on the database.
pub fn write_client(scene: &Scene, name: &str, options: &str) -> Result<()> {
    let database = &scene.database;
    let launcher = if scene.family == Family::Postgres {
        let psql = fetched("postgres18/bin/psql")?;
        format!("exec '{}' -XAtq -v ON_ERROR_STOP=1 '{}'", psql.display(), database.url())
    } else {
        let port = database.address().context("the server has no address")?.port();
        let (user, password) = (database.user(), database.password());
        format!(
            "{} -n -h 127.0.0.1 -P {port} -u {user} -p{password} {}",
            mariadb()?,
            database.name()
        )
    };
    write_script(scene, &format!("bin/{name}"), &format!("{launcher} {options}"))
}

/// The start of a shell line that becomes MariaDB's client.
pub fn mariadb() -> Result<String> {
    let unpacked = fetched("mariadb-client")?;
    let root = unpacked.display();
    let libraries = format!("{root}/usr/lib/{ARCH}-linux-gnu:{root}/lib/{ARCH}-linux-gnu");
    // MySQL's login needs one of them.
    let plugins =
        format!("MARIADB_PLUGIN_DIR='{root}/usr/lib/{ARCH}-linux-gnu/libmariadb3/plugin'");
    Ok(format!("{plugins} LD_LIBRARY_PATH='{libraries}' exec '{root}/usr/bin/mariadb'"))
}

fn client<'a>(scene: &'a Scene, statement: &str) -> Result<Project<'a>> {
    scene.write("change.sql", format!("{statement};"))?;
    write_client(scene, "client", "< change.sql")?;
    Project::new(scene, &[])
}

pub fn alembic<'a>(scene: &'a Scene, statement: &str) -> Result<Project<'a>> {
    let project = python::alembic(scene)?;
    let migration = format!(
        "from alembic import op\nrevision, down_revision = '1', None\n\
         def upgrade(): op.execute({statement:?})\n"
    );
    scene.write("versions/orders.py", migration)?;
    Ok(project)
}

fn alembic_with_asyncpg<'a>(scene: &'a Scene, statement: &str) -> Result<Project<'a>> {
    let project = alembic(scene, statement)?;
    copy_fixture(scene, "asyncpg")?;
    Ok(project.env("DATABASE_URL", swap(&usual_url(scene), "postgres:", "postgresql+asyncpg:")?))
}

fn django<'a>(scene: &'a Scene, statement: &str) -> Result<Project<'a>> {
    let project = python::django(scene)?;
    let migration = format!(
        "from django.db import migrations\n\
         class Migration(migrations.Migration): operations = [migrations.RunSQL({statement:?})]\n"
    );
    scene.write("shop/migrations/0001_initial.py", migration)?;
    Ok(project)
}

fn knex<'a>(scene: &'a Scene, statement: &str) -> Result<Project<'a>> {
    let project = knex::project(scene)?;
    let migration = format!("exports.up = exports.down = (knex) => knex.raw({statement:?});");
    scene.write("migrations/1_orders.js", migration)?;
    Ok(project)
}

fn migrate<'a>(scene: &'a Scene, statement: &str) -> Result<Project<'a>> {
    let url = match scene.database.address().filter(|_| scene.family != Family::Postgres) {
        Some(address) => swap(&usual_url(scene), &address.to_string(), &format!("tcp({address})"))?,
        // Through a pooler, the driver must send each statement whole.
        None => format!("{}?sslmode=disable&binary_parameters=yes", usual_url(scene)),
    };
    let program = fetched("golang-migrate/migrate")?;
    let launcher = format!("exec '{}' -path sql -database '{url}' \"$@\"", program.display());
    write_script(scene, "bin/migrate", &launcher)?;
    scene.write("sql/1_work.up.sql", statement)?;
    Project::new(scene, &[])
}

fn prisma<'a>(scene: &'a Scene, statement: &str) -> Result<Project<'a>> {
    // Its own lock is a session's, which a pooler would keep.
    let project = prisma::project(scene)?.env("PRISMA_SCHEMA_DISABLE_ADVISORY_LOCK", "1");
    scene.write("prisma/migrations/1_orders/migration.sql", statement)?;
    // `prisma migrate resolve` needs an engine that its package lacks.
    write_client(scene, "forget", "-c 'DELETE FROM _prisma_migrations'")?;
    Ok(project)
}

/// Behind PgBouncer, two clients' prepared statements would share a name.
fn jdbc_url(scene: &Scene) -> String {
    let options = if scene.server.is_pooled() { "?prepareThreshold=0" } else { "" };
    scene.database.jdbc_url() + options
}

fn jdbc<'a>(scene: &'a Scene, statement: &str) -> Result<Project<'a>> {
    let words = java::program("Jdbc", &[])?;
    let words = Vec::from_iter(words.iter().map(|word| format!("'{}'", word.display()))).join(" ");
    let (url, user, password) = (jdbc_url(scene), scene.database.user(), scene.database.password());
    write_script(
        scene,
        "bin/jdbc",
        &format!("exec java {words} '{url}' {user} {password} '{statement}'"),
    )?;
    Project::new(scene, &[])
}

fn flyway<'a>(scene: &'a Scene, statement: &str) -> Result<Project<'a>> {
    let project = flyway::project(scene)?.env("FLYWAY_URL", jdbc_url(scene));
    scene.write("sql/V1__orders.sql", statement)?;
    std::fs::remove_file(scene.path("sql/V2__customers.sql"))?;
    Ok(project)
}
