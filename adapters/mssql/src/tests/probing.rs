use dblock_core::adapter::{Server, Session, Table};

use super::script::{
    AZURE, BABELFISH, LOGIN_TIME, SQL_SERVER, error, rows, session, session_after,
};

async fn described(server: &str) -> Server {
    session(server, []).await.0.server().clone()
}

#[tokio::test]
async fn a_primary_is_safe() {
    for (answer, product) in [(SQL_SERVER, "SQL Server 16.0.4205.1"), (AZURE, "Azure SQL Database")]
    {
        let server = described(answer).await;
        assert_eq!(server.product, product);
        assert_eq!((server.unsafe_because, server.volatile_because), (None, None));
        assert_eq!((server.schema.as_deref(), server.grantee.as_str()), (Some("dbo"), "[app]"));
        assert!(server.capabilities.shared && !server.capabilities.idle_limit);
    }
}

#[tokio::test]
async fn replicas_and_babelfish_are_unsafe() {
    for (answer, reason) in [
        (SQL_SERVER.replace("READ_WRITE", "READ_ONLY"), "read-only"),
        (SQL_SERVER.replace("READ_WRITE", "NULL"), "does not say"),
        (BABELFISH.to_owned(), "Babelfish"),
    ] {
        assert!(described(&answer).await.unsafe_because.unwrap().contains(reason));
    }
}

#[tokio::test]
async fn only_forced_delayed_durability_and_tempdb_are_volatile() {
    let reason = async |from, to| described(&SQL_SERVER.replace(from, to)).await.volatile_because;
    assert_eq!(reason("WRITE,0", "WRITE,1").await, None);
    assert!(reason("WRITE,0", "WRITE,2").await.unwrap().contains("DELAYED_DURABILITY"));
    assert!(reason("shop", "tempdb").await.unwrap().contains("tempdb"));
}

#[tokio::test]
async fn missing_grants_are_given_in_the_editions_words() {
    let missing = async |server, [first, second]: [_; 2]| {
        let grants = session(server, [first, second, rows("")])
            .await
            .0
            .advice()
            .await
            .unwrap()
            .missing_grants;
        grants.iter().map(|grant| grant.split_once(": ").unwrap().1.to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(missing(SQL_SERVER, [rows("1"), rows("1")]).await, [""; 0]);
    assert_eq!(
        missing(SQL_SERVER, [error(300), rows("0")]).await,
        [
            "USE master; GRANT VIEW SERVER STATE TO [app]]login]",
            "USE master; GRANT ALTER ANY CONNECTION TO [app]]login]"
        ]
    );
    let to_see = missing(AZURE, [error(262), rows("1")]).await.concat();
    assert!(to_see.starts_with("GRANT VIEW DATABASE STATE TO [app]; or on Basic"), "{to_see}");
    assert!(to_see.ends_with("##MS_ServerStateReader## ADD MEMBER [app_login]"), "{to_see}");
    let to_end = missing(AZURE, [rows("1"), rows("0")]).await;
    assert_eq!(to_end, ["GRANT KILL DATABASE CONNECTION TO [app]"]);
}

#[tokio::test]
async fn the_rights_to_create_a_table_are_asked_for_one_by_one() {
    let grants = async |answers: [&str; 3]| {
        let (mut session, _) = session(SQL_SERVER, answers.map(rows)).await;
        let obstacle = session.creation_obstacle(&Table::new("a]b", "t")).await.unwrap();
        obstacle.map(|text| text.split_once("; ").unwrap().1.to_owned())
    };
    assert_eq!((grants(["1", "0", "1"]).await, grants(["1", "1", "1"]).await), (None, None));
    assert_eq!(grants(["1", "1", "0"]).await.unwrap(), "GRANT CREATE SCHEMA TO [app]");
    assert_eq!(
        grants(["0", "0", "0"]).await.unwrap(),
        "GRANT CREATE TABLE TO [app]; \
         GRANT ALTER, SELECT, INSERT, UPDATE, DELETE ON SCHEMA::[a]]b] TO [app]"
    );
}

#[tokio::test]
async fn a_session_knows_its_login_time_where_it_may_read_it() {
    assert_eq!(session(SQL_SERVER, []).await.0.server().incarnation.clone().unwrap(), LOGIN_TIME);
    let (hardened, _) = session_after([error(229), rows(""), rows(SQL_SERVER)]).await;
    assert_eq!(hardened.server().incarnation.clone(), None);
}

#[tokio::test]
async fn the_keepalive_is_reported_where_it_can_be_read() {
    let answers = [rows("30000"), error(300), rows("")].map(|it| [rows("1"), rows("1"), it]);
    let (mut session, _) = session(SQL_SERVER, answers.concat()).await;
    for expected in ["is 30000 ms", "is not known", "is not known"] {
        assert!(session.advice().await.unwrap().limits_on_silence.concat().contains(expected));
    }
}
