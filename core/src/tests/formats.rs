//! Stored formats. A change that fails here breaks exclusion between versions of dblock.

use std::collections::BTreeSet;

use super::fake::FakeServer;
use super::*;
use crate::Mode;
use crate::adapter::{Key, digest};
use crate::model::name::Name;
use crate::model::session_id::SessionId;
use crate::model::settings::MAX_OWNER_BYTES;
use crate::rows::stamp::{KeyRef, Stamp, Writer};
use crate::rows::{holders, layout::Row};

const START: &str = "me@web-3#dblock:1:0123456789abcdef:1700000000:4182";

fn stamp(tagged: bool, writer: Writer) -> Stamp {
    let (_, stamp) = Stamp::parse(&format!("{START}:-:table")).unwrap();
    Stamp { since: 1_700_000_000, pid: 4182, tagged, writer, ..stamp }
}

fn by_session(mode: Mode, session: &str, key: &str) -> Writer {
    let session = Box::new(SessionId { id: session.into(), incarnation: None });
    Writer::Session { mode, session, key: KeyRef::of(&Key::new(key)) }
}

#[test]
fn each_writers_row_text_is_pinned() {
    let (longest_key, too_long) = ("K".repeat(64), "K".repeat(65));
    for (tagged, writer, end) in [
        (false, Writer::Table, "-:table"),
        (false, Writer::Heartbeat { timeout: TIMEOUT }, "-:table:30000"),
        (true, Writer::Lease, "t:lease"),
        (true, by_session(Mode::Exclusive, "911", "-14,96801"), "t:session:x:911:-14,96801"),
        (false, by_session(Mode::Shared, "7,12", "B.MY_LOCK"), "-:session:r:7,12:B.MY_LOCK"),
        (false, by_session(Mode::Slot, "a:b", "é #$%"), "-:session:n:a%3Ab:%C3%A9%20%23%24%25"),
        (false, by_session(Mode::Slot, "1", &longest_key), &format!("-:session:n:1:{longest_key}")),
        (
            false,
            by_session(Mode::Slot, "1", &too_long),
            "-:session:n:1:=504556528a029b08c9e5532be89c119d2f93340b",
        ),
    ] {
        let (stamp, text) = (stamp(tagged, writer), format!("{START}:{end}"));
        assert_eq!(stamp.row_text("me@web-3", None), text);
        assert_eq!(Stamp::parse(&text), Some(("me@web-3", stamp.clone())));
        assert_eq!(Stamp::parse(&format!("{text} (fe80::1%eth0)")), Some(("me@web-3", stamp)));
    }
}

#[test]
fn a_key_can_be_read_back_from_a_row_unless_it_was_too_long() {
    let key = Key::new("é #$%=");
    assert_eq!(KeyRef::of(&key).key(), Some(key));
    assert_eq!(KeyRef::of(&Key::new("é".repeat(11))).key(), None);
}

#[test]
fn a_mark_that_is_not_fully_understood_is_foreign() {
    for end in
        ["-", "-:", "?:table", "-:table:soon", "-:lease:1", "-:session:x:1", "-:session:z:1:k"]
    {
        assert_eq!(Stamp::parse(&format!("{START}:{end}")), None, "{end}");
    }
    for (ours, other) in [("dblock:1", "dblock:2"), ("abcdef", "abcde%"), ("#", " ")] {
        assert_eq!(Stamp::parse(&format!("{START}:-:table").replace(ours, other)), None, "{other}");
    }
}

#[test]
fn tags_and_beats_are_pinned() {
    let run = stamp(false, Writer::Table).run;
    assert_eq!(run.tag(), "dblock-0123456789abcdef");
    assert_eq!(run.beat(7), "0123456789abcdef:7");
}

#[test]
fn the_digests_of_a_name_are_pinned() {
    let name = Name::new("reindex").unwrap();
    assert_eq!(name.row_id(), "2ad945a5430f00fa44e90ef512f1a31c3c07a3fd7393c425a86d385e62b0577c");
    assert_eq!(name.slot_text(1), "reindex");
    assert_eq!(name.slot_text(2), "reindex\0slot 2");
    assert_eq!(name.turnstile_text(), "reindex\0turnstile");
    assert_eq!(hex::encode(&digest("Café ")[..8]), "598b846ac0549a50");
}

#[test]
fn the_longest_row_fits_255_characters() {
    let longest = |pid, session: u64| Stamp {
        since: 9_999_999_999,
        pid,
        ..stamp(true, by_session(Mode::Exclusive, &session.to_string(), &"K".repeat(64)))
    };
    assert!(longest(u32::MAX, u64::MAX).row_text(&"o".repeat(MAX_OWNER_BYTES), None).len() <= 255);

    // Linux's longest host name, process id and interface name, and a 32-bit session id.
    let (host, stamp) = ("h".repeat(64), longest(4_194_304, u32::MAX.into()));
    let address = format!("{}%{}", ["ffff"; 8].join(":"), "i".repeat(15));
    assert!(format!("{host}#{stamp} ({address})").len() <= 255);
}

