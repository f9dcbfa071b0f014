//! Refuses a Liquibase that is about to change what the run around it has not locked. It runs in
//! that Liquibase's folder and environment: see [`crate::wrap::launcher_hook`]. It prints the host
//! description which that Liquibase is to have.

use std::ffi::OsString;

use dblock::{Config, Holder};

use crate::output::failure::{BAD_SETTINGS, Failure, Outcome};
use crate::output::text;
use crate::settings::layers::{Layers, is_true};
use crate::settings::liquibase::{
    Liquibase, OWN_SESSION_LOCK, changes_database, only_prints_scripts,
};
use crate::settings::{DECIDES_THE_LOCK, config};
use crate::wrap::launcher_hook::{Locked, fingerprint};
use crate::wrap::nesting;

pub async fn check(invocation: &[OsString]) -> Outcome {
    let Some(locked) = Locked::inherited().filter(|_| starts_java(invocation)) else {
        return Ok(0);
    };
    let host = if only_prints_scripts(invocation) { &locked.script_mark } else { &locked.stamp };
    text::print(host.as_deref().unwrap_or_default())?;
    if !changes_database(invocation) {
        return Ok(0);
    }
    let liquibase = Liquibase::read(invocation)?;
    refuse_own_session_lock(&liquibase)?;
    let mut layer = liquibase.layer()?;
    layer
        .retain(|(name, _)| DECIDES_THE_LOCK.contains(name) || ["user", "password"].contains(name));
    let mut theirs = Layers::default();
    theirs.add(layer);
    let connects = theirs.text("url").is_some_and(|url| !url.starts_with("offline:"));
    if !connects || fingerprint(&theirs) == locked.fingerprint {
        return Ok(0);
    }

    // Two URLs can lead to one database, so the server is asked who has the lock there.
    let mut config = config(&theirs)?;
    config.no_report = true;
    let is_file = dblock::feature_for(&config).is_ok_and(|family| family == "sqlite");
    match holders(&config).await {
        Ok(holders) if holders.iter().any(may_enclose) => Ok(0),
        Ok(_) => Err(refusal("dblock has not locked its database, schema and lock table", &theirs)),
        // The URL may need something that only Java has, and the user has named its equal.
        Err(_) if locked.has_url_flag && !is_file => Ok(0),
        Err(error) => {
            let why =
                format!("its settings are not dblock's, and its lock cannot be checked: {error}");
            Err(refusal(&why, &theirs))
        }
    }
}

/// The run has turned that off, but a script can turn it on again.
fn refuse_own_session_lock(liquibase: &Liquibase) -> Result<(), Failure> {
    let is_postgres =
        liquibase.of_command("url").is_some_and(|it| it.value.contains(":postgresql:"));
    match liquibase.global(&[OWN_SESSION_LOCK]).filter(|_| is_postgres) {
        Some(given) if is_true(OWN_SESSION_LOCK, &given)? => Err(Failure::new(
            BAD_SETTINGS,
            format!(
                "Liquibase was not started: with {}, it would wait for dblock's own lock\n  \
                 help: remove that; dblock's lock includes Liquibase's session lock",
                given.source
            ),
        )),
        _ => Ok(()),
    }
}

/// A project's own script of that name goes on to the real launcher, perhaps with more settings.
fn starts_java(invocation: &[OsString]) -> bool {
    let script = invocation.first().and_then(|path| std::fs::read_to_string(path).ok());
    script.is_none_or(|text| text.contains(" -jar ") || text.contains("liquibase.integration."))
}

async fn holders(config: &Config) -> dblock::Result<Vec<Holder>> {
    let locker = dblock::locker(config)?;
    let holders = locker.changelog().status().await;
    locker.close().await;
    holders
}

/// A holder that the server does not name may be any.
fn may_enclose(holder: &Holder) -> bool {
    holder.session.is_none() || nesting::encloses(holder)
}

fn refusal(why: &str, theirs: &Layers) -> Failure {
    let source =
        |name: &&str| Some(format!("\n  its {name} is set by {}", theirs.get(name)?.source));
    let sources = DECIDES_THE_LOCK.iter().filter_map(source).collect::<String>();
    let message = format!(
        "Liquibase was not started: {why}{sources}\n  \
         help: put a plain `dblock run --` straight before `liquibase`, or give dblock the same \
         --url, --schema and --table"
    );
    Failure::new(BAD_SETTINGS, message)
}
