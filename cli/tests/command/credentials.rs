//! Accounts and addresses from where other clients keep them. Exit code 75 proves that a run has
//! reached the database in which a holder has the lock.

use anyhow::{Context, Result};
use dblock_conformance::servers::{Authority, Family, Options, Server, psql};

use crate::harness::{Call, NETWORK, POSTGRES, SQLITE, Scene};

cases! {
    POSTGRES => pgpass_is_read_as_psql_reads_it, a_service_ranks_between_the_url_and_the_variables,
        variables_alone_name_a_database, a_bad_variable_is_named, an_env_file_ranks_last,
        an_env_files_value_is_judged_only_if_it_is_used;
    &["mariadb"] => an_option_file_is_read_as_the_client_reads_it, an_option_file_breaks_no_url,
        an_option_file_includes_others, an_option_file_says_what_it_cannot_read,
        the_login_name_goes_only_with_the_clients_password;
    NETWORK => the_systems_authorities_are_used_without_a_ca_file,
        a_part_that_is_given_twice_draws_a_warning;
    SQLITE => an_env_file_is_read_as_its_loaders_read_it, an_env_file_says_what_it_cannot_read,
        prismas_path_is_counted_from_its_schema;
}

fn rival(scene: &Scene, options: &str) -> Call {
    scene.bare(&format!("run --no-wait {options} -- true"))
}

fn port(scene: &Scene) -> Result<u16> {
    Ok(scene.database.address().context("no address")?.port())
}

fn pgpass_is_read_as_psql_reads_it(scene: &Scene) -> Result<()> {
    let (holder, url) = (scene.holder("")?, scene.url_without_password());
    let (name, port) = (scene.database.name(), port(scene)?);
    scene.admin_sql(&format!(r"ALTER USER {name} PASSWORD 'a:b\c #'"))?;
    let password = r"a\:b\\c #";
    for (text, works) in [
        (format!("127.0.0.1:{port}:{name}:{name}:{password}"), true),
        (
            format!("# *:*:*:*:no\r\n\r\nbroken\r\nother:*:*:*:no\r\n*:*:*:*:{password}:more\r\n"),
            true,
        ),
        (format!("*:1:*:*:no\n*:*:other:*:no\n*:*:*:other:no\n*:*:*:{name}:{password}\n"), true),
        (format!("*:*:*:*:first\n*:*:*:*:{password}\n"), false),
        (format!("localhost:*:*:*:{password}\n"), false),
    ] {
        scene.write_secret(".pgpass", &text)?;
        scene.call(psql()?).args(["-wc", "", &url]).exits(if works { 0 } else { 2 })?;
        rival(scene, "")
            .env("DBLOCK_URL", &url)
            .exits(if works { 75 } else { 77 })
            .context(text)?;
    }
    let line = format!("*:*:*:*:{password}");
    scene.write_secret("private", &line)?;
    let jdbc = format!("{}?user={name}", scene.database.jdbc_url());
    for url in [&url, &jdbc, &format!("{url}?passfile=private")] {
        let file = if url.contains("passfile") { "missing" } else { "private" };
        let call = || rival(scene, "").env("DBLOCK_URL", url).env("PGPASSFILE", file);
        call().exits(75)?;
        call().env("PGPASSWORD", "wrong").exits(77)?.says("came from PGPASSWORD")?;
    }
    rival(scene, "").env("DBLOCK_URL", &url).exits(77)?.says("no line of")?;
    scene.call("chmod").args(["644", "private"]).exits(0)?;
    rival(scene, "")
        .env("DBLOCK_URL", &url)
        .env("PGPASSFILE", "private")
        .exits(77)?
        .says("chmod 600")?;
    holder.end(0).map(drop)
}

