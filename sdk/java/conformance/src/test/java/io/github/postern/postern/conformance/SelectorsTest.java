package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.DeliveryMode;
import jakarta.jms.InvalidSelectorException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** §3.8, as JMS's types and headers meet it. The language has its own tests, in the gateway. */
class SelectorsTest extends JmsFixture {
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
      b = 1 AND s = 2 AND i = 3 AND l = 4 | true
      f = 0.5 AND d > 6 AND flag | true
      i * f = 1.5 | true
      i = '3' | false
      text = 3 | false
      text = '3' | true
      missing IS NULL AND unset IS NULL | true
      missing <> 1 | false
      JMSType = 'it''s' AND JMSCorrelationID LIKE 'c_7' | true
      JMSPriority = 6 AND JMSDeliveryMode = 'NON_PERSISTENT' | true
      JMSDeliveryMode = 'PERSISTENT' | false
      JMSMessageID LIKE 'ID:%' AND JMSTimestamp > 0 | true
      JMSXGroupID IN ('ada', 'bo') | true
      i + 1 BETWEEN 5 AND 6 | false
      "" | true
      """)
  void queuesBrowsersAndSubscriptionsAgree(String selector, boolean matches) throws JMSException {
    MessageConsumer subscriber = session.createConsumer(topic, selector);
    Message message = session.createMessage();
    Map<String, Object> properties =
        Map.of(
            "b",
            (byte) 1,
            "s",
            (short) 2,
            "i",
            3,
            "l",
            4L,
            "f",
            0.5f,
            "d",
            6.5,
            "flag",
            true,
            "text",
            "3",
            "JMSXGroupID",
            "ada");
    for (Map.Entry<String, Object> property : properties.entrySet()) {
      message.setObjectProperty(property.getKey(), property.getValue());
    }
    message.setStringProperty("unset", null);
    message.setJMSType("it's");
    message.setJMSCorrelationID("c17");
    session.createProducer(queue).send(message, DeliveryMode.NON_PERSISTENT, 6, 0);
    session.createProducer(topic).send(message, DeliveryMode.NON_PERSISTENT, 6, 0);

    assertThat(session.createBrowser(queue, selector).getEnumeration().hasMoreElements())
        .isEqualTo(matches);
    assertThat(session.createConsumer(queue, selector).receiveNoWait() != null).isEqualTo(matches);
    assertThat(subscriber.receiveNoWait() != null).isEqualTo(matches);
  }

  @ParameterizedTest
  @ValueSource(strings = {"=TEST 'test'", "a > 'b'", "a IN (1)", "a = 1) OR (b = 2"})
  void aBadSelectorIsRefusedWhenItIsSubmitted(String selector) throws JMSException {
    Session identified = connect(name).createSession();
    assertAllThrow(
        InvalidSelectorException.class,
        () -> session.createConsumer(queue, selector),
        () -> session.createBrowser(queue, selector),
        () -> session.createConsumer(topic, selector, true),
        () -> session.createSharedConsumer(topic, name, selector),
        () -> session.createSharedDurableConsumer(topic, name, selector),
        () -> identified.createDurableConsumer(topic, name, selector, false));
  }

  @Test
  void unselectedMessagesStayForOthersInOrder() throws JMSException {
    send(queue, "a1", "b1", "a2", "b2");
    MessageConsumer consumer = session.createConsumer(queue, "text LIKE 'b%'");
    assertThat(consumer.getMessageSelector()).isEqualTo("text LIKE 'b%'");
    assertThat(drain(consumer)).containsExactly("b1", "b2");
    assertThat(drain(queue)).containsExactly("a1", "a2");
  }

  @Test
  void anEmptySelectorReadsBackAsNone() throws JMSException {
    assertThat(session.createConsumer(queue, "").getMessageSelector()).isNull();
    assertThat(session.createBrowser(queue, "").getMessageSelector()).isNull();
  }
}
