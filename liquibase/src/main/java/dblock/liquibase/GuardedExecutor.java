package dblock.liquibase;

import java.sql.SQLException;
import java.util.List;
import liquibase.Scope;
import liquibase.database.Database;
import liquibase.exception.DatabaseException;
import liquibase.executor.ExecutorService;
import liquibase.executor.jvm.JdbcExecutor;
import liquibase.sql.visitor.SqlVisitor;
import liquibase.statement.SqlStatement;

/** Lets the hold stop each statement, where the connection can outlive the lock. */
final class GuardedExecutor extends JdbcExecutor {
  /** An executor of the application's own stays. */
  static void install(Database database) {
    if (new Sql(database).executor().getClass() == JdbcExecutor.class) {
      GuardedExecutor executor = new GuardedExecutor();
      executor.setDatabase(database);
      Scope.getCurrentScope()
          .getSingleton(ExecutorService.class)
          .setExecutor("jdbc", database, executor);
    }
  }

  @Override
  public void execute(SqlStatement statement, List<SqlVisitor> visitors) throws DatabaseException {
    Hold hold = Hold.of(database);
    if (hold == null) {
      super.execute(statement, visitors);
      return;
    }
    try {
      hold.guard(statement, () -> super.execute(statement, visitors));
    } catch (SQLException e) {
      throw new DatabaseException(e.getMessage(), e);
    }
  }
}
