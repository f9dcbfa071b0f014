package dblock.liquibase;

import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import liquibase.database.Database;
import liquibase.exception.DatabaseException;

/** Advisory locks. */
final class PostgresSession extends Session {
  static final String CHECK_INTERVAL = "client_connection_check_interval";

  /** Starts a key that is taken in shared mode. */
  private static final String SHARED = "shared ";

  private static final Pattern SCHEMA_IN_PATH = Pattern.compile("\"((?:[^\"]|\"\")*)\"|[^,\\s]+");
  private static final String TAGGED =
      " FROM pg_catalog.pg_stat_activity WHERE strpos(application_name, ?) > 0"
          + " AND datname = current_database() AND pid <> pg_backend_pid()";
  private static final String ADD_TAG =
      "set_config('application_name', CASE strpos(current_setting('application_name'), ?)"
          + " WHEN 0 THEN ? || ' ' ELSE '' END || current_setting('application_name'), false)";

  /** The calls that set the bounds and the tag again, and their parameters. */
  private final List<String> renewals = new ArrayList<>();

  private final List<String> renewed = new ArrayList<>();
  private Vendor driver;

  PostgresSession(Sql sql) {
    super(sql);
  }

  @Override
  String lockName() {
    return "an advisory lock";
  }

  @Override
  String key(String schema, String table) {
    return table.toLowerCase(Locale.ROOT).hashCode() + "," + String.valueOf(schema).hashCode();
  }

  @Override
  boolean isKey(String key) {
    return key.matches("-?\\d{1,10},-?\\d{1,10}")
        && Arrays.stream(key.split(",")).allMatch(PostgresSession::isInt);
  }

  private static boolean isInt(String digits) {
    return Long.parseLong(digits) == (int) Long.parseLong(digits);
  }

  @Override
  String id() throws SQLException {
    return sql.value("SELECT pg_backend_pid()");
  }

  @Override
  String keySpace() throws SQLException {
    return sql.value(
        "SELECT floor(extract(epoch FROM pg_postmaster_start_time()))::int8"
            + " || ' ' || current_database()");
  }

  /**
   * A changeset can move the default schema, so where the search path has chosen that, there are
   * keys for where it may go. Liquibase sets a path of its own, which is put aside for the look.
   */
  @Override
  List<String> findKeys() throws SQLException {
    Database database = sql.database;
    String schema = database.getDefaultSchemaName();
    String table = database.getDatabaseChangeLogLockTableName();
    Set<String> keys = new LinkedHashSet<>(Collections.singleton(changelogKey()));
    List<String> path =
        sql.run(
            "SELECT set_config('search_path', NULL, true);"
                + " SELECT setting, current_user, source FROM pg_catalog.pg_settings"
                + " WHERE name = 'search_path' AND current_schema() = ?",
            schema);
    if (!path.isEmpty()) {
      if (!path.get(2).matches("client|session")) {
        keys.add(key(path.get(1), table));
      }
      for (String earlier : schemasBefore(schema, path.get(0), path.get(1))) {
        if (!keys.contains(key(earlier, table))) {
          keys.add(SHARED + key(earlier, table));
        }
      }
    }
    // Liquibase's own session lock takes this one exclusively.
    String home = database.getLiquibaseCatalogName() + "." + database.getLiquibaseSchemaName();
    keys.add(SHARED + key(home, table));
    return new ArrayList<>(keys);
  }

  static List<String> schemasBefore(String last, String path, String user) {
    List<String> schemas = new ArrayList<>();
    for (Matcher names = SCHEMA_IN_PATH.matcher(path); names.find(); ) {
      String quoted = names.group(1);
      String name =
          quoted == null ? names.group().toLowerCase(Locale.ROOT) : quoted.replace("\"\"", "\"");
      String schema = name.equals("$user") ? user : name;
      if (schema.equals(last)) {
        return schemas;
      } else if (!schema.isEmpty() && !schema.startsWith("pg_")) {
        schemas.add(schema);
      }
    }
    return new ArrayList<>();
  }

  /** A pooler makes up the process id of the handshake, since it routes cancel requests itself. */
  @Override
  String hazard() throws SQLException {
    driver = Vendor.connection(sql.connection(), Vendor.POSTGRES);
    if (driver == null) {
      return "only PostgreSQL's own JDBC driver can tell whether a pooler is in the way";
    } else if (driver.call("getBackendPID").toString().equals(id())) {
      return null;
    }
    // A look-alike of PostgreSQL would not show what the row's waiters look for.
    String scratch = SHARED + key("dblock", "probe");
    String seen =
        sql.value(
            ("SELECT " + call("pg_try_advisory_xact_lock", scratch) + ";")
                + (" SELECT pid" + locksOn(scratch) + " AND NOT pg_is_in_recovery()"));
    reach = seen == null ? Reach.NONE : Reach.POOLED;
    return "a pooler such as PgBouncer may share this session";
  }

