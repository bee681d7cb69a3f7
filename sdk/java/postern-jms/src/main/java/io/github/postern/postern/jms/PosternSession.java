package io.github.postern.postern.jms;

import jakarta.jms.BytesMessage;
import jakarta.jms.CompletionListener;
import jakarta.jms.Destination;
import jakarta.jms.IllegalStateException;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageFormatException;
import jakarta.jms.MessageListener;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import jakarta.jms.QueueReceiver;
import jakarta.jms.QueueSender;
import jakarta.jms.QueueSession;
import jakarta.jms.StreamMessage;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import jakarta.jms.TopicPublisher;
import jakarta.jms.TopicSession;
import jakarta.jms.TopicSubscriber;
import jakarta.jms.TransactionRolledBackException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.stream.Stream;

/** A JMS session. The gateway knows nothing of it: its state is in this process. */
final class PosternSession implements QueueSession, TopicSession {
  private final PosternConnection connection;
  private final int mode;
  private final Domain domain;
  private final Ledger ledger;
  private final Gate gate;
  private final Dispatcher dispatcher;
  private final Completions completions = new Completions();

  /** Null unless the session is transacted. */
  private final Transaction transaction;

  /** What a {@code ConnectionConsumer} has left for {@link #run}. */
  private final Deque<Delivery> loaded = new ConcurrentLinkedDeque<>();

  private final Object closeLock = new Object();
  private volatile MessageListener listener;
  private volatile boolean closed;

  PosternSession(PosternConnection connection, int mode, Domain domain) {
    this.connection = connection;
    this.mode = mode;
    this.domain = domain;
    ledger = new Ledger(mode, connection.leases());
    gate = new Gate(connection, ledger);
    dispatcher = new Dispatcher(this, connection, mode, ledger, gate);
    transaction = mode == SESSION_TRANSACTED ? new Transaction(connection.client()) : null;
  }

  static int checkMode(int mode) throws JMSException {
    return switch (mode) {
      case AUTO_ACKNOWLEDGE, CLIENT_ACKNOWLEDGE, DUPS_OK_ACKNOWLEDGE, SESSION_TRANSACTED -> mode;
      default -> throw new JMSException(mode + " is not one of the four session modes");
    };
  }

  PosternConnection connection() {
    return connection;
  }

  Gate gate() {
    return gate;
  }

  Dispatcher dispatcher() {
    return dispatcher;
  }

  Completions completions() {
    return completions;
  }

  void checkOpen() throws IllegalStateException {
    if (closed) {
      throw new IllegalStateException("the session is closed");
    }
    connection.checkOpen();
  }

  private void checkOpenFor(Domain needed) throws IllegalStateException {
    checkOpen();
    domain.require(needed);
  }

  void checkNotInListener() throws IllegalStateException {
    if (gate.isInListener()) {
      throw new IllegalStateException(
          "a MessageListener cannot close its own session, or stop or close its connection; use another thread");
    }
  }

  void checkMayClose() throws IllegalStateException {
    checkNotInListener();
    completions.checkNotInListener();
  }

  /** Returns when the message is stored, or at once if there is a listener or a transaction. */
  void send(
      PosternDestination destination,
      Message message,
      SendOptions options,
      CompletionListener async)
      throws JMSException {
    if (message == null) {
      throw new MessageFormatException("the message is null");
    }
    String publisher =
        destination instanceof Topic ? connection.sources().publisherOf(transaction != null) : null;
    Map<String, Object> fields = Encoder.encode(message, publisher);
    if (transaction != null) {
      transaction.add(destination, options, fields, message);
      if (async != null) {
        completions.add(() -> {}, message, async, 0);
      }
      return;
    }
    Outgoing outgoing = Outgoing.immediate(destination, options, fields);
    if (async == null) {
      outgoing.confirm(message, connection.client().send(outgoing));
    } else {
      CompletableFuture<JsonObject> answer = connection.client().sendAsync(outgoing);
      completions.add(
          () -> outgoing.confirm(message, Problems.await(answer)),
          message,
          async,
          outgoing.bytes());
    }
  }

  /**
   * Acknowledges all that the session has delivered, if its mode leaves that to the application.
   */
  void acknowledge() throws JMSException {
    checkOpen();
    if (mode == CLIENT_ACKNOWLEDGE) {
      connection.leases().ackAll(ledger.takeAll());
      connection.attachments().detachUnused();
    }
  }

