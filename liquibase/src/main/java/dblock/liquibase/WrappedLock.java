package dblock.liquibase;

import java.sql.SQLException;
import liquibase.lockservice.LockService;

/** The wrapper keeps everyone else out. Where it can, a key keeps its own migrations apart. */
final class WrappedLock extends ChangelogLock {
  private final Wrapper wrapper;

  /** Null where there is no session lock. */
  private final String key;

  WrappedLock(Session session, LockService tables, Wrapper wrapper) {
    super(session, tables, wrapper.run);
    this.wrapper = wrapper;
    key = session.reach == Session.Reach.OWN ? session.key(Stamp.tagOf(run), "work") : null;
  }

  /** A service that uses the row would wait for the wrapper's. */
  @Override
  void alsoTake(LockService other) {
    if (!wrapper.hasRow) {
      super.alsoTake(other);
    }
  }

  @Override
  void prepare() throws SQLException {
    deadRows.wrapperSession = wrapper.stamp == null ? null : wrapper.stamp.session;
    if (key != null) {
      session.endWithClient(timeoutMillis / 1000);
    }
  }

  @Override
  boolean takeKeys(boolean waits) throws SQLException {
    if (key == null) {
      return true;
    } else if (!session.lock(key, waits)) {
      return false;
    }
    session.tag(Stamp.tagOf(run));
    return true;
  }

  @Override
  String stamp() {
    return wrapper.hasRow ? null : wrapper.stamp.text;
  }

  @Override
  boolean claim(String text) throws SQLException {
    return key == null ? row.claimByCount(text, run) : super.claim(text);
  }

  @Override
  void keep() {}

  @Override
  String how() {
    return "through the enclosing `dblock run`";
  }

  @Override
  String recovery() {
    return "It lasts as long as that run";
  }

  @Override
  String findLoss() throws SQLException {
    if (key != null && !session.confirm(key)) {
      return SessionLock.KEY_IS_GONE;
    }
    return wrapper.hasLock(session, row) ? null : "`dblock run` no longer has it";
  }

  /** The wrapper keeps its notes in the row. */
  @Override
  void noteChangeset(String name) {}
}
