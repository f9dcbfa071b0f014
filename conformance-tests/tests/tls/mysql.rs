use anyhow::Result;
use dblock_conformance::servers::{Authority, Options};

use crate::Outcome::{Encrypted, Plain, Refused};
use crate::{Case, NAME, OTHER_NAME, Site};

const MODES: &[Case] = &[
    (NAME, "", Encrypted),
    (NAME, "ssl-mode=DISABLED", Plain),
    (NAME, "ssl-mode=PREFERRED", Encrypted),
    (OTHER_NAME, "ssl-mode=REQUIRED", Encrypted),
    (NAME, "ssl-mode=VERIFY_CA&ssl-ca=$CA", Encrypted),
    (OTHER_NAME, "ssl-mode=VERIFY_CA&ssl-ca=$CA", Encrypted),
    (NAME, "ssl-mode=VERIFY_CA&ssl-ca=$WRONG_CA", Refused),
    (OTHER_NAME, "ssl-mode=VERIFY_CA&ssl-ca=$WRONG_CA", Refused),
    (NAME, "ssl-mode=VERIFY_CA", Refused),
    (NAME, "ssl-mode=VERIFY_IDENTITY&ssl-ca=$CA", Encrypted),
    (NAME, "ssl-mode=verify_identity&ssl-ca=$CA", Encrypted),
    (OTHER_NAME, "ssl-mode=VERIFY_IDENTITY&ssl-ca=$CA", Refused),
    (NAME, "ssl-mode=VERIFY_IDENTITY&ssl-ca=$WRONG_CA", Refused),
    (NAME, "ssl-mode=VERIFY_IDENTITY&ssl-ca=$CA.missing", Refused),
    (NAME, "ssl-mode=VERIFY_IDENTITY", Refused),
    // A CA file without a mode means VERIFY_CA.
    (NAME, "ssl-ca=$CA", Encrypted),
    (NAME, "ssl-ca=$WRONG_CA", Refused),
    (NAME, "ssl-mode=VERIFIED", Refused),
];

const CONNECTOR_J: &[Case] = &[
    (NAME, "", Encrypted),
    (NAME, "sslMode=DISABLED", Plain),
    (OTHER_NAME, "sslMode=REQUIRED", Encrypted),
    (NAME, "sslMode=VERIFY_CA", Refused),
    (NAME, "sslMode=VERIFY_IDENTITY", Refused),
    (NAME, "useSSL=false&allowPublicKeyRetrieval=true", Plain),
    (NAME, "useSSL=true&requireSSL=true", Encrypted),
    (NAME, "useSSL=true&verifyServerCertificate=true", Refused),
    (
        OTHER_NAME,
        "verifyServerCertificate=true&trustCertificateKeyStoreUrl=file:t.jks&ssl-ca=$CA",
        Encrypted,
    ),
    (NAME, "sslMode=REQUIRED&useSSL=false&enabledTLSProtocols=TLSv1.2,TLSv1.3", Encrypted),
    (NAME, "sslmode=DISABLED", Encrypted),
    (NAME, "permitMysqlScheme", Encrypted),
    (NAME, "permitMysqlScheme&verifyServerCertificate=true", Refused),
    // dblock cannot read a Java key store, and must not go on without it.
    (NAME, "sslMode=REQUIRED&clientCertificateKeyStoreUrl=file:$CERT", Refused),
];

