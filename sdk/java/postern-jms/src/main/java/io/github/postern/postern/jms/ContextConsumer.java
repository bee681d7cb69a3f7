package io.github.postern.postern.jms;

import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageFormatException;
import jakarta.jms.MessageListener;
import java.time.Duration;

/** The simplified API's consumer. */
final class ContextConsumer implements JMSConsumer {
  private final PosternConsumer consumer;

  ContextConsumer(PosternConsumer consumer) {
    this.consumer = consumer;
  }

  @Override
  public String getMessageSelector() {
    return Unchecked.call(consumer::getMessageSelector);
  }

  @Override
  public MessageListener getMessageListener() {
    return Unchecked.call(consumer::getMessageListener);
  }

  @Override
  public void setMessageListener(MessageListener listener) {
    Unchecked.run(() -> consumer.setMessageListener(listener));
  }

  @Override
  public Message receive() {
    return receive(0);
  }

  @Override
  public Message receive(long timeout) {
    return Unchecked.call(() -> consumer.receive(timeout));
  }

  @Override
  public Message receiveNoWait() {
    return Unchecked.call(consumer::receiveNoWait);
  }

  @Override
  public <T> T receiveBody(Class<T> c) {
    return receiveBody(c, 0);
  }

  @Override
  public <T> T receiveBody(Class<T> c, long timeout) {
    return bodyBy(PosternConsumer.deadline(timeout), c);
  }

  @Override
  public <T> T receiveBodyNoWait(Class<T> c) {
    return bodyBy(Deadline.after(Duration.ZERO), c);
  }

  private <T> T bodyBy(Deadline deadline, Class<T> c) {

    return Unchecked.call(() -> consumer.receive(deadline, message -> bodyOf(message, c)));
  }

  private static <T> T bodyOf(Message message, Class<T> c) throws JMSException {
    T body = message.getBody(c);
    if (body == null) {
      throw new MessageFormatException("the message has no body; use receive");
    }
    return body;
  }

  @Override
  public void close() {
    consumer.close();
  }
}
