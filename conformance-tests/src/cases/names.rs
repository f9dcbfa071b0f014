//! Users' text stays text, and names compare exactly.

use anyhow::{Context as _, Result, ensure};
use dblock::adapter::Table;
use dblock::{ErrorKind, State};

use crate::harness::{Call, Contender, Context, Tally, Way, failure, require};
use crate::servers::Family;

cases![
    names_compare_exactly,
    any_name_stays_text,
    any_owner_stays_text,
    any_table_name_stays_text,
    different_table_schemas_do_not_exclude_row_locks,
    a_bad_name_is_refused_before_connecting;
    // On MySQL a superuser's status reads every database, and other cases block their tables.
    alone: any_schema_name_stays_text
];

const AWKWARD: [&str; 8] = [
    "it's \"quoted\"",
    "back`tick] [x",
    "what? :x $1 @p1",
    r"back\slash\",
    "'; drop table t; --",
    "$$ 100% a_b #x",
    "/* {ü} 锁",
    "lock 🔒",
];

async fn names_compare_exactly(cx: &Context) -> Result<()> {
    let long = "x".repeat(199);
    let long = [format!("{long}a"), format!("{long}b")];
    let short = ["job", "Job", "job ", " job", "jöb", "jo\u{308}b", "j_b", "🔒", "🔑", "Changelog"];
    let mut names = short.map(str::to_owned).into_iter().chain(long).collect::<Vec<_>>();
    names.sort();
    // Once by the native key alone, and once by the row alone.
    for (setting, value) in [("no-report", serde_json::json!(true)), ("strategy", "table".into())] {
        let on = |names: &[String]| cx.all(names).set(setting, value.clone());
        let locker = on(&names).locker()?;
        for name in &names {
            let others = names.iter().filter(|other| *other != name);
            let guard = locker.named(name).acquire().await?;
            let all_others = locker.all(others).try_acquire().await?;
            all_others.with_context(|| format!("{name:?} blocks another name"))?.release().await?;
            guard.release().await?;
        }
    }
    let _guard = cx.all(&names).acquire().await?;
    let listed = cx.changelog().locker()?.status().await?.into_iter().map(|holder| holder.lock);
    ensure!(listed.collect::<Vec<_>>() == names);
    Ok(())
}

/// Takes the lock, sees it busy and listed, and gives it back.
async fn works(contender: &Contender) -> Result<dblock::Holder> {
    let (holder, other) = (contender.lock()?, contender.locker()?);
    let guard = holder.acquire().await?;
    let error = failure(ErrorKind::Busy, holder.wait(std::time::Duration::ZERO).acquire().await)?;
    let mut listed = other.status().await?;
    ensure!(listed.len() == 1 && listed[0].tag == guard.tag(), "{listed:?}");
    ensure!(error.holders().iter().all(|holder| holder.state != State::Stale), "{error}");
    guard.release().await?;
    ensure!(other.status().await? == []);
    Ok(listed.remove(0))
}

async fn any_name_stays_text(cx: &Context) -> Result<()> {
    for name in AWKWARD.map(str::to_owned).into_iter().chain(["🔒".repeat(200)]) {
        ensure!(works(&cx.named(&name)).await.context(name.clone())?.lock == name);
    }
    Ok(())
}

async fn any_owner_stays_text(cx: &Context) -> Result<()> {
    let forged = "a#dblock:1:0123456789abcdef:1:1:-:table (b)".to_owned();
    let others = [AWKWARD[..4].concat(), AWKWARD[4..].concat(), forged, "x".repeat(100)];
    for owner in others {
        for contender in [cx.changelog(), cx.named("job").by(Way::Heartbeat)] {
            let holder = works(&contender.set("owner", &*owner)).await.context(owner.clone())?;
            // Liquibase's table has the database's character set, which may have no emoji.
            let has_no_emoji = cx.is_mysql_or_mariadb() && holder.lock == "changelog";
            let is_kept = |seen: &String| {
                *seen == owner || (has_no_emoji && *seen == owner.replace('🔒', "?"))
            };
            ensure!(holder.owner.as_ref().is_some_and(is_kept), "{owner:?} became {holder:?}");
        }
    }
    Ok(())
}

