//! Wrapping a real, unmodified Liquibase.

mod driver_file;
mod elsewhere;
mod fleet;
mod journal;
mod others;
mod own_table;
mod scripts;
mod settings;
mod untagged;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use dblock_conformance::servers::{Family, java, liquibase, slf4j};

pub use self::elsewhere::Stray;
use crate::harness::{Call, Case, Run, Scene};

pub fn cases() -> Vec<Case> {
    [
        fleet::cases(),
        driver_file::cases(),
        settings::cases(),
        scripts::cases(),
        elsewhere::cases(),
        others::cases(),
        own_table::cases(),
        journal::cases(),
        untagged::cases(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Gives a program the Java options that make Liquibase start quickly, and work on SQLite.
pub fn with_java(call: Call) -> Result<Call> {
    let options = format!("{} -Xbootclasspath/a:{}", java::OPTIONS.join(" "), slf4j()?.display());
    Ok(call.env("JAVA_OPTS", options).env("LANG", "C.UTF-8"))
}

/// Lays out Liquibase 5 as its distribution does, with `jars` in its `lib`. Gives the launcher.
pub fn install(scene: &Scene, jars: &[&str]) -> Result<PathBuf> {
    let home = scene.path("liquibase-5");
    fs::create_dir_all(home.join("internal/lib"))?;
    fs::create_dir(home.join("lib"))?;
    symlink(java::jar(java::NEWEST)?, home.join("internal/lib/liquibase-core.jar"))?;
    for entry in fs::read_dir(java::jar("shared")?)? {
        let entry = entry?;
        symlink(entry.path(), home.join("internal/lib").join(entry.file_name()))?;
    }
    for name in jars {
        symlink(java::jar(name)?, home.join("lib").join(name))?;
    }
    // A script that this process has written could still be open in a child of another test.
    scene.call("cp").args([liquibase()?, home.clone()]).exits(0)?;
    Ok(home.join("liquibase"))
}

fn stock(scene: &Scene, words: &str) -> Result<Call> {
    with_java(scene.call(liquibase()?).args(words.split_whitespace()))
}

/// dblock is given no settings of its own.
fn wrapped(scene: &Scene, words: &str) -> Result<Call> {
    with_java(scene.bare("run --").args([liquibase()?]).args(words.split_whitespace()))
}

/// Writes `liquibase.properties`, and a changelog with a changeset for each statement. Under
/// `strict`, Liquibase fails if dblock sets a variable that it does not know.
pub fn set_up(scene: &Scene, statements: &[&str]) -> Result<()> {
    let database = &scene.database;
    let properties = format!(
        "liquibase.command.url: {}\nliquibase.command.username: {}\n\
         liquibase.command.password: {}\nliquibase.command.changelogFile: changelog.sql\n\
         changelogLockPollRate: 1\nstrict: true\n",
        database.jdbc_url(),
        database.user(),
        database.password()
    );
    scene.write("liquibase.properties", properties)?;
    let changeset =
        |(n, statement)| format!("--changeset test:{n} runInTransaction:false\n{statement};\n");
    let changesets = statements.iter().enumerate().map(changeset).collect::<String>();
    scene.write("changelog.sql", format!("--liquibase formatted sql\n{changesets}"))
}

/// A procedure that loops in the server until it is told to finish, and then applies its change.
/// It never notices that its client is dead.
pub struct Work<'a>(&'a Scene<'a>);

impl<'a> Work<'a> {
    pub fn set_up(scene: &'a Scene) -> Result<Self> {
        for table in ["started", "finish", "applied"] {
            scene.sql(&format!("CREATE TABLE {table} (n INT)"))?;
        }
        let definition = match scene.family {
            Family::Postgres => {
                "LANGUAGE plpgsql AS $$ BEGIN
                 INSERT INTO started VALUES (pg_backend_pid()); COMMIT;
                 WHILE NOT EXISTS (SELECT * FROM finish) LOOP PERFORM pg_sleep(0.05); END LOOP;
                 INSERT INTO applied VALUES (1); END $$"
            }
            _ => {
                "BEGIN INSERT INTO started VALUES (CONNECTION_ID());
                 WHILE NOT EXISTS (SELECT * FROM finish) DO DO SLEEP(0.05); END WHILE;
                 INSERT INTO applied VALUES (1); END"
            }
        };
        scene.sql(&format!("CREATE PROCEDURE slow_change() {definition}"))?;
        set_up(scene, &["CALL slow_change()"]).map(|()| Self(scene))
    }

    pub fn count(&self, table: &str) -> Result<u32> {
        Ok(self.0.sql(&format!("SELECT count(*) FROM {table}"))?.parse()?)
    }

    /// Starts `call`, and returns when the procedure has been entered `times` in all.
    pub fn started_by(&self, call: Call, times: u32) -> Result<Run> {
        let mut run = call.start()?;
        run.until("the changeset to start", |_| Ok(self.count("started")? == times))?;
        Ok(run)
    }

    /// How many of the sessions that entered the procedure are still there.
    pub fn running(&self) -> Result<u32> {
        self.count(match self.0.family {
            Family::Postgres => "started JOIN pg_stat_activity ON pid = n",
            _ => "started JOIN information_schema.processlist ON id = n",
        })
    }

    pub fn finish(&self) -> Result<()> {
        self.0.sql("INSERT INTO finish VALUES (1)").map(drop)
    }
}
