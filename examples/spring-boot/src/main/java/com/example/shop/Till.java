package com.example.shop;

import java.util.Map;
import org.springframework.jms.core.JmsMessagingTemplate;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.stereotype.Component;

/** Places orders and collects their invoices. */
@Component
class Till {
  private final JmsTemplate jms;
  private final JmsMessagingTemplate requests;

  Till(JmsTemplate jms, JmsMessagingTemplate requests) {
    this.jms = jms;
    this.requests = requests;
  }

  void order(int number, String item) {
    String cents = requests.convertSendAndReceive("prices", item, String.class);
    if (cents == null) {
      throw new IllegalStateException("no price came for " + item);
    }
    jms.convertAndSend(
        "orders", Map.of("number", number, "item", item, "cents", Integer.valueOf(cents)));
  }

  String nextInvoice() {
    if (jms.receiveAndConvert("invoices") instanceof String invoice) {
      return invoice;
    }
    throw new IllegalStateException("no invoice came");
  }
}
