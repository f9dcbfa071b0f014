//! A SQLite database is a file, which the work may copy, replace or remove.

use anyhow::Result;

use crate::harness::{Call, HOLD, SQLITE, Scene};

cases! {
    SQLITE =>
        a_database_that_the_work_replaces_is_whole,
        a_copy_that_the_work_makes_has_its_changes,
        a_missing_database_is_left_for_the_work_to_make,
        a_link_that_the_work_repoints_keeps_its_lock,
        a_row_lock_is_lost_with_its_file,
        a_success_is_recorded_in_the_file_that_is_there,
        a_file_with_two_hard_links_is_refused,
        a_file_that_is_mounted_by_itself_is_refused;
}

/// `sql FILE SCRIPT` prints what the script's last statement gives.
const SQL: &str = r#"sql() { python3 -c '
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
for statement in sys.argv[2].split(";"):
    rows = database.execute(statement).fetchall()
print(*[value for row in rows for value in row])
database.close()' "$@"; }; "#;

const OPTIONS: [&str; 4] = ["", "--lock job", "--once v1", "--lock job --token"];

fn sql(scene: &Scene, file: &str, script: &str) -> Result<String> {
    let output = scene.shell(&format!("{SQL} sql {file} '{script}'")).exits(0)?.output;
    Ok(output.trim().to_owned())
}

fn create(scene: &Scene, file: &str, table: &str) -> Result<()> {
    scene.shell(&format!("rm -f {file}")).exits(0)?;
    let fill = format!("CREATE TABLE {table} AS SELECT zeroblob(50000) AS n");
    sql(scene, file, &format!("PRAGMA journal_mode = WAL; {fill}")).map(drop)
}

fn run(scene: &Scene, options: &str, script: &str) -> Call {
    scene.run(&format!("--url sqlite:app.db {options}"), &format!("{SQL} {script}"))
}

fn a_database_that_the_work_replaces_is_whole(scene: &Scene) -> Result<()> {
    for options in OPTIONS {
        for program in ["mv", "cp"] {
            create(scene, "app.db", "old")?;
            create(scene, "new.db", "new")?;
            run(scene, options, &format!("{program} new.db app.db")).exits(0)?;
            assert_eq!(sql(scene, "app.db", "PRAGMA integrity_check")?, "ok");
            assert_eq!(sql(scene, "app.db", "SELECT length(n) FROM new")?, "50000");
        }
    }
    Ok(())
}

fn a_copy_that_the_work_makes_has_its_changes(scene: &Scene) -> Result<()> {
    for options in OPTIONS {
        create(scene, "app.db", "old")?;
        run(scene, options, "sql app.db 'CREATE TABLE new (n)' && cp app.db copy.db").exits(0)?;
        assert_eq!(sql(scene, "copy.db", "SELECT count(*) FROM new")?, "0");
    }
    Ok(())
}

fn a_missing_database_is_left_for_the_work_to_make(scene: &Scene) -> Result<()> {
    for options in ["", "--lock job", "--once v1"] {
        run(scene, options, "test ! -e app.db && exit 3").exits(3)?;
        run(scene, options, "test ! -e app.db").exits(0)?;
    }
    let holder = run(scene, "--once v2", &format!("sql app.db 'CREATE TABLE new (n)'; {HOLD}"));
    let holder = holder.holding()?;
    scene.bare("history --url sqlite:app.db").exits(0)?.prints("running")?.prints("failed")?;
    holder.end(0)?;
    run(scene, "--once v2", "false").exits(0)?;
    // Its success goes with what it has made.
    run(scene, "", "rm app.db").exits(0)?;
    run(scene, "--once v2", "false").exits(1).map(drop)
}

fn a_row_lock_is_lost_with_its_file(scene: &Scene) -> Result<()> {
    for strategy in ["table", "table --heartbeat", "lease"] {
        create(scene, "app.db", "old")?;
        let options = format!("--lock job --strategy {strategy} --heartbeat-rate 200ms");
        let holder = run(scene, &options, &format!("rm app.db; {HOLD}")).start()?;
        holder.exits(74)?.says("lost")?;
    }
    Ok(())
}

fn a_success_is_recorded_in_the_file_that_is_there(scene: &Scene) -> Result<()> {
    create(scene, "app.db", "old")?;
    run(scene, "--once v1", "rm app.db; sql app.db 'CREATE TABLE new (n)'").exits(0)?;
    run(scene, "--once v1", "false").exits(0).map(drop)
}

fn a_file_with_two_hard_links_is_refused(scene: &Scene) -> Result<()> {
    create(scene, "app.db", "old")?;
    scene.shell("ln app.db other.db").exits(0)?;
    run(scene, "", "true").exits(69)?.says("hard link")?;
    run(scene, "--strategy table", "true").exits(0).map(drop)
}

fn a_file_that_is_mounted_by_itself_is_refused(scene: &Scene) -> Result<()> {
    create(scene, "app.db", "old")?;
    let (flags, mount) =
        ("--map-root-user --mount", "touch inner.db; mount --bind app.db inner.db");
    scene.require_unshare(flags, mount)?;
    let script = format!("{mount}; dblock run --url sqlite:inner.db -- true");
    scene.unshare(flags, &script).exits(69)?.says("mounted by itself").map(drop)
}

fn a_link_that_the_work_repoints_keeps_its_lock(scene: &Scene) -> Result<()> {
    create(scene, "v1.db", "old")?;
    scene.shell("ln -s v1.db app.db").exits(0)?;
    let switch = format!("cp v1.db v2.db; ln -sfn v2.db app.db; {HOLD}");
    let holder = run(scene, "--once v2", &switch).holding()?;
    for file in ["app.db", "v1.db"] {
        scene.run(&format!("--url sqlite:{file} --no-wait"), "true").exits(75)?;
    }
    holder.end(0)?;
    run(scene, "--once v2", "false").exits(0).map(drop)
}