  @Override
  public void commit() throws JMSException {
    checkTransacted();
    completions.awaitAll();
    List<Delivery> received = ledger.takeAll();
    try {
      transaction.commit(Delivery.receipts(received));
    } catch (JMSException e) {
      try {
        handBack(received, "the commit failed: " + e.getMessage());
      } catch (JMSException also) {
        e.addSuppressed(also);
      }
      if (Problems.isUncertain(e)) {
        throw e;
      }
      throw Problems.causedBy(
          e,
          new TransactionRolledBackException(
              "the transaction was rolled back: " + e.getMessage(), e.getErrorCode()));
    }
    connection.leases().letGo(received);
    connection.attachments().detachUnused();
  }

  @Override
  public void rollback() throws JMSException {
    checkTransacted();
    completions.awaitAll();
    transaction.discard();
    handBack("the transaction was rolled back");
  }

  private void checkTransacted() throws IllegalStateException {
    checkOpen();
    if (transaction == null) {
      throw new IllegalStateException("the session is not transacted");
    }
  }

  @Override
  public void recover() throws JMSException {
    checkOpen();
    if (transaction != null) {
      throw new IllegalStateException("the session is transacted; use rollback");
    }
    handBack("the session was recovered");
  }

  /** Has all that is unsettled delivered again, in its order and before anything newer. */
  void handBack(String reason) throws JMSException {
    if (ledger.size() > 0) {
      handBack(List.of(), reason);
    }
  }

  private void handBack(List<Delivery> taken, String reason) throws JMSException {
    gate.whilePaused(
        () -> {
          List<Delivery> all = new ArrayList<>(taken);
          all.addAll(ledger.takeAll());
          connection.leases().nack(all, reason);
        });
    connection.attachments().detachUnused();
  }

  @Override
  public void close() throws JMSException {
    checkMayClose();
    synchronized (closeLock) {
      if (closed) {
        return;
      }
      gate.close();
      gate.drain();
      completions.awaitAll();
      closed = true;
      connection.leases().release(unload());
      try {
        handBack("the session was closed");
      } catch (JMSException e) {
        Log.warn(
            "cannot hand back a closed session's messages, which will come again when their leases end",
            e);
      }
      gate.inboxes().forEach(this::close);
      ledger.awaitAcks();
      connection.attachments().detachUnused();
      connection.forget(this);
    }
  }

  /** Closes a consumer. What it has delivered stays with the session. */
  void close(Inbox inbox) {
    if (gate.close(inbox)) {
      ledger.awaitAcks();
      connection.attachments().release(inbox.query.source());
      connection.attachments().detachUnused();
    }
  }

  void load(List<Delivery> deliveries) {
    loaded.addAll(deliveries);
  }

  List<Delivery> unload() {
    return Stream.generate(loaded::poll).takeWhile(Objects::nonNull).toList();
  }

  @Override
  public void run() {
    for (Delivery delivery = loaded.poll(); delivery != null; delivery = loaded.poll()) {
      MessageListener target = listener;
      if (target == null) {
        Log.warn("a ServerSession's session has no MessageListener");
      }
      if (target == null || !dispatcher.deliver(delivery, target)) {
        loaded.addFirst(delivery);
        connection.leases().release(unload());
      }
    }
  }

  @Override
  public MessageListener getMessageListener() throws JMSException {
    checkOpen();
    return listener;
  }

  @Override
  public void setMessageListener(MessageListener listener) throws JMSException {
    checkOpen();
    this.listener = listener;
  }

  @Override
  public boolean getTransacted() throws JMSException {
    checkOpen();
    return transaction != null;
  }

  @Override
  public int getAcknowledgeMode() throws JMSException {
    checkOpen();
    return mode;
  }

  @Override
  public Message createMessage() throws JMSException {
    checkOpen();
    return new PosternMessage();
  }

  @Override
  public BytesMessage createBytesMessage() throws JMSException {
    checkOpen();
    return new PosternBytesMessage();
  }

  @Override
  public MapMessage createMapMessage() throws JMSException {
    checkOpen();
    return new PosternMapMessage();
  }

  @Override
  public StreamMessage createStreamMessage() throws JMSException {
    checkOpen();
    return new PosternStreamMessage();
  }

  @Override
  public ObjectMessage createObjectMessage() throws JMSException {
    return createObjectMessage(null);
  }

  @Override
  public ObjectMessage createObjectMessage(Serializable object) throws JMSException {
    checkOpen();
    ObjectMessage message = new PosternObjectMessage();
    message.setObject(object);
    return message;
  }

  @Override
  public TextMessage createTextMessage() throws JMSException {
    return createTextMessage(null);
  }

  @Override
  public TextMessage createTextMessage(String text) throws JMSException {
    checkOpen();
    return new PosternTextMessage(text);
  }

  @Override
  public Queue createQueue(String name) throws JMSException {
    checkOpenFor(Domain.QUEUES);
    return PosternDestination.queue(name, connection);
  }

