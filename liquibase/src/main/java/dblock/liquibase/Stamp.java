package dblock.liquibase;

import java.io.UnsupportedEncodingException;
import java.lang.management.ManagementFactory;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.security.SecureRandom;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What a holder writes in LOCKEDBY. This is format 1 of docs/formats.md. */
final class Stamp {
  static final String CANARY = "canary";
  static final String BEAT = "beat=";
  private static final String CHANGESET = "changeset=";
  private static final String PREFIX = "dblock:1:";

  /** Of the column's 255, this leaves room for a beat. */
  private static final int LONGEST_TEXT = 235;

  private static final Pattern STAMP =
      Pattern.compile(
          PREFIX
              + "(?<run>[0-9a-f]{16}):(?<since>\\d{1,18}):(?<pid>\\d{1,10}):(?<tagged>[t-]):"
              + "(session:[xrn]:(?<session>[^:+]*)[^:]*:(?<key>[^:]*)|lease"
              + "|table(:(?<beating>\\d{1,18}))?|pooled:(?<pooled>\\d{1,18}):(?<role>\\d{1,10}))");

  /** Where another program has written the row, the notes and the key space end the owner. */
  private static final Pattern OWNER =
      Pattern.compile("(?s)(?<owner>.*?)(#(?<notes>w=[^#]*))?(#keys=(?<space>[^#]*))?");

  final String text;
  final String run;
  final boolean isTagged;

  /** Null unless the row reports a session lock. */
  final String session;

  /** Null unless the jar has written it behind a pooler. */
  final String role;

  /** For how long the writer may show no life. 0 if that proves nothing. */
  final long timeoutMillis;

  /** Null if there are none. */
  final Notes notes;

  /** What stands for the space that its key is in. Null unless a wrapper has left it. */
  final String keySpace;

  private final Matcher fields;
  private final String owner;
  private final List<String> words;

  private Stamp(Matcher fields, String front, List<String> words) {
    this.fields = fields;
    this.words = words;
    text = fields.group();
    run = fields.group("run");
    isTagged = fields.group("tagged").equals("t");
    session = fields.group("session");
    role = fields.group("role");
    String timeout = fields.group(role == null ? "beating" : "pooled");
    timeoutMillis = timeout == null ? 0 : Long.parseLong(timeout);
    Matcher parts = OWNER.matcher(front);
    owner = parts.matches() ? parts.group("owner") : front;
    keySpace = word("(") == null ? null : parts.group("space");
    Notes last = Notes.parse(words.get(words.size() - 1));
    notes = last == null ? Notes.parse(parts.group("notes")) : last;
  }

  /** Null for a foreign text. */
  static Stamp parse(String rowText) {
    int mark = rowText == null ? -1 : rowText.lastIndexOf('#');
    if (mark < 0) {
      return null;
    }
    List<String> words = Arrays.asList(rowText.substring(mark + 1).split(" ", -1));
    Matcher fields = STAMP.matcher(words.get(0));
    return fields.matches() ? new Stamp(fields, rowText.substring(0, mark), words) : null;
  }

  /** A holder's name, as the command gives it. */
  static String describe(String rowText) {
    Stamp stamp = parse(rowText);
    if (stamp == null) {
      return rowText;
    }
    String session = stamp.session == null ? "" : ", session " + stamp.session;
    return stamp.owner + " (pid " + stamp.fields.group("pid") + session + ")";
  }

  /** The rest of the word after the stamp that starts so, or null. */
  String word(String start) {
    for (String word : words) {
      if (word.startsWith(start)) {
        return word.substring(start.length());
      }
    }
    return null;
  }

  /** The last that its writer began, or null. */
  String changeset() {
    return unescape(word(CHANGESET));
  }

  boolean hasEnded() {
    return notes != null && notes.hasEnded();
  }