/// What can be in an identifier. MySQL's have no room for an emoji, nor Oracle's for a `"`.
fn identifiers(cx: &Context) -> &'static [&'static str] {
    if cx.is_mysql_or_mariadb() {
        &AWKWARD[..AWKWARD.len() - 1]
    } else if cx.family() == Family::Oracle {
        &AWKWARD[1..]
    } else {
        &AWKWARD
    }
}

async fn any_table_name_stays_text(cx: &Context) -> Result<()> {
    let mut sql = cx.sql().await?;
    for &table in identifiers(cx) {
        works(&cx.changelog_in(table)).await.context(table)?;
        ensure!(
            sql.has_table(&format!("dblock_suite_{table}")).await?,
            "there is no table {table:?}"
        );
    }
    Ok(())
}

/// Runs `case` with a new schema's name and a superuser's URL, and drops the schema.
async fn in_new_schema(
    cx: &Context,
    start: &str,
    case: impl AsyncFnOnce(&str, &str) -> Result<()>,
) -> Result<()> {
    require(cx.family() != Family::Sqlite, "the database has no schemas")?;
    let mut admin = cx.admin().await?;
    // On MySQL a schema is a database, whose name the whole server shares.
    let schema = format!("{start}{}", admin.scope.database);
    let exact = if cx.family() == Family::Oracle { schema.to_uppercase() } else { schema.clone() };
    let (create, drop) = match cx.family() {
        Family::Postgres => ("CREATE SCHEMA {}", "DROP SCHEMA {} CASCADE"),
        Family::Oracle => (
            "CREATE USER {} NO AUTHENTICATION DEFAULT TABLESPACE users QUOTA 10M ON users",
            "DROP USER {} CASCADE",
        ),
        _ => ("CREATE SCHEMA {}", "DROP SCHEMA {}"),
    };
    let [create, drop] = [create, drop].map(|sql| sql.replace("{}", &admin.dialect.quote(&exact)));
    cx.database.admin_sql(&create).await?;
    let outcome = case(&schema, cx.admin_url()?).await;
    let clean_up = async {
        let names = [admin.scope.table.name.clone(), (admin.dialect.fold_table)("dblock_locks")];
        let mut missing = Vec::new();
        for table in names.map(|name| Table::new(&exact, &name)) {
            if admin.session.query(&(admin.dialect.find_table)(&table)).await?.is_empty() {
                missing.push(table);
                continue;
            }
            // SQL Server drops only an empty schema.
            cx.database.admin_sql(&format!("DROP TABLE {}", admin.dialect.qualify(&table))).await?;
        }
        cx.database.admin_sql(&drop).await?;
        ensure!(missing.is_empty(), "there is no {missing:?}");
        Ok(())
    };
    outcome.and(clean_up.await).context(schema)
}

async fn any_schema_name_stays_text(cx: &Context) -> Result<()> {
    for part in identifiers(cx) {
        let both_work = async |schema: &str, url: &str| {
            for contender in cx.both_kinds() {
                let contender = contender.url(url).set("schema", schema);
                works(&contender.set("table-schema", schema).set("table", "DATABASECHANGELOGLOCK"))
                    .await?;
                works(&contender).await?;
            }
            Ok(())
        };
        in_new_schema(cx, part, both_work).await?;
    }
    Ok(())
}

/// A limit: the two rows are in two tables.
async fn different_table_schemas_do_not_exclude_row_locks(cx: &Context) -> Result<()> {
    let stay_apart = async |schema: &str, url: &str| {
        for here in [cx.changelog().by(Way::Table), cx.named("job").by(Way::Lease)] {
            let there = here.url(url).set("table-schema", schema);
            let guard = there.acquire().await?;
            here.finds_it_free().await?;
            there.finds_it_busy().await?;
            guard.release().await?;
        }
        Ok(())
    };
    in_new_schema(cx, "apart", stay_apart).await
}

async fn a_bad_name_is_refused_before_connecting(cx: &Context) -> Result<()> {
    let tally = Tally::default();
    for name in ["", "a\0b", "a\nb", "\u{1b}[2J", &"x".repeat(201)] {
        let outcome = cx.named(name).hooked(tally.hook()).lock()?.acquire().await;
        ensure!(failure(ErrorKind::Config, outcome)?.setting() == Some("lock"));
    }
    ensure!(tally.count(Call::Connect) == 0);
    Ok(())
}
