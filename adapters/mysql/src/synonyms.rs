//! What each client's URL parameters mean. The third column has the MySQL client's names, and these:
//!
//! | Name | Meaning |
//! |---|---|
//! | `at-least` | the TLS mode, unless there is an `ssl-mode`. The strongest counts |
//! | `no-tls` | beats `at-least` |
//! | `legacy-tls`, `trusts-any-name` | MariaDB's old switches, which beat its `sslMode` |
//! | `trusts-any` | what would have been checked by default is not |
//! | `init-sql` | a statement that the client runs on connecting |
//! | `checks-name` | whether a CA file alone means that the name is checked too |
//! | `named-tls` | a Go program's own TLS set-up |
//! | `node-tls` | Node's TLS options, in JSON |
//! | `spare-host`, `spare-port` | only for a URL whose start has none |

use dblock_connection::synonyms::{Clients, IGNORED, NOT_JDBC, REFUSED, Synonym};

pub(crate) const CONNECTOR_J: Clients = 2;
pub(crate) const MARIADB_J: Clients = 4;
const JDBC: Clients = CONNECTOR_J | MARIADB_J;
const ALL: Clients = NOT_JDBC | JDBC;

#[rustfmt::skip]
pub(crate) const SYNONYMS: &[Synonym] = &[
    // The server and the database
    (NOT_JDBC,    "host hostname",                          "host"),
    (NOT_JDBC,    "port",                                   "port"),
    (CONNECTOR_J, "~host",                                  "spare-host"),
    (CONNECTOR_J, "~port",                                  "spare-port"),
    (NOT_JDBC,    "socket unix_socket socketPath sock localSocket", "socket"),
    (MARIADB_J,   "~localSocket",                           "socket"),
    (NOT_JDBC,    "database dbname db",                     "database"),
    (CONNECTOR_J, "~dbname",                                "database"),
    (MARIADB_J,   "~database",                              "database"),
    (NOT_JDBC | CONNECTOR_J, "createDatabaseIfNotExist",    "create-database"),
    (MARIADB_J,   "~createDatabaseIfNotExist",              "create-database"),
    (NOT_JDBC,    "init_command",                           "init-sql"),
    (MARIADB_J,   "~initSql",                               "init-sql"),
    (NOT_JDBC,    "connect_timeout",                        "connect-timeout"),
    (NOT_JDBC,    "timeout",                                "go-timeout"),
    (CONNECTOR_J, "connectTimeout",                         "connect-timeout"),
    (MARIADB_J,   "~connectTimeout",                        "connect-timeout"),
    (ALL,         "~protocol=tcp dnsSrv=false",             IGNORED),
    (ALL,         "~protocol dnsSrv propertiesTransform url dsn uri primary[* write[*", REFUSED),

    // The account
    (NOT_JDBC,    "user",                                   "user"),
    (NOT_JDBC,    "password passwd",                        "password"),
    (NOT_JDBC,    "read_default_file default_file option_files", "option-file"),
    (NOT_JDBC,    "read_default_group default_group option_groups", "option-group"),
    (ALL,         "allowCleartextPasswords enable_cleartext_plugin", "cleartext"),
    (NOT_JDBC,    "auth_plugin=mysql_clear_password default_auth=mysql_clear_password", "cleartext=true"),
    (CONNECTOR_J, "defaultAuthenticationPlugin=mysql_clear_password|\
                   com.mysql.cj.protocol.a.authentication.MysqlClearPasswordPlugin", "cleartext=true"),
    (NOT_JDBC | CONNECTOR_J, "allowPublicKeyRetrieval get_server_public_key", "get-server-public-key"),
    (MARIADB_J,   "~allowPublicKeyRetrieval",               "get-server-public-key"),
    (NOT_JDBC | CONNECTOR_J, "serverRSAPublicKeyFile server_public_key_path", "server-public-key-path"),
    (MARIADB_J,   "~serverRsaPublicKeyFile",                "server-public-key-path"),
    (MARIADB_J,   "~credentialType=AWS-IAM",                "at-least=VERIFY_IDENTITY"),
    (MARIADB_J,   "~credentialType",                        IGNORED),

    // TLS: the mode
    (NOT_JDBC,    "ssl-mode=ssl_mode_disabled",             "ssl-mode=DISABLED"),
    (NOT_JDBC,    "ssl-mode",                               "ssl-mode"),
    (CONNECTOR_J, "sslMode",                                "ssl-mode"),
    (MARIADB_J,   "~sslMode",                               "ssl-mode"),
    (NOT_JDBC | CONNECTOR_J, "useSSL=false",                "no-tls=true"),
    (NOT_JDBC | CONNECTOR_J, "requireSSL=true",             "at-least=REQUIRED"),
    (NOT_JDBC | CONNECTOR_J, "verifyServerCertificate=true", "at-least=VERIFY_CA"),
    (MARIADB_J,   "useSSL=true useSsl=true",                "legacy-tls=true"),
    (MARIADB_J,   "trustServerCertificate",                 "trusts-any"),
    (MARIADB_J,   "disableSslHostnameVerification",         "trusts-any-name"),
    (NOT_JDBC,    "tls=false ssl_disabled=true skip-ssl=true", "no-tls=true"),
    (NOT_JDBC,    "tls=preferred",                          IGNORED),
    (NOT_JDBC,    "tls=skip-verify ssl=true|require|required", "at-least=REQUIRED"),
    (NOT_JDBC,    "tls=true sslaccept=strict ssl_verify_identity=true ssl-verify-server-cert=true \
                   sslverify=true",                         "at-least=VERIFY_IDENTITY"),
    (NOT_JDBC,    "ssl_verify_cert=true",                   "at-least=VERIFY_CA checks-name=false"),
    (NOT_JDBC,    "ssl=AmazonRDS",                          "at-least=VERIFY_CA"),
    (NOT_JDBC,    "sslaccept=accept_invalid_certs",         "ssl-mode=REQUIRED"),
    (NOT_JDBC,    "ssl_verify_cert=false",                  "trusts-any=true"),
    (NOT_JDBC,    "ssl_verify_identity=false",              "checks-name=false"),
    (NOT_JDBC,    "ssl-cipher",                             "at-least=REQUIRED"),
    (NOT_JDBC,    "ssl_check_hostname",                     "checks-name"),
    (NOT_JDBC,    "x-tls-insecure-skip-verify",             "trusts-any"),
    (NOT_JDBC | CONNECTOR_J, "useSSL=true requireSSL=false verifyServerCertificate=false", IGNORED),
    (MARIADB_J,   "useSSL useSsl",                          IGNORED),
    (NOT_JDBC,    "ssl=false ssl_disabled=false skip-ssl=false sslverify=false \
                   ssl-verify-server-cert=false", IGNORED),
    (NOT_JDBC,    "tls",                                    "named-tls"),
    (NOT_JDBC,    "ssl",                                    "node-tls"),

    // TLS: the files and versions. Connector/J has no words for PEM files, so it borrows the client's.
    (ALL,         "ssl-ca sslrootcert ~serverSslCert x-tls-ca", "ssl-ca"),
    (ALL,         "ssl-cert x-tls-cert",                    "ssl-cert"),
    (ALL,         "ssl-key x-tls-key",                      "ssl-key"),
    (JDBC,        "~trustCertificateKeyStoreUrl ~trustStore", "trust-store"),
    (NOT_JDBC | CONNECTOR_J, "tlsVersions enabledTLSProtocols tls-version tls_min_version", "tls-version"),
    (NOT_JDBC | MARIADB_J, "~enabledSslProtocolSuites",     "tls-version"),

    // PHP's PDO options, by their numbers
    (NOT_JDBC,    "driverOptions[1002] options[1002]",      "init-sql"),
    (NOT_JDBC,    "driverOptions[1007] options[1007]",      "ssl-key"),
    (NOT_JDBC,    "driverOptions[1008] options[1008]",      "ssl-cert"),
    (NOT_JDBC,    "driverOptions[1009] options[1009]",      "ssl-ca checks-name=true"),
    (NOT_JDBC,    "driverOptions[1010] options[1010]",      REFUSED),
    (NOT_JDBC,    "driverOptions[1014]=false options[1014]=false", "trusts-any=true"),
    (NOT_JDBC,    "driverOptions[* options[*",              IGNORED),

    // These only look as if they mattered. dblock has only strong ciphers, and the server picks the plugin.
    (ALL,         "allowNativePasswords secure_auth \
                   auth_plugin default_auth defaultAuthenticationPlugin disconnectOnExpiredPasswords \
                   passwordCharacterEncoding usePipelineAuth disablePipeline pipelining useCursorFetch \
                   serverTimezone serverVersion useServerPrepStmts cacheServerConfiguration \
                   serverConfigCacheFactory useOnlyServerErrorMessages readOnlyPropagatesToServer \
                   useHostsInPrivileges failOverReadOnly disable_server_side_cursors \
                   tlsCiphersuites enabledSSLCipherSuites trustCertificateKeyStorePassword \
                   trustCertificateKeyStoreType trustStorePassword trustStoreType \
                   trustServerCertificate disableSslHostnameVerification \
                   fallbackToSystemKeyStore allowFallbackToPlaintext x-migrations-*", IGNORED),
];
