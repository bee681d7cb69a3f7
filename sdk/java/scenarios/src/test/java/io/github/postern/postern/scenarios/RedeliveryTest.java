package io.github.postern.postern.scenarios;

import static jakarta.jms.Session.AUTO_ACKNOWLEDGE;
import static jakarta.jms.Session.CLIENT_ACKNOWLEDGE;
import static jakarta.jms.Session.SESSION_TRANSACTED;
import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Order and delivery counts, over many rollbacks. */
@ParameterizedClass(name = "prefetch={0}")
@ValueSource(ints = {0, 10})
class RedeliveryTest extends Scenario {
  @Parameter int prefetch;

  @ParameterizedTest
  @ValueSource(ints = {CLIENT_ACKNOWLEDGE, SESSION_TRANSACTED})
  void everyRewindRepeatsInOrderAndCountsOnlyWhatWasSeen(int mode) throws JMSException {
    int[] deliveries = new int[120];
    call("PUT", "queues/" + name, "{\"max_deliveries\": 100}");
    fill(input, deliveries.length);
    Session working = connect(prefetch).createSession(mode);
    MessageConsumer consumer = working.createConsumer(input);
    Random random = new Random(1);

    for (int settled = 0; settled < deliveries.length; ) {
      int end = Math.min(settled + 1 + random.nextInt(15), deliveries.length);
      Message message = null;
      for (int expected = settled; expected < end; expected++) {
        message = next(consumer);
        deliveries[expected]++;
        assertThat(number(message)).isEqualTo(expected);
        assertThat(deliveryCount(message)).isEqualTo(deliveries[expected]);
        assertThat(message.getJMSRedelivered()).isEqualTo(deliveries[expected] > 1);
      }
      if (random.nextBoolean()) {
        rewind(working);
      } else {
        settle(working, message);
        settled = end;
      }
    }
    assertEmpty(input);
  }

  @Test
  void theCountGoesOnFromOneConnectionToTheNext() throws JMSException {
    fill(input, 2);
    for (int count = 1; count <= 3; count++) {
      try (Connection connection = connect(prefetch)) {
        Message message = next(connection.createSession(CLIENT_ACKNOWLEDGE).createConsumer(input));
        assertThat(number(message)).isZero();
        assertThat(deliveryCount(message)).isEqualTo(count);
      }
    }
    MessageConsumer last = connect(prefetch).createSession(AUTO_ACKNOWLEDGE).createConsumer(input);
    assertThat(deliveryCount(next(last))).isEqualTo(4);
    assertThat(deliveryCount(next(last))).isEqualTo(1);
  }

  @Test
  void theTenthRollbackSendsAMessageToTheDeadLetterQueue() throws JMSException {
    call("PUT", "queues/" + name + ".out", "{}");
    call("PUT", "queues/" + name, "{\"dead_letter_to\": \"queues/" + name + ".out\"}");
    fill(input, 2);
    Session working = connect(prefetch).createSession(SESSION_TRANSACTED);
    MessageConsumer consumer = working.createConsumer(input);
    for (int count = 1; count <= 10; count++) {
      Message poison = next(consumer);
      assertThat(number(poison)).isZero();
      assertThat(deliveryCount(poison)).isEqualTo(count);
      working.rollback();
    }

    Message behind = next(consumer);
    assertThat(number(behind)).isEqualTo(1);
    assertThat(deliveryCount(behind)).isEqualTo(1);
    assertThat(receive(output, 1)).containsExactly(0);
  }

  private static void rewind(Session session) throws JMSException {
    if (session.getTransacted()) {
      session.rollback();
    } else {
      session.recover();
    }
  }

  private static void settle(Session session, Message last) throws JMSException {
    if (session.getTransacted()) {
      session.commit();
    } else {
      last.acknowledge();
    }
  }
}
