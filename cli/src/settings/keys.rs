//! Every setting, once: this list gives the flags, the variables and the keys of `dblock.toml`.

pub struct Key {
    pub name: &'static str,
    /// What the help calls its value. `None` for a switch.
    pub value: Option<&'static str>,
    pub reach: Reach,
    /// For people; the library applies the defaults.
    pub default: &'static str,
    pub help: &'static str,
}

/// Which subcommands have a flag for a setting.
#[derive(Clone, Copy)]
pub enum Reach {
    Everywhere,
    Run,
    NoFlag,
}

impl Key {
    /// `DBLOCK_TOKEN` is what `run` gives its COMMAND, so a nested `run` must not read it.
    pub fn variable(&self) -> Option<String> {
        (self.name != "token")
            .then(|| format!("DBLOCK_{}", self.name.to_uppercase().replace('-', "_")))
    }
}

const fn valued(
    name: &'static str,
    value: &'static str,
    reach: Reach,
    default: &'static str,
    help: &'static str,
) -> Key {
    Key { name, value: Some(value), reach, default, help }
}

const fn switch(name: &'static str, reach: Reach, help: &'static str) -> Key {
    Key { name, value: None, reach, default: "", help }
}

use Reach::{Everywhere, NoFlag, Run};

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    valued("url", "URL", Everywhere, "", "postgres://, mysql://, mariadb://, mssql://, oracle://, sqlite:PATH, or a jdbc: URL"),
    valued("user", "NAME", Everywhere, "", "The account, where the URL names none"),
    valued("password", "TEXT", NoFlag, "", "The password, where the URL has none"),
    valued("password-file", "FILE", Everywhere, "", "A file whose first line is the password"),
    valued("password-command", "SHELL COMMAND", Everywhere, "", "Prints the password, such as a cloud token; run for each login"),
    valued("env-file", "FILE", Everywhere, "", "A .env file with DATABASE_URL, DBLOCK_* or PG* variables; COMMAND does not get them"),
    valued("connect-timeout", "DURATION", Everywhere, "the URL's, or 10s", "How long connecting may take"),
    valued("wait-for-server", "DURATION", Everywhere, "one try", "How long to keep trying a server that is not up yet"),
    valued("wait", "DURATION", Run, "5m", "How long to wait for the lock: 500ms, 30s, 5m or forever"),
    valued("strategy", "STRATEGY", Everywhere, "session", "What holds the lock: session, table, lease or none"),
    switch("heartbeat", Everywhere, "Keep a table or lease row fresh"),
    valued("heartbeat-rate", "DURATION", Everywhere, "10s, or a third of the timeout", "How often the row is refreshed"),
    valued("heartbeat-timeout", "DURATION", Everywhere, "30s", "How long a silent holder keeps the lock"),
    valued("ttl", "DURATION", Everywhere, "10m", "How long a lease lasts"),
    valued("schema", "NAME", Everywhere, "the session's", "The default schema, which is part of the changelog lock's key"),
    valued("table-schema", "NAME", Everywhere, "the default schema", "Where the tables live"),
    valued("table", "NAME", Everywhere, "DATABASECHANGELOGLOCK", "The changelog lock's table"),
    switch("preserve-schema-case", Everywhere, "Take the schemas' letter case as written"),
    switch("shared", Run, "Take a named lock as one of any number of readers"),
    valued("slots", "N", Run, "", "Take a named lock as a semaphore for up to N holders"),
    switch("token", Run, "Give COMMAND a fencing token in DBLOCK_TOKEN"),
    valued("unless", "SHELL COMMAND", Run, "", "Skip COMMAND if this succeeds: tried before locking, and again after"),
    switch("liquibase", Run, "COMMAND runs Liquibase; implied when the program is called liquibase"),
    switch("no-report", Everywhere, "Touch no table; implies --ignore-table-lock"),
    switch("ignore-table-lock", Everywhere, "Leave a foreign row alone, and do not wait for it"),
    switch("allow-unsafe-server", Everywhere, "Take a session lock even where it would exclude nobody"),
    valued("owner", "TEXT", Everywhere, "user@host", "What the row says of this holder"),
    valued("config", "FILE", Everywhere, "dblock.toml", "The settings file"),
    valued("conflict-exit-code", "N", Run, "75", "The exit code for a busy lock"),
    switch("quiet", Everywhere, "Print only errors"),
    switch("verbose", Everywhere, "Print each step"),
];
