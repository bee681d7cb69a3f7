package io.github.postern.postern.jms;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** What the API takes in one call. */
final class Limits {
  /** Messages, or receipts. */
  static final int BATCH = 1_000;

  /** The bytes of a request, less room for what surrounds its messages. */
  static final int REQUEST_BYTES = 31 << 20;

  /** The bytes of a message's body. */
  static final int BODY_BYTES = 8 << 20;

  /** The characters of a name. */
  static final int NAME = 200;

  /** A time to live, or a delay. */
  static final long MILLIS = Duration.ofDays(36_500).toMillis();

  private Limits() {}

  /** Splits a list into the parts that one call each can take. */
  static <T> List<List<T>> batches(List<T> items) {
    List<List<T>> batches = new ArrayList<>();
    for (int i = 0; i < items.size(); i += BATCH) {
      batches.add(items.subList(i, Math.min(i + BATCH, items.size())));
    }
    return batches;
  }
}
