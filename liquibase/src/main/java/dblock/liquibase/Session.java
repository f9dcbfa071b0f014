package dblock.liquibase;

import java.sql.SQLException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import liquibase.database.Database;
import liquibase.database.core.MSSQLDatabase;
import liquibase.database.core.MySQLDatabase;
import liquibase.database.core.OracleDatabase;
import liquibase.database.core.PostgresDatabase;
import liquibase.database.core.SQLiteDatabase;
import liquibase.database.jvm.JdbcConnection;
import liquibase.exception.DatabaseException;

/** One server's session locks. It remembers all that it does to the session, to undo it. */
abstract class Session {
  static final String SELF = "this session";
  static final String UNKNOWN = "not named";
  private static final long POLL_MILLIS = 50;

  /** How far a lock of this session would reach. */
  enum Reach {
    /** To every client. */
    OWN,
    /** The session is a pooler's, so it can only see the locks of others. */
    POOLED,
    /** To the clients of one node of several. */
    ONE_NODE,
    NONE
  }

  final Sql sql;
  final Deque<Sql.Task> changes = new ArrayDeque<>();

  /** Known after {@link #unsafeBecause}, as the next is. */
  Reach reach = Reach.NONE;

  /** Whether the driver may put another session in this one's place. */
  boolean canMove;

  private List<String> keys;

  Session(Sql sql) {
    this.sql = sql;
  }

  /** Null for a kind of database that has no session lock. */
  static Session of(Sql sql) {
    Database database = sql.database;
    if (!(database.getConnection() instanceof JdbcConnection)) {
      return null;
    } else if (database instanceof PostgresDatabase) {
      return new PostgresSession(sql);
    } else if (database instanceof MySQLDatabase) {
      return new MySqlSession(sql);
    } else if (database instanceof MSSQLDatabase) {
      return new SqlServerSession(sql);
    } else if (database instanceof OracleDatabase) {
      return new OracleSession(sql);
    } else if (database instanceof SQLiteDatabase) {
      return new SqliteSession(sql);
    }
    return null;
  }

  /** For the log, as in "an advisory lock". */
  abstract String lockName();

  /** A key may come from a row, which anyone can have written. */
  boolean isKey(String key) {
    return true;
  }

  /** The key for these names, as liquibase-sessionlock and dblock make it. */
  abstract String key(String schema, String table);

  /** The server's id for this session, as dblock writes it. */
  abstract String id() throws SQLException;

  /** Where a freed id goes to the next login, what tells the two apart. Otherwise null. */
  String incarnation() throws SQLException {
    return null;
  }

  /** What tells the place where this session's keys count from any other, in dblock's words. */
  abstract String keySpace() throws SQLException;

  /** The changelog's key, and then any others that a holder takes. */
  List<String> findKeys() throws SQLException {
    return Collections.singletonList(changelogKey());
  }

  /** Why a lock here might exclude nobody, or null. It sets {@link #reach} if a row would do. */
  abstract String hazard() throws SQLException;

  /** True only for an explicit grant. A wait lasts a second at most. */
  abstract boolean request(String key, boolean waits) throws SQLException;

  abstract void release(String key) throws SQLException;

  /** {@link #SELF}, another session's id, {@link #UNKNOWN}, or null if the key is free. */
  abstract String holder(String key) throws SQLException;

  /** The other sessions that carry a run's tag. */
  abstract List<String> tagged(String tag) throws SQLException;

  abstract void end(String id, String tag) throws SQLException;

  /** Whether {@link #tag} does anything. Elsewhere a tag can only be given at login. */
  boolean canTag() {
    return false;
  }

  void tag(String tag) throws SQLException {}

  /** Has the server end this session if its client dies, or its machine goes silent. */
  void endWithClient(long seconds) throws SQLException {}

  /** Has the server end this session if it is idle. */
  void endWhenIdle(long seconds) throws SQLException {}

  /** Whether it has the key. It also sets again any bounds and tag that a changeset has lifted. */
  boolean confirm(String key) throws SQLException {
    return holds(key);
  }

  /** Runs a task between two changesets, and commits it. */
  void committing(Sql.Task task) throws SQLException, DatabaseException {
    task.run();
    if (!sql.connection().getAutoCommit()) {
      sql.connection().commit();
    }
  }

  /** Asks only the driver. */
  boolean hasMoved() throws SQLException {
    return false;
  }

  /** False where a look at a key may have gone to a standby, on which every key is free. */
  boolean isPrimary() throws SQLException {
    return true;
  }

  /** Null where the jar does not look at the server's sessions. */
  Census.Origin origin() throws SQLException {
    return null;
  }

