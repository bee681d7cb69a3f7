package io.github.postern.postern.jms;

import jakarta.jms.BytesMessage;
import jakarta.jms.ConnectionMetaData;
import jakarta.jms.Destination;
import jakarta.jms.ExceptionListener;
import jakarta.jms.IllegalStateException;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import jakarta.jms.StreamMessage;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.io.Serializable;
import java.util.concurrent.atomic.AtomicInteger;

/** The simplified API's connection and session in one. */
final class PosternContext implements JMSContext {
  private final PosternConnection connection;

  /** How many open contexts share the connection. */
  private final AtomicInteger sharers;

  private final int mode;

  /** Created at its first use, since a client ID cannot be set afterwards. */
  private PosternSession session;

  private boolean autoStart = true;
  private volatile boolean closed;

  /** The mode must have been checked. */
  PosternContext(PosternConnection connection, AtomicInteger sharers, int mode) {
    this.connection = connection;
    this.sharers = sharers;
    this.mode = mode;
    sharers.incrementAndGet();
  }

  private PosternConnection connection() throws IllegalStateException {
    if (closed) {
      throw new IllegalStateException("the context is closed");
    }
    return connection;
  }

  synchronized PosternSession session() throws JMSException {
    if (session == null) {
      session = connection().openSession(mode, Domain.BOTH);
    }
    session.checkOpen();
    return session;
  }

  private JMSConsumer consumer(Unchecked.Call<PosternConsumer> create) {
    JMSConsumer consumer = new ContextConsumer(Unchecked.call(create));
    if (autoStart) {
      start();
    }
    return consumer;
  }

  @Override
  public JMSContext createContext(int sessionMode) {
    return Unchecked.call(
        () -> new PosternContext(connection(), sharers, PosternSession.checkMode(sessionMode)));
  }

  @Override
  public JMSProducer createProducer() {
    return new ContextProducer(Unchecked.call(this::session));
  }

  @Override
  public void close() {
    PosternSession opened;
    synchronized (this) {
      opened = session;
    }
    // A listener that is still running may use the context, so this holds no lock.
    if (opened != null) {
      Unchecked.run(opened::close);
    }
    synchronized (this) {
      if (closed) {
        return;
      }
      closed = true;
    }
    if (sharers.decrementAndGet() == 0) {
      Unchecked.run(connection::close);
    }
  }

  @Override
  public String getClientID() {
    return Unchecked.call(() -> connection().getClientID());
  }

  @Override
  public void setClientID(String clientId) {
    Unchecked.run(() -> connection().setClientID(clientId));
  }

  @Override
  public ConnectionMetaData getMetaData() {
    return Unchecked.call(() -> connection().getMetaData());
  }

  @Override
  public ExceptionListener getExceptionListener() {
    return Unchecked.call(() -> connection().getExceptionListener());
  }

  @Override
  public void setExceptionListener(ExceptionListener listener) {
    Unchecked.run(() -> connection().setExceptionListener(listener));
  }

  @Override
  public void start() {
    Unchecked.run(() -> connection().start());
  }

  @Override
  public void stop() {
    Unchecked.run(() -> connection().stop());
  }

  @Override
  public boolean getAutoStart() {
    Unchecked.run(this::connection);
    return autoStart;
  }

  @Override
  public void setAutoStart(boolean autoStart) {
    Unchecked.run(this::connection);
    this.autoStart = autoStart;
  }

  @Override
  public boolean getTransacted() {
    return getSessionMode() == SESSION_TRANSACTED;
  }

  @Override
  public int getSessionMode() {
    Unchecked.run(this::connection);
    return mode;
  }

  @Override
  public Message createMessage() {
    return Unchecked.call(() -> session().createMessage());
  }

  @Override
  public BytesMessage createBytesMessage() {
    return Unchecked.call(() -> session().createBytesMessage());
  }

  @Override
  public MapMessage createMapMessage() {
    return Unchecked.call(() -> session().createMapMessage());
  }

  @Override
  public StreamMessage createStreamMessage() {
    return Unchecked.call(() -> session().createStreamMessage());
  }

  @Override
  public ObjectMessage createObjectMessage() {
    return Unchecked.call(() -> session().createObjectMessage());
  }

  @Override
  public TextMessage createTextMessage() {
    return Unchecked.call(() -> session().createTextMessage());
  }

  @Override
  public ObjectMessage createObjectMessage(Serializable object) {
    return Unchecked.call(() -> session().createObjectMessage(object));
  }

  @Override
  public TextMessage createTextMessage(String text) {
    return Unchecked.call(() -> session().createTextMessage(text));
  }

  @Override
  public void commit() {
    Unchecked.run(() -> session().commit());
  }

  @Override
  public void rollback() {
    Unchecked.run(() -> session().rollback());
  }

  @Override
  public void recover() {
    Unchecked.run(() -> session().recover());
  }

  @Override
  public void acknowledge() {
    Unchecked.run(() -> session().acknowledge());
  }

  @Override
  public JMSConsumer createConsumer(Destination destination) {
    return consumer(() -> session().createConsumer(destination));
  }

  @Override
  public JMSConsumer createConsumer(Destination destination, String selector) {
    return consumer(() -> session().createConsumer(destination, selector));
  }

  @Override
  public JMSConsumer createConsumer(Destination destination, String selector, boolean noLocal) {
    return consumer(() -> session().createConsumer(destination, selector, noLocal));
  }

  @Override
  public JMSConsumer createDurableConsumer(Topic topic, String name) {
    return consumer(() -> session().createDurableConsumer(topic, name));
  }

  @Override
  public JMSConsumer createDurableConsumer(
      Topic topic, String name, String selector, boolean noLocal) {
    return consumer(() -> session().createDurableConsumer(topic, name, selector, noLocal));
  }

  @Override
  public JMSConsumer createSharedDurableConsumer(Topic topic, String name) {
    return consumer(() -> session().createSharedDurableConsumer(topic, name));
  }

  @Override
  public JMSConsumer createSharedDurableConsumer(Topic topic, String name, String selector) {
    return consumer(() -> session().createSharedDurableConsumer(topic, name, selector));
  }

  @Override
  public JMSConsumer createSharedConsumer(Topic topic, String name) {
    return consumer(() -> session().createSharedConsumer(topic, name));
  }

  @Override
  public JMSConsumer createSharedConsumer(Topic topic, String name, String selector) {
    return consumer(() -> session().createSharedConsumer(topic, name, selector));
  }

  @Override
  public void unsubscribe(String name) {
    Unchecked.run(() -> session().unsubscribe(name));
  }

  @Override
  public QueueBrowser createBrowser(Queue queue) {
    return Unchecked.call(() -> session().createBrowser(queue));
  }

  @Override
  public QueueBrowser createBrowser(Queue queue, String selector) {
    return Unchecked.call(() -> session().createBrowser(queue, selector));
  }

  @Override
  public Queue createQueue(String name) {
    return Unchecked.call(() -> session().createQueue(name));
  }

  @Override
  public Topic createTopic(String name) {
    return Unchecked.call(() -> session().createTopic(name));
  }

  @Override
  public TemporaryQueue createTemporaryQueue() {
    return Unchecked.call(() -> session().createTemporaryQueue());
  }

  @Override
  public TemporaryTopic createTemporaryTopic() {
    return Unchecked.call(() -> session().createTemporaryTopic());
  }
}
