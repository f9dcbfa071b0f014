//! dblock reads Liquibase's settings as Liquibase does.

use anyhow::Result;
use dblock_conformance::servers::Family;

use super::{set_up, wrapped};
use crate::harness::{NETWORK, SQLITE, Scene};
use crate::settings::resolved;

cases! {
    NETWORK => both_use_the_same_schemas_and_table, another_program_takes_the_same_lock_from_any_folder;
    SQLITE =>
        both_choose_the_same_database,
        properties_as_people_save_them,
        the_wait_and_the_lock_service_keys_are_honoured,
        turning_liquibases_lock_off_leaves_other_locks_on,
        mavens_properties_are_read,
        dblocks_own_table_and_owner_do_not_apply;
}

/// Each source that should win names `right`. SQLite's files show what each side opened.
fn both_choose_the_same_database(scene: &Scene) -> Result<()> {
    const WRONG: &str = "jdbc:sqlite:wrong.db";
    const RIGHT: &str = "jdbc:sqlite:right.db";
    let property = |url| format!("-Dliquibase.command.url={url}");
    let set_ups = [
        (format!("liquibase.command.history.url={RIGHT}"), format!("--url {WRONG}"), vec![]),
        (
            format!("url={WRONG}"),
            format!("--url={RIGHT}"),
            vec![("JAVA_TOOL_OPTIONS", property(WRONG))],
        ),
        (
            String::new(),
            String::new(),
            vec![("JAVA_TOOL_OPTIONS", property(RIGHT)), ("LIQUIBASE_COMMAND_URL", WRONG.into())],
        ),
        (format!("url={WRONG}"), "--defaults-file other.properties".into(), vec![]),
        (
            format!(
                "liquibase.command.url={RIGHT}\nurl={WRONG}\nliquibase.url={WRONG}\nliquibase.command.update.url={WRONG}"
            ),
            String::new(),
            vec![("LIQUIBASE_URL", WRONG.into()), ("LIQUIBASE_COMMAND_URL", String::new())],
        ),
    ];
    scene.write("other.properties", format!("url={WRONG}"))?;
    scene.write("other.local.properties", format!("URL : {RIGHT}  \r\n"))?;
    for (file, flags, variables) in set_ups {
        scene.write("liquibase.properties", &file)?;
        let call = wrapped(scene, &format!("{flags} history"))?.env("DBLOCK_URL", WRONG);
        variables.iter().fold(call, |call, (name, value)| call.env(name, value)).exits(0)?;
        let opened = scene.shell("echo *.db*; rm *.db*").exits(0)?.output;
        assert_eq!(opened, "right.db right.db.dblock\n", "{file} {flags} {variables:?}");
    }
    Ok(())
}

fn both_use_the_same_schemas_and_table(scene: &Scene) -> Result<()> {
    let (meta, user) = (format!("{}_meta", scene.database.name()), scene.database.user());
    let grant = match scene.family {
        Family::Postgres => format!("GRANT ALL ON SCHEMA {meta} TO {user}"),
        _ => format!("GRANT ALL ON {meta}.* TO {user}"),
    };
    for statement in [format!("CREATE SCHEMA {meta}"), grant] {
        scene.runtime.block_on(scene.database.admin_sql(&statement))?;
    }
    set_up(scene, &["SELECT * FROM missing"])?;
    let lines = format!("liquibaseSchemaName={meta}\ndatabaseChangeLogLockTableName=My_Lock\n");
    scene.write("liquibase.properties", scene.read("liquibase.properties") + &lines)?;
    wrapped(scene, "update")?.exits(1)?.says("missing")?;
    let tables = format!(
        "SELECT count(*) FROM information_schema.tables WHERE lower(table_name) LIKE '%lock'
         AND table_schema IN ('{meta}', 'public', '{}')",
        scene.database.name()
    );
    assert_eq!(scene.sql(&tables)?, "1");
    assert_eq!(scene.sql(&format!("SELECT count(*) FROM {meta}.My_Lock"))?, "1");
    Ok(())
}

fn another_program_takes_the_same_lock_from_any_folder(scene: &Scene) -> Result<()> {
    let (_holder, url) = (scene.holder("")?, scene.database.url());
    for text in [
        "url=jdbc:sqlite:other.db",
        "defaultSchemaName=other",
        "databaseChangeLogLockTableName=other",
        "liquibase.lockservice.enabled=false",
        "searchPath=C:\\users",
    ] {
        scene.write("liquibase.properties", text)?;
        for name in ["DATABASE_URL", "DBLOCK_URL"] {
            scene.bare("run --no-wait -- true").env(name, url).exits(75)?;
        }
    }
    Ok(())
}

