//! A password reaches no error, `Debug` output or trace.

use std::fmt::Write;

use anyhow::{Result, anyhow, ensure};
use dblock::{Error, ErrorKind};
use url::Url;

use crate::harness::{Context, Log, failure, soon, unsupported, until};

cases![the_right_password_shows_nowhere, a_wrong_password_is_refused_and_shows_nowhere];

fn url_and_password(cx: &Context) -> Result<(Url, String)> {
    let url = Url::parse(cx.database.url()).ok();
    match url.and_then(|url| Some((url.password()?.to_owned(), url))) {
        Some((password, url)) => Ok((url, password)),
        None => unsupported("the URL has no password"),
    }
}

fn every_form(error: Error) -> String {
    format!("{error} {error:?} {:#}", anyhow::Error::from(error.clone()))
}

async fn the_right_password_shows_nowhere(cx: &Context) -> Result<()> {
    let ((_, password), (relay, url), log) = (url_and_password(cx)?, cx.relay()?, Log::new()?);
    let job = cx.named("job").url(url);
    let story = async {
        let lock = job.lock()?;
        let guard = lock.acquire().await?;
        let mut shown = format!("{:?} {:?} {lock:?} {guard:?}", job.config()?, job.locker()?);
        write!(shown, "{:?} {:?}", lock.status().await?, lock.diagnose().await?)?;
        shown += &every_form(job.finds_it_busy().await?);
        relay.cut();
        shown += &every_form(soon("the holder to be told", guard.lost()).await?);
        relay.silence();
        let unreachable = job.set("connect-timeout", "100ms").lock()?.acquire().await;
        anyhow::Ok(shown + &every_form(failure(ErrorKind::Unavailable, unreachable)?))
    };
    let shown = log.record(story).await?;
    until("the loss to be traced", async || Ok(log.text()?.contains("was lost"))).await?;
    let traced = log.text()?;
    ensure!(traced.contains("acquired"), "too little is traced");
    ensure!(!shown.contains(&password), "the password is in an error or in Debug output");
    ensure!(!traced.contains(&password), "the password is in the trace");
    Ok(())
}

async fn a_wrong_password_is_refused_and_shows_nowhere(cx: &Context) -> Result<()> {
    let ((mut url, _), log, wrong) = (url_and_password(cx)?, Log::new()?, "not-the-secret-4711");
    url.set_password(Some(wrong)).map_err(|()| anyhow!("the URL takes no password"))?;
    let in_url = cx.named("job").url(url.as_str());
    url.set_password(None).map_err(|()| anyhow!("the URL takes no password"))?;
    let apart = cx.named("job").url(url.as_str()).set("password", wrong);
    for contender in [in_url, apart] {
        let lock = contender.lock()?;
        let error = failure(ErrorKind::PermissionDenied, log.record(lock.acquire()).await)?;
        let shown = format!("{lock:?} {:?} {}", contender.locker()?, every_form(error));
        ensure!(!(shown + &log.text()?).contains(wrong), "the password is shown");
    }
    Ok(())
}
