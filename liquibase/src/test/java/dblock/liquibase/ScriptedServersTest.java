package dblock.liquibase;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.sql.SQLException;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

/** How answers are read from the servers that the tests cannot start. */
class ScriptedServersTest {
  private static Session sqlServer(Object... answers) {
    return new SqlServerSession(Script.sqlServer(answers));
  }

  private static Session oracle(Object... answers) {
    return new OracleSession(Script.oracle(answers));
  }

  @Test
  void onlyAnExplicitGrantCounts() throws SQLException {
    assertTrue(sqlServer("0").lock("K", true) && sqlServer("1").lock("K", true));
    assertFalse(sqlServer("-1").lock("K", true));
    for (String code : List.of("-2", "-3", "-999", "NULL")) {
      assertThrows(SQLException.class, () -> sqlServer(code).lock("K", true), code);
    }
    assertTrue(oracle("0").lock("K", true));
    assertFalse(oracle("1").lock("K", true));
    for (String code : List.of("2", "3", "4", "5", "NULL")) {
      assertThrows(SQLException.class, () -> oracle(code).lock("K", true), code);
    }
  }

  @Test
  void requestThatFailedAfterItsGrantIsUndone() throws SQLException {
    Script script = Script.oracle("0", new SQLException("cancelled"), "4", "0", "0");
    Session session = new OracleSession(script);
    session.holder("K");
    assertThrows(SQLException.class, () -> session.lock("K", true));
    session.undoTo(0);
    assertEquals(List.of(), script.answers);
  }

  @Test
  void oracleNameIsAllocatedOnceAndLostRacesAreTriedAgain() throws SQLException {
    SQLException race = new SQLException("ORA-08177", "72000", 8177);
    assertTrue(Sql.isContended(race));
    Script script = Script.oracle(race, race, "1", "0", "4");
    Session session = new OracleSession(script);
    assertTrue(!session.lock("K", true) && session.lock("K", true) && session.holds("K"));
    assertEquals(1, script.allocations);
  }

  @Test
  void faultInTheLookForTagDoesNotCountAsNoSessions() throws SQLException {
    Stamp untagged = Stamp.parse("a#" + Stamp.ofSession(Stamp.newRun(), false, "8", null, "K"));
    for (String state : List.of("57014", "42501")) {
      Session session = new PostgresSession(Script.postgres(new SQLException("no", state)));
      assertEquals(state.equals("42501"), new Remains(session).seeTo(untagged) == null, state);
    }
  }

  @Test
  void lockThatOutlastsItsReleaseIsAnError() throws SQLException {
    Session session = sqlServer("0", "Exclusive,1", "", "Exclusive,1");
    session.lock("K", false);
    assertThrows(SQLException.class, () -> session.undoTo(0));
  }

  @Test
  void holdersAreToldApart() throws SQLException {
    assertEquals(Session.SELF, sqlServer("Exclusive,1").holder("K"));
    assertEquals(Session.UNKNOWN, sqlServer("NoLock,0").holder("K"));
    assertNull(sqlServer("NoLock,1").holder("K"));
    assertEquals(Session.SELF, oracle("4").holder("K"));
    assertEquals(Session.UNKNOWN, oracle("1").holder("K"));
    assertNull(oracle("0").holder("K"));
    assertThrows(SQLException.class, () -> oracle("-4").holder("K"));
  }

  @Test
  void unsafeServersAreNamed() throws SQLException {
    assertTrue(sqlServer("4.2.0,READ_WRITE,1").unsafeBecause().contains("Babelfish"));
    assertTrue(sqlServer("NULL,READ_ONLY,1,0").unsafeBecause().contains("replica"));
    assertTrue(sqlServer("NULL,READ_WRITE,0").unsafeBecause().contains("another database"));
    SQLException denied = new SQLException("EXECUTE was denied", "S0005", 229);
    assertTrue(sqlServer("NULL,READ_WRITE,1,0", denied).unsafeBecause().contains("denied"));
    assertTrue(oracle("PHYSICAL STANDBY").unsafeBecause().contains("standby"));
    SQLException noGrant = new SQLException("PLS-00201", "65000", 6550);
    assertTrue(oracle("PRIMARY", noGrant).unsafeBecause().contains("PLS-00201"));
    assertNull(oracle("PRIMARY", "0", "0", "4", "4", "0", "0").unsafeBecause());
  }

