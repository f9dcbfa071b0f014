package dblock.liquibase;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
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
            "oracle", new OracleSession(null));
    for (String[] vector : vectors("key")) {
      assertEquals(vector[4], sessions.get(vector[1]).key(vector[2], vector[3]));
    }
  }

  @Test
  void stampsAreWrittenAndReadAsTheCommandDoes() throws IOException {
    for (String[] vector : vectors("stamp")) {
      boolean isTagged = vector[4].equals("t");
      String key = vector[6];
      String text = vector[7];
      long since = Long.parseLong(vector[2]);
      String[] id = Arrays.copyOf(vector[5].split(" "), 2);
      assertEquals(text, Stamp.of(vector[1], since, vector[3], isTagged, id[0], id[1], key).text);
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
      assertEquals(space, Stamp.keySpaceIn(vector[2]), vector[2]);
    }
  }

  @Test
  void noOtherRowIsTakenForSessionRow() throws IOException {
    for (String[] vector : vectors("other")) {
      assertNull(Stamp.parse(vector[1]), vector[1]);
    }
  }
}
