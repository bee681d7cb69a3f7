package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import java.io.IOException;
import java.net.SocketTimeoutException;
import java.net.URI;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;

/** Sends each request to the gateway in use, and moves on to the next when that one fails. */
final class Gateways {
  private static final long FIRST_PAUSE_MS = 50;
  private static final long LONGEST_PAUSE_MS = 1_000;

  /** Flow control may hold the answer to a send for a minute. */
  private static final Duration TIMEOUT = Duration.ofSeconds(75);

  private final List<SocketPool> pools;
  private final Map<String, String> headers = new HashMap<>();
  private final Duration retryFor;
  private final AtomicInteger current = new AtomicInteger();

  Gateways(Options options) {
    pools = options.gateways().stream().map(SocketPool::new).toList();
    retryFor = options.retryFor();
    headers.put("Content-Type", "application/json");
    if (options.key() != null) {
      headers.put("Authorization", "Bearer " + options.key());
    }
  }

  /**
   * Returns the response's body.
   *
   * @throws JMSException with the code of the gateway's refusal. If none answered, the code is
   *     {@code outcome_unknown} when a try may have taken effect, and otherwise {@code unavailable}
   */
  JsonObject call(Request request) throws JMSException {
    Deadline giveUp = null;
    Set<SocketPool> silent = new HashSet<>();
    boolean uncertain = false;
    long pauseMs = FIRST_PAUSE_MS;
    int index = current.get();
    for (int tries = 1; ; tries++) {
      SocketPool pool = pools.get(index);
      JMSException failure;
      try {
        JsonObject response = tryAt(pool, request);
        silent.remove(pool);
        silent.forEach(SocketPool::abandon);
        return response;
      } catch (JMSException e) {
        failure = e;
      }
      if (!isWorthRepeating(request, failure)) {
        throw uncertain && Problems.isTurnedAway(failure) ? unknown(failure) : failure;
      }
      uncertain |= !Problems.is(failure, Problems.UNAVAILABLE);
      if (request.probe && failure.getCause() instanceof SocketTimeoutException) {
        silent.add(pool);
      }
      if (giveUp == null) {
        giveUp = Deadline.after(Objects.requireNonNullElse(request.retryFor, retryFor));
      }
      boolean triedAll = tries % pools.size() == 0;
      if (!request.isHungUp()) {
        int next = (index + 1) % pools.size();
        current.compareAndSet(index, next);
        index = next;
      }
      if (request.isHungUp() || (triedAll && giveUp.hasPassed())) {
        throw uncertain ? unknown(failure) : failure;
      }
      if (triedAll) {
        request.pause(ThreadLocalRandom.current().nextLong(pauseMs / 2, pauseMs));
        pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
      }
    }
  }

  void close() {
    pools.forEach(SocketPool::close);
  }

  private static boolean isWorthRepeating(Request request, JMSException e) {
    boolean earlierTryIsRunning =
        request.idempotencyKey != null && Problems.is(e, Problems.CONFLICT);
    return earlierTryIsRunning
        || Problems.is(e, Problems.UNAVAILABLE)
        || Problems.is(e, Problems.OUTCOME_UNKNOWN);
  }

  private static JMSException unknown(JMSException e) {
    return Problems.is(e, Problems.OUTCOME_UNKNOWN)
        ? e
        : Problems.causedBy(
            e,
            Problems.of(
                Problems.OUTCOME_UNKNOWN, "the call may have taken effect: " + e.getMessage()));
  }

  private JsonObject tryAt(SocketPool pool, Request request) throws JMSException {
    if (request.isHungUp()) {
      throw Problems.of(Problems.UNAVAILABLE, "the request was withdrawn");
    }
    int timeoutMs = (int) Objects.requireNonNullElse(request.timeout, TIMEOUT).toMillis();
    HttpSocket socket;
    try {
      socket = pool.take(timeoutMs);
    } catch (IOException e) {
      String detail = "cannot reach %s (%s); check the URL, and that a gateway is running";
      throw Problems.causedBy(
          e, Problems.of(Problems.UNAVAILABLE, detail.formatted(pool.gateway(), e)));
    }
    HttpSocket.Response response;
    try {
      socket.write(request.method, request.path, headersOf(request), request.body, timeoutMs);
      request.awaitOn(socket);
      response = socket.read();
    } catch (IOException e) {
      socket.close();
      if (!request.isHungUp()) {
        pool.closeIdle();
      }
      String detail = "no response came from %s (%s)".formatted(pool.gateway(), e);
      throw Problems.causedBy(e, Problems.of(Problems.OUTCOME_UNKNOWN, detail));
    } finally {
      request.awaitOn(null);
      pool.giveBack(socket);
    }
    return interpret(pool.gateway(), response);
  }

  private Map<String, String> headersOf(Request request) {
    if (request.idempotencyKey == null) {
      return headers;
    }
    Map<String, String> all = new HashMap<>(headers);
    all.put("Idempotency-Key", request.idempotencyKey);
    return all;
  }

  private static JsonObject interpret(URI gateway, HttpSocket.Response response)
      throws JMSException {
    if (response.status() == 204) {
      return JsonObject.EMPTY;
    }
    JsonObject body;
    try {
      body = Json.readResponse(response.body());
    } catch (IOException e) {
      throw Problems.causedBy(e, notFromPostern(gateway, response.status()));
    }
    if (response.status() < 300) {
      return body;
    }
    if (body.fields().get("code") instanceof String code
        && body.fields().get("detail") instanceof String detail) {
      throw Problems.of(code, detail);
    }
    throw notFromPostern(gateway, response.status());
  }

  /** A proxy's 5xx may have come after the gateway behind it had done the work. */
  private static JMSException notFromPostern(URI gateway, int status) {
    return Problems.of(
        status >= 500 ? Problems.OUTCOME_UNKNOWN : "http_" + status,
        "%s responded with status %d, and not as a Postern gateway does; check the URL and any proxy"
            .formatted(gateway, status));
  }
}
