package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import jakarta.jms.MessageListener;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.function.Predicate;

/**
 * Lets messages through to a session while its connection is started, and knows which threads are
 * delivering one, so that stopping and closing can wait for them.
 */
final class Gate {
  /** A thread's delivery of one message. It lasts until {@link #finish}. */
  record Turn(Thread thread, Inbox inbox, Delivery delivery, MessageListener listener) {}

  private static final Executor AFTER_A_LONG_TURN =
      CompletableFuture.delayedExecutor(200, TimeUnit.MILLISECONDS, Threads.POOL);

  private final PosternConnection connection;
  private final Ledger ledger;
  private final Lock lock;
  private final Condition changed;
  private final List<Inbox> inboxes = new ArrayList<>();
  private final List<Turn> turns = new ArrayList<>();
  private int pauses;
  private boolean watching;
  private boolean closed;

  /** Each message that passes is entered in the ledger. */
  Gate(PosternConnection connection, Ledger ledger) {
    this.connection = connection;
    this.ledger = ledger;
    lock = connection.lock();
    changed = lock.newCondition();
  }

  Inbox open(Feed.Query query, int prefetch) {
    Feed feed = new Feed(connection, query, prefetch, ledger.acksEach() ? null : ledger);
    Inbox inbox = new Inbox(query, feed, changed);
    locked(() -> inboxes.add(inbox));
    return inbox;
  }

  List<Inbox> inboxes() {
    lock.lock();
    try {
      return List.copyOf(inboxes);
    } finally {
      lock.unlock();
    }
  }

  /** Returns null at the deadline, or when the inbox or the gate closes. */
  Turn receive(Inbox inbox, Deadline deadline) throws JMSException {
    Feed.Wait wait = new Feed.Wait(deadline);
    lock.lock();
    try {
      while (!closed && !inbox.closed) {
        connection.checkNotLost();
        if (wait.failure != null) {
          throw Problems.copy(wait.failure);
        }
        Delivery delivery = isOpen() && !wait.isOver ? inbox.feed().take(inbox, wait) : null;
        if (delivery != null) {
          return begin(inbox, delivery, null);
        }
        // The gateway watches the deadline, so that its answer does not cross our giving up.
        Deadline giveUp = isOpen() ? deadline.plus(Feed.GRACE) : deadline;
        if (wait.isOver || giveUp.hasPassed()) {
          break;
        }
        long unused = changed.awaitNanos(giveUp.nanosLeft());
      }
      return null;
    } catch (InterruptedException e) {
      throw Problems.interrupted(e);
    } finally {
      inbox.feed().stopWaiting(inbox);
      lock.unlock();
    }
  }

  /** Waits for any listener's next message. Returns null when none can come any more. */
  Turn awaitForListener() {
    lock.lock();
    try {
      while (!closed
          && !connection.isLost()
          && inboxes.stream().anyMatch(inbox -> inbox.listening != null)) {
        Turn turn = isOpen() ? takeForListener() : null;
        if (turn != null) {
          return turn;
        }
        changed.awaitUninterruptibly();
      }
      return null;
    } finally {
      lock.unlock();
    }
  }

  private Turn takeForListener() {
    for (int i = 0; i < inboxes.size(); i++) {
      Inbox inbox = inboxes.get(i);
      if (inbox.listening != null && inbox.listening.failure != null) {
        connection.report(inbox.listening.failure);
        inbox.listening = null;
        inbox.feed().leave(inbox);
      }
      Delivery delivery =
          inbox.listening == null ? null : inbox.feed().take(inbox, inbox.listening);
      if (delivery != null) {
        inboxes.add(inboxes.remove(i)); // The others go first next time.
        Turn turn = begin(inbox, delivery, inbox.listener);
        watch(turn);
        return turn;
      }
    }
    return null;
  }

  /**
   * While one listener runs, the others go on fetching, which keeps a quick session quick. If it
   * runs for long they must stop, or they would keep messages from idle consumers.
   */
  private void watch(Turn turn) {
    if (!watching && inboxes.size() > 1) {
      watching = true;
      AFTER_A_LONG_TURN.execute(() -> locked(() -> checkOn(turn)));
    }
  }

