package dblock.liquibase.rig;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;

/** A plain JDBC program, which knows nothing of dblock. */
public final class Jdbc {
  private Jdbc() {}

  /** Takes a URL, an account, its password and one statement to run. */
  public static void main(String[] words) throws SQLException {
    try (Connection connection = DriverManager.getConnection(words[0], words[1], words[2]);
        Statement statement = connection.createStatement()) {
      statement.execute(words[3]);
    }
  }
}
