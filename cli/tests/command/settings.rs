//! Where settings come from, and files as people save them.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::harness::{Call, SQLITE, Scene};

cases! {
    SQLITE =>
        each_source_outranks_the_next,
        a_files_settings_reach_the_lock,
        a_variable_can_turn_a_switch_off,
        variables_may_be_empty_or_come_from_windows,
        toml_as_people_save_it,
        a_bad_file_is_named_with_its_key_or_line,
        a_file_over_one_megabyte_is_refused;
}

/// What `doctor --json` says of one setting, as `value from source`.
pub fn resolved(doctor: Call, name: &str) -> Result<String> {
    let mut doctor = doctor.args(["--json"]);
    let ended = doctor.0.output()?;
    let report: Value = serde_json::from_slice(&ended.stdout)
        .with_context(|| String::from_utf8_lossy(&ended.stderr).into_owned())?;
    let mut settings = report["settings"].as_array().into_iter().flatten();
    let Some(setting) = settings.find(|setting| setting["name"] == name) else {
        return Ok(String::new());
    };
    let text = |field| setting[field].as_str().unwrap_or_default();
    Ok(format!("{} from {}", text("value"), text("source")))
}

fn each_source_outranks_the_next(scene: &Scene) -> Result<()> {
    let doctor =
        |words: &str| scene.bare(&format!("doctor {words}")).env("DATABASE_URL", "sqlite:e");
    scene.write("liquibase.properties", "url: jdbc:sqlite:d")?;
    assert_eq!(
        resolved(scene.bare("doctor"), "url")?,
        "jdbc:sqlite:d from url in liquibase.properties"
    );
    assert_eq!(resolved(doctor(""), "url")?, "sqlite:e from DATABASE_URL");
    scene.write("dblock.toml", "url = 'sqlite:c'")?;
    assert_eq!(resolved(doctor(""), "url")?, "sqlite:c from url in dblock.toml");
    let doctor = |words| doctor(words).env("DBLOCK_URL", "sqlite:b");
    assert_eq!(resolved(doctor(""), "url")?, "sqlite:b from DBLOCK_URL");
    assert_eq!(resolved(doctor("--url sqlite:a"), "url")?, "sqlite:a from --url");

    assert_eq!(
        resolved(doctor("--liquibase"), "url")?,
        "jdbc:sqlite:d from url in liquibase.properties"
    );
    assert_eq!(resolved(doctor("--liquibase --url sqlite:a"), "url")?, "sqlite:a from --url");
    assert_eq!(resolved(doctor(""), "wait")?, "5m from default");
    Ok(())
}

fn a_files_settings_reach_the_lock(scene: &Scene) -> Result<()> {
    let url = scene.database.url();
    let text = format!(
        "url = '{url}'\ntable = 'my lock'\nowner = 'from-file'\nno-wait = true\nconflict-exit-code = 9"
    );
    scene.write("other.toml", text)?;
    let _holder = scene.holder("--config other.toml")?;
    assert!(scene.sql("SELECT LOCKEDBY FROM \"my lock\"")?.starts_with("from-file#"));
    scene.bare("run -- true").env("DBLOCK_CONFIG", "other.toml").exits(9)?;
    scene.run("--no-wait", "true").exits(0).map(drop)
}

fn a_variable_can_turn_a_switch_off(scene: &Scene) -> Result<()> {
    scene.leave_foreign_row("stock")?;
    scene.write("dblock.toml", "ignore-table-lock = true\nwait = '0s'")?;
    scene.run("", "true").exits(0)?;
    scene.run("", "true").env("DBLOCK_IGNORE_TABLE_LOCK", "False").exits(75).map(drop)
}

fn variables_may_be_empty_or_come_from_windows(scene: &Scene) -> Result<()> {
    let url = format!("\"{}\"\r", scene.database.url());
    let call = scene.bare("run -- true").env("DBLOCK_URL", url).env("DBLOCK_WAIT", "");
    call.env("DBLOCK_OWNER", "me\r").env("DBLOCK_STRATEGY", "Session ").exits(0)?;
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn toml_as_people_save_it(scene: &Scene) -> Result<()> {
    let clean = "owner = \"Zoë\"\nwait = \"1m 30s\"\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.to_owned(),
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{}", clean.trim_end()),
        "# ours\n\n\towner='Zoë'  # who\n  \"wait\"   =   '1m 30s'  \n\n".to_owned(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        scene.write("dblock.toml", bytes)?;
        assert_eq!(resolved(scene.dblock("doctor"), "owner")?, "Zoë from owner in dblock.toml");
        assert_eq!(resolved(scene.dblock("doctor"), "wait")?, "1m 30s from wait in dblock.toml");
    }
    Ok(())
}

fn a_bad_file_is_named_with_its_key_or_line(scene: &Scene) -> Result<()> {
    let files: [(&[u8], &str); 10] = [
        (
            b"heartbeat_timout = '3s'",
            "unknown key \"heartbeat_timout\"; the nearest is \"heartbeat-timeout\"",
        ),
        (b"URL = 'sqlite:a'", "unknown key \"URL\"; the nearest is \"url\""),
        (b"[dblock]\nwait = '1s'", "[dblock]"),
        (b"lock = 'a'", "give --lock"),
        (b"\nwait = 5m", "line 2"),
        (b"wait = '1s'\nwait = '2s'", "line 2"),
        (b"wait = 30", "bad wait: \"30\" is not a duration"),
        (b"heartbeat = 'maybe'", "bad heartbeat"),
        (b"owner = ['a']", "owner must be"),
        (b"owner = 'Zo\xeb'", "not UTF-8"),
    ];
    for (bytes, message) in files {
        scene.write("dblock.toml", bytes)?;
        scene.run("", "touch ran").exits(78)?.says("dblock.toml")?.says(message)?;
    }
    scene.run("--config missing.toml", "touch ran").exits(78)?.says("missing.toml")?;
    assert!(!scene.has("ran"));
    Ok(())
}

fn a_file_over_one_megabyte_is_refused(scene: &Scene) -> Result<()> {
    for name in ["dblock.toml", "liquibase.properties"] {
        scene.write(name, "#".repeat(1_000_001))?;
        scene.dblock("status --liquibase").exits(78)?.says(name)?.says("1 MB")?;
        scene.write(name, "#".repeat(1_000_000))?;
        scene.dblock("status --liquibase").exits(0)?;
    }
    scene.dblock("status --config /dev/zero").exits(78)?.says("1 MB").map(drop)
}
