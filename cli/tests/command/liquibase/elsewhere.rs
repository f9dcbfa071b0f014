//! A Liquibase that dblock cannot check may write its row in another database than the locked one.

use anyhow::{Context, Result};
use dblock_conformance::servers::{Family, fetched};

use crate::harness::{HOLD, POSTGRES, Run, Scene, until};

cases! {
    POSTGRES => a_live_run_is_not_taken_for_dead;
}

/// A wrapper on one database, and its Liquibase's row and session on `prod`.
pub struct Stray<'a> {
    wrapper: Run,
    session: Run,
    _dev: Scene<'a>,
}

impl<'a> Stray<'a> {
    pub fn start(prod: &Scene<'a>) -> Result<Self> {
        assert_eq!(prod.family, Family::Postgres);
        let dev = Scene::new(prod.runtime, prod.server)?;
        let wrapper = dev.run("--liquibase", &format!("echo $JAVA_OPTS; {HOLD}")).holding()?;
        let options = wrapper.output();
        let (_, stamp) = options.split_once("hostDescription=").context("no stamp")?;
        let stamp = stamp.split_whitespace().next().context("no stamp")?;
        prod.leave_foreign_row(&format!("web-3#{stamp} (10.0.0.1)"))?;

        let run = stamp
            .split("dblock:")
            .last()
            .and_then(|rest| rest.split(':').nth(1))
            .context("no run")?;
        let psql = prod.call(fetched("postgres18/bin/psql")?).args([prod.database.url()]);
        let session = psql.env("PGAPPNAME", format!("dblock-{run}")).start()?;
        let find =
            format!("SELECT count(*) FROM pg_stat_activity WHERE application_name ~ '{run}'");
        until("its session", || Ok(prod.sql(&find)? == "1"))?;
        Ok(Self { wrapper, session, _dev: dev })
    }

    /// Its row stays.
    pub fn die(self) -> Result<()> {
        self.wrapper.kill_everything()?;
        self.session.end(0).map(drop)
    }
}

fn a_live_run_is_not_taken_for_dead(prod: &Scene) -> Result<()> {
    let stray = Stray::start(prod)?;
    prod.run("--no-wait", "true").exits(75)?;
    prod.dblock("clear").exits(0)?.prints("Only --force")?;
    let waiter = prod.waiter("", "true")?;
    stray.die()?;
    waiter.exits(0)?.says("took over").map(drop)
}
