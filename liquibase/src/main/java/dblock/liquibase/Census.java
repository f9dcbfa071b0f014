package dblock.liquibase;

import java.util.ArrayList;
import java.util.List;

/** What a server says of its sessions. Times are Unix milliseconds on its clock. */
final class Census {
  private Census() {}

  /** Null if the server has said nothing. `home` is the database that the digests are made with. */
  static Origin origin(String home, List<String> values) {
    return values.isEmpty() ? null : new Origin(home, values);
  }

  static List<Peer> peers(String home, List<String> values) {
    List<Peer> peers = new ArrayList<>();
    for (int first = 0; first < values.size(); first += Peer.COLUMNS) {
      peers.add(new Peer(home, values.subList(first, first + Peer.COLUMNS)));
    }
    return peers;
  }

  /** This session's account and address, and its server. The three are digests, as in notes. */
  static final class Origin {
    final String account;
    final String address;
    final String server;
    final long started;
    final long now;

    Origin(String home, List<String> values) {
      account = digest(home, values.get(0));
      address = digestOfAddress(home, values.get(1));
      server = Stamp.digest(values.get(2)).substring(0, 4);
      started = Long.parseLong(values.get(3));
      now = Long.parseLong(values.get(4));
    }
  }

  /** Another session. */
  static final class Peer {
    static final int COLUMNS = 6;

    final String id;
    final String name;
    final String account;
    final String address;

    /** 0 where ids are not used twice. */
    final long login;

    /** The earliest time at which its statement may have begun. 0 if it is idle. */
    final long statement;

    /** Whether each statement of a stored routine may show as a new one. */
    final boolean isInRoutine;

    Peer(String home, List<String> values) {
      id = values.get(0);
      name = values.get(1) + (values.get(2) == null ? "" : "@" + values.get(2));
      account = digest(home, values.get(1));
      address = digestOfAddress(home, values.get(2));
      login = values.get(3) == null ? 0 : Long.parseLong(values.get(3));
      statement = values.get(4) == null ? 0 : Long.parseLong(values.get(4));
      isInRoutine = "1".equals(values.get(5));
    }
  }

  private static String digestOfAddress(String home, String address) {
    boolean isLoopback = String.valueOf(address).matches("(::ffff:)?127(\\.\\d+){3}|::1");
    return digest(home, isLoopback ? "localhost" : address);
  }

  private static String digest(String home, String text) {
    return Stamp.digest(home + "\0" + (text == null ? "" : text)).substring(0, 4);
  }
}
