package io.github.postern.postern.jms;

import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageFormatException;
import jakarta.jms.MessageNotReadableException;
import jakarta.jms.MessageNotWriteableException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.regex.Pattern;

/** A message without a body, and the headers and properties of those with one. */
class PosternMessage implements Message {
  /** Starts a correlation ID that was set as bytes. Applications' own cannot start with "ID:". */
  private static final String BYTES_ID = "ID:bytes:";

  private static final Pattern BYTES_ID_FORM = Pattern.compile(BYTES_ID + "(?:[0-9a-f]{2})*+");

  private final Map<String, Object> properties = new LinkedHashMap<>();
  private String messageId;
  private long timestamp;
  private String correlationId;
  private Destination replyTo;
  private Destination destination;
  private int deliveryMode = DEFAULT_DELIVERY_MODE;
  private boolean redelivered;
  private String type;
  private long expiration;
  private long deliveryTime;
  private int priority = DEFAULT_PRIORITY;
  private boolean propertiesAreReadOnly;
  private boolean bodyIsReadOnly;
  private PosternSession session;

  /** Makes the message read-only, as a received one is. */
  void markReceived() {
    propertiesAreReadOnly = true;
    bodyIsReadOnly = true;
  }

  /** Names the session that {@link #acknowledge} acts on. */
  final void deliverIn(PosternSession session) {
    this.session = session;
  }

  final Map<String, Object> properties() {
    return properties;
  }

  final void makeBodyReadOnly() {
    bodyIsReadOnly = true;
  }

  final void checkWritable() throws MessageNotWriteableException {
    if (bodyIsReadOnly) {
      throw new MessageNotWriteableException("the body is read-only until clearBody is called");
    }
  }

  final void checkReadable() throws MessageNotReadableException {
    if (!bodyIsReadOnly) {
      throw new MessageNotReadableException("the body is write-only until reset is called");
    }
  }

  /** Returns what {@link #getBody} does. */
  Object body() throws JMSException {
    return null;
  }

  @Override
  public void clearBody() throws JMSException {
    bodyIsReadOnly = false;
  }

  @Override
  public <T> T getBody(Class<T> c) throws JMSException {
    Object body = body();
    if (body != null && !c.isInstance(body)) {
      throw new MessageFormatException(
          "the body is a %s, not a %s".formatted(body.getClass().getTypeName(), c.getTypeName()));
    }
    return c.cast(body);
  }

  @Override
  @SuppressWarnings("rawtypes") // The interface's signature.
  public boolean isBodyAssignableTo(Class c) throws JMSException {
    try {
      Object body = body();
      return body == null || c.isInstance(body);
    } catch (MessageFormatException e) {
      return false;
    }
  }

  @Override
  public void acknowledge() throws JMSException {
    if (session != null) {
      session.acknowledge();
    }
  }

  @Override
  public byte[] getJMSCorrelationIDAsBytes() {
    if (correlationId == null) {
      return null;
    }
    return BYTES_ID_FORM.matcher(correlationId).matches()
        ? HexFormat.of().parseHex(correlationId.substring(BYTES_ID.length()))
        : correlationId.getBytes(UTF_8);
  }

  @Override
  public void setJMSCorrelationIDAsBytes(byte[] bytes) {
    correlationId = bytes == null ? null : BYTES_ID + HexFormat.of().formatHex(bytes);
  }

  @Override
  public String getJMSCorrelationID() {
    return correlationId;
  }

  @Override
  public void setJMSCorrelationID(String correlationId) {
    this.correlationId = correlationId;
  }

  @Override
  public String getJMSMessageID() {
    return messageId;
  }

  @Override
  public void setJMSMessageID(String messageId) {
    this.messageId = messageId;
  }

  @Override
  public long getJMSTimestamp() {
    return timestamp;
  }

  @Override
  public void setJMSTimestamp(long timestamp) {
    this.timestamp = timestamp;
  }

  @Override
  public Destination getJMSReplyTo() {
    return replyTo;
  }

  @Override
  public void setJMSReplyTo(Destination replyTo) {
    this.replyTo = replyTo;
  }

