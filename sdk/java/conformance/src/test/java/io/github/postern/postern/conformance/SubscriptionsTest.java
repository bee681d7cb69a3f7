package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.Connection;
import jakarta.jms.IllegalStateException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import jakarta.jms.TopicSubscriber;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** §4.2 and §8.3. */
class SubscriptionsTest extends JmsFixture {
  private Connection identifiedConnection;
  private Session identified;
  private Topic otherTopic;

  @BeforeEach
  void identify() throws JMSException {
    identifiedConnection = connect(name);
    identified = identifiedConnection.createSession();
    otherTopic = session.createTopic(name + ".other");
  }

  private static MessageConsumer subscribe(
      Session session, String kind, Topic topic, String name, String selector) throws JMSException {
    return switch (kind) {
      case "durable" -> session.createDurableConsumer(topic, name, selector, false);
      case "shared" -> session.createSharedConsumer(topic, name, selector);
      default -> session.createSharedDurableConsumer(topic, name, selector);
    };
  }

  @Test
  void eachSubscriberGetsItsOwnCopyOfWhatIsSentWhileItIsOpen() throws JMSException {
    send(topic, "before");
    MessageConsumer one = session.createConsumer(topic);
    MessageConsumer other = session.createConsumer(topic);
    send(topic, "a", "b");
    next(one).clearBody();
    assertThat(drain(other)).containsExactly("a", "b");

    one.close();
    other.close();
    assertThat(Postern.call("GET", "topics/" + name + "/subscriptions", "").body())
        .doesNotContain("path");
  }

  @Test
  void noLocalSkipsWhatItsConnectionSends() throws JMSException {
    Session transacted = connection.createSession(Session.SESSION_TRANSACTED);
    send(transacted, topic, "local, committed later");
    TopicSubscriber noLocal =
        (TopicSubscriber) session.createConsumer(topic, "text <> 'x' OR text = 'y'", true);
    MessageConsumer all = session.createConsumer(topic);
    transacted.commit();
    send(connection.createSession(), topic, "local");
    send(identified, topic, "remote", "x");
    send(connect(null).createSession(), topic, "anonymous");

    assertThat(noLocal.getNoLocal()).isTrue();
    assertThat(noLocal.getMessageSelector()).isEqualTo("text <> 'x' OR text = 'y'");
    assertThat(drain(noLocal)).containsExactly("remote", "anonymous");
    assertThat(drain(all)).hasSize(5);
  }

  @Test
  void aDurableNoLocalSkipsEveryConnectionWithItsClientId() throws JMSException {
    String clientId = "o'clock: " + name;
    try (Connection first = connect(clientId)) {
      first.createSession().createDurableConsumer(topic, "s", null, true);
    }
    Session later = connect(clientId).createSession();
    send(later, topic, "local");
    send(topic, "remote");
    assertThat(drain(later.createDurableConsumer(topic, "s", null, true)))
        .containsExactly("remote");
  }

  @ParameterizedTest
  @ValueSource(strings = {"durable", "sharedDurable"})
  void aDurableSubscriptionCollectsUntilItIsUnsubscribed(String kind) throws JMSException {
    String longName = "_" + "é.-$".repeat(32);
    subscribe(identified, kind, topic, longName, "text <> 'x'");
    identifiedConnection.close();
    send(topic, "a", "x", "b");

    Session later = connect(name).createSession();
    try (MessageConsumer consumer = subscribe(later, kind, topic, longName, "text <> 'x'")) {
      assertThat(text(next(consumer))).isEqualTo("a");
    }
    try (MessageConsumer consumer = subscribe(later, kind, topic, longName, "text <> 'x'")) {
      assertThat(drain(consumer)).containsExactly("b");
    }
    send(topic, "c");
    later.unsubscribe(longName);
    assertThat(drain(subscribe(later, kind, topic, longName, "text <> 'x'"))).isEmpty();
  }

  @ParameterizedTest
  @CsvSource({
    "durable, selector",
    "durable, topic",
    "sharedDurable, selector",
    "sharedDurable, topic"
  })
  void reopeningWithAChangeStartsAfresh(String kind, String change) throws JMSException {
    subscribe(identified, kind, topic, "s", null).close();
    send(topic, "old");
    Topic changed = change.equals("topic") ? otherTopic : topic;
    try (MessageConsumer consumer =
        subscribe(identified, kind, changed, "s", change.equals("selector") ? "TRUE" : null)) {
      send(changed, "new");
      assertThat(drain(consumer)).containsExactly("new");
    }
    assertThat(drain(subscribe(identified, kind, topic, "s", null))).isEmpty();
  }

