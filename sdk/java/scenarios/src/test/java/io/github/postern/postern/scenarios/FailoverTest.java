package io.github.postern.postern.scenarios;

import static jakarta.jms.Session.SESSION_TRANSACTED;
import static org.assertj.core.api.Assertions.assertThat;

import io.github.postern.postern.testkit.Gateway;
import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A gateway fails under a program, which must not notice. */
@Execution(ExecutionMode.CONCURRENT)
class FailoverTest extends Scenario {
  private static final int PRODUCERS = 4;
  private static final int COUNT = 400;

  @AutoClose("kill")
  private final Gateway victim = CLUSTER.addGateway();

  private final String urls = victim.url() + "," + URL;

  @ParameterizedTest
  @ValueSource(ints = {0, 10})
  void aKillUnderLoadLosesAndDoublesNothing(int prefetch) throws Exception {
    Connection connection = connect(urls + "?prefetch=" + prefetch);
    BlockingQueue<Integer> seen = new LinkedBlockingQueue<>();
    List<Future<?>> producers = new ArrayList<>();
    for (int i = 0; i < PRODUCERS; i++) {
      forward(connection.createSession(SESSION_TRANSACTED));
      connection
          .createSession()
          .createConsumer(output)
          .setMessageListener(listener(message -> seen.add(number(message))));
    }
    for (int i = 0; i < PRODUCERS; i++) {
      Session sending = connection.createSession();
      List<Integer> share = upTo(COUNT).subList(i * COUNT / PRODUCERS, (i + 1) * COUNT / PRODUCERS);
      producers.add(inBackground(() -> send(sending, input, share)));
    }

    List<Integer> all = take(seen, 20);
    victim.kill();
    all.addAll(take(seen, COUNT - all.size()));
    for (Future<?> producer : producers) {
      producer.get();
    }
    connection.close();

    assertThat(seen).isEmpty();
    assertThat(all).containsExactlyInAnyOrderElementsOf(upTo(COUNT));
    assertEmpty(input);
    assertEmpty(output);
  }

  @Test
  void aTransactionBegunOnOneGatewayCommitsOnAnother() throws JMSException {
    fill(input, 1);
    Session working = connect(urls).createSession(SESSION_TRANSACTED);
    send(working, output, List.of(number(next(working.createConsumer(input)))));
    victim.kill();
    working.commit();

    assertEmpty(input);
    assertThat(receive(output, 1)).containsExactly(0);
  }

  @Test
  void aTemporaryQueueAndASubscriberOutliveTheirGateway() throws JMSException {
    Session working = connect(urls).createSession();
    var replies = working.createTemporaryQueue();
    MessageConsumer receiver = working.createConsumer(replies);
    MessageConsumer subscriber = working.createConsumer(session.createTopic(name));
    victim.kill();
    send(session, replies, List.of(1));
    send(session, session.createTopic(name), List.of(2));

    assertThat(number(next(receiver))).isEqualTo(1);
    assertThat(number(next(subscriber))).isEqualTo(2);
  }

  @Test
  void aSendToAGatewayThatHangsGoesToTheNext() throws JMSException {
    Session sending = connect(urls).createSession();
    send(sending, input, List.of(0));
    victim.freeze();
    send(sending, input, List.of(1));

    assertThat(receive(input, 2)).containsExactly(0, 1);
    assertEmpty(input);
  }

  private void forward(Session working) throws JMSException {
    working
        .createConsumer(input)
        .setMessageListener(
            listener(
                message -> {
                  send(working, output, List.of(number(message)));
                  working.commit();
                }));
  }
}
