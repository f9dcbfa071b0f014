package dblock.liquibase;

import java.sql.SQLException;
import liquibase.exception.DatabaseException;
import liquibase.exception.LockException;
import liquibase.lockservice.LockService;

/**
 * Behind a pooler, the session lock of the plugin or of Liquibase stays in charge. It ignores the
 * row, so this adds a wait for a holder that has only that.
 */
final class BorrowedLock extends ChangelogLock {
  private final LockService lender;

  BorrowedLock(Session session, LockService tables, LockService lender) {
    super(session, tables, Stamp.newRun());
    this.lender = lender;
  }

  @Override
  void prepare() {}

  /** That holder writes its row and then looks for the key, so one of the two sees the other. */
  @Override
  boolean takeKeys(boolean waits) throws SQLException, DatabaseException, LockException {
    if (!lender.acquireLock()) {
      return false;
    }
    String found = readRow();
    Stamp stamp = Stamp.parse(found);
    return stamp == null || stamp.timeoutMillis == 0 || deadRows.takeOver(found, run);
  }

  @Override
  String stamp() {
    return null;
  }

  @Override
  void keep() {}

  @Override
  String how() {
    return "through " + lender.getClass().getName();
  }

  @Override
  String recovery() {
    return "That excludes others only if the pooler is in session mode";
  }

  @Override
  String findLoss() {
    return null;
  }

  @Override
  void beforeChangeset(String name) {}

  @Override
  void releaseOthersLock() throws LockException {
    if (lender.hasChangeLogLock()) {
      lender.releaseLock();
    }
  }
}
