package dblock.liquibase;

import java.sql.SQLException;
import java.util.concurrent.TimeUnit;
import liquibase.exception.DatabaseException;
import liquibase.exception.LockException;
import liquibase.lockservice.LockService;

/** One acquisition of the key and the row, from the wait to the release. */
final class SessionLock extends Hold {
  private static final long REPORT_NANOS = TimeUnit.SECONDS.toNanos(30);
  private static final String KEY_IS_LOST =
      "The changelog lock is lost: the driver has replaced the session, or a changeset has"
          + " released its locks";

  private final Session session;
  private final Sql sql;
  private final LockService tables;
  private final LockRow row;
  private final DeadRows deadRows;
  private final Heartbeat heartbeat = new Heartbeat();
  private final String changelogKey;

  /** The changelog's key, unless the wrapper has that. */
  private String key;

  /** Null if there is none, or the wrapper has it. */
  private String accountKey;

  private String run;

  /** Null if the wrapper has the row. */
  private Stamp stamp;

  /** The wrapper's, if that has a session lock. */
  private Stamp wrapperStamp;

  private String text;
  private boolean mayHaveRow;

  SessionLock(Session session, LockService tables) {
    this.session = session;
    this.tables = tables;
    sql = session.sql;
    row = new LockRow(sql);
    deadRows = new DeadRows(session, row);
    changelogKey = session.changelogKey();
  }

