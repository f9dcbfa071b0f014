/// Which SQL a server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    /// PostgreSQL, directly or through a pooler.
    Postgres,
    /// MySQL.
    MySql,
    /// MariaDB.
    MariaDb,
    /// SQLite.
    Sqlite,
    /// Anything else.
    Other,
    /// SQL Server.
    SqlServer,
    /// Oracle Database.
    Oracle,
}

impl Family {
    /// As far as the scheme tells: a `mysql` URL may lead to MariaDB.
    pub(crate) fn of(url: &str) -> Self {
        match scheme(url).as_str() {
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" => Self::MySql,
            "mariadb" => Self::MariaDb,
            "sqlite" => Self::Sqlite,
            "mssql" | "sqlserver" => Self::SqlServer,
            "oracle" => Self::Oracle,
            _ => Self::Other,
        }
    }
}

pub(super) fn scheme(url: &str) -> String {
    let login = dblock::connection::Login::new(&dblock::Config::new(url));
    login.map(|login| login.scheme()).unwrap_or_default()
}
