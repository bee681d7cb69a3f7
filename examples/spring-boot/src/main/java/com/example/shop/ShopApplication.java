package com.example.shop;

import java.util.List;
import java.util.stream.Stream;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ConfigurableApplicationContext;

/** Places three orders, and prints their invoices. */
@SpringBootApplication
public class ShopApplication {
  public static void main(String[] args) {
    try (ConfigurableApplicationContext context =
        SpringApplication.run(ShopApplication.class, args)) {
      shop(context.getBean(Till.class)).forEach(System.out::println);
    }
  }

  static List<String> shop(Till till) {
    till.order(1, "pizza");
    till.order(2, "salad");
    till.order(3, "lemonade");
    return Stream.generate(till::nextInvoice).limit(3).sorted().toList();
  }
}
