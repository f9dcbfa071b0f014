package dblock.liquibase;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.channels.FileLock;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Byte ranges of the file DATABASE.dblock, as in docs/formats.md. */
final class SqliteSession extends Session {
  private static final int KEY_BITS = 39;
  private static final long REGION_BYTES = 1L << 24;
  private static final long PROCESSES = REGION_BYTES / 2;
  private static final long MOST_PIDS = 1L << 22;

  /** For each key: its first byte, and the byte that says which process has it. */
  private final Map<String, FileLock[]> held = new HashMap<>();

  private LockFile file;

  SqliteSession(Sql sql) {
    super(sql);
  }

  @Override
  String lockName() {
    return "a file lock";
  }

  @Override
  String key(String schema, String table) {
    StringBuilder upper = new StringBuilder();
    table.chars().forEach(c -> upper.append((char) (c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c)));
    String digest = Stamp.digest("\0changelog " + upper).substring(0, 16);
    return Long.toString(Long.parseUnsignedLong(digest, 16) >>> Long.SIZE - KEY_BITS);
  }

  @Override
  boolean isKey(String key) {
    return key.matches("\\d{1,12}") && Long.parseLong(key) < 1L << KEY_BITS;
  }

  @Override
  String id() {
    return ManagementFactory.getRuntimeMXBean().getName().split("@")[0];
  }

  @Override
  String keySpace() throws SQLException {
    try {
      return Files.getAttribute(file.path, "unix:ino").toString();
    } catch (IOException e) {
      throw new SQLException(e);
    }
  }

  @Override
  String hazard() throws SQLException {
    String name = sql.value("SELECT file FROM pragma_database_list WHERE name = 'main'");
    if (name == null || name.isEmpty()) {
      return "the database has no file";
    }
    try {
      Path database = Paths.get(name).toRealPath();
      file = LockFile.beside(database);
      return LockFile.otherPathTo(database);
    } catch (IOException e) {
      return "there is no lock file beside the database: " + e;
    }
  }

  @Override
  boolean request(String key, boolean waits) throws SQLException {
    if (waits) {
      pause();
    }
    FileLock lock = file.tryLock(start(key), false);
    if (lock != null) {
      held.put(key, new FileLock[] {lock, null});
      held.get(key)[1] = file.tryLock(byteOf(id(), key), true);
    }
    return lock != null;
  }

  @Override
  void release(String key) throws SQLException {
    FileLock[] locks = held.remove(key);
    file.release(locks[1]);
    file.release(locks[0]);
  }

  /** Java cannot look at a lock without taking it, so only a wrapper is looked for by name. */
  @Override
  String holder(String key) throws SQLException {
    if (held.containsKey(key) && file.isStillThere()) {
      return SELF;
    } else if (file.isFree(start(key))) {
      return null;
    }
    for (String pid : Wrapper.sessions()) {
      if (pid.matches("\\d{1,9}") && !file.isFree(byteOf(pid, key))) {
        return pid;
      }
    }
    return UNKNOWN;
  }

  /** Its statements die with their process. */
  @Override
  List<String> tagged(String tag) {
    return new ArrayList<>();
  }

  @Override
  void end(String id, String tag) throws SQLException {
    throw new SQLException("SQLite has no sessions to end");
  }

  /** These locks outlast the connection. */
  @Override
  void close() {
    for (String key : new ArrayList<>(held.keySet())) {
      try {
        release(key);
      } catch (SQLException e) {
        Log.warn("cannot release the file lock: " + e.getMessage());
      }
    }
  }

  private static long start(String key) {
    return Long.parseLong(key) * REGION_BYTES;
  }

  private static long byteOf(String pid, String key) {
    return start(key) + PROCESSES + Long.parseLong(pid) % MOST_PIDS;
  }
}
