package io.github.postern.postern.jms;

import jakarta.jms.Destination;
import jakarta.jms.IllegalStateException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Queue;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import jakarta.jms.Topic;
import java.io.Serializable;

/** A queue or a topic. Two are equal if they have the same path, such as {@code queues/orders}. */
abstract class PosternDestination implements Destination, Serializable {
  private static final long serialVersionUID = 1;
  private static final String QUEUES = "queues/";
  private static final String TOPICS = "topics/";

  private final String path;

  private PosternDestination(String path) {
    this.path = path;
  }

  static PosternQueue queue(String name, PosternConnection connection)
      throws InvalidDestinationException {
    return (PosternQueue) at(QUEUES + escape(name), connection);
  }

  static PosternTopic topic(String name, PosternConnection connection)
      throws InvalidDestinationException {
    return (PosternTopic) at(TOPICS + escape(name), connection);
  }

  /** A temporary destination is deleted through {@code connection}, which may be null. */
  static PosternDestination at(String path, PosternConnection connection) {
    boolean isQueue = path.startsWith(QUEUES);
    if (Names.isTemporary(path)) {
      return isQueue
          ? new PosternTemporaryQueue(path, connection)
          : new PosternTemporaryTopic(path, connection);
    }
    return isQueue ? new PosternQueue(path) : new PosternTopic(path);
  }

  /** Takes another provider's destination by its name. */
  static PosternDestination of(Destination destination) throws JMSException {
    if (destination instanceof PosternDestination own) {
      return own;
    } else if (destination instanceof Queue queue) {
      return queue(queue.getQueueName(), null);
    } else if (destination instanceof Topic topic) {
      return topic(topic.getTopicName(), null);
    }
    throw new InvalidDestinationException("a queue or a topic is needed, not " + destination);
  }

  private static String escape(String name) throws InvalidDestinationException {
    if (name == null || name.isEmpty()) {
      throw new InvalidDestinationException("a destination needs a name");
    }
    String escaped = Names.escape(name);
    if (escaped.codePointCount(0, escaped.length()) > Limits.NAME) {
      throw new InvalidDestinationException(
          "the name %s is longer than %d characters".formatted(escaped, Limits.NAME));
    }
    return escaped;
  }

  final String path() {
    return path;
  }

  final String name() {
    return Names.unescape(path.substring(path.indexOf('/') + 1));
  }

  final void deleteThrough(PosternConnection connection) throws JMSException {
    if (connection == null) {
      throw new IllegalStateException(
          "only the connection that created " + path + " can delete it");
    }
    connection.temporaries().delete(this);
  }

  @Override
  public final boolean equals(Object other) {
    return other instanceof PosternDestination destination && path.equals(destination.path);
  }

  @Override
  public final int hashCode() {
    return path.hashCode();
  }

  @Override
  public final String toString() {
    return path;
  }

  static class PosternQueue extends PosternDestination implements Queue {
    private static final long serialVersionUID = 1;

    private PosternQueue(String path) {
      super(path);
    }

    @Override
    public String getQueueName() {
      return name();
    }
  }

  static class PosternTopic extends PosternDestination implements Topic {
    private static final long serialVersionUID = 1;

    private PosternTopic(String path) {
      super(path);
    }

    @Override
    public String getTopicName() {
      return name();
    }
  }

  private static final class PosternTemporaryQueue extends PosternQueue implements TemporaryQueue {
    private static final long serialVersionUID = 1;

    private final transient PosternConnection connection;

    private PosternTemporaryQueue(String path, PosternConnection connection) {
      super(path);
      this.connection = connection;
    }

    @Override
    public void delete() throws JMSException {
      deleteThrough(connection);
    }
  }

  private static final class PosternTemporaryTopic extends PosternTopic implements TemporaryTopic {
    private static final long serialVersionUID = 1;

    private final transient PosternConnection connection;

    private PosternTemporaryTopic(String path, PosternConnection connection) {
      super(path);
      this.connection = connection;
    }

    @Override
    public void delete() throws JMSException {
      deleteThrough(connection);
    }
  }
}