fn a_service_ranks_between_the_url_and_the_variables(scene: &Scene) -> Result<()> {
    let (holder, database) = (scene.holder("")?, &scene.database);
    let (name, password, port) = (database.name(), database.password(), port(scene)?);
    let service =
        format!("host=127.0.0.1\r\nport={port}\r\nuser={name}\r\npassword={password}\r\n");
    let services = format!(
        "# ours\r\n[shop]\r\n{service}dbname={name}\r\ndbname=typo\r\n[typo]\r\n{service}dbname=typo\r\n[shop]\r\nport=1"
    );
    scene.write(".pg_service.conf", &services)?;
    scene.write("system/pg_service.conf", services.replace("[shop]", "[shared]"))?;
    rival(scene, "").env("PGSERVICE", "shop").env("PGDATABASE", "typo").exits(75)?;
    rival(scene, "--url service=shop")
        .env("PGSERVICE", "typo")
        .env("PGPASSWORD", "wrong")
        .exits(75)?;
    rival(scene, &format!("--url postgres:///{name}?service=typo")).exits(75)?;
    rival(scene, "--url jdbc:postgresql://?service=shop").exits(75)?;
    rival(scene, "--url service=shared").env("PGSYSCONFDIR", "system").exits(75)?;
    rival(scene, "--url service=shared")
        .env("PGSERVICEFILE", "system/pg_service.conf")
        .exits(75)?;

    scene.write(".pg_service.conf", format!("[shop]\n{service}sslmode=sure\n"))?;
    rival(scene, "--url service=shop").exits(78)?.says(".pg_service.conf: sslmode must be")?;
    scene.write(".pg_service.conf", "[shop]\npassword:hunter2=")?;
    rival(scene, "--url service=shop").exits(78)?.says("line 2")?.does_not_say("hunter")?;
    holder.end(0).map(drop)
}

fn variables_alone_name_a_database(scene: &Scene) -> Result<()> {
    let (holder, database) = (scene.holder("")?, &scene.database);
    let with_variables = |call: Call| -> Result<Call> {
        let call = call.env("PGHOST", "127.0.0.1").env("PGPORT", port(scene)?.to_string());
        Ok(call.env("PGUSER", database.user()).env("PGPASSWORD", database.password()))
    };
    with_variables(rival(scene, ""))?.exits(75)?;
    with_variables(scene.bare("doctor"))?.exits(0)?.prints("PGHOST")?;
    with_variables(rival(scene, ""))?.env("DATABASE_URL", "sqlite:other.db").exits(0)?;
    with_variables(rival(scene, "--liquibase"))?.exits(78)?.says("none is set")?;
    // The URL comes first, and a JDBC URL takes none of them.
    let jdbc = format!("{}?user={}", database.jdbc_url(), database.user());
    with_variables(rival(scene, "").env("DBLOCK_URL", jdbc))?
        .env("PGSSLMODE", "require")
        .exits(75)?;
    let plain = format!("{}?sslmode=disable", database.url());
    let overruled = rival(scene, "").env("DBLOCK_URL", plain).env("PGSSLMODE", "require");
    overruled.env("PGHOST", "nowhere.invalid").env("PGDATABASE", "typo").exits(75)?;
    holder.end(0).map(drop)
}

fn a_bad_variable_is_named(scene: &Scene) -> Result<()> {
    for (name, value) in [
        ("PGSERVICE", "missing"),
        ("PGSSLMODE", "sure"),
        ("PGSSLROOTCERT", "missing.pem"),
        ("PGCONNECT_TIMEOUT", "soon"),
        ("PGHOSTADDR", "db"),
        ("PGGSSENCMODE", "require"),
        ("PGSSLCRL", "revoked.pem"),
        ("PGSSLCRLDIR", "revoked"),
        ("PGSSLCERTMODE", "require"),
        ("PGREQUIREPEER", "postgres"),
    ] {
        let call = scene.bare("status --url").args([scene.database.url()]).env(name, value);
        call.exits(78)?.says(&format!("bad {name}"))?.does_not_say("--url")?;
    }
    for (name, value) in
        [("PGSSLMODE", "require"), ("PGREQUIRESSL", "1"), ("PGTARGETSESSIONATTRS", "standby")]
    {
        scene.dblock("status").env(name, value).exits(69)?.says(&format!("(with {name})"))?;
    }
    Ok(())
}