  /** Null once it has the lock. Otherwise who has it, and the session is as it was. */
  String acquire(long waitNanos) throws LockException {
    boolean isHeld = false;
    try {
      String holder = sql.autoCommitting(() -> waitInTurn(waitNanos));
      isHeld = holder == null;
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
    chooseIdentity();
    // Finding the host's name can be slow, so it is not done under the key.
    text = stamp == null ? null : LockRow.textOf(stamp);
    // These come first, since a waiter can vanish just as it is granted the key.
    session.endWithClient(Settings.timeoutSeconds());
    long rateMillis = Settings.hasHeartbeat() ? Settings.rateMillis() : 0;
    String ping = rateMillis > 0 ? session.endWhenIdle(Settings.timeoutSeconds()) : null;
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
    if (ping != null) {
      heartbeat.start(sql, ping, rateMillis);
    }
    return null;
  }

  private void chooseIdentity() throws SQLException {
    if (Wrapper.isPresent()) {
      String found = row.peek();
      run = Wrapper.runThatWrote(found);
      if (run == null) {
        stamp = Wrapper.stampIfHolder(session.holder(changelogKey), changelogKey);
        run = stamp == null ? null : stamp.run;
      }
      wrapperStamp = stamp == null ? Stamp.parse(found) : stamp;
    }
    if (run != null) {
      // The wrapper keeps everyone else out, and this key keeps its own migrations apart.
      key = session.key(Stamp.tagOf(run), "work");
      Log.detail("The enclosing dblock run holds the changelog lock");
    } else {
      key = changelogKey;
      String ofAccount = session.accountKey();
      accountKey = key.equals(ofAccount) ? null : ofAccount;
      run = Stamp.newRun();
      stamp = Stamp.of(run, session.canTag(), session.id(), session.incarnation(), key);
    }
  }

  private boolean attempt(boolean waits) throws SQLException, DatabaseException, LockException {
    DblockLockService.failIfInterrupted();
    final int before = session.changes.size();
    if (!session.lock(key, waits)) {
      return false;
    }
    if (stamp == null) {
      session.tag(Stamp.tagOf(run));
      return true;
    }
    if ((accountKey == null || session.lock(accountKey, false)) && claimRow()) {
      return true;
    }
    // A waiter that kept the key would look like the holder, and block everyone if it froze.
    session.undoTo(before);
    if (waits) {
      Session.pause();
    }
    return false;
  }

  private boolean claimRow() throws SQLException, DatabaseException {
    String found = readRow();
    // A row of this very run is another Liquibase's under the same wrapper, and may be alive.
    if (found != null && !found.equals(text)) {
      if (found.contains(Stamp.markOf(run)) || !deadRows.remove(found, keyKnownToBeOurs())) {
        return false;
      }
      Log.say("took over the changelog lock from a dead holder: " + found);
    }
    session.tag(Stamp.tagOf(run));
    mayHaveRow = true;
    try {
      return row.claim(text);
    } catch (SQLException e) {
      // Above READ COMMITTED, this is how a race for the row is lost.
      if ("40001".equals(e.getSQLState())) {
        return false;
      }
      throw e;
    }
  }

  /** A wrapper may have lost its key by now, so that counts only while the server names it. */
  private String keyKnownToBeOurs() throws SQLException {
    return stamp.session.equals(session.holder(changelogKey)) ? changelogKey : key;
  }

  private String readRow() throws SQLException, DatabaseException {
    try {
      return row.read();
    } catch (SQLException e) {
      if (sql.connection().isClosed()) {
        throw e;
      }
      // The table is not there yet, or drop-all has just removed it.
      tables.init();
      return row.read();
    }
  }

  private String describeHolder() throws SQLException {
    String found = row.peek();
    if (found != null) {
      return Log.printable(found);
    }
    String holder = session.holder(key);
    if (holder == null && accountKey != null) {
      holder = session.holder(accountKey);
    }
    return holder == null ? "a holder that has just left" : "session " + holder;
  }

  @Override
  void check() throws DatabaseException {
    try {
      if (!session.holds(key)) {
        throw new DatabaseException(KEY_IS_LOST);
      } else if (!key.equals(changelogKey) && !wrapperHasLock()) {
        throw new DatabaseException("The changelog lock is lost: `dblock run` no longer has it");
      }
    } catch (SQLException e) {
      throw new DatabaseException(e);
    }
  }

  private boolean wrapperHasLock() throws SQLException {
    String wrapperKey = wrapperStamp == null ? null : wrapperStamp.key(changelogKey);
    if (wrapperKey == null) {
      return String.valueOf(row.read()).contains(Stamp.markOf(run));
    }
    String holder = session.holder(wrapperKey);
    return wrapperStamp.session.equals(holder) || Session.UNKNOWN.equals(holder);
  }

  @Override
  void renew() throws DatabaseException {
    try {
      session.renew();
      session.tag(Stamp.tagOf(run));
    } catch (SQLException e) {
      throw new DatabaseException(e);
    }
    sql.database.commit();
  }

  @Override
  void release() throws LockException {
    heartbeat.stop();
    try {
      sql.autoCommitting(this::checkAndVacate);
    } finally {
      giveBack();
    }
    Log.detail("Successfully released change log lock");
  }

  private Void checkAndVacate() throws SQLException, DatabaseException, LockException {
    if (session.holds(key)) {
      return vacate();
    }
    LockException loss = new LockException(KEY_IS_LOST);
    if (session.canLeaveLocksBehind()) {
      abort(loss);
    }
    throw loss;
  }

  private Void vacate() throws SQLException, DatabaseException {
    if (!mayHaveRow) {
      return null;
    }
    mayHaveRow = false;
    try {
      row.vacate("%#" + stamp.text);
    } catch (SQLException e) {
      // drop-all drops the table while it holds the lock.
      if (sql.connection().isClosed() || row.hasTable()) {
        throw e;
      }
    }
    return null;
  }

  /** Leaves the session as it was found, or else ends it: a pool would keep its locks for good. */
  private void giveBack() {
    heartbeat.stop();
    try {
      sql.autoCommitting(
          () -> {
            vacate();
            session.undoTo(0);
            return null;
          });
    } catch (LockException | RuntimeException e) {
      abort(e);
    }
  }

  private void abort(Exception cause) {
    session.changes.clear();
    try {
      if (!sql.connection().isClosed()) {
        Log.warn("closing the connection, so that it keeps no lock: " + cause.getMessage());
        sql.connection().abort(Runnable::run);
      }
    } catch (SQLException e) {
      Log.warn("cannot close the connection, which may still hold the lock: " + e.getMessage());
    }
  }
}
