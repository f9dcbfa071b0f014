package dblock.liquibase;

import java.util.Locale;
import java.util.function.UnaryOperator;
import liquibase.GlobalConfiguration;
import liquibase.configuration.AutoloadedConfigurations;
import liquibase.configuration.ConfigurationDefinition;
import liquibase.exception.UnexpectedLiquibaseException;

/**
 * The liquibase.lockservice keys. They are declared as text, since Liquibase may read a misspelt
 * "true" as false, and that would turn the lock off.
 */
public final class Settings implements AutoloadedConfigurations {
  private static final long DAY = 86_400;

  private static final ConfigurationDefinition<String> ENABLED =
      define("enabled", "If false, no changelog lock is taken. Default: true");
  private static final ConfigurationDefinition<String> REQUIRED =
      define("required", "If true, a fallback to a lesser lock is an error. Default: false");
  private static final ConfigurationDefinition<String> HEARTBEAT =
      define(
          "heartbeat.enabled", "If false, a frozen holder keeps its session lock. Default: true");
  private static final ConfigurationDefinition<String> RATE =
      define(
          "heartbeat.rate", "Seconds between pings. Default: a third of the timeout, at most 10");
  private static final ConfigurationDefinition<String> TIMEOUT =
      define("heartbeat.timeout", "Seconds that a silent holder may keep the lock. Default: 30");

  /** The application's own settings, which count where Liquibase has no value. */
  static volatile UnaryOperator<String> application = key -> null;

  static boolean isLockEnabled() {
    return flag(ENABLED, true);
  }

  static boolean isLockRequired() {
    return flag(REQUIRED, false);
  }

  static boolean hasHeartbeat() {
    return flag(HEARTBEAT, true);
  }

  static long waitMinutes() {
    ConfigurationDefinition<Long> setting = GlobalConfiguration.CHANGELOGLOCK_WAIT_TIME;
    String given = application.apply("liquibase.changelog-lock-wait-time-in-minutes");
    if (given == null || !setting.getCurrentConfiguredValue().wasDefaultValueUsed()) {
      return setting.getCurrentValue();
    } else if (!given.trim().matches("\\d{1,9}")) {
      throw refusal(setting.getKey(), given, "a whole number of minutes");
    }
    return Long.parseLong(given.trim());
  }

  static long timeoutSeconds() {
    return text(TIMEOUT).isEmpty() ? 30 : seconds(TIMEOUT, DAY, "a day");
  }

  static long rateMillis() {
    long third = timeoutSeconds() * 1000 / 3;
    if (text(RATE).isEmpty()) {
      return Math.min(10_000, third);
    }
    return 1000 * seconds(RATE, third / 1000, "a third of the timeout");
  }

  private static ConfigurationDefinition<String> define(String key, String description) {
    return new ConfigurationDefinition.Builder("liquibase.lockservice")
        .define(key, String.class)
        .setDescription(description)
        .build();
  }

  private static String given(ConfigurationDefinition<String> setting) {
    String value = setting.getCurrentValue();
    return value == null ? application.apply(setting.getKey()) : value;
  }

  private static String text(ConfigurationDefinition<String> setting) {
    String value = given(setting);
    return value == null ? "" : value.trim().toLowerCase(Locale.ROOT);
  }

  private static boolean flag(ConfigurationDefinition<String> setting, boolean byDefault) {
    String text = text(setting);
    if (!text.matches("|true|yes|on|1|false|no|off|0")) {
      throw refusal(setting.getKey(), given(setting), "true or false");
    }
    return text.isEmpty() ? byDefault : text.matches("true|yes|on|1");
  }

  private static long seconds(ConfigurationDefinition<String> setting, long most, String inWords) {
    long seconds = text(setting).matches("\\d{1,9}") ? Long.parseLong(text(setting)) : 0;
    if (seconds < 1 || seconds > most) {
      throw refusal(
          setting.getKey(), given(setting), "a whole number of seconds from 1 to " + inWords);
    }
    return seconds;
  }

  private static RuntimeException refusal(String key, String value, String wanted) {
    String given = Log.printable(String.format("%.40s", value));
    return new UnexpectedLiquibaseException("bad " + key + ": \"" + given + "\" is not " + wanted);
  }
}