  private void checkOn(Turn watched) {
    watching = false;
    if (turns.contains(watched)) {
      inboxes.stream()
          .filter(inbox -> inbox.listening != null && inbox != watched.inbox())
          .forEach(inbox -> inbox.feed().leave(inbox));
    } else {
      turns.stream().filter(turn -> turn.listener() != null).forEach(this::watch);
    }
  }

  /** Begins a turn for a message that was fetched elsewhere. Returns null if none may begin now. */
  Turn admit(Delivery delivery, MessageListener listener) {
    lock.lock();
    try {
      return isOpen() ? begin(null, delivery, listener) : null;
    } finally {
      lock.unlock();
    }
  }

  private Turn begin(Inbox inbox, Delivery delivery, MessageListener listener) {
    Turn turn = new Turn(Thread.currentThread(), inbox, delivery, listener);
    turns.add(turn);
    ledger.add(delivery);
    return turn;
  }

  void finish(Turn turn) {
    change(() -> turns.remove(turn));
  }

  private boolean isOpen() {
    return connection.isStarted() && !closed && pauses == 0;
  }

  /** Says whether the calling thread is in one of this session's listeners. */
  boolean isInListener() {
    lock.lock();
    try {
      return turns.stream()
          .anyMatch(turn -> turn.listener() != null && turn.thread() == Thread.currentThread());
    } finally {
      lock.unlock();
    }
  }

  void setListener(Inbox inbox, MessageListener listener) {
    change(
        () -> {
          if ((listener == null) != (inbox.listening == null)) {
            inbox.listening = null;
            withdraw(List.of(inbox));
            inbox.share(connection.sharedFeeds(), listener != null && ledger.acksEach());
            inbox.listening = listener == null ? null : new Feed.Wait(Deadline.never());
          }
          inbox.listener = listener;
        });
  }

  /** Makes those who wait look at the connection again. */
  void wake() {
    locked(changed::signalAll);
  }

  /** Waits for deliveries on other threads, and hands back what was fetched ahead. */
  void drain() {
    change(
        () -> {
          awaitTurns(turn -> true);
          withdraw(List.copyOf(inboxes));
        });
  }

  /** Hands back what was fetched ahead, and fetches nothing until the action has run. */
  void whilePaused(Unchecked.Action action) throws JMSException {
    locked(
        () -> {
          pauses++;
          withdraw(List.copyOf(inboxes));
        });
    try {
      action.run();
    } finally {
      change(() -> pauses--);
    }
  }

  /** Waits for the inbox's delivery on another thread. Returns false if it was closed already. */
  boolean close(Inbox inbox) {
    lock.lock();
    try {
      boolean wasOpen = !inbox.closed;
      inbox.closed = true;
      inbox.listening = null;
      inboxes.remove(inbox);
      changed.signalAll();
      withdraw(List.of(inbox));
      inbox.share(connection.sharedFeeds(), false);
      awaitTurns(turn -> turn.inbox() == inbox);
      return wasOpen;
    } finally {
      lock.unlock();
    }
  }

  /** Lets no further message through. It does not wait. */
  void close() {
    change(() -> closed = true);
  }

  private void withdraw(List<Inbox> leaving) {
    leaving.forEach(inbox -> inbox.feed().leave(inbox));
    leaving.forEach(inbox -> inbox.feed().awaitQuiet());
  }

  private void awaitTurns(Predicate<Turn> which) {
    while (turns.stream().anyMatch(which.and(turn -> turn.thread() != Thread.currentThread()))) {
      changed.awaitUninterruptibly();
    }
  }

  private void change(Runnable change) {
    locked(
        () -> {
          change.run();
          changed.signalAll();
        });
  }

  private void locked(Runnable action) {
    lock.lock();
    try {
      action.run();
    } finally {
      lock.unlock();
    }
  }
}
