package dblock.liquibase;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.sql.Connection;
import java.sql.SQLException;
import liquibase.Scope;

/**
 * An object of a JDBC driver, whose public methods are called by name, since the jar depends on no
 * driver. Each such method must be in reflect-config.json, for native images.
 */
final class Vendor {
  static final String POSTGRES = "org.postgresql.core.BaseConnection";
  static final String MYSQL = "com.mysql.cj.jdbc.JdbcConnection";
  static final String MARIADB = "org.mariadb.jdbc.Connection";

  final Class<?> type;
  final Object value;

  private Vendor(Class<?> type, Object value) {
    this.type = type;
    this.value = value;
  }

  /** The driver's own connection inside a pool's. Null if it is another driver's. */
  static Vendor connection(Connection connection, String typeName) throws SQLException {
    ClassLoader drivers = connection.getClass().getClassLoader();
    // A pool's connection is a proxy, whose class loader may not see the driver.
    for (ClassLoader loader :
        new ClassLoader[] {drivers, Scope.getCurrentScope().getClassLoader()}) {
      try {
        Class<?> type = Class.forName(typeName, false, loader);
        if (connection.isWrapperFor(type)) {
          return new Vendor(type, connection.unwrap(type));
        }
      } catch (ClassNotFoundException expected) {
        // The application does not have this driver.
      }
    }
    return null;
  }

  /** A new instance of another class of the same driver. */
  Vendor create(String typeName) throws SQLException {
    try {
      Class<?> other = Class.forName(typeName, true, type.getClassLoader());
      return new Vendor(other, other.getConstructor().newInstance());
    } catch (ReflectiveOperationException e) {
      throw failure(e);
    }
  }

  Vendor call(String name, Object... arguments) throws SQLException {
    Class<?>[] types = new Class<?>[arguments.length];
    for (int i = 0; i < arguments.length; i++) {
      types[i] = arguments[i].getClass();
    }
    try {
      Method method = type.getMethod(name, types);
      return new Vendor(method.getReturnType(), method.invoke(value, arguments));
    } catch (ReflectiveOperationException e) {
      throw failure(e);
    }
  }

  @Override
  public String toString() {
    return String.valueOf(value);
  }

  private static SQLException failure(ReflectiveOperationException e) {
    if (e instanceof InvocationTargetException && e.getCause() instanceof SQLException) {
      return (SQLException) e.getCause();
    }
    return new SQLException("the driver does not work as expected: " + e, "0A000", e);
  }
}
