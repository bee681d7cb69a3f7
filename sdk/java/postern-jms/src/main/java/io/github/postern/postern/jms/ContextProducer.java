package io.github.postern.postern.jms;

import jakarta.jms.BytesMessage;
import jakarta.jms.CompletionListener;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import java.io.Serializable;
import java.util.Collections;
import java.util.Map;
import java.util.Set;

/** The simplified API's producer. It holds only settings, and so needs no closing. */
final class ContextProducer implements JMSProducer {
  private final PosternSession session;

  /** Holds the properties and headers that every message is given. */
  private final PosternMessage template = new PosternMessage();

  private SendOptions options = SendOptions.DEFAULTS;
  private CompletionListener async;
  private boolean disableMessageId;
  private boolean disableTimestamp;

  ContextProducer(PosternSession session) {
    this.session = session;
  }

  @Override
  public JMSProducer send(Destination destination, Message message) {
    Unchecked.run(
        () -> {
          session.checkOpen();
          PosternDestination own = PosternDestination.of(destination);
          if (message != null) {
            applyTemplate(message);
          }
          session.send(own, message, options, async);
        });
    return this;
  }

  private void applyTemplate(Message message) throws JMSException {
    for (Map.Entry<String, Object> property : template.properties().entrySet()) {
      message.setObjectProperty(property.getKey(), property.getValue());
    }
    if (template.getJMSCorrelationID() != null) {
      message.setJMSCorrelationID(template.getJMSCorrelationID());
    }
    if (template.getJMSType() != null) {
      message.setJMSType(template.getJMSType());
    }
    if (template.getJMSReplyTo() != null) {
      message.setJMSReplyTo(template.getJMSReplyTo());
    }
  }

  @Override
  public JMSProducer send(Destination destination, String body) {
    return send(destination, new PosternTextMessage(body));
  }

  @Override
  public JMSProducer send(Destination destination, Map<String, Object> body) {
    MapMessage message = new PosternMapMessage();
    if (body != null) {
      body.forEach((name, value) -> Unchecked.run(() -> message.setObject(name, value)));
    }
    return send(destination, message);
  }

  @Override
  public JMSProducer send(Destination destination, byte[] body) {
    BytesMessage message = new PosternBytesMessage();
    if (body != null) {
      Unchecked.run(() -> message.writeBytes(body));
    }
    return send(destination, message);
  }

  @Override
  public JMSProducer send(Destination destination, Serializable body) {
    return send(destination, Unchecked.call(() -> session.createObjectMessage(body)));
  }

  @Override
  public boolean getDisableMessageID() {
    return disableMessageId;
  }

  @Override
  public JMSProducer setDisableMessageID(boolean value) {
    disableMessageId = value;
    return this;
  }

  @Override
  public boolean getDisableMessageTimestamp() {
    return disableTimestamp;
  }

  @Override
  public JMSProducer setDisableMessageTimestamp(boolean value) {
    disableTimestamp = value;
    return this;
  }

  @Override
  public int getDeliveryMode() {
    return options.deliveryMode();
  }

  @Override
  public JMSProducer setDeliveryMode(int deliveryMode) {
    options = Unchecked.call(() -> options.withDeliveryMode(deliveryMode));
    return this;
  }

  @Override
  public int getPriority() {
    return options.priority();
  }

  @Override
  public JMSProducer setPriority(int priority) {
    options = Unchecked.call(() -> options.withPriority(priority));
    return this;
  }

  @Override
  public long getTimeToLive() {
    return options.timeToLive();
  }

  @Override
  public JMSProducer setTimeToLive(long timeToLive) {
    options = options.withTimeToLive(timeToLive);
    return this;
  }

  @Override
  public long getDeliveryDelay() {
    return options.deliveryDelay();
  }

  @Override
  public JMSProducer setDeliveryDelay(long deliveryDelay) {
    options = options.withDeliveryDelay(deliveryDelay);
    return this;
  }

  @Override
  public CompletionListener getAsync() {
    return async;
  }

  @Override
  public JMSProducer setAsync(CompletionListener listener) {
    async = listener;
    return this;
  }

  @Override
  public JMSProducer setProperty(String name, boolean value) {
    return setProperty(name, (Object) value);
  }

  @Override
  public JMSProducer setProperty(String name, byte value) {
    return setProperty(name, (Object) value);
  }

  @Override
  public JMSProducer setProperty(String name, short value) {
    return setProperty(name, (Object) value);
  }

  @Override
  public JMSProducer setProperty(String name, int value) {
    return setProperty(name, (Object) value);
  }

  @Override
  public JMSProducer setProperty(String name, long value) {
    return setProperty(name, (Object) value);
  }

  @Override
  public JMSProducer setProperty(String name, float value) {
    return setProperty(name, (Object) value);
  }

  @Override
  public JMSProducer setProperty(String name, double value) {
    return setProperty(name, (Object) value);
  }

  @Override
  public JMSProducer setProperty(String name, String value) {
    return setProperty(name, (Object) value);
  }

  @Override
  public JMSProducer setProperty(String name, Object value) {
    Unchecked.run(() -> template.setObjectProperty(name, value));
    return this;
  }

  @Override
  public boolean getBooleanProperty(String name) {
    return Unchecked.call(() -> template.getBooleanProperty(name));
  }

  @Override
  public byte getByteProperty(String name) {
    return Unchecked.call(() -> template.getByteProperty(name));
  }

  @Override
  public short getShortProperty(String name) {
    return Unchecked.call(() -> template.getShortProperty(name));
  }

  @Override
  public int getIntProperty(String name) {
    return Unchecked.call(() -> template.getIntProperty(name));
  }

  @Override
  public long getLongProperty(String name) {
    return Unchecked.call(() -> template.getLongProperty(name));
  }

  @Override
  public float getFloatProperty(String name) {
    return Unchecked.call(() -> template.getFloatProperty(name));
  }

  @Override
  public double getDoubleProperty(String name) {
    return Unchecked.call(() -> template.getDoubleProperty(name));
  }

  @Override
  public String getStringProperty(String name) {
    return Unchecked.call(() -> template.getStringProperty(name));
  }

  @Override
  public Object getObjectProperty(String name) {
    return template.getObjectProperty(name);
  }

  @Override
  public boolean propertyExists(String name) {
    return template.propertyExists(name);
  }

  @Override
  public Set<String> getPropertyNames() {
    return Collections.unmodifiableSet(template.properties().keySet());
  }

  @Override
  public JMSProducer clearProperties() {
    template.clearProperties();
    return this;
  }

  @Override
  public String getJMSCorrelationID() {
    return template.getJMSCorrelationID();
  }

  @Override
  public JMSProducer setJMSCorrelationID(String correlationId) {
    template.setJMSCorrelationID(correlationId);
    return this;
  }

  @Override
  public byte[] getJMSCorrelationIDAsBytes() {
    return template.getJMSCorrelationIDAsBytes();
  }

  @Override
  public JMSProducer setJMSCorrelationIDAsBytes(byte[] correlationId) {
    template.setJMSCorrelationIDAsBytes(correlationId);
    return this;
  }

  @Override
  public String getJMSType() {
    return template.getJMSType();
  }

  @Override
  public JMSProducer setJMSType(String type) {
    template.setJMSType(type);
    return this;
  }

  @Override
  public Destination getJMSReplyTo() {
    return template.getJMSReplyTo();
  }

  @Override
  public JMSProducer setJMSReplyTo(Destination replyTo) {
    template.setJMSReplyTo(replyTo);
    return this;
  }
}
