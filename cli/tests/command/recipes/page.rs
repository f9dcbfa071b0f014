//! Reads the page, so that what it shows is what is run.

use anyhow::{Context, Result, bail, ensure};
use dblock_conformance::servers::Family;

use crate::harness::Scene;

const PAGE: &str = include_str!("../../../../docs/recipes.md");

/// The first block of code under `heading`.
pub fn recipe(heading: &str) -> Result<&'static str> {
    block(heading, "")
}

/// The first block of code under `heading` that has `word`.
pub fn block(heading: &str, word: &str) -> Result<&'static str> {
    let section = PAGE
        .split("\n## ")
        .find(|section| section.lines().next() == Some(heading))
        .with_context(|| format!("the page has no heading {heading:?}"))?;
    for fenced in section.split("```").skip(1).step_by(2) {
        let (_language, code) = fenced.split_once('\n').context("a block has lines")?;
        if code.contains(word) {
            return Ok(code);
        }
    }
    bail!("{heading:?} has no block with {word:?}")
}

/// Fails if there is no `old`, so that a change to the page cannot hollow out a test.
pub fn swap(text: &str, old: &str, new: &str) -> Result<String> {
    ensure!(text.contains(old), "{old:?} is not in {text:?}");
    Ok(text.replace(old, new))
}

/// `recipe`, with the option and the grant that "Where dblock's table goes" gives for this server.
pub fn for_this_server(scene: &Scene, recipe: &str) -> Result<String> {
    const OPTION: &str = "--table-schema dblock";
    match scene.family {
        Family::Postgres => Ok(recipe.to_owned()),
        Family::Sqlite => swap(recipe, OPTION, "--no-report"),
        _ => {
            let schema = format!("{}_dblock", scene.database.name());
            scene.admin_sql(&format!("GRANT ALL ON {schema}.* TO {}", scene.database.user()))?;
            swap(recipe, OPTION, &format!("--table-schema {schema}"))
        }
    }
}
