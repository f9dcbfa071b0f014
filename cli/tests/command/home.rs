//! Where dblock's tables go: out of the work's way, and to one place for every run of a lock.

use anyhow::Result;
use dblock_conformance::servers::{Family, fetched};
use serde_json::Value;

use crate::harness::{EACH_KIND, NETWORK, POSTGRES, Scene, until};

cases! {
    EACH_KIND =>
        a_new_schema_stays_empty_until_the_work_has_made_a_table,
        failed_first_attempts_leave_it_empty_for_the_next_and_are_recorded,
        work_that_makes_no_table_is_recorded_at_its_end,
        liquibases_table_is_made_only_where_it_is_wanted,
        a_holder_with_no_row_keeps_out_every_strategy;
    NETWORK => a_row_that_is_deleted_comes_back;
    POSTGRES =>
        a_changed_search_path_leaves_the_lock_and_its_ids,
        two_accounts_settle_on_one_home,
        tenants_do_not_share_their_ids,
        nor_do_tenants_whose_work_creates_their_schema,
        a_backup_account_keeps_its_rights,
        a_long_name_fits_a_database_that_counts_bytes;
}

/// How many tables the default schema has.
fn tables(scene: &Scene) -> Result<String> {
    scene.sql(match scene.family {
        Family::Sqlite => "SELECT count(*) FROM sqlite_master WHERE type = 'table'",
        Family::Postgres => "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'",
        _ => "SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE()",
    })
}

fn outcomes(scene: &Scene) -> Result<Vec<String>> {
    let runs = scene.dblock("history --json").exits(0)?.output;
    let outcome = |run: Value| run["outcome"].as_str().unwrap_or_default().to_owned();
    Ok(serde_json::from_str::<Vec<_>>(&runs)?.into_iter().map(outcome).collect())
}

fn a_new_schema_stays_empty_until_the_work_has_made_a_table(scene: &Scene) -> Result<()> {
    scene.make_new()?;
    let options = ["", "--lock a --once v1", "--lock b", "--lock c --slots 2"];
    let holders = options.map(|options| scene.holder(&format!("--owner me {options}")));
    let holders = holders.into_iter().collect::<Result<Vec<_>>>()?;
    assert_eq!((&*tables(scene)?, scene.holders()?.len()), ("0", 4));

    scene.sql("CREATE TABLE orders (n INT)")?;
    until("the rows", || {
        let holders = scene.holders()?;
        Ok(holders.len() == 4 && holders.iter().all(|holder| holder["owner"] == "me"))
    })?;
    holders.into_iter().try_for_each(|holder| holder.end(0)?.does_not_say("warning").map(drop))?;
    assert_eq!((scene.holders()?, outcomes(scene)?), (vec![], vec!["succeeded".to_owned()]));
    Ok(())
}

fn failed_first_attempts_leave_it_empty_for_the_next_and_are_recorded(scene: &Scene) -> Result<()> {
    scene.make_new()?;
    for _ in 0..2 {
        scene.run("--once v1", "false").exits(1)?;
    }
    let third = scene.run("--once v1", "echo $DBLOCK_PREVIOUS; cat").holding()?;
    assert_eq!((&*tables(scene)?, &*third.output()), ("0", "failed\n"));
    scene.sql("CREATE TABLE orders (n INT)")?;
    third.end(0)?;
    assert_eq!(outcomes(scene)?, ["succeeded", "failed", "failed"]);
    Ok(())
}

fn work_that_makes_no_table_is_recorded_at_its_end(scene: &Scene) -> Result<()> {
    scene.make_new()?;
    let first = scene.holder("--once v1")?;
    let second = scene.waiter("--once v1", "false")?;
    first.end(0)?;
    second.exits(0)?.says("skipped")?;
    scene.run("--once v2", "true").exits(0)?;
    scene.run("--once v1", "false").exits(0).map(drop)
}

fn liquibases_table_is_made_only_where_it_is_wanted(scene: &Scene) -> Result<()> {
    let holder = scene.holder("--owner me")?;
    assert!(scene.locked_by().is_err());
    let seen = scene.holders()?;
    assert!(seen.len() == 1 && seen[0]["lock"] == "changelog" && seen[0]["owner"] == "me");
    holder.end(0)?;

    for options in ["--table DATABASECHANGELOGLOCK", "--strategy table", "--liquibase"] {
        scene.run(options, "true").exits(0)?;
        let holder = scene.holder("--owner me")?;
        assert!(scene.locked_by()?.starts_with("me#"), "{options}");
        holder.end(0)?;
        scene.sql("DROP TABLE DATABASECHANGELOGLOCK")?;
    }
    Ok(())
}

fn a_holder_with_no_row_keeps_out_every_strategy(scene: &Scene) -> Result<()> {
    for (lock, strategies) in [("job", &["table", "lease"][..]), ("changelog", &["table"])] {
        let holder = scene.holder(&format!("--lock {lock} --no-report"))?;
        for strategy in strategies {
            scene
                .run(&format!("--lock {lock} --strategy {strategy} --no-wait"), "true")
                .exits(75)?;
        }
        let waiter = scene.waiter(&format!("--lock {lock} --strategy table"), "true")?;
        holder.end(0)?;
        waiter.exits(0)?;
    }
    Ok(())
}

fn a_row_that_is_deleted_comes_back(scene: &Scene) -> Result<()> {
    let holder = scene.holder("--lock job --owner me --heartbeat-rate 200ms")?;
    let table = scene.own_table("dblock_locks");
    scene.sql(&format!("DELETE FROM {table}"))?;
    let owner = || scene.sql(&format!("SELECT lockedby FROM {table}"));
    until("the row", || Ok(owner()?.starts_with("me#")))?;
    holder.end(0)?;
    assert_eq!(owner()?, "");
    Ok(())
}

