//! A Liquibase that a script starts migrates the database that was locked, or does not start.

use anyhow::Result;
use dblock_conformance::servers::liquibase;

use super::{set_up, with_java};
use crate::harness::{Call, EACH_KIND, SQLITE, Scene};

cases! {
    &["sqlite", "postgres18", "mariadb", "mysql9"] => another_database_is_refused;
    EACH_KIND => another_url_for_the_locked_database_is_accepted;
    SQLITE =>
        a_relative_path_from_another_folder_is_refused,
        what_cannot_be_checked_is_refused,
        what_migrates_nothing_is_let_through,
        the_users_own_bash_env_still_runs,
        another_bash_script_starts_as_it_does_alone,
        a_projects_own_launcher_is_judged_by_what_it_starts,
        settings_out_of_plain_sight_are_followed_or_refused,
        a_named_lock_is_in_liquibases_database,
        an_inner_run_locks_another_database,
        a_maven_property_inside_a_shell_line_is_refused;
}

/// In `script`, `$0` is the launcher.
fn scripted(scene: &Scene, options: &str, script: &str) -> Result<Call> {
    let run = scene.bare(&format!("run --liquibase {options} -- sh -c"));
    with_java(run.args([script]).args([liquibase()?]))
}

/// The same, with a launcher that starts no JVM.
fn with_stand_in(scene: &Scene, options: &str, script: &str) -> Result<Call> {
    scene
        .shell(r"printf '#!/usr/bin/env bash\necho started # java -jar liquibase.jar\n' > liquibase; chmod +x liquibase")
        .exits(0)?;
    let run = scene.bare(&format!("run --liquibase {options} -- sh -c"));
    Ok(run.args([script]).args([scene.path("liquibase")]))
}

fn another_database_is_refused(dev: &Scene) -> Result<()> {
    let prod = Scene::new(dev.runtime, dev.server)?;
    for scene in [dev, &prod] {
        set_up(scene, &["CREATE TABLE applied (n INT)"])?;
    }
    let (url, user, password) =
        (prod.database.jdbc_url(), prod.database.user(), prod.database.password());
    let account = format!("--username='{user}' --password='{password}'");
    let scripts = [
        format!("$0 update --url='{url}' {account}"),
        format!("LIQUIBASE_COMMAND_URL='{url}' $0 {account} drop-all"),
        format!("cd '{}' && bash $0 update", prod.path("").display()),
    ];
    let is_refused =
        |call: Call| call.exits(78)?.says("Liquibase was not started")?.says("its url is set by");
    for script in &scripts {
        is_refused(scripted(dev, "", script)?)?;
    }
    let dev_url = format!("--url {}", dev.database.url());
    is_refused(scripted(dev, &dev_url, &scripts[0])?)?;
    let _someone_else = prod.holder("")?;
    is_refused(scripted(dev, "", &scripts[0])?)?;
    for scene in [dev, &prod] {
        assert!(scene.sql("SELECT * FROM applied").is_err());
    }
    Ok(())
}

fn another_url_for_the_locked_database_is_accepted(scene: &Scene) -> Result<()> {
    set_up(scene, &["CREATE TABLE applied (n INT)"])?;
    let properties = scene.read("liquibase.properties");
    scene.write("unseen.properties", properties)?;
    std::fs::remove_file(scene.path("liquibase.properties"))?;
    let run = scripted(scene, "", "$0 --defaults-file=unseen.properties update")?;
    run.env("DBLOCK_URL", scene.database.url()).exits(0)?.does_not_say("warning: ")?;
    scene.sql("SELECT * FROM applied").map(drop)
}

fn a_relative_path_from_another_folder_is_refused(scene: &Scene) -> Result<()> {
    scene.write("other/app.db", "")?;
    let run = |script| {
        anyhow::Ok(
            with_stand_in(scene, "", script)?.env("LIQUIBASE_COMMAND_URL", "jdbc:sqlite:app.db"),
        )
    };
    run("$0 update")?.exits(0)?.prints("started")?;
    run("cd other && $0 update")?.exits(78).map(drop)
}

