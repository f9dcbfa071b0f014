//! Locks on byte ranges of one empty file. They belong to the open file, not the process, so two
//! sessions of one process exclude each other, and they can be looked at without being taken.
//!
//! Each key has a region. Its first byte is the lock and its second is the head of the queue.
//! Among the next, each waiter locks the byte of the present moment, which a frozen one no longer does.
//! In its upper half each holder locks the byte of its process id, to say who it is.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use dblock_core::adapter::fork::Private;
use dblock_core::adapter::{Fault, FaultKind, Key, NativeLock, Peer};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_RDLCK, F_UNLCK, F_WRLCK, SEEK_SET, c_int, flock};

use crate::fault::of_file;
use crate::files;

/// With the size of a region, this fills the range of a file offset.
pub(crate) const KEY_BITS: u32 = 39;
const REGION_BYTES: i64 = 1 << 24;
const QUEUE: i64 = 1;
const MOMENTS: i64 = 4096;
const MILLIS_PER_MOMENT: u128 = 250;
const PROCESSES: i64 = REGION_BYTES / 2;
/// Linux has no process id as high as this.
const MAX_PID: i64 = 1 << 22;

/// One file. A database that is reached by a symbolic link has a second beside the link, which the
/// work may point elsewhere. Each lock is then taken in both.
pub(crate) struct LockFile(Vec<(Private, File, PathBuf)>);

impl LockFile {
    /// The file is never unlinked: a second one under the same name would have locks of its own.
    pub fn beside(given: &Path) -> Result<Self, Fault> {
        let open = |database: &Path| -> io::Result<_> {
            let path = files::beside(database, files::LOCKS);
            files::create_like(&path, database)?;
            let file = OpenOptions::new().read(true).write(true).open(&path)?;
            Ok((Private::new(&file), file, path))
        };
        let mut all = vec![open(&files::canonical(given)?).map_err(of_file)?];
        // Where the link's folder is read-only, the link stays as it is.
        all.extend(given.is_symlink().then(|| open(given).ok()).flatten());
        Ok(Self(all))
    }

    /// It stays the same when the folder is moved or mounted elsewhere, and is another in a copy.
    pub fn identity(&self) -> Result<String, Fault> {
        Ok(self.0[0].1.metadata().map_err(of_file)?.ino().to_string())
    }