  @Test
  void passingFaultDoesNotCostTheSessionLock() {
    SQLException cancelled = new SQLException("ORA-01013", "72000", 1013);
    assertThrows(SQLException.class, () -> oracle("PRIMARY", cancelled).unsafeBecause());
    SQLException noMemory = new SQLException("insufficient memory", "42000", 701);
    assertThrows(SQLException.class, () -> sqlServer(noMemory).unsafeBecause());
  }

  @Test
  void sessionIsPinnedWithTheSettingThatItHas() throws SQLException {
    for (Map.Entry<String, String> setting : Map.of("0", "OFF", "16384", "ON").entrySet()) {
      Script script = Script.sqlServer("NULL,READ_WRITE,1," + setting.getKey());
      assertNull(new SqlServerSession(script).hazard());
      assertTrue(script.sent.contains("SET XACT_ABORT " + setting.getValue()));
    }
  }

  @Test
  void loginTimeIsLeftOutOnlyWhereItIsRefused() throws SQLException {
    assertNull(sqlServer(new SQLException("denied", "S0005", 229)).incarnation());
    SQLException noMemory = new SQLException("insufficient memory", "42000", 701);
    assertThrows(SQLException.class, () -> sqlServer(noMemory).incarnation());
  }

  @Test
  void hiddenSessionsDoNotCountAsGone() throws SQLException {
    assertThrows(SQLException.class, () -> sqlServer("0").tagged("tag"));
    assertThrows(SQLException.class, () -> sqlServer("NULL").tagged("tag"));
    assertEquals(List.of("57"), sqlServer("1", "57").tagged("tag"));
  }

  @Test
  void unsafeKindsOfMySqlAreNamed() {
    String url = "jdbc:mysql://db:3306/shop?sessionVariables=a=1,b=2";
    Map<String, String> plain = Map.of("version", "8.0.40");
    assertNull(MySqlSession.hazard(url, plain));
    for (String balanced :
        List.of("jdbc:mariadb:loadbalance://a,b/shop", "jdbc:mysql+srv:replication://a")) {
      assertTrue(MySqlSession.otherNodes(balanced, plain).contains("another server"), balanced);
    }
    for (String one : List.of(url, "jdbc:mysql://a,b/shop", "jdbc:mariadb:sequential://a/shop")) {
      assertNull(MySqlSession.otherNodes(one, plain), one);
    }
    assertTrue(MySqlSession.hazard(url + "&transactionReplay=true", plain).contains("replay"));
    assertTrue(MySqlSession.hazard(url, Map.of("version", "8.0.11-TiDB-v8")).contains("TiDB"));
    assertTrue(MySqlSession.hazard(url, Map.of("version", "5.6.51")).contains("5.7"));
    assertTrue(MySqlSession.hazard(url, Map.of("read_only", "ON")).contains("read-only"));
    assertTrue(MySqlSession.otherNodes(url, Map.of("version", "8.4.3-cluster")).contains("NDB"));
    assertTrue(MySqlSession.otherNodes(url, Map.of("ndb_connectstring", "mgm-1")).contains("NDB"));
    assertTrue(MySqlSession.otherNodes(url, group("OFF")).contains("group"));
    assertNull(MySqlSession.otherNodes(url, group("ON")));
  }

  private static Map<String, String> group(String isSingle) {
    return Map.of(
        "group_replication_group_name", "g", "group_replication_single_primary_mode", isSingle);
  }
}
