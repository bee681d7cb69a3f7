package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.BytesMessage;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageEOFException;
import jakarta.jms.MessageFormatException;
import jakarta.jms.MessageNotReadableException;
import jakarta.jms.MessageNotWriteableException;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.ResourceAllocationException;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** §3.6 to §3.12, and each message interface's own rules. */
class BodiesTest extends JmsFixture {
  static Stream<Class<? extends Message>> kinds() {
    return Stream.of(
        TextMessage.class,
        BytesMessage.class,
        MapMessage.class,
        StreamMessage.class,
        ObjectMessage.class);
  }

  private Message empty(Class<?> kind) throws Exception {
    return (Message) Session.class.getMethod("create" + kind.getSimpleName()).invoke(session);
  }

  private static void write(Message message, String value) throws JMSException {
    if (message instanceof TextMessage text) {
      text.setText(value);
    } else if (message instanceof BytesMessage bytes) {
      bytes.writeUTF(value);
    } else if (message instanceof MapMessage map) {
      map.setString("x", value);
    } else if (message instanceof StreamMessage stream) {
      stream.writeString(value);
    } else {
      ((ObjectMessage) message).setObject(value);
    }
  }

  private static Object read(Message message) throws JMSException {
    if (message instanceof BytesMessage bytes) {
      return bytes.readUTF();
    } else if (message instanceof MapMessage map) {
      return map.getString("x");
    } else if (message instanceof StreamMessage stream) {
      return stream.readString();
    }
    return message.getBody(String.class);
  }

  @ParameterizedTest
  @MethodSource("kinds")
  void anEmptyMessageKeepsItsKind(Class<?> kind) throws Exception {
    Message received = roundTrip(empty(kind));
    assertThat(kinds().filter(each -> each.isInstance(received))).singleElement().isEqualTo(kind);
    if (kind != StreamMessage.class) {
      assertThat(received.isBodyAssignableTo(Thread.class)).isTrue();
      assertThat(received.getBody(Thread.class)).isNull();
    }
  }

  @Test
  void aBareMessageIsOfNoKind() throws Exception {
    Message received = roundTrip(session.createMessage());
    assertThat(kinds()).noneMatch(kind -> kind.isInstance(received));
    assertThat(received.getBody(String.class)).isNull();
  }

  @ParameterizedTest
  @MethodSource("kinds")
  void aReceivedBodyIsReadOnlyUntilCleared(Class<?> kind) throws Exception {
    Message sent = empty(kind);
    write(sent, "old");
    sent.setIntProperty("kept", 1);
    Message received = roundTrip(sent);
    assertAllThrow(MessageNotWriteableException.class, () -> write(received, "new"));
    assertThat(read(received)).isEqualTo("old");

    received.clearBody();
    write(received, "new");
    assertAllThrow(MessageNotWriteableException.class, () -> received.setIntProperty("kept", 2));
    Message again = roundTrip(received);
    assertThat(read(again)).isEqualTo("new");
    assertThat(again.getIntProperty("kept")).isEqualTo(1);
  }

  @ParameterizedTest
  @MethodSource("kinds")
  void aMessageThatHasBeenReadIsForwardedWhole(Class<?> kind) throws Exception {
    Message sent = empty(kind);
    write(sent, "whole");
    Message received = roundTrip(sent);
    read(received);
    assertThat(read(roundTrip(received))).isEqualTo("whole");
  }

  @ParameterizedTest
  @MethodSource("kinds")
  void aChangeAfterTheSendChangesNothing(Class<?> kind) throws Exception {
    Session transacted = connection.createSession(Session.SESSION_TRANSACTED);
    Message sent = empty(kind);
    write(sent, "sent");
    transacted.createProducer(queue).send(sent);
    sent.clearBody();
    write(sent, "changed");
    transacted.commit();
    assertThat(read(next(session.createConsumer(queue)))).isEqualTo("sent");
  }

  @ParameterizedTest
  @MethodSource("kinds")
  void anotherProvidersMessageCanBeSent(Class<?> kind) throws Exception {
    Message own = empty(kind);
    write(own, "foreign");
    own.setShortProperty("x", (short) 1);
    Queue foreignQueue = () -> "replies";
    own.setJMSReplyTo(foreignQueue);
    Message foreign =
        (Message)
            Proxy.newProxyInstance(
                kind.getClassLoader(),
                new Class<?>[] {kind},
                (proxy, method, arguments) -> {
                  try {
                    return method.invoke(own, arguments);
                  } catch (InvocationTargetException e) {
                    throw e.getCause();
                  }
                });

    Message received = roundTrip(foreign);
    assertThat(read(received)).isEqualTo("foreign");
    assertThat(received.getObjectProperty("x")).isEqualTo((short) 1);
    assertThat(received.getJMSReplyTo()).isEqualTo(session.createQueue("replies"));
    assertThat(foreign.getJMSMessageID()).isEqualTo(received.getJMSMessageID());
  }

