package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * A connection's unsettled deliveries, whose leases it extends until they are settled. One that
 * cannot be settled is let go all the same, so that its message comes back when the lease ends.
 */
final class Leases {
  private final Client client;
  private final Duration lease;
  private final Set<Delivery> held = ConcurrentHashMap.newKeySet();

  Leases(Client client) {
    this.client = client;
    lease = client.options().connectionTimeout();
  }

  /** A lease lasts as long as a silent connection, which bounds the harm of a lost response. */
  Duration duration() {
    return lease;
  }

  void hold(Collection<Delivery> deliveries) {
    held.addAll(deliveries);
  }

  boolean holdsAnyOf(String source) {
    return held.stream().anyMatch(delivery -> delivery.source().equals(source));
  }

  void letGo(Collection<Delivery> deliveries) {
    for (Delivery delivery : deliveries) {
      held.remove(delivery);
      delivery.settled.complete(null);
    }
  }

  /** Forgets the deliveries of a destination that has been deleted. */
  void letGoOf(String destinationPath) {
    letGo(
        held.stream()
            .filter(delivery -> Names.belongsTo(delivery.source(), destinationPath))
            .toList());
  }

  /**
   * Returns false if the message has gone to someone else. A failure is only logged, since the ack
   * may have happened, and the caller had better keep the message than lose it.
   */
  boolean ack(Delivery delivery) {
    try {
      return client.ack(delivery.receipt);
    } catch (JMSException e) {
      warnOfRepeat(delivery, e);
      return true;
    } finally {
      letGo(List.of(delivery));
    }
  }

  void ackAsync(Delivery delivery) {
    delivery.ackIsRiding = false;
    var unused =
        client
            .ackAsync(delivery.receipt)
            .whenComplete(
                (acked, failure) -> {
                  letGo(List.of(delivery));
                  if (failure != null || !acked) {
                    warnOfRepeat(delivery, failure);
                  }
                });
  }

  /** Concludes acks that a receive has carried. */
  void acked(List<Delivery> deliveries, Set<String> lostReceipts) {
    letGo(deliveries);
    for (Delivery delivery : deliveries) {
      if (lostReceipts.contains(delivery.receipt)) {
        warnOfRepeat(delivery, null);
      }
    }
  }

  void ackAll(List<Delivery> deliveries) throws JMSException {
    int lost = 0;
    try {
      if (deliveries.size() == 1) {
        lost = client.ack(deliveries.get(0).receipt) ? 0 : 1;
      } else {
        for (List<String> batch : Limits.batches(Delivery.receipts(deliveries))) {
          lost += Collections.frequency(client.ackAll(batch), false);
        }
      }
    } finally {
      letGo(deliveries);
    }
    if (lost > 0) {
      throw Problems.of(
          Problems.LEASE_LOST,
          lost
              + " of the messages had been handed out again or removed, so their work may be repeated");
    }
  }

  void nack(List<Delivery> deliveries, String reason) throws JMSException {
    try {
      client.nack(Delivery.receipts(deliveries), reason);
    } finally {
      letGo(deliveries);
    }
  }

  void release(List<Delivery> deliveries) {
    try {
      client.release(Delivery.receipts(deliveries));
    } catch (JMSException e) {
      Log.warn("cannot release unread messages, which will come again when their leases end", e);
    } finally {
      letGo(deliveries);
    }
  }

  /** Extends the leases that are older than {@code age}. Most are settled before that. */
  void extend(Duration age, Duration timeout) throws JMSException {
    long now = System.nanoTime();
    List<Delivery> due =
        held.stream()
            .filter(delivery -> !delivery.lapsed && now - delivery.leasedAt >= age.toNanos())
            .toList();
    for (List<Delivery> batch : Limits.batches(due)) {
      Map<String, ?> body =
          Map.of("receipts", Delivery.receipts(batch), "lease_ms", lease.toMillis());
      JsonObject response =
          client.call(Request.post("extend", body).timeout(timeout).retryFor(Duration.ZERO));
      Set<String> lost = Client.lost(response.objects("failed"));
      for (Delivery delivery : batch) {
        delivery.leasedAt = now;
        delivery.lapsed = lost.contains(delivery.receipt);
      }
    }
  }

  private static void warnOfRepeat(Delivery delivery, Throwable cause) {
    String what = "cannot acknowledge " + delivery.message + ", so it may be delivered again";
    Log.warn(cause == null ? what + ": its lease was lost" : what, cause);
  }
}
