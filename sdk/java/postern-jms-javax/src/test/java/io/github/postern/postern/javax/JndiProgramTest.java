package io.github.postern.postern.javax;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.github.postern.postern.testkit.Cluster;
import java.util.Properties;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSContext;
import javax.jms.JMSException;
import javax.jms.JMSSecurityException;
import javax.jms.MapMessage;
import javax.jms.Queue;
import javax.jms.QueueConnection;
import javax.jms.QueueConnectionFactory;
import javax.jms.QueueReceiver;
import javax.jms.QueueSession;
import javax.jms.Session;
import javax.jms.TextMessage;
import javax.jms.Topic;
import javax.jms.TopicConnection;
import javax.jms.TopicConnectionFactory;
import javax.jms.TopicSession;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** Programs in the style of Java EE, which know the provider only from JNDI's properties. */
class JndiProgramTest {
  private static final long PATIENCE_MS = 20_000;

  private static Context jndi;

  @BeforeAll
  static void configure() throws NamingException {
    Properties properties = new Properties();
    properties.put(
        Context.INITIAL_CONTEXT_FACTORY,
        "io.github.postern.postern.jms.PosternInitialContextFactory");
    properties.put(Context.PROVIDER_URL, Cluster.shared().gateway().url());
    properties.put(Context.SECURITY_CREDENTIALS, Cluster.shared().createKey("shop", "admin"));
    properties.put("queue.jms/Orders", "orders");
    jndi = new InitialContext(properties);
  }

  @Test
  void theQueueInterfacesRollBackAndCommit() throws NamingException, JMSException {
    QueueConnectionFactory factory = (QueueConnectionFactory) jndi.lookup("QueueConnectionFactory");
    Queue orders = (Queue) jndi.lookup("jms/Orders");
    try (QueueConnection connection = factory.createQueueConnection()) {
      QueueSession session = connection.createQueueSession(true, 0);
      MapMessage order = session.createMapMessage();
      order.setInt("pizzas", 2);
      session.createSender(orders).send(order);
      session.commit();

      QueueReceiver receiver = session.createReceiver(orders);
      connection.start();
      assertThat(receiver.receive(PATIENCE_MS).getJMSRedelivered()).isFalse();
      session.rollback();
      MapMessage again = (MapMessage) receiver.receive(PATIENCE_MS);
      assertThat(again.getJMSRedelivered()).isTrue();
      assertThat(again.getObject("pizzas")).isEqualTo(2);
      assertThat(((Queue) again.getJMSDestination()).getQueueName()).isEqualTo("orders");
      session.commit();
      assertThat(receiver.receiveNoWait()).isNull();
    }
  }

  @Test
  void theTopicInterfacesKeepADurableSubscription() throws NamingException, JMSException {
    TopicConnectionFactory factory = (TopicConnectionFactory) jndi.lookup("TopicConnectionFactory");
    Topic prices = (Topic) jndi.lookup("dynamicTopics/prices");
    try (TopicConnection connection = factory.createTopicConnection()) {
      connection.setClientID("auditor");
      TopicSession session = connection.createTopicSession(false, Session.AUTO_ACKNOWLEDGE);
      session.createDurableSubscriber(prices, "audit").close();
      session.createPublisher(prices).publish(session.createTextMessage("9.50"));

      connection.start();
      TextMessage price =
          (TextMessage) session.createDurableSubscriber(prices, "audit").receive(PATIENCE_MS);
      assertThat(price.getText()).isEqualTo("9.50");
    }
  }

  @Test
  void theSimplifiedInterfacesSendAndReceive() throws NamingException {
    Queue greetings = (Queue) jndi.lookup("dynamicQueues/greetings");
    try (JMSContext context = factory().createContext()) {
      context.createProducer().send(greetings, "hello");
      assertThat(context.createConsumer(greetings).receiveBody(String.class, PATIENCE_MS))
          .isEqualTo("hello");
    }
  }

  @Test
  void theMetaDataSaysJms2() throws NamingException, JMSException {
    try (Connection connection = factory().createConnection()) {
      assertThat(connection.getMetaData().getJMSVersion()).isEqualTo("2.0");
    }
  }

  @Test
  void aWrongPasswordIsRefused() {
    assertThatThrownBy(() -> factory().createConnection("shop", "wrong"))
        .isInstanceOf(JMSSecurityException.class);
  }

  private static ConnectionFactory factory() throws NamingException {
    return (ConnectionFactory) jndi.lookup("ConnectionFactory");
  }
}
