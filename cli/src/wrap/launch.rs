//! The programs that a run starts, with the environment that the lock gives them.

use std::ffi::OsStr;
use std::io;
use std::process::Command;

use tempfile::NamedTempFile;

use super::environment::Environment;
use super::grant::Grant;
use super::{libpq, nesting};
use crate::settings::Settings;

const PREVIOUS: &str = "DBLOCK_PREVIOUS";
/// These speak of one run. With its id, two nested runs of one lock would skip the second's work.
const NOT_PASSED_ON: [&str; 3] = [PREVIOUS, "DBLOCK_ONCE", "DBLOCK_MIN_INTERVAL"];

pub struct Launch {
    environment: Environment,
    pub file: Option<NamedTempFile>,
}

impl Launch {
    pub fn new(settings: &Settings, grant: &Grant) -> io::Result<Self> {
        let mut environment =
            Environment { command: settings.command.clone(), variables: Vec::new() };
        let (Some(tag), Some(description)) = (&grant.tag, &grant.host_description) else {
            return Ok(Self { environment, file: None });
        };
        environment.set(nesting::VARIABLE, nesting::with(grant));
        environment.set("DBLOCK_TAG", tag);
        if settings.is_recorded() {
            environment.set(PREVIOUS, grant.previous.as_deref().unwrap_or("none"));
        }
        if let Some(token) = grant.token {
            environment.set("DBLOCK_TOKEN", token.to_string());
        }
        if let Some(enclosing) = libpq::enclosing_tags(settings) {
            environment.set(libpq::VARIABLE, format!("{enclosing} {tag}").trim_start());
        }
        let file = match &settings.liquibase {
            Some(liquibase) => {
                liquibase.tag(&mut environment, settings.family(), tag, description)?
            }
            None => None,
        };
        Ok(Self { environment, file })
    }

    pub fn program(&self) -> Command {
        let mut words = self.environment.command.iter();
        let mut program = command(words.next().cloned().unwrap_or_default());
        program.args(words).envs(self.environment.variables.clone());
        program
    }

    pub fn check(&self, script: &str) -> Command {
        let mut check = check(script);
        check.envs(self.environment.variables.clone());
        check
    }
}

/// The `--unless` script. Standard input and output are COMMAND's, so it gets neither.
pub fn check(script: &str) -> Command {
    let mut check = command("/bin/sh");
    check.args(["-c", "--", script]).stdin(std::process::Stdio::null()).stdout(io::stderr());
    check
}

fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in NOT_PASSED_ON {
        command.env_remove(name);
    }
    command
}
