package dblock.liquibase;

import java.sql.SQLException;
import java.util.List;
import java.util.Locale;

/** Application locks that the session owns. */
final class SqlServerSession extends Session {
  private static final String TAGGED =
      " FROM sys.dm_exec_sessions WHERE CHARINDEX(?, program_name) > 0"
          + " AND database_id = DB_ID() AND session_id <> @@SPID";

  private static final int NO_SUCH_FUNCTION = 195;
  private static final int DENIED = 229;
  private static final int NO_SUCH_PROCEDURE = 2812;

  SqlServerSession(Sql sql) {
    super(sql);
  }

  @Override
  String lockName() {
    return "an application lock";
  }

  @Override
  String key(String schema, String table) {
    String name = (schema + "." + table).toUpperCase(Locale.ROOT);
    return name.substring(0, Math.min(255, name.length()));
  }

  @Override
  String keySpace() throws SQLException {
    return sql.value("SELECT DB_NAME()");
  }

  @Override
  String id() throws SQLException {
    return sql.value("SELECT CAST(@@SPID AS int)");
  }

  @Override
  String incarnation() throws SQLException {
    try {
      return sql.value(
          "SELECT DATEDIFF_BIG(millisecond, '20000101', s.login_time) FROM sys.dm_exec_sessions s"
              + " WHERE s.session_id = @@SPID");
    } catch (SQLException e) {
      // The function is new in 2016, and a hardened server may deny the view.
      if (isRefusal(e)) {
        return null;
      }
      throw e;
    }
  }

  @Override
  String hazard() throws SQLException {
    List<String> facts =
        sql.run(
            "SELECT CAST(SERVERPROPERTY('BabelfishVersion') AS nvarchar(128)),"
                + " CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)),"
                + " CASE WHEN COALESCE(?, DB_NAME()) = DB_NAME() THEN 1 ELSE 0 END,"
                + " @@OPTIONS & 16384",
            sql.database.getLiquibaseCatalogName());
    if (facts.get(0) != null) {
      return "on Babelfish, sp_getapplock can leak locks and crash the server";
    } else if (!"1".equals(facts.get(2))) {
      return "the lock table is in another database, which does not see this one's locks";
    }
    // This changes nothing. RDS Proxy would share the session, locks and all, unless it saw it.
    sql.runUnprepared("SET XACT_ABORT " + ("0".equals(facts.get(3)) ? "OFF" : "ON"));
    return "READ_WRITE".equals(facts.get(1)) ? null : "the database may be a read-only replica";
  }

  /** The driver's SQL states do not tell these from other errors. */
  @Override
  boolean isRefusal(SQLException e) {
    int number = e.getErrorCode();
    return number == NO_SUCH_FUNCTION || number == NO_SUCH_PROCEDURE || number == DENIED;
  }

  @Override
  boolean canLeaveLocksBehind() {
    return true;
  }

  @Override
  boolean request(String key, boolean waits) throws SQLException {
    String answer =
        sql.value(
            "DECLARE @code int; EXEC @code = sp_getapplock @Resource = ?, @LockMode = 'Exclusive',"
                + (" @LockOwner = 'Session', @LockTimeout = " + (waits ? 1000 : 0))
                + "; SELECT @code",
            key);
    if (!String.valueOf(answer).matches("0|1|-1")) {
      throw unexpected("sp_getapplock", answer);
    }
    return !answer.equals("-1");
  }

  /** Some versions of the driver rewrite a statement that starts with EXEC, and lose literals. */
  @Override
  void release(String key) throws SQLException {
    sql.run(
        "DECLARE @code int; EXEC @code = sp_releaseapplock @Resource = ?, @LockOwner = 'Session'",
        key);
  }

  @Override
  String holder(String key) throws SQLException {
    List<String> answers =
        sql.run(
            "SELECT APPLOCK_MODE('public', ?, 'Session'),"
                + " CAST(APPLOCK_TEST('public', ?, 'Exclusive', 'Session') AS int)",
            key,
            key);
    if ("Exclusive".equals(answers.get(0))) {
      return SELF;
    }
    return "1".equals(answers.get(1)) ? null : UNKNOWN;
  }

  @Override
  List<String> tagged(String tag) throws SQLException {
    // Without the right the view raises no error, and shows no other session.
    String maySee =
        "SELECT CASE WHEN CAST(SERVERPROPERTY('EngineEdition') AS int) IN (5, 12)"
            + " THEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DATABASE STATE')"
            + " WHEN HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER STATE') = 1 THEN 1"
            + " ELSE HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER PERFORMANCE STATE') END";
    if (!"1".equals(sql.value(maySee))) {
      throw new SQLException("this account may not see other sessions");
    }
    return sql.run("SELECT session_id" + TAGGED, tag);
  }

  /** Session ids are reused at once, so the same batch looks for the tag again. */
  @Override
  void end(String id, String tag) throws SQLException {
    int number = Integer.parseInt(id);
    sql.run(
        "IF EXISTS (SELECT 1" + TAGGED + " AND session_id = " + number + ") KILL " + number, tag);
  }
}
