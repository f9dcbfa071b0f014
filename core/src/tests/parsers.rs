//! Row texts and URLs come from outside: nothing may panic on them, or repeat a password.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;

use crate::adapter::{Key, Login, Url};
use crate::model::session_id::SessionId;
use crate::rows::stamp::{KeyRef, RunId, Stamp, Writer};
use crate::{Config, Mode, Result};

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
    fn a_mark_survives_any_owner_session_and_key(
        owner in "(.|#| |#dblock:1:){0,12}",
        (id, incarnation) in ("(.|\\+){0,12}", proptest::option::of("(.|\\+){0,12}")),
        key in ".{0,40}",
        (since, pid, tagged) in any::<(u64, u32, bool)>(),
    ) {
        let session = Box::new(SessionId { id, incarnation });
        let writer = Writer::Session { mode: Mode::Slot, session, key: KeyRef::of(&Key::new(key)) };
        let stamp = Stamp { run: RunId::new().unwrap(), since, pid, tagged, writer, key_space: None, notes: None };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ":._,%=+-".contains(c);
        prop_assert!(stamp.to_string().chars().all(is_plain));
        let text = stamp.row_text(&owner, None);
        let (kept, read) = Stamp::parse(&text).unwrap();
        prop_assert_eq!(read, stamp);
        prop_assert!(kept == owner || (text.len() > 250 && owner.starts_with(kept)));
    }

    #[test]
    fn a_damaged_mark_is_foreign_or_reads_back_the_same(
        writer in "table|table:30000|lease|session:x:911:K",
        at in 0..70_usize,
        damage in "[-+:#% 0-9a-ftxé]{0,3}|9{20}",
        cut in 0..3_usize,
    ) {
        let mut text = format!("me#dblock:1:0123456789abcdef:1700000000:4182:t:{writer}");
        text.replace_range(at.min(text.len())..(at + cut).min(text.len()), &damage);
        if let Some((owner, stamp)) = Stamp::parse(&text) {
            let written = stamp.row_text(owner, None);
            // Otherwise a row could be judged dead, and yet match no statement that removes it.
            prop_assert!(text.contains(stamp.run.like_pattern().trim_matches('%')));
            prop_assert_eq!(Stamp::parse(&written), Some((owner, stamp)));
        }
    }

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
            let read = parse(&url).unwrap().password.unwrap();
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
