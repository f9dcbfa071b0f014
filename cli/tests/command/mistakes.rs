//! A common mistake is answered with its cause, or its likely fix.

use anyhow::Result;

use crate::harness::{EACH_KIND, POSTGRES, SQLITE, Scene};

cases! {
    SQLITE =>
        a_slip_on_the_command_line_gets_a_tip,
        a_mistyped_variable_draws_a_warning,
        a_check_that_cannot_be_found_is_named_once,
        help_has_groups_examples_and_only_what_applies;
    EACH_KIND => two_rows_with_id_1_are_named;
    POSTGRES => a_full_temporary_folder_is_named, an_account_with_no_name_is_asked_for_a_user;
}

fn a_slip_on_the_command_line_gets_a_tip(scene: &Scene) -> Result<()> {
    for (words, tip) in [
        ("run --url sqlite:a.db echo hi", "COMMAND comes after '--'"),
        ("run --timeout 5m -- true", "'--wait' limits the wait"),
        ("run --timeout=5m -- true", "'--max-hold'"),
        ("unlock", "'dblock clear'"),
        ("status migrate", "'--lock NAME'"),
        ("clear --session 9", "--force"),
    ] {
        scene.dblock(words).exits(2)?.says(tip)?;
    }
    scene.dblock("run --").args(["a && b"]).exits(127)?.says("-- sh -c")?;
    scene.dblock("run -- ./missing").exits(127)?.does_not_say("sh -c").map(drop)
}

fn a_mistyped_variable_draws_a_warning(scene: &Scene) -> Result<()> {
    let with = |name: &str| scene.run("", "true").env(name, "1s").exits(0);
    with("DBLOCK_WIAT")?.says("warning: DBLOCK_WIAT is no setting")?.says("DBLOCK_WAIT?")?;
    for name in
        ["DBLOCK_WAIT", "DBLOCK_SERVICE_HOST", "DBLOCK_TAG", "DBLOCK_TOKEN", "DBLOCK_PREVIOUS"]
    {
        with(name)?.does_not_say("warning")?;
    }
    Ok(())
}

fn a_check_that_cannot_be_found_is_named_once(scene: &Scene) -> Result<()> {
    let ended = scene.run("", "echo ran").env("DBLOCK_UNLESS", "./typo hunter2").exits(0)?;
    let errors = ended.prints("ran")?.does_not_say("hunter2")?.errors;
    assert_eq!(errors.matches("warning: the --unless command \"./typo\" exited 127").count(), 1);
    Ok(())
}

fn help_has_groups_examples_and_only_what_applies(scene: &Scene) -> Result<()> {
    scene.bare("run --help").exits(0)?.prints("\nSkipping and recording:")?.prints("--ttl")?;
    scene.run("", "true").exits(0)?;
    for subcommand in ["status", "history", "clear"] {
        let help = scene.bare(subcommand).args(["--help"]).exits(0)?;
        let help = help.prints(&format!("Examples:\n  dblock {subcommand}"))?.output;
        assert!(!help.contains("--ttl") && !help.contains("--owner"), "{help}");
        scene.dblock(subcommand).args(["--strategy", "lease", "--ttl", "1m"]).exits(0)?;
    }
    Ok(())
}

fn two_rows_with_id_1_are_named(scene: &Scene) -> Result<()> {
    scene.sql("CREATE TABLE DATABASECHANGELOGLOCK (ID INT, LOCKED BOOLEAN, LOCKGRANTED TIMESTAMP NULL, LOCKEDBY VARCHAR(255))")?;
    scene.sql("INSERT INTO DATABASECHANGELOGLOCK (ID, LOCKED) VALUES (1, FALSE), (1, FALSE)")?;
    for options in ["", "--strategy table"] {
        scene.run(options, "true").exits(69)?.says("has 2 rows with ID 1")?;
        assert_eq!(scene.sql("SELECT count(LOCKEDBY) FROM DATABASECHANGELOGLOCK")?, "0");
    }
    Ok(())
}

fn a_full_temporary_folder_is_named(scene: &Scene) -> Result<()> {
    scene.require_unshare("-Urm", "mkdir full && mount -t tmpfs none full")?;
    let script = "mount -t tmpfs -o size=4k none full && head -c 4096 /dev/zero > full/zeros && \
                  TMPDIR=$PWD/full dblock run --liquibase -- true";
    let ended = scene.unshare("-Urm", script).env("DBLOCK_URL", scene.database.url()).exits(71)?;
    ended.says("full: No space left on device")?.says("TMPDIR").map(drop)
}

fn an_account_with_no_name_is_asked_for_a_user(scene: &Scene) -> Result<()> {
    let nameless = "--map-user=54321";
    scene.require_unshare(nameless, "true")?;
    let url = format!("postgres://127.0.0.1:{}", scene.server.port().unwrap_or_default());
    let status = scene.unshare(nameless, &format!("dblock status --url {url}"));
    status.exits(78)?.says("names no user").map(drop)
}
