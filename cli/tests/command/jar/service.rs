//! Steers `Service.java`: Liquibase in a JVM that lives on, with a HikariCP pool for each database.

use std::io::Write;

use anyhow::{Context, Result, bail};
use dblock_conformance::servers::Database;
use dblock_conformance::servers::java::{self, DBLOCK, NEWEST};
use nix::sys::signal::Signal::SIGKILL;

use super::{UPDATE, starts};
use crate::harness::{Call, Run, Scene, send};

pub struct Setup<'a> {
    scene: &'a Scene<'a>,
    jars: Vec<&'static str>,
    options: Vec<String>,
    logins: Vec<[String; 3]>,
}

/// Liquibase 5 and the jar, on the scene's database.
pub fn service<'a>(scene: &'a Scene) -> Setup<'a> {
    let logins = vec![login(scene)];
    // Stock Liquibase's pause between looks is longer than any test would wait.
    let options = ["-Drig.history=dblock_history", "-Dliquibase.changelogLockPollRate=1000"];
    Setup { scene, jars: vec![NEWEST, DBLOCK], options: options.map(String::from).into(), logins }
}

pub fn login(scene: &Scene) -> [String; 3] {
    let database = &scene.database;
    [url_of(scene, database), database.user().into(), database.password().into()]
}

pub fn url_of(scene: &Scene, database: &Database) -> String {
    // This PgBouncer cannot follow the driver's prepared statements, with or without the jar.
    let options = if scene.server.is_pooled() { "?prepareThreshold=0" } else { "" };
    database.vendors_jdbc_url(scene.family) + options
}

impl Setup<'_> {
    pub fn jars(self, jars: &[&'static str]) -> Self {
        Self { jars: jars.into(), ..self }
    }

    /// `setting` is one of Liquibase's, as `NAME=VALUE`.
    pub fn set(mut self, setting: &str) -> Self {
        self.options.push(format!("-Dliquibase.{setting}"));
        self
    }

    pub fn databases(self, logins: Vec<[String; 3]>) -> Self {
        Self { logins, ..self }
    }

    pub fn url(mut self, url: String) -> Self {
        self.logins[0][0] = url;
        self
    }

    pub fn start(self) -> Result<Service> {
        let java = self.scene.call("java");
        self.start_as(java)
    }

    /// As the COMMAND of `dblock run OPTIONS`.
    pub fn start_under(self, options: &str) -> Result<Service> {
        let java = self.scene.dblock(&format!("run {options} -- java"));
        self.start_as(java)
    }

    pub fn start_as(self, java: Call) -> Result<Service> {
        let call = java.args(self.options).args(java::program("Service", &self.jars)?);
        let heard = vec![0; self.logins.len()];
        Ok(Service { run: call.args(self.logins.concat()).start()?, heard })
    }
}

pub struct Service {
    pub run: Run,
    /// How many answers have been taken, for each database.
    heard: Vec<usize>,
}

impl Service {
    pub fn tell_on(&mut self, database: usize, order: &str) -> Result<()> {
        Ok(writeln!(self.run.child.stdin.as_ref().context("no input")?, "{database} {order}")?)
    }

    /// The next answer, or the failure as an error.
    pub fn answer_on(&mut self, database: usize) -> Result<String> {
        let (prefix, index) = (format!("{database} "), self.heard[database]);
        let find = |run: &Run| {
            let output = run.output();
            let mut answers =
                output.split_inclusive('\n').filter_map(|line| line.strip_prefix(&prefix));
            answers.nth(index)?.strip_suffix('\n').map(str::to_owned)
        };
        self.run.until("an answer", |run| Ok(find(run).is_some()))?;
        self.heard[database] += 1;
        let answer = find(&self.run).unwrap_or_default();
        match answer.strip_prefix("ok ") {
            Some(text) => Ok(text.to_owned()),
            None => bail!("{answer}"),
        }
    }

    pub fn tell(&mut self, order: &str) -> Result<()> {
        self.tell_on(0, order)
    }

    pub fn answer(&mut self) -> Result<String> {
        self.answer_on(0).with_context(|| self.run.errors())
    }

    pub fn ask(&mut self, order: &str) -> Result<String> {
        self.tell(order)?;
        self.answer()
    }

    /// The next answer must be a failure that says `text`.
    pub fn fails(&mut self, text: &str) -> Result<String> {
        match self.answer_on(0) {
            Err(error)
                if error.to_string().starts_with("failed") && error.to_string().contains(text) =>
            {
                Ok(error.to_string())
            }
            other => bail!("no failure with {text:?}: {other:?}\n{}", self.run.errors()),
        }
    }

    /// Returns once it has said that `holder` keeps it from obeying.
    pub fn waits(&mut self, order: &str, holder: &str) -> Result<()> {
        self.tell(order)?;
        self.run.has_said(&format!("waiting for the changelog lock, held by {holder}"))
    }

    /// Starts the changelog, and returns when its pause has been entered `times` in all.
    pub fn paused(mut self, scene: &Scene, times: usize) -> Result<Self> {
        self.tell(UPDATE)?;
        self.run.until("the changeset to start", |_| Ok(starts(scene) == times))?;
        Ok(self)
    }

    pub fn kill(self) -> Result<()> {
        send(self.run.pid(), SIGKILL)?;
        self.run.exits(-9).map(drop)
    }
}