  @Test
  void reopeningWithAnotherNoLocalStartsAfresh() throws JMSException {
    identified.createDurableConsumer(topic, "s").close();
    send(topic, "old");
    assertThat(drain(identified.createDurableConsumer(topic, "s", null, true))).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(strings = {"durable", "shared", "sharedDurable"})
  void anActiveSubscriptionCannotBeChanged(String kind) throws JMSException {
    MessageConsumer consumer = subscribe(identified, kind, topic, "s", null);
    send(topic, "kept");
    assertAllThrow(
        JMSException.class,
        () -> subscribe(identified, kind, topic, "s", "TRUE"),
        () -> subscribe(identified, kind, otherTopic, "s", null));
    assertThat(drain(consumer)).containsExactly("kept");
  }

  @Test
  void anUnsharedDurableSubscriptionNeedsAClientIdAndHasOneConsumer() throws JMSException {
    assertAllThrow(IllegalStateException.class, () -> session.createDurableConsumer(topic, "s"));
    identified.createDurableSubscriber(topic, "s");
    assertAllThrow(
        JMSException.class,
        () -> identifiedConnection.createSession().createDurableConsumer(topic, "s"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"shared", "sharedDurable"})
  void aSharedSubscriptionGivesEachMessageToOneConsumer(String kind) throws JMSException {
    MessageConsumer one = subscribe(session, kind, topic, name, null);
    MessageConsumer two = subscribe(connect(null).createSession(), kind, topic, name, null);
    MessageConsumer withClientId = subscribe(identified, kind, topic, name, null);
    send(topic, "a", "b", "c");

    assertThat(text(next(one))).isEqualTo("a");
    one.close();
    assertThat(drain(two)).containsExactly("b", "c");
    assertThat(drain(withClientId)).containsExactly("a", "b", "c");
  }

  @Test
  void aSharedSubscriptionEndsWithItsLastConsumer() throws JMSException {
    MessageConsumer one = session.createSharedConsumer(topic, name);
    MessageConsumer two = session.createSharedConsumer(topic, name);
    send(topic, "a", "b");
    one.close();
    assertThat(text(next(two))).isEqualTo("a");
    two.close();
    assertThat(drain(session.createSharedConsumer(topic, name))).isEmpty();
  }

  @ParameterizedTest
  @CsvSource({"durable, sharedDurable", "sharedDurable, durable"})
  void durableKindsShareOneNamespaceAndNonDurablesHaveAnother(String kind, String otherKind)
      throws JMSException {
    subscribe(identified, kind, topic, "s", null).close();
    MessageConsumer shared = identified.createSharedConsumer(topic, "s");
    send(topic, "a");
    assertAllThrow(JMSException.class, () -> subscribe(identified, otherKind, topic, "s", null));
    assertThat(drain(shared)).containsExactly("a");
    assertThat(drain(subscribe(identified, kind, topic, "s", null))).containsExactly("a");
  }

  @Test
  void unsubscribingIsRefusedWhileThereIsAConsumerOrAnUnacknowledgedMessage() throws JMSException {
    Session client = identifiedConnection.createSession(Session.CLIENT_ACKNOWLEDGE);
    MessageConsumer consumer = client.createDurableConsumer(topic, "s");
    assertAllThrow(JMSException.class, () -> identified.unsubscribe("s"));
    send(topic, "a");
    Message message = next(consumer);
    consumer.close();
    assertAllThrow(JMSException.class, () -> identified.unsubscribe("s"));

    message.acknowledge();
    assertAllThrow(InvalidDestinationException.class, () -> session.unsubscribe("s"));
    identified.unsubscribe("s");
    assertAllThrow(InvalidDestinationException.class, () -> identified.unsubscribe("s"));
  }

  @Test
  void aSubscriptionNeedsATopicAndAName() {
    for (String kind : List.of("durable", "shared", "sharedDurable")) {
      assertAllThrow(
          InvalidDestinationException.class,
          () -> subscribe(identified, kind, null, "s", null),
          () -> subscribe(identified, kind, topic, null, null));
    }
  }
}
