package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.github.postern.postern.jms.PosternConnectionFactory;
import io.github.postern.postern.jms.PosternInitialContextFactory;
import io.github.postern.postern.testkit.Gateway;
import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import javax.naming.ConfigurationException;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NameNotFoundException;
import javax.naming.NamingException;
import javax.naming.OperationNotSupportedException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * §5 and §10.3: factories, names, JNDI and credentials, where the specification leaves the form to
 * us.
 */
class AdministrationTest extends JmsFixture {
  private static Context jndi(Map<String, String> more) throws NamingException {
    Properties environment = new Properties();
    environment.put(Context.INITIAL_CONTEXT_FACTORY, PosternInitialContextFactory.class.getName());
    environment.put(Context.PROVIDER_URL, Postern.URL);
    environment.put(Context.SECURITY_CREDENTIALS, Postern.KEY);
    environment.putAll(more);
    return new InitialContext(environment);
  }

  private static Object copyOf(Object object) throws Exception {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
      out.writeObject(object);
    }
    return new ObjectInputStream(new ByteArrayInputStream(bytes.toByteArray())).readObject();
  }

  private Session sessionWith(String... scopes) throws JMSException {
    Connection limited =
        closeLater(factory.createConnection("ignored", Postern.CLUSTER.createKey(name, scopes)));
    limited.start();
    return limited.createSession();
  }

  @Test
  void jndiHasFactoriesAndDestinations() throws Exception {
    Context context =
        jndi(
            Map.of(
                "queue.jms/Orders",
                name,
                "topic.Prices",
                name,
                "connectionFactory.Durable",
                Postern.URL + "?clientID=" + name));
    assertThat(List.of(context.lookup("jms/Orders"), context.lookup("dynamicQueues/" + name)))
        .containsOnly(queue);
    assertThat(List.of(context.lookup("Prices"), context.lookup("dynamicTopics/" + name)))
        .containsOnly(topic);
    send(
        closeLater(((ConnectionFactory) context.lookup("ConnectionFactory")).createConnection())
            .createSession(),
        queue,
        "a");
    assertThat(drain(queue)).containsExactly("a");
    assertThat(
            closeLater(((ConnectionFactory) context.lookup("Durable")).createConnection())
                .getClientID())
        .isEqualTo(name);

    assertThatThrownBy(() -> context.lookup("Typo"))
        .isInstanceOf(NameNotFoundException.class)
        .hasMessageContaining("queue.Typo");
    assertAllThrow(OperationNotSupportedException.class, () -> context.bind("x", queue));
    assertAllThrow(
        ConfigurationException.class,
        () -> jndi(Map.of(Context.PROVIDER_URL, "tcp://localhost:61616")));
    context.close();
  }

  @Test
  void factoriesAndDestinationsAreSerializable() throws Exception {
    Session copied =
        closeLater(((ConnectionFactory) copyOf(factory)).createConnection()).createSession();
    send(copied, (Queue) copyOf(queue), "a");
    assertThat(drain(queue)).containsExactly("a");
  }

  @Test
  void optionsAreReadFromTheQuery() {
    var configured =
        new PosternConnectionFactory(
            "http://a:1/, https://b_2/postern?prefetch=5&autoCreate=false&redeliveryBackoff=true&clientID=a%20b&allowedClasses=a.*,b.**&connectionTimeoutMs=2000&retryForMs=0&key=secret");
    assertThat(
            List.<Object>of(
                configured.getUrls(),
                configured.getPrefetch(),
                configured.isAutoCreate(),
                configured.isRedeliveryBackoff(),
                configured.getClientID(),
                configured.getAllowedClasses(),
                configured.getConnectionTimeoutMs(),
                configured.getRetryForMs()))
        .containsExactly(
            "http://a:1,https://b_2/postern", 5, false, true, "a b", "a.*,b.**", 2000L, 0L);
    assertThat(configured.toString()).doesNotContain("secret");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
      localhost:7470?key=secret | localhost:7470
      http://a,?key=secret | not a gateway's URL
      http://me:secret@a | password
      http://a?key=secret&prefech=1 | no option prefech
      http://a:7470/&key=secret | after the last URL
          http://a?prefetch=many | whole number
      http://a?prefetch=1001 | 0 to 1000
      http://a?autoCreate=no | true or false
      http://a?key=secret,http://b | after the last URL
      """)
  void aBadUrlIsRefusedWithItsFaultAndWithoutItsKey(String urls, String fault) {
    assertThatThrownBy(() -> new PosternConnectionFactory(urls))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining(fault)
        .hasMessageNotContaining("secret");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"jms/orders", "/queue/a b", "_private", "заказы", "😀?#%", "..", "a_x0041_b"})
  void anyNameCanBeUsedAndComesBack(String prefix) throws JMSException {
    Queue odd = session.createQueue(prefix + name);
    send(odd, "a");
    assertThat(odd.getQueueName()).isEqualTo(prefix + name);
    assertThat(((Queue) next(session.createConsumer(odd)).getJMSDestination()).getQueueName())
        .isEqualTo(prefix + name);
  }

  @Test
  void aNameWithADecomposedAccentIsTheSameQueueOnArrival() throws JMSException {
    Queue accented = session.createQueue("e\u0301" + name);
    send(accented, "a");
    assertThat(next(session.createConsumer(accented)).getJMSDestination()).isEqualTo(accented);
  }

  @Test
  void aUrlWithTheApisPrefixIsNamedAsTheFault() {
    factory.setUrls(Postern.URL + "/v1");
    assertThatThrownBy(factory::createConnection).hasMessageContaining("leave /v1 out");
  }

  @Test
  void aMissingOrWrongKeyIsRefused() {
    assertAllThrow(
        JMSSecurityException.class,
        () -> new PosternConnectionFactory(Postern.URL).createConnection(),
        () -> factory.createConnection("tester", "wrong"),
        () -> factory.createQueueConnection("tester", "two\nlines"));
  }

  @Test
  void withoutAutoCreateAMissingDestinationIsInvalid() throws JMSException {
    factory.setAutoCreate(false);
    Session strict = connect(null).createSession();
    assertAllThrow(
        InvalidDestinationException.class,
        () -> send(strict, queue, "a"),
        () -> strict.createConsumer(queue),
        () -> strict.createConsumer(topic),
        () -> strict.createBrowser(queue));
    assertThat(Postern.call("GET", "queues/" + name, "").statusCode()).isEqualTo(404);
  }

  @Test
  void aKeyThatMayNotManageUsesOnlyWhatExists() throws JMSException {
    Session limited = sessionWith("send:queues/" + name);
    assertAllThrow(InvalidDestinationException.class, () -> send(limited, queue, "a"));
    send(queue, "b");
    send(limited, queue, "c");
    assertAllThrow(
        JMSSecurityException.class,
        () -> limited.createConsumer(queue),
        () -> send(limited, topic, "d"));
    assertThat(drain(queue)).containsExactly("b", "c");
  }

  @Test
  void aKeyThatMayOnlyConsumeCanSubscribeAndResume() throws JMSException {
    session.createSharedDurableConsumer(topic, name).close();
    Session limited = sessionWith("consume:topics/" + name, "consume:topics/" + name + "/*");
    MessageConsumer subscriber = limited.createConsumer(topic);
    send(topic, "a");
    assertThat(drain(subscriber)).containsExactly("a");
    assertThat(drain(limited.createSharedDurableConsumer(topic, name))).containsExactly("a");
  }

  @Test
  void aGatewayThatIsDownIsPassedOverOrNamed() throws JMSException {
    Gateway down = Postern.CLUSTER.addGateway();
    down.kill();
    factory.setUrls(down.url() + "," + Postern.URL);
    send(connect(null).createSession(), queue, "a");
    assertThat(drain(queue)).containsExactly("a");

    factory.setUrls(down.url() + "?retryForMs=0");
    assertThatThrownBy(factory::createConnection)
        .hasMessageContaining(down.url())
        .hasFieldOrPropertyWithValue("errorCode", "unavailable");
  }
}
