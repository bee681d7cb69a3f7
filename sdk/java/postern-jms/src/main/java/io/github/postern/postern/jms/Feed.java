package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.function.Consumer;

/**
 * Fetches a source's messages for the inboxes that wait for them, with one receive at a time.
 *
 * <p>Without prefetch it asks for no more messages than there are inboxes waiting, and releases any
 * that arrive for an inbox which has left. The connection's lock guards its state, and callers hold
 * it.
 */
final class Feed {
  /** How long a caller waits for a gateway that should answer at once. */
  static final Duration GRACE = Duration.ofSeconds(5);

  private static final long LONGEST_WAIT_MS = 20_000;
  private static final Duration ANSWER_TIME = Duration.ofSeconds(30);
  private static final long PAUSE_AFTER_FAILURE_MS = 500;

  /** What to fetch. The selector may be null. */
  record Query(String source, String selector) {}

  /** An inbox's wait for one message. */
  static final class Wait {
    final Deadline deadline;

    /** The gateway has had nothing for it up to the deadline. */
    boolean isOver;

    JMSException failure;

    Wait(Deadline deadline) {
      this.deadline = deadline;
    }
  }

  private record Poll(
      Request request, int max, boolean waits, List<Wait> served, List<Delivery> acks) {}

  private final PosternConnection connection;
  private final Lock lock;
  private final Leases leases;
  private final Query query;
  private final int prefetch;

  /** The session's ledger if it holds messages while it asks for more, and otherwise null. */
  private final Ledger holder;

  private final Condition quiet;
  private final Set<Inbox> members = new HashSet<>();
  private final Map<Inbox, Wait> waits = new LinkedHashMap<>();
  private final Deque<Delivery> ready = new ArrayDeque<>();
  private final List<Delivery> toRelease = new ArrayList<>();
  private final List<Delivery> toAck = new ArrayList<>();
  private boolean working;
  private Poll poll;

  /** The last receive got all that it asked for, so fetching ahead is worth a request. */
  private boolean backlog;

  Feed(PosternConnection connection, Query query, int prefetch, Ledger holder) {
    this.connection = connection;
    this.query = query;
    this.prefetch = prefetch;
    this.holder = holder;
    lock = connection.lock();
    leases = connection.leases();
    quiet = lock.newCondition();
  }

  String source() {
    return query.source();
  }

  /** Returns a message that is here. Otherwise the inbox is woken when its wait has news. */
  Delivery take(Inbox inbox, Wait wait) {
    members.add(inbox);
    Delivery delivery = takeReady();
    if (delivery == null) {
      waits.put(inbox, wait);
    } else {
      waits.remove(inbox);
    }
    work();
    return delivery;
  }

  /** Returns a message that is here, or null. */
  Delivery takeReady() {
    while (!ready.isEmpty() && ready.peek().isStale()) {
      toRelease.add(ready.remove());
    }
    return ready.poll();
  }

  void stopWaiting(Inbox inbox) {
    if (waits.remove(inbox) != null) {
      wakeForReady();
      if (waits.isEmpty() && poll != null && poll.waits()) {
        poll.request().hangUp();
      }
      work();
    }
  }

  /**
   * When the last inbox has left, what was fetched goes back. {@link #awaitQuiet} waits for that.
   */
  void leave(Inbox inbox) {
    members.remove(inbox);
    stopWaiting(inbox);
    work();
  }

