package io.github.postern.postern.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import io.github.postern.postern.jms.PosternConnectionFactory;
import io.github.postern.postern.testkit.Cluster;
import jakarta.jms.ConnectionFactory;
import java.io.IOException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Configuration;
import org.springframework.jms.JmsSecurityException;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.config.JmsListenerEndpointRegistry;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;

class PosternAutoConfigurationTest {
  private static final Cluster CLUSTER = Cluster.shared();
  private static final String KEY = CLUSTER.createKey("shop", "admin");
  private static final String URL = CLUSTER.gateway().url();

  private final ApplicationContextRunner bare =
      new ApplicationContextRunner().withUserConfiguration(Application.class);
  private final ApplicationContextRunner configured =
      bare.withPropertyValues("postern.urls=" + URL, "postern.key=" + KEY);

  @Configuration
  @EnableAutoConfiguration
  static class Application {}

  @Test
  void theUrlAndTheKeyAreEnough() {
    configured
        .withPropertyValues("spring.jms.template.receive-timeout=20s")
        .run(
            context -> {
              JmsTemplate jms = context.getBean(JmsTemplate.class);
              jms.convertAndSend("greetings", "hello");
              assertThat(jms.receiveAndConvert("greetings")).isEqualTo("hello");
            });
  }

  static class Auditor {
    final BlockingQueue<String> seen = new LinkedBlockingQueue<>();

    @JmsListener(destination = "prices", subscription = "audit")
    void audit(String price) {
      seen.add(price);
    }
  }

  @Test
  void aDurableListenerGetsWhatWasPublishedWhileItWasStopped() {
    configured
        .withBean(Auditor.class)
        .withPropertyValues(
            "spring.jms.pub-sub-domain=true",
            "spring.jms.subscription-durable=true",
            "spring.jms.client-id=auditor")
        .run(
            context -> {
              JmsListenerEndpointRegistry listeners =
                  context.getBean(JmsListenerEndpointRegistry.class);
              DefaultMessageListenerContainer listener =
                  (DefaultMessageListenerContainer)
                      listeners.getListenerContainers().iterator().next();
              await().atMost(Duration.ofMinutes(1)).until(listener::isRegisteredWithDestination);
              listener.shutdown();
              context.getBean(JmsTemplate.class).convertAndSend("prices", "9.50");
              listener.initialize();
              listener.start();
              assertThat(context.getBean(Auditor.class).seen.poll(60, TimeUnit.SECONDS))
                  .isEqualTo("9.50");
            });
  }

  @Test
  void aWrongKeyIsRefused() {
    configured
        .withPropertyValues("postern.key=wrong")
        .run(
            context ->
                assertThatThrownBy(() -> context.getBean(JmsTemplate.class).convertAndSend("q", ""))
                    .isInstanceOf(JmsSecurityException.class));
  }

  @Test
  void sendsShareOneConnectionWhichEndsWithTheApplication() {
    configured.run(
        context -> {
          JmsTemplate jms = context.getBean(JmsTemplate.class);
          jms.convertAndSend("shared", "first");
          List<String> afterFirst = connectionIds();
          jms.convertAndSend("shared", "second");
          assertThat(connectionIds()).hasSize(1).isEqualTo(afterFirst);
        });
    assertThat(connectionIds()).isEmpty();
  }

  @Test
  void theApplicationsOwnFactoryIsLeftAlone() {
    ConnectionFactory own = new PosternConnectionFactory(URL);
    configured
        .withBean(ConnectionFactory.class, () -> own)
        .run(context -> assertThat(context).getBean(ConnectionFactory.class).isSameAs(own));
  }

  @Test
  void withoutUrlsThereIsNoFactory() {
    bare.run(context -> assertThat(context).doesNotHaveBean(ConnectionFactory.class));
  }

  @Test
  void theUrlsMayBeAList() {
    bare.withPropertyValues("postern.urls[0]=" + URL, "postern.urls[1]=" + URL)
        .run(context -> assertThat(provider(context).getUrls()).isEqualTo(URL + "," + URL));
  }

