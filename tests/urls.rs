//! Whatever a URL is, reading it does not panic and shows its password nowhere. Nothing connects.

use dblock::Config;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const SECRET: &str = "hunter2";

const STARTS: &[&str] = &[
    "postgres://",
    "jdbc:postgresql://",
    "mysql://",
    "jdbc:mariadb://",
    "mssql://",
    "jdbc:sqlserver://",
    "oracle://",
    "jdbc:oracle:thin:@",
    "postgresql+psycopg://",
    "mysql+unix://",
    "jdbc:aws-wrapper:mysql://",
    "sqlite:",
    "",
];

const PIECES: &[&str] = &[
    "db",
    "[::1]",
    "[",
    ":",
    "5432",
    "99999",
    ",",
    "/",
    "?",
    "&",
    ";",
    "=",
    "@",
    "#",
    "%",
    "%2F",
    "%FF",
    "é",
    " ",
    "\\",
    "{",
    "}",
    "(",
    ")",
    "\0",
    "sslmode=",
    "ssl-mode=",
    "verify-full",
    "encrypt=",
    "port=",
    "host=",
    "connect_timeout=",
    "socketFactory=",
    "user=",
    "tcp(",
    ")/",
    "address=(",
    "'",
];

fn noise() -> impl Strategy<Value = String> {
    prop::collection::vec(select(PIECES), 0..8).prop_map(|pieces| pieces.concat())
}

fn everything_said_of(config: &Config) -> String {
    match dblock::locker(config) {
        Ok(locker) => format!("{locker:?} {:?}", locker.changelog()),
        Err(error) => format!("{error} {error:?}"),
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
    fn a_password_before_the_host(start in select(STARTS), a in noise(), b in noise(), rest in noise()) {
        let said = everything_said_of(&Config::new(format!("{start}app:{a}{SECRET}{b}@db{rest}")));
        prop_assert!(!said.contains(SECRET), "{said}");
    }

    #[test]
    fn a_password_in_a_parameter(
        start in select(STARTS),
        before in noise(),
        separator in select(&["?", "&", ";"][..]),
        after in noise(),
    ) {
        let url = format!("{start}db{before}{separator}password={SECRET}{after}");
        let said = everything_said_of(&Config::new(url));
        prop_assert!(!said.contains(SECRET), "{said}");
    }

    #[test]
    fn a_password_among_keywords(before in noise(), after in noise()) {
        let url = format!("host=db {before} password={SECRET}{after}");
        let said = everything_said_of(&Config::new(url));
        prop_assert!(!said.contains(SECRET), "{said}");
    }

    #[test]
    fn a_password_apart_from_the_url(start in select(STARTS), rest in noise()) {
        let mut config = Config::new(format!("{start}{rest}"));
        (config.user, config.password) = (Some("app".into()), Some(SECRET.into()));
        let said = everything_said_of(&config);
        prop_assert!(!said.contains(SECRET), "{said}");
    }
}

#[test]
#[cfg(all(
    feature = "postgres",
    feature = "mysql",
    feature = "mssql",
    feature = "oracle",
    feature = "sqlite"
))]
fn the_url_alone_chooses_the_adapter() {
    for (url, clock) in [
        ("postgresql+psycopg://app@db/shop", "NOW()"),
        ("jdbc:mariadb://db/shop?user=app", "NOW()"),
        ("jdbc:sqlserver://db;databaseName=shop;user=app;password=p", "GETDATE()"),
        ("jdbc:oracle:thin:app/p@//db:1521/shop", "SYSTIMESTAMP"),
        (" 'SQLITE:shop.db' ", "CURRENT_TIMESTAMP"),
    ] {
        let dialect = dblock::adapter_for(&Config::new(url)).unwrap().dialect();
        assert_eq!(dialect.now, clock, "{url}");
        assert_eq!((dialect.placeholder)(1) == "$1", url.starts_with("postgres"), "{url}");
    }
}

#[test]
fn a_password_after_the_wrong_separator_is_refused() {
    for end in ["?user=app;password=", "&password=", ";PWD=", "?currentSchema=a;password="] {
        let error =
            dblock::locker(&Config::new(format!("mysql://db/shop{end}{SECRET}"))).unwrap_err();
        let said = error.to_string();
        assert!(said.contains("its password is part") && !said.contains(SECRET), "{said}");
    }
}

