package io.github.postern.postern.scenarios;

import static jakarta.jms.Session.AUTO_ACKNOWLEDGE;
import static jakarta.jms.Session.CLIENT_ACKNOWLEDGE;
import static jakarta.jms.Session.DUPS_OK_ACKNOWLEDGE;
import static jakarta.jms.Session.SESSION_TRANSACTED;
import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.Connection;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What a listener does to its own session, and what is done to it while it is busy. */
@ParameterizedClass(name = "prefetch={0}")
@ValueSource(ints = {0, 10})
class ListenersTest extends Scenario {
  @Parameter int prefetch;

  @Test
  void aListenerThatCommitsAndRollsBackForwardsEachMessageOnceAndInOrder() throws Exception {
    fill(input, 60);
    Connection connection = connect(prefetch);
    Session working = connection.createSession(SESSION_TRANSACTED);
    working
        .createConsumer(input)
        .setMessageListener(
            listener(
                message -> {
                  int number = number(message);
                  send(working, output, List.of(number));
                  if (number % 7 == 3 && !message.getJMSRedelivered()) {
                    working.rollback();
                  } else if (number % 5 == 4) {
                    working.commit();
                  }
                }));

    assertThat(receive(output, 60)).isEqualTo(upTo(60));
    connection.close();
    assertEmpty(input);
    assertEmpty(output);
  }

  @ParameterizedTest
  @ValueSource(ints = {AUTO_ACKNOWLEDGE, DUPS_OK_ACKNOWLEDGE, CLIENT_ACKNOWLEDGE})
  void aListenerThatRecoversGetsItsMessageAgainBeforeTheNext(int mode) throws Exception {
    fill(input, 3);
    Session working = connect(prefetch).createSession(mode);
    BlockingQueue<Integer> seen = new LinkedBlockingQueue<>();
    working
        .createConsumer(input)
        .setMessageListener(
            listener(
                message -> {
                  seen.add(number(message));
                  if (number(message) == 1 && !message.getJMSRedelivered()) {
                    working.recover();
                  } else {
                    message.acknowledge();
                  }
                }));

    assertThat(take(seen, 4)).containsExactly(0, 1, 1, 2);
  }

  @Test
  void aListenerThatClosesItsConsumerCanCommitAndLeavesTheRestUntouched() throws Exception {
    fill(input, 3);
    Session working = connect(prefetch).createSession(SESSION_TRANSACTED);
    MessageConsumer consumer = working.createConsumer(input);
    consumer.setMessageListener(
        listener(
            message -> {
              consumer.close();
              send(working, output, List.of(number(message)));
              working.commit();
            }));

    assertThat(receive(output, 1)).containsExactly(0);
    MessageConsumer successor = session.createConsumer(input);
    for (int expected : List.of(1, 2)) {
      Message message = next(successor);
      assertThat(number(message)).isEqualTo(expected);
      assertThat(message.getJMSRedelivered()).isFalse();
    }
    assertEmpty(input);
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 4})
  void stoppingAndStartingUnderLoadDeliversEachMessageOnceAndNeverWhileStopped(int sessions)
      throws Exception {
    int count = 300;
    Connection connection = connect(prefetch);
    AtomicBoolean stopped = new AtomicBoolean();
    BlockingQueue<Integer> seen = new LinkedBlockingQueue<>();
    for (int i = 0; i < sessions; i++) {
      connection
          .createSession()
          .createConsumer(input)
          .setMessageListener(
              listener(
                  message -> {
                    boolean redelivered = message.getJMSRedelivered();
                    seen.add(number(message));
                    assertThat(stopped).as("stopped").isFalse();
                    assertThat(redelivered).as("redelivered").isFalse();
                  }));
    }
    Session sending = connect(URL).createSession();
    Future<?> producer = inBackground(() -> send(sending, input, upTo(count)));

    List<Integer> all = new ArrayList<>();
    while (all.size() < count) {
      all.addAll(take(seen, 10));
      connection.stop();
      stopped.set(true);
      // The round trip gives a listener that ignores the stop time to show itself.
      call("GET", "queues/" + name, "");
      stopped.set(false);
      connection.start();
    }
    producer.get();
    connection.close();

    assertThat(seen).isEmpty();
    assertThat(sessions == 1 ? all : all.stream().sorted().toList()).isEqualTo(upTo(count));
    assertEmpty(input);
  }
}
