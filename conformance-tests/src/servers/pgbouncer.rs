use anyhow::Result;
use nix::sys::signal::Signal;

use super::daemon::Program;
use super::folder::Folder;
use super::local::ADMIN;
use super::{Options, Tls, cache};

/// A pooler on `port` for every database and account of the PostgreSQL on `server_port`.
pub(super) fn program(
    mode: &str,
    folder: &Folder,
    port: u16,
    server_port: u16,
    admin_password: &str,
    options: &Options,
) -> Result<Program> {
    let accounts = folder.write("accounts.txt", &format!("\"{ADMIN}\" \"{admin_password}\"\n"))?;
    let mut lines = vec![
        "[databases]".into(),
        format!("* = host=127.0.0.1 port={server_port}"),
        "[pgbouncer]".into(),
        format!("listen_addr={}", options.addresses()),
        format!("listen_port={port}"),
        "unix_socket_dir=".into(),
        "auth_type=scram-sha-256".into(),
        format!("auth_file={accounts}"),
        format!("auth_user={ADMIN}"),
        format!("pool_mode={mode}"),
        // Go's `lib/pq` sends it.
        "ignore_startup_parameters=extra_float_digits".into(),
        "default_pool_size=200".into(),
        "max_client_conn=700".into(),
        // Each test has a pool of its own, and finished ones would use up the server's sessions.
        "server_idle_timeout=10".into(),
        // A server logs these only on request, and the log is shared with the one behind.
        "log_connections=0".into(),
        "log_disconnections=0".into(),
        "log_stats=0".into(),
    ];
    if let Tls::On { certificate, key, client_authority } = &options.tls {
        lines.extend([
            "client_tls_sslmode=allow".into(),
            format!("client_tls_cert_file={}", folder.write("pooler.crt", certificate)?),
            format!("client_tls_key_file={}", folder.write("pooler.key", key)?),
            format!("client_tls_ca_file={}", folder.write("clients.crt", client_authority)?),
        ]);
    }
    lines.extend(options.settings.iter().cloned());
    with_settings(folder, &(lines.join("\n") + "\n"))
}

pub(super) fn with_settings(folder: &Folder, settings: &str) -> Result<Program> {
    Ok(Program {
        path: cache::file("debian/usr/sbin/pgbouncer")?,
        arguments: vec![folder.write("pgbouncer.ini", settings)?],
        clean_stop: Signal::SIGTERM,
        last_stop: Signal::SIGKILL,
    })
}
