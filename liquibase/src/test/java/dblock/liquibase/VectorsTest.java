package dblock.liquibase;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.junit.jupiter.api.Test;

/** The keys and stamps that the Rust tests read from the same file. */
class VectorsTest {
  private static List<String[]> vectors(String kind) throws IOException {
    List<String[]> vectors =
        Files.readAllLines(Path.of("../tests/vectors.tsv")).stream()
            .map(line -> line.split("\t", -1))
            .filter(fields -> fields[0].equals(kind))
            .toList();
    assertFalse(vectors.isEmpty());
    return vectors;
  }

  @Test
  void keysAreTheCommands() throws IOException {
    Map<String, Session> sessions =
        Map.of(
            "postgres", new PostgresSession(null),
            "mysql", new MySqlSession(null),
            "mssql", new SqlServerSession(null),
            "oracle", new OracleSession(null),
            "sqlite", new SqliteSession(null));
    for (String[] vector : vectors("key")) {
      assertEquals(vector[4], sessions.get(vector[1]).key(vector[2], vector[3]));
    }
    for (String[] vector : vectors("own")) {
      assertEquals(vector[4], sessions.get("postgres").key(vector[1] + "." + vector[2], vector[3]));
    }
  }

  @Test
  void pooledRunIsLookedForAsTheCommandDoes() throws IOException {
    assertEquals(vectors("work").get(0)[1], PooledWork.QUERY);
  }

  @Test
  void rowsAreReadAsTheCommandDoes() throws IOException {
    for (String[] vector : vectors("row")) {
      Stamp stamp = Stamp.parse(vector[1]);
      assertEquals(
          List.of(vector).subList(2, 6),
          List.of(
              Stamp.describe(vector[1]),
              Objects.toString(stamp.changeset(), ""),
              Long.toString(stamp.timeoutMillis),
              stamp.notes == null ? "" : Long.toString(stamp.notes.since)));
    }
  }

  @Test
  void anyOwnerAndChangesetFitTheRow() throws IOException {
    for (String[] vector : vectors("stamp")) {
      String name = "é😀 #/".repeat(60) + "::7::me";
      String text = Stamp.rowText("o".repeat(100), vector[7] + " canary", name);
      assertTrue((text + " beat=1700000000000").length() <= 255, text);
      Stamp read = Stamp.parse(text);
      assertEquals(List.of(vector[7], ""), List.of(read.text, read.word("canary")));
      assertTrue(name.endsWith(read.changeset()) && read.changeset().endsWith("::7::me"), text);
    }
  }

  @Test
  void searchPathIsReadAsTheServerDoes() {
    assertEquals(
        List.of("App", "shop", "a,\"b"),
        PostgresSession.schemasBefore(
            "last", "\"$user\", Shop,\"a,\"\"b\" , pg_temp,last,x", "App"));
  }

  @Test
  void stampsAreWrittenAndReadAsTheCommandDoes() throws IOException {
    for (String[] vector : vectors("stamp")) {
      boolean isTagged = vector[4].equals("t");
      String key = vector[6];
      String text = vector[7];
      long since = Long.parseLong(vector[2]);
      String[] id = Arrays.copyOf(vector[5].split(" "), 2);
      assertEquals(
          text,
          Stamp.of(vector[1], since, vector[3], isTagged, Stamp.sessionWriter(id[0], id[1], key)));
      for (String row : List.of("a@b#" + text, "host#x#" + text + " (10.0.0.1)")) {
        Stamp read = Stamp.parse(row);
        assertEquals(
            List.of(vector[1], isTagged, id[0], key),
            List.of(read.run, read.isTagged, read.session, read.key(key)));
        assertEquals(text.contains(":=") ? null : key, read.key("another key"));
      }
    }
  }

  @Test
  void keySpacesAreReadAsTheCommandDoes() throws IOException {
    for (String[] vector : vectors("space")) {
      String space = vector[1].isEmpty() ? null : Stamp.keySpaceOf(vector[1]);
      assertEquals(space, Stamp.parse(vector[2]).keySpace, vector[2]);
    }
  }

  @Test
  void noOtherRowIsTakenForSessionRow() throws IOException {
    for (String[] vector : vectors("other")) {
      Stamp stamp = Stamp.parse(vector[1]);
      assertNull(stamp == null ? null : stamp.session, vector[1]);
    }
  }
}