  /** The key that it names, or null. One too long to write down is known only if it is ours. */
  String key(String ours) {
    String field = fields.group("key");
    if (field == null) {
      return null;
    } else if (field.equals(keyField(ours))) {
      return ours;
    }
    return field.matches("[\\w.,%-]{1,64}") ? unescape(field) : null;
  }

  static String of(String run, boolean isTagged, String writer) {
    String pid = ManagementFactory.getRuntimeMXBean().getName().split("@")[0];
    long now = System.currentTimeMillis() / 1000;
    return of(run, now, pid.matches("\\d{1,9}") ? pid : "0", isTagged, writer);
  }

  static String of(String run, long since, String pid, boolean isTagged, String writer) {
    return PREFIX + run + ":" + since + ":" + pid + (isTagged ? ":t:" : ":-:") + writer;
  }

  static String ofSession(String run, boolean isTagged, String id, String incarnation, String key) {
    return of(run, isTagged, sessionWriter(id, incarnation, key));
  }

  static String sessionWriter(String id, String incarnation, String key) {
    String session = escape(id) + (incarnation == null ? "" : "+" + escape(incarnation));
    return "session:x:" + session + ":" + keyField(key);
  }

  /**
   * To fit, a changeset's name loses its start, and then the owner its end.
   *
   * @param stamp with any words after it. The changeset goes before those, since notes come last
   */
  static String rowText(String owner, String stamp, String changeset) {
    String[] parts = (stamp + " ").split(" ", 2);
    int room = LONGEST_TEXT - stamp.length() - 1;
    String word = "";
    for (String name = changeset; name != null && !name.isEmpty() && word.isEmpty(); ) {
      String longer = " " + CHANGESET + escape(name).replace("%2F", "/").replace("%3A", ":");
      word = longer.length() <= room - Math.min(owner.length(), 40) ? longer : "";
      name = name.substring(name.offsetByCodePoints(0, 1));
    }
    String kept = owner.substring(0, Math.min(owner.length(), room - word.length()));
    return kept + "#" + (parts[0] + word + " " + parts[1]).trim();
  }

  /** What stands for a key space, from the server's own words for it. */
  static String keySpaceOf(String description) {
    return digest(description).substring(0, 8);
  }

  static String newRun() {
    return String.format("%016x", new SecureRandom().nextLong());
  }

  /** What every row of a run contains, on any strategy. */
  static String markOf(String run) {
    return "#" + PREFIX + run + ":";
  }

  static String tagOf(String run) {
    return "dblock-" + run;
  }

  /** The key that a run's canary holds. */
  static String canaryOf(String run) {
    return tagOf(run) + "." + CANARY;
  }

  private static String keyField(String key) {
    String escaped = escape(key);
    return escaped.length() <= 64 ? escaped : "=" + digest(key).substring(0, 40);
  }

  static String digest(String text) {
    try {
      byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
      return hex(MessageDigest.getInstance("SHA-256").digest(bytes));
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException("every Java has SHA-256", e);
    }
  }

  private static String escape(String text) {
    StringBuilder escaped = new StringBuilder();
    for (byte unit : text.getBytes(StandardCharsets.UTF_8)) {
      boolean isPlain = unit > 0 && (Character.isLetterOrDigit(unit) || "._-,".indexOf(unit) >= 0);
      escaped.append(isPlain ? String.valueOf((char) unit) : String.format("%%%02X", unit));
    }
    return escaped.toString();
  }

  private static String unescape(String field) {
    try {
      return field == null ? null : URLDecoder.decode(field, "UTF-8");
    } catch (UnsupportedEncodingException | IllegalArgumentException e) {
      return null;
    }
  }

  static String hex(byte[] bytes) {
    StringBuilder digits = new StringBuilder();
    for (byte unit : bytes) {
      digits.append(Character.forDigit(unit >> 4 & 15, 16));
      digits.append(Character.forDigit(unit & 15, 16));
    }
    return digits.toString();
  }
}
