package io.github.postern.postern.jms;

import jakarta.jms.ConnectionConsumer;
import jakarta.jms.ConnectionMetaData;
import jakarta.jms.Destination;
import jakarta.jms.ExceptionListener;
import jakarta.jms.IllegalStateException;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.JMSException;
import jakarta.jms.Queue;
import jakarta.jms.QueueConnection;
import jakarta.jms.QueueSession;
import jakarta.jms.ServerSessionPool;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import jakarta.jms.TopicConnection;
import jakarta.jms.TopicSession;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.stream.Stream;

/**
 * A JMS connection. It is a row in the database, not a socket, so it outlives any gateway.
 *
 * <p>One lock guards the flow of messages to all its sessions. It is never held during a request or
 * a listener.
 */
final class PosternConnection implements QueueConnection, TopicConnection {
  private final Clients clients;
  private final Client client;
  private final Domain domain;
  private final Heartbeat heartbeat;
  private final Leases leases;
  private final Decoder decoder;
  private final Sources sources;
  private final Lock lock = new ReentrantLock();
  private final SharedFeeds sharedFeeds = new SharedFeeds(this);
  private final Attachments attachments = new Attachments(this);
  private final Temporaries temporaries = new Temporaries(this);
  private final List<PosternSession> sessions = new CopyOnWriteArrayList<>();
  private final List<PosternConnectionConsumer> connectionConsumers = new CopyOnWriteArrayList<>();
  private final AtomicReference<JMSException> loss = new AtomicReference<>();
  private final Object closeLock = new Object();
  private final Object reportLock = new Object();

  private volatile String clientId;
  private volatile ExceptionListener exceptionListener;
  private volatile boolean used;
  private volatile boolean started;
  private volatile boolean closing;
  private volatile boolean closed;

  private PosternConnection(Clients clients, Client client, Domain domain) throws JMSException {
    this.clients = clients;
    this.client = client;
    this.domain = domain;
    heartbeat = new Heartbeat(client);
    leases = new Leases(client);
    decoder = new Decoder(this, new AllowList(client.options().allowedClasses()));
    sources = new Sources(this);
  }

  /** The client ID may be null. */
  static PosternConnection open(Clients clients, Options options, String clientId, Domain domain)
      throws JMSException {
    Client client = clients.acquire(options);
    PosternConnection connection;
    try {
      connection = new PosternConnection(clients, client, domain);
    } catch (JMSException e) {
      clients.release(client);
      throw e;
    }
    connection.heartbeat.start(connection.leases, connection::lose);
    if (clientId != null) {
      try {
        connection.setClientID(clientId);
      } catch (JMSException e) {
        connection.close();
        throw e;
      }
    }
    return connection;
  }

  String id() {
    return heartbeat.id();
  }

  String clientId() {
    return clientId;
  }

  Client client() {
    return client;
  }

  Lock lock() {
    return lock;
  }

  Leases leases() {
    return leases;
  }

  Decoder decoder() {
    return decoder;
  }

  Sources sources() {
    return sources;
  }

  SharedFeeds sharedFeeds() {
    return sharedFeeds;
  }

  Attachments attachments() {
    return attachments;
  }

  Temporaries temporaries() {
    return temporaries;
  }

  boolean isStarted() {
    return started && !isEnding();
  }

  boolean isLost() {
    return loss.get() != null;
  }

  boolean isEnding() {
    return closing || isLost();
  }

  void checkOpen() throws IllegalStateException {
    if (closed) {
      throw new IllegalStateException("the connection is closed");
    }
    checkNotLost();
  }

  void checkNotLost() throws IllegalStateException {
    JMSException cause = loss.get();
    if (cause != null) {
      throw Problems.causedBy(
          cause,
          new IllegalStateException(
              "the connection is lost; close it and create another: " + cause.getMessage(),
              Problems.CONNECTION_LOST));
    }
  }

  /** Fails the whole connection, and reports that once. */
  void lose(JMSException cause) {
    if (!closed && loss.compareAndSet(null, cause)) {
      heartbeat.stop();
      gates().forEach(Gate::wake);
      report(cause);
    }
  }

  /** Tells the ExceptionListener, on a thread from which it is free to close the connection. */
  void report(JMSException e) {
    ExceptionListener listener = exceptionListener;
    if (closing) {
      return;
    }
    if (listener == null) {
      Log.warn("the connection has a failure, and no ExceptionListener", e);
      return;
    }
    Threads.startListener(
        () -> {
          synchronized (reportLock) {
            listener.onException(e);
          }
        });
  }

  void forget(PosternSession session) {
    sessions.remove(session);
  }

  void forget(PosternConnectionConsumer consumer) {
    connectionConsumers.remove(consumer);
  }

  private List<Gate> gates() {
    return Stream.concat(
            sessions.stream().map(PosternSession::gate),
            connectionConsumers.stream().map(PosternConnectionConsumer::gate))
        .toList();
  }

  /** Checks that the connection is open, and makes it too late for a client ID. */
  private void use() throws IllegalStateException {
    checkOpen();
    used = true;
  }

  @Override
  public String getClientID() throws JMSException {
    checkOpen();
    return clientId;
  }

