//! Alembic and Django, which have no lock of their own.

use anyhow::Result;
use dblock_conformance::servers::{Family, fetched};

use super::page::{block, for_this_server, recipe, swap};
use super::project::{Project, copy_fixture, usual_url};
use crate::harness::{EACH_KIND, POSTGRES, Scene};

cases! {
    EACH_KIND =>
        alembic_migrates_once_and_finds_no_stray_table,
        django_migrates_once_and_then_does_not_queue;
    POSTGRES => alembic_can_look_into_every_schema;
}

fn project<'a>(scene: &'a Scene, fixture: &str, url: String) -> Result<Project<'a>> {
    let project = Project::new(scene, &[fetched("python-tools/bin")?])?;
    copy_fixture(scene, fixture)?;
    Ok(project.env("DATABASE_URL", url))
}

fn sqlalchemy_url(scene: &Scene) -> Result<String> {
    let url = usual_url(scene);
    match scene.family {
        Family::Postgres => swap(&url, "postgres:", "postgresql+psycopg:"),
        Family::Sqlite => swap(&url, "sqlite:", "sqlite:///"),
        _ => swap(&url, "mysql:", "mysql+pymysql:"),
    }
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

fn alembic_migrates_once_and_finds_no_stray_table(scene: &Scene) -> Result<()> {
    let project = project(scene, "alembic", sqlalchemy_url(scene)?)?;
    deploy_twice_at_once(&project, &for_this_server(scene, recipe("Alembic")?)?)?;
    project.shell("alembic check").exits(0)?.prints("No new upgrade operations").map(drop)
}

fn alembic_can_look_into_every_schema(scene: &Scene) -> Result<()> {
    let project = project(scene, "alembic", sqlalchemy_url(scene)?)?;
    let plain = scene.read("env.py");
    let configure = |options: &str| scene.write("env.py", swap(&plain, "# MORE OPTIONS", options)?);
    project.shell(recipe("Alembic")?).exits(0)?;

    configure("include_schemas=True")?;
    project.shell("alembic check").exits(255)?.prints("dblock_locks")?;
    configure(&format!("include_schemas=True, {}", block("Alembic", "include_name")?))?;
    project.shell("alembic check").exits(0).map(drop)
}

fn django_migrates_once_and_then_does_not_queue(scene: &Scene) -> Result<()> {
    let project = project(scene, "django", usual_url(scene))?;
    deploy_twice_at_once(&project, recipe("Django")?)?;
    project.shell("./manage.py makemigrations --check").exits(0)?;

    let holder = scene.holder("--lock migrate")?;
    project.shell(recipe("Django")?).exits(0)?.does_not_say("waiting for")?;
    holder.end(0).map(drop)
}