fn a_part_that_is_given_twice_draws_a_warning(scene: &Scene) -> Result<()> {
    let (name, url) = (scene.database.name(), scene.database.url());
    let status = |url: String| scene.bare("status").env("DBLOCK_URL", url).exits(0);
    status(format!("{url}x?database={name}"))?.says("some clients do not")?;
    status(format!("{url}?database={name}"))?.does_not_say("warning")?;
    let login = format!("user={name}&password={}", scene.database.password());
    let jdbc = scene.database.jdbc_url().replace("?allowPublicKeyRetrieval=true", "");
    let mut ignored = vec![format!("{jdbc}?socket=/nowhere"), format!("{jdbc}?username=other")];
    if scene.family != Family::Postgres {
        let connector_j = jdbc.replace("jdbc:mariadb:", "jdbc:mysql:");
        ignored.extend(["port=1", "host=127.0.0.2"].map(|it| format!("{connector_j}?{it}")));
    }
    for url in ignored {
        status(format!("{url}&{login}"))?.says("the JDBC driver ignores")?;
    }
    status(format!("{jdbc}?{login}"))?.does_not_say("warning").map(drop)
}

fn an_env_file_ranks_last(scene: &Scene) -> Result<()> {
    let (holder, url) = (scene.holder("")?, scene.url_without_password());
    let text = format!(
        "\u{feff}# ours\r\nAPP_NAME=Our shop's\r\nPGDATA=$HOME/pg\r\nDATABASE_URL=sqlite:old.db\r\nPLACE='{url}'\r\n\
         export DATABASE_URL=\"${{PLACE}}?serverVersion=16\" # new\r\nPGPASSWORD={}\r\nDBLOCK_OWNER=env",
        scene.database.password()
    );
    scene.write("app/.env", text)?;
    scene.write("app/dblock.toml", "env-file = '.env'")?;
    rival(scene, "--env-file app/.env").exits(75)?;
    rival(scene, "--config app/dblock.toml").exits(75)?;
    rival(scene, "--env-file app/.env").env("PGPASSWORD", "wrong").exits(77)?;
    rival(scene, "--env-file app/.env").env("DATABASE_URL", "sqlite:other.db").exits(0)?;
    scene.bare("doctor --env-file app/.env").exits(0)?.prints("DBLOCK_OWNER in app/.env")?;
    holder.end(0)?;
    let unseen = r#"test -z "$PGPASSWORD$DATABASE_URL""#;
    scene.bare("run --env-file app/.env -- sh -c").args([unseen]).exits(0).map(drop)
}

fn an_env_files_value_is_judged_only_if_it_is_used(scene: &Scene) -> Result<()> {
    let holder = scene.holder("")?;
    let names = ["DATABASE_URL", "DBLOCK_OWNER", "PGPASSWORD", "PGUSER", "PGHOST", "MYSQL_PWD"];
    scene.write(".env", names.map(|name| format!("{name}=hunter$2\n")).concat())?;
    let call = |url: &str| rival(scene, &format!("--env-file .env --owner me --url {url}"));
    call(scene.database.url()).exits(75)?;
    let url = scene.url_without_password();
    call(&url).env("PGPASSWORD", scene.database.password()).exits(75)?;
    call(&url).exits(78)?.says(".env: line 3: PGPASSWORD has a $")?.does_not_say("hunter")?;
    holder.end(0).map(drop)
}

