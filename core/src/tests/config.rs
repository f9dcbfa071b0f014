//! Settings and requests that are read, and those that are refused.

use super::fake::FakeServer;
use super::*;
use crate::Wait;
use crate::model::plan::LockOptions;
use crate::model::settings::Settings;

fn read(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

#[test]
fn toml_keys_are_named_as_the_flags_and_secrets_are_hidden() {
    let config = read(
        "url = 'postgres://app:hunter2@db/shop'\npassword = 'hunter2'\nstrategy = 'Table'\n\
         wait = 'forever'\nheartbeat = true\nheartbeat-rate = '500ms'\ntable-schema = 'meta'",
    );
    assert_eq!((config.strategy, config.wait), (Strategy::Table, Wait::Forever));
    assert_eq!((config.heartbeat, config.heartbeat_rate), (true, Some(500 * MILLI)));
    assert_eq!(config.table_schema.as_deref(), Some("meta"));
    let shown = format!("{config:?}");
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_misspelt_key_or_value_is_refused() {
    for text in ["no_report = true", "strategy = 'row'", "wait = '30'", "wait = 30", "ttl = '-1s'"]
    {
        assert!(toml::from_str::<Config>(text).is_err(), "{text}");
    }
}

#[test]
fn the_defaults_are_as_documented() {
    let settings = Settings::new(&read("")).unwrap();
    let timing = settings.timing;
    assert_eq!(settings.config.strategy, Strategy::Session);
    assert_eq!(settings.config.wait, Wait::For(300 * SECOND));
    assert_eq!((timing.rate, timing.timeout, timing.ttl), (10 * SECOND, TIMEOUT, 600 * SECOND));
    assert_eq!((timing.ping_interval(), timing.statement_limit()), (SECOND, 5 * SECOND));
}

#[test]
fn a_short_timeout_shortens_everything_that_must_fit_in_it() {
    let timing = Settings::new(&read("heartbeat-timeout = '1s'")).unwrap().timing;
    for part in [timing.rate, timing.ping_interval(), timing.statement_limit()] {
        assert!(part <= SECOND / 3, "{timing:?}");
    }
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (text, setting) in [
        ("heartbeat-timeout = '999ms'", "heartbeat-timeout"),
        ("heartbeat-timeout = '2d'", "heartbeat-timeout"),
        ("heartbeat-rate = '10001ms'", "heartbeat-rate"),
        ("heartbeat-rate = '0s'", "heartbeat-rate"),
        ("ttl = '0s'", "ttl"),
        ("connect-timeout = '0s'", "connect-timeout"),
        ("schema = ''", "schema"),
        ("table = \"a\\u0000b\"", "table"),
        ("owner = \"a\\nb\"", "owner"),
        (&format!("owner = '{}'", "é".repeat(51)), "owner"),
        ("strategy = 'table'\nno-report = true", "no-report"),
        ("strategy = 'lease'\nignore-table-lock = true", "ignore-table-lock"),
    ] {
        let error = failure(Settings::new(&read(text)).map(drop), ErrorKind::Config);
        assert_eq!(error.setting(), Some(setting), "{text}");
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_honoured_is_refused_before_connecting() {
    let server = fake::FakeServer::new();
    let unreported = Config { no_report: true, ..session() };
    let none = Config { strategy: Strategy::None, ..session() };
    let clients = [session(), table(), lease(), unreported, none].map(|it| server.client(it));
    let [session, table, lease, unreported, none] = clients.each_ref().map(|it| &it.locker);
    for (lock, setting) in [
        (session.named(""), "lock"),
        (session.named("a\tb"), "lock"),
        (session.named("é".repeat(201)), "lock"),
        (session.all([""; 0]), "lock"),
        (session.all(["a", "changelog"]), "lock"),
        (lease.changelog(), "strategy"),
        (session.changelog().shared(), "shared"),
        (table.named("a").shared(), "shared"),
        (session.named("a").slots(0), "slots"),
        (session.named("a").slots(1001), "slots"),
        (session.named("a").slots(2).shared(), "slots"),
        (session.all(["a", "b"]).slots(2), "slots"),
        (session.changelog().slots(2), "slots"),
        (lease.named("a").slots(2), "slots"),
        (session.changelog().with_token(), "token"),
        (session.named("a").shared().with_token(), "token"),
        (session.named("a").slots(2).with_token(), "token"),
        (unreported.named("a").with_token(), "token"),
        (none.named("a").with_token(), "token"),
        (session.named("a").for_liquibase(), "liquibase"),
        (table.changelog().for_liquibase(), "liquibase"),
        (unreported.changelog().for_liquibase(), "liquibase"),
    ] {
        let error = failure(lock.acquire().await, ErrorKind::Config);
        assert_eq!(error.setting(), Some(setting), "{lock:?}");
    }
    assert!(clients.iter().all(|client| client.count("") == 0));
    session.named("é".repeat(200)).slots(1000).validate().unwrap();
}

#[test]
fn every_claimant_takes_a_set_in_the_same_order() {
    let names = ["b", "a ", "B", "a", "b"].map(String::from).to_vec();
    let names = LockOptions { names, ..LockOptions::default() }.checked_names().unwrap();
    assert_eq!(names.iter().map(|name| name.as_str()).collect::<Vec<_>>(), ["B", "a", "a ", "b"]);
}

#[test]
fn a_duration_that_is_ambiguous_or_absurd_is_refused() {
    let read = |text| crate::parse_duration("ttl", text).map_err(|error| error.to_string());
    assert_eq!(read(" 1h 30m "), Ok(5400 * SECOND));
    assert!(read("10M").unwrap_err().contains("minutes or months"));
    for text in ["18446744073709551615s 1000ms", "1 8446744073 709551615s 1000ms"] {
        assert!(read(text).unwrap_err().contains("too long"), "{text}");
    }
    assert!(toml::from_str::<Config>("ttl = '10M'").is_err());
}

#[tokio::test]
async fn a_timing_that_has_no_effect_is_warned_of() {
    FakeServer::new().client(Config { ttl: Some(SECOND), ..session() });
    FakeServer::new().client(Config { heartbeat_rate: Some(SECOND), ..table() });
    FakeServer::new().client(Config { heartbeat_rate: Some(SECOND), ..heartbeat() });
    FakeServer::new().client(lease());
    assert_eq!((log::count("ttl has no effect"), log::count("heartbeat is off")), (1, 1));
}
