//! The programs that a run starts, with the environment that the lock gives them.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Command;

use tempfile::NamedTempFile;

use super::environment::Environment;
use super::grant::Grant;
use super::inheritance::{self, PREVIOUS, TOKEN};
use super::{launcher_hook, libpq, nesting};
use crate::process::system::PrivateFile;
use crate::settings::Settings;

pub struct Launch<'a> {
    settings: &'a Settings,
    environment: Environment,
    /// These two must last as long as the programs.
    driver_file: Option<PrivateFile>,
    hook: Option<NamedTempFile>,
}

impl<'a> Launch<'a> {
    pub fn new(settings: &'a Settings, grant: &Grant) -> io::Result<Self> {
        let mut environment =
            Environment { command: settings.command.clone(), variables: Vec::new() };
        let (Some(tag), Some(description)) = (&grant.tag, &grant.host_description) else {
            return Ok(Self { settings, environment, driver_file: None, hook: None });
        };
        environment.set(nesting::VARIABLE, nesting::with(grant));
        environment.set("DBLOCK_TAG", tag);
        if settings.is_recorded() {
            environment.set(PREVIOUS, grant.previous.as_deref().unwrap_or("none"));
        }
        if let Some(token) = grant.token {
            environment.set(TOKEN, token.to_string());
        }
        // A pooler would leave the tag on sessions that it gives to other clients.
        if let Some(enclosing) = libpq::enclosing_tags(settings).filter(|_| !grant.is_pooled) {
            environment.set(libpq::VARIABLE, format!("{enclosing} {tag}").trim_start());
        }
        let Some(liquibase) = &settings.liquibase else {
            return Ok(Self { settings, environment, driver_file: None, hook: None });
        };
        let driver_file = liquibase.tag(&mut environment, settings.family(), tag, description)?;
        let hook = Some(launcher_hook::install(settings, &mut environment, grant)?);
        Ok(Self { settings, environment, driver_file, hook })
    }

    pub fn files_on_disk(&self) -> impl Iterator<Item = &Path> {
        let hook = self.hook.iter().map(NamedTempFile::path);
        hook.chain(self.driver_file.as_ref().and_then(PrivateFile::on_disk))
    }

    pub fn program(&self) -> Command {
        let mut words = self.environment.command.iter();
        let mut program = command(self.settings, words.next().cloned().unwrap_or_default());
        program.args(words).envs(self.environment.variables.clone());
        program
    }

    pub fn check(&self, script: &str) -> Command {
        let mut check = check(self.settings, script);
        check.envs(self.environment.variables.clone());
        check
    }
}

/// The `--unless` script. Standard input and output are COMMAND's, so it gets neither.
pub fn check(settings: &Settings, script: &str) -> Command {
    let mut check = command(settings, "/bin/sh");
    check.args(["-c", "--", script]).stdin(std::process::Stdio::null()).stdout(io::stderr());
    check
}

fn command(settings: &Settings, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    inheritance::withhold(settings, &mut command);
    command
}
