//! A server, a database or a schema that is not there yet.

use std::io::{Read, Write};
use std::net::TcpListener;

use anyhow::{Context, Result};
use dblock_conformance::servers::{Family, Options, Server, psql};
use tokio::net::TcpSocket;

use crate::harness::{EACH_KIND, HOLD, NETWORK, POSTGRES, Scene};

cases! {
    NETWORK => a_server_that_is_not_up_is_waited_for_on_request, a_full_server_is_waited_for,
        a_table_schema_is_created_for_a_named_lock;
    POSTGRES => a_server_that_is_starting_is_waited_for, a_missing_default_schema_is_left_to_the_tool,
        a_waiter_leaves_the_schema_to_the_holder, prismas_schema_is_suggested,
        an_encoding_that_lacks_the_owner_and_the_name;
    &["mariadb", "mysql9"] => a_database_is_created_on_request;
    &["mariadb"] => a_missing_database_has_the_key_that_it_will_have;
    EACH_KIND => a_new_table_is_announced_once;
}

fn a_server_that_is_not_up_is_waited_for_on_request(scene: &Scene) -> Result<()> {
    let ((relay, url), closed) = (scene.relay()?, TcpSocket::new_v4()?);
    closed.bind("127.0.0.1:0".parse()?)?;
    let refusing = scene.database.url_through(closed.local_addr()?.port());
    scene.run("", "true").env("DBLOCK_URL", &refusing).exits(69)?.says("--wait-for-server")?;
    let too_short = scene.run("--wait-for-server 300ms", "true").env("DBLOCK_URL", &refusing);
    too_short.exits(69)?.says("the server is not up after")?;

    relay.redirect(closed.local_addr()?);
    let mut runs = Vec::new();
    for words in ["run --no-wait --wait-for-server 2m -- true", "status --wait-for-server forever"]
    {
        let mut run = scene.bare(words).env("DBLOCK_URL", &url).start()?;
        run.has_said("waiting for the server")?;
        runs.push(run);
    }
    relay.redirect(scene.database.address().context("no address")?);
    runs.into_iter().try_for_each(|run| run.end(0).map(drop))?;

    let refused = scene.url_without_password();
    scene.run("--wait-for-server forever", "true").env("DBLOCK_URL", refused).exits(77).map(drop)
}

fn a_server_that_is_starting_is_waited_for(scene: &Scene) -> Result<()> {
    let ((relay, url), starting) = (scene.relay()?, TcpListener::bind("127.0.0.1:0")?);
    relay.redirect(starting.local_addr()?);
    let mut run =
        scene.run("", "true").env("DBLOCK_URL", format!("{url}?sslmode=disable")).start()?;
    let (mut client, _) = starting.accept()?;
    let fields = b"SFATAL\0C57P03\0Mthe database system is starting up\0\0";
    anyhow::ensure!(client.read(&mut [0; 1024])? > 0);
    client.write_all(&[b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields].concat())?;
    run.has_said("starting up")?;
    // As in a container's first start, it goes away once more.
    drop(starting.accept()?);
    relay.redirect(scene.database.address().context("no address")?);
    drop(starting);
    run.end(0).map(drop)
}

fn a_full_server_is_waited_for(scene: &Scene) -> Result<()> {
    let limit = match scene.family {
        Family::Postgres => "CONNECTION LIMIT 1",
        _ => "WITH MAX_USER_CONNECTIONS 1",
    };
    scene.admin_sql(&format!("ALTER USER {} {limit}", scene.database.user()))?;
    let holder = scene.holder("--lock other")?;
    scene.run("--no-wait", "true").exits(69)?;
    let refused = scene.run("--wait 300ms", "true").exits(69)?;
    refused
        .says("the server is full")?
        .does_not_say("not up")?
        .does_not_say("--max-connections")?;
    let waiter = scene.waiter("", "true")?;
    holder.end(0)?;
    waiter.end(0).map(drop)
}

