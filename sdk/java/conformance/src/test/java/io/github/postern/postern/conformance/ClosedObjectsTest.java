package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import jakarta.jms.Connection;
import jakarta.jms.IllegalStateException;
import jakarta.jms.IllegalStateRuntimeException;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.QueueBrowser;
import jakarta.jms.QueueConnection;
import jakarta.jms.QueueReceiver;
import jakarta.jms.QueueSender;
import jakarta.jms.QueueSession;
import jakarta.jms.Session;
import jakarta.jms.TopicConnection;
import jakarta.jms.TopicPublisher;
import jakarta.jms.TopicSession;
import jakarta.jms.TopicSubscriber;
import java.lang.reflect.Array;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/**
 * §6.1.8 and §6.2.15: after a close, closing again is harmless and every other method is an error.
 */
class ClosedObjectsTest extends JmsFixture {
  private final Map<Class<?>, AutoCloseable> objects = new HashMap<>();
  private Connection another;
  private Session own;

  @BeforeEach
  void createObjects() throws JMSException {
    another = connect(null);
    own = another.createSession();
    objects.put(QueueSender.class, own.createProducer(queue));
    objects.put(TopicPublisher.class, own.createProducer(topic));
    objects.put(QueueReceiver.class, own.createConsumer(queue));
    objects.put(TopicSubscriber.class, own.createConsumer(topic));
    objects.put(QueueBrowser.class, own.createBrowser(queue));
  }

  private void assertAllClosed(Class<? extends Throwable> expected) throws Exception {
    for (Map.Entry<Class<?>, AutoCloseable> object : objects.entrySet()) {
      for (Method method : object.getKey().getMethods()) {
        // A session's run is for application servers, and cannot throw a JMSException.
        if (!method.getName().equals("close") && !method.getName().equals("run")) {
          Object[] arguments =
              Arrays.stream(method.getParameterTypes()).map(this::argument).toArray();
          assertThatThrownBy(() -> method.invoke(object.getValue(), arguments), "%s", method)
              .cause()
              .as("%s", method)
              .isInstanceOf(expected);
        }
      }
      object.getValue().close();
    }
  }

  private Object argument(Class<?> type) {
    if (type == int.class) {
      return 1; // A valid mode, priority and count.
    } else if (type.isPrimitive()) {
      return Array.get(Array.newInstance(type, 1), 0);
    }
    return Stream.of(name, queue, topic).filter(type::isInstance).findFirst().orElse(null);
  }

  @Test
  void producersConsumersAndBrowsers() throws Exception {
    for (AutoCloseable object : objects.values()) {
      object.close();
    }
    assertAllClosed(IllegalStateException.class);
  }

  @Test
  void aSessionAndAllThatItMade() throws Exception {
    own.close();
    objects.putAll(Map.of(QueueSession.class, own, TopicSession.class, own));
    assertAllClosed(IllegalStateException.class);
  }

  @Test
  void aConnectionAndAllThatItMade() throws Exception {
    another.close();
    objects.putAll(
        Map.of(Session.class, own, QueueConnection.class, another, TopicConnection.class, another));
    assertAllClosed(IllegalStateException.class);
  }

  @Test
  void aContextAndItsConsumer() throws Exception {
    JMSContext context = context(JMSContext.AUTO_ACKNOWLEDGE);
    JMSProducer producer = context.createProducer();
    objects.clear();
    objects.putAll(
        Map.of(JMSContext.class, context, JMSConsumer.class, context.createConsumer(queue)));
    context.close();
    assertAllClosed(IllegalStateRuntimeException.class);
    assertAllThrow(IllegalStateRuntimeException.class, () -> producer.send(queue, "a"));
  }
}
