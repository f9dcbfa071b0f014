use std::path::Path;
use std::time::Duration;

use dblock_connection::Parameters;
use dblock_core::Config;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;

use crate::target::{Target, check_tns_admin};

fn target(url: &str) -> Target {
    Target::new(&Config::new(url)).unwrap_or_else(|error| panic!("{url}: {error}"))
}

fn account(target: &Target) -> (Option<&str>, Option<&str>) {
    (target.user.as_deref(), target.password.as_ref().map(ExposeSecret::expose_secret))
}

#[test]
fn the_usual_forms_of_one_address_agree() {
    for url in [
        "oracle://db/shop",
        "oracle://app:pw@db:1521/shop?prefetch_rows=50",
        "oracle+oracledb://app:pw@db:1521/?service_name=shop",
        "jdbc:oracle:thin:@//db:1521/shop",
        "JDBC:Oracle:Thin:@db/shop",
        "jdbc:oracle:oci:app/pw@tcp://db:1521/shop:pooled?oracle.jdbc.fanEnabled=false&failover=on",
    ] {
        assert_eq!(
            target(url).connect_string,
            "(DESCRIPTION=(CONNECT_TIMEOUT=10)(ADDRESS_LIST=(ADDRESS=(PROTOCOL=TCP)(HOST=db)(PORT=1521)))\
             (CONNECT_DATA=(SERVICE_NAME=shop)(SERVER=DEDICATED)))",
            "{url}"
        );
    }
}

#[test]
fn each_part_of_an_address_reaches_the_descriptor() {
    for (url, part) in [
        ("jdbc:oracle:thin:@db:1522:ORCL", "(HOST=db)(PORT=1522)))(CONNECT_DATA=(SID=ORCL)"),
        ("jdbc:oracle:thin:@[::1]:1522:ORCL", "(HOST=::1)(PORT=1522)))(CONNECT_DATA=(SID=ORCL)"),
        ("oracle://db?sid=ORCL", "(SID=ORCL)"),
        ("oracle+cx_oracle://db:1521/ORCL", "(SID=ORCL)"),
        ("oracle://[fe80::1]:1522/shop", "(HOST=fe80::1)(PORT=1522)"),
        (
            "jdbc:oracle:thin:@a,b:1522;c/shop",
            "(HOST=a)(PORT=1522))(ADDRESS=(PROTOCOL=TCP)(HOST=b)(PORT=1522))(ADDRESS=(PROTOCOL=TCP)(HOST=c)(PORT=1521)",
        ),
        ("jdbc:oracle:thin:@//db/shop:dedicated/one", "(SERVICE_NAME=shop)(INSTANCE_NAME=one)"),
        ("oracle://db/shop?protocol=tcps", "(PROTOCOL=TCPS)"),
        ("oracle://db/shop?SSL=true", "(SECURITY=(SSL_SERVER_DN_MATCH=ON))"),
        ("jdbc:oracle:thin:@tcps://db/shop", "(SECURITY=(SSL_SERVER_DN_MATCH=ON))"),
        ("jdbc:oracle:thin:@tcps://db/shop?ssl_server_dn_match=no", "(SSL_SERVER_DN_MATCH=OFF)"),
        (
            "jdbc:oracle:thin:@tcps://db/shop?wallet_location=/my wallet",
            "(MY_WALLET_DIRECTORY=\"/my wallet\")",
        ),
        (
            "jdbc:oracle:thin:@tcps://db/shop?ssl_server_cert_dn=\"CN=db,O=A&B,E=a@b\"",
            "(SSL_SERVER_CERT_DN=\"CN=db,O=A&B,E=a@b\")",
        ),
    ] {
        let descriptor = target(url).connect_string;
        assert!(descriptor.contains(part), "{url}: {descriptor}");
    }
}

#[test]
fn aliases_and_descriptors_pass_through_with_a_time_limit_where_one_fits() {
    for (url, expected) in [
        ("oracle://app:pw@shop_high", "shop_high"),
        ("jdbc:oracle:thin:/@shop.example", "shop.example"),
        (
            "jdbc:oracle:thin:@(description = (address=(host=a)))",
            "(description =(CONNECT_TIMEOUT=10) (address=(host=a)))",
        ),
        (
            "jdbc:oracle:thin:@(DESCRIPTION=(CONNECT_TIMEOUT = 90))",
            "(DESCRIPTION=(CONNECT_TIMEOUT = 90))",
        ),
        (
            "jdbc:oracle:thin:@(DESCRIPTION_LIST=(DESCRIPTION=(A=1))\n(DESCRIPTION=(A=2)))",
            "(DESCRIPTION_LIST=(DESCRIPTION=(CONNECT_TIMEOUT=10)(A=1))\n(DESCRIPTION=(CONNECT_TIMEOUT=10)(A=2)))",
        ),
    ] {
        assert_eq!(target(url).connect_string, expected);
    }
}

#[test]
fn the_account_comes_from_the_url_and_then_from_the_settings() {
    for (url, expected) in [
        ("oracle://app:p%40%2F@db/shop", ("app", "p@/")),
        ("jdbc:oracle:thin:app/p%40/?@db/shop", ("app", "p%40/?")),
        ("jdbc:oracle:thin:app/\"p@ss\"@db/shop", ("app", "p@ss")),
        ("jdbc:oracle:thin:@db/shop?user=app&password=p@ss", ("app", "p@ss")),
        ("jdbc:oracle:thin:app@db/shop", ("app", "apart")),
        ("jdbc:oracle:thin:@db/shop", ("other", "apart")),
        ("oracle://db/shop", ("other", "apart")),
    ] {
        let mut config = Config::new(url);
        (config.user, config.password) = (Some("other".into()), Some("apart".into()));
        assert_eq!(
            account(&Target::new(&config).unwrap()),
            (Some(expected.0), Some(expected.1)),
            "{url}"
        );
    }
    assert_eq!(account(&target("jdbc:oracle:thin:/@shop")), (None, None));
}

