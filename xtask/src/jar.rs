//! Builds the jar, and the Java programs that test it.

use std::ffi::OsStr;
use std::fs::File;
use std::process::Command;

use anyhow::Result;

use crate::{cache, require, run};

pub fn build() -> Result<()> {
    // The example takes the jar from the cache's repository, which other checkouts share.
    let turn = File::open(cache::root()?)?;
    turn.lock()?;
    maven("liquibase", ["--activate-profiles=rig", "install"])?;
    maven("liquibase/example", ["--quiet", "clean", "package"])?;
    maven("liquibase/src/test/quarkus", ["--quiet", "resources:resources", "quarkus:build"])?;
    // This fetches Liquibase's plugin, which the tests then run offline.
    maven("liquibase/src/test/maven", ["--quiet", "--activate-profiles=jar", "liquibase:help"])
}

pub fn maven(project: &str, goals: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
    run(mvn()?.args(["--file", project]).args(goals))
}

/// Maven, with the cache's repository.
pub fn mvn() -> Result<Command> {
    require_tools()?;
    let mut command = Command::new("mvn");
    command.args(["--batch-mode", "--no-transfer-progress"]);
    command.arg(format!("-Dmaven.repo.local={}", cache::root()?.join("maven").display()));
    Ok(command)
}

pub fn require_tools() -> Result<()> {
    let remedy = "install Maven and a JDK 17 (Debian: maven, openjdk-17-jdk-headless)";
    require("mvn", remedy)?;
    require("javac", remedy)
}