const MARIADB_CONNECTOR_J: &[Case] = &[
    (NAME, "sslMode=disable", Plain),
    (OTHER_NAME, "sslMode=trust", Encrypted),
    (OTHER_NAME, "sslMode=verify-ca&serverSslCert=$CA", Encrypted),
    (NAME, "sslMode=verify-ca&serverSslCert=$WRONG_CA", Refused),
    (NAME, "sslMode=verify-full&serverSslCert=$CA", Encrypted),
    (OTHER_NAME, "sslMode=verify-full&serverSslCert=$CA", Refused),
    (NAME, "sslMode=verify-full&serverSslCert=$WRONG_CA", Refused),
    // To this driver, `useSsl` means verify-full.
    (NAME, "useSsl=true&serverSslCert=$CA", Encrypted),
    (OTHER_NAME, "useSsl=true&serverSslCert=$CA", Refused),
    (NAME, "useSsl=true", Refused),
    (OTHER_NAME, "useSsl=true&trustServerCertificate=true", Encrypted),
    (OTHER_NAME, "useSsl=true&sslMode=disable&serverSslCert=$CA", Refused),
    (NAME, "useSsl=false&SSLMODE=trust&enabledSslProtocolSuites=TLSv1.3", Encrypted),
    (NAME, "serverSslCert=$CA", Plain),
];

