package io.github.postern.postern.scenarios;

import static org.assertj.core.api.Assertions.assertThat;

import io.github.postern.postern.jms.PosternConnectionFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import org.apache.camel.CamelContext;
import org.apache.camel.ProducerTemplate;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.jms.JmsComponent;
import org.apache.camel.impl.DefaultCamelContext;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class CamelTest extends Scenario {
  /** Camel's ways to find a reply: a temporary queue, a selector, and a queue of its own. */
  @ParameterizedTest
  @ValueSource(
      strings = {
        "",
        "&replyTo=QUEUE.replies&replyToType=Shared&receiveTimeout=100",
        "&replyTo=QUEUE.replies&replyToType=Shared&receiveTimeout=100&useMessageIDAsCorrelationID=true",
        "&replyTo=QUEUE.replies&replyToType=Exclusive"
      })
  void eachRequestGetsItsOwnReply(String options) throws Exception {
    try (CamelContext camel = new DefaultCamelContext()) {
      camel.addComponent("jms", JmsComponent.jmsComponent(new PosternConnectionFactory(URL)));
      RouteBuilder.addRoutes(
          camel,
          routes ->
              routes
                  .from("jms:queue:" + name + "?concurrentConsumers=2")
                  .transform()
                  .simple("Hello, ${body} at table ${header.table}"));
      camel.start();

      ProducerTemplate template = camel.createProducerTemplate();
      String endpoint =
          "jms:queue:" + name + "?requestTimeout=" + PATIENCE_MS + options.replace("QUEUE", name);
      List<Future<String>> replies = new ArrayList<>();
      for (int table : upTo(10)) {
        replies.add(
            template.asyncRequestBodyAndHeader(endpoint, "Ada", "table", table, String.class));
      }
      for (int table : upTo(10)) {
        assertThat(replies.get(table).get()).isEqualTo("Hello, Ada at table " + table);
      }
    }
  }
}
