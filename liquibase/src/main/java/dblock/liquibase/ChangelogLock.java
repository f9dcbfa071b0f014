package dblock.liquibase;

import java.sql.SQLException;
import java.util.concurrent.TimeUnit;
import liquibase.exception.DatabaseException;
import liquibase.exception.LockException;
import liquibase.lockservice.LockService;

/** One acquisition, from the wait to the release: first any keys, and then the row. */
abstract class ChangelogLock extends Hold {
  static final String TAKEN = "its row was removed or taken over";
  private static final long REPORT_NANOS = TimeUnit.SECONDS.toNanos(30);
  private static final int MOST_TIMES_MISSING = 20;

  final Session session;
  final Sql sql;
  final LockRow row;
  final DeadRows deadRows;
  final Heartbeat heartbeat = new Heartbeat();
  final String run;
  final long timeoutMillis = Settings.timeoutSeconds() * 1000;
  final long rateMillis = Settings.rateMillis();

  /** Only on MySQL and MariaDB. */
  Canary canary;

  final LockService tables;

  /** Finding the host's name can be slow, so it is not done under a key. */
  private final String owner = LockRow.owner();

  /** The application's own lock service, or null. */
  private LockService other;

  private boolean hasOthersLock;
  private boolean mayHaveRow;
  private int timesMissing;
  private boolean isRowDropped;

  ChangelogLock(Session session, LockService tables, String run) {
    this.session = session;
    this.tables = tables;
    this.run = run;
    sql = session.sql;
    row = new LockRow(sql);
    deadRows = new DeadRows(session, row);
  }

  /** Comes before the first attempt. */
  abstract void prepare() throws SQLException;

  /** False if one is busy. A wait lasts a second at most. */
  abstract boolean takeKeys(boolean waits) throws SQLException, DatabaseException, LockException;

  /** The stamp and the words after it, or null if the row is not this one's to write. */
  abstract String stamp();

  /** Comes once the way is clear, and before the row is written. */
  void beforeClaim() throws SQLException {}

  /** Writes the row, if it is free. False only if it has left none. */
  boolean claim(String text) throws SQLException {
    return row.claim(text, run, null);
  }

  /** Starts what shows that the holder lives. */
  abstract void keep() throws SQLException;

  /** For the log, as the next is. */
  abstract String how();

  String recovery() {
    return "A killed, frozen or unplugged instance frees it after " + timeoutMillis / 1000 + " s";
  }

  /** How the lock has been lost, or null. */
  abstract String findLoss() throws SQLException;

  void alsoTake(LockService other) {
    this.other = other;
  }

  /** Comes first in the giving back of the lock. */
  void releaseOthersLock() throws LockException {
    if (hasOthersLock) {
      other.releaseLock();
    }
  }

  /** Null once it has the lock. Otherwise who has it, and the session is as it was. */
  final String acquire(long waitNanos) throws LockException {
    boolean isHeld = false;
    try {
      String holder = sql.autoCommitting(() -> waitInTurn(waitNanos));
      if (holder == null && other != null) {
        takeOthersLock();
      }
      isHeld = holder == null;
      if (isHeld) {
        String more =
            other == null ? ". " + recovery() : ", and through " + other.getClass().getName();
        Log.say("holding the changelog lock " + how() + more);
      }
      return holder;
    } catch (LockException e) {
      // Oracle's driver answers an interrupt by closing the connection.
      DblockLockService.failIfInterrupted();
      throw e;
    } finally {
      if (!isHeld) {
        giveBack();
      }
    }
  }

  private String waitInTurn(long waitNanos) throws SQLException, DatabaseException, LockException {
    final long started = System.nanoTime();
    prepare();
    long nextReport = 0;
    for (boolean waits = false; !attempt(waits); waits = true) {
      long waited = System.nanoTime() - started;
      if (waited >= waitNanos) {
        return describeHolder();
      } else if (waited >= nextReport) {
        Log.say("waiting for the changelog lock, held by " + describeHolder());
        nextReport = waited + REPORT_NANOS;
      }
    }
    keep();
    return null;
  }

  private boolean attempt(boolean waits) throws SQLException, DatabaseException, LockException {
    DblockLockService.failIfInterrupted();
    final int before = session.changes.size();
    try {
      if (takeKeys(waits) && (stamp() == null || takeRow())) {
        return true;
      }
    } catch (SQLException e) {
      // A table that stays missing is an error, since each attempt makes it anew.
      if (!Sql.isContended(e) && !(Sql.isMissing(e) && ++timesMissing < MOST_TIMES_MISSING)) {
        throw e;
      }
    }
    vacate();
    // A waiter that kept a key would look like the holder, and block everyone if it froze.
    boolean hadKey = session.changes.size() > before;
    session.undoTo(before);
    if (waits && (hadKey || session.reach != Session.Reach.OWN)) {
      Session.pause();
    }
    return false;
  }

