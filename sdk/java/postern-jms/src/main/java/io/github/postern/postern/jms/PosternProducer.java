package io.github.postern.postern.jms;

import jakarta.jms.CompletionListener;
import jakarta.jms.Destination;
import jakarta.jms.IllegalStateException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.QueueSender;
import jakarta.jms.Topic;
import jakarta.jms.TopicPublisher;

/**
 * A producer, for one destination or for any. Messages get IDs and timestamps whatever the hints.
 */
final class PosternProducer implements QueueSender, TopicPublisher {
  private final PosternSession session;

  /** Null if each send names one. */
  private final PosternDestination destination;

  private SendOptions options = SendOptions.DEFAULTS;
  private boolean disableMessageId;
  private boolean disableTimestamp;
  private volatile boolean closed;

  PosternProducer(PosternSession session, PosternDestination destination) {
    this.session = session;
    this.destination = destination;
  }

  private void checkOpen() throws IllegalStateException {
    if (closed) {
      throw new IllegalStateException("the producer is closed");
    }
    session.checkOpen();
  }

  private PosternDestination own() throws JMSException {
    checkOpen();
    if (destination == null) {
      throw new UnsupportedOperationException(
          "the producer has no destination; name one in the send");
    }
    return destination;
  }

  private PosternDestination named(Destination named) throws JMSException {
    checkOpen();
    if (destination != null) {
      throw new UnsupportedOperationException(
          "the producer is for " + destination + ", so a send cannot name a destination");
    }
    return PosternDestination.of(named);
  }

  private SendOptions with(int deliveryMode, int priority, long timeToLive) throws JMSException {
    return options.withDeliveryMode(deliveryMode).withPriority(priority).withTimeToLive(timeToLive);
  }

  private static CompletionListener required(CompletionListener listener) {
    if (listener == null) {
      throw new IllegalArgumentException("the CompletionListener is null");
    }
    return listener;
  }

  @Override
  public void send(Message message) throws JMSException {
    session.send(own(), message, options, null);
  }

  @Override
  public void send(Message message, int deliveryMode, int priority, long timeToLive)
      throws JMSException {
    session.send(own(), message, with(deliveryMode, priority, timeToLive), null);
  }

  @Override
  public void send(Destination destination, Message message) throws JMSException {
    session.send(named(destination), message, options, null);
  }

  @Override
  public void send(
      Destination destination, Message message, int deliveryMode, int priority, long timeToLive)
      throws JMSException {
    session.send(named(destination), message, with(deliveryMode, priority, timeToLive), null);
  }

  @Override
  public void send(Message message, CompletionListener listener) throws JMSException {
    session.send(own(), message, options, required(listener));
  }

  @Override
  public void send(
      Message message, int deliveryMode, int priority, long timeToLive, CompletionListener listener)
      throws JMSException {
    session.send(own(), message, with(deliveryMode, priority, timeToLive), required(listener));
  }

  @Override
  public void send(Destination destination, Message message, CompletionListener listener)
      throws JMSException {
    session.send(named(destination), message, options, required(listener));
  }

  @Override
  public void send(
      Destination destination,
      Message message,
      int deliveryMode,
      int priority,
      long timeToLive,
      CompletionListener listener)
      throws JMSException {
    session.send(
        named(destination), message, with(deliveryMode, priority, timeToLive), required(listener));
  }

  @Override
  public void send(Queue queue, Message message) throws JMSException {
    send((Destination) queue, message);
  }

  @Override
  public void send(Queue queue, Message message, int deliveryMode, int priority, long timeToLive)
      throws JMSException {
    send((Destination) queue, message, deliveryMode, priority, timeToLive);
  }

  @Override
  public void publish(Message message) throws JMSException {
    send(message);
  }

  @Override
  public void publish(Message message, int deliveryMode, int priority, long timeToLive)
      throws JMSException {
    send(message, deliveryMode, priority, timeToLive);
  }

  @Override
  public void publish(Topic topic, Message message) throws JMSException {
    send(topic, message);
  }

  @Override
  public void publish(Topic topic, Message message, int deliveryMode, int priority, long timeToLive)
      throws JMSException {
    send(topic, message, deliveryMode, priority, timeToLive);
  }

  @Override
  public Destination getDestination() throws JMSException {
    checkOpen();
    return destination;
  }

  @Override
  public Queue getQueue() throws JMSException {
    return (Queue) getDestination();
  }

  @Override
  public Topic getTopic() throws JMSException {
    return (Topic) getDestination();
  }

  @Override
  public boolean getDisableMessageID() throws JMSException {
    checkOpen();
    return disableMessageId;
  }

  @Override
  public void setDisableMessageID(boolean value) throws JMSException {
    checkOpen();
    disableMessageId = value;
  }

  @Override
  public boolean getDisableMessageTimestamp() throws JMSException {
    checkOpen();
    return disableTimestamp;
  }

  @Override
  public void setDisableMessageTimestamp(boolean value) throws JMSException {
    checkOpen();
    disableTimestamp = value;
  }

  @Override
  public int getDeliveryMode() throws JMSException {
    checkOpen();
    return options.deliveryMode();
  }

  @Override
  public void setDeliveryMode(int deliveryMode) throws JMSException {
    checkOpen();
    options = options.withDeliveryMode(deliveryMode);
  }

  @Override
  public int getPriority() throws JMSException {
    checkOpen();
    return options.priority();
  }

  @Override
  public void setPriority(int priority) throws JMSException {
    checkOpen();
    options = options.withPriority(priority);
  }

  @Override
  public long getTimeToLive() throws JMSException {
    checkOpen();
    return options.timeToLive();
  }

  @Override
  public void setTimeToLive(long timeToLive) throws JMSException {
    checkOpen();
    options = options.withTimeToLive(timeToLive);
  }

  @Override
  public long getDeliveryDelay() throws JMSException {
    checkOpen();
    return options.deliveryDelay();
  }

  @Override
  public void setDeliveryDelay(long deliveryDelay) throws JMSException {
    checkOpen();
    options = options.withDeliveryDelay(deliveryDelay);
  }

  @Override
  public void close() throws JMSException {
    session.completions().awaitAll();
    closed = true;
  }
}
