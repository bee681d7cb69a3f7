package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import jakarta.jms.Connection;
import jakarta.jms.ConnectionMetaData;
import jakarta.jms.Destination;
import jakarta.jms.IllegalStateException;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.QueueConnection;
import jakarta.jms.QueueSession;
import jakarta.jms.Session;
import jakarta.jms.TopicSession;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** §6.1. */
class ConnectionTest extends JmsFixture {
  @Test
  void aClientIdIsHeldByOneConnectionAtATime() throws JMSException {
    Connection holder = connect(name);
    Connection other = closeLater(factory.createConnection());
    assertThat(holder.getClientID()).isEqualTo(name);
    assertThat(other.getClientID()).isNull();
    assertAllThrow(
        InvalidClientIDException.class,
        () -> other.setClientID(name),
        () -> other.setClientID(""),
        () -> other.setClientID(null));

    holder.close();
    other.setClientID(name);
    assertThat(other.getClientID()).isEqualTo(name);
  }

  @Test
  void aClientIdIsSetFirstAndOnce() throws JMSException {
    Connection named = closeLater(factory.createConnection());
    named.setClientID(name);
    factory.setClientID(name + "2");
    Connection configured = closeLater(factory.createConnection());

    assertThat(configured.getClientID()).isEqualTo(name + "2");
    assertAllThrow(
        IllegalStateException.class,
        () -> connection.setClientID("late"),
        () -> named.setClientID("again"),
        () -> configured.setClientID("other"));
    assertAllThrow(InvalidClientIDException.class, factory::createConnection);
  }

  @Test
  void aStoppedConnectionSendsAndDoesNotReceive() throws Exception {
    Connection stopped = closeLater(factory.createConnection());
    Session own = stopped.createSession();
    MessageConsumer consumer = own.createConsumer(queue);
    send(own, queue, "a", "b");
    assertThat(consumer.receiveNoWait()).isNull();
    assertThat(consumer.receive(100)).isNull();

    Future<Message> waiting = blockedIn(consumer::receive);
    stopped.start();
    stopped.start();
    assertThat(text(waiting.get())).isEqualTo("a");
    stopped.stop();
    stopped.stop();
    assertThat(consumer.receive(100)).isNull();
    stopped.start();
    assertThat(deliveryCount(next(consumer))).isEqualTo(1);
  }

  @ParameterizedTest
  @ValueSource(strings = {"consumer", "session", "connection"})
  void closingEndsAWaitingReceiveAndTakesNoMessage(String what) throws Exception {
    Connection another = connect(null);
    Session own = another.createSession();
    MessageConsumer consumer = own.createConsumer(queue);
    Future<Message> waiting = blockedIn(() -> consumer.receive(0));
    Map.of("consumer", consumer, "session", own, "connection", another).get(what).close();

    assertThat(waiting.get()).isNull();
    send(queue, "a", "b");
    assertThat(drain(queue)).containsExactly("a", "b");
  }

  @Test
  void aCloseThatCrossesAnAnswerStrandsNothing() throws Exception {
    Session listening = connect(null).createSession();
    List<String> sent = IntStream.range(0, 200).mapToObj(Integer::toString).toList();
    List<String> seen = new CopyOnWriteArrayList<>();
    for (String text : sent) {
      try (MessageConsumer consumer = listening.createConsumer(queue)) {
        consumer.setMessageListener(
            listener(message -> seen.add(message.getJMSRedelivered() ? "again" : text(message))));
        send(queue, text);
      }
    }
    seen.addAll(drain(queue));
    assertThat(seen).isEqualTo(sent);
  }

  @ParameterizedTest
  @ValueSource(strings = {"stop", "consumer", "session", "connection"})
  void stoppingAndClosingWaitForAListenerThatKeepsItsSession(String what) throws Exception {
    Connection another = connect(null);
    Session own = another.createSession();
    MessageConsumer consumer = own.createConsumer(queue);
    CountDownLatch entered = new CountDownLatch(1);
    CountDownLatch proceed = new CountDownLatch(1);
    consumer.setMessageListener(
        listener(
            message -> {
              entered.countDown();
              proceed.await();
              send(own, queue, "from the listener");
            }));
    send(queue, "first");
    entered.await();

    AutoCloseable stop = another::stop;
    Future<?> ending =
        blockedIn(
            () -> {
              Map.of("stop", stop, "consumer", consumer, "session", own, "connection", another)
                  .get(what)
                  .close();
              return null;
            });
    assertThat(ending).isNotDone();
    proceed.countDown();
    ending.get();
    assertThat(drain(queue)).containsExactly("from the listener");
  }

  @Test
  void aListenerMayCloseOnlyItsConsumer() throws Exception {
    Session own = connection.createSession();
    MessageConsumer consumer = own.createConsumer(queue);
    CompletableFuture<List<Throwable>> outcomes = new CompletableFuture<>();
    send(queue, "a", "b");
    consumer.setMessageListener(
        message ->
            outcomes.complete(
                Arrays.asList(
                    catchThrowable(connection::stop),
                    catchThrowable(connection::close),
                    catchThrowable(own::close),
                    catchThrowable(consumer::close))));

    assertThat(outcomes.get().subList(0, 3)).allMatch(IllegalStateException.class::isInstance);
    assertThat(outcomes.get().get(3)).isNull();
    own.close();
    assertThat(drain(queue)).containsExactly("b");
  }

