//! URLs come from outside: nothing may panic on them, or repeat a password.

use dblock_core::adapter::{Fault, FaultKind};
use dblock_core::{Config, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;

use crate::{Login, Url};

const SECRET: &str = "hunter2";

fn parse(url: &str) -> Result<Url> {
    Url::parse(&Login::new(&Config::new(url))?)
}

/// All that a user could be shown of `url`.
fn shown(url: &str) -> String {
    match parse(url) {
        Ok(url) => format!("{url:?}") + &format!("{:?}", url.parameters.ignore_tuning(&[])),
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
    fn any_text_is_a_url_or_an_error_in_that_setting(
        url in r#"(jdbc:|JDBé|")?(pg://)?([]\[:/?@,&=%#"' a1é]|%00|%ff|.){0,20}"#,
    ) {
        if let Err(error) = parse(&url) {
            prop_assert_eq!(error.setting(), Some("url"));
        }
    }

    #[test]
    fn an_escaped_password_is_read_exactly_and_never_shown(rest in "[^\\x00]{0,12}") {
        let password = format!("{SECRET}{rest}");
        let escaped = utf8_percent_encode(&password, NON_ALPHANUMERIC);
        for url in [format!("pg://me:{escaped}@db/shop"), format!("jdbc:pg://db/?password={escaped}")] {
            let read = parse(&url).unwrap().password.current().unwrap();
            prop_assert_eq!(read.expose_secret(), &password);
            prop_assert!(!shown(&url).contains(SECRET));
        }
    }

    #[test]
    fn an_unescaped_password_is_never_shown(
        password in r"([]\[:/?@,&=%#; ]|hunter2|12|ssl){1,8}",
        end in r"db|db:5432/shop|db/shop\?sslmode=require",
    ) {
        // `pg://me:12/a?b=c@db` is a whole URL without a password, and nothing can tell otherwise.
        let mut rest = password.chars();
        prop_assume!(!"/?=".chars().all(|stamp| rest.any(|c| c == stamp)));
        let shown = shown(&format!("pg://me:{password}@{end}"));
        prop_assert!(!shown.contains(SECRET), "{}", shown);
    }
}

#[test]
fn a_refused_login_names_spaces_around_the_password() {
    for (password, is_named) in [("hunter2 ", true), (" hunter2", true), ("hunter 2", false)] {
        let mut config = Config::new("fake://me:hunter2@db");
        config.password = Some(password.into());
        let login = Login::new(&config).unwrap();
        let refusal = Fault::new(FaultKind::Denied, "refused");
        let said = format!("{} {login:?}", login.password.explain(refusal));
        assert_eq!(
            (said.contains("a space"), said.contains("hunter")),
            (is_named, false),
            "{said}"
        );
    }
}
