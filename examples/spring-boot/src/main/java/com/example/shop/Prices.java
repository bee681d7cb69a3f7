package com.example.shop;

import java.util.Map;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.stereotype.Component;

/** Replies to each request with an item's price in cents. */
@Component
class Prices {
  private static final Map<String, String> CENTS =
      Map.of("pizza", "950", "salad", "700", "lemonade", "320");

  @JmsListener(destination = "prices")
  String quote(String item) {
    return CENTS.get(item);
  }
}
