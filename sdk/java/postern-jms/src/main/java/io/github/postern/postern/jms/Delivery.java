package io.github.postern.postern.jms;

import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** A message that is leased to this connection. */
final class Delivery {
  final Feed feed;
  final String receipt;
  final PosternMessage message;

  /** Null for a message in no group. */
  final String group;

  /** Completes when the lease needs nothing more from us, whatever became of it. */
  final CompletableFuture<Void> settled = new CompletableFuture<>();

  /** When the lease began, or was last extended, on the clock of {@link System#nanoTime}. */
  volatile long leasedAt = System.nanoTime();

  /** Its ack travels with a receive, whose answer may be a long time coming. */
  volatile boolean ackIsRiding;

  /** The lease could not be extended. An ack may still succeed. */
  volatile boolean lapsed;

  private final Deadline expiry;

  Delivery(Feed feed, JsonObject json, PosternMessage message, Duration lease) {
    this.feed = feed;
    this.message = message;
    receipt = json.text("receipt");
    group = json.text("group_id");
    if (message.getJMSExpiration() == 0) {
      expiry = null;
    } else {
      // The lease's start tells the database's time, so the clock here need not be right.
      long databaseNow = json.time("lease_expires_at", 0) - lease.toMillis();
      expiry = Deadline.after(Duration.ofMillis(message.getJMSExpiration() - databaseNow));
    }
  }

  String source() {
    return feed.source();
  }

  /** Says whether the message went off while it waited in this process. */
  boolean isStale() {
    return lapsed || (expiry != null && expiry.hasPassed());
  }

  static List<String> receipts(Collection<Delivery> deliveries) {
    return deliveries.stream().map(delivery -> delivery.receipt).toList();
  }
}
