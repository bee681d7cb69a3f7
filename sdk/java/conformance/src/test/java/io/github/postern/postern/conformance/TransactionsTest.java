package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import jakarta.jms.Connection;
import jakarta.jms.IllegalStateException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.ResourceAllocationException;
import jakarta.jms.Session;
import jakarta.jms.TransactionRolledBackException;
import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** §6.2.7. */
class TransactionsTest extends JmsFixture {
  private Session transacted;
  private Queue output;

  @BeforeEach
  void begin() throws JMSException {
    transacted = connection.createSession(true, Session.CLIENT_ACKNOWLEDGE);
    output = session.createQueue(name + ".out");
  }

  @Test
  void aCommitPublishesToAllDestinationsAndAcknowledges() throws JMSException {
    send(queue, "in1", "in2");
    MessageConsumer subscriber = session.createConsumer(topic);
    assertThat(drain(transacted.createConsumer(queue))).hasSize(2);
    send(transacted, output, "a");
    send(transacted, topic, "t");
    send(transacted, output, "b");
    assertThat(drain(output)).isEmpty();
    assertThat(drain(subscriber)).isEmpty();

    transacted.commit();
    transacted.close();
    assertThat(drain(output)).containsExactly("a", "b");
    assertThat(drain(subscriber)).containsExactly("t");
    assertThat(drain(queue)).isEmpty();
  }

  @Test
  void aCommitCreatesMissingDestinations() throws JMSException {
    send(transacted, queue, "a");
    send(transacted, output, "b");
    transacted.commit();
    assertThat(drain(queue)).containsExactly("a");
    assertThat(drain(output)).containsExactly("b");
  }

  @Test
  void aRollbackDiscardsTheSendsAndRepeatsTheReceives() throws JMSException {
    send(queue, "a", "b");
    MessageConsumer consumer = transacted.createConsumer(queue);
    next(consumer).acknowledge();
    send(transacted, output, "discarded");
    transacted.rollback();

    assertThat(drain(consumer)).containsExactly("a", "b");
    send(transacted, output, "kept");
    transacted.commit();
    assertThat(drain(output)).containsExactly("kept");
  }

  @ParameterizedTest
  @ValueSource(strings = {"session", "connection"})
  void closingRollsBack(String what) throws Exception {
    send(queue, "in");
    Connection another = connect(null);
    Session working = another.createSession(Session.SESSION_TRANSACTED);
    next(working.createConsumer(queue));
    send(working, output, "out");
    (what.equals("session") ? working : another).close();

    assertThat(deliveryCount(next(session.createConsumer(queue)))).isEqualTo(2);
    assertThat(drain(output)).isEmpty();
  }

  @Test
  void aClosedSubscribersMessagesCanStillBeCommitted() throws JMSException {
    MessageConsumer consumer = transacted.createConsumer(topic);
    send(topic, "in");
    next(consumer);
    consumer.close();
    send(transacted, output, "out");
    transacted.commit();

    assertThat(drain(output)).containsExactly("out");
    assertThat(Postern.call("GET", "topics/" + name + "/subscriptions", "").body())
        .doesNotContain("path");
  }

  @Test
  void aRefusedCommitSaysThatItRolledBack() throws JMSException {
    send(output, "fills the quota");
    Postern.call("PUT", "queues/" + name + ".out", "{\"max_messages\": 1}");
    send(queue, "in");
    MessageConsumer consumer = transacted.createConsumer(queue);
    next(consumer);
    send(transacted, output, "a", "b");

    assertThatThrownBy(transacted::commit)
        .isInstanceOf(TransactionRolledBackException.class)
        .hasCauseInstanceOf(ResourceAllocationException.class);
    assertThat(drain(consumer)).containsExactly("in");
    transacted.commit();
    assertThat(drain(output)).containsExactly("fills the quota");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aCommitFailsIfItsMessageWasTakenAway(boolean sends) throws JMSException {
    send(queue, "in");
    next(transacted.createConsumer(queue));
    if (sends) {
      send(transacted, output, "out");
    }
    Postern.call("POST", "queues/" + name + "/purge", "{\"all\": true}");

    assertAllThrow(TransactionRolledBackException.class, transacted::commit);
    assertThat(drain(output)).isEmpty();
  }

  @Test
  void aWholeGroupCanBeReceivedInOneTransaction() throws JMSException {
    MessageProducer producer = session.createProducer(queue);
    List<String> texts = IntStream.range(0, 25).mapToObj(Integer::toString).toList();
    for (String text : texts) {
      Message message = session.createTextMessage(text);
      message.setStringProperty("JMSXGroupID", "ada");
      producer.send(message);
    }
    MessageConsumer consumer = transacted.createConsumer(queue);
    next(consumer);
    next(consumer);
    transacted.rollback();
    assertThat(drain(consumer)).isEqualTo(texts);
    transacted.commit();
    transacted.close();
    assertThat(drain(queue)).isEmpty();
  }

  @Test
  void goingOverTheLimitIsRefusedAndLosesNothing() throws JMSException {
    send(transacted, queue, Collections.nCopies(1000, "a").toArray(String[]::new));
    assertAllThrow(ResourceAllocationException.class, () -> send(transacted, queue, "over"));
    transacted.commit();
    send(queue, "last");

    factory.setPrefetch(500);
    Session receiving = connect(null).createSession(Session.SESSION_TRANSACTED);
    MessageConsumer consumer = receiving.createConsumer(queue);
    for (int i = 0; i < 1000; i++) {
      next(consumer);
    }
    assertAllThrow(ResourceAllocationException.class, consumer::receiveNoWait);
    receiving.commit();
    assertThat(drain(consumer)).containsExactly("last");
  }

  @Test
  void anOversizedBodyIsRefusedAtItsSendAndSparesTheRest() throws JMSException {
    send(transacted, queue, "kept");
    Message large = transacted.createTextMessage("x".repeat((8 << 20) + 1));
    assertAllThrow(
        ResourceAllocationException.class, () -> transacted.createProducer(queue).send(large));
    transacted.commit();
    assertThat(drain(queue)).containsExactly("kept");
  }

  @Test
  void eachModeRefusesTheOthersMethods() throws JMSException {
    assertThat(transacted.getTransacted()).isTrue();
    assertThat(transacted.getAcknowledgeMode()).isEqualTo(Session.SESSION_TRANSACTED);
    assertThat(session.getTransacted()).isFalse();
    assertThat(session.getAcknowledgeMode()).isEqualTo(Session.AUTO_ACKNOWLEDGE);
    assertAllThrow(
        IllegalStateException.class, transacted::recover, session::commit, session::rollback);
    assertAllThrow(
        JMSException.class,
        () -> connection.createSession(99),
        () -> connection.createSession(false, Session.SESSION_TRANSACTED));
  }
}
