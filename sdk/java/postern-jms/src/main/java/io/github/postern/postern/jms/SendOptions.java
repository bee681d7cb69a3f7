package io.github.postern.postern.jms;

import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.Message;

/** What a producer sets on each message. Times are in milliseconds, and 0 is none. */
record SendOptions(int deliveryMode, int priority, long timeToLive, long deliveryDelay) {
  static final SendOptions DEFAULTS =
      new SendOptions(
          Message.DEFAULT_DELIVERY_MODE,
          Message.DEFAULT_PRIORITY,
          Message.DEFAULT_TIME_TO_LIVE,
          Message.DEFAULT_DELIVERY_DELAY);

  SendOptions withDeliveryMode(int mode) throws JMSException {
    if (mode != DeliveryMode.PERSISTENT && mode != DeliveryMode.NON_PERSISTENT) {
      throw new JMSException("the delivery mode must be PERSISTENT or NON_PERSISTENT, not " + mode);
    }
    return new SendOptions(mode, priority, timeToLive, deliveryDelay);
  }

  SendOptions withPriority(int priority) throws JMSException {
    if (priority < 0 || priority > 9) {
      throw new JMSException("the priority must be 0 to 9, not " + priority);
    }
    return new SendOptions(deliveryMode, priority, timeToLive, deliveryDelay);
  }

  SendOptions withTimeToLive(long timeToLive) {
    return new SendOptions(deliveryMode, priority, timeToLive, deliveryDelay);
  }

  SendOptions withDeliveryDelay(long deliveryDelay) {
    return new SendOptions(deliveryMode, priority, timeToLive, deliveryDelay);
  }

  /** Returns the time to live within the API's range. */
  long lifetime() {
    return Math.max(0, Math.min(timeToLive, Limits.MILLIS));
  }

  /** Returns the delivery delay within the API's range. */
  long delay() {
    return Math.max(0, Math.min(deliveryDelay, Limits.MILLIS));
  }
}
