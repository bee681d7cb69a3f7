package io.github.postern.postern.jms;

import jakarta.jms.IllegalStateException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageListener;
import jakarta.jms.Queue;
import jakarta.jms.QueueReceiver;
import jakarta.jms.Topic;
import jakarta.jms.TopicSubscriber;
import java.time.Duration;

/** A consumer of a queue or of a subscription. */
final class PosternConsumer implements QueueReceiver, TopicSubscriber {
  private final PosternSession session;
  private final Inbox inbox;
  private final PosternDestination destination;
  private final String selector;
  private final boolean noLocal;

  PosternConsumer(
      PosternSession session,
      Inbox inbox,
      PosternDestination destination,
      String selector,
      boolean noLocal) {
    this.session = session;
    this.inbox = inbox;
    this.destination = destination;
    this.selector = selector;
    this.noLocal = noLocal;
  }

  /** In JMS a timeout of 0 is for ever. */
  static Deadline deadline(long timeoutMs) {
    return timeoutMs == 0
        ? Deadline.never()
        : Deadline.after(Duration.ofMillis(Math.max(timeoutMs, 0)));
  }

  private void checkOpen() throws IllegalStateException {
    if (inbox.closed) {
      throw new IllegalStateException("the consumer is closed");
    }
    session.checkOpen();
  }

  <T> T receive(Deadline deadline, Dispatcher.Reader<T> reader) throws JMSException {
    checkOpen();
    if (inbox.listener != null) {
      throw new IllegalStateException(
          "the consumer has a MessageListener, which gets its messages");
    }
    return session.dispatcher().receive(inbox, deadline, reader);
  }

  @Override
  public Message receive() throws JMSException {
    return receive(0);
  }

  @Override
  public Message receive(long timeout) throws JMSException {
    return receive(deadline(timeout), message -> message);
  }

  @Override
  public Message receiveNoWait() throws JMSException {
    return receive(Deadline.after(Duration.ZERO), message -> message);
  }

  @Override
  public MessageListener getMessageListener() throws JMSException {
    checkOpen();
    return inbox.listener;
  }

  @Override
  public void setMessageListener(MessageListener listener) throws JMSException {
    checkOpen();
    session.dispatcher().setListener(inbox, listener);
  }

  @Override
  public String getMessageSelector() throws JMSException {
    checkOpen();
    return selector;
  }

  @Override
  public Queue getQueue() throws JMSException {
    checkOpen();
    return (Queue) destination;
  }

  @Override
  public Topic getTopic() throws JMSException {
    checkOpen();
    return (Topic) destination;
  }

  @Override
  public boolean getNoLocal() throws JMSException {
    checkOpen();
    return noLocal;
  }

  @Override
  public void close() {
    session.close(inbox);
  }
}
