package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Counts a connection's consumers of each source, and detaches from a source after the last. It
 * waits for their messages to be settled first, since a non-durable subscription takes them with
 * it.
 */
final class Attachments {
  private final PosternConnection connection;
  private final Map<String, Integer> consumers = new HashMap<>();

  /** Sources without a consumer that are still attached. */
  private final Set<String> unused = ConcurrentHashMap.newKeySet();

  Attachments(PosternConnection connection) {
    this.connection = connection;
  }

  /** Counts a consumer, if the request that attaches it succeeds. No detaching can cross it. */
  synchronized void attach(String source, boolean sole, Unchecked.Action request)
      throws JMSException {
    if (sole && consumers.containsKey(source)) {
      throw Problems.of(
          Problems.IN_USE,
          "the subscription " + source + " is not shared, and has a consumer already");
    }
    detachUnused();
    request.run();
    consumers.merge(source, 1, Integer::sum);
    unused.remove(source);
  }

  /** Takes one consumer off the count. */
  synchronized void release(String source) {
    if (consumers.computeIfPresent(source, (same, count) -> count == 1 ? null : count - 1)
        == null) {
      unused.add(source);
    }
  }

  synchronized boolean isConsumed(String destinationPath) {
    return consumers.keySet().stream().anyMatch(source -> Names.belongsTo(source, destinationPath));
  }

  /** Costs nothing if there is nothing to detach. The connection's own end detaches everything. */
  void detachUnused() {
    if (unused.isEmpty() || connection.isEnding()) {
      return;
    }
    synchronized (this) {
      unused.removeIf(source -> !connection.leases().holdsAnyOf(source) && detach(source));
    }
  }

  /** Returns false if it should be tried again later. */
  private boolean detach(String source) {
    try {
      connection.client().delete(pathAt(source));
    } catch (JMSException e) {
      Log.warn("cannot detach from " + source, e);
      return !Problems.isOutage(e);
    }
    return true;
  }

  String pathAt(String source) {
    return source + "/consumers/" + connection.id();
  }
}
