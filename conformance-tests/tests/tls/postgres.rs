use std::process::Command;

use anyhow::{Result, ensure};
use dblock_conformance::servers::{Authority, Options, Tls, psql};

use crate::Outcome::{Encrypted, Plain, Refused};
use crate::{Case, NAME, OTHER_NAME, Site};

/// Checks that dblock does as `cases` say, and that libpq does too.
async fn expect_as_libpq(site: &Site, cases: &[Case]) -> Result<()> {
    let home = tempfile::tempdir()?;
    for &(host, parameters, expected) in cases {
        let output = Command::new(psql()?)
            .env_clear()
            .env("HOME", home.path())
            .args(["-XAtw", "-c", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"])
            .arg(site.url("postgres", host, parameters))
            .output()?;
        let outcome = match output.stdout.trim_ascii() {
            b"t" => Encrypted,
            b"f" => Plain,
            _ => Refused,
        };
        ensure!(outcome == expected, "psql on {host}?{parameters}: {output:?}");
    }
    site.expect("postgres", cases).await
}

#[tokio::test]
async fn each_mode_on_a_server_with_tls() -> Result<()> {
    for name in ["postgres15", "postgres18"] {
        let site = Site::with_tls(name).await?;
        let cases = [
            (NAME, "", Encrypted),
            (NAME, "sslmode=disable", Plain),
            (NAME, "sslmode=allow", Plain),
            (NAME, "sslmode=prefer", Encrypted),
            (OTHER_NAME, "sslmode=require", Encrypted),
            (OTHER_NAME, "sslmode=require&sslrootcert=$CA", Encrypted),
            (NAME, "sslmode=require&sslrootcert=$WRONG_CA", Refused),
            (NAME, "sslmode=verify-ca&sslrootcert=$CA", Encrypted),
            (OTHER_NAME, "sslmode=verify-ca&sslrootcert=$CA", Encrypted),
            (NAME, "sslmode=verify-ca&sslrootcert=$WRONG_CA", Refused),
            (NAME, "sslmode=verify-ca", Refused),
            (NAME, "sslmode=verify-full&sslrootcert=$CA", Encrypted),
            (OTHER_NAME, "sslmode=verify-full&sslrootcert=$CA", Refused),
            (NAME, "sslmode=verify-full&sslrootcert=$WRONG_CA", Refused),
            (NAME, "sslmode=verify-full&sslrootcert=$CA.missing", Refused),
            (NAME, "sslmode=verify-full", Refused),
            (NAME, "sslmode=verify-full&sslrootcert=$CA&hostaddr=127.0.0.1", Encrypted),
            (NAME, "sslrootcert=system", Refused),
            (NAME, "sslmode=require&sslrootcert=system", Refused),
            (NAME, "sslmode=require&channel_binding=require", Encrypted),
            (NAME, "sslmode=disable&channel_binding=require", Refused),
            (NAME, "sslmode=verify_full", Refused),
        ];
        expect_as_libpq(&site, &cases).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_mode_that_needs_tls_never_goes_without() -> Result<()> {
    let site = Site::without_tls("postgres18").await?;
    let cases = [
        (NAME, "", Plain),
        (NAME, "sslmode=disable", Plain),
        (NAME, "sslmode=allow", Plain),
        (NAME, "sslmode=prefer", Plain),
        (NAME, "sslmode=require", Refused),
        (NAME, "sslmode=verify-ca&sslrootcert=$CA", Refused),
        (NAME, "sslmode=verify-full&sslrootcert=$CA", Refused),
        (NAME, "sslrootcert=system", Refused),
        (NAME, "channel_binding=require", Refused),
        (NAME, "ssl=true", Refused),
    ];
    expect_as_libpq(&site, &cases).await?;
    site.expect(
        "postgres",
        &[(NAME, "ssl=require", Refused), (NAME, "sslmode=no-verify", Refused)],
    )
    .await?;
    site.expect(
        "jdbc:postgresql",
        &[(NAME, "", Plain), (NAME, "ssl=true&sslrootcert=$CA", Refused)],
    )
    .await
}

#[tokio::test]
async fn the_jdbc_spellings() -> Result<()> {
    let cases = [
        (NAME, "", Encrypted),
        (NAME, "sslmode=disable", Plain),
        (OTHER_NAME, "sslmode=require", Encrypted),
        (OTHER_NAME, "sslmode=verify-ca&sslrootcert=$CA", Encrypted),
        (OTHER_NAME, "sslmode=verify-full&sslrootcert=$CA", Refused),
        // To this driver, unlike libpq, `ssl=true` means verify-full.
        (NAME, "ssl=true&sslrootcert=$CA", Encrypted),
        (OTHER_NAME, "ssl=true&sslrootcert=$CA", Refused),
        (NAME, "ssl=true&sslrootcert=$WRONG_CA", Refused),
        (NAME, "ssl=true", Refused),
        (NAME, "ssl", Refused),
        (OTHER_NAME, "ssl=true&sslmode=require", Encrypted),
        (
            OTHER_NAME,
            "sslmode=verify-ca&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            Encrypted,
        ),
        // This one checks the issuer in every mode, and there is no falling back from that.
        (NAME, "sslmode=require&sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory", Refused),
        (NAME, "sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory", Refused),
        (NAME, "sslMode=disable", Encrypted),
        (NAME, "sslmode=require&sslfactory=com.example.PinningFactory", Refused),
    ];
    Site::with_tls("postgres18").await?.expect("jdbc:postgresql", &cases).await
}

#[tokio::test]
async fn a_client_certificate_logs_in() -> Result<()> {
    let site = Site::with_tls("postgres18").await?;
    let user = site.database.user();
    site.database.admin_sql(&format!("GRANT certified TO {user}")).await?;
    site.database.admin_sql(&format!("ALTER ROLE {user} PASSWORD NULL")).await?;
    let cases = [
        (NAME, "sslmode=require&sslcert=$CERT&sslkey=$KEY", Encrypted),
        (NAME, "sslmode=verify-full&sslrootcert=$CA&sslcert=$CERT&sslkey=$KEY", Encrypted),
        // The plain attempt is refused, so `allow` goes on to TLS.
        (NAME, "sslmode=allow&sslcert=$CERT&sslkey=$KEY", Encrypted),
        (NAME, "sslmode=require", Refused),
        (NAME, "sslmode=require&sslcert=$CERT", Refused),
        (NAME, "sslmode=require&sslcert=$CERT&sslkey=$WRONG_KEY", Refused),
        (NAME, "sslmode=require&sslcert=$WRONG_CERT&sslkey=$WRONG_KEY", Refused),
    ];
    expect_as_libpq(&site, &cases).await
}

#[tokio::test]
async fn prefer_goes_on_without_tls_when_the_attempt_with_it_fails() -> Result<()> {
    let site = Site::with_tls("postgres18").await?;
    // Over TLS this account now needs a certificate, and without TLS its password.
    site.database.admin_sql(&format!("GRANT certified TO {}", site.database.user())).await?;
    let cases = [(NAME, "sslmode=prefer", Plain), (NAME, "sslmode=require", Refused)];
    expect_as_libpq(&site, &cases).await
}

#[tokio::test]
async fn the_words_of_other_clients() -> Result<()> {
    let cases = [
        (OTHER_NAME, "ssl=require", Encrypted),
        (NAME, "ssl=disable", Plain),
        (NAME, "sslrootcert=$CA", Encrypted),
        (NAME, "sslrootcert=$WRONG_CA", Refused),
        (OTHER_NAME, "ssl=verify-full&sslrootcert=$CA", Refused),
        (OTHER_NAME, "sslmode=no-verify&sslrootcert=$WRONG_CA", Encrypted),
        (OTHER_NAME, "ssl=no-verify", Encrypted),
        (NAME, "sslaccept=strict", Refused),
        (NAME, "sslmode=require&sslaccept=strict&sslcert=$CA", Encrypted),
        (NAME, "sslaccept=strict&sslcert=$WRONG_CA", Refused),
        (OTHER_NAME, "sslaccept=strict&sslcert=$CA", Refused),
        (OTHER_NAME, "sslaccept=accept_invalid_certs&sslcert=$WRONG_CA", Encrypted),
        (NAME, "sslmode=verify-full&sslaccept=accept_invalid_certs&sslrootcert=$WRONG_CA", Refused),
    ];
    Site::with_tls("postgres18").await?.expect("postgres", &cases).await
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_root() -> Result<()> {
    let authority = Authority::new()?;
    let ((tls, own), (_, other)) = (authority.self_signed(NAME)?, authority.self_signed(NAME)?);
    let site = Site::start("postgres18", Options::default().tls(tls), authority).await?;
    let [own, other] =
        [own, other].map(|path| &*format!("sslmode=verify-full&sslrootcert={path}").leak());
    expect_as_libpq(
        &site,
        &[(NAME, own, Encrypted), (OTHER_NAME, own, Refused), (NAME, other, Refused)],
    )
    .await
}

#[tokio::test]
async fn a_certificate_from_an_authority_can_be_pinned() -> Result<()> {
    let (authority, file) = (Authority::new()?, tempfile::NamedTempFile::new()?);
    let [tls, other] = [authority.server(NAME)?, authority.server(NAME)?];
    let site = Site::start("postgres18", Options::default().tls(tls.clone()), authority).await?;
    let pinned = format!("sslmode=verify-full&sslrootcert={}", file.path().display()).leak();
    for (tls, outcome) in [(tls, Encrypted), (other, Refused)] {
        let Tls::On { certificate, .. } = tls else { anyhow::bail!("no certificate") };
        std::fs::write(&file, certificate)?;
        site.expect("jdbc:postgresql", &[(NAME, pinned, outcome)]).await?;
    }
    Ok(())
}