/// Node's dotenv with dotenv-expand gives the URL from each, and so does python-dotenv.
fn an_env_file_is_read_as_its_loaders_read_it(scene: &Scene) -> Result<()> {
    let holder = scene.holder("")?;
    for text in [
        "DATABASE_URL=@\nNOTE=\"first\nDATABASE_URL=sqlite:other.db\nlast\"",
        "DATABASE_URL=@\nNOTE='first\nDATABASE_URL=sqlite:other.db\n'",
        "NAME=it's ours\nnot a variable\nDATABASE_URL = @ # ours\nOTHER=it's $5",
        "# DATABASE_URL=\"\rexport\tDATABASE_URL=\"@\"\r",
        "DATABASE_URL=${UNSET:-@}",
        "DATABASE_URL=${DATABASE_URL:-@}",
        "A=sqlite:other.db\nA=@\nB=${A:-sqlite:other.db}\nDATABASE_URL=\"${B}${UNSET:-}\"",
        "DATABASE_URL=@\nDBLOCK_OWNER=our $shop\nDBLOCK_OWNER='our $shop'",
    ] {
        scene.write(".env", text.replace('@', scene.database.url()))?;
        rival(scene, "--env-file .env").exits(75).context(text)?;
    }
    holder.end(0).map(drop)
}

fn an_env_file_says_what_it_cannot_read(scene: &Scene) -> Result<()> {
    let doubling = (1..100).map(|n| format!("A{n}=${{A{0}}}${{A{0}}}\n", n - 1));
    let doubling = doubling.collect::<String>() + "DATABASE_URL=${A99}";
    for (text, problem) in [
        ("A=1\nDATABASE_URL=postgres://app:hunter$2@db/shop", "line 2: DATABASE_URL has a $"),
        ("DATABASE_URL=postgres://app:a${hunter}@db/shop", "number 1, whose variable is not set"),
        ("DATABASE_URL=postgres://app:hunter@${HOST:?}/shop", "line 1: DATABASE_URL has a $"),
        ("DATABASE_URL=postgres://app:hunter#2@db/shop", "line 1: DATABASE_URL has a #"),
        ("DBLOCK_PASSWORD=#hunter", "line 1: DBLOCK_PASSWORD has a #"),
        ("DBLOCK_PASSWORD=\"hunter\\\\2\"", "DBLOCK_PASSWORD has a backslash"),
        ("DBLOCK_PASSWORD='hunter2", "DBLOCK_PASSWORD has a quote that is not closed"),
        ("A=a\nDATABASE_URL='sqlite:${A}.db'", "line 2: DATABASE_URL has a ${...} in single"),
        ("A=\nDATABASE_URL=sqlite:${A:-a}.db", "whose variable is empty"),
        ("A=a\nDATABASE_URL=sqlite:${A}.db\nA=b", "set on this line or below it"),
        ("A=hunter$2\nDBLOCK_PASSWORD=${A}", "line 1: A has a $"),
        (&format!("A0=hunter\n{doubling}"), "past the limit"),
        ("DB_URL=sqlite:app.db", ".env sets neither DATABASE_URL nor DBLOCK_URL"),
    ] {
        scene.write(".env", text)?;
        let ended = rival(scene, "--env-file .env").exits(78)?;
        ended.says(".env")?.says(problem)?.does_not_say("hunter")?;
    }
    rival(scene, "--env-file missing").exits(78)?.says("missing").map(drop)
}

fn prismas_path_is_counted_from_its_schema(scene: &Scene) -> Result<()> {
    scene.write("prisma/schema.prisma", "datasource db {\n  provider = \"sqlite\"\n}\n")?;
    rival(scene, "--url file:./new.db").exits(0)?;
    scene.write(
        "prisma/schema.prisma",
        "datasource db {\n  url      = env(\"DATABASE_URL\")\n}\n",
    )?;
    rival(scene, "--url file:./old.db").exits(0)?;
    let is_locked = |file| scene.has(&format!("{file}.dblock"));
    assert!(is_locked("new.db") && is_locked("prisma/old.db") && !is_locked("old.db"));
    Ok(())
}

