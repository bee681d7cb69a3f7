package io.github.postern.postern.conformance;

import io.github.postern.postern.jms.PosternInitialContextFactory;
import java.util.Properties;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;
import org.objectweb.jtests.jms.admin.Admin;

/** Gives the Joram tests their factories and destinations, through Postern's own JNDI context. */
public final class JoramAdmin implements Admin {
  private final Properties environment = new Properties();

  public JoramAdmin() {
    environment.put(Context.INITIAL_CONTEXT_FACTORY, PosternInitialContextFactory.class.getName());
    environment.put(Context.PROVIDER_URL, Postern.URL + Postern.OPTIONS);
    environment.put(Context.SECURITY_CREDENTIALS, Postern.KEY);
  }

  @Override
  public String getName() {
    return "Postern";
  }

  @Override
  public Context createContext() throws NamingException {
    return new InitialContext(environment);
  }

  @Override
  public void createConnectionFactory(String name) {
    environment.put("connectionFactory." + name, "");
  }

  @Override
  public void createQueueConnectionFactory(String name) {
    createConnectionFactory(name);
  }

  @Override
  public void createTopicConnectionFactory(String name) {
    createConnectionFactory(name);
  }

  @Override
  public void deleteConnectionFactory(String name) {
    environment.remove("connectionFactory." + name);
  }

  @Override
  public void deleteQueueConnectionFactory(String name) {
    deleteConnectionFactory(name);
  }

  @Override
  public void deleteTopicConnectionFactory(String name) {
    deleteConnectionFactory(name);
  }

  @Override
  public void createQueue(String name) {
    environment.put("queue." + name, name);
    Postern.call("PUT", "queues/" + name, "");
  }

  @Override
  public void createTopic(String name) {
    environment.put("topic." + name, name);
    Postern.call("PUT", "topics/" + name, "");
  }

  @Override
  public void deleteQueue(String name) {
    environment.remove("queue." + name);
    Postern.call("DELETE", "queues/" + name, "");
  }

  @Override
  public void deleteTopic(String name) {
    environment.remove("topic." + name);
    Postern.call("DELETE", "topics/" + name, "");
  }

  // One cluster serves all the tests, so there is nothing to start or stop for each.

  @Override
  public void startServer() {}

  @Override
  public void stopServer() {}

  @Override
  public void start() {}

  @Override
  public void stop() {}
}