  @Override
  boolean isPrimary() throws SQLException {
    return reach != Reach.POOLED || "0".equals(sql.value("SELECT pg_is_in_recovery()::int"));
  }

  /**
   * The wait is well under deadlock_timeout, and its timeout stays out of the server's log. That
   * timeout can fire after a grant, so the wait only queues, and the try that follows is believed.
   */
  @Override
  boolean request(String key, boolean waits) throws SQLException {
    String wait =
        "SELECT set_config('statement_timeout', '0', true);"
            + " SELECT set_config('lock_timeout', '250', true);"
            + (" DO $$ BEGIN PERFORM " + call("pg_advisory_xact_lock", key) + ";")
            + " EXCEPTION WHEN lock_not_available THEN NULL; END $$; ";
    String answer =
        sql.value((waits ? wait : "") + "SELECT " + call("pg_try_advisory_lock", key) + "::int");
    if (!"1".equals(answer) && !"0".equals(answer)) {
      throw unexpected("pg_try_advisory_lock", answer);
    }
    return answer.equals("1");
  }

  @Override
  void release(String key) throws SQLException {
    sql.run("SELECT " + call("pg_advisory_unlock", key));
  }

  /** Of a shared key, only another's exclusive hold counts. A pooled session is nobody's own. */
  @Override
  String holder(String key) throws SQLException {
    String isOwn = reach == Reach.POOLED ? "false" : "pid = pg_backend_pid()";
    String rivals = key.startsWith(SHARED) ? " AND (mode = 'ExclusiveLock' OR " + isOwn + ")" : "";
    return sql.value(
        ("SELECT CASE WHEN " + isOwn + " THEN ? ELSE coalesce(pid::text, ?) END")
            + (locksOn(key) + rivals + " ORDER BY pid = pg_backend_pid() DESC"),
        SELF,
        UNKNOWN);
  }

  @Override
  boolean confirm(String key) throws SQLException {
    List<String> columns = new ArrayList<>(renewals);
    columns.add(0, "(SELECT 1" + locksOn(key) + " AND pid = pg_backend_pid())");
    return sql.value("SELECT " + String.join(", ", columns), renewed.toArray(new String[0]))
        != null;
  }

  @Override
  List<String> tagged(String tag) throws SQLException {
    return sql.run("SELECT pid" + TAGGED, tag);
  }

  /** Remains has just seen that the id is the run's. */
  @Override
  void end(String id, String tag) throws SQLException {
    sql.run(
        "SELECT pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity WHERE pid::text = ?",
        id);
  }

  @Override
  boolean canTag() {
    return true;
  }

  @Override
  void tag(String tag) throws SQLException {
    String name = sql.value("SHOW application_name");
    if (!name.contains(tag)) {
      set("application_name", tag + " " + name);
    }
    if (!renewals.contains(ADD_TAG)) {
      renewals.add(ADD_TAG);
      Collections.addAll(renewed, tag, tag);
    }
  }

  /**
   * The kernel answers keepalives, so these spare a JVM that only pauses. tcp_user_timeout would
   * not: it also ends a client that stops reading a large result.
   */
  @Override
  void endWithClient(long seconds) throws SQLException {
    long half = Math.max(2, (seconds - 1) / 2);
    bound("tcp_keepalives_idle", Long.toString(half / 2));
    bound("tcp_keepalives_interval", "1");
    bound("tcp_keepalives_count", Long.toString(Math.min(127, half - half / 2)));
    if (canCheckClient()) {
      bound(CHECK_INTERVAL, "250");
    }
  }

  /** Whether the server can notice, in the middle of a statement, that its client has gone. */
  boolean canCheckClient() throws SQLException {
    try {
      sql.run("SELECT set_config(?, '250', true)", CHECK_INTERVAL);
      return true;
    } catch (SQLException e) {
      if (!isRefusal(e) && !"22023".equals(e.getSQLState())) {
        throw e;
      }
      Log.fallback(
          "a killed instance will keep the lock until its statement ends: " + e.getMessage());
      return false;
    }
  }

  @Override
  void endWhenIdle(long seconds) throws SQLException {
    bound("idle_session_timeout", seconds + "s");
    bound("idle_in_transaction_session_timeout", seconds + "s");
  }

