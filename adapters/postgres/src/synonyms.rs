//! What each client's URL parameters mean. The third column has libpq's names, and these:
//!
//! | Name | Meaning |
//! |---|---|
//! | `socket` | a host that beats every other |
//! | `at-least` | the TLS mode, unless the URL has an `sslmode` |
//! | `verify` | what is checked of a certificate, whatever the mode: `nothing`, `issuer` or `name` |
//! | `no-certificate` | the client sends none, even if it has one |
//! | `search_path` | the session's |
//! | `tools-schema` | a schema that only the URL's own tool goes to |

use dblock_connection::synonyms::{Clients, IGNORED, NOT_JDBC, REFUSED, Synonym};

pub(crate) const PGJDBC: Clients = 2;
const ALL: Clients = NOT_JDBC | PGJDBC;

#[rustfmt::skip]
pub(crate) const SYNONYMS: &[Synonym] = &[
    // The server and the database
    (ALL,      "~host PGHOST",                        "host"),
    (ALL,      "~port PGPORT",                        "port"),
    (ALL,      "~dbname PGDBNAME",                    "dbname"),
    (NOT_JDBC, "database",                            "dbname"),
    (NOT_JDBC, "hostaddr",                            "hostaddr"),
    (NOT_JDBC, "socket unix_sock unix_socket",        "socket"),
    (ALL,      "service",                             "service"),
    (NOT_JDBC, "servicefile",                         "servicefile"),
    (NOT_JDBC, "target_session_attrs",                "target_session_attrs"),
    (ALL,      "targetServerType",                    "target_session_attrs"),
    (NOT_JDBC, "connect_timeout",                     "connect_timeout"),
    (ALL,      "connectTimeout loginTimeout",         "connect_timeout"),
    (NOT_JDBC, "connect_via_* dsn url primary[* write[*", REFUSED),

    // The schema
    (ALL,      "options",                             "options"),
    (ALL,      "currentSchema",                       "search_path"),
    (NOT_JDBC, "search_path",                         "search_path"),
    (NOT_JDBC, "schema schema_search_path schema_order", "tools-schema"),

    // The account
    (ALL,      "user",                                "user"),
    (ALL,      "password",                            "password"),
    (NOT_JDBC, "passfile",                            "passfile"),
    (ALL,      "gssEncMode=disable|allow|prefer",     IGNORED),
    (ALL,      "gssEncMode",                          REFUSED),
    (NOT_JDBC, "requirepeer",                         REFUSED),

    // TLS
    (NOT_JDBC, "sslmode=no-verify",                   "sslmode=require verify=nothing"),
    (ALL,      "sslmode",                             "sslmode"),
    (NOT_JDBC, "ssl=true requiressl=true",            "at-least=require"),
    (NOT_JDBC, "ssl=false requiressl=false",          IGNORED),
    (NOT_JDBC, "ssl=no-verify",                       "at-least=require verify=nothing"),
    (NOT_JDBC, "ssl=disable|allow|prefer|require|verify-ca|verify-full", "sslmode"),
    (PGJDBC,   "ssl=1|yes",                           IGNORED),
    (PGJDBC,   "ssl=true",                            "at-least=verify-full"),
    (PGJDBC,   "ssl",                                 IGNORED),
    (NOT_JDBC, "sslaccept=strict",                    "verify=name"),
    (NOT_JDBC, "sslaccept=accept_invalid_certs",      "verify=nothing"),
    (ALL,      "sslfactory=org.postgresql.ssl.LibPQFactory|org.postgresql.ssl.jdbc4.LibPQFactory", IGNORED),
    (ALL,      "sslfactory=org.postgresql.ssl.NonValidatingFactory",  "verify=nothing"),
    (ALL,      "sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory", "verify=issuer"),
    (ALL,      "sslfactory",                          REFUSED),
    (ALL,      "sslrootcert",                         "sslrootcert"),
    (ALL,      "sslcert",                             "sslcert"),
    (ALL,      "sslkey",                              "sslkey"),
    (ALL,      "sslNegotiation",                      "sslnegotiation"),
    (ALL,      "channelBinding",                      "channel_binding"),
    (NOT_JDBC, "sslcertmode=disable",                 "no-certificate=true"),
    (NOT_JDBC, "sslsni",                              "sslsni"),
    (NOT_JDBC, "ssl_min_protocol_version",            "ssl_min_protocol_version"),

    // These only look as if they mattered. A Kerberos login is refused when the server asks for one.
    (ALL,      "serverVersion assumeMinServerVersion logServerErrorDetail disable_server_side_cursors \
                server_side_binding loadBalanceHosts hostRecheckSeconds sslcompression sslinline \
                ssl_max_protocol_version sslcertmode=allow krbsrvname krbspn kerberosServerName \
                gsslib gssdelegation gssUseDefaultCreds jaasApplicationName jaasLogin \
                sspiServiceClass x-migrations-* x-lock-* x-multi-statement*", IGNORED),
];
