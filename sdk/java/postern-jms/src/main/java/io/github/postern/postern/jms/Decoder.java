package io.github.postern.postern.jms;

import jakarta.jms.DeliveryMode;
import jakarta.jms.ObjectMessage;
import jakarta.jms.TextMessage;
import java.util.Base64;
import java.util.List;
import java.util.Map;

/** Turns the API's messages, whatever sent them, into read-only JMS messages. */
final class Decoder {
  private final PosternConnection connection;
  private final AllowList allowList;

  /** A consumer's messages nearly always have the same destination. */
  private volatile PosternDestination lastDestination;

  Decoder(PosternConnection connection, AllowList allowList) {
    this.connection = connection;
    this.allowList = allowList;
  }

  PosternMessage decode(JsonObject json) {
    PosternMessage message = withBody(json);
    setHeaders(message, json);
    setProperties(message, json);
    message.markReceived();
    return message;
  }

  private PosternMessage withBody(JsonObject json) {
    Json.Raw body = (Json.Raw) json.fields().get("body");
    boolean isSerialized = Fields.SERIALIZED.equals(json.text("content_type"));
    return switch (json.text("body_type")) {
      case "text" -> new PosternTextMessage((String) Json.read(body));
      case "bytes" -> {
        byte[] bytes = Base64.getDecoder().decode((String) Json.read(body));
        yield isSerialized
            ? new PosternObjectMessage(bytes, allowList)
            : new PosternBytesMessage(bytes);
      }
      case "map" -> map((Map<?, ?>) Json.read(body));
      case "stream" -> stream((List<?>) Json.read(body));
      case "none" -> {
        if (Fields.TEXT.equals(json.text("content_type"))) {
          yield new PosternTextMessage(null);
        }
        yield isSerialized ? new PosternObjectMessage() : new PosternMessage();
      }
      default -> new PosternTextMessage(body.text());
    };
  }

  private static PosternMessage map(Map<?, ?> items) {
    PosternMapMessage message = new PosternMapMessage();
    items.forEach((name, value) -> message.items().put((String) name, TypedValues.decode(value)));
    return message;
  }

  private static PosternMessage stream(List<?> items) {
    PosternStreamMessage message = new PosternStreamMessage();
    items.forEach(value -> message.items().add(TypedValues.decode(value)));
    return message;
  }

  private void setHeaders(PosternMessage message, JsonObject json) {
    JsonObject origin = json.object("origin");
    message.setJMSMessageID((origin.has("id") ? origin : json).text("id"));
    message.setJMSTimestamp((origin.has("timestamp") ? origin : json).time("timestamp", 0));
    message.setJMSExpiration(json.time("expires_at", 0));
    message.setJMSDeliveryTime(json.time("deliver_at", message.getJMSTimestamp()));
    message.setJMSDestination(destination(json.text("destination")));
    message.setJMSPriority(json.integer("priority"));
    message.setJMSDeliveryMode(
        "non_persistent".equals(json.text("delivery_mode"))
            ? DeliveryMode.NON_PERSISTENT
            : DeliveryMode.PERSISTENT);
    message.setJMSRedelivered(json.flag("redelivered"));
    message.setJMSCorrelationID(json.text("correlation_id"));
    message.setJMSType(json.text("type"));
    if (json.has("reply_to")) {
      message.setJMSReplyTo(PosternDestination.at(json.text("reply_to"), connection));
    }
  }

  private PosternDestination destination(String path) {
    PosternDestination destination = lastDestination;
    if (destination == null || !destination.path().equals(path)) {
      destination = PosternDestination.at(path, connection);
      lastDestination = destination;
    }
    return destination;
  }

  private static void setProperties(PosternMessage message, JsonObject json) {
    Map<String, Object> properties = message.properties();
    json.object("properties")
        .fields()
        .forEach((name, value) -> properties.put((String) name, TypedValues.decode(value)));
    properties.remove(Fields.PUBLISHER);
    properties.put(Fields.DELIVERY_COUNT, json.integer("delivery_count"));
    properties.compute(Fields.GROUP_ID, (name, sent) -> json.text("group_id"));
    properties.compute(Fields.USER_ID, (name, sent) -> json.text("sender"));
    properties.compute(Fields.CONTENT_TYPE, (name, sent) -> contentType(message, json));
  }

  /** Returns null where the content type only stands for the kind of message. */
  private static String contentType(PosternMessage message, JsonObject json) {
    String bodyType = json.text("body_type");
    if (message instanceof ObjectMessage
        || (message instanceof TextMessage && bodyType.equals("none"))) {
      return null;
    }
    return !json.has("content_type") && bodyType.equals("object")
        ? Fields.JSON
        : json.text("content_type");
  }
}