  @ParameterizedTest
  @MethodSource("kinds")
  void getBodyRefusesAClassThatDoesNotFit(Class<?> kind) throws Exception {
    Message sent = empty(kind);
    write(sent, "a");
    Message received = roundTrip(sent);
    assertThat(received.isBodyAssignableTo(Integer.class)).isFalse();
    assertAllThrow(MessageFormatException.class, () -> received.getBody(Integer.class));
    assertThat(received.isBodyAssignableTo(Object.class)).isEqualTo(kind != StreamMessage.class);
  }

  @ParameterizedTest
  @ValueSource(strings = {"", " ", "null", "{\"a\": 1}", "nul\0here", "😀 é \u2028 \\ \" \r\n"})
  void textStaysText(String text) throws JMSException {
    assertThat(roundTrip(session.createTextMessage(text)).getText()).isEqualTo(text);
  }

  @Test
  void aLargeTextArrivesWholeAndAnOversizedOneIsRefused() throws JMSException {
    String large = "é😀\"x".repeat(500_000);
    assertThat(large.equals(roundTrip(session.createTextMessage(large)).getText())).isTrue();
    assertAllThrow(
        ResourceAllocationException.class,
        () -> roundTrip(session.createTextMessage("x".repeat(9 << 20))),
        () -> roundTrip(session.createTextMessage("x".repeat(40 << 20))));
  }

  @Test
  void halfASurrogatePairIsRefusedAndNotReplaced() {
    assertAllThrow(
        MessageFormatException.class,
        () -> roundTrip(session.createTextMessage("a" + Character.MIN_SURROGATE)));
  }

  @Test
  void bytesAreWrittenAsDataOutputWritesThem() throws JMSException {
    BytesMessage sent = session.createBytesMessage();
    sent.writeBoolean(true);
    sent.writeByte((byte) -1);
    sent.writeShort((short) -2);
    sent.writeChar('é');
    sent.writeInt(3);
    sent.writeLong(4);
    sent.writeFloat(5);
    sent.writeDouble(6);
    sent.writeUTF("7");
    sent.writeBytes(new byte[] {7, 8, 9}, 1, 1);
    BytesMessage boxed = session.createBytesMessage();
    for (Object value :
        List.of(true, (byte) -1, (short) -2, 'é', 3, 4L, 5f, 6.0, "7", new byte[] {8})) {
      boxed.writeObject(value);
    }

    BytesMessage received = roundTrip(sent);
    assertThat(received.getBody(byte[].class))
        .isEqualTo(boxed.getBody(byte[].class))
        .asHexString()
        .isEqualTo(
            "01FFFFFE00E9"
                + "00000003"
                + "0000000000000004"
                + "40A00000"
                + "4018000000000000"
                + "00013708");
    assertThat(received.getBodyLength()).isEqualTo(34);
    assertThat(
            List.<Object>of(
                received.readBoolean(),
                received.readByte(),
                received.readShort(),
                received.readChar(),
                received.readInt(),
                received.readLong(),
                received.readFloat(),
                received.readDouble(),
                received.readUTF()))
        .containsExactly(true, (byte) -1, (short) -2, 'é', 3, 4L, 5f, 6.0, "7");
    received.reset();
    assertThat(
            List.of(
                received.readUnsignedByte(),
                received.readUnsignedByte(),
                received.readUnsignedShort()))
        .containsExactly(1, 255, 65534);
  }

  @Test
  void aFailedReadOfBytesDoesNotAdvance() throws JMSException {
    BytesMessage message = session.createBytesMessage();
    message.writeBytes(new byte[] {0, 1, -1});
    message.reset();
    assertAllThrow(MessageEOFException.class, message::readInt, message::readDouble);
    assertAllThrow(MessageFormatException.class, message::readUTF);

    byte[] buffer = new byte[2];
    assertAllThrow(
        IndexOutOfBoundsException.class,
        () -> message.readBytes(buffer, 3),
        () -> message.readBytes(buffer, -1));
    assertThat(message.readBytes(buffer)).isEqualTo(2);
    assertThat(buffer).containsExactly(0, 1);
    assertThat(message.readBytes(buffer)).isEqualTo(1);
    assertThat(message.readBytes(buffer)).isEqualTo(-1);
    assertAllThrow(MessageEOFException.class, message::readByte);
  }

