//! The benchmarks, on throwaway servers.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::fetch::{from_pypi, get};
use crate::{cache, cargo, cargo_at, path_with, run, target_folder};

const SERVERS: [&str; 3] = ["postgres18", "mysql9", "pgbouncer-transaction,default_pool_size=20"];

const PYTHON_PEERS: &[&str] = &[
    "django-pglock==1.8.0",
    "Django==5.2.20",
    "psycopg[binary]==3.3.11",
    "sqlalchemy-dlock==0.9.0",
    "SQLAlchemy==2.1.10",
];

pub fn all(measures: &[String]) -> Result<()> {
    let target = target_folder()?;
    let release = |task| {
        let mut command = cargo();
        command.args([task, "--release", "--target-dir"]).arg(&target);
        command
    };
    let manifest = "--manifest-path=benchmarks/Cargo.toml";
    run(release("build").args(["--bin", "dblock"]))?;
    run(release("build").arg(manifest))?;
    run(cargo().args(["build", "--workspace", "--example", "serve"]))?;
    let mut folders = vec![target.join("release"), cache::root()?.join("postgres18/bin")];
    if measures.is_empty() || measures.iter().any(|measure| measure == "python") {
        let python = get("python-peers", from_pypi, PYTHON_PEERS)?.join("bin");
        run(cargo_at(python.join("pip")).args(["install", "--quiet", "--force-reinstall", "."]))?;
        folders.push(python);
    }

    // They stop when this end of their standard input closes.
    let mut serve = Command::new(target.join("debug/examples/serve"));
    serve.args(SERVERS);
    let mut servers = serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(servers.stdout.as_mut().context("no output")?).lines();
    let url_of = |line: String| {
        line.split_once(' ')
            .filter(|(name, _)| SERVERS.contains(name))
            .map(|(_, url)| without_tls(url))
    };
    let urls =
        lines.map_while(Result::ok).filter_map(url_of).take(SERVERS.len()).collect::<Vec<_>>();
    ensure!(urls.len() == SERVERS.len(), "the servers did not start");

    let path = path_with(folders)?;
    let outcome = run(release("run")
        .args([manifest, "--quiet", "--"])
        .args(urls)
        .args(measures)
        .env("PATH", path));
    servers.wait()?;
    outcome
}

/// MySQL offers TLS, which the bare driver would not take up and the others would.
fn without_tls(url: &str) -> String {
    if url.starts_with("mysql") { format!("{url}?ssl-mode=DISABLED") } else { url.to_owned() }
}
