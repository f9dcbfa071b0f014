use dblock_core::adapter::Table;

use super::fake::{Fake, Reply};

const HIDDEN: Reply = Reply::Error("ORA-00942: table or view does not exist");
const ONE_ROW: Reply = Reply::Rows(&[&["1"]]);
const TO_CREATE: Reply = Reply::Rows(&[&["CREATE ANY TABLE"], &["CREATE ANY INDEX"]]);
const TO_USE: Reply = Reply::Rows(&[
    &["SELECT ANY TABLE"],
    &["INSERT ANY TABLE"],
    &["UPDATE ANY TABLE"],
    &["DELETE ANY TABLE"],
]);

async fn obstacle(fake: &Fake, schema: &str) -> Option<String> {
    fake.session().await.creation_obstacle(&Table::new(schema, "T")).await.unwrap()
}

#[tokio::test]
async fn at_home_it_takes_a_right_and_a_quota_to_create_a_table() {
    let fake = Fake::default();
    fake.next("session_privs", Reply::Rows(&[&["CREATE TABLE"]]));
    assert_eq!(obstacle(&fake, "APP").await, None);
    fake.next("user_users", Reply::Rows(&[&["USERS"]]));
    let text = obstacle(&fake, "APP").await.unwrap();
    assert!(text.ends_with(r#"GRANT CREATE TABLE TO APP; ALTER USER APP QUOTA 10M ON "USERS""#));
}

#[tokio::test]
async fn in_another_schema_it_takes_a_wider_right() {
    let fake = Fake::default();
    assert!(obstacle(&fake, "SHOP").await.unwrap().contains("no schema"));
    for (there, may_create) in [(HIDDEN, false), (TO_CREATE, false), (TO_USE, true)] {
        fake.next("all_users", ONE_ROW)
            .next("session_privs", TO_CREATE)
            .next("schema_privs", there);
        assert_eq!(obstacle(&fake, "SHOP").await.is_none(), may_create);
    }
}

#[tokio::test]
async fn the_servers_limits_are_reported_where_they_can_be_read() {
    let fake = Fake::default();
    let mut session = fake.session().await;
    fake.next(
        "user_resource_limits",
        Reply::Rows(&[&["IDLE_TIME", "5"], &["CONNECT_TIME", "UNLIMITED"]]),
    )
    .next("v$parameter", Reply::Rows(&[&["MAX_IDLE_TIME", "0"]]))
    .next("v$parameter", HIDDEN);
    let limits = session.advice().await.unwrap().limits_on_silence.join("\n");
    for part in
        ["IDLE_TIME 5, CONNECT_TIME UNLIMITED", "MAX_IDLE_TIME 0", "EXPIRE_TIME is not known"]
    {
        assert!(limits.contains(part), "{limits}");
    }
    let limits = session.advice().await.unwrap().limits_on_silence.concat();
    assert!(limits.contains("GRANT SELECT ON SYS.V_$PARAMETER TO APP"), "{limits}");
}
