//! The Spring Boot example, and Quarkus.

use anyhow::Result;
use dblock_conformance::servers::java;
use nix::sys::signal::Signal::SIGKILL;

use super::service::login;
use super::{DRIVERS, assert_free, is_soon_free};
use crate::harness::{Call, POSTGRES, SQLITE, Scene, send, until};
use crate::liquibase::Work;

cases! {
    DRIVERS => a_service_killed_in_a_statement_restarts_and_applies_it_once;
    &["pgbouncer-transaction"] => application_yml_sets_the_timeout;
    POSTGRES => a_killed_quarkus_service_blocks_nobody;
    SQLITE => on_h2_it_is_stock_liquibase_with_a_warning_or_an_error;
}

const STARTED: &str = "Started Shop";

fn shop(scene: &Scene) -> Result<Call> {
    let jar = java::file("example/target/shop.jar")?;
    Ok(scene.call("java").args(java::OPTIONS).args(["-jar"]).args([jar]))
}

fn shop_with_slow_change(scene: &Scene) -> Result<Call> {
    let [url, user, password] = login(scene);
    Ok(shop(scene)?
        .env("SPRING_LIQUIBASE_CHANGE_LOG", "file:changelog.sql")
        .env("SPRING_DATASOURCE_URL", url)
        .env("SPRING_DATASOURCE_USERNAME", user)
        .env("SPRING_DATASOURCE_PASSWORD", password))
}

fn a_service_killed_in_a_statement_restarts_and_applies_it_once(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let first = work.started_by(shop_with_slow_change(scene)?, 1)?;
    send(first.pid(), SIGKILL)?;
    let mut second = shop_with_slow_change(scene)?.start()?;
    second.until("the changeset to start again", |_| Ok(work.count("started")? == 2))?;
    until("the dead session to leave the list", || Ok(work.running()? == 1))?;
    work.finish()?;
    second.has_said(STARTED)?;
    assert_eq!((work.count("applied")?, work.count("DATABASECHANGELOG")?), (1, 1));
    let log = second.output();
    assert_eq!(log.matches("holding the changelog lock as").count(), 1, "{log}");
    let takeover = log.lines().find(|line| line.contains("it was in changeset"));
    assert!(
        takeover
            .is_some_and(|line| line.contains("WARN") && line.contains("changelog.sql::0::test")),
        "{log}"
    );
    assert_free(scene)
}

fn application_yml_sets_the_timeout(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let settings = "liquibase:\n  lockservice:\n    heartbeat:\n      timeout: 5\n";
    scene.write("application.yml", settings)?;
    let mut first = work.started_by(shop_with_slow_change(scene)?, 1)?;
    first.has_said("frees it after 5 s")?;
    scene.write("application.yml", format!("{settings}  changelogLockWaitTimeInMinutes: 0\n"))?;
    shop_with_slow_change(scene)?.exits(1)?.prints("Could not acquire change log lock")?;
    send(first.pid(), SIGKILL)?;
    is_soon_free(scene)
}

fn a_killed_quarkus_service_blocks_nobody(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let (jar, [url, user, password]) =
        (java::file("src/test/quarkus/target/quarkus-app/quarkus-run.jar")?, login(scene));
    let service = || {
        scene
            .call("java")
            .args(java::OPTIONS)
            .args(["-jar"])
            .args([&jar])
            .env("QUARKUS_DATASOURCE_JDBC_URL", &url)
            .env("QUARKUS_DATASOURCE_USERNAME", &user)
            .env("QUARKUS_DATASOURCE_PASSWORD", &password)
    };
    send(work.started_by(service(), 1)?.pid(), SIGKILL)?;
    let mut second = work.started_by(service(), 2)?;
    second.has_said("it was in changeset")?;
    until("the dead session to leave the list", || Ok(work.running()? == 1))?;
    work.finish()?;
    second.has_said("Installed features")?;
    assert_eq!(work.count("applied")?, 1);
    assert_free(scene)
}

fn on_h2_it_is_stock_liquibase_with_a_warning_or_an_error(scene: &Scene) -> Result<()> {
    let mut warned = shop(scene)?.start()?;
    warned.has_said(STARTED)?;
    let log = warned.output();
    let lines =
        Vec::from_iter(log.lines().filter(|line| line.contains("there is no session lock for h2")));
    assert!(lines.len() == 1 && lines[0].contains("WARN"), "{log}");
    assert!(log.contains("shop.sql::2::shop ran successfully"), "{log}");
    assert!(log.contains("Successfully released change log lock"), "{log}");

    scene.write("application.yml", "liquibase.lockservice.required: true\n")?;
    let log = shop(scene)?.exits(1)?.output;
    assert!(log.contains("required is true") && !log.contains("ran successfully"), "{log}");
    Ok(())
}
