package dblock.liquibase;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.regex.Pattern;
import liquibase.Contexts;
import liquibase.LabelExpression;
import liquibase.RuntimeEnvironment;
import liquibase.changelog.ChangeLogIterator;
import liquibase.changelog.DatabaseChangeLog;
import liquibase.changelog.filter.ContextChangeSetFilter;
import liquibase.changelog.filter.DbmsChangeSetFilter;
import liquibase.changelog.filter.IgnoreChangeSetFilter;
import liquibase.changelog.filter.LabelChangeSetFilter;
import liquibase.changelog.filter.ShouldRunChangeSetFilter;
import liquibase.changelog.visitor.ListVisitor;
import liquibase.command.CleanUpCommandStep;
import liquibase.command.CommandDefinition;
import liquibase.command.CommandResultsBuilder;
import liquibase.command.CommandScope;
import liquibase.command.core.UpdateCommandStep;
import liquibase.command.core.helpers.AbstractHelperCommandStep;
import liquibase.database.Database;
import liquibase.exception.LiquibaseException;
import liquibase.exception.LockException;
import liquibase.lockservice.LockService;
import liquibase.lockservice.LockServiceFactory;

/**
 * What the jar adds to each command that locks. From 4.29.2 to 5.0.3, Liquibase notes whether it
 * has locked in a field that all threads share, so a command can skip its lock or its release.
 *
 * <p>The steps that prepare for a command have the order -1, and its own has 1000.
 */
public final class Steps {
  private static final Pattern UPDATE = Pattern.compile("update|migrate");
  private static final Pattern LOCKS =
      Pattern.compile(
          "update(Count|ToTag)?|migrate|rollback(Count|ToDate)?|changelogSync(ToTag)?|tag(Exists)?"
              + "|clearChecksums|executeSql|dbDoc");

  private static final ThreadLocal<Turn> TURN = new ThreadLocal<>();

  private Steps() {}

  /** The locks taken during one command. One that the application took itself is not among them. */
  private static final class Turn {
    final Turn outer = TURN.get();
    final List<Hold> holds = new ArrayList<>();
  }

  static void note(Hold hold) {
    if (TURN.get() != null) {
      TURN.get().holds.add(hold);
    }
  }

  private static boolean is(Pattern names, CommandDefinition command) {
    return names.matcher(String.join(" ", command.getName())).matches();
  }

  private static Turn turnOf(CommandResultsBuilder results) {
    return (Turn) results.getCommandScope().getDependency(Turn.class);
  }

  /** Comes first, so that its clean-up runs whichever step fails. */
  public static final class Begin extends AbstractHelperCommandStep implements CleanUpCommandStep {
    @Override
    public String[][] defineCommandNames() {
      return new String[][] {{"dblockBegin"}};
    }

    @Override
    public int getOrder(CommandDefinition command) {
      return -2;
    }

    @Override
    public List<Class<?>> providedDependencies() {
      return Collections.singletonList(Turn.class);
    }

    @Override
    public void run(CommandResultsBuilder results) {
      TURN.set(new Turn());
      results.getCommandScope().provideDependency(Turn.class, TURN.get());
    }

    @Override
    public void cleanUp(CommandResultsBuilder results) {
      TURN.set(turnOf(results).outer);
      turnOf(results).holds.forEach(Hold::endOrWarn);
    }
  }

  /** Locks for an update that has work to do, and has the lock checked before each changeset. */
  public static final class Lock extends AbstractHelperCommandStep {
    @Override
    public String[][] defineCommandNames() {
      return new String[][] {{"dblockLock"}};
    }

    @Override
    public int getOrder(CommandDefinition command) {
      return is(LOCKS, command) ? 999 : -1;
    }

    @Override
    public List<Class<?>> requiredDependencies() {
      return Arrays.asList(Turn.class, Database.class);
    }

    @Override
    public void run(CommandResultsBuilder results) throws LiquibaseException {
      CommandScope command = results.getCommandScope();
      Database database = (Database) command.getDependency(Database.class);
      LockService service = LockServiceFactory.getInstance().getLockService(database);
      if (!(service instanceof DblockLockService)) {
        return;
      }
      ChangesetListener.addTo(command);
      if (is(UPDATE, command.getCommand()) && hasWork(command, database)) {
        service.waitForLock();
      }
    }

    private static boolean hasWork(CommandScope command, Database database)
        throws LiquibaseException {
      Contexts contexts = new Contexts(command.getArgumentValue(UpdateCommandStep.CONTEXTS_ARG));
      LabelExpression labels =
          new LabelExpression(command.getArgumentValue(UpdateCommandStep.LABEL_FILTER_ARG));
      ListVisitor pending = new ListVisitor();
      new ChangeLogIterator(
              (DatabaseChangeLog) command.getDependency(DatabaseChangeLog.class),
              new ContextChangeSetFilter(contexts),
              new LabelChangeSetFilter(labels),
              new DbmsChangeSetFilter(database),
              new IgnoreChangeSetFilter(),
              new ShouldRunChangeSetFilter(database))
          .run(pending, new RuntimeEnvironment(database, contexts, labels));
      return !pending.getSeenChangeSets().isEmpty()
          || !DblockHistoryService.inCharge(database).isDatabaseChecksumsCompatible();
    }
  }

  /** Fails a command whose lock did not last. Liquibase only logs what a release finds. */
  public static final class Judge extends AbstractHelperCommandStep {
    @Override
    public String[][] defineCommandNames() {
      return new String[][] {{"dblockJudge"}};
    }

    @Override
    public int getOrder(CommandDefinition command) {
      return is(LOCKS, command) ? 1001 : -1;
    }

    @Override
    public List<Class<?>> requiredDependencies() {
      return Collections.singletonList(Turn.class);
    }

    @Override
    public void run(CommandResultsBuilder results) throws LockException {
      for (Hold hold : turnOf(results).holds) {
        hold.endOrWarn();
        if (hold.loss != null) {
          throw new LockException(hold.loss);
        }
      }
    }
  }
}
