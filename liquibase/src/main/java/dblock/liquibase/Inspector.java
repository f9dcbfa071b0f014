package dblock.liquibase;

import java.sql.SQLException;
import java.util.Date;
import liquibase.exception.LockException;
import liquibase.lockservice.DatabaseChangeLogLock;

/** What the jar adds to list-locks, release-locks and the commands that print a script. */
final class Inspector {
  /** For a dead run's sessions to end. */
  private static final long PATIENCE_MILLIS = 2_000;

  private final Session session;
  private final LockRow row;
  private final DeadRows deadRows;
  private final Wrapper wrapper;

  Inspector(Session session) throws LockException {
    this.session = session;
    row = new LockRow(session.sql);
    deadRows = new DeadRows(session, row);
    wrapper =
        session.sql.autoCommitting(
            () -> {
              session.unsafeBecause();
              return Wrapper.holding(session);
            });
  }

  boolean isRowNoObstacle() throws LockException {
    return wrapper != null && wrapper.hasRow
        || session.sql.autoCommitting(() -> seemsDead(row.peek()));
  }

  /** Marks a dead holder's row, and adds a holder that has no row. */
  DatabaseChangeLogLock[] explain(DatabaseChangeLogLock[] rows) throws LockException {
    if (rows.length == 0) {
      String holder = session.sql.autoCommitting(this::holderWithoutRow);
      return holder == null ? rows : listOf(new Date(), holder);
    }
    String text = rows[0].getLockedBy();
    String note = session.sql.autoCommitting(() -> seemsDead(text)) ? " (stale: it is dead)" : "";
    return Stamp.parse(text) == null
        ? rows
        : listOf(rows[0].getLockGranted(), Stamp.describe(text) + note);
  }

  /** True if there is no more to do, and false if it is a row that only its writer could judge. */
  boolean freeIfDead() throws LockException {
    return wrapper != null && wrapper.hasRow || session.sql.autoCommitting(this::watchAndFree);
  }

  private boolean watchAndFree() throws SQLException, LockException {
    String text = row.read(wrapper == null ? null : wrapper.run);
    if (text == null) {
      refuseFor(holderWithoutRow());
      return true;
    }
    Stamp stamp = Stamp.parse(text);
    if (stamp == null
        || stamp.timeoutMillis == 0 && (stamp.session == null || !session.seesKeys())) {
      return false;
    }
    long watch = stamp.timeoutMillis == 0 ? 0 : Settings.timeoutSeconds() * 1000;
    watch = Math.max(watch, stamp.timeoutMillis) + PATIENCE_MILLIS;
    for (Moment started = new Moment(); started.millisWatched() < watch; Session.pause()) {
      DblockLockService.failIfInterrupted();
      deadRows.endDeserted();
      text = row.read(null);
      if (text == null || deadRows.remove(text)) {
        return true;
      }
    }
    refuseFor(Stamp.describe(text));
    return true;
  }

  private static void refuseFor(String holder) throws LockException {
    if (holder != null) {
      throw new LockException(
          "The changelog lock is not stuck: its holder is still there, and is "
              + Log.printable(holder)
              + ". Stop that process, or end it with `dblock clear --force`");
    }
  }

  private boolean seemsDead(String rowText) throws SQLException {
    Stamp stamp = Stamp.parse(rowText);
    return stamp != null && deadRows.isKeyFree(stamp);
  }

  private String holderWithoutRow() throws SQLException {
    return wrapper == null ? session.describeKeyHolder() : null;
  }

  private static DatabaseChangeLogLock[] listOf(Date since, String holder) {
    return new DatabaseChangeLogLock[] {new DatabaseChangeLogLock(1, since, holder)};
  }
}
