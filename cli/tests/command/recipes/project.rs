//! A user's project: its files, its tools on the path, and its variables.

use std::env::{join_paths, split_paths, var_os};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;
use dblock_conformance::servers::fetched;

use crate::harness::{Call, DBLOCK, Scene};

pub struct Project<'a> {
    scene: &'a Scene<'a>,
    variables: Vec<(&'static str, OsString)>,
}

impl<'a> Project<'a> {
    /// The path has `tools`, and the scene's own `bin`.
    pub fn new(scene: &'a Scene, tools: &[PathBuf]) -> Result<Self> {
        let mut path = vec![scene.path("bin"), Path::new(DBLOCK).with_file_name("")];
        path.extend_from_slice(tools);
        path.extend(split_paths(&var_os("PATH").unwrap_or_default()));
        Ok(Self { scene, variables: vec![("PATH", join_paths(path)?)] })
    }

    pub fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Runs `commands`. A `dblock run` among them replaces the shell, so that it gets the signals.
    pub fn shell(&self, commands: &str) -> Call {
        let mut script = String::new();
        for line in commands.lines() {
            if line.starts_with("dblock run") {
                script.push_str("exec ");
            }
            script.push_str(line);
            script.push('\n');
        }
        let mut call = self.scene.call("sh").args(["-ec", &script]);
        for (name, value) in &self.variables {
            call = call.env(name, value);
        }
        call
    }
}

/// The fixture `name`, with its `node_modules`.
pub fn node_project<'a>(scene: &'a Scene, name: &str) -> Result<Project<'a>> {
    let modules = fetched("node-tools/node_modules")?;
    copy_fixture(scene, name)?;
    symlink(&modules, scene.path("node_modules"))?;
    Project::new(scene, &[modules.join(".bin")])
}

pub fn copy_fixture(scene: &Scene, name: &str) -> Result<()> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/command/recipes/fixtures");
    scene.call("cp").args(["-R"]).args([fixtures.join(name).join("."), ".".into()]).exits(0)?;
    Ok(())
}

pub fn write_script(scene: &Scene, name: &str, body: &str) -> Result<()> {
    write_program(scene, name, &format!("#!/bin/sh -e\n{body}\n"))
}

pub fn write_program(scene: &Scene, name: &str, text: &str) -> Result<()> {
    // A child that another test forks while we write the file would keep it open, and it could
    // not be run until that child had started. So `cp` writes the one that is run.
    scene.write("draft", text)?;
    fs::set_permissions(scene.path("draft"), Permissions::from_mode(0o755))?;
    fs::create_dir_all(scene.path("bin"))?;
    scene.call("cp").args(["draft", name]).exits(0)?;
    Ok(())
}

/// The scene's URL, with the scheme that most tools know for MariaDB.
pub fn usual_url(scene: &Scene) -> String {
    scene.database.url().replace("mariadb://", "mysql://")
}