const OTHER_CLIENTS: &[Case] = &[
    // Go
    (NAME, "tls=false", Plain),
    (OTHER_NAME, "tls=preferred", Encrypted),
    (OTHER_NAME, "tls=skip-verify", Encrypted),
    (NAME, "tls=true", Refused),
    (NAME, "tls=custom&x-tls-ca=$CA", Encrypted),
    (OTHER_NAME, "tls=custom&x-tls-ca=$CA", Refused),
    (OTHER_NAME, "tls=custom&x-tls-ca=$WRONG_CA&x-tls-insecure-skip-verify=true", Encrypted),
    (NAME, "tls=true&x-tls-insecure-skip-verify=true", Refused),
    // Prisma
    (NAME, "sslaccept=strict", Refused),
    (NAME, "sslaccept=strict&sslcert=$CA", Encrypted),
    (OTHER_NAME, "sslaccept=strict&sslcert=$CA", Refused),
    (OTHER_NAME, "sslaccept=accept_invalid_certs&sslcert=$WRONG_CA", Encrypted),
    // Node
    (NAME, r#"ssl={"rejectUnauthorized":true}"#, Refused),
    (NAME, "ssl={}", Refused),
    (OTHER_NAME, r#"ssl={"rejectUnauthorized":false}"#, Encrypted),
    (OTHER_NAME, r#"ssl={"rejectUnauthorized":true}&ssl-ca=$CA"#, Encrypted),
    (OTHER_NAME, r#"ssl={"verifyIdentity":true}&ssl-ca=$CA"#, Refused),
    (NAME, "ssl=Amazon%20RDS", Refused),
    // Python and Ruby
    (OTHER_NAME, "ssl_verify_cert=true&ssl_ca=$CA", Encrypted),
    (NAME, "ssl_verify_cert=true&ssl_ca=$WRONG_CA", Refused),
    (NAME, "ssl_verify_cert=true", Refused),
    (OTHER_NAME, "ssl_verify_identity=true&ssl_ca=$CA", Refused),
    (NAME, "sslca=$CA&sslverify=true", Encrypted),
    (OTHER_NAME, "sslca=$CA&sslverify=true", Refused),
    (OTHER_NAME, "ssl_mode=required", Encrypted),
    (NAME, "ssl_ca=$WRONG_CA&ssl_verify_cert=false", Encrypted),
    // PHP
    (NAME, "driverOptions[1009]=$CA", Encrypted),
    (OTHER_NAME, "options%5B1009%5D=$CA", Refused),
    (OTHER_NAME, "driverOptions[1009]=$CA&driverOptions[1014]=0", Encrypted),
];

/// With a CA file it checks the name too.
const PYMYSQL: &[Case] = &[
    (NAME, "ssl_ca=$CA", Encrypted),
    (OTHER_NAME, "ssl_ca=$CA", Refused),
    (OTHER_NAME, "ssl_ca=$CA&ssl_check_hostname=false", Encrypted),
    (OTHER_NAME, "ssl_ca=$CA&ssl_verify_identity=false", Encrypted),
];

const CLIENT_CERTIFICATE: &[Case] = &[
    (NAME, "ssl-mode=REQUIRED&ssl-cert=$CERT&ssl-key=$KEY", Encrypted),
    (NAME, "ssl-mode=VERIFY_IDENTITY&ssl-ca=$CA&ssl-cert=$CERT&ssl-key=$KEY", Encrypted),
    (OTHER_NAME, "ssl-mode=VERIFY_CA&ssl-ca=$CA&ssl-cert=$CERT&ssl-key=$KEY", Encrypted),
    (NAME, "ssl-mode=REQUIRED", Refused),
    (NAME, "ssl-mode=DISABLED", Refused),
    (NAME, "ssl-mode=REQUIRED&ssl-cert=$CERT", Refused),
    (NAME, "ssl-mode=REQUIRED&ssl-cert=$CERT&ssl-key=$WRONG_KEY", Refused),
    (NAME, "ssl-mode=REQUIRED&ssl-cert=$WRONG_CERT&ssl-key=$WRONG_KEY", Refused),
];

async fn each_mode(name: &str) -> Result<()> {
    let site = Site::with_tls(name).await?;
    site.expect("mysql", MODES).await?;
    site.expect("mysql", OTHER_CLIENTS).await?;
    site.expect("mysql+pymysql", PYMYSQL).await?;
    site.expect("jdbc:mysql", CONNECTOR_J).await?;
    site.expect("jdbc:mariadb", MARIADB_CONNECTOR_J).await?;
    site.database.admin_sql(&format!("ALTER USER {} REQUIRE X509", site.database.user())).await?;
    site.expect("mysql", CLIENT_CERTIFICATE).await
}

async fn never_without_tls(name: &str) -> Result<()> {
    let site = Site::without_tls(name).await?;
    let cases = [
        (NAME, "", Plain),
        (NAME, "ssl-mode=DISABLED", Plain),
        (NAME, "ssl-mode=PREFERRED", Plain),
        (NAME, "ssl-mode=REQUIRED", Refused),
        (NAME, "ssl-mode=VERIFY_CA&ssl-ca=$CA", Refused),
        (NAME, "ssl-mode=VERIFY_IDENTITY&ssl-ca=$CA", Refused),
        (NAME, "ssl-ca=$CA", Refused),
        (NAME, "tls=preferred", Plain),
        (NAME, "tls=skip-verify", Refused),
        (NAME, "ssl_cipher=ECDHE-RSA-AES256-GCM-SHA384", Refused),
        (NAME, "sslaccept=accept_invalid_certs", Refused),
        (NAME, r#"ssl={"rejectUnauthorized":false}"#, Refused),
    ];
    site.expect("mysql", &cases).await?;
    let cases = [
        (NAME, "useSSL=true", Plain),
        (NAME, "useSSL=true&requireSSL=true", Refused),
        (NAME, "sslMode=REQUIRED", Refused),
    ];
    site.expect("jdbc:mysql", &cases).await?;
    site.expect("jdbc:mariadb", &[(NAME, "", Plain), (NAME, "sslMode=trust", Refused)]).await
}

#[tokio::test]
async fn each_mode_on_mysql() -> Result<()> {
    each_mode("mysql9").await
}

#[tokio::test]
async fn each_mode_on_mariadb() -> Result<()> {
    each_mode("mariadb").await
}

#[tokio::test]
async fn a_mode_that_needs_tls_never_goes_without_on_mysql() -> Result<()> {
    never_without_tls("mysql8").await
}

#[tokio::test]
async fn a_mode_that_needs_tls_never_goes_without_on_mariadb() -> Result<()> {
    never_without_tls("mariadb").await
}

#[tokio::test]
async fn a_url_that_asks_for_tls_1_3_takes_no_less() -> Result<()> {
    let authority = Authority::new()?;
    let options = Options::default().tls(authority.server(NAME)?).set("tls-version", "TLSv1.2");
    let cases =
        [(NAME, "tlsVersions=TLSv1.2,TLSv1.3", Encrypted), (NAME, "tlsVersions=TLSv1.3", Refused)];
    Site::start("mariadb", options, authority).await?.expect("jdbc:mysql", &cases).await
}
