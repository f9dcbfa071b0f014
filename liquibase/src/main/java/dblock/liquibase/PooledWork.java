package dblock.liquibase;

import java.sql.SQLException;

/** How a waiter sees whether the writer of a pooled row is at work, as in docs/formats.md. */
final class PooledWork {
  /** The command has the same query. */
  static final String QUERY =
      "SELECT min(sign) FROM (SELECT to_timestamp(?::int8 / 1000.0) AS beat,"
          + " ?::int8 * interval '0.5 ms' AS half, ?::int8 AS role, ?::text AS tag) run, LATERAL"
          + " (SELECT 'busy' AS sign WHERE pg_is_in_recovery() OR now() < beat + half UNION ALL"
          + " SELECT CASE WHEN state IS NULL THEN 'busy'"
          + " WHEN (state = 'active' OR state_change > now() - half)"
          + " AND (xact_start BETWEEN beat AND beat + half"
          + " OR query_start BETWEEN beat AND beat + half"
          + " OR strpos(application_name, tag) > 0)"
          + " THEN 'busy' WHEN strpos(application_name, tag) > 0 AND backend_xid IS NOT NULL"
          + " AND state_change < now() - half THEN 'open' END FROM pg_catalog.pg_stat_activity"
          + " WHERE datname = current_database() AND usesysid::int8 = role"
          + " AND pid <> pg_backend_pid() AND pid IN"
          + " (SELECT pid FROM pg_catalog.pg_locks WHERE locktype = 'virtualxid')) signs";

  private PooledWork() {}

  /** "busy", "open", or null. */
  static String of(Stamp stamp, Sql sql) throws SQLException {
    String beat = String.valueOf(stamp.word(Stamp.BEAT));
    return sql.value(
        QUERY,
        beat.matches("\\d{1,15}") ? beat : "0",
        Long.toString(stamp.timeoutMillis),
        stamp.role,
        Stamp.tagOf(stamp.run));
  }
}
