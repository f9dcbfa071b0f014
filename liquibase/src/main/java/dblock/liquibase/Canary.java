package dblock.liquibase;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.Properties;

/**
 * A second connection to MySQL or MariaDB, with the login of Liquibase's. It can show that the
 * holder lives while the first is busy, and leaves that one's state alone.
 */
final class Canary {
  interface Question<T> {
    T ask(MySqlSession own) throws SQLException;
  }

  private interface Login {
    Vendor connect() throws SQLException;
  }

  private final Sql first;
  private final String catalog;
  private final Login login;
  private final Question<?> afterLogin;
  private MySqlSession own;

  /** Takes the login now, since the first connection may be busy when it is needed again. */
  Canary(Sql first, Question<?> afterLogin) throws SQLException {
    this.afterLogin = afterLogin;
    this.first = first;
    catalog = first.database.getLiquibaseCatalogName();
    Vendor mysql = Vendor.connection(first.connection(), Vendor.MYSQL);
    Vendor mariadb = mysql == null ? Vendor.connection(first.connection(), Vendor.MARIADB) : null;
    if (mysql != null) {
      // These name the one host that it is connected to.
      Properties properties = new Properties();
      properties.putAll((Properties) mysql.call("getProperties").value);
      if (!properties.containsKey("host")) {
        throw new SQLException("the driver does not tell its host");
      }
      Vendor driver = mysql.create("com.mysql.cj.jdbc.NonRegisteringDriver");
      login = () -> driver.call("connect", "jdbc:mysql://", properties);
    } else if (mariadb != null) {
      Object configuration = mariadb.call("getContext").call("getConf").value;
      Vendor driver = mariadb.create("org.mariadb.jdbc.Driver");
      login = () -> driver.call("connect", configuration);
    } else {
      throw new SQLException("only Connector/J and MariaDB's driver 3 tell their login");
    }
  }

  /** After a fault it tries once more. It logs in anew only if it must, since that leaves a gap. */
  synchronized <T> T ask(Question<T> question) throws SQLException {
    if (own != null) {
      try {
        return question.ask(own);
      } catch (SQLException e) {
        if (own.sql.connection().isValid(0)) {
          return question.ask(own);
        }
        close();
      }
    }
    Connection connection = (Connection) login.connect().value;
    own = new MySqlSession(new Sql(first.database, connection));
    connection.setAutoCommit(true);
    if (catalog != null && !catalog.equals(connection.getCatalog())) {
      connection.setCatalog(catalog);
    }
    afterLogin.ask(own);
    return question.ask(own);
  }

  synchronized void close() {
    try {
      if (own != null) {
        own.sql.connection().close();
      }
    } catch (SQLException e) {
      Log.detail("The second connection has not closed cleanly: " + e.getMessage());
    }
    own = null;
  }
}
