//! The recipes of `docs/recipes.md`, taken from that page and run around the real tools.

mod contents;
mod control;
mod flyway;
mod jobs;
mod knex;
mod ledger;
mod matrix;
mod page;
mod prisma;
mod project;
mod python;
mod routes;
mod rowless;
mod scripts;
pub mod statement;
mod tools;

use crate::harness::Case;

pub fn cases() -> Vec<Case> {
    let modules = [
        jobs::cases(),
        scripts::cases(),
        knex::cases(),
        python::cases(),
        prisma::cases(),
        flyway::cases(),
        routes::cases(),
        rowless::cases(),
        matrix::cases(),
    ];
    modules.into_iter().flatten().collect()
}
