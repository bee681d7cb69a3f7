package io.github.postern.postern.testkit;

import java.util.ArrayList;
import java.util.List;

/** The {@code postern} program under test. */
final class Binary {
  private static final String VARIABLE = "POSTERN_TEST_BINARY";

  private Binary() {}

  /** Returns a command that a developer's own {@code POSTERN_*} variables do not reach. */
  static ProcessBuilder command(List<String> arguments) {
    String binary = System.getenv(VARIABLE);
    if (binary == null || binary.isEmpty()) {
      throw new IllegalStateException(
          "set " + VARIABLE + " to the absolute path of a program built by go build ./cmd/postern");
    }
    List<String> command = new ArrayList<>(List.of(binary));
    command.addAll(arguments);
    ProcessBuilder builder = new ProcessBuilder(command);
    builder.environment().keySet().removeIf(name -> name.startsWith("POSTERN_"));
    return builder;
  }
}
