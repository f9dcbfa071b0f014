//! Programs that were written against the first release. They compile and pass on that release too,
//! and must not be changed to suit a later one.

#![cfg(test)]

mod adapter;
mod keys;

use std::time::{Duration, SystemTime};

use dblock::{
    Check, Cleared, Config, Error, ErrorKind, Guard, Holder, Lock, Locker, Mode, State, Strategy,
    Verdict, Wait,
};

fn is_shareable<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}

fn is_a_task<F: Future + Send>(future: F) -> F {
    future
}

fn every_setting(url: String) -> Config {
    let mut config = Config::new(url);
    config.user = None;
    config.password = None;
    config.password_file = None::<std::path::PathBuf>;
    config.connect_timeout = Some(Duration::from_secs(10));
    config.strategy = "session".parse::<Strategy>().unwrap();
    config.wait = "forever".parse::<Wait>().unwrap();
    config.heartbeat = false;
    config.heartbeat_rate = Some(Duration::from_secs(1));
    config.heartbeat_timeout = Some(Duration::from_secs(60));
    config.ttl = None;
    config.schema = None::<String>;
    config.table_schema = None::<String>;
    config.table = Some("locks".to_owned());
    config.preserve_schema_case = false;
    config.owner = Some("deploy".to_owned());
    config.no_report = false;
    config.ignore_table_lock = false;
    config.allow_unsafe_server = false;
    config
}

#[tokio::test]
async fn a_program_that_uses_every_call_still_works() -> dblock::Result<()> {
    is_shareable::<(Locker, Lock, Guard, Error, Holder, Cleared, Check, Config)>();
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", folder.path().join("shop.db").display());
    let config = every_setting(url.clone());
    let locker: Locker = is_a_task(dblock::connect_with(&config)).await?;
    assert!(is_a_task(dblock::connect(url)).await?.capabilities().await?.shared);

    let lock: Lock = locker.named("job").with_token().with_tagged_sessions();
    lock.validate()?;
    let guard: Guard = is_a_task(lock.acquire()).await?;
    guard.check()?;
    assert_eq!(guard.token(), Some(1));
    let _: (Option<&str>, Option<String>, Option<Duration>) =
        (guard.session(), guard.host_description(), guard.safe_for());
    assert!(tokio::time::timeout(Duration::ZERO, is_a_task(guard.lost())).await.is_err());
    assert_eq!(is_a_task(guard.extend()).await.unwrap_err().kind(), ErrorKind::Unsupported);

    let rival = dblock::locker(&config)?.all(["job"]).on_wait(|_: &[Holder]| {});
    assert!(is_a_task(rival.try_acquire()).await?.is_none());
    let busy = rival.wait(Duration::from_millis(1)).acquire().await.unwrap_err();
    assert_eq!((busy.kind(), busy.setting()), (ErrorKind::TimedOut, None));
    let Holder { lock: name, state, mode, strategy, owner, pid, tag, .. } =
        busy.holders()[0].clone();
    assert_eq!(
        (&*name, state, mode, strategy),
        ("job", State::Held, Mode::Exclusive, Strategy::Session)
    );
    assert_eq!(
        (owner.as_deref(), pid, tag),
        (Some("deploy"), Some(std::process::id()), guard.tag())
    );
    let holder = is_a_task(locker.status()).await?.remove(0);
    let _: ([Option<SystemTime>; 2], Option<u32>, Option<Duration>) =
        ([holder.since, holder.expires], holder.waiters, holder.age());
    assert_eq!(holder.session.as_deref(), guard.session());
    is_a_task(guard.release()).await?;

    assert_eq!(is_a_task(locker.named("job").shared().run::<u8>(async { 7 })).await?, 7);
    let semaphore = locker.named("job").slots(2);
    let unless = semaphore.run_unless::<(), Error, _>(|| async { Ok(true) }, async { Ok(()) });
    assert_eq!(is_a_task(unless).await?, None);
    is_a_task(locker.changelog().for_liquibase().acquire().await?.abort()).await?;

    assert_eq!(is_a_task(lock.status()).await?, []);
    for Cleared { removed, remaining, .. } in [
        is_a_task(lock.clear()).await?,
        is_a_task(lock.force_clear()).await?,
        is_a_task(locker.clear()).await?,
    ] {
        assert_eq!((removed, remaining), (vec![], vec![]));
    }
    let checks = is_a_task(lock.diagnose()).await?;
    let is_proof = |check: &Check| check.subject == "exclusion" && !check.detail.is_empty();
    assert_eq!(checks.into_iter().find(is_proof).unwrap().verdict, Verdict::Ok);
    is_a_task(locker.close()).await;

    let error = Error::bad_setting("url", "none").with_help("set one");
    assert_eq!(error.to_string(), "bad url: none\n  help: set one");
    Ok(())
}

/// Compiling it is the test.
async fn _a_lock_on_the_callers_connection(
    client: tokio_postgres::Client,
) -> dblock::Result<Option<tokio_postgres::Client>> {
    match is_a_task(dblock::postgres::CallerLock::acquire(client, "job", &Config::default())).await
    {
        Ok(mut lock) => {
            let _: &mut tokio_postgres::Client = lock.connection();
            is_a_task(lock.release()).await.map(Some)
        }
        Err(refused) if refused.error().kind() == ErrorKind::Busy => Ok(refused.into_connection()),
        Err(refused) => Err(refused.into()),
    }
}

type _OtherDrivers = (dblock::mysql::CallerLock, dblock::oracle::CallerLock, dblock::Refused<()>);
