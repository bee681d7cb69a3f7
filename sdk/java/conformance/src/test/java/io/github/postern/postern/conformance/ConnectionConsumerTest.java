package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.Connection;
import jakarta.jms.ConnectionConsumer;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.ServerSession;
import jakarta.jms.ServerSessionPool;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** §11.2, with a pool such as an application server has. */
class ConnectionConsumerTest extends JmsFixture {
  private final BlockingQueue<String> seen = new LinkedBlockingQueue<>();

  private interface Bean {
    void onMessage(Session session, Message message) throws Exception;
  }

  private static ServerSessionPool pool(Connection connection, int size, int mode, Bean bean)
      throws JMSException {
    BlockingQueue<ServerSession> free = new LinkedBlockingQueue<>();
    for (int i = 0; i < size; i++) {
      Session pooled = connection.createSession(mode);
      pooled.setMessageListener(listener(message -> bean.onMessage(pooled, message)));
      free.add(
          new ServerSession() {
            @Override
            public Session getSession() {
              return pooled;
            }

            @Override
            public void start() {
              new Thread(
                      () -> {
                        pooled.run();
                        free.add(this);
                      })
                  .start();
            }
          });
    }
    return () -> {
      try {
        return free.take();
      } catch (InterruptedException e) {
        throw new JMSException(e.toString());
      }
    };
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 5})
  void thePoolGetsEachSelectedMessageOnce(int maxMessages) throws Exception {
    String[] texts = IntStream.range(0, 20).mapToObj(Integer::toString).toArray(String[]::new);
    send(queue, "other");
    send(queue, texts);
    Connection server = connect(null);
    ServerSessionPool pool =
        pool(server, 3, Session.AUTO_ACKNOWLEDGE, (own, message) -> seen.add(text(message)));
    ConnectionConsumer consumer =
        server.createConnectionConsumer(queue, "text <> 'other'", pool, maxMessages);
    assertThat(consumer.getServerSessionPool()).isSameAs(pool);

    List<String> all = new ArrayList<>();
    while (all.size() < texts.length) {
      all.add(take(seen));
    }
    server.close();
    assertThat(all).containsExactlyInAnyOrder(texts);
    assertThat(drain(queue)).containsExactly("other");
  }

  @Test
  void thePoolsSessionsRunAtOnce() throws Exception {
    CountDownLatch together = new CountDownLatch(3);
    connection.createConnectionConsumer(
        queue,
        null,
        pool(
            connection,
            3,
            Session.AUTO_ACKNOWLEDGE,
            (own, message) -> {
              together.countDown();
              together.await();
            }),
        1);
    send(queue, "a", "b", "c");
    assertThat(together.await(PATIENCE_MS, TimeUnit.MILLISECONDS)).isTrue();
  }

  @Test
  void aPooledSessionsTransactionCoversItsMessage() throws Exception {
    MessageConsumer results = session.createConsumer(topic);
    Connection server = connect(null);
    server.createConnectionConsumer(
        queue,
        null,
        pool(
            server,
            2,
            Session.SESSION_TRANSACTED,
            (own, message) -> {
              send(own, topic, "try " + deliveryCount(message));
              if (message.getJMSRedelivered()) {
                own.commit();
              } else {
                own.rollback();
              }
            }),
        1);
    send(queue, "a");

    assertThat(text(next(results))).isEqualTo("try 2");
    server.close();
    assertThat(drain(queue)).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(strings = {"plain", "shared", "durable", "sharedDurable"})
  void itConsumesEveryKindOfSubscription(String kind) throws Exception {
    Connection server = connect(name);
    ServerSessionPool pool =
        pool(server, 1, Session.AUTO_ACKNOWLEDGE, (own, message) -> seen.add(text(message)));
    Callable<ConnectionConsumer> subscribe =
        () ->
            switch (kind) {
              case "plain" -> server.createConnectionConsumer(topic, null, pool, 1);
              case "shared" -> server.createSharedConnectionConsumer(topic, "s", null, pool, 1);
              case "durable" -> server.createDurableConnectionConsumer(topic, "s", null, pool, 1);
              default -> server.createSharedDurableConnectionConsumer(topic, "s", null, pool, 1);
            };
    subscribe.call().close();
    send(topic, "while closed");
    subscribe.call();
    send(topic, "while open");
    assertThat(take(seen)).isEqualTo(kind.endsWith("urable") ? "while closed" : "while open");
  }

  @Test
  void aFailingPoolIsReportedAndLosesNothing() throws Exception {
    BlockingQueue<JMSException> reports = new LinkedBlockingQueue<>();
    connection.setExceptionListener(reports::add);
    ConnectionConsumer consumer =
        connection.createConnectionConsumer(
            queue,
            null,
            () -> {
              throw new JMSException("the pool is shut");
            },
            1);
    send(queue, "a");
    assertThat(take(reports)).hasMessageContaining("the pool is shut");
    consumer.close();
    assertThat(deliveryCount(next(session.createConsumer(queue)))).isEqualTo(1);
  }
}
