//! Row texts come from outside: nothing may panic on them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::Mode;
use crate::adapter::Key;
use crate::model::session_id::SessionId;
use crate::rows::stamp::{KeyRef, RunId, Stamp, Writer};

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

}