  @Test
  void bytesAndStreamsAreWriteOnlyUntilReset() throws JMSException {
    BytesMessage bytes = session.createBytesMessage();
    StreamMessage stream = session.createStreamMessage();
    bytes.writeInt(1);
    stream.writeInt(1);
    assertAllThrow(
        MessageNotReadableException.class,
        bytes::readInt,
        bytes::getBodyLength,
        stream::readInt,
        () -> stream.readBytes(new byte[1]));
    bytes.reset();
    stream.reset();
    assertAllThrow(
        MessageNotWriteableException.class, () -> bytes.writeInt(2), () -> stream.writeInt(2));
    bytes.clearBody();
    stream.clearBody();
    assertAllThrow(MessageNotReadableException.class, bytes::readInt, stream::readInt);
    bytes.reset();
    stream.reset();
    assertAllThrow(MessageEOFException.class, bytes::readInt, stream::readInt);
  }

  @Test
  void onlyPrimitivesStringsAndBytesCanBeWritten() {
    assertAllThrow(
        MessageFormatException.class,
        () -> session.createBytesMessage().writeObject(List.of()),
        () -> session.createStreamMessage().writeObject(List.of()),
        () -> session.createMapMessage().setObject("x", new int[1]));
    assertAllThrow(
        NullPointerException.class, () -> session.createBytesMessage().writeObject(null));
    assertAllThrow(
        IllegalArgumentException.class,
        () -> session.createMapMessage().setInt("", 1),
        () -> session.createMapMessage().setInt(null, 1));
  }

  @Test
  void itemsKeepTheirTypeAndValue() throws JMSException {
    List<Object> values = new ArrayList<>(PropertiesTest.extremes().toList());
    values.addAll(
        Arrays.asList(
            Float.NaN,
            Float.NEGATIVE_INFINITY,
            Double.NaN,
            Double.POSITIVE_INFINITY,
            '\0',
            Character.MAX_VALUE,
            "\0",
            new byte[0],
            null));
    MapMessage map = session.createMapMessage();
    StreamMessage stream = session.createStreamMessage();
    for (int i = 0; i < values.size(); i++) {
      map.setObject("item " + i, values.get(i));
      stream.writeObject(values.get(i));
    }

    map = roundTrip(map);
    stream = roundTrip(stream);
    for (int i = 0; i < values.size(); i++) {
      assertThat(map.getObject("item " + i)).isEqualTo(values.get(i));
      assertThat(stream.readObject()).isEqualTo(values.get(i));
    }
    assertAllThrow(MessageEOFException.class, stream::readObject);
  }

  @Test
  void aMapHoldsCopiesOfItsArrays() throws JMSException {
    byte[] bytes = {1, 2, 3};
    MapMessage map = session.createMapMessage();
    map.setBytes("all", bytes);
    map.setBytes("part", bytes, 1, 2);
    bytes[1] = 9;
    map.getBytes("all")[0] = 9;

    MapMessage received = roundTrip(map);
    assertThat(received.getBytes("all")).containsExactly(1, 2, 3);
    assertThat(received.getBody(Map.class).get("part")).isEqualTo(new byte[] {2, 3});
    assertThat(received.itemExists("other")).isFalse();
    assertThat(received.getObject("other")).isNull();
  }

  @Test
  void aStreamsBytesAreReadInPieces() throws JMSException {
    StreamMessage sent = session.createStreamMessage();
    sent.writeBytes(new byte[] {1, 2, 3});
    sent.writeBytes(new byte[] {0, 4, 5}, 1, 2);
    sent.writeBytes(new byte[0]);
    sent.writeString("end");
    StreamMessage stream = roundTrip(sent);
    byte[] buffer = new byte[2];

    assertThat(stream.readBytes(buffer)).isEqualTo(2);
    assertAllThrow(MessageFormatException.class, stream::readObject);
    assertThat(stream.readBytes(buffer)).isEqualTo(1);
    assertThat(buffer[0]).isEqualTo((byte) 3);
    assertThat(stream.readBytes(buffer)).isEqualTo(2);
    assertThat(buffer).containsExactly(4, 5);
    assertThat(stream.readBytes(buffer)).isEqualTo(-1);
    assertThat(stream.readBytes(buffer)).isZero();
    assertAllThrow(NumberFormatException.class, stream::readInt);
    assertAllThrow(MessageFormatException.class, stream::readChar, () -> stream.readBytes(buffer));
    assertThat(stream.readString()).isEqualTo("end");
  }
}
