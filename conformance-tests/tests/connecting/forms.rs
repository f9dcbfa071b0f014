//! Each client's way of writing an address leads to the server, database and schema that it would reach.
//!
//! `$U`, `$P` and `$D` are the user, the password and the database. `$AT` is `host:port`, `$SOCKET` the
//! socket, and `$CLOSED` a port where nothing listens.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use dblock::{Config, ErrorKind};
use dblock_conformance::servers::{Database, Server, psql};
use tokio::net::TcpSocket;

use crate::{address, assert_reaches, escape};

/// Each with the default schema that it leads to. psql is run on these too.
const LIBPQ: &[(&str, &str)] = &[
    ("postgres://$U:$P@$AT/$D", "public"),
    ("postgresql://$U:$P@$AT/$D?options=-c%20search_path%3Dtenant", "tenant"),
    ("postgresql://$U:$P@127.0.0.1:$CLOSED/nothing?port=$PORT&dbname=$D", "public"),
    ("postgresql://$U:$P@127.0.0.1:$CLOSED,$AT/$D", "public"),
    ("postgresql://$U:$P@$ESCAPED_SOCKET:$PORT/$D", "public"),
    ("postgresql://asker:wh?y=n#t@$AT/$D", "public"),
    ("postgresql://$AT?user=$U&password=$P&dbname=$D&application_name=a", "public"),
    ("host=127.0.0.1 port=$PORT dbname=$D user=$U password=$P", "public"),
    ("dbname = '$D'  host=$SOCKET port=$PORT user=asker password='wh?y=n#t'", "public"),
    (r"hostaddr=127.0.0.1 port=$PORT user=$U password=$P options=-c\ search_path=tenant", "tenant"),
];

#[rustfmt::skip]
const POSTGRES: &[(&str, &str)] = &[
    // Rails. Its schema, like Prisma's, moves no lock.
    ("postgis://$U:$P@$AT/$D?pool=5&timeout=5000&encoding=unicode&prepared_statements=false", "public"),
    ("postgres://$AT/nothing?database=$D&username=$U&password=$P&schema_search_path=tenant", "public"),
    // Django
    ("psql://$U:$P@$AT/$D?conn_max_age=60&disable_server_side_cursors=true", "public"),
    ("pgsql://$U:$P@$AT/$D?currentSchema=tenant", "tenant"),
    ("timescale://$U:$P@$AT/$D", "public"),
    ("postgres://$U:$P@/$SOCKET/$D?port=$PORT", "public"),
    // SQLAlchemy
    ("postgresql+psycopg://$U:$P@/$D?host=127.0.0.1:$CLOSED&host=$AT", "public"),
    ("postgresql+psycopg2://$U:$P@$AT/$D?options=-c+search_path%3Dtenant", "tenant"),
    ("postgresql+psycopg://slasher:a/b?c@$AT/$D", "public"),
    ("postgresql+psycopg://$AT/$D?user=spacer&password=a+%26b", "public"),
    ("postgresql+asyncpg://$U:$P@$AT/$D?ssl=prefer&prepared_statement_cache_size=0", "public"),
    ("postgresql+pg8000://$U:$P@127.0.0.1:$CLOSED/$D?unix_sock=$SOCKET/.s.PGSQL.$PORT", "public"),
    // Doctrine and Laravel
    ("postgresql://$U:$P@$AT/$D?serverVersion=16&charset=utf8", "public"),
    ("pdo-pgsql://$U:$P@$AT/$D?driverOptions[20]=1", "public"),
    // Prisma and node-postgres
    ("postgresql://$U:$P@$AT/$D?schema=tenant&pgbouncer=true&connection_limit=1&socket_timeout=5", "public"),
    ("postgresql://$U:$P@localhost:$PORT/$D?host=$SOCKET", "public"),
    ("socket://$U:$P@$SOCKET?db=$D&port=$PORT", "public"),
    ("pg://$U:$P@$AT/$D?ssl=0&uselibpqcompat=true", "public"),
    // golang-migrate, goose, dbmate and Atlas
    ("pgx://$U:$P@$AT/$D?x-migrations-table=m&x-multi-statement=true", "public"),
    ("pgx5://$U:$P@$AT/$D?search_path=tenant&sslmode=disable", "tenant"),
    ("user=$U password=$P host=127.0.0.1 port=$PORT dbname=$D search_path=tenant", "tenant"),
    ("postgres://$U:$P@nowhere.invalid:$PORT/$D?socket=$SOCKET", "public"),
    // The JDBC driver knows only its own names, in their own case.
    ("jdbc:postgresql://$AT/$D?$LOGIN&currentSchema=tenant", "tenant"),
    ("jdbc:postgresql://$AT/$D?$LOGIN&search_path=tenant&currentschema=tenant&schema=tenant", "public"),
    ("jdbc:postgresql://$AT/$D?$LOGIN&database=nothing&hostaddr=::2&socket=/nowhere", "public"),
    ("jdbc:postgresql://$AT/$D?$LOGIN&sslMode=require&ssl=1&target_session_attrs=standby", "public"),
    ("jdbc:postgresql://127.0.0.1:$CLOSED/nothing?$LOGIN&PORT=$PORT&PGDBNAME=$D", "public"),
    ("jdbc:postgresql://$AT/$D?$LOGIN&options=-c+search_path=tenant&gssEncMode=disable", "tenant"),
    ("jdbc:postgresql:$D?$LOGIN&port=$PORT", "public"),
    ("jdbc:aws-wrapper:postgresql://$AT/$D?$LOGIN&wrapperPlugins=failover2,efm2&failoverMode=strict-writer", "public"),
    ("jdbc:aws-wrapper:postgresql://$AT/?$LOGIN&database=$D&port=$CLOSED&loginTimeout=20.5", "public"),
    ("jdbc:p6spy:postgresql://$AT/$D?$LOGIN&currentSchema=tenant", "tenant"),
    ("jdbc:otel:postgresql://$AT/$D?$LOGIN", "public"),
    ("jdbc:log4jdbc:postgresql://$AT/$D?$LOGIN", "public"),
    ("jdbc-secretsmanager:postgresql://$AT/$D?$LOGIN", "public"),
];

