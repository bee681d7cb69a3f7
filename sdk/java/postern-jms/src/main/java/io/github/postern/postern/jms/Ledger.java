package io.github.postern.postern.jms;

import jakarta.jms.Session;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** What a session has delivered and not yet settled. */
final class Ledger {
  private final int mode;
  private final Leases leases;
  private final List<Delivery> delivered = new ArrayList<>();

  /** By source and group, the receipt of the last message in {@link #delivered}. */
  private final Map<String, Map<String, String>> groups = new HashMap<>();

  /** Messages whose acks have been begun, oldest first. */
  private final Deque<Delivery> acking = new ArrayDeque<>();

  Ledger(int mode, Leases leases) {
    this.mode = mode;
    this.leases = leases;
  }

  /** Says whether the provider acknowledges each message, and not the application. */
  boolean acksEach() {
    return mode == Session.AUTO_ACKNOWLEDGE || mode == Session.DUPS_OK_ACKNOWLEDGE;
  }

  synchronized void add(Delivery delivery) {
    delivered.add(delivery);
    if (delivery.group != null && !acksEach()) {
      groups
          .computeIfAbsent(delivery.source(), source -> new LinkedHashMap<>())
          .put(delivery.group, delivery.receipt);
    }
  }

  /** Returns false if the message is no longer here, because the session was recovered. */
  synchronized boolean remove(Delivery delivery) {
    return delivered.remove(delivery);
  }

  synchronized int size() {
    return delivered.size();
  }

  /** Returns receipts that let a receive continue this session's groups before they are settled. */
  synchronized List<String> groupsOf(String source) {
    Map<String, String> receipts = groups.get(source);
    return receipts == null ? List.of() : receipts.values().stream().limit(Limits.BATCH).toList();
  }

  /** Empties the ledger for the caller to settle. Messages of deleted destinations are left out. */
  synchronized List<Delivery> takeAll() {
    List<Delivery> all = delivered.stream().filter(delivery -> !delivery.settled.isDone()).toList();
    delivered.clear();
    groups.clear();
    return all;
  }

  synchronized void ackBegun(Delivery delivery) {
    while (!acking.isEmpty() && acking.peek().settled.isDone()) {
      acking.remove();
    }
    acking.add(delivery);
  }

  /** Waits for the acks that have been begun. One that rides on a waiting receive is repeated. */
  void awaitAcks() {
    List<Delivery> begun;
    synchronized (this) {
      begun = List.copyOf(acking);
    }
    for (Delivery delivery : begun) {
      if (delivery.ackIsRiding && !delivery.settled.isDone()) {
        leases.ackAsync(delivery);
      }
    }
    begun.forEach(delivery -> delivery.settled.join());
  }
}
