//! The database's path, from its URL.

use std::path::{Path, PathBuf};

use dblock_connection::{Login, bad_url, read_text};
use dblock_core::Result;
use percent_encoding::percent_decode_str;

const MAX_SCHEMA_BYTES: u64 = 16_000_000;

pub(crate) fn of(login: &Login) -> Result<PathBuf> {
    let (scheme, rest) = login.url().split_once(':').unwrap_or_default();
    let authority = rest.strip_prefix("//").and_then(|rest| rest.split_once('@'));
    let has_password = authority.is_some_and(|(account, _)| account.starts_with(':'))
        || rest.to_ascii_lowercase().contains(";password=");
    if scheme.contains("cipher") || has_password {
        return Err(bad_url("dblock cannot open an encrypted SQLite database")
            .with_remedy("lock a file of its own, as in sqlite:locks.db"));
    }
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let uri = location.strip_prefix("file:");
    let text = uri.unwrap_or(location);
    // `sqlite:PATH` is a path as typed; the forms that look like URLs have %-escapes.
    let path = match text.strip_prefix("//").or(uri) {
        Some(escaped) => percent_decode_str(escaped)
            .decode_utf8()
            .map_err(|_| bad_url("a %-escape in it is not text"))?
            .into_owned(),
        None => text.to_owned(),
    };
    if path.is_empty()
        || path.ends_with(":memory:")
        || query.split('&').any(|pair| pair == "mode=memory")
    {
        return Err(bad_url(
            "an in-memory database belongs to one process, so a lock on it excludes nobody",
        )
        .with_remedy("name a file, as in sqlite:app.db"));
    }
    let mut path = PathBuf::from(path);
    let has_three_slashes = location.starts_with("///") && !location.starts_with("////");
    if login.scheme() == "file" {
        path = prismas_folder().join(path);
    } else if has_three_slashes && !login.is_jdbc() {
        path = absolute_or_relative(path, scheme, &here()?)?;
    }
    // Fixed now, so that a later change of directory cannot move the lock.
    std::path::absolute(path).map_err(bad_url)
}

fn here() -> Result<PathBuf> {
    std::env::current_dir().map_err(bad_url)
}

/// Prisma counts a path from the file that names the URL: its schema, up to version 6.
fn prismas_folder() -> &'static Path {
    let schema = read_text(Path::new("prisma/schema.prisma"), MAX_SCHEMA_BYTES).unwrap_or_default();
    let names_url = |line: &str| line.split_once('=').is_some_and(|(name, _)| name.trim() == "url");
    Path::new(if schema.lines().any(names_url) { "prisma" } else { "" })
}

/// Python's and PHP's tools read `sqlite:///app.db` as relative, and Go's and Ruby's as absolute.
fn absolute_or_relative(absolute: PathBuf, scheme: &str, here: &Path) -> Result<PathBuf> {
    let relative = here.join(absolute.strip_prefix("/").unwrap_or(&absolute));
    let could_be_made = !absolute.exists() && relative.parent().is_some_and(Path::is_dir);
    if relative == absolute || !(relative.exists() || could_be_made) {
        return Ok(absolute);
    }
    let is_anyones = ["sqlite", "sqlite3"].iter().any(|it| it.eq_ignore_ascii_case(scheme));
    if !is_anyones || (relative.exists() && !absolute.exists()) {
        return Ok(relative);
    }
    Err(bad_url("some programs read sqlite:/// as a relative path, and others as absolute")
        .with_remedy("write sqlite:app.db for the one, or sqlite:/app.db for the other"))
}

#[cfg(test)]
mod tests {
    use dblock_core::Config;

    use super::*;

    fn path(url: &str) -> Result<PathBuf> {
        of(&Login::new(&Config::new(url))?)
    }

    #[test]
    fn every_spelling_gives_the_same_file() {
        for url in [
            "sqlite:/d/a b.db",
            "sqlite:///d/a%20b.db",
            "sqlite:////d/a b.db",
            "jdbc:sqlite:/d/a b.db?journal_mode=WAL",
            "jdbc:sqlite:file:/d/a%20b.db",
        ] {
            assert_eq!(path(url).unwrap(), PathBuf::from("/d/a b.db"), "{url}");
        }
        assert_eq!(path("sqlite:a.db").unwrap(), path("sqlite://a.db").unwrap());
    }

    #[test]
    fn three_slashes_are_refused_where_they_could_be_relative() {
        for url in ["sqlite:///app.db", "sqlite:///src/app.db"] {
            assert!(path(url).unwrap_err().to_string().contains("relative"), "{url}");
        }
        assert_eq!(path("sqlite:////app.db").unwrap(), PathBuf::from("/app.db"));
    }

    #[test]
    fn three_slashes_are_relative_where_the_scheme_or_the_file_shows_it() {
        for (url, file) in [
            ("sqlite+pysqlite:///app.db", "app.db"),
            ("pdo-sqlite:///src/app.db", "src/app.db"),
            ("spatialite:///app.db", "app.db"),
            ("sqlite:///Cargo.toml", "Cargo.toml"),
            ("file:./app.db?connection_limit=1", "app.db"),
            ("file:///d/app.db", "/d/app.db"),
        ] {
            assert_eq!(path(url).unwrap(), here().unwrap().join(file), "{url}");
        }
    }

    #[test]
    fn memory_is_refused() {
        for url in ["sqlite:", "sqlite::memory:", "sqlite:///:memory:", "sqlite:file:a?mode=memory"]
        {
            assert!(path(url).unwrap_err().to_string().contains("in-memory"), "{url}");
        }
    }
}
