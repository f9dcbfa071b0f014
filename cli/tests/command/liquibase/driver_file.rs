//! The tag reaches Liquibase's session, and the user's driver properties still do.

use anyhow::Result;

use super::{set_up, wrapped};
use crate::harness::{HOLD, POSTGRES, Scene};

cases! {
    POSTGRES => the_users_file_is_kept_wherever_it_is_named, no_copy_outlives_a_killed_run;
    &["mariadb"] => the_users_session_variables_are_kept;
}

fn the_users_file_is_kept_wherever_it_is_named(scene: &Scene) -> Result<()> {
    scene.sql("CREATE SCHEMA \"a\u{20ac}\"")?;
    let (user, password) = (scene.database.user(), scene.database.password());
    let own = format!(
        "user={user}\r\npassword={password}\r\ncurrentSchema=a\\u20ac\r\nApplicationName=mine\\"
    );
    scene.write("my driver", &own)?;
    scene.write("driver", &own)?;
    std::fs::create_dir(scene.path("it's $HOME"))?;
    let places: [(&str, &[&str], (&str, &str)); 5] = [
        ("", &["--driver-properties-file", "my driver"], ("A", "")),
        ("", &[], ("LIQUIBASE_COMMAND_DRIVER_PROPERTIES_FILE", "my driver")),
        (
            "",
            &[],
            (
                "JAVA_OPTS",
                "-XX:TieredStopAtLevel=1 -Dliquibase.command.driver-properties-file=driver",
            ),
        ),
        ("driverPropertiesFile=driver", &[], ("A", "")),
        (
            "liquibase.command.executeSql.driverPropertiesFile=driver",
            &["--driverPropertiesFile=none"],
            ("A", ""),
        ),
    ];
    for (line, flags, (name, value)) in places {
        scene
            .write("liquibase.properties", format!("url={}\n{line}", scene.database.jdbc_url()))?;
        let show = "SELECT current_setting('application_name') || ' in ' || current_schema()";
        let call = wrapped(scene, "execute-sql --sql")?.args([show]).args(flags).env(name, value);
        call.env("TMPDIR", scene.path("it's $HOME"))
            .exits(0)?
            .prints("dblock-")?
            .prints(" mine in a\u{20ac}")?;
    }
    scene.sql("SELECT count(*) FROM \"a\u{20ac}\".databasechangeloglock").map(drop)
}

fn the_users_session_variables_are_kept(scene: &Scene) -> Result<()> {
    set_up(scene, &[])?;
    scene.write("driver", "sessionVariables=@mine='a,b',wait_timeout=777")?;
    let call = wrapped(scene, "execute-sql --driver-properties-file=driver --sql")?;
    let show = "SELECT concat_ws('/', @dblock, @mine, @@wait_timeout)";
    call.args([show]).exits(0)?.prints("1/a,b/777").map(drop)
}

fn no_copy_outlives_a_killed_run(scene: &Scene) -> Result<()> {
    scene.write("liquibase.properties", "driverPropertiesFile=driver")?;
    scene.write("driver", "password=hunter2")?;
    let script =
        format!("grep -q hunter2 $LIQUIBASE_COMMAND_DRIVER_PROPERTIES_FILE || exit; {HOLD}");
    scene.run("--liquibase", &script).holding()?.kill_everything()?;
    assert_eq!(scene.shell("grep -rl hunter2 $TMPDIR | wc -l").exits(0)?.output, "1\n");
    Ok(())
}
