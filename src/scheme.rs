use dblock_connection::{Login, bad_url};
use dblock_core::adapter::Adapter;
use dblock_core::{Config, Error, Result};

/// Each cargo feature, with the schemes that its adapter reads.
#[rustfmt::skip]
const SCHEMES: &[(&str, &[&str])] = &[
    ("postgres", &[
        "postgres", "postgresql", "pg", "pgsql", "psql", "pdo-pgsql", "pdo_pgsql", "pgx", "pgx4", "pgx5",
        "postgis", "timescale", "timescalegis", "prometheus_postgresql", "prometheus_postgis",
        "cockroach", "cockroachdb", "redshift",
    ]),
    ("mysql", &[
        "mysql", "mariadb", "maria", "mysql2", "trilogy", "mysqli", "pdo-mysql", "pdo_mysql",
        "mysqlgis", "mysql-connector", "prometheus_mysql",
    ]),
    ("mssql", &["mssql", "sqlserver", "sqlsrv", "pdo-sqlsrv", "mssqlms"]),
    ("oracle", &["oracle", "oraclegis"]),
    ("sqlite", &["sqlite", "sqlite3", "file", "pdo-sqlite", "pdo_sqlite", "spatialite"]),
];

/// The name of the cargo feature that has the adapter for the URL in `config`.
#[doc(hidden)]
pub fn feature_for(config: &Config) -> Result<&'static str> {
    let scheme = Login::without_account(config)?.scheme();
    let known = SCHEMES.iter().find(|(_, schemes)| schemes.contains(&scheme.as_str()));
    // What stands before the first colon may be part of a password, so it is not repeated.
    known.map(|(feature, _)| *feature).ok_or_else(|| match scheme.as_str() {
        "prisma" | "libsql" => {
            bad_url("it leads to an HTTP service, which has no sessions to lock with")
                .with_remedy("give dblock the direct URL of the database behind it")
        }
        _ => bad_url(
            "it must start with postgres://, mysql://, mariadb://, mssql://, oracle://, sqlite: or \
             one of their jdbc: forms",
        ),
    })
}

/// The built-in adapter for the URL in `config`, for code that wraps an adapter.
pub fn adapter_for(config: &Config) -> Result<Box<dyn Adapter>> {
    match feature_for(config)? {
        #[cfg(feature = "postgres")]
        "postgres" => Ok(Box::new(dblock_postgres::PostgresAdapter::new(config)?)),
        #[cfg(feature = "mysql")]
        "mysql" => Ok(Box::new(dblock_mysql::MySqlAdapter::new(config)?)),
        #[cfg(feature = "mssql")]
        "mssql" => Ok(Box::new(dblock_mssql::MsSqlAdapter::new(config)?)),
        #[cfg(feature = "oracle")]
        "oracle" => Ok(Box::new(dblock_oracle::OracleAdapter::new(config)?)),
        #[cfg(all(feature = "sqlite", target_os = "linux"))]
        "sqlite" => Ok(Box::new(dblock_sqlite::SqliteAdapter::new(config)?)),
        feature => Err(lacking(feature, std::env::consts::OS, IS_STATIC)),
    }
}

/// A static program can load no library, and so no Oracle Client.
const IS_STATIC: bool = cfg!(all(target_os = "linux", target_feature = "crt-static"));

fn lacking(feature: &str, system: &str, is_static: bool) -> Error {
    match feature {
        "sqlite" if system != "linux" => bad_url("dblock can lock a SQLite database only on Linux")
            .with_remedy("run it in a Linux container, or lock on a database server"),
        "oracle" if is_static => {
            bad_url("Oracle needs Oracle Client, which this static build cannot load")
                .with_remedy("use the other Linux build, whose name ends in linux-gnu")
        }
        _ => bad_url(format!("this build lacks the cargo feature {feature:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::lacking;

    #[test]
    fn a_build_that_lacks_a_database_names_the_cause() {
        for (feature, system, is_static, cause) in [
            ("sqlite", "macos", false, "only on Linux"),
            ("sqlite", "windows", false, "only on Linux"),
            ("sqlite", "linux", true, "cargo feature"),
            ("oracle", "linux", true, "static build"),
            ("oracle", "linux", false, "cargo feature"),
        ] {
            let message = lacking(feature, system, is_static).to_string();
            assert!(message.contains(cause), "{feature} on {system}: {message}");
        }
    }
}
