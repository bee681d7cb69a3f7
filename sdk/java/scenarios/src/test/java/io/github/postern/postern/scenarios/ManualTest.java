package io.github.postern.postern.scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ManualTest {
  private static final Path PAGE = Path.of("../../../docs/jms.md");
  private static final Pattern EXAMPLE =
      Pattern.compile("```java\n(.*?)```\\s*```text\n(.*?)```", Pattern.DOTALL);

  @Test
  void theFirstExamplePrintsWhatThePageShowsAndExits(@TempDir Path directory) throws Exception {
    Matcher example = EXAMPLE.matcher(Files.readString(PAGE));
    assertThat(example.find()).as("a Java example with its output").isTrue();
    assertThat(example.group(1)).contains("http://localhost:7470");
    Path source = directory.resolve("Example.java");
    Files.writeString(source, example.group(1).replace("http://localhost:7470", Scenario.URL));

    Path errors = directory.resolve("errors");
    Process java =
        new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "--class-path=" + System.getProperty("java.class.path"),
                source.toString())
            .redirectError(errors.toFile())
            .start();
    try {
      int status = java.waitFor();
      assertThat(status).as("%s", Files.readString(errors)).isZero();
      assertThat(new String(java.getInputStream().readAllBytes(), UTF_8))
          .isEqualTo(example.group(2));
    } finally {
      java.destroyForcibly();
    }
  }
}