  void awaitQuiet() {
    Deadline giveUp = Deadline.after(GRACE);
    boolean interrupted = false;
    while (working && members.isEmpty() && !giveUp.hasPassed()) {
      try {
        long unused = quiet.awaitNanos(giveUp.nanosLeft());
      } catch (InterruptedException e) {
        interrupted = true;
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  /** Acks with the next receive if that is about to be made, and otherwise at once. */
  void ack(Delivery delivery) {
    if (poll == null && ready.isEmpty() && toAck.size() < Limits.BATCH) {
      delivery.ackIsRiding = true;
      toAck.add(delivery);
      work();
    } else {
      leases.ackAsync(delivery);
    }
  }

  private void wakeForReady() {
    Iterator<Inbox> waiting = waits.keySet().iterator();
    for (int i = 0; i < ready.size() && waiting.hasNext(); i++) {
      waiting.next().wake();
    }
  }

  private int surplus() {
    if (prefetch > 0) {
      return members.isEmpty() ? ready.size() : 0;
    }
    return Math.max(0, ready.size() - waits.size());
  }

  private int wanted() {
    int unserved = waits.size() - ready.size();
    boolean fetches = unserved > 0 || (backlog && ready.isEmpty());
    return fetches && !connection.isLost()
        ? Math.min(Math.max(unserved, prefetch * members.size()), Limits.BATCH)
        : 0;
  }

  private void work() {
    if (!working && (wanted() > 0 || surplus() > 0 || !toAck.isEmpty() || !toRelease.isEmpty())) {
      working = true;
      Threads.POOL.execute(
          () -> {
            for (Runnable step = nextStep(); step != null; step = nextStep()) {
              step.run();
            }
          });
    }
  }

  /** Decides under the lock what to do outside it. Returns null when the work is done. */
  private Runnable nextStep() {
    lock.lock();
    try {
      for (int i = surplus(); i > 0; i--) {
        toRelease.add(ready.removeLast());
      }
      if (!toRelease.isEmpty()) {
        List<Delivery> unread = drain(toRelease);
        return () -> leases.release(unread);
      }
      if (wanted() > 0) {
        Poll next = newPoll();
        poll = next;
        return () -> receive(next);
      }
      drain(toAck).forEach(leases::ackAsync);
      working = false;
      quiet.signalAll();
      return null;
    } finally {
      lock.unlock();
    }
  }

  private static List<Delivery> drain(List<Delivery> deliveries) {
    List<Delivery> all = List.copyOf(deliveries);
    deliveries.clear();
    return all;
  }

  private Poll newPoll() {
    int max = wanted();
    long waitMs = waits.isEmpty() ? 0 : LONGEST_WAIT_MS;
    for (Wait wait : waits.values()) {
      waitMs = Math.min(waitMs, wait.deadline.millisLeft());
    }
    List<Delivery> acks = drain(toAck);

    Map<String, Object> body = new HashMap<>();
    body.put("connection", connection.id());
    body.put("typed", true);
    body.put("max", max);
    body.put("wait_ms", waitMs);
    body.put("lease_ms", leases.duration().toMillis());
    if (query.selector() != null) {
      body.put("selector", query.selector());
    }
    if (!acks.isEmpty()) {
      body.put("ack", Delivery.receipts(acks));
    }
    if (holder != null && max > 1) {
      body.put("max_per_group", max);
    }
    List<String> follow = holder == null ? List.of() : holder.groupsOf(source());
    if (!follow.isEmpty()) {
      body.put("follow", follow);
    }
    // Retrying is left to the next poll, which knows who is still waiting, and for how long.
    Request request =
        Request.post(source() + "/receive", body)
            .timeout(ANSWER_TIME.plusMillis(waitMs))
            .retryFor(Duration.ZERO);
    return new Poll(request, max, waitMs > 0, List.copyOf(waits.values()), acks);
  }

  private void receive(Poll poll) {
    try {
      JsonObject response = connection.client().call(poll.request());
      if (poll.request().isHungUp()) {
        poll.acks().forEach(leases::ackAsync);
      } else {
        leases.acked(poll.acks(), Client.lost(response.objects("ack_failed")));
      }
      List<Delivery> deliveries = new ArrayList<>();
      for (JsonObject json : response.objects("messages")) {
        deliveries.add(
            new Delivery(this, json, connection.decoder().decode(json), leases.duration()));
      }
      leases.hold(deliveries);
      answered(poll, deliveries);
    } catch (JMSException e) {
      failed(poll, e);
    } catch (RuntimeException | Error e) {
      Log.warn("cannot read the messages of " + source(), e);
      failed(poll, Problems.of(Problems.INTERNAL, e.toString()));
    }
  }

  private void answered(Poll answered, List<Delivery> deliveries) {
    lock.lock();
    try {
      poll = null;
      backlog = deliveries.size() == answered.max();
      ready.addAll(deliveries);
      wakeForReady();
      if (deliveries.isEmpty() && !answered.request().isHungUp()) {
        endWaits(answered, wait -> wait.isOver = wait.deadline.hasPassed());
      }
    } finally {
      lock.unlock();
    }
  }

  private void failed(Poll failed, JMSException e) {
    failed.acks().forEach(leases::ackAsync);
    boolean passing = Problems.isOutage(e) || failed.request().isHungUp();
    if (Problems.is(e, Problems.CONNECTION_LOST)) {
      connection.lose(e);
    } else if (passing) {
      failed.request().pause(PAUSE_AFTER_FAILURE_MS);
    }
    lock.lock();
    try {
      poll = null;
      backlog = false;
      if (!passing) {
        endWaits(failed, wait -> wait.failure = e);
      }
    } finally {
      lock.unlock();
    }
  }

  /** Applies a verdict to the waits that a poll served, and wakes those that it has ended. */
  private void endWaits(Poll poll, Consumer<Wait> verdict) {
    poll.served().forEach(verdict);
    waits
        .entrySet()
        .removeIf(
            waiting -> {
              boolean ended = waiting.getValue().isOver || waiting.getValue().failure != null;
              if (ended) {
                waiting.getKey().wake();
              }
              return ended;
            });
  }
}
