//! Finds out whether a claim could create and write its tables, without changing them.

use super::check::{Check, Verdict, check, failed};
use crate::adapter::{Fault, FaultKind, Table};
use crate::job::runs;
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::rows::sql::{self, Sql};
use crate::rows::store::Store;
use crate::rows::{creation, named};
use crate::session::bounded::BoundedSession;
use crate::session::home::{LOCKS, RUNS, Subject, TOKENS};
use crate::strategy::contract::Strategy;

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
    is_refreshed: bool,
}

pub(super) async fn check_all(
    session: &mut BoundedSession,
    settings: &Settings,
    strategy: &dyn Strategy,
    plan: &Plan,
    is_recorded: bool,
) -> Result<Vec<Check>, Fault> {
    let subject = Subject::of(plan);
    session.find_home(if subject == Subject::Named { Subject::Changelog } else { subject }).await?;
    let store = Store::of(session, &plan.names[0]);
    let own_kind = if store.is_liquibases() { Kind::Changelog } else { Kind::Named };
    let mut tables =
        vec![(Kind::Named, session.own_table(LOCKS)), (Kind::Tokens, session.own_table(TOKENS))];
    if session.home.uses_liquibases_table {
        tables.insert(0, (Kind::Changelog, session.scope.table.clone()));
    }
    if is_recorded {
        tables.push((Kind::Runs, session.own_table(RUNS)));
    }
    let mut checks = Vec::new();
    for (kind, table) in tables {
        let is_own = kind == own_kind && settings.reports();
        let is_asked_for = kind == Kind::Runs || (kind == Kind::Tokens && plan.token);
        let role = if is_asked_for || (is_own && strategy.needs_row(&store)) {
            Role::Needed
        } else if is_own {
            Role::Report
        } else {
            Role::Unused
        };
        let is_refreshed =
            is_own && !strategy.policy().ends_with_session && settings.config.heartbeat;
        checks.push(Usage { kind, table, role, is_refreshed }.check(session).await?);
    }
    Ok(checks)
}

impl Usage {
    async fn check(&self, session: &mut BoundedSession) -> Result<Check, Fault> {
        let name = session.dialect.qualify(&self.table);
        let tried = if sql::or_if(FaultKind::Denied, session.has_table(&self.table).await, false)? {
            self.try_to_use(session, &name).await.map(|()| "exists")
        } else {
            let tried = self.try_to_create(session).await;
            tried.map_err(|fault| fault.context(format!("{name} cannot be created")))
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

    async fn try_to_create(&self, session: &mut BoundedSession) -> Result<&'static str, Fault> {
        creation::rehearse(session, &self.table, self.kind != Kind::Changelog).await?;
        let can_wait = self.role == Role::Report || self.kind == Kind::Runs;
        if can_wait && creation::must_wait(session, &self.table).await? {
            return Ok("will be created once the work has made a table");
        }
        Ok("will be created on first use")
    }

    async fn try_to_use(&self, session: &mut BoundedSession, name: &str) -> Result<(), Fault> {
        let Err(mut fault) = self.rehearse(session, name).await else { return Ok(()) };
        if fault.kind != FaultKind::Denied {
            return Err(fault.context(format!("{name} cannot be used")));
        }
        if fault.remedy.is_none() {
            let grant = session.grant_for("SELECT, INSERT, UPDATE, DELETE", &self.table);
            fault.message += &format!("; {grant}");
        }
        Err(fault.context(format!("{name} may not be used")))
    }

    /// The server checks the rights and columns for each statement, though none matches a row.
    async fn rehearse(&self, session: &mut BoundedSession, name: &str) -> Result<(), Fault> {
        let on_table = Sql::on(session, &self.table);
        let insert = |columns: &str| {
            on_table.clone().insert(columns, &format!("SELECT {columns} FROM {name} WHERE 1 = 0"))
        };
        let update = |columns: &str| {
            let assignments = columns.split(", ").map(|column| format!("{column} = {column}"));
            on_table.clone().update(&assignments.collect::<Vec<_>>().join(", "), "1 = 0")
        };
        let delete = on_table.clone().delete("1 = 0");
        let mut writes = Vec::new();
        match self.kind {
            Kind::Changelog => {
                let row_one = on_table.clone().select("ID", "WHERE ID = 1");
                if session.query(&row_one).await?.is_empty() {
                    writes.push(insert("ID, LOCKED"));
                }
                writes.push(update("LOCKED, LOCKGRANTED, LOCKEDBY"));
            }
            Kind::Named => {
                writes.extend([insert(named::COLUMNS), delete]);
            }
            Kind::Tokens => writes.extend([insert("lock_id, token"), update("token")]),
            Kind::Runs => writes.extend([
                insert(runs::COLUMNS),
                update("outcome, ended_ms, exit_code"),
                delete,
            ]),
        }
        for write in writes {
            session.execute(&write).await?;
        }
        if !self.is_refreshed {
            return Ok(());
        }
        match session.execute(&update("heartbeat")).await {
            Err(fault) if fault.kind == FaultKind::MissingColumn => {
                try_to_alter(session, &self.table).await
            }
            outcome => outcome.map(drop),
        }
    }
}

/// The server checks the right to add a column before it finds that this one is there already.
async fn try_to_alter(session: &mut BoundedSession, table: &Table) -> Result<(), Fault> {
    let [add_twice, needed] =
        ["LOCKEDBY", "heartbeat"].map(|column| Sql::on(session, table).add_text_column(column));
    match session.execute(&add_twice).await {
        Err(fault) if fault.kind != FaultKind::Exists => Err(fault
            .context("the heartbeat column cannot be added")
            .with_remedy(format!("have its owner run {}", needed.sql))),
        _ => Ok(()),
    }
}
