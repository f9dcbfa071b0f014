use dblock_core::adapter::Fault;
use dblock_core::adapter::FaultKind::{self, *};
use tiberius::error::Error;

use crate::fault::Failure;

fn kind(number: u32, severity: u8, message: &str) -> FaultKind {
    Fault::from(Failure::Server { number, severity, message: message.into() }).kind()
}

#[test]
fn the_servers_errors_are_told_apart_by_number() {
    for (expected, numbers) in [
        (Denied, &[229, 262, 297, 300, 1088, 2760, 6102, 18456, 18487, 40615][..]),
        (ReadOnly, &[3906]),
        (MissingTable, &[208, 4902]),
        (MissingColumn, &[207]),
        (Exists, &[2601, 2627, 2705, 2714]),
        (Contended, &[1204, 1205, 1222]),
        (Settings, &[103, 4060, 4064]),
        (NotReady, &[596, 904, 17142, 922, 976, 6005, 18401, 10928, 40197, 40501, 40613, 49919]),
        (Other, &[102, 1223, 50000]),
    ] {
        for &number in numbers {
            assert_eq!(kind(number, 16, "relation \"t\" does not exist"), expected, "{number}");
        }
    }
}

#[test]
fn a_fatal_error_ends_the_session_whatever_its_number() {
    assert_eq!(kind(824, 19, ""), Other);
    assert_eq!(kind(824, 20, ""), Disconnected);
}

#[test]
fn babelfishs_errors_are_told_apart_by_text() {
    for (message, expected) in [
        (r#"relation "shop_dbo.t" does not exist"#, MissingTable),
        (r#"schema "shop_meta" does not exist"#, MissingTable),
        (r#"column "heartbeat" does not exist"#, MissingColumn),
        (r#"column "heartbeat" of relation "t" does not exist"#, MissingColumn),
        (r#"column "heartbeat" of relation "t" already exists"#, Exists),
        ("permission denied for table t", Denied),
        ("User does not have permission to use the KILL statement", Denied),
        ("canceling statement due to lock timeout", Contended),
        ("terminating connection due to administrator command", Disconnected),
        ("function f() does not exist", Other),
    ] {
        assert_eq!(kind(33_557_097, 16, message), expected, "{message}");
    }
}

#[test]
fn any_error_of_the_driver_ends_the_session() {
    for error in [
        std::io::Error::from(std::io::ErrorKind::ConnectionReset).into(),
        Error::Protocol("bad token".into()),
        Error::Tls("bad record".into()),
        Error::Utf16,
    ] {
        assert_eq!(Fault::from(Failure::from(error.clone())).kind(), Disconnected, "{error}");
    }
}
