package io.github.postern.postern.jms;

import jakarta.jms.BytesMessage;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageEOFException;
import jakarta.jms.MessageFormatException;
import jakarta.jms.ObjectMessage;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;

/** Turns a JMS message, of any provider, into the fields of the API's. */
final class Encoder {
  private static final Pattern JSON_TYPE =
      Pattern.compile("application/([^;]*\\+)?json\\s*(;.*)?", Pattern.CASE_INSENSITIVE);

  /** What a provider set on a message that is now being forwarded. */
  private static final Set<String> NOT_FORWARDED =
      Set.of(Fields.USER_ID, Fields.DELIVERY_COUNT, Fields.PUBLISHER);

  private final Map<String, Object> fields = new LinkedHashMap<>();

  private Encoder() {}

  /** Leaves out the headers that a send sets. The publisher is null unless noLocal may need it. */
  static Map<String, Object> encode(Message message, String publisher) throws JMSException {
    Encoder encoder = new Encoder();
    encoder.headers(message);
    encoder.properties(message, publisher);
    encoder.body(message);
    return encoder.fields;
  }

  private void put(String name, Object value) {
    if (value != null) {
      fields.put(name, value);
    }
  }

  private void headers(Message message) throws JMSException {
    put("correlation_id", message.getJMSCorrelationID());
    put("type", message.getJMSType());
    put("content_type", message.getStringProperty(Fields.CONTENT_TYPE));
    if (message.getJMSReplyTo() != null) {
      put("reply_to", PosternDestination.of(message.getJMSReplyTo()).path());
    }
  }

  private void properties(Message message, String publisher) throws JMSException {
    Map<String, Object> properties = new LinkedHashMap<>();
    for (Enumeration<?> names = message.getPropertyNames(); names.hasMoreElements(); ) {
      String name = (String) names.nextElement();
      Object value = message.getObjectProperty(name);
      if (value == null || name.startsWith("JMS_") || NOT_FORWARDED.contains(name)) {
        continue;
      }
      if (value instanceof Number number && !Double.isFinite(number.doubleValue())) {
        throw new MessageFormatException(
            "the property %s is %s, which only a body can hold".formatted(name, value));
      }
      properties.put(name, TypedValues.encode(Conversions.checkProperty(value)));
    }
    if (publisher != null) {
      properties.put(Fields.PUBLISHER, publisher);
    }
    put("properties", properties.isEmpty() ? null : properties);
  }

  private void body(Message message) throws JMSException {
    if (message instanceof TextMessage text) {
      text(text.getText());
    } else if (message instanceof BytesMessage bytes) {
      body("bytes", content(bytes));
    } else if (message instanceof MapMessage map) {
      body("map", items(map));
    } else if (message instanceof StreamMessage stream) {
      body("stream", items(stream).stream().map(TypedValues::encode).toList());
    } else if (message instanceof ObjectMessage object) {
      put("content_type", Fields.SERIALIZED);
      body("bytes", serialized(object));
    }
  }

  private void body(String type, Object body) {
    if (body != null) {
      put("body_type", type);
      put("body", body);
    }
  }

  private void text(String text) {
    if (text == null) {
      put("content_type", Fields.TEXT);
    } else if (fields.get("content_type") instanceof String type
        && JSON_TYPE.matcher(type).matches()
        && Json.isValid(text)) {
      body("object", new Json.Raw(text));
    } else {
      body("text", text);
    }
  }

  private static byte[] content(BytesMessage message) throws JMSException {
    if (message instanceof PosternBytesMessage own) {
      return own.content();
    }
    message.reset();
    byte[] content = new byte[Math.toIntExact(message.getBodyLength())];
    message.readBytes(content);
    message.reset();
    return content;
  }

  private static Map<String, Object> items(MapMessage message) throws JMSException {
    Map<String, Object> items = new LinkedHashMap<>();
    for (Enumeration<?> names = message.getMapNames(); names.hasMoreElements(); ) {
      String name = (String) names.nextElement();
      items.put(name, TypedValues.encode(Conversions.checkItem(message.getObject(name))));
    }
    return items;
  }

  private static List<Object> items(StreamMessage message) throws JMSException {
    if (message instanceof PosternStreamMessage own) {
      return own.items();
    }
    List<Object> items = new ArrayList<>();
    message.reset();
    try {
      while (true) {
        items.add(Conversions.checkItem(message.readObject()));
      }
    } catch (MessageEOFException end) {
      message.reset();
      return items;
    }
  }

  private static byte[] serialized(ObjectMessage message) throws JMSException {
    if (message instanceof PosternObjectMessage own) {
      return own.serialized();
    }
    PosternObjectMessage copy = new PosternObjectMessage();
    copy.setObject(message.getObject());
    return copy.serialized();
  }
}
