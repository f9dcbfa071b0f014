//! The programs that a run starts, with the environment that the lock gives them.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::Command;

use tempfile::NamedTempFile;

use super::nesting;
use crate::keeper::protocol::Granted;
use crate::settings::Settings;

pub struct Launch {
    pub command: Vec<OsString>,
    variables: Vec<(&'static str, OsString)>,
    pub file: Option<NamedTempFile>,
}

impl Launch {
    pub fn new(settings: &Settings, grant: &Granted) -> io::Result<Self> {
        let mut launch =
            Self { command: settings.command.clone(), variables: Vec::new(), file: None };
        let (Some(tag), Some(description)) = (&grant.tag, &grant.host_description) else {
            return Ok(launch);
        };
        launch.set(nesting::VARIABLE, nesting::with(grant));
        if let Some(token) = grant.token {
            launch.set("DBLOCK_TOKEN", token.to_string());
        }
        if let Some(enclosing) = libpq_tags(settings) {
            launch.set("PGAPPNAME", format!("{enclosing} {tag}").trim_start());
        }
        if let Some(liquibase) = &settings.liquibase {
            launch.file = liquibase.tag(&mut launch, &settings.scheme(), tag, description)?;
        }
        Ok(launch)
    }

    pub fn set(&mut self, variable: &'static str, value: impl AsRef<OsStr>) {
        self.variables.push((variable, value.as_ref().to_owned()));
    }

    pub fn program(&self) -> Command {
        let mut words = self.command.iter();
        let mut program = Command::new(words.next().cloned().unwrap_or_default());
        program.args(words).envs(self.variables.clone());
        program
    }

    pub fn check(&self, script: &str) -> Command {
        let mut check = check(script);
        check.envs(self.variables.clone());
        check
    }
}

/// The `--unless` script. Standard input and output are COMMAND's, so it gets neither.
pub fn check(script: &str) -> Command {
    let mut check = Command::new("/bin/sh");
    check.args(["-c", "--", script]).stdin(std::process::Stdio::null()).stdout(io::stderr());
    check
}

pub fn tags_sessions(settings: &Settings) -> bool {
    settings.liquibase.is_some() || libpq_tags(settings).is_some()
}

/// The tags that enclosing runs have put in `PGAPPNAME`, if this run is to add its own.
fn libpq_tags(settings: &Settings) -> Option<String> {
    let name = std::env::var_os("PGAPPNAME").unwrap_or_default().into_string().ok()?;
    let is_ours = name.is_empty()
        || (name.starts_with("dblock-") && std::env::var_os(nesting::VARIABLE).is_some());
    (is_ours && settings.scheme().starts_with("postgres")).then_some(name)
}
