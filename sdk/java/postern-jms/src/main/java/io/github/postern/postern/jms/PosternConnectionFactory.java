package io.github.postern.postern.jms;

import jakarta.jms.Connection;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.QueueConnection;
import jakarta.jms.QueueConnectionFactory;
import jakarta.jms.TopicConnection;
import jakarta.jms.TopicConnectionFactory;
import java.io.ObjectInputFilter;
import java.io.Serializable;
import java.net.URI;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * Creates JMS connections to Postern.
 *
 * <pre>{@code
 * ConnectionFactory factory = new PosternConnectionFactory("http://a:7470,http://b:7470?prefetch=100");
 * try (JMSContext context = factory.createContext("any name", key)) {
 *   context.createProducer().send(context.createQueue("orders"), "two pizzas");
 * }
 * }</pre>
 *
 * <p>Each option has a setter, and can be given under the same name in a query after the last URL.
 * A change applies to the connections that are created afterwards. A bad value is refused at once,
 * with an {@link IllegalArgumentException}.
 *
 * <p>A password is used as the API key, and the user name is ignored.
 */
public final class PosternConnectionFactory
    implements QueueConnectionFactory, TopicConnectionFactory, Serializable {
  private static final long serialVersionUID = 1;
  private static final Pattern KEY = Pattern.compile("[!-~]+");

  private String urls = "http://localhost:7470";
  private String key;
  private String clientId;
  private int prefetch;
  private boolean autoCreate = true;
  private boolean redeliveryBackoff;
  private String allowedClasses = "";
  private long connectionTimeoutMs = 10_000;
  private long retryForMs = 30_000;
  private transient Clients clients;

  /** Creates a factory for {@code http://localhost:7470}, to be changed by {@link #setUrls}. */
  public PosternConnectionFactory() {}

  /**
   * Creates a factory for some gateways.
   *
   * @param urls as for {@link #setUrls}
   */
  public PosternConnectionFactory(String urls) {
    setUrls(urls);
  }

  /** Returns the gateways' URLs, without the query. */
  public synchronized String getUrls() {
    return urls;
  }

  /**
   * Sets the gateways. One is used until it fails, and then the next.
   *
   * @param urls with commas between them, and optionally a query of options after the last
   */
  public synchronized void setUrls(String urls) {
    Urls parsed = Urls.parse(urls);
    parsed.options().forEach(this::setOption);
    this.urls = parsed.gateways().stream().map(URI::toString).collect(Collectors.joining(","));
  }

  private void setOption(String name, String value) {
    switch (name) {
      case "key" -> setKey(value);
      case "clientID" -> setClientID(value);
      case "prefetch" -> setPrefetch(parseInt(name, value));
      case "autoCreate" -> setAutoCreate(parseBoolean(name, value));
      case "redeliveryBackoff" -> setRedeliveryBackoff(parseBoolean(name, value));
      case "allowedClasses" -> setAllowedClasses(value);
      case "connectionTimeoutMs" -> setConnectionTimeoutMs(parseInt(name, value));
      case "retryForMs" -> setRetryForMs(parseInt(name, value));
      default ->
          throw new IllegalArgumentException(
              "there is no option "
                  + name
                  + "; the options are key, clientID, prefetch, autoCreate, redeliveryBackoff, allowedClasses, connectionTimeoutMs and retryForMs");
    }
  }

  /** Sets the API key or token for connections that are created without a password. */
  public synchronized void setKey(String key) {
    this.key = key;
  }

  /** Returns what {@link #setClientID} has set, or null. */
  public synchronized String getClientID() {
    return clientId;
  }

  /** Gives every connection this client ID, so that only one can be open at a time. */
  public synchronized void setClientID(String clientId) {
    this.clientId = clientId;
  }

  /** Returns what {@link #setPrefetch} has set. */
  public synchronized int getPrefetch() {
    return prefetch;
  }

  /**
   * Sets how many messages a consumer fetches at once, up to 1,000. This is much faster with a
   * backlog, but the messages are kept from other consumers meanwhile. The default, 0, fetches a
   * message only for a consumer that is waiting.
   */
  public synchronized void setPrefetch(int prefetch) {
    checkRange("prefetch", prefetch, 0, Limits.BATCH);
    this.prefetch = prefetch;
  }

  /** Returns what {@link #setAutoCreate} has set. */
  public synchronized boolean isAutoCreate() {
    return autoCreate;
  }

  /** Sets whether a missing queue or topic is created at its first use. The default is true. */
  public synchronized void setAutoCreate(boolean autoCreate) {
    this.autoCreate = autoCreate;
  }

  /** Returns what {@link #setRedeliveryBackoff} has set. */
  public synchronized boolean isRedeliveryBackoff() {
    return redeliveryBackoff;
  }

  /**
   * Sets whether a message that is rolled back or recovered waits for its source's {@code backoff},
   * while later ones pass it. By default it comes again at once, in its place.
   */
  public synchronized void setRedeliveryBackoff(boolean redeliveryBackoff) {
    this.redeliveryBackoff = redeliveryBackoff;
  }

  /** Returns what {@link #setAllowedClasses} has set. */
  public synchronized String getAllowedClasses() {
    return allowedClasses;
  }

  /**
   * Sets the classes that a received {@code ObjectMessage} may hold, beyond those directly in
   * {@code java.lang}, {@code java.math}, {@code java.time} and {@code java.util}.
   *
   * @param allowedClasses patterns of {@link ObjectInputFilter.Config#createFilter} with commas
   *     between them, such as {@code com.shop.Order,com.shop.model.**}; {@code *} allows every
   *     class
   */
  public synchronized void setAllowedClasses(String allowedClasses) {
    String patterns = Objects.requireNonNullElse(allowedClasses, "");
    new AllowList(patterns).filter();
    this.allowedClasses = patterns;
  }

  /** Returns what {@link #setConnectionTimeoutMs} has set. */
  public synchronized long getConnectionTimeoutMs() {
    return connectionTimeoutMs;
  }

  /**
   * Sets how long after this process falls silent its connections end, and their messages go to
   * others: 1,000 to 300,000 ms. The default is 10,000.
   */
  public synchronized void setConnectionTimeoutMs(long connectionTimeoutMs) {
    checkRange("connectionTimeoutMs", connectionTimeoutMs, 1_000, 300_000);
    this.connectionTimeoutMs = connectionTimeoutMs;
  }

  /** Returns what {@link #setRetryForMs} has set. */
  public synchronized long getRetryForMs() {
    return retryForMs;
  }

  /**
   * Sets how long a call goes on trying while no gateway can serve it. The default is 30,000 ms.
   * Keep it below the destinations' {@code dedup_window_ms}, or a retry may double a message.
   */
  public synchronized void setRetryForMs(long retryForMs) {
    checkRange("retryForMs", retryForMs, 0, Integer.MAX_VALUE);
    this.retryForMs = retryForMs;
  }

  private static int parseInt(String name, String value) {
    try {
      return Integer.parseInt(value);
    } catch (NumberFormatException e) {
      throw new IllegalArgumentException(
          name + " must be a whole number, not \"" + value + "\"", e);
    }
  }

  private static boolean parseBoolean(String name, String value) {
    if (!value.equals("true") && !value.equals("false")) {
      throw new IllegalArgumentException(name + " must be true or false, not \"" + value + "\"");
    }
    return value.equals("true");
  }

  private static void checkRange(String name, long value, long min, long max) {
    if (value < min || value > max) {
      throw new IllegalArgumentException(
          "%s must be %s to %s, not %s".formatted(name, min, max, value));
    }
  }

  private synchronized Options options(String password) throws JMSSecurityException {
    String given = password == null || password.isBlank() ? key : password;
    String chosen = given == null || given.isBlank() ? null : given.strip();
    if (chosen != null && !KEY.matcher(chosen).matches()) {
      throw new JMSSecurityException(
          "the key has a character that no key has", Problems.UNAUTHENTICATED);
    }
    return new Options(
        Urls.parse(urls).gateways(),
        chosen,
        prefetch,
        autoCreate,
        redeliveryBackoff,
        allowedClasses,
        Duration.ofMillis(connectionTimeoutMs),
        Duration.ofMillis(retryForMs));
  }

  private synchronized Clients clients() {
    if (clients == null) {
      clients = new Clients();
    }
    return clients;
  }

  private PosternConnection connect(String password, Domain domain) throws JMSException {
    return PosternConnection.open(clients(), options(password), getClientID(), domain);
  }

  @Override
  public Connection createConnection() throws JMSException {
    return connect(null, Domain.BOTH);
  }

  @Override
  public Connection createConnection(String userName, String password) throws JMSException {
    return connect(password, Domain.BOTH);
  }

  @Override
  public QueueConnection createQueueConnection() throws JMSException {
    return connect(null, Domain.QUEUES);
  }

  @Override
  public QueueConnection createQueueConnection(String userName, String password)
      throws JMSException {
    return connect(password, Domain.QUEUES);
  }

  @Override
  public TopicConnection createTopicConnection() throws JMSException {
    return connect(null, Domain.TOPICS);
  }

  @Override
  public TopicConnection createTopicConnection(String userName, String password)
      throws JMSException {
    return connect(password, Domain.TOPICS);
  }

  @Override
  public JMSContext createContext() {
    return createContext(JMSContext.AUTO_ACKNOWLEDGE);
  }

  @Override
  public JMSContext createContext(int sessionMode) {
    return createContext(null, null, sessionMode);
  }

  @Override
  public JMSContext createContext(String userName, String password) {
    return createContext(userName, password, JMSContext.AUTO_ACKNOWLEDGE);
  }

  @Override
  public JMSContext createContext(String userName, String password, int sessionMode) {
    return Unchecked.call(
        () -> {
          int mode = PosternSession.checkMode(sessionMode);
          return new PosternContext(connect(password, Domain.BOTH), new AtomicInteger(), mode);
        });
  }

  @Override
  public String toString() {
    return "PosternConnectionFactory[" + getUrls() + "]";
  }
}