fn a_new_table_is_announced_once(scene: &Scene) -> Result<()> {
    let run = || scene.run("--lock a --strategy table", "true");
    run().exits(0)?.says("created the table")?.says("dblock_locks")?;
    assert_eq!(run().exits(0)?.errors, "");
    assert_eq!(scene.run("--quiet --history", "true").exits(0)?.errors, "");
    Ok(())
}

fn a_table_schema_is_created_for_a_named_lock(scene: &Scene) -> Result<()> {
    let (user, schema) = (scene.database.user(), format!("{}x", scene.database.name()));
    if scene.family != Family::Postgres {
        scene.admin_sql(&format!("GRANT ALL ON {schema}.* TO {user}"))?;
    }
    let options = format!("--table-schema {schema} --table DATABASECHANGELOGLOCK");
    scene.run(&options, "true").exits(78)?.says("there is no schema")?;
    scene.dblock(&format!("doctor {options}")).exits(78)?;
    scene.dblock(&format!("doctor --lock a {options}")).exits(0)?;
    let schemas =
        format!("SELECT count(*) FROM information_schema.schemata WHERE schema_name = '{schema}'");
    assert_eq!(scene.sql(&schemas)?, "0");

    let start = |_| scene.run(&format!("--lock a --token {options}"), "true").start();
    let runs = (0..4).map(start).collect::<Result<Vec<_>>>()?;
    let said = runs.into_iter().map(|run| Ok(run.end(0)?.errors)).collect::<Result<String>>()?;
    assert_eq!(said.matches("created the schema").count(), 1, "{said}");
    assert_eq!(scene.sql(&format!("SELECT token FROM {schema}.dblock_tokens"))?, "4");
    assert!(scene.sql("SELECT 1 FROM dblock_locks").is_err(), "a table is in the default schema");
    Ok(())
}

fn a_missing_default_schema_is_left_to_the_tool(scene: &Scene) -> Result<()> {
    let url = format!("{}?options=-c%20search_path%3Dtenant", scene.database.url());
    let run = |options: &str, script: &str| scene.run(options, script).env("DBLOCK_URL", &url);
    run("", "true").exits(0)?.does_not_say("warning")?;
    run("--table databasechangeloglock", "true").exits(78)?.says("--lock")?;
    scene.dblock("status").env("DBLOCK_URL", &url).exits(0)?;
    scene.dblock("doctor --lock migrate").env("DBLOCK_URL", &url).exits(0)?;

    let create =
        format!("{} -qc 'CREATE SCHEMA tenant' \"$DBLOCK_URL\" && {HOLD}", psql()?.display());
    let first = run("--lock migrate", &create).holding()?;
    run("--lock migrate --no-wait", "true").exits(75)?;
    for strategy in ["table", "lease"] {
        run(&format!("--lock early --lock migrate --no-wait --strategy {strategy}"), "true")
            .exits(75)?;
    }
    first.end(0)?.does_not_say("warning")?;

    // Nor does a lock that is a row need it.
    let url = format!("{}?search_path=other", scene.database.url());
    scene.run("--lock a --strategy table", "true").env("DBLOCK_URL", url).exits(0)?;
    scene.sql("CREATE SCHEMA other").map(drop)
}

fn a_waiter_leaves_the_schema_to_the_holder(scene: &Scene) -> Result<()> {
    let url = format!("{}?search_path=tenant", scene.database.url());
    let holder = scene.run("--lock a", HOLD).env("DBLOCK_URL", &url).holding()?;
    for options in ["--strategy table", "--strategy lease", "--token"] {
        let waiter = scene.run(&format!("--lock a --no-wait {options}"), "true");
        waiter.env("DBLOCK_URL", &url).exits(75)?;
    }
    scene.sql("CREATE SCHEMA tenant")?;
    holder.end(0).map(drop)
}

