package dblock.liquibase;

import java.sql.SQLException;
import java.util.List;
import liquibase.database.Database;
import liquibase.database.ObjectQuotingStrategy;
import liquibase.datatype.DataTypeFactory;
import liquibase.datatype.LiquibaseDataType;
import liquibase.exception.DatabaseException;
import liquibase.snapshot.SnapshotGeneratorFactory;
import liquibase.util.NetUtil;

/** Row 1 of Liquibase's lock table. */
final class LockRow {
  /** A wrapper or a failed run can name itself in an unlocked row. To dblock that is locked. */
  private static final String KEPT = "'%#dblock_1_% unlocked%'";

  private final Sql sql;
  private final String table;
  private final String yes;
  private final String no;

  LockRow(Sql sql) {
    this.sql = sql;
    Database database = sql.database;
    // A changelog may have chosen another strategy, which Liquibase's own tables ignore.
    ObjectQuotingStrategy chosen = database.getObjectQuotingStrategy();
    database.setObjectQuotingStrategy(ObjectQuotingStrategy.LEGACY);
    table =
        database.escapeTableName(
            database.getLiquibaseCatalogName(),
            database.getLiquibaseSchemaName(),
            database.getDatabaseChangeLogLockTableName());
    database.setObjectQuotingStrategy(chosen);
    LiquibaseDataType bool = DataTypeFactory.getInstance().fromDescription("boolean", database);
    yes = bool.objectToSql(true, database);
    no = bool.objectToSql(false, database);
  }

  /** The same row on another connection. It asks Liquibase nothing, so any thread may call it. */
  LockRow(Sql sql, LockRow same) {
    this.sql = sql;
    table = same.table;
    yes = same.yes;
    no = same.no;
  }

  /** In ASCII, so that the row reads back as it was written in any character set. */
  static String owner() {
    String owner = System.getProperty("user.name") + "@" + NetUtil.getLocalHostName();
    String description = System.getProperty("liquibase.hostDescription");
    if (description != null && Wrapper.stampForLiquibase() == null) {
      owner += "#" + description;
    }
    return String.format("%.100s", owner.replaceAll("[^ -~]", "?"));
  }

  boolean hasTable() throws DatabaseException {
    return SnapshotGeneratorFactory.getInstance().hasDatabaseChangeLogLockTable(sql.database);
  }

  /** Stock Liquibase empties the table first, and can so remove a row that was just claimed. */
  void createIfMissing() throws SQLException, DatabaseException {
    if (sql.value("SELECT ID FROM " + table + " WHERE ID = 1") == null) {
      sql.run("INSERT INTO " + table + " (ID, LOCKED) VALUES (1, " + no + ")");
      sql.database.commit();
    }
  }

  /** Who it says has the lock, or null if nobody. One that is kept for this run is free. */
  String read(String run) throws SQLException {
    List<String> row =
        sql.run(
            ("SELECT CASE WHEN " + isFree() + " THEN 0 ELSE 1 END, LOCKEDBY")
                + (" FROM " + table + " WHERE ID = 1"),
            patternOf(run));
    if (row.isEmpty()) {
      throw new SQLException(table + " has no row 1", "42S02");
    } else if (row.get(0).equals("0")) {
      return null;
    }
    return row.get(1) == null ? "UNKNOWN" : row.get(1);
  }

  /** As {@link #read}, where the table may not have been made yet. */
  String peek() {
    try {
      return read(null);
    } catch (SQLException e) {
      return null;
    }
  }

  boolean isOf(String run) throws SQLException {
    return String.valueOf(read(null)).contains(Stamp.markOf(run));
  }

  /** Reads the row back, since drivers and servers can be set to give no count. */
  boolean claim(String text, String run, String beat) throws SQLException {
    if (beat == null) {
      sql.run(claiming(""), text, patternOf(run));
    } else {
      sql.run(claiming(", heartbeat = ?"), text, beat, patternOf(run));
    }
    return isOf(run);
  }

  /** For rivals that write the same text, whom only the count tells apart. */
  boolean claimByCount(String text, String run) throws SQLException {
    return sql.count(claiming(""), text, patternOf(run)) != 0 && isOf(run);
  }

  private String claiming(String more) {
    String now = sql.database.getCurrentDateTimeFunction();
    return ("UPDATE " + table + " SET LOCKED = " + yes + ", LOCKGRANTED = " + now)
        + (", LOCKEDBY = ?" + more + " WHERE ID = 1 AND " + isFree());
  }

  void rewrite(String run, String text) throws SQLException {
    sql.run(rewriting("?", "?"), text, patternOf(run));
  }

  /** That statement, with these expressions for the new text and the pattern of the old. */
  String rewriting(String text, String pattern) {
    return "UPDATE "
        + table
        + " SET LOCKEDBY = "
        + text
        + " WHERE ID = 1 AND LOCKEDBY LIKE "
        + pattern;
  }

  void vacate(String run) throws SQLException {
    sql.run(vacating() + " AND LOCKED = " + yes + " AND LOCKEDBY LIKE ?", patternOf(run));
  }

  /** False if the text is there afterwards. With a beat, that must be unchanged too. */
  boolean vacateIfUnchanged(String text, String beat) throws SQLException {
    if (beat == null) {
      sql.run(vacating() + " AND LOCKEDBY = ?", text);
    } else {
      sql.run(vacating() + " AND LOCKEDBY = ? AND heartbeat = ?", text, beat);
    }
    return read(null) == null;
  }

  void addHeartbeatColumn() throws SQLException {
    try {
      readBeat();
    } catch (SQLException missing) {
      try {
        sql.run("ALTER TABLE " + table + " ADD heartbeat VARCHAR(255)");
      } catch (SQLException e) {
        if (!"42S21".equals(e.getSQLState())) {
          throw e;
        }
      }
    }
  }

  /** Null if the table has no such column. */
  String peekBeat() {
    try {
      return readBeat();
    } catch (SQLException e) {
      return null;
    }
  }

  private String readBeat() throws SQLException {
    return sql.value("SELECT heartbeat FROM " + table + " WHERE ID = 1");
  }

  /** False if the row is no longer the run's. */
  boolean beat(String run, String beat) throws SQLException {
    String update = "UPDATE " + table + " SET heartbeat = ? WHERE ID = 1 AND LOCKEDBY LIKE ?";
    return sql.count(update, beat, patternOf(run)) > 0;
  }

  /** Whether this is still the last beat. A write waits for one that the server has held up. */
  boolean outwaitBeat(String beat) throws SQLException {
    sql.run("UPDATE " + table + " SET heartbeat = heartbeat WHERE ID = 1");
    return beat.equals(readBeat());
  }

  private String vacating() {
    return "UPDATE "
        + table
        + " SET LOCKED = "
        + no
        + ", LOCKGRANTED = NULL, LOCKEDBY = NULL WHERE ID = 1";
  }

  private String isFree() {
    return "LOCKED = "
        + no
        + " AND (LOCKEDBY IS NULL OR LOCKEDBY NOT LIKE "
        + KEPT
        + " OR LOCKEDBY LIKE ?)";
  }

  private static String patternOf(String run) {
    return "%" + Stamp.markOf(run) + "%";
  }
}
