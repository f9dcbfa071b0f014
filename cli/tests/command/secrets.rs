//! Accounts that stay off the command line, and passwords that stay out of every output.

use anyhow::{Result, ensure};

use crate::harness::{Call, NETWORK, SQLITE, Scene};

cases! {
    NETWORK =>
        the_account_can_come_apart_from_the_url,
        the_password_file_can_be_a_pipe,
        liquibases_account_goes_only_with_its_url,
        no_password_is_shown_when_all_goes_well,
        no_password_is_shown_when_it_is_wrong;
    SQLITE => no_password_is_shown_from_bad_input;
}

const SUBCOMMANDS: [&str; 5] =
    ["run -v -- true", "status -v", "clear -v", "doctor -v", "doctor -v --json"];

fn hides(call: Call, code: i32, secret: &str) -> Result<()> {
    let ended = call.exits(code)?;
    let all = ended.output + &ended.errors;
    ensure!(!all.is_empty() && !all.contains(secret), "the secret is in {all:?}");
    Ok(())
}

fn the_account_can_come_apart_from_the_url(scene: &Scene) -> Result<()> {
    let (user, password) = (scene.database.user(), scene.database.password());
    let run = |options| {
        scene
            .run(options, "true")
            .env("DBLOCK_URL", scene.url_without_account())
            .env("DBLOCK_USER", user)
    };
    run("").env("DBLOCK_PASSWORD", password).exits(0)?;
    for text in
        [password.to_owned(), format!("{password}\n"), format!("\u{feff}{password}\r\n\r\n")]
    {
        scene.write("settings/secret", text)?;
        run("--password-file settings/secret").env("DBLOCK_PASSWORD", "outranked").exits(0)?;
    }
    scene.write("settings/dblock.toml", "password-file = 'secret'")?;
    run("--config settings/dblock.toml").exits(0)?;
    run("--config settings/dblock.toml").env("DBLOCK_PASSWORD", "wrong").exits(77)?;
    run("--password-file missing").exits(78)?.says("bad password-file: missing")?;
    // The URL's own account wins.
    scene
        .run("", "true")
        .env("DBLOCK_USER", "other")
        .env("DBLOCK_PASSWORD", "wrong")
        .exits(0)
        .map(drop)
}

fn the_password_file_can_be_a_pipe(scene: &Scene) -> Result<()> {
    let (user, password) = (scene.database.user(), scene.database.password());
    let piped = |subcommand: &str, rest: &str| {
        let options = format!("--user {user} --password-file /dev/stdin");
        let script =
            format!("printf '{password}\\nmore\\n' | dblock {subcommand} {options} {rest}");
        scene.shell(&script).env("DBLOCK_URL", scene.url_without_account()).exits(0)
    };
    assert_eq!(piped("run", "-- wc -c")?.output, "0\n");
    piped("status", "")?;
    piped("doctor", "").map(drop)
}

fn liquibases_account_goes_only_with_its_url(scene: &Scene) -> Result<()> {
    let (user, password) = (scene.database.user(), scene.database.password());
    scene.write(
        "liquibase.properties",
        format!("url=jdbc:h2:shop\nusername={user}\npassword={password}"),
    )?;
    let run = |options| {
        scene.run(&format!("--url {} --user {user} {options}", scene.url_without_account()), "true")
    };
    run("").exits(77)?;
    run("--liquibase").exits(0).map(drop)
}

/// Tries `password` from each place that can give one.
fn hides_everywhere(scene: &Scene, password: &str, code: i32) -> Result<()> {
    let (user, jdbc) = (scene.database.user(), scene.database.jdbc_url());
    let joint = if jdbc.contains('?') { '&' } else { '?' };
    let urls = [
        scene.database.url().replace(scene.database.password(), password),
        format!("{jdbc}{joint}user={user}&password={password}"),
        scene.url_without_account(),
    ];
    for words in SUBCOMMANDS {
        for url in &urls {
            let call = scene.bare(words).env("DBLOCK_URL", url).env("DBLOCK_USER", user);
            hides(call.env("DBLOCK_PASSWORD", password), code, password)?;
        }
    }
    scene.write(
        "liquibase.properties",
        format!("url: {jdbc}\nusername: {user}\npassword: {password}"),
    )?;
    SUBCOMMANDS.iter().try_for_each(|words| hides(scene.bare(words), code, password))
}

fn no_password_is_shown_when_all_goes_well(scene: &Scene) -> Result<()> {
    hides_everywhere(scene, scene.database.password(), 0)
}

fn no_password_is_shown_when_it_is_wrong(scene: &Scene) -> Result<()> {
    hides_everywhere(scene, "hunter2", 77)
}

fn no_password_is_shown_from_bad_input(scene: &Scene) -> Result<()> {
    let bad_urls = [
        "app:hunter2@db/shop",
        "postgre://app:hunter2@db/shop",
        "postgres://app:hunter2@db:port/shop",
        "postgres://app:hunter2/x@db:port/shop",
        "mysql://app:hunter2@[::1/shop",
        "host=db password=hunter2 port=none",
        "jdbc:sqlserver://db:port;password=hunter2",
        "jdbc:oracle:oci8x:app/hunter2",
        "jdbc:h2:mem:shop;PASSWORD=hunter2",
    ];
    for url in bad_urls {
        for words in ["run -v -- true", "doctor"] {
            hides(scene.bare(words).env("DBLOCK_URL", url), 78, "hunter2")?;
        }
    }
    let url = "postgres://app:hunter2@db/shop";
    for words in
        [url, &format!("status {url}"), &format!("run {url} -- true"), "status --password=hunter2"]
    {
        hides(scene.bare(words), 2, "hunter2")?;
    }
    hides(scene.dblock("run --").args([format!("none {url}")]), 127, "hunter2")?;
    hides(scene.dblock("doctor --unless").args([format!("psql {url}")]), 0, "hunter2")?;
    for text in [
        "password = hunter2",
        "password = \"hunter2",
        "password = ['hunter2']",
        &format!("url = {url}"),
    ] {
        scene.write("dblock.toml", text)?;
        hides(scene.dblock("doctor"), 78, "hunter2")?;
    }
    Ok(())
}
