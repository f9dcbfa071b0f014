package dblock.liquibase;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.concurrent.TimeUnit;
import liquibase.database.Database;
import liquibase.database.jvm.JdbcConnection;
import liquibase.exception.DatabaseException;
import liquibase.exception.LockException;
import liquibase.exception.UnexpectedLiquibaseException;
import liquibase.executor.Executor;
import liquibase.lockservice.DatabaseChangeLogLock;
import liquibase.lockservice.StandardLockService;
import liquibase.statement.core.LockDatabaseChangeLogStatement;

/** Gives Liquibase the best changelog lock that its connection allows. */
public final class DblockLockService extends StandardLockService {
  /**
   * A probe ends the transaction, and Liquibase can ask for a service again in the middle of one.
   */
  private static final Map<Connection, String> PROBED =
      Collections.synchronizedMap(new WeakHashMap<>());

  /** Above Liquibase's own session lock. {@link #supports} gives way where that is better. */
  @Override
  public int getPriority() {
    return PRIORITY_DATABASE + 1;
  }

  @Override
  public boolean supports(Database database) {
    if (!(database.getConnection() instanceof JdbcConnection)) {
      return false;
    }
    OtherService other = OtherService.of(database);
    if (other == null || Hold.of(database) != null) {
      return true;
    }
    String reason =
        other.outranksJar() ? "it has a higher priority" : whyNoSessionLock(database, other);
    if (reason != null) {
      other.leaveInCharge(reason);
    }
    return reason == null;
  }

  /** Null also where the jar is to take no lock. */
  private static String whyNoSessionLock(Database database, OtherService other) {
    Sql sql = new Sql(database);
    if (!Settings.isLockEnabled()) {
      return null;
    } else if (!PROBED.containsKey(sql.connection())) {
      PROBED.put(sql.connection(), probe(sql, other));
    }
    return PROBED.get(sql.connection());
  }

  /** Null also for a {@link BorrowedLock}, and under a wrapper, for which the other would wait. */
  private static String probe(Sql sql, OtherService other) {
    Session session = Session.of(sql);
    if (session == null) {
      return noLockOn(sql.database);
    }
    try {
      return sql.autoCommitting(
          () -> {
            String reason = session.unsafeBecause();
            boolean isBorrowed = other.isIncluded() && session.reach == Session.Reach.POOLED;
            return isBorrowed || Wrapper.holding(session) != null ? null : reason;
          });
    } catch (LockException e) {
      throw new UnexpectedLiquibaseException(e);
    }
  }

  @Override
  public void init() throws DatabaseException {
    if (Settings.isLockEnabled()) {
      super.init();
    }
  }

  @Override
  protected boolean isDatabaseChangeLogLockTableInitialized(boolean isNew, boolean looksAgain) {
    if (onlyPrints() || Session.of(new Sql(database)) == null) {
      return super.isDatabaseChangeLogLockTableInitialized(isNew, looksAgain);
    }
    try {
      new LockRow(new Sql(database)).createIfMissing();
      return true;
    } catch (SQLException | DatabaseException e) {
      throw new UnexpectedLiquibaseException(e);
    }
  }

  @Override
  protected Long getChangeLogLockWaitTime() {
    // Liquibase keeps a wait that was set in code in this field, whatever its name says.
    return changeLogLockPollRate == null ? Settings.waitMinutes() : changeLogLockPollRate;
  }

  @Override
  public boolean hasChangeLogLock() {
    return Hold.of(database) != null || super.hasChangeLogLock();
  }

  @Override
  public void waitForLock() throws LockException {
    if (hasChangeLogLock()) {
      return;
    }
    ChangelogLock lock = choose();
    if (lock == null) {
      super.waitForLock();
      return;
    }
    String holder = acquire(lock, TimeUnit.MINUTES.toNanos(getChangeLogLockWaitTime()));
    if (holder != null) {
      throw new LockException("Could not acquire change log lock.  Currently locked by " + holder);
    }
  }

  @Override
  public boolean acquireLock() throws LockException {
    if (hasChangeLogLock()) {
      return true;
    }
    failIfInterrupted();
    ChangelogLock lock = choose();
    if (lock != null) {
      return acquire(lock, 0) == null;
    } else if (!Settings.isLockEnabled()) {
      Log.fallback("liquibase.lockservice.enabled is false, so nothing keeps two migrations apart");
      return true;
    } else if (onlyPrints()) {
      Inspector inspector = inspector();
      return inspector != null && inspector.isRowNoObstacle() ? printLock() : super.acquireLock();
    } else if (!super.acquireLock()) {
      return false;
    }
    new StockHold().keepFor(database);
    return true;
  }