fn what_cannot_be_checked_is_refused(scene: &Scene) -> Result<()> {
    set_up(scene, &[])?;
    let script = "$0 update --url=jdbc:only-java:shop";
    with_stand_in(scene, "", script)?.exits(78)?.says("cannot be checked")?;
    let vouched_for = format!("--url {}", scene.database.url());
    with_stand_in(scene, &vouched_for, script)?.exits(0)?.prints("started").map(drop)
}

fn what_migrates_nothing_is_let_through(scene: &Scene) -> Result<()> {
    set_up(scene, &[])?;
    let script = "$0 status --url=jdbc:sqlite:b && $0 update-sql --url=jdbc:sqlite:b && \
                  $0 update --url=offline:sqlite";
    assert_eq!(with_stand_in(scene, "", script)?.exits(0)?.output, "started\n".repeat(3));
    Ok(())
}

fn the_users_own_bash_env_still_runs(scene: &Scene) -> Result<()> {
    set_up(scene, &[])?;
    scene.write("my env", "export LIQUIBASE_COMMAND_URL=jdbc:sqlite:other.db; greeting=hello")?;
    for name in ["my env", "~/my env", "$HOME/my env"] {
        let run = with_stand_in(scene, "", "bash -ec 'echo $greeting'; $0 update")?;
        run.env("BASH_ENV", name).exits(78)?.prints("hello")?;
    }
    Ok(())
}

fn another_bash_script_starts_as_it_does_alone(scene: &Scene) -> Result<()> {
    scene.write("script", "echo $_ $? $- $0 $*; trap -p")?;
    let line = "_=script bash -eu script a b";
    assert_eq!(scene.run("--liquibase", line).exits(0)?.output, scene.shell(line).exits(0)?.output);
    Ok(())
}

fn an_inner_run_locks_another_database(scene: &Scene) -> Result<()> {
    set_up(scene, &[])?;
    let script = "dblock run -- $0 update --url=jdbc:sqlite:other.db";
    with_stand_in(scene, "", script)?.exits(0)?.prints("started").map(drop)
}

fn a_maven_property_inside_a_shell_line_is_refused(scene: &Scene) -> Result<()> {
    set_up(scene, &[])?;
    let maven = |property| scene.run("--liquibase", &format!(": mvn liquibase:update {property}"));
    for property in ["-Dliquibase.url=$PROD", "-Dliquibase.propertyFile=prod.properties"] {
        maven(property).exits(78)?.says("inside a shell line")?;
    }
    maven("-Dliquibase.propertyFile='liquibase.properties'").exits(0).map(drop)
}

fn a_projects_own_launcher_is_judged_by_what_it_starts(scene: &Scene) -> Result<()> {
    set_up(scene, &[])?;
    scene.write("other.properties", "url=jdbc:sqlite:other.db")?;
    scene.write("own/liquibase", "exec ./liquibase --defaults-file=other.properties \"$@\"")?;
    let script = "bash own/liquibase update";
    with_stand_in(scene, "--url sqlite:other.db", script)?.exits(0)?.prints("started")?;
    with_stand_in(scene, "", script)?.exits(78).map(drop)
}

fn settings_out_of_plain_sight_are_followed_or_refused(scene: &Scene) -> Result<()> {
    set_up(scene, &[])?;
    for variable in ["JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"] {
        let script = format!("{variable}=-Dliquibase.command.url=jdbc:sqlite:other.db $0 update");
        with_stand_in(scene, "", &script)?.exits(78)?.says(variable)?;
    }
    scene.write("database", "--url=jdbc:sqlite:other.db")?;
    scene.write("secret", "--password=x")?;
    scene.bare("run -- ./liquibase update @database").exits(78)?.says("file of arguments")?;
    scene.bare("run -- ./liquibase update @secret").exits(0).map(drop)
}

fn a_named_lock_is_in_liquibases_database(scene: &Scene) -> Result<()> {
    set_up(scene, &[])?;
    std::os::unix::fs::symlink("/bin/true", scene.path("liquibase"))?;
    let _holder = scene.holder("--lock migrate")?;
    let run = scene.bare("run --lock migrate --no-wait -- ./liquibase update");
    run.env("DATABASE_URL", "sqlite:other.db").exits(75).map(drop)
}
