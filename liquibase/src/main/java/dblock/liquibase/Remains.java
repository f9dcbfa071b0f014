package dblock.liquibase;

import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/**
 * What a dead run has left on the server. Its statements run on, and could commit under the next
 * holder. So its own sessions are ended, and a suspect, which only may be its own, is waited for.
 */
final class Remains {
  /** A script that was sent whole goes on to further statements, as a busy neighbour does. */
  private static final long FOLLOW_MILLIS = 5_000;

  private static final long FOLLOW_ROUTINE_MILLIS = 3_600_000;

  /** MySQL tells a statement's start only to within this. */
  private static final long DOUBT_MILLIS = 2_000;

  private final Session session;
  private final Set<String> askedToEnd = new HashSet<>();
  private final Moment found = new Moment();

  /** Null before the first look. */
  private List<String> suspects;

  /** When the run was found to be over. */
  private long until;

  Remains(Session session) {
    this.session = session;
  }

  /** Why the run's row cannot go yet, or null. */
  String seeTo(Stamp stamp) throws SQLException {
    Notes notes = stamp.notes;
    Census.Origin origin = notes == null ? null : session.origin();
    boolean isThisLife =
        origin != null && origin.server.equals(notes.server) && origin.started <= notes.since;
    if (origin != null && stamp.session != null && mayNotHaveHeard(notes, origin, isThisLife)) {
      return "the server has restarted or failed over, and that holder may be at work until its"
          + " heartbeat timeout has passed";
    }
    boolean tagMayPass = notes == null ? session.reach == Session.Reach.POOLED : notes.tagMayPass;
    List<Census.Peer> peers = origin == null ? new ArrayList<>() : session.peers();
    List<String> tagged;
    try {
      tagged = tagged(stamp);
      List<String> own = new ArrayList<>(tagMayPass ? new ArrayList<>() : tagged);
      if (isThisLife && notes.stage.equals("s")) {
        peers.stream().filter(peer -> isNoted(peer, notes)).forEach(peer -> own.add(peer.id));
      }
      // On SQL Server and Oracle the jar ends sessions only on the evidence of a key.
      boolean mayEnd = stamp.session != null || session.canTag();
      if (mayEnd ? end(own, stamp) : !own.isEmpty()) {
        return "its database session " + own.get(0) + " has not ended yet";
      }
    } catch (SQLException e) {
      // A connection that has broken fails the next statement too.
      Log.warnOnce("cannot end the sessions of the dead run " + stamp.run + ": " + e.getMessage());
      return "its database sessions cannot be ended";
    }
    return origin == null ? null : awaitSuspects(notes, origin.now, peers, tagged);
  }

  /** True if there were any. Asked again at each attempt, the server would log each refusal. */
  boolean end(List<String> ids, Stamp stamp) throws SQLException {
    for (String id : ids) {
      if (askedToEnd.add(id)) {
        session.end(id, Stamp.tagOf(stamp.run));
      }
    }
    return !ids.isEmpty();
  }

  /** A restart or a failover frees a session lock while its holder may know nothing of it. */
  private boolean mayNotHaveHeard(Notes notes, Census.Origin origin, boolean isThisLife) {
    if (isThisLife || notes.hasEnded()) {
      return isThisLife && notes.stage.equals("o") && origin.now < notes.time;
    }
    boolean hasRestarted = origin.server.equals(notes.server);
    return (hasRestarted ? origin.now - origin.started : found.millisWatched())
        < notes.timeoutMillis;
  }

  /** A jar tags its own session, even under a wrapper that could not, and whose stamp says so. */
  private List<String> tagged(Stamp stamp) throws SQLException {
    try {
      if (stamp.isTagged || session.canTag()) {
        return session.tagged(Stamp.tagOf(stamp.run));
      }
    } catch (SQLException e) {
      // A server that will not show its sessions is no reason to keep a row that promised none.
      if (stamp.isTagged || !session.isRefusal(e)) {
        throw e;
      }
    }
    return new ArrayList<>();
  }

  private static boolean isNoted(Census.Peer peer, Notes notes) {
    return notes.ids != null
        && notes.ids.contains(peer.id)
        && peer.login <= notes.time
        && (peer.account.equals(notes.account) || peer.address.equals(notes.address));
  }

  /** A suspect that is once seen idle or gone is one no longer. */
  private String awaitSuspects(Notes notes, long now, List<Census.Peer> peers, List<String> named) {
    if (until == 0) {
      until = notes.hasEnded() ? notes.time : now;
      suspects = notes.hasEnded() ? notes.ids : null;
    }
    List<String> busy = new ArrayList<>();
    for (Census.Peer peer : peers) {
      boolean looksIt =
          peer.account.equals(notes.account)
              && (notes.hasAnyAddress || peer.address.equals(notes.address));
      boolean isSuspect =
          suspects != null
              ? suspects.contains(peer.id)
              : (looksIt || named.contains(peer.id))
                  && peer.statement + DOUBT_MILLIS >= notes.since;
      long followed = peer.isInRoutine ? FOLLOW_ROUTINE_MILLIS : FOLLOW_MILLIS;
      if (isSuspect && peer.statement > 0 && peer.statement <= until + followed) {
        busy.add(peer.id);
      }
    }
    suspects = busy;
    return busy.isEmpty()
        ? null
        : "database session " + busy.get(0) + " is in a statement that may be the failed run's";
  }
}
