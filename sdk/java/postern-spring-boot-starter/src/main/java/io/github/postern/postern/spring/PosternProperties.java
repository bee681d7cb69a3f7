package io.github.postern.postern.spring;

import io.github.postern.postern.jms.PosternConnectionFactory;
import java.util.List;
import java.util.Optional;
import org.springframework.boot.context.properties.ConfigurationProperties;

/**
 * The options of {@link PosternConnectionFactory}. One that is not set keeps the value that the
 * URLs' query gives it, or else its default.
 *
 * @param urls The gateways' URLs. One is used until it fails, and then the next.
 * @param key The API key or token.
 * @param clientId The client ID of every connection, so that only one can be open at a time. For a
 *     listener's durable subscription, set spring.jms.client-id instead.
 * @param prefetch How many messages a consumer fetches at once, up to 1000. By default it fetches
 *     none ahead.
 * @param autoCreate Whether a missing queue or topic is created at its first use, as it is by
 *     default.
 * @param redeliveryBackoff Whether a message that is rolled back waits for its source's backoff. By
 *     default it comes again at once.
 * @param allowedClasses The classes that a received ObjectMessage may hold, beyond the JDK's values
 *     and collections, such as com.shop.Order or com.shop.model.**.
 * @param connectionTimeoutMs How long after this process falls silent its messages go to others.
 *     The default is 10000.
 * @param retryForMs How long a call goes on trying while no gateway can serve it. The default is
 *     30000.
 */
@ConfigurationProperties("postern")
public record PosternProperties(
    List<String> urls,
    String key,
    String clientId,
    Integer prefetch,
    Boolean autoCreate,
    Boolean redeliveryBackoff,
    List<String> allowedClasses,
    Long connectionTimeoutMs,
    Long retryForMs) {

  PosternConnectionFactory createFactory() {
    PosternConnectionFactory factory = new PosternConnectionFactory(String.join(",", urls));
    Optional.ofNullable(key).ifPresent(factory::setKey);
    Optional.ofNullable(clientId).ifPresent(factory::setClientID);
    Optional.ofNullable(prefetch).ifPresent(factory::setPrefetch);
    Optional.ofNullable(autoCreate).ifPresent(factory::setAutoCreate);
    Optional.ofNullable(redeliveryBackoff).ifPresent(factory::setRedeliveryBackoff);
    Optional.ofNullable(allowedClasses)
        .map(patterns -> String.join(",", patterns))
        .ifPresent(factory::setAllowedClasses);
    Optional.ofNullable(connectionTimeoutMs).ifPresent(factory::setConnectionTimeoutMs);
    Optional.ofNullable(retryForMs).ifPresent(factory::setRetryForMs);
    return factory;
  }

  /** Keeps the key out of logs. The URLs' query may hold it too. */
  @Override
  public String toString() {
    return "PosternProperties";
  }
}