  @Test
  void thePropertiesSetTheOptions() {
    configured
        .withPropertyValues(
            "postern.client-id=till",
            "postern.prefetch=50",
            "postern.auto-create=false",
            "postern.redelivery-backoff=true",
            "postern.allowed-classes=com.shop.Order, com.shop.model.**",
            "postern.connection-timeout-ms=20000",
            "postern.retry-for-ms=5000")
        .run(
            context ->
                assertThat(provider(context))
                    .returns("till", PosternConnectionFactory::getClientID)
                    .returns(50, PosternConnectionFactory::getPrefetch)
                    .returns(false, PosternConnectionFactory::isAutoCreate)
                    .returns(true, PosternConnectionFactory::isRedeliveryBackoff)
                    .returns(
                        "com.shop.Order,com.shop.model.**",
                        PosternConnectionFactory::getAllowedClasses)
                    .returns(20_000L, PosternConnectionFactory::getConnectionTimeoutMs)
                    .returns(5_000L, PosternConnectionFactory::getRetryForMs));
  }

  @Test
  void theQueryHoldsUnlessAPropertyOverridesIt() {
    bare.withPropertyValues(
            "postern.urls=" + URL + "?prefetch=7&allowedClasses=a.A,b.B&retryForMs=1",
            "postern.retry-for-ms=2")
        .run(
            context ->
                assertThat(provider(context))
                    .returns(7, PosternConnectionFactory::getPrefetch)
                    .returns("a.A,b.B", PosternConnectionFactory::getAllowedClasses)
                    .returns(2L, PosternConnectionFactory::getRetryForMs));
  }

  @Test
  void aBadValueStopsTheStartAndIsNamed() {
    configured
        .withPropertyValues("postern.prefetch=-1")
        .run(context -> assertThat(context).getFailure().hasMessageContaining("prefetch must be"));
    bare.withPropertyValues("postern.urls=")
        .run(context -> assertThat(context).getFailure().hasMessageContaining("a gateway's URL"));
  }

  @Test
  void springsCachePropertiesApply() {
    configured
        .withPropertyValues("spring.jms.cache.session-cache-size=8")
        .run(
            context ->
                assertThat(context.getBean(CachingConnectionFactory.class))
                    .returns(8, CachingConnectionFactory::getSessionCacheSize)
                    .returns(true, CachingConnectionFactory::isCacheProducers)
                    .returns(false, CachingConnectionFactory::isCacheConsumers));
    configured
        .withPropertyValues("spring.jms.cache.enabled=false")
        .run(
            context ->
                assertThat(context)
                    .getBean(ConnectionFactory.class)
                    .isInstanceOf(PosternConnectionFactory.class));
  }

  @Test
  void theMetadataDescribesEveryOptionOfTheProvider() throws IOException {
    String metadata =
        Files.readString(
            Path.of("target/classes/META-INF/spring-configuration-metadata.json"), UTF_8);
    List<String> options =
        Arrays.stream(PosternConnectionFactory.class.getMethods())
            .map(Method::getName)
            .filter(name -> name.startsWith("set"))
            .map(name -> name.substring(3).replaceAll("([a-z])([A-Z])", "$1-$2"))
            .map(name -> name.toLowerCase(Locale.ROOT))
            .toList();
    assertThat(matches("\"name\": \"postern\\.([a-z-]+)\"[^}]*\"description\"", metadata))
        .containsExactlyInAnyOrderElementsOf(options);
  }

  private static PosternConnectionFactory provider(ApplicationContext context) {
    return (PosternConnectionFactory)
        context.getBean(CachingConnectionFactory.class).getTargetConnectionFactory();
  }

  private static List<String> connectionIds() {
    return matches(
        "\"id\":\"([^\"]+)\"",
        CLUSTER
            .gateway()
            .call("GET", "/v1/connections", "", "Authorization", "Bearer " + KEY)
            .body());
  }

  private static List<String> matches(String regex, String text) {
    return Pattern.compile(regex).matcher(text).results().map(match -> match.group(1)).toList();
  }
}
