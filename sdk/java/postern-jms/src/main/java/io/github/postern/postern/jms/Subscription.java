package io.github.postern.postern.jms;

import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HexFormat;
import java.util.UUID;

/**
 * What a consumer of a topic asks for, beside its selector.
 *
 * @param name null for the one kind that has none
 */
record Subscription(String name, boolean durable, boolean shared, boolean noLocal) {
  private static final int DIGEST_LENGTH = 12;

  static Subscription unnamed(boolean noLocal) {
    return new Subscription(null, false, false, noLocal);
  }

  static Subscription shared(String name) throws JMSException {
    return new Subscription(checkName(name), false, true, false);
  }

  static Subscription durable(String name, boolean noLocal) throws JMSException {
    return new Subscription(checkName(name), true, false, noLocal);
  }

  static Subscription sharedDurable(String name) throws JMSException {
    return new Subscription(checkName(name), true, true, false);
  }

  private static String checkName(String name) throws InvalidDestinationException {
    if (name == null || name.isEmpty()) {
      throw new InvalidDestinationException("the subscription needs a name");
    }
    return name;
  }

  /** Says whether a second consumer must be refused. */
  boolean isSole() {
    return durable && !shared;
  }

  /**
   * Returns the subscription's identity over all topics. Shared and unshared durable subscriptions
   * have one namespace, and the shared non-durable ones another.
   */
  String alias(String clientId) {
    String client = clientId == null ? "" : clientId.replace("%", "%25").replace(":", "%3A");
    return String.join(":", "jms", durable ? "durable" : "shared", client, name);
  }

  /**
   * Returns its name under a topic, such as {@code client.audit.shared-0123456789ab}. The digest
   * covers the selector, so a subscription that has this name is known to be the right one.
   */
  String nameInTopic(String clientId, String selector) {
    if (name == null) {
      return "jms." + UUID.randomUUID();
    }
    String digest = sha256(sha256(alias(clientId)) + selector).substring(0, DIGEST_LENGTH);
    String suffix = kind() + digest;
    String readable = Names.escape(clientId == null ? name : clientId + "." + name);
    int length =
        Math.min(readable.codePointCount(0, readable.length()), Limits.NAME - suffix.length());
    return readable.substring(0, readable.offsetByCodePoints(0, length)) + suffix;
  }

  /** Says whether the subscription at a path is shared or unshared as this one is. */
  boolean isSameKindAs(String path) {
    return path.startsWith(kind(), path.length() - DIGEST_LENGTH - kind().length());
  }

  private String kind() {
    return shared ? ".shared-" : ".unshared-";
  }

  private static String sha256(String text) {
    try {
      return HexFormat.of()
          .formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    } catch (NoSuchAlgorithmException e) {
      throw new AssertionError("every JVM has SHA-256", e);
    }
  }
}
