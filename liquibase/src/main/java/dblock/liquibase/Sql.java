package dblock.liquibase;

import java.sql.CallableStatement;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Types;
import java.util.ArrayList;
import java.util.List;
import liquibase.Scope;
import liquibase.database.Database;
import liquibase.database.core.PostgresDatabase;
import liquibase.database.jvm.JdbcConnection;
import liquibase.exception.DatabaseException;
import liquibase.exception.LockException;
import liquibase.executor.Executor;
import liquibase.executor.ExecutorService;

/** Statements on Liquibase's own connection. They bypass its executor, which may only print. */
class Sql {
  static final String CLOSED = "08003";
  private static final int ORACLE_CANNOT_SERIALIZE = 8177;
  private static final int MYSQL_LOCK_WAIT_TIMEOUT = 1205;

  interface Work<T> {
    T run() throws SQLException, DatabaseException, LockException;
  }

  interface Task {
    void run() throws SQLException;
  }

  final Database database;

  /** Null for Liquibase's own. */
  private final Connection other;

  Sql(Database database) {
    this(database, null);
  }

  Sql(Database database, Connection other) {
    this.database = database;
    this.other = other;
  }

  /** A lost race for a row, above READ COMMITTED or on a cluster, or a long wait for one. */
  static boolean isContended(SQLException e) {
    return "40001".equals(e.getSQLState())
        || e.getErrorCode() == ORACLE_CANNOT_SERIALIZE
        || e.getErrorCode() == MYSQL_LOCK_WAIT_TIMEOUT;
  }

  /** As after another instance's drop-all. */
  static boolean isMissing(SQLException e) {
    return String.valueOf(e.getSQLState()).matches("42P01|42S02|42S22");
  }

  Connection connection() {
    return other != null
        ? other
        : ((JdbcConnection) database.getConnection()).getUnderlyingConnection();
  }

  Executor executor() {
    return Scope.getCurrentScope()
        .getSingleton(ExecutorService.class)
        .getExecutor("jdbc", database);
  }

  /** As under update-sql. */
  boolean onlyPrints() {
    return !executor().updatesDatabase();
  }

  /**
   * Runs each statement of the work as its own transaction. A waiter then holds no snapshot that an
   * index build would wait for, and always reads the row as it is now.
   */
  <T> T autoCommitting(Work<T> work) throws LockException {
    try {
      boolean wasOn = connection().getAutoCommit();
      if (!onlyPrints()) {
        // On PostgreSQL this also sets the search path again, and a script would show that.
        database.rollback();
      } else if (!wasOn) {
        connection().rollback();
      }
      connection().setAutoCommit(true);
      try {
        return work.run();
      } finally {
        if (!connection().isClosed()) {
          connection().setAutoCommit(wasOn);
          restoreSearchPath();
        }
      }
    } catch (SQLException | DatabaseException e) {
      throw new LockException(e);
    }
  }

  /** Liquibase 5 sets its search path for one transaction, each time that it rolls back. */
  void restoreSearchPath() throws DatabaseException {
    if (database instanceof PostgresDatabase && !onlyPrints()) {
      database.rollback();
    }
  }

  /** How many rows it has matched or changed, as the driver is set. */
  int count(String sql, String... parameters) throws SQLException {
    try (PreparedStatement statement = connection().prepareStatement(sql)) {
      bind(statement, parameters);
      return statement.executeUpdate();
    }
  }

  /** Every value of the last result, row after row. */
  List<String> run(String sql, String... parameters) throws SQLException {
    List<String> values = new ArrayList<>();
    try (PreparedStatement statement = connection().prepareStatement(sql)) {
      bind(statement, parameters);
      boolean hasRows = statement.execute();
      while (hasRows || statement.getUpdateCount() != -1) {
        if (hasRows) {
          values = valuesOf(statement.getResultSet());
        }
        hasRows = statement.getMoreResults();
      }
    }
    return values;
  }

  /** On SQL Server, a SET in a prepared statement ends with that statement. */
  void runUnprepared(String sql) throws SQLException {
    try (Statement statement = connection().createStatement()) {
      statement.execute(sql);
    }
  }

  /** The first value, or null. */
  String value(String sql, String... parameters) throws SQLException {
    List<String> values = run(sql, parameters);
    return values.isEmpty() ? null : values.get(0);
  }

  /** Runs a block that answers through one more parameter, after those given. */
  String call(String block, String... parameters) throws SQLException {
    try (CallableStatement statement = connection().prepareCall(block)) {
      bind(statement, parameters);
      statement.registerOutParameter(parameters.length + 1, Types.VARCHAR);
      statement.execute();
      return statement.getString(parameters.length + 1);
    }
  }

  private static void bind(PreparedStatement statement, String... values) throws SQLException {
    for (int i = 0; i < values.length; i++) {
      statement.setString(i + 1, values[i]);
    }
  }

  private static List<String> valuesOf(ResultSet rows) throws SQLException {
    List<String> values = new ArrayList<>();
    while (rows.next()) {
      for (int column = 1; column <= rows.getMetaData().getColumnCount(); column++) {
        values.add(rows.getString(column));
      }
    }
    return values;
  }
}