fn a_changed_search_path_leaves_the_lock_and_its_ids(scene: &Scene) -> Result<()> {
    let database = format!("DATABASE {}", scene.database.name());
    let changes =
        [(&*database, "a, public"), ("ROLE CURRENT_USER", "b, public"), ("ROLE CURRENT_USER", "c")];
    for (number, (what, path)) in changes.into_iter().enumerate() {
        let holders = ["changelog", "job"].map(|lock| format!("--lock {lock} --once v{number}"));
        let held = [scene.holder(&holders[0])?, scene.holder(&holders[1])?];
        scene.sql(&format!("CREATE SCHEMA {}", &path[..1]))?;
        scene.sql(&format!("ALTER {what} SET search_path = {path}"))?;
        for (options, holder) in holders.iter().zip(held) {
            scene.run(&format!("{options} --no-wait"), "true").exits(75)?;
            holder.end(0)?;
            scene.run(options, "false").exits(0)?;
        }
        scene.run("--once v0", "false").exits(0)?;
    }
    Ok(())
}

/// One of them may create a schema, and the other may not.
fn two_accounts_settle_on_one_home(first: &Scene) -> Result<()> {
    let second = Scene::new(first.runtime, first.server)?;
    for (scene, is_owner_first) in [(first, true), (&second, false)] {
        let ((url, name), owner) = (scene.stranger()?, scene.database.user());
        scene.sql(&format!("GRANT CREATE ON SCHEMA public TO {name}"))?;
        for (maker, user) in [(owner, &*name), (&name, owner)] {
            for kind in ["TABLES", "SCHEMAS"] {
                let grant = format!("GRANT ALL ON {kind} TO {user}");
                scene.admin_sql(&format!("ALTER DEFAULT PRIVILEGES FOR ROLE {maker} {grant}"))?;
            }
        }
        let mut urls = [scene.database.url(), &url];
        urls.rotate_left(usize::from(!is_owner_first));
        let job = |url, script| scene.run(&format!("--url {url} --lock job --once v1"), script);
        job(urls[0], "true").exits(0)?;
        job(urls[1], "false").exits(0)?.says("skipped")?;
        assert_eq!(
            scene.sql("SELECT count(*) FROM pg_tables WHERE tablename = 'dblock_runs'")?,
            "1"
        );
    }
    Ok(())
}

fn tenants_do_not_share_their_ids(scene: &Scene) -> Result<()> {
    let mut urls = vec![scene.database.url().to_owned()];
    for schema in ["a", "b"] {
        scene.sql(&format!("CREATE SCHEMA {schema}"))?;
        urls.push(format!("{}?search_path={schema}", scene.database.url()));
        let (url, name) = scene.stranger()?;
        scene.admin_sql(&format!("CREATE SCHEMA AUTHORIZATION {name}"))?;
        urls.push(url);
    }
    for url in urls {
        for lock in ["changelog", "job"] {
            let job = |script| scene.run(&format!("--url {url} --lock {lock} --once v1"), script);
            job("echo ran").exits(0)?.prints("ran")?;
            job("false").exits(0)?;
        }
    }
    Ok(())
}

fn a_long_name_fits_a_database_that_counts_bytes(scene: &Scene) -> Result<()> {
    let (name, user) = (scene.database.name(), scene.database.user());
    let options = "ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0";
    scene.admin_sql(&format!("CREATE DATABASE {name}_ascii OWNER {user} {options}"))?;
    let (url, long) = (format!("--url {}_ascii", scene.database.url()), "é".repeat(150));
    for strategy in ["session", "table"] {
        let job = format!("{url} --strategy {strategy} --lock {long} --once {long}{strategy}");
        let holder = scene.holder(&job)?;
        scene.bare(&format!("status {url} --lock {long}")).exits(0)?.prints(strategy)?;
        holder.end(0)?.does_not_say("warning")?;
        scene.run(&job, "false").exits(0)?;
    }
    Ok(())
}

fn nor_do_tenants_whose_work_creates_their_schema(first: &Scene) -> Result<()> {
    let in_public = Scene::new(first.runtime, first.server)?;
    in_public.run("--lock old --history --table-schema public", "true").exits(0)?;
    for scene in [first, &in_public] {
        for tenant in ["a", "b", "public"] {
            let url = format!("--url {}?search_path={tenant},public", scene.database.url());
            let jobs = ["changelog", "job"].map(|lock| format!("{url} --lock {lock} --once v1"));
            let holders = [scene.holder(&jobs[0])?, scene.holder(&jobs[1])?];
            scene.sql(&format!("CREATE SCHEMA IF NOT EXISTS {tenant}"))?;
            for (job, holder) in jobs.iter().zip(holders) {
                holder.end(0)?;
                scene.run(job, "false").exits(0)?;
            }
        }
    }
    Ok(())
}

fn a_backup_account_keeps_its_rights(scene: &Scene) -> Result<()> {
    let (url, name) = scene.stranger()?;
    scene.make_new()?;
    scene.sql(&format!(
        "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO {name}"
    ))?;
    scene.run("--once v1", "true").exits(0)?;
    let dump = scene.call(fetched("postgres18/bin/pg_dump")?).args([&url]).exits(0)?;
    dump.prints("dblock.dblock_runs")?;
    scene.run(&format!("--url {url} --once v2"), "true").exits(77).map(drop)
}
