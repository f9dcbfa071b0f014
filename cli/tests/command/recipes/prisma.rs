//! Prisma, which refuses a new database that has any table. The engine in its package has no MySQL.

use anyhow::Result;
use dblock_conformance::servers::Family;

use super::control::{ONCE, PLAIN, RETRY, Tool};
use super::page::{command_of, swap};
use super::project::{Project, node_project};
use crate::harness::Scene;

cases! {
    &["sqlite", "postgres18"] => prisma_does_as_it_does_alone;
}

const SCHEMA: &str = "prisma/schema.prisma";

pub fn project<'a>(scene: &'a Scene) -> Result<Project<'a>> {
    let project = node_project(scene, "prisma")?.env("CHECKPOINT_DISABLE", "1");
    if scene.family != Family::Sqlite {
        return Ok(project.env("DATABASE_URL", scene.database.url()));
    }
    scene.write(SCHEMA, swap(&scene.read(SCHEMA), "postgresql", "sqlite")?)?;
    Ok(project.env("DATABASE_URL", swap(scene.database.url(), "sqlite:", "file:")?))
}

fn prisma_does_as_it_does_alone(scene: &Scene) -> Result<()> {
    let command = command_of("Prisma")?;
    Tool { project, command, check: None }.compare(scene, &[PLAIN, ONCE, RETRY])
}
