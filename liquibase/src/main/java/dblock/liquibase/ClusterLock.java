package dblock.liquibase;

import java.sql.SQLException;
import liquibase.exception.DatabaseException;
import liquibase.lockservice.LockService;

/**
 * Where each node has locks of its own, the lock is the row, as under `dblock run --strategy table
 * --heartbeat`. The canary writes the beats.
 */
final class ClusterLock extends ChangelogLock {

  private String stamp;
  private long beats;
  private volatile Moment proved = new Moment();

  ClusterLock(MySqlSession session, LockService tables) {
    super(session, tables, Stamp.newRun());
  }

  /** Null if this lock can be used, and otherwise what is lacking. */
  String setUp() throws DatabaseException {
    tables.init();
    try {
      row.addHeartbeatColumn();
    } catch (SQLException e) {
      if (!Sql.isMissing(e)) {
        return "the lock table cannot get a heartbeat column: " + e.getMessage();
      }
    }
    try {
      canary = new Canary(sql, own -> null);
      canary.ask(MySqlSession::id);
      return null;
    } catch (SQLException e) {
      closeCanary();
      return "there is no second connection: " + e.getMessage();
    }
  }

  /** The notes name Liquibase's session, so that the next holder on this node can end it. */
  @Override
  void prepare() throws SQLException {
    String notes = Notes.naming(session.id(), session.origin(), timeoutMillis / 1000);
    stamp = Stamp.of(run, false, "table:" + timeoutMillis) + " " + notes;
  }

  @Override
  boolean takeKeys(boolean waits) {
    return true;
  }

  @Override
  String stamp() {
    return stamp;
  }

  @Override
  boolean claim(String text) throws SQLException {
    proved = new Moment();
    // drop-all may have removed the table during the wait.
    row.addHeartbeatColumn();
    return row.claim(text, run, run + ":" + ++beats);
  }

  @Override
  void keep() {
    heartbeat.start(this::beatOrAbort, rateMillis);
  }

  @Override
  String how() {
    return "as its row, since each node has locks of its own";
  }

  @Override
  String findLoss() throws SQLException {
    return canary.ask(own -> new LockRow(own.sql, row).isOf(run)) ? null : TAKEN;
  }

  @Override
  boolean needsGuard() {
    return true;
  }

  @Override
  void beforeChange() throws SQLException {
    if (loss != null || proved.millisAgo() > timeoutMillis / 2) {
      beat();
    }
  }

  /** A beat that only waits is no reason to stop: on Galera, a long ALTER holds up every commit. */
  private void beatOrAbort() throws SQLException {
    try {
      beat();
    } catch (SQLException e) {
      if (loss != null || !Sql.isContended(e) && proved.millisAgo() > timeoutMillis * 2 / 3) {
        abort(e.getMessage());
        failIf("its heartbeat has failed: " + e.getMessage());
      }
    }
  }

  private synchronized void beat() throws SQLException {
    Moment sent = new Moment();
    boolean isOurs = canary.ask(own -> new LockRow(own.sql, row).beat(run, run + ":" + ++beats));
    failIf(isOurs ? null : TAKEN);
    proved = sent;
  }
}