#[rustfmt::skip]
const MYSQL: &[&str] = &[
    // Rails and Django
    "mysql2://$U:$P@$AT/$D?encoding=utf8mb4&pool=5&timeout=5000&reconnect=true",
    "mysql2://$U:$P@$AT/$D?socket=/nowhere&init_command=SET%20a=1",
    "trilogy://$U:$P@localhost:$CLOSED/$D?socket=$SOCKET",
    "mysqlgis://$U:$P@$ESCAPED_SOCKET/$D",
    "mysql://$U:$P@/$SOCKET/$D",
    "mysql-connector://$U:$P@$AT/$D",
    // SQLAlchemy
    "mysql+pymysql://$U:$P@/$D?unix_socket=$SOCKET",
    "mariadb+mariadbconnector://$U:$P@/?host=127.0.0.1&port=$PORT&db=$D",
    "mysql+mysqldb://slasher:a/b?c@$AT/$D?charset=utf8mb4",
    "mysql+mysqlconnector://$U:$P@$AT/$D?auth_plugin=mysql_native_password&ssl_disabled=true",
    // Doctrine and Laravel
    "mysql://$U:$P@$AT/$D?serverVersion=10.11.2-MariaDB&charset=utf8mb4",
    "pdo-mysql://$U:$P@$AT/nothing?dbname=$D",
    "mysqli://$U:$P@$AT/$D",
    // Prisma and mysql2
    "mysql://$U:$P@localhost:$CLOSED/$D?socket=($SOCKET)&socket_timeout=5",
    "mysql://$U:$P@localhost:$CLOSED/$D?socketPath=$SOCKET&ssl=false",
    // golang-migrate, goose, dbmate and Atlas
    "mysql://$U:$P@tcp($AT)/$D?x-migrations-table=m&multiStatements=true&tls=false",
    "mysql://slasher:a%2Fb%3Fc@unix($SOCKET)/$D?timeout=30s",
    "$U:$P@tcp($AT)/$D?parseTime=true&allowNativePasswords=true&tls=preferred",
    "slasher:a/b?c@tcp($AT)/$D?loc=Europe%2FParis",
    "linker:a://b@tcp($AT)/$D",
    "$U:$P@unix($SOCKET)/$D",
    "$U:$P@/$D?port=$PORT",
    "mysql+unix://$U:$P@$SOCKET?database=$D",
    "maria://$U:$P@$AT/$D",
    // Connector/J
    "jdbc:mysql://$U:$P@$AT/$D?user=nobody&port=$CLOSED&database=nothing&sslmode=REQUIRED",
    "jdbc:mysql://127.0.0.1/nothing?$LOGIN&PORT=$PORT&dbname=$D&useCursorFetch=true",
    "jdbc:mysql://address=(host=127.0.0.1)(port=$PORT)/$D?$LOGIN&socket=/nowhere",
    "jdbc:mysql://(host=127.0.0.1,port=$PORT,sslMode=DISABLED)/$D?$LOGIN&sslMode=REQUIRED",
    "jdbc:mysql://address=(host=127.0.0.1)(port=$PORT)(user=spacer)(password=a &b,ssl=c)/$D",
    "jdbc:aws-wrapper:mariadb://$AT/$D?user=slasher&password=a%2Fb%3Fc&database=nothing",
    "jdbc:mysql:loadbalance://$AT/$D?$LOGIN",
    "jdbc:mysql:aws://$AT/$D?$LOGIN&enableClusterAwareFailover=true",
    "jdbc:aws-wrapper:mysql://$AT/$D?$LOGIN&wrapperPlugins=efm",
    // MariaDB's driver
    "jdbc:mariadb:sequential://$AT/$D?$LOGIN&port=$CLOSED&dbname=nothing&requireSSL=true",
    "jdbc:mariadb://address=(host=127.0.0.1)(port=$PORT)(type=primary)/nothing?$LOGIN&DATABASE=$D",
    "jdbc:mysql://127.0.0.1:$CLOSED/$D?permitMysqlScheme&$LOGIN&localSocket=$SOCKET",
];

