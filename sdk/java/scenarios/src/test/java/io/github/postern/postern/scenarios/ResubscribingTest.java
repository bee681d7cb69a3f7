package io.github.postern.postern.scenarios;

import static org.assertj.core.api.Assertions.assertThat;

import io.github.postern.postern.jms.PosternConnectionFactory;
import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.ValueSource;

/** Subscribers that come and go while a publisher is at work. */
@ParameterizedClass(name = "prefetch={0}")
@ValueSource(ints = {0, 10})
class ResubscribingTest extends Scenario {
  private static final int COUNT = 140;
  private static final int EACH_VISIT = 7;

  @Parameter int prefetch;

  @Test
  void aDurableSubscriberThatKeepsReconnectingMissesAndRepeatsNothing() throws Exception {
    Topic topic = session.createTopic(name);
    ConnectionFactory factory =
        new PosternConnectionFactory(URL + "?prefetch=" + prefetch + "&clientID=" + name);
    try (JMSContext context = factory.createContext()) {
      context.createDurableConsumer(topic, "audit");
    }
    Future<?> publisher = inBackground(() -> send(session, topic, upTo(COUNT)));

    List<Integer> seen = new ArrayList<>();
    while (seen.size() < COUNT) {
      try (JMSContext context = factory.createContext()) {
        JMSConsumer consumer = context.createDurableConsumer(topic, "audit");
        for (int i = 0; i < EACH_VISIT; i++) {
          Message message = consumer.receive(PATIENCE_MS);
          assertThat(message).as("the message after %s", seen).isNotNull();
          assertThat(message.getJMSRedelivered()).isFalse();
          seen.add(number(message));
        }
      }
    }
    publisher.get();
    assertThat(seen).isEqualTo(upTo(COUNT));
  }

  @Test
  void aSharedSubscriptionOutlivesEachOfItsConsumersIfTheyOverlap() throws Exception {
    Topic topic = session.createTopic(name);
    Connection current = connect(prefetch);
    MessageConsumer consumer = current.createSession().createSharedConsumer(topic, name);
    Future<?> publisher = inBackground(() -> send(session, topic, upTo(COUNT)));

    List<Integer> seen = new ArrayList<>();
    while (seen.size() < COUNT) {
      for (int i = 0; i < EACH_VISIT; i++) {
        seen.add(number(next(consumer)));
      }
      Connection successor = connect(prefetch);
      consumer = successor.createSession().createSharedConsumer(topic, name);
      current.close();
      current = successor;
    }
    publisher.get();
    assertThat(seen).isEqualTo(upTo(COUNT));
    assertThat(consumer.receiveNoWait()).isNull();
  }

  @Test
  void aPlainSubscriberGetsWhatFollowsEachSubscribeAndNothingOlder() throws Exception {
    Topic topic = session.createTopic(name);
    Session subscribing = connect(prefetch).createSession();
    for (int round = 0; round < 20; round++) {
      try (MessageConsumer consumer = subscribing.createConsumer(topic)) {
        send(session, topic, List.of(round, -1));
        assertThat(number(next(consumer))).isEqualTo(round);
      }
    }
    assertThat(call("GET", "topics/" + name + "/subscriptions", "")).contains("\"items\":[]");
  }
}
