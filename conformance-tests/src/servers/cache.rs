//! The fetched programs.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::LeftOut;
pub use super::cache_root::root;

/// A file that must have been fetched.
pub fn file(relative: &str) -> Result<PathBuf> {
    LeftOut::check(relative.split('/').next().unwrap_or_default())?;
    let path = root()?.join(relative);
    ensure!(path.exists(), "{} is missing: run `cargo xtask test`, which gets it", path.display());
    Ok(path)
}
