package io.github.postern.postern.scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import jakarta.jms.BytesMessage;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.StreamMessage;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TextMessage;
import java.io.IOException;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Messages between Java and plain HTTP, which is what every other SDK speaks. */
class OtherLanguagesTest extends Scenario {
  private static final ObjectMapper JSON = new ObjectMapper();

  @BeforeEach
  void createTheQueue() {
    call("PUT", "queues/" + name, "{}");
  }

  @Test
  void javaReadsTheHeadersOfAnHttpMessage() throws Exception {
    Message message =
        fromHttp(
            """
            {"body": "héllo 🍕", "priority": 7, "type": "order", "correlation_id": "c-1", "group_id": "ada",
             "delivery_mode": "non_persistent", "ttl_ms": 600000, "reply_to": "queues/%s.out"}"""
                .formatted(name));

    assertThat(((TextMessage) message).getText()).isEqualTo("héllo 🍕");
    assertThat(message.getJMSMessageID()).startsWith("ID:");
    assertThat(message.getJMSPriority()).isEqualTo(7);
    assertThat(message.getJMSType()).isEqualTo("order");
    assertThat(message.getJMSCorrelationID()).isEqualTo("c-1");
    assertThat(message.getStringProperty("JMSXGroupID")).isEqualTo("ada");
    assertThat(message.getJMSDeliveryMode()).isEqualTo(DeliveryMode.NON_PERSISTENT);
    assertThat(message.getJMSExpiration() - message.getJMSTimestamp()).isEqualTo(600_000);
    assertThat(message.getJMSDestination()).isEqualTo(input);
    assertThat(message.getJMSReplyTo()).isEqualTo(output);
  }

  @Test
  void javaReadsTheDeepestBody() throws Exception {
    String body = "[".repeat(9997) + "9007199254740993" + "]".repeat(9997);

    assertThat(fromHttp("{\"body\": " + body + "}").getBody(String.class)).isEqualTo(body);
  }

  @Test
  void javaReadsPlainAndTypedProperties() throws Exception {
    Message message =
        fromHttp(
            """
            {"properties": {"s": "2", "yes": true, "whole": 2, "fraction": 2.0, "big": 9007199254740993,
             "b": {"byte": 1}, "sh": {"short": 2}, "i": {"int": 3}, "f": {"float": 0.1}}}""");

    Map<String, Object> expected =
        Map.of(
            "s",
            "2",
            "yes",
            true,
            "whole",
            2L,
            "fraction",
            2.0,
            "big",
            9007199254740993L,
            "b",
            (byte) 1,
            "sh",
            (short) 2,
            "i",
            3,
            "f",
            0.1f);
    for (var property : expected.entrySet()) {
      assertThat(message.getObjectProperty(property.getKey())).isEqualTo(property.getValue());
    }
  }

  @Test
  void javaReadsEachKindOfBody() throws Exception {
    assertThat(fromHttp("{\"body_type\": \"bytes\", \"body\": \"AP8=\"}").getBody(byte[].class))
        .containsExactly(0, -1);

    MapMessage map =
        (MapMessage)
            fromHttp(
                """
                {"body_type": "map", "body": {"n": 2, "x": 2.0, "i": {"int": 3}, "c": {"char": "é"}}}""");
    assertThat(map.getBody(Map.class)).isEqualTo(Map.of("n", 2L, "x", 2.0, "i", 3, "c", 'é'));

    StreamMessage stream =
        (StreamMessage)
            fromHttp(
                """
                {"body_type": "stream", "body": ["a", null, {"double": "NaN"}, {"bytes": "AQ=="}]}""");
    assertThat(stream.readObject()).isEqualTo("a");
    assertThat(stream.readObject()).isNull();
    assertThat(stream.readDouble()).isNaN();
    assertThat(stream.readObject()).isEqualTo(new byte[] {1});
  }

  @Test
  void jsonIsTextInJavaAndStaysJsonWhenJavaForwardsIt() throws Exception {
    String body = "{\"id\":123456789012345678901234567890,\"items\":[{\"price\":9.50}]}";
    Message message = fromHttp("{\"body\": " + body + "}");
    assertThat(((TextMessage) message).getText()).isEqualTo(body);

    session.createProducer(input).send(message);
    assertThat(call("POST", "queues/" + name + "/receive", "{}"))
        .contains("\"body_type\":\"object\"", "\"body\":" + body);
  }

