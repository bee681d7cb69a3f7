package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.github.postern.postern.jms.PosternConnectionFactory;
import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageListener;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;

/**
 * Gives each test a started connection, a session, and a queue and a topic of its own. A § in a
 * test is a section of the Jakarta Messaging 3.1 specification.
 */
abstract class JmsFixture {
  /** Only a failing test waits this long. */
  static final long PATIENCE_MS = 20_000;

  final String name = "t" + UUID.randomUUID();
  final PosternConnectionFactory factory = Postern.factory();
  Connection connection;
  Session session;
  Queue queue;
  Topic topic;

  private final List<AutoCloseable> opened = new CopyOnWriteArrayList<>();

  interface Step<T> {
    void run(T value) throws Exception;
  }

  @BeforeEach
  final void open() throws JMSException {
    connection = connect(null);
    session = connection.createSession();
    queue = session.createQueue(name);
    topic = session.createTopic(name);
  }

  @AfterEach
  final void closeAll() throws Exception {
    for (AutoCloseable closeable : opened) {
      closeable.close();
    }
  }

  final <T extends AutoCloseable> T closeLater(T closeable) {
    opened.add(closeable);
    return closeable;
  }

  /** Returns another started connection. The client ID may be null. */
  final Connection connect(String clientId) throws JMSException {
    Connection another = closeLater(factory.createConnection());
    if (clientId != null) {
      another.setClientID(clientId);
    }
    another.start();
    return another;
  }

  final JMSContext context(int mode) {
    return closeLater(factory.createContext(mode));
  }

  final void send(Destination destination, String... texts) throws JMSException {
    send(session, destination, texts);
  }

  /** Each text is also the property "text", for selectors. */
  static void send(Session session, Destination destination, String... texts) throws JMSException {
    MessageProducer producer = session.createProducer(destination);
    for (String text : texts) {
      Message message = session.createTextMessage(text);
      message.setStringProperty("text", text);
      producer.send(message);
    }
  }

  @SuppressWarnings("unchecked") // A message must arrive as the kind that was sent.
  final <M extends Message> M roundTrip(M message) throws JMSException {
    session.createProducer(queue).send(message);
    try (MessageConsumer consumer = session.createConsumer(queue)) {
      return (M) next(consumer);
    }
  }

  static Message next(MessageConsumer consumer) throws JMSException {
    Message message = consumer.receive(PATIENCE_MS);
    assertThat(message).as("the next message").isNotNull();
    return message;
  }

  /** Returns the texts of all that the consumer can have now. */
  static List<String> drain(MessageConsumer consumer) throws JMSException {
    List<String> texts = new ArrayList<>();
    for (Message message = consumer.receiveNoWait();
        message != null;
        message = consumer.receiveNoWait()) {
      texts.add(text(message));
    }
    return texts;
  }

  final List<String> drain(Queue source) throws JMSException {
    try (MessageConsumer consumer = session.createConsumer(source)) {
      return drain(consumer);
    }
  }

  static String text(Message message) throws JMSException {
    return message.getBody(String.class);
  }

  static int deliveryCount(Message message) throws JMSException {
    return message.getIntProperty("JMSXDeliveryCount");
  }

  static <T> T take(BlockingQueue<T> events) throws InterruptedException {
    T event = events.poll(PATIENCE_MS, TimeUnit.MILLISECONDS);
    assertThat(event).as("the next event").isNotNull();
    return event;
  }

  static BlockingQueue<Message> listen(MessageConsumer consumer) throws JMSException {
    BlockingQueue<Message> messages = new LinkedBlockingQueue<>();
    consumer.setMessageListener(messages::add);
    return messages;
  }

  /** Lets a listener throw checked exceptions undeclared, as one in Kotlin can. */
  static MessageListener listener(Step<Message> step) {
    return message -> {
      try {
        step.run(message);
      } catch (Exception e) {
        JmsFixture.<RuntimeException>rethrow(e);
      }
    };
  }

  @SuppressWarnings("unchecked") // The cast is erased, which is the point.
  private static <E extends Exception> void rethrow(Exception e) throws E {
    throw (E) e;
  }

  /** Runs the work on a new thread, and returns once that waits for something or has ended. */
  static <T> Future<T> blockedIn(Callable<T> work) {
    var task = new FutureTask<>(work);
    Thread thread = new Thread(task);
    thread.start();
    while (thread.getState() == Thread.State.RUNNABLE
        || thread.getState() == Thread.State.BLOCKED) {
      LockSupport.parkNanos(1_000_000);
    }
    return task;
  }

  static void assertAllThrow(Class<? extends Throwable> expected, ThrowingCallable... calls) {
    for (int i = 0; i < calls.length; i++) {
      assertThat(catchThrowable(calls[i]))
          .as("call %d of %d", i + 1, calls.length)
          .isInstanceOf(expected);
    }
  }
}
