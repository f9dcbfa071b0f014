//! Runs `python/tests` on the package and the command as cargo has just built them.
//! `PYTEST_ADDOPTS` picks tests, as in `-k django`.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use dblock_conformance::servers::{Server, fetched, selected};
use tokio::process::Command;

const SERVERS: [&str; 5] = ["postgres18", "pgbouncer-transaction", "mysql9", "mariadb", "sqlite"];

#[tokio::test]
async fn the_python_package() -> Result<()> {
    let (mut servers, mut listing) = (Vec::new(), serde_json::Map::new());
    for choice in selected().iter().filter(|choice| SERVERS.contains(&choice.name())) {
        let server = Server::start(choice.name()).await?;
        let database = server.empty_database().await?;
        let urls = serde_json::json!([database.url(), database.admin_url()]);
        listing.insert(choice.name().to_owned(), urls);
        servers.push(server);
    }

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let built = Path::new(env!("CARGO_BIN_EXE_dblock")).parent().context("no folder")?;
    let site = tempfile::tempdir()?;
    let package = site.path().join("dblock");
    fs::create_dir(&package)?;
    for entry in fs::read_dir(root.join("python/dblock"))? {
        let entry = entry?;
        symlink(entry.path(), package.join(entry.file_name()))?;
    }
    symlink(built.join("deps/libdblock_native.so"), package.join("_native.abi3.so"))?;

    let (tools, path) = (fetched("python-tools/bin")?, env::var_os("PATH").unwrap_or_default());
    let path = [built.to_owned(), tools.clone()].into_iter().chain(env::split_paths(&path));
    let status = Command::new(tools.join("pytest"))
        .args(["--quiet", "--numprocesses=3"])
        .current_dir(root)
        .env("PATH", env::join_paths(path)?)
        .env("PYTHONPATH", site.path())
        .env("DBLOCK_TEST_PYTHON_SERVERS", serde_json::Value::from(listing).to_string())
        .status()
        .await?;
    ensure!(status.success(), "pytest failed: its report is above");
    Ok(())
}
