package io.github.postern.postern.testkit;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * A new PostgreSQL and the gateways on it, run by the program that the environment variable {@code
 * POSTERN_TEST_BINARY} names. It ends when it is closed, or else with the JVM.
 */
public final class Cluster implements AutoCloseable {
  private static final Pattern DATABASE_URL = Pattern.compile("'(postgres://[^']+)'");

  private static Cluster shared;

  private final Path directory;
  private final List<Gateway> others = new ArrayList<>();
  private final Gateway first;
  private final String databaseUrl;
  private boolean closed;

  private Cluster(Path directory) {
    this.directory = directory;
    first =
        new Gateway(directory.resolve("gateway-0.log"), "--data-dir=" + directory.resolve("db"));
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
    first.start();
    databaseUrl = first.awaitLog(DATABASE_URL);
  }

  /** Starts a cluster with one gateway. */
  public static Cluster start() {
    try {
      return new Cluster(Files.createTempDirectory("postern-"));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Returns this JVM's common cluster, for tests that keep apart by their destinations' names. */
  public static synchronized Cluster shared() {
    if (shared == null) {
      shared = start();
    }
    return shared;
  }

  /** Returns the first gateway. It runs PostgreSQL, so kill only those of {@link #addGateway}. */
  public Gateway gateway() {
    return first;
  }

  /** Starts another gateway on the same database, with more flags for {@code postern serve}. */
  public synchronized Gateway addGateway(String... flags) {
    String[] all =
        Stream.concat(Stream.of("--database-url=" + databaseUrl), Stream.of(flags))
            .toArray(String[]::new);
    Gateway gateway =
        new Gateway(directory.resolve("gateway-" + (others.size() + 1) + ".log"), all);
    others.add(gateway);
    gateway.start();
    return gateway;
  }

  /** Returns the database's URL in the form that {@code psql} takes. */
  public String databaseUrl() {
    return databaseUrl;
  }

  /** Returns a new key. From the first one on, every call to this cluster needs a key. */
  public String createKey(String name, String... scopes) {
    List<String> arguments =
        new ArrayList<>(List.of("key", "create", name, "--database-url=" + databaseUrl));
    for (String scope : scopes) {
      arguments.add("--scope=" + scope);
    }
    try {
      Process process = Binary.command(arguments).start();
      String key = new String(process.getInputStream().readAllBytes(), UTF_8).strip();
      String errors = new String(process.getErrorStream().readAllBytes(), UTF_8);
      if (process.onExit().join().exitValue() != 0) {
        throw new IllegalStateException("cannot create a key: " + errors);
      }
      return key;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public synchronized void close() {
    if (closed) {
      return;
    }
    closed = true;
    others.forEach(Gateway::kill);
    first.stop();
    try (Stream<Path> files = Files.walk(directory)) {
      for (Path file : files.sorted(Comparator.reverseOrder()).toList()) {
        Files.delete(file);
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