  /** For any thread. It joins a transaction that is open, and begins none. */
  void sendAside(String statement) throws SQLException {
    if (sql.connection().isClosed()) {
      throw new SQLException("the connection is closed", Sql.CLOSED);
    }
    driver.call("execSQLUpdate", statement);
  }

  /** Here autocommit costs no statement, and one that fails spoils no transaction. */
  @Override
  void committing(Sql.Task task) throws SQLException, DatabaseException {
    final boolean wasOn = sql.connection().getAutoCommit();
    final boolean wasInTransaction = driver == null || !isBetweenTransactions();
    sql.connection().setAutoCommit(true);
    try {
      task.run();
    } finally {
      if (!sql.connection().isClosed()) {
        sql.connection().setAutoCommit(wasOn);
      }
    }
    if (wasInTransaction) {
      sql.restoreSearchPath();
    }
  }

  boolean isBetweenTransactions() throws SQLException {
    return driver.call("getTransactionState").toString().equals("IDLE");
  }

  /** A promotion starts a new timeline. Aurora has no such call. */
  @Override
  Census.Origin origin() throws SQLException {
    return Census.origin(
        sql.connection().getCatalog(),
        askIfAllowed(
            "SELECT session_user, coalesce(host(inet_client_addr()), 'localhost'),"
                + " CASE WHEN pg_is_in_recovery() OR to_regproc('aurora_version') IS NOT NULL"
                + " THEN '' ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END, "
                + (millis("pg_postmaster_start_time()") + ", " + millis("clock_timestamp()"))));
  }

  /** A waiter for a lock counts as idle. A hidden login counts as later than any. */
  @Override
  List<Census.Peer> peers() throws SQLException {
    return Census.peers(
        sql.connection().getCatalog(),
        askIfAllowed(
            "SELECT pid, usename,"
                + " CASE client_port WHEN -1 THEN 'localhost' ELSE host(client_addr) END, "
                + millis("coalesce(backend_start, '9999-01-01')")
                + ", CASE WHEN state = 'active' AND wait_event IS DISTINCT FROM 'advisory' THEN "
                + millis("query_start")
                + " END, 0 FROM pg_catalog.pg_stat_activity"
                + " WHERE datid IS NOT NULL AND usename IS NOT NULL AND pid <> pg_backend_pid()"));
  }

  @Override
  List<String> reportTables() throws SQLException {
    return askIfAllowed(
        "SELECT quote_ident(nspname) || '.dblock_locks' FROM pg_catalog.pg_class c"
            + " JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace"
            + " WHERE relname = 'dblock_locks'"
            + " AND nspname IN ('dblock', ?, ?) AND has_schema_privilege(n.oid, 'USAGE')"
            + " AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'DELETE')",
        sql.database.getDefaultSchemaName(),
        sql.database.getLiquibaseSchemaName());
  }

  private void bound(String name, String value) throws SQLException {
    if (set(name, value)) {
      renewals.add("set_config(?, ?, false)");
      Collections.addAll(renewed, name, value);
    }
  }

  /** False for a setting that this version lacks. */
  boolean set(String name, String value) throws SQLException {
    // The first column is read before the second is set.
    List<String> before =
        sql.run(
            "SELECT CASE source WHEN 'session' THEN setting END, set_config(name, ?, false)"
                + " FROM pg_catalog.pg_settings WHERE name = ?",
            value,
            name);
    if (!before.isEmpty()) {
      // NULL resets it, so that it follows the server's configuration again.
      changes.push(() -> sql.run("SELECT set_config(?, ?, false)", name, before.get(0)));
    }
    return !before.isEmpty();
  }

  private static String millis(String time) {
    return "floor(extract(epoch FROM " + time + ") * 1000)::int8";
  }

  private static String call(String function, String key) {
    int[] halves = halves(key);
    String mode = key.startsWith(SHARED) ? "_shared" : "";
    return "pg_catalog."
        + function
        + mode
        + "('"
        + halves[0]
        + "'::int4, '"
        + halves[1]
        + "'::int4)";
  }

  private static String locksOn(String key) {
    int[] halves = halves(key);
    return " FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2"
        + (" AND classid = '" + Integer.toUnsignedString(halves[0]) + "'")
        + (" AND objid = '" + Integer.toUnsignedString(halves[1]) + "' AND database =")
        + " (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())";
  }

  private static int[] halves(String key) {
    String[] halves = key.replace(SHARED, "").split(",");
    return new int[] {Integer.parseInt(halves[0]), Integer.parseInt(halves[1])};
  }
}
