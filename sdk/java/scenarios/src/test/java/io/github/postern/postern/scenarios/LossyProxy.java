package io.github.postern.postern.scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.github.postern.postern.testkit.Gateway;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.http.HttpResponse;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;

/** Passes requests on to a gateway, and can hang up after the gateway has done the work. */
final class LossyProxy implements AutoCloseable {
  private final Gateway gateway;
  private final HttpServer server;
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final AtomicReference<String> toLose = new AtomicReference<>();
  private final AtomicReference<Refusal> refusal = new AtomicReference<>();

  record Refusal(int status, String body) {}

  LossyProxy(Gateway gateway) {
    this.gateway = gateway;
    try {
      server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    server.createContext("/", this::forward);
    server.setExecutor(threads);
    server.start();
  }

  String url() {
    return "http://127.0.0.1:" + server.getAddress().getPort();
  }

  /** Loses the next successful response to a request whose path and body match. */
  void loseNext(String regex) {
    toLose.set("(?s).*(" + regex + ").*");
  }

  /** Gives this in response to the repeat of the send or the commit whose response is lost. */
  void refuseRepeat(Refusal next) {
    refusal.set(next);
  }

  boolean hasLost() {
    return toLose.get() == null;
  }

  private void forward(HttpExchange exchange) throws IOException {
    try (exchange) {
      String path = exchange.getRequestURI().toString();
      String body = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
      String[] headers =
          Stream.of("Content-Type", "Idempotency-Key")
              .filter(exchange.getRequestHeaders()::containsKey)
              .flatMap(name -> Stream.of(name, exchange.getRequestHeaders().getFirst(name)))
              .toArray(String[]::new);
      boolean keyed = exchange.getRequestHeaders().containsKey("Idempotency-Key");
      Refusal instead = keyed && hasLost() ? refusal.getAndSet(null) : null;
      if (instead != null) {
        respond(exchange, instead.status(), instead.body());
        return;
      }
      HttpResponse<String> response =
          gateway.call(exchange.getRequestMethod(), path, body, headers);

      String pattern = toLose.get();
      if (pattern != null
          && response.statusCode() < 300
          && (path + " " + body).matches(pattern)
          && toLose.compareAndSet(pattern, null)) {
        return;
      }
      respond(exchange, response.statusCode(), response.body());
    }
  }

  private static void respond(HttpExchange exchange, int status, String body) throws IOException {
    byte[] answer = body.getBytes(UTF_8);
    exchange.sendResponseHeaders(status, answer.length == 0 ? -1 : answer.length);
    exchange.getResponseBody().write(answer);
  }

  @Override
  public void close() {
    server.stop(0);
    threads.shutdownNow();
  }
}
