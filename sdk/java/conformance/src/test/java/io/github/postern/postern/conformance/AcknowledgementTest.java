package io.github.postern.postern.conformance;

import static jakarta.jms.Session.AUTO_ACKNOWLEDGE;
import static jakarta.jms.Session.CLIENT_ACKNOWLEDGE;
import static jakarta.jms.Session.DUPS_OK_ACKNOWLEDGE;
import static jakarta.jms.Session.SESSION_TRANSACTED;
import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.IllegalStateException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** §6.2.10, §8.7 and §8.8. */
class AcknowledgementTest extends JmsFixture {
  @ParameterizedTest
  @ValueSource(ints = {AUTO_ACKNOWLEDGE, DUPS_OK_ACKNOWLEDGE})
  void theAutomaticModesAcknowledgeWhatWasReceivedAndNoMore(int mode) throws JMSException {
    send(queue, "a", "b", "c");
    Connection receiving = connect(null);
    Session automatic = receiving.createSession(mode);
    MessageConsumer consumer = automatic.createConsumer(queue);
    next(consumer).acknowledge();
    next(consumer);
    automatic.recover();
    receiving.close();

    Message left = next(session.createConsumer(queue));
    assertThat(text(left)).isEqualTo("c");
    assertThat(left.getJMSRedelivered()).isFalse();
  }

