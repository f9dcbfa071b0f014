package dblock.liquibase;

import java.io.UnsupportedEncodingException;
import java.lang.management.ManagementFactory;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.security.SecureRandom;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What a session holder writes in LOCKEDBY. This is format 1 of docs/formats.md. */
final class Stamp {
  private static final String PREFIX = "dblock:1:";
  private static final Pattern SESSION_STAMP =
      Pattern.compile(
          PREFIX + "([0-9a-f]{16}):\\d+:\\d+:([t-]):session:[xrn]:([^:+]*)[^:]*:([^:]*)");
  private static final Pattern KEY_SPACE = Pattern.compile("#keys=([^#]*)#[^#]* \\([^#]*$");

  final String text;
  final String run;
  final boolean isTagged;
  final String session;
  private final String keyField;

  private Stamp(Matcher fields) {
    text = fields.group();
    run = fields.group(1);
    isTagged = fields.group(2).equals("t");
    session = fields.group(3);
    keyField = fields.group(4);
  }

  /** Null for any text that does not end in a session holder's stamp. */
  static Stamp parse(String rowText) {
    if (rowText == null || !rowText.contains("#")) {
      return null;
    }
    // Liquibase appends " (address)".
    String stamp = rowText.substring(rowText.lastIndexOf('#') + 1).split(" ", 2)[0];
    Matcher fields = SESSION_STAMP.matcher(stamp);
    return fields.matches() ? new Stamp(fields) : null;
  }

  static Stamp of(String run, boolean isTagged, String session, String incarnation, String key) {
    String pid = ManagementFactory.getRuntimeMXBean().getName().split("@")[0];
    long now = System.currentTimeMillis() / 1000;
    return of(run, now, pid.matches("\\d{1,9}") ? pid : "0", isTagged, session, incarnation, key);
  }

  static Stamp of(
      String run,
      long since,
      String pid,
      boolean isTagged,
      String session,
      String incarnation,
      String key) {
    String id = escape(session) + (incarnation == null ? "" : "+" + escape(incarnation));
    String writer = "session:x:" + id + ":" + keyField(key);
    return parse(
        "#" + PREFIX + run + ":" + since + ":" + pid + (isTagged ? ":t:" : ":-:") + writer);
  }

  /** What stands for the space that the row's key is in. Null unless a wrapper has left it. */
  static String keySpaceIn(String rowText) {
    Matcher space = KEY_SPACE.matcher(rowText);
    return space.find() ? space.group(1) : null;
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

  /** The key that it names, or null. One too long to write down is known only if it is ours. */
  String key(String ours) {
    if (keyField.equals(keyField(ours))) {
      return ours;
    }
    try {
      return keyField.matches("[\\w.,%-]{1,64}") ? URLDecoder.decode(keyField, "UTF-8") : null;
    } catch (UnsupportedEncodingException | IllegalArgumentException e) {
      return null;
    }
  }

  private static String keyField(String key) {
    String escaped = escape(key);
    return escaped.length() <= 64 ? escaped : "=" + digest(key).substring(0, 40);
  }

  private static String digest(String text) {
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
      String plain = String.valueOf((char) unit);
      escaped.append(plain.matches("[\\w.,-]") ? plain : String.format("%%%02X", unit));
    }
    return escaped.toString();
  }

  static String hex(byte[] bytes) {
    StringBuilder digits = new StringBuilder();
    for (byte unit : bytes) {
      digits.append(String.format("%02x", unit));
    }
    return digits.toString();
  }
}
