package io.github.postern.postern.conformance;

import static jakarta.jms.JMSContext.AUTO_ACKNOWLEDGE;
import static jakarta.jms.JMSContext.CLIENT_ACKNOWLEDGE;
import static jakarta.jms.JMSContext.DUPS_OK_ACKNOWLEDGE;
import static jakarta.jms.JMSContext.SESSION_TRANSACTED;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import jakarta.jms.BytesMessage;
import jakarta.jms.CompletionListener;
import jakarta.jms.DeliveryMode;
import jakarta.jms.IllegalStateRuntimeException;
import jakarta.jms.InvalidClientIDRuntimeException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.InvalidDestinationRuntimeException;
import jakarta.jms.InvalidSelectorRuntimeException;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.JMSRuntimeException;
import jakarta.jms.JMSSecurityRuntimeException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageFormatRuntimeException;
import jakarta.jms.MessageNotWriteableRuntimeException;
import jakarta.jms.ObjectMessage;
import jakarta.jms.StreamMessage;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TextMessage;
import java.io.Serializable;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The simplified API. */
class ContextTest extends JmsFixture {
  @Test
  void bodiesAreSentAndReceivedDirectly() {
    JMSContext context = context(AUTO_ACKNOWLEDGE);
    context
        .createProducer()
        .send(queue, "text")
        .send(queue, new byte[] {1})
        .send(queue, Map.<String, Object>of("a", 1))
        .send(queue, Instant.EPOCH);

    JMSConsumer consumer = context.createConsumer(queue);
    assertThat(consumer.receiveBody(String.class)).isEqualTo("text");
    assertThat(consumer.receiveBody(byte[].class, PATIENCE_MS)).containsExactly(1);
    assertThat((Object) consumer.receiveBodyNoWait(Map.class)).isEqualTo(Map.of("a", 1));
    assertThat(consumer.receiveBody(Serializable.class)).isEqualTo(Instant.EPOCH);
    assertThat(consumer.receiveBodyNoWait(String.class)).isNull();
    assertThat(consumer.receiveBody(String.class, 1)).isNull();
  }

