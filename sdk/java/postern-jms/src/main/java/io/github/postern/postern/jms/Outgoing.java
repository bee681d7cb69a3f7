package io.github.postern.postern.jms;

import jakarta.jms.DeliveryMode;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageFormatException;
import java.time.Instant;
import java.util.Map;

/** A copy of a message, taken at its send, so that the application may change the original. */
final class Outgoing {
  private final PosternDestination destination;
  private final SendOptions options;
  private final Json.Raw json;
  private final int bytes;

  private Outgoing(PosternDestination destination, SendOptions options, Map<String, Object> fields)
      throws JMSException {
    this.destination = destination;
    this.options = options;
    if (options.priority() != Message.DEFAULT_PRIORITY) {
      fields.put("priority", options.priority());
    }
    if (options.deliveryMode() == DeliveryMode.NON_PERSISTENT) {
      fields.put("delivery_mode", "non_persistent");
    }
    json = Json.write(fields);
    bytes = utf8Length(json.text());
    checkSize(fields.get("body"));
  }

  /**
   * A gateway would refuse a large body only at the commit, with the whole transaction. On a larger
   * request it would close the socket, which looks like an outage.
   */
  private void checkSize(Object body) throws JMSException {
    if (bytes <= Limits.BODY_BYTES) {
      return;
    }
    int bodyBytes =
        body instanceof byte[] array
            ? array.length
            : body instanceof String text ? utf8Length(text) : 0;
    if (bodyBytes > Limits.BODY_BYTES || bytes > Limits.REQUEST_BYTES) {
      throw Problems.of(
          Problems.TOO_LARGE,
          "a body can have at most %d MiB; store it elsewhere and send a reference"
              .formatted(Limits.BODY_BYTES >> 20));
    }
  }

  /** A message to send now. It takes its ID and its times from the database. */
  static Outgoing immediate(
      PosternDestination destination, SendOptions options, Map<String, Object> fields)
      throws JMSException {
    // Leaving out a time to live of 0 lets the destination's default apply.
    if (options.lifetime() > 0) {
      fields.put("ttl_ms", options.lifetime());
    }
    if (options.delay() > 0) {
      fields.put("delay_ms", options.delay());
    }
    return new Outgoing(destination, options, fields);
  }

  /** A message to send at a commit. JMS wants its ID and its times fixed long before that. */
  static Outgoing deferred(
      PosternDestination destination,
      SendOptions options,
      Map<String, Object> fields,
      String id,
      long timestamp)
      throws JMSException {
    fields.put("origin", Map.of("id", id, "timestamp", time(timestamp)));
    if (options.lifetime() > 0) {
      fields.put("expires_at", time(timestamp + options.lifetime()));
    }
    if (options.delay() > 0) {
      fields.put("deliver_at", time(timestamp + options.delay()));
    }
    return new Outgoing(destination, options, fields);
  }

  String path() {
    return destination.path();
  }

  Json.Raw json() {
    return json;
  }

  int bytes() {
    return bytes;
  }

  /** Sets the original's headers from the API's answer to the send. */
  void confirm(Message original, JsonObject answer) throws JMSException {
    if (answer.flag("dropped")) {
      throw new InvalidDestinationException(
          "the temporary destination " + destination + " has gone", Problems.NOT_FOUND);
    }
    stamp(original, answer.text("id"), answer.time("timestamp", 0));
  }

  /** Sets the headers that the sender gets to see. */
  void stamp(Message original, String id, long timestamp) throws JMSException {
    original.setJMSDestination(destination);
    original.setJMSDeliveryMode(options.deliveryMode());
    original.setJMSPriority(options.priority());
    original.setJMSMessageID(id);
    original.setJMSTimestamp(timestamp);
    original.setJMSExpiration(options.lifetime() > 0 ? timestamp + options.lifetime() : 0);
    original.setJMSDeliveryTime(timestamp + options.delay());
  }

  private static String time(long millis) {
    return Instant.ofEpochMilli(millis).toString();
  }

  /** Refuses half of a surrogate pair, which Java's encoder would turn into a question mark. */
  private static int utf8Length(String text) throws MessageFormatException {
    int length = 0;
    for (int i = 0; i < text.length(); ) {
      int c = text.codePointAt(i);
      if (c >= Character.MIN_SURROGATE && c <= Character.MAX_SURROGATE) {
        throw new MessageFormatException(
            "the message holds U+%04X, which is half of a surrogate pair; send such text as bytes"
                .formatted(c));
      }
      length += c < 0x80 ? 1 : c < 0x800 ? 2 : c < 0x10000 ? 3 : 4;
      i += Character.charCount(c);
    }
    return length;
  }
}