fn properties_as_people_save_them(scene: &Scene) -> Result<()> {
    let files: [&[u8]; 8] = [
        b"defaultSchemaName=caf\xe9",
        b"# ours\r\n! also\r\n\r\n  defaultSchemaName : caf\\u00e9  \r\n",
        b"DEFAULTSCHEMANAME\tcaf\\u00E9\r",
        b"default-schema-name = ca\\\r\n    f\xe9\n",
        b"liquibase.command.defaultSchemaName:caf\xe9",
        b"defaultSchemaName=old\n#defaultSchemaName=older\ndefaultSchemaName=caf\xe9\n",
        b"searchPath=C:\\work\\db\ndefaultSchemaName=caf\xe9",
        b"\xef\xbb\xbf# saved by Notepad\r\ndefaultSchemaName=caf\xe9",
    ];
    for bytes in files {
        scene.write("liquibase.properties", bytes)?;
        let schema = resolved(scene.dblock("doctor --liquibase"), "schema")?;
        assert!(schema.starts_with("café from "), "{schema:?} from {}", bytes.escape_ascii());
    }
    for text in ["\nsearchPath=C:\\users", "\npassword=\\ud83d\\ude00"] {
        scene.write("liquibase.properties", text)?;
        scene
            .dblock("status --liquibase")
            .exits(78)?
            .says("liquibase.properties: line 2 has a \\u escape")?;
    }
    Ok(())
}

fn the_wait_and_the_lock_service_keys_are_honoured(scene: &Scene) -> Result<()> {
    let text = "changeLogLockWaitTimeInMinutes=0\nliquibase.lockservice.heartbeat.enabled=TRUE\n\
        liquibase.lockservice.heartbeat.rate=2\nliquibase.lockservice.heartbeat.timeout=9";
    scene.write("liquibase.properties", text)?;
    for (name, value) in
        [("heartbeat", "TRUE"), ("heartbeat-rate", "2s"), ("heartbeat-timeout", "9s")]
    {
        assert!(
            resolved(scene.dblock("doctor --liquibase"), name)?
                .starts_with(&format!("{value} from"))
        );
    }
    let _holder = scene.holder("")?;
    scene.run("--liquibase", "true").exits(75)?.says("is busy")?;
    let name = "LIQUIBASE_CHANGELOG_LOCK_WAIT_TIME_IN_MINUTES";
    let refused = scene.run("--liquibase", "true").env(name, "5m").exits(78)?;
    refused.says("a whole number of minutes")?.says(&format!("set by {name}")).map(drop)
}

fn turning_liquibases_lock_off_leaves_other_locks_on(scene: &Scene) -> Result<()> {
    let _holders = (scene.holder("")?, scene.holder("--lock a")?);
    scene.write("liquibase.properties", "liquibase.lockservice.enabled=false")?;
    scene.run("--no-wait --liquibase", "true").exits(0)?;
    scene.run("--no-wait --lock a", "true").exits(75)?;

    scene.write("liquibase.properties", "url=offline:postgresql")?;
    scene.run("--no-wait --liquibase", "true").exits(0)?;
    scene.run("--no-wait", "true").exits(75).map(drop)
}

fn mavens_properties_are_read(scene: &Scene) -> Result<()> {
    scene.write("maven.properties", "url=jdbc:sqlite:right.db")?;
    let flags =
        "-Dliquibase.propertyFile=maven.properties -Dliquibase.databaseChangeLogLockTableName=T";
    scene.bare(&format!("run --liquibase -- true {flags} liquibase:update")).exits(0)?;
    scene.shell("grep -q 'CREATE TABLE.*\"T\"' right.db").exits(0).map(drop)
}

fn dblocks_own_table_and_owner_do_not_apply(scene: &Scene) -> Result<()> {
    scene.make_new()?;
    set_up(scene, &[])?;
    scene.write("dblock.toml", "table = 'other'")?;
    std::os::unix::fs::symlink("/bin/true", scene.path("liquibase"))?;
    scene.bare("run --owner me -- ./liquibase update").exits(0)?.says("--owner has no effect")?;
    assert_eq!(
        scene.sql("SELECT group_concat(name) FROM sqlite_master WHERE type = 'table'")?,
        "DATABASECHANGELOGLOCK"
    );
    Ok(())
}