#[test]
fn the_connect_limit_has_each_drivers_unit_and_yields_to_the_setting() {
    for query in [
        "connect_timeout=2",
        "connect_timeout=2000ms",
        "CONNECT_TIMEOUT=2 sec",
        "oracle.net.CONNECT_TIMEOUT=2000",
    ] {
        let mut config = Config::new(format!("jdbc:oracle:thin:@db/shop?{query}"));
        assert_eq!(Target::new(&config).unwrap().connect_timeout, Duration::from_secs(2));
        config.connect_timeout = Some(Duration::from_millis(2500));
        assert!(Target::new(&config).unwrap().connect_string.contains("(CONNECT_TIMEOUT=3)"));
    }
}

#[test]
fn what_cannot_be_honoured_is_named() {
    for (url, part) in [
        ("jdbc:oracle:thin:@db/shop?oracle.net.encryption_client=REQUIRED", "encryption_client"),
        ("jdbc:oracle:thin:@db/shop?oracle.net.crypto_checksum_client=REQUIRED", "crypto_checksum"),
        ("jdbc:oracle:thin:@tcps://db/shop?javax.net.ssl.trustStore=/a.jks", "trustStore"),
        ("jdbc:oracle:thin:@db/shop?internal_logon=sysdba", "internal_logon"),
        ("jdbc:oracle:thin:@db/shop?wallet_location=/w", "wallet_location"),
        ("jdbc:oracle:thin:@shop?ssl_server_dn_match=on", "ssl_server_dn_match"),
        ("jdbc:oracle:thin:@shop?TNS_ADMIN=/not/in/use", "TNS_ADMIN"),
        ("oracle://shop?protocol=tcps", "protocol"),
        ("jdbc:oracle:thin:@(DESCRIPTION=(CONNECT_DATA=(server = pooled)))", "POOLED"),
        ("jdbc:oracle:thin:@ldap://db/cn=shop", "neither tcp nor tcps"),
        ("jdbc:oracle:thin:@db:1521", "service or a SID"),
        ("oracle://db/shop?sid=ORCL", "service or a SID"),
        ("oracle:///shop", "no host"),
        ("oracle://db/shop)(SERVER=POOLED", "the service must be"),
        ("oracle://db%29/shop", "a host must be"),
        ("oracle://db/shop?protocol=tcps&wallet_location=a%22)(", "has a quote"),
        ("oracle://db/shop?connect_timeout=soon", "connect_timeout"),
        ("jdbc:oracle:thin:app/p@ss@db/shop", "double quotes"),
        ("jdbc:oracle:thin://db/shop", "no @"),
    ] {
        let error = Target::new(&Config::new(url)).err().unwrap_or_else(|| panic!("{url}"));
        assert!(error.to_string().contains(part), "{url}: {error}");
    }
}

#[test]
fn the_folder_that_oracle_client_already_uses_is_accepted() {
    let mut parameters = Parameters::default();
    parameters.push("TNS_ADMIN", "/etc/wallet/".into());
    assert!(check_tns_admin(&mut parameters, Some(Path::new("/etc/wallet"))).is_ok());
}

fn pieces() -> impl Strategy<Value = String> {
    let piece = select(vec![
        "@",
        "/",
        "//",
        ":",
        "?",
        "&",
        "=",
        "\"",
        "(",
        ")",
        "[",
        "]",
        ",",
        ";",
        "%",
        "%40",
        "#",
        " ",
        "é",
        "ß",
        "\0",
        "db",
        "1521",
        "tcps://",
        "(DESCRIPTION=",
        "connect_timeout=",
        "wallet_location=",
        "sid=",
        "ssl",
        "ms",
    ]);
    prop::collection::vec(piece, 0..10).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1521),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_panics_or_unbalances_a_descriptor(
        start in select(vec!["oracle://", "oracle://db/", "jdbc:oracle:thin:", "jdbc:oracle:thin:@", "jdbc:oracle:thin:@tcps://db/s?"]),
        rest in pieces(),
    ) {
        if let Ok(target) = Target::new(&Config::new(format!("{start}{rest}"))) && !rest.contains("(DESCRIPTION") {
            let unquoted = target.connect_string.split('"').step_by(2).collect::<String>();
            prop_assert_eq!(unquoted.matches('(').count(), unquoted.matches(')').count());
        }
    }

    #[test]
    fn no_error_shows_a_password_however_it_is_written(
        form in select(vec![
            "oracle://app:{}@db:1521/shop",
            "jdbc:oracle:thin:app/{}@//db:1521/shop",
            "jdbc:oracle:thin:app/{}@db:1521:ORCL?oracle.net.encryption_client=REQUIRED",
            "jdbc:oracle:thin:app/{}@(DESCRIPTION=(A=1))",
            "jdbc:oracle:thin:app/\"{}\"@shop",
        ]),
        before in pieces(),
        after in pieces(),
    ) {
        let shown = match Target::new(&Config::new(form.replace("{}", &format!("{before}hunter2{after}")))) {
            Ok(target) => target.place,
            Err(error) => format!("{error} {error:?}"),
        };
        prop_assert!(!shown.contains("hunter2"), "{shown}");
    }
}
