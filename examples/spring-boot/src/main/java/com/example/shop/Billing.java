package com.example.shop;

import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.stereotype.Component;

/** Takes an order and sends its invoice in one transaction, as Spring Boot's listeners do. */
@Component
class Billing {
  @JmsListener(destination = "orders")
  void bill(MapMessage order, Session session) throws JMSException {
    int number = order.getInt("number");
    String invoice =
        "order %d: %s for %d cents, billed at try %d"
            .formatted(
                number,
                order.getString("item"),
                order.getInt("cents"),
                order.getIntProperty("JMSXDeliveryCount"));
    try (MessageProducer producer = session.createProducer(session.createQueue("invoices"))) {
      producer.send(session.createTextMessage(invoice));
    }
    // Every third order fails once, to show that the rollback takes its invoice back.
    if (number % 3 == 0 && !order.getJMSRedelivered()) {
      throw new IllegalStateException("the card reader is busy");
    }
  }
}
