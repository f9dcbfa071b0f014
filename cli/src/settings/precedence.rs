//! Which source gives each setting.

use std::ffi::OsString;

use clap::ArgMatches;

use super::file;
use super::layers::{self, Given, Layer, Layers, Source};
use super::liquibase::{Liquibase, is_launcher};
use crate::output::failure::Failure;

const DECIDES_THE_LOCK: &[&str] =
    &["url", "schema", "table-schema", "table", "preserve-schema-case"];

/// Also gives Liquibase's settings, if COMMAND runs it.
pub fn gather(
    flags: &ArgMatches,
    command: &[OsString],
    is_changelog: bool,
) -> Result<(Layers, Option<Liquibase>), Failure> {
    let (flags, mut variables) = (layers::of_flags(flags), layers::of_variables()?);
    let mut file = file::layer(stack(&[&flags, &variables]).text("config"))?;
    let own = stack(&[&flags, &variables, &file]);
    // A file that says "liquibase = true" speaks of the changelog lock, not of every lock.
    let wraps = match own.get("liquibase") {
        Some(given) if matches!(given.source, Source::Flag(_)) => true,
        Some(_) => is_changelog && own.switch("liquibase")?,
        None => is_changelog && is_launcher(command),
    };
    let liquibase = Liquibase::read(if wraps { command } else { &[] })?;
    let mut theirs = liquibase.layer()?;
    let has_url = theirs.iter().any(|(name, _)| *name == "url");
    // Liquibase's switch for its own lock must not turn off every other.
    theirs.retain(|(name, _)| is_changelog || *name != "strategy");
    // Nor may its password go to another server.
    if !wraps && (own.get("url").is_some() || !has_url) {
        theirs.retain(|(name, _)| !["user", "password"].contains(name));
    }

    // The lock must be on the database and the table that the child will use.
    let mut ahead = theirs.clone();
    ahead.retain(|(name, _)| wraps && DECIDES_THE_LOCK.contains(name));
    // All of the launcher's settings are in sight, so what it leaves unset has its default.
    if wraps && has_url && is_launcher(command) {
        for layer in [&mut variables, &mut file] {
            layer.retain(|(name, _)| !DECIDES_THE_LOCK.contains(name));
        }
    }
    // An offline Liquibase touches no database.
    if let Some(url) = stack(&[&flags, &ahead]).get("url")
        && wraps
        && url.value.starts_with("offline:")
    {
        ahead.push(("strategy", Given { value: "none".to_owned(), source: url.source.clone() }));
    }
    let fallback = layers::variable("DATABASE_URL")?.map(|url| ("url", url)).into_iter().collect();
    let layers = stack(&[&flags, &ahead, &variables, &file, &theirs, &fallback]);
    Ok((layers, wraps.then_some(liquibase)))
}

fn stack(strongest_first: &[&Layer]) -> Layers {
    let mut layers = Layers::default();
    strongest_first.iter().for_each(|&layer| layers.add(layer.clone()));
    layers
}
