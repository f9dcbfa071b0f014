//! The notes of a row are a stored format, and must leave its stamp as every version reads it.

use crate::model::notes::{Notes, Route, Seen, Stage, Watch};
use crate::rows::stamp::Stamp;

const STAMP: &str = "dblock:1:0123456789abcdef:1700000000:4182:t:session:x:911:K";
const RUNNING: &str = "w=c8903cb32ae5c:1e:3e8";

fn stamp_with(notes: &str) -> Stamp {
    Stamp { notes: Notes::parse(notes), ..Stamp::parse(&format!("me#{STAMP}")).unwrap().1 }
}

#[test]
fn each_stage_has_the_documented_text() {
    let ids = || vec!["915".to_owned(), "917".to_owned()];
    let ended = |suspects| Stage::Ended(Watch { until: 1200, renewals: 2, suspects });
    for (text, stage) in [
        ("", Stage::Running(None)),
        (":s:c8:915,917", Stage::Running(Some(Seen { at: 1200, sessions: ids() }))),
        (":o:c8", Stage::Ousted { until: 1200 }),
        (":e:c8:2:915,917", ended(Some(ids()))),
        (":e:c8:2:", ended(Some(Vec::new()))),
        (":e:c8:2:-", ended(None)),
    ] {
        let [account, address, server] = ["8903", "cb32", "ae5c"].map(str::to_owned);
        let route = Route { tag_may_pass: true, has_any_address: false };
        let text = format!("{RUNNING}{text}");
        let notes =
            Notes { route, account, address, server, timeout_seconds: 30, since: 1000, stage };
        assert_eq!((notes.to_string(), Notes::parse(&text)), (text, Some(notes)));
    }
}

#[test]
fn notes_that_cannot_be_read_leave_the_stamp_whole() {
    for notes in ["w=", "w=é8903cb32ae5c:1e:3e8", "w=c89:1e:3e8", "w=c8903cb32ae5c:1e:3e8:z:1"] {
        let text = format!("me#{STAMP} {notes}");
        assert_eq!(Stamp::parse(&text), Some(("me", stamp_with(""))), "{notes}");
    }
}

#[test]
fn each_writers_row_takes_new_notes_where_it_keeps_its_own_ending() {
    let new = format!("{RUNNING}:o:c8");
    for (before, after) in [
        (format!("me#{STAMP} program=a {RUNNING}"), format!("me#{STAMP} program=a {new}")),
        (format!("jar#{STAMP}"), format!("jar#{new}#{STAMP}")),
        (
            format!("web#{RUNNING}#keys=ac69886b#{STAMP} (10.0.0.1)"),
            format!("web#{new}#keys=ac69886b#{STAMP} (10.0.0.1)"),
        ),
    ] {
        assert_eq!(stamp_with(&new).with_notes(&before).as_ref(), Some(&after));
        let (owner, read) = Stamp::parse(&after).unwrap();
        assert_eq!((owner, read.notes), (before.split('#').next().unwrap(), Notes::parse(&new)));
    }
}

#[test]
fn a_full_row_loses_its_program_then_sessions_and_then_its_owner() {
    let stamp = stamp_with(&format!("{RUNNING}:s:c8:915,917"));
    let room = 255 - format!("#{STAMP} {RUNNING}").len();
    for (owner, kept, rest) in [
        (room - 23, room - 23, format!("program=a {RUNNING}:s:c8:915,917")),
        (room - 22, room - 22, format!("{RUNNING}:s:c8:915,917")),
        (room - 12, room - 12, format!("{RUNNING}:s:c8:915")),
        (room + 1, room, RUNNING.to_owned()),
    ] {
        let text = stamp.row_text(&"o".repeat(owner), Some("a"));
        assert_eq!(text, format!("{}#{STAMP} {rest}", "o".repeat(kept)));
    }
}