fn an_option_file_is_read_as_the_client_reads_it(scene: &Scene) -> Result<()> {
    let (holder, url) = (scene.holder("")?, scene.url_without_password());
    let (name, port) = (scene.database.name(), port(scene)?);
    scene.admin_sql(&format!("ALTER USER {name} IDENTIFIED BY 'a b#c;=d'"))?;
    let call = |url: &str| rival(scene, "").env("DBLOCK_URL", url);
    call(&url).env("MYSQL_PWD", "a b#c;=d").exits(75)?;
    for (text, code) in [
        ("[client]\npassword=\"a b#c;=d\" # ours", 75),
        (
            "!include /nowhere\r\n[mysqld]\r\nskip-networking\r\n[Client]\r\n loose_password = 'a\\sb#c;=d'\r\n",
            75,
        ),
        (
            "[client]\npassword=wrong\n[mysql]\nno-auto-rehash\npassword='a b#c;=d'\n[mysqldump]\npassword=no",
            75,
        ),
        ("[client]\npassword=no\n[mysql]\npassword=no\n[client]\npassword='a b#c;=d'", 75),
        ("[client]\npass='a b#c;=d'\nssl\ndisable-ssl\nskip-ssl-verify-server-cert", 75),
        ("[client]\npassword='a b#c;=d'\nssl=ON", 69),
        ("# ours\r[client]\rpassword='a b#c;=d'\r", 75),
        ("[client]\npassword=a b#c;=d", 77),
        ("[client]\nuser=another\npassword='a b#c;=d'", 77),
        ("[client]\npassword='a b#c;=d'\nssl-mode=REQUIRED", 69),
    ] {
        scene.write(".my.cnf", text)?;
        call(&url).env("MYSQL_PWD", "wrong").exits(code).context(text)?;
    }
    let all = format!(
        "user={name}\npassword='a b#c;=d'\nhost=127.0.0.1\nport={port}\nsocket=/nowhere\ndatabase={name}"
    );
    scene.write(".my.cnf", format!("[client]\n{all}"))?;
    call("mysql://").exits(75)?;
    scene.write("other.cnf", format!("[deploy]\n{all}"))?;
    call("mysql+mysqldb://?read_default_file=other.cnf&read_default_group=deploy").exits(75)?;
    scene.call("chmod").args(["666", ".my.cnf"]).exits(0)?;
    call(&url).exits(77)?.says("chmod 600")?;
    holder.end(0).map(drop)
}

fn an_option_file_includes_others(scene: &Scene) -> Result<()> {
    let (holder, database) = (scene.holder("")?, &scene.database);
    let (name, password, port) = (database.name(), database.password(), port(scene)?);
    scene.write("conf/1.cnf", "[client]\npassword=wrong\ndatabase=first")?;
    scene.write("conf/2.cnf", format!("[client]\ndatabase={name}\n!include ~/secret\n[mysqld]"))?;
    scene.write("conf/3.cnf.old", "[client]\ndatabase=old")?;
    scene.write("secret", format!("[client]\npassword={password}"))?;
    let own = format!("user={name}\nhost=127.0.0.1\ndatabase=own\n!includedir conf\nport={port}");
    scene.write(".my.cnf", format!("[client]\n{own}"))?;
    for url in [&scene.url_without_password(), "mysql://", "mysql://?read_default_file=~/.my.cnf"] {
        rival(scene, "").env("DBLOCK_URL", url).exits(75)?;
    }
    scene.write("using.cnf", format!("[client]\n{own}\ninit-command=use other"))?;
    rival(scene, "--url mysql://?read_default_file=using.cnf").exits(78)?;
    scene.write("secret", "[client]\npassword=wrong")?;
    rival(scene, "--url mysql://").exits(77)?.says("/secret")?;
    holder.end(0).map(drop)
}

