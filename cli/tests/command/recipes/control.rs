//! Compares a first deploy under dblock with a control: the same tool on a new database, alone.

use anyhow::{Context, Result, ensure};

use super::contents::Contents;
use super::project::Project;
use crate::harness::Scene;

pub const SERVERS: &[&str] = &["sqlite", "postgres18", "mariadb", "mysql9"];

pub struct Tool {
    pub project: for<'a> fn(&'a Scene<'a>) -> Result<Project<'a>>,
    /// Migrates, and leaves a row in `orders`.
    pub command: &'static str,
    /// Must find nothing amiss afterwards.
    pub check: Option<&'static str>,
}

#[derive(Debug)]
pub struct Deploy {
    /// The options of each earlier attempt, which fails before it has made a table.
    failed_attempts: &'static [&'static str],
    options: &'static str,
}

pub const PLAIN: Deploy = Deploy { failed_attempts: &[], options: "" };
pub const ONCE: Deploy = Deploy { failed_attempts: &[], options: "--lock migrate --once v1" };
/// For the tools that insist on an empty schema.
pub const RETRY: Deploy =
    Deploy { failed_attempts: &["", "--lock migrate", "--once v1"], options: "--once v1" };

impl Tool {
    /// `scene` is the control's. Each deploy gets a new one on the same server.
    pub fn compare(&self, scene: &Scene, deploys: &[Deploy]) -> Result<()> {
        let alone = self.run_alone(scene).context("the control")?;
        let mut faults = Vec::new();
        for deploy in deploys {
            let scene = Scene::new(scene.runtime, scene.server)?;
            if let Err(error) = self.run_wrapped(&scene, deploy, &alone) {
                faults.push(format!("{deploy:?}: {error:#}"));
            }
        }
        ensure!(faults.is_empty(), "{}", faults.join("\n\n"));
        Ok(())
    }

    fn run_alone(&self, scene: &Scene) -> Result<Contents> {
        scene.make_new()?;
        (self.project)(scene)?.shell(self.command).exits(0)?;
        ensure!(scene.sql("SELECT COUNT(*) FROM orders")? == "1", "it did not migrate");
        Contents::of(scene)
    }

    fn run_wrapped(&self, scene: &Scene, deploy: &Deploy, alone: &Contents) -> Result<()> {
        scene.make_new()?;
        let project = (self.project)(scene)?;
        let run = |options, command| project.shell(&format!("dblock run {options} -- {command}"));
        for &options in deploy.failed_attempts {
            run(options, "false").exits(1)?;
        }
        run(deploy.options, self.command).exits(0)?;
        Contents::of(scene)?.are_as(alone)?;
        if deploy.options.contains("--once") {
            run(deploy.options, "false").exits(0).context("the success was not recorded")?;
        }
        if let Some(check) = self.check {
            project.shell(check).exits(0)?;
        }
        Ok(())
    }
}