  @Override
  public Topic createTopic(String name) throws JMSException {
    checkOpenFor(Domain.TOPICS);
    return PosternDestination.topic(name, connection);
  }

  @Override
  public TemporaryQueue createTemporaryQueue() throws JMSException {
    checkOpenFor(Domain.QUEUES);
    return connection.temporaries().createQueue();
  }

  @Override
  public TemporaryTopic createTemporaryTopic() throws JMSException {
    checkOpenFor(Domain.TOPICS);
    return connection.temporaries().createTopic();
  }

  @Override
  public PosternProducer createProducer(Destination destination) throws JMSException {
    checkOpen();
    return new PosternProducer(
        this, destination == null ? null : PosternDestination.of(destination));
  }

  @Override
  public QueueSender createSender(Queue queue) throws JMSException {
    return createProducer(queue);
  }

  @Override
  public TopicPublisher createPublisher(Topic topic) throws JMSException {
    return createProducer(topic);
  }

  @Override
  public QueueBrowser createBrowser(Queue queue) throws JMSException {
    return createBrowser(queue, null);
  }

  @Override
  public QueueBrowser createBrowser(Queue queue, String selector) throws JMSException {
    checkOpenFor(Domain.QUEUES);
    return PosternBrowser.open(this, PosternDestination.of(queue), selector);
  }

  private PosternConsumer consume(
      Destination destination, String selector, Subscription subscription) throws JMSException {
    checkOpen();
    PosternDestination own = PosternDestination.of(destination);
    String checked = connection.client().checkSelector(selector);
    Feed.Query query = connection.sources().attach(own, checked, subscription);
    Inbox inbox = gate.open(query, connection.client().options().prefetch());
    return new PosternConsumer(this, inbox, own, checked, subscription.noLocal());
  }

  @Override
  public PosternConsumer createConsumer(Destination destination) throws JMSException {
    return createConsumer(destination, null);
  }

  @Override
  public PosternConsumer createConsumer(Destination destination, String selector)
      throws JMSException {
    return createConsumer(destination, selector, false);
  }

  @Override
  public PosternConsumer createConsumer(Destination destination, String selector, boolean noLocal)
      throws JMSException {
    return consume(destination, selector, Subscription.unnamed(noLocal));
  }

  @Override
  public QueueReceiver createReceiver(Queue queue) throws JMSException {
    return createConsumer(queue);
  }

  @Override
  public QueueReceiver createReceiver(Queue queue, String selector) throws JMSException {
    return createConsumer(queue, selector);
  }

  @Override
  public TopicSubscriber createSubscriber(Topic topic) throws JMSException {
    return createConsumer(topic);
  }

  @Override
  public TopicSubscriber createSubscriber(Topic topic, String selector, boolean noLocal)
      throws JMSException {
    return createConsumer(topic, selector, noLocal);
  }

  @Override
  public PosternConsumer createSharedConsumer(Topic topic, String name) throws JMSException {
    return createSharedConsumer(topic, name, null);
  }

  @Override
  public PosternConsumer createSharedConsumer(Topic topic, String name, String selector)
      throws JMSException {
    checkOpenFor(Domain.TOPICS);
    return consume(topic, selector, Subscription.shared(name));
  }

  @Override
  public PosternConsumer createDurableConsumer(Topic topic, String name) throws JMSException {
    return createDurableConsumer(topic, name, null, false);
  }

  @Override
  public PosternConsumer createDurableConsumer(
      Topic topic, String name, String selector, boolean noLocal) throws JMSException {
    checkOpenFor(Domain.TOPICS);
    return consume(topic, selector, Subscription.durable(name, noLocal));
  }

  @Override
  public TopicSubscriber createDurableSubscriber(Topic topic, String name) throws JMSException {
    return createDurableConsumer(topic, name);
  }

  @Override
  public TopicSubscriber createDurableSubscriber(
      Topic topic, String name, String selector, boolean noLocal) throws JMSException {
    return createDurableConsumer(topic, name, selector, noLocal);
  }

  @Override
  public PosternConsumer createSharedDurableConsumer(Topic topic, String name) throws JMSException {
    return createSharedDurableConsumer(topic, name, null);
  }

  @Override
  public PosternConsumer createSharedDurableConsumer(Topic topic, String name, String selector)
      throws JMSException {
    checkOpenFor(Domain.TOPICS);
    return consume(topic, selector, Subscription.sharedDurable(name));
  }

  @Override
  public void unsubscribe(String name) throws JMSException {
    checkOpenFor(Domain.TOPICS);
    connection.sources().unsubscribe(name);
  }
}
