package dblock.liquibase;

import java.sql.SQLException;
import java.util.List;
import liquibase.lockservice.LockService;

/**
 * The lock is a key on Liquibase's own session, so no statement outlives it. The row reports it.
 */
final class SessionLock extends ChangelogLock {
  static final String KEY_IS_GONE =
      "the driver has replaced the session, or a changeset has released its locks";

  private final boolean hasHeartbeat = Settings.hasHeartbeat();
  private List<String> keys;
  private String id;
  private String stamp;

  SessionLock(Session session, LockService tables) {
    super(session, tables, Stamp.newRun());
  }

  /** The bounds come first, since a waiter can vanish just as it is granted the key. */
  @Override
  void prepare() throws SQLException {
    keys = session.keys();
    id = session.id();
    stamp = Stamp.ofSession(run, session.canTag(), id, session.incarnation(), keys.get(0));
    session.endWithClient(timeoutMillis / 1000);
    if (hasHeartbeat) {
      session.endWhenIdle(timeoutMillis / 1000);
    }
  }

  @Override
  boolean takeKeys(boolean waits) throws SQLException {
    // The key of a holder that is ended here is free in a moment.
    if (!session.lock(keys.get(0), waits)
        && !(deadRows.endDeserted() && session.lock(keys.get(0), true))) {
      return false;
    }
    for (String key : keys.subList(1, keys.size())) {
      if (!session.lock(key, false)) {
        return false;
      }
    }
    return true;
  }

  @Override
  void beforeClaim() throws SQLException {
    session.tag(Stamp.tagOf(run));
    if (hasHeartbeat && session instanceof MySqlSession && canary == null) {
      startCanary();
    }
  }

  private void startCanary() {
    try {
      canary = new Canary(sql, this::showLife);
      if (!canary.ask(this::showLife)) {
        throw new SQLException("it has reached another server");
      }
    } catch (SQLException e) {
      closeCanary();
      Log.fallback(
          "a frozen or unplugged instance will keep the changelog lock, and a killed one until its"
              + " statement ends: there is no second connection: "
              + e.getMessage());
    }
  }

  /** False if Liquibase's session does not have the key, as far as the canary's server knows. */
  private boolean showLife(MySqlSession own) throws SQLException {
    own.sql.run(
        "SET SESSION lock_wait_timeout = 1, innodb_lock_wait_timeout = 1, wait_timeout = "
            + timeoutMillis / 1000);
    if (!own.holds(Stamp.canaryOf(run))) {
      own.request(Stamp.canaryOf(run), false);
    }
    return id.equals(own.holder(keys.get(0)));
  }

  @Override
  String stamp() {
    return canary == null ? stamp : stamp + " " + Stamp.CANARY;
  }

  @Override
  void keep() throws SQLException {
    if (session instanceof MySqlSession) {
      // A ping on this session would reset ROW_COUNT(), so from here on it may idle.
      ((MySqlSession) session).allowIdling();
    }
    if (canary != null) {
      heartbeat.start(this::beatCanary, rateMillis);
    } else if (isPinged()) {
      heartbeat.start(() -> ((PostgresSession) session).sendAside(""), rateMillis);
    }
  }

  private boolean isPinged() {
    return hasHeartbeat && session instanceof PostgresSession;
  }

  @Override
  String how() {
    return "as " + session.lockName() + " of session " + id;
  }

  @Override
  String recovery() {
    if (canary == null && !isPinged()) {
      return "A killed instance frees it, and a frozen one keeps it";
    }
    return "A killed instance frees it at once, and a frozen or unplugged one within "
        + timeoutMillis / 1000
        + " s";
  }

  private void beatCanary() throws SQLException {
    if (!canary.ask(this::showLife) && session.canMove) {
      abort("its session no longer has the changelog lock, and the driver could start another");
    }
  }

  @Override
  String findLoss() throws SQLException {
    return session.confirm(keys.get(0)) ? null : KEY_IS_GONE;
  }

  @Override
  boolean needsGuard() {
    return session.canMove;
  }

  @Override
  void beforeChange() throws SQLException {
    failIf(session.hasMoved() ? KEY_IS_GONE : null);
  }
}
