package io.github.postern.postern.jms;

import jakarta.jms.IllegalStateException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** The temporary queues and topics that a connection has created and not deleted. */
final class Temporaries {
  private final PosternConnection connection;
  private final Set<String> paths = ConcurrentHashMap.newKeySet();

  Temporaries(PosternConnection connection) {
    this.connection = connection;
  }

  TemporaryQueue createQueue() throws JMSException {
    return (TemporaryQueue) create("queues");
  }

  TemporaryTopic createTopic() throws JMSException {
    return (TemporaryTopic) create("topics");
  }

  /** One that a lost response leaves behind ends with the connection. */
  private PosternDestination create(String route) throws JMSException {
    String path =
        connection
            .client()
            .call(Request.post(route, Map.of("connection", connection.id())))
            .text("path");
    paths.add(path);
    return PosternDestination.at(path, connection);
  }

  void checkConsumable(PosternDestination destination) throws InvalidDestinationException {
    if (Names.isTemporary(destination.path()) && !paths.contains(destination.path())) {
      throw new InvalidDestinationException(notOurs(destination));
    }
  }

  void delete(PosternDestination destination) throws JMSException {
    connection.checkOpen();
    String path = destination.path();
    if (!paths.contains(path)) {
      throw new InvalidDestinationException(notOurs(destination));
    }
    if (connection.attachments().isConsumed(path)) {
      throw new IllegalStateException(path + " has a consumer; close that first", Problems.IN_USE);
    }
    connection.client().delete(path);
    paths.remove(path);
    connection.leases().letGoOf(path);
  }

  private static String notOurs(PosternDestination destination) {
    return "the temporary destination "
        + destination
        + " has been deleted, or is another connection's";
  }
}
