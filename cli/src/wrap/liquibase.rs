//! Marks the child's row and its database sessions as this run's.

use std::fs;
use std::io;

use dblock::adapter::tag_markers;
use java_properties::PropertiesWriter;

use super::environment::Environment;
use crate::process::system::PrivateFile;
use crate::settings::liquibase::sources::Origin;
use crate::settings::liquibase::{
    DRIVER_FILE, Liquibase, OWN_SESSION_LOCK, is_launcher, only_prints_scripts,
};

impl Liquibase {
    /// The file that this gives must last as long as the child.
    pub fn tag(
        &self,
        environment: &mut Environment,
        family: &str,
        tag: &str,
        host_description: &str,
    ) -> io::Result<Option<PrivateFile>> {
        // A script is applied later, when its stamp would pass for a dead run's. Any other Liquibase
        // that COMMAND starts gets the stamp from the launcher's hook.
        let stamp = format!("-Dliquibase.hostDescription={host_description}");
        let mut options =
            Vec::from_iter((!only_prints_scripts(&environment.command)).then_some(stamp));
        let file =
            self.session_property(family, tag).map(|tag| self.driver_file(tag)).transpose()?;
        if let Some(file) = &file {
            let path = file.path().display().to_string();
            let keys = self.point_to(environment, &path);
            options.extend(keys.iter().map(|key| format!("-D{key}={path}")));
        }
        if family == "postgres" {
            options.extend(self.turn_off_own_session_lock(environment));
        }
        if options.is_empty() {
            return Ok(file);
        }
        append(environment, "JAVA_OPTS", &options);
        // Every JVM reads this one, but also announces it.
        if !is_launcher(&environment.command) {
            append(environment, "JAVA_TOOL_OPTIONS", &options);
        }
        Ok(file)
    }

    /// Liquibase's own session lock would wait for dblock's, which includes it. Gives the system
    /// properties for that. A script may still set a variable or change folder, so one is always given.
    fn turn_off_own_session_lock(&self, environment: &mut Environment) -> Vec<String> {
        let mut keys = vec![format!("liquibase.{OWN_SESSION_LOCK}")];
        if let Some(own) = self.sources.global(&[OWN_SESSION_LOCK]) {
            match &own.origin {
                &Origin::Argument(index) => {
                    replace_value(environment, index, &own.given.value, "false")
                }
                Origin::Property(key) => keys.push(key.clone()),
                Origin::Variable | Origin::File => {}
            }
        }
        keys.dedup();
        keys.iter().map(|key| format!("-D{key}=false")).collect()
    }

    /// Puts dblock's driver properties file in place of the user's. Gives the system properties
    /// that must name it too.
    fn point_to(&self, environment: &mut Environment, path: &str) -> Vec<String> {
        environment.set("LIQUIBASE_COMMAND_DRIVER_PROPERTIES_FILE", path);
        let mut keys = match self.sources.of_command(DRIVER_FILE) {
            None => Vec::new(),
            Some(own) => match &own.origin {
                &Origin::Argument(index) => {
                    replace_value(environment, index, &own.given.value, path);
                    Vec::new()
                }
                Origin::Property(key) => vec![key.clone()],
                Origin::Variable | Origin::File => self.sources.command_keys(DRIVER_FILE).into(),
            },
        };
        if !is_launcher(&environment.command) {
            keys.push(format!("liquibase.{DRIVER_FILE}"));
        }
        keys
    }

    /// The driver property that tags a session, joined to the user's value for it.
    fn session_property(&self, family: &str, tag: &str) -> Option<(&'static str, String)> {
        let (name, value, separator) = match family {
            "postgres" => ("ApplicationName", tag.to_owned(), " "),
            "mssql" => ("applicationName", tag.to_owned(), " "),
            "oracle" => ("v$session.program", tag.to_owned(), " "),
            "mysql" => {
                let markers = tag_markers(tag).map(|marker| format!("GET_LOCK('{marker}',0)"));
                (
                    "sessionVariables",
                    format!("@dblock=({})", markers.collect::<Vec<_>>().join(" OR ")),
                    ",",
                )
            }
            _ => return None,
        };
        let own = self.driver.get(name).map(|own| format!("{separator}{own}"));
        let mut value = value + &own.unwrap_or_default();
        // Oracle's driver refuses a longer one.
        if family == "oracle" {
            value.truncate(value.floor_char_boundary(48));
        }
        Some((name, value))
    }

    /// The user's properties may include a password.
    fn driver_file(&self, (name, value): (&str, String)) -> io::Result<PrivateFile> {
        // The user's bytes go in as they are, and Java takes the last line for a key.
        let mut contents = Vec::new();
        if let Some(own) = self.sources.of_command(DRIVER_FILE) {
            contents = fs::read(&own.given.value)?;
            contents.extend(b"\n\n");
        }
        let mut writer = PropertiesWriter::new(&mut contents);
        writer.write(name, &value).and_then(|()| writer.finish()).map_err(io::Error::other)?;
        PrivateFile::new(&contents)
    }
}

fn replace_value(environment: &mut Environment, index: usize, old: &str, new: &str) {
    let word = environment.command[index].to_string_lossy();
    let flag = word.strip_suffix(old).unwrap_or_default();
    environment.command[index] = format!("{flag}{new}").into();
}

fn append(environment: &mut Environment, variable: &'static str, options: &[String]) {
    let mut all = std::env::var_os(variable).unwrap_or_default();
    if !all.is_empty() {
        all.push(" ");
    }
    all.push(options.join(" "));
    environment.set(variable, all);
}
