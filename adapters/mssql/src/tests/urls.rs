use std::time::Duration;

use dblock_connection::Login;
use dblock_core::{Config, ErrorKind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;

use crate::target::Target;
use crate::url::Parts;

fn parse(config: &Config) -> Parts {
    Parts::parse(&Login::new(config).unwrap()).unwrap()
}

fn password(parts: &Parts) -> String {
    parts.password.current().unwrap().expose_secret().to_owned()
}

fn refusal(url: &str) -> String {
    let error = Target::new(&Config::new(url)).err().unwrap_or_else(|| panic!("{url} is accepted"));
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

#[test]
fn each_form_gives_its_server_and_database() {
    for (url, expected) in [
        ("mssql://u:p@db:14330/shop", ("db", None, Some(14330), Some("shop"))),
        ("mssql+pyodbc://u:p;a=b@db/shop?driver=ODBC+Driver+18", ("db", None, None, Some("shop"))),
        (r"mssql://db\SALES/shop", ("db", Some("SALES"), None, Some("shop"))),
        ("mssql://db%5CSALES", ("db", Some("SALES"), None, None)),
        ("mssql://db/SALES/shop", ("db", Some("SALES"), None, Some("shop"))),
        ("mssql://db/shop?database=shop", ("db", None, None, Some("shop"))),
        ("mssql://[::1]:1444/shop", ("::1", None, Some(1444), Some("shop"))),
        ("sqlserver://u:p@db/SALES?database=shop", ("db", Some("SALES"), None, Some("shop"))),
        ("sqlserver://db:1;database=shop;user=a@b", ("db", None, Some(1), Some("shop"))),
        ("jdbc:sqlserver://db", ("db", None, None, None)),
        (
            r"JDBC:SQLServer://db\SALES:2; DatabaseName = shop ;",
            ("db", Some("SALES"), Some(2), Some("shop")),
        ),
        ("jdbc:sqlserver://[::1]:3;;databaseName={a;b}}}", ("::1", None, Some(3), Some("a;b}"))),
        ("jdbc:sqlserver://;serverName=fe80::1;portNumber=4", ("fe80::1", None, Some(4), None)),
        (r"jdbc:sqlserver://a\X;server=b;database=büro", ("b", Some("X"), None, Some("büro"))),
        ("jdbc:sqlserver://;instanceName=SALES", ("localhost", Some("SALES"), None, None)),
    ] {
        let Parts { address, database, .. } = parse(&Config::new(url));
        let found =
            (&*address.host, address.instance.as_deref(), address.port, database.as_deref());
        assert_eq!(found, expected, "{url}");
    }
}

#[test]
fn the_settings_give_an_account_to_a_url_that_has_none() {
    for (url, expected) in [
        ("mssql://db", ("apart", "secret")),
        ("mssql://u:p%40@db", ("u", "p@")),
        ("mssql://db/d?uid=u&pwd=p", ("u", "p")),
        ("jdbc:sqlserver://db;user=u;password=", ("u", "secret")),
        ("jdbc:sqlserver://db;userName=u;password=%40/a=b", ("u", "%40/a=b")),
    ] {
        let mut config = Config::new(url);
        (config.user, config.password) = (Some("apart".into()), Some("secret".into()));
        let parts = parse(&config);
        assert_eq!((parts.user.as_deref().unwrap(), &*password(&parts)), expected, "{url}");
    }
}

#[test]
fn tuning_is_ignored() {
    let url = "jdbc:sqlserver://s.database.windows.net:1433;database=d;user=u@s;password={p};encrypt=true;\
        trustServerCertificate=false;hostNameInCertificate=*.database.windows.net;loginTimeout=30;\
        integratedSecurity=false;authentication=SqlPassword;applicationIntent=readwrite;lockTimeout=1;\
        sendStringParametersAsUnicode=false;multiSubnetFailover=true;serverPreparedStatementDiscardThreshold=9";
    let target = Target::new(&Config::new(url)).unwrap();
    assert_eq!((target.connect_timeout, target.dials_all_at_once), (Duration::from_secs(30), true));
}

#[test]
fn what_bears_on_security_or_the_server_is_refused_by_name() {
    for property in [
        "integratedSecurity=true",
        "trusted_connection=yes",
        "authentication=ActiveDirectoryPassword",
        "accessToken=t",
        "applicationIntent=ReadOnly",
        "failoverPartner=mirror",
        "trustStore=/a/b.jks",
        "trustManagerClass=a.B",
        "serverCertificate=a.pem",
        "certificate=a.pem",
        "clientCertificate=a.pem",
        "sslProtocol=TLSv1",
        "socketFactoryClass=a.B",
        "odbc_connect=x",
        "encrypt=maybe",
        "trustServerCertificateCA=/no/such/file",
    ] {
        let name = property.split('=').next().unwrap();
        for start in ["jdbc:sqlserver://db;user=u;", "mssql://u@db/d?"] {
            assert!(refusal(&format!("{start}{property}")).contains(name), "{property}");
        }
    }
}

#[test]
fn a_malformed_url_says_what_is_wrong() {
    for (url, cause) in [
        ("mssql://db/shop", "set `user`"),
        ("mssql://u@db,1433/shop", "comma"),
        ("jdbc:sqlserver://db,1433;user=u", "host:port"),
        ("jdbc:sqlserver://db/shop;user=u", "host:port"),
        ("jdbc:sqlserver://db:x;user=u", "port is not a number"),
        ("jdbc:sqlserver://db;password=a;b;user=u", "in braces"),
        ("jdbc:sqlserver://db;password={a", "does not end with }"),
        ("jdbc:sqlserver://db;password={a}b}", "does not end with }"),
        (&format!("mssql://u:{}@db", "p".repeat(129)), "longer than 128"),
        ("mssql://u@db/d?trustServerCertificate=true&trustServerCertificateCA=/dev/null", "void"),
    ] {
        assert!(refusal(url).contains(cause), "{url}: {}", refusal(url));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_escaped_password_comes_through(secret in "([{};= @/?%]|\\PC){1,20}") {
        let encoded = utf8_percent_encode(&secret, NON_ALPHANUMERIC);
        let braced = secret.replace('}', "}}");
        for url in [
            format!("mssql://u:{encoded}@db/shop"),
            format!("jdbc:sqlserver://db;password={{{braced}}};databaseName=shop"),
        ] {
            let parts = parse(&Config::new(url));
            prop_assert_eq!((&*password(&parts), parts.database.as_deref()), (&*secret, Some("shop")));
        }
    }

    /// Errors on connecting name the address, and the server's name the user and the database.
    #[test]
    fn an_unescaped_password_is_never_shown(
        before in "[{};=:@/?#%\\\\, a1]{0,4}",
        after in "[{};=:@/?#%\\\\, a1]{0,4}",
    ) {
        let secret = format!("{before}hunter2{after}");
        for url in [
            format!("mssql://u:{secret}@db/shop"),
            format!("jdbc:sqlserver://u:{secret}@db;user=u"),
            format!("jdbc:sqlserver://db;user=u;password={secret};databaseName=shop"),
        ] {
            let config = Config::new(&url);
            let shown = match Target::new(&config) {
                Ok(target) => format!("{:?} {:?}", target.address, target.login),
                Err(error) => format!("{error} {error:?}"),
            };
            prop_assert!(!shown.contains("hunter2"), "{url} shows {shown}");
        }
    }

    #[test]
    fn no_url_causes_a_panic(
        start in "(jdbc:)?(mssql|sqlserver):(//)?",
        rest in "([{};=:@/?&%\\[\\]\\\\]|user=|server=|port=|encrypt=|\\PC){0,24}",
    ) {
        if let Err(error) = Target::new(&Config::new(start + &rest)) {
            prop_assert_eq!(error.kind(), ErrorKind::Config);
        }
    }
}
