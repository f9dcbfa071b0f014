use std::io;

use dblock::connection::{Login, Url};
use dblock::{Check, Config, Verdict};
use serde_json::json;
use tracing::subscriber::{NoSubscriber, with_default};

use crate::output::failure::{Failure, Outcome, UNAVAILABLE};
use crate::output::table::{Row, Table, coloured};
use crate::output::text;
use crate::settings::{Settings, keys};

const DEFAULT: &str = "default";

pub async fn doctor(settings: &Settings, as_json: bool) -> Outcome {
    // The settings are shown even if they lead nowhere: that is when they are wanted most.
    let (rows, diagnosis) = (describe(settings), diagnose(settings).await);
    let checks = diagnosis.as_deref().unwrap_or_default();
    let is_unsafe = checks.iter().any(|check| check.verdict == Verdict::Unsafe);
    let failure = |verdict| {
        let mut checks = checks.iter().filter(|check| check.verdict == verdict);
        checks.find_map(|check| Some((check.failure?, check.detail.clone())))
    };
    let (failure, blind_spot) = (failure(Verdict::Failed), failure(Verdict::Warning));
    let is_safe = diagnosis.is_ok() && !is_unsafe && failure.is_none();
    if as_json {
        let setting = |[name, value, source]: &[String; 3]| json!({ "name": name, "value": value, "source": source });
        let check = |check: &Check| json!({ "subject": check.subject, "verdict": check.verdict.to_string(), "detail": check.detail });
        text::print_json(&json!({
            "safe": is_safe,
            "settings": rows.iter().map(setting).collect::<Vec<_>>(),
            "checks": checks.iter().map(check).collect::<Vec<_>>(),
        }))?;
    } else {
        print_settings(rows, settings.verbose)?;
        print_checks(checks)?;
    }
    diagnosis?;
    if is_unsafe {
        return Err(Failure::new(UNAVAILABLE, "locking is not safe with these settings"));
    }
    let failure = failure.map(|(kind, detail)| (kind, format!("a run would fail: {detail}")));
    match failure.or(blind_spot) {
        Some((kind, message)) => Err(Failure::new(settings.exit_code(kind), message)),
        None => Ok(0),
    }
}

fn print_settings(mut rows: Vec<[String; 3]>, with_defaults: bool) -> io::Result<()> {
    rows.retain(|[_, _, source]| with_defaults || source != DEFAULT);
    if rows.is_empty() {
        return text::print("Nothing is set.");
    }
    let rows = rows.into_iter().map(|row| Row::from(row.map(Some))).collect();
    Table { header: ["SETTING", "VALUE", "FROM"], rows }.print()
}

fn print_checks(checks: &[Check]) -> io::Result<()> {
    if checks.is_empty() {
        return Ok(());
    }
    let row = |Check { subject, verdict, detail, .. }: &Check| {
        Row::from([subject.to_string(), verdict.to_string(), detail.clone()].map(Some))
    };
    text::print("")?;
    let rows = checks.iter().map(row).collect();
    Table { header: ["CHECK", "RESULT", "DETAIL"], rows }.print()?;
    let count = |verdict| checks.iter().filter(|check| check.verdict == verdict).count();
    let (word, meaning) = match count(Verdict::Warning) {
        _ if count(Verdict::Unsafe) > 0 => {
            ("unsafe", "two holders at once are possible".to_owned())
        }
        _ if count(Verdict::Failed) > 0 => ("failed", "a run could not take the lock".to_owned()),
        0 => ("ok", "locking is safe here".to_owned()),
        1 => ("ok", "locking is safe here, with 1 warning".to_owned()),
        warnings => ("ok", format!("locking is safe here, with {warnings} warnings")),
    };
    text::print(&format!("\nVerdict: {}; {meaning}.", coloured(word)))
}

async fn diagnose(settings: &Settings) -> Result<Vec<Check>, Failure> {
    let locker = settings.locker()?;
    let checks = settings.job(settings.lock_with_options(&locker)).diagnose().await;
    locker.close().await;
    checks.map_err(|error| settings.blame(&error))
}

fn describe(settings: &Settings) -> Vec<[String; 3]> {
    let row = |key: &crate::settings::Key| {
        let (value, source) = match (key.name, settings.layers.get(key.name)) {
            ("url", Some(given)) => (without_secrets(&settings.config), given.source.to_string()),
            // A script may hold a password too.
            ("password" | "password-command" | "unless", Some(given)) => {
                ("(hidden)".to_owned(), given.source.to_string())
            }
            (_, Some(given)) => (given.value.clone(), given.source.to_string()),
            (_, None) if key.default.is_empty() => return None,
            (_, None) => (key.default.to_owned(), DEFAULT.to_owned()),
        };
        Some([key.name.to_owned(), value, source])
    };
    keys().filter_map(row).collect()
}

/// Puts the URL together again from the parts that are known to be no secret.
fn without_secrets(config: &Config) -> String {
    let Ok(login) = Login::without_account(config) else {
        return "(hidden)".to_owned();
    };
    let (scheme, url) = (login.scheme(), login.url());
    // The file may be a pipe, which can be read just once.
    let mut config = config.clone();
    config.password_file = None;
    // Its warnings come from the diagnosis.
    let is_readable = with_default(NoSubscriber::new(), || dblock::adapter_for(&config).is_ok());
    let until = |text: &str, end| text.split(end).next().unwrap_or_default().to_owned();
    let shown = match scheme.as_str() {
        _ if !is_readable => None,
        _ if dblock::feature_for(&config).is_ok_and(|family| family == "sqlite") => {
            Some(until(url, '?'))
        }
        "sqlserver" if login.is_jdbc() => Some(until(url, ';')),
        "oracle" if login.is_jdbc() => Some("oracle:(hidden)".to_owned()),
        _ => Url::parse(&login).ok().map(|url| {
            let hosts = url.hosts.iter().map(|host| {
                let name = if host.name.contains(':') {
                    format!("[{}]", host.name)
                } else {
                    host.name.clone()
                };
                name + &host.port.map(|port| format!(":{port}")).unwrap_or_default()
            });
            let user = url.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
            let database = until(url.database.as_deref().unwrap_or_default(), ';');
            format!("{scheme}://{user}{}/{database}", hosts.collect::<Vec<_>>().join(","))
        }),
    };
    let prefix = if login.is_jdbc() { "jdbc:" } else { "" };
    shown.map_or_else(|| "(hidden)".to_owned(), |shown| format!("{prefix}{shown}"))
}
