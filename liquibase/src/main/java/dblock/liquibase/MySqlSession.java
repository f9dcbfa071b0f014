package dblock.liquibase;

import java.nio.charset.StandardCharsets;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** GET_LOCK, on MySQL and MariaDB. */
final class MySqlSession extends Session {
  /** A session carries a tag by holding one of the locks TAG.0 to TAG.7. */
  private static final int MARKERS = 8;

  /** As in jdbc:mariadb:sequential://a and jdbc:mysql://a,b. */
  private static final String SEVERAL_HOSTS = "jdbc:(mysql|mariadb)[^:]*:(\\w+:|//[^/?]*,).*";

  private static final int NO_SUCH_SESSION = 1094;
  private static final int OVER_TIME_LIMIT = 3024;

  private long idleSeconds;

  MySqlSession(Sql sql) {
    super(sql);
  }

  @Override
  String key(String schema, String table) {
    String name = schema + "." + table;
    return name.substring(0, Math.min(64, name.length())).toUpperCase(Locale.ROOT);
  }

  @Override
  String id() throws SQLException {
    return sql.value("SELECT CONNECTION_ID() + 0");
  }

  @Override
  String keySpace() throws SQLException {
    return String.join(" ", sql.run("SELECT @@hostname, @@port"));
  }

  @Override
  String hazard() throws SQLException {
    List<String> pairs =
        sql.run(
            "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'version_comment',"
                + " 'read_only', 'wsrep_on', 'wsrep_provider', 'group_replication_group_name',"
                + " 'group_replication_single_primary_mode', 'ndb_connectstring')");
    Map<String, String> variables = new HashMap<>();
    for (int i = 0; i < pairs.size(); i += 2) {
      variables.put(pairs.get(i), pairs.get(i + 1) == null ? "" : pairs.get(i + 1));
    }
    variables.put("version", sql.value("SELECT VERSION()"));
    return hazard(sql.connection().getMetaData().getURL(), variables);
  }

  static String hazard(String url, Map<String, String> variables) {
    String banner = variables.get("version") + " " + variables.get("version_comment");
    if (String.valueOf(url).matches(SEVERAL_HOSTS)) {
      return "the driver may move this connection to another server";
    } else if (banner.matches(".*(Vitess|SingleStore|MemSQL|Doris|StarRocks|Dolt|TiDB).*")) {
      return "GET_LOCK cannot be relied on in " + banner;
    } else if (banner.matches("5\\.[0-6]\\..*") && !banner.contains("MariaDB")) {
      return "before MySQL 5.7, taking one lock frees the one before";
    } else if (!variables.getOrDefault("wsrep_provider", "").matches("|none")
        && !"OFF".equals(variables.get("wsrep_on"))) {
      return "other Galera nodes do not see this one's locks";
    } else if (!variables.getOrDefault("group_replication_group_name", "").isEmpty()
        && "OFF".equals(variables.get("group_replication_single_primary_mode"))) {
      return "other primaries of the replication group do not see this one's locks";
    } else if (!variables.getOrDefault("ndb_connectstring", "").isEmpty()
        || String.valueOf(variables.get("version")).matches(".*(-ndb-|-cluster).*")) {
      return "other SQL nodes of NDB Cluster do not see this one's locks";
    } else if (!variables.getOrDefault("read_only", "OFF").equals("OFF")) {
      return "the server is read-only, as a replica is, whose locks the primary does not see";
    }
    return null;
  }

  @Override
  boolean request(String key, boolean waits) throws SQLException {
    int socketMillis = sql.connection().getNetworkTimeout();
    if (waits && socketMillis > 0 && socketMillis < 2000) {
      // MySQL waits for whole seconds, and the driver would not last one.
      pause();
      return request(key, false);
    }
    String answer;
    try {
      // Only MariaDB reads the comment. `dblock status` counts waiters by what follows it.
      answer =
          sql.value(
              "/*M! SET STATEMENT max_statement_time = 0 FOR */ SELECT GET_LOCK("
                  + literal(key)
                  + (waits ? ", 1)" : ", 0)"));
    } catch (SQLException e) {
      if (e.getErrorCode() != OVER_TIME_LIMIT) {
        throw e;
      }
      return holds(key);
    }
    if (!"1".equals(answer) && !"0".equals(answer)) {
      throw unexpected("GET_LOCK", answer);
    }
    return answer.equals("1");
  }

  @Override
  void release(String key) throws SQLException {
    sql.run("SELECT RELEASE_LOCK(" + literal(key) + ")");
  }

  @Override
  String holder(String key) throws SQLException {
    List<String> ids = sql.run("SELECT IS_USED_LOCK(" + literal(key) + "), CONNECTION_ID()");
    return ids.get(1).equals(ids.get(0)) ? SELF : ids.get(0);
  }

  @Override
  List<String> tagged(String tag) throws SQLException {
    List<String> ids = new ArrayList<>();
    for (int marker = 0; marker < MARKERS; marker++) {
      String holder = holder(tag + "." + marker);
      if (holder != null && !holder.equals(SELF)) {
        ids.add(holder);
      }
    }
    return ids;
  }

  @Override
  void end(String id, String tag) throws SQLException {
    try {
      sql.run("KILL CONNECTION " + Long.parseLong(id));
    } catch (SQLException e) {
      if (e.getErrorCode() != NO_SUCH_SESSION) {
        throw e;
      }
    }
  }

  @Override
  boolean canTag() {
    return true;
  }

  @Override
  void tag(String tag) throws SQLException {
    for (int marker = 0; marker < MARKERS; marker++) {
      if (holds(tag + "." + marker) || lock(tag + "." + marker, false)) {
        return;
      }
    }
  }

  @Override
  String endWhenIdle(long seconds) throws SQLException {
    long before = Long.parseLong(sql.value("SELECT @@SESSION.wait_timeout"));
    changes.push(() -> sql.run("SET SESSION wait_timeout = " + before));
    idleSeconds = seconds;
    renew();
    // Connector/J would close a connection whose isValid() meets a streaming result.
    return "DO 1";
  }

  @Override
  void renew() throws SQLException {
    if (idleSeconds > 0) {
      sql.run("SET SESSION wait_timeout = " + idleSeconds);
    }
  }

  /** Reads the same under every SQL mode and connection character set. */
  private static String literal(String text) {
    return "_utf8mb4 X'" + Stamp.hex(text.getBytes(StandardCharsets.UTF_8)) + "'";
  }
}
