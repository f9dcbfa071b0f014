use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use dblock_core::adapter::{Rows, Statement};

use super::limits;
use crate::fault::Failure;
use crate::session::MsSqlSession;
use crate::wire::Wire;

pub type Answer = Result<Rows, Failure>;

pub const LOGIN_TIME: &str = "851882462123";

/// What the probe reads: id, database, schema, user, login, version, edition, Babelfish's version,
/// updateability and delayed durability.
pub const SQL_SERVER: &str = "57,shop,dbo,app,app]login,16.0.4205.1,3,NULL,READ_WRITE,0";
pub const AZURE: &str = "57,shop,dbo,app,app_login,12.0.2000.8,5,NULL,READ_WRITE,0";
pub const BABELFISH: &str = "57,shop,dbo,app,app_login,12.0.2000.8,2,4.2.0,READ_WRITE,0";

/// A row on each line, with commas between its values.
pub fn rows(text: &str) -> Answer {
    let value = |text: &str| (text != "NULL").then(|| text.to_owned());
    Ok(text.lines().map(|line| line.trim().split(',').map(value).collect()).collect())
}

pub fn error(number: u32) -> Answer {
    Err(Failure::Server { number, severity: 16, message: "It failed.".into() })
}

/// Gives its answers in order, and then says nothing.
#[derive(Clone, Default)]
pub struct Script {
    answers: Arc<Mutex<VecDeque<Answer>>>,
    calls: Arc<Mutex<Vec<Statement>>>,
}

impl Script {
    pub fn batches(&self) -> Vec<String> {
        self.calls.lock().unwrap().iter().map(|call| call.sql.clone()).collect()
    }

    pub fn last_parameters(&self) -> Vec<String> {
        self.calls.lock().unwrap().last().unwrap().parameters.clone()
    }
}

#[async_trait]
impl Wire for Script {
    async fn run(&mut self, sql: &str, parameters: &[&str]) -> Answer {
        let markers = (1..).take_while(|position| sql.contains(&format!("@P{position}"))).count();
        assert_eq!(markers, parameters.len(), "{sql}");
        self.calls.lock().unwrap().push(Statement::inquiry(sql, parameters));
        let answer = self.answers.lock().unwrap().pop_front();
        match answer {
            Some(answer) => answer,
            None => std::future::pending().await,
        }
    }
}

/// A session that has connected to `server`, and will get these answers.
pub async fn session(
    server: &str,
    answers: impl IntoIterator<Item = Answer>,
) -> (MsSqlSession, Script) {
    session_after([rows(LOGIN_TIME), rows(server)].into_iter().chain(answers)).await
}

/// The same, with the answers of the login too.
pub async fn session_after(answers: impl IntoIterator<Item = Answer>) -> (MsSqlSession, Script) {
    let script = Script::default();
    script.answers.lock().unwrap().extend(answers);
    (MsSqlSession::open(Box::new(script.clone()), true, false, limits()).await.unwrap(), script)
}
