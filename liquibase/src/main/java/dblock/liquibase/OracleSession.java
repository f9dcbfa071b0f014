package dblock.liquibase;

import java.nio.charset.StandardCharsets;
import java.sql.SQLException;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** DBMS_LOCK. */
final class OracleSession extends Session {
  /** What a block gets that names a package which the account may not use. */
  private static final int DOES_NOT_COMPILE = 6550;

  /** Named arguments pick the overloads that take a handle. */
  private static final String RELEASE = "sys.dbms_lock.release(lockhandle => handle)";

  private static final int TRIES_TO_ALLOCATE = 5;

  private final Map<String, String> handles = new HashMap<>();

  OracleSession(Sql sql) {
    super(sql);
  }

  @Override
  String lockName() {
    return "a DBMS_LOCK lock";
  }

  @Override
  String key(String schema, String table) {
    String name = (schema + "." + table).toUpperCase(Locale.ROOT);
    while (name.getBytes(StandardCharsets.UTF_8).length > 128) {
      name = name.substring(0, name.offsetByCodePoints(name.length(), -1));
    }
    return name;
  }

  /** Here alone, liquibase-sessionlock takes the table's schema and not the default one. */
  @Override
  String changelogKey() {
    return key(
        sql.database.getLiquibaseCatalogName(), sql.database.getDatabaseChangeLogLockTableName());
  }

  @Override
  String keySpace() throws SQLException {
    return sql.value("SELECT SYS_CONTEXT('USERENV', 'CON_NAME') FROM sys.dual");
  }

  @Override
  String id() throws SQLException {
    return sql.value(
        "SELECT SYS_CONTEXT('USERENV', 'SID') || '.' || SYS_CONTEXT('USERENV', 'INSTANCE')"
            + " FROM sys.dual");
  }

  @Override
  String incarnation() throws SQLException {
    return sql.value("SELECT SYS_CONTEXT('USERENV', 'SESSIONID') FROM sys.dual");
  }

  @Override
  String hazard() throws SQLException {
    String role = sql.value("SELECT SYS_CONTEXT('USERENV', 'DATABASE_ROLE') FROM sys.dual");
    return "PRIMARY".equals(role) ? null : "the primary does not see a standby's locks";
  }

  @Override
  boolean isRefusal(SQLException e) {
    return e.getErrorCode() == DOES_NOT_COMPILE || super.isRefusal(e);
  }

  @Override
  boolean canLeaveLocksBehind() {
    return true;
  }

  @Override
  boolean request(String key, boolean waits) throws SQLException {
    String answer = ask(key, "answer := " + exclusive(waits ? 1 : 0) + ";");
    if (!"0".equals(answer) && !"1".equals(answer)) {
      throw unexpected("DBMS_LOCK.REQUEST", answer);
    }
    return answer.equals("0");
  }

  @Override
  void release(String key) throws SQLException {
    ask(key, "answer := " + RELEASE + ";");
  }

  /** No call only asks, so one block takes a free lock and gives it back. */
  @Override
  String holder(String key) throws SQLException {
    String answer =
        ask(
            key,
            "answer := "
                + exclusive(0)
                + "; IF answer = 0 THEN answer := -"
                + RELEASE
                + "; END IF;");
    switch (String.valueOf(answer)) {
      case "0":
        return null;
      case "1":
        return UNKNOWN;
      case "4":
        return SELF;
      default:
        throw unexpected("DBMS_LOCK", answer);
    }
  }

  /** A killed session can stay listed long after its transaction has been rolled back. */
  @Override
  List<String> tagged(String tag) throws SQLException {
    return sql.run(
        "SELECT sid || ',' || serial# || ',@' || inst_id FROM gv$session"
            + " WHERE INSTR(program || ' ' || client_identifier, ?) > 0"
            + " AND con_id = SYS_CONTEXT('USERENV', 'CON_ID')"
            + " AND (status <> 'KILLED' OR taddr IS NOT NULL)",
        tag);
  }

  /** ORA-00030 means gone and ORA-00031 going. A pool would take the second for its own death. */
  @Override
  void end(String id, String tag) throws SQLException {
    sql.run(
        "BEGIN EXECUTE IMMEDIATE 'ALTER SYSTEM KILL SESSION ''' || ? || ''' IMMEDIATE';"
            + " EXCEPTION WHEN OTHERS THEN IF SQLCODE NOT IN (-30, -31) THEN RAISE; END IF; END;",
        id);
  }

  private String ask(String key, String body) throws SQLException {
    return sql.call(
        "DECLARE handle VARCHAR2(128) := ?; answer INTEGER; BEGIN "
            + body
            + " ? := TO_CHAR(answer); END;",
        handleOf(key));
  }

  /** Each allocation writes a row that all share. Plain allocate_unique would also commit. */
  private String handleOf(String key) throws SQLException {
    for (int tries = 1; !handles.containsKey(key); tries++) {
      try {
        handles.put(
            key,
            sql.call(
                "BEGIN sys.dbms_lock.allocate_unique_autonomous(lockname => ?, lockhandle => ?);"
                    + " END;",
                key));
      } catch (SQLException e) {
        if (tries == TRIES_TO_ALLOCATE || !Sql.isContended(e)) {
          throw e;
        }
      }
    }
    return handles.get(key);
  }

  private static String exclusive(int seconds) {
    return "sys.dbms_lock.request(lockhandle => handle, lockmode => 6, timeout => "
        + seconds
        + ", release_on_commit => FALSE)";
  }
}
