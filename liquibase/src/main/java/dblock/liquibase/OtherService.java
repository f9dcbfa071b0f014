package dblock.liquibase;

import java.lang.reflect.Field;
import java.util.List;
import liquibase.database.Database;
import liquibase.exception.LockException;
import liquibase.lockservice.LockService;
import liquibase.lockservice.LockServiceFactory;

/** The lock service that the application would have without the jar, unless that is stock's. */
final class OtherService {
  /** A service above this, such as a database's extension, has always outranked the jar. */
  private static final int HIGHEST_JOINED = LockService.PRIORITY_DEFAULT + 2;

  private static final String STOCK =
      "liquibase\\.lockservice\\.(StandardLockService|LockServiceImpl)";

  private final LockService sample;

  private OtherService(LockService sample) {
    this.sample = sample;
  }

  /** Null if there is none. */
  static OtherService of(Database database) {
    LockService best = null;
    for (Object entry : registry()) {
      LockService service = (LockService) entry;
      boolean isBetter = best == null || service.getPriority() > best.getPriority();
      if (isBetter && !(service instanceof DblockLockService) && service.supports(database)) {
        best = service;
      }
    }
    boolean isStock = best == null || best.getClass().getName().matches(STOCK);
    return isStock ? null : new OtherService(best);
  }

  /** Only this private list has the services that an application has registered in code. */
  private static List<?> registry() {
    try {
      Field registry = LockServiceFactory.class.getDeclaredField("registry");
      registry.setAccessible(true);
      return (List<?>) registry.get(LockServiceFactory.getInstance());
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException("dblock does not support this version of Liquibase", e);
    }
  }

  void leaveInCharge(String reason) {
    Log.fallback("leaving the changelog lock to " + name() + ": " + reason);
  }

  private String name() {
    return sample.getClass().getName();
  }

  /** Whether the jar's session lock includes this one's key. */
  boolean isIncluded() {
    return name().startsWith("com.github.blagerweij.sessionlock.")
        || name().equals("liquibase.lockservice.PostgreSQLSessionLockService");
  }

  boolean outranksJar() {
    return !isIncluded() && sample.getPriority() > HIGHEST_JOINED;
  }

  LockService instanceFor(Database database) throws LockException {
    try {
      LockService service = sample.getClass().getConstructor().newInstance();
      service.setDatabase(database);
      return service;
    } catch (ReflectiveOperationException e) {
      throw new LockException(e);
    }
  }
}
