package io.github.postern.postern.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.github.postern.postern.jms.PosternConnectionFactory;
import io.github.postern.postern.testkit.Cluster;
import jakarta.jms.JMSException;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** Starts the servers, and lets the providers take turns at each workload. */
public final class Benchmark {
  private static final int WARM_UPS = Integer.getInteger("warmUps", 3);
  private static final int ROUNDS = Integer.getInteger("rounds", 5);
  private static final Duration SENDING = Duration.ofSeconds(Integer.getInteger("seconds", 3));
  private static final int PREFETCH = Integer.getInteger("prefetch", 100);
  private static final String ONLY = System.getProperty("workload");

  private Benchmark() {}

  /** Prints progress to standard error, and Markdown tables to standard output. */
  public static void main(String[] args) {
    try (Cluster cluster = Cluster.start()) {
      compareOn(cluster);
    } catch (IOException | JMSException | InterruptedException | RuntimeException e) {
      e.printStackTrace();
      System.exit(1); // The providers' threads would keep a failed run alive.
    }
  }

  private static void compareOn(Cluster cluster)
      throws IOException, JMSException, InterruptedException {
    // So far the gateway is the only child, and PostgreSQL is its child.
    ProcessHandle gateway = ProcessHandle.current().children().findFirst().orElseThrow();
    String url = cluster.gateway().url();
    List<Provider> providers =
        List.of(
            ActiveMq.start(),
            new Provider("Postern", new PosternConnectionFactory(url), gateway),
            new Provider(
                "Postern, prefetch=" + PREFETCH,
                new PosternConnectionFactory(url + "?prefetch=" + PREFETCH),
                gateway));
    System.out.printf(
        "Medians of %d rounds, on %d cores and Java %s. PostgreSQL has %s.%n",
        ROUNDS,
        Runtime.getRuntime().availableProcessors(),
        Runtime.version(),
        databaseSettings(cluster));
    for (Workload workload :
        ONLY == null ? List.of(Workload.values()) : List.of(Workload.valueOf(ONLY))) {
      compare(providers, workload);
    }
    System.out.printf("%nNo message was lost or doubled.%n");
  }

  private static void compare(List<Provider> providers, Workload workload)
      throws JMSException, InterruptedException {
    Report report = new Report(providers);
    List<Provider> turns = new ArrayList<>(providers);
    for (int round = 1 - WARM_UPS; round <= ROUNDS; round++) {
      for (Provider provider : turns) {
        Run.Result result = new Run(provider, workload).measure(SENDING);
        System.err.printf(
            "%s, %s, %s: %.0f/s%n",
            workload, round < 1 ? "warm-up" : "round " + round, provider.name(), result.rate());
        if (round >= 1) {
          report.add(provider, result);
        }
      }
      Collections.rotate(turns, 1);
    }
    report.print(workload.title);
  }

  private static String databaseSettings(Cluster cluster) throws IOException, InterruptedException {
    String query =
        "SELECT string_agg(name || ' ' || setting, ', ') FROM pg_settings"
            + " WHERE name IN ('server_version', 'fsync', 'synchronous_commit')";
    Process psql =
        new ProcessBuilder("psql", "-XAtc", query, cluster.databaseUrl())
            .redirectErrorStream(true)
            .start();
    String output = new String(psql.getInputStream().readAllBytes(), UTF_8).strip();
    if (psql.waitFor() != 0) {
      throw new IOException("cannot read PostgreSQL's settings: " + output);
    }
    return output;
  }
}
