package dblock.liquibase;

import java.sql.SQLException;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Map;
import liquibase.database.Database;
import liquibase.database.jvm.JdbcConnection;
import liquibase.exception.DatabaseException;
import liquibase.exception.LockException;
import liquibase.statement.SqlStatement;

/**
 * A lock that a connection has. Holds are kept by connection, since the end of any command can make
 * Liquibase forget the lock services of every database in the JVM.
 */
abstract class Hold {
  private static final Map<Object, Hold> HOLDS =
      Collections.synchronizedMap(new IdentityHashMap<>());

  interface Execution {
    void run() throws DatabaseException;
  }

  /** How the lock was found to be gone, or null. */
  volatile String loss;

  private Database database;
  private Object connection;

  /** Fails if the lock is gone. */
  void beforeChangeset(String name) throws SQLException, DatabaseException {}

  /** Liquibase has begun the changeset's transaction by now, if it has one. */
  void beforeChange() throws SQLException, DatabaseException {}

  /** Whether the connection can outlive the lock, so that {@link #guard} is needed. */
  boolean needsGuard() {
    return false;
  }

  /** Liquibase's drop-all is about to drop the lock table. */
  void beforeDrop() {}

  void guard(SqlStatement statement, Execution execution) throws SQLException, DatabaseException {
    beforeChange();
    execution.run();
  }

  abstract void release() throws LockException;

  final void keepFor(Database database) {
    this.database = database;
    connection = connectionOf(database);
    HOLDS.put(connection, this);
    Steps.note(this);
  }

  /** Null if the connection has no lock. */
  static Hold of(Database database) {
    return HOLDS.get(connectionOf(database));
  }

  /** Does nothing the second time. */
  final void end() throws LockException {
    if (!HOLDS.remove(connection, this)) {
      return;
    }
    database.setCanCacheLiquibaseTableInfo(false);
    // Some drivers refuse to work on an interrupted thread.
    boolean isInterrupted = Thread.interrupted();
    try {
      release();
    } finally {
      if (isInterrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  final void endOrWarn() {
    try {
      end();
    } catch (LockException e) {
      Log.warn("could not release the changelog lock: " + e.getMessage());
    }
  }

  private static Object connectionOf(Database database) {
    return database.getConnection() instanceof JdbcConnection
        ? new Sql(database).connection()
        : null;
  }
}