#[tokio::test(start_paused = true)]
async fn the_tables_are_pinned() {
    let server = FakeServer::new();
    let lock = server.client(heartbeat()).locker.named("reindex").with_token();
    lock.run(async {}).await.unwrap();
    let guard = lock.acquire().await.unwrap();
    assert_eq!(
        server.sql("SELECT sql FROM sqlite_schema WHERE name LIKE 'dblock%' ORDER BY name"),
        [
            "CREATE TABLE \"dblock_locks\" (lock_id VARCHAR(64) NOT NULL, slot VARCHAR(32) NOT NULL, \
             lock_name VARCHAR(200) NOT NULL, lockedby VARCHAR(255) NOT NULL, \
             heartbeat VARCHAR(255), expires_ms BIGINT, PRIMARY KEY (lock_id, slot))",
            "CREATE TABLE \"dblock_tokens\" (lock_id VARCHAR(64) NOT NULL, token BIGINT NOT NULL, \
             PRIMARY KEY (lock_id))",
        ]
    );
    let row = "SELECT concat_ws(' ', lock_id, slot, lock_name, token) \
               FROM dblock_locks JOIN dblock_tokens USING (lock_id)";
    assert_eq!(server.sql(row), [format!("{} 1 reindex 2", hex::encode(digest("reindex")))]);
    assert_eq!(server.rows(), [format!("tester#{}", guard.host_description().unwrap())]);
}

#[tokio::test(start_paused = true)]
async fn the_slots_of_readers_and_semaphores_are_pinned() {
    let server = FakeServer::new();
    let client = server.client(session());
    let reader = client.job().shared().acquire().await.unwrap();
    let _slot = client.job().slots(3).acquire().await.unwrap();
    let readers_slot = reader.tag().unwrap().replace("dblock-", "r");
    assert_eq!(server.sql("SELECT slot FROM dblock_locks ORDER BY slot"), ["3", &readers_slot]);
}

#[tokio::test(start_paused = true)]
async fn each_table_has_one_spelling_of_each_column() {
    for (name, config) in [("changelog", heartbeat()), ("job", heartbeat()), ("job", lease())] {
        let client = FakeServer::new().client(config);
        client.locker.named(name).run(sleep(TIMEOUT)).await.unwrap();
        let sql = client.calls("").into_iter().map(|call| call.what + " ").collect::<String>();
        let words = sql.split(|c: char| !c.is_alphanumeric() && c != '_').collect::<BTreeSet<_>>();
        let folded = words.iter().map(|word| word.to_lowercase()).collect::<BTreeSet<_>>();
        assert!(folded.contains("lockedby") && folded.len() == words.len(), "{words:?}");
    }
}

/// The lines of this kind, which the jar's tests read from the same file.
fn vectors(kind: &str) -> Vec<Vec<&'static str>> {
    let lines = include_str!("../../../tests/vectors.tsv").lines();
    let fields = lines.map(|line| line.split('\t').collect::<Vec<_>>());
    let vectors = fields.filter(|fields| fields[0] == kind).collect::<Vec<_>>();
    assert!(!vectors.is_empty());
    vectors
}

#[test]
fn session_stamps_are_the_jars() {
    for fields in vectors("stamp") {
        let [_, run, since, pid, tagged, session, key, text] = fields[..] else { panic!() };
        let row = format!("host#x#{text} (10.0.0.1)");
        let (_, stamp) = Stamp::parse(&row).unwrap();
        let read = [stamp.run.to_string(), stamp.since.to_string(), stamp.pid.to_string()];
        assert_eq!((read, stamp.tagged), ([run, since, pid].map(String::from), tagged == "t"));
        let (id, incarnation) = session.split_once(' ').unzip();
        let (id, incarnation) = (id.unwrap_or(session).into(), incarnation.map(String::from));
        let (session, key) = (Box::new(SessionId { id, incarnation }), KeyRef::of(&Key::new(key)));
        assert_eq!(stamp.writer, Writer::Session { mode: Mode::Exclusive, session, key });
        assert_eq!(stamp.to_string(), text);
    }
    for fields in vectors("space") {
        let space =
            (!fields[1].is_empty()).then(|| hex::encode(&crate::adapter::digest(fields[1])[..4]));
        assert_eq!(Stamp::parse(fields[2]).unwrap().1.key_space, space);
    }
    for fields in vectors("other") {
        assert!(!Stamp::parse(fields[1]).is_some_and(|(_, stamp)| stamp.is_report()), "{fields:?}");
    }
}

#[test]
fn rows_are_read_as_the_jar_does() {
    for fields in vectors("row") {
        let [_, text, name, changeset, timeout, since] = fields[..] else { panic!() };
        let row = Row {
            slot: "1".into(),
            text: Some(text.into()),
            heartbeat: None,
            expires: None,
            has_expired: false,
        };
        assert_eq!(holders::describe(&Name::changelog(), &row).who(), name);
        assert_eq!(Stamp::changeset_in(text).unwrap_or_default(), changeset);
        let (_, stamp) = Stamp::parse(text).unwrap();
        assert!(text.contains(&format!("#{stamp} ")));
        let millis = match stamp.writer {
            Writer::Heartbeat { timeout } | Writer::Pooled { timeout, .. } => timeout.as_millis(),
            _ => 0,
        };
        assert_eq!(millis.to_string(), timeout);
        assert_eq!(stamp.notes.map(|notes| notes.since.to_string()).unwrap_or_default(), since);
    }
}

#[test]
fn a_program_follows_the_stamp_where_there_is_room() {
    let (_, stamp) = Stamp::parse("me#dblock:1:0123456789abcdef:1700000000:4182:t:lease").unwrap();
    let text = stamp.row_text("me", Some("my #1 tool"));
    assert_eq!(
        text,
        "me#dblock:1:0123456789abcdef:1700000000:4182:t:lease program=my%20%231%20tool"
    );
    assert_eq!(Stamp::parse(&text), Some(("me", stamp.clone())));
    assert_eq!(Stamp::program_in(&text).unwrap(), "my #1 tool");
    assert_eq!(Stamp::program_in(&format!("web-3#{stamp} (10.0.0.7)")).unwrap(), "liquibase");
    assert_eq!(stamp.row_text("me", Some(&"é".repeat(64))), stamp.row_text("me", None));
}