  @Override
  public void setClientID(String clientId) throws JMSException {
    checkOpen();
    if (used) {
      throw new IllegalStateException(
          "a client ID can be set only once, before the connection is used");
    }
    if (clientId == null || clientId.isEmpty()) {
      throw new InvalidClientIDException("a client ID cannot be null or empty");
    }
    heartbeat.setClientId(clientId);
    this.clientId = clientId;
    used = true;
  }

  @Override
  public ConnectionMetaData getMetaData() throws JMSException {
    checkOpen();
    return MetaData.INSTANCE;
  }

  @Override
  public ExceptionListener getExceptionListener() throws JMSException {
    checkOpen();
    return exceptionListener;
  }

  @Override
  public void setExceptionListener(ExceptionListener listener) throws JMSException {
    checkOpen();
    exceptionListener = listener;
  }

  @Override
  public void start() throws JMSException {
    use();
    started = true;
    gates().forEach(Gate::wake);
  }

  @Override
  public void stop() throws JMSException {
    use();
    for (PosternSession session : sessions) {
      session.checkNotInListener();
    }
    started = false;
    gates().forEach(Gate::drain);
  }

  @Override
  public void close() throws JMSException {
    for (PosternSession session : sessions) {
      session.checkMayClose();
    }
    synchronized (closeLock) {
      if (closed) {
        return;
      }
      closing = true;
      // Listeners that are still running keep the use of the whole connection.
      gates().forEach(Gate::close);
      gates().forEach(Gate::drain);
      connectionConsumers.forEach(PosternConnectionConsumer::close);
      for (PosternSession session : sessions) {
        session.close();
      }
      closed = true;
      heartbeat.end();
      clients.release(client);
    }
  }

  PosternSession openSession(int mode, Domain sessionDomain) throws JMSException {
    use();
    PosternSession session =
        new PosternSession(this, PosternSession.checkMode(mode), sessionDomain);
    sessions.add(session);
    return session;
  }

  private static int modeOf(boolean transacted, int acknowledgeMode) throws JMSException {
    if (!transacted && acknowledgeMode == Session.SESSION_TRANSACTED) {
      throw new JMSException(
          "a session that is not transacted cannot have the mode SESSION_TRANSACTED");
    }
    return transacted ? Session.SESSION_TRANSACTED : acknowledgeMode;
  }

  @Override
  public Session createSession() throws JMSException {
    return createSession(Session.AUTO_ACKNOWLEDGE);
  }

  @Override
  public Session createSession(int sessionMode) throws JMSException {
    return openSession(sessionMode, Domain.BOTH);
  }

  @Override
  public Session createSession(boolean transacted, int acknowledgeMode) throws JMSException {
    return openSession(modeOf(transacted, acknowledgeMode), Domain.BOTH);
  }

  @Override
  public QueueSession createQueueSession(boolean transacted, int acknowledgeMode)
      throws JMSException {
    return openSession(modeOf(transacted, acknowledgeMode), Domain.QUEUES);
  }

  @Override
  public TopicSession createTopicSession(boolean transacted, int acknowledgeMode)
      throws JMSException {
    return openSession(modeOf(transacted, acknowledgeMode), Domain.TOPICS);
  }

  @Override
  public ConnectionConsumer createConnectionConsumer(
      Destination destination, String selector, ServerSessionPool pool, int maxMessages)
      throws JMSException {
    return consume(destination, selector, Subscription.unnamed(false), pool, maxMessages);
  }

  @Override
  public ConnectionConsumer createConnectionConsumer(
      Queue queue, String selector, ServerSessionPool pool, int maxMessages) throws JMSException {
    return consume(queue, selector, Subscription.unnamed(false), pool, maxMessages);
  }

  @Override
  public ConnectionConsumer createConnectionConsumer(
      Topic topic, String selector, ServerSessionPool pool, int maxMessages) throws JMSException {
    return consume(topic, selector, Subscription.unnamed(false), pool, maxMessages);
  }

  @Override
  public ConnectionConsumer createSharedConnectionConsumer(
      Topic topic, String name, String selector, ServerSessionPool pool, int maxMessages)
      throws JMSException {
    domain.require(Domain.TOPICS);
    return consume(topic, selector, Subscription.shared(name), pool, maxMessages);
  }

  @Override
  public ConnectionConsumer createDurableConnectionConsumer(
      Topic topic, String name, String selector, ServerSessionPool pool, int maxMessages)
      throws JMSException {
    domain.require(Domain.TOPICS);
    return consume(topic, selector, Subscription.durable(name, false), pool, maxMessages);
  }

  @Override
  public ConnectionConsumer createSharedDurableConnectionConsumer(
      Topic topic, String name, String selector, ServerSessionPool pool, int maxMessages)
      throws JMSException {
    domain.require(Domain.TOPICS);
    return consume(topic, selector, Subscription.sharedDurable(name), pool, maxMessages);
  }

  private ConnectionConsumer consume(
      Destination destination,
      String selector,
      Subscription subscription,
      ServerSessionPool pool,
      int maxMessages)
      throws JMSException {
    use();
    if (pool == null || maxMessages < 1) {
      throw new JMSException("a ConnectionConsumer needs a pool, and a maxMessages of 1 or more");
    }
    Feed.Query query =
        sources.attach(
            PosternDestination.of(destination), client.checkSelector(selector), subscription);
    var consumer = new PosternConnectionConsumer(this, query, pool, maxMessages);
    connectionConsumers.add(consumer);
    consumer.start();
    return consumer;
  }
}
