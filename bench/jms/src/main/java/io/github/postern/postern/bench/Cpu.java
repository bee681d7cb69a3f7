package io.github.postern.postern.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.stream.Stream;

/** Reads processor time, in microseconds. */
final class Cpu {
  private static final long MICROS_PER_TICK = 10_000;

  private Cpu() {}

  static long ofThisProcess() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() / 1_000;
  }

  /** Includes the processes that have ended, such as PostgreSQL's vacuum workers. */
  static long ofTree(ProcessHandle root) {
    return Stream.concat(Stream.of(root), root.descendants()).mapToLong(Cpu::ticks).sum()
        * MICROS_PER_TICK;
  }

  /**
   * Gives servers up to two seconds to finish their tidying, so that it slows nobody else's run.
   */
  static void awaitIdle(ProcessHandle root) throws InterruptedException {
    for (int i = 0; i < 20; i++) {
      long before = ofTree(root);
      Thread.sleep(100);
      if (ofTree(root) - before <= MICROS_PER_TICK) {
        return;
      }
    }
  }

  private static long ticks(ProcessHandle process) {
    String stat;
    try {
      stat = Files.readString(Path.of("/proc/" + process.pid() + "/stat"));
    } catch (IOException ended) {
      return 0;
    }
    String[] afterName = stat.substring(stat.lastIndexOf(')') + 2).split(" ", -1);
    // These are utime, stime, cutime and cstime.
    return Arrays.stream(afterName, 11, 15).mapToLong(Long::parseLong).sum();
  }
}
