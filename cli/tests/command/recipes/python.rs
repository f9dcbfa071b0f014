//! Alembic and Django, which have no lock of their own.

use anyhow::Result;
use dblock_conformance::servers::{Family, fetched};

use super::control::{self, ONCE, PLAIN, Tool};
use super::page::{block, command_of, recipe, swap};
use super::project::{Project, copy_fixture, usual_url};
use crate::harness::{EACH_KIND, Scene};

cases! {
    control::SERVERS => alembic_does_as_it_does_alone, django_does_as_it_does_alone;
    EACH_KIND =>
        alembic_migrates_once,
        alembic_can_be_told_to_pass_over_the_tables,
        django_migrates_once_and_then_does_not_queue;
}

fn project<'a>(scene: &'a Scene, fixture: &str, url: String) -> Result<Project<'a>> {
    let project = Project::new(scene, &[fetched("python-tools/bin")?])?;
    copy_fixture(scene, fixture)?;
    Ok(project.env("DATABASE_URL", url))
}

pub fn alembic<'a>(scene: &'a Scene) -> Result<Project<'a>> {
    let url = usual_url(scene);
    let url = match scene.family {
        Family::Postgres => swap(&url, "postgres:", "postgresql+psycopg:"),
        Family::Sqlite => swap(&url, "sqlite:", "sqlite:///"),
        _ => swap(&url, "mysql:", "mysql+pymysql:"),
    };
    project(scene, "alembic", url?)
}

pub fn django<'a>(scene: &'a Scene) -> Result<Project<'a>> {
    project(scene, "django", usual_url(scene))
}

fn alembic_does_as_it_does_alone(scene: &Scene) -> Result<()> {
    let command = command_of("Alembic")?;
    let check = (scene.family == Family::Postgres).then_some("alembic check");
    Tool { project: alembic, command, check }.compare(scene, &[PLAIN, ONCE])
}

fn django_does_as_it_does_alone(scene: &Scene) -> Result<()> {
    let command = "./manage.py migrate --noinput";
    Tool { project: django, command, check: None }.compare(scene, &[PLAIN, ONCE])
}

/// Starts a second instance while the first is inside the migration.
fn deploy_twice_at_once(project: &Project, recipe: &str) -> Result<()> {
    let mut first = project.shell(recipe).start()?;
    first.has_said("migrating")?;
    let mut second = project.shell(recipe).start()?;
    second.has_said("waiting for")?;
    first.end(0)?.does_not_say("warning:")?;
    let second = second.end(0)?;
    assert!(!second.output.contains("migrating"), "{}", second.output);
    Ok(())
}

fn alembic_migrates_once(scene: &Scene) -> Result<()> {
    deploy_twice_at_once(&alembic(scene)?, recipe("Alembic")?)
}

fn alembic_can_be_told_to_pass_over_the_tables(scene: &Scene) -> Result<()> {
    let project = alembic(scene)?;
    let plain = scene.read("env.py");
    let configure = |options: &str| scene.write("env.py", swap(&plain, "# MORE OPTIONS", options)?);
    project.shell(&swap(recipe("Alembic")?, " -- ", " --history -- ")?).exits(0)?;

    let look = if scene.family == Family::Postgres { "include_schemas=True," } else { "" };
    configure(look)?;
    project.shell("alembic check").exits(255)?.prints("dblock_runs")?;
    configure(&format!("{look} {}", block("Alembic", "include_name")?))?;
    project.shell("alembic check").exits(0)?;

    scene.sql("CREATE TABLE dblocker (id INT)")?;
    project.shell("alembic check").exits(255)?.prints("dblocker").map(drop)
}

fn django_migrates_once_and_then_does_not_queue(scene: &Scene) -> Result<()> {
    let project = django(scene)?;
    deploy_twice_at_once(&project, recipe("Django")?)?;
    project.shell("./manage.py makemigrations --check").exits(0)?;

    let holder = scene.holder("--lock migrate")?;
    project.shell(recipe("Django")?).exits(0)?.does_not_say("waiting for")?;
    holder.end(0).map(drop)
}
