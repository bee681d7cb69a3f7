package io.github.postern.postern.conformance;

import static jakarta.jms.DeliveryMode.NON_PERSISTENT;
import static jakarta.jms.DeliveryMode.PERSISTENT;
import static jakarta.jms.Session.AUTO_ACKNOWLEDGE;
import static jakarta.jms.Session.SESSION_TRANSACTED;
import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** §3.4, and §7.8 and §7.9 on expiry and delay. */
class HeadersTest extends JmsFixture {
  private static List<Object> headers(Message message) throws JMSException {
    return Arrays.asList(
        message.getJMSMessageID(),
        message.getJMSTimestamp(),
        message.getJMSDestination(),
        message.getJMSDeliveryMode(),
        message.getJMSPriority(),
        message.getJMSExpiration(),
        message.getJMSDeliveryTime(),
        message.getJMSCorrelationID(),
        message.getJMSType(),
        message.getJMSReplyTo());
  }

  private static void commitIfTransacted(Session session) throws JMSException {
    if (session.getTransacted()) {
      session.commit();
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {AUTO_ACKNOWLEDGE, SESSION_TRANSACTED})
  void sendOverwritesTheProvidersHeadersWithTheDefaults(int mode) throws JMSException {
    Session sending = connection.createSession(mode);
    Message sent = sending.createMessage();
    sent.setJMSMessageID("ID:mine");
    sent.setJMSTimestamp(1);
    sent.setJMSDestination(topic);
    sent.setJMSDeliveryMode(NON_PERSISTENT);
    sent.setJMSPriority(9);
    sent.setJMSExpiration(1);
    sent.setJMSDeliveryTime(1);
    sent.setJMSRedelivered(true);

    long before = System.currentTimeMillis();
    sending.createProducer(queue).send(sent);

    assertThat(sent.getJMSTimestamp()).isBetween(before, System.currentTimeMillis());
    assertThat(sent.getJMSMessageID()).startsWith("ID:").isNotEqualTo("ID:mine");
    assertThat(sent.getJMSDestination()).isEqualTo(queue);
    assertThat(sent.getJMSDeliveryMode()).isEqualTo(PERSISTENT);
    assertThat(sent.getJMSPriority()).isEqualTo(4);
    assertThat(sent.getJMSExpiration()).isZero();
    assertThat(sent.getJMSDeliveryTime()).isEqualTo(sent.getJMSTimestamp());
    commitIfTransacted(sending);
    Message received = next(session.createConsumer(queue));
    assertThat(headers(received)).isEqualTo(headers(sent));
    assertThat(received.getJMSRedelivered()).isFalse();
  }

  @ParameterizedTest
  @CsvSource({"queue, false", "queue, true", "topic, false", "topic, true"})
  void theReceiverSeesWhatTheSenderSaw(String kind, boolean transacted) throws JMSException {
    Destination destination = kind.equals("queue") ? queue : topic;
    MessageConsumer consumer = session.createConsumer(destination);
    Session sending = connection.createSession(transacted, AUTO_ACKNOWLEDGE);
    Message sent = sending.createMessage();
    sent.setJMSCorrelationID("order 17");
    sent.setJMSType("invoice");
    sent.setJMSReplyTo(topic);

    sending.createProducer(destination).send(sent, NON_PERSISTENT, 7, 60_000);
    commitIfTransacted(sending);

    assertThat(sent.getJMSExpiration()).isEqualTo(sent.getJMSTimestamp() + 60_000);
    assertThat(sent.getJMSPriority()).isEqualTo(7);
    assertThat(sent.getJMSDeliveryMode()).isEqualTo(NON_PERSISTENT);
    assertThat(headers(next(consumer))).isEqualTo(headers(sent));
  }

  @ParameterizedTest
  @ValueSource(ints = {AUTO_ACKNOWLEDGE, SESSION_TRANSACTED})
  void eachSendOfOneMessageHasItsOwnIdThatSelectorsSee(int mode) throws JMSException {
    Session sending = connection.createSession(mode);
    MessageProducer producer = sending.createProducer(queue);
    TextMessage message = sending.createTextMessage("first");
    producer.send(message);
    String firstId = message.getJMSMessageID();
    message.setText("second");
    producer.send(message);
    commitIfTransacted(sending);

    assertThat(message.getJMSMessageID()).isNotEqualTo(firstId);
    String selector =
        "JMSMessageID = '%s' AND JMSTimestamp = %d"
            .formatted(message.getJMSMessageID(), message.getJMSTimestamp());
    assertThat(drain(session.createConsumer(queue, selector))).containsExactly("second");
    assertThat(drain(queue)).containsExactly("first");
  }

  @ParameterizedTest
  @ValueSource(ints = {AUTO_ACKNOWLEDGE, SESSION_TRANSACTED})
  void aDelayedMessageComesNoSoonerThanItsDeliveryTime(int mode) throws JMSException {
    MessageConsumer consumer = session.createConsumer(queue);
    Session sending = connection.createSession(mode);
    MessageProducer producer = sending.createProducer(queue);
    producer.setDeliveryDelay(1_500);
    Message sent = sending.createMessage();
    producer.send(sent);
    commitIfTransacted(sending);

    Message received = next(consumer);
    assertThat(sent.getJMSDeliveryTime())
        .isEqualTo(sent.getJMSTimestamp() + 1_500)
        .isLessThanOrEqualTo(System.currentTimeMillis());
    assertThat(received.getJMSDeliveryTime()).isEqualTo(sent.getJMSDeliveryTime());
  }

  @Test
  void aDelayedMessageCanBeNeitherReceivedNorBrowsed() throws JMSException {
    MessageProducer producer = session.createProducer(queue);
    producer.setDeliveryDelay(Long.MAX_VALUE);
    producer.send(session.createTextMessage("later"));

    assertThat(session.createBrowser(queue).getEnumeration().hasMoreElements()).isFalse();
    send(queue, "now");
    assertThat(drain(queue)).containsExactly("now");
  }

  @Test
  void aDelayedMessageGoesOnlyToSubscriptionsThatExistedAtItsSend() throws JMSException {
    MessageConsumer early = session.createConsumer(topic);
    MessageProducer producer = session.createProducer(topic);
    producer.setDeliveryDelay(500);
    producer.send(session.createTextMessage("delayed"));
    MessageConsumer late = session.createConsumer(topic);

    assertThat(text(next(early))).isEqualTo("delayed");
    assertThat(drain(late)).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(ints = {AUTO_ACKNOWLEDGE, SESSION_TRANSACTED})
  void anExpiredMessageIsNotDelivered(int mode) throws JMSException {
    Session sending = connection.createSession(mode);
    MessageProducer producer = sending.createProducer(queue);
    producer.send(sending.createTextMessage("brief"), PERSISTENT, 4, 1);
    producer.send(sending.createTextMessage("lasting"), PERSISTENT, 4, Long.MAX_VALUE);
    waitOnTheTopicFor(20);
    commitIfTransacted(sending);

    assertThat(drain(queue)).containsExactly("lasting");
  }

  @Test
  void aMessageThatExpiresAfterItsConsumersLastReceiveIsNotDelivered() throws JMSException {
    send(queue, "first");
    session.createProducer(queue).send(session.createTextMessage("brief"), PERSISTENT, 4, 500);
    MessageConsumer consumer = session.createConsumer(queue);
    next(consumer);
    waitOnTheTopicFor(600);

    assertThat(drain(consumer)).isEmpty();
  }

  private void waitOnTheTopicFor(long millis) throws JMSException {
    assertThat(session.createConsumer(topic).receive(millis)).isNull();
  }

  @Test
  void higherPrioritiesGoFirstAndEqualOnesKeepTheirOrder() throws JMSException {
    MessageProducer producer = session.createProducer(queue);
    for (String text : List.of("0a", "4a", "9a", "4b", "9b")) {
      producer.send(session.createTextMessage(text), PERSISTENT, text.charAt(0) - '0', 0);
    }
    assertThat(drain(queue)).containsExactly("9a", "9b", "4a", "4b", "0a");
  }

  @Test
  void aCorrelationIdMayBeAnyBytes() throws JMSException {
    byte[] id = {0, -1, 17, -128};
    Message message = session.createMessage();
    message.setJMSCorrelationIDAsBytes(id);
    assertThat(roundTrip(message).getJMSCorrelationIDAsBytes()).isEqualTo(id);
  }

  @Test
  void aReceivedMessagesHeadersCanBeChanged() throws JMSException {
    Message received = roundTrip(session.createMessage());
    received.setJMSType("changed");
    assertThat(roundTrip(received).getJMSType()).isEqualTo("changed");
  }
}
