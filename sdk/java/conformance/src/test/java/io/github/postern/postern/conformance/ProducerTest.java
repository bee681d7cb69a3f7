package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import jakarta.jms.CompletionListener;
import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.IllegalStateException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageFormatException;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** §7, with asynchronous sends. */
class ProducerTest extends JmsFixture {
  private final BlockingQueue<Object> outcomes = new LinkedBlockingQueue<>();

  /** Records each failure, and passes each success to the step. */
  private CompletionListener onCompletion(Step<Message> step) {
    return new CompletionListener() {
      @Override
      public void onCompletion(Message message) {
        listener(step).onMessage(message);
      }

      @Override
      public void onException(Message message, Exception e) {
        outcomes.add(e);
      }
    };
  }

  private static List<Object> settings(MessageProducer producer) throws JMSException {
    return List.of(
        producer.getDeliveryMode(),
        producer.getPriority(),
        producer.getTimeToLive(),
        producer.getDeliveryDelay(),
        producer.getDisableMessageID(),
        producer.getDisableMessageTimestamp());
  }

  @Test
  void settingsHaveTheirDefaultsAndApplyToEachSend() throws JMSException {
    MessageProducer producer = session.createProducer(queue);
    assertThat(producer.getDestination()).isEqualTo(queue);
    assertThat(settings(producer))
        .containsExactly(DeliveryMode.PERSISTENT, 4, 0L, 0L, false, false);
    producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
    producer.setPriority(0);
    producer.setTimeToLive(60_000);
    producer.setDeliveryDelay(1);
    producer.setDisableMessageID(true);
    producer.setDisableMessageTimestamp(true);
    assertThat(settings(producer))
        .containsExactly(DeliveryMode.NON_PERSISTENT, 0, 60_000L, 1L, true, true);

    producer.send(session.createMessage());
    Message received = next(session.createConsumer(queue));
    assertThat(received.getJMSPriority()).isZero();
    assertThat(received.getJMSDeliveryMode()).isEqualTo(DeliveryMode.NON_PERSISTENT);
    assertThat(received.getJMSExpiration()).isEqualTo(received.getJMSTimestamp() + 60_000);
  }

  @Test
  void misuseHasItsOwnExceptions() throws JMSException {
    MessageProducer bound = session.createProducer(queue);
    MessageProducer unbound = session.createProducer(null);
    Message message = session.createMessage();
    CompletionListener listener = onCompletion(outcomes::add);
    assertAllThrow(
        UnsupportedOperationException.class,
        () -> bound.send(queue, message),
        () -> bound.send(queue, message, listener),
        () -> unbound.send(message),
        () -> unbound.send(message, listener));
    assertAllThrow(
        InvalidDestinationException.class,
        () -> unbound.send(null, message),
        () -> session.createConsumer(null),
        () -> session.createBrowser(null),
        () -> session.createQueue(""));
    assertAllThrow(
        MessageFormatException.class,
        () -> bound.send(null),
        () -> unbound.send(queue, null, listener));
    assertAllThrow(
        IllegalArgumentException.class,
        () -> bound.send(message, null),
        () -> unbound.send(queue, message, null));
    assertAllThrow(
        JMSException.class,
        () -> bound.setPriority(10),
        () -> bound.setDeliveryMode(0),
        () -> bound.send(message, DeliveryMode.PERSISTENT, -1, 0),
        () -> bound.send(message, 3, 4, 0, listener));
    assertThat(drain(queue)).isEmpty();
  }

  @Test
  void asynchronousSendsCompleteAndArriveInOrderAmongSynchronousOnes() throws Exception {
    MessageProducer producer = session.createProducer(null);
    Thread sender = Thread.currentThread();
    CompletionListener listener =
        onCompletion(
            message ->
                outcomes.add(Thread.currentThread() == sender ? "the sender's thread" : message));
    List<Object> asynchronous = new ArrayList<>();
    List<String> queued = new ArrayList<>();
    for (int i = 0; i < 100; i++) {
      Message message = session.createTextMessage("m" + i);
      Destination destination = i % 3 == 0 ? topic : queue;
      if (i % 25 == 10) {
        producer.send(destination, message);
      } else {
        producer.send(destination, message, listener);
        asynchronous.add(message);
      }
      if (destination instanceof Queue) {
        queued.add("m" + i);
      }
    }
    producer.close();

    assertThat(outcomes).containsExactlyElementsOf(asynchronous);
    assertThat(drain(queue)).isEqualTo(queued);
  }

  @Test
  void theHeadersAreSetByTheTimeOfTheCompletion() throws Exception {
    session
        .createProducer(queue)
        .send(
            session.createMessage(),
            DeliveryMode.PERSISTENT,
            8,
            0,
            onCompletion(
                message ->
                    outcomes.add(message.getJMSMessageID() + " " + message.getJMSPriority())));
    assertThat(take(outcomes))
        .isEqualTo(next(session.createConsumer(queue)).getJMSMessageID() + " 8");
  }

  @Test
  void aFailingCompletionListenerStopsNoOther() throws Exception {
    MessageProducer producer = session.createProducer(queue);
    producer.send(
        session.createMessage(),
        onCompletion(
            message -> {
              Thread.currentThread().interrupt();
              throw new Exception("as this test intends");
            }));
    producer.send(
        session.createMessage(),
        onCompletion(message -> outcomes.add(Thread.currentThread().isInterrupted())));
    producer.close();
    assertThat(outcomes).containsExactly(false);
  }

  @Test
  void aBadMessageFailsAloneInASharedRequest() throws Exception {
    MessageProducer producer = session.createProducer(queue);
    List<String> good = new ArrayList<>();
    for (int i = 0; i < 40; i++) {
      Message message = session.createTextMessage("m" + i);
      if (i == 17) {
        message.setJMSType("x".repeat(2_000));
      } else {
        good.add("m" + i);
      }
      producer.send(message, onCompletion(sent -> outcomes.add(text(sent))));
    }
    producer.close();

    List<Object> all = new ArrayList<>(outcomes);
    assertThat(all.remove(17)).isInstanceOf(JMSException.class).asString().contains("type");
    assertThat(all).isEqualTo(good);
    assertThat(drain(queue)).isEqualTo(good);
  }

  @ParameterizedTest
  @ValueSource(strings = {"commit", "rollback", "producer", "session", "connection"})
  void endingWaitsForCompletionsWhichCannotThemselvesEnd(String what) throws Exception {
    Connection another = connect(null);
    Session own = another.createSession(Session.SESSION_TRANSACTED);
    MessageProducer producer = own.createProducer(queue);
    AutoCloseable end =
        Map.<String, AutoCloseable>of(
                "commit",
                own::commit,
                "rollback",
                own::rollback,
                "producer",
                producer,
                "session",
                own,
                "connection",
                another)
            .get(what);
    CountDownLatch proceed = new CountDownLatch(1);
    producer.send(
        own.createTextMessage("a"),
        onCompletion(
            message -> {
              outcomes.add(catchThrowable(end::close));
              proceed.await();
            }));
    assertThat(take(outcomes)).isInstanceOf(IllegalStateException.class);

    Future<?> ending =
        blockedIn(
            () -> {
              end.close();
              return null;
            });
    assertThat(ending).isNotDone();
    proceed.countDown();
    ending.get();
    assertThat(drain(queue)).hasSize(what.equals("commit") ? 1 : 0);
  }
}
