//! `cargo xtask`: gets the test servers, runs the tests and builds a release.

mod bench;
// A link to the test servers' own file, so that fetching them does not have to build the drivers.
mod cache;
mod cross;
mod dist;
mod fetch;
mod jar;
mod licences;
mod matrix;
mod test;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail, ensure};

const USAGE: &str = "\
usage: cargo xtask test [ARG]...     get what servers it can, build the jar, then `cargo test --workspace ARG...`
       cargo xtask fetch             only get the servers, and fail if one cannot be had
       cargo xtask jar [GOAL]...     only build the jar and its test programs, or run these Maven goals
       cargo xtask matrix [ARG]...   run the conformance suite on the servers of docker-compose.yml
       cargo xtask rehearse [ARG]... the same without containers, and so without SQL Server and Oracle
       cargo xtask smoke             rehearse a few cases, with the servers and the jar that `test` left
       cargo xtask bench [MEASURE]...  run the benchmarks on throwaway servers
       cargo xtask cross             type-check for macOS and Windows, and check the workflows
       cargo xtask dist              build this machine's binaries, the jar and the wheel, in target/dist";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match dispatch(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(arguments: &[String]) -> Result<()> {
    env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))?;
    match arguments.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("fetch", [])) => fetch::all(),
        Some(("jar", [])) => jar::build(),
        Some(("jar", goals)) => jar::maven("liquibase", goals),
        Some(("test", rest)) => test::what_can_run(rest),
        Some(("matrix", rest)) => matrix::in_containers(&matrix::every_test(rest)),
        Some(("rehearse", rest)) => {
            prepare().and_then(|()| matrix::rehearse(&matrix::every_test(rest)))
        }
        Some(("smoke", [])) => matrix::rehearse(&matrix::smoke_tests()),
        Some(("bench", rest)) => prepare().and_then(|()| bench::all(rest)),
        Some(("cross", [])) => cross::check(),
        Some(("dist", [])) => dist::build(),
        _ => bail!("no such task\n{USAGE}"),
    }
}

fn prepare() -> Result<()> {
    fetch::all()?;
    jar::build()
}

fn cargo_test() -> Command {
    let mut command = cargo();
    command.args(["test", "--workspace"]);
    command
}

fn cargo() -> Command {
    cargo_at(env::var_os("CARGO").unwrap_or("cargo".into()))
}

fn cargo_at(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // `cargo run` describes this package in variables that some build scripts watch, and they
    // would be built again after every plain `cargo test`.
    let is_ours =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        command.env_remove(name);
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

/// What `command` prints.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn target_folder() -> Result<PathBuf> {
    Ok(absolute(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))?)
}

/// The `PATH`, with `folders` in front.
fn path_with(folders: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths(folders.into_iter().chain(env::split_paths(&path)))?)
}

/// Fails with `remedy` unless `program` is on the path.
fn require(program: &str, remedy: &str) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_found = env::split_paths(&path).any(|folder| folder.join(program).is_file());
    ensure!(is_found, "`{program}` is not on the PATH: {remedy}");
    Ok(())
}
