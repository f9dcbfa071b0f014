//! Which source gives each setting.

use std::ffi::OsString;

use clap::ArgMatches;

use super::env_file::EnvFile;
use super::file;
use super::keys::keys;
use super::layers::{self, Given, Layer, Layers, Source};
use super::liquibase::{Liquibase, is_launcher};
use crate::output::failure::Failure;

/// The settings that name a file of more settings, each with the variable in which a run tells
/// nested runs which file it has used.
pub const NAMED_FILES: [(&str, &str); 2] = [CONFIG, ENV_FILE];
const CONFIG: (&str, &str) = ("config", "DBLOCK_ENCLOSING_CONFIG");
const ENV_FILE: (&str, &str) = ("env-file", "DBLOCK_ENCLOSING_ENV_FILE");

pub const DECIDES_THE_LOCK: &[&str] =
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
    let named = stack(&[&flags, &variables]);
    let mut file = file::layer(named.text("config"))?;
    drop_enclosing_runs(&mut file, &named, CONFIG);
    let env_file = stack(&[&flags, &variables, &file]).text("env-file").map(EnvFile::read);
    let env_file = env_file.transpose()?.unwrap_or_default();
    let mut spare = layers::of_variables(|name| Ok(env_file.get(name)))?;
    spare.retain(|(name, _)| !["config", "env-file"].contains(name));
    drop_enclosing_runs(&mut spare, &named, ENV_FILE);
    let (fallback, last) =
        (url(layers::variable("DATABASE_URL")?), url(env_file.get("DATABASE_URL")));
    let mut own = stack(&[&flags, &variables, &file, &fallback, &spare, &last]);
    // A file that says "liquibase = true" speaks of the changelog lock, not of every lock.
    let wraps = match own.get("liquibase") {
        Some(given) if matches!(given.source, Source::Flag(_)) => true,
        Some(_) => is_changelog && own.switch("liquibase")?,
        None => is_changelog && is_launcher(command),
    };
    if !wraps && is_launcher(command) {
        let theirs = settings_of(&Liquibase::read(command)?, is_changelog)?;
        own = stack(&[&flags, &variables, &file, &theirs, &fallback, &spare, &last]);
    }
    if !wraps {
        own.add(url(of_libpq(&env_file)));
        // Otherwise a `liquibase.properties` that happens to be in the folder would move the lock.
        if own.get("url").is_none() {
            let theirs = settings_of(&Liquibase::read(&[])?, is_changelog)?;
            if has_url(&theirs) {
                own.add(theirs);
            }
        }
        return Ok(Gathered { layers: own, liquibase: None, env_file });
    }

    let liquibase = Liquibase::read(command)?;
    let theirs = settings_of(&liquibase, is_changelog)?;
    // The lock must be on the database and the table that the child will use.
    let mut ahead = theirs.clone();
    ahead.retain(|(name, _)| DECIDES_THE_LOCK.contains(name));
    // All of the launcher's settings are in sight, so what it leaves unset has its default.
    if has_url(&theirs) && is_launcher(command) {
        for layer in [&mut variables, &mut file, &mut spare] {
            layer.retain(|(name, _)| !DECIDES_THE_LOCK.contains(name));
        }
    }
    // An offline Liquibase touches no database.
    if let Some(url) = stack(&[&flags, &ahead]).get("url")
        && url.value.starts_with("offline:")
    {
        ahead.push(("strategy", Given { value: "none".to_owned(), source: url.source.clone() }));
    }
    // Liquibase's driver does not read libpq's variables, so they say nothing of its database.
    let layers = stack(&[&flags, &ahead, &variables, &file, &theirs, &fallback, &spare, &last]);
    Ok(Gathered { layers, liquibase: Some(liquibase), env_file })
}

/// An inherited variable may name the file of an enclosing run. That run's own settings stay its own.
fn drop_enclosing_runs(layer: &mut Layer, named: &Layers, (key, mark): (&str, &str)) {
    let is_inherited = named.get(key).is_some_and(|file| {
        !matches!(file.source, Source::Flag(_))
            && std::env::var_os(mark).is_some_and(|used| used == *file.value)
    });
    if is_inherited {
        layer.retain(|(name, _)| !keys().any(|key| key.name == *name && key.is_of_one_run()));
    }
}

fn settings_of(liquibase: &Liquibase, is_changelog: bool) -> Result<Layer, Failure> {
    let mut layer = liquibase.layer()?;
    // Liquibase's switch for its own lock must not turn off every other.
    layer.retain(|(name, _)| is_changelog || *name != "strategy");
    Ok(layer)
}

fn url(given: Option<Given>) -> Layer {
    given.map(|url| ("url", url)).into_iter().collect()
}

fn has_url(layer: &Layer) -> bool {
    layer.iter().any(|(name, _)| *name == "url")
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
