//! Where the fetched programs are. `xtask` compiles this file too.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{self, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

const VARIABLE: &str = "DBLOCK_TEST_CACHE";

/// The cache's folder, created if need be. It is outside the home folder because root's servers
/// run as `nobody`.
pub fn root() -> Result<PathBuf> {
    let user = geteuid().as_raw();
    let root = match std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) => path::absolute(path)?,
        None => format!("/var/tmp/dblock-test-servers-{user}").into(),
    };
    match fs::create_dir(&root) {
        Ok(()) => fs::set_permissions(&root, Permissions::from_mode(0o755))?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error).context(format!("cannot create {}", root.display())),
    }
    // Programs are run from it, and anyone can create a folder of this name first.
    let metadata = fs::symlink_metadata(&root)?;
    ensure!(
        metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o022 == 0,
        "{} must be a folder that is yours and that only you can write: name another in {VARIABLE}",
        root.display()
    );
    Ok(root)
}