  @ParameterizedTest
  @ValueSource(ints = {AUTO_ACKNOWLEDGE, DUPS_OK_ACKNOWLEDGE})
  void theAutomaticModesAcknowledgeAfterTheListener(int mode) throws Exception {
    Connection receiving = connect(null);
    BlockingQueue<Message> messages = listen(receiving.createSession(mode).createConsumer(queue));
    send(queue, "a", "b", "c");
    assertThat(List.of(text(take(messages)), text(take(messages)), text(take(messages))))
        .containsExactly("a", "b", "c");
    receiving.close();
    assertThat(drain(queue)).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(
      ints = {AUTO_ACKNOWLEDGE, DUPS_OK_ACKNOWLEDGE, CLIENT_ACKNOWLEDGE, SESSION_TRANSACTED})
  void aFailedListenerGetsItsMessageAgainOnlyInTheAutomaticModes(int mode) throws Exception {
    send(queue, "a", "b");
    BlockingQueue<String> seen = new LinkedBlockingQueue<>();
    connection
        .createSession(mode)
        .createConsumer(queue)
        .setMessageListener(
            listener(
                message -> {
                  String event = text(message) + deliveryCount(message);
                  seen.add(event);
                  if (event.equals("a1")) {
                    throw new Exception("as this test intends");
                  }
                }));

    assertThat(take(seen)).isEqualTo("a1");
    if (mode == AUTO_ACKNOWLEDGE || mode == DUPS_OK_ACKNOWLEDGE) {
      assertThat(take(seen)).isEqualTo("a2");
    }
    assertThat(take(seen)).isEqualTo("b1");
  }

  @Test
  void anInterruptThatAListenerLeavesDoesNotReachItsNextMessage() throws Exception {
    send(queue, "a", "b");
    BlockingQueue<Boolean> interrupted = new LinkedBlockingQueue<>();
    connection
        .createSession()
        .createConsumer(queue)
        .setMessageListener(
            message -> {
              interrupted.add(Thread.currentThread().isInterrupted());
              Thread.currentThread().interrupt();
            });
    assertThat(List.of(take(interrupted), take(interrupted))).containsOnly(false);
  }

  @Test
  void acknowledgingOneMessageAcknowledgesAllOfTheSessions() throws JMSException {
    Session client = connection.createSession(CLIENT_ACKNOWLEDGE);
    MessageConsumer subscriber = client.createConsumer(topic);
    MessageConsumer receiver = client.createConsumer(queue);
    send(queue, "a", "b", "c");
    send(topic, "t");
    Message first = next(receiver);
    next(receiver);
    next(subscriber);

    first.acknowledge();
    client.recover();
    assertThat(drain(receiver)).containsExactly("c");
    assertThat(drain(subscriber)).isEmpty();
  }

  @Test
  void oneSessionDoesNotAcknowledgeAnothers() throws JMSException {
    send(queue, "a", "b");
    Session one = connection.createSession(CLIENT_ACKNOWLEDGE);
    Session other = connection.createSession(CLIENT_ACKNOWLEDGE);
    next(one.createConsumer(queue, "text = 'a'"));
    next(other.createConsumer(queue, "text = 'b'")).acknowledge();
    one.close();
    other.close();
    assertThat(drain(queue)).containsExactly("a");
  }

  @ParameterizedTest
  @ValueSource(strings = {"queue", "topic"})
  void recoverRepeatsTheOriginalsInOrderAndMarksThem(String kind) throws JMSException {
    Destination destination = kind.equals("queue") ? queue : topic;
    Session client = connection.createSession(CLIENT_ACKNOWLEDGE);
    MessageConsumer consumer = client.createConsumer(destination);
    send(destination, "a", "b", "c");
    next(consumer).clearBody();
    next(consumer);
    client.recover();

    for (String expected : List.of("a", "b", "c")) {
      Message message = next(consumer);
      assertThat(text(message)).isEqualTo(expected);
      assertThat(message.getJMSRedelivered()).isEqualTo(!expected.equals("c"));
      assertThat(deliveryCount(message)).isEqualTo(expected.equals("c") ? 1 : 2);
    }
  }

  @Test
  void closingASessionAcknowledgesNothing() throws JMSException {
    send(queue, "a");
    Session client = connection.createSession(CLIENT_ACKNOWLEDGE);
    Message message = next(client.createConsumer(queue));
    client.close();

    assertAllThrow(IllegalStateException.class, message::acknowledge);
    assertThat(text(message)).isEqualTo("a");
    assertThat(next(session.createConsumer(queue)).getJMSRedelivered()).isTrue();
  }

  @ParameterizedTest
  @ValueSource(strings = {"queue", "topic"})
  void aClosedConsumersMessagesCanStillBeAcknowledged(String kind) throws JMSException {
    Destination destination = kind.equals("queue") ? queue : topic;
    Session client = connection.createSession(CLIENT_ACKNOWLEDGE);
    MessageConsumer consumer = client.createConsumer(destination);
    send(destination, "a");
    Message message = next(consumer);
    consumer.close();

    assertThat(drain(queue)).isEmpty();
    message.acknowledge();
    client.close();
    assertThat(drain(queue)).isEmpty();
  }

  @Test
  void moreMessagesThanOneCallTakesCanBeAcknowledged() throws JMSException {
    Session sending = connection.createSession(SESSION_TRANSACTED);
    for (int i = 0; i < 2; i++) {
      send(sending, queue, Collections.nCopies(501, "a").toArray(String[]::new));
      sending.commit();
    }
    factory.setPrefetch(500);
    Session client = connect(null).createSession(CLIENT_ACKNOWLEDGE);
    MessageConsumer consumer = client.createConsumer(queue);
    assertThat(drain(consumer)).hasSize(1002);
    client.recover();
    Message first = next(consumer);
    assertThat(drain(consumer)).hasSize(1001);
    first.acknowledge();
    client.close();
    assertThat(drain(queue)).isEmpty();
  }

  @Test
  void aMessageIsHeldForLongerThanOneLease() throws JMSException {
    factory.setConnectionTimeoutMs(3_000);
    send(queue, "a");
    Session client = connect(null).createSession(CLIENT_ACKNOWLEDGE);
    Message message = next(client.createConsumer(queue));

    assertThat(session.createConsumer(queue).receive(5_000)).isNull();
    message.acknowledge();
  }

  @Test
  void withBackoffLaterMessagesPassARecoveredOne() throws JMSException {
    Postern.call(
        "PUT", "queues/" + name, "{\"backoff\": {\"min_ms\": 600000, \"max_ms\": 600000}}");
    factory.setRedeliveryBackoff(true);
    send(queue, "a", "b");
    Session client = connect(null).createSession(CLIENT_ACKNOWLEDGE);
    MessageConsumer consumer = client.createConsumer(queue);
    next(consumer);
    client.recover();
    assertThat(drain(consumer)).containsExactly("b");
  }
}
