package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import jakarta.jms.TextMessage;

/** A message whose body is a string. */
final class PosternTextMessage extends PosternMessage implements TextMessage {
  private String text;

  PosternTextMessage(String text) {
    this.text = text;
  }

  @Override
  public String getText() {
    return text;
  }

  @Override
  public void setText(String text) throws JMSException {
    checkWritable();
    this.text = text;
  }

  @Override
  Object body() {
    return text;
  }

  @Override
  public void clearBody() throws JMSException {
    super.clearBody();
    text = null;
  }
}
