package dblock.liquibase;

import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import liquibase.database.Database;
import liquibase.database.core.MSSQLDatabase;
import liquibase.database.core.OracleDatabase;
import liquibase.database.core.PostgresDatabase;

/** Gives its answers in turn: values with commas between, or an error. */
final class Script extends Sql {
  final List<Object> answers;
  final Set<String> sent = new LinkedHashSet<>();
  int allocations;

  private Script(Database database, Object... answers) {
    super(database);
    this.answers = new ArrayList<>(Arrays.asList(answers));
  }

  static Script sqlServer(Object... answers) {
    Database database =
        new MSSQLDatabase() {
          @Override
          public void commit() {}
        };
    database.setLiquibaseCatalogName("shop");
    database.setLiquibaseSchemaName("locks");
    return new Script(database, answers);
  }

  static Script postgres(Object... answers) {
    return new Script(new PostgresDatabase(), answers);
  }

  static Script oracle(Object... answers) {
    Database database =
        new OracleDatabase() {
          @Override
          public void commit() {}
        };
    database.setLiquibaseSchemaName("LOCKS");
    return new Script(database, answers);
  }

  @Override
  List<String> run(String sql, String... parameters) throws SQLException {
    sent.add(sql);
    Object answer = answers.remove(0);
    if (answer instanceof SQLException error) {
      throw error;
    }
    return Arrays.stream(answer.toString().split(","))
        .map(value -> value.equals("NULL") ? null : value)
        .toList();
  }

  @Override
  String call(String block, String... parameters) throws SQLException {
    // A handle is always to be had, unless the script has an error ready.
    if (block.contains("allocate_unique") && !(answers.get(0) instanceof SQLException)) {
      sent.add(block);
      allocations++;
      return "1073741824";
    }
    return value(block, parameters);
  }

  @Override
  void runUnprepared(String sql) {
    sent.add(sql);
  }
}
