//! Work that the database itself judges: a procedure that adds 50 to an account if it has 100.
//!
//! Its first call stays between its look and its write until the test lets it go on. Later ones do not.

use anyhow::{Context, Result, ensure};
use dblock_conformance::servers::Family;

use crate::harness::{Run, Scene, until};

const POSTGRES: &[&str] = &[
    "CREATE SCHEMA judge",
    "CREATE TABLE judge.account AS SELECT 100 AS total, 0 AS overlaps_seen, 0 AS by_call",
    "CREATE TABLE judge.gate AS SELECT 1 AS state",
    "CREATE TABLE judge.neighbours (n int)",
    "CREATE PROCEDURE judge.work() LANGUAGE plpgsql AS $$
    DECLARE this_call int := state FROM judge.gate; is_due bool := total = 100 FROM judge.account;
    BEGIN
        IF NOT pg_try_advisory_lock(7) THEN UPDATE judge.account SET overlaps_seen = 1; END IF;
        WHILE this_call = 1 AND state < 3 FROM judge.gate LOOP PERFORM pg_sleep(0.05); END LOOP;
        UPDATE judge.account SET total = total + 50, by_call = this_call WHERE is_due;
        PERFORM pg_advisory_unlock(7);
    END $$",
];

/// The gate is in no transaction, so a call sees it change.
const MYSQL: &[&str] = &[
    "CREATE TABLE account AS SELECT 100 AS total, 0 AS overlaps_seen, 0 AS by_call",
    "CREATE TABLE gate (state int) ENGINE = MEMORY",
    "INSERT INTO gate VALUES (1)",
    "CREATE TABLE neighbours (n int)",
    "CREATE PROCEDURE work() BEGIN
        DECLARE this_call, is_due, now_state int;
        SELECT state INTO this_call FROM gate;
        SELECT total = 100 INTO is_due FROM account;
        IF NOT GET_LOCK(DATABASE(), 0) THEN UPDATE account SET overlaps_seen = 1; END IF;
        SET now_state = this_call;
        WHILE this_call = 1 AND now_state < 3 DO
            DO SLEEP(0.05);
            SELECT state INTO now_state FROM gate;
        END WHILE;
        UPDATE account SET total = total + 50, by_call = this_call WHERE is_due;
        DO RELEASE_LOCK(DATABASE());
    END",
];

pub struct Ledger<'a> {
    scene: &'a Scene<'a>,
    /// On PostgreSQL the default schema stays empty, as Prisma needs it.
    schema: &'static str,
}

#[derive(Debug, PartialEq)]
pub enum FirstCall {
    Undone,
    Committed,
}

impl<'a> Ledger<'a> {
    pub fn create(scene: &'a Scene) -> Result<Self> {
        let (statements, schema) =
            if scene.family == Family::Postgres { (POSTGRES, "judge.") } else { (MYSQL, "") };
        scene.make_new()?;
        statements.iter().try_for_each(|statement| scene.sql(statement).map(drop))?;
        Ok(Self { scene, schema })
    }

    pub fn call(&self) -> String {
        format!("CALL {}work()", self.schema)
    }

    pub fn table(&self, name: &str) -> String {
        format!("{}{name}", self.schema)
    }

    pub fn is_called(&self) -> Result<bool> {
        let held = if self.scene.family == Family::Postgres {
            "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database \
             WHERE objid = 7 AND locktype = 'advisory' AND datname = current_database()"
        } else {
            "SELECT IS_USED_LOCK(DATABASE()) IS NOT NULL"
        };
        Ok(self.scene.sql(held)? == "1")
    }

    fn set_gate(&self, state: u8) -> Result<()> {
        self.scene.sql(&format!("UPDATE {} SET state = {state}", self.table("gate"))).map(drop)
    }

    pub fn until_called_by(&self, run: &mut Run) -> Result<()> {
        run.until("the call", |_| self.is_called())?;
        self.set_gate(2)
    }

    /// Lets the first call go on once `successor` has ended or is held back, and judges the outcome.
    pub fn judge(&self, mut successor: Run) -> Result<FirstCall> {
        until("the successor to end or to be held back", || {
            Ok(successor.errors().contains("is not free yet")
                || successor.child.try_wait()?.is_some())
        })
        .with_context(|| successor.errors())?;
        self.set_gate(3)?;
        let log = successor.exits(0)?.errors;
        until("every call to end", || Ok(!self.is_called()?))?;
        let read =
            |column| self.scene.sql(&format!("SELECT {column} FROM {}", self.table("account")));
        ensure!(read("total")? == "150", "the account has {}\n{log}", read("total")?);
        ensure!(read("overlaps_seen")? == "0", "two calls ran at once\n{log}");
        Ok(if read("by_call")? == "1" { FirstCall::Committed } else { FirstCall::Undone })
    }
}
