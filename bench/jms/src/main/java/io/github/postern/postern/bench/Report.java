package io.github.postern.postern.bench;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;

/** One workload's results. The first provider is the one that the others are compared with. */
final class Report {
  private final Map<Provider, List<Run.Result>> results = new LinkedHashMap<>();

  Report(List<Provider> providers) {
    providers.forEach(provider -> results.put(provider, new ArrayList<>()));
  }

  void add(Provider provider, Run.Result result) {
    results.get(provider).add(result);
  }

  void print(String title) {
    System.out.printf("%n## %s%n%n", title);
    System.out.println(
        "| Provider | Messages/s | Range | Ratio (target 1.0) | Client CPU us/message | Server CPU us/message |");
    System.out.println("|---|--:|--:|--:|--:|--:|");
    List<Run.Result> baseline = results.values().iterator().next();
    results.forEach(
        (provider, rounds) ->
            System.out.printf(
                Locale.ROOT,
                "| %s | %,.0f | %,.0f to %,.0f | %.2f | %.0f | %.0f |%n",
                provider.name(),
                median(rates(rounds)),
                rates(rounds).min().orElseThrow(),
                rates(rounds).max().orElseThrow(),
                median(
                    IntStream.range(0, rounds.size())
                        .mapToDouble(i -> rounds.get(i).rate() / baseline.get(i).rate())),
                median(rounds.stream().mapToDouble(Run.Result::clientCpu)),
                median(rounds.stream().mapToDouble(Run.Result::serverCpu))));
  }

  private static DoubleStream rates(List<Run.Result> rounds) {
    return rounds.stream().mapToDouble(Run.Result::rate);
  }

  private static double median(DoubleStream values) {
    double[] sorted = values.sorted().toArray();
    return (sorted[(sorted.length - 1) / 2] + sorted[sorted.length / 2]) / 2;
  }
}
