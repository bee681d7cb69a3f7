package io.github.postern.postern.jms;

import jakarta.jms.InvalidClientIDException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** Keeps a connection's row in the database, and its leases, alive. */
final class Heartbeat {
  private static final long RETRY_MS = 200;

  /** A heartbeat may wait 100 ms for others at the gateway, so less would be too hasty. */
  private static final Duration SHORTEST_TIMEOUT = Duration.ofMillis(500);

  private final Client client;
  private final String id;
  private final Duration interval;
  private final Duration timeout;
  private final CountDownLatch ended = new CountDownLatch(1);

  /** Creates the row. The client ID is set apart, so that a repeat cannot clash with an orphan. */
  Heartbeat(Client client) throws JMSException {
    this.client = client;
    Duration connectionTimeout = client.options().connectionTimeout();
    interval = connectionTimeout.dividedBy(4);
    timeout = Collections.max(List.of(interval, SHORTEST_TIMEOUT));
    Map<String, ?> body = Map.of("timeout_ms", connectionTimeout.toMillis(), "label", "jms");
    try {
      id = client.call(Request.post("connections", body).timeout(connectionTimeout)).text("id");
    } catch (InvalidDestinationException noRoute) {
      String detail =
          "%s has no route /v1/connections; leave /v1 out of the URL, or upgrade the gateway";
      throw Problems.causedBy(
          noRoute,
          new JMSException(detail.formatted(client.options().gateways()), Problems.NOT_FOUND));
    }
  }

  String id() {
    return id;
  }

  void start(Leases leases, Consumer<JMSException> onLoss) {
    Threads.POOL.execute(
        () -> {
          try {
            run(leases);
          } catch (JMSException e) {
            onLoss.accept(e);
          } catch (InterruptedException e) {
            onLoss.accept(Problems.interrupted(e));
          }
        });
  }

  /** Never gives up in an outage, since that ends no connection. */
  private void run(Leases leases) throws JMSException, InterruptedException {
    long pauseMs = interval.toMillis();
    boolean inOutage = false;
    while (!ended.await(pauseMs, TimeUnit.MILLISECONDS)) {
      Deadline next = Deadline.after(interval);
      try {
        client.call(Request.put(path(), Map.of()).timeout(timeout).retryFor(Duration.ZERO).probe());
        leases.extend(interval, timeout);
        inOutage = false;
        pauseMs = next.millisLeft();
      } catch (JMSException e) {
        if (Problems.is(e, Problems.CONNECTION_LOST) || e instanceof JMSSecurityException) {
          throw e;
        }
        if (!inOutage) {
          Log.warn("cannot keep the connection alive, and will go on trying: " + e.getMessage());
        }
        inOutage = true;
        pauseMs = RETRY_MS;
      }
    }
  }

  void setClientId(String clientId) throws JMSException {
    try {
      client.call(Request.put(path(), Map.of("client_id", clientId)));
    } catch (JMSException e) {
      if (Problems.is(e, Problems.IN_USE) || Problems.is(e, Problems.INVALID)) {
        throw Problems.causedBy(e, new InvalidClientIDException(e.getMessage(), e.getErrorCode()));
      }
      throw e;
    }
  }

  void stop() {
    ended.countDown();
  }

  /** Deletes the row. If no gateway answers, it times out by itself. */
  void end() {
    stop();
    try {
      client.call(
          Request.delete(path())
              .timeout(client.options().connectionTimeout())
              .retryFor(SHORTEST_TIMEOUT));
    } catch (JMSException e) {
      if (!Problems.is(e, Problems.CONNECTION_LOST)) {
        Log.warn("cannot end the connection, which will time out: " + e.getMessage());
      }
    }
  }

  private String path() {
    return "connections/" + id;
  }
}
