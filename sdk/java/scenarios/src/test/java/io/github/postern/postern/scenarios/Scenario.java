package io.github.postern.postern.scenarios;

import static org.assertj.core.api.Assertions.assertThat;

import io.github.postern.postern.jms.PosternConnectionFactory;
import io.github.postern.postern.testkit.Cluster;
import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageListener;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.net.http.HttpResponse;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;

/** Gives each test two queues of its own, and messages that carry a number. */
abstract class Scenario {
  static final Cluster CLUSTER = Cluster.shared();
  static final String URL = CLUSTER.gateway().url();

  /** Only a failing test waits this long. */
  static final long PATIENCE_MS = 60_000;

  final String name = "t" + UUID.randomUUID();

  /** On the gateway that is never killed, with the default options. */
  Session session;

  Queue input;
  Queue output;

  private final List<Connection> connections = new CopyOnWriteArrayList<>();
  private final List<Throwable> failures = new CopyOnWriteArrayList<>();

  interface Handler {
    void handle(Message message) throws Exception;
  }

  interface Work {
    void run() throws Exception;
  }

  @BeforeEach
  final void open() throws JMSException {
    session = connect(URL).createSession();
    input = session.createQueue(name);
    output = session.createQueue(name + ".out");
  }

  @AfterEach
  final void closeAndCheck() throws JMSException {
    for (Connection connection : connections) {
      connection.close();
    }
    assertThat(failures).as("failures on other threads").isEmpty();
  }

  /** Returns a started connection. Whatever reaches its exception listener fails the test. */
  final Connection connect(String urls) throws JMSException {
    Connection connection = new PosternConnectionFactory(urls).createConnection();
    connections.add(connection);
    connection.setExceptionListener(failures::add);
    connection.start();
    return connection;
  }

  final Connection connect(int prefetch) throws JMSException {
    return connect(URL + "?prefetch=" + prefetch);
  }

  /** Whatever the handler throws fails the test. */
  final MessageListener listener(Handler handler) {
    return message -> {
      try {
        handler.handle(message);
      } catch (Exception | AssertionError e) {
        failures.add(e);
      }
    };
  }

  final Future<?> inBackground(Work work) {
    FutureTask<Void> task =
        new FutureTask<>(
            () -> {
              work.run();
              return null;
            });
    new Thread(task).start();
    return task;
  }

  /** Sends the numbers from 0 on, in one transaction. */
  final void fill(Destination destination, int count) throws JMSException {
    try (Connection connection = connect(URL)) {
      Session sending = connection.createSession(Session.SESSION_TRANSACTED);
      send(sending, destination, upTo(count));
      sending.commit();
    }
  }

  static void send(Session session, Destination destination, List<Integer> numbers)
      throws JMSException {
    try (MessageProducer producer = session.createProducer(destination)) {
      for (int number : numbers) {
        producer.send(session.createTextMessage(Integer.toString(number)));
      }
    }
  }

  static List<Integer> upTo(int count) {
    return IntStream.range(0, count).boxed().toList();
  }

  static int number(Message message) throws JMSException {
    return Integer.parseInt(message.getBody(String.class));
  }

  static int deliveryCount(Message message) throws JMSException {
    return message.getIntProperty("JMSXDeliveryCount");
  }

  static Message next(MessageConsumer consumer) throws JMSException {
    Message message = consumer.receive(PATIENCE_MS);
    assertThat(message).as("the next message").isNotNull();
    return message;
  }

  /** Returns the numbers of a queue's next messages. */
  final List<Integer> receive(Queue queue, int count) throws JMSException {
    List<Integer> numbers = new ArrayList<>();
    try (MessageConsumer consumer = session.createConsumer(queue)) {
      while (numbers.size() < count) {
        numbers.add(number(next(consumer)));
      }
    }
    return numbers;
  }

  static <T> List<T> take(BlockingQueue<T> events, int count) throws InterruptedException {
    List<T> taken = new ArrayList<>();
    while (taken.size() < count) {
      T event = events.poll(PATIENCE_MS, TimeUnit.MILLISECONDS);
      assertThat(event).as("the event after %s", taken).isNotNull();
      taken.add(event);
    }
    return taken;
  }

  /** Unlike a receive, this also sees a message that is leased or dead. */
  static void assertEmpty(Queue queue) throws JMSException {
    assertThat(call("GET", "queues/" + queue.getQueueName(), ""))
        .contains("\"counts\":{\"ready\":0,\"scheduled\":0,\"leased\":0,\"dead\":0}");
  }

  /** Calls the HTTP API, which must agree. The path is what follows {@code /v1/}. */
  static String call(String method, String path, String body, String... headers) {
    HttpResponse<String> response = CLUSTER.gateway().call(method, "/v1/" + path, body, headers);
    assertThat(response.statusCode()).as(response.body()).isBetween(200, 299);
    return response.body();
  }
}