  /** Null where the jar has no lock of its own, or is to take none. */
  private ChangelogLock choose() throws LockException {
    if (!Settings.isLockEnabled() || onlyPrints()) {
      return null;
    }
    Session session = Session.of(new Sql(database));
    if (session == null) {
      return fallBack(noLockOn(database));
    }
    return session.sql.autoCommitting(() -> choose(session));
  }

  private ChangelogLock choose(Session session)
      throws SQLException, DatabaseException, LockException {
    String problem = session.unsafeBecause();
    Wrapper wrapper = Wrapper.holding(session);
    if (wrapper != null) {
      return new WrappedLock(session, this, wrapper);
    }
    switch (session.reach) {
      case OWN:
        return new SessionLock(session, this);
      case POOLED:
        OtherService other = OtherService.of(database);
        if (other == null) {
          return new PooledLock((PostgresSession) session, this);
        }
        other.leaveInCharge(problem);
        return new BorrowedLock(session, this, other.instanceFor(database));
      case ONE_NODE:
        ClusterLock lock = new ClusterLock((MySqlSession) session, this);
        String lack = lock.setUp();
        return lack == null ? lock : fallBack(problem + ", and " + lack);
      default:
        return fallBack(problem);
    }
  }

  private static ChangelogLock fallBack(String reason) {
    Log.fallback("using Liquibase's own lock, which sticks if this process is killed: " + reason);
    return null;
  }

  /** Null once it has the lock, and otherwise who has. */
  private String acquire(ChangelogLock lock, long waitNanos) throws LockException {
    // Instances without the jar know only that service's lock, so it is taken as well.
    OtherService other = OtherService.of(database);
    if (other != null && !other.isIncluded()) {
      lock.alsoTake(other.instanceFor(database));
    }
    String holder = lock.acquire(waitNanos);
    if (holder == null) {
      lock.keepFor(database);
      forgetHistory();
      database.setCanCacheLiquibaseTableInfo(true);
      Log.detail("Successfully acquired change log lock");
    }
    return holder;
  }

  /** Liquibase also calls this when it has no lock, and stock then frees somebody else's row. */
  @Override
  public void releaseLock() throws LockException {
    if (Hold.of(database) != null) {
      Hold.of(database).end();
    } else if (onlyPrints() && Settings.isLockEnabled()) {
      super.releaseLock();
    }
  }

  /** Frees the row as stock does, unless its holder can be seen to be alive. */
  @Override
  public void forceReleaseLock() throws LockException, DatabaseException {
    super.init();
    if (Hold.of(database) != null) {
      releaseLock();
      return;
    }
    Inspector inspector = onlyPrints() ? null : inspector();
    if (inspector == null || !inspector.freeIfDead()) {
      super.releaseLock();
    }
  }

  @Override
  public DatabaseChangeLogLock[] listLocks() throws LockException {
    DatabaseChangeLogLock[] rows = super.listLocks();
    Inspector inspector = hasChangeLogLock() ? null : inspector();
    return inspector == null ? rows : inspector.explain(rows);
  }

  /** After its release drop-all calls this again, when the next holder may have a new table. */
  @Override
  public void destroy() throws DatabaseException {
    if (hasChangeLogLock() || onlyPrints()) {
      dropTable();
      return;
    }
    try {
      if (acquireLock()) {
        try {
          dropTable();
          database.commit();
        } finally {
          releaseLock();
        }
      }
    } catch (LockException e) {
      throw new DatabaseException(e);
    }
  }

  private void dropTable() throws DatabaseException {
    if (Hold.of(database) != null) {
      Hold.of(database).beforeDrop();
    }
    super.destroy();
  }

  /** Stock Liquibase would ignore an interrupt, and spin until its wait had run out. */
  static void failIfInterrupted() throws LockException {
    if (Thread.currentThread().isInterrupted()) {
      throw new LockException("Interrupted while waiting for the changelog lock");
    }
  }

  /** Null for a kind of database that dblock does not know. */
  private Inspector inspector() throws LockException {
    Session session = Session.of(new Sql(database));
    return session == null ? null : new Inspector(session);
  }

  private static String noLockOn(Database database) {
    return "there is no session lock for " + database.getShortName();
  }

  /** Prints what stock Liquibase prints when it finds the row free. */
  private boolean printLock() throws LockException {
    Executor executor = new Sql(database).executor();
    try {
      database.rollback();
      executor.comment("Lock Database");
      executor.update(new LockDatabaseChangeLogStatement());
      database.rollback();
    } catch (DatabaseException e) {
      throw new LockException(e);
    }
    hasChangeLogLock = true;
    forgetHistory();
    return true;
  }

  /** What was read before the wait lacks the changesets that ran during it. */
  private void forgetHistory() {
    DblockHistoryService.inCharge(database).reset();
  }

  private boolean onlyPrints() {
    return new Sql(database).onlyPrints();
  }

  private final class StockHold extends Hold {
    @Override
    void release() throws LockException {
      DblockLockService.super.releaseLock();
    }
  }
}
