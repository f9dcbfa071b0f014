package dblock.liquibase;

import java.sql.SQLException;
import java.util.HashMap;
import java.util.Map;

/** The row rule: what wrote a row decides when it may be replaced. */
final class DeadRows {
  private final Session session;
  private final LockRow row;
  private final Map<String, Remains> remains = new HashMap<>();

  /** The last sign of life of a row's writer, and when that was seen. */
  private String sign;

  private Moment since;

  /** A key that this session has is as good as ours. Null unless there is a wrapper. */
  String wrapperSession;

  /** Why the last dead row had to stay, or null. */
  String delay;

  DeadRows(Session session, LockRow row) {
    this.session = session;
    this.row = row;
  }

  /** Removes a dead row, and says so. One of this very run is a fellow's under the same wrapper. */
  boolean takeOver(String rowText, String run) throws SQLException {
    if (rowText.contains(Stamp.markOf(run)) || !remove(rowText)) {
      return false;
    }
    announce(rowText);
    return true;
  }

  /** The same for the rows in dblock's own table. */
  boolean takeOverReports(String run) throws SQLException {
    for (Map.Entry<String, String> report : session.reports().entrySet()) {
      Stamp stamp = Stamp.parse(report.getValue());
      if (stamp.run.equals(run)) {
        continue;
      }
      // A writer that has finished since the row was read may keep its sessions.
      boolean isDead = isKeyFree(stamp) && session.reports().containsValue(report.getValue());
      if (!isDead || !hasNothingLeft(stamp)) {
        return false;
      }
      session.sql.run("DELETE FROM " + report.getKey() + " WHERE lockedby = ?", report.getValue());
      announce(report.getValue());
    }
    return true;
  }

  private static void announce(String rowText) {
    String changeset = Stamp.parse(rowText).changeset();
    String message = "took over the changelog lock from a dead run: " + Stamp.describe(rowText);
    if (changeset == null) {
      Log.say(message);
    } else {
      Log.warn(message + "; it was in changeset " + changeset + ", which may be half applied");
    }
  }

  /** Removes the row if its writer is dead and has no statement running. False if it stays. */
  boolean remove(String rowText) throws SQLException {
    Stamp stamp = Stamp.parse(rowText);
    delay = null;
    if (stamp == null) {
      return false;
    } else if (stamp.role != null) {
      return isPooledRunOver(rowText, stamp) && row.vacateIfUnchanged(rowText, null);
    }
    String beat = null;
    if (stamp.session == null && !stamp.hasEnded()) {
      beat = stamp.timeoutMillis == 0 ? null : row.peekBeat();
      boolean isSilent =
          beat != null
              && beat.startsWith(stamp.run + ":")
              && stillFor(beat) >= Math.max(stamp.timeoutMillis, Settings.timeoutSeconds() * 1000);
      if (!isSilent || !row.outwaitBeat(beat)) {
        return false;
      }
    } else if (stamp.session != null && !isKeyFree(stamp)) {
      return false;
    }
    // A writer that has finished since the row was read may keep its sessions.
    return rowText.equals(row.read(null))
        && hasNothingLeft(stamp)
        && row.vacateIfUnchanged(rowText, beat);
  }

  /** Ends the session of a holder whose canary has gone. True if there was one. */
  boolean endDeserted() throws SQLException {
    Stamp stamp = session instanceof MySqlSession ? Stamp.parse(row.peek()) : null;
    if (stamp == null
        || stamp.word(Stamp.CANARY) == null
        || session.holder(Stamp.canaryOf(stamp.run)) != null) {
      return false;
    }
    try {
      // A holder that releases drops its tag before its canary.
      return remainsOf(stamp).end(session.tagged(Stamp.tagOf(stamp.run)), stamp);
    } catch (SQLException e) {
      Log.warnOnce("cannot end the session of the dead run " + stamp.run + ": " + e.getMessage());
      return false;
    }
  }

  /** The writer had its key before it wrote the row, so one look after the read is enough. */
  boolean isKeyFree(Stamp stamp) throws SQLException {
    String key = session.seesKeys() ? stamp.key(session.changelogKey()) : null;
    if (key == null || !session.isKey(key)) {
      return false;
    }
    String holder = session.holder(key);
    // A wrapper may have lost its key by now, so that counts only while the server names it.
    boolean isOurs = Session.SELF.equals(holder) || holder != null && holder.equals(wrapperSession);
    return (isOurs || holder == null && session.isPrimary()) && !mayLiveElsewhere(stamp);
  }

  /** Where its key is in another database, only its sessions can tell. */
  private boolean mayLiveElsewhere(Stamp stamp) throws SQLException {
    if (stamp.keySpace == null || stamp.keySpace.equals(Stamp.keySpaceOf(session.keySpace()))) {
      return false;
    }
    return !stamp.isTagged || !session.tagged(Stamp.tagOf(stamp.run)).isEmpty();
  }

  /** A beat counts as work for half the timeout. The other half is watched. */
  private boolean isPooledRunOver(String rowText, Stamp stamp) throws SQLException {
    if (!(session instanceof PostgresSession)) {
      return false;
    }
    String activity = PooledWork.of(stamp, session.sql);
    if ("busy".equals(activity)) {
      sign = null;
    }
    return stillFor(rowText) >= stamp.timeoutMillis / 2 && activity == null;
  }

  private long stillFor(String seen) {
    if (!seen.equals(sign)) {
      sign = seen;
      since = new Moment();
    }
    return since.millisWatched();
  }

  private boolean hasNothingLeft(Stamp stamp) throws SQLException {
    delay = remainsOf(stamp).seeTo(stamp);
    return delay == null;
  }

  private Remains remainsOf(Stamp stamp) {
    return remains.computeIfAbsent(stamp.run, run -> new Remains(session));
  }
}
