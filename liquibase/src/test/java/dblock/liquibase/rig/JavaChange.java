package dblock.liquibase.rig;

import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.Statement;
import liquibase.change.custom.CustomTaskChange;
import liquibase.database.Database;
import liquibase.database.jvm.JdbcConnection;
import liquibase.exception.CustomChangeException;
import liquibase.exception.ValidationErrors;
import liquibase.resource.ResourceAccessor;

/**
 * A changeset in Java. It adds a line to the file "started", and pauses until there is a file
 * "finish". It can run a statement before and after that, or pause halfway through a large result.
 */
public final class JavaChange implements CustomTaskChange {
  private String before;
  private String after;
  private String query;
  private String copy;

  public void setBefore(String before) {
    this.before = before;
  }

  public void setAfter(String after) {
    this.after = after;
  }

  /** Streams this from Connector/J. */
  public void setQuery(String query) {
    this.query = query;
  }

  /** Streams this COPY from PostgreSQL. */
  public void setCopy(String copy) {
    this.copy = copy;
  }

  @Override
  public void execute(Database database) throws CustomChangeException {
    Connection connection = ((JdbcConnection) database.getConnection()).getUnderlyingConnection();
    try (Statement statement = connection.createStatement();
        InputStream copied = copy == null ? InputStream.nullInputStream() : copy(connection)) {
      if (before != null) {
        statement.execute(before);
      }
      ResultSet rows = null;
      if (query != null) {
        statement.setFetchSize(Integer.MIN_VALUE);
        rows = statement.executeQuery(query);
        rows.next();
      }
      Files.writeString(
          Path.of("started"), "started\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
      while (!Files.exists(Path.of("finish"))) {
        Thread.sleep(10);
      }
      while (rows != null && rows.next()) {
        rows.getString(1);
      }
      copied.transferTo(OutputStream.nullOutputStream());
      if (after != null) {
        statement.execute(after);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new CustomChangeException(e);
    } catch (Exception e) {
      throw new CustomChangeException(e);
    }
  }

  private InputStream copy(Connection connection) throws Exception {
    Class<?> type = Class.forName("org.postgresql.PGConnection");
    return (InputStream)
        Class.forName("org.postgresql.copy.PGCopyInputStream")
            .getConstructor(type, String.class)
            .newInstance(connection.unwrap(type), copy);
  }

  @Override
  public String getConfirmationMessage() {
    return "finished";
  }

  @Override
  public void setUp() {}

  @Override
  public void setFileOpener(ResourceAccessor files) {}

  @Override
  public ValidationErrors validate(Database database) {
    return new ValidationErrors();
  }
}