  @Test
  void aSessionRunsOneListenerAtATime() throws Exception {
    Connection another = closeLater(factory.createConnection());
    Session own = another.createSession();
    AtomicInteger running = new AtomicInteger();
    BlockingQueue<Integer> seen = new LinkedBlockingQueue<>();
    for (Destination destination : List.of(queue, queue, topic)) {
      own.createConsumer(destination)
          .setMessageListener(
              listener(
                  message -> {
                    seen.add(running.incrementAndGet());
                    send(own, own.createQueue(name + ".work"), "takes a while");
                    running.decrementAndGet();
                  }));
    }
    send(queue, "a", "b", "c", "d");
    send(topic, "e", "f", "g", "h");
    another.start();
    for (int i = 0; i < 8; i++) {
      assertThat(take(seen)).isEqualTo(1);
    }
  }

  @Test
  void aSessionThatIsBusyForLongLeavesItsOtherQueuesToOthers() throws Exception {
    Session busy = connect(null).createSession();
    BlockingQueue<Message> toBusy = listen(busy.createConsumer(queue));
    CountDownLatch entered = new CountDownLatch(1);
    CountDownLatch proceed = new CountDownLatch(1);
    busy.createConsumer(topic)
        .setMessageListener(
            listener(
                message -> {
                  entered.countDown();
                  proceed.await();
                }));
    send(topic, "slow");
    entered.await();

    send(queue, "a");
    try (MessageConsumer idle = session.createConsumer(queue)) {
      assertThat(deliveryCount(next(idle))).isEqualTo(1);
    } finally {
      proceed.countDown();
    }
    send(queue, "b");
    assertThat(text(take(toBusy))).isEqualTo("b");
  }

  @Test
  void aConsumerCanGoFromAListenerBackToReceiving() throws Exception {
    MessageConsumer consumer = connection.createSession().createConsumer(queue);
    BlockingQueue<Message> messages = listen(consumer);
    assertThat(consumer.getMessageListener()).isNotNull();
    assertAllThrow(IllegalStateException.class, consumer::receiveNoWait);
    send(queue, "a");
    take(messages);

    consumer.setMessageListener(null);
    send(queue, "b");
    assertThat(text(next(consumer))).isEqualTo("b");
    messages = listen(consumer);
    send(queue, "c");
    assertThat(text(take(messages))).isEqualTo("c");
  }

  @Test
  void anInterruptEndsAReceiveAndIsKept() throws JMSException {
    MessageConsumer consumer = session.createConsumer(queue);
    Thread.currentThread().interrupt();
    assertAllThrow(JMSException.class, consumer::receive);
    assertThat(Thread.interrupted()).isTrue();
    send(queue, "a");
    assertThat(deliveryCount(next(consumer))).isEqualTo(1);
  }

  @Test
  void aLostConnectionIsReportedAndThenFailsEverything() throws Exception {
    factory.setConnectionTimeoutMs(4_000);
    Connection doomed = connect(name);
    BlockingQueue<JMSException> reports = new LinkedBlockingQueue<>();
    doomed.setExceptionListener(reports::add);
    Session own = doomed.createSession();
    MessageConsumer consumer = own.createConsumer(queue);
    Future<Message> waiting = blockedIn(consumer::receive);

    Matcher id =
        Pattern.compile("\"connection\":\"([^\"]+)\"")
            .matcher(Postern.call("GET", "queues/" + name + "/consumers", "").body());
    assertThat(id.find()).isTrue();
    assertThat(Postern.call("DELETE", "connections/" + id.group(1), "").statusCode())
        .isEqualTo(204);

    assertThat(take(reports).getErrorCode()).isEqualTo("connection_lost");
    assertThatThrownBy(waiting::get).hasCauseInstanceOf(IllegalStateException.class);
    assertAllThrow(
        IllegalStateException.class,
        doomed::createSession,
        () -> send(own, queue, "a"),
        consumer::receiveNoWait);
    doomed.close();
    assertThat(reports).isEmpty();
  }

  @Test
  void aListenerWhoseQueueIsDeletedIsReported() throws Exception {
    BlockingQueue<JMSException> reports = new LinkedBlockingQueue<>();
    connection.setExceptionListener(reports::add);
    listen(session.createConsumer(queue));
    Postern.call("DELETE", "queues/" + name, "");
    assertThat(take(reports)).isInstanceOf(InvalidDestinationException.class);
  }

  @Test
  void theMetaDataNamesTheVersionAndTheProperties() throws JMSException {
    ConnectionMetaData data = connection.getMetaData();
    assertThat(
            List.<Object>of(
                data.getJMSVersion(),
                data.getJMSMajorVersion(),
                data.getJMSMinorVersion(),
                data.getJMSProviderName()))
        .containsExactly("3.1", 3, 1, "Postern");
    Enumeration<?> names = data.getJMSXPropertyNames();
    assertThat(new ArrayList<Object>(Collections.list(names)))
        .contains("JMSXDeliveryCount", "JMSXGroupID", "JMSXGroupSeq");
  }

  @Test
  void theQueueAndTopicInterfacesRefuseEachOthersMethods() throws JMSException {
    QueueConnection forQueues = closeLater(factory.createQueueConnection());
    QueueSession queues = forQueues.createQueueSession(false, Session.AUTO_ACKNOWLEDGE);
    TopicSession topics =
        closeLater(factory.createTopicConnection())
            .createTopicSession(false, Session.AUTO_ACKNOWLEDGE);
    assertAllThrow(
        IllegalStateException.class,
        () -> forQueues.createDurableConnectionConsumer(topic, name, null, () -> null, 1),
        () -> queues.createDurableSubscriber(topic, name),
        () -> queues.createDurableConsumer(topic, name),
        () -> queues.createSharedConsumer(topic, name),
        () -> queues.createSharedDurableConsumer(topic, name),
        () -> queues.createTopic(name),
        () -> queues.unsubscribe(name),
        queues::createTemporaryTopic,
        () -> topics.createBrowser(queue),
        () -> topics.createQueue(name),
        topics::createTemporaryQueue);
  }
}