  @Test
  void aNullBodyIsSentAsAnEmptyMessageOfItsKind() {
    JMSContext context = context(AUTO_ACKNOWLEDGE);
    context
        .createProducer()
        .send(queue, (String) null)
        .send(queue, (byte[]) null)
        .send(queue, (Map<String, Object>) null)
        .send(queue, (Serializable) null)
        .send(queue, context.createStreamMessage())
        .send(queue, context.createMessage());

    JMSConsumer consumer = context.createConsumer(queue);
    for (Class<?> kind :
        List.of(
            TextMessage.class,
            BytesMessage.class,
            MapMessage.class,
            ObjectMessage.class,
            StreamMessage.class,
            Message.class)) {
      assertAllThrow(MessageFormatRuntimeException.class, () -> consumer.receiveBody(Object.class));
      assertThat(consumer.receive()).isInstanceOf(kind);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {AUTO_ACKNOWLEDGE, DUPS_OK_ACKNOWLEDGE})
  void aRefusedBodyComesAgainAsNewInTheAutomaticModes(int mode) throws JMSException {
    send(queue, "a", "b");
    JMSConsumer consumer = context(mode).createConsumer(queue);
    assertAllThrow(MessageFormatRuntimeException.class, () -> consumer.receiveBody(Integer.class));
    Message again = consumer.receiveNoWait();
    assertThat(text(again)).isEqualTo("a");
    assertThat(deliveryCount(again)).isEqualTo(1);
  }

  @ParameterizedTest
  @ValueSource(ints = {CLIENT_ACKNOWLEDGE, SESSION_TRANSACTED})
  void aRefusedBodyCountsAsDeliveredInTheOtherModes(int mode) throws JMSException {
    send(queue, "a", "b");
    JMSContext context = context(mode);
    JMSConsumer consumer = context.createConsumer(queue);
    assertAllThrow(MessageFormatRuntimeException.class, () -> consumer.receiveBody(Integer.class));
    assertThat(consumer.receiveBody(String.class)).isEqualTo("b");

    Runnable undo = context.getTransacted() ? context::rollback : context::recover;
    Runnable keep = context.getTransacted() ? context::commit : context::acknowledge;
    undo.run();
    assertThat(deliveryCount(consumer.receive())).isEqualTo(2);
    keep.run();
    context.close();
    assertThat(drain(queue)).containsExactly("b");
  }

  @Test
  void theProducersSettingsOverrideTheMessages() throws JMSException {
    JMSContext context = context(AUTO_ACKNOWLEDGE);
    Message message = context.createTextMessage("a");
    message.setJMSType("the message's");
    message.setIntProperty("both", 1);
    message.setIntProperty("own", 1);
    JMSProducer producer =
        context
            .createProducer()
            .setJMSType("the producer's")
            .setJMSCorrelationID("c")
            .setJMSReplyTo(topic)
            .setProperty("both", (short) 2)
            .setPriority(7)
            .setDeliveryMode(DeliveryMode.NON_PERSISTENT)
            .setTimeToLive(60_000)
            .setDeliveryDelay(1);
    producer.send(queue, message);

    Message received = context.createConsumer(queue).receive();
    assertThat(
            List.of(
                received.getJMSType(),
                received.getJMSCorrelationID(),
                received.getJMSReplyTo(),
                received.getJMSPriority(),
                received.getJMSDeliveryMode(),
                received.getObjectProperty("both"),
                received.getObjectProperty("own")))
        .isEqualTo(
            List.of("the producer's", "c", topic, 7, DeliveryMode.NON_PERSISTENT, (short) 2, 1));
    assertThat(message.getJMSExpiration()).isEqualTo(message.getJMSTimestamp() + 60_000);
    assertThat(message.getJMSDeliveryTime()).isEqualTo(message.getJMSTimestamp() + 1);
    assertAllThrow(MessageNotWriteableRuntimeException.class, () -> producer.send(queue, received));
  }

  @Test
  void theProducersPropertyNamesAreAReadOnlyView() {
    JMSProducer producer = context(AUTO_ACKNOWLEDGE).createProducer();
    Set<String> names = producer.getPropertyNames();
    producer.setProperty("a", true).setProperty("b", "text");
    assertThat(names).containsExactlyInAnyOrder("a", "b");
    assertAllThrow(UnsupportedOperationException.class, () -> names.remove("a"));
    assertThat(producer.clearProperties().propertyExists("a")).isFalse();
  }

  @Test
  void anAsynchronousProducerCallsItsListener() throws Exception {
    CompletableFuture<Message> completed = new CompletableFuture<>();
    context(AUTO_ACKNOWLEDGE)
        .createProducer()
        .setAsync(
            new CompletionListener() {
              @Override
              public void onCompletion(Message message) {
                completed.complete(message);
              }

              @Override
              public void onException(Message message, Exception e) {
                completed.completeExceptionally(e);
              }
            })
        .send(queue, "a");
    assertThat(text(completed.get())).isEqualTo("a");
    assertThat(drain(queue)).containsExactly("a");
  }

  @Test
  void withoutAutoStartAConsumerWaitsForStart() throws JMSException {
    send(queue, "a");
    JMSContext context = context(AUTO_ACKNOWLEDGE);
    assertThat(context.getAutoStart()).isTrue();
    context.setAutoStart(false);
    JMSConsumer consumer = context.createConsumer(queue);
    assertThat(consumer.receiveNoWait()).isNull();
    context.start();
    assertThat(consumer.receiveBodyNoWait(String.class)).isEqualTo("a");
  }

  @Test
  void contextsShareAConnectionUntilTheLastCloses() throws JMSException {
    JMSContext first = context(AUTO_ACKNOWLEDGE);
    first.setClientID(name);
    TemporaryQueue temporary = first.createTemporaryQueue();
    JMSContext second = closeLater(first.createContext(CLIENT_ACKNOWLEDGE));
    first.close();
    first.close();

    assertThat(second.getClientID()).isEqualTo(name);
    assertThat(second.getSessionMode()).isEqualTo(CLIENT_ACKNOWLEDGE);
    send(temporary, "a");
    assertThat(second.createConsumer(temporary).receiveBody(String.class)).isEqualTo("a");
    second.close();
    assertAllThrow(InvalidDestinationException.class, () -> send(temporary, "b"));
  }

  @Test
  void everyKindOfSubscriptionIsOffered() throws JMSException {
    JMSContext context = context(AUTO_ACKNOWLEDGE);
    context.setClientID(name);
    List<JMSConsumer> all =
        List.of(
            context.createConsumer(topic),
            context.createDurableConsumer(topic, "a"),
            context.createSharedConsumer(topic, "b"),
            context.createSharedDurableConsumer(topic, "c"));
    String selector = "text = 'second'";
    List<JMSConsumer> selecting =
        List.of(
            context.createConsumer(topic, selector),
            context.createConsumer(topic, selector, true),
            context.createDurableConsumer(topic, "d", selector, true),
            context.createSharedConsumer(topic, "e", selector),
            context.createSharedDurableConsumer(topic, "f", selector));
    send(topic, "first", "second");

    assertThat(all).map(consumer -> consumer.receiveBodyNoWait(String.class)).containsOnly("first");
    assertThat(selecting)
        .map(consumer -> consumer.receiveBodyNoWait(String.class))
        .containsOnly("second");
  }

  @Test
  void aListenerCannotStopOrCloseItsContext() throws Exception {
    JMSContext context = context(AUTO_ACKNOWLEDGE);
    CompletableFuture<List<Throwable>> outcomes = new CompletableFuture<>();
    context
        .createConsumer(queue)
        .setMessageListener(
            message ->
                outcomes.complete(
                    Arrays.asList(catchThrowable(context::stop), catchThrowable(context::close))));
    send(queue, "a");
    assertThat(outcomes.get()).allMatch(IllegalStateRuntimeException.class::isInstance);
  }

  @Test
  void eachErrorHasItsUncheckedException() throws JMSException {
    connect(name);
    JMSContext context = context(AUTO_ACKNOWLEDGE);
    assertAllThrow(InvalidClientIDRuntimeException.class, () -> context.setClientID(name));
    JMSProducer producer = context.createProducer();
    assertAllThrow(
        IllegalStateRuntimeException.class,
        () -> context.setClientID("late"),
        context::commit,
        context::rollback,
        () -> context.createDurableConsumer(topic, "s"));
    assertAllThrow(
        InvalidDestinationRuntimeException.class,
        () -> context.createConsumer(null),
        () -> context.createBrowser(null),
        () -> context.unsubscribe(name),
        () -> producer.send(null, "a"));
    assertAllThrow(
        InvalidSelectorRuntimeException.class,
        () -> context.createConsumer(queue, "="),
        () -> context.createBrowser(queue, "="));
    assertAllThrow(
        MessageFormatRuntimeException.class,
        () -> producer.send(queue, (Message) null),
        () -> producer.setProperty("x", List.of()),
        () -> producer.send(queue, Map.<String, Object>of("x", List.of())));
    assertAllThrow(IllegalArgumentException.class, () -> producer.setProperty("", 1));
    assertAllThrow(
        JMSRuntimeException.class,
        () -> producer.setPriority(10),
        () -> producer.setDeliveryMode(0),
        () -> context.createContext(99),
        () -> factory.createContext(99));
    assertAllThrow(
        JMSSecurityRuntimeException.class, () -> factory.createContext("someone", "wrong"));
  }
}
