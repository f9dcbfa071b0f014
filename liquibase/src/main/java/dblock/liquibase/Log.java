package dblock.liquibase;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import liquibase.Scope;
import liquibase.exception.UnexpectedLiquibaseException;
import liquibase.ui.LoggerUIService;

/** Messages, through Liquibase. */
final class Log {
  private static final Set<String> SAID = ConcurrentHashMap.newKeySet();

  private Log() {}

  /** Liquibase's command shows no log by default, and a service logs what goes to the user. */
  static void say(String message) {
    Scope.getCurrentScope().getUI().sendMessage("dblock: " + printable(message));
  }

  static void warn(String message) {
    if (!(Scope.getCurrentScope().getUI() instanceof LoggerUIService)) {
      say("warning: " + message);
    }
    Scope.getCurrentScope()
        .getLog(DblockLockService.class)
        .warning("dblock: " + printable(message));
  }

  static void warnOnce(String message) {
    if (SAID.add(message)) {
      warn(message);
    }
  }

  /** For anything less than the jar promises. */
  static void fallback(String message) {
    if (Settings.isLockRequired()) {
      throw new UnexpectedLiquibaseException(
          "liquibase.lockservice.required is true, which forbids this: " + printable(message));
    }
    warnOnce(message);
  }

  static void detail(String message) {
    Scope.getCurrentScope().getLog(DblockLockService.class).info(printable(message));
  }

  /** A row's text is anybody's, and must not steer a terminal or forge a line of the log. */
  static String printable(String text) {
    return text.replaceAll("[\\p{Cc}\\p{Cf}]", " ");
  }
}
