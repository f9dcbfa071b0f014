//! The highest level that anyone listens to is global, so this has a process to itself.

use anyhow::Result;
use tracing::level_filters::LevelFilter;

#[tokio::test]
async fn a_program_that_logs_nothing_is_not_made_to() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let locker = dblock::connect(format!("sqlite:{}/app.db", folder.path().display())).await?;
    locker.named("job").run(async {}).await?;
    assert_eq!(LevelFilter::current(), LevelFilter::OFF);
    Ok(())
}
