package com.example.shop;

import static org.assertj.core.api.Assertions.assertThat;

import io.github.postern.postern.testkit.Cluster;
import io.github.postern.postern.testkit.Gateway;
import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;

@Timeout(value = 180, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class ShopApplicationTest {
  private static final Cluster CLUSTER = Cluster.shared();
  private static final String KEY = CLUSTER.createKey("shop", "admin");
  private static final int CUSTOMERS = 4;
  private static final int ORDERS = 300;

  @Test
  void onPostern() throws JMSException, IOException {
    try (ConfigurableApplicationContext context = startOn(CLUSTER.gateway().url())) {
      assertPrintsWhatTheReadmeShows(context, "Postern");
    }
    assertNothingIsLeft();
  }

  @Test
  void onArtemis() throws JMSException, IOException {
    try (ConfigurableApplicationContext context =
        SpringApplication.run(ShopApplication.class, "--spring.artemis.mode=embedded")) {
      assertPrintsWhatTheReadmeShows(context, "ActiveMQ");
    }
  }

  @Test
  void eachOrderIsBilledOnceWhileGatewaysAreKilled() {
    List<Gateway> gateways = List.of(CLUSTER.addGateway(), CLUSTER.addGateway());
    List<Integer> billed = new ArrayList<>();
    try (ConfigurableApplicationContext context =
        startOn(gateways.get(0).url() + "," + gateways.get(1).url())) {
      Till till = context.getBean(Till.class);
      List<CompletableFuture<Void>> customers =
          IntStream.range(0, CUSTOMERS).mapToObj(first -> keepOrdering(till, first)).toList();
      while (billed.size() < ORDERS) {
        billed.add(Integer.valueOf(till.nextInvoice().replaceAll("order (\\d+):.*", "$1")));
        if (billed.size() == 30) {
          gateways.get(0).kill();
          gateways.get(0).start();
        } else if (billed.size() == 60) {
          gateways.get(1).kill();
        }
      }
      customers.forEach(CompletableFuture::join);
    }
    assertThat(billed)
        .containsExactlyInAnyOrderElementsOf(IntStream.range(0, ORDERS).boxed().toList());
    assertNothingIsLeft();
  }

  private static CompletableFuture<Void> keepOrdering(Till till, int first) {
    return CompletableFuture.runAsync(
        () -> {
          for (int number = first; number < ORDERS; number += CUSTOMERS) {
            till.order(number, "pizza");
          }
        },
        task -> new Thread(task).start());
  }

  private static ConfigurableApplicationContext startOn(String urls) {
    return SpringApplication.run(
        ShopApplication.class, "--postern.urls=" + urls, "--postern.key=" + KEY);
  }

  private static void assertPrintsWhatTheReadmeShows(
      ConfigurableApplicationContext context, String provider) throws JMSException, IOException {
    try (Connection connection = context.getBean(ConnectionFactory.class).createConnection()) {
      assertThat(connection.getMetaData().getJMSProviderName()).isEqualTo(provider);
    }
    List<String> shown =
        Files.readAllLines(Path.of("README.md")).stream()
            .filter(line -> line.startsWith("order "))
            .toList();
    assertThat(ShopApplication.shop(context.getBean(Till.class))).isEqualTo(shown);
  }

  private static void assertNothingIsLeft() {
    for (String queue : List.of("prices", "orders", "invoices")) {
      String path = "/v1/queues/" + queue;
      assertThat(CLUSTER.gateway().call("GET", path, "", "Authorization", "Bearer " + KEY).body())
          .as(queue)
          .contains("\"counts\":{\"ready\":0,\"scheduled\":0,\"leased\":0,\"dead\":0}");
    }
  }
}
