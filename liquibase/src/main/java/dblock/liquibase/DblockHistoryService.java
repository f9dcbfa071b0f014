package dblock.liquibase;

import liquibase.Scope;
import liquibase.changelog.ChangeLogHistoryService;
import liquibase.changelog.ChangeLogHistoryServiceFactory;
import liquibase.changelog.StandardChangeLogHistoryService;
import liquibase.database.Database;
import liquibase.exception.DatabaseException;

/**
 * Survives the race to create the history table. It has the stock service's priority, and wins the
 * tie by its name, so any service of the application's outranks it.
 */
public final class DblockHistoryService extends StandardChangeLogHistoryService {
  /** An old table's upgrade takes several statements, and each can be lost to another instance. */
  private static final int TRIES = 5;

  static ChangeLogHistoryService inCharge(Database database) {
    return Scope.getCurrentScope()
        .getSingleton(ChangeLogHistoryServiceFactory.class)
        .getChangeLogService(database);
  }

  @Override
  public boolean supports(Database database) {
    return Session.of(new Sql(database)) != null;
  }

  /** Liquibase does this before it locks, so that an instance with nothing to do never waits. */
  @Override
  public void init() throws DatabaseException {
    for (int tries = 1; ; tries++) {
      try {
        super.init();
        return;
      } catch (DatabaseException e) {
        if (tries == TRIES || getDatabase().getConnection().isClosed()) {
          throw e;
        }
        Log.detail("Another instance may have made the history table first: " + e.getMessage());
        getDatabase().rollback();
        reset();
      }
    }
  }
}
