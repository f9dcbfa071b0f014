//! Finds out whether a claim could create and write its tables, without changing them.

use super::check::{Check, Verdict, check, failed};
use crate::adapter::{Fault, FaultKind, Statement, Table};
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::rows::{named, runs, sql, tokens};
use crate::session::bounded::BoundedSession;
use crate::strategy::contract::Strategy;

const NAMED_COLUMNS: &str = "lock_id, slot, lock_name, lockedby, heartbeat, expires_ms";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Changelog,
    Named,
    Tokens,
    Runs,
}

/// What one table is to the lock under diagnosis.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Unused,
    /// The lock goes on with a warning if it may not write there.
    Report,
    Needed,
}

struct Usage {
    kind: Kind,
    table: Table,
    role: Role,
    may_create_schema: bool,
    is_refreshed: bool,
}

pub(super) async fn check_all(
    session: &mut BoundedSession,
    settings: &Settings,
    strategy: &dyn Strategy,
    plan: &Plan,
) -> Result<Vec<Check>, Fault> {
    let name = &plan.names[0];
    let own_kind = if name.is_changelog() { Kind::Changelog } else { Kind::Named };
    let mut tables = vec![
        (Kind::Changelog, session.scope.table.clone()),
        (Kind::Named, sql::own_table(session, named::TABLE)),
        (Kind::Tokens, sql::own_table(session, tokens::TABLE)),
    ];
    if plan.journal.is_some() {
        tables.push((Kind::Runs, sql::own_table(session, runs::TABLE)));
    }
    let mut checks = Vec::new();
    for (kind, table) in tables {
        let is_own = kind == own_kind && settings.reports();
        let is_asked_for = kind == Kind::Runs || (kind == Kind::Tokens && plan.token);
        let role = if is_asked_for || (is_own && strategy.needs_row(name)) {
            Role::Needed
        } else if is_own {
            Role::Report
        } else {
            Role::Unused
        };
        let may_create_schema = match kind {
            Kind::Changelog => false,
            Kind::Named => plan.may_create_schema || settings.config.table_schema.is_some(),
            Kind::Tokens | Kind::Runs => true,
        };
        let is_refreshed = !strategy.rests_on_native_lock() && settings.config.heartbeat;
        let usage = Usage { kind, table, role, may_create_schema, is_refreshed };
        checks.push(usage.check(session).await?);
    }
    Ok(checks)
}

impl Usage {
    async fn check(&self, session: &mut BoundedSession) -> Result<Check, Fault> {
        let name = session.dialect.qualify(&self.table);
        let tried = if sql::exists(session, &self.table).await? {
            self.try_to_use(session, &name).await.map(|()| "exists")
        } else {
            let tried = self.try_to_create(session).await;
            let tried = tried.map_err(|fault| fault.context(format!("{name} cannot be created")));
            tried.map(|()| "will be created on first use")
        };
        match tried {
            Ok(state) => Ok(check("table", Verdict::Ok, format!("{name} {state}"))),
            Err(fault) if session.in_doubt() => Err(fault),
            Err(fault) if self.is_fatal(&fault) => Ok(failed("table", fault)),
            Err(fault) => Ok(check("table", Verdict::Warning, fault.to_string())),
        }
    }

    fn is_fatal(&self, fault: &Fault) -> bool {
        match self.role {
            Role::Unused => false,
            // A run waits for a table that is blocked.
            _ if fault.kind == FaultKind::Contended => false,
            Role::Report => !fault.leaves_no_row(),
            Role::Needed => true,
        }
    }

    async fn try_to_create(&self, session: &mut BoundedSession) -> Result<(), Fault> {
        sql::needs_schema(session, &self.table, self.may_create_schema).await?;
        match session.creation_obstacle(&self.table).await? {
            Some(obstacle) => Err(Fault::new(FaultKind::Denied, obstacle)),
            None => Ok(()),
        }
    }

    async fn try_to_use(&self, session: &mut BoundedSession, name: &str) -> Result<(), Fault> {
        let Err(mut fault) = self.rehearse(session, name).await else { return Ok(()) };
        if fault.kind != FaultKind::Denied {
            return Err(fault.context(format!("{name} cannot be used")));
        }
        if fault.remedy.is_none() {
            let grantee = &session.server().grantee;
            fault.message +=
                &format!("; GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO {grantee}");
        }
        Err(fault.context(format!("{name} may not be used")))
    }

    /// The server checks the rights and columns for each statement, though none matches a row.
    async fn rehearse(&self, session: &mut BoundedSession, name: &str) -> Result<(), Fault> {
        let insert = |columns: &str| {
            format!("INSERT INTO {name} ({columns}) SELECT {columns} FROM {name} WHERE 1 = 0")
        };
        let update = |columns: &str| {
            let assignments = columns.split(", ").map(|column| format!("{column} = {column}"));
            format!("UPDATE {name} SET {} WHERE 1 = 0", assignments.collect::<Vec<_>>().join(", "))
        };
        let delete = format!("DELETE FROM {name} WHERE 1 = 0");
        let mut writes = Vec::new();
        match self.kind {
            Kind::Changelog => {
                let row_one = Statement::new(format!("SELECT ID FROM {name} WHERE ID = 1"), &[]);
                if session.query(&row_one).await?.is_empty() {
                    writes.push(insert("ID, LOCKED"));
                }
                writes.push(update("LOCKED, LOCKGRANTED, LOCKEDBY"));
            }
            Kind::Named => {
                writes.extend([insert(NAMED_COLUMNS), delete]);
            }
            Kind::Tokens => writes.extend([insert("lock_id, token"), update("token")]),
            Kind::Runs => writes.extend([
                insert(runs::COLUMNS),
                update("outcome, ended_ms, exit_code"),
                delete,
            ]),
        }
        for write in writes {
            session.execute(&Statement::new(write, &[])).await?;
        }
        if !self.is_refreshed || matches!(self.kind, Kind::Tokens | Kind::Runs) {
            return Ok(());
        }
        match session.execute(&Statement::new(update("heartbeat"), &[])).await {
            Err(fault) if fault.kind == FaultKind::MissingColumn => {
                try_to_alter(session, name).await
            }
            outcome => outcome.map(drop),
        }
    }
}

/// The server checks the right to add a column before it finds that this one is there already.
async fn try_to_alter(session: &mut BoundedSession, name: &str) -> Result<(), Fault> {
    let text = session.dialect.ascii_type(255);
    let add_twice = Statement::new(format!("ALTER TABLE {name} ADD LOCKEDBY {text}"), &[]);
    match session.execute(&add_twice).await {
        Err(fault) if fault.kind != FaultKind::Exists => Err(fault
            .context("the heartbeat column cannot be added")
            .with_help(format!("have its owner run ALTER TABLE {name} ADD heartbeat {text}"))),
        _ => Ok(()),
    }
}