/// Each with a part of its error. None is dialled.
#[rustfmt::skip]
const REFUSED: &[(&str, &str)] = &[
    ("postgres://a/d?gssencmode=require", "gssencmode"),
    ("postgres://a/d?sslcrl=x", "sslcrl"),
    ("postgres://a/d?requirepeer=x", "requirepeer"),
    ("postgres://a/d?sslidentity=x.p12", "sslidentity"),
    ("postgres://a/d?ssl=sure", "ssl must be one of"),
    ("postgres://a/d?tlsWeakness=1", "tlsWeakness"),
    ("postgres://a/d?connect_via_port=1", "connect_via_port"),
    ("jdbc:postgresql://a/d?sslfactory=my.Factory", "sslfactory"),
    ("jdbc:postgresql://a/d?socketFactory=com.google.cloud.sql.postgres.SocketFactory", "socketFactory"),
    ("jdbc:postgresql://a/d?ssl=true", "sslrootcert"),
    ("jdbc:tc:postgresql:16:///d", "container"),
    ("prisma+postgres://accelerate.invalid/?api_key=k", "direct URL"),
    ("Host=a;Database=d;Password=hunter2", "semicolons"),
    ("host=a password='hunter2", "not closed"),
    ("host=a password=my hunter2", "name=value"),
    ("mysql://a,b/d", "choose among servers"),
    ("jdbc:mariadb:sequential://a,b/d", "choose among servers"),
    ("jdbc:mysql://address=(host=a),address=(host=b)/d", "choose among servers"),
    ("jdbc:mysql+srv://a/d", "choose among servers"),
    ("jdbc:mysql://a/d?dnsSrv=true", "dnsSrv"),
    ("jdbc:mysql://a/d?sslMode=VERIFY_CA&trustCertificateKeyStoreUrl=file:t.jks", "ssl-ca=FILE"),
    ("mysql://a/d?host=b", "clients disagree"),
    ("mysql://a/d?driverOptions[1010]=certificates", "driverOptions"),
    ("jdbc:mariadb://a/d?initSql=SET a=1; USE other", "another database"),
    ("sqlite+pysqlcipher://:hunter2@/a.db", "encrypted"),
    (r#"mysql://a/d?ssl={"pfx":"hunter2"}"#, "JSON"),
];

struct Site {
    database: Database,
    words: Vec<(&'static str, String)>,
    _closed: TcpSocket,
    _server: Server,
}

impl Site {
    async fn start(name: &str) -> Result<Self> {
        let server = Server::start(name).await?;
        let (database, closed) = (server.empty_database().await?, TcpSocket::new_v4()?);
        closed.bind("127.0.0.1:0".parse()?)?;
        let socket = server.socket().context("no socket")?.display().to_string();
        let words = vec![
            ("$LOGIN", "user=$U&password=$P".to_owned()),
            ("$PORT", server.port().context("no port")?.to_string()),
            ("$CLOSED", closed.local_addr()?.port().to_string()),
            ("$AT", address(&database)?),
            ("$ESCAPED_SOCKET", escape(&socket)),
            ("$SOCKET", socket),
            ("$U", database.user().to_owned()),
            ("$P", database.password().to_owned()),
            ("$D", database.name().to_owned()),
        ];
        // The owner makes the table, so that every account may use it.
        assert_reaches(&Config::new(database.url()), &database).await?;
        Ok(Self { database, words, _closed: closed, _server: server })
    }

    fn url(&self, form: &str) -> String {
        self.words.iter().fold(form.to_owned(), |url, (word, value)| url.replace(word, value))
    }

    async fn schema_reached_by(&self, form: &str) -> Result<String> {
        let config = Config::new(self.url(form));
        assert_reaches(&config, &self.database).await?;
        let checks = dblock::locker(&config)?.changelog().diagnose().await?;
        Ok(checks[0].detail.rsplit(' ').next().unwrap_or_default().to_owned())
    }

    async fn expect(&self, cases: impl IntoIterator<Item = (&str, &str)>) -> Result<()> {
        let mut failures = String::new();
        for (form, schema) in cases {
            match self.schema_reached_by(form).await {
                Ok(reached) if reached == schema => {}
                other => failures += &format!("\n{form}: {other:?}"),
            }
        }
        ensure!(failures.is_empty(), "{failures}");
        Ok(())
    }
}

#[tokio::test]
async fn on_postgres() -> Result<()> {
    let site = Site::start("postgres18").await?;
    site.database.sql("CREATE SCHEMA tenant").await?;
    for (user, password) in [("asker", "wh?y=n#t"), ("slasher", "a/b?c"), ("spacer", "a &b")] {
        let create =
            format!("CREATE USER {user} PASSWORD '{password}' IN ROLE {}", site.database.user());
        site.database.admin_sql(&create).await?;
    }
    let home = tempfile::tempdir()?;
    for (form, schema) in LIBPQ {
        let output = Command::new(psql()?)
            .env_clear()
            .env("HOME", home.path())
            .args(["-XAtw", "-c", "SELECT current_database(), current_schema()", &site.url(form)])
            .output()?;
        let expected = format!("{}|{schema}\n", site.database.name());
        ensure!(output.stdout == expected.as_bytes(), "psql on {form}: {output:?}");
    }
    site.expect(LIBPQ.iter().chain(POSTGRES).copied()).await
}

#[tokio::test]
async fn on_mariadb() -> Result<()> {
    let site = Site::start("mariadb").await?;
    let name = site.database.name();
    for (user, password) in [("slasher", "a/b?c"), ("spacer", "a &b,ssl=c"), ("linker", "a://b")] {
        let grant = format!("GRANT ALL ON {name}.* TO {user} IDENTIFIED BY '{password}'");
        site.database.admin_sql(&grant).await?;
    }
    site.expect(MYSQL.iter().map(|form| (*form, name))).await
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (url, words) in REFUSED {
        let error =
            dblock::locker(&Config::new(*url)).err().unwrap_or_else(|| panic!("{url} is accepted"));
        let said = error.to_string();
        assert!(error.kind() == ErrorKind::Config && said.contains(words), "{url}: {said}");
        assert!(!said.contains("hunter2"), "{said}");
    }
}
