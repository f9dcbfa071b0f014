package dblock.liquibase;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

/** A native image can reach by name only what its metadata lists. */
class PackagingTest {
  private static final Path META = Path.of("src/main/resources/META-INF");

  private static List<String> found(String pattern, Path folder) throws IOException {
    StringBuilder text = new StringBuilder();
    try (var files = Files.list(folder)) {
      for (Path file : files.filter(Files::isRegularFile).toList()) {
        text.append(Files.readString(file));
      }
    }
    List<String> names =
        Pattern.compile(pattern).matcher(text).results().map(it -> it.group(1)).toList();
    assertFalse(names.isEmpty(), pattern);
    return names;
  }

  @Test
  void nativeImageKnowsAllThatIsReachedByName() throws IOException {
    String listed =
        Files.readString(META.resolve("native-image/dblock/dblock-liquibase/reflect-config.json"));
    Path sources = Path.of("src/main/java/dblock/liquibase");
    for (List<String> names :
        List.of(
            found("\\.(?:call|create|getDeclaredField)\\(\"([\\w.]+)\"", sources),
            found("(?:POSTGRES|MYSQL|MARIADB) = \"(.+)\"", sources),
            found("(dblock\\.liquibase\\.\\S+)", META),
            found("(dblock\\.liquibase\\.\\S+)", META.resolve("services")))) {
      names.forEach(name -> assertTrue(listed.contains("\"" + name + "\""), name));
    }
  }
}
