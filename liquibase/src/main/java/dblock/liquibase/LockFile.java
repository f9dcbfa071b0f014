package dblock.liquibase;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.FileLock;
import java.nio.channels.OverlappingFileLockException;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.BasicFileAttributes;
import java.sql.SQLException;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;

/**
 * A SQLite database's lock file. Closing any channel to it would drop all of this process's locks
 * there, so the JVM has one, which is open for as long as it holds any.
 */
final class LockFile {
  private static final Map<Path, LockFile> FILES = new HashMap<>();

  final Path path;
  private final Path database;
  private FileChannel channel;
  private Object identity;
  private int locks;

  private LockFile(Path database) {
    this.database = database;
    path = Paths.get(database + ".dblock");
  }

  static synchronized LockFile beside(Path database) throws IOException {
    LockFile file = FILES.computeIfAbsent(database, LockFile::new);
    file.create();
    if (!Files.isWritable(file.path)) {
      throw new IOException(file.path + " is read-only");
    }
    return file;
  }

  /** Why others may come to the database by a path that has another lock file, or null. */
  static String otherPathTo(Path database) throws IOException {
    if (isUnix(database) && (Integer) Files.getAttribute(database, "unix:nlink") > 1) {
      return "the database file has more than one hard link";
    }
    Path mounts = Paths.get("/proc/self/mountinfo");
    String field = " " + database.toString().replace(" ", String.format("\\%03o", (int) ' ')) + " ";
    boolean isMounted =
        Files.exists(mounts)
            && new String(Files.readAllBytes(mounts), StandardCharsets.UTF_8).contains(field);
    return isMounted ? "the database file is mounted by itself, without its folder" : null;
  }

  /** Whoever may write the database must be able to write this too. */
  private synchronized void create() throws IOException {
    try {
      Files.createFile(path);
    } catch (FileAlreadyExistsException expected) {
      return;
    }
    try {
      for (String name : isUnix(path) ? new String[] {"mode", "gid", "uid"} : new String[0]) {
        Files.setAttribute(path, "unix:" + name, Files.getAttribute(database, "unix:" + name));
      }
    } catch (IOException expected) {
      // Only root may give a file away.
    }
  }

  /** Null if another process, or another session of this one, has the byte. */
  synchronized FileLock tryLock(long position, boolean isShared) throws SQLException {
    try {
      if (locks == 0) {
        create();
        channel = FileChannel.open(path, StandardOpenOption.READ, StandardOpenOption.WRITE);
        identity = identity();
      }
      FileLock lock = channel.tryLock(position, 1, isShared);
      locks += lock == null ? 0 : 1;
      closeIfUnused();
      return lock;
    } catch (OverlappingFileLockException e) {
      return null;
    } catch (IOException e) {
      throw new SQLException("cannot lock " + path + ": " + e, "0A000", e);
    }
  }

  synchronized boolean isFree(long position) throws SQLException {
    FileLock lock = tryLock(position, false);
    release(lock);
    return lock != null;
  }

  /** Does nothing for null. */
  synchronized void release(FileLock lock) throws SQLException {
    try {
      if (lock != null) {
        locks--;
        lock.release();
        closeIfUnused();
      }
    } catch (IOException e) {
      throw new SQLException("cannot unlock " + path + ": " + e, e);
    }
  }

  /** If it has been removed or replaced, newcomers lock another file. */
  synchronized boolean isStillThere() {
    try {
      return Objects.equals(identity, identity());
    } catch (IOException e) {
      return false;
    }
  }

  private void closeIfUnused() throws IOException {
    if (locks == 0) {
      channel.close();
    }
  }

  private Object identity() throws IOException {
    return Files.readAttributes(path, BasicFileAttributes.class).fileKey();
  }

  private static boolean isUnix(Path path) {
    return path.getFileSystem().supportedFileAttributeViews().contains("unix");
  }
}
