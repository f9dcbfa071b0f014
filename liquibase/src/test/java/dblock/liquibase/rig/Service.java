package dblock.liquibase.rig;

import com.zaxxer.hikari.HikariDataSource;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import liquibase.Scope;
import liquibase.command.CommandScope;
import liquibase.database.Database;
import liquibase.database.DatabaseFactory;
import liquibase.database.jvm.JdbcConnection;
import liquibase.lockservice.LockServiceFactory;
import liquibase.resource.DirectoryResourceAccessor;

/**
 * A service that the tests and benchmarks steer. Its arguments are a URL, user and password for
 * each database, which gets a thread and a pool of one connection.
 *
 * <p>Each line of input is a database's number and an order. The answer is that number and "ok
 * TEXT" or "failed TEXT". An order is one of Liquibase's commands with NAME=VALUE arguments, "sql
 * STATEMENT", "lock", "unlock", "dropAllAndUnlock", or "interrupt", which has no answer.
 */
public final class Service {
  private static final PrintStream ANSWERS = System.out;

  private final HikariDataSource pool = new HikariDataSource();
  private final ExecutorService orders = Executors.newSingleThreadExecutor();
  private volatile Thread worker;
  private Database locked;

  private Service(String url, String user, String password) {
    pool.setJdbcUrl(url);
    pool.setUsername(user);
    pool.setPassword(password);
    pool.setMaximumPoolSize(1);
  }

  /** Ends when its input does. */
  public static void main(String[] arguments) throws IOException {
    System.setOut(System.err);
    List<Service> databases = new ArrayList<>();
    for (int i = 0; i < arguments.length; i += 3) {
      databases.add(new Service(arguments[i], arguments[i + 1], arguments[i + 2]));
    }
    // The threads inherit this scope, and so share Liquibase's singletons as in an application.
    Scope.getCurrentScope();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] words = line.split(" ", 2);
      Service database = databases.get(Integer.parseInt(words[0]));
      if (words[1].equals("interrupt")) {
        database.worker.interrupt();
      } else {
        database.orders.execute(() -> ANSWERS.println(words[0] + " " + database.answer(words[1])));
      }
    }
    System.exit(0);
  }

  private String answer(String order) {
    worker = Thread.currentThread();
    try {
      return "ok " + obey(order);
    } catch (Exception | LinkageError e) {
      e.printStackTrace();
      String flag = Thread.interrupted() ? " (still interrupted)" : "";
      return "failed " + e.toString().replace('\n', ' ') + flag;
    }
  }

  private String obey(String order) throws Exception {
    if (order.startsWith("sql ")) {
      return query(order.substring("sql ".length()));
    } else if (order.equals("lock")) {
      locked = borrow();
      LockServiceFactory.getInstance().getLockService(locked).waitForLock();
    } else if (order.equals("unlock")) {
      try (Database database = locked) {
        LockServiceFactory.getInstance().getLockService(database).releaseLock();
      }
    } else if (order.equals("dropAllAndUnlock")) {
      command(locked, "dropAll");
    } else {
      command(borrow(), order.split(" "));
    }
    return "";
  }

  private Database borrow() throws Exception {
    JdbcConnection connection = new JdbcConnection(pool.getConnection());
    Database database = DatabaseFactory.getInstance().findCorrectDatabaseImplementation(connection);
    // On a server that the tests do not own, they drop only the tables with this prefix.
    database.setDatabaseChangeLogTableName(System.getProperty("rig.history", "DATABASECHANGELOG"));
    if (System.getProperty("liquibase.defaultSchema") != null) {
      database.setDefaultSchemaName(System.getProperty("liquibase.defaultSchema"));
    }
    return database;
  }

  private void command(Database database, String... words) throws Exception {
    try (database) {
      CommandScope command = new CommandScope(words[0]).addArgumentValue("database", database);
      for (int i = 1; i < words.length; i++) {
        String[] argument = words[i].split("=", 2);
        command.addArgumentValue(argument[0], argument[1]);
      }
      command.setOutput(System.err);
      var files = new DirectoryResourceAccessor(Path.of("."));
      Scope.child(Scope.Attr.resourceAccessor, files, command::execute);
    }
  }

  private String query(String sql) throws Exception {
    List<String> values = new ArrayList<>();
    try (Connection connection = pool.getConnection();
        Statement statement = connection.createStatement()) {
      ResultSet rows = statement.execute(sql) ? statement.getResultSet() : null;
      while (rows != null && rows.next()) {
        for (int column = 1; column <= rows.getMetaData().getColumnCount(); column++) {
          values.add(rows.getString(column));
        }
      }
    }
    return String.join(" ", values);
  }
}
