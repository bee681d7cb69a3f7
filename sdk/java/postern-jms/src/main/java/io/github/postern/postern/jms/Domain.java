package io.github.postern.postern.jms;

import jakarta.jms.IllegalStateException;

/** Which of JMS's interfaces a connection or a session was created through. */
enum Domain {
  BOTH,
  QUEUES,
  TOPICS;

  /** Refuses a method that the queue or topic interfaces only inherit. */
  void require(Domain needed) throws IllegalStateException {
    if (this != BOTH && this != needed) {
      throw new IllegalStateException(
          this == QUEUES
              ? "a QueueConnection or QueueSession cannot be used for topics"
              : "a TopicConnection or TopicSession cannot be used for queues");
    }
  }
}