/// Were it accepted, the password would show as a name in the server's refusal.
#[test]
fn a_mistyped_password_is_refused_and_not_quoted() {
    let ends = [
        "db/shop?user=app&password:SECRET",
        "db/shop?user=app&password%3DSECRET",
        "db/shop?user=app&password SECRET",
        "db/shop?user=app&passwordSECRET=1",
        "db/shop?user=app&password=a&sslSECRET",
        "db/shop?user=app;password:SECRET",
        "db/shop&password:SECRET",
        "db/shop;pwd SECRET",
        "app%3ASECRET@db/shop",
        "app;SECRET@db/shop",
        "app%3aSECRET%40db/shop",
    ];
    let starts = ["postgres://", "jdbc:postgresql://", "mysql://", "mssql://", "oracle://"];
    let others = [
        "mysql://app%3ASECRET@tcp(db)/shop",
        "sqlite:app.db;Password=SECRET",
        "jdbc:sqlserver://db;user=app&password=SECRET",
        "jdbc:sqlserver://db;user=app;databaseName=shop,password=SECRET",
        "jdbc:sqlserver://db;user=app;password:SECRET==",
        "jdbc:oracle:thin:app:SECRET@//db/shop",
        "jdbc:oracle:thin:@//db/shop?user=app;password=SECRET",
    ];
    let urls = starts.iter().flat_map(|start| ends.map(|end| format!("{start}{end}")));
    for url in urls.chain(others.map(str::to_owned)) {
        let said = everything_said_of(&Config::new(url.replace("SECRET", SECRET)));
        assert!(said.starts_with("bad url") && !said.contains(SECRET), "{url}: {said}");
    }
    for url in ["postgres://IAM%3Aapp:p@db/password_resets", "postgres://db/shop?user=IAM:app"] {
        assert!(dblock::locker(&Config::new(url)).is_ok(), "{url}");
    }
}

#[test]
fn a_huge_tls_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(10_000_001).unwrap();
    for start in [
        "postgres://app@db/shop?sslmode=verify-full&sslrootcert=",
        "mysql://app@db/shop?ssl-ca=",
        "mssql://app@db/shop?trustServerCertificateCA=",
    ] {
        let said = everything_said_of(&Config::new(format!("{start}{}", file.path().display())));
        assert!(said.contains("larger than"), "{start}: {said}");
    }
}

#[test]
fn a_password_file_may_be_a_pipe() {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    let (reader, mut writer) = std::io::pipe().unwrap();
    writeln!(writer, "{SECRET}").map(|()| drop(writer)).unwrap();
    let mut config = Config::new("postgres://app@db/shop");
    config.password_file = Some(format!("/dev/fd/{}", reader.as_raw_fd()).into());
    assert!(dblock::locker(&config).is_ok());
    assert!(dblock::locker(&config).is_err(), "the pipe was not read");
}

#[test]
fn looking_at_a_missing_sqlite_database_does_not_create_it() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::new(format!("sqlite:{}/typo.db", folder.path().display()));
    let (locker, runtime) =
        (dblock::locker(&config).unwrap(), tokio::runtime::Runtime::new().unwrap());
    assert!(runtime.block_on(locker.status()).unwrap_err().to_string().contains("typo.db"));
    assert!(runtime.block_on(locker.changelog().diagnose()).is_err());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_password_file_is_its_first_line_however_that_ends() {
    let mut config = Config::new("postgres://app@db/shop");
    let file = tempfile::NamedTempFile::new().unwrap();
    config.password_file = Some(file.path().into());
    for text in ["p w", "p w\n", "p w\r\n", "p w\rmore", "\u{feff}p w\n\n"] {
        std::fs::write(&file, text).unwrap();
        let password = dblock::connection::Login::new(&config).unwrap().password.current().unwrap();
        assert_eq!(secrecy::ExposeSecret::expose_secret(&password), "p w", "{text:?}");
    }
}

#[test]
fn parentheses_in_a_databases_name_are_no_address() {
    let login = dblock::connection::Login::new(&Config::new("jdbc:mysql://db/(shop)")).unwrap();
    let url = dblock::connection::Url::parse(&login).unwrap();
    assert_eq!(url.database.as_deref(), Some("(shop)"));
}
