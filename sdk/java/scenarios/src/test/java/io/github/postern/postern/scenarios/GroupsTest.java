package io.github.postern.postern.scenarios;

import static jakarta.jms.Session.SESSION_TRANSACTED;
import static java.util.stream.Collectors.groupingBy;
import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.ValueSource;

/** Transactions that hold several messages of one {@code JMSXGroupID}, and compete for groups. */
@ParameterizedClass(name = "prefetch={0}")
@ValueSource(ints = {0, 10})
class GroupsTest extends Scenario {
  private static final int GROUPS = 4;

  @Parameter int prefetch;

  @Test
  void aGroupInOneTransactionIsKeptFromOtherSessions() throws JMSException {
    sendInGroups(List.of(0, GROUPS, 2 * GROUPS));
    Session holding = connect(prefetch).createSession(SESSION_TRANSACTED);
    MessageConsumer holder = holding.createConsumer(input);
    assertThat(List.of(number(next(holder)), number(next(holder)))).containsExactly(0, GROUPS);

    MessageConsumer rival = session.createConsumer(input);
    assertThat(rival.receiveNoWait()).isNull();
    holding.commit();
    holding.close();
    assertThat(number(next(rival))).isEqualTo(2 * GROUPS);
  }

  @Test
  void competingTransactionsCommitEachGroupInOrder() throws Exception {
    int count = 200;
    sendInGroups(upTo(count));
    AtomicBoolean done = new AtomicBoolean();
    List<Future<?>> workers = new ArrayList<>();
    for (int i = 0; i < 3; i++) {
      Session working = connect(prefetch).createSession(SESSION_TRANSACTED);
      workers.add(inBackground(() -> forwardInBatches(working, done)));
    }

    try {
      assertThat(byGroup(receive(output, count))).isEqualTo(byGroup(upTo(count)));
    } finally {
      done.set(true);
      for (Future<?> worker : workers) {
        worker.get();
      }
    }
    assertEmpty(input);
    assertEmpty(output);
  }

  /** Rolls back each batch that has a first delivery of a multiple of 11. */
  private void forwardInBatches(Session working, AtomicBoolean done) throws JMSException {
    MessageConsumer consumer = working.createConsumer(input);
    while (!done.get()) {
      boolean fails = false;
      Message message;
      for (int i = 0; i < 8 && (message = consumer.receive(50)) != null; i++) {
        send(working, output, List.of(number(message)));
        fails |= number(message) % 11 == 0 && !message.getJMSRedelivered();
      }
      if (fails) {
        working.rollback();
      } else {
        working.commit();
      }
    }
  }

  private void sendInGroups(List<Integer> numbers) throws JMSException {
    Session sending = connect(URL).createSession(SESSION_TRANSACTED);
    MessageProducer producer = sending.createProducer(input);
    for (int number : numbers) {
      Message message = sending.createTextMessage(Integer.toString(number));
      message.setStringProperty("JMSXGroupID", "g" + number % GROUPS);
      producer.send(message);
    }
    sending.commit();
  }

  private static Map<Integer, List<Integer>> byGroup(List<Integer> numbers) {
    return numbers.stream().collect(groupingBy(number -> number % GROUPS));
  }
}
