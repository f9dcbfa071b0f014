package dblock.liquibase.rig;

import dblock.liquibase.Changesets;
import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import liquibase.database.Database;
import liquibase.database.DatabaseFactory;
import liquibase.database.core.PostgresDatabase;
import liquibase.database.jvm.JdbcConnection;
import liquibase.exception.LiquibaseException;
import liquibase.exception.LockException;
import liquibase.lockservice.LockService;
import liquibase.lockservice.LockServiceFactory;

/**
 * The jar's seat in the chaos test, with the orders and the history of the Rust workers. Its work
 * is a statement on Liquibase's connection, so it counts as a holder whenever one succeeds. Behind
 * a pooler that proves nothing, so there it starts a changeset.
 */
public final class ChaosWorker {
  private static final long CHECK_NANOS = TimeUnit.MILLISECONDS.toNanos(10);
  private static final boolean IS_POOLED = Boolean.getBoolean("rig.pooled");
  private static final BlockingQueue<String> ORDERS = new LinkedBlockingQueue<>();

  private final String[] login;
  private final OutputStream history;
  private final Random random;
  private final long longestStay;
  private String order = "go on";
  private Connection connection;
  private Database database;

  private ChaosWorker(String[] arguments) throws IOException {
    login = arguments;
    history = new FileOutputStream(arguments[3], true);
    random = new Random(Long.parseUnsignedLong(arguments[4]));
    longestStay = Long.parseLong(arguments[5]);
  }

  /** Takes a URL, user, password, history file, seed and the longest stay in nanoseconds. */
  public static void main(String[] arguments) throws Exception {
    final PrintStream news = System.out;
    // Liquibase logs on the migrating thread, so a blocked log would only be a pause in Java.
    System.setOut(new PrintStream(OutputStream.nullOutputStream()));
    System.setErr(System.out);
    new Thread(ChaosWorker::readOrders).start();
    ChaosWorker worker = new ChaosWorker(arguments);
    while (!worker.isTold("finish")) {
      worker.takeTurn(false);
      worker.pause(worker.longestStay);
    }
    while (!worker.takeTurn(true)) {
      worker.pause(CHECK_NANOS);
    }
    worker.connection.close();
    news.println("\"Finished\"");
    ORDERS.take();
    System.exit(0);
  }

  private static void readOrders() {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    input.lines().forEach(ORDERS::add);
    System.exit(1);
  }

  private boolean isTold(String wanted) {
    while (!ORDERS.isEmpty()) {
      order = ORDERS.remove();
    }
    return order.equals(wanted);
  }

  private void pause(long mostNanos) {
    LockSupport.parkNanos(random.nextLong(mostNanos));
  }

  private boolean takeTurn(boolean isLast) throws IOException, InterruptedException {
    double asked = now();
    String session;
    try {
      session = connect();
      if (!acquire(!isLast && random.nextInt(10) == 0)) {
        note(now(), "\"Cancelled\"");
        return false;
      }
    } catch (SQLException | LiquibaseException | RuntimeException e) {
      note(now(), "{\"NotGranted\":" + quote(e) + "}");
      LockSupport.parkNanos(5 * CHECK_NANOS);
      return false;
    }
    String grant = "{\"Granted\":{\"asked\":%s,\"token\":null,\"session\":%s}}";
    note(now(), String.format(grant, asked, IS_POOLED ? "null" : '"' + session + '"'));
    hold();
    return release();
  }

  /** Keeps its connection from turn to turn, as a pool would. Gives the session's id. */
  private String connect() throws SQLException, LiquibaseException {
    if (connection == null || !connection.isValid(0)) {
      connection = DriverManager.getConnection(login[0], login[1], login[2]);
      database =
          DatabaseFactory.getInstance()
              .findCorrectDatabaseImplementation(new JdbcConnection(connection));
    }
    if (database instanceof PostgresDatabase) {
      return value("SELECT pg_backend_pid()");
    } else if (!value("SELECT @@global.read_only").matches("0|OFF")) {
      // The jar would be stock Liquibase there, whose row may stick.
      throw new SQLException("the server is read-only");
    }
    return value("SELECT CONNECTION_ID()");
  }

  /** False if it was interrupted in time. */
  private boolean acquire(boolean isInterrupted) throws LockException {
    Thread waiter = Thread.currentThread();
    Thread interrupter =
        new Thread(
            () -> {
              pause(2 * CHECK_NANOS);
              waiter.interrupt();
            });
    if (isInterrupted) {
      interrupter.start();
    }
    try {
      service().waitForLock();
      return true;
    } catch (LockException e) {
      if (e.getMessage().contains("Interrupted")) {
        return false;
      }
      throw e;
    } finally {
      while (interrupter.isAlive()) {
        Thread.yield();
      }
      Thread.interrupted();
    }
  }

  private void hold() throws IOException {
    check();
    pause(longestStay);
    if (!isTold("linger")) {
      return;
    }
    note(now(), "\"Lingers\"");
    while (isTold("linger")) {
      if (!check()) {
        note(now(), "\"Lost\"");
        order = "go on";
      }
      LockSupport.parkNanos(CHECK_NANOS);
    }
  }

  private boolean release() throws IOException {
    boolean passedCheck = check();
    double called = now();
    String error = "null";
    try {
      service().releaseLock();
    } catch (LockException e) {
      error = quote(e);
    }
    String said = error.equals("null") ? "Held" : "Lost";
    String release =
        "{\"Released\":{\"called\":%s,\"passed_check\":%s,\"said\":\"%s\",\"error\":%s}}";
    note(now(), String.format(release, called, passedCheck, said, error));
    LockServiceFactory.getInstance().resetAll();
    return said.equals("Held");
  }

  private LockService service() {
    return LockServiceFactory.getInstance().getLockService(database);
  }

  /** The clock is read first, so the record is true however long the process stalls in between. */
  private boolean check() throws IOException {
    double at = now();
    try {
      if (IS_POOLED) {
        Changesets.begin(database);
      } else {
        value("SELECT 1");
      }
    } catch (SQLException | LiquibaseException e) {
      return false;
    }
    note(at, "\"Holds\"");
    return true;
  }

  private String value(String sql) throws SQLException {
    try (Statement statement = connection.createStatement();
        ResultSet rows = statement.executeQuery(sql)) {
      rows.next();
      return rows.getString(1);
    }
  }

  private void note(double at, String what) throws IOException {
    long pid = ProcessHandle.current().pid();
    String line = "{\"at\":" + at + ",\"pid\":" + pid + ",\"what\":" + what + "}\n";
    history.write(line.getBytes(StandardCharsets.UTF_8));
  }

  /** On Linux this is the monotonic clock that the other workers read. */
  private static double now() {
    return System.nanoTime() / 1e9;
  }

  private static String quote(Exception e) {
    return "\"" + e.toString().replaceAll("[^ -~]|[\"\\\\]", " ") + "\"";
  }
}
