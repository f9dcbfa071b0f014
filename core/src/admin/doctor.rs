//! Shows what dblock finds on a server, and proves there that locking works. It writes nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::check::{Check, Verdict, check, failed};
use super::search::Gaps;
use super::{history, status, tables};
use crate::adapter::{Fault, FaultKind, NativeLock};
use crate::model::error::ErrorKind;
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::rows::stamp::RunId;
use crate::session::bounded::BoundedSession;
use crate::session::pool::Pool;
use crate::session::safety;
use crate::strategy::contract::{Recovery, Strategy};

const HOLDERS_SHOWN: usize = 10;
const TIME_TO_FREE: Duration = Duration::from_secs(5);

pub(crate) async fn diagnose(
    pool: &Pool,
    strategy: &dyn Strategy,
    session: &mut BoundedSession,
    plan: &Plan,
    is_recorded: bool,
) -> Result<Vec<Check>, Fault> {
    let server = session.server().clone();
    // A row lock does not rest on the native one.
    let if_native_fails =
        if strategy.policy().ends_with_session { Verdict::Unsafe } else { Verdict::Warning };
    let tls = server.tls.map_or("not known", |on| if on { "on" } else { "off" });
    let pooler = if server.pooled {
        "found; a lock is held by one open transaction"
    } else if server.proxy_limits.is_empty() {
        "none found"
    } else {
        "found; a lock keeps its session to itself"
    };
    let mut checks = vec![
        check(
            "server",
            Verdict::Ok,
            format!(
                "{}, database {}, schema {}",
                server.product, session.scope.database, session.scope.schema
            ),
        ),
        check("tls", Verdict::Ok, tls),
        check("pooler", Verdict::Ok, pooler),
    ];
    checks.extend(server.unsafe_because.iter().map(|reason| {
        check("topology", if_native_fails, Fault::unsafe_server(reason).to_string())
    }));
    for limit in &server.proxy_limits {
        checks.push(check("pooler", Verdict::Warning, limit));
    }
    let config = &pool.settings.config;
    if let Err(fault) = safety::check_tokens(&server, config, plan) {
        checks.push(failed("durability", fault));
    } else if let Some(reason) = &server.volatile_because {
        checks.push(check("durability", Verdict::Warning, format!("no fencing tokens: {reason}")));
    }
    if let Err(fault) = safety::check_locks(&server, config, plan)
        && fault.kind == FaultKind::Unsupported
    {
        checks.push(failed("key", fault));
    }
    for name in &plan.names {
        checks.push(check("key", Verdict::Ok, format!("{} for lock {name}", session.key(name, 1))));
    }
    let exclusion = match prove_exclusion(pool, session).await {
        Ok(None) => check(
            "exclusion",
            Verdict::Ok,
            "one session kept another out, and closing it freed the key",
        ),
        Ok(Some(failure)) => check("exclusion", if_native_fails, failure),
        Err(fault) => check("exclusion", if_native_fails, format!("not proven: {fault}")),
    };
    // A run writes its row with the key in hand, which behind a pooler takes a second connection.
    let mut spare = None;
    if exclusion.verdict != Verdict::Ok || !strategy.policy().ends_with_session {
        let _ = session.unlock_to(0).await;
    }
    if session.in_doubt() {
        spare = Some(pool.open().await?);
    }
    let session = spare.as_mut().unwrap_or(session);
    checks.extend(tables::check_all(session, &pool.settings, strategy, plan, is_recorded).await?);
    checks.push(exclusion);
    session.unlock_to(0).await?;
    checks.extend(find_holders(session, &pool.settings).await?);
    checks.extend(find_journals(session, &pool.settings).await?);
    let advice = session.advice().await?;
    for grant in advice.missing_grants {
        checks.push(check("grant", Verdict::Warning, grant));
    }
    checks.push(match strategy.recovery(&server) {
        Recovery::Bounded(detail) => check("recovery", Verdict::Ok, detail),
        Recovery::Unbounded(detail) => check("recovery", Verdict::Warning, detail),
    });
    if strategy.policy().ends_with_session {
        for limit in advice.limits_on_silence {
            checks.push(check("server limit", Verdict::Ok, limit));
        }
    }
    Ok(checks)
}

async fn find_holders(
    session: &mut BoundedSession,
    settings: &Settings,
) -> Result<Vec<Check>, Fault> {
    let holders = match status::holders(session, settings, None).await {
        Ok(holders) => holders,
        Err(fault) => return could_not_look(session, "holder", fault),
    };
    let mut details = Vec::from_iter(
        holders
            .iter()
            .take(HOLDERS_SHOWN)
            .map(|holder| format!("{} is {holder}", holder.lock_label())),
    );
    if holders.len() > HOLDERS_SHOWN {
        details.push(format!("and {} more", holders.len() - HOLDERS_SHOWN));
    }
    Ok(details.into_iter().map(|detail| check("holder", Verdict::Ok, detail)).collect())
}

async fn find_journals(
    session: &mut BoundedSession,
    settings: &Settings,
) -> Result<Vec<Check>, Fault> {
    if !settings.reports() {
        return Ok(Vec::new());
    }
    let mut gaps = Gaps::new(settings, None);
    let entries = match history::find(session, None, 1, &mut gaps).await {
        Ok(entries) => entries,
        Err(fault) => return could_not_look(session, "journal", fault),
    };
    let tables = BTreeSet::from_iter(entries.iter().map(|it| session.dialect.qualify(&it.table)));
    let found = |table| check("journal", Verdict::Ok, format!("runs are recorded in {table}"));
    gaps.judge(tables.into_iter().map(found).collect(), "whether a run is recorded")
        .or_else(|fault| could_not_look(session, "journal", fault))
}

fn could_not_look(
    session: &BoundedSession,
    subject: &'static str,
    fault: Fault,
) -> Result<Vec<Check>, Fault> {
    session.require_sound()?;
    let failure = (fault.kind == FaultKind::Denied).then_some(ErrorKind::PermissionDenied);
    Ok(vec![Check { failure, ..check(subject, Verdict::Warning, fault.to_string()) }])
}

/// `None` if it is proven, else what went wrong. It makes each call that a run makes on its lock, and
/// leaves `second` with the key.
async fn prove_exclusion(
    pool: &Pool,
    second: &mut BoundedSession,
) -> Result<Option<&'static str>, Fault> {
    let scratch = NativeLock::exclusive(second.named_key(&format!("\0doctor {}", RunId::new()?)));
    let mut first = pool.open().await?;
    if !first.lock(scratch.clone(), Duration::ZERO).await? {
        return Ok(Some("a key that nobody holds was refused"));
    }
    if second.lock(scratch.clone(), Duration::ZERO).await? {
        return Ok(Some("two sessions were granted the same key"));
    }
    first.ping().await?;
    first.unlock_to(0).await?;
    if !first.lock(scratch.clone(), TIME_TO_FREE).await? {
        return Ok(Some("a key that was released was refused"));
    }
    first.close().await;
    let deadline = Instant::now() + TIME_TO_FREE;
    while !second.lock(scratch.clone(), TIME_TO_FREE).await? {
        if Instant::now() > deadline {
            return Ok(Some("closing a session did not free its key"));
        }
    }
    second.ping().await.map(|()| None)
}
