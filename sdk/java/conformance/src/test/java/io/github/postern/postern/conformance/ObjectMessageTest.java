package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import jakarta.jms.JMSException;
import jakarta.jms.MessageFormatException;
import jakarta.jms.ObjectMessage;
import java.io.Serializable;
import java.math.BigDecimal;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** An object is a snapshot, and a received one is deserialised only if its classes are allowed. */
class ObjectMessageTest extends JmsFixture {
  record Order(String item) implements Serializable {}

  private ObjectMessage receiveAllowing(String patterns) throws JMSException {
    factory.setAllowedClasses(patterns);
    return (ObjectMessage) next(connect(null).createSession().createConsumer(queue));
  }

  @Test
  void theObjectIsCopiedWhenItIsSet() throws JMSException {
    var list =
        new ArrayList<Object>(
            List.of(1, Instant.EPOCH, new BigDecimal("1.50"), new HashMap<>(Map.of("a", 'b'))));
    var snapshot = List.copyOf(list);
    ObjectMessage message = session.createObjectMessage(list);
    list.clear();
    assertThat(roundTrip(message).getObject()).isEqualTo(snapshot);
  }

  @Test
  void anObjectThatCannotBeSerialisedIsRefused() {
    assertAllThrow(
        MessageFormatException.class,
        () -> session.createObjectMessage(new ArrayList<>(List.of(new Object()))));
  }

  @Test
  void aClassThatIsNotAllowedIsRefusedByNameAndCanStillBeForwarded() throws JMSException {
    ObjectMessage sent = session.createObjectMessage(new ArrayList<>(List.of(new Order("pizza"))));
    assertThat(sent.getObject()).isEqualTo(List.of(new Order("pizza")));
    ObjectMessage received = roundTrip(sent);

    assertThatThrownBy(received::getObject)
        .isInstanceOf(MessageFormatException.class)
        .hasMessageContainingAll(Order.class.getName(), "allowedClasses");
    assertThat(received.isBodyAssignableTo(Object.class)).isFalse();
    session.createProducer(queue).send(received);
    assertThat(receiveAllowing(Order.class.getName()).getObject())
        .isEqualTo(List.of(new Order("pizza")));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "*",
        "com.shop.Order, io.github.**",
        "io.github.postern.postern.conformance.*"
      })
  void patternsAllowClassesAndTheirArrays(String patterns) throws JMSException {
    Order[] orders = {new Order("pizza")};
    session.createProducer(queue).send(session.createObjectMessage(orders));
    assertThat(receiveAllowing(patterns).getBody(Order[].class)).isEqualTo(orders);
  }

  @Test
  void theJdksOtherPackagesAreNotAllowed() throws JMSException {
    ObjectMessage received = roundTrip(session.createObjectMessage(new AtomicInteger()));
    assertAllThrow(MessageFormatException.class, received::getObject);
  }
}