fn prismas_schema_is_suggested(scene: &Scene) -> Result<()> {
    let user = scene.database.user();
    scene.sql("CREATE SCHEMA tenant")?;
    scene.admin_sql("ALTER SCHEMA public OWNER TO CURRENT_USER")?;
    let url = format!("{}?schema=tenant", scene.database.url());
    for revoke in ["CREATE", "ALL"] {
        scene.admin_sql(&format!("REVOKE {revoke} ON SCHEMA public FROM PUBLIC, {user}"))?;
        scene
            .run("--strategy table", "true")
            .env("DBLOCK_URL", &url)
            .exits(77)?
            .says("--schema tenant")?;
    }
    scene.run("--strategy table --schema tenant", "true").env("DBLOCK_URL", &url).exits(0).map(drop)
}

fn an_encoding_that_lacks_the_owner_and_the_name(scene: &Scene) -> Result<()> {
    let name = scene.database.name();
    scene.admin_sql(&format!(
        "CREATE DATABASE {name}x OWNER {name} ENCODING LATIN1 TEMPLATE template0"
    ))?;
    let url = format!("{}x", scene.database.url());
    for (options, shown) in [
        ("--owner Иван", "????"),
        ("--lock 迁移%41", "迁移%41"),
        ("--lock 迁移 --strategy table --heartbeat --token", "迁移"),
        ("--lock café --owner José", "José"),
    ] {
        let holder = scene.run(options, HOLD).env("DBLOCK_URL", &url).holding()?;
        scene.run(&format!("{options} --no-wait"), "true").env("DBLOCK_URL", &url).exits(75)?;
        scene.dblock("status --json").env("DBLOCK_URL", &url).exits(0)?.prints(shown)?;
        holder.end(0)?.does_not_say("warning")?;
    }
    for (script, code) in [("exit 3", 3), ("true", 0), ("false", 0)] {
        scene.run("--lock 迁移 --once 版本%41", script).env("DBLOCK_URL", &url).exits(code)?;
    }
    scene.dblock("history").env("DBLOCK_URL", &url).exits(0)?.prints("迁移")?.prints("版本%41")?;
    let longest = format!("--lock {}", "迁".repeat(200));
    scene.run(&longest, "true").env("DBLOCK_URL", &url).exits(0)?.does_not_say("warning").map(drop)
}

fn a_database_is_created_on_request(scene: &Scene) -> Result<()> {
    let name = scene.database.name();
    scene.admin_sql(&format!("DROP DATABASE {name}"))?;
    scene.run("", "true").exits(78)?.says("createDatabaseIfNotExist=true")?;
    let url = format!("{}?createDatabaseIfNotExist=true", scene.database.url());
    for look in ["status", "clear", "doctor"] {
        scene.dblock(look).env("DBLOCK_URL", &url).exits(0)?;
    }
    assert!(scene.sql("SELECT 1").is_err(), "a look made the database");
    let holder = scene.run("", HOLD).env("DBLOCK_URL", &url).holding()?;
    scene.run("--no-wait", "true").exits(75)?;
    assert_eq!(scene.holders()?[0]["lock"], "changelog");
    holder.end(0).map(drop)
}

fn a_missing_database_has_the_key_that_it_will_have(scene: &Scene) -> Result<()> {
    let options = Options::default().set("lower-case-table-names", 1);
    let server = scene.runtime.block_on(Server::start_with("mariadb", options))?;
    let scene = Scene::new(scene.runtime, &server)?;
    let (url, name) =
        (scene.database.admin_url().context("no administrator")?, scene.database.name());
    let url = url.replace(&format!("/{name}"), "/Shop?createDatabaseIfNotExist=true");
    let holder = scene.run("--lock a --no-report", HOLD).env("DBLOCK_URL", &url).holding()?;
    scene.admin_sql("CREATE DATABASE Shop")?;
    scene.run("--lock a --no-wait", "true").env("DBLOCK_URL", &url).exits(75)?;
    holder.end(0).map(drop)
}
