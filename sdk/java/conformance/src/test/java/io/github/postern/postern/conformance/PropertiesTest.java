package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageFormatException;
import jakarta.jms.MessageNotWriteableException;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** §3.5. */
class PropertiesTest extends JmsFixture {
  static Stream<Object> extremes() {
    return Stream.of(
        Byte.MIN_VALUE,
        Byte.MAX_VALUE,
        Short.MIN_VALUE,
        Short.MAX_VALUE,
        Integer.MIN_VALUE,
        Integer.MAX_VALUE,
        Long.MIN_VALUE,
        Long.MAX_VALUE,
        Float.MIN_VALUE,
        Float.MAX_VALUE,
        -Float.MAX_VALUE,
        Double.MIN_VALUE,
        Double.MAX_VALUE,
        -0.0,
        -0.0f,
        1e10,
        "",
        " \"quoted\"\\\n😀 ");
  }

  @ParameterizedTest
  @MethodSource("extremes")
  void keepTheirTypeAndValue(Object value) throws JMSException {
    Message message = session.createMessage();
    message.setObjectProperty("x", value);
    assertThat(roundTrip(message).getObjectProperty("x")).isEqualTo(value);
  }

  @Test
  void eachSetterKeepsItsType() throws JMSException {
    Message sent = session.createMessage();
    sent.setBooleanProperty("a", true);
    sent.setByteProperty("b", (byte) 1);
    sent.setShortProperty("c", (short) 1);
    sent.setIntProperty("d", 1);
    sent.setLongProperty("e", 1);
    sent.setFloatProperty("f", 1);
    sent.setDoubleProperty("g", 1);
    sent.setStringProperty("body", "1");
    Message received = roundTrip(sent);

    List<Object> values = new ArrayList<>();
    for (String property : List.of("a", "b", "c", "d", "e", "f", "g", "body")) {
      values.add(received.getObjectProperty(property));
    }
    assertThat(values).containsExactly(true, (byte) 1, (short) 1, 1, 1L, 1f, 1.0, "1");
  }

  @Test
  void badNamesAndValuesAreRefused() throws JMSException {
    Message message = session.createMessage();
    assertAllThrow(
        IllegalArgumentException.class,
        () -> message.setIntProperty(null, 1),
        () -> message.setStringProperty("", "a"));
    assertAllThrow(
        MessageFormatException.class,
        () -> message.setObjectProperty("x", 'c'),
        () -> message.setObjectProperty("x", new byte[1]),
        () -> message.setObjectProperty("x", List.of()));
  }

  @Test
  void aValueThatPosternCannotHoldIsRefusedByName() throws JMSException {
    Message message = session.createMessage();
    message.setDoubleProperty("ratio", Double.NaN);
    assertThatThrownBy(() -> roundTrip(message))
        .isInstanceOf(MessageFormatException.class)
        .hasMessageContaining("ratio");
  }

  @Test
  void areReadOnlyOnArrivalUntilCleared() throws JMSException {
    send(queue, "body");
    Message received = next(session.createConsumer(queue));
    assertAllThrow(
        MessageNotWriteableException.class,
        () -> received.setIntProperty("x", 1),
        () -> received.setObjectProperty("text", "b"));

    received.clearProperties();
    assertThat(received.getPropertyNames().hasMoreElements()).isFalse();
    received.setIntProperty("x", 1);
    assertThat(text(received)).isEqualTo("body");
    assertAllThrow(
        MessageNotWriteableException.class, () -> ((TextMessage) received).setText("other"));
  }

  @Test
  void theNamesHoldNoHeaderAndNothingOfTheProvidersOwn() throws JMSException {
    Session identified = connect(name).createSession();
    MessageConsumer consumer = identified.createConsumer(topic);
    send(identified, topic, "a");

    Enumeration<?> names = next(consumer).getPropertyNames();
    assertThat(new ArrayList<Object>(Collections.list(names)))
        .containsExactlyInAnyOrder("text", "JMSXDeliveryCount", "JMSXUserID");
  }

  @Test
  void groupPropertiesAreCarriedAndTheProviderSetsItsOwn() throws JMSException {
    Message sent = session.createMessage();
    sent.setStringProperty("JMSXGroupID", "ada");
    sent.setIntProperty("JMSXGroupSeq", 1);
    sent.setIntProperty("JMSXDeliveryCount", 9);
    sent.setStringProperty("JMSXUserID", "someone else");
    sent.setStringProperty("JMS_OtherVendor", "ignored");
    Message received = roundTrip(sent);

    assertThat(received.getObjectProperty("JMSXGroupID")).isEqualTo("ada");
    assertThat(received.getObjectProperty("JMSXGroupSeq")).isEqualTo(1);
    assertThat(received.getObjectProperty("JMSXDeliveryCount")).isEqualTo(1);
    assertThat(received.getObjectProperty("JMSXUserID")).isEqualTo("tester");
    assertThat(received.propertyExists("JMS_OtherVendor")).isFalse();
  }
}
