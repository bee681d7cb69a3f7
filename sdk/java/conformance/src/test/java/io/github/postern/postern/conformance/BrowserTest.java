package io.github.postern.postern.conformance;

import static org.assertj.core.api.Assertions.assertThat;

import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** §4.1.6. */
class BrowserTest extends JmsFixture {
  private static List<String> texts(QueueBrowser browser) throws JMSException {
    List<String> texts = new ArrayList<>();
    for (Enumeration<?> messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
      texts.add(text((Message) messages.nextElement()));
    }
    return texts;
  }

  @Test
  void showsMessagesInOrderAndConsumesNone() throws JMSException {
    QueueBrowser browser = session.createBrowser(queue, "text <> 'b & c+'");
    assertThat(browser.getQueue()).isEqualTo(queue);
    assertAllThrow(NoSuchElementException.class, browser.getEnumeration()::nextElement);
    send(queue, "a", "b & c+", "d");

    assertThat(texts(browser)).containsExactly("a", "d");
    assertThat(texts(browser)).containsExactly("a", "d");
    assertThat(deliveryCount(next(session.createConsumer(queue)))).isEqualTo(1);
  }

  @Test
  void showsAllOfALongQueueOnAStoppedConnection() throws JMSException {
    String[] all = IntStream.range(0, 450).mapToObj(Integer::toString).toArray(String[]::new);
    Session transacted = connection.createSession(Session.SESSION_TRANSACTED);
    send(transacted, queue, all);
    transacted.commit();
    connection.stop();
    assertThat(texts(session.createBrowser(queue))).containsExactly(all);
  }

  @Test
  void keepsTypes() throws JMSException {
    MapMessage sent = session.createMapMessage();
    sent.setChar("item", 'c');
    sent.setShortProperty("property", (short) 1);
    session.createProducer(queue).send(sent);

    MapMessage browsed = (MapMessage) session.createBrowser(queue).getEnumeration().nextElement();
    assertThat(browsed.getObject("item")).isEqualTo('c');
    assertThat(browsed.getObjectProperty("property")).isEqualTo((short) 1);
    assertThat(browsed.getJMSMessageID()).isEqualTo(sent.getJMSMessageID());
  }
}