    /// Fails if the file was removed or replaced, since newcomers would then lock another.
    pub fn check(&self) -> Result<(), Fault> {
        for (_, file, path) in &self.0 {
            let ours = file.metadata().map_err(of_file)?;
            if !path.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (ours.dev(), ours.ino())) {
                let problem = "the lock file was removed or replaced";
                return Err(Fault::new(FaultKind::Disconnected, problem));
            }
        }
        Ok(())
    }

    /// Only the head of the queue may try the lock, so a holder that comes straight back for more
    /// cannot starve a waiter. The place is kept until [`leave_queue`](Self::leave_queue).
    pub fn join_queue(&self, key: &Key) -> Result<bool, Fault> {
        self.set(F_RDLCK, moment(key, 0)?, 1)?;
        self.set(F_WRLCK, region(key)? + QUEUE, 1)
    }

    pub fn leave_queue(&self, key: &Key) -> Result<(), Fault> {
        self.set(F_UNLCK, region(key)? + QUEUE, 1 + MOMENTS).map(drop)
    }

    pub fn has_queue(&self, key: &Key) -> Result<bool, Fault> {
        Ok(self.conflict(region(key)? + QUEUE, 1)?.is_some())
    }

    /// Whether another session has looked for its turn within the last moments.
    pub fn has_waiter(&self, key: &Key) -> Result<bool, Fault> {
        Ok(self.conflict(moment(key, 0)?, 1)?.or(self.conflict(moment(key, 1)?, 1)?).is_some())
    }

    /// By another session.
    pub fn is_held(&self, key: &Key) -> Result<bool, Fault> {
        Ok(self.conflict(region(key)?, 1)?.is_some())
    }

    pub fn try_lock(&self, lock: &NativeLock) -> Result<bool, Fault> {
        let start = region(&lock.key)?;
        if !self.set(if lock.shared { F_RDLCK } else { F_WRLCK }, start, 1)? {
            return Ok(false);
        }
        self.set(F_RDLCK, start + PROCESSES + i64::from(std::process::id()) % MAX_PID, 1)?;
        self.check().map(|()| true)
    }

    pub fn unlock(&self, key: &Key) -> Result<(), Fault> {
        self.set(F_UNLCK, region(key)?, REGION_BYTES - 1).map(drop)
    }

    /// The holders other than this session.
    pub fn holders(&self, key: &Key) -> Result<Vec<Peer>, Fault> {
        let start = region(key)?;
        let Some(lock) = self.conflict(start, 1)? else { return Ok(Vec::new()) };
        let (first, shared) = (start + PROCESSES, c_int::from(lock.l_type) == F_RDLCK);
        let (mut ranges, mut peers) = (vec![(first, first + MAX_PID)], Vec::new());
        while let Some((from, to)) = ranges.pop() {
            if from < to
                && let Some(found) = self.conflict(from, to - from)?
            {
                if found.l_len != 1 {
                    return Err(Fault::new(
                        FaultKind::Other,
                        "another program has locked the lock file",
                    ));
                }
                peers.push(Peer::new(Some((found.l_start - first).to_string()), None, shared));
                ranges.extend([(from, found.l_start), (found.l_start + 1, to)]);
            }
        }
        Ok(peers)
    }

    fn set(&self, kind: c_int, start: i64, length: i64) -> Result<bool, Fault> {
        let set = |file, kind| fcntl(file, FcntlArg::F_OFD_SETLK(&range(kind, start, length)));
        for (index, (_, file, _)) in self.0.iter().enumerate() {
            match set(file, kind) {
                Ok(_) => {}
                Err(Errno::EAGAIN | Errno::EACCES) => {
                    for (_, earlier, _) in &self.0[..index] {
                        set(earlier, F_UNLCK).map_err(of_file)?;
                    }
                    return Ok(false);
                }
                Err(errno) => return Err(of_file(errno)),
            }
        }
        Ok(true)
    }

    fn conflict(&self, start: i64, length: i64) -> Result<Option<flock>, Fault> {
        for (_, file, _) in &self.0 {
            let mut found = range(F_WRLCK, start, length);
            fcntl(file, FcntlArg::F_OFD_GETLK(&mut found)).map_err(of_file)?;
            if c_int::from(found.l_type) != F_UNLCK {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// A child between `vfork` and `exec` shares the open file, and would keep its locks that long.
impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = self.set(F_UNLCK, 0, 0);
    }
}

pub(crate) fn region(key: &Key) -> Result<i64, Fault> {
    let number =
        key.as_str().parse::<i64>().ok().filter(|number| (0..1 << KEY_BITS).contains(number));
    number.map(|number| number * REGION_BYTES).ok_or_else(|| key.malformed())
}

/// The byte of the moment that was so many `ago`.
fn moment(key: &Key, ago: i64) -> Result<i64, Fault> {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() / MILLIS_PER_MOMENT;
    Ok(region(key)? + QUEUE + 1 + (now as i64 - ago).rem_euclid(MOMENTS))
}

fn range(kind: c_int, start: i64, length: i64) -> flock {
    flock { l_type: kind as _, l_whence: SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two() -> (tempfile::TempDir, LockFile, LockFile) {
        let folder = tempfile::tempdir().unwrap();
        let database = folder.path().join("a.db");
        File::create(&database).unwrap();
        (folder, LockFile::beside(&database).unwrap(), LockFile::beside(&database).unwrap())
    }

    #[test]
    fn the_highest_key_locks_and_shows_its_holder() {
        let (_folder, first, second) = two();
        let lock = NativeLock::exclusive(Key::new(((1_i64 << KEY_BITS) - 1).to_string()));
        assert!(first.try_lock(&lock).unwrap() && !second.try_lock(&lock).unwrap());
        assert_eq!(second.holders(&lock.key).unwrap()[0].id, Some(std::process::id().to_string()));
        first.unlock(&lock.key).unwrap();
        assert!(second.holders(&lock.key).unwrap().is_empty() && second.try_lock(&lock).unwrap());
    }

    #[test]
    fn a_removed_file_grants_nothing() {
        let (_folder, first, _) = two();
        std::fs::remove_file(&first.0[0].2).unwrap();
        let refusal = first.try_lock(&NativeLock::exclusive(Key::new("1"))).unwrap_err();
        assert_eq!(refusal.kind(), FaultKind::Disconnected);
    }
}
