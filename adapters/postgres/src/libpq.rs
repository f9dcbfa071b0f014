//! libpq's variables and files, which fill in what a URL leaves out.

use std::path::{Path, PathBuf};

use dblock_connection::synonyms::{Clients, NOT_JDBC};
use dblock_connection::{Login, Parameters, read_text};
use dblock_core::Result;

use crate::synonyms::SYNONYMS;

const MAX_FILE_BYTES: u64 = 1_000_000;

/// The JDBC driver does not read `PGPASSWORD`, but a password leads to no other server.
const FOR_A_PASSWORD: &[(&str, &str)] = &[("PGPASSWORD", "password"), ("PGPASSFILE", "passfile")];

const FOR_LIBPQ: &[(&str, &str)] = &[
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGOPTIONS", "options"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGSSLMODE", "sslmode"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLSNI", "sslsni"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
];

/// The URL comes first, then its service, then the variables.
pub(crate) fn fill_in(
    parameters: &mut Parameters,
    login: &Login,
    client: Clients,
    has_password: bool,
) -> Result<()> {
    if client == NOT_JDBC {
        parameters.fill_from(missing(parameters, login, &[("PGSERVICE", "service")])?);
    }
    if let Some(name) = parameters.take(&["service"]) {
        let file = match parameters.take(&["servicefile"]) {
            None => login.variable("PGSERVICEFILE")?,
            named => named,
        };
        let service = service(&name, file, login.variable("PGSYSCONFDIR")?)
            .map_err(|why| parameters.error_in("service", why))?;
        parameters.fill_from(service.translate(SYNONYMS, NOT_JDBC)?);
    }
    if !has_password {
        parameters.fill_from(missing(parameters, login, FOR_A_PASSWORD)?);
    }
    if client == NOT_JDBC {
        let mut variables = missing(parameters, login, FOR_LIBPQ)?;
        // `PGSSLMODE=no-verify` must not undo what the URL or the service asks for.
        if ["at-least", "sslrootcert"].iter().any(|name| parameters.has(name)) {
            variables.take(&["verify"]);
        }
        parameters.fill_from(variables);
    }
    Ok(())
}

/// What these variables give. One whose parameter is there already is not looked at.
fn missing(given: &Parameters, login: &Login, variables: &[(&str, &str)]) -> Result<Parameters> {
    let mut found = Parameters::default();
    for (variable, name) in variables.iter().filter(|(_, name)| !given.has(name)) {
        let pair = login.variable(variable)?.map(|value| (name.to_string(), value));
        found.fill_from(Parameters::found_in(variable, pair).translate(SYNONYMS, NOT_JDBC)?);
    }
    Ok(found)
}

/// The first of the files that has the service counts.
fn service(name: &str, file: Option<String>, folder: Option<String>) -> Result<Parameters, String> {
    let own = file.map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
    let folder = folder.unwrap_or_else(|| "/etc/postgresql-common".into());
    let paths =
        own.into_iter().chain([Path::new(&folder).join("pg_service.conf")]).collect::<Vec<_>>();
    for path in paths.iter().filter(|path| path.exists()) {
        let text = read_text(path, MAX_FILE_BYTES);
        let section = text.map_err(|error| error.to_string()).and_then(|text| section(&text, name));
        if let Some(pairs) =
            section.map_err(|why| format!("cannot read {}: {why}", path.display()))?
        {
            return Ok(Parameters::found_in(
                &format!("service {name:?} in {}", path.display()),
                pairs,
            ));
        }
    }
    let paths = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>();
    Err(format!("the service is not in {}; name its file in PGSERVICEFILE", paths.join(" or ")))
}

/// Unlike an INI reader, libpq takes the first section of a name, and the first line for a key.
fn section(text: &str, name: &str) -> Result<Option<Vec<(String, String)>>, String> {
    let (heading, mut lines) = (format!("[{name}]"), text.lines().map(str::trim).zip(1..));
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }
    let mut pairs = Vec::new();
    for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            // A mistyped line may be the password's, so it is not repeated.
            let is_name =
                |name: &str| name.trim().chars().all(|c| c.is_ascii_alphabetic() || c == '_');
            let pair = line.split_once('=').filter(|(name, _)| is_name(name));
            let (name, value) = pair.ok_or(format!("line {number} is not name=value"))?;
            pairs.push((name.trim().to_owned(), value.trim().to_owned()));
        }
    }
    pairs.reverse();
    Ok(Some(pairs))
}

#[cfg(unix)]
fn is_open_to_others(file: &std::fs::Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(file) & 0o077 != 0
}

/// There libpq does not check either.
#[cfg(not(unix))]
fn is_open_to_others(_: &std::fs::Metadata) -> bool {
    false
}

pub(crate) fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name))
}

/// `~/.pgpass`, or the file that takes its place.
#[derive(Clone)]
pub(crate) struct PassFile {
    pub path: PathBuf,
    /// The JDBC driver does not mind who else may read it.
    pub must_be_private: bool,
}

impl PassFile {
    /// The password of the first line that fits the host, port, database and user. An error says why
    /// the file was passed over, as libpq does.
    pub fn find(&self, wanted: &[String; 4]) -> Result<Option<String>, String> {
        let Ok(metadata) = self.path.metadata() else { return Ok(None) };
        let ignored = |why: String| format!("{} was ignored: {why}", self.path.display());
        if !metadata.is_file() {
            return Err(ignored("it is not a plain file".into()));
        }
        if self.must_be_private && is_open_to_others(&metadata) {
            return Err(ignored("others have access to it, so run chmod 600 on it".into()));
        }
        let text =
            read_text(&self.path, MAX_FILE_BYTES).map_err(|error| ignored(error.to_string()))?;
        let fits = |fields: &Vec<String>| {
            fields.len() > 4
                && wanted.iter().zip(fields).all(|(it, field)| field == "*" || field == it)
        };
        let line = text.lines().filter(|line| !line.starts_with('#')).map(fields).find(fits);
        let missing = || format!("no line of {} is for {}", self.path.display(), wanted.join(":"));
        Ok(Some(line.ok_or_else(missing)?.swap_remove(4)))
    }
}

/// Splits at the colons that have no backslash before them.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.push(characters.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