fn an_option_file_says_what_it_cannot_read(scene: &Scene) -> Result<()> {
    scene.write("broken.cnf", "password=hunter2")?;
    for (text, problem) in [
        (&b"!includedir nowhere"[..], "line 1: !includedir nowhere"),
        (b"\n!include broken.cnf", "line 2: the included broken.cnf: line 1: an option needs a"),
        (b"!include .my.cnf", "over 10 deep"),
        (b"[client]\npassword:hunter2", "line 2: it is not name=value"),
        (b"[client]\npassword=hunter\xe9", "line 2: it is not UTF-8"),
    ] {
        scene.write(".my.cnf", text)?;
        let call = rival(scene, "").env("DBLOCK_URL", scene.url_without_password());
        call.exits(77)?.says(problem)?.does_not_say("hunter")?;
    }
    Ok(())
}

fn an_option_file_breaks_no_url(scene: &Scene) -> Result<()> {
    let (holder, name) = (scene.holder("")?, scene.database.name());
    scene.write(".my.cnf", "[client]\npassword=wrong\nssl-mode=REQUIRED")?;
    rival(scene, "").env("DBLOCK_URL", scene.database.url()).exits(75)?;
    scene.admin_sql(&format!("ALTER USER {name} IDENTIFIED BY ''"))?;
    for options in [
        "host=nowhere.invalid\nsocket=/nowhere",
        "ssl-mode=REQUIRED",
        "ssl-crl=x",
        "ssl-ca=missing",
        "[broken",
    ] {
        scene.write(".my.cnf", format!("[client]\npassword=wrong\n{options}"))?;
        rival(scene, "")
            .env("DBLOCK_URL", scene.url_without_password())
            .exits(75)
            .context(options)?;
    }
    holder.end(0).map(drop)
}

fn the_login_name_goes_only_with_the_clients_password(scene: &Scene) -> Result<()> {
    let call = || rival(scene, "").env("DBLOCK_URL", scene.url_without_account());
    let login_name = dblock::adapter::system_user().context("no login name")?;
    let denied = format!("Access denied for user '{login_name}'");
    call().env("DBLOCK_PASSWORD", "wrong").exits(77)?.says("Access denied for user ''")?;
    call().env("MYSQL_PWD", "wrong").exits(77)?.says(&denied)?;
    scene.write(".my.cnf", "[client]\npassword=wrong")?;
    call().exits(77)?.says(&denied).map(drop)
}

fn the_systems_authorities_are_used_without_a_ca_file(scene: &Scene) -> Result<()> {
    let (authority, impostor) = (Authority::new()?, Authority::new()?);
    let options = Options::default().tls(authority.server("localhost")?);
    let server = scene.runtime.block_on(Server::start_with(scene.server.name(), options))?;
    let scene = Scene::new(scene.runtime, &server)?;
    let (own, jdbc) = (scene.database.url(), scene.database.jdbc_url().replace("mariadb", "mysql"));
    let login = format!("user={}&password={}", scene.database.user(), scene.database.password());
    let (checks_name, checks_issuer): (&[_], _) = match scene.family {
        Family::Postgres => (
            &["sslmode=verify-full", "sslmode=verify-ca", "sslaccept=strict"],
            format!(
                "{jdbc}?{login}&sslmode=require&sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory"
            ),
        ),
        _ => (
            &[
                "tls=true",
                "sslaccept=strict",
                r#"ssl={"rejectUnauthorized":true}"#,
                "ssl_verify_cert=true",
            ],
            format!("{jdbc}&{login}&verifyServerCertificate=true"),
        ),
    };
    let status = |url: &str| scene.bare("status").env("DBLOCK_URL", url);
    let trusting = |url: &str| status(url).env("SSL_CERT_FILE", authority.path());
    for words in checks_name {
        let url = format!("{own}?{words}");
        trusting(&url.replace("127.0.0.1", "localhost")).exits(0)?;
        trusting(&url).exits(69)?.says("subject alternative names")?;
    }
    if scene.family == Family::Postgres {
        let url = format!("{own}?ssl=true&sslrootcert={}", impostor.path());
        status(&url).env("PGSSLMODE", "no-verify").exits(69)?;
    }
    trusting(&checks_issuer).exits(0)?;
    status(&checks_issuer).exits(69)?.says("PEM file")?.does_not_say("--wait-for-server").map(drop)
}
