package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.QueueConnection;
import jakarta.jms.QueueRequestor;
import jakarta.jms.QueueSession;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import jakarta.jms.TopicConnection;
import jakarta.jms.TopicRequestor;
import jakarta.jms.TopicSession;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** §6.2.2, and request/reply. */
class TemporaryDestinationsTest extends JmsFixture {
  private static Destination create(Session session, String kind) throws JMSException {
    return kind.equals("queue") ? session.createTemporaryQueue() : session.createTemporaryTopic();
  }

  private static void delete(Destination destination) throws JMSException {
    if (destination instanceof TemporaryQueue temporary) {
      temporary.delete();
    } else {
      ((TemporaryTopic) destination).delete();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"queue", "topic"})
  void anyoneSendsAndOnlyItsConnectionConsumes(String kind) throws JMSException {
    Destination temporary;
    try (Session creator = connection.createSession()) {
      temporary = create(creator, kind);
    }
    Session stranger = connect(null).createSession();
    MessageConsumer consumer = session.createConsumer(temporary);
    send(stranger, temporary, "a");

    assertAllThrow(InvalidDestinationException.class, () -> stranger.createConsumer(temporary));
    Message received = next(consumer);
    assertThat(received.getJMSDestination())
        .isEqualTo(temporary)
        .isNotEqualTo(create(session, kind));
  }

  @ParameterizedTest
  @ValueSource(strings = {"queue", "topic"})
  void deletingWaitsForNoConsumerAndIsFinal(String kind) throws JMSException {
    Destination temporary = create(session, kind);
    MessageConsumer consumer = session.createConsumer(temporary);
    assertAllThrow(JMSException.class, () -> delete(temporary));
    consumer.close();
    delete(temporary);
    assertAllThrow(
        InvalidDestinationException.class,
        () -> send(temporary, "a"),
        () -> session.createConsumer(temporary));
  }

  @ParameterizedTest
  @ValueSource(strings = {"queue", "topic"})
  void itEndsWithItsConnection(String kind) throws JMSException {
    Connection creator = connect(null);
    Destination temporary = create(creator.createSession(), kind);
    creator.close();
    assertAllThrow(InvalidDestinationException.class, () -> send(temporary, "a"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"queue", "topic"})
  void aReplyCanBeCommittedAfterItsDestinationIsDeleted(String kind) throws JMSException {
    Session transacted = connection.createSession(Session.SESSION_TRANSACTED);
    Destination temporary = create(transacted, kind);
    try (MessageConsumer consumer = transacted.createConsumer(temporary)) {
      send(temporary, "reply");
      next(consumer);
    }
    delete(temporary);
    send(transacted, queue, "result");
    transacted.commit();
    assertThat(drain(queue)).containsExactly("result");
  }

  private void respondOn(Destination destination) throws JMSException {
    Session responder = connect(null).createSession();
    responder
        .createConsumer(destination)
        .setMessageListener(
            listener(request -> send(responder, request.getJMSReplyTo(), "re: " + text(request))));
  }

  @Test
  void aQueueRequestorGetsItsReplies() throws JMSException {
    respondOn(queue);
    QueueSession own =
        ((QueueConnection) connection).createQueueSession(false, Session.AUTO_ACKNOWLEDGE);
    QueueRequestor requestor = new QueueRequestor(own, queue);
    assertThat(text(requestor.request(own.createTextMessage("a")))).isEqualTo("re: a");
    assertThat(text(requestor.request(own.createTextMessage("b")))).isEqualTo("re: b");
    requestor.close();
  }

  @Test
  void aTopicRequestorGetsItsReplies() throws JMSException {
    respondOn(topic);
    TopicSession own =
        ((TopicConnection) connection).createTopicSession(false, Session.AUTO_ACKNOWLEDGE);
    TopicRequestor requestor = new TopicRequestor(own, topic);
    assertThat(text(requestor.request(own.createTextMessage("a")))).isEqualTo("re: a");
    requestor.close();
  }
}
