//! Where and as whom to connect, from a URL and from libpq's variables and files.

use std::sync::OnceLock;
use std::time::Duration;

use dblock_connection::synonyms::NOT_JDBC;
use dblock_connection::{Login, Parameters, Password, Url, bad_url};
use dblock_core::adapter::{DEFAULT_CONNECT_TIMEOUT, system_user};
use dblock_core::{Config, Result};
use tokio::task::spawn_blocking;

use crate::endpoint::{self, Endpoint};
use crate::libpq::{self, PassFile};
use crate::synonyms::{PGJDBC, SYNONYMS};
use crate::tls::Tls;

pub(crate) struct Target {
    pub endpoints: Vec<Endpoint>,
    /// The account, database and options, without a host or a password.
    pub login: tokio_postgres::Config,
    pub password: Password,
    pass_file: Option<PassFile>,
    pub search_path: Option<String>,
    /// The schema of Prisma's or Rails's URL, unless the settings name one. It is only ever suggested:
    /// released versions lock in the session's default schema, and must meet this one there.
    pub tools_schema: Option<String>,
    pub wanted: Wanted,
    pub allows_unsafe: bool,
    pub tls: Tls,
    /// For all the endpoints together.
    pub connect_timeout: Duration,
    /// For errors: the variables and files that filled in the URL.
    pub origins: String,
    /// Set once the server's lock functions have been seen to work.
    pub locks: OnceLock<Locks>,
}

/// What the server's lock functions have been seen to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Locks {
    Real,
    Stubs,
    /// The account may not read `pg_locks`, so it learns nothing either way.
    Hidden,
}

/// Which of several servers to settle on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    Any,
    Writable,
    Primary,
    ReadOnly,
    Standby,
}

impl Target {
    pub fn new(config: &Config) -> Result<Self> {
        let source = Login::new(config)?;
        let is_jdbc = source.is_jdbc();
        let client = if is_jdbc { PGJDBC } else { NOT_JDBC };
        let url = Url::parse(&source)?;
        let mut parameters = url.parameters.translate(SYNONYMS, client)?;
        endpoint::add_hosts(&mut parameters, &url.hosts, &source);
        parameters.add_start("dbname", url.database.unwrap_or_default(), &source);
        parameters.push("user", url.user.unwrap_or_default());
        let mut password = url.password;
        libpq::fill_in(&mut parameters, &source, client, password.is_set())?;
        let parameters = &mut parameters;

        let mut login = tokio_postgres::Config::new();
        login.application_name("dblock");
        let user = parameters.take(&["user"]).or_else(system_user);
        login.user(user.ok_or_else(|| {
            bad_url("it names no user, and this process's account has no name to use instead")
                .with_remedy("write one in, as in postgres://app@db/shop")
        })?);
        if let Some(database) = parameters.take(&["dbname"]) {
            login.dbname(database);
        }
        if let Some(options) = parameters.take(&["options"]) {
            // Most clients write a space as +, and no option starts with one.
            login.options(options.replace("-c+", "-c ").replace("+-", " -"));
        }
        if !password.is_set()
            && let Some(found) = parameters.take(&["password"])
        {
            password = Password::found_in(parameters.origin("password").unwrap_or_default(), found);
        }
        let pass_file =
            parameters.take(&["passfile"]).map(Into::into).or_else(|| libpq::in_home(".pgpass"));

        let endpoints = endpoint::list(parameters, is_jdbc)?;
        let each = connect_timeout(parameters)?;
        let count = u32::try_from(endpoints.len()).unwrap_or(u32::MAX);
        Ok(Self {
            login,
            password,
            pass_file: pass_file.map(|path| PassFile { path, must_be_private: !is_jdbc }),
            search_path: parameters.take(&["search_path"]),
            tools_schema: parameters.take(&["tools-schema"]).filter(|_| config.schema.is_none()),
            wanted: wanted(parameters)?,
            allows_unsafe: config.allow_unsafe_server,
            tls: Tls::new(parameters, is_jdbc)?,
            connect_timeout: config.connect_timeout.unwrap_or(each.saturating_mul(count)),
            endpoints,
            origins: parameters.origins(),
            locks: OnceLock::new(),
        })
    }

    /// The password for one login, and why a password file was passed over, if one was.
    pub async fn password_at(&self, endpoint: &Endpoint) -> (Password, Option<String>) {
        let Some(file) = self.pass_file.clone().filter(|_| !self.password.is_set()) else {
            return (self.password.clone(), None);
        };
        let user = self.login.get_user().unwrap_or_default();
        let database = self.login.get_dbname().unwrap_or(user);
        let wanted = [endpoint.name_in_pass_file(), &endpoint.port.to_string(), database, user];
        let (wanted, origin) = (wanted.map(str::to_owned), file.path.display().to_string());
        match spawn_blocking(move || file.find(&wanted)).await {
            Ok(Ok(Some(found))) => (Password::found_in(origin, found), None),
            Ok(Err(problem)) => (Password::default(), Some(problem)),
            _ => (Password::default(), None),
        }
    }
}

/// The JDBC driver takes a fraction too.
fn connect_timeout(parameters: &mut Parameters) -> Result<Duration> {
    let text = parameters.take(&["connect_timeout"]).unwrap_or_else(|| "0".to_owned());
    match text.trim().parse::<f32>().ok().filter(|seconds| (0.0..1e9).contains(seconds)) {
        Some(0.0) => Ok(DEFAULT_CONNECT_TIMEOUT),
        Some(seconds) => Ok(Duration::from_secs_f32(seconds)),
        None => Err(parameters
            .error_in("connect_timeout", "the connect timeout must be a number of seconds")),
    }
}

fn wanted(parameters: &mut Parameters) -> Result<Wanted> {
    // A lock is of use only on the primary, so a mere preference for a standby is not followed.
    let choices = [
        ("any", Wanted::Any),
        ("read-write", Wanted::Writable),
        ("read-only", Wanted::ReadOnly),
        ("primary", Wanted::Primary),
        ("master", Wanted::Primary),
        ("standby", Wanted::Standby),
        ("secondary", Wanted::Standby),
        ("slave", Wanted::Standby),
        ("prefer-slave", Wanted::Primary),
        ("prefer-primary", Wanted::Primary),
        ("prefer-standby", Wanted::Primary),
        ("prefer-secondary", Wanted::Primary),
    ];
    Ok(parameters.take_choice(&["target_session_attrs"], &choices)?.unwrap_or(Wanted::Any))
}
