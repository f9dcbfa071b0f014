package dblock.liquibase;

import java.nio.charset.StandardCharsets;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;

/** GET_LOCK, on MySQL and MariaDB. */
final class MySqlSession extends Session {
  /** A session carries a tag by holding one of the locks TAG.0 to TAG.7. */
  private static final int MARKERS = 8;

  /** As in jdbc:mariadb:sequential://a and jdbc:mysql://a,b. The driver keeps to one at a time. */
  private static final String FAILS_OVER = "jdbc:(mysql|mariadb)[^:]*:(sequential:|//[^/?]*,).*";

  /** Any other mode, as in jdbc:mysql:loadbalance://a,b. */
  private static final String BALANCES = "jdbc:(mysql|mariadb)[^:]*:(?!sequential:)[\\w-]+:.*";

  private static final String NOW =
      "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000";

  /** Outranks any sql_select_limit that a changeset has set. */
  private static final String ANY_LIMIT = " LIMIT 1";

  private static final int NO_SUCH_SESSION = 1094;
  private static final int OVER_TIME_LIMIT = 3024;

  /** How to let the session idle again, or null. */
  private Sql.Task allowIdling;

  /** The driver's id for the session, where that can change. */
  private String firstId;

  MySqlSession(Sql sql) {
    super(sql);
  }

  @Override
  String lockName() {
    return "a GET_LOCK lock";
  }

  @Override
  boolean isKey(String key) {
    return key.length() <= 64;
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
    String url = String.valueOf(sql.connection().getMetaData().getURL());
    String hazard = hazard(url, variables);
    String nodes = otherNodes(url, variables);
    if (hazard != null || nodes != null) {
      reach = hazard == null ? Reach.ONE_NODE : Reach.NONE;
      return hazard == null ? nodes : hazard;
    }
    canMove = url.matches(FAILS_OVER);
    firstId = canMove ? driversId() : null;
    return canMove && firstId == null ? "the driver may move this connection unseen" : null;
  }

  static String hazard(String url, Map<String, String> variables) {
    String banner = variables.get("version") + " " + variables.get("version_comment");
    if (url.matches("(?i).*[?&]transactionReplay(=true|=1|=)?(&.*)?")) {
      return "the driver may replay a transaction on another session";
    } else if (banner.matches(".*(Vitess|SingleStore|MemSQL|Doris|StarRocks|Dolt|TiDB).*")) {
      return "GET_LOCK cannot be relied on in " + banner;
    } else if (banner.matches("5\\.[0-6]\\..*") && !banner.contains("MariaDB")) {
      return "before MySQL 5.7, taking one lock frees the one before";
    } else if (!variables.getOrDefault("read_only", "OFF").equals("OFF")) {
      return "the server is read-only, as a replica is, whose locks the primary does not see";
    }
    return null;
  }

  /** Why others may be on a node that has the same rows and not the same locks, or null. */
  static String otherNodes(String url, Map<String, String> variables) {
    if (url.matches(BALANCES)) {
      return "the driver may move this connection to another server";
    } else if (!variables.getOrDefault("wsrep_provider", "").matches("|none")
        && !"OFF".equals(variables.get("wsrep_on"))) {
      return "other Galera nodes do not see this one's locks";
    } else if (!variables.getOrDefault("group_replication_group_name", "").isEmpty()
        && "OFF".equals(variables.get("group_replication_single_primary_mode"))) {
      return "other primaries of the replication group do not see this one's locks";
    } else if (!variables.getOrDefault("ndb_connectstring", "").isEmpty()
        || String.valueOf(variables.get("version")).matches(".*(-ndb-|-cluster).*")) {
      return "other SQL nodes of NDB Cluster do not see this one's locks";
    }
    return null;
  }

  @Override
  boolean hasMoved() throws SQLException {
    return canMove && !firstId.equals(driversId());
  }

  /** Null for another driver than these two. */
  private String driversId() throws SQLException {
    Vendor mysql = Vendor.connection(sql.connection(), Vendor.MYSQL);
    if (mysql != null) {
      return mysql.call("getId") + " " + mysql.call("getHostPortPair");
    }
    Vendor mariadb = Vendor.connection(sql.connection(), Vendor.MARIADB);
    return mariadb == null ? null : mariadb.call("getThreadId").toString();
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
    sql.run("SELECT RELEASE_LOCK(" + literal(key) + ")" + ANY_LIMIT);
  }

