//! Reads the page, so that what it shows is what is run.

use anyhow::{Context, Result, bail, ensure};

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

/// What the recipe under `heading` wraps. Fails if it gives dblock any option but the lock's name.
pub fn command_of(heading: &str) -> Result<&'static str> {
    let command = recipe(heading)?.trim().strip_prefix("dblock run --lock migrate -- ");
    command.with_context(|| format!("the recipe for {heading} is not the plain one"))
}
