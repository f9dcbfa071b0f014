package dblock.liquibase;

import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.SQLException;
import liquibase.exception.DatabaseException;
import liquibase.lockservice.LockService;
import liquibase.statement.SqlStatement;
import liquibase.statement.core.MarkChangeSetRanStatement;
import liquibase.statement.core.RemoveChangeSetRanStatusStatement;

/**
 * Behind a PostgreSQL pooler the lock is the row. A beat rewrites it with the server's time, and
 * fails if it is another's. No beat gets past a running statement, so waiters look for those too.
 */
final class PooledLock extends ChangelogLock {
  private static final String TAKEN_STATE = "DBL01";

  private final PostgresSession server;
  private String stamp;
  private String firstRole;
  private boolean canCheckClient;
  private volatile String changeset;

  /** When Liquibase's thread last beat. The heartbeat's beats may have been rolled back. */
  private Moment proved;

  private boolean isChangesetBounded;
  private int lastingChanges;

  PooledLock(PostgresSession session, LockService tables) {
    super(session, tables, Stamp.newRun());
    server = session;
  }

  @Override
  void prepare() throws SQLException {
    String role = sql.value("SELECT oid FROM pg_catalog.pg_roles WHERE rolname = session_user");
    stamp = Stamp.of(run, true, "pooled:" + timeoutMillis + ":" + role);
    firstRole = sql.value("SHOW role");
    canCheckClient = server.canCheckClient();
  }

  @Override
  boolean takeKeys(boolean waits) throws SQLException {
    return session.keyHolder() == null;
  }

  @Override
  String stamp() {
    return stamp;
  }

  /**
   * A holder of a key may have no row. It looks for ours, so at least one of the two steps back.
   */
  @Override
  boolean claim(String text) throws SQLException {
    if (super.claim(text) && takeKeys(false)) {
      return true;
    }
    row.vacate(run);
    return false;
  }

  @Override
  void keep() throws SQLException {
    session.tag(Stamp.tagOf(run));
    lastingChanges = session.changes.size();
    prove();
    heartbeat.start(this::beatOrAbort, rateMillis);
  }

  @Override
  String how() {
    return "as its row, since a pooler is in the way";
  }

  @Override
  String findLoss() throws SQLException {
    return row.isOf(run) ? null : TAKEN;
  }

  @Override
  boolean needsGuard() {
    return true;
  }

  @Override
  void beforeChangeset(String name) throws SQLException, DatabaseException {
    changeset = name;
    isChangesetBounded = false;
    session.committing(
        () -> {
          session.undoTo(lastingChanges);
          prove();
        });
  }

  @Override
  void beforeChange() throws SQLException, DatabaseException {
    if (isChangesetBounded) {
      return;
    }
    isChangesetBounded = true;
    // A precondition may have taken long. The changeset's transaction is still empty.
    if (proved.millisAgo() > rateMillis) {
      session.committing(this::prove);
    }
    if (!sql.connection().getAutoCommit()) {
      sql.run(bounds());
    } else if (canCheckClient) {
      // A pooler that keeps the session, as most do when they can, lets a dead statement end.
      server.set(PostgresSession.CHECK_INTERVAL, "250");
    }
    proveIfOlderThan(timeoutMillis / 2);
  }

  /** An open transaction needs no proof: the server ends it before anyone may take over. */
  @Override
  void guard(SqlStatement statement, Execution execution) throws SQLException, DatabaseException {
    Connection connection = sql.connection();
    if (!server.isBetweenTransactions()) {
      execution.run();
      return;
    }
    // Liquibase would commit this at once, and a freeze in between would leave it open.
    boolean isAlone =
        statement instanceof MarkChangeSetRanStatement
            || statement instanceof RemoveChangeSetRanStatusStatement;
    final boolean wasOn = connection.getAutoCommit();
    connection.setAutoCommit(wasOn || isAlone);
    try {
      if (!connection.getAutoCommit()) {
        sql.run(bounds());
      }
      proveIfOlderThan(rateMillis);
      execution.run();
    } finally {
      if (!connection.isClosed()) {
        connection.setAutoCommit(wasOn);
      }
    }
  }

  /** Unlike a query, these take no snapshot, so the changeset can still SET TRANSACTION. */
  private String bounds() {
    String idle = "SET LOCAL idle_in_transaction_session_timeout = " + timeoutMillis * 9 / 10 + ";";
    String check = " SET LOCAL " + PostgresSession.CHECK_INTERVAL + " = 250;";
    return canCheckClient ? idle + check : idle;
  }

  private void proveIfOlderThan(long millis) throws SQLException {
    if (loss != null || proved.millisAgo() > millis) {
      prove();
    }
  }

  private void prove() throws SQLException {
    Moment sent = new Moment();
    heartbeat.postpone();
    beat();
    proved = sent;
  }

  private void beatOrAbort() throws SQLException {
    try {
      beat();
    } finally {
      if (loss != null) {
        abort(loss);
      }
    }
  }

  /**
   * It may fall in a changeset's transaction, and under its role. It leaves both as they were, and
   * what they forbid is no error.
   */
  private void beat() throws SQLException {
    String text =
        literal(text(changeset) + " " + Stamp.BEAT)
            + " || floor(extract(epoch FROM clock_timestamp()) * 1000)::int8";
    String quote = "$d" + run + "$";
    try {
      server.sendAside(
          ("DO " + quote + " DECLARE dblock_role text := current_setting('role');")
              + (" BEGIN " + bounds() + " BEGIN")
              + (" PERFORM set_config('role', " + literal(firstRole) + ", true); ")
              + (row.rewriting(text, "'%" + Stamp.markOf(run) + "%'") + ";")
              + (" IF NOT FOUND THEN RAISE '" + TAKEN + "' USING ERRCODE = '" + TAKEN_STATE + "';")
              + " END IF; PERFORM set_config('role', dblock_role, true);"
              + " EXCEPTION WHEN read_only_sql_transaction OR insufficient_privilege"
              + (" OR undefined_table THEN NULL; END; END " + quote));
    } catch (SQLException e) {
      failIf(TAKEN_STATE.equals(e.getSQLState()) ? TAKEN : null);
      throw e;
    }
  }

  private static String literal(String text) {
    String hex = Stamp.hex(text.getBytes(StandardCharsets.UTF_8));
    return "convert_from(decode('" + hex + "', 'hex'), 'UTF8')";
  }
}
