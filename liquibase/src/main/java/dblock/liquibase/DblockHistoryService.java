package dblock.liquibase;

import java.util.List;
import liquibase.Scope;
import liquibase.changelog.ChangeLogHistoryService;
import liquibase.changelog.ChangeLogHistoryServiceFactory;
import liquibase.changelog.ChangeSet;
import liquibase.changelog.RanChangeSet;
import liquibase.changelog.StandardChangeLogHistoryService;
import liquibase.database.Database;
import liquibase.exception.DatabaseException;
import liquibase.exception.DatabaseHistoryException;
import liquibase.exception.UnexpectedLiquibaseException;

/**
 * Survives the races to create and drop the history table. It has the stock service's priority, and
 * wins the tie by its name, so any service of the application's outranks it.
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
    persist(
        () -> {
          super.init();
          return null;
        });
  }

  @Override
  public List<RanChangeSet> getRanChangeSets() throws DatabaseException {
    return Hold.of(getDatabase()) == null
        ? persist(super::getRanChangeSets)
        : super.getRanChangeSets();
  }

  /**
   * Liquibase asks this before each changeset. A drop-all may have had the lock during the wait.
   */
  @Override
  public ChangeSet.RunStatus getRunStatus(ChangeSet changeset)
      throws DatabaseException, DatabaseHistoryException {
    if (Hold.of(getDatabase()) != null && !hasDatabaseChangeLogTable()) {
      init();
      reset();
    }
    return super.getRunStatus(changeset);
  }

  private interface Step<T> {
    T run() throws DatabaseException;
  }

  private <T> T persist(Step<T> step) throws DatabaseException {
    for (int tries = 1; ; tries++) {
      try {
        return step.run();
      } catch (DatabaseException | UnexpectedLiquibaseException e) {
        if (tries == TRIES || getDatabase().getConnection().isClosed()) {
          throw e;
        }
        Log.detail(
            "Another instance may have made or dropped the history table: " + e.getMessage());
        getDatabase().rollback();
        reset();
      }
    }
  }
}