  @Override
  public Destination getJMSDestination() {
    return destination;
  }

  @Override
  public void setJMSDestination(Destination destination) {
    this.destination = destination;
  }

  @Override
  public int getJMSDeliveryMode() {
    return deliveryMode;
  }

  @Override
  public void setJMSDeliveryMode(int deliveryMode) {
    this.deliveryMode = deliveryMode;
  }

  @Override
  public boolean getJMSRedelivered() {
    return redelivered;
  }

  @Override
  public void setJMSRedelivered(boolean redelivered) {
    this.redelivered = redelivered;
  }

  @Override
  public String getJMSType() {
    return type;
  }

  @Override
  public void setJMSType(String type) {
    this.type = type;
  }

  @Override
  public long getJMSExpiration() {
    return expiration;
  }

  @Override
  public void setJMSExpiration(long expiration) {
    this.expiration = expiration;
  }

  @Override
  public long getJMSDeliveryTime() {
    return deliveryTime;
  }

  @Override
  public void setJMSDeliveryTime(long deliveryTime) {
    this.deliveryTime = deliveryTime;
  }

  @Override
  public int getJMSPriority() {
    return priority;
  }

  @Override
  public void setJMSPriority(int priority) {
    this.priority = priority;
  }

  @Override
  public void clearProperties() {
    properties.clear();
    propertiesAreReadOnly = false;
  }

  @Override
  public boolean propertyExists(String name) {
    return properties.containsKey(name);
  }

  @Override
  public Enumeration<String> getPropertyNames() {
    return Collections.enumeration(new ArrayList<>(properties.keySet()));
  }

  @Override
  public Object getObjectProperty(String name) {
    return properties.get(name);
  }

  @Override
  public void setObjectProperty(String name, Object value) throws JMSException {
    Conversions.checkName(name);
    if (propertiesAreReadOnly) {
      throw new MessageNotWriteableException(
          "the properties are read-only until clearProperties is called");
    }
    properties.put(name, Conversions.checkProperty(value));
  }

  @Override
  public boolean getBooleanProperty(String name) throws JMSException {
    return Conversions.toBoolean(properties.get(name));
  }

  @Override
  public void setBooleanProperty(String name, boolean value) throws JMSException {
    setObjectProperty(name, value);
  }

  @Override
  public byte getByteProperty(String name) throws JMSException {
    return Conversions.toByte(properties.get(name));
  }

  @Override
  public void setByteProperty(String name, byte value) throws JMSException {
    setObjectProperty(name, value);
  }

  @Override
  public short getShortProperty(String name) throws JMSException {
    return Conversions.toShort(properties.get(name));
  }

  @Override
  public void setShortProperty(String name, short value) throws JMSException {
    setObjectProperty(name, value);
  }

  @Override
  public int getIntProperty(String name) throws JMSException {
    return Conversions.toInt(properties.get(name));
  }

  @Override
  public void setIntProperty(String name, int value) throws JMSException {
    setObjectProperty(name, value);
  }

  @Override
  public long getLongProperty(String name) throws JMSException {
    return Conversions.toLong(properties.get(name));
  }

  @Override
  public void setLongProperty(String name, long value) throws JMSException {
    setObjectProperty(name, value);
  }

  @Override
  public float getFloatProperty(String name) throws JMSException {
    return Conversions.toFloat(properties.get(name));
  }

  @Override
  public void setFloatProperty(String name, float value) throws JMSException {
    setObjectProperty(name, value);
  }

  @Override
  public double getDoubleProperty(String name) throws JMSException {
    return Conversions.toDouble(properties.get(name));
  }

  @Override
  public void setDoubleProperty(String name, double value) throws JMSException {
    setObjectProperty(name, value);
  }

  @Override
  public String getStringProperty(String name) throws JMSException {
    return Conversions.toText(properties.get(name));
  }

  @Override
  public void setStringProperty(String name, String value) throws JMSException {
    setObjectProperty(name, value);
  }

  @Override
  public String toString() {
    return "%s[id=%s, destination=%s]"
        .formatted(getClass().getSimpleName(), messageId, destination);
  }
}
