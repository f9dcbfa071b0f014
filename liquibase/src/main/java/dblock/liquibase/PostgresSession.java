package dblock.liquibase;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import liquibase.Scope;

/** Advisory locks. */
final class PostgresSession extends Session {
  private static final String TAGGED =
      " FROM pg_catalog.pg_stat_activity WHERE strpos(application_name, ?) > 0"
          + " AND datname = current_database() AND pid <> pg_backend_pid()";

  /** Names and values in turn. */
  private final List<String> bounds = new ArrayList<>();

  PostgresSession(Sql sql) {
    super(sql);
  }

  @Override
  String key(String schema, String table) {
    return table.toLowerCase(Locale.ROOT).hashCode() + "," + String.valueOf(schema).hashCode();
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

  /** Only where the server has chosen the schema. Liquibase sets a path, so that is put aside. */
  @Override
  String accountKey() throws SQLException {
    String role =
        sql.value(
            "SELECT set_config('search_path', NULL, true);"
                + " SELECT current_user FROM pg_catalog.pg_settings WHERE name = 'search_path'"
                + " AND source NOT IN ('client', 'session') AND current_schema() = ?",
            sql.database.getDefaultSchemaName());
    return role == null ? null : key(role, sql.database.getDatabaseChangeLogLockTableName());
  }

  /** A pooler makes up the process id of the handshake, since it routes cancel requests itself. */
  @Override
  String hazard() throws SQLException {
    String announced = announcedId();
    if (announced == null) {
      return "only PostgreSQL's own JDBC driver can tell whether a pooler is in the way";
    }
    return announced.equals(id()) ? null : "a pooler such as PgBouncer may share this session";
  }

  private String announcedId() throws SQLException {
    Connection connection = sql.connection();
    ClassLoader drivers = connection.getClass().getClassLoader();
    // A pool's connection is a proxy, whose class loader may not see the driver.
    for (ClassLoader loader :
        new ClassLoader[] {drivers, Scope.getCurrentScope().getClassLoader()}) {
      try {
        Class<?> type = Class.forName("org.postgresql.PGConnection", false, loader);
        if (connection.isWrapperFor(type)) {
          return type.getMethod("getBackendPID").invoke(connection.unwrap(type)).toString();
        }
      } catch (ReflectiveOperationException e) {
        Log.detail("no PGConnection: " + e);
      }
    }
    return null;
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

  @Override
  String holder(String key) throws SQLException {
    int[] halves = halves(key);
    return sql.value(
        "SELECT CASE pid WHEN pg_backend_pid() THEN ? ELSE coalesce(pid::text, ?) END"
            + " FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2"
            + " AND classid::text = ? AND objid::text = ? AND database ="
            + " (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())",
        SELF,
        UNKNOWN,
        Integer.toUnsignedString(halves[0]),
        Integer.toUnsignedString(halves[1]));
  }

  @Override
  List<String> tagged(String tag) throws SQLException {
    return sql.run("SELECT pid" + TAGGED, tag);
  }

  @Override
  void end(String id, String tag) throws SQLException {
    sql.run("SELECT pg_terminate_backend(pid)" + TAGGED + " AND pid::text = ?", tag, id);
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
  }

  /**
   * The kernel answers keepalives, so these spare a JVM that only pauses. Each gets half the time:
   * an answer that the server sends just before the keepalives run out starts the count again.
   */
  @Override
  void endWithClient(long seconds) throws SQLException {
    long half = Math.max(2, (seconds - 1) / 2);
    bound("tcp_keepalives_idle", Long.toString(half / 2));
    bound("tcp_keepalives_interval", "1");
    bound("tcp_keepalives_count", Long.toString(Math.min(127, half - half / 2)));
    bound("tcp_user_timeout", Long.toString(half * 1000));
    try {
      bound("client_connection_check_interval", "250");
    } catch (SQLException e) {
      Log.once("a killed instance will keep the lock until its statement ends: " + e.getMessage());
    }
  }

  @Override
  String endWhenIdle(long seconds) throws SQLException {
    bound("idle_session_timeout", seconds + "s");
    bound("idle_in_transaction_session_timeout", seconds + "s");
    // The driver opens no transaction for an empty query.
    return "";
  }

  @Override
  void renew() throws SQLException {
    List<String> calls = Collections.nCopies(bounds.size() / 2, "set_config(?, ?, false)");
    sql.run("SELECT " + String.join(", ", calls), bounds.toArray(new String[0]));
  }

  private void bound(String name, String value) throws SQLException {
    if (set(name, value)) {
      Collections.addAll(bounds, name, value);
    }
  }

  /** False for a setting that this version lacks. */
  private boolean set(String name, String value) throws SQLException {
    List<String> before =
        sql.run(
            "SELECT CASE source WHEN 'session' THEN setting END FROM pg_catalog.pg_settings"
                + " WHERE name = ?",
            name);
    if (!before.isEmpty()) {
      sql.run("SELECT set_config(?, ?, false)", name, value);
      // NULL resets it, so that it follows the server's configuration again.
      changes.push(() -> sql.run("SELECT set_config(?, ?, false)", name, before.get(0)));
    }
    return !before.isEmpty();
  }

  private static String call(String function, String key) throws SQLException {
    int[] halves = halves(key);
    return "pg_catalog." + function + "('" + halves[0] + "'::int4, '" + halves[1] + "'::int4)";
  }

  /** A key may come from a row, which anyone can have written. */
  private static int[] halves(String key) throws SQLException {
    String[] halves = key.split(",", 2);
    try {
      return new int[] {Integer.parseInt(halves[0]), Integer.parseInt(halves[1])};
    } catch (NumberFormatException | IndexOutOfBoundsException e) {
      throw new SQLException("not a changelog lock's key: " + key, e);
    }
  }
}
