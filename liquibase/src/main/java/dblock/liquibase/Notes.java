package dblock.liquibase;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What a row says of its run's sessions, as in docs/formats.md. Times are the server's. */
final class Notes {
  private static final Pattern NOTES =
      Pattern.compile(
          "w=(?<route>[dcap])(?<account>.{4})(?<address>.{4})(?<server>[^:]*)"
              + ":(?<timeout>[0-9a-f]{1,8}):(?<since>[0-9a-f]{1,15})"
              + "(:(?<stage>[soe]):(?<time>[0-9a-f]{1,15})(:[0-9a-f]+(?=:))?(:(?<ids>[^:]*))?)?");

  final boolean tagMayPass;
  final boolean hasAnyAddress;
  final String account;
  final String address;
  final String server;
  final long timeoutMillis;
  final long since;

  /** Empty, or s (these are the work's sessions), o (ousted) or e (ended, with these suspects). */
  final String stage;

  final long time;

  /** Null if the row had no room for them. */
  final List<String> ids;

  private Notes(Matcher fields) {
    tagMayPass = "cp".contains(fields.group("route"));
    hasAnyAddress = "ap".contains(fields.group("route"));
    account = fields.group("account");
    address = fields.group("address");
    server = fields.group("server");
    timeoutMillis = Long.parseLong(fields.group("timeout"), 16) * 1000;
    since = Long.parseLong(fields.group("since"), 16);
    stage = fields.group("stage") == null ? "" : fields.group("stage");
    time = stage.isEmpty() ? since : since + Long.parseLong(fields.group("time"), 16);
    String list = fields.group("ids");
    if (list == null || list.isEmpty()) {
      ids = Collections.emptyList();
    } else {
      ids = list.equals("-") ? null : Arrays.asList(list.split(","));
    }
  }

  /** Null for any other word. */
  static Notes parse(String word) {
    Matcher fields = NOTES.matcher(String.valueOf(word));
    return fields.matches() ? new Notes(fields) : null;
  }

  /** The notes of a run whose work is in this session. */
  static String naming(String session, Census.Origin origin, long timeoutSeconds) {
    return String.format(
        "w=d%s%s%s:%x:%x:s:0:%s",
        origin.account,
        origin.address,
        origin.server,
        timeoutSeconds,
        Math.max(origin.now, origin.started),
        session);
  }

  boolean hasEnded() {
    return stage.equals("e");
  }
}
