package io.github.postern.postern.testkit;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.regex.Pattern;

/** A {@code postern serve} process of a {@link Cluster}. */
public final class Gateway {
  private static final Pattern LISTENING = Pattern.compile("listening on http://([0-9.:]+),");
  private static final Duration PATIENCE = Duration.ofMinutes(2);
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  private final Path log;
  private final List<String> flags;
  private volatile String address = "127.0.0.1:0";
  private volatile Process process;

  Gateway(Path log, String... flags) {
    this.log = log;
    this.flags = List.of(flags);
  }

  /** Returns {@code http://127.0.0.1:PORT}, which a restart keeps. */
  public String url() {
    return "http://" + address;
  }

  /** Starts the gateway after {@link #kill} or {@link #stop}, and returns when it is ready. */
  public void start() {
    List<String> arguments = new ArrayList<>(List.of("serve", "--listen=" + address));
    arguments.addAll(flags);
    try {
      process =
          Binary.command(arguments).redirectErrorStream(true).redirectOutput(log.toFile()).start();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    address = awaitLog(LISTENING);
    await(() -> call("GET", "/readyz", "").statusCode() == 200);
  }

  /** Sends SIGKILL, and waits for the process to go. */
  public void kill() {
    if (process != null) {
      process.destroyForcibly().onExit().join();
    }
  }

  /** Sends SIGTERM, and waits for the process to go. */
  public void stop() {
    if (process != null) {
      process.destroy();
      process.onExit().join();
    }
  }

  /** Sends SIGSTOP, so that the gateway hangs with its sockets open until it is killed. */
  public void freeze() {
    try {
      new ProcessBuilder("sh", "-c", "kill -STOP " + process.pid()).start().onExit().join();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /**
   * Calls the HTTP API.
   *
   * @param path such as {@code /v1/queues/orders}
   * @param body empty for none
   * @param headers names and values in turn
   */
  public HttpResponse<String> call(String method, String path, String body, String... headers) {
    HttpRequest.Builder request =
        HttpRequest.newBuilder(URI.create(url() + path))
            .timeout(PATIENCE)
            .method(method, HttpRequest.BodyPublishers.ofString(body));
    if (headers.length > 0) {
      request.headers(headers);
    }
    return HTTP.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString()).join();
  }

  /** Returns what the gateway has printed since its last start. */
  public String log() {
    try {
      return new String(Files.readAllBytes(log), UTF_8);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Waits until the log matches, and returns the pattern's first group. */
  String awaitLog(Pattern pattern) {
    await(() -> pattern.matcher(log()).find());
    return pattern.matcher(log()).results().findFirst().orElseThrow().group(1);
  }

  private void await(BooleanSupplier condition) {
    Instant giveUp = Instant.now().plus(PATIENCE);
    while (!condition.getAsBoolean()) {
      if (!process.isAlive() || Instant.now().isAfter(giveUp)) {
        throw new IllegalStateException("the gateway did not start:\n" + log());
      }
      LockSupport.parkNanos(Duration.ofMillis(20).toNanos());
    }
  }
}
