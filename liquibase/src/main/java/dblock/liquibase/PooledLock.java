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
  private static final String TAKEN = "its row was removed or taken over";
  private static final String TAKEN_STATE = "DBL01";

  private final PostgresSession server;
  private String stamp;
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
    return super.claim(text) && takeKeys(false);
  }

  @Override
  String keep() throws SQLException {
    session.tag(Stamp.tagOf(run));
    lastingChanges = session.changes.size();
    prove();
    heartbeat.start(this::beatOrAbort, rateMillis);
    return "as its row, since a pooler is in the way. A killed, frozen or unplugged instance frees"
        + " it after "
        + timeoutMillis / 1000
        + " s, once its statement has ended";
  }

  @Override
  String findLoss() throws SQLException {
    return row.isOf(run) ? null : TAKEN;
  }

  @Override
  void beforeChangeset(String name) throws SQLException {
    GuardedExecutor.install(sql.database);
    changeset = name;
    isChangesetBounded = false;
    sql.committing(
        () -> {
          session.undoTo(lastingChanges);
          prove();
        });
  }

  @Override
  void beforeChange() throws SQLException {
    if (!isChangesetBounded) {
      isChangesetBounded = true;
      if (!sql.connection().getAutoCommit()) {
        boundTransaction();
      } else if (canCheckClient) {
        // A pooler that keeps the session, as most do when they can, lets a dead statement end.
        server.set(PostgresSession.CHECK_INTERVAL, "250");
      }
      proveIfDue();
    }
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
        boundTransaction();
      }
      proveIfDue();
      execution.run();
    } finally {
      if (!connection.isClosed()) {
        connection.setAutoCommit(wasOn);
      }
    }
  }

  private void boundTransaction() throws SQLException {
    sql.run(bounds());
  }

  /** Unlike a query, these take no snapshot, so the changeset can still SET TRANSACTION. */
  private String bounds() {
    String idle = "SET LOCAL idle_in_transaction_session_timeout = " + timeoutMillis * 9 / 10 + ";";
    String check = " SET LOCAL " + PostgresSession.CHECK_INTERVAL + " = 250;";
    return canCheckClient ? idle + check : idle;
  }

  private void proveIfDue() throws SQLException {
    if (loss != null || proved.millisAgo() > rateMillis) {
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

  /** It may fall in a changeset's transaction, so what that forbids must not be an error. */
  private void beat() throws SQLException {
    String hex = Stamp.hex((text(changeset) + " " + Stamp.BEAT).getBytes(StandardCharsets.UTF_8));
    String text =
        ("convert_from(decode('" + hex + "', 'hex'), 'UTF8')")
            + " || floor(extract(epoch FROM clock_timestamp()) * 1000)::int8";
    String quote = "$d" + run + "$";
    try {
      server.sendAside(
          ("DO " + quote + " BEGIN " + bounds())
              + (" BEGIN " + row.rewriting(text, "'%" + Stamp.markOf(run) + "%'") + ";")
              + (" IF NOT FOUND THEN RAISE '" + TAKEN + "' USING ERRCODE = '" + TAKEN_STATE + "';")
              + " END IF; EXCEPTION WHEN read_only_sql_transaction OR insufficient_privilege"
              + (" OR undefined_table THEN NULL; END; END " + quote));
    } catch (SQLException e) {
      failIf(TAKEN_STATE.equals(e.getSQLState()) ? TAKEN : null);
      throw e;
    }
  }
}
