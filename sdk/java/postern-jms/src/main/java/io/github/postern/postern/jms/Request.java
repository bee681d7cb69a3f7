package io.github.postern.postern.jms;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.net.URLEncoder;
import java.time.Duration;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

/** A call to the API. It must be safe to repeat, since {@link Gateways} will. */
final class Request {
  final String method;
  final String path;
  final byte[] body;
  String idempotencyKey;
  Duration timeout;
  Duration retryFor;
  boolean probe;

  private final CountDownLatch hungUp = new CountDownLatch(1);
  private HttpSocket socket;

  /** The path is what follows {@code /v1/}, and may end with a query that is already encoded. */
  private Request(String method, String path, Map<String, ?> body) {
    this.method = method;
    this.path = URI.create("/v1/" + path).toASCIIString();
    this.body = body == null ? new byte[0] : Json.write(body).text().getBytes(UTF_8);
  }

  static Request get(String path) {
    return new Request("GET", path, null);
  }

  static Request put(String path, Map<String, ?> body) {
    return new Request("PUT", path, body);
  }

  static Request post(String path, Map<String, ?> body) {
    return new Request("POST", path, body);
  }

  static Request delete(String path) {
    return new Request("DELETE", path, null);
  }

  static String encode(String queryValue) {
    return URLEncoder.encode(queryValue, UTF_8);
  }

  /** Makes the gateways carry out only one of the tries. */
  Request once() {
    idempotencyKey = UUID.randomUUID().toString();
    return this;
  }

  /** Limits the time that one try may take. */
  Request timeout(Duration timeout) {
    this.timeout = timeout;
    return this;
  }

  /** Limits the time for further tries. Each gateway is tried in any case. */
  Request retryFor(Duration retryFor) {
    this.retryFor = retryFor;
    return this;
  }

  /** Marks a request so light that a gateway which leaves it unanswered must be hanging. */
  Request probe() {
    probe = true;
    return this;
  }

  /** Ends a waiting request from another thread. It returns its answer if that was on its way. */
  synchronized void hangUp() {
    hungUp.countDown();
    if (socket != null) {
      socket.hangUp();
      socket = null;
    }
  }

  boolean isHungUp() {
    return hungUp.getCount() == 0;
  }

  /** Names the socket that the answer will come on, or null when it has come. */
  synchronized void awaitOn(HttpSocket socket) {
    this.socket = socket;
    if (isHungUp()) {
      hangUp();
    }
  }

  /** Waits between tries, or until {@link #hangUp}. An interrupt is kept for the caller. */
  void pause(long millis) {
    boolean interrupted = Thread.interrupted();
    try {
      boolean unused = hungUp.await(millis, TimeUnit.MILLISECONDS);
    } catch (InterruptedException e) {
      interrupted = true;
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }
}
