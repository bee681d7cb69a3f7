package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageFormatException;
import jakarta.jms.MessageFormatRuntimeException;
import jakarta.jms.StreamMessage;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The tables of §3.5.4 and §3.11.3, cell by cell, on messages that have been sent and received. */
class ConversionsTest extends JmsFixture {
  private static final List<String> PROPERTY_TYPES =
      List.of("Boolean", "Byte", "Short", "Int", "Long", "Float", "Double", "String");
  private static final List<String> ITEM_TYPES =
      Stream.concat(PROPERTY_TYPES.stream(), Stream.of("Char", "Bytes")).toList();

  private interface Reader {
    Object as(String type) throws Throwable;
  }

  /** A value, and all that it can be read as. */
  static Stream<Arguments> properties() {
    return Stream.of(
        Arguments.of(true, Map.of("Boolean", true, "String", "true")),
        Arguments.of(
            (byte) -7,
            Map.of("Byte", (byte) -7, "Short", (short) -7, "Int", -7, "Long", -7L, "String", "-7")),
        Arguments.of((short) 7, Map.of("Short", (short) 7, "Int", 7, "Long", 7L, "String", "7")),
        Arguments.of(7, Map.of("Int", 7, "Long", 7L, "String", "7")),
        Arguments.of(7L, Map.of("Long", 7L, "String", "7")),
        Arguments.of(0.1f, Map.of("Float", 0.1f, "Double", (double) 0.1f, "String", "0.1")),
        Arguments.of(7.0, Map.of("Double", 7.0, "String", "7.0")),
        Arguments.of(
            "7",
            Map.of(
                "Boolean", false, "Byte", (byte) 7, "Short", (short) 7, "Int", 7, "Long", 7L,
                "Float", 7f, "Double", 7.0, "String", "7")));
  }

  static Stream<Arguments> items() {
    return Stream.concat(
        properties(),
        Stream.of(
            Arguments.of('7', Map.of("Char", '7', "String", "7")),
            Arguments.of(new byte[] {7}, Map.of("Bytes", new byte[] {7}))));
  }

  private static void check(List<String> types, Map<String, Object> readable, Reader reader)
      throws Throwable {
    for (String type : types) {
      if (readable.containsKey(type)) {
        assertThat(reader.as(type)).as(type).isEqualTo(readable.get(type));
      } else {
        assertThat(catchThrowable(() -> reader.as(type)))
            .as(type)
            .isInstanceOf(MessageFormatException.class);
      }
    }
  }

  private static Object invoke(Class<?> type, Object target, String method, Object... names)
      throws Throwable {
    try {
      return (names.length == 0 ? type.getMethod(method) : type.getMethod(method, String.class))
          .invoke(target, names);
    } catch (InvocationTargetException e) {
      throw e.getCause() instanceof MessageFormatRuntimeException unchecked
          ? unchecked.getCause()
          : e.getCause();
    }
  }

  private Reader property(Object value) throws JMSException {
    Message sent = session.createMessage();
    sent.setObjectProperty("x", value);
    Message received = roundTrip(sent);
    assertThat(received.getObjectProperty("x")).isEqualTo(value);
    return type -> invoke(Message.class, received, "get" + type + "Property", "x");
  }

  private Reader mapItem(Object value) throws JMSException {
    MapMessage sent = session.createMapMessage();
    sent.setObject("x", value);
    MapMessage received = roundTrip(sent);
    assertThat(received.itemExists("x")).isTrue();
    assertThat(received.getObject("x")).isEqualTo(value);
    return type -> invoke(MapMessage.class, received, "get" + type, "x");
  }

  private Reader streamItem(Object value) throws JMSException {
    StreamMessage sent = session.createStreamMessage();
    sent.writeObject(value);
    StreamMessage received = roundTrip(sent);
    assertThat(received.readObject()).isEqualTo(value);
    return type -> {
      received.reset();
      if (!type.equals("Bytes")) {
        return invoke(StreamMessage.class, received, "read" + type);
      }
      byte[] buffer = new byte[10];
      int length = received.readBytes(buffer);
      return length < 0 ? null : Arrays.copyOf(buffer, length);
    };
  }

  private Reader reader(String place, Object value) throws JMSException {
    return switch (place) {
      case "property" -> property(value);
      case "map" -> mapItem(value);
      default -> streamItem(value);
    };
  }

  @ParameterizedTest
  @MethodSource("properties")
  void ofAProperty(Object value, Map<String, Object> readable) throws Throwable {
    check(PROPERTY_TYPES, readable, property(value));
  }

  @ParameterizedTest
  @MethodSource("properties")
  void ofAProducersProperty(Object value, Map<String, Object> readable) throws Throwable {
    JMSProducer producer =
        context(JMSContext.AUTO_ACKNOWLEDGE).createProducer().setProperty("x", value);
    check(
        PROPERTY_TYPES,
        readable,
        type -> invoke(JMSProducer.class, producer, "get" + type + "Property", "x"));
  }

  @ParameterizedTest
  @MethodSource("items")
  void ofAMapItem(Object value, Map<String, Object> readable) throws Throwable {
    check(ITEM_TYPES, readable, mapItem(value));
  }

  @ParameterizedTest
  @MethodSource("items")
  void ofAStreamItem(Object value, Map<String, Object> readable) throws Throwable {
    check(ITEM_TYPES, readable, streamItem(value));
  }

  @ParameterizedTest
  @ValueSource(strings = {"property", "map", "stream"})
  void nullReadsAsJavaParsesIt(String place) throws Throwable {
    Reader reader = reader(place, null);
    assertThat(reader.as("Boolean")).isEqualTo(false);
    assertThat(reader.as("String")).isNull();
    assertAllThrow(
        NumberFormatException.class,
        () -> reader.as("Byte"),
        () -> reader.as("Short"),
        () -> reader.as("Int"),
        () -> reader.as("Long"));
    assertAllThrow(NullPointerException.class, () -> reader.as("Float"), () -> reader.as("Double"));
    if (!place.equals("property")) {
      assertThat(reader.as("Bytes")).isNull();
      assertAllThrow(NullPointerException.class, () -> reader.as("Char"));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"property", "map", "stream"})
  void textThatIsNoNumberFailsAsInJava(String place) throws Throwable {
    Reader reader = reader(place, "TRUE");
    assertThat(reader.as("Boolean")).isEqualTo(true);
    for (String type : List.of("Byte", "Short", "Int", "Long", "Float", "Double")) {
      assertAllThrow(NumberFormatException.class, () -> reader.as(type));
    }
  }
}
