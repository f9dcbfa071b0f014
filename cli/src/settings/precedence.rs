//! Which source gives each setting.

use std::ffi::OsString;

use clap::ArgMatches;

use super::env_file::EnvFile;
use super::file;
use super::layers::{self, Given, Layer, Layers, Source};
use super::liquibase::{Liquibase, is_launcher};
use crate::output::failure::Failure;

const DECIDES_THE_LOCK: &[&str] =
    &["url", "schema", "table-schema", "table", "preserve-schema-case"];

/// With no URL at all, any of these means PostgreSQL, as it would to psql.
const LIBPQS_ADDRESS: &[&str] =
    &["PGSERVICE", "PGHOST", "PGHOSTADDR", "PGDATABASE", "PGPORT", "PGUSER"];

pub struct Gathered {
    pub layers: Layers,
    /// Set when COMMAND runs Liquibase.
    pub liquibase: Option<Liquibase>,
    pub env_file: EnvFile,
}

pub fn gather(
    flags: &ArgMatches,
    command: &[OsString],
    is_changelog: bool,
) -> Result<Gathered, Failure> {
    let (flags, mut variables) = (layers::of_flags(flags), layers::of_variables(layers::variable)?);
    let mut file = file::layer(stack(&[&flags, &variables]).text("config"))?;
    let env_file = stack(&[&flags, &variables, &file]).text("env-file").map(EnvFile::read);
    let env_file = env_file.transpose()?.unwrap_or_default();
    let mut spare = layers::of_variables(|name| Ok(env_file.get(name)))?;
    spare.retain(|(name, _)| !["config", "env-file"].contains(name));
    let own = stack(&[&flags, &variables, &file, &spare]);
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
    if !wraps && (stack(&[&flags, &variables, &file]).get("url").is_some() || !has_url) {
        theirs.retain(|(name, _)| !["user", "password"].contains(name));
    }

    // The lock must be on the database and the table that the child will use.
    let mut ahead = theirs.clone();
    ahead.retain(|(name, _)| wraps && DECIDES_THE_LOCK.contains(name));
    // All of the launcher's settings are in sight, so what it leaves unset has its default.
    if wraps && has_url && is_launcher(command) {
        for layer in [&mut variables, &mut file, &mut spare] {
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
    let url = |given: Option<Given>| given.map(|url| ("url", url)).into_iter().collect::<Layer>();
    let (fallback, last) =
        (url(layers::variable("DATABASE_URL")?), url(env_file.get("DATABASE_URL")));
    let mut layers = stack(&[&flags, &ahead, &variables, &file, &theirs, &fallback, &spare, &last]);
    // Liquibase's driver does not read these variables, so they say nothing of its database.
    if !wraps {
        layers.add(url(of_libpq(&env_file)));
    }
    Ok(Gathered { layers, liquibase: wraps.then_some(liquibase), env_file })
}

fn of_libpq(env_file: &EnvFile) -> Option<Given> {
    let given = |name: &&str| layers::variable(name).ok().flatten().or_else(|| env_file.get(name));
    let first = LIBPQS_ADDRESS.iter().find_map(given)?;
    Some(Given { value: "postgres://".to_owned(), ..first })
}

fn stack(strongest_first: &[&Layer]) -> Layers {
    let mut layers = Layers::default();
    strongest_first.iter().for_each(|&layer| layers.add(layer.clone()));
    layers
}
