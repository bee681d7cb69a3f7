package io.github.postern.postern.jms;

import java.util.Hashtable;
import java.util.Map;
import javax.naming.Context;
import javax.naming.NamingException;
import javax.naming.spi.InitialContextFactory;

/**
 * Lets a program find Postern through JNDI, with a {@code jndi.properties} such as:
 *
 * <pre>
 * java.naming.factory.initial=io.github.postern.postern.jms.PosternInitialContextFactory
 * java.naming.provider.url=http://a:7470,http://b:7470
 * java.naming.security.credentials=KEY
 * queue.jms/Orders=orders
 * </pre>
 *
 * <p>The context is read-only, and has these names:
 *
 * <ul>
 *   <li>{@code ConnectionFactory}, {@code QueueConnectionFactory} and {@code
 *       TopicConnectionFactory}, for the provider URL, which is read as by {@link
 *       PosternConnectionFactory#setUrls}
 *   <li>{@code dynamicQueues/NAME} and {@code dynamicTopics/NAME}, for any name
 *   <li>{@code X}, for each property {@code queue.X=NAME} or {@code topic.X=NAME}
 *   <li>{@code X}, for each property {@code connectionFactory.X=URLS}. An empty value stands for
 *       the provider URL
 * </ul>
 */
public final class PosternInitialContextFactory implements InitialContextFactory {
  /** JNDI calls this. */
  public PosternInitialContextFactory() {}

  @Override
  public Context getInitialContext(Hashtable<?, ?> environment) throws NamingException {
    return new NamingContext(environment == null ? Map.of() : environment);
  }
}
