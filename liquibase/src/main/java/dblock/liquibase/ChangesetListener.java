package dblock.liquibase;

import java.sql.SQLException;
import java.util.Collections;
import java.util.Set;
import java.util.WeakHashMap;
import liquibase.change.Change;
import liquibase.changelog.ChangeSet;
import liquibase.changelog.DatabaseChangeLog;
import liquibase.changelog.visitor.AbstractChangeExecListener;
import liquibase.changelog.visitor.ChangeExecListener;
import liquibase.changelog.visitor.DefaultChangeExecListener;
import liquibase.command.CommandScope;
import liquibase.database.Database;
import liquibase.exception.DatabaseException;
import liquibase.exception.UnexpectedLiquibaseException;

/** Tells the hold of each changeset. Unlike a history service, a listener displaces nobody's. */
final class ChangesetListener extends AbstractChangeExecListener {
  /** An application can give one listener to many commands. */
  private static final Set<Object> JOINED =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  static void addTo(CommandScope command) {
    ChangeExecListener given = (ChangeExecListener) command.getDependency(ChangeExecListener.class);
    if (!(given instanceof DefaultChangeExecListener)) {
      command.provideDependency(
          ChangeExecListener.class, new DefaultChangeExecListener(new ChangesetListener(), given));
    } else if (JOINED.add(given)) {
      // Liquibase reads its reports from this very object.
      ((DefaultChangeExecListener) given).addListener(new ChangesetListener());
    }
  }

  @Override
  public void willRun(
      ChangeSet changeset, DatabaseChangeLog log, Database database, ChangeSet.RunStatus status) {
    tell(database, hold -> hold.beforeChangeset(changeset.toString()));
  }

  @Override
  public void willRun(
      Change change, ChangeSet changeset, DatabaseChangeLog log, Database database) {
    tell(database, Hold::beforeChange);
  }

  @Override
  public void willRollback(ChangeSet changeset, DatabaseChangeLog log, Database database) {
    tell(database, hold -> hold.beforeChangeset("rollback/" + changeset));
  }

  private interface News {
    void tell(Hold hold) throws SQLException, DatabaseException;
  }

  private static void tell(Database database, News news) {
    Hold hold = Hold.of(database);
    try {
      if (hold != null && !new Sql(database).onlyPrints()) {
        // Before 5.0.4, the end of another thread's command removes it.
        if (hold.needsGuard()) {
          GuardedExecutor.install(database);
        }
        news.tell(hold);
      }
    } catch (SQLException | DatabaseException e) {
      throw new UnexpectedLiquibaseException(e.getMessage(), e);
    }
  }
}
