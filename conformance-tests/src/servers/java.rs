//! The jar, and the Java programs that `cargo xtask jar` builds to test it.

use std::env::join_paths;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{LeftOut, cache};

/// What `cargo xtask test` calls all of this, when Maven or the JDK is lacking.
pub(crate) const JAR: &str = "jar";

/// The oldest Liquibase that the jar supports.
pub const OLDEST: &str = "oldest.jar";
/// Liquibase 4.33.
pub const LAST_4: &str = "last4.jar";
/// Liquibase 5.
pub const NEWEST: &str = "newest.jar";
/// The jar.
pub const DBLOCK: &str = "dblock-liquibase.jar";
/// The liquibase-sessionlock plugin.
pub const PLUGIN: &str = "liquibase-sessionlock.jar";

/// For a quick start, and so that Liquibase reports to nobody.
pub const OPTIONS: [&str; 3] =
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dliquibase.analytics.enabled=false"];

/// A file under `liquibase/`.
pub fn file(relative: &str) -> Result<PathBuf> {
    LeftOut::check(JAR)?;
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../liquibase").join(relative);
    ensure!(path.exists(), "{} is missing: run `cargo xtask jar`, which builds it", path.display());
    Ok(path)
}

/// One of the jars named above, or `shared`, the folder of the drivers and libraries.
pub fn jar(name: &str) -> Result<PathBuf> {
    file(&format!("target/rig/{name}"))
}

/// The local repository of the Maven that built them.
pub fn maven_repository() -> Result<PathBuf> {
    cache::file("maven")
}

/// The arguments of `java` that run a test program with these jars, and its working folder.
pub fn program(class: &str, jars: &[&str]) -> Result<Vec<OsString>> {
    let mut path = vec![file("target/test-classes")?, jar("shared")?.join("*"), ".".into()];
    for name in jars {
        path.push(jar(name)?);
    }
    let mut arguments = Vec::from(OPTIONS.map(OsString::from));
    arguments.extend(["-cp".into(), join_paths(path)?]);
    arguments.push(format!("dblock.liquibase.rig.{class}").into());
    Ok(arguments)
}