  /** The other sessions in sight. */
  List<Census.Peer> peers() throws SQLException {
    return new ArrayList<>();
  }

  /** The tables dblock_locks that may report the changelog lock, and that it may change. */
  List<String> reportTables() throws SQLException {
    return new ArrayList<>();
  }

  /** Frees what would outlast the connection. */
  void close() {}

  /** Whether a session can move to another database, and keep a lock that it no longer sees. */
  boolean canLeaveLocksBehind() {
    return false;
  }

  String changelogKey() {
    return key(
        sql.database.getDefaultSchemaName(), sql.database.getDatabaseChangeLogLockTableName());
  }

  final List<String> keys() throws SQLException {
    if (keys == null) {
      keys = findKeys();
    }
    return keys;
  }

  final boolean seesKeys() {
    return reach == Reach.OWN || reach == Reach.POOLED;
  }

  /** As {@link #holder}, of the first of its keys that another session has. */
  final String keyHolder() throws SQLException {
    for (String key : seesKeys() ? keys() : new ArrayList<String>()) {
      String holder = holder(key);
      if (holder != null && !holder.equals(SELF)) {
        return holder;
      }
    }
    return null;
  }

  /** By table, the rows of runs that found no table of Liquibase's, and used dblock's own. */
  final Map<String, String> reports() throws SQLException {
    Map<String, String> texts = new HashMap<>();
    String id = Stamp.digest("changelog\0" + changelogKey());
    for (String table : reportTables()) {
      String text = sql.value("SELECT lockedby FROM " + table + " WHERE lock_id = ?", id);
      if (Stamp.parse(text) != null) {
        texts.put(table, text);
      }
    }
    return texts;
  }

  /** Names a holder that has no row at all by its account and address. Null if there is none. */
  final String describeKeyHolder() throws SQLException {
    String id = keyHolder();
    if (id == null || id.equals(UNKNOWN)) {
      return id == null ? null : "an unnamed holder";
    }
    for (String text : reports().values()) {
      if (id.equals(Stamp.parse(text).session)) {
        return Stamp.describe(text);
      }
    }
    String name = "an unnamed holder";
    for (Census.Peer peer : peers()) {
      name = peer.id.equals(id) ? peer.name : name;
    }
    return name + " (session " + id + ")";
  }

  /** The values of a query about sessions. There are none if the account may not ask. */
  final List<String> askIfAllowed(String query, String... parameters) throws SQLException {
    try {
      return sql.run(query, parameters);
    } catch (SQLException e) {
      if (!isRefusal(e)) {
        throw e;
      }
      return new ArrayList<>();
    }
  }

  /** As {@link #hazard}, and it tries a lock, which finds stubs and missing grants. */
  final String unsafeBecause() throws SQLException {
    try {
      String hazard = hazard();
      if (hazard != null) {
        return hazard;
      }
      String scratch = key("dblock", "probe");
      // It looks first, so that no lock is taken which could not be seen and given back.
      boolean isTaken = holder(scratch) == null && lock(scratch, false);
      if (isTaken && !holds(scratch)) {
        return "the server's lock functions take no lock";
      }
      reach = Reach.OWN;
      return null;
    } catch (SQLException e) {
      if (!isRefusal(e)) {
        throw e;
      }
      return "the server refuses its lock functions: " + e.getMessage();
    } finally {
      undoTo(0);
    }
  }

  /** A missing function or right, where a passing fault must not cost the session lock. */
  boolean isRefusal(SQLException e) {
    return String.valueOf(e.getSQLState()).matches("(42|0A).*");
  }

  final boolean holds(String key) throws SQLException {
    return SELF.equals(holder(key));
  }

  final boolean lock(String key, boolean waits) throws SQLException {
    // A request can fail although it was granted, so its undoing is noted first.
    changes.push(() -> unlock(key));
    if (request(key, waits)) {
      return true;
    }
    changes.pop();
    return false;
  }

  private void unlock(String key) throws SQLException {
    if (holds(key)) {
      release(key);
      if (holds(key)) {
        throw new SQLException("the session still holds " + key + " after its release");
      }
    }
  }

  /** Undoes the newest changes, until this many are left. */
  final void undoTo(int count) throws SQLException {
    while (changes.size() > count) {
      changes.peek().run();
      changes.pop();
    }
  }

  /** Between two looks, where the server cannot do the waiting. */
  static void pause() {
    try {
      Thread.sleep(POLL_MILLIS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  static SQLException unexpected(String call, String answer) {
    return new SQLException(call + " answered " + answer + ", which is neither granted nor busy");
  }
}
