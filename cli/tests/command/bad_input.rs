//! Bad input gets one error that names the setting, before anything is locked or run.

use anyhow::Result;

use crate::harness::{EACH_KIND, HOLD, SQLITE, Scene};

cases! {
    SQLITE => bad_flags_give_2, bad_settings_give_78;
    EACH_KIND => odd_names_stay_text;
}

fn bad_flags_give_2(scene: &Scene) -> Result<()> {
    let long = format!("--lock {}", "x".repeat(201));
    let many = (0..1001).map(|n| format!("--lock {n} ")).collect::<String>();
    let refusals = [
        ("--wait soon", "bad wait"),
        ("--wait 10M", "minutes or months"),
        ("--wait PT4M", "such as 500ms"),
        ("--ttl 18446744073709551615s1000ms", "bad ttl"),
        ("--wait 30", "bad wait"),
        ("--wait=-1s", "bad wait"),
        ("--wait 1s --no-wait", "--no-wait"),
        ("--strategy row", "bad strategy"),
        ("--heartbeat-timeout 999ms", "bad heartbeat-timeout"),
        ("--heartbeat-rate 11s", "bad heartbeat-rate"),
        ("--ttl 99999y", "bad ttl"),
        ("--conflict-exit-code 256", "bad conflict-exit-code"),
        ("--lock=", "bad lock"),
        ("--lock a\x1b[2J", "bad lock"),
        (&long, "bad lock"),
        (&many, "bad lock"),
        ("--lock changelog --lock a", "bad lock"),
        ("--owner a\x07", "bad owner"),
        ("--table=", "bad table"),
        ("--shared", "bad shared"),
        ("--token", "bad token"),
        ("--lock a --slots 0", "bad slots"),
        ("--lock a --slots -1", "bad slots"),
        ("--lock a --slots 1001", "bad slots"),
        ("--lock a --slots 2 --shared", "bad slots"),
        ("--lock a --token --shared", "bad token"),
        ("--strategy lease", "bad strategy"),
        ("--strategy table --no-report", "bad no-report"),
        ("--liquibase --lock a", "bad liquibase"),
        ("--liquibase --strategy table", "bad liquibase"),
        ("--liquibase --no-report", "bad liquibase"),
        ("--liquibase --ignore-table-lock", "bad liquibase"),
        ("--unless=", "bad unless"),
        ("--wiat 1s", "--wait"),
    ];
    for (options, message) in refusals {
        let run = scene.bare(&format!("run --url sqlite:new.db {options} -- touch ran"));
        let ended = run.env("DBLOCK_UNLESS", "touch ran").exits(2)?.says(message)?;
        assert!(ended.errors.matches("error:").count() == 1 && !ended.errors.contains('\x1b'));
    }
    scene.dblock("run touch ran").exits(2)?.says("-- <COMMAND>")?;
    scene.dblock("run --").exits(2)?;
    scene.dblock("").exits(2)?;
    assert!(!scene.has("ran") && !scene.has("new.db"));
    Ok(())
}

fn bad_settings_give_78(scene: &Scene) -> Result<()> {
    let refusals = [
        ("DBLOCK_URL", "redis://cache", "bad url"),
        ("DBLOCK_URL", "sqlite::memory:", "bad url"),
        ("DBLOCK_WAIT", "soon", "bad wait"),
        ("DBLOCK_NO_WAIT", "perhaps", "bad no-wait"),
        ("DBLOCK_HEARTBEAT_TIMEOUT", "1ms", "bad heartbeat-timeout"),
        ("DBLOCK_SHARED", "true", "bad shared"),
    ];
    for (name, value, message) in refusals {
        let run = scene.run("", "touch ran").env(name, value);
        run.exits(78)?.says(message)?.says(&format!("set by {name}"))?;
    }
    scene.run("", "touch ran").env("DBLOCK_LOCK", "a").exits(78)?.says("give --lock")?;
    scene.bare("run -- touch ran").exits(78)?.says("give --url")?;
    assert!(!scene.has("ran") && !scene.has_lock_table());
    Ok(())
}

fn odd_names_stay_text(scene: &Scene) -> Result<()> {
    let odd = "é'\"`\\; DROP TABLE x; -- $(touch ran) %s ?";
    let options = ["--lock", odd, "--owner", odd];
    let _named = scene.dblock("run").args(options).args(["--", "sh", "-c", HOLD]).holding()?;
    let holders = scene.holders()?;
    assert_eq!([&holders[0]["lock"], &holders[0]["owner"]], [odd, odd]);

    let _changelog = scene.run("", HOLD).env("DBLOCK_TABLE", odd).holding()?;
    scene.run("--no-wait", "true").env("DBLOCK_TABLE", odd).exits(75)?.says("pid")?;
    assert!(!scene.has("ran"));
    Ok(())
}
