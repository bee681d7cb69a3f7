package io.github.postern.postern.bench;

import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;

/** One workload on a new queue. This is the program under test, and it knows only JMS. */
final class Run {
  /** How long a consumer waits for more before it commits a batch that is not full. */
  private static final long LINGER_MS = 50;

  /** Messages a second, and microseconds of processor time a message. */
  record Result(double rate, double clientCpu, double serverCpu) {}

  private interface Work {
    void run() throws JMSException, InterruptedException;
  }

  private final Provider provider;
  private final Workload workload;
  private final boolean transacted;
  private final String queue = "bench." + UUID.randomUUID();
  private final Tally tally = new Tally();
  private final List<Connection> connections = new ArrayList<>();
  private final List<Thread> producers = new ArrayList<>();
  private final List<Thread> consumers = new ArrayList<>();
  private volatile boolean sending = true;
  private volatile boolean receiving = true;

  Run(Provider provider, Workload workload) {
    this.provider = provider;
    this.workload = workload;
    transacted = workload == Workload.TRANSACTED;
  }

  /** Sends for the given time. The clock runs until the last message has been consumed. */
  Result measure(Duration duration) throws JMSException, InterruptedException {
    for (int i = 0; i < workload.clients; i++) {
      addConsumer();
      addProducer();
    }
    long clientCpu = Cpu.ofThisProcess();
    long serverCpu = Cpu.ofTree(provider.server());
    long start = System.nanoTime();
    consumers.forEach(Thread::start);
    producers.forEach(Thread::start);
    Thread.sleep(duration.toMillis());
    sending = false;
    join(producers);
    double messages = tally.awaitAll();
    double seconds = (System.nanoTime() - start) / 1e9;

    receiving = false;
    join(consumers);
    closeConnections();
    Cpu.awaitIdle(provider.server());
    Result result =
        new Result(
            messages / seconds,
            (Cpu.ofThisProcess() - clientCpu) / messages,
            (Cpu.ofTree(provider.server()) - serverCpu) / messages);
    tally.check();
    checkEmpty();
    return result;
  }

  private void addProducer() throws JMSException {
    Session session = connect();
    MessageProducer producer = session.createProducer(session.createQueue(queue));
    producer.setDeliveryMode(DeliveryMode.PERSISTENT);
    producers.add(thread(() -> produce(session, producer)));
  }

  private void produce(Session session, MessageProducer producer)
      throws JMSException, InterruptedException {
    while (sending) {
      tally.reserve(workload.batch);
      for (int i = 0; i < workload.batch; i++) {
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(tally.nextBody());
        producer.send(message);
      }
      if (transacted) {
        session.commit();
      }
    }
  }

  private void addConsumer() throws JMSException {
    Session session = connect();
    MessageConsumer consumer = session.createConsumer(session.createQueue(queue));
    if (transacted) {
      consumers.add(thread(() -> consumeBatches(session, consumer)));
    } else {
      consumer.setMessageListener(this::onMessage);
    }
  }

  private void onMessage(Message message) {
    try {
      tally.receive(message.getBody(byte[].class));
      tally.finish(1);
    } catch (JMSException e) {
      tally.fail(e);
    }
  }

  private void consumeBatches(Session session, MessageConsumer consumer) throws JMSException {
    while (receiving) {
      int count = 0;
      Message message;
      while (count < workload.batch && (message = consumer.receive(LINGER_MS)) != null) {
        tally.receive(message.getBody(byte[].class));
        count++;
      }
      if (count > 0) {
        session.commit();
        tally.finish(count);
      }
    }
  }

  /** A message whose acknowledgement was lost would be back by now. */
  private void checkEmpty() throws JMSException {
    Session session = connect();
    Message left = session.createConsumer(session.createQueue(queue)).receive(LINGER_MS);
    closeConnections();
    if (left != null) {
      throw new IllegalStateException("a consumed message came again: " + left);
    }
  }

  private Session connect() throws JMSException {
    Connection connection = provider.factory().createConnection();
    connections.add(connection);
    connection.setExceptionListener(tally::fail);
    connection.start();
    return connection.createSession(transacted, Session.AUTO_ACKNOWLEDGE);
  }

  private void closeConnections() throws JMSException {
    for (Connection connection : connections) {
      connection.close();
    }
    connections.clear();
  }

  private Thread thread(Work work) {
    return new Thread(
        () -> {
          try {
            work.run();
          } catch (JMSException | InterruptedException | RuntimeException e) {
            tally.fail(e);
          }
        });
  }

  private static void join(List<Thread> threads) throws InterruptedException {
    for (Thread thread : threads) {
      thread.join();
    }
  }
}
