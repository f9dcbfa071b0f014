//! The settings of a PostgreSQL session that bound how long a silent holder keeps the lock.

use anyhow::Result;
use nix::sys::signal::Signal::SIGSTOP;

use super::service::service;
use super::{SHORT_TIMEOUT, UPDATE, UPDATE_SQL, changelog, is_kept, is_soon_free, pause, sql};
use crate::harness::{POSTGRES, Scene, send, until};
use crate::liquibase::Work;

cases! {
    POSTGRES =>
        a_changeset_that_lifts_the_bounds_does_so_only_for_itself,
        a_machine_that_vanishes_in_a_statement_frees_the_lock,
        without_the_heartbeat_keepalives_free_an_unplugged_holder_and_spare_a_frozen_one;
}

fn a_changeset_that_lifts_the_bounds_does_so_only_for_itself(scene: &Scene) -> Result<()> {
    let bounds = "SELECT string_agg(left(setting, 23), ' ' ORDER BY name) AS bounds FROM pg_settings \
                  WHERE name ~ '^(idle_|tcp_|client_connection_check|application_name)'";
    let note = |table: &str| sql(&format!("CREATE TABLE {table} AS {bounds}"));
    changelog(scene, &[note("earlier"), sql("RESET ALL"), note("later")])?;
    service(scene).start()?.ask(UPDATE)?;
    let earlier = scene.sql("SELECT bounds FROM earlier")?;
    assert!(earlier.contains("250 30000 0 30000") && earlier.starts_with("dblock-"), "{earlier}");
    assert_eq!(scene.sql("SELECT bounds FROM later")?, earlier);
    Ok(())
}

fn without_the_heartbeat_keepalives_free_an_unplugged_holder_and_spare_a_frozen_one(
    scene: &Scene,
) -> Result<()> {
    changelog(scene, &[pause()])?;
    let (relay, _) = scene.relay()?;
    let setup = service(scene).url(scene.database.on_port(relay.port()).jdbc_url());
    let setup = setup.set(SHORT_TIMEOUT).set("lockservice.heartbeat.enabled=false");
    let jar = setup.start()?.paused(scene, 1)?;
    send(jar.run.pid(), SIGSTOP)?;
    is_kept(scene)?;
    relay.unplug();
    is_soon_free(scene)
}

fn a_machine_that_vanishes_in_a_statement_frees_the_lock(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let (relay, _) = scene.relay()?;
    let setup = service(scene).url(scene.database.on_port(relay.port()).jdbc_url());
    let mut jar = setup.set(SHORT_TIMEOUT).start()?;
    jar.tell(UPDATE_SQL)?;
    until("the changeset to start", || Ok(work.count("started")? == 1))?;
    relay.unplug();
    is_soon_free(scene)?;
    until("the session to leave the list", || Ok(work.running()? == 0))
}