  @Test
  void textIsJsonOnlyIfItsContentTypeSaysSo() throws Exception {
    Message message = session.createTextMessage("{\"qty\": 2}");
    assertHas(toHttp(message, false), "{\"body_type\": \"text\", \"body\": \"{\\\"qty\\\": 2}\"}");

    message.setStringProperty("JMS_PosternContentType", "application/json");
    assertHas(toHttp(message, false), "{\"body_type\": \"object\", \"body\": {\"qty\": 2}}");
  }

  @Test
  void httpReadsTheHeadersAndPropertiesOfAJavaMessage() throws Exception {
    Message message = session.createTextMessage("héllo 🍕");
    message.setJMSType("order");
    message.setJMSCorrelationID("c-1");
    message.setJMSReplyTo(output);
    message.setStringProperty("JMSXGroupID", "ada");
    message.setIntProperty("i", 2);
    message.setLongProperty("big", 9007199254740993L);
    message.setDoubleProperty("d", 2);
    message.setFloatProperty("f", 0.1f);

    JsonNode plain = toHttp(message, false);
    assertHas(
        plain,
        """
        {"body": "héllo 🍕", "type": "order", "correlation_id": "c-1", "group_id": "ada",
         "reply_to": "queues/%s.out", "id": "%s"}"""
            .formatted(name, message.getJMSMessageID()));
    assertHas(
        plain.get("properties"), "{\"i\": 2, \"big\": 9007199254740993, \"d\": 2.0, \"f\": 0.1}");
    assertHas(
        toHttp(message, true).get("properties"),
        """
        {"i": {"int": 2}, "big": {"long": "9007199254740993"}, "f": {"float": 0.1}}""");
  }

  @Test
  void httpReadsEachKindOfBody() throws Exception {
    BytesMessage bytes = session.createBytesMessage();
    bytes.writeBytes("hi".getBytes(UTF_8));
    assertHas(toHttp(bytes, false), "{\"body_type\": \"bytes\", \"body\": \"aGk=\"}");

    MapMessage map = session.createMapMessage();
    map.setShort("qty", (short) 2);
    map.setString("item", "pizza");
    assertHas(
        toHttp(map, false),
        "{\"body_type\": \"map\", \"body\": {\"qty\": 2, \"item\": \"pizza\"}}");
    assertHas(toHttp(map, true), "{\"body\": {\"qty\": {\"short\": 2}, \"item\": \"pizza\"}}");

    StreamMessage stream = session.createStreamMessage();
    stream.writeChar('x');
    stream.writeInt(1);
    assertHas(toHttp(stream, false), "{\"body_type\": \"stream\", \"body\": [\"x\", 1]}");

    assertHas(
        toHttp(session.createObjectMessage("x"), false),
        "{\"body_type\": \"bytes\", \"content_type\": \"application/x-java-serialized-object\"}");
    assertHas(toHttp(session.createMessage(), false), "{\"body_type\": \"none\"}");
  }

  @Test
  void anHttpWorkerAnswersAJavaRequest() throws Exception {
    TemporaryQueue replies = session.createTemporaryQueue();
    Message request = session.createTextMessage("ping");
    request.setJMSReplyTo(replies);
    JsonNode received = toHttp(request, false);
    call(
        "POST",
        received.get("reply_to").asText() + "/send",
        "{\"messages\": [{\"body\": \"pong\", \"correlation_id\": %s}]}"
            .formatted(received.get("id")));

    String selector = "JMSCorrelationID = '" + request.getJMSMessageID() + "'";
    assertThat(next(session.createConsumer(replies, selector)).getBody(String.class))
        .isEqualTo("pong");
  }

  private Message fromHttp(String message) throws JMSException {
    call("POST", "queues/" + name + "/send", "{\"messages\": [" + message + "]}");
    try (MessageConsumer consumer = session.createConsumer(input)) {
      return next(consumer);
    }
  }

  private JsonNode toHttp(Message message, boolean typed) throws JMSException, IOException {
    session.createProducer(input).send(message);
    String response = call("POST", "queues/" + name + "/receive", "{\"typed\": " + typed + "}");
    JsonNode received = JSON.readTree(response).at("/messages/0");
    call("POST", "ack", "{\"receipts\": [" + received.get("receipt") + "]}");
    return received;
  }

  private static void assertHas(JsonNode actual, String fields) throws IOException {
    for (var field : JSON.readTree(fields).properties()) {
      assertThat(actual.get(field.getKey())).as("%s", actual).isEqualTo(field.getValue());
    }
  }
}
