package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import java.util.HashMap;
import java.util.Hashtable;
import java.util.Map;
import javax.naming.ConfigurationException;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.Name;
import javax.naming.NameNotFoundException;
import javax.naming.NamingException;
import javax.naming.OperationNotSupportedException;

/** The names of {@link PosternInitialContextFactory}. All but looking them up is refused. */
final class NamingContext extends InitialContext {
  private static final String DYNAMIC_QUEUES = "dynamicQueues/";
  private static final String DYNAMIC_TOPICS = "dynamicTopics/";

  private final Map<?, ?> environment;
  private final Map<String, Object> bindings = new HashMap<>();

  NamingContext(Map<?, ?> environment) throws NamingException {
    super(/* lazy= */ true);
    this.environment = Map.copyOf(environment);
    try {
      PosternConnectionFactory factory = factory("");
      bindings.put("ConnectionFactory", factory);
      bindings.put("QueueConnectionFactory", factory);
      bindings.put("TopicConnectionFactory", factory);
      for (Map.Entry<?, ?> property : environment.entrySet()) {
        define(property.getKey().toString(), property.getValue().toString().strip());
      }
    } catch (IllegalArgumentException | JMSException e) {
      throw causedBy(e, new ConfigurationException(e.getMessage()));
    }
  }

  private void define(String property, String value) throws JMSException {
    String[] kindAndName = property.split("\\.", 2);
    if (kindAndName.length == 2) {
      switch (kindAndName[0]) {
        case "queue" -> bindings.put(kindAndName[1], PosternDestination.queue(value, null));
        case "topic" -> bindings.put(kindAndName[1], PosternDestination.topic(value, null));
        case "connectionFactory" -> bindings.put(kindAndName[1], factory(value));
        default -> {}
      }
    }
  }

  private PosternConnectionFactory factory(String urls) {
    PosternConnectionFactory factory = new PosternConnectionFactory();
    Object key = environment.get(SECURITY_CREDENTIALS);
    if (key != null) {
      factory.setKey(key instanceof char[] chars ? new String(chars) : key.toString());
    }
    Object chosen = urls.isEmpty() ? environment.get(PROVIDER_URL) : urls;
    if (chosen != null) {
      factory.setUrls(chosen.toString());
    }
    return factory;
  }

  @Override
  public Object lookup(String name) throws NamingException {
    try {
      if (name.isEmpty()) {
        return new NamingContext(environment);
      } else if (bindings.containsKey(name)) {
        return bindings.get(name);
      } else if (name.startsWith(DYNAMIC_QUEUES)) {
        return PosternDestination.queue(name.substring(DYNAMIC_QUEUES.length()), null);
      } else if (name.startsWith(DYNAMIC_TOPICS)) {
        return PosternDestination.topic(name.substring(DYNAMIC_TOPICS.length()), null);
      }
    } catch (JMSException e) {
      throw causedBy(e, new NameNotFoundException(e.getMessage()));
    }
    throw new NameNotFoundException(
        "%1$s is not bound; set the property queue.%1$s, topic.%1$s or connectionFactory.%1$s"
            .formatted(name));
  }

  @Override
  public Object lookup(Name name) throws NamingException {
    return lookup(name.toString());
  }

  @Override
  public Hashtable<?, ?> getEnvironment() {
    return new Hashtable<>(environment);
  }

  @Override
  public String getNameInNamespace() {
    return "";
  }

  /** Every method that is not overridden here ends up in this one. */
  @Override
  protected Context getDefaultInitCtx() throws NamingException {
    throw new OperationNotSupportedException("Postern's JNDI context can only look names up");
  }

  private static NamingException causedBy(Exception cause, NamingException e) {
    e.setRootCause(cause);
    return e;
  }
}
