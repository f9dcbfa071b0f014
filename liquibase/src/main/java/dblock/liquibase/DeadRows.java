package dblock.liquibase;

import java.sql.SQLException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/** The row rule: a session holder's row is dead for whoever can take the key that it names. */
final class DeadRows {
  private final Session session;
  private final LockRow row;
  private final Set<String> askedToEnd = new HashSet<>();

  DeadRows(Session session, LockRow row) {
    this.session = session;
    this.row = row;
  }

  /** Only looks, so the answer may be out of date at once. */
  boolean seemsDead(String rowText) {
    Stamp stamp = Stamp.parse(rowText);
    String key = stamp == null ? null : stamp.key(session.changelogKey());
    try {
      return key != null && session.holder(key) == null && !mayLiveElsewhere(rowText, stamp);
    } catch (SQLException malformedKey) {
      return false;
    }
  }

  /**
   * Removes the row if its writer is dead and has no statement running. False if it stays.
   *
   * @param heldKey a key that is known to be ours, or null
   */
  boolean remove(String rowText, String heldKey) throws SQLException {
    Stamp stamp = Stamp.parse(rowText);
    String key = stamp == null ? null : stamp.key(session.changelogKey());
    int before = session.changes.size();
    boolean isDead =
        key != null
            && (key.equals(heldKey) ? !mayLiveElsewhere(rowText, stamp) : takeKeyOf(rowText, key));
    boolean isRemoved = isDead && (!mayHaveSessions(stamp) || endSessions(Stamp.tagOf(stamp.run)));
    if (isRemoved) {
      row.vacate("%" + Stamp.markOf(stamp.run) + "%");
    }
    session.undoTo(before);
    return isRemoved;
  }

  /** Where its key is in another database, only its sessions can tell. */
  private boolean mayLiveElsewhere(String rowText, Stamp stamp) throws SQLException {
    String space = Stamp.keySpaceIn(rowText);
    if (space == null || space.equals(Stamp.keySpaceOf(session.keySpace()))) {
      return false;
    }
    return !stamp.isTagged || !session.tagged(Stamp.tagOf(stamp.run)).isEmpty();
  }

  /**
   * Looking first keeps the request away from a key that the row has wrong. The row is read again,
   * since a writer that has finished meanwhile may keep its sessions.
   */
  private boolean takeKeyOf(String rowText, String key) throws SQLException {
    return seemsDead(rowText) && session.lock(key, false) && rowText.equals(row.read());
  }

  /** A jar tags its own session, even under a wrapper that could not, and whose stamp says so. */
  private boolean mayHaveSessions(Stamp stamp) {
    try {
      return stamp.isTagged
          || session.canTag() && !session.tagged(Stamp.tagOf(stamp.run)).isEmpty();
    } catch (SQLException hidden) {
      // That is no reason to keep a row which promised no sessions.
      return false;
    }
  }

  /** True once none is left. A dead client's statement runs on, and could commit under us. */
  private boolean endSessions(String tag) {
    try {
      List<String> ids = session.tagged(tag);
      for (String id : ids) {
        // Asked again at each attempt, the server would log a refusal each time.
        if (askedToEnd.add(id)) {
          session.end(id, tag);
        }
      }
      return ids.isEmpty();
    } catch (SQLException e) {
      Log.once("cannot end the sessions of the dead run " + tag + ": " + e.getMessage());
      return false;
    }
  }
}
