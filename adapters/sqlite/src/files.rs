//! The database and the files beside it. The work may copy, replace or remove the database, so it is
//! open only for the length of a statement, and is created only by one that makes a table.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use dblock_core::adapter::{Fault, FaultKind, Statement, fork};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use crate::apart;
use crate::fault::{of_file, of_sqlite};

pub(crate) const LOCKS: &str = ".dblock";
const REPORTS: &str = ".dblock-rows";

/// The schema that stands for the file of reports.
pub(crate) const REPORTS_SCHEMA: &str = "dblock-rows";

const IN_MEMORY: &str = ":memory:";

const BUSY_SLICE: Duration = Duration::from_millis(100);
const PAUSE_BETWEEN_SLICES: Duration = Duration::from_millis(1);

/// As Linux has it.
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It takes no lock, and does not see the write-ahead log.
    Glance,
    Read,
    Write,
}

pub(crate) struct Files {
    /// The database's path. It may be a symbolic link, which is followed anew each time.
    pub given: PathBuf,
    pub busy_limit: Duration,
    /// The process may have the database open through another copy of SQLite.
    pub keeps_apart: bool,
}

impl Files {
    /// Runs `job` on the file that `statement` is about. A child that was forked meanwhile would inherit
    /// SQLite's idea of its locks, and not the locks. So a fork waits, and a busy file is tried in slices.
    pub fn run<T: Send>(
        &self,
        statement: &Statement,
        access: Access,
        job: impl Fn(&mut Connection) -> rusqlite::Result<T> + Sync,
    ) -> Result<T, Fault> {
        let started = Instant::now();
        loop {
            let once = || self.try_once(statement, access, &job);
            match fork::postponed(|| if self.keeps_apart { apart::run(once) } else { once() }) {
                Err(fault)
                    if fault.kind() == FaultKind::Contended
                        && access != Access::Glance
                        && started.elapsed() + BUSY_SLICE <= self.busy_limit =>
                {
                    sleep(PAUSE_BETWEEN_SLICES);
                }
                outcome => return outcome,
            }
        }
    }

    fn try_once<T>(
        &self,
        statement: &Statement,
        access: Access,
        job: impl Fn(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Fault> {
        let is_report = statement.table().is_some_and(|table| table.schema == REPORTS_SCHEMA);
        let database = canonical(&self.given)?;
        let path = if is_report { beside(&database, REPORTS) } else { database.clone() };
        let run_on = |path: &Path, flags| job(&mut self.open(path, flags, is_report)?);
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
        if !path.exists() {
            // A missing database is an empty one, and stays missing unless that would change.
            let on_empty = run_on(Path::new(IN_MEMORY), flags).map_err(of_sqlite)?;
            if access != Access::Write {
                return Ok(on_empty);
            }
            if is_report {
                create_like(&path, &database).map_err(of_file)?;
            }
            flags |= OpenFlags::SQLITE_OPEN_CREATE;
        }
        if access == Access::Glance && !is_report {
            return job(&mut glance_at(&path)?).map_err(|error| match error.sqlite_error_code() {
                // The work may be halfway through a write.
                Some(ErrorCode::DatabaseCorrupt) => {
                    Fault::new(FaultKind::Contended, error.to_string())
                }
                _ => of_sqlite(error),
            });
        }
        run_on(&path, flags).map_err(of_sqlite)
    }

    /// The file of reports is attached to an empty database, so that the real one stays closed.
    fn open(&self, path: &Path, flags: OpenFlags, is_report: bool) -> rusqlite::Result<Connection> {
        let main = if is_report { Path::new(IN_MEMORY) } else { path };
        let connection = Connection::open_with_flags(main, flags)?;
        connection.busy_timeout(self.busy_limit.min(BUSY_SLICE))?;
        if is_report {
            let attach = format!("ATTACH ?1 AS \"{REPORTS_SCHEMA}\"");
            connection.execute(&attach, [path.as_os_str().as_encoded_bytes()])?;
        }
        Ok(connection)
    }

    /// Why others may come to the same database by a path that has another lock file.
    pub fn other_paths(&self) -> Option<String> {
        let found = statx(CWD, &self.given, AtFlags::empty(), StatxFlags::NLINK).ok()?;
        let cause = if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            "the database file is mounted by itself, without its folder"
        } else if found.stx_nlink > 1 && self.given.is_file() {
            "the database file has more than one hard link"
        } else {
            return None;
        };
        Some(format!("{cause}, so runs that use its other path would not see the lock file"))
    }
}

fn glance_at(path: &Path) -> Result<Connection, Fault> {
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Connection::open_with_flags(format!("file:{path}?immutable=1"), flags).map_err(of_sqlite)
}

pub(crate) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The path that the file has, or will have, without symbolic links.
pub(crate) fn canonical(given: &Path) -> Result<PathBuf, Fault> {
    let mut path = given.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(target) = path.read_link() else { break };
        path.pop();
        path.push(target);
    }
    let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), path.is_dir()) else {
        return Err(Fault::new(FaultKind::Settings, format!("{given:?} is a folder")));
    };
    let missing =
        |error| Fault::new(FaultKind::Settings, format!("cannot find {folder:?}: {error}"));
    Ok(folder.canonicalize().map_err(missing)?.join(name))
}

/// Creates a file, if it is missing, so that whoever may write the database may write it too.
pub(crate) fn create_like(path: &Path, database: &Path) -> io::Result<()> {
    let file = match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
        file => file?,
    };
    if let Ok(like) = database.metadata() {
        let _ = fchown(&file, Some(like.uid()), Some(like.gid()));
        let _ = file.set_permissions(Permissions::from_mode(like.mode() & 0o666));
    }
    Ok(())
}
