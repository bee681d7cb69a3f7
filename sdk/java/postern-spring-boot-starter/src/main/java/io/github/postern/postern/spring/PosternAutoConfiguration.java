package io.github.postern.postern.spring;

import io.github.postern.postern.jms.PosternConnectionFactory;
import jakarta.jms.ConnectionFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;
import org.springframework.core.env.Environment;
import org.springframework.jms.connection.CachingConnectionFactory;

/**
 * Supplies the {@link ConnectionFactory} if {@code postern.urls} is set and the application has
 * none of its own. Another broker's starter may stay on the class path, and applies without that
 * property.
 */
@AutoConfiguration(
    beforeName = {
      "org.springframework.boot.jms.autoconfigure.JmsAutoConfiguration",
      "org.springframework.boot.activemq.autoconfigure.ActiveMQAutoConfiguration",
      "org.springframework.boot.artemis.autoconfigure.ArtemisAutoConfiguration",
      // The same three in Spring Boot 3.
      "org.springframework.boot.autoconfigure.jms.JmsAutoConfiguration",
      "org.springframework.boot.autoconfigure.jms.activemq.ActiveMQAutoConfiguration",
      "org.springframework.boot.autoconfigure.jms.artemis.ArtemisAutoConfiguration"
    })
@Conditional(OnUrlsCondition.class)
@ConditionalOnMissingBean(ConnectionFactory.class)
@EnableConfigurationProperties(PosternProperties.class)
public final class PosternAutoConfiguration {
  private static final String CACHE = "spring.jms.cache.";

  /** Without the cache, {@code JmsTemplate} would open a connection for each send. */
  @Bean("jmsConnectionFactory")
  @ConditionalOnProperty(name = CACHE + "enabled", havingValue = "true", matchIfMissing = true)
  CachingConnectionFactory cachingFactory(PosternProperties properties, Environment environment) {
    Binder binder = Binder.get(environment);
    CachingConnectionFactory factory = new CachingConnectionFactory(properties.createFactory());
    factory.setCacheConsumers(binder.bind(CACHE + "consumers", Boolean.class).orElse(false));
    binder.bind(CACHE + "producers", Boolean.class).ifBound(factory::setCacheProducers);
    binder.bind(CACHE + "session-cache-size", Integer.class).ifBound(factory::setSessionCacheSize);
    return factory;
  }

  @Bean("jmsConnectionFactory")
  @ConditionalOnProperty(name = CACHE + "enabled", havingValue = "false")
  PosternConnectionFactory plainFactory(PosternProperties properties) {
    return properties.createFactory();
  }
}
