package dblock.liquibase;

import java.sql.SQLException;
import liquibase.database.Database;
import liquibase.exception.DatabaseException;

/** Lets a test program outside this package do what Liquibase does before a changeset. */
public final class Changesets {
  private Changesets() {}

  /** Fails if the lock is gone. */
  public static void begin(Database database) throws SQLException, DatabaseException {
    Hold.of(database).beforeChangeset("test");
  }
}
