package io.github.postern.postern.jms;

import java.time.Duration;

/** A moment on the monotonic clock. */
record Deadline(long nanoTime) {
  /** Longer waits are cut to this, so that arithmetic on the clock cannot overflow. */
  private static final Duration FOREVER = Duration.ofDays(36_500);

  static Deadline after(Duration wait) {
    return new Deadline(
        System.nanoTime() + (wait.compareTo(FOREVER) < 0 ? wait : FOREVER).toNanos());
  }

  static Deadline never() {
    return after(FOREVER);
  }

  Deadline plus(Duration more) {
    return new Deadline(nanoTime + more.toNanos());
  }

  long nanosLeft() {
    return nanoTime - System.nanoTime();
  }

  /** Rounds up, so that a wait of this length passes the deadline. */
  long millisLeft() {
    return Math.max(0, (nanosLeft() + 999_999) / 1_000_000);
  }

  boolean hasPassed() {
    return nanosLeft() <= 0;
  }
}
