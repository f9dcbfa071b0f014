//! libpq's variables and files, which fill in what a URL leaves out.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use configparser::ini::{Ini, IniDefault};
use dblock_core::Result;
use dblock_core::adapter::synonyms::{Clients, NOT_JDBC};
use dblock_core::adapter::{Login, Parameters, read_text};

use crate::synonyms::SYNONYMS;

const MAX_FILE_BYTES: u64 = 1_000_000;

/// The JDBC driver does not read `PGPASSWORD`, but a password leads to no other server.
const FOR_EVERY_CLIENT: &[(&str, &str)] = &[("PGPASSFILE", "passfile"), ("PGPASSWORD", "password")];

const FOR_LIBPQ: &[(&str, &str)] = &[
    ("PGSERVICE", "service"),
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGOPTIONS", "options"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGREQUIREAUTH", "require_auth"),
];

/// The URL comes first, then its service, then the variables.
pub(crate) fn fill_in(parameters: &mut Parameters, login: &Login, client: Clients) -> Result<()> {
    let mut variables = Parameters::default();
    let own = if client == NOT_JDBC { FOR_LIBPQ } else { &[] };
    for (variable, name) in FOR_EVERY_CLIENT.iter().chain(own) {
        let pair = login.variable(variable).map(|value| (name.to_string(), value));
        variables.fill_from(Parameters::found_in(variable, pair).translate(SYNONYMS, NOT_JDBC)?);
    }
    if parameters.has("sslmode") {
        // It came with `PGSSLMODE`, which the URL has overruled.
        variables.take(&["verify"]);
    }
    let file = parameters.take(&["servicefile"]).or_else(|| login.variable("PGSERVICEFILE"));
    let names_service = if parameters.has("service") { &mut *parameters } else { &mut variables };
    if let Some(name) = names_service.take(&["service"]) {
        let service = service(&name, file, login).map_err(|problem| {
            names_service.error_in("service", problem).with_help("name its file in PGSERVICEFILE")
        })?;
        parameters.fill_from(service.translate(SYNONYMS, NOT_JDBC)?);
    }
    parameters.fill_from(variables);
    Ok(())
}

/// The first of the files that has the service counts.
fn service(name: &str, file: Option<String>, login: &Login) -> Result<Parameters, String> {
    let own = file.map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
    let folder = login.variable("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
    let paths =
        own.into_iter().chain([Path::new(&folder).join("pg_service.conf")]).collect::<Vec<_>>();
    for path in paths.iter().filter(|path| path.exists()) {
        let unreadable = |problem| format!("cannot read {}: {problem}", path.display());
        let text =
            read_text(path, MAX_FILE_BYTES).map_err(|error| unreadable(error.to_string()))?;
        let mut syntax = IniDefault::default();
        syntax.case_sensitive = true;
        syntax.delimiters = vec!['='];
        syntax.enable_inline_comments = false;
        let services = Ini::new_from_defaults(syntax).read(text).map_err(unreadable)?;
        let Some(section) = services.get(name).cloned() else { continue };
        // Such a line is not repeated, since it may be a password.
        let pairs = section.into_iter().map(|(name, value)| Some((name, value?)));
        let pairs = pairs.collect::<Option<Vec<_>>>();
        let pairs =
            pairs.ok_or_else(|| unreadable("a line of the service is not name=value".into()))?;
        return Ok(Parameters::found_in(&format!("service {name:?} in {}", path.display()), pairs));
    }
    let paths = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>();
    Err(format!("the service is not in {}", paths.join(" or ")))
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
        if self.must_be_private && metadata.permissions().mode() & 0o077 != 0 {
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
