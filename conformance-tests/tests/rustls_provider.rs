//! The choice of the process's default rustls provider stays the application's.

use anyhow::{Result, ensure};
use dblock_conformance::servers::{Authority, Options, Server};

#[tokio::test]
async fn it_can_be_installed_after_an_encrypted_connection() -> Result<()> {
    let authority = Authority::new()?;
    for name in ["mariadb", "postgres18"] {
        let server =
            Server::start_with(name, Options::default().tls(authority.server("localhost")?))
                .await?;
        let database = server.empty_database().await?;
        dblock::connect(format!("{}?sslmode=require", database.url())).await?;
    }
    ensure!(rustls::crypto::aws_lc_rs::default_provider().install_default().is_ok());
    Ok(())
}
