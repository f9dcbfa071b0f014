package dblock.liquibase;

import java.sql.SQLException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import liquibase.database.Database;
import liquibase.database.core.MSSQLDatabase;
import liquibase.database.core.MySQLDatabase;
import liquibase.database.core.OracleDatabase;
import liquibase.database.core.PostgresDatabase;

/** One server's session locks. It remembers all that it does to the session, to undo it. */
abstract class Session {
  static final String SELF = "this session";
  static final String UNKNOWN = "that the server does not name";
  private static final long POLL_MILLIS = 50;

  interface Undo {
    void run() throws SQLException;
  }

  final Sql sql;
  final Deque<Undo> changes = new ArrayDeque<>();

  Session(Sql sql) {
    this.sql = sql;
  }

  /** Null for a kind of database that has no session lock. */
  static Session of(Sql sql) {
    Database database = sql.database;
    if (database instanceof PostgresDatabase) {
      return new PostgresSession(sql);
    } else if (database instanceof MySQLDatabase) {
      return new MySqlSession(sql);
    } else if (database instanceof MSSQLDatabase) {
      return new SqlServerSession(sql);
    } else if (database instanceof OracleDatabase) {
      return new OracleSession(sql);
    }
    return null;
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

  /** A second key, which stays the same if a changeset moves the default schema. Or null. */
  String accountKey() throws SQLException {
    return null;
  }

  /** Why a lock here might exclude nobody, or null. */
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

  /** Has the server end this session if it is idle. Gives a statement to ping with, or null. */
  String endWhenIdle(long seconds) throws SQLException {
    return null;
  }

  /** Sets again what {@link #endWithClient} and {@link #endWhenIdle} have set. */
  void renew() throws SQLException {}

  /** Whether a session can move to another database, and keep a lock that it no longer sees. */
  boolean canLeaveLocksBehind() {
    return false;
  }

  String changelogKey() {
    return key(
        sql.database.getDefaultSchemaName(), sql.database.getDatabaseChangeLogLockTableName());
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
      return isTaken && !holds(scratch) ? "the server's lock functions take no lock" : null;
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
