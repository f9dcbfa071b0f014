use anyhow::Result;
use nix::sys::signal::Signal;

use super::daemon::Program;
use super::folder::Folder;
use super::local::ADMIN;
use super::{Options, cache};

/// Pgpool-II on `port`, for a primary and a standby. It sends the standby every query that it may.
pub(super) fn program(
    folder: &Folder,
    port: u16,
    admin_port: u16,
    servers: [u16; 2],
    admin_password: &str,
    options: &Options,
) -> Result<Program> {
    let place = folder.path().display();
    let mut lines = vec![
        "backend_clustering_mode='streaming_replication'".to_owned(),
        "load_balance_mode=on".into(),
        "listen_addresses='127.0.0.1'".into(),
        format!("port={port}"),
        "pcp_listen_addresses=''".into(),
        format!("pcp_port={admin_port}"),
        format!("socket_dir='{place}'"),
        format!("pcp_socket_dir='{place}'"),
        format!("logdir='{place}'"),
        format!("pid_file_name='{place}/pgpool.pid'"),
        "num_init_children=64".into(),
        "pool_passwd=''".into(),
        "allow_clear_text_frontend_auth=on".into(),
        format!("sr_check_user='{ADMIN}'"),
        format!("sr_check_password='{admin_password}'"),
    ];
    for (index, server_port) in servers.iter().enumerate() {
        lines.extend([
            format!("backend_hostname{index}='127.0.0.1'"),
            format!("backend_port{index}={server_port}"),
            format!("backend_weight{index}={index}"),
        ]);
    }
    lines.extend(options.settings.iter().cloned());
    let settings = folder.write("pgpool.conf", &(lines.join("\n") + "\n"))?;
    Ok(Program {
        path: cache::file("debian/usr/sbin/pgpool")?,
        arguments: vec![
            "-n".into(),
            "-f".into(),
            settings,
            "-F".into(),
            folder.write("pcp.conf", "")?,
        ],
        clean_stop: Signal::SIGINT,
        last_stop: Signal::SIGQUIT,
    })
}
