package dblock.liquibase.rig;

import java.io.File;
import java.io.IOException;
import liquibase.changelog.ChangeSet;
import liquibase.changelog.StandardChangeLogHistoryService;
import liquibase.exception.DatabaseException;
import liquibase.exception.LockException;
import liquibase.lockservice.StandardLockService;

/** Services such as an application brings. A test names one in META-INF/services. */
public final class Application {
  private Application() {}

  /** Locks with the file "application-lock". */
  public static final class FileLockService extends StandardLockService {
    private final File file = new File("application-lock");

    @Override
    public int getPriority() {
      return Integer.getInteger("liquibase.applicationPriority", PRIORITY_DEFAULT + 1);
    }

    @Override
    public boolean acquireLock() throws LockException {
      try {
        hasChangeLogLock = hasChangeLogLock || file.createNewFile();
        return hasChangeLogLock;
      } catch (IOException e) {
        throw new LockException(e);
      }
    }

    @Override
    public void releaseLock() {
      hasChangeLogLock = hasChangeLogLock && !file.delete();
    }
  }

  /** Locks with the row, and frees any that is in its way. */
  public static final class RowLockService extends StandardLockService {
    @Override
    public int getPriority() {
      return PRIORITY_DEFAULT + 1;
    }

    @Override
    public void waitForLock() throws LockException {
      if (listLocks().length > 0) {
        releaseLock();
      }
      super.waitForLock();
    }
  }

  /** Says what it records. */
  public static final class HistoryService extends StandardChangeLogHistoryService {
    @Override
    public int getPriority() {
      return PRIORITY_DEFAULT + 1;
    }

    @Override
    public void reset() {
      super.reset();
      if (getDatabase() != null) {
        System.err.println("the application resets " + getDatabase().getDefaultCatalogName());
      }
    }

    @Override
    public void setExecType(ChangeSet changeset, ChangeSet.ExecType type) throws DatabaseException {
      super.setExecType(changeset, type);
      System.err.println("the application records " + changeset.getId());
    }
  }
}
