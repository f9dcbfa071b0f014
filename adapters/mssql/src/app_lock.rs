//! Application locks that the session owns. The procedures answer through a return status.

use std::time::Duration;

use dblock_core::adapter::{Fault, FaultKind, Key, NativeLock};

use crate::sql::{MAX_KEY_UNITS, units};
use crate::wire::{Wire, one_row};

/// Well under the 2,100 parameters that a batch may have.
const KEYS_PER_BATCH: usize = 250;

const UPDATES: &str = "CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128))";
pub(crate) const WRITABLE: &str = "READ_WRITE";

pub(crate) fn name(key: &Key) -> Result<&str, Fault> {
    let text = key.as_str();
    let is_name = (1..=MAX_KEY_UNITS).contains(&units(text)) && !text.contains('\0');
    if is_name { Ok(text) } else { Err(key.malformed()) }
}

fn names(locks: &[NativeLock]) -> Result<Vec<&str>, Fault> {
    locks.iter().map(|lock| name(&lock.key)).collect()
}

fn mode(lock: &NativeLock) -> &'static str {
    if lock.shared { "Shared" } else { "Exclusive" }
}

fn request(is_babelfish: bool, lock: &NativeLock, position: usize, wait: Duration) -> String {
    // With no wait at all, Babelfish answers a busy lock with -999.
    let millis = wait.as_micros().div_ceil(1000).clamp(is_babelfish.into(), i32::MAX as u128);
    format!(
        "EXEC @code = sp_getapplock @Resource = @P{position}, @LockMode = '{}', \
         @LockOwner = 'Session', @LockTimeout = {millis};",
        mode(lock)
    )
}

fn is_grant(code: Option<String>) -> Result<bool, Fault> {
    let (kind, problem) = match code.as_deref() {
        Some("0" | "1") => return Ok(true),
        Some("-1") => return Ok(false),
        Some("-2") => (FaultKind::Contended, "was cancelled"),
        Some("-3") => (FaultKind::Contended, "was chosen as a deadlock's victim"),
        Some("-999") => (FaultKind::Other, "rejected the call (-999)"),
        other => return Err(Fault::unexpected("sp_getapplock", other)),
    };
    Err(Fault::new(kind, format!("sp_getapplock {problem}")))
}

/// Takes as many as one batch can, up to the first that is busy, and counts them.
pub(crate) async fn lock(
    wire: &mut dyn Wire,
    is_babelfish: bool,
    locks: &[NativeLock],
    wait: Duration,
) -> Result<usize, Fault> {
    let locks = &locks[..locks.len().min(KEYS_PER_BATCH)];
    let mut sql =
        format!("DECLARE @code int, @last int = 1; {}", request(is_babelfish, &locks[0], 1, wait));
    for (before, lock) in locks.iter().enumerate().skip(1) {
        let (position, request) =
            (before + 1, request(is_babelfish, lock, before + 1, Duration::ZERO));
        sql += &format!("\nIF @code IN (0, 1) BEGIN SET @last = {position}; {request} END;");
    }
    let [code, last] = one_row(wire, &(sql + " SELECT @code, @last"), &names(locks)?).await?;
    let asked = last.as_deref().and_then(|last| last.parse::<usize>().ok());
    let asked = asked.filter(|asked| (1..=locks.len()).contains(asked));
    let is_granted = is_grant(code)?;
    Ok(asked.ok_or_else(|| Fault::unexpected("sp_getapplock", last))? - usize::from(!is_granted))
}

/// Also says whether the database was still writable.
pub(crate) async fn unlock(wire: &mut dyn Wire, locks: &[NativeLock]) -> Result<bool, Fault> {
    let mut is_writable = true;
    for locks in locks.chunks(KEYS_PER_BATCH) {
        let release = |position| {
            format!(
                "EXEC @code = sp_releaseapplock @Resource = @P{position}, @LockOwner = 'Session'; \
                 IF @code = 0 SET @freed = @freed + 1;\n"
            )
        };
        let releases: String = (1..=locks.len()).map(release).collect();
        let sql = format!("DECLARE @code int, @freed int = 0;\n{releases}SELECT @freed, {UPDATES}");
        let [freed, updates] = one_row(wire, &sql, &names(locks)?).await?;
        if freed != Some(locks.len().to_string()) {
            let message = "sp_releaseapplock says that the lock was not held";
            return Err(Fault::new(FaultKind::Other, message));
        }
        is_writable &= updates.as_deref() == Some(WRITABLE);
    }
    Ok(is_writable)
}

/// Whether another session holds each key. Anything but a plain "it would be granted" counts as yes.
pub(crate) async fn in_use(wire: &mut dyn Wire, keys: &[Key]) -> Result<Vec<bool>, Fault> {
    let mut in_use = Vec::new();
    for keys in keys.chunks(KEYS_PER_BATCH) {
        let names = keys.iter().map(name).collect::<Result<Vec<_>, _>>()?;
        let test = |position| {
            format!("CAST(APPLOCK_TEST('public', @P{position}, 'Exclusive', 'Session') AS int)")
        };
        let tests = (1..=names.len()).map(test).collect::<Vec<_>>().join(", ");
        let answers = wire.run(&format!("SELECT {tests}"), &names).await?.concat();
        in_use.extend(answers.iter().map(|answer| answer.as_deref() != Some("1")));
    }
    Ok(in_use)
}

/// Whether this session has the lock, in its mode, and whether its database is writable.
pub(crate) async fn standing(
    wire: &mut dyn Wire,
    lock: &NativeLock,
) -> Result<(bool, bool), Fault> {
    let sql = format!("SELECT APPLOCK_MODE('public', @P1, 'Session'), {UPDATES}");
    let [held, updates] = one_row(wire, &sql, &[name(&lock.key)?]).await?;
    Ok((held.as_deref() == Some(mode(lock)), updates.as_deref() == Some(WRITABLE)))
}

/// How other sessions hold a key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Free,
    Shared,
    Exclusive,
}

/// Needs no grant. A waiting writer makes readers look like a writer.
pub(crate) async fn test(wire: &mut dyn Wire, key: &Key) -> Result<Use, Fault> {
    let sql = "SELECT CAST(APPLOCK_TEST('public', @P1, 'Exclusive', 'Session') AS int), \
               CAST(APPLOCK_TEST('public', @P1, 'Shared', 'Session') AS int)";
    let answers = one_row(wire, sql, &[name(key)?]).await?;
    match answers.each_ref().map(Option::as_deref) {
        [Some("1"), Some("0" | "1")] => Ok(Use::Free),
        [Some("0"), Some("1")] => Ok(Use::Shared),
        [Some("0"), Some("0")] => Ok(Use::Exclusive),
        other => Err(Fault::unexpected("APPLOCK_TEST", other)),
    }
}
