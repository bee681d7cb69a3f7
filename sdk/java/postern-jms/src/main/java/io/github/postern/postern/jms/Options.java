package io.github.postern.postern.jms;

import java.net.URI;
import java.time.Duration;
import java.util.List;

/** The settings of a connection, which {@link PosternConnectionFactory} describes. */
record Options(
    List<URI> gateways,
    String key,
    int prefetch,
    boolean autoCreate,
    boolean redeliveryBackoff,
    String allowedClasses,
    Duration connectionTimeout,
    Duration retryFor) {

  /** Keeps the key out of logs. */
  @Override
  public String toString() {
    return gateways.toString();
  }
}
