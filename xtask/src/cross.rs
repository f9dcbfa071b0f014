//! What can be checked here of macOS and Windows: the Rust code's types, and the workflows that run there.

use std::path::{Path, absolute};
use std::process::Command;

use anyhow::Result;

use crate::fetch::{from_conda_forge, get};
use crate::test::PORTABLE;
use crate::{cargo_at, path_with, run, target_folder};

const TOOLS: &[&str] = &[
    "rust=1.96",
    "rust-std-aarch64-apple-darwin",
    "rust-std-x86_64-pc-windows-msvc",
    "actionlint",
];

pub fn check() -> Result<()> {
    let tools = get("cross", from_conda_forge, TOOLS)?.join("bin");
    run(&mut Command::new(tools.join("actionlint")))?;
    let command =
        ["--package=dblock", "--package=dblock-cli", "--package=dblock-python", "--package=xtask"];
    clippy(&tools, "aarch64-apple-darwin", &command)?;
    clippy(&tools, "aarch64-apple-darwin", &[PORTABLE, &["--profile=test"]].concat())?;
    clippy(&tools, "x86_64-pc-windows-msvc", &["--package=dblock"])?;
    let tested = ["--package=dblock-core", "--package=dblock-mysql", "--lib", "--profile=test"];
    clippy(&tools, "x86_64-pc-windows-msvc", &tested)
}

fn clippy(tools: &Path, target: &str, selection: &[&str]) -> Result<()> {
    eprintln!("{target}: {}", selection.join(" "));
    let no_c = absolute("xtask/no-c.sh")?;
    run(cargo_at(tools.join("cargo"))
        .env("PATH", path_with([tools.to_owned()])?)
        .env("CARGO_TARGET_DIR", target_folder()?.join("cross"))
        .envs([("TARGET_CC", &no_c), ("TARGET_AR", &no_c)])
        .args(["clippy", "--locked", "--quiet", "--target", target])
        .args(selection)
        .args(["--", "--deny=warnings"]))
}
