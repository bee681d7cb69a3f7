package io.github.postern.postern.jms;

import java.text.Normalizer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Maps JMS names, which may hold any character, to Postern's.
 *
 * <p>A name that Postern takes stays as it is. In any other, each refused character becomes its
 * code point, so that {@code jms/orders} is {@code jms_x002F_orders}, and {@code /a} is {@code
 * x002F_a}.
 */
final class Names {
  private static final Pattern ESCAPE = Pattern.compile("(?:^|_)x((?:10|[1-9A-F])?[0-9A-F]{4})_");
  private static final Pattern TEMPORARY = Pattern.compile("(queues|topics)/tmp\\.[0-9a-f]{32}");

  private Names() {}

  /** Also composes accents, as the gateway does, so that a path comes back as it was sent. */
  static String escape(String name) {
    StringBuilder escaped = new StringBuilder();
    Normalizer.normalize(name, Normalizer.Form.NFC)
        .codePoints()
        .forEach(
            c -> {
              boolean first = escaped.isEmpty();
              if (Character.isLetterOrDigit(c) || (!first && isAllowedInside(c))) {
                escaped.appendCodePoint(c);
              } else {
                escaped.append(first ? "" : "_").append("x%04X_".formatted(c));
              }
            });
    return escaped.toString();
  }

  /** A name that only looks escaped is returned as it is. */
  static String unescape(String escaped) {
    String name =
        ESCAPE
            .matcher(escaped)
            .replaceAll(
                match ->
                    Matcher.quoteReplacement(
                        Character.toString(Integer.parseInt(match.group(1), 16))));
    return escape(name).equals(escaped) ? name : escaped;
  }

  static boolean isTemporary(String destinationPath) {
    return TEMPORARY.matcher(destinationPath).matches();
  }

  /** Says whether a source is this queue, or a subscription of this topic. */
  static boolean belongsTo(String source, String destinationPath) {
    return source.equals(destinationPath) || source.startsWith(destinationPath + "/");
  }

  private static boolean isAllowedInside(int c) {
    int type = Character.getType(c);
    return c == '.'
        || c == '_'
        || c == '-'
        || type == Character.NON_SPACING_MARK
        || type == Character.COMBINING_SPACING_MARK;
  }
}