  @Override
  String holder(String key) throws SQLException {
    List<String> ids =
        sql.run("SELECT IS_USED_LOCK(" + literal(key) + "), CONNECTION_ID()" + ANY_LIMIT);
    return ids.get(1).equals(ids.get(0)) ? SELF : ids.get(0);
  }

  @Override
  List<String> tagged(String tag) throws SQLException {
    List<String> looks = new ArrayList<>();
    for (int marker = 0; marker < MARKERS; marker++) {
      looks.add("NULLIF(IS_USED_LOCK(" + literal(tag + "." + marker) + "), CONNECTION_ID())");
    }
    List<String> ids = sql.run("SELECT " + String.join(", ", looks));
    ids.removeIf(Objects::isNull);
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
  void endWhenIdle(long seconds) throws SQLException {
    long before = Long.parseLong(sql.value("SELECT @@SESSION.wait_timeout"));
    allowIdling = () -> sql.run("SET SESSION wait_timeout = " + before);
    changes.push(this::allowIdling);
    sql.run("SET SESSION wait_timeout = " + seconds);
  }

  void allowIdling() throws SQLException {
    if (allowIdling != null) {
      allowIdling.run();
      allowIdling = null;
    }
  }

  /** UUID_SHORT has the second of the server's start above its counter. */
  @Override
  Census.Origin origin() throws SQLException {
    String host = "SUBSTRING_INDEX(USER(), '@', -1)";
    return Census.origin(
        sql.database.getLiquibaseCatalogName(),
        askIfAllowed(
            ("SELECT LEFT(USER(), CHAR_LENGTH(USER()) - CHAR_LENGTH(" + host + ") - 1), " + host)
                + ", CONCAT_WS(' ', @@hostname, @@port, @@server_id),"
                + (" ((UUID_SHORT() >> 24) & 0xFFFFFFFF) * 1000 + 999, " + NOW)));
  }

  /** A waiter for a lock counts as idle. */
  @Override
  List<Census.Peer> peers() throws SQLException {
    String port = "SUBSTRING_INDEX(host, ':', -1)";
    return Census.peers(
        sql.database.getLiquibaseCatalogName(),
        askIfAllowed(
            "SELECT id, user, IF(host LIKE '%:%',"
                + (" LEFT(host, CHAR_LENGTH(host) - CHAR_LENGTH(" + port + ") - 1), host), NULL,")
                + " IF(command IN ('Query', 'Execute') AND NOT state <=> 'User lock',"
                + (" " + NOW + " - (time + 1) * 1000, NULL),")
                + " UPPER(info) LIKE 'CALL %' OR info LIKE CONCAT('%NAME_CONST', '(%')"
                + " OR EXISTS (SELECT 1 FROM information_schema.routines"
                + " WHERE HEX(routine_schema) = HEX(p.db)"
                + (" AND LOCATE(" + plain("p.info") + ", " + plain("routine_definition") + ") > 0)")
                + " FROM information_schema.processlist p WHERE id <> CONNECTION_ID()"));
  }

  /** Without quotes and escapes, since the catalog's copy of a routine has lost the latter. */
  private static String plain(String column) {
    return "REPLACE(REPLACE(CONVERT("
        + column
        + " USING utf8mb4) COLLATE utf8mb4_bin, '\'\'', ''), _utf8mb4 X'5c', '')";
  }

  @Override
  List<String> reportTables() throws SQLException {
    return askIfAllowed(
        "SELECT CONCAT('`', REPLACE(table_schema, '`', '``'), '`.dblock_locks')"
            + " FROM information_schema.tables"
            + " WHERE table_schema = ? AND table_name = 'dblock_locks'",
        sql.database.getLiquibaseCatalogName());
  }

  /** Reads the same under every SQL mode and connection character set. */
  private static String literal(String text) {
    return "_utf8mb4 X'" + Stamp.hex(text.getBytes(StandardCharsets.UTF_8)) + "'";
  }
}