  private boolean takeRow() throws SQLException, DatabaseException {
    String found = readRow();
    // The application's service may use the row too, and have its own rule for a stale one.
    boolean isLeftToOther = other != null && Stamp.parse(found) == null;
    if (found != null && !isLeftToOther && !deadRows.takeOver(found, run)) {
      return false;
    } else if (!deadRows.takeOverReports(run)) {
      return false;
    }
    beforeClaim();
    return other != null || writeRow();
  }

  private boolean writeRow() throws SQLException {
    // A claim that fails may have written. One that is refused must not clear a fellow's row.
    mayHaveRow = true;
    mayHaveRow = claim(text(null));
    return mayHaveRow;
  }

  private void takeOthersLock() throws LockException {
    try {
      other.init();
    } catch (DatabaseException e) {
      throw new LockException(e);
    }
    other.waitForLock();
    hasOthersLock = true;
    if (stamp() != null && !sql.autoCommitting(this::writeRow)) {
      Log.fallback(
          other.getClass().getName() + " has the lock row, so only it can free that after a kill");
    }
  }

  final String readRow() throws SQLException, DatabaseException {
    try {
      return row.read(run);
    } catch (SQLException e) {
      if (sql.connection().isClosed()) {
        throw e;
      }
      // The table is not there yet, or drop-all has just removed it.
      tables.init();
      return row.read(run);
    }
  }

  /** The row's text, while the holder is in this changeset or in none. */
  final String text(String changeset) {
    return Stamp.rowText(owner, stamp(), changeset);
  }

  private String describeHolder() throws SQLException {
    String found = row.peek();
    String holder = found == null ? session.describeKeyHolder() : Stamp.describe(found);
    String delay = deadRows.delay == null ? "" : "; " + deadRows.delay;
    return Log.printable((holder == null ? "a holder that has just left" : holder) + delay);
  }

  @Override
  void beforeChangeset(String name) throws SQLException, DatabaseException {
    Sql.Task task =
        () -> {
          failIf(findLoss());
          noteChangeset(name);
        };
    if (canary == null) {
      session.committing(task);
    } else {
      task.run();
    }
  }

  /** For the next holder's log. A changeset may have dropped the table, or changed the role. */
  void noteChangeset(String name) {
    try {
      if (canary == null) {
        row.rewrite(run, text(name));
      } else {
        canary.ask(
            own -> {
              new LockRow(own.sql, row).rewrite(run, text(name));
              return null;
            });
      }
    } catch (SQLException e) {
      Log.detail("The lock row cannot name the changeset: " + e.getMessage());
    }
  }

  @Override
  final void beforeDrop() {
    isRowDropped = true;
    if (session.reach != Session.Reach.OWN) {
      heartbeat.stop();
    }
  }

  /** A loss is final. */
  final void failIf(String cause) throws SQLException {
    if (loss == null && cause != null) {
      loss = "The changelog lock is lost: " + cause;
    }
    if (loss != null) {
      throw new SQLException(loss);
    }
  }

  @Override
  final void release() throws LockException {
    heartbeat.stop();
    try {
      sql.autoCommitting(this::checkAndVacate);
    } catch (LockException e) {
      if (loss != null && session.canLeaveLocksBehind()) {
        abort(loss);
      }
      throw e;
    } finally {
      giveBack();
    }
    Log.detail("Successfully released change log lock");
  }

  private Void checkAndVacate() throws SQLException, DatabaseException {
    failIf(isRowDropped ? null : findLoss());
    return vacate();
  }

  private Void vacate() throws SQLException, DatabaseException {
    if (!mayHaveRow) {
      return null;
    }
    mayHaveRow = false;
    try {
      row.vacate(run);
    } catch (SQLException e) {
      if (!Sql.isMissing(e) && isTableThere()) {
        // The row may name this session as the run's, for the next holder to end.
        mayHaveRow = session.reach == Session.Reach.ONE_NODE;
        throw e;
      }
    }
    return null;
  }

  /** Liquibase's drop-all drops the table while it holds the lock. */
  private boolean isTableThere() throws SQLException, DatabaseException {
    return sql.connection().isClosed() || row.hasTable();
  }

  /** Leaves the session as it was found, or else ends it: a pool would keep its locks for good. */
  private void giveBack() {
    heartbeat.stop();
    try {
      releaseOthersLock();
    } catch (LockException | RuntimeException e) {
      Log.warn("the application's service could not release its lock: " + e.getMessage());
    }
    try {
      sql.autoCommitting(
          () -> {
            vacate();
            session.undoTo(0);
            return null;
          });
    } catch (LockException | RuntimeException e) {
      abort(e.getMessage());
    } finally {
      // The tag is gone by now, so nobody takes the session for a deserted one.
      closeCanary();
      session.close();
    }
  }

  final void closeCanary() {
    if (canary != null) {
      canary.close();
      canary = null;
    }
  }

  /** Any thread may call this. */
  final void abort(String cause) {
    try {
      if (!sql.connection().isClosed()) {
        Log.warn("closing Liquibase's connection: " + cause);
        sql.connection().abort(Runnable::run);
      }
    } catch (SQLException e) {
      Log.warn("cannot close the connection, which may still hold the lock: " + e.getMessage());
    }
  }
}
