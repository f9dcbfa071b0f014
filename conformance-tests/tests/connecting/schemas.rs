use anyhow::{Context, Result, ensure};
use dblock::Config;
use dblock_conformance::servers::Server;

#[tokio::test]
async fn the_urls_schema_scopes_the_changelog_lock_and_holds_its_table() -> Result<()> {
    let server = Server::start("postgres18").await?;
    let database = server.empty_database().await?;
    database.sql("CREATE SCHEMA billing").await?;
    let mut by_setting = Config::new(database.url());
    by_setting.schema = Some("billing".into());
    by_setting.table = Some("DATABASECHANGELOGLOCK".into());
    let same_schema = dblock::connect_with(&by_setting).await?;
    same_schema.changelog().run(async {}).await?;
    let other_schema = dblock::connect(database.url()).await?;

    let jdbc = format!(
        "{}?user={}&password={}",
        database.jdbc_url(),
        database.user(),
        database.password()
    );
    for url in [
        format!("{jdbc}&currentSchema=billing"),
        format!("{jdbc}&currentSchema=billing,public"),
        format!("{}?options=-c%20search_path%3Dbilling", database.url()),
    ] {
        let guard =
            dblock::connect(&url).await?.changelog().try_acquire().await?.context("busy")?;
        let held =
            database.sql("SELECT id FROM billing.databasechangeloglock WHERE locked").await?;
        ensure!(held.len() == 1, "{url} wrote no row in its schema");
        ensure!(same_schema.changelog().try_acquire().await?.is_none(), "{url} is another lock");
        let other = other_schema.changelog().try_acquire().await?;
        other.with_context(|| format!("{url} locked the public schema"))?.release().await?;
        guard.release().await?;
    }
    Ok(())
}
